"""Whatever a user passes as `data`, behind one interface."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from partialpool.base.errors import PartialPoolError
from partialpool.data import engines, packages
from partialpool.data.files import File
from partialpool.data.interface import Source as Source
from partialpool.data.lazy_source import PlanSource
from partialpool.data.memory_source import MemorySource
from partialpool.data.spelling import Conventions


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    labels: Literal["merge", "exact"] | None = None,
) -> File:
    """Names a file to pass as `data`, and settles what is ambiguous in it.

    A plain path needs none of this.

    Parameters
    ----------
    path
        A file, a glob, or "-" for standard input.
    sheet
        A workbook's sheet: its name, or its number counted from 1.
    separator
        The mark between fields, such as ";" or "tab".
    decimal
        The decimal mark: "." or ",".
    dates
        The order in dates such as 01/02/2024: "dmy" or "mdy".
    labels
        Whether labels such as Leeds and LEEDS are one: "merge" or "exact".

    Returns
    -------
    File
        It is read only when it is fitted.

    Examples
    --------
    >>> data = pp.read("examples/radon.csv", decimal=".")
    >>> pp.means(data, "log_radon", by="county").n_obs
    919
    """
    separator = "\t" if separator in ("tab", r"\t") else separator
    return File(os.fspath(path), sheet, separator, Conventions(decimal, dates, labels))


def source_of(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike | File):
        return _file_source(data if isinstance(data, File) else read(data))
    from narwhals import dependencies as kinds

    tables = kinds.is_polars_dataframe, kinds.is_pandas_dataframe, kinds.is_pyarrow_table
    if isinstance(data, Mapping) or any(is_table(data) for is_table in tables):
        return MemorySource(data)
    plans: dict[Callable[[Any], bool], type[engines.Engine]] = {
        kinds.is_polars_lazyframe: engines.Polars,
        kinds.is_duckdb_relation: engines.DuckDB,
        kinds.is_pyspark_dataframe: engines.Spark,
        kinds.is_pyspark_connect_dataframe: engines.Spark,
    }
    for is_plan, engine in plans.items():
        if is_plan(data):
            return PlanSource(data, engine())
    raise PartialPoolError(
        "data must be a pandas, Polars or PyArrow table, a dict of columns, a path, a DuckDB "
        f"relation or a Spark DataFrame, not {type(data).__name__}."
    )


def _file_source(file: File) -> Source:
    suffix = Path(file.paths()[0]).suffix.lower()
    if suffix in packages.READERS:
        return packages.PackageSource(file, suffix)
    if suffix in (".parquet", ".pq"):
        from partialpool.data.parquet import ParquetSource

        return ParquetSource(file)
    from partialpool.data.text_source import TextSource

    return TextSource(file)
