"""Periods as users write them, on one scale of time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels, text_of


@dataclass(frozen=True)
class Calendar:
    """Numbers are themselves, dates are days, and ordered categories are counted."""

    column: str
    is_dated: bool = False
    order: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: str, labels: Labels) -> "Calendar":
        """`labels` still has the levels that no row uses: they are gaps."""
        if _parsed(labels, float) is not None:
            return cls(column)
        if _is_ordered(labels.dtype):
            return cls(column, order=tuple(labels.texts))
        return cls(column, is_dated=True)

    def times(self, labels: Labels, values: Array | Labels) -> Array:
        """Each row's time, from its period as it is written, and as it was read. NaN if missing."""
        if self.order:
            known = Labels.stated(self.order)
            codes = labels.recoded(known)
            if (is_unknown := (codes < 0) & (labels.codes >= 0)).any():
                stranger = labels.texts[labels.codes[is_unknown][0]]
                raise PartialPoolError(
                    f"{self.column!r} has the period {stranger!r}, "
                    f"which is not among its ordered categories: {listing(self.order)}."
                )
            return np.where(codes < 0, np.nan, codes)
        numbers = _parsed(labels, float)
        if len(labels.levels) and self.is_dated != (numbers is None):
            kind = "dates" if self.is_dated else "numbers"
            raise PartialPoolError(
                f"{self.column!r} held {kind} in the fit, but here it has {labels.texts[0]!r}."
            )
        if not isinstance(values, Labels):
            return values.astype(float)
        times = _days(labels) if numbers is None else numbers
        if times is None:
            raise PartialPoolError(
                f"The periods in {self.column!r} are neither numbers, dates nor ordered categories "
                f"(they include {listing(labels.texts[:3])}), so their spacing is unknown. "
                "Write them as 2024 or 2024-03-31, or make the column an ordered category."
            )
        return np.append(times, np.nan)[labels.codes]


def _is_ordered(dtype: Any) -> bool:
    """By pandas' word for it, or Polars'."""
    return bool(getattr(dtype, "ordered", False)) or type(dtype).__name__ == "Enum"


def _parsed(labels: Labels, kind: Any) -> Array | None:
    try:
        return np.array(labels.texts, kind)
    except ValueError:
        return None


def _days(labels: Labels) -> Array | None:
    """From text such as 2024-03, dates that are held as categories, or pandas' periods."""
    starts = [text_of(getattr(level, "start_time", level)) for level in labels.levels]
    if not all(text[:4].isdigit() and text[4:5] == "-" for text in starts):
        return None
    dates = _parsed(Labels.stated(starts), "datetime64[s]")
    return None if dates is None else dates.astype(float) / 86400
