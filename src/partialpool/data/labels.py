"""Columns of ids and categories, as integer codes into their ordered levels.

Two labels are the same if they are the same value, or would be typed alike: 53, 53.0 and "53".
"""

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping

_WHOLE_WITH_POINT = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d.*)?")


@frozen
class Labels:
    codes: Array  # −1 where missing
    levels: Array
    dtype: Any = None  # the frame's own type
    is_ordered: bool = False  # the column states that its levels rise

    @classmethod
    def of(cls, values: Array) -> "Labels":
        """From a NumPy array of numbers, booleans, dates or text without None."""
        if values.dtype.kind in "iu" and len(values):
            low, high = int(values.min()), int(values.max())
            if high - low < 2**40 and high < 2**63:
                grouping, keys = Grouping.of_keys(values.astype(np.intp) - low, high - low + 1)
                return cls(grouping.codes, (keys + low).astype(values.dtype))
        levels, codes = np.unique(values, return_inverse=True)
        if values.dtype.kind in "fmM" and len(levels) and np.isnan(levels[-1]):
            levels, codes = levels[:-1], np.where(np.isnan(values), -1, codes)
        return cls(codes, levels.astype(object) if values.dtype.kind == "U" else levels)

    @classmethod
    def stated(
        cls, levels: Sequence[object], dtype: Any = None, is_ordered: bool = False
    ) -> "Labels":
        """Levels in a chosen order, with no rows."""
        return cls(np.empty(0, np.intp), np.array(levels, object), dtype, is_ordered)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Array | slice) -> "Labels":
        return replace(self, codes=self.codes[index])

    def compacted(self) -> "Labels":
        """Without the levels that no row has. There must be no missing values."""
        if len(self.levels) <= len(self) and self.grouping.counts.all():
            return self
        grouping, present = Grouping.of_keys(self.codes, len(self.levels))
        return replace(self, codes=grouping.codes, levels=self.levels[present])

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(self.codes, len(self.levels))

    @property
    def values(self) -> Array:
        if self.codes.min(initial=0) >= 0:
            return np.asarray(self.levels[self.codes])
        return np.asarray(np.append(self.levels.astype(object), np.array([None]))[self.codes])

    @cached_property
    def texts(self) -> list[str]:
        return [level if type(level) is str else text_of(level) for level in self.levels]

    def text(self, row: int) -> str:
        return text_of(self.levels[self.codes[row]])

    def recoded(self, known: "Labels") -> Array:
        """Each row's code among the levels of `known`, or −1."""
        kinds = {self.levels.dtype.kind, known.levels.dtype.kind}
        if len(known.levels) and kinds in ({"i"}, {"u"}, {"m"}, {"M"}):
            order = np.argsort(known.levels)
            nearest = order[np.searchsorted(known.levels, self.levels, sorter=order) % len(order)]
            found = np.where(known.levels[nearest] == self.levels, nearest, -1)
        else:
            found = np.array([known._positions.get(text, -1) for text in self.texts], np.intp)
            for level in np.flatnonzero(found < 0):
                found[level] = known._loose_positions.get(_loose(self.texts[level]), -1)
        return np.asarray(np.append(found, -1)[self.codes])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.texts)}

    @cached_property
    def _loose_positions(self) -> dict[str, int]:
        return {_loose(text): code for text, code in self._positions.items()}


def text_of(value: object) -> str:
    """A label as a user would type it."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, np.timedelta64):
        return str(value.astype("timedelta64[us]").item())
    return str(value)


def _loose(text: str) -> str:
    if text.endswith("0") and (whole := _WHOLE_WITH_POINT.fullmatch(text)):
        return whole[1]
    if _TIME.fullmatch(text):
        return _instant(text)
    return text.lower() if text.lower() in ("true", "false") else text


def _instant(text: str) -> str:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return text
    return str(time.replace(tzinfo=None) - (time.utcoffset() or datetime.timedelta()))


def joined(first: Labels, second: Labels) -> Labels:
    """One column after the other. A stated order is kept, and sorted levels stay sorted."""
    if first.levels.dtype == second.levels.dtype and np.array_equal(first.levels, second.levels):
        return replace(first, codes=np.append(first.codes, second.codes))
    places = replace(second, codes=np.arange(len(second.levels))).recoded(first)
    is_new = places < 0
    places[is_new] = len(first.levels) + np.arange(is_new.sum())
    codes = np.append(first.codes, np.append(places, -1)[second.codes])
    if not is_new.any():
        return replace(first, codes=codes)
    kinds = {first.levels.dtype.kind, second.levels.dtype.kind}
    types = {type(level) for level in (*first.levels[:1], *second.levels[:1])}
    is_alike = kinds <= set("iuf") or len(types) == 1
    old, new = (c.levels if is_alike else np.array(c.texts, object) for c in (first, second))
    levels = np.concatenate([old, new[is_new]]) if len(old) else new
    if _is_sorted(first.levels) and _is_sorted(second.levels):
        order = np.argsort(levels)
    elif len(np.unique(places)) == len(levels) == len(places):  # the second has them all
        order = places
    else:
        order = np.arange(len(levels))
    is_same_type = type(first.dtype) is type(second.dtype) and first.dtype == second.dtype
    rank = np.append(np.argsort(order), -1)
    return Labels(rank[codes], levels[order], first.dtype if is_same_type else None)


def _is_sorted(levels: Array) -> bool:
    try:
        return bool((levels[1:] > levels[:-1]).all())
    except TypeError:  # categories of several types
        return False


def combined(columns: Sequence[Labels]) -> Grouping:
    """The rows grouped by all of the columns, in their sorted order.

    None may have unused levels.
    """
    return reduce(lambda a, b: a.crossed_with(b)[0], (column.grouping for column in columns))
