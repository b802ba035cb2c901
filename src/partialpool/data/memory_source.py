"""Tables that are already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.columns import Column, column_of
from partialpool.data.labels import Labels
from partialpool.data.request import (
    Loaded,
    Request,
    Role,
    date_note,
    find_column,
    not_a_number,
)


class MemorySource:
    """A pandas, Polars or Arrow table, or a dict of columns."""

    def __init__(self, table: Any) -> None:
        self._table = table
        origin = type(table).__module__.partition(".")[0]
        self.library = "polars" if origin == "polars" else "pandas"
        if isinstance(table, Mapping):
            self._keys = list(table)
        else:
            self._keys = list(table.column_names if origin == "pyarrow" else table.columns)

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        return list(map(str, self._keys))

    def load(self, requests: Sequence[Request]) -> Loaded:
        names, loaded = self.names(), Loaded()
        for name, role in requests:
            position = find_column(name, names)
            loaded.spelled[name] = names[position]
            column = column_of(self._table[self._keys[position]])
            if column.kind() == "date" and role in (Role.NUMBER, Role.EITHER):
                loaded.notes.append(date_note(name))
            loaded.columns[name, role] = convert(column, name, role)
        lengths = {name: len(column) for (name, _), column in loaded.columns.items()}
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
            raise PartialPoolError(f"The columns must have the same length, but {found}.")
        return loaded


def convert(column: Column, name: str, role: Role) -> Array | Labels:
    kind = column.kind()
    if role in (Role.ID, Role.CATEGORY) or (role is Role.EITHER and kind == "category"):
        return column.labels()
    if kind in ("number", "date"):
        return column.numbers()
    labels = column.labels()
    parsed = [_number_in(text) for text in labels.texts]
    is_text = np.array([number is None for number in parsed] + [False])[labels.codes]
    # Text that is all digits may be codes. A few words among numbers are mistakes.
    if role is Role.EITHER and not 0 < is_text.sum() < (labels.codes >= 0).sum() / 2:
        return labels
    if is_text.any():
        row = int(is_text.argmax())
        raise not_a_number(name, labels.texts[labels.codes[row]], row, role)
    return np.asarray(np.array([*parsed, None], float)[labels.codes])


def _number_in(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
