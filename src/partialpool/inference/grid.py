"""The reference grid of marginal means, and the design's columns averaged over it.

Each column of the data is an axis. A category has all its levels. A number stands at its plain
mean, or at both values if it has only two. `at=` replaces any of these. The whole grid is never
formed: axes that no part or nest ties together are averaged separately, and the results multiplied.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, unknown
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels
from partialpool.data.memory_source import MemorySource
from partialpool.data.request import Request, Role
from partialpool.design.design import Design
from partialpool.design.formula.coding import Piece, piece_values
from partialpool.design.formula.evaluate import Values, evaluate
from partialpool.design.formula.expression import Part
from partialpool.design.imprint import Imprint
from partialpool.design.queries import known_levels

_MOST_CELLS = 2000
_MOST_POINTS = 5_000_000


class UnknownMean(PartialPoolError):
    """The fit has kept too little of its rows to place a column."""


@frozen
class Averages:
    """The fixed columns and the offset, for each cell of the table."""

    columns: Array  # [fixed columns, cells]
    offset: Array
    exists: Array  # false for a level of a nested category under a parent that lacks it
    zeros: Array | None = None  # the columns of the extra zeros' logit, unless it is constant


@frozen
class _Block:
    """The points of some axes that are tied together."""

    parts: dict[str, Values]
    weights: Array  # these sum to 1 within each combination of the axes that are not averaged
    combination: Array  # of each point
    of_cell: Array  # the combination of each cell of the table

    def mean(self, values: Array | float) -> Array:
        sums = np.bincount(self.combination, self.weights * values, self.of_cell.max() + 1)
        return sums[self.of_cell]

    def mean_product(self, pieces: Sequence[Piece]) -> Array | float:
        own = [piece_values(self.parts[name], i) for name, i in pieces if name in self.parts]
        return self.mean(np.prod(own, axis=0)) if own else 1.0


class Grid:
    def __init__(
        self, design: Design, imprint: Imprint, by: Sequence[str], at: Mapping[str, Any] | None
    ) -> None:
        formula = design.spec.formula
        self._design, self._imprint = design, imprint
        fixed = [part for term in (*formula.fixed, *formula.zeros) for part in term]
        self._parts = list(dict.fromkeys([*fixed, *formula.offsets]))
        self._axes = self._default_axes()
        self._set(at)
        self._by = [self._axis_named(name) for name in by]
        if len(set(self._by)) < len(by):
            raise PartialPoolError(f"A column is named twice among {listing(by)}.")
        given = {*self._by, *(at or {})}
        self._needs = {part: self._axes_of(part, given) for part in self._parts}
        shape = [len(self._axes[name]) for name in self._by]
        if math.prod(shape) > _MOST_CELLS:
            raise PartialPoolError(f"{listing(by)} can have at most {_MOST_CELLS:,} combinations.")
        self.size = math.prod(shape)
        self._cells = dict(zip(self._by, _combinations(shape), strict=True))
        self.keys = {
            typed: self._axes[name][self._cells[name]]
            for typed, name in zip(by, self._by, strict=True)
        }

    def averages(self, shifts: Mapping[str, float] | None = None) -> Averages:
        """`shifts` moves numeric axes."""
        design = self._design
        wanted = *design.columns, *design.zero_columns
        columns = np.ones((len(wanted), self.size))
        offset, exists = np.zeros(self.size), np.ones(self.size, bool)
        for axes in self._tied_axes():
            block = self._block(axes, shifts or {})
            for line, column in zip(columns, wanted, strict=True):
                line *= block.mean_product(column.pieces)
            for part in design.spec.formula.offsets:
                if part.name in block.parts:
                    offset += block.mean(np.asarray(block.parts[part.name]))
            exists &= block.mean(1.0) > 0
        columns, zeros = np.split(columns, [len(design.columns)])
        return Averages(columns, offset, exists, zeros if len(zeros) else None)

    def slopes(self, name: str) -> Averages:
        """The derivatives along a numeric column, by central differences."""
        users = [part for part in self._parts if name in columns_of(part)]
        numeric = [part for part in self._parts if part.name not in self._design.levels]
        if not users:
            choices = dict.fromkeys(n for part in numeric for n in columns_of(part))
            raise unknown("numeric fixed predictor", name, choices)
        if any(part not in numeric or (name, Role.CATEGORY) in part.requests() for part in users):
            raise PartialPoolError(f"{name!r} is a category in this model, so it has no slope.")
        if any(name not in self._needs[part] for part in users):
            raise _unknown_mean(name)
        if any(part in term for term in self._design.spec.formula.zeros for part in users):
            raise PartialPoolError(
                f"{name!r} also moves the extra zeros, so the mean has no one slope along it. Ask "
                "for marginal means at some of its values."
            )
        typical = 0.1 * abs(_numbers(self._axes[name])).max()
        step = 1e-4 * (self._imprint.spreads.get(name) or typical or 1.0)
        low, high = (self.averages({name: shift}) for shift in (-step, step))
        return Averages(
            (high.columns - low.columns) / (2 * step),
            (high.offset - low.offset) / (2 * step),
            high.exists,
        )

    def _default_axes(self) -> dict[str, Labels]:
        """One for every column that is known, and for every part that could be its own."""
        axes = {name: _axis_of(values) for name, values in self._imprint.values.items()}
        for part in self._parts:
            if (known := self._design.levels.get(part.name)) is not None:
                every = replace(known, codes=np.arange(len(known.levels)))
                axes[plain_category(self._design, part) or part.name] = every
        return axes

    def _set(self, at: Mapping[str, Any] | None) -> None:
        if not isinstance(at, Mapping | None):
            raise PartialPoolError(f"at must be a dict of column values, not {at!r}.")
        roles = dict(self._design.spec.predictor_requests())
        categories = {plain_category(self._design, part): part.name for part in self._parts}
        for name, given in (at or {}).items():
            if name not in roles:
                raise unknown("predictor", name, sorted(roles))
            values = given if np.ndim(given) else [given]
            if not len(values):
                raise PartialPoolError(f"at= has no values for {name!r}.")
            is_label = name in {*categories, *self._design.levels} or roles[name] is Role.CATEGORY
            request = name, Role.ID if is_label else Role.NUMBER
            column = MemorySource({name: values}).load([request]).columns[request]
            if isinstance(column, Labels) and column.codes.min() >= 0:
                if name in categories:
                    column = known_levels(self._design, categories[name], column)
                assert isinstance(column, Labels)
                self._axes[name] = replace(column, codes=np.unique(column.codes))
            elif not isinstance(column, Labels) and np.isfinite(column).all():
                self._axes[name] = _axis_of(list(dict.fromkeys(column.tolist())))
            else:
                raise PartialPoolError(f"at= has a missing value for {name!r}.")

    def _axis_named(self, name: str) -> str:
        columns = dict.fromkeys(n for part in self._parts for n in columns_of(part))
        for part in self._parts:
            axis = plain_category(self._design, part) or part.name
            if name == part.name and axis in self._axes:
                return axis
        if name not in columns:
            raise unknown("fixed category or number", name, columns)
        if name not in self._axes:
            raise _unknown_mean(name)
        return name

    def _axes_of(self, part: Part, given: set[str]) -> list[str]:
        """Its columns, or the part itself where it is averaged as a whole."""
        columns = columns_of(part)
        lacking = [name for name in columns if name not in self._axes]
        is_whole = part.is_categorical and not given.issuperset(columns)
        if part.name in self._axes and (part.name in self._by or is_whole or lacking):
            return [part.name]
        if lacking:
            raise _unknown_mean(lacking[0])
        return columns

    def _tied_axes(self) -> list[set[str]]:
        needs = {part.name: axes for part, axes in self._needs.items()}
        ties = [{name} for name in self._by] + [set(axes) for axes in needs.values()]
        ties += [{axis for name in nest for axis in needs[name]} for nest in self._imprint.nests]
        blocks: list[set[str]] = []
        for tie in ties:
            joined = tie.union(*(block for block in blocks if block & tie))
            blocks = [block for block in blocks if not block & tie] + [joined]
        return blocks

    def _block(self, tied: set[str], shifts: Mapping[str, float]) -> _Block:
        names = sorted(tied)
        shape = [len(self._axes[name]) for name in names]
        if math.prod(shape) > _MOST_POINTS:
            raise PartialPoolError(f"{listing(names)} make a grid of over {_MOST_POINTS:,} points.")
        points = dict(zip(names, _combinations(shape), strict=True))
        settings = {name: self._axes[name][index] for name, index in points.items()}
        parts = {
            part.name: self._evaluated(part, settings, shifts)
            for part, axes in self._needs.items()
            if tied.issuperset(axes)
        }
        weights = np.ones(math.prod(shape))
        for nest, cells in self._imprint.nests.items():
            if nest[0] in parts:
                weights *= _nested_weights([parts[name] for name in nest], cells)
        combination, of_cell = np.zeros(len(weights), int), np.zeros(self.size, int)
        for name in tied.intersection(self._by):
            combination = combination * len(self._axes[name]) + points[name]
            of_cell = of_cell * len(self._axes[name]) + self._cells[name]
        used = np.flatnonzero(weights)
        shares = weights[used] / np.bincount(combination, weights)[combination[used]]
        parts = {n: v[used] if isinstance(v, Labels) else v[..., used] for n, v in parts.items()}
        return _Block(parts, shares, combination[used], of_cell)

    def _evaluated(
        self, part: Part, settings: dict[str, Labels], shifts: Mapping[str, float]
    ) -> Values:
        def column(name: str, is_label: bool) -> Values:
            return settings[name] if is_label else _numbers(settings[name]) + shifts.get(name, 0)

        if self._needs[part] == [part.name]:
            return column(part.name, is_label=part.name in self._design.levels)
        columns: dict[Request, Values] = {
            (name, role): column(name, role is Role.CATEGORY) for name, role in part.requests()
        }
        values = evaluate(part, columns, self._design.memory)
        if not isinstance(values, Labels) and not np.isfinite(values).all():
            raise PartialPoolError(f"{part.name} has no finite value there. Choose another at=.")
        return known_levels(self._design, part.name, values)


def columns_of(part: Part) -> list[str]:
    return list(dict.fromkeys(name for name, _ in part.requests()))


def plain_category(design: Design, part: Part) -> str | None:
    """The column whose own values are this part's levels, as in `a` and `factor(a)`."""
    if part.name not in design.levels:
        return None
    match part.tree:
        case ast.Name(name):
            return name
        case ast.Call(args=[ast.Name(name), *_]):
            return name
    return None


def _axis_of(values: Sequence[float]) -> Labels:
    return Labels(np.arange(len(values)), np.array(values))


def _numbers(axis: Labels) -> Array:
    return axis.levels.astype(float)[axis.codes]


def _combinations(shape: Sequence[int]) -> Array:
    """`[axes, points]` indices, the last axis fastest."""
    return np.indices(shape).reshape(len(shape), math.prod(shape))


def _nested_weights(categories: Sequence[Values], cells: Array) -> Array:
    """A parent's weight is shared evenly among the levels that it has."""
    labels = [values for values in categories if isinstance(values, Labels)]
    shape = [len(column.levels) for column in labels]
    points = np.ravel_multi_index([column.codes for column in labels], shape)
    occurring = np.intersect1d(points, np.ravel_multi_index(tuple(cells), shape))
    children = np.bincount(occurring // shape[-1], minlength=math.prod(shape[:-1]))
    return np.isin(points, occurring) / children.clip(1)[points // shape[-1]]


def _unknown_mean(name: str) -> UnknownMean:
    return UnknownMean(
        f"This fit has not kept the values of {name!r} that marginal means would use. Give them, "
        f"as in at={{{name!r}: ...}}."
    )
