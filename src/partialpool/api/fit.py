"""`Fit`: a thin front. Each method calls a function that lives with its subject.

Those that few users need are imported when they are first called, to keep start-up short.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from partialpool.api.core import Frame, Path, long_running
from partialpool.api.diagnostics import Diagnostics
from partialpool.api.groups import GroupMethods
from partialpool.api.inference import Inference
from partialpool.api.parameters import Parameters
from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.results import groups
from partialpool.results.quantity import At
from partialpool.sums.summary import Summary

if TYPE_CHECKING:
    from partialpool.present.overview import Overview
    from partialpool.present.plots import Plots


class Fit(Parameters, GroupMethods, Diagnostics, Inference):
    """A fitted model. `print(fit)` describes it, and `fit.groups()` is the main table."""

    @cached_property
    def plot(self) -> "Plots":
        from partialpool.present.plots import Plots

        return Plots(self._fitted, lambda: self._with_rows)

    def _overview_of(self, factor: str | None, term: str | None, at: At) -> "Overview":
        from partialpool.present.overview import overview

        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return overview(self._fitted, quantity, can_read_rows=self._can_read_rows)

    @cached_property
    def _overview(self) -> "Overview":
        return self._overview_of(None, None, None)

    @long_running
    def describe(self, factor: str | None = None, term: str | None = None, *, at: At = None) -> str:
        """The text of `print(fit)`, for any of the tables that `groups` gives."""
        from partialpool.present.text import printout

        return printout(self._overview_of(factor, term, at))

    @long_running
    def report(
        self, path: Path, factor: str | None = None, term: str | None = None, *, at: At = None
    ) -> None:
        """Writes one HTML page with the findings, pictures, groups, checks and method."""
        from partialpool.present.page import write_report

        view = self._overview_of(factor, term, at)
        write_report(view, self.plot, self._design.spec.call(), path, self._inputs)

    @long_running
    def save(self, path: Path) -> None:
        """Writes versioned JSON with no rows in it, which `pp.load` reads."""
        from partialpool.store.saved import SavedFit, save_fit

        save_fit(SavedFit(self._fitted, self._library, self._results), path, self._inputs)

    @long_running
    def __str__(self) -> str:
        from partialpool.present.text import printout

        return printout(self._overview)

    def __repr__(self) -> str:
        return str(self)

    @long_running
    def _repr_html_(self) -> str:
        from partialpool.present.page import notebook_html

        return notebook_html(self._overview)


def compare(*fits: Fit) -> Frame:
    """Likelihood-ratio tests, AIC and BIC for fits of the same rows."""
    from partialpool.inference import comparison

    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise PartialPoolError("compare takes two or more fits, as in pp.compare(small, large).")
    with work.working("Comparing"):
        return fits[0]._frame(comparison.compare([fit._fitted for fit in fits]))


def load(path: Path) -> Fit | Summary:
    """A `Fit` or a `Summary` that was saved."""
    from partialpool.store import document, model, saved

    with document.reading(path) as content:
        if "summary" in content:
            summary = Summary(**model.SUMMARY.read(content["summary"]))
            summary.observations()  # its arrays must fit together
            return summary
        found = saved.read_fit(content)
    return Fit(found.fitted, found.library, results=found.results)
