"""A fit as a file with no rows in it. docs/reference/format.md describes every field."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.frozen import frozen
from partialpool.design.design import Design
from partialpool.design.imprinting import imprint_of
from partialpool.engine.products import Products
from partialpool.fitting.estimates import Estimates, Method, Sensitivity
from partialpool.fitting.fitted import Fitted, Integrator
from partialpool.fitting.integrators.closed_form import ClosedForm, likelihood_of
from partialpool.fitting.integrators.scale_mixture import MixedGroups, ScaleMixture
from partialpool.posterior.given import Given
from partialpool.posterior.joint import JointPosterior, Own
from partialpool.posterior.query import Posterior
from partialpool.results.design_effect import DesignEffect, RSquared, design_effect, r_squared
from partialpool.results.profiles import profiles_of
from partialpool.results.relative import case_mixes_of
from partialpool.store import document, posteriors
from partialpool.store.checking import require_consistent, write_check
from partialpool.store.model import DESIGN, TEXTS
from partialpool.store.recorded import Recorded
from partialpool.store.related import read_related, write_related
from partialpool.store.schema import (
    ARRAY,
    ARRAYS,
    NUMBER,
    TEXT,
    WHOLE,
    Json,
    listed,
    named,
    optional,
    record,
)  # fmt: skip
from partialpool.store.shapes import read_shapes, write_shapes

_METHOD = record(Method, integrator=TEXT, solver=TEXT, budget=NUMBER, points=optional(WHOLE))
_OPTIMUM = record(
    Estimates,
    loglik=NUMBER,
    parameter_count=WHOLE,
    notes=TEXTS,
    coefficients=("beta", ARRAY),
    coefficient_covariance=("beta_covariance", ARRAY),
    roots=ARRAYS,
    scalars=named(NUMBER),
    sigma_ratios=optional(ARRAY),
    degrees_of_freedom=(
        "sensitivity",
        optional(record(Sensitivity, slopes=ARRAY, covariance=ARRAY, residual_df=NUMBER)),
    ),
    search_point=("x", ARRAY),
    search_curvature=("hessian", ARRAY),
    coefficient_slopes=("beta_slopes", optional(ARRAY)),
)
_OWNS = optional(listed(record(Own, effects=ARRAY, covariance=ARRAY, projection=ARRAY), list))
_RESULTS = optional(
    record(
        dict,
        design_effect=record(DesignEffect, value=NUMBER, effective_n=NUMBER, icc=named(NUMBER)),
        r_squared=record(RSquared, marginal=NUMBER, conditional=NUMBER),
    )
)
_POSTERIOR_NAMES: dict[Given, str] = {
    "normal": "integrated",
    "variances": "given_variances",
    "all": "given_all",
}


@frozen
class SavedFit:
    fitted: Fitted
    library: str
    results: dict[str, Any]  # of the methods that would need its rows


def save_fit(saved: SavedFit, path: document.Path, inputs: Sequence[str]) -> None:
    fitted, results = saved.fitted, saved.results
    if fitted.sample is not None:
        if not fitted.design.relation:
            results = {"design_effect": design_effect(fitted), "r_squared": r_squared(fitted)}
        imprint = imprint_of(fitted.design, fitted.sample)
        design = replace(fitted.design, imprint=imprint, profiles=profiles_of(fitted))
        fitted = replace(fitted, design=replace(design, case_mixes=case_mixes_of(fitted)))
    coding = DESIGN.write(fitted.design)
    content = {
        "model": coding.pop("model"),
        "method": _METHOD.write(fitted.method),
        **write_check(fitted),
        "frames": saved.library,
        "results": _RESULTS.write(results or None),
        "coding": coding,
        "optimum": _OPTIMUM.write(fitted.estimates),
        **(write_related(fitted) if fitted.design.relation else _write_independent(fitted)),
        "shapes": write_shapes(fitted),
    }
    document.write(content, path, inputs)


def _write_independent(fitted: Fitted) -> Json:
    sums = fitted.point.products
    owns = (
        [fitted.own(f) for f in range(len(fitted.design.factors))] if _is_working(fitted) else None
    )
    return {
        "evidence": {
            "layout": posteriors.write_layout(sums.layout),
            "at_optimum": posteriors.write_posterior(fitted.point, fitted.design, None),
            "log_precision": _log_precision(fitted),
            "own": _OWNS.write(owns),
        },
        "posteriors": {
            name: posteriors.write_posterior(fitted.posterior(given), fitted.design, sums)
            for given, name in _POSTERIOR_NAMES.items()
            if fitted.design.spec.population.is_normal and (given == "normal" or owns)
        },
    }


def _is_working(fitted: Fitted) -> bool:
    """Whether its sums are those of a working model, which give no exact answers."""
    return not fitted.family.is_linear


def _log_precision(fitted: Fitted) -> float | None:
    """log|W|, if the sums at the optimum give the likelihood at any variances."""
    likelihood = fitted.integrator.linear_likelihood
    return None if likelihood is None or likelihood.residuals else float(likelihood.log_weight)


def read_fit(content: Json) -> SavedFit:
    design = DESIGN.read(content["coding"] | {"model": content["model"]})
    if design.relation:
        point, (integrator, found) = None, read_related(content, design)
    else:
        point, integrator, found = _read_independent(content, design)
    fitted = Fitted(
        design,
        _METHOD.read(content["method"]),
        integrator,
        _OPTIMUM.read(content["optimum"]),
        point,
        sample=None,
        posteriors=found,
        shapes=read_shapes(content.get("shapes", []), design),
    )
    with np.errstate(all="ignore"):
        require_consistent(fitted, content)
    return SavedFit(fitted, TEXT.read(content["frames"]), _RESULTS.read(content["results"]) or {})


def _read_independent(
    content: Json, design: Design
) -> tuple[JointPosterior, Integrator, dict[Given, Posterior]]:
    evidence = content["evidence"]
    layout = posteriors.read_layout(evidence["layout"], design)
    point = posteriors.read_joint(evidence["at_optimum"], layout, None)
    found = {
        given: posteriors.read_posterior(content["posteriors"][name], design, point.products)
        for given, name in _POSTERIOR_NAMES.items()
        if name in content["posteriors"]
    }
    return point, _integrator(design, point.products, evidence), found


def _integrator(design: Design, sums: Products, evidence: Json) -> Integrator:
    if evidence["log_precision"] is None:
        return Recorded(owns=_OWNS.read(evidence["own"]))
    log_weight = NUMBER.read(evidence["log_precision"])
    likelihood = replace(likelihood_of(design, sums), log_weight=log_weight)
    if not design.spec.population.is_normal:
        return ScaleMixture(MixedGroups.of(design.spec.population, likelihood), likelihood)
    return ClosedForm(likelihood)
