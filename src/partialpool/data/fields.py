"""Holding a text file's fields until they are typed: in Arrow, or if they are many in DuckDB."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from partialpool.base import work

HELD_BYTES = 64e6  # in Arrow. DuckDB is slower to fill, but it can spill to disk


class _OddFieldError(Exception):
    """A column that began with plain numbers goes on with something else."""


def stored(
    read: Callable[[], Iterable[list[Any]]],
    columns: Sequence[str],
    numbers: set[str],
    connect: Callable[[], Any],
    name: str,
) -> tuple[Any, set[str]]:
    """The blocks that `read` gives, as an Arrow table or as DuckDB's table `name`.

    Those of `numbers` that a program could have written are stored as doubles, and returned.
    """
    blocks = (dict(zip(columns, block, strict=True)) for block in read())
    head = list(islice(blocks, 1))
    numbers = {c for c in numbers for block in head if _doubles(block[c]) is not None}
    schema = pa.schema((c, pa.float64() if c in numbers else pa.string()) for c in columns)

    def typed(block: dict[str, Any]) -> Any:
        found = [_doubles(block[c]) for c in numbers]
        if any(fields is None for fields in found):
            raise _OddFieldError
        return pa.table(block | dict(zip(numbers, found, strict=True)), schema)

    tables, first, size = work.ahead(typed, chain(head, blocks)), [], 0
    try:
        for table in tables:
            first.append(table)
            if (size := size + table.nbytes) > HELD_BYTES:
                return _in_duckdb(connect(), name, first, tables), numbers
    except _OddFieldError:  # it changes what the earlier ones may mean
        first.clear()
        return stored(read, columns, set(), connect, name)
    return pa.concat_tables(first or [schema.empty_table()]), numbers


def _in_duckdb(connection: Any, name: str, first: list[Any], rest: Iterator[Any]) -> Any:
    """Empties `first`, so that its memory is free for the rest."""
    connection.execute(f"drop table if exists {name}")  # as after a refusal
    with _transaction(connection):
        connection.from_arrow(pa.concat_tables(first)).create(name)
        first.clear()
        for table in rest:
            connection.from_arrow(table).insert_into(name)
    return connection.table(name)


@contextmanager
def _transaction(connection: Any) -> Iterator[None]:
    """A commit after every block would cost more than storing it."""
    connection.begin()
    try:
        yield
    except BaseException:
        connection.rollback()
        raise
    connection.commit()


def _doubles(fields: Any) -> Any:
    """None unless every field is empty or a plain number."""
    lengths = pc.binary_length(fields)
    if not pc.min(lengths).as_py():
        fields = pc.if_else(lengths.cast(pa.bool_()), fields, pa.nulls(len(fields), pa.string()))
    try:
        return fields.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
