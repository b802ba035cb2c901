"""The numbers in a file that people and other programs can read, and that loading recomputes."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.queries import make_query
from partialpool.fitting.fitted import Fitted
from partialpool.store.schema import NUMBER, TEXT, Json, listed, record

_PARAMETERS = listed(record(dict, name=TEXT, estimate=NUMBER), list)
_NUMBERS = listed(NUMBER, list)
_CHECKED_GROUPS = 3


def _parameters(fitted: Fitted) -> list[dict[str, object]]:
    return [{"name": p.name, "estimate": p.values} for p in fitted.estimates.named(fitted.design)]


def _probe(fitted: Fitted) -> Array:
    """The posterior means and SDs of the first few groups' first effects, on the link scale."""
    design = fitted.design
    groups = np.arange(min(design.factors[0].size, _CHECKED_GROUPS))
    first = np.eye(len(design.factors[0].columns))[:, 0 * groups]
    query = make_query(
        design, np.zeros((len(design.columns) + 1, len(groups))), [(0, groups, first)]
    )
    return np.concatenate(fitted.posterior("variances").marginal(query).mixture.moments())


def write_check(fitted: Fitted) -> Json:
    return {
        "parameters": _PARAMETERS.write(_parameters(fitted)),
        "check": _NUMBERS.write(_probe(fitted)),
    }


def require_consistent(fitted: Fitted, content: Json) -> None:
    """The evidence must give the estimates, and both must give the numbers that were written."""
    estimates, point = fitted.estimates, fitted.at_optimum
    if point and fitted.design.spec.population.is_normal:
        slack = 1e-3 * np.sqrt(np.diag(estimates.beta_covariance))
        _require_close("coefficients", point.solution.beta[0], estimates.beta, slack)
        for saved, relative in zip(estimates.roots, point.roots, strict=True):
            _require_close("SDs", relative[0] * np.sqrt(point.variance[0]), saved, 0.0)
    for posterior in fitted.posteriors.values():
        _require_close("weights", posterior.weights.sum(), 1.0, 0.0)
    probe = _probe(fitted)
    if "check" in content:  # format 1 wrote neither
        _require_close("check values", probe, _NUMBERS.read(content["check"]), 1e-3 * probe[-1])
        found, written = _parameters(fitted), _PARAMETERS.read(content["parameters"])
        values = ([entry["estimate"] for entry in entries] for entries in (found, written))
        _require_close("parameters", next(values), next(values), 1e-12)


def _require_close(what: str, found: object, saved: object, slack: Array | float) -> None:
    found, saved = np.asarray(found, float), np.asarray(saved, float)
    if found.shape != saved.shape or not (abs(found - saved) <= slack + 1e-6 * abs(saved)).all():
        raise ValueError(f"its {what} do not follow from the rest")
