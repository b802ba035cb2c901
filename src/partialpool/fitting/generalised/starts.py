"""Where the search for a generalised model begins: at its plain regression."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.engine import stacks
from partialpool.engine.grouping import Grouping, is_ones
from partialpool.families.family import Family
from partialpool.families.tally import Predicted, Tally
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.separation import require_events, runaway
from partialpool.fitting.linear.starts import moment_start
from partialpool.fitting.prior import may_lack_groups, require_spare_groups

_ENOUGH_ROWS, _ENOUGH_GROUPS = 20_000, 300


def first_guess(design: Design, sample: Sample, merged: MergedRows) -> Array:
    require_events(design, merged)
    patterns, beta = merged.patterns, plain_regression(design, sample, merged, _ENOUGH_ROWS)
    family = roughly(design, sample)
    if family.parameters:
        family = _about_regression(family, sample, beta)

    # The working response's residual is wanted, so β is moved into the offset.
    eta = beta @ merged.fixed + merged.offset
    rows = merged.at(eta[None])
    fixed = merged.fixed if may_lack_groups(design, merged.rowmap.layout) else merged.fixed[:0]
    products = replace(merged, fixed=fixed, offset=eta).linearised(
        rows.eta, lambda part: _steady_slopes(family, rows[part])
    )
    require_spare_groups(design, products)
    linearised = patterns.entries(moment_start(products, patterns, design.n_obs, 1.0)[0])
    sds, stretch, shift = family.link.within_groups(linearised)
    if len(beta) and all(map(is_ones, merged.terms)):
        first = merged.fixed[0]
        beta, sds = beta * stretch, sds * stretch
        beta[0] += shift * first.sum() / (first @ first)
    return np.concatenate([patterns.of_entries(sds[0]), family.free(), beta])[None]


def _about_regression(family: Family, sample: Sample, beta: Array) -> Family:
    """With rough values for its own parameters, from the rows of some whole groups."""
    seen, groups = sample.observations, sample.innermost
    stride = 1 + min(len(seen.response) // _ENOUGH_ROWS, groups.size // _ENOUGH_GROUPS)
    some = np.flatnonzero(groups.spread(np.arange(groups.size) % stride == 0))
    y, size = seen.response[some], seen.sizes[some]
    mean = family.mean(np.append(beta, -1) @ sample.rows.columns[0].take(some, axis=1))
    if family.link.is_multiplicative and family.is_log_concave:
        # So that the groups' differences are not taken for noise. Each gets one average row more.
        groups = Grouping.of_keys(groups.codes[some], groups.size)[0]
        ratios = groups.sum(y) / np.maximum(groups.sum(mean * size), 1e-300)
        mean = mean * groups.spread((groups.counts * ratios + 1) / (groups.counts + 1))
    return _started(family, y, mean, size)


def _steady_slopes(family: Family, rows: Predicted) -> tuple[Array, Array]:
    """Far from its peak, a likelihood that is not log-concave misleads. Its moments do not."""
    if family.is_log_concave:
        return family.slopes(rows)
    mean, slope, size = family.mean(rows.eta), family.slope(rows.eta), rows.tally.size
    pull = slope / np.maximum(family.variance(mean, np.ones(())), 1e-300)
    return pull * (rows.tally.y - size * mean), pull * size * slope


def plain_regression(
    design: Design, sample: Sample, merged: MergedRows, most_rows: int | None = None
) -> Array:
    """β with no random effects. If it has no finite value, names the cause.

    Rough values need only `most_rows`. If those determine a finite β, so do all the rows.
    """
    if not len(merged.fixed):
        return np.zeros(0)
    family = roughly(design, sample)
    if most_rows and len(merged) > 2 * most_rows:
        some = np.arange(0, len(merged), len(merged) // most_rows)
        fixed, tally = merged.fixed.take(some, axis=1), merged.tally[some]
        spreads = np.linalg.eigvalsh(stacks.gram(fixed * (tally.size > 0), fixed))
        is_mixed = not (family.is_lowest(tally).all() or family.is_highest(tally).all())
        if is_mixed and spreads[0] > spreads[-1] / 3:  # in all the rows they are equal
            beta, is_finite = _regressed(family, fixed, merged.offset[some], tally)
            if is_finite:
                return beta
    beta, is_finite = _regressed(family, merged.fixed, merged.offset, merged.tally)
    if not is_finite:
        raise runaway(design, sample.observations, beta)
    return beta


def _regressed(family: Family, fixed: Array, offset: Array, tally: Tally) -> tuple[Array, bool]:
    """By Newton's method: β and True, or the direction in which it runs away and False."""
    size = tally.size
    overall = family.predictor(np.array(tally.y.sum() / size.sum()))
    overall = overall - np.average(offset, weights=size)
    beta = np.linalg.solve(stacks.gram(fixed * size, fixed), fixed @ size * overall)
    eta, is_used = beta @ fixed + offset, size > 0

    def loglik(eta: Array) -> float:
        return float(family.loglik(Predicted(tally, eta)).sum())

    for _ in range(200):
        score, weight = family.slopes(Predicted(tally, eta))
        if not family.is_log_concave:
            weight = abs(weight)
        gradient = fixed @ score
        step = np.linalg.lstsq(stacks.gram(fixed * weight, fixed), gradient, rcond=1e-15)[0]
        change = step @ fixed
        largest = abs(change).max(where=is_used, initial=0)
        if largest < (0.3 if family.collapses else 0.02):  # an exponential runs away in steps of 1
            return beta + step, True
        if gradient @ step < 1e-7:  # the predictor keeps moving, and the likelihood has stopped
            break
        length = min(1.0, 10 / largest)
        # Over a short step, true weights change too little for it to overshoot.
        if largest > 1 or not family.is_log_concave:
            value = loglik(eta)
            while loglik(eta + length * change) < value and length > 1e-9:
                length /= 2
        beta, eta = beta + length * step, eta + length * change
    return step, False


def roughly(design: Design, sample: Sample) -> Family:
    """The family as if all rows had one mean."""
    family, seen = design.spec.family, sample.observations
    sizes = seen.sizes
    return _started(family, seen.response, np.array(seen.response.sum() / sizes.sum()), sizes)


def _started(family: Family, y: Array, mean: Array, size: Array) -> Family:
    """Rough values need only some of many rows."""
    some = slice(None, None, 1 + len(y) // _ENOUGH_ROWS)
    mean = np.broadcast_to(mean, len(y))[some]
    return family.with_values(family.starting_values(y[some], mean, size[some]))
