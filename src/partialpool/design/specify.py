"""The arguments of a public call, as a `Spec`."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Literal

from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import text_of
from partialpool.design.formula.expression import Part
from partialpool.design.formula.parse import Bar, Formula, Term, parse_formula, parse_terms
from partialpool.design.options import Options, ShortCall
from partialpool.design.ratings import stated_levels
from partialpool.design.relating import relating
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.families import FamilyName, family_named
from partialpool.families.family import Family
from partialpool.populations import population_named


def formula_spec(formula: str, options: Options) -> Spec:
    parsed = parse_formula(formula)
    family = family_named(options.family or "gaussian", options.link)
    if options.toward_size:
        parsed = replace(parsed, fixed=(*parsed.fixed, (LOG_SIZE,)))
    typed = replace(options, family=None) if family.is_linear else options
    spec = _spec("fit", parsed, (repr(formula), "data", *typed.as_typed()), family, options)
    return relating(spec, None, options.neighbours)


def short_spec(call: ShortCall, family_name: FamilyName, y: str, options: Options) -> Spec:
    by, family = options.by, family_named(family_name)
    keys = ["row"] if by is None and options.se else [by] if isinstance(by, str) else by
    if not keys or not all(isinstance(name, str) for name in (y, *keys, options.x or "")):
        raise PartialPoolError("The response and by= must name columns, as in by='school'.")
    if options.overdispersed and family.overdispersed:
        family = family_named(family.overdispersed)

    pooled: Term = (Part(str(options.x)),) if call == "slopes" else ()
    toward = _terms(options.toward, "toward=") + (((LOG_SIZE,),) if options.toward_size else ())
    fixed = [(), pooled, *(pooled + term for term in toward), *_terms(options.adjust, "adjust=")]
    bars = tuple(Bar((pooled,), tuple(keys[: depth + 1])) for depth in range(len(keys)))
    formula = Formula((Part(y),), tuple(dict.fromkeys(fixed)), bars)

    arguments = ("data", repr(y), *options.as_typed())
    population = population_named("normal")
    if call == "estimates":  # the errors are known, so heavy tails can only be the groups'
        population = population_named("student") if options.robust else population
        options = replace(options, sigma=1.0, robust=False)
    spec = replace(
        _spec(call, formula, arguments, family, options),
        population=population,
        toward=tuple(dict.fromkeys(part.name for term in toward for part in term)),
        numbered=by is None,
        tau=_by_level(options.tau, len(keys)),
    )
    return relating(spec, options.over, options.neighbours)


def _terms(text: str | None, option: str) -> tuple[Term, ...]:
    return () if text is None else parse_terms(text, option)


def _by_level(tau: float | Sequence[float | None] | None, levels: int) -> tuple[float | None, ...]:
    if isinstance(tau, str) or not isinstance(tau, Sequence):
        return (*[None] * (levels - 1), tau)
    if len(tau) != levels:
        raise PartialPoolError(f"tau needs one value for each of the {levels} levels of by=.")
    return tuple(tau)


def _with_extra_zeros(family: Family, formula: Formula, terms: object) -> tuple[Family, Formula]:
    if not (terms is True or isinstance(terms, str)):
        raise PartialPoolError(f"zero_inflated must be True or terms such as '~ a', not {terms!r}.")
    if not (family.zero_inflated or family.has_extra_zeros):
        raise PartialPoolError(
            f"zero_inflated= is for Poisson and negative binomial counts, not for the "
            f'{family.label} family. For amounts with zeros, use `amounts` or family="tweedie".'
        )
    zeros = _terms(terms, "zero_inflated=") if isinstance(terms, str) else ()
    return family_named(family.zero_inflated or family.name), replace(formula, zeros=zeros)


def _spec(
    call: ShortCall | Literal["fit"],
    formula: Formula,
    arguments: tuple[str, ...],
    family: Family,
    options: Options,
) -> Spec:
    if options.zero_inflated is not False and options.zero_inflated is not None:
        family, formula = _with_extra_zeros(family, formula, options.zero_inflated)
    if family.has_levels:  # the thresholds hold an intercept, whether or not it is written
        formula = replace(formula, fixed=tuple(dict.fromkeys([(), *formula.fixed])))
    return Spec(
        kind=call,
        formula=formula,
        arguments=arguments,
        family=family,
        population=population_named("normal"),
        method=str(options.method or ("reml" if family.is_linear else "ml")).lower(),
        contrasts=copy(options.contrasts),
        levels=stated_levels(options.levels),
        weights=options.weights,
        survey_weights=options.survey_weights,
        psu=(options.psu,) if isinstance(options.psu, str) else tuple(options.psu or ()),
        between=options.between,
        se=options.se,
        n=options.n,
        sd=options.sd,
        out_of=options.out_of,
        exposure=options.exposure,
        variance_by=options.variance_by,
        ar1=options.ar1,
        mean=options.mean,
        sigma=options.sigma,
        success=None if options.success is None else text_of(options.success),
        quadrature=options.quadrature,
        robust=options.robust,
    )
