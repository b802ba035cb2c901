"""Columns of ids and categories, as integer codes into their sorted levels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping

_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")


@dataclass(frozen=True, eq=False)
class Labels:
    codes: Array  # −1 where missing
    levels: Array
    dtype: Any = field(default=None, metadata={"saved": False})  # the frame's own type

    @classmethod
    def of(cls, values: Array) -> "Labels":
        """From a NumPy array of numbers, booleans, dates or text without None."""
        if values.dtype.kind in "iu" and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 2**40 and high < 2**63:
                grouping, keys = Grouping.of_keys(values.astype(np.intp) - low, high - low + 1)
                return cls(grouping.codes, (keys + low).astype(values.dtype))
        levels, codes = np.unique(values, return_inverse=True)
        if values.dtype.kind in "fM" and len(levels) and np.isnan(levels[-1]):
            levels, codes = levels[:-1], np.where(np.isnan(values), -1, codes)
        return cls(codes, levels.astype(object) if values.dtype.kind == "U" else levels)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Array | slice) -> "Labels":
        return Labels(self.codes[index], self.levels, self.dtype)

    def compacted(self) -> "Labels":
        """Without the levels that no row has. There must be no missing values."""
        grouping, present = Grouping.of_keys(self.codes, len(self.levels))
        return Labels(grouping.codes, self.levels[present], self.dtype)

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.codes, len(self.levels))

    @property
    def values(self) -> Array:
        if self.codes.min(initial=0) >= 0:
            return np.asarray(self.levels[self.codes])
        return np.asarray(np.append(self.levels.astype(object), np.array([None]))[self.codes])

    @cached_property
    def texts(self) -> list[str]:
        return [text_of(level) for level in self.levels]

    def recoded(self, known: "Labels") -> Array:
        """Each row's code among the levels of `known`, or −1. 53, 53.0 and "53" are one label."""
        if self.levels.dtype.kind in "iu" and known.levels.dtype.kind in "iu":
            order = np.argsort(known.levels)
            nearest = order[np.searchsorted(known.levels, self.levels, sorter=order) % len(order)]
            found = np.where(known.levels[nearest] == self.levels, nearest, -1)
        else:
            exact, loose = known._positions
            found = np.array([exact.get(t, loose.get(_loose(t), -1)) for t in self.texts], np.intp)
        return np.asarray(np.append(found, -1)[self.codes])

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {text: code for code, text in enumerate(self.texts)}
        return exact, {_loose(text): code for text, code in exact.items()}


def text_of(value: object) -> str:
    """A label as a user would type it."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return str(value)


def _loose(text: str) -> str:
    if text.endswith("0") and (whole := _WHOLE_WITH_POINT.fullmatch(text)):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(" 00:00:00")


def combined(columns: Sequence[Labels]) -> Grouping:
    """The rows grouped by all of the columns, in their sorted order.

    None may have unused levels.
    """
    return reduce(lambda a, b: a.crossed_with(b)[0], (column.grouping for column in columns))
