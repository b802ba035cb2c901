"""A group's two counts given their sum, as binomial rows whose log odds are θ plus an offset.

Events in exposures: the new arm's count is binomial, and θ is the log rate ratio.

Successes in trials: it is Fisher's noncentral hypergeometric, and θ is the log odds ratio. Less
its least value, that is a sum of m independent trials, all of whose log odds move with θ. Their
chances at θ = 0 are the zeros of a Jacobi polynomial. Up to twelve of them are a row each, which
is exact. More are gathered into a few rows, by the zeros for a smaller table of the same
proportions. Those are stretched to the exact variance, and moved to the exact mean near the
group's own θ.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.families.links import LOGIT
from partialpool.families.special import log_factorial

_STEPS = np.arange(-24, 25)[:, None]  # at most 0.4 SD each where they skip counts, so 8 SD or more
_ROWS = 12
_NEARLY_NORMAL, _FEW_ROWS = 80, 4  # from so many trials, so few rows are as exact
_EDGE = 1e-12  # the nearest that a chance comes to 0 or 1


@frozen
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
    chances, shares = _chances(width, abs(both - trials[0]), abs(both - trials[1]))
    events, sizes = shares * count, shares * width
    tilt, excess, at_count = _near_estimate(successes, trials, least, most)
    eta = LOGIT.predictor(chances) + tilt
    for _ in range(3):  # Newton's method, from very near
        p = LOGIT.mean(eta)
        miss = count + excess - (sizes * p).sum(axis=0)
        eta += miss / np.maximum((sizes * p * (1 - p)).sum(axis=0), _EDGE)
    n, k = sizes[sizes > 0], events[sizes > 0]
    ways = log_factorial(n) - log_factorial(k) - log_factorial(n - k)
    binomial = ways.sum() + (events * eta - sizes * np.logaddexp(0, eta)).sum()
    return Shares(events, sizes, (eta - tilt) * (sizes > 0), float(at_count.sum() - binomial))


def _chances(width: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """The `[_ROWS, groups]` chances at θ = 0, and each one's share of the trials."""
    width = np.maximum(width, 1)
    used = np.where(width < _NEARLY_NORMAL, np.minimum(width, _ROWS), _FEW_ROWS)
    total = 2 * width + alpha + beta
    mean, a, b = (width + beta) / total, alpha * used / width, beta * used / width
    k = np.arange(1, _ROWS)[:, None]
    s = 2 * k + a + b
    diagonal = np.vstack([(b - a) / (a + b + 2), (b**2 - a**2) / (s * (s + 2))])
    beside = np.sqrt(4 * k * (k + a) * (k + b) * (k + a + b) / (s**2 * (s**2 - 1)))
    steps = np.arange(_ROWS)
    is_used = steps[:, None] < used
    recurrence = np.zeros((len(width), _ROWS, _ROWS))
    recurrence[:, steps, steps] = np.where(is_used, diagonal, 2).T  # 2 sorts after every zero
    recurrence[:, steps[1:], steps[:-1]] = (beside * is_used[1:]).T
    zeros = (1 + np.linalg.eigvalsh(recurrence).T) / 2
    # m zeros have the variance mean · (1 − mean) · (m − 1) / (total − 1).
    stretch = np.sqrt((width - 1) / (total - 1) * (2 * used + a + b - 1) / np.maximum(used - 1, 1))
    chances = np.where(is_used, mean + stretch * (zeros - mean), 0.5)
    return chances.clip(_EDGE, 1 - _EDGE), is_used / used


def _near_estimate(
    successes: Array, trials: Array, least: Array, most: Array
) -> tuple[Array, Array, Array]:
    """A θ near the group's own; and there, the mean less the count, and the count's log chance."""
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
    return tilt, (masses * steps).sum(axis=0) / total, -np.log(total * stride)
