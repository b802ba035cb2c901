"""The columns that a model needs, still inside the engine that holds them."""

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.columns import Column, column_of
from partialpool.data.conversion import converted
from partialpool.data.engines import Engine
from partialpool.data.kinds import Kind, kind_of, time_note
from partialpool.data.labels import Labels, joined
from partialpool.data.request import Loaded, Request, Role


@frozen
class Selection:
    native: Any  # the engine's own frame, with one column v0, v1, ... for each request
    engine: Engine
    kinds: dict[Request, Kind]  # in the order of the columns
    origin: str = "the data"  # for messages
    spelled: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # What the engine forgets of labels: their levels in order, and their Arrow types.
    levels: dict[Request, Labels] = field(default_factory=dict)
    types: dict[Request, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, native: Any, engine: Engine, requests: Sequence[Request]) -> "Selection":
        """From columns v0, v1, ... Times that serve as numbers become days."""
        import narwhals as nw

        frame = nw.from_native(native)
        schema, empty = frame.collect_schema(), engine.collect(frame.head(0).to_native())
        stored = nw.from_native(empty).to_arrow().schema
        kinds, notes, levels = {}, [], {}
        for (name, role), column in zip(requests, stored, strict=True):
            kind = kind_of(column.type, name)
            if kind is Kind.TIME and kind.gives_numbers(role):
                native, kind = engine.in_days(native, column.name), Kind.NUMBER
                notes.append(time_note(name))
            if isinstance(dtype := schema[column.name], nw.Enum):
                own = column_of(empty[column.name]).dtype
                levels[name, role] = Labels.stated(dtype.categories, own, is_ordered=True)
            kinds[name, role] = kind
        return cls(native, engine, kinds, notes=tuple(notes), levels=levels)

    @classmethod
    def in_memory(cls, loaded: Loaded) -> "Selection":
        """Rows that are already loaded, for a query that Arrow runs."""
        import pyarrow as pa

        columns, kinds, levels = [], {}, {}
        for request, values in loaded.columns.items():
            kinds[request] = Kind.CATEGORY if isinstance(values, Labels) else Kind.NUMBER
            if isinstance(values, Labels):
                levels[request] = values[:0]
                is_whole = values.levels.dtype.kind in "iu" and request[1] is not Role.TEXT
                names = pa.array(values.levels) if is_whole else pa.array(values.texts, pa.string())
                values = names.take(pa.array(values.codes, mask=values.codes < 0))
            else:
                values = values.astype(float, copy=False)
            columns.append(values)
        table = pa.table({f"v{i}": column for i, column in enumerate(columns)})
        return cls(
            table, Engine(), kinds, spelled=loaded.spelled, notes=tuple(loaded.notes), levels=levels
        )

    @cached_property
    def frame(self) -> Any:
        """For queries. A small file needs none, and so is spared the start of narwhals."""
        import narwhals as nw

        return nw.from_native(self.native)

    def count(self) -> int:
        import narwhals as nw

        return int(nw.from_native(self.collect(self.frame.select(nw.len()))).item())

    def name_of(self, request: Request) -> str:
        return self._names[request]

    @cached_property
    def _names(self) -> dict[Request, str]:
        return {request: f"v{i}" for i, request in enumerate(self.kinds)}

    def collect(self, frame: Any) -> Any:
        """Runs a query on this frame. Gives a Polars frame or an Arrow table."""
        with self.engine.reading(self.origin):
            return self.engine.collect(frame.to_native())

    def column(self, values: Any, request: Request) -> Column:
        """A request's column in a query's result, as it would have been in memory."""
        if request in self.types:
            values = values.cast(self.types[request])
        column = column_of(values, request[0])
        if request not in self.levels:
            return replace(column, kind=self.kinds[request])
        labels = joined(self.levels[request], replace(column.labels(), dtype=None))
        return Column(Kind.CATEGORY, labels, labels.dtype)

    def rows(self) -> Loaded:
        with self.engine.reading(self.origin):
            table = self.engine.collect(self.native)
        return self.loaded(table)

    def loaded(self, table: Any, frequency: Array | None = None) -> Loaded:
        columns = {r: self.column(table[self.name_of(r)], r) for r in self.kinds}
        return converted(columns, self.spelled, self.notes, frequency)
