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

from partialpool.data import workbook
from partialpool.data.delimited import Delimited
from partialpool.data.files import File, FileSource, require_same_columns
from partialpool.data.request import Request, Role, find_columns
from partialpool.data.selection import Selection
from partialpool.data.spelling import Speller, Typed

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
        """The fields in DuckDB, where those of a file beyond memory spill to disk.

        Those of `numbers` that a program could have written are stored as doubles, and returned.
        """
        name, requests = f"fields{len(self._selections)}", list(columns.values())
        blocks = (
            dict(zip(columns, block, strict=True))
            for table in self._tables
            for block in table.blocks(requests)
        )
        head = list(islice(blocks, 1))
        numbers = {c for c in numbers for block in head if _doubles(block[c]) is not None}
        declared = ", ".join(f"{c} {'double' if c in numbers else 'varchar'}" for c in columns)
        self._connection.execute(f"create or replace table {name} ({declared})")
        with _transaction(self._connection):
            for block in chain(head, blocks):
                block |= {c: _doubles(block[c]) for c in numbers}
                if any(fields is None for fields in block.values()):
                    break
                self._connection.from_arrow(pa.table(block)).insert_into(name)
            else:
                return self._connection.table(name), numbers
        return self._stored(columns, set())  # an odd field changes what the earlier ones may mean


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
