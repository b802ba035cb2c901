"""Arithmetic on design columns that the fixed and the random part share."""

from collections.abc import Sequence

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.design.formula.coding import Column, column_values
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec
from partialpool.engine.grouping import Grouping


def design_matrix(columns: Sequence[Column], seen: Observations, spare: int = 0) -> Array:
    matrix = np.empty((len(columns) + spare, len(seen.response)))

    def fill(line: int) -> None:
        matrix[line] = column_values(columns[line], seen.parts, seen.products)

    work.side_by_side(fill, range(len(columns)), matrix.shape[1] > work.THREADED_ROWS)
    return matrix


def weighted_mean(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return values.sum(axis=-1, dtype=float) / values.shape[-1]
    return values @ weights / weights.sum()


def within(groups: Grouping, values: Array, seen: Observations) -> tuple[Array, Array]:
    deviations, means = groups.centre(values, seen.precision)
    if seen.stands_for is not None:  # sums leave rounding error where rows had no spread
        deviations *= abs(deviations) > 1e-14 * abs(means).max(axis=1, keepdims=True)
    return deviations, means


def scale_count(spec: Spec, seen: Observations) -> int:
    """What columns' sums of squares are scaled to. A count model's intercept must stay 1."""
    return seen.count if spec.family.is_linear else len(seen.response)
