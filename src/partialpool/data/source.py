"""Whatever a user passes as `data`, behind one interface."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from narwhals import dependencies

from partialpool.base.errors import PartialPoolError
from partialpool.data import engines, packages
from partialpool.data.files import File
from partialpool.data.interface import Source as Source
from partialpool.data.lazy_source import PlanSource
from partialpool.data.memory_source import MemorySource
from partialpool.data.spelling import Conventions

_TABLES = (
    dependencies.is_polars_dataframe,
    dependencies.is_pandas_dataframe,
    dependencies.is_pyarrow_table,
)
_PLANS: dict[Callable[[Any], bool], type[engines.Engine]] = {
    dependencies.is_polars_lazyframe: engines.Polars,
    dependencies.is_duckdb_relation: engines.DuckDB,
    dependencies.is_pyspark_dataframe: engines.Spark,
    dependencies.is_pyspark_connect_dataframe: engines.Spark,
}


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
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike | File):
        return _file_source(data if isinstance(data, File) else read(data))
    if isinstance(data, Mapping) or any(is_table(data) for is_table in _TABLES):
        return MemorySource(data)
    for is_plan, engine in _PLANS.items():
        if is_plan(data):
            return PlanSource(data, engine())
    raise PartialPoolError(
        "data must be a pandas, Polars or PyArrow table, a dict of columns, a path, a DuckDB "
        f"relation or a Spark DataFrame, not {type(data).__name__}."
    )


def _file_source(file: File) -> Source:
    from partialpool.data.parquet import ParquetSource
    from partialpool.data.text_source import TextSource

    suffix = Path(file.paths()[0]).suffix.lower()
    if suffix in packages.READERS:
        return packages.PackageSource(file, suffix)
    return ParquetSource(file) if suffix in (".parquet", ".pq") else TextSource(file)
