"""Whether successive residuals in a group are correlated."""

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.checks.finding import ALPHA, Finding, Remedy
from partialpool.checks.residuals import Residuals, intercept_leverage
from partialpool.engine import stacks
from partialpool.engine.grouping import Grouping

_CLIP = 3.5  # SDs, so that one outlier makes no correlation


def dependence(residuals: Residuals, time: Array | None, time_name: str | None) -> list[Finding]:
    """Without `time`, the rows' own order stands for it, unless they seem to have been sorted."""
    groups = residuals.sample.innermost
    if (groups.counts - 1).sum() < 20 or groups.counts.max() < 3:
        return []
    order = groups.order
    if time is not None:  # rows at one time have no order, whatever they were sorted by
        shuffled = np.random.default_rng(0).permutation(len(time))
        order = shuffled[np.lexsort((time[shuffled], groups.codes[shuffled]))]
    ordered = Grouping.of_runs(groups.counts)
    rho, se = _correlation(residuals, order, ordered)
    if abs(rho) < 0.1 or 2 * special.ndtr(-abs(rho) / se) > ALPHA:
        return []
    if time is None and _seem_sorted(residuals.scaled[order].clip(-_CLIP, _CLIP), ordered):
        return []
    effect = (
        "less information than its size suggests, so it borrows too little and its interval is "
        "too short"
        if rho > 0
        else "more information than its size suggests, so it borrows too much"
    )
    sequence = "the rows" if time is None else time_name or "the times given"
    message = (
        f"Within each {residuals.fitted.design.factors[residuals.factor].name}, successive "
        f"residuals (in the order of {sequence}) are correlated, by about {rho:.2f}. "
        f"{'If that is their order in time, each' if time is None else 'Each'} group has {effect}."
    )
    repeats = time is not None and (np.diff(time[order]) == 0)[_follows(ordered)[:-1]].any()
    return [Finding("dependence", None, rho, message, _remedy(residuals, time_name, bool(repeats)))]


def _follows(ordered: Grouping) -> Array:
    """Whether the next row is in the same group."""
    return np.append(ordered.codes[1:] == ordered.codes[:-1], False)


def _correlation(residuals: Residuals, order: Array, ordered: Grouping) -> tuple[float, float]:
    """That of successive residuals, less what the fit gives them, and its standard error."""
    rows, solution = residuals.rows, residuals.fitted.point.solution
    follows, pairs = _follows(ordered), ordered.counts - 1

    def successive(values: Array) -> Array:
        values = values.take(order, axis=2)
        following = np.empty(values.shape)
        np.multiply(values[..., 1:], follows[:-1], out=following[..., :-1])
        following[..., -1] = 0
        return ordered.cross(values, following)

    scaled = residuals.scaled.clip(-_CLIP, _CLIP)
    terms = rows.terms[residuals.factor]
    terms = terms if rows.weights is None else terms * np.sqrt(rows.weights[:, None])
    root = solution.elimination.roots[residuals.factor]
    shared = (
        stacks.sandwiched(root, successive(terms), root) * solution.elimination.levels[0].inverse
    )
    unit = scaled @ scaled / (len(scaled) - residuals.leverage.sum())
    sums = successive(scaled[None, None])[0, 0, 0] / unit + shared.sum(axis=(0, 1, 2))
    if residuals.fitted.design.spec.absorbs and rows.weights is None:
        sums += pairs / ordered.counts
    elif residuals.fitted.design.spec.absorbs:
        sums += successive(np.sqrt(intercept_leverage(residuals.sample))[None, None])[0, 0, 0]
    rho = sums.sum() / pairs.sum()
    return rho, np.sqrt(max(pairs.sum(), ((sums - rho * pairs) ** 2).sum())) / pairs.sum()


def _seem_sorted(values: Array, ordered: Grouping) -> bool:
    """Whether the residuals follow one course through every group.

    Sorting by the outcome, or by anything that predicts it, does that. Autocorrelation does not:
    each group wanders its own way. The course is a cubic in a row's place in its group, and its
    test allows for the autocorrelation that is left around it.
    """
    place = np.arange(len(values)) - ordered.spread(ordered.starts) + 0.5
    scores = special.ndtri(place / ordered.spread(ordered.counts))
    curves = ordered.centre(np.array([scores, scores**2, scores**3]), None)[0]
    values = ordered.centre(values, None)[0]
    course = np.linalg.lstsq(curves @ curves.T, curves @ values)[0] @ curves
    left = values - course
    if left @ left < 1e-9 * (values @ values):
        return True
    rho = np.clip((left * _follows(ordered)) @ np.roll(left, -1) / (left @ left), 0, 0.95)
    noise = left @ left / (len(left) - ordered.size) * (1 + rho) / (1 - rho)
    return bool(special.chdtrc(len(curves), course @ course / noise) < ALPHA)


def _remedy(residuals: Residuals, time_name: str | None, repeats: bool) -> Remedy:
    spec = residuals.fitted.design.spec
    trend = "Give each group a trend in time, with a formula such as y ~ time + (1 + time | group)."
    if spec.ar1 or residuals.sample.rowmap.layout.crossed:
        return Remedy(advice=trend)
    if repeats:
        return Remedy(
            advice="Times repeat within a group, so the rows are not one series. If the rows of "
            "one time share an effect, add the time as an inner level of the groups."
        )
    remedy = Remedy.if_allowed(spec, "ar1", time_name or "unnamed", trend)
    if time_name or remedy.option is None:
        return remedy
    return Remedy(
        advice="Fit again with ar1= naming the column that holds the time. If there is none, add "
        "one that numbers each group's rows."
    )
