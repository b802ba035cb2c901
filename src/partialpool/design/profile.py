"""What the data's rows are like, in a bounded form that a saved fit can keep.

A column is a product of pieces. Those that are constant in a group belong to the group, and the
product of the rest belongs to the row. A profile is a small weighted set of made-up rows, whose
products have the real rows' means and, with `leftover`, their covariance.
"""

from dataclasses import dataclass

from partialpool.base.arrays import Array
from partialpool.formula.coding import Piece

Product = tuple[Piece, ...]


@dataclass(frozen=True, eq=False)
class Profile:
    products: tuple[Product, ...]  # the first is the empty product, which is 1
    values: Array  # [products + 1, made-up rows]: the offset is last
    weights: Array  # they sum to one
    leftover: Array  # [products + 1, products + 1]: the covariance that `values` lack
