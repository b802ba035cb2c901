"""p values adjusted for being one of a family of comparisons.

Tukey's is the tail of the studentized range Q = R / S, where R is the range of k standard normals
and νS² is χ² on ν df. R's tail, k∫φ(z)[Φ(z)ᵏ⁻¹ − (Φ(z) − Φ(z − r))ᵏ⁻¹]dz, is tabulated once for
each k and then averaged over log S. Both integrals use the trapezoid rule, which converges
geometrically on such smooth, fast-decaying functions.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.newton import chunks

Adjustment = Literal["tukey", "sidak", "holm", "bonferroni", "fdr", "none"]
_RANGES = np.linspace(0, 50, 2501)  # the tail beyond is under 1e-250
_NODES = np.linspace(0, 1, 200)


def adjusted(p: Array, method: Adjustment) -> Array:
    """Any method but Tukey's, which needs more than the p values."""
    count, order = len(p), np.argsort(p)
    stepped = np.empty(count)
    match method:
        case "sidak":
            return -np.expm1(count * np.log1p(-p.clip(max=1 - 1e-16)))
        case "bonferroni":
            return np.minimum(count * p, 1)
        case "holm":
            stepped[order] = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))
        case "fdr":
            scaled = p[order] * count / np.arange(1, count + 1)
            stepped[order] = np.minimum.accumulate(scaled[::-1])[::-1]
        case _:
            return p
    return np.minimum(stepped, 1)


def tukey(t: Array, df: Array, means: float) -> Array:
    """The chance that some pair of so many means differs by at least `t` standard errors."""
    tails, log_tail = np.empty(len(t)), _log_range_tail(means)
    for part in chunks(len(t), len(_NODES)):
        size, nu = abs(t[part, None]), np.minimum(df[part, None], 1e9)
        # From below the peak of the far tail's integrand to above the peak of S's own density.
        width = 7 / np.sqrt(2 * nu)
        low, high = -np.log1p(size**2 / nu) / 2 - width - 14 / nu, np.log1p(width)
        log_s = low + (high - low) * _NODES
        density = np.exp(nu * (log_s - np.expm1(2 * log_s) / 2))
        tail = np.exp(np.interp(np.sqrt(2) * size * np.exp(log_s), _RANGES, log_tail))
        tails[part] = np.vecdot(density, tail) / density.sum(axis=1)
    return tails


@lru_cache(maxsize=16)
def _log_range_tail(means: float) -> Array:
    from scipy.special import log_ndtr

    step = 0.125
    z = _RANGES[:, None] / 2 + np.arange(-9, 9, step)  # the largest of the normals
    below = log_ndtr(z)
    share = np.exp(log_ndtr(z - _RANGES[:, None]) - below).clip(max=1 - 1e-16)
    some_far = -np.expm1((means - 1) * np.log1p(-share))
    density = means * np.exp((means - 1) * below - z**2 / 2) / np.sqrt(2 * np.pi)
    return np.log(np.clip(step * np.vecdot(density, some_far), 1e-300, 1))
