"""One column of a pandas, Polars or Arrow table, or a plain sequence, as numbers or labels."""

import datetime
import numbers
from dataclasses import replace
from itertools import count
from typing import Any, Literal

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.labels import Labels

Kind = Literal["number", "date", "category", "text"]
_EPOCH, _DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")


class PandasColumn:
    """Also takes NumPy arrays, for which numbers need no pandas."""

    def __init__(self, series: Any) -> None:
        self._series = series

    def kind(self) -> Kind:
        dtype = self._series.dtype
        if dtype.kind in "biuf":
            return "number"
        if dtype.kind in "mM":
            return "date"
        if str(dtype) == "category":
            return "category"
        from pandas.api.types import infer_dtype

        inferred = infer_dtype(self._series)
        if inferred in (
            "integer",
            "floating",
            "mixed-integer-float",
            "decimal",
            "boolean",
            "empty",
        ):
            return "number"
        return "date" if inferred in ("date", "datetime") else "text"

    def numbers(self) -> Array:
        series = self._series
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            return np.asarray(series)
        import pandas as pd

        series = pd.Series(series)
        if series.dtype.kind == "m":
            return _days(series.to_numpy())
        if self.kind() == "date":
            return _days(pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy())
        return np.asarray(series.astype("Float64").to_numpy(float, na_value=np.nan))

    def labels(self) -> Labels:
        series = self._series
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufM":
            return Labels.of(np.asarray(series))
        import pandas as pd

        series = pd.Series(series)
        codes, levels = series.factorize()
        try:
            order = np.asarray(levels.argsort())
        except TypeError:  # numbers among text
            return PandasColumn(series.astype("string")).labels()
        return _in_order(codes, np.asarray(levels), order, series.dtype)


class PolarsColumn:
    def __init__(self, series: Any) -> None:
        self._series = series

    def kind(self) -> Kind:
        import polars as pl

        dtype = self._series.dtype
        if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
            return "number"
        if dtype.is_temporal():
            return "date"
        return "category" if dtype in (pl.Categorical, pl.Enum) else "text"

    def numbers(self) -> Array:
        import polars as pl

        series, dtype = self._series, self._series.dtype
        if dtype.is_temporal():
            return _days(series.to_numpy())
        is_plain = dtype.is_integer() or isinstance(dtype, pl.Float64 | pl.Boolean)
        return (series if is_plain and not series.has_nulls() else series.cast(float)).to_numpy()

    def labels(self) -> Labels:
        import polars as pl

        series, dtype = self._series, self._series.dtype
        if self.kind() in ("number", "date"):
            present = Labels.of(series.drop_nulls().to_numpy())
            return replace(_with_gaps(present, series.is_null().to_numpy()), dtype=dtype)
        if len(series) < 1000 and dtype != pl.Enum:  # Polars takes longer to start a query
            values = series.to_list()
            texts = sorted(set(values) - {None})
            position = dict(zip([None, *texts], count(-1)))
            codes = np.fromiter(map(position.get, values), np.intp, len(values))
            return Labels(codes, np.array(texts, object), dtype)
        present = series.drop_nulls() if series.has_nulls() else series
        keys = present.hash() if dtype == pl.String else present.to_physical()
        twin = _twins(keys.to_numpy().astype(np.uint64, copy=False))
        is_own = np.zeros(len(twin), bool)
        is_own[twin] = True
        members = np.flatnonzero(is_own)
        levels = present[members]
        order = (levels if dtype == pl.Enum else levels.cast(pl.String)).arg_sort().to_numpy()
        rank = np.empty(len(twin), np.intp)
        rank[members[order]] = np.arange(len(members))
        labels = Labels(rank.take(twin), levels.cast(pl.String).to_numpy()[order], dtype)
        return _with_gaps(labels, series.is_null().to_numpy()) if series.has_nulls() else labels


