"""Adaptive Gauss-Hermite quadrature for generalised models with one scalar effect b = λu.

A group's integrand is f(u) = log p(y | η₀ + zλu) − u²/2, with mode m and curvature H = 1/s². Then

    log L = log s + log Σ ω_k exp(f(m + s x_k) + x_k²/2)

and one point gives the Laplace approximation. The gradient is that of this sum, with the movement
of m and s included, so that it is exact for any number of points.
"""

from functools import cache, cached_property, partial

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine import newton
from partialpool.engine.alike import Alike, Likeness
from partialpool.engine.products import row_effects
from partialpool.families.family import VALUE_AND_SCORE, Family
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.alike import alike_groups, stand_ins
from partialpool.fitting.generalised.blocks import FLATTEST, Conditioned, Mode, blocks_of
from partialpool.fitting.generalised.curves import ExactGroups
from partialpool.fitting.generalised.integrator import REACH, Generalised
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.rules import LADDER, adaptive_rule
from partialpool.fitting.generalised.search import Deviance
from partialpool.fitting.hyper import (
    PER_GROUP,
    LogLikelihood,
    hyper_nodes,
    narrow_nodes,
    nodes_at_estimate,
    spread_nodes,
)
from partialpool.posterior.independent import IndependentPosterior

_NEARLY_NORMAL = 7  # points
_SHARP = 0.02  # a standard error at which a family's own parameter is as good as known


@frozen
class Quadrature(Generalised):
    """Each group's posterior is exact, on a grid."""

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return design.is_scalar

    @property
    def cost(self) -> float:
        return PER_GROUP * self.merged.rowmap.factors[0].size

    @cached_property
    def alike(self) -> Likeness:
        return alike_groups(self.merged)

    def approximation(self, points: int) -> "AdaptiveRule":
        if isinstance(self.alike, Alike) and not self.merged.coordinates.unbound.parameters:
            return StandInRule(self.merged, self.alike, points)
        return AdaptiveRule(self.merged, points)

    def optimum(self, start: Array, points: int | None) -> tuple[Deviance, newton.Minimum]:
        if points:
            return super().optimum(start, points)
        rule = self.approximation(1)
        deviance = Deviance(rule)
        x = deviance.approach(start, 1.0)
        while True:
            rule.points = rule.points_needed(x)
            found = deviance.minimise(x)
            x, growth = found.x, (found.x - x)[0, : self.merged.patterns.size].max(initial=0)
            if growth < 0.05 or rule.points_needed(x) == rule.points:
                return deviance, found

    def true_loglik(self, x: Array) -> float:
        return float(self.approximation(LADDER[-1]).evaluate(x)[0][0])

    def integrated(self, fit: Fitted) -> IndependentPosterior:
        deviance, groups = self.deviance(fit), ExactGroups(self.merged, fit.modes[0][0])
        rule = deviance.approximation
        assert isinstance(rule, AdaptiveRule)
        rule.tolerance, rule.finds_own_gradient = 1e-3, False

        def slopes(x: Array) -> tuple[Array, Array, Array]:
            value, _, score = rule.evaluate(x)
            return value, score, deviance.working(x, deviance.last_rows(x)).gram[:, :-1, :-1]

        in_chunks = partial(newton.in_chunks, slopes, cost=rule.cost)
        varied, finest = self.varied(fit), fit.point.products.finest
        curvatures = fit.estimates.hessian.diagonal()[self.merged.patterns.size : varied]

        def rule_with_own(marginal: LogLikelihood, most: int) -> tuple[Array, Array]:
            return self.nodes(fit, marginal, most / 2)

        if (curvatures > 2 / _SHARP**2).all():
            nodes = hyper_nodes(fit, self.prior(fit), in_chunks, groups.loglik, finest, REACH)
        else:
            nodes = narrow_nodes(fit, groups.loglik, varied) or spread_nodes(
                fit, rule_with_own, in_chunks, groups.loglik
            )
        return IndependentPosterior(groups, *nodes)

    def conditional(self, fit: Fitted, knows_beta: bool) -> IndependentPosterior:
        groups = ExactGroups(self.merged, fit.modes[0][0])
        covariance = self.beta_covariance(fit, knows_beta)
        return IndependentPosterior(groups, *nodes_at_estimate(fit, covariance, groups.loglik))


