"""The part of a Tweedie density that is free of the mean, as in Dunn and Smyth (2005).

    W(z) = Σ zʲ / (j! Γ(jα)),     z = n·y^α / (φ^(1+α) (p − 1)^α (2 − p)),     α = (2 − p)/(p − 1)

Its terms are the chances of j claims, and they peak near j* = (z/α^α)^(1/(1+α)). Three functions of
log z are needed: log W, its slope E[j], and E[jψ(jα)], which is minus its slope in α. Each is
smooth once its asymptote is taken off, so the series is summed on a grid and not for each row.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping

_SPACING = 0.05  # of the grid in log z
_MOST_KEPT = 10_000


def terms_near(peak: Array, reach: Array, width: Array) -> tuple[Array, Array, int]:
    """The first j, the stride and the number of terms of a series over j = 1, 2, ...

    A smooth bump that is clear of j = 1 has the same sum at any stride that is under its `width`.
    """
    first = np.maximum(np.floor(peak - reach), 1)
    stride = np.where(first > 1, np.maximum(np.floor(width / 1.2), 1), 1)
    return first, stride, int(((peak + reach - first) / stride).max(initial=0)) + 2


class ClaimSeries:
    """For the rows that are not zero. A search returns to the same φ and p, so results are kept."""

    def __init__(self, y: Array, size: Array, frequency: Array) -> None:
        some = y > 0
        self._log_y, self._log_n = np.log(y[some]), np.log(size[some])
        self._frequency = frequency[some]
        self._kept: dict[tuple[float, float], Array] = {}

    def at(self, phi: float, p: float) -> Array:
        """Σ log W − log y, and its derivatives in log φ and in p."""
        if len(self._kept) > _MOST_KEPT:
            self._kept.clear()
        if (phi, p) not in self._kept:
            self._kept[phi, p] = self._summed(phi, p) if len(self._log_y) else np.zeros(3)
        return self._kept[phi, p]

    def _summed(self, phi: float, p: float) -> Array:
        alpha = (2 - p) / (p - 1)
        scaled = self._log_y - np.log((p - 1) * phi)
        log_z = alpha * scaled + self._log_n - np.log((2 - p) * phi)
        log_w, claims, digammas = _interpolated(log_z, alpha) + _asymptotes(log_z, alpha)
        along_power = (digammas - claims * scaled) / (p - 1) ** 2
        along_power += claims * (1 / (2 - p) - alpha / (p - 1))
        return np.array([log_w - self._log_y, -(1 + alpha) * claims, along_power]) @ self._frequency


def _asymptotes(log_z: Array, alpha: float) -> Array:
    log_peak = np.minimum((log_z - alpha * np.log(alpha)) / (1 + alpha), 25)
    peak = np.exp(log_peak)
    return np.array([(1 + alpha) * peak, peak, peak * (log_peak + np.log(alpha))])


def _interpolated(log_z: Array, alpha: float) -> Array:
    """What the asymptotes leave, by cubic Hermite interpolation in the steps that hold a row."""
    step = np.floor(log_z / _SPACING)
    t, lowest = log_z / _SPACING - step, step.min()
    steps, used = Grouping.of_keys((step - lowest).astype(np.intp), int(step.max() - lowest) + 1)
    knots = np.union1d(used, used + 1)
    values, slopes = _on_grid((lowest + knots) * _SPACING, alpha)
    left = np.searchsorted(knots, used)
    rise = values[:, left + 1] - values[:, left]
    start, end = _SPACING * slopes[:, left], _SPACING * slopes[:, left + 1]
    cubic = np.array([start + end - 2 * rise, 3 * rise - 2 * start - end, start, values[:, left]])
    a, b, c, d = cubic.take(steps.codes, axis=-1)
    return ((a * t + b) * t + c) * t + d


def _on_grid(log_z: Array, alpha: float) -> tuple[Array, Array]:
    """The three functions less their asymptotes, and the slopes of that."""
    from scipy.special import digamma, gammaln

    asymptotes = _asymptotes(log_z, alpha)
    peak = asymptotes[1]
    sd = np.sqrt(peak / (1 + alpha))
    first, stride, count = terms_near(peak, 7.5 * sd + 6, sd)
    j = first + np.arange(count)[:, None] * stride
    logs = j * log_z - gammaln(j + 1) - gammaln(j * alpha)
    top = logs.max(axis=0)
    terms = np.exp(logs - top)
    total = terms.sum(axis=0)
    lines = np.array([j, j * digamma(j * alpha)])
    means = (lines * terms).sum(axis=1) / total
    covariances = ((lines - means[:, None]) * (j - means[0]) * terms).sum(axis=1) / total
    rises = np.array([asymptotes[0], peak, asymptotes[2] + peak]) / (1 + alpha)
    values = np.vstack([top + np.log(stride * total), means])
    return values - asymptotes, np.vstack([means[0], covariances]) - rises
