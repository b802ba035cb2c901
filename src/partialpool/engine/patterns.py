"""The one seam from free parameters to the covariances of the random effects.

Each factor's relative covariance is Ψ = (BL)(BL)ᵀ. L is lower triangular within each block of
correlated terms, and B carries L's basis into that of the cross-products. An entry of L is the sinh
of a parameter: linear through zero, so the boundary is an ordinary point, and logarithmic far out.
"""

from functools import cache, cached_property, reduce
from itertools import accumulate, combinations, pairwise
from operator import add

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen


@frozen
class Pattern:
    """One factor's pattern of covariance."""

    blocks: tuple[int, ...]  # the widths of the runs of correlated terms
    basis: Array  # B
    known_sd: float | None = None  # for one term, in the response's units and not over σ

    @cached_property
    def free(self) -> tuple[Array, Array]:
        """The rows and columns of L's free entries."""
        return _lower_entries(self.blocks if self.known_sd is None else ())

    @property
    def is_known(self) -> bool:
        return self.known_sd is not None

    @property
    def block_of_terms(self) -> Array:
        return np.repeat(np.arange(len(self.blocks)), self.blocks)

    @property
    def correlated_pairs(self) -> list[tuple[int, int]]:
        """The terms whose correlation is free."""
        block = self.block_of_terms
        return [(a, b) for a, b in combinations(range(len(block)), 2) if block[a] == block[b]]

    @property
    def lowest_correlation(self) -> float:
        """That all the correlated pairs could share."""
        return -1 / max(max(self.blocks) - 1, 1)

    def is_singular(self, root: Array) -> bool:
        """Whether an estimated SD is zero, or some terms are perfectly correlated."""
        pivots = abs(np.diag(np.linalg.solve(self.basis, root)))
        return not self.is_known and bool((pivots <= 1e-12 * abs(root).max()).any())


@cache
def _lower_entries(blocks: tuple[int, ...]) -> tuple[Array, Array]:
    block = np.array([number for number, width in enumerate(blocks) for _ in range(width)])
    rows, columns = np.nonzero(np.tril(block[:, None] == block))
    return rows, columns


@frozen
class Patterns:
    """Every factor's pattern. Points are `[K, size]`; anything after `size` is the model's."""

    each: tuple[Pattern, ...]

    @cached_property
    def slices(self) -> list[slice]:
        ends = accumulate([len(pattern.free[0]) for pattern in self.each], initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def size(self) -> int:
        return int(self.slices[-1].stop)

    @cached_property
    def on_diagonal(self) -> Array:
        return np.concatenate([np.equal(*pattern.free) for pattern in self.each])

    @property
    def has_known(self) -> bool:
        return any(pattern.known_sd for pattern in self.each)

    @staticmethod
    def entries(x: Array) -> Array:
        """L's free entries. For a factor with one term that is its SD."""
        return np.sinh(x)

    @staticmethod
    def of_entries(entries: Array) -> Array:
        return np.arcsinh(entries)

    def entry_slopes(self, x: Array) -> Array:
        return np.cosh(x[:, : self.size])

    def triangles(self, x: Array, sigma: Array | float = 1.0) -> list[Array]:
        """L for each factor."""
        triangles = []
        for pattern, part in zip(self.each, self.slices, strict=True):
            triangle = np.zeros((len(x), *pattern.basis.shape))
            if pattern.known_sd is None:
                triangle[:, *pattern.free] = self.entries(x[:, part])
            else:
                triangle[:] = np.reshape(pattern.known_sd / sigma, (-1, 1, 1)) * np.eye(
                    len(pattern.basis)
                )
            triangles.append(triangle)
        return triangles

    def roots(self, x: Array, sigma: Array | float = 1.0) -> list[Array]:
        """Λ = BL for each factor."""
        return [s.basis @ t for s, t in zip(self.each, self.triangles(x, sigma), strict=True)]

    def of_triangles(self, triangles: list[Array]) -> Array:
        entries = [t[:, *pattern.free] for pattern, t in zip(self.each, triangles, strict=True)]
        return self.of_entries(np.concatenate(entries, axis=1))

    def of_roots(self, roots: list[Array]) -> Array:
        pairs = zip(self.each, roots, strict=True)
        return self.of_triangles([np.linalg.solve(pattern.basis, root) for pattern, root in pairs])

    def canonical(self, x: Array) -> Array:
        """The same covariances, with no negative entry on the diagonal of L."""
        signs = [
            np.where(np.diagonal(t, axis1=1, axis2=2) < 0, -1, 1)[:, pattern.free[1]]
            for pattern, t in zip(self.each, self.triangles(x), strict=True)
        ]
        return np.concatenate([x[:, : self.size] * np.hstack(signs), x[:, self.size :]], axis=1)

    @cached_property
    def _units(self) -> list[Array]:
        """∂Λ/∂(L's entries), as `[size, q, q]` for each factor."""
        units = []
        for pattern, part in zip(self.each, self.slices, strict=True):
            rows, columns = pattern.free
            unit = np.zeros((self.size, *pattern.basis.shape))
            unit[range(self.size)[part], :, columns] = pattern.basis.T[rows]
            units.append(unit)
        return units

    def chained(self, x: Array, roots: list[Array], gradients: list[Array]) -> Array:
        """Gradients in each Ψ to the gradient in the parameters."""
        each = zip(self._units, roots, gradients, strict=True)
        entries = (_dotted(gradient @ root, unit) for unit, root, gradient in each)
        return 2 * reduce(add, entries) * self.entry_slopes(x)

    def directions(self, x: Array, roots: list[Array]) -> list[Array]:
        """∂Ψ/∂x at one point, as `[size, q, q]` for each factor."""
        slopes = self.entry_slopes(x).T[..., None]
        halves = (slopes * unit @ root.mT for unit, root in zip(self._units, roots, strict=True))
        return [half + half.mT for half in halves]

    def bend(self, x: Array, gradients: list[Array], gradient: Array) -> Array:
        """The part of the Hessian at one point that comes from Ψ being curved in x."""
        each, slopes = zip(self._units, gradients, strict=True), self.entry_slopes(x)
        own = reduce(add, (_dotted(slope @ unit, unit) for unit, slope in each))
        hessian = 2 * own * slopes * slopes.T
        hessian.flat[:: self.size + 1] += np.tanh(x[0, : self.size]) * gradient[: self.size]
        return hessian


def _dotted(left: Array, right: Array) -> Array:
    """The `[a, b]` sums of products of `[a, q, q]` and `[b, q, q]` matrices."""
    width = left.shape[1] ** 2
    return left.reshape(-1, width) @ right.reshape(-1, width).T
