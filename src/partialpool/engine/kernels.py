"""Compiled loops for large crossed models. Importing this module imports Numba.

The two dense loops take their work in the order of the crossed effects, so that one row of the
dense matrix stays in cache, and so that threads never write to the same row.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import Links

_WORTH_THREADS = 100_000  # links


def _compiled(function: Any) -> Any:
    """Kept on disk for later processes, if Numba finds a folder that it can write."""
    compiled = numba.njit(nogil=True, fastmath=True)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


@_compiled
def selected_inverse(
    starts: Array, rows: Array, lower: Array, pivots: Array
) -> tuple[Array, Array]:
    """(LDLᵀ)⁻¹ on its diagonal and on L's pattern, by Takahashi's recurrence.

    L is in compressed columns, without its unit diagonal.
    """
    diagonal, inverse = 1 / pivots, np.zeros(len(lower))
    factor, sums = np.zeros(len(pivots)), np.zeros(len(pivots))  # of one column, spread out
    for column in range(len(pivots) - 1, -1, -1):
        entries = range(starts[column], starts[column + 1])
        for entry in entries:
            factor[rows[entry]], sums[rows[entry]] = lower[entry], 0.0
        for entry in entries:
            row, value = rows[entry], lower[entry]
            total = diagonal[row] * value
            for other in range(starts[row], starts[row + 1]):
                below = np.uint64(rows[other])
                total += inverse[other] * factor[below]
                sums[below] += inverse[other] * value
            sums[row] += total
        for entry in entries:
            inverse[entry], factor[rows[entry]] = -sums[rows[entry]], 0.0
            diagonal[column] -= lower[entry] * inverse[entry]
    return diagonal, inverse


@_compiled
def _subtract(
    schur: Array, order: Array, groups: Array, effects: Array, bounds: Array, cross: Array,
    pull: Array,
) -> None:  # fmt: skip
    for link in order:
        row, start = np.uint64(effects[link]), bounds[groups[link]]
        for term in range(len(cross)):
            value = cross[term, link]
            for other in range(np.uint64(start), np.uint64(link + 1)):
                schur[row, effects[other]] -= value * pull[term, other]


@_compiled
def _sample(
    found: Array, order: Array, groups: Array, wanted: Array, inverse: Array, effects: Array,
    bounds: Array, pull: Array,
) -> None:  # fmt: skip
    for pair in order:
        row, group = np.uint64(wanted[pair]), groups[pair]
        for term in range(len(pull)):
            total = 0.0
            for link in range(np.uint64(bounds[group]), np.uint64(bounds[group + 1])):
                total += pull[term, link] * inverse[row, effects[link]]
            found[term, pair] = total


def _in_parts(task: Callable[[Array], None], order: Array, effects: Array) -> None:
    if len(order) < _WORTH_THREADS:
        return task(order)
    cuts = np.searchsorted(
        effects, effects[order[:: len(order) // (8 * work.thread_count())]], sorter=order
    )
    work.side_by_side(task, np.split(order, cuts))
    return None


def subtract_product(schur: Array, links: Links, cross: Array, pull: Array) -> None:
    """Takes crossᵀ · pull off the lower triangle of `schur`."""
    arrays = links.groups.codes, links.narrow, links.bounds, cross.copy(), pull.copy()
    _in_parts(lambda part: _subtract(schur, part, *arrays), links.by_effect, links.effects)


def sampled_product(
    inverse: Array, links: Links, pull: Array, groups: Array, effects: Array
) -> Array:
    """The `[terms, pairs]` entries of pull · inverse at the given groups and effects."""
    found = np.empty((len(pull), len(groups)))
    order = links.by_effect if effects is links.effects else Grouping(effects, len(inverse)).order
    arrays = groups.copy(), effects.copy(), inverse, links.narrow, links.bounds, pull.copy()
    _in_parts(lambda part: _sample(found, part, *arrays), order, effects)
    return found


@_compiled
def mirror(matrix: Array) -> None:
    """Copies the lower triangle to the upper one, a tile at a time."""
    size = len(matrix)
    for top in range(0, size, 32):
        for left in range(0, top + 1, 32):
            for i in range(top, min(top + 32, size)):
                for j in range(left, min(left + 32, i)):
                    matrix[j, i] = matrix[i, j]


@_compiled
def _multiply(
    found: Array,
    first: int,
    last: int,
    bounds: Array,
    columns: Array,
    values: Array,
    vectors: Array,
) -> None:
    for row in range(first, last):
        total, start, end = found[row], bounds[row], bounds[row + 1]
        fours = start + (end - start) % 4
        for at in range(start, fours):
            value, line = values[at], vectors[columns[at]]
            for i in range(len(total)):
                total[i] += value * line[i]
        # Starting the short loop below is most of its cost, so four entries share it.
        for at in range(fours, end, 4):
            a, b, c, d = values[at], values[at + 1], values[at + 2], values[at + 3]
            p, q = vectors[columns[at]], vectors[columns[at + 1]]
            r, s = vectors[columns[at + 2]], vectors[columns[at + 3]]
            for i in range(len(total)):
                total[i] += a * p[i] + b * q[i] + c * r[i] + d * s[i]


def sparse_times(matrix: Any, vectors: Array) -> Array:
    """A CSR matrix times `[size, columns]`, on several threads, which SciPy does not use."""
    found = np.zeros((matrix.shape[0], vectors.shape[1]))
    threads = work.thread_count()
    cuts = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, threads + 1))
    arrays = matrix.indptr, matrix.indices, matrix.data, np.ascontiguousarray(vectors)
    work.side_by_side(lambda rows: _multiply(found, *rows, *arrays), list(pairwise(cuts)))
    return found


@_compiled
def paired_means(left: Array, rows: Array, right: Array, columns: Array) -> Array:
    """The mean of left[row] * right[column], for each pair."""
    found = np.empty(len(rows))
    for pair in range(len(rows)):
        first, second, total = left[rows[pair]], right[columns[pair]], 0.0
        for i in range(len(first)):
            total += first[i] * second[i]
        found[pair] = total / len(first)
    return found


@_compiled
def advance(solution: Array, left: Array, direction: Array, moved: Array, lengths: Array) -> Array:
    """One step of conjugate gradients in place. Gives each column's new squared residual."""
    squares = np.zeros(len(lengths))
    for row in range(len(left)):
        for i in range(len(lengths)):
            solution[row, i] += lengths[i] * direction[row, i]
            left[row, i] -= lengths[i] * moved[row, i]
            squares[i] += left[row, i] ** 2
    return squares
