"""CSV and its relatives. Arrow parses every file, of any size, one block of lines at a time."""

import codecs
import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TextIO

import numpy as np

from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.request import Request, find_columns, folded
from partialpool.data.spelling import SAMPLE_ROWS

SEPARATORS = (",", ";", "\t", "|", " ")
HEAD_ROWS = 50
BLOCK = 1 << 22  # characters
_PIECES = 32  # in which a block is read: small ones stay in the cache, and need no fresh memory
_HEAD_CHARACTERS = 100_000
_LONGEST_FIELD = 10_000  # lines
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # by preference: almost anything is valid cp1252
_NOT_TEXT = "The file is not text in one of UTF-8, UTF-16 and cp1252. Save it as CSV in UTF-8."


@frozen
class Header:
    names: list[str]
    separator: str
    lines: int  # with those above it


def header_score(fields: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """The header is the first row with the most wanted names, and then with the most fields."""
    filled = [folded(field) for field in fields if field.strip()]
    return len(set(filled) & set(map(folded, wanted))), len(filled)


def find_header(head: str, wanted: Sequence[str], separator: str | None) -> Header:
    candidates = []
    for mark in [separator] if separator else SEPARATORS:
        rows = csv.reader(io.StringIO(head), delimiter=mark, skipinitialspace=mark != " ")
        for position, fields in enumerate(islice(rows, HEAD_ROWS)):
            named, filled = header_score(fields, wanted)
            # A title has spaces too, so they separate only where they give every wanted name.
            if mark != " " or separator or 0 < len(set(map(folded, wanted))) == named:
                header = Header([field.strip() for field in fields], mark, rows.line_num)
                candidates.append(((named, mark != " ", filled, -position), header))
    if not candidates:
        raise PartialPoolError("The file is empty: it has no header and no rows.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


class Delimited:
    def __init__(self, path: str, separator: str | None, wanted: Sequence[str]) -> None:
        self._path = path
        with self._bytes() as content:
            self._encoding = _encoding_of(content)
        with self._text() as text:
            self._header = find_header(text.read(_HEAD_CHARACTERS), wanted, separator)
        self.names = self._header.names
        self.notes: list[str] = []
        self.usually_point = self._header.separator != ";"

    def blocks(self, requests: Sequence[Request]) -> Iterator[list[Any]]:
        positions = find_columns([name for name, _ in requests], self.names)
        return (table.select(positions).columns for table in self._tables())

    def sample(self) -> list[Any]:
        return [
            chunk
            for table in islice(self._tables(), 1)
            for column in table.slice(0, SAMPLE_ROWS).columns
            for chunk in column.chunks
        ]

    def _bytes(self) -> Any:
        return (gzip.open if self._path.lower().endswith(".gz") else open)(self._path, "rb")

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        with io.TextIOWrapper(self._bytes(), self._encoding) as text:
            try:
                yield text
            except UnicodeError as error:
                raise PartialPoolError(_NOT_TEXT) from error

    def _tables(self) -> Iterator[Any]:
        with self._text() as text:
            above = sum(1 for _ in islice(text, self._header.lines))
            blocks = iter(partial(_whole_rows, text), b"")
            for block, table, uneven in work.ahead(partial(_parse, self._header), blocks):
                table = _with_uneven(table, uneven, self._header, above)
                if table[-1][-1].as_py().endswith("\n") and not block.rstrip().endswith(b'"'):
                    raise _unclosed(above + len(table))
                above += block.count(b"\n") if b'"' in block else len(table)
                yield _without_empty_rows(table)


def _encoding_of(content: Any) -> str:
    """From the first block that is not plain ASCII."""
    blocks = iter(lambda: content.read(BLOCK // _PIECES) + content.readline(), b"")
    sample = next((block for block in blocks if not block.isascii()), b"")
    if not sample:
        return "ascii"  # which is decoded twice as fast
    from charset_normalizer import from_bytes

    if sample.startswith(codecs.BOM_UTF16_LE) and len(sample) % 2:
        sample += content.read(1)  # the other half of the line end
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    found = min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)
    if found is None:
        raise PartialPoolError(_NOT_TEXT)
    return "utf_8_sig" if found == "utf_8" else found


def _whole_rows(text: TextIO) -> bytes:
    """The next block of lines, in UTF-8. It does not end inside quotes."""
    lines = [text.read(BLOCK // _PIECES).encode() for _ in range(_PIECES)]
    lines.append(text.readline().encode())
    quotes = sum(part.count(b'"') for part in lines if b'"' in part)
    while quotes % 2 and lines[-1] and len(lines) < _LONGEST_FIELD:
        lines.append(text.readline().encode())
        quotes += lines[-1].count(b'"')
    block = b"".join(lines)
    return block if block.endswith(b"\n") or not block else block + b"\n"


def _parse(header: Header, block: bytes) -> tuple[bytes, Any, list[Any]]:
    """The block, its rows as an Arrow table of text, and those with another count of fields."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    mark, names = header.separator, [f"c{i}" for i in range(len(header.names))]
    # Arrow sees a quote only at the very start of a field. One character is quicker to look for.
    if mark != " " and b'"' in block and b' "' in block:
        quoted = rf'(?m)(?:^|(?<={re.escape(mark)})) *("[^"]*(?:""[^"]*)*")'
        block = re.sub(quoted.encode(), rb"\1", block)
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(block),
        # Arrow's own threads could not say which rows are uneven.
        arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=len(block) + 1),
        arrow_csv.ParseOptions(
            delimiter=mark,
            ignore_empty_lines=False,
            newlines_in_values=b'"' in block,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return block, table, uneven


def _with_uneven(table: Any, uneven: list[Any], header: Header, lines_above: int) -> Any:
    """Puts those rows back in their places. They may differ only by empty fields at their ends."""
    import pyarrow as pa

    if not uneven:
        return table
    evened = "".join(_evened(row, header, lines_above) + "\n" for row in uneven)
    is_uneven = np.zeros(len(table) + len(uneven), bool)
    is_uneven[[row.number - 1 for row in uneven]] = True
    places = np.argsort(np.argsort(is_uneven, kind="stable"))
    return pa.concat_tables([table, _parse(header, evened.encode())[1]]).take(places)


def _evened(row: Any, header: Header, lines_above: int) -> str:
    """The row with as many fields as the header."""
    mark, width = header.separator, len(header.names)
    filled = row.text.rstrip(mark + " \t")
    fields = row.actual_columns - row.text.count(mark, len(filled))
    needed = max(i + 1 for i, name in enumerate(header.names) if name or not i)
    if filled and (fields > width or row.actual_columns < needed):
        if "\n" in row.text and row.text.count('"') % 2:
            raise _unclosed(lines_above + row.number)
        raise PartialPoolError(
            f"Line {lines_above + row.number:,} is ragged: it has {row.actual_columns} cells and "
            f"the header has {width} ({row.text[:60]!r}). Correct or delete it, quote cells that "
            "hold the separator, or name the separator with --separator."
        )
    return str(filled + mark * (width - fields))


def _unclosed(line: int) -> PartialPoolError:
    return PartialPoolError(f"A quote that opens in line {line:,} never closes.")


def _without_empty_rows(table: Any) -> Any:
    import pyarrow.compute as pc

    is_filled = None
    for column in table.columns:
        has_text = pc.and_not(pc.binary_length(column).cast("bool"), pc.utf8_is_space(column))
        is_filled = has_text if is_filled is None else pc.or_(is_filled, has_text)
        if pc.all(is_filled).as_py():
            return table
    return table.filter(is_filled)
