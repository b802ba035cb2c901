"""What the parts of a `Fit` share: its model, its data, and the kind of frame to return."""

import os
from collections.abc import Callable
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.data.source import Source
from partialpool.data.table import Table
from partialpool.design.build import build
from partialpool.design.observations import observe
from partialpool.fitting.choice import fit_model
from partialpool.fitting.fitted import Fitted
from partialpool.sums.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Frame: TypeAlias = "pd.DataFrame | pl.DataFrame"  # Polars for Polars input
Path = str | os.PathLike[str]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def long_running(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a method that may run long enough to show its progress."""

    @wraps(method)
    def wrapped(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with work.working(f"Computing {method.__name__.strip('_')}"):
            return method(*arguments, **options)

    return wrapped


class FitCore:
    def __init__(
        self,
        fitted: Fitted,
        library: str,
        source: Source | Summary | None = None,
        results: dict[str, Any] | None = None,
    ) -> None:
        self._fitted = fitted
        self._design = fitted.design
        self._estimates = fitted.estimates
        self._library = library
        self._source = source if isinstance(source, Source) else None
        paths = source.paths if isinstance(source, Summary) else source and source.paths()
        self._inputs = [*(paths or ()), *fitted.design.spec.pair_files]
        self._results = results or {}  # those of a saved fit that were computed from its rows

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the model's own columns, and not the rest of the user's table."""
        return {
            name: None if name == "_source" else v
            for name, v in vars(self).items()
            if name != "plot"
        }

    def _frame(self, table: Table) -> Frame:
        return table.frame(self._library)

    @property
    def _can_read_rows(self) -> bool:
        return self._source is not None and not self._fitted.has_rows and not self._design.spec.n

    @cached_property
    def _with_rows(self) -> Fitted:
        """The same fit with its rows, which are read again if they were only summed."""
        if self._source is None or not self._can_read_rows:
            return self._fitted
        spec = self._design.spec
        seen = observe(spec, self._source.load(spec.requests()))
        mean = np.average(seen.response, weights=seen.weights)
        before = self._design.fingerprint[0]
        is_same = np.isclose(mean, before, rtol=1e-9, atol=1e-7 * self._design.scale)
        if seen.count != self._design.n_obs or not is_same:
            raise PartialPoolError("The data has changed since it was fitted. Fit it again.")
        return fit_model(*build(spec, seen))
