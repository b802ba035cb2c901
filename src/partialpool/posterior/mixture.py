"""Moments and quantiles of n mixtures, each with one component for every posterior node."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.newton import chunks

Transform = Callable[[Array], Array]

_NEARLY_NORMAL = 0.02  # skewness and kurtosis below which Cornish-Fisher is right to 1e-4 SD
_SETTLED = 2e-3  # a Newton step this small, in SDs, leaves an error of its square


class Mixture(ABC):
    """`weights` is `[K, 1]` or `[K, n]`; the components' `means` and `variances` are `[K, n]`."""

    weights: Array
    means: Array
    variances: Array

    @abstractmethod
    def components(self, x: Array, items: Array) -> tuple[Array, Array]:
        """The components' distribution functions and densities at `x`, for some of the items."""

    @abstractmethod
    def _transformed(self, transform: Transform) -> tuple[Array, Array]:
        """The components' means and variances after a transform."""

    def _guess(self, z: float) -> tuple[Array, Array, Array, Array]:
        """A quantile's first guess and bounds, and the items for which it must be refined."""
        sds = np.sqrt(self.variances)
        guess = self.average(self.means + z * sds)
        low = (self.means - 12 * sds).min(axis=0)
        high = (self.means + 12 * sds).max(axis=0)
        return guess, low, high, np.arange(len(guess))

    def average(self, values: Array, items: Array | slice = slice(None)) -> Array:
        if self.weights.shape[1] == 1:
            return self.weights[:, 0] @ values
        own = self.weights[:, items] if isinstance(items, slice) else self.weights.take(items, 1)
        return np.einsum("kn,kn->n", own, values)

    def moments(self, transform: Transform | None = None) -> tuple[Array, Array]:
        """The mean and the SD."""
        means, variances = (
            self._transformed(transform) if transform else (self.means, self.variances)
        )
        mean = means[0] + self.average(means - means[0])
        return mean, np.sqrt(self.average(variances + (means - mean) ** 2))

    def cdf(self, x: Array, items: Array | None = None) -> tuple[Array, Array]:
        """The distribution function and the density."""
        items = np.arange(len(x)) if items is None else items
        found = np.empty((2, len(x)))
        for part in chunks(len(x), 4 * len(self.means)):
            below, density = self.components(x[part], items[part])
            found[:, part] = self.average(below, items[part]), self.average(density, items[part])
        return found[0], found[1]

    @cached_property
    def _narrow_sd(self) -> Array:
        """The harmonic mean of the components' SDs."""
        return 1 / self.average(1 / np.sqrt(np.maximum(self.variances, 1e-300)))

    def quantile(self, probability: float) -> Array:
        """By Newton's method, kept within a shrinking bracket."""
        x, low, high, items = self._guess(NormalDist().inv_cdf(probability))
        for _ in range(100):
            if not len(items):
                break
            now = x[items]
            below, density = self.cdf(now, items)
            miss = probability - below
            low[items] = np.where(miss > 0, now, low[items])
            high[items] = np.where(miss > 0, high[items], now)
            proposed = now + miss / np.maximum(density, 1e-300)
            inside = (proposed >= low[items]) & (proposed <= high[items])
            x[items] = np.where(inside, proposed, (low[items] + high[items]) / 2)
            is_close = abs(miss) < 2 * _SETTLED * min(probability, 1 - probability)
            # Between components that lie far apart, a small miss can still make a long step.
            is_close &= abs(proposed - now) < 10 * _SETTLED * self._narrow_sd[items]
            items = items[~(inside & is_close) & (x[items] != now)]
        return x


class NormalMixture(Mixture):
    def __init__(self, weights: Array, means: Array, variances: Array) -> None:
        self.weights, self.means, self.variances = weights, means, variances

    @cached_property
    def _sds(self) -> Array:
        return np.sqrt(np.maximum(self.variances, 1e-300))

    def components(self, x: Array, items: Array) -> tuple[Array, Array]:
        from scipy.special import ndtr

        sds = self._sds.take(items, axis=1)
        z = np.clip((x - self.means.take(items, axis=1)) / sds, -35, 35)
        return ndtr(z), np.exp(-z * z / 2) / (np.sqrt(2 * np.pi) * sds)

    def _transformed(self, transform: Transform) -> tuple[Array, Array]:
        points, weights = normal_rule(5 if self._sds.max() < 0.3 else 15)
        centre, first, second = transform(self.means), 0.0, 0.0
        for point, weight in zip(points, weights, strict=True):
            change = transform(self.means + point * self._sds) - centre
            first, second = first + weight * change, second + weight * change**2
        return centre + first, np.asarray(second - np.square(first))

    @cached_property
    def _shape(self) -> tuple[Array, Array, Array, Array]:
        """The mean, SD, skewness and excess kurtosis."""
        mean, sd = self.moments()
        unit = np.maximum(sd, 1e-150)
        gap, variance = (self.means - mean) / unit, self.variances / unit**2
        square = gap * gap
        skewness = self.average(gap * (square + 3 * variance))
        kurtosis = self.average(square * (square + 6 * variance) + 3 * variance**2) - 3
        return mean, sd, skewness, kurtosis * (sd > 0)

    def _guess(self, z: float) -> tuple[Array, Array, Array, Array]:
        mean, sd, skewness, kurtosis = self._shape
        guess = mean + sd * (z + skewness * (z**2 - 1) / 6 + kurtosis * (z**3 - 3 * z) / 24)
        distance = np.maximum(abs(skewness), abs(kurtosis))
        items = np.flatnonzero(distance > _NEARLY_NORMAL)
        low, high = guess.copy(), guess.copy()
        own = self.means.take(items, axis=1) + z * self._sds.take(items, axis=1)
        low[items], high[items] = own.min(axis=0), own.max(axis=0)
        guess[items] = np.where(distance[items] < 3, guess[items], self.average(own, items))
        return guess.clip(low, high), low, high, items


@cache
def normal_rule(count: int) -> tuple[Array, Array]:
    """Gauss-Hermite points and weights for a standard normal."""
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return points, weights / weights.sum()
