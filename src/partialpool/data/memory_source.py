"""Tables that are already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from partialpool.base import work
from partialpool.data.columns import column_of
from partialpool.data.conversion import converted
from partialpool.data.interface import Source
from partialpool.data.request import Loaded, Request, Role, find_columns


class MemorySource(Source):
    """A pandas, Polars or Arrow table, or a dict of columns."""

    def __init__(self, table: Any) -> None:
        from narwhals import dependencies

        if dependencies.is_polars_dataframe(table):
            self.library = "polars"
        if dependencies.is_pyarrow_table(table):
            table = with_stated_orders(table)
            self._keys = list(table.column_names)
        else:
            self._keys = list(table if isinstance(table, Mapping) else table.columns)
        self._table = table

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        return list(map(str, self._keys))

    def load(self, requests: Sequence[Request]) -> Loaded:
        names = self.names()
        wanted = [name for name, _ in requests]
        positions = dict(zip(wanted, find_columns(wanted, names), strict=True))
        ids = {name for name, role in requests if role is Role.ID}
        ordered = sorted(positions, key=lambda name: name not in ids)  # the slowest first
        given = [(self._table[self._keys[positions[name]]], name) for name in ordered]
        is_long = not isinstance(self._table, Mapping) and len(self._table) > work.THREADED_ROWS
        read = work.side_by_side(lambda pair: column_of(*pair), given, is_long)
        columns = dict(zip(ordered, read, strict=True))
        spelled = {name: names[i] for name, i in positions.items()}
        return converted({request: columns[request[0]] for request in requests}, spelled)


def states_order(schema: Any, field: Any) -> bool:
    """Whether an Arrow dictionary's order was chosen. In pandas, every category's order is."""
    import pyarrow as pa

    return pa.types.is_dictionary(field.type) and bool(field.type.ordered or schema.pandas_metadata)


def with_stated_orders(table: Any) -> Any:
    import pyarrow as pa

    for i, field in enumerate(table.schema):
        if states_order(table.schema, field):
            ordered = pa.dictionary(field.type.index_type, field.type.value_type, ordered=True)
            table = table.set_column(i, field.name, table[i].cast(ordered))
    return table
