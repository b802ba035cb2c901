"""Checks on the rows' residuals.

Each needs a small p value and an effect large enough to matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.checks.finding import ALPHA, MOST_LISTED, ROBUST, Finding, Remedy, overflow
from partialpool.data.labels import Labels
from partialpool.design.design import Sample
from partialpool.engine import stacks
from partialpool.engine.grouping import Grouping
from partialpool.engine.products import Rows
from partialpool.models.fitted import Fitted
from partialpool.models.leverage import fitted_variances, residuals_of
from partialpool.results.rows import family_of, unexplained
from partialpool.results.wording import amount, group_name, number


@dataclass(frozen=True)
class Residuals:
    fitted: Fitted
    sample: Sample
    rows: Rows
    scaled: Array  # over σ and the row's own error: variance 1 − leverage
    leverage: Array

    @classmethod
    def of(cls, fitted: Fitted, sample: Sample) -> "Residuals":
        rows, solution = fitted.independent_rows(sample), fitted.point.solution
        scaled = residuals_of(solution, sample.rowmap, rows) / np.sqrt(fitted.point.variance[0])
        leverage = fitted_variances(solution, sample.rowmap, rows)
        if rows.weights is not None:
            scaled = scaled * np.sqrt(rows.weights[0])
            leverage = leverage * rows.weights[0]
        if fitted.design.spec.absorbs:
            leverage += _intercept_shares(sample) ** 2
        return cls(fitted, sample, rows, scaled, leverage.clip(0, 1 - 1e-9))

    @cached_property
    def studentised(self) -> Array:
        return self.scaled / np.sqrt(1 - self.leverage)

    @property
    def factor(self) -> int:
        return self.sample.rowmap.layout.chain[0]


def _intercept_shares(sample: Sample) -> Array:
    groups, weights = sample.innermost, sample.observations.weights
    weights = np.ones(len(groups.codes)) if weights is None else weights
    return np.sqrt(weights / groups.spread(groups.sum(weights)))


def outlying_rows(residuals: Residuals) -> list[Finding]:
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
        family = family_of(fitted)
        y = seen.response[suspects]
        size = seen.size[suspects]
        mean = family.mean(-unexplained(fitted, residuals.sample)[suspects])
        tail = np.where(
            t < 0, family.cdf(y, mean, size), 1 - family.cdf(np.maximum(y - 1, 0), mean, size)
        )
    shift = abs(t) * np.sqrt(
        leverage / (1 - leverage)
    )  # of its own fitted value, in standard errors
    flagged = np.flatnonzero(
        (2 * tail * design.n_obs < ALPHA) & (shift > np.where(abs(t) > 7, 0.2, 1))
    )
    findings = []
    for i in flagged[np.argsort(-shift[flagged])][:MOST_LISTED]:
        row, group = suspects[i], residuals.sample.innermost.codes[suspects[i]]
        message = (
            f"Row {seen.position(row):,} ({design.spec.response_name} = "
            f"{seen.response[row]:.10g}, in {group_name(design, residuals.factor, group)}) is "
            f"{number(abs(t[i]), 2)} SDs from what the other rows predict. It moves that group's "
            f"estimate by about {number(shift[i], 2)} standard errors."
        )
        repair = ROBUST if design.spec.is_gaussian else _dispersion_repair(fitted)
        findings.append(
            Finding("outlier", design.factors[residuals.factor].label(group), t[i], message, repair)
        )
    return overflow(findings, len(flagged), "rows are outliers")


def unequal_variance(residuals: Residuals) -> list[Finding]:
    """Levene's test, by each fixed category and then by the innermost group."""
    design, sample = residuals.fitted.design, residuals.sample
    usable = residuals.leverage < 0.99
    size = np.minimum(abs(residuals.studentised), 3.5) * usable
    mean = size.sum() / max(usable.sum(), 1)
    size -= mean * usable
    variance = size @ size / max(usable.sum(), 1)
    factor = design.factors[residuals.factor]
    columns = {part.name for part in design.spec.formula.predictors if part.is_column}
    ways: list[tuple[str, Grouping, Callable[[int], str]]] = [
        (name, values.grouping, values.texts.__getitem__)
        for name, values in sample.observations.parts.items()
        if isinstance(values, Labels) and name in columns
    ]
    ways.append((list(factor.keys)[-1], sample.innermost, factor.label))
    for name, groups, label in ways:
        counts = groups.sum(1.0 * usable)
        sums = groups.sum(size)
        used = groups.sum(residuals.leverage * usable)
        kept = np.flatnonzero(counts - used > 0.5)
        if len(kept) < 2 or not variance:
            continue
        counts, sums, used = counts[kept], sums[kept], used[kept]
        # Residuals that share fitted effects are alike in size even when the variances are equal.
        noise = variance * (1 + 0.9 * used / (counts - used)) / counts
        squares = (sums / counts) ** 2 / noise
        spread = np.sqrt(max(squares.sum() - len(kept) + 1, 0) / (1 / noise).sum()) / mean
        if special.chdtrc(len(kept) - 1, squares.sum()) < ALPHA / len(ways) and spread > 0.12:
            sds = np.sqrt(groups.sum(residuals.scaled**2)[kept] / (counts - used))
            most = np.argmax(sums / counts / np.sqrt(noise))
            least = np.argmin(sums / counts / np.sqrt(noise))
            message = (
                f"The noise differs by {name}: its SD in {label(kept[most])} is "
                f"{number(sds[most] / max(sds[least], 1e-3), 2)} times that in "
                f"{label(kept[least])}. Noisy groups borrow too little and get intervals that are "
                "too short, and quiet ones the opposite."
            )
            return [
                Finding(
                    "unequal_variance",
                    label(kept[most]),
                    spread,
                    message,
                    Remedy(("variance_by", name)),
                )
            ]
    return []


