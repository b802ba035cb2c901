"""The Laplace approximation for generalised models of any structure.

    log L ≈ log p(y | η̂) − ûᵀû / 2 − log|H| / 2,     H = I + ΛᵀZᵀWZΛ at the mode û

Its gradient is exact. W moves with the mode, which gives each row the term t = −½ Var(zᵀb) W′.
One more solve, a = H⁻¹ΛᵀZᵀt, carries that through the mode's own movement.
"""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine import newton, stacks
from partialpool.engine.covariance import Covariance, Loading
from partialpool.engine.elimination import Elimination, invertible_root
from partialpool.engine.products import Products, row_effects, term_products, term_sums
from partialpool.engine.solution import Solution
from partialpool.families.family import Family
from partialpool.families.tally import Predicted
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.integrator import Generalised
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import Posterior

_LONGEST_STEP = 3.0  # in η
_SAFE_STEP = 0.1  # over which the weights change too little for a step to overshoot
_NEARBY = 0.2  # a change in Λ, as a share of it
_MOST_STEPS = 200
_MOST_NODE_STEPS = 15  # a node that needs more is far out in a tail, and its value only falls short


@frozen
class Laplace(Generalised):
    """At each node the posterior is normal on the link scale, about that node's own mode."""

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return True

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        if (points := design.spec.quadrature or 1) > 1:
            design.require_scalar(f"quadrature={points}")
        return super().of(design, sample)

    @property
    def cost(self) -> float:
        return 4 * self.approximation(1).cost

    def approximation(self, points: int) -> "AboutMode":
        return AboutMode(self.merged)

    def integrated(self, fit: Fitted) -> Posterior:
        estimates, tilt = fit.estimates, fit.point.tilt
        assert tilt is not None
        about_mode = self.approximation(1)
        about_mode.start_from(fit.modes)
        found: dict[bytes, Products] = {}

        def log_likelihood(variances: Array) -> Array:
            x = np.hstack([variances, np.tile(estimates.beta, (len(variances), 1))])
            solution, value = about_mode.joint_mode(x, tilt)
            for k, node in enumerate(variances):
                found[bytes(node)] = solution.products.select(slice(k, k + 1))
            return value

        x, weights = self.nodes(fit, newton.chunked(log_likelihood, self.cost), fit.method.budget)
        products = Products.joined([found.get(bytes(node), fit.point.products) for node in x])
        roots = self.merged.patterns.roots(x)
        return JointPosterior(products, roots, np.ones(len(x)), weights, tilt)


@frozen
class _Mode:
    family: Family
    spherical: list[Array]  # [K, q, 1, G]
    rows: Predicted

    @cached_property
    def value(self) -> Array:
        """The log-likelihood, less ûᵀû / 2."""
        penalty = sum((u**2).sum(axis=(1, 2, 3)) for u in self.spherical) / 2
        return self.family.loglik(self.rows).sum(axis=1) - penalty

    def moved(self, step: list[Array], change: Array) -> "_Mode":
        spherical = [u + s for u, s in zip(self.spherical, step, strict=True)]
        return _Mode(self.family, spherical, Predicted(self.rows.tally, self.rows.eta + change))


class _Found(NamedTuple):
    """The end of a search for the mode."""

    x: Array
    mode: _Mode
    elimination: Elimination  # of H
    score: Array
    weight: Array
    step: list[Array]  # that is left, in u
    change: Array  # and in η


