"""Checks on the rows' residuals.

Each needs a small p value and an effect large enough to matter.
"""

from functools import cached_property

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.checks.finding import ALPHA, MOST_LISTED, Finding, Offer, Remedy, overflow
from partialpool.design.design import Sample
from partialpool.engine.products import Rows
from partialpool.families import family_named
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.leverage import fitted_variances, residuals_of
from partialpool.results.rows import unexplained
from partialpool.results.wording import group_name, number


@frozen
class Residuals:
    fitted: Fitted
    sample: Sample
    rows: Rows
    scaled: Array  # over σ and the row's own error: variance 1 − leverage
    leverage: Array
    drawn_from: int | None = None  # the count of all the rows, if these are only some

    @classmethod
    def of(cls, fitted: Fitted, sample: Sample) -> "Residuals":
        rows, solution = fitted.independent_rows(sample), fitted.point.solution
        scaled = residuals_of(solution, sample.rowmap, rows)
        scaled /= np.sqrt(fitted.point.variance[0])
        leverage = fitted_variances(solution, sample.rowmap, rows)
        if rows.weights is not None:
            scaled = scaled * np.sqrt(rows.weights[0])
            leverage = leverage * rows.weights[0]
        if fitted.design.spec.absorbs:
            leverage += intercept_leverage(sample)
        return cls(fitted, sample, rows, scaled, leverage.clip(0, 1 - 1e-9, leverage))

    @cached_property
    def studentised(self) -> Array:
        return self.scaled / np.sqrt(1 - self.leverage)

    @property
    def factor(self) -> int:
        return self.sample.rowmap.layout.chain[0]


def intercept_leverage(sample: Sample) -> Array:
    """Each row's share of its group's weight."""
    groups, weights = sample.innermost, sample.observations.weights
    if weights is None:
        return groups.spread(1 / groups.counts)
    return weights / groups.spread(groups.sum(weights))


def outlying_rows(residuals: Residuals, offer: Offer) -> list[Finding]:
    fitted = residuals.fitted
    seen = residuals.sample.observations
    t = residuals.studentised
    design, df = fitted.design, len(t) - residuals.leverage.sum() - 1
    if df < 2:
        return []
    suspects = np.flatnonzero(abs(t) > min(3, np.sqrt(df / 2)))
    t, leverage = t[suspects], residuals.leverage[suspects]
    if seen.size is None:
        t = t * np.sqrt(df / np.maximum(df + 1 - t**2, 1e-6))  # against the σ of the other rows
        tail = special.stdtr(df, -abs(t))
    else:
        covariates = None if seen.covariates is None else seen.covariates[:, suspects]
        family = fitted.family.for_rows(covariates)
        y = seen.response[suspects]
        size = seen.size[suspects]
        mean = family.mean(-unexplained(fitted, residuals.sample)[suspects])
        tail = np.where(t < 0, family.cdf(y, mean, size), 1 - family.below(y, mean, size))
    shift = abs(t) * np.sqrt(
        leverage / (1 - leverage)
    )  # of its own fitted value, in standard errors
    searched = residuals.drawn_from or design.n_obs
    flagged = np.flatnonzero((2 * tail * searched < ALPHA) & (shift > np.where(abs(t) > 7, 0.2, 1)))
    findings = []
    for i in flagged[np.argsort(-shift[flagged])][:MOST_LISTED]:
        row, group = suspects[i], residuals.sample.innermost.codes[suspects[i]]
        message = (
            f"Row {seen.position(row):,} ({design.spec.response_name} = "
            f"{seen.response[row]:.10g}, in {group_name(design, residuals.factor, group)}) is "
            f"{number(abs(t[i]), 2)} SDs from what the other rows predict. It moves that group's "
            f"estimate by about {number(shift[i], 2)} standard errors."
        )
        findings.append(
            Finding(
                "outlier", design.factors[residuals.factor].label(group), t[i], message, offer()
            )
        )
    return overflow(findings, len(flagged), "rows are outliers")


def _dispersion_remedy(fitted: Fitted) -> Remedy:
    spec = fitted.design.spec
    family = spec.family
    if family.overdispersed and spec.kind in ("rates", "proportions"):
        return Remedy(("overdispersed", True))
    if family.overdispersed and spec.kind == "fit" and family.link is family.links[0]:
        wider = family_named(family.overdispersed)
        is_by_keyword = any(text.startswith("zero_inflated=") for text in spec.arguments)
        return Remedy(("family", wider.without_zeros if is_by_keyword else wider.name))
    if not family.is_discrete:
        return Remedy(advice="Look for mistakes in the most extreme rows, or for a missing term.")
    factor = fitted.design.factors[fitted.design.innermost]
    step = (
        "add (1 | row) to the formula"
        if spec.kind == "fit"
        else f"group by {' and '.join([*factor.keys, 'row'])}"
    )
    return Remedy(
        advice=f"Give each row an effect of its own: number the rows in a new column `row`, "
        f"{step}, and ask for the factor {factor.name}."
    )


def overdispersion(residuals: Residuals) -> list[Finding]:
    """Pearson's χ² against its df.

    Yes-or-no rows, and rows with their own effect, cannot show it.
    """
    fitted = residuals.fitted
    seen = residuals.sample.observations
    rows = residuals.rows
    assert seen.size is not None and rows.weights is not None
    usable = (seen.size > (1 if fitted.family.has_trials else 0)) & (rows.weights[0] > 1e-3)
    df = (1 - residuals.leverage)[usable].sum()
    if df < 3 or fitted.family.has_levels or residuals.sample.innermost.counts.max() < 2:
        return []
    weights = 1.0 if seen.frequency is None else seen.frequency[usable]
    ratio = (residuals.scaled[usable] ** 2 / weights).sum() / df
    # Small expected counts make each square more variable than a χ²'s.
    extra = ((1 - residuals.leverage[usable]) ** 2 / rows.weights[0, usable]).sum()
    if fitted.family.is_discrete:
        extra += df * 6 / (fitted.estimates.scalar("dispersion") or np.inf)
    else:  # an amount's excess kurtosis is up to six times a count's
        extra *= 7
    equivalent = 2 * df**2 / (2 * df + extra)
    if ratio < 1.2 or special.chdtrc(equivalent, ratio * equivalent) > ALPHA:
        return []
    if "dispersion" in fitted.estimates.scalars:  # the spread is fitted, so the shape is at fault
        message = (
            "The outcome has a heavier tail than the fitted dispersion allows: its variance "
            f"within groups is {number(ratio, 2)} times the model's. A few large values steer the "
            "estimates, and intervals can be too short."
        )
        return [Finding("non_normal", None, ratio, message, _dispersion_remedy(fitted))]
    message = (
        f"Counts vary {number(ratio, 2)} times as much within groups as the model allows. "
        "So groups borrow too little, their intervals are too short, and they seem to differ "
        "more than they do."
    )
    return [Finding("overdispersion", None, ratio, message, _dispersion_remedy(fitted))]