def dependence(residuals: Residuals, time: Array | None, time_name: str | None) -> list[Finding]:
    """The correlation of successive residuals in a group, less what the fit gives them."""
    sample = residuals.sample
    design = residuals.fitted.design
    solution = residuals.fitted.point.solution
    groups, rows = sample.innermost, residuals.rows
    order = groups.order if time is None else np.lexsort((time, groups.codes))
    ordered = Grouping(np.repeat(np.arange(groups.size), groups.counts), groups.size)
    follows = np.append(ordered.codes[1:] == ordered.codes[:-1], False)
    pairs = groups.counts - 1
    if pairs.sum() < 20 or groups.counts.max() < 3:
        return []

    def successive(values: Array) -> Array:
        values = values.take(order, axis=2)
        return ordered.cross(values * follows, np.roll(values, -1, axis=2))

    scaled = residuals.scaled.clip(-3.5, 3.5)
    terms = rows.terms[residuals.factor] * (
        1.0 if rows.weights is None else np.sqrt(rows.weights[:, None])
    )
    root = solution.elimination.roots[residuals.factor]
    shared = (
        stacks.sandwiched(root, successive(terms), root) * solution.elimination.levels[0].inverse
    )
    unit = scaled @ scaled / (len(scaled) - residuals.leverage.sum())
    sums = successive(scaled[None, None])[0, 0, 0] / unit + shared.sum(axis=(0, 1, 2))
    if design.spec.absorbs:
        sums += successive(_intercept_shares(sample)[None, None])[0, 0, 0]
    rho = sums.sum() / pairs.sum()
    se = np.sqrt(max(pairs.sum(), ((sums - rho * pairs) ** 2).sum())) / pairs.sum()
    if abs(rho) < 0.1 or 2 * special.ndtr(-abs(rho) / se) > ALPHA:
        return []
    opposite = "more information than its size suggests, so it borrows too much"
    effect = (
        "less information than its size suggests, so it borrows too little and its interval is "
        "too short"
    )
    message = (
        f"Within each {design.factors[residuals.factor].name}, successive residuals (in the order "
        f"of {time_name or 'the rows'}) are correlated, by at least {rho:.2f}. Each group has "
        f"{effect if rho > 0 else opposite}."
    )
    if not design.spec.is_gaussian or design.spec.ar1 or sample.rowmap.layout.crossed:
        return [
            Finding(
                "dependence",
                None,
                rho,
                message,
                Remedy(advice="Add a trend in time to the model, as in (1 + time | group)."),
            )
        ]
    return [Finding("dependence", None, rho, message, Remedy(("ar1", time_name or "time")))]


