"""Sparse symmetric matrices that differ only in their diagonals, factored by SuperLU as LDLᵀ.

The order of elimination is chosen once. A batch is factored as one block-diagonal matrix.
"""

from typing import Any

import numpy as np

from partialpool.base.arrays import Array

_INVERTED_UP_TO = 300  # rows; up to here the whole inverse costs less than importing Numba


def _factor(matrix: Any, ordering: str) -> Any:
    from scipy.sparse.linalg import splu

    options = {"SymmetricMode": True, "Equil": False}
    return splu(matrix, ordering, diag_pivot_thresh=0, relax=1, panel_size=2, options=options)


class SparsePattern:
    def __init__(self, matrix: Any) -> None:
        """`matrix` is positive semi-definite."""
        from scipy.sparse import eye_array

        self.size = matrix.shape[0]
        filled = (matrix + eye_array(self.size)).tocsc()
        self.position = _factor(filled, "MMD_AT_PLUS_A").perm_c.astype(np.intp)
        self.order = np.argsort(self.position)
        self._matrix = filled[self.order][:, self.order].tocsc()
        self._matrix.sort_indices()
        columns = np.arange(self.size).repeat(np.diff(self._matrix.indptr))
        self._diagonal = np.flatnonzero(self._matrix.indices == columns)
        self._matrix.data[self._diagonal] -= 1

    def factored(self, diagonals: Array) -> "Factored":
        """The matrix plus each of `[K, size]` diagonals."""
        from scipy.sparse import csc_array

        one, blocks = self._matrix, np.arange(len(diagonals), dtype=np.int32)[:, None]
        entries = np.tile(one.data, (len(blocks), 1))
        entries[:, self._diagonal] += diagonals.take(self.order, axis=1)
        rows = (one.indices + self.size * blocks).astype(np.int32)
        starts = np.append(one.indptr[:-1] + one.nnz * blocks, entries.size).astype(np.int32)
        whole = csc_array((entries.ravel(), rows.ravel(), starts), (diagonals.size,) * 2)
        return Factored(self, _factor(whole, "NATURAL"), len(blocks))


class Factored:
    def __init__(self, pattern: SparsePattern, factors: Any, count: int) -> None:
        self._pattern, self._factors, self.count = pattern, factors, count
        self._pivots = factors.U.diagonal()
        self.log_determinant: Array = np.log(self._by_row(self._pivots)).sum(axis=1)

    def _by_row(self, by_pivot: Array) -> Array:
        blocks = by_pivot[self._factors.perm_c].reshape(self.count, -1)
        return blocks.take(self._pattern.position, axis=1)

    def solve(self, lines: Array) -> Array:
        """For `[K, r, size]` lines."""
        count, width, size = lines.shape
        sides = lines.take(self._pattern.order, axis=2).transpose(1, 0, 2).reshape(width, -1)
        found = self._factors.solve(sides.T).T.reshape(width, count, size).transpose(1, 0, 2)
        return np.asarray(found.take(self._pattern.position, axis=2))

    def inverse_diagonal(self) -> Array:
        if self._pattern.size <= _INVERTED_UP_TO:
            return np.diagonal(self._whole_inverse(), axis1=1, axis2=2)
        return self._by_row(self._selected_inverse()[0])

    def inverse_at(self, pairs: Array) -> Array:
        """For `[2, m]` places off the diagonal, where the matrix itself has entries."""
        if self._pattern.size <= _INVERTED_UP_TO:
            return self._whole_inverse()[:, pairs[0], pairs[1]]
        ends = self._by_row(np.arange(len(self._pivots)))[:, pairs]
        found = self._selected_inverse()[1][ends.max(axis=1).ravel(), ends.min(axis=1).ravel()]
        return np.asarray(found).reshape(self.count, -1)

    def _whole_inverse(self) -> Array:
        size = self._pattern.size
        return self.solve(np.broadcast_to(np.eye(size), (self.count, size, size)))

    def _selected_inverse(self) -> tuple[Array, Any]:
        """In the order of the pivots: the diagonal, and the entries on L's pattern."""
        from scipy.sparse import tril

        from partialpool.engine.kernels import selected_inverse

        lower = tril(self._factors.L, -1, "csc")
        diagonal, lower.data = selected_inverse(
            lower.indptr, lower.indices, lower.data, self._pivots
        )
        return diagonal, lower
