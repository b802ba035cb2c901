"""Files whose fields are text until they are typed: CSV and its relatives, and workbooks."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from partialpool.data import workbook
from partialpool.data.delimited import Delimited
from partialpool.data.files import File, FileSource, require_same_columns
from partialpool.data.request import Request, find_columns
from partialpool.data.selection import Selection
from partialpool.data.spelling import Speller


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
        # DuckDB holds the fields, so that those of a file beyond memory spill to disk.
        fields, columns = f"fields{len(self._selections)}", [f"c{i}" for i in range(len(requests))]
        declared = ", ".join(f"{column} varchar" for column in columns)
        self._connection.execute(f"create or replace table {fields} ({declared})")
        for table in self._tables:
            for block in table.blocks(requests):
                self._connection.from_arrow(pa.table(block, columns)).insert_into(fields)
        relation, first = self._connection.table(fields), self._tables[0]
        speller = Speller(
            self._connection,
            relation,
            self._file.conventions,
            sample=first.sample,
            usually_point=first.usually_point,
        )
        typed = [speller.typed(c, *request) for c, request in zip(columns, requests, strict=True)]
        relation = relation.project(", ".join(f"{t.sql} as v{i}" for i, t in enumerate(typed)))
        selection = Selection.of(relation, self._engine, requests)
        notes = [note for table in self._tables for note in table.notes]
        notes += [t.note for t in typed if t.note]
        return replace(selection, notes=(*notes, *selection.notes))
