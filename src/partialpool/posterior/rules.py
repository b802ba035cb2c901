"""Deterministic integration rules for a density that is known up to a constant."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from partialpool.base.arrays import Array

LogDensity = Callable[[Array], Array]

_TAIL_DF = 5.0


def normalised(log_weights: Array) -> Array:
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=-np.inf)
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def midpoints(low: Array | float, high: Array | float, count: int) -> Array:
    """Of `count` equal steps, along the first axis. The ends may be a batch."""
    return low + np.multiply.outer((np.arange(count) + 0.5) / count, high - low)


def line_rule(
    log_density: LogDensity, low: float, high: float, count: int, ceiling: float
) -> tuple[Array, Array]:
    """The midpoint rule on t ≥ 0, for a density that is even in t. Gives points and weights.

    Its error falls exponentially with the spacing, at the boundary too. The range widens until the
    ends carry nothing, and narrows until half of the points carry something.
    """
    depth = 17.0 if count > 24 else 12.0 if count > 10 else 8.0
    low, high = max(low, 0.0), min(high, ceiling)
    for _ in range(40):
        step = (high - low) / count
        points = midpoints(low, high, count)
        weights = normalised(log_density(points))
        kept = np.flatnonzero(weights > weights.max() * np.exp(-depth))
        is_cut = kept[0] == 0 and low > 0, kept[-1] == count - 1 and high < ceiling
        if any(is_cut):
            reach = (high - low) / (1 if kept[-1] - kept[0] < count / 2 else 3)
            low = max(low - reach * is_cut[0], 0)
            high = min(high + reach * is_cut[1], ceiling)
        elif kept[-1] - kept[0] + 1 < 0.55 * count:
            low = max(points[kept[0]] - 1.5 * step, 0)
            high = min(points[kept[-1]] + 1.5 * step, ceiling)
        else:
            break
    return points[kept], weights[kept] / weights[kept].sum()


def _root_primes(count: int) -> Array:
    candidates = np.arange(2, 15 * count + 10)
    return np.sqrt(candidates[(candidates[:, None] % candidates == 0).sum(axis=1) == 1][:count])


def _uniform_points(count: int, size: int) -> Array:
    """Richtmyer's sequence: multiples of the square roots of the primes, modulo one."""
    return (np.outer(np.arange(count) + 0.5, _root_primes(size)) + 0.5) % 1


def _lattice_points(count: int, size: int) -> Array:
    """A shifted lattice, which does as well as twice as many points of a sequence.

    Each coordinate takes the multiplier that most lowers the worst error for smooth periodic
    functions. The first is the point's own position, and is left out.
    """
    multipliers = np.flatnonzero(np.gcd(np.arange(count // 2), count) == 1)[:256]
    if len(multipliers) <= 2 * size:
        return _uniform_points(count, size)
    x = np.outer(multipliers, np.arange(count)) % count / count
    kernels = 2 * np.pi**2 * (x * x - x + 1 / 6)
    chosen, product = [0], np.ones(count)
    for _ in range(size):
        product *= 1 + 0.3 * kernels[chosen[-1]]
        errors = kernels @ product
        errors[chosen] = np.inf
        chosen.append(int(errors.round(9).argmin()))  # rounding must not settle a tie
    shifts = (np.floor(count * _root_primes(size + 1)[1:]) + 0.5) / count
    return (x[chosen[1:]].T + shifts) % 1


def normal_points(count: int, size: int) -> Array:
    """Even points from a standard normal, in opposite pairs, with exactly unit covariance."""
    return _paired(_uniform_points(count // 2, size))


@lru_cache(maxsize=16)
def _student_points(count: int, size: int, df: float) -> Array:
    """Likewise from a t on each axis. A radius that they shared would spoil their evenness."""
    from scipy.special import ndtr, stdtrit

    return np.asarray(stdtrit(df, ndtr(_paired(_lattice_points(count // 2, size)))))


def _paired(uniform: Array) -> Array:
    from scipy.special import ndtri

    half = ndtri(uniform)
    if len(half) > half.shape[1]:
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.concatenate([half, -half])


def axis_rule(log_density: LogDensity, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """Two points on each axis of a nearly normal density, weighted by the true one."""
    steps = np.linalg.cholesky(covariance).T * np.sqrt(len(mean))
    points = mean + np.concatenate([steps, -steps])
    return points, normalised(log_density(points))


def importance_rule(
    log_density: LogDensity, mean: Array, covariance: Array, count: int, rounds: int
) -> tuple[Array, Array]:
    """Quasi-Monte Carlo from Student ts whose moments are matched over `rounds` trial runs."""
    size = len(mean)
    df = _TAIL_DF + (size if rounds else 25)
    for left in range(rounds, -1, -1):
        number = max(count // 4, min(count, 8 * size, 512), 32) if left else count
        standard = _student_points(number, size, df)
        points = mean + standard @ np.linalg.cholesky(covariance).T
        ratios = log_density(points) + (df + 1) / 2 * np.log1p(standard**2 / df).sum(axis=1)
        weights = _tempered(ratios, max(number / 8, 4) if left else np.sqrt(number))
        if left:
            trust = 1 / (1 + size * (weights**2).sum())
            mean = weights @ points
            spread = (points - mean).T * weights @ (points - mean)
            covariance = trust * spread + (1 - trust) * covariance
    kept = weights > 1e-4 / count
    return points[kept], weights[kept] / weights[kept].sum()


def _tempered(log_ratios: Array, effective: float) -> Array:
    """Importance weights, flattened if need be so that a few points cannot take them all."""
    power = 1.0
    while (weights := normalised(power * log_ratios)) @ weights > 1 / effective and power > 1e-3:
        power *= 0.7
    return weights
