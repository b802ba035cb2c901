"""The posterior of a generalised model of any structure: sites at each node, and then bends."""

from dataclasses import field, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import newton
from partialpool.engine.products import Products
from partialpool.fitting.estimates import Estimates
from partialpool.fitting.generalised.bends import Members, Shapes, anchors_of
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.overlap import Overlap, wide_groups
from partialpool.fitting.generalised.propagated import Propagator, site_products
from partialpool.fitting.generalised.sites import Sites
from partialpool.posterior.anchored import AnchoredPosterior, Anchors, Bends, Moments
from partialpool.posterior.bent import ORDERS
from partialpool.posterior.joint import JointPosterior

_TOLERANCE = 0.02  # of the sites at a node, in SDs of η; one more move follows
_NORMAL = 400.0  # a group's information, above which its skew moves a limit by under 0.025 SD
_SELF_SUFFICIENT = 25.0  # and above which its shape does not depend on the variances
_STEADY = 0.1  # the posterior SD of log τ, below which no shape depends on the node
_SLIGHT = 0.15  # a τ too small to matter to a shape
_CHEAP = 20_000  # rows times nodes


@frozen
class _Node:
    products: Products
    sites: Sites  # of the sparse rows


@frozen
class Posteriors:
    estimates: Estimates
    propagator: Propagator
    start: Sites
    informations: list[Array]  # [q, G] for each factor, at the modes
    _nodes: dict[bytes, _Node] = field(default_factory=dict)  # those that `loglik` has seen

    @property
    def merged(self) -> MergedRows:
        return self.propagator.merged

    # At the estimated variances.

    def conditional(self, knows_beta: bool) -> AnchoredPosterior:
        if not knows_beta:
            return self._central
        x, propagator = self.estimates.x[None], self.propagator
        sites = propagator.settle(propagator.given_beta, x, self.start, 1e-4).sites
        free = self._normal(x, site_products(self.merged, sites), np.ones(1))
        beta, gram = self.estimates.beta, free.solution.gram[0]
        tilt, known = gram[:-1, :-1] @ beta - gram[:-1, -1], np.zeros((1, len(beta), len(beta)))
        return self._bent(replace(free, tilt=tilt, beta_covariance=known), sites)

    @cached_property
    def _central_sites(self) -> Sites:
        propagator = self.propagator
        return propagator.settle(
            propagator.over_beta, self.estimates.x[None], self.start, 3e-3
        ).sites

    @cached_property
    def _central(self) -> AnchoredPosterior:
        x, sites = self.estimates.x[None], self._central_sites
        return self._bent(self._normal(x, site_products(self.merged, sites), np.ones(1)), sites)

    def _normal(self, x: Array, products: Products, weights: Array) -> JointPosterior:
        return JointPosterior(products, self.merged.patterns.roots(x), np.ones(len(x)), weights)

    def _bent(self, normal: JointPosterior, sites: Sites) -> AnchoredPosterior:
        found, x, rows = [], self.estimates.x[None], np.arange(len(self.merged))
        for anchors, information in zip(self._anchors, self.informations, strict=True):
            terms, groups = information.shape
            none = Bends(anchors, np.zeros((ORDERS, terms**2, 1)), np.zeros((1, groups), np.intp))
            is_skewed = information.min(axis=0) < _NORMAL
            if is_skewed.any():
                found.append(self._entered(none, is_skewed, normal, x, (rows, sites)))
        return AnchoredPosterior(normal, found)

    # Over the variances.

    def loglik(self, x: Array) -> Array:
        """With β integrated out, at `[K, size]` points that need not have it."""
        propagator, start = self.propagator, self._central_sites
        found = propagator.settle(propagator.over_beta, x, start, _TOLERANCE, in_step=False)
        products, loglik = site_products(self.merged, found.sites), found.loglik
        sparse = found.sites.of_rows(self._sparse_rows)
        for k, point in enumerate(x):
            self._nodes[bytes(point)] = _Node(products.select(slice(k, k + 1)), sparse[k : k + 1])
        return loglik + self._overlap.shortfall(x, found.sites, products, knows_beta=False)

    @cached_property
    def _overlap(self) -> Overlap:
        return Overlap.near(self.merged, self.estimates.x[None], self._central_sites)

    def over(self, x: Array, weights: Array) -> AnchoredPosterior:
        """The mixture over some of the points that `loglik` was asked about."""
        if len(x) == 1 and bytes(x[0]) not in self._nodes:
            return self._central
        # Nodes of a like size share a batch, and so a grid.
        order = np.argsort(abs(x[:, : self.merged.patterns.size]).max(axis=1, initial=0))
        x, weights = x[order], weights[order]
        nodes = [self._nodes[bytes(point)] for point in x]
        self._nodes.clear()
        normal = self._normal(x, Products.joined([node.products for node in nodes]), weights)
        sites = Sites(
            np.vstack([node.sites.weight for node in nodes]),
            np.vstack([node.sites.pull for node in nodes]),
        )
        found = []
        for bends in self._central.bends:
            factor = bends.anchors.factors[0]
            is_sparse = self._is_sparse(factor)
            work = len(x) * (self.merged.rowmap.factors[factor].counts @ is_sparse)
            if work and (work < _CHEAP or not _is_steady(normal, factor)):
                bends = self._entered(bends, is_sparse, normal, x, (self._sparse_rows, sites))
            found.append(bends)
        return AnchoredPosterior(normal, found)

    # The groups' shapes.

    @cached_property
    def _anchors(self) -> list[Anchors]:
        weight, factors = abs(self._central_sites.weight[0]), range(len(self.informations))
        return [anchors_of(self.merged, f, weight) for f in factors]

    def _is_sparse(self, factor: int) -> Array:
        return self.informations[factor].min(axis=0) < _SELF_SUFFICIENT

    @cached_property
    def _sparse_rows(self) -> Array:
        factors = enumerate(self.merged.rowmap.factors)
        return np.flatnonzero(np.any([g.spread(self._is_sparse(f)) for f, g in factors], axis=0))

    def _entered(
        self,
        bends: Bends,
        is_chosen: Array,
        normal: JointPosterior,
        x: Array,
        known: tuple[Array, Sites],
    ) -> Bends:
        """With an entry for each chosen group at each node. `known` is rows, and their sites."""
        factor, (rows, sites) = bends.anchors.factors[0], known
        grouping = self.merged.rowmap.factors[factor]
        is_wide = wide_groups(self.estimates.roots[factor], self.informations[factor])
        wide, narrow = (Members.of(grouping, is_chosen & kind) for kind in (is_wide, ~is_wide))
        table = np.zeros((*bends.table.shape[:2], len(x), grouping.size))
        for nodes in newton.chunks(len(x), max(40 * len(rows), normal.products.cost)):
            solution = normal.solution if len(x) == 1 else normal.solve(nodes)
            moments = Moments(solution, normal.beta_covariance_of(solution, nodes))
            family = self.merged.coordinates.family(x[nodes])
            for members in (m for m in (wide, narrow) if len(m.groups)):
                own = sites[nodes].of_rows(np.searchsorted(rows, members.rows))
                shapes = Shapes(self.merged, family, moments, own, bends.anchors, members)
                table[:, :, nodes, members.groups] = (
                    shapes.by_grid()
                    if members is wide
                    else shapes.by_cumulants(self.propagator.tilter)
                )
        fresh = table[..., is_chosen].reshape(*table.shape[:2], -1)
        entries = bends.entries.repeat(len(x), axis=0)
        entries[:, is_chosen] = bends.table.shape[2] + np.arange(fresh.shape[2]).reshape(len(x), -1)
        return Bends(bends.anchors, np.concatenate([bends.table, fresh], axis=2), entries)


def _is_steady(normal: JointPosterior, factor: int) -> bool:
    logs = np.log(np.maximum(np.linalg.norm(normal.roots[factor], axis=(1, 2)), _SLIGHT))
    return bool(normal.weights @ (logs - normal.weights @ logs) ** 2 < _STEADY**2)
