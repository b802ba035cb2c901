"""Data that an engine holds: files through DuckDB, DuckDB relations, Polars and Spark plans."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from partialpool.base import memory
from partialpool.data import files
from partialpool.data.memory_source import MemorySource
from partialpool.data.request import Loaded, Request, find_column

_BYTES_PER_CELL = 60  # as read, as arrays and in the design


@dataclass(frozen=True)
class Selection:
    """A lazy frame with one column v0, v1, ... for each request."""

    native: Any
    spelled: dict[str, str]
    notes: list[str]


class LazySource:
    def __init__(self, origin: Any) -> None:
        """`origin` is a `File` or a lazy frame."""
        self._origin = origin
        self._opened: files.Opened | None = None
        self.library = "polars" if type(origin).__module__.startswith("polars") else "pandas"

    def reading(self) -> AbstractContextManager[None]:
        is_file = isinstance(self._origin, files.File)
        return files.reading(self._origin.path) if is_file else nullcontext()

    def _open(self, wanted: Sequence[str]) -> files.Opened:
        if self._opened is None:
            with self.reading():
                self._opened = self._origin.open(wanted)
        return self._opened

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        if isinstance(self._origin, files.File):
            return self._open(wanted).names
        import narwhals as nw

        return list(nw.from_native(self._origin).collect_schema())

    def is_large(self, requests: Sequence[Request]) -> bool:
        """Whether the rows should stay in the engine. A plan's size is unknown, so they should."""
        if isinstance(self._origin, files.File):
            return self._open([name for name, _ in requests]).is_large
        return True

    def select(self, requests: Sequence[Request]) -> Selection:
        if isinstance(self._origin, files.File):
            with self.reading():
                relation, notes = files.select(self._open([n for n, _ in requests]), requests)
            return Selection(relation, {}, notes)
        import narwhals as nw

        names = self.names()
        spelled = {name: names[find_column(name, names)] for name, _ in requests}
        columns = [
            nw.nth(names.index(spelled[name])).alias(f"v{i}") for i, (name, _) in enumerate(requests)
        ]
        return Selection(nw.from_native(self._origin).select(columns).to_native(), spelled, [])

    def load(self, requests: Sequence[Request]) -> Loaded:
        selection = self.select(requests)
        with self.reading():
            if self.is_large(requests):
                self.require_room(selection.native, len(requests), "This model needs its rows")
            table = self.collect(selection.native)
        loaded = Loaded(spelled=selection.spelled, notes=list(selection.notes))
        for i, (name, role) in enumerate(requests):
            one = MemorySource({name: table[f"v{i}"]}).load([(name, role)])
            loaded.columns |= one.columns
            loaded.notes += one.notes
        return loaded

    def require_room(self, native: Any, width: int, reason: str) -> None:
        import narwhals as nw

        counted = nw.from_native(native).select(nw.len()).to_native()
        rows = nw.from_native(self.collect(counted)).item()
        memory.require(
            rows * (width + 2) * _BYTES_PER_CELL,
            f"{reason} in memory, and {rows:,} rows",
            "One-factor and nested Gaussian models are fitted from sums, at any size.",
        )

    def collect(self, native: Any) -> Any:
        """A Polars frame for Polars, and otherwise an Arrow table."""
        if self.library == "polars":
            return native.collect(engine="streaming")
        return native.toArrow() if hasattr(native, "sparkSession") else native.to_arrow_table()
