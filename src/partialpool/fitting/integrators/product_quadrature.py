"""Adaptive quadrature for one factor with a few terms, and for nested factors.

Given all that lies above it, a group's spherical effects are nearly N(centre, RRᵀ), by the
elimination at the mode. Its likelihood is then a sum over a product of one rule for each term,

    L = |R| Σ ω exp(xᵀx / 2 − uᵀu / 2) · Π (its rows' or its children's L),     u = centre + Rx

and so on up the tree. The gradient is the posterior mean of the rows' scores, by the same sum.
Each term gets the points that it needs, which are few for a group with many rows beneath it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from math import prod

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine import newton, stacks
from partialpool.engine.elimination import Elimination
from partialpool.engine.grouping import Grouping
from partialpool.families.family import VALUE_AND_SCORE, Family
from partialpool.families.tally import Grouped, Runs
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.rules import LADDER, adaptive_rule
from partialpool.fitting.generalised.search import Deviance
from partialpool.fitting.generalised.sites import mean_along_own
from partialpool.fitting.integrators.laplace import AboutMode
from partialpool.fitting.integrators.propagation import Propagation

_MOST_TERMS = 3  # in a run of factors with slopes
_MOST_WORK = 4e7  # rows times points
_MOST_POINTS = 1000, 10_000  # with very many rows, and with few
_SLACK = 0.02  # in deviance: the gradient leaves out how the points move
_BLOCK = 40_000  # numbers in a working array that stays in cache


@frozen
class ProductQuadrature(Propagation):
    """It leaves to expectation propagation the models that would need too many points."""

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        layout = sample.rowmap.layout
        is_small = max(layout.widths) == 1 or sum(layout.widths) <= _MOST_TERMS
        return super().suits(design, sample) and not layout.crossed and is_small

    def accurate_optimum(self, x: Array, modes: list[Array]) -> tuple[Deviance, newton.Minimum]:
        rule = ProductRule(self.merged)
        rule.start_from(modes)
        deviance = Deviance(rule, _SLACK, is_bounded=True)
        while rule.refine(x):
            counts, near = rule.counts, deviance.approach(x, 0.1)
            if _is_near(near, x) or (rule.refine(near) and rule.counts == counts):
                found = deviance.minimise(near)
                if _is_near(found.x, near) or (rule.refine(found.x) and rule.counts == counts):
                    return deviance, found
                near = found.x
            x = near
        return super().accurate_optimum(x, [b[0] for b in rule.effects_at(x)])

    def true_loglik(self, x: Array) -> float:
        rule = ProductRule(self.merged)
        return float(rule.evaluate(x)[0][0]) if rule.refine(x) else np.nan

    def deviance(self, fit: Fitted) -> Deviance:
        if fit.method.points in (None, 1):
            return super().deviance(fit)
        rule = ProductRule(self.merged)
        rule.start_from(fit.modes)
        rule.refine(fit.estimates.x[None])
        return Deviance(rule, _SLACK)


def _is_near(x: Array, other: Array) -> bool:
    """Near enough to need the same points."""
    return bool(abs(x - other).max(initial=0) < 0.1)


@cache
def _product_rule(counts: tuple[int, ...]) -> tuple[Array, Array]:
    """`[N, q]` points, and the logs of their weights over the normal's density."""
    points, shares = zip(*map(adaptive_rule, counts), strict=True)
    grid = np.array(list(product(*points)))
    return grid, np.log(list(product(*shares))).sum(axis=1) + (grid**2).sum(axis=1) / 2


@frozen
class _Point:
    """What a batch of parameters fixes for the whole tree."""

    family: Family
    elimination: Elimination
    modes: list[Array]
    counts: tuple[int, ...]


@frozen
class _Integral:
    """Of each group at one level, given the effects above it."""

    loglik: Array  # [K, G]
    pulls: Array  # [K, columns, G]: Σ score · column, for the ancestors' terms and then for X
    slopes: Array  # [K, entries, G]: in each entry of Λ, for this level and those beneath it
    along_own: Callable[[Array], Array]  # the family's gradient of Σ `[K, G]` weights · loglik


