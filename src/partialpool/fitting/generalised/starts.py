"""Where the search for a generalised model begins: at its plain regression."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.design.observations import Observations
from partialpool.engine.grouping import is_ones
from partialpool.families.family import Family
from partialpool.families.tally import Predicted
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.separation import require_events, runaway
from partialpool.fitting.linear.starts import moment_start
from partialpool.fitting.prior import require_spare_groups

_ENOUGH_ROWS = 20_000


def first_guess(design: Design, sample: Sample, merged: MergedRows) -> Array:
    require_events(design, merged)
    seen, patterns = sample.observations, merged.patterns
    beta = plain_regression(design, sample, merged)
    family = roughly(design, sample)
    if family.parameters:
        mean = family.mean(np.append(beta, -1) @ sample.rows.columns[0])
        if family.link.is_multiplicative and family.is_log_concave:
            mean = _nearer_own_group(sample, mean)
        family = _started(family, seen, mean)

    # The working response's residual is wanted, so β is moved into the offset.
    eta = beta @ merged.fixed + merged.offset
    rows = merged.at(eta[None])
    products = replace(merged, offset=eta).linearised(rows, *_steady_slopes(family, rows))
    require_spare_groups(design, products)
    linearised = patterns.entries(moment_start(products, patterns, design.n_obs, 1.0)[0])
    sds, stretch, shift = family.link.within_groups(linearised)
    if len(beta) and all(map(is_ones, merged.terms)):
        first = merged.fixed[0]
        beta, sds = beta * stretch, sds * stretch
        beta[0] += shift * first.sum() / (first @ first)
    return np.concatenate([patterns.of_entries(sds[0]), family.free(), beta])[None]


def _nearer_own_group(sample: Sample, mean: Array) -> Array:
    """So that the groups' differences are not taken for noise. Each also gets one average row."""
    seen, groups = sample.observations, sample.innermost
    ratios = groups.sum(seen.response) / np.maximum(groups.sum(mean * seen.sizes), 1e-300)
    return mean * groups.spread((groups.counts * ratios + 1) / (groups.counts + 1))


def _steady_slopes(family: Family, rows: Predicted) -> tuple[Array, Array]:
    """Far from its peak, a likelihood that is not log-concave misleads. Its moments do not."""
    if family.is_log_concave:
        return family.slopes(rows)
    mean, slope, size = family.mean(rows.eta), family.slope(rows.eta), rows.tally.size
    pull = slope / np.maximum(family.variance(mean, np.ones(())), 1e-300)
    return pull * (rows.tally.y - size * mean), pull * size * slope


def plain_regression(design: Design, sample: Sample, merged: MergedRows) -> Array:
    """β with no random effects, by Newton's method. If it has no finite value, names the cause."""
    fixed, y, size = merged.fixed, merged.tally.y, merged.tally.size
    if not len(fixed):
        return np.zeros(0)
    family = roughly(design, sample)
    overall = family.predictor(np.array(y.sum() / size.sum()))
    overall = overall - np.average(merged.offset, weights=size)
    beta = np.linalg.solve(fixed * size @ fixed.T, fixed @ size * overall)
    eta = beta @ fixed + merged.offset

    is_used = size > 0

    def loglik(eta: Array) -> float:
        return float(family.loglik(merged.at(eta)).sum())

    for _ in range(200):
        score, weight = family.slopes(merged.at(eta))
        if not family.is_log_concave:
            weight = abs(weight)
        gradient = fixed @ score
        step = np.linalg.lstsq(fixed * weight @ fixed.T, gradient, rcond=1e-15)[0]
        change = step @ fixed
        largest = abs(change).max(where=is_used, initial=0)
        if largest < (0.3 if family.collapses else 0.02):  # an exponential runs away in steps of 1
            return beta + step
        if gradient @ step < 1e-7:  # the predictor keeps moving, and the likelihood has stopped
            break
        length = min(1.0, 10 / largest)
        # Over a short step, true weights change too little for it to overshoot.
        if largest > 1 or not family.is_log_concave:
            value = loglik(eta)
            while loglik(eta + length * change) < value and length > 1e-9:
                length /= 2
        beta, eta = beta + length * step, eta + length * change
    raise runaway(design, sample.observations, step)


def roughly(design: Design, sample: Sample) -> Family:
    """The family as if all rows had one mean."""
    family, seen = design.spec.family, sample.observations
    mean = np.array(seen.response.sum() / seen.sizes.sum())
    return _started(family, seen, mean)


def _started(family: Family, seen: Observations, mean: Array) -> Family:
    """Rough values need only some of many rows."""
    some = slice(None, None, 1 + len(seen.response) // _ENOUGH_ROWS)
    mean = np.broadcast_to(mean, len(seen.response))[some]
    return family.with_values(family.starting_values(seen.response[some], mean, seen.sizes[some]))
