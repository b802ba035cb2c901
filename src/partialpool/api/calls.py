"""The six calls that fit a model. Each one only writes a `Spec`."""

from collections.abc import Sequence
from typing import Any

from partialpool.api.fit import Fit
from partialpool.base import work
from partialpool.design.spec import Spec
from partialpool.design.specify import formula_spec, short_spec
from partialpool.models.fitting import fit_model, prepare
from partialpool.sums.gather import gather, summarise
from partialpool.sums.summary import Summary

Groups = str | Sequence[str]
Tau = float | Sequence[float | None] | None


def fit(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    method: str | None = None,
    weights: str | None = None,
    quadrature: int | None = None,
    success: object = None,
    robust: bool = False,
    variance_by: str | None = None,
    ar1: str | None = None,
    toward_size: bool = False,
) -> Fit:
    """Fits any mixed model, written as an lme4 formula such as `y ~ x + (1 + x | g)`."""
    return _run(formula_spec(**{k: v for k, v in locals().items() if k != "data"}), data)


def means(
    data: Any,
    y: str,
    by: Groups,
    *,
    n: str | None = None,
    sd: str | None = None,
    toward: str | None = None,
    adjust: str | None = None,
    toward_size: bool = False,
    mean: float | None = None,
    tau: Tau = None,
    sigma: float | None = None,
    method: str | None = None,
    weights: str | None = None,
    robust: bool = False,
    variance_by: str | None = None,
    ar1: str | None = None,
) -> Fit:
    """Pools the groups' means of `y`. With `n` and `sd`, each row is one group's summary."""
    return _short("means", "y", **locals())


def slopes(
    data: Any,
    y: str,
    x: str,
    by: Groups,
    *,
    toward: str | None = None,
    adjust: str | None = None,
    toward_size: bool = False,
    mean: float | None = None,
    tau: Tau = None,
    sigma: float | None = None,
    method: str | None = None,
    weights: str | None = None,
    robust: bool = False,
    variance_by: str | None = None,
    ar1: str | None = None,
) -> Fit:
    """Pools the groups' slopes of `y` on `x`. Each group keeps its own intercept, unpooled."""
    return _short("slopes", "y", **locals())


def estimates(
    data: Any,
    estimate: str,
    se: str,
    by: Groups | None = None,
    *,
    toward: str | None = None,
    adjust: str | None = None,
    toward_size: bool = False,
    mean: float | None = None,
    tau: Tau = None,
    method: str | None = None,
    robust: bool = False,
) -> Fit:
    """Pools estimates that have known standard errors, one row each."""
    return _short("estimates", "estimate", **locals())


def proportions(
    data: Any,
    successes: str,
    out_of: str | None = None,
    *,
    by: Groups,
    success: object = None,
    toward: str | None = None,
    adjust: str | None = None,
    toward_size: bool = False,
    mean: float | None = None,
    tau: Tau = None,
    weights: str | None = None,
    quadrature: int | None = None,
) -> Fit:
    """Pools proportions. Without `out_of`, each row is one trial: 0 or 1, or one of two labels."""
    return _short("proportions", "successes", **locals())


def rates(
    data: Any,
    count: str,
    exposure: str | None = None,
    *,
    by: Groups,
    toward: str | None = None,
    adjust: str | None = None,
    toward_size: bool = False,
    mean: float | None = None,
    tau: Tau = None,
    weights: str | None = None,
    quadrature: int | None = None,
    overdispersed: bool = False,
) -> Fit:
    """Pools rates of events for each unit of exposure. `overdispersed` uses a negative binomial."""
    return _short("rates", "count", **locals())


def summarize(formula: str, data: Any, *, weights: str | None = None) -> Summary:
    """The per-group sums from which `fit(formula, summary)` equals the fit on the rows."""
    with work.working("Summing"):
        return summarise(formula_spec(formula, weights=weights), data)


def _short(kind: str, response: str, /, data: Any, **options: Any) -> Fit:
    return _run(short_spec(kind, response, options), data)


def _run(spec: Spec, data: Any) -> Fit:
    with work.working("Fitting"):
        gathered = gather(spec, data)
        fitted = fit_model(*prepare(gathered.spec, gathered.observations))
        return Fit(fitted, gathered.library, gathered.source)
