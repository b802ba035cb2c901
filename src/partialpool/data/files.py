"""Files of every supported kind, opened as DuckDB relations."""

import datetime
import glob
import gzip
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from partialpool.base.errors import PartialPoolError, listing, require_choice, unknown
from partialpool.data import delimited
from partialpool.data.labels import text_of
from partialpool.data.request import Request, find_column, folded
from partialpool.data.spelling import Conventions, Speller, literal

STREAMED_FROM = 200e6  # bytes of text
LARGE_FROM = 5e6  # rows of Parquet
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_PACKAGES = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


@dataclass(frozen=True)
class Opened:
    """A relation whose columns c0, c1, ... stand for `names`."""

    relation: Any
    names: list[str]
    speller: Speller | None = None  # where the cells are text
    is_large: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class File:
    """A path, a glob, or "-" for standard input, with the options that settle ambiguities."""

    path: str
    sheet: str | int | None = None
    separator: str | None = None
    conventions: Conventions = Conventions()

    def __post_init__(self) -> None:
        require_choice("decimal", self.conventions.decimal, (None, ".", ","))
        require_choice("dates", self.conventions.dates, (None, "dmy", "mdy"))
        require_choice("labels", self.conventions.labels, (None, "exact", "merge"))
        require_choice("separator", self.separator, (None, *delimited.SEPARATORS, ":"))

    def paths(self) -> list[str]:
        path = os.path.expanduser(self.path)
        if os.path.isdir(path):
            raise PartialPoolError(
                f"{self.path!r} is a folder. Name its files, as in 'data/*.csv'."
            )
        found = [path] if path == "-" or os.path.exists(path) else glob.glob(path, recursive=True)
        if not found:
            raise PartialPoolError(f"There is no file {self.path!r}.")
        return sorted(found)

    def open(self, wanted: Sequence[str]) -> Opened:
        import duckdb

        paths = self.paths()
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        connection = duckdb.connect(config=offline)  # type: ignore[arg-type]
        connection.execute("set enable_progress_bar = false")
        suffix = Path(paths[0]).suffix.lower()
        if suffix in (".parquet", ".pq"):
            return _parquet(connection, paths)
        if suffix in _PACKAGES:
            return _package(connection, paths, _PACKAGES[suffix])
        if suffix in _WORKBOOKS:
            parts = [_sheet(path, self.sheet, wanted) for path in paths]
            return self._joined(connection, paths, parts, usually_point=True)
        if sum(map(_text_size, paths)) > STREAMED_FROM:
            return self._streamed(connection, paths, wanted)
        texts = [delimited.decode(_content(path)) for path in paths]
        headers = [delimited.find_header(text, wanted, self.separator) for text in texts]
        for (
            name
        ) in wanted:  # a missing column explains more than the ragged rows that follow from it
            find_column(name, headers[0].names)
        parts = [
            (h.names, delimited.cells(text, h)) for text, h in zip(texts, headers, strict=True)
        ]
        return self._joined(connection, paths, parts, usually_point=headers[0].separator != ";")

    def _joined(
        self, connection: Any, paths: list[str], parts: list[Any], *, usually_point: bool
    ) -> Opened:
        import pyarrow as pa

        names = parts[0][0]
        _require_same_columns(paths, [header for header, _ in parts])
        tables = [
            table if header == names else table.select([find_column(n, header) for n in names])
            for header, table in parts
        ]
        table = pa.concat_tables(t.rename_columns(tables[0].column_names) for t in tables)
        relation = connection.from_arrow(delimited.without_empty_rows(table))
        speller = Speller(connection, relation, self.conventions, usually_point=usually_point)
        return Opened(relation, names, speller)

    def _streamed(self, connection: Any, paths: list[str], wanted: Sequence[str]) -> Opened:
        heads = [_content(path, 100_000).decode("utf-8-sig", "replace") for path in paths]
        headers = [delimited.find_header(head, wanted, self.separator) for head in heads]
        _require_same_columns(paths, [header.names for header in headers])
        names, relation = headers[0].names, None
        for path, header in zip(paths, headers, strict=True):
            part = delimited.stream(connection, [glob.escape(path)], header)
            if header.names != names:
                part = part.project(", ".join(f"c{find_column(n, header.names)}" for n in names))
            relation = part if relation is None else relation.union(part)
        usually_point = headers[0].separator != ";"
        speller = Speller(connection, relation, self.conventions, usually_point=usually_point)
        return Opened(relation, names, speller, is_large=True)


