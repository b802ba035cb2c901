"""`Fit`: a thin front. Each method calls a function that lives with its subject.

Those that few users need are imported when they are first called, to keep start-up short.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from partialpool.api.core import Frame, Path, long_running
from partialpool.api.diagnostics import Diagnostics
from partialpool.api.groups import GroupMethods
from partialpool.api.inference import Inference
from partialpool.api.parameters import Parameters
from partialpool.base import work
from partialpool.base.documented import documented
from partialpool.base.errors import PartialPoolError
from partialpool.results import groups
from partialpool.results import options as o
from partialpool.results.quantity import At
from partialpool.sums.summary import Summary

if TYPE_CHECKING:
    from partialpool.plan import ModelPlan, Plan
    from partialpool.present.overview import Overview
    from partialpool.present.plots import Plots


class Fit(Parameters, GroupMethods, Diagnostics, Inference):
    """A fitted model, which `pp.fit`, the short calls and `pp.load` return.

    `print(fit)` describes it, and `fit.groups()` is the main table. Tables are Polars frames for
    Polars input, and otherwise pandas ones.

    Examples
    --------
    >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
    >>> len(fit.groups())
    85
    """

    @cached_property
    def plot(self) -> "Plots":
        """The fit's pictures.

        Returns
        -------
        Plots
            With a method for each, such as `shrinkage`, `groups` and `funnel`.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.groups().get_xlabel()
        'yi'
        """
        from partialpool.present.plots import Plots

        return Plots(self._fitted, lambda: self._with_rows)

    def _overview_of(
        self,
        factor: str | None,
        term: str | None,
        at: At,
        level: float = 0.95,
        given: o.Given = None,
        relative: bool = False,
    ) -> "Overview":
        from partialpool.present.overview import overview

        quantity = groups.quantity_of(self._fitted, factor, term, at, relative)
        return overview(self._fitted, quantity, level, given, self._can_read_rows)

    @cached_property
    def _overview(self) -> "Overview":
        return self._overview_of(None, None, None)

    @long_running
    @documented
    def describe(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> str:
        """The text of `print(fit)`, for any of the tables that `groups` gives.

        Returns
        -------
        str
            The findings, the table and the checks.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> "slope of Reaction on Days" in fit.describe(term="Days")
        True
        """
        from partialpool.present.text import printout

        return printout(self._overview_of(factor, term, at, relative=relative))

    @long_running
    @documented
    def report(
        self,
        path: o.Destination,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        level: o.Level = 0.95,
        given: o.Given = None,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> None:
        """Writes one HTML page that a reader can use alone.

        Returns
        -------
        None
            The page makes no network request. It has every factor and term, and opens with the
            one that is asked for.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.report("bcg.html")
        """
        from partialpool.present.page import write_report

        view = self._overview_of(factor, term, at, level, given, relative)
        write_report(view, self._design.spec.call(), path, self._inputs)

    @long_running
    @documented
    def save(self, path: o.Destination) -> None:
        """Writes the fit as JSON with no rows in it, which `pp.load` reads.

        Returns
        -------
        None
            The file opens in every later release.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.save("radon.json")
        """
        from partialpool.store.saved import SavedFit, save_fit

        save_fit(SavedFit(self._fitted, self._library, self._results), path, self._inputs)

    @long_running
    def plan(self, design: Any = None, **changes: Any) -> "Plan | ModelPlan":
        """Plans the next study from these estimates.

        Parameters
        ----------
        design
            The next study's predictors and groups, with no outcome. By default, the pilot's.
        **changes
            What differs from the pilot: `groups`, `n`, `span`, `x`, `tau`, `sigma`, `mean`
            or `effects`.

        Returns
        -------
        Plan or ModelPlan
            A simple pilot gives a plan in closed form, and any other one by simulation.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> len(fit.plan(groups=40, n=20).groups())
        40
        """
        from partialpool.plan.pilot import from_pilot

        self._design.spec.require_outcomes("plan()")
        self._design.spec.require_likelihood("plan()")
        self._design.require_independent("plan()")
        return from_pilot(self._fitted, lambda: self._with_rows, self._library, design, changes)

    @long_running
    def __str__(self) -> str:
        from partialpool.present.text import printout

        return printout(self._overview) if self._design.has_pooled_groups else str(self.summary())

    def __repr__(self) -> str:
        return str(self)

    @long_running
    def _repr_html_(self) -> str | None:
        from partialpool.present.page import notebook_html

        return notebook_html(self._overview) if self._design.has_pooled_groups else None


def compare(*fits: Fit) -> Frame:
    """Compares fits of the same rows, by likelihood ratio, AIC and BIC.

    Parameters
    ----------
    *fits
        Two or more fits.

    Returns
    -------
    DataFrame
        One row for each fit, from the smallest: `model`, `method`, `parameters`, `loglik`, `aic`
        and `bic`. A fit in which the one before is nested has a test: `statistic`, `df` and `p`.

    Examples
    --------
    >>> data = "examples/sleepstudy.csv"
    >>> small = pp.fit("Reaction ~ Days + (1 | Subject)", data)
    >>> large = pp.fit("Reaction ~ Days + (Days | Subject)", data)
    >>> pp.compare(small, large)[["parameters", "statistic"]].round(1)
       parameters  statistic
    0           4        NaN
    1           6       42.8
    """
    from partialpool.inference import comparison

    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise PartialPoolError("compare takes two or more fits, as in pp.compare(small, large).")
    with work.working("Comparing"):
        return fits[0]._frame(comparison.compare([fit._fitted for fit in fits]))


def load(path: Path) -> Fit | Summary:
    """Opens a fit or a summary that any release saved. It runs no code.

    Parameters
    ----------
    path
        The file. One that is damaged is refused.

    Returns
    -------
    Fit or Summary
        A fit has no rows, so what needs them is refused.

    Examples
    --------
    >>> pp.means("examples/radon.csv", "log_radon", by="county").save("radon.json")
    >>> pp.load("radon.json").n_groups
    {'county': 85}
    """
    from partialpool.store import document, model, saved

    with document.reading(path) as content:
        if "summary" in content:
            summary = Summary(**model.SUMMARY.read(content["summary"]))
            summary.observations()  # its arrays must fit together
            return summary
        found = saved.read_fit(content)
    return Fit(found.fitted, found.library, results=found.results)
