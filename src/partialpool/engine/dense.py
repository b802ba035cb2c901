"""The crossed block S = I + ΛᵀZᵀWZΛ − Σ CᵀM⁻¹C, factored exactly by dense Cholesky."""

from functools import cached_property

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.engine.coupling import Coupling

_BATCHED_UP_TO = 120  # beyond this, LAPACK's triangular routines beat NumPy's batched general ones


class DenseBlock:
    """Vectors are `[K, columns, size]`."""

    def __init__(
        self, size: int, rows: Array, columns: Array, values: Array, couplings: list[Coupling]
    ) -> None:
        """`values` is `[K, entries]`: the lower triangle of ΛᵀZᵀWZΛ."""
        schur: Array = np.zeros((len(values), size, size))
        schur[:, rows, columns] = values
        schur[:, np.arange(size), np.arange(size)] += 1
        for coupling in couplings:
            coupling.subtract_from(schur)
        self._is_small = size <= _BATCHED_UP_TO
        if self._is_small:
            schur = np.linalg.cholesky(schur)
        else:
            from scipy.linalg import lapack

            with work.threads_for(size**3):
                # LAPACK reads by columns: our lower triangle is its upper one.
                failures = [lapack.dpotrf(m.T, overwrite_a=True, clean=False)[1] for m in schur]
            if any(failures):
                raise np.linalg.LinAlgError("The crossed block is not positive definite.")
        self._lower = schur
        self.logdet: Array = 2 * np.log(np.diagonal(schur, axis1=1, axis2=2)).sum(axis=1)

    @cached_property
    def _inverse_lower(self) -> Array:
        return np.linalg.inv(self._lower)

    @cached_property
    def _inverse(self) -> Array:
        if self._is_small:
            return self._inverse_lower.mT @ self._inverse_lower
        from scipy.linalg import lapack

        from partialpool.engine import kernels

        inverse = self._lower.copy()
        with work.threads_for(inverse.shape[1] ** 3):
            for matrix in inverse:
                lapack.dpotri(matrix.T, overwrite_c=True)
                kernels.mirror(matrix)
        return inverse

    def solve(self, vectors: Array) -> Array:
        if self._is_small:
            # Not by the inverse, whose rounding error a large τ would magnify.
            return np.linalg.solve(self._lower @ self._lower.mT, vectors.mT).mT
        from scipy.linalg import lapack

        lower, batch = self._lower, range(max(len(self._lower), len(vectors)))
        pairs = ((lower[k % len(lower)], vectors[k % len(vectors)]) for k in batch)
        return np.array([lapack.dpotrs(matrix.T, vector.T)[0].T for matrix, vector in pairs])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal((len(self._lower), count, self._lower.shape[1]))
        if self._is_small:
            return normal @ self._inverse_lower
        from scipy.linalg import lapack

        pairs = zip(self._lower, normal, strict=True)
        return np.array([lapack.dtrtrs(matrix.T, vector.T)[0].T for matrix, vector in pairs])

    def entries(self, rows: Array, columns: Array) -> Array:
        return self._inverse[:, rows, columns]

    def pulled(self, coupling: Coupling, groups: Array, effects: Array) -> Array:
        return coupling.sampled_product(self._inverse, groups, effects)
