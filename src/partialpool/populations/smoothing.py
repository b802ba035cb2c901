"""C = (Σ⁻¹ + W)⁻¹ for a panel, on a `[K, periods, series]` grid whose empty places weigh nothing.

`Chains` is Kalman's filter and smoother, for all series at once. Each further part of the effects,
E·a with a ~ N(0, A), is added to a C that is already known, by Woodbury's identity:

    C′ = C + H S Hᵀ,   H = E − CWE,   S = (A⁻¹ + EᵀWH)⁻¹

No step divides by a variance, so any of them may be zero. Lines are `[K, r, periods, series]`.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.newton import chunks

_NEGLIGIBLE = 1e-100  # a correlation; numbers near underflow are very slow to multiply


class Chains:
    """Independent AR(1) series. `correlations` is `[K, periods − 1]`, from each to the next."""

    def __init__(self, variance: Array, correlations: Array, weights: Array) -> None:
        self.weights, self._variance = weights, variance[:, None, None]
        scaled, r = weights * self._variance, correlations[:, :, None]
        before = np.ones(weights.shape)  # each variance given the earlier periods, over `variance`
        kept = np.empty(weights.shape)  # the share of that which the period's own rows leave
        squares = r**2
        for t in range(weights.shape[1]):
            np.divide(1, 1 + scaled[:, t] * before[:, t], out=kept[:, t])
            if t + 1 < weights.shape[1]:
                before[:, t + 1] = squares[:, t] * (before[:, t] * kept[:, t]) + (1 - squares[:, t])
        self.log_determinant: Array = -np.log(kept).sum(axis=(1, 2))
        self._forward = r * kept[:, 1:]
        self._filtered = before * kept
        self._backward = r * self._filtered[:, :-1] / before[:, 1:]
        self._left = (1 - squares) / before[:, 1:]  # of a filtered mean, once the next is known

    def solve(self, lines: Array) -> Array:
        found = lines * (self._filtered * self._variance)[:, None]
        forward, backward = self._forward[:, None], self._backward[:, None]
        for t in range(forward.shape[2]):
            found[:, :, t + 1] += forward[:, :, t] * found[:, :, t]
        found[:, :, :-1] *= self._left[:, None]
        for t in reversed(range(forward.shape[2])):
            found[:, :, t] += backward[:, :, t] * found[:, :, t + 1]
        return found

    def variances(self) -> Array:
        found = self._filtered * self._variance
        found[:, :-1] *= self._left
        for t in reversed(range(self._left.shape[1])):
            found[:, t] += self._backward[:, t] ** 2 * found[:, t + 1]
        return found

    def information(self) -> Array:
        """W − WCW, summed over the series: what they say about the periods' levels.

        C[i, j] is the product of the backward gains from i to j, times C[j, j]. So between two
        runs of periods each series' block has rank one, and their sum is one matrix product.
        """
        count, periods, _ = self.weights.shape
        later = self.variances() * self.weights
        found = np.zeros((count, periods, periods))
        diagonal = (self.weights * (1 - later)).sum(axis=2)
        gains = np.concatenate([self._backward, np.zeros_like(later[:, :1])], axis=1)
        earlier = self.weights * gains

        def fill(start: int, stop: int) -> Array:
            """Gives the product of the gains across the run."""
            if stop - start == 1:
                return gains[:, start:stop]
            middle = (start + stop) // 2
            first, second = fill(start, middle), fill(middle, stop)
            one, other = slice(start, middle), slice(middle, stop)
            found[:, one, other] = -earlier[:, one] @ later[:, other].mT
            earlier[:, one] *= second
            later[:, other] *= first
            across = first * second
            return across if stop - start < 16 else across * (abs(across) > _NEGLIGIBLE)

        fill(0, periods)
        return found + found.mT + diagonal[:, :, None] * np.eye(periods)


class WithLasting:
    """Adds one effect to all of a series' periods."""

    def __init__(self, chains: Chains, variance: Array) -> None:
        self.weights, self._chains = chains.weights, chains
        self._reach = 1 - chains.solve(chains.weights[:, None])[:, 0]
        self._pull = self.weights * self._reach
        gain = 1 + variance[:, None, None] * self._pull.sum(axis=1, keepdims=True)
        self._variance = variance[:, None, None] / gain
        self.log_determinant: Array = chains.log_determinant + np.log(gain).sum(axis=(1, 2))

    def solve(self, lines: Array) -> Array:
        lasting = np.einsum("krtg,ktg->krg", lines, self._reach) * self._variance
        found = self._chains.solve(lines)
        found += self._reach[:, None] * lasting[:, :, None]
        return found

    def variances(self) -> Array:
        return self._chains.variances() + self._reach**2 * self._variance

    def information(self) -> Array:
        return self._chains.information() - (self._pull * self._variance) @ self._pull.mT


@frozen
class Walk:
    """The map L from standard normal moves to a random walk about its mean."""

    lengths: Array  # [periods − 1]: the SD of each move
    shares: Array  # [periods]: in the mean

    def levels(self, moves: Array) -> Array:
        levels = np.zeros((*moves.shape[:-1], len(self.shares)))
        levels[..., 1:] = (moves * self.lengths).cumsum(axis=-1)
        return levels - (levels @ self.shares)[..., None]

    def transposed(self, values: Array) -> Array:
        centred = values - values.sum(axis=-1, keepdims=True) * self.shares
        return -centred.cumsum(axis=-1)[..., :-1] * self.lengths


class WithLevels:
    """Adds one effect to all of a period's series."""

    def __init__(self, series: Chains | WithLasting, walk: Walk, sd: Array) -> None:
        self._series, self._walk, self._sd = series, walk, sd[:, None, None]
        self._weights = series.weights[:, None]
        of_moves = walk.transposed(walk.transposed(series.information()).mT)
        self._precision = self._sd**2 * of_moves + np.eye(len(walk.lengths))
        pivots = np.diagonal(self._factor, axis1=1, axis2=2)
        self.log_determinant: Array = series.log_determinant + 2 * np.log(pivots).sum(axis=1)

    @cached_property
    def _factor(self) -> Array:
        return np.linalg.cholesky(self._precision)

    def _passed_on(self, levels: Array) -> Array:
        """H times `[K, r, periods]` levels."""
        return levels[..., None] - self._series.solve(self._weights * levels[..., None])

    def solve(self, lines: Array) -> Array:
        found = self._series.solve(lines)
        left = lines.sum(axis=3) - np.vecdot(self._weights, found)
        moves = np.linalg.solve(self._precision, self._walk.transposed(left).mT).mT
        found += self._passed_on(self._sd**2 * self._walk.levels(moves))
        return found

    def variances(self) -> Array:
        found = self._series.variances()
        roots = self._sd * self._walk.levels(np.linalg.inv(self._factor))
        for part in chunks(roots.shape[1], found.size / 10):
            passed = self._passed_on(roots[:, part])
            found += np.einsum("krtg,krtg->ktg", passed, passed)
        return found
