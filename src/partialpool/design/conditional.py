"""A group's two counts given their sum, as binomial rows whose log odds are θ plus an offset.

Events in exposures: the new arm's count is binomial, and θ is the log rate ratio.

Successes in trials: it is Fisher's noncentral hypergeometric, and θ is the log odds ratio. Less
its least value, that is a sum of m independent trials with unequal chances q, all of whose log
odds move with θ. They are gathered into two rows by Gauss's rule for the distribution of q, which
the count's first three cumulants give. So the likelihood is exact for m up to 2, and otherwise has
the exact range, and three exact derivatives near the group's own estimate.
"""

from dataclasses import dataclass

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.links import LOGIT
from partialpool.families.special import log_factorial

_STEPS = np.arange(-24, 25)[:, None]  # at most 0.4 SD each where they skip counts, so 8 SD or more
_EDGE = 1e-12  # the nearest that a chance comes to 0 or 1


@dataclass(frozen=True, eq=False)
class Shares:
    """The arrays are `[rows of a group, groups]`."""

    events: Array
    sizes: Array
    offsets: Array
    loglik_shift: float = 0.0  # to the conditional log-likelihood, from these rows' binomial one


def of_events(events: Array, exposures: Array) -> Shares:
    """Both are `[2, groups]`, with the baseline first."""
    has_both = (exposures > 0).all(axis=0)
    logs = np.log(np.where(has_both, exposures, 1))
    return Shares(events[1:] * has_both, events.sum(axis=0)[None] * has_both, logs[1:] - logs[:1])


def of_successes(successes: Array, trials: Array) -> Shares:
    both = successes.sum(axis=0)
    least, most = np.maximum(both - trials[0], 0), np.minimum(both, trials[1])
    width, count = most - least, successes[1] - least
    tilt, cumulants, at_count = _near_estimate(successes, trials, least, most)
    mean, variance, third = cumulants / np.maximum(width, 1)
    # The averages of q, q(1 − q) and q(1 − q)(1 − 2q), as the central moments of q.
    spread = mean * (1 - mean) - variance
    cube = (third - mean + 3 * (mean - variance)) / 2 - 3 * mean * spread - mean**3
    is_spread = spread > 1e-5 * mean * (1 - mean)
    lean = np.where(is_spread, cube, 0) / np.where(is_spread, 2 * spread, 1)
    reach = np.sqrt(lean**2 + spread * is_spread)
    chances = (mean + lean + np.array([-reach, reach])).clip(_EDGE, 1 - _EDGE)
    gap = np.where(is_spread, chances[1] - chances[0], 1)
    upper = np.where(is_spread, (mean - chances[0]) / gap, 0.5).clip(0, 1)
    shares = np.array([1 - upper, upper])
    events, sizes = shares * count, shares * width
    ways = log_factorial(sizes.ravel()) - log_factorial(events.ravel())
    ways -= log_factorial((sizes - events).ravel())
    binomial = events * np.log(chances) + (sizes - events) * np.log1p(-chances)
    offsets = (LOGIT.predictor(chances) - tilt) * (width > 0)
    return Shares(events, sizes, offsets, float(at_count.sum() - ways.sum() - binomial.sum()))


def _near_estimate(
    successes: Array, trials: Array, least: Array, most: Array
) -> tuple[Array, Array, Array]:
    """A θ near the group's own; there, three cumulants of the count less its least value, and the
    log of the observed count's chance.
    """
    from scipy.special import gammaln

    cells = np.array([*successes, *(trials - successes)])
    tilt = np.array([-1, 1, 1, -1]) @ np.log(cells + 0.5)
    stride = np.ceil((1 / (cells + 0.5)).sum(axis=0) ** -0.5 / 2.5)
    steps = _STEPS * stride
    is_possible = (least <= successes[1] + steps) & (successes[1] + steps <= most)
    logs = steps * tilt
    for cell, sign in zip(cells, (-1, 1, 1, -1), strict=True):
        logs -= gammaln(np.maximum(cell + sign * steps, 0) + 1) - gammaln(cell + 1)
    masses = np.exp(np.where(is_possible, logs, -np.inf))
    total = masses.sum(axis=0)
    mean = (masses * steps).sum(axis=0) / total
    central = [(masses * (steps - mean) ** power).sum(axis=0) / total for power in (2, 3)]
    return tilt, np.array([successes[1] - least + mean, *central]), -np.log(total * stride)
