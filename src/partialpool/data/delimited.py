"""CSV and its relatives, as a DuckDB relation of text cells."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.request import folded
from partialpool.data.spelling import literal

SEPARATORS = (",", ";", "\t", "|", " ")
HEAD_ROWS = 50
_HEAD_CHARACTERS = 100_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by preference: almost anything is valid cp1252


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    position: int  # rows above it


def decode(content: bytes) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise PartialPoolError("The file is not text in UTF-8, UTF-16 or cp1252. Save it as CSV.")
    text = str(match)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def header_score(cells: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """The header is the first row with the most wanted names, and then with the most cells."""
    filled = [folded(cell) for cell in cells if cell.strip()]
    return len(set(filled) & set(map(folded, wanted))), len(filled)


def find_header(head: str, wanted: Sequence[str], separator: str | None) -> Header:
    candidates = []
    for mark in [separator] if separator else SEPARATORS:
        rows = csv.reader(
            io.StringIO(head[:_HEAD_CHARACTERS]), delimiter=mark, skipinitialspace=mark != " "
        )
        for position, cells in enumerate(islice(rows, HEAD_ROWS)):
            named, filled = header_score(cells, wanted)
            # A title has spaces too, so they separate only where they give every wanted name.
            if mark != " " or separator or 0 < len(set(map(folded, wanted))) == named:
                header = Header([cell.strip() for cell in cells], mark, position)
                candidates.append(((named, mark != " ", filled, -position), header))
    if not candidates:
        raise PartialPoolError("The file is empty: it has no header and no rows.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _scan(paths: Sequence[str], header: Header, width: int, options: str) -> str:
    columns = ", ".join(f"'c{i}': 'varchar'" for i in range(width))
    return (
        f"select * from read_csv([{', '.join(map(literal, paths))}], auto_detect=false, "
        f"columns={{{columns}}}, delim={literal(header.separator)}, quote='\"', escape='\"', "
        f"hive_partitioning=false, {options})"
    )


def stream(connection: Any, paths: Sequence[str], header: Header) -> Any:
    """UTF-8 files of any size, read on demand. A ragged row fails when it is reached."""
    options = f"header=true, skip={header.position}"
    return connection.sql(_scan(paths, header, len(header.names), options))


def cells(text: str, header: Header) -> Any:
    """The rows under the header as an Arrow table of text. Empty rows are left out."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    lines = io.StringIO(text[:_HEAD_CHARACTERS])
    above = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.separator != " ")
    for _ in range(header.position + 1):
        next(above)
    body = text[lines.tell() :]
    names = [f"c{i}" for i in range(len(header.names))]
    has_quotes = '"' in body
    if not (has_quotes and header.separator + ' "' in body):
        try:
            return arrow_csv.read_csv(
                io.BytesIO(body.encode()),
                arrow_csv.ReadOptions(column_names=names),
                arrow_csv.ParseOptions(delimiter=header.separator, newlines_in_values=has_quotes),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            pass  # rows differ in length: the slower reader tells harmless ones from ragged ones
    rows = _even_rows(body, header, above.line_num)
    return text_table(rows, len(names))


def _even_rows(body: str, header: Header, lines_above: int) -> list[list[str]]:
    width = len(header.names)
    needed = max(i + 1 for i, name in enumerate(header.names) if name or not i)
    reader = csv.reader(io.StringIO(body), delimiter=header.separator, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            if not "".join(row).strip():
                continue
            if len(row) < needed or "".join(row[width:]).strip():
                raise PartialPoolError(
                    f"Line {lines_above + reader.line_num:,} is ragged: it has {len(row)} cells "
                    f"and the header has {width} ({header.separator.join(row)[:60]!r}). Correct "
                    "or delete it, quote cells that hold the separator, or name the separator "
                    "with --separator."
                )
            rows.append(row[:width] + [""] * (width - len(row)))
    except csv.Error as error:
        line = lines_above + reader.line_num
        raise PartialPoolError(f"A quote that opens before line {line:,} never closes.") from error
    return rows


def text_table(rows: Sequence[Sequence[str]], width: int) -> Any:
    import pyarrow as pa

    grid = np.array(rows, object).reshape(len(rows), width)
    return pa.table({f"c{i}": pa.array(grid[:, i], pa.string()) for i in range(width)})


def without_empty_rows(table: Any) -> Any:
    import pyarrow.compute as pc

    is_filled = None
    for column in table.columns:
        has_text = pc.invert(
            pc.or_(pc.equal(pc.binary_length(column), 0), pc.utf8_is_space(column))
        )
        is_filled = has_text if is_filled is None else pc.or_(is_filled, has_text)
        if pc.all(is_filled).as_py():
            return table
    return table.filter(is_filled)
