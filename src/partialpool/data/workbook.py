"""One sheet of a workbook, as cells of text that keep what the cells' types said."""

import datetime
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from partialpool.base.errors import PartialPoolError, counted, listing, unknown
from partialpool.data.delimited import HEAD_ROWS, header_score
from partialpool.data.kinds import time_note
from partialpool.data.labels import text_of
from partialpool.data.request import Request, Role, find_column, folded
from partialpool.data.spelling import MISSING, SAMPLE_ROWS

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


class Sheet:
    usually_point = False  # text was typed by someone, in any language

    def __init__(self, path: str, choice: str | int | None, wanted: Sequence[str]) -> None:
        try:
            workbook = CalamineWorkbook.from_path(path)
            can_merge = not path.lower().endswith(".ods")  # the reader does not report those
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=can_merge)
                for name in _chosen(workbook, choice)
            }
            grids = {name: sheet.to_python() for name, sheet in sheets.items()}
        except CalamineError as error:
            raise PartialPoolError(f"Could not read {path!r} as a workbook: {error}") from error
        name, position = _find_header(path, grids, wanted)
        self.names = [_text(cell).strip() for cell in grids[name][position]]
        self._merged = _fill_merged(sheets[name], grids[name], position)
        self._rows = [
            row for row in grids[name][position + 1 :] if any(str(cell).strip() for cell in row)
        ]
        self.notes: list[str] = []

    def blocks(self, requests: Sequence[Request]) -> Iterator[list[Any]]:
        self.notes = []
        yield [pa.array(self._column(*request), pa.string()) for request in requests]

    def sample(self) -> list[Any]:
        texts = [cell for row in self._rows[:SAMPLE_ROWS] for cell in row if isinstance(cell, str)]
        return [pa.array(texts, pa.string())]

    def _column(self, name: str, role: Role) -> list[str]:
        position = find_column(name, self.names)
        cells = [row[position] for row in self._rows]
        if ranges := self._merged.count(position):
            self.notes.append(
                f"{name} has {counted(ranges, 'merged cell')}: each holds for all of its rows."
            )
        is_numeric = role is Role.NUMBER or (
            role is Role.EITHER and 2 * sum(map(_is_word, cells)) < len(cells)
        )
        if is_numeric and any(isinstance(c, datetime.time | datetime.timedelta) for c in cells):
            self.notes.append(time_note(name))
        return list(map(_number_text if is_numeric else _text, cells))


def _chosen(workbook: Any, choice: str | int | None) -> list[str]:
    names = list(workbook.sheet_names)
    if choice is None:
        return names
    known = {str(i + 1): n for i, n in enumerate(names)} | {folded(n): n for n in names}
    if folded(str(choice)) not in known:
        raise unknown("sheet", choice, names)
    return [known[folded(str(choice))]]


def _find_header(path: str, grids: dict[str, Any], wanted: Sequence[str]) -> tuple[str, int]:
    """The sheet, and the row in it."""
    scores = {
        name: [header_score(list(map(_text, row)), wanted) for row in grid[:HEAD_ROWS]]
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
    return best[0], scores[best[0]].index(max(scores[best[0]]))


def _fill_merged(sheet: Any, grid: list[list[Any]], header: int) -> list[int]:
    """Copies each merged cell under the header down its rows. Gives the column of each."""
    first_row, first_column = sheet.start
    columns = []
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        top, bottom, left = top - first_row, bottom - first_row, left - first_column
        if header < top < min(bottom, len(grid)) and 0 <= left < len(grid[0]):
            columns.append(left)
            for row in grid[top + 1 : bottom + 1]:
                row[left] = grid[top][left]
    return columns


def _is_word(cell: object) -> bool:
    is_text = isinstance(cell, str) and not re.fullmatch(MISSING, cell.strip())
    return is_text and any(map(str.isalpha, str(cell)))


def _text(cell: object) -> str:
    return cell.isoformat() if isinstance(cell, datetime.date) else text_of(cell)


def _number_text(cell: object) -> str:
    """1.234 as 1234e-3, which means the same whatever decimal mark the text cells use."""
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    if isinstance(cell, datetime.timedelta):
        cell = cell / datetime.timedelta(days=1)
    if isinstance(cell, float) and not cell.is_integer():
        exact = Decimal(repr(cell))
        exponent = int(exact.as_tuple().exponent)
        return f"{exact.scaleb(-exponent):f}e{exponent}"
    return _text(cell)
