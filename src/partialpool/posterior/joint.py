"""A posterior that is jointly normal at each node, and so a mixture of normals."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import stacks
from partialpool.engine.elimination import Elimination, Level
from partialpool.engine.grouping import Grouping
from partialpool.engine.newton import chunks
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution
from partialpool.posterior.mixture import NormalMixture
from partialpool.posterior.query import Marginal, Query, evenly_drawn

_FEW = 2
_KEPT_UP_TO = 4e6  # numbers in all the nodes' factorisations


@frozen
class Own:
    """What each group's rows alone say about its effects."""

    effects: Array  # [q, G]
    covariance: Array  # [q, q, G]: a generalised inverse
    projection: Array  # [q, q, G]: leaves alone just the directions that the rows can estimate


@frozen
class JointPosterior:
    products: Products  # the same for every node, or one batch member for each
    roots: list[Array]
    variance: Array  # σ² at each node
    weights: Array
    tilt: Array | None = None  # see `Solution`
    beta_covariance: Array | None = None  # `[1, p, p]`, if not that of least squares

    @classmethod
    def at(
        cls, solution: Solution, roots: list[Array], variance: Array, tilt: Array | None = None
    ) -> "JointPosterior":
        """One node, which is already solved."""
        posterior = cls(solution.products, roots, variance, np.ones(1), tilt)
        posterior.__dict__["_kept"] = {0: solution}
        return posterior

    def with_beta_covariance(self, covariance: Array) -> "JointPosterior":
        posterior = replace(self, beta_covariance=covariance[None])
        posterior.__dict__["_kept"] = self._kept
        return posterior

    def at_nodes(self, nodes: Array, weights: Array) -> "JointPosterior":
        roots = [root[nodes] for root in self.roots]
        variance = self.variance[nodes]
        return replace(
            self,
            products=self.products.select(nodes),
            roots=roots,
            variance=variance,
            weights=weights,
        )

    @property
    def piece(self) -> int:
        return max(64, int((2e5 if self._is_kept else 1e7) // len(self.weights)))

    @property
    def _is_kept(self) -> bool:
        return len(self.weights) == 1 or len(self.weights) * self.products.cost < _KEPT_UP_TO

    @cached_property
    def _kept(self) -> dict[int, Solution]:
        return {}

    def solve(self, nodes: Array | slice) -> Solution:
        return Solution(
            self.products.select(nodes), [root[nodes] for root in self.roots], self.tilt
        )

    def solutions(self) -> Iterator[tuple[slice, Solution]]:
        count, cost = len(self.weights), self.products.cost
        for nodes in chunks(count, cost):
            work.report(f"node {nodes.stop} of {count}")
            solution = self._kept.get(nodes.start) or self.solve(nodes)
            if self._is_kept:
                self._kept[nodes.start] = solution
            yield nodes, solution

    @property
    def solution(self) -> Solution:
        """For a posterior with one node."""
        return next(self.solutions())[1]

    def beta_covariance_of(self, solution: Solution, nodes: Array | slice) -> Array:
        if self.beta_covariance is None:
            return solution.beta_covariance * self.variance[nodes, None, None]
        return self.beta_covariance

    def live(self, query: Query) -> Query:
        """Without the factors that have no variance, so that they add exactly nothing."""
        return replace(query, loadings=[x for x in query.loadings if self.roots[x.factor].any()])

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        means, variances = np.empty((2, len(self.weights), len(query)))
        live = self.live(query)
        population = np.zeros(len(query))
        borrowed = np.zeros(len(query))
        for nodes, solution in self.solutions():
            means[nodes], slopes = solution.predicted(live.fixed, live.loadings)
            own = solution.covariance.variance(live.loadings)
            shared = np.einsum(
                "kpn,kpn->kn", self.beta_covariance_of(solution, nodes) @ slopes, slopes
            )
            noise = 0 if query.noise is None else query.noise
            variances[nodes] = (own + noise) * self.variance[nodes, None] + shared
            if as_groups:
                population += self.weights[nodes] @ self.live(query.population).at(
                    solution.beta, solution.effects
                )
                borrowed += self.weights[nodes] @ self._borrowed(solution.elimination, nodes, query)
        means = query.offset + query.scale * means
        variances = query.scale**2 * variances.clip(0)
        return Marginal(
            NormalMixture(self.weights[:, None], means, variances), population, borrowed
        )

    def summed(
        self, query: Query, shares: Array, totals: Grouping, groups: list[Grouping]
    ) -> NormalMixture:
        """The values times their shares, added up within `totals`.

        The query has a loading for each factor. `groups` tell one new group from another.
        """
        layout = self.products.layout
        shapes = zip(layout.widths, layout.sizes, strict=True)
        sums = [np.zeros((1, terms, totals.size, size)) for terms, size in shapes]
        means, variances = np.zeros((2, len(self.weights), totals.size))
        live = self.live(query)
        for loading in live.loadings:
            pairs, total, _ = totals.crossed_with(groups[loading.factor])
            group, terms = loading.groups[pairs.member], pairs.sum(loading.terms * shares)
            is_seen = group >= 0
            sums[loading.factor][:, :, total[is_seen], group[is_seen]] = terms[..., is_seen]
            unseen = self.roots[loading.factor].mT @ (terms * ~is_seen)
            variances += Grouping(total, totals.size).sum((unseen**2).sum(axis=1))
        variances *= self.variance[:, None]
        for nodes, solution in self.solutions():
            each = solution.predicted(live.fixed, live.loadings)
            means[nodes], slopes = (totals.sum(values * shares) for values in each)
            variances[nodes] += (self.beta_covariance_of(solution, nodes) @ slopes * slopes).sum(1)
            targets = solution.elimination.spherical(sums)
            for target, solved in zip(targets, solution.elimination.solve(targets), strict=True):
                variances[nodes] += (target * solved).sum(axis=(1, 3)) * self.variance[nodes, None]
        means = totals.sum(query.offset * shares) + query.scale * means
        return NormalMixture(self.weights[:, None], means, query.scale**2 * variances.clip(0))

    def _borrowed(self, elimination: Elimination, nodes: slice, query: Query) -> Array:
        """The effect's variance given the rest of the model, over its population variance."""
        own = query.loadings[0]
        if not self.roots[own.factor].any():
            return np.ones((nodes.stop - nodes.start, len(query)))
        if own.factor in elimination.layout.crossed:
            lineage = elimination.products.lineage(own.factor)
            elimination = Elimination(lineage, [root[nodes] for root in self.roots])
        inverse = _level(elimination, own.factor).inverse.take(own.groups, axis=3)
        if inverse.shape[1] == 1:
            return inverse[:, 0, 0]
        direction = elimination.roots[own.factor].mT @ own.terms
        return stacks.quadratic(direction, inverse, direction) / (direction**2).sum(axis=1)

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        return self.draws_at(evenly_drawn(self.weights, count, rng.random()), query, rng)

    def draws_at(self, picked: Array, query: Query, rng: np.random.Generator) -> Iterator[Array]:
        """One from each of these nodes, which ascend."""
        count, cost = len(picked), self.products.cost
        query = self.live(query)
        if cost < 3000:  # cheaper to solve again for each draw than to loop over the nodes
            for part in chunks(count, cost):
                yield self._sampler(self.solve(picked[part]), picked[part], query)(1, rng)
            return
        for node, total in zip(*np.unique(picked, return_counts=True), strict=True):
            nodes = np.array([node])
            draw = self._sampler(
                self.solution if len(self.weights) == 1 else self.solve(nodes), nodes, query
            )
            width = len(query) if len(query) <= _FEW else sum(self.products.layout.sizes)
            for part in chunks(total, width / 5):
                yield draw(part.stop - part.start, rng)

    def _sampler(
        self, solution: Solution, nodes: Array, query: Query
    ) -> Callable[[int, np.random.Generator], Array]:
        """Gives `[nodes × count, n]` draws: the mean, β's error carried through, and the effects'
        own.
        """
        elimination = solution.elimination
        sd = query.scale * np.sqrt(self.variance[nodes, None, None])
        mean, slopes = solution.predicted(query.fixed, query.loadings)
        mean = query.offset + query.scale * mean[:, None]
        shared = query.scale * _root(self.beta_covariance_of(solution, nodes)).mT @ slopes
        if is_few := len(query) <= _FEW:  # their own covariance is cheaper than every group's draw
            own = sd * _root(solution.covariance.joint(query.loadings, len(query))).mT
            shared = np.concatenate([shared, own], axis=1)
        spherical = [sd * (elimination.roots[x.factor].mT @ x.terms) for x in query.loadings]

        def draw(count: int, rng: np.random.Generator) -> Array:
            values = mean + rng.standard_normal((len(nodes), count, shared.shape[1])) @ shared
            noise = [] if is_few else elimination.draw(count, rng)
            for loading, weights in zip(query.loadings if noise else (), spherical, strict=False):
                values += np.einsum(
                    "kqn,kqcn->kcn", weights, noise[loading.factor].take(loading.groups, axis=3)
                )
            return values.reshape(-1, len(query))

        return draw

    def effects(self, factor: int) -> tuple[Array, Array]:
        """For one node: the `[q, G]` modes, and their `[q, q, G]` covariances given β."""
        solution, is_live = self.solution, self.roots[factor].any()
        root = solution.elimination.roots[factor].mT
        covariance = stacks.sandwiched(root, solution.covariance.own[factor], root)[0]
        return solution.effects[factor][0] * is_live, covariance * self.variance[0] * is_live

    def own(self, factor: int) -> Own:
        """For one node. Factors nested in this one are integrated out, and the others held."""
        solution, lineage = self.solution, self.products.lineage(factor)
        if lineage.layout.chain[0] == factor:
            information = lineage.block(factor)
        else:  # at a root of 1, its block is what its descendants leave of its information
            roots = list(self.roots)
            roots[factor] = np.eye(roots[factor].shape[1])[None]
            information = _level(Elimination(lineage, roots), factor).block
        inverse = stacks.invert_where_known(information, 100 * stacks.NO_SPREAD)
        scores = solution.elimination.scores(solution.spherical)[factor]
        effects = solution.effects[factor] + stacks.times(inverse, scores)[:, :, 0]
        return Own(effects[0], inverse[0] * self.variance[0], stacks.times(information, inverse)[0])


def _root(covariance: Array) -> Array:
    """A square root that allows for zero variances."""
    values, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(values.clip(0))[..., None, :] @ axes.mT


def _level(elimination: Elimination, factor: int) -> Level:
    return elimination.levels[elimination.layout.chain.index(factor)]
