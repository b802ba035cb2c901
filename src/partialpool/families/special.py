"""Special functions in the forms that likelihoods need."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.tally import Spread

_STIRLING_FROM = 500.0  # below which the plain difference is right to 1e-12
_SHIFT = 9  # after which the polygamma's series is right to 1e-12


def log_factorial(counts: Array) -> Array:
    """From a table where that is shorter, which also spares a small fit the import."""
    top = int(counts.max(initial=0))
    if top > len(counts):
        from scipy.special import gammaln

        return gammaln(counts + 1)
    return np.append(0.0, np.cumsum(np.log(np.arange(1, top + 1))))[counts.astype(np.intp)]


def log_rising(y: Array, theta: Array | float, spread: Spread = np.asarray) -> Array:
    """log Γ(y + θ) − log Γ(θ) − y log θ. Stirling's series keeps its digits when θ is large."""
    from scipy.special import gammaln

    def remainder(z: Array) -> Array:
        return (1 / 12 - 1 / (360 * z**2)) / z

    own = spread(np.asarray(theta))
    direct = gammaln(y + own) - spread(gammaln(theta)) - y * spread(np.log(theta))
    if np.max(theta, initial=0) <= _STIRLING_FROM:
        return direct
    large = np.maximum(own, _STIRLING_FROM)
    series = (y + large - 0.5) * np.log1p(y / large) - y + remainder(y + large) - remainder(large)
    return np.where(own > _STIRLING_FROM, series, direct)


def polygamma(order: int, x: Array) -> Array:
    """Of order 0 to 2, by recurrence and the asymptotic series: SciPy's takes a zeta function."""
    from scipy.special import digamma

    if order == 0:
        return digamma(x)
    near = sum((1 / (x + k)) ** 2 for k in range(_SHIFT)) if order == 1 else _cubes(x)
    r = 1 / (x + _SHIFT)
    s = r * r
    if order == 1:
        series = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66)))
        return near + r + s / 2 + r * s * series
    series = 1 / 2 - s * (1 / 6 - s * (1 / 6 - s * (3 / 10 - s * 5 / 6)))
    return -2 * near - s * (1 + r + s * series)


def _cubes(x: Array) -> Array:
    inverses = (1 / (x + k) for k in range(_SHIFT))
    return np.asarray(sum(r * r * r for r in inverses))
