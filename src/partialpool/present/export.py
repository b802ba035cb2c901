"""Tables as CSV, JSON, Parquet and workbooks."""

import io
import json
import math
import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.writing import replacing
from partialpool.data.labels import Labels, text_of
from partialpool.data.table import Table

SUFFIXES = (".csv", ".json", ".parquet", ".xlsx")
_BLOCK_ROWS = 20_000
_SHEET_ROWS = 1_048_575
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _records(table: Table) -> list[tuple[Any, ...]]:
    """Rows of Python values, with None for what is missing."""
    return list(zip(*(_cells(table[name]) for name in table.columns), strict=True))


def _cells(values: Array) -> list[Any]:
    if values.dtype.kind in "mM":  # tolist() would make integers of nanoseconds
        return [None if value != value else text_of(value) for value in values]
    return [None if value != value else value for value in values.tolist()]


def _field(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    text = "" if value is None else str(value)
    if isinstance(value, str) and _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _numbers(values: Array, is_present: Array) -> Any:
    """An Arrow array. This and `_texts` avoid pa.array(), which would import pandas."""
    import pyarrow as pa

    parts = np.packbits(is_present, bitorder="little"), np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), list(map(pa.py_buffer, parts)))


def _texts(texts: Iterable[str]) -> Any:
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    parts = np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded)
    return pa.Array.from_buffers(pa.string(), len(encoded), [None, *map(pa.py_buffer, parts)])


def _speller(column: Array | Labels) -> Callable[[slice], Any]:
    """Gives some rows' fields as an Arrow array, with nulls for what is missing."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column, Labels):  # each level is spelled only once
        levels, codes = _speller(column.levels)(slice(None)), column.codes
        return lambda rows: levels.take(_numbers(codes[rows], codes[rows] >= 0))
    values = np.asarray(column)
    if values.dtype.kind == "b":
        return _speller(Labels(values.astype(np.int8), np.array([False, True], object)))
    if values.dtype.kind not in "iuf":
        return lambda rows: _texts(map(_field, _cells(values[rows])))

    def digits(rows: slice) -> Any:
        texts = _numbers(values[rows], ~np.isnan(values[rows])).cast(pa.string())
        if values.dtype.kind == "f" and (values[rows] == values[rows].round()).any():
            return pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0")  # still a float
        return texts

    return digits


def _csv_blocks(table: Table) -> Iterator[bytes]:
    """Arrow spells and joins the fields. Its own writer would put every label in quotes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    spellers = [_speller(column) for column in table.columns.values()]
    comma, line_end = _texts(",\n")

    def block(start: int) -> bytes:
        fields = [spell(slice(start, start + _BLOCK_ROWS)) for spell in spellers]
        lines = pc.binary_join_element_wise(*fields, comma, null_handling="replace")
        ends = _numbers(np.array([0, len(lines)], np.int32), np.ones(2, bool))
        text = pc.binary_join(pa.ListArray.from_arrays(ends, lines), line_end)[0]
        return text.as_buffer().to_pybytes() + b"\n"

    yield ",".join(map(_field, table.columns)).encode() + b"\n"
    yield from work.ahead(block, range(0, len(table), _BLOCK_ROWS))


def csv_text(table: Table) -> str:
    return b"".join(_csv_blocks(table)).decode()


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
        elif suffix == ".csv":
            with draft.open("wb") as file:
                file.writelines(_csv_blocks(table))
        else:
            draft.write_text(json_text(table), "utf-8", newline="")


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
