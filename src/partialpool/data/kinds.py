"""What a column's type means to a model. Every route asks here.

- A column has one `Kind`, which comes from its Arrow type.
- Null, NaN and NaT are missing.
- A time is a number of days: since 1970-01-01 (in UTC, if it has a zone) or since midnight.
- A category keeps the order that its column states. All other labels are sorted.
"""

from enum import Enum, auto
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.data.request import Role

TICKS_PER_DAY = {"s": 86400.0, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


class Kind(Enum):
    NUMBER = auto()
    TIME = auto()  # a date, an instant, a time of day or a duration
    BOOLEAN = auto()
    CATEGORY = auto()
    TEXT = auto()

    def gives_numbers(self, role: Role) -> bool:
        """Whether such a column, as it is stored, is numbers in that role."""
        if self is Kind.BOOLEAN:
            return role is Role.NUMBER
        return self in (Kind.NUMBER, Kind.TIME) and role in (Role.NUMBER, Role.EITHER)

    def needs_conversion(self, role: Role) -> bool:
        """Between text and other values, which each engine would spell in its own way."""
        return role is (Role.NUMBER if self in (Kind.CATEGORY, Kind.TEXT) else Role.TEXT)


def kind_of(arrow_type: Any, name: str) -> Kind:
    from pyarrow import types

    if types.is_dictionary(arrow_type):
        return Kind.CATEGORY
    if types.is_boolean(arrow_type):
        return Kind.BOOLEAN
    if types.is_temporal(arrow_type):
        return Kind.TIME
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_null
    if any(test(arrow_type) for test in tests):
        return Kind.NUMBER
    if types.is_nested(arrow_type):
        raise unusable(name, arrow_type)
    return Kind.TEXT


def unusable(name: str, dtype: object) -> PartialPoolError:
    return PartialPoolError(
        f"Column {name!r} has the type {dtype}, which cannot be used here. Convert it to numbers, "
        "dates or text."
    )


def time_note(name: str) -> str:
    return f"{name} holds dates or times: it is counted in days (dates from 1970-01-01)."
