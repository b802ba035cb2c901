"""Terms to design columns, under formulaic's names.

Each column is a product of pieces: a numeric part, one column of a basis, one level's indicator, or
one contrast. Keeping that structure lets one design serve rows, sums and questions about groups.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.labels import Labels
from partialpool.design.formula.contrasts import Contrast
from partialpool.design.formula.evaluate import Values
from partialpool.design.formula.parse import Term

Index = int | Contrast | None  # which of a part's levels, columns or contrasts
Piece = tuple[str, Index]  # with the part's name


@dataclass(frozen=True)
class Column:
    name: str
    pieces: tuple[Piece, ...]

    @property
    def parts(self) -> set[str]:
        return {name for name, _ in self.pieces}


def piece_values(values: Values, index: Index) -> Array:
    """A category can also be given as the share of each level."""
    if isinstance(index, Contrast):
        if isinstance(values, Labels):
            return index.codes(len(values.levels))[values.codes]
        return index.codes(len(values)) @ values
    if isinstance(values, Labels):
        return values.codes == index
    return values if index is None else values[index]


def column_values(
    column: Column, parts: Mapping[str, Values], products: Mapping[frozenset[str], Array]
) -> Array | float:
    """`products` gives products of numeric parts that must not be formed from the parts."""
    numeric = frozenset(name for name, index in column.pieces if index is None)
    pieces, value = column.pieces, products.get(numeric)
    if value is not None:
        pieces = tuple(piece for piece in pieces if piece[0] not in numeric)
    for name, index in pieces:
        piece = piece_values(parts[name], index)
        value = piece if value is None else np.multiply(value, piece, dtype=float)
    return 1.0 if value is None else value


def code_terms(
    terms: Sequence[Term], parts: Mapping[str, Values], schemes: Mapping[str, str]
) -> list[Column]:
    """A category is coded by its contrasts wherever earlier terms already span its mean."""
    spanned: set[frozenset[str]] = set()
    columns = []
    for term in terms:
        for coding in _codings([part.name for part in term], parts, spanned):
            made: list[tuple[str, tuple[Piece, ...]]] = [("", ())]
            for name, is_reduced in coding.items():  # the first part varies fastest
                choices = _choices(name, parts[name], schemes.get(name) if is_reduced else None)
                made = [
                    (f"{start}:{label}", (*pieces, piece))
                    for label, piece in choices
                    for start, pieces in made
                ]
            columns += [Column(label[1:] or "Intercept", pieces) for label, pieces in made]
    return columns


def _codings(
    names: list[str], parts: Mapping[str, Values], spanned: set[frozenset[str]]
) -> list[dict[str, bool]]:
    """What a term adds to `spanned`: each product's parts, and whether each drops a level."""
    categories = [name for name in names if isinstance(parts[name], Labels)]
    numeric = frozenset(names).difference(categories)
    fresh = []
    for size in range(len(categories) + 1):
        for subset in combinations(categories, size):
            if (span := numeric.union(subset)) not in spanned:
                spanned.add(span)
                fresh.append(dict.fromkeys(subset, True))
    return [
        {name: coding.get(name, False) for name in names if name in numeric or name in coding}
        for coding in _merged(fresh)
    ]


def count_columns(terms: Sequence[Term], parts: Mapping[str, Values]) -> float:
    """An upper bound, found without making them."""
    widths = {name: len(_indices(values)) for name, values in parts.items()}
    return sum(math.prod(float(widths[part.name]) for part in term) for term in terms)


def _merged(codings: list[dict[str, bool]]) -> list[dict[str, bool]]:
    """A coding, and the same with one more reduced category, merge into one with it in full."""
    for short, long in combinations(codings, 2):
        extra = [name for name in long if name not in short]
        if len(extra) == 1 and long == {**short, extra[0]: True}:
            rest = [coding for coding in codings if coding is not short and coding is not long]
            return _merged(sorted([*rest, {**long, extra[0]: False}], key=len))
    return codings


def _indices(values: Values) -> Sequence[int | None]:
    if isinstance(values, Labels):
        return range(len(values.levels))
    return [None] if values.ndim == 1 else range(len(values))


def _choices(name: str, values: Values, scheme: str | None) -> list[tuple[str, Piece]]:
    """Without a scheme, a category has a column for every level."""
    if isinstance(values, Labels):
        levels = list(enumerate(values.levels))
        if scheme is None:
            return [(f"{name}[{level}]", (name, i)) for i, level in levels]
        if scheme == "treatment":
            return [(f"{name}[T.{level}]", (name, i)) for i, level in levels[1:]]
        contrasts = [Contrast(scheme, column) for column in range(len(levels) - 1)]
        return [(f"{name}[{one.label(values.texts)}]", (name, one)) for one in contrasts]
    return [(name if i is None else f"{name}[{i + 1}]", (name, i)) for i in _indices(values)]
