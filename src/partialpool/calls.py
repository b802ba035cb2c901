"""The six calls that fit a model. Each one only writes a `Spec`."""

from collections.abc import Sequence
from typing import Any

from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import text_of
from partialpool.design.spec import LINKS, LOG_SIZE, Spec
from partialpool.fit_object import Fit
from partialpool.formula.expression import Part
from partialpool.formula.parse import Bar, Formula, Term, parse_formula, parse_terms
from partialpool.models.fitting import fit_model, prepare
from partialpool.sums.gather import gather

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


def formula_spec(formula: str, family: str = "gaussian", **options: Any) -> Spec:
    call = _call("fit", [repr(formula), "data"], {"family": family if family != "gaussian" else None, **options})
    parsed, toward = parse_formula(formula), ()
    if options.pop("toward_size", False):
        parsed = Formula(parsed.response, (*parsed.fixed, (LOG_SIZE,)), parsed.bars, parsed.offsets)
    return _spec("fit", parsed, call, family, toward, options)


def _short(kind: str, response: str, /, data: Any, **options: Any) -> Fit:
    y = options.pop(response)
    call = _call(kind, ["data", repr(y)], options)
    by, x, tau = options.pop("by"), options.pop("x", None), options.pop("tau")
    keys = ["row"] if by is None and kind == "estimates" else [by] if isinstance(by, str) else by
    if not keys or not all(isinstance(name, str) for name in (y, *keys, x or "")):
        raise PartialPoolError("The response and by= must name columns, as in by='school'.")
    pooled: Term = (Part(x),) if kind == "slopes" else ()
    toward, adjust = (_terms(options.pop(option), option) for option in ("toward", "adjust"))
    toward += ((LOG_SIZE,),) * options.pop("toward_size")
    fixed = dict.fromkeys([(), pooled, *(pooled + term for term in toward), *adjust])
    bars = tuple(Bar((pooled,), tuple(keys[: depth + 1])) for depth in range(len(keys)))
    taus = list(tau) if isinstance(tau, Sequence) and not isinstance(tau, str) else [*[None] * (len(keys) - 1), tau]
    if len(taus) != len(keys):
        raise PartialPoolError(f"tau needs one value for each of the {len(keys)} levels of by=.")
    family = {"proportions": "binomial", "rates": "poisson"}.get(kind, "gaussian")
    family = "negative_binomial" if options.pop("overdispersed", False) else family
    options |= {"tau": tuple(taus), "numbered": by is None} | ({"sigma": 1.0} if kind == "estimates" else {})
    names = tuple(dict.fromkeys(part.name for term in toward for part in term))
    return _run(_spec(kind, Formula((Part(y),), tuple(fixed), bars), call, family, names, options), data)


def _terms(text: str | None, option: str) -> tuple[Term, ...]:
    return () if text is None else parse_terms(text, f"{option}=")


def _spec(kind: str, formula: Formula, call: str, family: str, toward: tuple[str, ...], options: dict[str, Any]) -> Spec:
    link = options.pop("link", None) or LINKS.get(family, ("",))[0]
    method = str(options.pop("method", None) or ("reml" if family == "gaussian" else "ml")).lower()
    if options.get("success") is not None:
        options["success"] = text_of(options["success"])
    return Spec(kind, formula, call, family, link, method, toward, **options)


def _call(name: str, arguments: list[str], options: dict[str, Any]) -> str:
    given = [f"{key}={value!r}" for key, value in options.items() if value is not None and value is not False]
    return f"pp.{name}({', '.join(arguments + given)})"


def _run(spec: Spec, data: Any) -> Fit:
    with work.working("Fitting"):
        gathered = gather(spec, data)
        return Fit(fit_model(*prepare(spec, gathered.observations)), gathered.library, gathered.source)
