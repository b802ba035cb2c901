"""Adaptive Gauss-Hermite quadrature for count models with one scalar effect b = λu.

A group's integrand is f(u) = log p(y | η₀ + zλu) − u²/2, with mode m and curvature H = 1/s². Then

    log L = log s + log Σ ω_k exp(f(m + s x_k) + x_k²/2)

and one point gives the Laplace approximation. The gradient is that of this sum, with the movement
of m and s included, so that it is exact for any number of points.

Under a Poisson model an intercept b scales all of a group's expected counts μ alike, so the group
is one cell with count Σy and expectation e^b Σμ, times a multinomial term that is free of b.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping
from partialpool.engine.parameters import Parameters
from partialpool.models.cells import Cells
from partialpool.models.families import Family, Poisson
from partialpool.posterior.mixture import normal_rule

_LADDER = (3, 5, 7, 11, 17, 25, 41, 61, 101)
_LONGEST_STEP = 1.5  # in η: short enough that Newton's method cannot cycle on a logistic
_BLOCK = 25_000  # cells whose working arrays stay in cache


@dataclass(frozen=True, eq=False)
class Block:
    """The cells of a run of groups."""

    groups: slice
    grouping: Grouping
    fixed: Array
    offset: Array
    z: Array | None  # None where it is 1
    y: Array
    size: Array

    @cached_property
    def reach(self) -> Array | float:
        """Each group's largest |z|."""
        return 1.0 if self.z is None else np.maximum.reduceat(abs(self.z), self.grouping.starts)

    def eta(self, base: Array, effects: Array) -> Array:
        spread = self.grouping.spread(effects)
        return base + (spread if self.z is None else spread * self.z)

    def sum(self, values: Array, power: int = 0) -> Array:
        """Each group's Σ values · z^power."""
        return self.grouping.sum(values if self.z is None or not power else values * self.z**power)

    @cached_property
    def _totals(self) -> "Block":
        counts = self.sum(self.y)
        singles = Grouping(np.arange(len(counts)), len(counts))
        return replace(self, grouping=singles, y=counts, size=np.sign(self.sum(self.size)))

    def at(self, family: Family, beta: Array) -> "Conditioned":
        base = beta @ self.fixed + self.offset
        if not isinstance(family, Poisson) or self.z is not None:
            return Conditioned(self, base, 0.0, lambda by_row: by_row @ self.fixed.T)
        totals, expected = self._totals, self.size * family.mean(base)
        in_all = np.maximum(self.sum(expected), 1e-300)

        def along_beta(by_group: Array) -> Array:
            taken = self.grouping.spread((totals.y - by_group) / in_all)
            return (self.y - expected * taken) @ self.fixed.T

        pooled = np.log(in_all)
        return Conditioned(totals, pooled, self.sum(base * self.y) - pooled * totals.y, along_beta)

    def mode(
        self, family: Family, base: Array, precision: Array | float, start: Array, tolerance: float
    ) -> tuple[Array, Array, Array, Array]:
        """Each group's most probable b, and the rows' η, score and weight there."""
        effects, usual = start, _LONGEST_STEP / np.maximum(self.reach, 1e-300)
        last: Array = np.zeros(1)
        for _ in range(300):
            eta = self.eta(base, effects)
            score, weight = family.slopes(eta, self.y, self.size)
            curvature = self.sum(weight, 2) + precision + 1e-300
            step = (self.sum(score, 1) - precision * effects) / curvature
            if (step * step * np.maximum(curvature, 1e-2)).max() < tolerance**2:
                break
            # A long way is covered by doubling the limit, and an overshoot by halving it.
            is_onward = step * last > 0
            longest = np.maximum(np.where(is_onward, 1.5 * abs(last), abs(last) / 2), usual)
            last = np.maximum(np.minimum(step, longest), -longest)
            effects = effects + last
        return np.broadcast_to(effects, step.shape), eta, score, weight


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A block at known β, in as few cells as its groups' effects can tell apart."""

    block: Block
    base: Array  # η without the effects
    rest: Array | float  # each group's log-likelihood that those cells leave out
    along_beta: Callable[[Array], Array]  # turns a gradient in `base` into one in β


