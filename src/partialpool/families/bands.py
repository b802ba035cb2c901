"""ℓ = log P, where P = F(upper − η) − F(lower − η) is the chance of a row's band between two cuts.

Both links give ℓ's derivatives in η up to the third, and those up to the second in the upper cut.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.links import LOGIT, Link
from partialpool.families.tally import Predicted


class Band(ABC):
    def __init__(self, edges: Array, levels: Array, rows: Predicted) -> None:
        self.lowers, self.uppers = edges[..., :-1], edges[..., 1:]
        self.levels, self.rows = levels, rows

    def for_rows(self, by_level: Array) -> Array:
        return by_level.take(self.levels, axis=-1)

    @abstractmethod
    def along_eta(self, order: int) -> Array: ...

    @abstractmethod
    def along_upper(self, order: int) -> Array:
        """The derivative of `along_eta(order)` in the upper cut."""


class LogisticBand(Band):
    """P = F(upper − η) · F(η − lower) · (1 − exp(lower − upper)), which needs only exp(η)."""

    @cached_property
    def _within(self) -> tuple[Array, Array]:
        """The chances of lying under the upper cut, and over the lower one."""
        odds = self.rows.exp.clip(1e-130, 1e130)
        under = 1 / (1 + odds * self.for_rows(np.exp(-self.uppers)))
        return under, odds / (odds + self.for_rows(np.exp(self.lowers)))

    @cached_property
    def _densities(self) -> list[Array]:
        return [chance - chance * chance for chance in self._within]

    @cached_property
    def _width(self) -> Array:
        return np.maximum(-np.expm1(self.lowers - self.uppers), 1e-100)

    def along_eta(self, order: int) -> Array:
        under, over = self._within
        if order == 0:
            return np.log(under * over * self.for_rows(self._width))
        if order == 1:
            return under - over
        at_upper, at_lower = self._densities
        if order == 2:
            return -at_upper - at_lower
        return at_upper * (1 - 2 * under) - at_lower * (1 - 2 * over)

    def along_upper(self, order: int) -> Array:
        under = self._within[0]
        if order == 0:
            return self.for_rows(1 / self._width) - under
        return self._densities[0] if order == 1 else self._densities[0] * (2 * under - 1)


class NormalBand(Band):
    @cached_property
    def _ends(self) -> list[Array]:
        eta = self.rows.eta.clip(-100, 100)
        return [self.for_rows(self.uppers) - eta, self.for_rows(self.lowers) - eta]

    @cached_property
    def _log_chance(self) -> Array:
        """A band in the upper tail is mirrored, where its digits are kept."""
        from scipy.special import log_ndtr

        upper, lower = self._ends
        near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
        return near + np.log(np.maximum(-np.expm1(far - near), 1e-100))

    @cached_property
    def _ratios(self) -> tuple[list[Array], list[Array]]:
        """P's first three derivatives in η, over P: the upper cut's part of each, and the whole."""

        def part(z: Array) -> list[Array]:
            ratio = -np.exp(-z * z / 2 - self._log_chance) / np.sqrt(2 * np.pi)
            return [ratio, z * ratio, (z * z - 1) * ratio]

        upper, lower = map(part, self._ends)
        return upper, [a - b for a, b in zip(upper, lower, strict=True)]

    def along_eta(self, order: int) -> Array:
        if order == 0:
            return self._log_chance
        first, second, third = self._ratios[1]
        if order == 1:
            return first
        if order == 2:
            return np.minimum(second - first**2, 0)
        return third - first * (3 * second - 2 * first**2)

    def along_upper(self, order: int) -> Array:
        upper, (first, second, _) = self._ratios
        if order == 0:
            return -upper[0]
        of_first = first * upper[0] - upper[1]
        return of_first if order == 1 else second * upper[0] - upper[2] - 2 * first * of_first


def band_of(link: Link, edges: Array, levels: Array, rows: Predicted) -> Band:
    return (LogisticBand if link is LOGIT else NormalBand)(edges, levels, rows)
