"""A plan that starts from a pilot's estimates."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError, listing
from partialpool.models.fitted import Fitted
from partialpool.plan import designs
from partialpool.plan.assumptions import even_spread
from partialpool.plan.general import ModelPlan, Stated, outcome_free, with_groups
from partialpool.plan.plan import Plan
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
    if design is None:
        pilot = with_rows()
        sample = pilot.require_sample("plan() without design=")
        observations = (
            with_groups(pilot.design, sample, changes["groups"])
            if "groups" in changes
            else sample.observations
        )
    else:
        observations, library = outcome_free(spec, design)
    estimates, own = fitted.estimates, fitted.design
    ratios = (
        None
        if own.strata is None or estimates.sigma_ratios is None
        else dict(zip(own.strata.texts, estimates.sigma_ratios, strict=True))
    )
    stated = Stated(
        dict(zip(own.terms, own.coefficients(estimates.beta), strict=True))
        | changes.get("effects", {}),
        [user_root(fitted, f) for f in range(len(own.factors))],
        estimates.sigma and estimates.sigma * own.scale,
        estimates.dispersion,
        estimates.rho,
        ratios,
    )
    return ModelPlan.of(spec, observations, stated, library)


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
    if "tau" not in changes and design.parameters.size:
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
    for name in {"n", "span"} & given.keys():
        given[name] = (
            np.resize(given[name], count)
            if isinstance(count, int) and 0 < count <= designs.MOST_GROUPS
            else given[name]
        )
    given |= {"n": None, "span": None} if "x" in changes else {"groups": count}
    plan: Plan = getattr(designs, design.spec.kind)(**given | changes)
    return Plan(replace(plan.assumptions, notes=(*plan.assumptions.notes, *notes)))