def blocks_of(cells: Cells, groups: Array | None = None, batch: int = 1) -> list[Block]:
    """The cells of some groups, in blocks. Group −1 has one empty cell."""
    grouping, z = cells.rowmap.factors[0], cells.terms[0][0, 0]
    arrays = [cells.fixed, cells.offset, z, cells.y, cells.size]
    counts = grouping.counts
    if groups is not None:
        counts = np.where(groups < 0, 1, counts[groups])
        index = np.arange(counts.sum()) + np.repeat(
            grouping.starts[groups] - np.cumsum(counts) + counts, counts
        )
        arrays = [array.take(index, axis=-1) for array in arrays]
        arrays[3:] = [array * np.repeat(groups >= 0, counts) for array in arrays[3:]]
    ends = np.append(0, np.cumsum(counts))
    cuts = np.unique(
        np.append(
            np.searchsorted(ends, np.arange(0, ends[-1], max(_BLOCK // batch, 1))), len(counts)
        )
    )
    is_intercept, blocks = z.min() == z.max() == 1, []
    for first, last in zip(cuts, cuts[1:], strict=False):
        fixed, offset, z, y, size = (array[..., ends[first] : ends[last]] for array in arrays)
        members = Grouping(np.repeat(np.arange(last - first), counts[first:last]), last - first)
        blocks.append(
            Block(slice(first, last), members, fixed, offset, None if is_intercept else z, y, size)
        )
    return blocks


class Quadrature:
    """Remembers its last modes, from which the next search starts."""

    def __init__(self, cells: Cells, parameters: Parameters, points: int) -> None:
        self.cells, self.parameters, self.points = cells, parameters, points
        self.cost = len(cells.y)
        self._effects = np.zeros((1, cells.rowmap.factors[0].size))
        self.tolerance = 1e-7
        self._blocks = blocks_of(cells)

    def start_from(self, effects: list[Array]) -> None:
        self._effects = effects[0]

    def last_predictor(self, x: Array) -> Array:
        spread = self.cells.rowmap.factors[0].spread(self._effects)
        return self.cells.base(x) + spread * self.cells.terms[0][0, 0]

    def effects_at(self, x: Array) -> list[Array]:
        self.evaluate(x, points=1)
        return [self._effects[:, None]]

    def points_needed(self, x: Array) -> int:
        """The fewest points after which more change the log-likelihood by under 0.002."""
        ladder = [points for points in _LADDER if points >= self.points]
        last = self.evaluate(x, ladder[0])[0]
        for points, more in zip(ladder, ladder[1:], strict=False):
            value = self.evaluate(x, more)[0]
            if abs(value - last) < 2e-3 + 2e-7 * abs(value):
                return points
            last = value
        return ladder[-1]

    def evaluate(self, x: Array, points: int | None = None) -> tuple[Array, Array, Array]:
        """The log-likelihood, and its gradients in the covariance parameters and in β."""
        family, root = self.cells.family(x), self.parameters.roots(x)[0][:, 0]
        root = np.where(abs(root) < 1e-9, 1e-9, root)
        parts = [
            self._block(block.at(family, self.cells.beta(x)), family, root, points or self.points)
            for block in self._blocks
        ]
        effects, *sums = zip(*parts, strict=True)
        self._effects = np.hstack(effects)
        value, along_root, along_beta = map(sum, sums)
        size = self.parameters.size
        gradient = np.reshape(along_root, (-1, 1))[:, :size] * np.cosh(x[:, :size])
        return np.asarray(value + self.cells.constants(family)), gradient, np.asarray(along_beta)

    def _block(
        self, given: Conditioned, family: Family, root: Array, points: int
    ) -> tuple[Array, Array, Array, Array]:
        block, base = given.block, given.base
        y, size = block.y, block.size
        start = self._effects[: 1 if len(self._effects) != len(root) else None, block.groups].clip(
            -8 * abs(root), 8 * abs(root)
        )
        effects, eta, score, weight = block.mode(family, base, root**-2, start, self.tolerance)
        mode = effects / root
        information = block.sum(weight, 2)
        pull = block.sum(score, 1)
        curvature = 1 + root**2 * information
        scale = curvature**-0.5
        peak = block.sum(family.loglik(eta, y, size)) - mode**2 / 2

        mass = by_row = by_root = by_mode = by_scale = np.zeros(())
        for point, share in zip(*normal_rule(points), strict=True):
            u, own_score, own_pull = mode + scale * point, score, pull
            if abs(point) > 1e-12:
                loglik, own_score = family.loglik_and_score(block.eta(base, root * u), y, size)
                share = share * np.exp(block.sum(loglik) - u**2 / 2 - peak + point**2 / 2)
                own_pull = block.sum(own_score, 1)
            slope = share * (root * own_pull - u)
            mass, by_root = mass + share, by_root + share * own_pull * u
            by_mode, by_scale = by_mode + slope, by_scale + slope * point
            if points > 1:
                by_row = by_row + own_score * (
                    block.grouping.spread(share) if np.ndim(share) else share
                )
        by_row = by_row / block.grouping.spread(np.asarray(mass)) if points > 1 else score

        bend = family.weight_slope(eta, y, size, score, weight)
        skew = block.sum(bend, 3)
        by_curvature = -0.5 * scale**2 * (1 + scale * by_scale / mass)
        adjoint = (by_mode / mass + by_curvature * root**3 * skew) / curvature
        # What is left of the search for the mode is put right to first order.
        left = (root * pull - mode) / curvature
        adjoint = adjoint + left * (points == 1)
        z = 1.0 if block.z is None else block.z
        moved = block.grouping.spread(by_curvature * root**2) * bend * z
        moved -= block.grouping.spread(adjoint * root) * weight
        along_root = (
            by_root / mass
            + by_curvature * root * (2 * information + root * skew * mode)
            + adjoint * (pull - root * information * mode)
        )
        value = peak + np.log(scale * mass) + by_curvature * root**3 * skew * left
        return (
            effects,
            (value + given.rest).sum(axis=1),
            along_root.sum(axis=1),
            given.along_beta(by_row + moved * z),
        )
