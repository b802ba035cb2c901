"""Files whose fields are text until they are typed: CSV and its relatives, and workbooks."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from partialpool.base import work
from partialpool.data import workbook
from partialpool.data.delimited import Delimited
from partialpool.data.files import File, FileSource, require_same_columns
from partialpool.data.request import Request, Role, find_columns
from partialpool.data.selection import Selection
from partialpool.data.spelling import Speller, Typed

HELD_BYTES = 64e6
_MAY_BE_NUMBERS = Role.NUMBER, Role.EITHER


class TextTable(Protocol):
    names: list[str]
    notes: list[str]
    usually_point: bool  # whether 1.234 may be taken for a fraction without other evidence

    def blocks(self, requests: Sequence[Request]) -> Iterator[list[Any]]:
        """Some rows at a time: an Arrow array of text for each request. No row is empty."""

    def sample(self) -> list[Any]:
        """Arrays that hold the first rows' fields, of every column."""


class TextSource(FileSource):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._tables: list[TextTable] = []

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        if not self._tables:
            with self._engine.reading(self._origin):
                tables = [self._open(path, wanted) for path in self._paths]
            require_same_columns(self._paths, [table.names for table in tables])
            self._tables = tables
        return self._tables[0].names

    def _open(self, path: str, wanted: Sequence[str]) -> TextTable:
        if Path(path).suffix.lower() in workbook.SUFFIXES:
            return workbook.Sheet(path, self._file.sheet, wanted)
        if path == "-" or not os.path.isfile(path):  # a pipe can be read only once
            copy = os.path.join(self._scratch, f"piped{len(os.listdir(self._scratch))}")
            pipe = nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")  # noqa: SIM115
            with pipe as content, open(copy, "wb") as file:
                shutil.copyfileobj(content, file)
            path = copy
        return Delimited(path, self._file.separator, wanted)

    def _select(self, requests: Sequence[Request]) -> Selection:
        names = self.names([name for name, _ in requests])
        find_columns([name for name, _ in requests], names)  # explains more than ragged rows do
        first, conventions = self._tables[0], self._file.conventions
        columns = {f"c{i}": request for i, request in enumerate(requests)}
        has_point = first.usually_point and conventions.decimal != ","
        numbers = {c for c, (_, role) in columns.items() if has_point and role in _MAY_BE_NUMBERS}
        relation, numbers = self._stored(columns, numbers)
        speller = Speller(
            self._connection,
            relation,
            conventions,
            sample=first.sample,
            usually_point=first.usually_point,
        )
        typed = [Typed(c) if c in numbers else speller.typed(c, *r) for c, r in columns.items()]
        relation = relation.project(", ".join(f"{t.sql} as v{i}" for i, t in enumerate(typed)))
        selection = Selection.of(relation, self._engine, requests)
        notes = [note for table in self._tables for note in table.notes]
        notes += [t.note for t in typed if t.note]
        return replace(selection, notes=(*notes, *selection.notes))

    def _stored(self, columns: dict[str, Request], numbers: set[str]) -> tuple[Any, set[str]]:
        """The fields as a DuckDB relation.

        Those of `numbers` that a program could have written are stored as doubles, and returned.
        """
        requests = list(columns.values())
        blocks = (
            dict(zip(columns, block, strict=True))
            for table in self._tables
            for block in table.blocks(requests)
        )
        head = list(islice(blocks, 1))
        numbers = {c for c in numbers for block in head if _doubles(block[c]) is not None}
        schema = pa.schema((c, pa.float64() if c in numbers else pa.string()) for c in columns)

        def typed(block: dict[str, Any]) -> Any:
            is_long = sum(block[c].nbytes for c in numbers) > 1e6
            found = work.side_by_side(_doubles, [block[c] for c in numbers], is_long)
            if any(fields is None for fields in found):
                raise _OddFieldError
            return pa.table(block | dict(zip(numbers, found, strict=True)), schema)

        try:
            return self._held(map(typed, chain(head, blocks)), schema), numbers
        except _OddFieldError:  # it changes what the earlier ones may mean
            return self._stored(columns, set())

    def _held(self, tables: Iterator[Any], schema: Any) -> Any:
        """As they are, or if they are large in DuckDB's own table, which can spill to disk."""
        connection, first, size = self._connection, [], 0
        for table in tables:
            first.append(table)
            if (size := size + table.nbytes) > HELD_BYTES:
                break
        else:
            return connection.from_arrow(pa.concat_tables(first or [schema.empty_table()]))
        name = f"fields{len(self._selections)}"
        with _transaction(connection):
            connection.from_arrow(pa.concat_tables(first)).create(name)
            first.clear()
            for table in tables:
                connection.from_arrow(table).insert_into(name)
        return connection.table(name)


class _OddFieldError(Exception):
    """A column that began with plain numbers goes on with something else."""


@contextmanager
def _transaction(connection: Any) -> Iterator[None]:
    """A commit after every block would cost more than storing it."""
    connection.begin()
    try:
        yield
    except BaseException:
        connection.rollback()
        raise
    connection.commit()


def _doubles(fields: Any) -> Any:
    """None unless every field is empty or a plain number."""
    is_filled = pc.binary_length(fields).cast(pa.bool_())
    if not pc.all(is_filled).as_py():
        fields = pc.if_else(is_filled, fields, pa.nulls(len(fields), pa.string()))
    try:
        return fields.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