class AdaptiveRule:
    """An `Approximation`."""

    def __init__(self, merged: MergedRows, points: int, copies: Array | None = None) -> None:
        """`copies` says how many groups each counts for, where each has one row."""
        self._copies = copies
        self.merged, self.points = merged, points
        self.cost = len(merged)
        self._effects = np.zeros((1, merged.rowmap.factors[0].size))
        self.tolerance = 1e-7
        self.finds_own_gradient = True  # in the family's parameters: most of the work, if any
        self._blocks = blocks_of(merged)
        self._last: dict[int, Mode] = {}  # by each block's first group

    def start_from(self, effects: list[Array]) -> None:
        self._effects, self._last = effects[0], {}

    def last_predictor(self, x: Array) -> Array:
        merged = self.merged
        return merged.base(x) + row_effects(
            merged.rowmap, merged.terms, [self._last_modes()[:, None]]
        )

    def _last_modes(self) -> Array:
        return self._effects

    def effects_at(self, x: Array) -> list[Array]:
        family, beta, root = self._parameters(x)
        self._effects = np.hstack(
            [self._mode(b.at(family, beta), root).effects for b in self._blocks]
        )
        self._last = {}  # the search is over, and they hold rows
        return [self._effects[:, None]]

    def _parameters(self, x: Array) -> tuple[Family, Array, Array]:
        coordinates, root = self.merged.coordinates, self.merged.patterns.roots(x)[0][:, 0]
        return coordinates.family(x), coordinates.beta(x), np.where(abs(root) < 1e-9, 1e-9, root)

    def _mode(self, given: Conditioned, root: Array) -> Mode:
        groups, precision = given.block.groups, root**-2
        last = self._last.pop(groups.start, None)
        if last and last.base_eta.shape == given.base.eta.shape:
            start = given.foreseen(last, precision)
        else:
            start = self._effects[: 1 if len(self._effects) != len(root) else None, groups]
        del last
        found = given.mode(precision, start.clip(-8 * abs(root), 8 * abs(root)), self.tolerance)
        self._last[groups.start] = found
        return found

    def points_needed(self, x: Array) -> int:
        """The fewest points after which more change the log-likelihood by under 0.002."""
        ladder = [points for points in LADDER if points >= self.points]
        value = cache(lambda points: float(self.evaluate(x, points)[0][0]))
        for rung, points in enumerate(ladder[:-1]):
            # Far from normal, the values swing, and two neighbours can agree by chance.
            others = ladder[rung + 1 : rung + 2 + (points > _NEARLY_NORMAL)]
            limit = 2e-3 + 2e-7 * abs(value(points))
            if all(abs(value(more) - value(points)) < limit for more in others):
                return points
        return ladder[-1]

    def evaluate(self, x: Array, points: int | None = None) -> tuple[Array, Array, Array]:
        """The log-likelihood, and its gradients in the coordinates before β, and in β."""
        patterns, (family, beta, root) = self.merged.patterns, self._parameters(x)
        parts = [
            self._block(block.at(family, beta), root, points or self.points)
            for block in self._blocks
        ]
        effects, *sums = zip(*parts, strict=True)
        self._effects = np.hstack(effects)
        value, along_root, along_own, along_beta = map(sum, sums)
        gradient = np.reshape(along_root, (-1, 1))[:, : patterns.size] * patterns.entry_slopes(x)
        if self.finds_own_gradient:
            own = along_own + family.constant_along_own(self.merged.totals)
            gradient = np.hstack([gradient, own])
        return np.asarray(value + self.merged.constant(family)), gradient, np.asarray(along_beta)

    def _block(
        self, given: Conditioned, root: Array, points: int
    ) -> tuple[Array, Array, Array, Array, Array]:
        block, family = given.block, given.family
        effects, _, at_mode, score, weight, pull, information = self._mode(given, root)
        mode = effects / root
        curvature = np.maximum(1 + root**2 * information, FLATTEST)
        scale = 1 / np.sqrt(curvature)
        peak = family.loglik(at_mode) - mode**2 / 2

        mass = by_row = by_root = by_mode = by_scale = np.zeros(())
        visited = []
        for point, share in zip(*adaptive_rule(points), strict=True):
            u, own_score, own_pull = mode + scale * point, score, pull
            if abs(point) > 1e-12:
                loglik, own_score = family.derivatives(given.at(root * u), VALUE_AND_SCORE)
                share = share * np.exp(loglik - u**2 / 2 - peak + point**2 / 2)
                own_pull = block.sum(own_score, 1)
            visited.append((root * u, share))
            slope = share * (root * own_pull - u)
            mass, by_root = mass + share, by_root + share * own_pull * u
            by_mode, by_scale = by_mode + slope, by_scale + slope * point
            if points > 1:
                by_row = by_row + own_score * (
                    block.grouping.spread(share) if np.ndim(share) else share
                )
        by_row = by_row / block.grouping.spread(np.asarray(mass)) if points > 1 else score

        bend = family.weight_slope(at_mode)
        skew = block.sum(bend, 3)
        by_curvature = -0.5 * scale**2 * (1 + scale * by_scale / mass)
        adjoint = (by_mode / mass + by_curvature * root**3 * skew) / curvature
        # What is left of the search for the mode is put right to first order.
        left = (root * pull - mode) / curvature
        adjoint = adjoint + left * (points == 1)
        by_weight = block.times_z(block.grouping.spread(by_curvature * root**2))
        by_score = block.grouping.spread(adjoint * root)
        moved = by_weight * bend
        moved -= by_score * weight
        along_own = np.zeros((len(root), 0))
        if family.parameters and self.finds_own_gradient:
            at_peak: dict[int, Array | float] = {
                0: 1.0 * (points == 1),
                1: block.times_z(by_score),
                2: -block.times_z(by_weight),
            }
            along_own = given.rest_along_own + family.along_own(at_mode, at_peak)
            for moved_to, share in visited if points > 1 else ():
                shares = {0: block.grouping.spread(share / mass)}
                along_own += family.along_own(given.at(moved_to), shares)
        along_root = (
            by_root / mass
            + by_curvature * root * (2 * information + root * skew * mode)
            + adjoint * (pull - root * information * mode)
        )
        value = peak + np.log(scale * mass) + by_curvature * root**3 * skew * left
        by_row = by_row + block.times_z(moved)
        copies = 1.0 if self._copies is None else self._copies[block.groups]
        return (
            effects,
            ((value + given.rest) * copies).sum(axis=1),
            (along_root * copies).sum(axis=1),
            along_own,
            given.along_beta(by_row if self._copies is None else by_row * copies),
        )


