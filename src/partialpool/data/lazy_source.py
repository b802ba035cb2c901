"""Data that an engine holds: files through DuckDB, DuckDB relations, Polars and Spark plans."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from partialpool.base import memory
from partialpool.data import files
from partialpool.data.request import Loaded, Request, find_column
from partialpool.data.selection import Selection

_BYTES_PER_CELL = 40  # as read, as arrays and in the design


class LazySource:
    def __init__(self, origin: Any) -> None:
        """`origin` is a `File` or a lazy frame."""
        self._origin = origin
        self._file = origin if isinstance(origin, files.File) else None
        self._opened: files.Opened | None = None
        self._selections: dict[tuple[Request, ...], Selection] = {}
        self.library = "polars" if type(origin).__module__.startswith("polars") else "pandas"

    def paths(self) -> tuple[str, ...]:
        return tuple(self._file.paths()) if self._file else ()

    def reading(self) -> AbstractContextManager[None]:
        return files.reading(self._file.path) if self._file else nullcontext()

    def _open(self, wanted: Sequence[str]) -> files.Opened:
        if self._opened is None:
            with self.reading():
                self._opened = self._origin.open(wanted)
        return self._opened

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        if self._file:
            return self._open(wanted).names
        import narwhals as nw

        return list(nw.from_native(self._origin).collect_schema())

    def is_large(self, requests: Sequence[Request]) -> bool:
        """Whether the rows should stay in the engine. A plan's size is unknown, so they should."""
        return not self._file or self._open([name for name, _ in requests]).is_large

    def select(self, requests: Sequence[Request]) -> Selection:
        if tuple(requests) not in self._selections:  # typing a text file's columns takes a pass
            self._selections[tuple(requests)] = self._select(requests)
        return self._selections[tuple(requests)]

    def _select(self, requests: Sequence[Request]) -> Selection:
        if self._file:
            with self.reading():
                relation, notes = files.select(self._open([name for name, _ in requests]), requests)
            return Selection(relation, {}, notes, self.library)
        import narwhals as nw

        names = self.names()
        positions = {name: find_column(name, names) for name, _ in requests}
        if (
            type(self._origin).__name__ == "DuckDBPyRelation"
        ):  # by position, so no name enters the SQL
            native = self._origin.project(
                ", ".join(f"#{positions[n] + 1} as v{i}" for i, (n, _) in enumerate(requests))
            )
        else:
            numbered = [f"c{i}" for i in range(len(names))]
            is_spark = type(self._origin).__module__.startswith("pyspark")
            renamed = (
                self._origin.toDF(*numbered)
                if is_spark
                else self._origin.rename(dict(zip(names, numbered, strict=True)))
            )
            columns = {
                f"v{i}": nw.col(numbered[positions[name]]) for i, (name, _) in enumerate(requests)
            }
            native = nw.from_native(renamed).select(**columns).to_native()
        return Selection(
            native, {name: names[i] for name, i in positions.items()}, [], self.library
        )

    def load(self, requests: Sequence[Request]) -> Loaded:
        selection = self.select(requests)
        with self.reading():
            if self.is_large(requests):
                _require_room(selection, len(requests))
            return selection.loaded(selection.collect(selection.native), requests)


def _require_room(selection: Selection, width: int) -> None:
    import narwhals as nw

    counted = nw.from_native(selection.native).select(nw.len()).to_native()
    rows = nw.from_native(selection.collect(counted)).item()
    memory.require(
        rows * (width + 2) * _BYTES_PER_CELL,
        f"This needs the rows themselves, and {rows:,} rows",
        "Use a sample of the groups. One-factor and nested Gaussian models are fitted from sums, "
        "at any size.",
    )
