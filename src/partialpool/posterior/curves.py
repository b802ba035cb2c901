"""One-dimensional posteriors that are not normal, tabulated on a grid.

Each density is known at J points b = mode + a·sinh(t), evenly spaced in t, which covers a steep
side and a long tail at once. Moments are trapezoid sums. The distribution function integrates the
density's sinc interpolant up to each point, and is a cubic between points.
"""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache, cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.posterior.mixture import Mixture, Transform


@cache
def _integrator(points: int) -> Array:
    from scipy.special import sici

    steps = np.subtract.outer(np.arange(points), np.arange(points))
    return 0.5 + sici(np.pi * steps)[0] / np.pi


def hyperbolic(first: Array, step: Array) -> Iterator[tuple[Array, Array]]:
    """sinh t and cosh t at even steps from `first`, by products, which cost far less."""
    rising, falling, ratio = np.exp(first) / 2, np.exp(-first) / 2, np.exp(step)
    while True:
        yield rising - falling, rising + falling
        rising, falling = rising * ratio, falling / ratio


@frozen
class Curves:
    """Each field is `[K, n]`, but for the `[J, K, n]` masses, which sum to one."""

    mode: Array
    width: Array  # a
    first: Array  # the first t
    step: Array
    masses: Array
    log_evidence: Array
    prior_variance: Array

    @classmethod
    def joined(cls, parts: list["Curves"]) -> "Curves":
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(p, name) for p in parts], axis=-1) for name in names))

    def take(self, items: Array, axis: int = -1) -> "Curves":
        return Curves(*(getattr(self, field.name).take(items, axis=axis) for field in fields(self)))

    def _at(self, position: Array | float, nodes: Array | slice = slice(None)) -> Array:
        t = self.first[nodes] + position * self.step[nodes]
        return self.mode[nodes] + self.width[nodes] * np.sinh(t)

    def moments(self, transform: Transform) -> tuple[Array, Array]:
        centre, first, second = transform(self.mode), 0.0, 0.0
        for mass, (sinh, _) in zip(self.masses, hyperbolic(self.first, self.step), strict=False):
            change = transform(self.mode + self.width * sinh) - centre
            first, second = first + mass * change, second + mass * change**2
        return centre + first, np.asarray(second - np.square(first))

    @cached_property
    def plain_moments(self) -> tuple[Array, Array]:
        return self.moments(lambda b: b)

    @property
    def borrowed(self) -> Array:
        return np.minimum(self.plain_moments[1] / self.prior_variance, 1)

    @cached_property
    def _below(self) -> Array:
        return np.tensordot(_integrator(len(self.masses)), self.masses, 1)

    def cdf(self, b: Array, items: Array) -> tuple[Array, Array]:
        mode, width, first, step = (
            a.take(items, axis=1) for a in (self.mode, self.width, self.first, self.step)
        )
        stretched, last = (b - mode) / width, len(self.masses) - 1
        position = (np.arcsinh(stretched) - first) / step
        interval = position.clip(0, last - 1).astype(np.intp)
        inside = (position - interval).clip(0, 1)
        here = (
            interval * self.mode.size
            + np.arange(0, self.mode.size, self.mode.shape[1])[:, None]
            + items
        )
        start = self._below.take(here)
        end = self._below.take(here + self.mode.size)
        left = self.masses.take(here)
        right = self.masses.take(here + self.mode.size)
        cubic = left + right - 2 * (end - start)
        square = end - start - left - cubic
        below = start + inside * (left + inside * (square + inside * cubic))
        density = (
            (left + inside * (2 * square + 3 * inside * cubic)) * (position > 0) * (position < last)
        )
        return below, density / (step * width * np.sqrt(1 + stretched**2))

    def sample(self, nodes: Array, rng: np.random.Generator) -> Array:
        """One draw for each listed node and each item. Normal scores are nearly linear in t."""
        from scipy.special import ndtri

        distinct, which = np.unique(nodes, return_inverse=True)
        scores = np.maximum.accumulate(ndtri(self._below[:, distinct].clip(1e-9, 1 - 1e-9)))
        normal = rng.standard_normal((len(nodes), self.mode.shape[1]))
        interval = np.zeros(normal.shape, np.intp)
        for line in scores[1:-1]:
            interval += line[which] < normal
        items = np.arange(normal.shape[1])
        low = scores[interval, which[:, None], items]
        high = scores[interval + 1, which[:, None], items]
        return self._at(interval + ((normal - low) / (high - low + 1e-12)).clip(0, 1), nodes)

    def mixture(self, weights: Array, shift: Array, stretch: Array) -> Mixture:
        return _CurveMixture(self, weights, shift, stretch)


class _CurveMixture(Mixture):
    """The mixture over nodes of shift + stretch · b."""

    def __init__(self, curves: Curves, weights: Array, shift: Array, stretch: Array) -> None:
        self._curves, self._shift = curves, shift
        self._stretch = np.where(stretch == 0, 1e-12, stretch)
        mean, variance = curves.plain_moments
        self.weights = weights[:, None]
        self.means = shift + stretch * mean
        self.variances = self._stretch**2 * variance

    def components(self, x: Array, items: Array) -> tuple[Array, Array]:
        stretch = self._stretch[items]
        below, density = self._curves.cdf((x - self._shift.take(items, axis=1)) / stretch, items)
        return np.where(stretch > 0, below, 1 - below), density / abs(stretch)

    def _transformed(self, transform: Transform) -> tuple[Array, Array]:
        return self._curves.moments(lambda b: transform(self._shift + self._stretch * b))
