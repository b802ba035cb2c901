"""Arithmetic on one small matrix per group, laid out `[K, rows, columns, groups]`.

Loops run over the few rows; NumPy runs over the many groups.
"""

from functools import cache

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array

NO_SPREAD = 1e-11  # a pivot this small, against its diagonal, is rounding error
_CACHED = 130_000  # numbers
_COFACTORS = np.array([[1.0, -1.0], [-1.0, 1.0]])[..., None]
_ROUNDING = 1e-13  # in sums of products, as a share of them
_LOST = 1e-12  # a pivot, over its diagonal, below which keeping it errs more than leaving it out


def times(left: Array, right: Array) -> Array:
    """Each group's matrix product."""
    if left.shape[2] == 1:
        return left * right
    return np.einsum("kabg,kbcg->kacg", left, right)


def transposed(stack: Array) -> Array:
    return stack.swapaxes(1, 2)


def premultiplied(matrix: Array, stack: Array) -> Array:
    """One `[K, a, b]` matrix times every group's `[K, b, ...]`."""
    if matrix.shape[2] == 1:
        return matrix.reshape(matrix.shape[:2] + (1,) * (stack.ndim - 2)) * stack
    product = matrix @ stack.reshape(*stack.shape[:2], -1)
    return product.reshape(*product.shape[:2], *stack.shape[2:])


def sandwiched(left: Array, stack: Array, right: Array) -> Array:
    """leftᵀ · stack · right, for `[K, a, a]` and `[K, b, b]` matrices."""
    if stack.shape[1:3] == (1, 1):
        return (left * right)[..., None] * stack
    return right.mT[:, None] @ premultiplied(left.mT, stack)


def gram(left: Array, right: Array) -> Array:
    """left · rightᵀ for `[..., columns, rows]`, on all threads if it is large."""
    columns = left.shape[-2]
    if columns >= 30:
        with work.threads_for(left.size * right.shape[-2]):
            return left @ right.mT
    if columns < 8 and (columns % 4 or left.size < _CACHED):
        # BLAS would take longer to pack these than to multiply them.
        return np.matvec(right[..., None, :, :], left)
    return left @ right.mT


def inner(left: Array, right: Array) -> Array:
    """Σ over groups of leftᵀ · right, as `[K, columns, columns]`."""
    return gram(left, right).sum(axis=1)


def outer(left: Array, right: Array) -> Array:
    """Σ over groups of left · rightᵀ, as `[K, rows, rows]`."""
    return left.reshape(*left.shape[:2], -1) @ right.reshape(*right.shape[:2], -1).mT


def quadratic(left: Array, stack: Array, right: Array) -> Array:
    """leftᵀ · stack · right for one `[K, rows, groups]` vector per group."""
    return np.einsum("kag,kabg,kbg->kg", left, stack, right)


def plus_identity(stack: Array) -> Array:
    return stack + _identity(stack.shape[1])


@cache
def _identity(size: int) -> Array:
    return np.eye(size)[:, :, None]


def invert(stack: Array) -> tuple[Array, Array]:
    """Inverses of symmetric matrices by the sweep operator, and factors of their determinants."""
    size = stack.shape[1]
    if size == 1:
        return 1 / stack, stack[:, 0]
    if size == 2:
        determinant = stack[:, :1, 0] * stack[:, 1:, 1] - stack[:, :1, 1] ** 2
        inverse = stack[:, ::-1, ::-1] * _COFACTORS
        inverse /= determinant[:, None]
        return inverse, determinant
    swept = stack.copy()
    pivots = np.empty(swept[:, 0].shape)
    for j in range(size):
        row = swept[:, j]
        pivots[:, j] = pivot = row[:, j]
        reciprocal = 1 / pivot
        scaled = row * reciprocal[:, None]
        swept -= scaled[:, :, None] * row[:, None]
        scaled[:, j] = -reciprocal
        swept[:, j] = swept[:, :, j] = scaled
    return np.negative(swept, out=swept), pivots


def solve_where_known(stack: Array, targets: Array) -> Array:
    """Solves symmetric systems that may be singular, so that stack · result is the targets.

    A product with an inverse would lose that. Where a system is open, the result is arbitrary.
    """
    return _eliminated(stack, targets, _LOST, 0.0)


def invert_where_known(stack: Array, singular_below: float) -> Array:
    """A generalised inverse, without the pivots under `singular_below` of their diagonals."""
    identity = np.broadcast_to(_identity(stack.shape[1]), stack.shape)
    inverse = np.empty(stack.shape)
    for part in work.stretches(stack.shape[3]):
        inverse[..., part] = _eliminated(
            stack[..., part], identity[..., part], singular_below, _ROUNDING
        )
    return inverse


def _eliminated(stack: Array, targets: Array, singular_below: float, rounding: float) -> Array:
    """It also leaves out pivots within `rounding`, which each small pivot before them magnifies."""
    size, floor = stack.shape[1], np.asarray(singular_below)
    both = joined([stack, targets], axis=2)
    for j in range(size):
        pivot, diagonal = abs(both[:, j, j]), abs(stack[:, j, j])
        kept = pivot > floor * diagonal
        reciprocal = np.divide(1, both[:, j, j], out=np.zeros(pivot.shape), where=kept)
        row = both[:, j, j + 1 :]
        if j + 1 < size:
            floor = np.maximum(floor, rounding * diagonal * abs(reciprocal))
            below = row[:, : size - j - 1, None] * reciprocal[:, None, None]
            both[:, j + 1 :, j + 1 :] -= below * row[:, None]
        row *= reciprocal[:, None]
    found = both[:, :, size:]
    for j in reversed(range(1, size)):
        found[:, :j] -= both[:, :j, j, None] * found[:, j, None]
    return np.ascontiguousarray(found)


def joined(stacks: list[Array], axis: int = 1) -> Array:
    """Concatenation of arrays whose batch axes may be 1 or K."""
    if len(stacks) == 1:
        return stacks[0]
    batch = max(map(len, stacks))
    whole = [s if len(s) == batch else np.broadcast_to(s, (batch, *s.shape[1:])) for s in stacks]
    return np.concatenate(whole, axis)


def block_diagonal(matrices: list[Array]) -> Array:
    if len(matrices) == 1:
        return matrices[0]
    size = sum(matrix.shape[1] for matrix in matrices)
    whole, start = np.zeros((max(map(len, matrices)), size, size)), 0
    for matrix in matrices:
        block = slice(start, start + matrix.shape[1])
        whole[:, block, block], start = matrix, block.stop
    return whole


def selected(array: Array, index: Array | slice) -> Array:
    """Part of the batch, unless the array is the same throughout it."""
    return array if len(array) == 1 else array[index]
