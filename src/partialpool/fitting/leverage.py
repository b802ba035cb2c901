"""Residuals and leverages of independent rows."""

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.engine.covariance import Loading
from partialpool.engine.layout import RowMap
from partialpool.engine.newton import chunks
from partialpool.engine.products import Rows, row_effects
from partialpool.engine.solution import Solution


def residuals_of(solution: Solution, rowmap: RowMap, rows: Rows) -> Array:
    """y − Xβ − Zb, for one solution."""
    return (
        solution.contrast[0] @ rows.columns[0]
        - row_effects(rowmap, rows.terms, solution.effects)[0]
    )


def fitted_variances(solution: Solution, rowmap: RowMap, rows: Rows) -> Array:
    """The variance of each row's xᵀβ + zᵀb, over σ². Times the row's weight it is its leverage."""
    variances = np.empty(rows.columns.shape[2])

    def fill(part: slice) -> None:
        pairs = enumerate(zip(rowmap.factors, rows.terms, strict=True))
        loadings = [Loading(f, grouping.codes[part], z[:, :, part]) for f, (grouping, z) in pairs]
        slopes = solution.predicted(rows.columns[0, :-1, part], loadings)[1][0]
        shared = np.einsum("pn,pn->n", solution.beta_covariance[0] @ slopes, slopes)
        variances[part] = solution.covariance.variance(loadings)[0] + shared

    is_long = len(variances) > work.THREADED_ROWS and not rowmap.layout.crossed
    work.side_by_side(fill, chunks(len(variances), rows.columns.shape[1]), is_long)
    return variances