def shape_finding(values: Array, what: str, can_repair: bool) -> list[Finding]:
    """Skewness and kurtosis, without the few extremes that the outlier check reports."""
    count = len(values)
    if count < 20:
        return []
    size = abs(values)
    values = values[size < np.partition(size, count - 1 - count // 2000)[count - 1 - count // 2000]]
    if len(values) < 10 or not values.std():
        return []
    values = (values - values.mean()) / values.std()
    square = values * values
    skewness = square @ values / len(values)
    kurtosis = square @ square / len(values) - 3
    is_skewed = abs(skewness) > max(0.8, 3.2 * np.sqrt(6 / count))
    if not is_skewed and kurtosis < max(1.5, 4.5 * np.sqrt(24 / count)):
        return []
    shape = (
        f"skewed (skewness {skewness:.1f})"
        if is_skewed
        else f"heavy-tailed (excess kurtosis {kurtosis:.1f})"
    )
    message = (
        f"The {what} are {shape}. A few values steer the estimates, and small groups' intervals "
        "can miss."
    )
    message += " A transform such as log may suit the response better." * bool(is_skewed)
    repair = (
        ROBUST
        if can_repair
        else Remedy(advice="Add the group-level column that explains it, with toward=.")
    )
    return [Finding("non_normal", None, skewness if is_skewed else kurtosis, message, repair)]


def _dispersion_repair(fitted: Fitted) -> Remedy:
    spec = fitted.design.spec
    keys = fitted.design.factors[fitted.design.finest].keys
    if spec.family == "poisson":
        return Remedy(
            ("overdispersed", True) if spec.kind == "rates" else ("family", "negative_binomial")
        )
    again = "add (1 | row) to the formula" if spec.kind == "fit" else spec.call(by=[*keys, "row"])
    return Remedy(
        advice=f"Give each row an effect of its own. Number them in a column `row`, then: {again}"
    )


def overdispersion(residuals: Residuals) -> list[Finding]:
    """Pearson's χ² against its df.

    Yes-or-no rows, and rows with their own effect, cannot show it.
    """
    fitted = residuals.fitted
    seen = residuals.sample.observations
    rows = residuals.rows
    assert seen.size is not None and rows.weights is not None
    usable = (seen.size > (fitted.design.spec.family == "binomial")) & (rows.weights[0] > 1e-3)
    df = (1 - residuals.leverage)[usable].sum()
    if df < 3 or residuals.sample.innermost.counts.max() < 2:
        return []
    weights = 1.0 if seen.weights is None else seen.weights[usable]
    ratio = (residuals.scaled[usable] ** 2 / weights).sum() / df
    # Small expected counts make each square more variable than a χ²'s.
    extra = ((1 - residuals.leverage[usable]) ** 2 / rows.weights[0, usable]).sum()
    extra += df * 6 / (fitted.estimates.dispersion or np.inf)
    equivalent = 2 * df**2 / (2 * df + extra)
    if ratio < 1.2 or special.chdtrc(equivalent, ratio * equivalent) > ALPHA:
        return []
    message = (
        f"Counts vary {amount(round(ratio, 1))} times as much within groups as the model allows. "
        "So groups borrow too little, their intervals are too short, and they seem to differ "
        "more than they do."
    )
    return [Finding("overdispersion", None, ratio, message, _dispersion_repair(fitted))]
