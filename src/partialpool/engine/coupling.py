"""The sparse matrices between one level of the chain and the crossed effects.

C holds the cross-products and M⁻¹C the pull. Both have a row for each term of each group, a
column for each crossed effect, and the same pattern. Small or well-filled ones are held dense, so
that they run in batches and need no compiled code.
"""

from functools import cached_property
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.layout import Links

_DENSE_WORK = 3e7  # multiplications that BLAS does in about a millisecond
_DENSE_FILL = 0.3


class Coupling:
    def __init__(self, links: Links, size: int, cross: Array, pull: Array) -> None:
        """`cross` and `pull` are `[K, terms, links]`."""
        self.links, self.size, self.cross, self.pull = links, size, cross, pull
        self.terms, self.groups = pull.shape[1], links.groups.size
        entries = self.groups * size
        self.is_dense = entries * size < _DENSE_WORK or len(links.effects) > _DENSE_FILL * entries

    def _dense(self, values: Array) -> Array:
        matrix = np.zeros((len(values), self.terms, self.groups, self.size))
        matrix[:, :, self.links.groups.codes, self.links.effects] = values
        return matrix.reshape(len(values), -1, self.size)

    def sparse(self, values: Array) -> Any:
        """One member's `[terms, links]` values as a SciPy matrix."""
        from scipy import sparse

        shape = self.terms * self.groups, self.size
        return sparse.csr_array((values.ravel(), *self.links.compressed(self.terms)), shape)

    def find(self, groups: Array, effects: Array) -> tuple[Array, Array]:
        """The link of each pair, and whether it has one."""
        links = self.links
        if effects is links.effects:
            return np.arange(len(effects)), np.ones(len(effects), bool)
        keys = links.groups.codes * self.size + links.effects
        wanted = groups * self.size + effects
        found = np.searchsorted(keys, wanted) % len(keys)
        return found, keys[found] == wanted

    @cached_property
    def _pull_matrices(self) -> Any:
        return self._dense(self.pull) if self.is_dense else list(map(self.sparse, self.pull))

    def _apply(self, vectors: Array, transpose: bool) -> Array:
        matrices = self._pull_matrices
        if self.is_dense:
            return vectors @ (matrices if transpose else matrices.mT)
        batch = range(max(len(matrices), len(vectors)))
        pairs = ((matrices[k % len(matrices)], vectors[k % len(vectors)]) for k in batch)
        return np.array([((m.T if transpose else m) @ v.T).T for m, v in pairs])

    def toward_crossed(self, vectors: Array) -> Array:
        """pullᵀ times `[K, terms, columns, G]`, as `[K, columns, crossed effects]`."""
        flat = vectors.swapaxes(1, 2).reshape(len(vectors), vectors.shape[2], -1)
        return self._apply(flat, transpose=True)

    def from_crossed(self, vectors: Array) -> Array:
        """pull times `[K, columns, crossed effects]`, as `[K, terms, columns, G]`."""
        flat = self._apply(vectors, transpose=False)
        return flat.reshape(*flat.shape[:2], self.terms, self.groups).swapaxes(1, 2)

    def subtract_from(self, schur: Array) -> None:
        """Takes CᵀM⁻¹C off the lower triangles of `[K, size, size]`."""
        if self.is_dense:
            schur -= self._dense(self.cross).mT @ self._pull_matrices
            return
        from partialpool.engine import kernels

        for matrix, cross, pull in zip(schur, self.cross, self.pull, strict=True):
            kernels.subtract_product(matrix, self.links, cross, pull)

    def sampled_product(self, inverse: Array, groups: Array, effects: Array) -> Array:
        """The `[K, terms, pairs]` entries of pull · inverse at the given groups and effects."""
        if self.is_dense:
            return self.from_crossed(inverse)[:, :, effects, groups]
        from partialpool.engine import kernels

        return np.array(
            [
                kernels.sampled_product(matrix, self.links, pull, groups, effects)
                for matrix, pull in zip(inverse, self.pull, strict=True)
            ]
        )
