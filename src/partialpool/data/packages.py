"""Stata, SPSS and SAS files. Value labels make a category, in the order of its codes."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.files import File, different_types, require_same_columns
from partialpool.data.interface import Source
from partialpool.data.labels import Labels, joined, text_of
from partialpool.data.memory_source import MemorySource
from partialpool.data.request import Loaded, Request, Role, find_column

READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


class PackageSource(Source):
    def __init__(self, file: File, suffix: str) -> None:
        try:
            import pyreadstat
        except ImportError:
            raise PartialPoolError(
                'Stata, SPSS and SAS files need the extra `stats`: pip install ".[stats]".'
            ) from None
        self._paths = tuple(map(os.path.abspath, file.paths()))
        try:
            self._files = [getattr(pyreadstat, f"read_{READERS[suffix]}")(p) for p in self._paths]
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise PartialPoolError(f"Could not read {file.path!r}: {error}.") from error
        require_same_columns(self._paths, [list(frame.columns) for frame, _ in self._files])

    def paths(self) -> tuple[str, ...]:
        return self._paths

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        return list(self._files[0][0].columns)

    def load(self, requests: Sequence[Request]) -> Loaded:
        loaded = Loaded()
        for request in dict.fromkeys(requests):
            for path, (frame, about) in zip(self._paths, self._files, strict=True):
                part = _column(frame, about.variable_value_labels, request)
                loaded.notes += [note for note in part.notes if note not in loaded.notes]
                before, values = loaded.columns.get(request), part.columns[request]
                if isinstance(before, Labels) and isinstance(values, Labels):
                    values = joined(before, values)
                elif isinstance(before, np.ndarray) and isinstance(values, np.ndarray):
                    values = np.append(before, values)
                elif before is not None:
                    raise different_types(request[0], self._paths[0], path)
                loaded.columns[request] = values
        return loaded


def _column(frame: Any, value_labels: dict[str, dict[Any, str]], request: Request) -> Loaded:
    name, role = request
    own = frame.columns[find_column(name, list(frame.columns))]
    series = frame[own].replace("", None)  # these formats write missing text as ""
    named = value_labels.get(own, {})
    is_labelled = series.isin(list(named)).any()
    if is_labelled and role is not Role.NUMBER:
        uses = Counter(named.values())
        unique = {c: t if uses[t] == 1 else f"{t} ({text_of(c)})" for c, t in named.items()}
        series = series.astype("category")
        series = series.cat.rename_categories(lambda code: unique.get(code, text_of(code)))
    loaded = MemorySource({name: series}).load([request])
    if isinstance(values := loaded.columns[request], Labels):
        loaded.columns[request] = replace(values, dtype=None, is_ordered=bool(is_labelled))
    if is_labelled and role is Role.NUMBER:
        loaded.notes.append(f"{name} has value labels. Its codes are used as numbers.")
    elif is_labelled and role is Role.EITHER and not series.dropna().isin(unique.values()).all():
        loaded.notes.append(f"{name} is read as categories, as some of its values have labels.")
    return loaded