class AboutMode:
    """An `Approximation`."""

    points: int | None = 1  # as a quadrature rule

    def __init__(self, merged: MergedRows) -> None:
        self.merged, self.patterns = merged, merged.patterns
        layout = merged.rowmap.layout
        self.cost = len(merged) * sum(layout.widths) + layout.cost
        self.start_from(
            [np.zeros(pattern) for pattern in zip(layout.widths, layout.sizes, strict=True)]
        )
        self.tolerance = 1e-7  # on the last Newton step in η

    def start_from(self, effects: list[Array]) -> None:
        self._effects = [b[None, :, None] for b in effects]
        self._last: _Found | None = None

    def _spread(self, roots: list[Array], vectors: list[Array]) -> Array:
        effects = [stacks.premultiplied(r, u[:, :, 0]) for r, u in zip(roots, vectors, strict=True)]
        return row_effects(self.merged.rowmap, self.merged.terms, effects)

    def _start(self, family: Family, base: Array, roots: list[Array]) -> _Mode:
        ridged, inverses = zip(*map(invertible_root, roots), strict=True)
        spherical = [
            stacks.premultiplied(r, b) for r, b in zip(inverses, self._effects, strict=True)
        ]
        # Where a variance has collapsed, the last effects are far out in its tails.
        spherical = [u.clip(-6, 6) for u in spherical]
        eta = base + self._spread(list(ridged), spherical)
        return _Mode(family, spherical, self.merged.at(eta))

    def _foreseen(self, family: Family, x: Array, roots: list[Array]) -> _Mode:
        """From a nearby point's mode, by a step that needs no new weights and no factorisation."""
        merged, last, self._last = self.merged, self._last, None
        start = self._start(family, merged.base(x), roots)
        if last is None or len(last.x) != len(x):
            return start
        sds = self.patterns.roots(last.x)
        if any(
            (abs(new - old) > _NEARBY * abs(old).max()).any()
            for new, old in zip(roots, sds, strict=True)
        ):
            return start
        score = last.score - last.weight * (start.rows.eta - last.mode.rows.eta)
        ridged = [invertible_root(root)[0] for root in roots]
        sums = zip(
            ridged, term_sums(merged.rowmap, merged.terms, score), start.spherical, strict=True
        )
        step = last.elimination.solve([stacks.premultiplied(r.mT, s) - u for r, s, u in sums])
        change = self._spread(ridged, step)
        return start.moved(step, change) if abs(change).max() < _LONGEST_STEP else start

    def _advance(
        self, mode: _Mode, step: list[Array], change: Array, gain: Array | float = 0.0
    ) -> tuple[_Mode, Array]:
        """Takes as much of a Newton step as improves the value, and says how much that was."""
        largest = abs(change).max(axis=1)
        length = np.minimum(1, _LONGEST_STEP / (largest + 1e-300))
        if mode.family.is_log_concave and largest.max() < _SAFE_STEP:
            return mode.moved(step, change), length
        for _ in range(20):
            trial = mode.moved(
                [length[:, None, None, None] * s for s in step], length[:, None] * change
            )
            is_worse = ~(trial.value + length * gain >= mode.value - 1e-9 - 1e-12 * abs(mode.value))
            if not is_worse.any():
                break
            length = length / (1 + is_worse)
        return trial, length

    def _eliminated(self, family: Family, weight: Array, roots: list[Array]) -> Elimination:
        """H. Away from the mode, negative weights may have to give way to keep it positive."""
        merged = self.merged

        def at(weight: Array) -> Elimination:
            weighted = [z * weight[:, None] for z in merged.terms]
            return Elimination(term_products(merged.rowmap, merged.terms, weighted), roots)

        if family.is_log_concave:
            return at(weight)
        with suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore", divide="ignore"):
            exact = at(weight)
            if np.isfinite(exact.logdet).all():
                return exact
        return at(merged.steadied(weight))

    def _find_mode(self, x: Array) -> _Found:
        merged = self.merged
        family = self.merged.coordinates.family(x)
        roots = self.patterns.roots(x)
        mode = self._foreseen(family, x, roots)
        for _ in range(_MOST_STEPS):
            score, weight = family.slopes(mode.rows)
            elimination = self._eliminated(family, weight, roots)
            pulls = elimination.spherical(term_sums(merged.rowmap, merged.terms, score))
            step = elimination.solve([g - u for g, u in zip(pulls, mode.spherical, strict=True)])
            change = self._spread(elimination.roots, step)
            if max(abs(change).max(), *(1e-3 * abs(s).max() for s in step)) < self.tolerance:
                break
            mode = self._advance(mode, step, change)[0]
        self._effects = [b[:1] for b in elimination.effects(mode.spherical)]
        self._last = _Found(x.copy(), mode, elimination, score, weight, step, change)
        return self._last

    def effects_at(self, x: Array) -> list[Array]:
        self._find_mode(x)
        self._last = None  # the search is over, and it holds rows
        return [b[:, :, 0] for b in self._effects]

    def last_predictor(self, x: Array) -> Array:
        merged = self.merged
        return merged.base(x) + row_effects(
            merged.rowmap, merged.terms, [b[:, :, 0] for b in self._effects]
        )

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        """The log-likelihood, and its gradients in the coordinates before β, and in β."""
        merged, family = self.merged, self.merged.coordinates.family(x)
        _, mode, elimination, score, weight, step, change = self._find_mode(x)
        covariance = Covariance(elimination)
        pairs = enumerate(zip(merged.rowmap.factors, merged.terms, strict=True))
        spread = covariance.variance([Loading(f, grouping.codes, z) for f, (grouping, z) in pairs])
        bend = family.weight_slope(mode.rows)
        through_weights = -0.5 * spread * bend
        sums = term_sums(merged.rowmap, merged.terms, through_weights)
        adjoint = elimination.solve(elimination.spherical(sums))
        by_score = self._spread(elimination.roots, adjoint) + change
        by_row = score + through_weights - weight * by_score
        slopes = []
        # Near a singular Λ, its inverse would magnify even the step that is left.
        for factor, (u, a) in enumerate(
            zip(map(np.add, mode.spherical, step), adjoint, strict=True)
        ):
            mixed = stacks.outer(u, u / 2 + a)
            unused = u.shape[3] * np.eye(u.shape[1]) - covariance.own[factor].sum(axis=3)
            inverse = elimination.inverse_roots[factor]
            slopes.append(inverse.mT @ (mixed + mixed.mT - unused) @ inverse / 2)
        value = mode.value - elimination.logdet / 2 + np.vecdot(through_weights, change)
        gradient = self.patterns.chained(x, self.patterns.roots(x), slopes)
        if family.parameters:
            along_own = family.along_own(mode.rows, {0: 1.0, 1: by_score, 2: spread / 2})
            gradient = np.hstack([gradient, along_own + family.constant_along_own(merged.totals)])
        return value + merged.constant(family), gradient, by_row @ merged.fixed.T

    def joint_mode(self, x: Array, tilt: Array) -> tuple[Solution, Array]:
        """The working model at the mode in both β and u, and log L there with β integrated out.

        `tilt` stands in for the pull of log|H| on β, so that at the optimum this β is the fitted
        one.
        """
        merged = self.merged
        family = self.merged.coordinates.family(x)
        roots = self.patterns.roots(x)
        mode, beta = self._start(family, merged.base(x), roots), merged.coordinates.beta(x)
        for _ in range(_MOST_NODE_STEPS):
            solution = Solution(merged.working(family, mode.rows), roots, tilt)
            step = [new - u for new, u in zip(solution.spherical, mode.spherical, strict=True)]
            shift = solution.beta - beta
            change = shift @ merged.fixed + self._spread(solution.elimination.roots, step)
            if max(abs(change).max(), *(0.1 * abs(s).max() for s in step)) < 1e-3:
                break
            mode, length = self._advance(mode, step, change, shift @ tilt)
            beta = beta + length[:, None] * shift
        return solution, mode.value + merged.constant(family) - solution.logdet(restricted=True) / 2


INTEGRATOR = Laplace
