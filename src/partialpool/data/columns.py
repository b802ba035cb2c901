"""One column of any library, as numbers or labels.

Arrow is the common form. Plain numbers, pandas' categories and Polars' text go around it, for
speed.
"""

import datetime
import numbers
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.hashing import Slots
from partialpool.data.kinds import TICKS_PER_DAY, Kind, kind_of, unusable
from partialpool.data.labels import Labels, text_of

_NUMPY_KINDS = dict.fromkeys("iuf", Kind.NUMBER) | {
    "b": Kind.BOOLEAN,
    "m": Kind.TIME,
    "M": Kind.TIME,
}
_WORTH_A_QUERY = 10_000  # distinct texts


@frozen
class Column:
    kind: Kind
    values: Any  # a NumPy array, Labels, or an Arrow array
    dtype: Any = None  # the frame's own type, which keys get back in a result

    def numbers(self) -> Array:
        """With NaN for what is missing."""
        values = self.values
        if isinstance(values, Labels):
            raise PartialPoolError(f"Numbers are needed, and {values.texts[:1]} is text.")
        if not isinstance(values, np.ndarray):
            values = _arrow_numbers(values)
        if values.dtype.kind == "M":
            values = values - np.datetime64("1970-01-01")
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "D"))
        return np.asarray(values, float if values.dtype.kind == "f" else None)

    def labels(self) -> Labels:
        values = self.values
        if not isinstance(values, Labels):
            values = Labels.of(values) if isinstance(values, np.ndarray) else _arrow_labels(values)
        return replace(values, dtype=self.dtype)


def column_of(values: Any, name: str = "") -> Column:
    if type(values).__module__.startswith("pyarrow") and hasattr(values, "null_count"):
        return _from_arrow(values, name)
    from narwhals import dependencies

    if dependencies.is_polars_series(values):
        return _from_polars(values, name)
    if dependencies.is_pandas_series(values):
        return _from_pandas(values, name)
    if isinstance(values, str | numbers.Number | datetime.date | datetime.timedelta | np.generic):
        values = [values]
    array = np.asarray(values)
    if array.ndim != 1:
        raise PartialPoolError(f"A column must be one-dimensional, not of shape {array.shape}.")
    is_plain = isinstance(values, np.ndarray | list | tuple) and not np.ma.isMaskedArray(values)
    if is_plain and array.dtype.kind in _NUMPY_KINDS:
        return Column(_NUMPY_KINDS[array.dtype.kind], array)
    import pandas as pd

    # From the values and not the array, in which a NaN among strings is the text "nan".
    return replace(_from_pandas(pd.Series(values), name), dtype=None)


