"""The columns that a model needs, still inside the engine that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from partialpool.data.columns import column_of
from partialpool.data.conversion import converted
from partialpool.data.request import Loaded, Request


@dataclass(frozen=True)
class Selection:
    native: Any  # a frame with one column v0, v1, ... for each request
    spelled: dict[str, str]
    notes: list[str]
    library: str

    def collect(self, native: Any) -> Any:
        """Runs a query on this frame.

        Gives a Polars frame for Polars, and otherwise an Arrow table.
        """
        if type(native).__module__.startswith("polars"):
            return native.collect(engine="streaming")
        if type(native).__module__.startswith("pyspark"):
            return native.toArrow()
        return native if hasattr(native, "column_names") else native.to_arrow_table()

    def loaded(self, table: Any, requests: Sequence[Request]) -> Loaded:
        columns = [column_of(table[f"v{i}"]) for i in range(len(requests))]
        return converted(requests, columns, self.spelled, self.notes)
