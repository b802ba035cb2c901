"""The one seam from free parameters to the covariances of the random effects.

Each factor's relative covariance is Ψ = (BL)(BL)ᵀ. L is lower triangular within each block of
correlated terms, and B carries L's basis into that of the cross-products. An entry of L is the sinh
of a parameter: linear through zero, so the boundary is an ordinary point, and logarithmic far out.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise

import numpy as np

from partialpool.base.arrays import Array


@dataclass(frozen=True, eq=False)
class Shape:
    """One factor's pattern of covariance."""

    blocks: tuple[int, ...]  # the widths of the runs of correlated terms
    basis: Array  # B
    known_sd: float | None = None  # for one term, in the response's units and not over σ

    @cached_property
    def free(self) -> tuple[Array, Array]:
        """The rows and columns of L's free entries."""
        return _lower_entries(self.blocks if self.known_sd is None else ())


@cache
def _lower_entries(blocks: tuple[int, ...]) -> tuple[Array, Array]:
    block = np.array([number for number, width in enumerate(blocks) for _ in range(width)])
    rows, columns = np.nonzero(np.tril(block[:, None] == block))
    return rows, columns


@dataclass(frozen=True, eq=False)
class Parameters:
    """Parameter vectors are `[K, size]`; anything after `size` belongs to the model."""

    shapes: tuple[Shape, ...]

    @cached_property
    def slices(self) -> list[slice]:
        ends = accumulate([len(shape.free[0]) for shape in self.shapes], initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def size(self) -> int:
        return int(self.slices[-1].stop)

    @cached_property
    def on_diagonal(self) -> Array:
        return np.concatenate([np.equal(*shape.free) for shape in self.shapes])

    @property
    def has_known(self) -> bool:
        return any(shape.known_sd for shape in self.shapes)

    def triangles(self, x: Array, sigma: Array | float = 1.0) -> list[Array]:
        """L for each factor."""
        triangles = []
        for shape, part in zip(self.shapes, self.slices, strict=True):
            triangle = np.zeros((len(x), *shape.basis.shape))
            if shape.known_sd is None:
                triangle[:, *shape.free] = np.sinh(x[:, part])
            else:
                triangle[:] = np.reshape(shape.known_sd / sigma, (-1, 1, 1)) * np.eye(
                    len(shape.basis)
                )
            triangles.append(triangle)
        return triangles

    def roots(self, x: Array, sigma: Array | float = 1.0) -> list[Array]:
        """Λ = BL for each factor."""
        return [s.basis @ t for s, t in zip(self.shapes, self.triangles(x, sigma), strict=True)]

    def of_triangles(self, triangles: list[Array]) -> Array:
        entries = [t[:, *shape.free] for shape, t in zip(self.shapes, triangles, strict=True)]
        return np.arcsinh(np.concatenate(entries, axis=1))

    def canonical(self, x: Array) -> Array:
        """The same covariances, with no negative entry on the diagonal of L."""
        signs = [
            np.where(np.diagonal(t, axis1=1, axis2=2) < 0, -1, 1)[:, shape.free[1]]
            for shape, t in zip(self.shapes, self.triangles(x), strict=True)
        ]
        return np.concatenate([x[:, : self.size] * np.hstack(signs), x[:, self.size :]], axis=1)

    def chained(self, x: Array, roots: list[Array], gradients: list[Array]) -> Array:
        """Gradients in each Ψ to the gradient in the parameters."""
        entries = [
            (shape.basis.T @ gradient @ root)[:, *shape.free]
            for shape, root, gradient in zip(self.shapes, roots, gradients, strict=True)
        ]
        return 2 * np.concatenate(entries, axis=1) * np.cosh(x[:, : self.size])

    def directions(self, x: Array, roots: list[Array]) -> list[Array]:
        """∂Ψ/∂x at one point, as `[size, q, q]` for each factor."""
        directions = []
        for shape, part, root in zip(self.shapes, self.slices, roots, strict=True):
            rows, columns = shape.free
            half = np.zeros((self.size, *shape.basis.shape))
            half[part] = shape.basis.T[rows, :, None] * root[0].T[columns, None]
            half[part] *= np.cosh(x[0, part, None, None])
            directions.append(half + half.mT)
        return directions

    def bend(self, x: Array, gradients: list[Array], gradient: Array) -> Array:
        """The part of the Hessian at one point that comes from Ψ being curved in x."""
        x = x[0, : self.size]
        hessian = np.diag(np.tanh(x) * gradient[: self.size])
        for shape, part, slope in zip(self.shapes, self.slices, gradients, strict=True):
            rows, columns = shape.free
            own = (shape.basis.T @ slope[0] @ shape.basis)[np.ix_(rows, rows)]
            stretch = np.outer(np.cosh(x[part]), np.cosh(x[part]))
            hessian[part, part] += 2 * own * (columns[:, None] == columns) * stretch
        return hessian
