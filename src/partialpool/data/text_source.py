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

from partialpool.data import files, workbook
from partialpool.data.delimited import Delimited
from partialpool.data.engines import Engine
from partialpool.data.fields import stored
from partialpool.data.files import File, FileSource, require_same_columns
from partialpool.data.kinds import Kind
from partialpool.data.request import Request, Role, find_columns
from partialpool.data.selection import Selection
from partialpool.data.spelling import Speller, Typed, are_plain_labels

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
        relation, numbers = stored(
            lambda: (block for table in self._tables for block in table.blocks(requests)),
            list(columns),
            numbers,
            lambda: self._connection,
            f"fields{len(self._selections)}",
        )
        notes = [note for table in self._tables for note in table.notes]
        if isinstance(relation, pa.Table):
            if plain := _as_it_stands(relation, columns, numbers):
                return replace(plain, notes=tuple(notes))
            relation = self._connection.from_arrow(relation)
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
        notes += [t.note for t in typed if t.note]
        return replace(selection, notes=(*notes, *selection.notes))

    def _is_large(self, selection: Selection) -> bool:
        return selection.engine is self._engine and super()._is_large(selection)


def _as_it_stands(table: Any, columns: dict[str, Request], numbers: set[str]) -> Selection | None:
    """Tidy numbers and labels need no query, and so spare a small job the start of DuckDB."""
    labels = {c: role for c, (_, role) in columns.items() if c not in numbers}
    if not 0 < len(table) <= files.LARGE_FROM or not {*labels.values()} <= {Role.ID, Role.TEXT}:
        return None
    if not all(are_plain_labels(table[c]) for c in labels):
        return None
    kinds = {request: Kind.TEXT if c in labels else Kind.NUMBER for c, request in columns.items()}
    named = table.rename_columns([f"v{i}" for i in range(len(columns))])
    return Selection(named, Engine(), kinds)
