"""Parquet files. DuckDB reads their values, and their Arrow schema says what those mean."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from partialpool.data.files import FileSource, different_types, require_same_columns
from partialpool.data.kinds import TICKS_PER_DAY, Kind, kind_of, time_note
from partialpool.data.labels import Labels, joined
from partialpool.data.memory_source import states_order
from partialpool.data.request import Request, Role, column_finder, folded
from partialpool.data.selection import Selection
from partialpool.data.spelling import literal


class Alike:
    """Files that have one schema."""

    def __init__(self, connection: Any, paths: list[str], schema: Any) -> None:
        self.paths, self.schema = paths, schema
        # A folder called year=2020 adds a column, but never replaces one of the files' own.
        folders = {part for path in paths for part in path.replace("\\", "/").split("/")}
        keys = {folded(folder.partition("=")[0]) for folder in folders if "=" in folder}
        option = ", hive_partitioning=false" if keys & set(map(folded, schema.names)) else ""
        listed = ", ".join(literal(glob.escape(path)) for path in paths)
        self.relation = connection.sql(f"from read_parquet([{listed}], can_have_nan=true{option})")
        self.names = schema.names + self.relation.columns[len(schema) :]
        self.position = column_finder(self.names)

    def stored(self, name: str) -> Any:
        """The column's Arrow type. A folder's column counts as text."""
        position = self.position(name)
        return self.schema[position].type if position < len(self.schema) else pa.string()

    def is_category(self, name: str) -> bool:
        """Whether pandas wrote it as one. If it holds numbers, nothing else says so."""
        own = self.names[self.position(name)]
        described = (self.schema.pandas_metadata or {}).get("columns", ())
        return any(
            c.get("name") == own and c.get("pandas_type") == "categorical" for c in described
        )

    def levels(self, name: str) -> Iterator[Labels]:
        """Each file's categories, if the column states their order."""
        position = self.position(name)
        if position >= len(self.schema) or not states_order(self.schema, self.schema[position]):
            return
        for path in self.paths:
            with parquet.ParquetFile(path) as file:
                for row in islice(file.iter_batches(1, columns=[self.names[position]]), 1):
                    levels, is_ordered = (
                        row[0].dictionary.to_pylist(),
                        self.schema[position].type.ordered,
                    )
                    yield Labels.stated(levels, is_ordered=is_ordered)


class ParquetSource(FileSource):
    @cached_property
    def _parts(self) -> list[Alike]:
        by_schema: dict[str, tuple[list[str], Any]] = {}
        with self._engine.reading(self._origin):
            for path in self._paths:
                schema = parquet.read_schema(path)
                by_schema.setdefault(repr(list(schema)), ([], schema))[0].append(path)
            parts = [Alike(self._connection, *found) for found in by_schema.values()]
        require_same_columns([part.paths[0] for part in parts], [part.names for part in parts])
        return parts

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        return self._parts[0].names

    def _select(self, requests: Sequence[Request]) -> Selection:
        stored = {request: self._stored(request[0]) for request in requests}
        # DuckDB reads a duration as a bare count of ticks, and forgets a time's zone.
        durations = [
            (name, role)
            for (name, role), dtype in stored.items()
            if pa.types.is_duration(dtype) and Kind.TIME.gives_numbers(role)
        ]
        types = {
            (name, role): dtype
            for (name, role), dtype in stored.items()
            if (pa.types.is_duration(dtype) or pa.types.is_timestamp(dtype))
            and not Kind.TIME.gives_numbers(role)
        }

        def picked(part: Alike) -> Any:
            columns = []
            for i, request in enumerate(requests):
                sql = f"#{part.position(request[0]) + 1}"
                if request in durations:
                    sql += f" / {TICKS_PER_DAY[stored[request].unit]}"
                columns.append(f"{sql} as v{i}")
            return part.relation.project(", ".join(columns))

        relation = reduce(lambda a, b: a.union(b), map(picked, self._parts))
        selection = Selection.of(relation, self._engine, requests)
        levels, kinds = {}, dict(selection.kinds)
        for name, role in requests:
            if found := [labels for part in self._parts for labels in part.levels(name)]:
                levels[name, role] = reduce(joined, found)
            if role is Role.EITHER and self._parts[0].is_category(name):
                kinds[name, role] = Kind.CATEGORY
        notes = (*selection.notes, *(time_note(name) for name, _ in durations))
        return replace(selection, kinds=kinds, notes=notes, levels=levels, types=types)

    def _stored(self, name: str) -> Any:
        """The column's type, which must mean the same in every file."""

        def meaning(dtype: Any) -> object:
            if pa.types.is_duration(dtype):
                return dtype
            return kind_of(dtype.value_type if pa.types.is_dictionary(dtype) else dtype, name)

        filled = [part for part in self._parts if not pa.types.is_null(part.stored(name))]
        first, *rest = filled or self._parts
        for part in rest:
            if meaning(part.stored(name)) != meaning(first.stored(name)):
                raise different_types(name, first.paths[0], part.paths[0])
        return first.stored(name)