class ProductRule(AboutMode):
    """An `Approximation`."""

    def __init__(self, merged: MergedRows) -> None:
        super().__init__(merged)
        self._layout = layout = merged.rowmap.layout
        self._ends = np.cumsum([0, *(layout.widths[f] for f in layout.chain)])
        self._columns = np.vstack([*(merged.terms[f][0] for f in layout.chain[1:]), merged.fixed])
        self._blocks = cache(self._blocks_of)
        self._unit_cost = self.cost
        self._use((LADDER[0],) * self._ends[-1])

    def _use(self, counts: tuple[int, ...]) -> None:
        """`counts` has the points for each term, from the innermost factor outward."""
        self.counts, self.points = counts, max(counts)
        self.cost = self._unit_cost * max(prod(counts) // 25, 1)

    def refine(self, x: Array) -> bool:
        """Adds points until more would change little. Says whether that was affordable."""
        point, counts = self._point(x), self.counts
        groups = sum(self._layout.sizes)
        limit = (0.005 + 2e-5 * groups) / len(counts)

        @cache
        def value(counts: tuple[int, ...]) -> float:
            return float(self._top(x, _Point(*point, counts)).loglik.sum())

        def is_short(axis: int) -> bool:
            # Far from normal, the values swing, and two neighbours can agree by chance.
            higher = [n for n in LADDER if n > counts[axis]][: 1 + (counts[axis] > 7)]
            others = [(*counts[:axis], n, *counts[axis + 1 :]) for n in higher]
            return any(abs(value(other) - value(counts)) > limit for other in others)

        while prod(counts) <= np.clip(_MOST_WORK / len(self.merged), *_MOST_POINTS):
            short = list(map(is_short, range(len(counts))))
            if not any(short):
                self._use(counts)
                return True
            counts = tuple(
                LADDER[LADDER.index(n) + 1] if is_low else n
                for n, is_low in zip(counts, short, strict=True)
            )
        return False

    def _point(self, x: Array) -> tuple[Family, Elimination, list[Array]]:
        _, mode, elimination, *_ = self._find_mode(x)
        return self.merged.coordinates.family(x), elimination, [u[:, :, 0] for u in mode.spherical]

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        point, layout = _Point(*self._point(x), self.counts), self._layout
        top, by_factor = self._top(x, point), {}
        widths = [layout.widths[factor] for factor in layout.chain]
        parts = np.split(top.slopes.sum(axis=2), np.cumsum(np.square(widths))[:-1], axis=1)
        for factor, q, part in zip(layout.chain, widths, parts, strict=True):
            along_covariance = part.reshape(-1, q, q) @ point.elimination.inverse_roots[factor]
            by_factor[factor] = (along_covariance + along_covariance.mT) / 4
        slopes = [by_factor[factor] for factor in range(len(by_factor))]
        family, totals = point.family, self.merged.totals
        gradient = self.patterns.chained(x, self.patterns.roots(x), slopes)
        if family.parameters:
            along_own = top.along_own(np.ones(top.loglik.shape)) + family.constant_along_own(totals)
            gradient = np.hstack([gradient, along_own])
        return (
            top.loglik.sum(axis=1) + self.merged.constant(family),
            gradient,
            top.pulls.sum(axis=2),
        )

    def _top(self, x: Array, point: _Point) -> _Integral:
        depth = len(self._layout.chain) - 1
        above = np.zeros((len(x), 0, self._layout.sizes[self._layout.chain[depth]]))
        return self._level(point, depth, self.merged.base(x), above)

    def _level(self, point: _Point, depth: int, eta: Array, above: Array) -> _Integral:
        """`eta` holds the ancestors' effects, which lie `above` their modes by `[K, terms, G]`."""
        merged, level = self.merged, point.elimination.levels[depth]
        centre = point.modes[level.factor]
        if above.size:
            centre = centre - np.einsum("kabg,kbg->kag", level.pull, above)
        grid, log_weights = _product_rule(point.counts[self._ends[depth] : self._ends[depth + 1]])
        terms = merged.terms[level.factor]
        loading = stacks.premultiplied(point.elimination.roots[level.factor].mT, terms)
        log_volume = np.log(level.root.diagonal(axis1=1, axis2=2)).sum(axis=2)
        if depth == 0:
            found = self._innermost(
                point, eta, _Rule(grid, log_weights, centre, level.root), loading
            )
            return replace(found, loglik=found.loglik + log_volume)

        parents, grouping = self._layout.parents[depth - 1], merged.rowmap.factors[level.factor]
        spherical, q = centre + np.einsum("kabg,nb->nkag", level.root, grid), grid.shape[1]
        logs, sums, beneath = [], [], []
        for u, log_weight in zip(spherical, log_weights, strict=True):
            moved = np.concatenate([u - point.modes[level.factor], above], axis=1)
            shifted = eta + (loading * grouping.spread(u)).sum(axis=1)
            children = self._level(point, depth - 1, shifted, parents.spread(moved))
            logs.append(parents.sum(children.loglik) + log_weight - (u**2).sum(axis=1) / 2)
            beneath.append(children.along_own)
            pulls = parents.sum(children.pulls)
            own = (pulls[:, :q, None] * u[:, None]).reshape(len(u), q * q, -1)
            sums.append(np.concatenate([pulls[:, q:], parents.sum(children.slopes), own], axis=1))
        loglik, shares = _normalised(np.array(logs))
        means = np.einsum("nkg,nkcg->kcg", shares, sums)
        pulls, slopes = np.split(means, [pulls.shape[1] - q], axis=1)

        def along_own(weights: Array) -> Array:
            pairs = zip(beneath, parents.spread(weights * shares), strict=True)
            return np.sum([gradient(share) for gradient, share in pairs], axis=0)

        return _Integral(loglik + log_volume, pulls, slopes, along_own)

    def _blocks_of(self, size: int) -> list[tuple[slice, slice, Runs]]:
        """Runs of innermost groups with about so many rows: the groups, rows and tally."""
        grouping = self.merged.rowmap.factors[self._layout.chain[0]]
        ends = np.append(grouping.starts, len(self.merged))
        cuts = np.searchsorted(ends, np.arange(0, ends[-1], size))
        blocks = []
        for first, last in pairwise(np.unique(np.append(cuts, grouping.size))):
            rows = slice(ends[first], ends[last])
            members = Grouping(grouping.codes[rows] - first, last - first)
            blocks.append((slice(first, last), rows, Runs(self.merged.tally[rows], members)))
        return blocks

    def _innermost(self, point: _Point, eta: Array, rule: "_Rule", loading: Array) -> _Integral:
        factor = self._layout.chain[0]
        grouping, grid = self.merged.rowmap.factors[factor], rule.grid
        # A row's η is linear in (1, x), and so is its group's u.
        basis = np.column_stack([np.ones(len(grid)), grid])
        to_spherical = np.concatenate([rule.centre[:, :, None], rule.root], axis=2)
        to_eta = np.einsum("kar,kabr->bkr", loading, grouping.spread(to_spherical))
        to_eta[0] += eta
        squares = np.einsum("kabg,kacg->bckg", to_spherical, to_spherical)
        pairs = (basis[:, :, None] * basis[:, None]).reshape(len(grid), -1)
        loglik, scores = np.empty(rule.centre[:, 0].shape), np.empty(to_eta.shape)
        visited = []
        for groups, rows, runs in self._blocks(max(_BLOCK // (len(grid) * len(eta)), 1)):
            at = Grouped(runs, _combined(basis, to_eta[..., rows]))
            logs, score = point.family.derivatives(at, VALUE_AND_SCORE)
            prior = rule.log_weights[:, None, None] - _combined(pairs, squares[..., groups]) / 2
            loglik[:, groups], shares = _normalised(logs + prior)
            scores[..., rows] = _combined(basis.T, score * runs.groups.spread(shares))
            if point.family.parameters:
                visited.append((groups, runs, to_eta[..., rows], shares))

        def along_own(weights: Array) -> Array:
            total = np.zeros((len(eta), len(point.family.parameters)))
            for groups, runs, lines, shares in visited:
                by_row = runs.groups.spread(shares * weights[:, groups])
                total += mean_along_own(point.family, runs.tally, _combined(basis, lines), by_row)
            return total

        by_term = grouping.cross(self.merged.terms[factor], scores.swapaxes(0, 1))
        slopes = stacks.times(by_term, stacks.transposed(to_spherical))
        pulls = grouping.sum(scores[0][:, None] * self._columns)
        return _Integral(loglik, pulls, slopes.reshape(len(eta), -1, grouping.size), along_own)


@frozen
class _Rule:
    grid: Array  # [N, q]
    log_weights: Array
    centre: Array  # [K, q, G]
    root: Array  # [K, q, q, G]


def _combined(matrix: Array, stack: Array) -> Array:
    """`[a, b]` times `[b..., K, n]`."""
    return (matrix @ stack.reshape(matrix.shape[1], -1)).reshape(-1, *stack.shape[-2:])


def _normalised(logs: Array) -> tuple[Array, Array]:
    """The log of the sum along the first axis, and each term's share of it."""
    peak = logs.max(axis=0)
    masses = np.exp(logs - peak)
    total = masses.sum(axis=0)
    return peak + np.log(total), masses / total


INTEGRATOR = ProductQuadrature