class ArrowColumn:
    def __init__(self, array: Any) -> None:
        import pyarrow as pa

        self._is_category = pa.types.is_dictionary(array.type)
        self._array = array.cast(array.type.value_type) if self._is_category else array

    def kind(self) -> Kind:
        from pyarrow import types

        tests = (
            types.is_integer,
            types.is_floating,
            types.is_boolean,
            types.is_decimal,
            types.is_null,
        )
        if self._is_category:
            return "category"
        if any(test(self._array.type) for test in tests):
            return "number"
        return "date" if types.is_temporal(self._array.type) else "text"

    def numbers(self) -> Array:
        import pyarrow as pa

        array = self._array
        if self.kind() == "date":
            return _days(array.to_numpy())
        is_plain = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
        if not is_plain or array.null_count:
            array = array.cast(pa.float64(), safe=False)
        return np.asarray(array.to_numpy())

    def labels(self) -> Labels:
        import pyarrow as pa
        import pyarrow.compute as pc

        array = self._array
        if self.kind() in ("number", "date"):
            return _with_gaps(Labels.of(array.drop_null().to_numpy()), array.is_null().to_numpy())
        coded = array.cast(pa.large_string()).combine_chunks().dictionary_encode()
        levels = coded.dictionary.to_numpy(zero_copy_only=False)
        order = pc.array_sort_indices(coded.dictionary).to_numpy()
        return _in_order(coded.indices.fill_null(-1).to_numpy(), levels, order, None)


Column = PandasColumn | PolarsColumn | ArrowColumn


def column_of(values: Any) -> Column:
    library = type(values).__module__.partition(".")[0]
    if library == "polars":
        return PolarsColumn(values)
    if library == "pyarrow":
        import pyarrow as pa

        return ArrowColumn(pa.chunked_array([values]) if isinstance(values, pa.Array) else values)
    if library == "pandas":
        return PandasColumn(values)
    if isinstance(values, str | numbers.Number | datetime.date):
        values = [values]
    array = np.asarray(values)
    if array.ndim != 1:
        raise PartialPoolError(f"A column must be one-dimensional, not of shape {array.shape}.")
    # NumPy would turn a NaN among strings into the text "nan".
    return PandasColumn(np.array(values, object) if array.dtype.kind == "U" else array)


def _twins(keys: Array) -> Array:
    """For each row, one row that stands for all those with its key.

    This is a hash table without loops: rows write their numbers to their slots, and those that
    read back another key's try again with other slots. It is three times as fast as Polars' own
    coding of text. With a million groups, two share a 64-bit hash once in 40 million data sets.
    """
    bits = len(keys).bit_length() + 1
    table, twin = np.empty(1 << bits, np.uint32), np.empty(0, np.uint32)
    rows, left, multiplier = np.arange(len(keys), dtype=np.uint32), keys, 1
    while len(rows):
        multiplier = multiplier * 0x9E3779B97F4A7C15 % 2**64
        slots = left * np.uint64(multiplier)
        slots >>= np.uint64(64 - bits)
        table[slots.view(np.int64)] = rows
        found = table.take(slots.view(np.int64))
        if len(twin):
            twin[rows] = found
        else:
            twin = found
        clashes = np.flatnonzero(keys.take(found, out=slots, mode="clip") != left)
        rows, left = rows[clashes], left[clashes]
    return twin


def _days(values: Array) -> Array:
    return np.asarray((values if values.dtype.kind == "m" else values - _EPOCH) / _DAY)


def _in_order(codes: Array, levels: Array, order: Array, dtype: Any) -> Labels:
    rank = np.full(len(order) + 1, -1)
    rank[order] = np.arange(len(order))
    return Labels(rank.take(codes), levels[order], dtype)


def _with_gaps(present: Labels, missing: Array) -> Labels:
    if len(present) == len(missing):
        return present
    codes = np.full(len(missing), -1)
    codes[~missing] = present.codes
    return replace(present, codes=codes)
