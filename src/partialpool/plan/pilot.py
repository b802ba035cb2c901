"""A plan that starts from a pilot's estimates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels
from partialpool.design.build import build
from partialpool.design.design import Design, Sample
from partialpool.design.matrices import design_matrix, within
from partialpool.design.observations import Observations
from partialpool.fitting.fitted import Fitted
from partialpool.plan import designs
from partialpool.plan.assumptions import even_spread, representative
from partialpool.plan.general import ModelPlan, coefficients_of, model_plan
from partialpool.plan.plan import Plan
from partialpool.plan.rows import outcome_free, with_groups
from partialpool.results.groups import group_columns, own_values, quantity_of
from partialpool.results.population import user_root


def from_pilot(
    fitted: Fitted,
    with_rows: Callable[[], Fitted],
    library: str,
    design: Any,
    changes: dict[str, Any],
) -> Plan | ModelPlan:
    """Simple pilots give a plan in closed form, and others one by simulation."""
    spec = fitted.design.spec
    is_plain = not (spec.weights or spec.ar1 or spec.variance_by or spec.robust)
    if (
        design is None
        and spec.kind in ("means", "slopes", "proportions")
        and fitted.design.is_scalar
        and is_plain
    ):
        _allow(
            changes,
            "groups",
            "n",
            "tau",
            *{"means": ["sigma"], "slopes": ["sigma", "span", "x"], "proportions": ["mean"]}[
                spec.kind
            ],
        )
        return _simple(fitted, changes)
    _allow(changes, "effects", *["groups"] * (design is None))
    if design is not None:
        observations, library = outcome_free(spec, design, fitted.design)
    elif "groups" in changes:
        observations = _resized(with_rows(), changes["groups"])
    else:
        observations = with_rows().require_sample("plan() without design=").observations
    return _simulated(fitted, observations, changes.get("effects", {}), library)


def _resized(pilot: Fitted, count: int) -> Observations:
    seen = with_groups(pilot.design, pilot.require_sample("plan() without design="), count)
    for name, known in pilot.design.levels.items():
        values = seen.parts[name]
        assert isinstance(values, Labels)
        if lost := [text for text in known.texts if text not in values.texts]:
            raise PartialPoolError(
                f"{count} groups in the pilot's proportions leave none with {name} = {lost[0]}. "
                "Plan for more, or give design=."
            )
    return seen


def _simulated(
    pilot: Fitted, seen: Observations, given: Mapping[str, float], library: str
) -> ModelPlan:
    own, estimates = pilot.design, pilot.estimates
    design, sample = build(own.spec, seen)
    for old, new in zip(own.factors, design.factors, strict=True):
        if old.terms != new.terms:
            raise PartialPoolError(
                f"The pilot's random terms for {old.name} are {listing(old.terms)}, and the "
                f"design's are {listing(new.terms)}. Give it the same categories, or use "
                "pp.plan.model."
            )
    if unknown := [term for term in _unmeasured(own, design) if term not in given]:
        raise PartialPoolError(
            f"The pilot has no estimate for {listing(unknown)}. Give effects=, as in "
            f"effects={{{unknown[0]!r}: 0.5}}."
        )
    effects = dict(zip(design.terms, _coefficients(pilot, design, sample), strict=True))
    stated = replace(estimates.in_user_units(own), sigma_ratios=_sigma_ratios(pilot, seen.strata))
    stated = replace(stated, beta=coefficients_of(design, effects | dict(given)))
    return model_plan(own.spec, seen, stated, library)


def _unmeasured(pilot: Design, design: Design) -> list[str]:
    """The design's terms that the pilot could not estimate: new levels, and columns it dropped."""
    for name, values in design.levels.items():
        if values.texts[0] not in pilot.levels[name].texts:
            raise PartialPoolError(
                f"The design has none of the pilot's levels of {name!r}, which are "
                f"{listing(pilot.levels[name].texts)}."
            )
        new = [text for text in values.texts if text not in pilot.levels[name].texts]
        if new and pilot.spec.schemes[name] != "treatment":
            raise PartialPoolError(
                f"The pilot lacks the level {new[0]!r} of {name!r}, and its contrasts would mean "
                "something else with that level. Fit the pilot with treatment contrasts."
            )
    return [term for term in design.terms if term not in pilot.terms]


