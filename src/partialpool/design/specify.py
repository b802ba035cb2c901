"""The arguments of a public call, as a `Spec`."""

from collections.abc import Sequence
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import text_of
from partialpool.design.spec import LINKS, LOG_SIZE, Spec
from partialpool.formula.expression import Part
from partialpool.formula.parse import Bar, Formula, Term, parse_formula, parse_terms


def formula_spec(formula: str, family: str = "gaussian", **options: Any) -> Spec:
    call = _arguments(
        [repr(formula), "data"], {"family": family if family != "gaussian" else None, **options}
    )
    parsed, toward = parse_formula(formula), ()
    if options.pop("toward_size", False):
        parsed = Formula(parsed.response, (*parsed.fixed, (LOG_SIZE,)), parsed.bars, parsed.offsets)
    return _spec("fit", parsed, call, family, toward, options)


def short_spec(kind: str, response: str, options: dict[str, Any]) -> Spec:
    """`options` holds the call's arguments, and `response` names the one that is the response."""
    y = options.pop(response)
    call = _arguments(["data", repr(y)], options)
    by = options.pop("by")
    x = options.pop("x", None)
    tau = options.pop("tau")
    keys = ["row"] if by is None and kind == "estimates" else [by] if isinstance(by, str) else by
    if not keys or not all(isinstance(name, str) for name in (y, *keys, x or "")):
        raise PartialPoolError("The response and by= must name columns, as in by='school'.")
    pooled: Term = (Part(x),) if kind == "slopes" else ()
    toward, adjust = (_terms(options.pop(option), option) for option in ("toward", "adjust"))
    toward += ((LOG_SIZE,),) * options.pop("toward_size")
    fixed = dict.fromkeys([(), pooled, *(pooled + term for term in toward), *adjust])
    bars = tuple(Bar((pooled,), tuple(keys[: depth + 1])) for depth in range(len(keys)))
    taus = (
        list(tau)
        if isinstance(tau, Sequence) and not isinstance(tau, str)
        else [*[None] * (len(keys) - 1), tau]
    )
    if len(taus) != len(keys):
        raise PartialPoolError(f"tau needs one value for each of the {len(keys)} levels of by=.")
    family = {"proportions": "binomial", "rates": "poisson"}.get(kind, "gaussian")
    family = "negative_binomial" if options.pop("overdispersed", False) else family
    options |= {"tau": tuple(taus), "numbered": by is None} | (
        {"sigma": 1.0} if kind == "estimates" else {}
    )
    names = tuple(dict.fromkeys(part.name for term in toward for part in term))
    return _spec(kind, Formula((Part(y),), tuple(fixed), bars), call, family, names, options)


def _terms(text: str | None, option: str) -> tuple[Term, ...]:
    return () if text is None else parse_terms(text, f"{option}=")


def _spec(
    kind: str,
    formula: Formula,
    call: tuple[str, ...],
    family: str,
    toward: tuple[str, ...],
    options: dict[str, Any],
) -> Spec:
    link = options.pop("link", None) or LINKS.get(family, ("",))[0]
    method = str(options.pop("method", None) or ("reml" if family == "gaussian" else "ml")).lower()
    if options.get("success") is not None:
        options["success"] = text_of(options["success"])
    return Spec(kind, formula, call, family, link, method, toward, **options)


def _arguments(positional: list[str], options: dict[str, Any]) -> tuple[str, ...]:
    given = [
        f"{key}={value!r}"
        for key, value in options.items()
        if value is not None and value is not False
    ]
    return (*positional, *given)
