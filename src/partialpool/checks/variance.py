"""Whether the noise is the same size everywhere, by Levene's test."""

from collections.abc import Callable

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.checks.finding import ALPHA, Finding, Remedy
from partialpool.checks.residuals import Residuals
from partialpool.checks.tails import Tails
from partialpool.data.labels import Labels
from partialpool.engine.grouping import Grouping
from partialpool.results.wording import number

_LEAST_SPREAD = 0.12  # of the levels' SDs, as a share of their mean


@frozen
class _Split:
    """One way to divide the rows."""

    name: str
    groups: Grouping
    label: Callable[[int], str]
    column: str | None  # the one that gives these levels, if one does


@frozen
class _Difference:
    split: _Split
    spread: float
    noisy: int
    quiet: int
    sds: Array  # of each level


def unequal_variance(residuals: Residuals, tails: Tails) -> list[Finding]:
    """By each fixed category, and then by the innermost group."""
    splits = _splits(residuals)
    found = _differences(residuals, residuals.studentised, splits)
    if not found:
        return []
    # A category's differences show in its groups too. Name the split that accounts for them all.
    cause = next((one for one in found if _explains_all(residuals, one, splits)), None)
    one = cause or found[0]
    noisy, quiet = one.split.label(one.noisy), one.split.label(one.quiet)
    contrast = (
        f"its SD in {noisy} is {number(one.sds[one.noisy] / one.sds[one.quiet], 2)} times that "
        f"in {quiet}"
        if one.sds[one.quiet] > 1e-3
        else f"it is large in {noisy}, and {quiet} has none"
    )
    message = (
        f"The noise differs by {one.split.name}: {contrast}. Noisy groups borrow too little and "
        "get intervals that are too short, and quiet ones the opposite."
    )
    remedy = _remedy(residuals, tails, [cause] if cause else found)
    return [Finding("unequal_variance", noisy, one.spread, message, remedy)]


def _splits(residuals: Residuals) -> list[_Split]:
    design, sample = residuals.fitted.design, residuals.sample
    columns = {part.name for part in design.spec.formula.predictors if part.is_column}
    splits = [
        _Split(name, values.grouping, values.texts.__getitem__, name)
        for name, values in sample.observations.parts.items()
        if isinstance(values, Labels) and name in columns
    ]
    factor = design.factors[residuals.factor]
    # An inner label may be used again in each outer group, and then no column names the groups.
    column = next((n for n, key in factor.keys.items() if len(key.levels) == factor.size), None)
    splits.append(_Split(column or factor.name, sample.innermost, factor.label, column))
    if (strata := sample.observations.strata) is None:
        return splits
    return [split for split in splits if not strata.grouping.is_constant(split.groups.codes)]


def _differences(residuals: Residuals, values: Array, splits: list[_Split]) -> list[_Difference]:
    usable = residuals.leverage < 0.99
    size = np.minimum(abs(values), 3.5) * usable
    mean = size.sum() / max(usable.sum(), 1)
    size -= mean * usable
    variance = size @ size / max(usable.sum(), 1)
    found = []
    for split in splits:
        groups = split.groups
        counts = groups.counts - np.bincount(groups.codes[~usable], minlength=groups.size)
        used = groups.sum(residuals.leverage * usable)
        kept = np.flatnonzero(counts - used > 0.5)
        if len(kept) < 2 or not variance:
            continue
        counts, used = counts[kept], used[kept]
        # Residuals that share fitted effects are alike in size even when the variances are equal.
        noise = variance * (1 + 0.9 * used / (counts - used)) / counts
        z = groups.sum(size)[kept] / counts / np.sqrt(noise)
        spread = np.sqrt(max(z @ z - len(kept) + 1, 0) / (1 / noise).sum()) / mean
        if special.chdtrc(len(kept) - 1, z @ z) < ALPHA / len(splits) and spread > _LEAST_SPREAD:
            sds = np.ones(groups.size)
            sds[kept] = np.sqrt(groups.sum(residuals.scaled**2)[kept] / (counts - used))
            found.append(_Difference(split, spread, kept[z.argmax()], kept[z.argmin()], sds))
    return found


def _explains_all(residuals: Residuals, one: _Difference, splits: list[_Split]) -> bool:
    evened = residuals.studentised / one.split.groups.spread(np.maximum(one.sds, 1e-3))
    return not _differences(residuals, evened, [s for s in splits if s is not one.split])


def _remedy(residuals: Residuals, tails: Tails, causes: list[_Difference]) -> Remedy:
    spec, first = residuals.fitted.design.spec, causes[0].split
    if tails.is_skewed:  # weights would favour the groups that happen to lack extreme rows
        return Remedy(
            advice="The residuals are skewed, so weighting groups by their noise would bias the "
            "means. If the outcome is positive, `amounts` and the gamma family let its noise grow "
            "with its mean."
        )
    names = [cause.split.name for cause in causes] + (
        [spec.variance_by] if spec.variance_by else []
    )
    step = (
        f"use variance_by={first.column!r}"
        if len(names) == 1 and first.column
        else f"make one column that tells apart {' and '.join(names)}, and name it in variance_by="
    )
    plain = Remedy.if_allowed(
        spec,
        "variance_by",
        first.name,
        "A noise for each level cannot be combined with robust=, sigma= or a classical method. "
        f"Leave that out, and {step}.",
    )
    if plain.option is None or (len(names) == 1 and first.column):
        return plain
    return Remedy(advice=f"To give each level its own noise, {step}.")
