"""Tables of the population: fixed effects, SDs, correlations, and each group's deviation."""

from dataclasses import dataclass

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_number
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.engine.solution import Solution
from partialpool.fitting.estimates import Estimates
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.linear.classical import Between


def satterthwaite_df(estimates: Estimates, contrasts: Array) -> Array:
    """2v² / Var(v), for the variance v of each of the `[m, p]` standard contrasts."""
    sensitivity = estimates.sensitivity
    if sensitivity is None:
        return np.full(len(contrasts), np.inf)
    variance = np.vecdot(contrasts @ estimates.beta_covariance, contrasts)
    slopes = np.vecdot(contrasts @ sensitivity.slopes, contrasts) / variance
    return satterthwaite(slopes, sensitivity.covariance, sensitivity.residual_df)


def satterthwaite(slopes: Array, covariance: Array, residual_df: Array | float) -> Array:
    """From the `[..., d, m]` slopes of log v in the parameters, and the parameters' covariance.

    It is at least 1: below that the approximation fails, and a t's limits grow without bound.
    """
    inverse = (covariance @ slopes * slopes).sum(axis=-2) / 2 + 1 / residual_df
    return np.where(inverse > 1e-12, 1 / inverse.clip(1e-12, 1), np.inf)


def t_columns(estimate: Array, se: Array, df: Array, level: float = 0.95) -> dict[str, Array]:
    from scipy.special import stdtr, stdtrit

    finite = np.minimum(df, 1e10)
    reach = stdtrit(finite, (1 + require_number("level", level, above=0, below=1)) / 2) * se
    p = 2 * stdtr(finite, -abs(estimate) / se)
    return {
        "estimate": estimate,
        "se": se,
        "df": df,
        "p": p,
        "lower": estimate - reach,
        "upper": estimate + reach,
    }


def fixed_table(
    fitted: Fitted, covariance: Array | None = None, df: Array | None = None, level: float = 0.95
) -> Table:
    design, estimates = fitted.design, fitted.estimates
    mapping = design.coefficient_map
    covariance = estimates.beta_covariance if covariance is None else covariance
    se = np.sqrt(np.vecdot(mapping @ covariance, mapping))
    df = satterthwaite_df(estimates, mapping) if df is None else df
    columns = t_columns(design.coefficients(estimates.beta), se, df, level)
    columns = {"term": np.array(design.terms, object), **columns}
    return Table({name: values[fitted.family.shown] for name, values in columns.items()})


def user_root(fitted: Fitted, factor: int) -> Array:
    """A square root of a factor's covariance, in the user's terms."""
    return fitted.design.effect_map(factor) @ fitted.estimates.roots[factor]


def group_counts(design: Design) -> dict[str, int]:
    """A group that is followed over time counts once."""
    relation = design.relation
    return {f.name: relation.group_count if relation else f.size for f in design.factors}


def of_relation(fitted: Fitted) -> dict[str, float]:
    relation = fitted.design.relation
    return relation.reported(fitted.estimates.numbers) if relation else {}


def _variances_of_parts(fitted: Fitted) -> Table:
    design = fitted.design
    assert design.relation is not None
    unit, name = abs(design.effect_map(0)[0, 0]), design.factors[0].name
    rows = [
        (design.spec.over if part.is_of_periods else name, part.term, unit * part.sd)
        for part in design.relation.parts(fitted.estimates.numbers)
    ]
    return Table.of_rows({"factor": str, "term": str, "sd": float}, rows)


def variance_table(fitted: Fitted) -> Table:
    if fitted.design.relation:
        return _variances_of_parts(fitted)
    rows = [
        (factor.name, term, np.linalg.norm(line))
        for f, factor in enumerate(fitted.design.factors)
        for term, line in zip(factor.terms, user_root(fitted, f), strict=True)
    ]
    return Table.of_rows({"factor": str, "term": str, "sd": float}, rows)


def correlation_table(fitted: Fitted) -> Table:
    """A correlation with a term that does not vary is missing."""
    rows = []
    for f, factor in enumerate(fitted.design.factors):
        root = user_root(fitted, f)
        sds = np.linalg.norm(root, axis=1)
        for a, b in factor.pattern.correlated_pairs:
            corr = root[a] @ root[b] / (sds[a] * sds[b]) if sds[a] * sds[b] else np.nan
            rows.append((factor.name, factor.terms[a], factor.terms[b], np.clip(corr, -1, 1)))
    return Table.of_rows({"factor": str, "term": str, "term2": str, "corr": float}, rows)


def effect_table(fitted: Fitted, factor: int) -> Table:
    design, mapping = fitted.design, fitted.design.effect_map(factor)
    own = design.factors[factor]
    variance = np.einsum("ta,abg,tb->gt", mapping, fitted.mode_covariance(factor), mapping)
    group = np.arange(own.size).repeat(len(own.terms))
    columns = {
        "term": np.tile(np.array(own.terms, object), own.size),
        "mode": (mapping @ fitted.modes[factor]).T.ravel(),
        "sd": np.sqrt(variance.clip(0)).ravel(),
    }
    return Table.keyed({name: key[group] for name, key in design.keys(factor).items()}, columns)


def boundary_factors(fitted: Fitted) -> list[int]:
    """The factors with an SD estimated at zero, or terms that are perfectly correlated."""
    pairs = enumerate(zip(fitted.design.factors, fitted.estimates.roots, strict=True))
    return [f for f, (factor, root) in pairs if factor.pattern.is_singular(root)]


@dataclass(frozen=True)
class Heterogeneity:
    """Cochran's Q and its p value, I² as a fraction, and τ's 95% Q-profile interval.

    With several levels, I² is for all of them together, and the interval is missing.
    """

    q: float
    p: float
    i2: float
    tau_lower: float
    tau_upper: float
    df: int  # of Q


def heterogeneity(fitted: Fitted) -> Heterogeneity:
    from scipy.special import chdtrc, chdtri

    design = fitted.design
    if not design.spec.se:
        design.require_scalar("heterogeneity")
    design.require_independent("heterogeneity")
    likelihood = fitted.integrator.linear_likelihood
    if likelihood is None or design.spec.ar1 or design.spec.variance_by:
        raise PartialPoolError(
            "heterogeneity is for normal estimates with plain residuals. Use confint() for τ."
        )
    between = Between.of(likelihood)
    if between.df < 1:
        raise PartialPoolError("heterogeneity needs more groups than fixed coefficients.")
    roots, products = fitted.estimates.roots, likelihood.products
    q, df = between.q(0) if design.is_scalar else 0.0, between.df
    if design.spec.se:  # all the estimates count, and not only their groups' means
        q = float(Solution(products, [0 * root[None] for root in roots]).rss[0] / between.variance)
        df = likelihood.count - likelihood.fixed_count
    typical = between.variance * between.df / between.trace
    lower = upper = np.nan
    if design.is_scalar:
        unit = float(abs(design.effect_map(0)[0, 0]) * np.sqrt(between.variance))
        lower, upper = (unit * between.ratio_where(chdtri(between.df, p)) for p in (0.025, 0.975))
    if design.patterns.size:
        real = sum(root[0, 0] ** 2 for root in roots)
        i2 = real / (real + typical)
    else:  # a given τ says nothing about these data, so this is Higgins and Thompson's
        i2 = 1 - df / q if q > df else 0.0
    return Heterogeneity(q, float(chdtrc(df, q)), float(i2), lower, upper, int(df))
