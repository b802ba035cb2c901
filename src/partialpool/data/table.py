"""A result table, before it becomes a frame of the user's own kind."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels


@frozen
class Table:
    columns: dict[str, Any]  # arrays or Labels

    @classmethod
    def keyed(cls, keys: Mapping[str, Labels], columns: Mapping[str, Any]) -> "Table":
        """Keys first. One that is named like another column gets the suffix `_id`."""
        named = {f"{name}_id" if name in columns else name: key for name, key in keys.items()}
        return cls({**named, **columns})

    @classmethod
    def of_rows(cls, names: Mapping[str, type], rows: Iterable[Sequence[Any]]) -> "Table":
        columns = list(zip(*rows, strict=True)) or [()] * len(names)
        kinds = [object if kind is str else kind for kind in names.values()]
        return cls({n: np.array(c, k) for n, c, k in zip(names, columns, kinds, strict=True)})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Array:
        column = self.columns[name]
        return column.values if isinstance(column, Labels) else np.asarray(column)

    def take(self, index: Array | slice) -> "Table":
        return Table({name: column[index] for name, column in self.columns.items()})

    def rows(self) -> list[dict[str, Any]]:
        columns = [self[name].tolist() for name in self.columns]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def frame(self, library: str) -> Any:
        """A Polars or pandas frame. NaN stands for missing."""
        if library == "polars":
            import polars as pl

            if (rows := self._few_plain_rows()) is not None:  # Polars is slow to start a column
                return pl.from_dicts(rows)
            return pl.DataFrame([self._polars(name) for name in self.columns])
        import pandas as pd

        return pd.DataFrame({name: self._pandas(name) for name in self.columns})

    def _few_plain_rows(self) -> list[dict[str, Any]] | None:
        """The rows of a short table, if they are only of text and of doubles that are not NaN."""
        arrays = [c for c in self.columns.values() if isinstance(c, np.ndarray)]
        if not 0 < len(self) < 30 or len(arrays) < len(self.columns):
            return None
        if not all(a.dtype == float or set(map(type, a)) == {str} for a in arrays):
            return None
        rows = self.rows()
        return rows if all(v == v for row in rows for v in row.values()) else None

    def _polars(self, name: str) -> Any:
        import polars as pl

        column, values = self.columns[name], self[name]
        if values.dtype == object:
            series = pl.Series(name, values.tolist())
            series = series.cast(pl.String) if isinstance(series.dtype, pl.Null) else series
        else:
            series = pl.Series(name, values, nan_to_null=True)
        dtype = column.dtype if isinstance(column, Labels) else None
        return series if dtype is None else series.cast(dtype)

    def _pandas(self, name: str) -> Any:
        import pandas as pd

        column = self.columns[name]
        if isinstance(column, Labels) and column.dtype is not None:
            return pd.Series(self[name], dtype=column.dtype)
        return self[name]