def _from_pandas(series: Any, name: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in _NUMPY_KINDS:
        return Column(_NUMPY_KINDS[dtype.kind], np.asarray(series))
    if dtype == "category":
        labels = Labels(series.array.codes.astype(np.intp), np.asarray(dtype.categories))
        return Column(Kind.CATEGORY, replace(labels, is_ordered=bool(dtype.ordered)), dtype)
    import pyarrow as pa

    if str(dtype).startswith("Sparse"):
        return _from_pandas(series.sparse.to_dense(), name)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _from_objects(series)
    if isinstance(array.type, pa.BaseExtensionType) or pa.types.is_nested(array.type):
        return _from_objects(series.map(lambda v: str(v) if isinstance(v, list | dict) else v))
    # pandas can hold these types, but not build a result's keys in them.
    is_foreign = pa.types.is_dictionary(array.type) or pa.types.is_string_view(array.type)
    return _from_arrow(array, name, None if is_foreign else dtype)


def _from_objects(series: Any) -> Column:
    """Python's own objects: periods, UUIDs, or numbers among text."""
    codes, levels = series.factorize()
    try:
        order = np.asarray(levels.argsort())
    except TypeError:
        texts = Labels.of(np.array([text_of(level) for level in levels]))
        return Column(Kind.TEXT, replace(texts, codes=np.append(texts.codes, -1)[codes]))
    return Column(Kind.TEXT, _in_order(codes, np.asarray(levels), order), series.dtype)


def _from_polars(series: Any, name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype in (pl.String, pl.Categorical):
        kind = Kind.TEXT if dtype == pl.String else Kind.CATEGORY
        return Column(kind, _polars_labels(series), dtype)
    if dtype in (pl.Object, pl.Int128, pl.UInt128):  # which Arrow lacks
        return column_of(series.to_list(), name)
    if (dtype.is_integer() or dtype.is_float()) and not series.has_nulls():
        return Column(Kind.NUMBER, series.to_numpy(), dtype)
    return _from_arrow(series.to_arrow(), name, dtype)


def _from_arrow(array: Any, name: str, dtype: Any = None) -> Column:
    import pyarrow as pa

    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    if isinstance(array.type, pa.BaseExtensionType):
        array = array.cast(array.type.storage_type)
    if pa.types.is_interval(array.type):
        raise unusable(name, array.type)
    kind = kind_of(array.type, name)
    if kind is Kind.CATEGORY:
        array = array.combine_chunks()
        levels = _from_arrow(array.dictionary, name).labels()
        codes = np.append(levels.codes, -1)[array.indices.cast(pa.int64()).fill_null(-1)]
        labels = replace(levels, codes=codes)
        if array.type.ordered:
            labels = _in_order(codes, levels.levels, levels.codes[levels.codes >= 0])
            labels = replace(labels, is_ordered=True)
        return Column(kind, labels, dtype)
    if kind is Kind.TEXT:
        return Column(kind, _arrow_labels(array), None if "binary" in str(array.type) else dtype)
    return Column(kind, array, dtype)


def _arrow_numbers(array: Any) -> Array:
    import pyarrow as pa

    if pa.types.is_time(array.type):
        ticks = array.cast(pa.time64("ns")).cast(pa.int64())
        return np.asarray(ticks.to_numpy() / TICKS_PER_DAY["ns"])
    is_exact = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
    if pa.types.is_temporal(array.type) or (is_exact and not array.null_count):
        return _to_numpy(array)
    return _to_numpy(array.cast(pa.float64(), safe=False))


def _to_numpy(array: Any) -> Array:
    """Arrow's own method imports pandas, which takes longer than fitting a million rows."""
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if not array.null_count and (pa.types.is_integer(array.type) or array.type == pa.float64()):
        return np.from_dlpack(array)
    if array.type in (pa.string(), pa.large_string()):
        return np.array(array.to_pylist(), object)
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _arrow_labels(array: Any) -> Labels:
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_null(array.type):
        return Labels(np.full(len(array), -1), np.empty(0, object))
    is_zoned = getattr(array.type, "tz", None) is not None
    if pa.types.is_primitive(array.type) and not (is_zoned or pa.types.is_time(array.type)):
        return _with_gaps(Labels.of(array.drop_null().to_numpy()), array.is_null().to_numpy())
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    elif "binary" in str(array.type):
        array = array.cast(pa.large_binary())
    coded = array.dictionary_encode().combine_chunks()
    found = coded.dictionary
    if pa.types.is_large_binary(array.type):
        levels = np.array([_bytes_text(level) for level in found.to_pylist()], object)
    else:  # NumPy has no zones
        levels = np.array(found.to_pylist(), object) if is_zoned else _to_numpy(found)
    codes = coded.indices.fill_null(-1) if coded.null_count else coded.indices
    return _in_order(_to_numpy(codes), levels, _to_numpy(pc.array_sort_indices(found)))


def _bytes_text(value: bytes) -> str:
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else value.hex()


def _polars_labels(series: Any) -> Labels:
    import polars as pl

    if len(series) < 1000:  # Polars takes longer to start a query
        values = series.to_list()
        texts = sorted(set(values) - {None})
        position = dict(zip([None, *texts], count(-1)))
        codes = np.fromiter(map(position.get, values), np.intp, len(values))
        return Labels(codes, np.array(texts, object))
    present = series.drop_nulls() if series.has_nulls() else series
    keys = present.to_frame().hash_rows() if series.dtype == pl.String else present.to_physical()
    slots = Slots(keys.to_numpy().astype(np.uint64, copy=False))
    levels = present[pl.Series(slots.members.astype(np.uint32))].cast(pl.String)
    order, ordered = _sorted_texts(levels)
    labels = Labels(slots.codes(order), ordered)
    return _with_gaps(labels, series.is_null().to_numpy()) if series.has_nulls() else labels


def _sorted_texts(levels: Any) -> tuple[Array, Array]:
    """The order of a Polars column of distinct texts, and the texts in that order.

    If their first eight letters tell them apart, they sort far faster as those, read as numbers.
    """
    import polars as pl

    if len(levels) < _WORTH_A_QUERY:
        texts = levels.to_numpy()
        try:
            order = _order(levels, texts.astype("S8").view(">u8").astype(np.uint64))
        except UnicodeEncodeError:
            order = _order(levels, None)
        return order, texts.take(order)
    letters = pl.first().str.head(8).str.pad_end(8, "\0").cast(pl.Binary)
    number = letters.bin.reinterpret(dtype=pl.UInt64, endianness="big")  # null unless ASCII
    heads = levels.to_frame().select(number).to_series()
    order = _order(levels, None if heads.has_nulls() else heads.to_numpy())
    return order, levels[pl.Series(order.astype(np.uint32))].to_numpy()


def _order(levels: Any, heads: Array | None) -> Array:
    if heads is not None:
        order = heads.argsort()
        heads = heads.take(order)
        if not np.count_nonzero(heads[1:] == heads[:-1]):
            return order
    return np.asarray(levels.arg_sort().to_numpy())


def _in_order(codes: Array, levels: Array, order: Array) -> Labels:
    rank = np.full(len(levels) + 1, -1)
    rank[order] = np.arange(len(order))
    return Labels(rank.take(codes), levels[order])


def _with_gaps(present: Labels, missing: Array) -> Labels:
    if len(present) == len(missing):
        return present
    codes = np.full(len(missing), -1)
    codes[~missing] = present.codes
    return replace(present, codes=codes)
