"""Adaptive Gauss-Hermite quadrature for count models with one scalar effect b = λu.

A group's integrand is f(u) = log p(y | η₀ + zλu) − u²/2, with mode m and curvature H = 1/s². Then

    log L = log s + log Σ ω_k exp(f(m + s x_k) + x_k²/2)

and one point gives the Laplace approximation. The gradient is that of this sum, with the movement
of m and s included, so that it is exact for any number of points.
"""

from functools import cache

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.parameters import Parameters
from partialpool.models.blocks import Conditioned, blocks_of
from partialpool.models.cells import Cells
from partialpool.posterior.mixture import normal_rule

_LADDER = (3, 5, 7, 11, 17, 25, 41, 61, 101)
_NEARLY_NORMAL = 7  # points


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
        value = cache(lambda points: float(self.evaluate(x, points)[0][0]))
        for rung, points in enumerate(ladder[:-1]):
            # Far from normal, the values swing, and two neighbours can agree by chance.
            others = ladder[rung + 1 : rung + 2 + (points > _NEARLY_NORMAL)]
            limit = 2e-3 + 2e-7 * abs(value(points))
            if all(abs(value(more) - value(points)) < limit for more in others):
                return points
        return ladder[-1]

    def evaluate(self, x: Array, points: int | None = None) -> tuple[Array, Array, Array]:
        """The log-likelihood, and its gradients in the covariance parameters and in β."""
        family, root = self.cells.family(x), self.parameters.roots(x)[0][:, 0]
        root = np.where(abs(root) < 1e-9, 1e-9, root)
        parts = [
            self._block(block.at(family, self.cells.beta(x)), root, points or self.points)
            for block in self._blocks
        ]
        effects, *sums = zip(*parts, strict=True)
        self._effects = np.hstack(effects)
        value, along_root, along_beta = map(sum, sums)
        size = self.parameters.size
        gradient = np.reshape(along_root, (-1, 1))[:, :size] * np.cosh(x[:, :size])
        return np.asarray(value + self.cells.constants(family)), gradient, np.asarray(along_beta)

    def _block(
        self, given: Conditioned, root: Array, points: int
    ) -> tuple[Array, Array, Array, Array]:
        block, family, base = given.block, given.family, given.base
        y, size = block.y, block.size
        start = self._effects[: 1 if len(self._effects) != len(root) else None, block.groups].clip(
            -8 * abs(root), 8 * abs(root)
        )
        effects, score, weight = given.mode(root**-2, start, self.tolerance)
        mode = effects / root
        information = block.sum(weight, 2)
        pull = block.sum(score, 1)
        curvature = 1 + root**2 * information
        scale = curvature**-0.5
        peak = given.loglik(effects) - mode**2 / 2

        mass = by_row = by_root = by_mode = by_scale = np.zeros(())
        for point, share in zip(*normal_rule(points), strict=True):
            u, own_score, own_pull = mode + scale * point, score, pull
            if abs(point) > 1e-12:
                loglik, own_score = given.loglik_and_score(root * u)
                share = share * np.exp(loglik - u**2 / 2 - peak + point**2 / 2)
                own_pull = block.sum(own_score, 1)
            slope = share * (root * own_pull - u)
            mass, by_root = mass + share, by_root + share * own_pull * u
            by_mode, by_scale = by_mode + slope, by_scale + slope * point
            if points > 1:
                by_row = by_row + own_score * (
                    block.grouping.spread(share) if np.ndim(share) else share
                )
        by_row = by_row / block.grouping.spread(np.asarray(mass)) if points > 1 else score

        bend = family.weight_slope(block.eta(base, effects), y, size, score, weight)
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
