"""Where each group's line lies: the span of its rows, and the point that the line turns about."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Sample
from partialpool.design.formula.coding import column_values
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.leverage import residuals_of
from partialpool.results.quantity import Quantity
from partialpool.results.rows import fitted_values, unexplained


@frozen
class Lines:
    """On the link scale."""

    x: Array  # of each row
    y: Array
    ends: Array  # [2, groups]: the least and the greatest x
    middle: Array  # each group's mean x, at which its lines have these levels
    own_level: Array
    pooled_level: Array
    across: str  # the names of x and y
    upward: str

    def own(self, slopes: Array) -> Array:
        """The `[2, groups]` heights at the ends."""
        return self.own_level + slopes * (self.ends - self.middle)

    def pooled(self, slopes: Array) -> Array:
        return self.pooled_level + slopes * (self.ends - self.middle)


def lines_of(fitted: Fitted, sample: Sample, slope: Quantity) -> Lines:
    groups, spec = sample.rowmap.factors[slope.factor], fitted.design.spec
    column = fitted.design.factors[slope.factor].columns[slope.term]
    x = np.asarray(column_values(column, sample.observations.parts, {}), float)
    y, pooled, weights = _on_link_scale(fitted, sample)
    middle, own_level, pooled_level = groups.centre(np.array([x, y, pooled]), weights)[1]
    ends = np.array([middle, middle])
    np.minimum.at(ends[0], groups.codes, x)
    np.maximum.at(ends[1], groups.codes, x)
    scale = "" if spec.family.is_linear else f" ({spec.family.link.name} scale)"
    upward = spec.response_name + scale
    return Lines(x, y, ends, middle, own_level, pooled_level, column.name, upward)


def _on_link_scale(fitted: Fitted, sample: Sample) -> tuple[Array, Array, Array | None]:
    """The response (for counts, the working one), the fitted values and the weights."""
    if fitted.design.spec.family.is_linear:
        return (
            sample.observations.response,
            fitted_values(fitted, sample),
            sample.observations.weights,
        )
    rows = fitted.independent_rows(sample)
    pooled = -unexplained(fitted, sample)
    assert rows.weights is not None
    return (
        pooled + residuals_of(fitted.point.solution, sample.rowmap, rows),
        pooled,
        rows.weights[0],
    )