class StandInRule(AdaptiveRule):
    """Sums over stand-ins for groups that are alike. Only the modes are found for every group."""

    def __init__(self, merged: MergedRows, alike: Alike, points: int) -> None:
        rows, copies = stand_ins(merged, alike)
        super().__init__(rows, points, copies)
        self.merged, self._alike = merged, alike
        self._modes: Array | None = None  # every group's, until the next evaluation

    def start_from(self, effects: list[Array]) -> None:
        super().start_from([effects[0][:, self._alike.chosen]])
        self._modes = effects[0]

    def evaluate(self, x: Array, points: int | None = None) -> tuple[Array, Array, Array]:
        self._modes = None
        return super().evaluate(x, points)

    def _last_modes(self) -> Array:
        return self._alike.interpolated(self._effects) if self._modes is None else self._modes

    def effects_at(self, x: Array) -> list[Array]:
        self._modes = None
        super().effects_at(x)
        if self._alike.places is not None:  # the stand-ins' modes are then only a start
            start, (family, beta, root) = self._last_modes(), self._parameters(x)
            found = [
                block.at(family, beta)
                .mode(root**-2, start[:, block.groups], self.tolerance)
                .effects
                for block in blocks_of(self.merged)
            ]
            self._modes = np.hstack(found)
        return [self._last_modes()[:, None]]


INTEGRATOR = Quadrature
