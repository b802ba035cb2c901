"""Tables as CSV, JSON, Parquet and workbooks."""

import csv
import io
import json
import math
import os
import re
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.writing import replacing
from partialpool.data.labels import text_of
from partialpool.data.table import Table

SUFFIXES = (".csv", ".json", ".parquet", ".xlsx")
_SHEET_ROWS = 1_048_575
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _records(table: Table) -> list[tuple[Any, ...]]:
    """Rows of Python values, with None for what is missing."""
    return list(zip(*(_cells(table[name]) for name in table.columns), strict=True))


def _cells(values: Array) -> list[Any]:
    if values.dtype.kind in "mM":  # tolist() would make integers of nanoseconds
        return [None if value != value else text_of(value) for value in values]
    return [None if value != value else value for value in values.tolist()]


def _inert(value: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    is_formula = (
        isinstance(value, str) and _FORMULA.match(value) and not _PLAIN_NUMBER.fullmatch(value)
    )
    return f"'{value}" if is_formula else value


def csv_text(table: Table) -> str:
    lines: list[str] = []
    # The writer quotes the characters of its own line end, so that has both, until it is cut.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows(map(_inert, row) for row in [tuple(table.columns), *_records(table)])
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def json_text(table: Table) -> str:
    """One object for each row. JSON has no infinity, so that is null too."""
    rows = [
        {
            name: None if isinstance(v, float) and math.isinf(v) else v
            for name, v in zip(table.columns, row, strict=True)
        }
        for row in _records(table)
    ]
    return json.dumps(rows, default=str, allow_nan=False) + "\n"


def require_suffix(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise PartialPoolError(
            f"The table's file must end in {', '.join(SUFFIXES)}, and {os.fspath(path)!r} does not."
        )
    return suffix


def write_table(table: Table, path: str | os.PathLike[str], inputs: Sequence[str] = ()) -> None:
    suffix = require_suffix(path)
    with replacing(path, inputs) as draft:
        if suffix == ".parquet":
            import pyarrow as pa
            from pyarrow import parquet

            parquet.write_table(
                pa.table({name: pa.array(table[name], from_pandas=True) for name in table.columns}),
                draft,
            )
        elif suffix == ".xlsx":
            _write_workbook(table, draft)
        else:
            draft.write_text(
                csv_text(table) if suffix == ".csv" else json_text(table), "utf-8", newline=""
            )


def _write_workbook(table: Table, path: Path) -> None:
    import xlsxwriter

    if len(table) > _SHEET_ROWS:
        raise PartialPoolError(
            f"A sheet holds {_SHEET_ROWS:,} rows, and the table has {len(table):,}. Write .csv or "
            ".parquet."
        )
    # Zipped in memory and from a folder of its own, so that a full disk leaves nothing behind.
    content = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="partialpool-") as folder:
        workbook = xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": folder})
        _fill(workbook.add_worksheet(), table)
        try:
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            # Its zip file must close now, while the buffer under it is still open.
            traceback.clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None
    path.write_bytes(content.getvalue())


def _fill(sheet: Any, table: Table) -> None:
    sheet.freeze_panes(1, 0)
    for r, row in enumerate([tuple(table.columns), *_records(table)]):
        for c, value in enumerate(row):
            largest = 1e15 if isinstance(value, int) else math.inf  # longer ids would be rounded
            if isinstance(value, int | float) and abs(value) < largest:
                sheet.write(r, c, value)
            elif value is not None:  # write_string never makes a formula or a link
                sheet.write_string(r, c, str(value))
