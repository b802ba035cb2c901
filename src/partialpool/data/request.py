"""What a model asks of its data, and what it gets back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, unknown
from partialpool.data.labels import Labels


class Role(StrEnum):
    NUMBER = "number"  # text is refused
    EITHER = "either"  # numbers if it holds numbers, and otherwise categories
    CATEGORY = "category"  # categories, whatever it holds
    TEXT = "text"  # labels that are compared with text
    ID = "id"  # labels exactly as written


Request = tuple[str, Role]


@dataclass
class Loaded:
    columns: dict[Request, Array | Labels] = field(default_factory=dict)
    spelled: dict[str, str] = field(default_factory=dict)  # a frame's own spelling of each name
    notes: list[str] = field(default_factory=list)
    frequency: Array | None = None  # how many rows of the data each of these is

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))


def column_finder(names: Sequence[str]) -> Callable[[str], int]:
    """`find_column` for many columns of a wide table, without a search for each."""
    counts = Counter(names)
    unique = {name: position for position, name in enumerate(names) if counts[name] == 1}
    return lambda name: unique[name] if name in unique else find_column(name, names)


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    return list(map(column_finder(names), wanted))


def find_column(name: str, names: Sequence[str]) -> int:
    """The position of `name`, ignoring case and stray spaces where that is unambiguous."""
    found = [i for i, other in enumerate(names) if other == name]
    found = found or [i for i, other in enumerate(names) if folded(other) == folded(name)]
    if not found:
        raise unknown("column", name, filter(None, names))
    if len(found) > 1:
        raise PartialPoolError(
            f"The header is duplicated: {listing(names[i] for i in found)} could each be the "
            f"column {name!r}. Rename all but one."
        )
    return found[0]


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def not_a_number(name: str, value: object, row: int | None, role: Role) -> PartialPoolError:
    remedy = f" If it holds categories, write C({name})." if role is Role.EITHER else ""
    where = "a row" if row is None else f"row {row + 1:,}"
    return PartialPoolError(
        f"Column {name!r} must hold numbers, but {where} has {value!r}. "
        f"Correct it, or leave the cell empty.{remedy}"
    )
