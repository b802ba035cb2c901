"""Where a question about each group stands: the parts that it holds, and those left to the rows."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.base.frozen import frozen
from partialpool.design.design import Design
from partialpool.design.formula.coding import Column, Index, Piece, piece_values
from partialpool.design.formula.contrasts import Contrast
from partialpool.design.formula.evaluate import Values
from partialpool.design.profile import Product
from partialpool.design.queries import make_query, parts_at
from partialpool.posterior.query import Query

RowValue = Callable[[Product], Array | float]  # for every group, or for each


def product_of(pieces: Iterable[Piece]) -> Product:
    return tuple(sorted(pieces, key=lambda piece: piece[0]))


@frozen
class Place:
    design: Design
    factor: int
    held: dict[str, Values]  # a value for each group, or one for all
    changed: dict[str, Index]  # the pieces along which it is a slope or a difference

    @classmethod
    def of(
        cls, design: Design, factor: int, term: int | None, at: Mapping[str, Any] | None = None
    ) -> "Place":
        """Without a term, it is the response's own value."""
        own = design.factors[factor]
        held = {**own.constants, **(_chosen_parts(design, at) if at else {})}
        changed = {}
        pieces = () if term is None else own.columns[term].pieces
        for name, index in pieces:
            at_first_level = tuple((n, 0 if n == name else i) for n, i in pieces)
            if name in design.levels and any(c.pieces == at_first_level for c in own.columns):
                held[name] = replace(design.levels[name], codes=np.array([index]))
            else:
                changed[name] = index
        return cls(design, factor, held, changed)

    @property
    def size(self) -> int:
        return self.design.factors[self.factor].size

    @cached_property
    def lineage(self) -> dict[int, Array]:
        """Each group's place in its own factor, and in those that it is nested in."""
        parents = self.design.ancestors(self.factor)
        return {self.factor: np.arange(self.size)} | {f: g.codes for f, g in parents.items()}

    def involved(self, columns: Iterable[Column]) -> list[Column]:
        """A slope or a difference rests only on the columns that change along it."""
        return [column for column in columns if self.changed.keys() <= column.parts]

    @cached_property
    def columns(self) -> list[Column]:
        """The fixed and random columns that the question rests on."""
        random = [column for f in self.lineage for column in self.design.factors[f].columns]
        zeros = () if self.changed else self.design.zero_columns
        return self.involved([*self.design.columns, *random, *zeros])

    @cached_property
    def row_products(self) -> list[Product]:
        return list(dict.fromkeys(filter(None, map(self.row_product, self.columns))))

    def row_product(self, column: Column) -> Product:
        fixed = self.held.keys() | self.changed.keys()
        return product_of(piece for piece in column.pieces if piece[0] not in fixed)

    def group_value(self, column: Column) -> Array | float:
        """The product of the column's other pieces."""
        value: Array | float = 1.0
        for name, index in column.pieces:
            if name in self.changed:
                value = value * self._change(name, index)
            elif name in self.held:
                value = value * piece_values(self.held[name], index)
        return value

    def _change(self, name: str, index: Index) -> float:
        """How far a piece moves along the slope, the difference or the contrast."""
        along = self.changed[name]
        if name not in self.design.levels:
            return float(index == along)
        levels = np.arange(len(self.design.levels[name].levels))
        if isinstance(along, Contrast):
            return float(piece_values(along.measured(len(levels)), index))
        return float(piece_values(np.subtract(levels == along, levels == 0, dtype=float), index))

    def query(self, row_value: RowValue, offset: Array | float = 0.0) -> Query:
        def matrix(columns: tuple[Column, ...], spare: int = 0) -> Array:
            lines = np.zeros((len(columns) + spare, self.size))
            for line, column in zip(lines, columns, strict=False):
                if self.involved([column]):
                    product = self.row_product(column)
                    line[:] = self.group_value(column) * (row_value(product) if product else 1.0)
            return lines

        factors = self.design.factors
        random = [(f, groups, matrix(factors[f].columns)) for f, groups in self.lineage.items()]
        return make_query(self.design, matrix(self.design.columns, spare=1), random, offset)

    def at_zero(self, product: Product) -> float:
        """Numbers are 0 and categories are at their origin, as in a coefficient."""
        if any(name not in self.design.levels for name, _ in product):
            return 0.0
        return math.prod(float(piece_values(self._origin(name), index)) for name, index in product)

    def _origin(self, name: str) -> Array:
        """Each level's share: all to the first, or under other contrasts an equal one."""
        count = len(self.design.levels[name].levels)
        return np.full(count, 1 / count) if name in self.contrasted else np.eye(1, count)[0]

    @cached_property
    def contrasted(self) -> set[str]:
        """The categories that have no baseline."""
        schemes = self.design.spec.schemes
        return {name for name in self.design.levels if schemes[name] != "treatment"}

    def at_mean(self, product: Product) -> float:
        """The average row. A product that is not a column is the product of its pieces' means."""
        if product in self._column_means:
            return self._column_means[product]
        means = self.design.part_means
        return math.prod(float(piece_values(means[name], index)) for name, index in product)

    @property
    def knows_means(self) -> bool:
        """Whether `at_mean` is the true mean of every product."""
        return all(len(p) == 1 or p in self._column_means for p in self.row_products)

    @cached_property
    def _column_means(self) -> dict[Product, float]:
        pairs = zip(self.design.columns, self.design.column_means.tolist(), strict=True)
        return {product_of(column.pieces): mean for column, mean in pairs}


def _chosen_parts(design: Design, at: Mapping[str, Any]) -> dict[str, Values]:
    """Refuses a value that would be passed over, since the result would not stand at it."""
    parts = parts_at(design, at)
    unused = set(at)
    for part in design.spec.formula.predictors:
        needed = {name for name, _ in part.requests()}
        if part.name in parts:
            unused -= needed
        elif needed & at.keys():
            raise PartialPoolError(
                f"at= must also give {listing(sorted(needed - at.keys()))}, for {part.name}."
            )
    if unused:
        raise PartialPoolError(f"at= cannot set {listing(sorted(unused))}: it is only an offset.")
    return parts
