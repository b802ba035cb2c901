"""The crossed block S where it is too wide to factor: conjugate gradients and random probes.

With D the diagonal of S, work with A = D^−½ S D^−½ = I − N. Solves converge to rounding error.
What needs the whole matrix is estimated from seeded ±1 probes z, with all that is known exactly
taken out first:

    log|S|    = log|D| + E[zᵀ(log A + N)z]     by Lanczos quadrature; tr N = 0
    A⁻¹       = I + E[(A⁻¹z − z) zᵀ]
    diag A⁻¹  = 1 + E[(A⁻¹z − z) ∘ Nz]         which is far less noisy

Draws apply a Chebyshev approximation of A^−½ to white noise.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.engine import kernels
from partialpool.engine.coupling import Coupling

PROBES = 24
_MOST_STEPS = 5000


class _System:
    """One member of the batch. Vectors are `[size, columns]`."""

    def __init__(
        self, lower: Any, couplings: list[tuple[Coupling, Array, Array]], most_steps: int
    ) -> None:
        size, self._most_steps = lower.shape[0], most_steps
        whole = lower + lower.T + sparse.diags_array(1 - lower.diagonal())
        diagonal = whole.diagonal()
        for coupling, cross, pull in couplings:
            diagonal = diagonal - np.bincount(
                coupling.links.effects, (cross * pull).sum(axis=0), size
            )
        self.scale = diagonal**-0.5
        self._whole = sparse.csr_array(whole * self.scale[:, None] * self.scale)
        self._pairs = [
            (
                c.sparse(cross * self.scale[c.links.effects]).T.tocsr(),
                c.sparse(pull * self.scale[c.links.effects]),
            )
            for c, cross, pull in couplings
        ]

    def times(self, vectors: Array) -> Array:
        product = self._whole @ vectors
        for cross, pull in self._pairs:
            product -= kernels.sparse_times(cross, kernels.sparse_times(pull, vectors))
        return np.asarray(product)

    def solve(self, targets: Array, tolerance: float) -> tuple[Array, Array, Array]:
        """A⁻¹ times the targets, and each step's length and turn, which are the Lanczos
        coefficients.
        """
        left = np.array(targets, order="C")
        solution = np.zeros_like(left)
        direction = left.copy()
        lengths = []
        turns = []
        squares = first = np.einsum("nc,nc->c", left, left)
        for _ in range(self._most_steps):
            moved = self.times(direction)
            length = squares / np.maximum(np.einsum("nc,nc->c", direction, moved), 1e-300)
            fresh = kernels.advance(solution, left, direction, moved, length)
            turn, squares = fresh / np.maximum(squares, 1e-300), fresh
            lengths.append(length)
            turns.append(turn)
            if (squares <= tolerance**2 * first).all():
                return solution, np.array(lengths), np.array(turns)
            direction *= turn
            direction += left
        raise PartialPoolError(
            "The iterative solver did not converge: the crossed groups are too weakly connected."
        )

    @cached_property
    def probes(self) -> Array:
        return np.random.default_rng(0).integers(2, size=(len(self.scale), PROBES)) * 2.0 - 1

    @cached_property
    def probed(self) -> tuple[Array, Array, Array]:
        """A⁻¹z − z, each probe's estimate of log|A|, and the ends of the spectrum."""
        solution, lengths, turns = self.solve(self.probes, 1e-4)
        diagonals = 1 / lengths
        diagonals[1:] += (turns / lengths)[:-1]
        estimates, spectrum = [], []
        for diagonal, beside in zip(diagonals.T, (np.sqrt(turns) / lengths)[:-1].T, strict=True):
            values, axes = linalg.eigh_tridiagonal(diagonal, beside)
            estimates.append(len(self.scale) * axes[0] ** 2 @ (np.log(values) + 1 - values))
            spectrum += [values[0], values[-1]]
        return solution - self.probes, np.array(estimates), np.array([min(spectrum), max(spectrum)])

    @cached_property
    def diagonal_terms(self) -> Array:
        """Each probe's estimate of diag A⁻¹."""
        return 1 + self.probed[0] * (self.probes - self.times(self.probes))

    def entries(self, rows: Array, columns: Array) -> Array:
        found = self.diagonal_terms.mean(axis=1)[rows]
        apart = np.flatnonzero(rows != columns)
        found[apart] = kernels.paired_means(
            self.probed[0], rows[apart], self.probes, columns[apart]
        )
        return found * self.scale[rows] * self.scale[columns]

    def pulled(self, coupling: Coupling, pull: Array, groups: Array, effects: Array) -> Array:
        noisy = kernels.sparse_times(coupling.sparse(pull), self.probed[0] * self.scale[:, None])
        parts = noisy.reshape(len(pull), -1, PROBES)
        found = np.array(
            [kernels.paired_means(part, groups, self.probes, effects) for part in parts]
        )
        link, is_link = coupling.find(groups, effects)
        scale = self.scale.take(effects)
        return (found + pull.take(link, axis=1) * is_link * scale) * scale

    def draw(self, normal: Array) -> Array:
        low, high = self.probed[2] * [0.5, 1.1]
        degree = int(4 * np.sqrt(high / low)) + 4
        series = np.polynomial.Chebyshev.interpolate(lambda x: x**-0.5, degree, [low, high]).coef
        before, now = np.zeros_like(normal), normal
        total = series[0] * normal
        for order, coefficient in enumerate(series[1:]):
            mapped = (2 * self.times(now) - (high + low) * now) / (high - low)
            before, now = now, (2 * mapped - before if order else mapped)
            total += coefficient * now
        return total * self.scale[:, None]


