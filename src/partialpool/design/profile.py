"""What the data's rows are like, in a bounded form that a saved fit can keep.

A column is a product of pieces. Those that are constant in a group belong to the group, and the
product of the rest belongs to the row. A profile is a small weighted set of made-up rows, whose
products have the real rows' means and, with `leftover`, their covariance.

Under a log link a few extreme rows can carry an average. There each row is first weighted by the
population's rate in it, which `absorbed` records, so that only a group's departure is approximated.
"""

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.formula.coding import Piece

Product = tuple[Piece, ...]


@frozen
class Profile:
    products: tuple[Product, ...]  # the first is the empty product, which is 1
    means: Array  # [products + 1]: the offset is last
    values: Array  # [products + 1, made-up rows]
    weights: Array  # they sum to one
    leftover: Array  # [products + 1, products + 1]: the covariance that `values` lack
    absorbed: Array  # [products + 1]: the coefficients that the weights already hold