def _coefficients(pilot: Fitted, design: Design, sample: Sample) -> Array:
    """Those that give each row the mean that the pilot expects of it.

    They are the pilot's own, unless the design lacks a level or a column, so that a term is
    measured from another baseline.
    """
    own, seen = pilot.design, sample.observations
    coefficients = own.coefficients(pilot.estimates.beta)
    if design.terms == own.terms:
        return coefficients
    parts = dict(seen.parts)
    for name, known in own.levels.items():
        values = parts[name]
        assert isinstance(values, Labels)
        parts[name] = replace(known, codes=values.recoded(known))
    columns = [own.columns[j] for j in own.kept]
    means = coefficients @ design_matrix(columns, replace(seen, parts=parts))
    if own.spec.absorbs:
        means = within(sample.innermost, means[None], seen)[0][0]
    beta = np.linalg.lstsq(sample.rows.columns[0, :-1].T, means / design.scale)[0]
    return design.coefficient_map @ beta


def _sigma_ratios(pilot: Fitted, strata: Labels | None) -> Array | None:
    known, ratios = pilot.design.strata, pilot.estimates.sigma_ratios
    if strata is None or known is None or ratios is None:
        return None
    places = Labels(np.arange(len(strata.levels)), strata.levels).recoded(known)
    spec, is_new = pilot.design.spec, places < 0
    if is_new.any() and spec.variance_by not in spec.formula.keys:
        level = strata.texts[is_new.argmax()]
        raise PartialPoolError(f"The pilot has no residual SD for {spec.variance_by} = {level}.")
    places[is_new] = representative([ratios], is_new.sum())  # new groups vary as the pilot's did
    return ratios[places]


def _allow(changes: dict[str, Any], *names: str) -> None:
    if extra := changes.keys() - set(names):
        raise PartialPoolError(
            f"This plan takes {listing(names)} or design=, and not {listing(sorted(extra))}."
        )


def _simple(fitted: Fitted, changes: dict[str, Any]) -> Plan:
    design, quantity = fitted.design, quantity_of(fitted, None, None, None)
    sizes = design.factors[0].n
    tau = float(abs(user_root(fitted, 0)[0, 0]))
    notes = []
    if not tau and "tau" not in changes:
        raise PartialPoolError(
            "The pilot's τ is estimated at zero, which is no basis for a plan. Give tau=: "
            "confint() shows how large it could be."
        )
    if "tau" not in changes and design.patterns.size:
        notes.append(
            f"τ comes from {len(sizes):,} groups and is uncertain: pp.plan.compare shows a range."
        )
    given: dict[str, Any] = {"tau": tau, "n": sizes[sizes > 0]}
    if design.spec.kind == "proportions":
        given["mean"] = float(np.median(group_columns(fitted, quantity, 0.95, "all")["population"]))
    else:
        given["sigma"] = (fitted.estimates.sigma or 1.0) * design.scale
    if design.spec.kind == "slopes":  # the spans at which evenly spaced points would do as well
        own_se = own_values(fitted, quantity)[1]
        sizes = sizes[np.isfinite(own_se)]
        given |= {
            "n": sizes,
            "span": given["sigma"] / own_se[np.isfinite(own_se)] / np.sqrt(even_spread(sizes, 1.0)),
        }
    lengths = [np.size(changes[name]) for name in ("n", "span") if np.ndim(changes.get(name, 0))]
    count = changes.get("groups") or max(lengths, default=len(given["n"]))
    if isinstance(count, int | np.integer) and 0 < count <= designs.MOST_GROUPS:
        layout = {name: given[name] for name in ("n", "span") if name in given}
        whole, rest = divmod(int(count), len(given["n"]))
        part = representative(list(layout.values()), rest)
        given |= {name: np.append(np.tile(v, whole), v[part]) for name, v in layout.items()}
    given |= {"n": None, "span": None} if "x" in changes else {"groups": count}
    plan: Plan = getattr(designs, design.spec.kind)(**given | changes)
    return Plan(replace(plan.assumptions, notes=(*plan.assumptions.notes, *notes)))
