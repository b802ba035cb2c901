"""What each group's own rows led the model to expect, in a form that a saved fit can keep."""

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen


@frozen
class CaseMix:
    """For one factor. results/relative.py defines ℓ and s. Groups are on the last axis."""

    observed: Array  # NaN where a group has no trials or exposure
    expected: Array
    sizes: Array  # what both are per unit of: rows, trials or exposure
    noise: Array | None  # the variance of `observed` in an average group; None if it is normal
    fixed: Array | None  # [p, G]: how ℓ follows the standard coefficients, if it does
    terms: list[Array]  # [q, G] for the factor, and then for each one that it is nested in
    offset: Array
    shifts: Array | None  # [knots, G]: s, if it is not 0
