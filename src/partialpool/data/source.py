"""Whatever a user passes as `data`, behind one interface."""

import os
from collections.abc import Mapping
from typing import Any

from partialpool.base.errors import PartialPoolError
from partialpool.data.files import File
from partialpool.data.lazy_source import LazySource
from partialpool.data.memory_source import MemorySource
from partialpool.data.spelling import Conventions

Source = MemorySource | LazySource


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    labels: str | None = None,
) -> File:
    """A file to pass as `data`, with the options that settle what is ambiguous in it.

    `sheet` is a name, or a number counted from 1. `decimal` is "." or ",". `dates` is "dmy" or
    "mdy". `labels` is "merge" or "exact", for labels such as Leeds and LEEDS. A plain path needs
    none of this.
    """
    separator = "\t" if separator in ("tab", r"\t") else separator
    return File(os.fspath(path), sheet, separator, Conventions(decimal, dates, labels))


def source_of(data: Any) -> Source:
    if isinstance(data, MemorySource | LazySource):
        return data
    if isinstance(data, str | os.PathLike):
        data = read(data)
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(data).__mro__}
    eager = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table")}
    if isinstance(data, Mapping) or kinds & eager:
        return MemorySource(data)
    lazy = {("polars", "LazyFrame"), ("pyspark", "DataFrame")}
    if isinstance(data, File) or kinds & lazy or type(data).__name__ == "DuckDBPyRelation":
        return LazySource(data)
    raise PartialPoolError(
        "data must be a pandas, Polars or PyArrow table, a dict of columns, a path, a DuckDB "
        f"relation or a Spark DataFrame, not {type(data).__name__}."
    )