class IterativeBlock:
    def __init__(
        self,
        size: int,
        rows: Array,
        columns: Array,
        values: Array,
        couplings: list[Coupling],
        step_limit: int | None,
    ) -> None:
        self._tolerance = 1e-9 if step_limit is None else 1e-6  # a scout only finds a start
        self._systems = [
            _System(
                sparse.csr_array((entries, (rows, columns)), (size, size)),
                [(c, c.cross[k], c.pull[k]) for c in couplings],
                _MOST_STEPS if step_limit is None else step_limit,
            )
            for k, entries in enumerate(values)
        ]

    @cached_property
    def logdet(self) -> Array:
        return np.array([s.probed[1].mean() - 2 * np.log(s.scale).sum() for s in self._systems])

    def errors(self) -> tuple[float, float]:
        """The log-likelihood's error, and the relative error of a typical crossed effect's SD."""
        system = self._systems[0]
        spreads = system.probed[1].std(ddof=1), np.median(system.diagonal_terms.std(axis=1, ddof=1))
        return spreads[0] / np.sqrt(PROBES) / 2, float(spreads[1]) / np.sqrt(PROBES) / 2

    def solve(self, vectors: Array) -> Array:
        work.report("solving")
        batch = range(max(len(self._systems), len(vectors)))
        pairs = ((self._systems[k % len(self._systems)], vectors[k % len(vectors)]) for k in batch)
        return np.array(
            [s.solve((v * s.scale).T, self._tolerance)[0].T * s.scale for s, v in pairs]
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.array(
            [s.draw(rng.standard_normal((len(s.scale), count))).T for s in self._systems]
        )

    def entries(self, rows: Array, columns: Array) -> Array:
        rows, columns = np.broadcast_arrays(rows, columns)
        return np.array(
            [s.entries(rows.ravel(), columns.ravel()).reshape(rows.shape) for s in self._systems]
        )

    def pulled(self, coupling: Coupling, groups: Array, effects: Array) -> Array:
        pairs = zip(self._systems, coupling.pull, strict=True)
        return np.array([system.pulled(coupling, pull, groups, effects) for system, pull in pairs])
