"""Tables that are already in memory."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from partialpool.data.columns import column_of
from partialpool.data.conversion import converted
from partialpool.data.labels import Labels
from partialpool.data.request import Loaded, Request, find_column
from partialpool.data.selection import Selection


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

    def paths(self) -> tuple[str, ...]:
        return ()

    def reading(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load(self, requests: Sequence[Request]) -> Loaded:
        names = self.names()
        positions = {name: find_column(name, names) for name, _ in requests}
        columns = [column_of(self._table[self._keys[positions[name]]]) for name, _ in requests]
        return converted(requests, columns, {name: names[i] for name, i in positions.items()})

    def select(self, requests: Sequence[Request]) -> Selection:
        import pyarrow as pa

        loaded = self.load(requests)
        columns = [
            pa.array(c.levels).take(pa.array(c.codes, mask=c.codes < 0))
            if isinstance(c, Labels)
            else c
            for c in loaded.columns.values()
        ]
        table = pa.table({f"v{i}": column for i, column in enumerate(columns)})
        return Selection(table, loaded.spelled, loaded.notes, self.library)
