"""A value of a zero-inflated model includes its extra zeros, and the doubt about how many they are.

The family's mean has the average row's chance π of an extra zero, so a value with other chances has
log(1 − π) added on the link scale, less the average row's. The posterior holds the family's own
parameters at their estimates. They move a value through π and through β, and that is its `doubt`.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.new_rows import NewRows
from partialpool.design.place import Place, RowValue
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.query import Query
from partialpool.results.outcomes import own_and_beta, slopes_of
from partialpool.results.units import Units


@frozen
class Counted:
    """For n values: the share that is not extra zeros, and its log's slopes in the coefficients."""

    share: Array
    slopes: Array  # [terms, n]

    @classmethod
    def over(cls, fitted: Fitted, columns: Array, weights: Array | float = 1.0) -> "Counted":
        """Each value averages over some rows: the columns are `[terms, rows, n]`."""
        flat = fitted.family.for_rows(columns.reshape(len(columns), -1)).counted_share
        each = np.broadcast_to(flat, columns[0].size).reshape(columns.shape[1:])
        share = (weights * each).sum(axis=0)
        return cls(share, -(columns * (weights * each * (1 - each))).sum(axis=1) / share)

    @classmethod
    def joined(cls, parts: list["Counted"]) -> "Counted":
        return cls(np.hstack([p.share for p in parts]), np.hstack([p.slopes for p in parts]))

    def included(self, fitted: Fitted, query: Query, units: Units) -> tuple[Query, Units]:
        count = len(fitted.family.parameters)
        along_own = slopes_of(fitted, lambda family, _: family.zero_coefficients)[1][:, :count]
        covariance, slopes = own_and_beta(fitted)[1], along_own.T @ self.slopes
        of_own, with_value = covariance[:count, :count], covariance[:count, count:] @ query.fixed
        variance = (slopes * (of_own @ slopes + 2 * with_value)).sum(axis=0)
        if not fitted.design.relation:  # whose posterior does let them move β
            variance += (with_value * np.linalg.solve(of_own, with_value)).sum(axis=0)
        doubt = np.sqrt(variance.clip(0))
        offset = query.offset + np.log(self.share / fitted.family.counted_share)
        return replace(query, offset=offset), replace(units, doubt=doubt)


def zero_columns_at(place: Place, row_value: RowValue, groups: slice = slice(None)) -> Array:
    """`[terms, rows, groups]`, where `row_value` gives one number or a `[rows, 1]` column."""
    ones = np.ones((1, place.size))
    lines = [ones[:, groups]]
    for column in place.design.zero_columns[1:]:
        product = place.row_product(column)
        held = (ones * place.group_value(column))[:, groups]
        lines.append(held * row_value(product) if product else held)
    return np.array(np.broadcast_arrays(*lines))


def at_one_row(
    fitted: Fitted, place: Place, row_value: RowValue, units: Units
) -> tuple[Query, Units]:
    query = place.query(row_value)
    if not fitted.family.has_extra_zeros or place.changed:
        return query, units
    return Counted.over(fitted, zero_columns_at(place, row_value)).included(fitted, query, units)


def of_new_rows(fitted: Fitted, rows: NewRows) -> tuple[Query, Units]:
    """The query and the units that give the rows' expected values, in any model."""
    query, units = rows.query, Units.of(fitted.design)
    if not fitted.family.has_extra_zeros:
        return query, units
    columns = np.ones((1, len(query))) if rows.covariates is None else rows.covariates
    return Counted.over(fitted, columns[:, None]).included(fitted, query, units)
