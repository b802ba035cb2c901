"""Data that an engine holds: files through DuckDB, DuckDB relations, Polars and Spark plans."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from partialpool.base import memory
from partialpool.data.engines import Engine, Polars
from partialpool.data.interface import Source
from partialpool.data.request import Loaded, Request, find_columns
from partialpool.data.selection import Selection

_BYTES_PER_CELL = 40  # as read, as arrays and in the design


class LazySource(Source):
    def __init__(self, engine: Engine, origin: str) -> None:
        self._engine, self._origin = engine, origin
        self._selections: dict[tuple[Request, ...], Selection] = {}

    @abstractmethod
    def _select(self, requests: Sequence[Request]) -> Selection: ...

    def _is_large(self, selection: Selection) -> bool:
        """A plan's size is unknown until it has run."""
        return True

    def _selection(self, requests: Sequence[Request]) -> Selection:
        key = tuple(dict.fromkeys(requests))
        if key not in self._selections:  # a text file is parsed for each
            with self._engine.reading(self._origin):
                self._selections[key] = replace(self._select(key), origin=self._origin)
        return self._selections[key]

    def in_engine(self, requests: Sequence[Request]) -> Selection | None:
        selection = self._selection(requests)
        if any(kind.needs_conversion(role) for (_, role), kind in selection.kinds.items()):
            return None
        return selection if self._is_large(selection) else None

    def load(self, requests: Sequence[Request]) -> Loaded:
        selection = self._selection(requests)
        if self._is_large(selection):
            rows = selection.count()
            memory.require(
                rows * (len(requests) + 2) * _BYTES_PER_CELL,
                f"This needs the rows themselves, and {rows:,} rows",
                "Use a sample of the groups. One-factor and nested Gaussian models are fitted from "
                "sums, at any size.",
            )
        return selection.rows()


class PlanSource(LazySource):
    """A user's own lazy frame."""

    def __init__(self, native: Any, engine: Engine) -> None:
        super().__init__(engine, "the data")
        self._native = native
        self.library = "polars" if isinstance(engine, Polars) else "pandas"

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        with self._engine.reading(self._origin):
            is_polars = self.library == "polars"
            return list(self._native.collect_schema() if is_polars else self._native.columns)

    def _select(self, requests: Sequence[Request]) -> Selection:
        names = self.names()
        positions = find_columns([name for name, _ in requests], names)
        picked = self._engine.pick(self._native, positions)
        spelled = {name: names[i] for (name, _), i in zip(requests, positions, strict=True)}
        return replace(Selection.of(picked, self._engine, requests), spelled=spelled)
