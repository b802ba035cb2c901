"""What files of every kind share: their paths, their options, and a DuckDB of their own."""

import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from partialpool.base import memory
from partialpool.base.errors import PartialPoolError, listing, require_choice
from partialpool.data import delimited
from partialpool.data.engines import DuckDB
from partialpool.data.lazy_source import LazySource
from partialpool.data.request import folded
from partialpool.data.selection import Selection
from partialpool.data.spelling import Conventions

LARGE_FROM = 5e6  # rows, beyond which a file is summed and not loaded
_BYTES_PER_CORE = 500e6  # beyond which DuckDB spills to the temporary folder


@dataclass(frozen=True)
class File:
    """A path, a glob, or "-" for standard input, with the options that settle ambiguities."""

    path: str
    sheet: str | int | None = None
    separator: str | None = None
    conventions: Conventions = Conventions()

    def __post_init__(self) -> None:
        require_choice("decimal", self.conventions.decimal, (None, ".", ","))
        require_choice("dates", self.conventions.dates, (None, "dmy", "mdy"))
        require_choice("labels", self.conventions.labels, (None, "exact", "merge"))
        require_choice("separator", self.separator, (None, *delimited.SEPARATORS, ":"))

    def paths(self) -> list[str]:
        path = os.path.expanduser(self.path)
        if os.path.isdir(path):
            raise PartialPoolError(
                f"{self.path!r} is a folder. Name its files, as in 'data/*.csv'."
            )
        found = [path] if path == "-" or os.path.exists(path) else glob.glob(path, recursive=True)
        if not found:
            raise PartialPoolError(f"There is no file {self.path!r}.")
        return sorted(found)


class FileSource(LazySource):
    def __init__(self, file: File) -> None:
        super().__init__(DuckDB(), repr(file.path))
        self._file = file
        self._paths = [path if path == "-" else os.path.abspath(path) for path in file.paths()]

    def paths(self) -> tuple[str, ...]:
        return tuple(self._paths)

    def _is_large(self, selection: Selection) -> bool:
        return selection.count() > LARGE_FROM

    def release(self) -> None:
        import pyarrow as pa

        self._connection.execute(f"set memory_limit = '{self._memory_limit}'")  # which flushes
        pa.default_memory_pool().release_unused()

    @cached_property
    def _memory_limit(self) -> str:
        room = min(memory.available() / 2, _BYTES_PER_CORE * (os.cpu_count() or 1))
        return f"{max(room / 1e6, 200):.0f}MB"

    @cached_property
    def _scratch(self) -> str:
        """A private folder that goes when this source does."""
        folder = tempfile.mkdtemp(prefix="partialpool-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @cached_property
    def _connection(self) -> Any:
        import duckdb

        connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": self._scratch,
                "memory_limit": self._memory_limit,
            }
        )
        connection.execute("set enable_progress_bar = false; set timezone = 'UTC'")
        return connection


def require_same_columns(paths: Sequence[str], headers: Sequence[Sequence[str]]) -> None:
    for path, header in zip(paths, headers, strict=True):
        if different := set(map(folded, header)) ^ set(map(folded, headers[0])):
            raise PartialPoolError(
                f"{paths[0]!r} and {path!r} have different columns: only one of them has "
                f"{listing(sorted(different))}. Narrow the pattern, or make the files agree."
            )


def different_types(name: str, first: str, second: str) -> PartialPoolError:
    return PartialPoolError(
        f"Column {name!r} has one type in {first!r} and another in {second!r}. Narrow the "
        "pattern, or make the files agree."
    )