def select(opened: Opened, requests: Sequence[Request]) -> tuple[Any, list[str]]:
    """A relation with one typed column v0, v1, ... for each request, and notes on the reading."""
    selected, notes = [], list(opened.notes)
    for i, (name, role) in enumerate(requests):
        sql = f"c{find_column(name, opened.names)}"
        if opened.speller:
            typed = opened.speller.typed(sql, name, role)
            sql = typed.sql
            notes += [typed.note] if typed.note else []
        selected.append(f"{sql} as v{i}")
    return opened.relation.project(", ".join(selected)), notes


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns the readers' own failures into refusals."""
    import zlib

    import duckdb

    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except (OSError, EOFError, zlib.error, duckdb.Error) as error:
        cause = str(error).split("Possible")[0].strip()
        raise PartialPoolError(f"Could not read {path!r}: {cause}") from error


def _content(path: str, limit: int = -1) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read()
    with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as file:
        return file.read(limit)


def _text_size(path: str) -> int:
    return 0 if path == "-" else os.path.getsize(path) * (4 if path.lower().endswith(".gz") else 1)


def _require_same_columns(paths: list[str], headers: list[list[str]]) -> None:
    for path, header in zip(paths, headers, strict=True):
        if different := set(map(folded, header)) ^ set(map(folded, headers[0])):
            raise PartialPoolError(
                f"{paths[0]!r} and {path!r} have different columns: only one of them has "
                f"{listing(sorted(different))}. Narrow the pattern, or make the files agree."
            )


def _numbered(relation: Any) -> Any:
    count = len(relation.columns)
    return relation.project(", ".join(f"#{i + 1} as c{i}" for i in range(count)))


def _parquet(connection: Any, paths: list[str]) -> Opened:
    def scan(files: list[str]) -> Any:
        listed = ", ".join(literal(glob.escape(file)) for file in files)
        return connection.sql(f"select * from read_parquet([{listed}], union_by_name=true)")

    _require_same_columns(paths, [scan([path]).columns for path in paths])
    relation = scan(paths)
    (rows,) = relation.aggregate("count(*)").fetchall()[0]
    return Opened(_numbered(relation), relation.columns, is_large=rows > LARGE_FROM)


def _package(connection: Any, paths: list[str], kind: str) -> Opened:
    try:
        import pyreadstat
    except ImportError:
        raise PartialPoolError(
            'Stata, SPSS and SAS files need the extra `stats`: pip install ".[stats]".'
        ) from None
    import pandas as pd

    try:
        frames = [getattr(pyreadstat, f"read_{kind}")(path)[0] for path in paths]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise PartialPoolError(f"Could not read {paths[0]!r}: {error}.") from error
    _require_same_columns(paths, [list(frame.columns) for frame in frames])
    frame = pd.concat(frames).replace("", None)  # these formats write missing text as ""
    return Opened(_numbered(connection.from_df(frame)), list(frame.columns))


def _sheet(path: str, sheet: str | int | None, wanted: Sequence[str]) -> tuple[list[str], Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(path)
        names = workbook.sheet_names
        if sheet is not None:
            numbered = {str(i + 1): name for i, name in enumerate(names)}
            chosen = {**numbered, **{folded(name): name for name in names}}.get(folded(str(sheet)))
            if chosen is None:
                raise unknown("sheet", sheet, names)
            names = [chosen]
        grids = {name: workbook.get_sheet_by_name(name).to_python() for name in names}
    except CalamineError as error:
        raise PartialPoolError(f"Could not read {path!r} as a workbook: {error}") from error
    scores = {
        name: [
            delimited.header_score(list(map(_cell_text, row)), wanted)
            for row in grid[: delimited.HEAD_ROWS]
        ]
        for name, grid in grids.items()
        if grid
    }
    if not scores:
        raise PartialPoolError(f"{path!r} is empty: it has no header and no rows.")
    named = max(max(found)[0] for found in scores.values())
    best = [name for name, found in scores.items() if max(found)[0] == named]
    if len(best) > 1 and named:
        raise PartialPoolError(
            f"The sheets {listing(best)} all have these columns. Choose one with --sheet "
            "(in Python, pp.read(path, sheet=...))."
        )
    position = scores[best[0]].index(max(scores[best[0]]))
    header, *rows = ([_cell_text(cell) for cell in row] for row in grids[best[0]][position:])
    return [name.strip() for name in header], delimited.text_table(rows, len(header))


def _cell_text(cell: object) -> str:
    return cell.isoformat() if isinstance(cell, datetime.date) else text_of(cell)
