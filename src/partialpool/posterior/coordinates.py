"""Coordinates in which the posterior of several variance parameters is nearly round.

Each block of correlated terms is factored anew as LLᵀ, with the best resolved term first. A term
that may not vary at all then comes last, where it leaves the other entries alone. With r the
diagonal entry of a row, and s a typical group's standard error for its term, the row's coordinates
are log r and asinh(entry / scale). The prior would have r for that scale, and the likelihood
√(r² + s²), so it is their geometric mean.

For q terms with SDs τ, a prior that is flat on the SDs and uniform over the correlations has the
density Π rᵢ^(q − i + 1) τᵢ^−q in the entries of L.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.patterns import Patterns


@frozen
class Pivoted:
    """Points are `[K, d]`, laid out as the parameters are. Those past the patterns' stay as is."""

    patterns: Patterns
    orders: list[Array]  # of each factor's terms
    errors: Array  # s, for the row of each entry

    @classmethod
    def about(cls, patterns: Patterns, centre: Array, errors: Array) -> "Pivoted":
        """`errors` has one for each free SD."""
        orders, by_entry, start = [], [], 0
        for pattern, (triangle,) in zip(
            patterns.each, patterns.triangles(centre[None]), strict=True
        ):
            order = np.arange(len(triangle))
            if not pattern.is_known:
                own, start = errors[start : start + len(order)], start + len(order)
                order = np.lexsort(
                    (-np.linalg.norm(triangle, axis=1) / own, pattern.block_of_terms)
                )
                by_entry.append(own[order][pattern.free[0]])
            orders.append(order)
        return cls(patterns, orders, np.concatenate([errors[:0], *by_entry]))

    def reordered(self, x: Array) -> Array:
        """The parameters of the same covariances, with the terms in their new order."""
        return self._refactored(x, self.orders)

    def restored(self, x: Array) -> Array:
        return self._refactored(x, [order.argsort() for order in self.orders])

    def _refactored(self, x: Array, orders: list[Array]) -> Array:
        patterns, triangles = self.patterns, self.patterns.triangles(x)
        for factor, order in enumerate(orders):
            if (np.diff(order) < 0).any():
                triangles[factor] = np.linalg.qr(triangles[factor][:, order].mT).R.mT
        moved = np.hstack([patterns.of_triangles(triangles), x[:, patterns.size :]])
        return patterns.canonical(moved)

    @cached_property
    def _diagonals(self) -> Array:
        """For each entry, where the diagonal one of its row is."""
        (places,) = self.patterns.on_diagonal.nonzero()
        return places[np.searchsorted(places, np.arange(self.patterns.size))]

    def _scales(self, diagonals: Array) -> Array:
        return np.sqrt(diagonals * np.hypot(diagonals, self.errors))

    def to_free(self, reordered: Array) -> Array:
        patterns, size = self.patterns, self.patterns.size
        entries = patterns.entries(patterns.canonical(reordered)[:, :size])
        diagonals = np.maximum(entries[:, self._diagonals], 1e-12)
        others = np.arcsinh(entries / self._scales(diagonals))
        free = np.where(patterns.on_diagonal, np.log(diagonals), others)
        return np.hstack([free, reordered[:, size:]])

    def from_free(self, free: Array) -> tuple[Array, Array, Array]:
        """The parameters, their SDs, and the flat prior's log density in the free coordinates."""
        patterns, own = self.patterns, free[:, : self.patterns.size]
        diagonals = np.exp(own[:, self._diagonals])
        scales = self._scales(diagonals)
        entries = np.where(patterns.on_diagonal, diagonals, scales * np.sinh(own))
        density = np.where(patterns.on_diagonal, own, np.log(scales * np.cosh(own))).sum(axis=1)
        reordered, sds = np.hstack([patterns.of_entries(entries), free[:, own.shape[1] :]]), []
        triangles = patterns.triangles(reordered)
        for pattern, order, triangle in zip(patterns.each, self.orders, triangles, strict=True):
            if not pattern.is_known:
                lengths = np.linalg.norm(triangle, axis=2)
                to_end = np.concatenate([np.arange(width, 0, -1) for width in pattern.blocks])
                density += np.log(triangle.diagonal(0, 1, 2)) @ to_end
                density -= np.log(lengths) @ np.repeat(pattern.blocks, pattern.blocks)
                sds.append(lengths[:, order.argsort()])
        return self.restored(reordered), np.hstack([own[:, :0], *sds]), density
