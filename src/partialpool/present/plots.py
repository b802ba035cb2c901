"""`fit.plot`: the pictures of a fit. Each takes `ax=` and returns the Matplotlib axes."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from partialpool.base import work
from partialpool.base.documented import Option, documented
from partialpool.base.errors import PartialPoolError
from partialpool.checks.leverage import slope_terms
from partialpool.fitting.fitted import Fitted
from partialpool.present import group_plots, model_plots, population_plot, trend_plot
from partialpool.present.forest import forest
from partialpool.present.group_plots import View
from partialpool.results import options as o
from partialpool.results.groups import group_columns, quantity_of
from partialpool.results.quantity import At


class Plots:
    def __init__(self, fitted: Fitted, with_rows: Callable[[], Fitted]) -> None:
        self._fitted, self._with_rows = fitted, with_rows
        self._views: dict[str, View] = {}

    def _view(self, factor: str | None, term: str | None, at: At, relative: bool = False) -> View:
        if (key := repr((factor, term, at, relative))) not in self._views:
            quantity = quantity_of(self._fitted, factor, term, at, relative)
            table = group_columns(self._fitted, quantity, 0.95, None)
            self._views[key] = View(self._fitted, quantity, table)
        return self._views[key]

    @documented
    def shrinkage(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
        ax: o.Axes = None,
    ) -> Any:
        """An arrow from each group's own value to its pooled one, from the least precise down.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.shrinkage().figure.savefig("shrinkage.svg")
        """
        with work.working("Plotting"):
            return group_plots.shrinkage(self._view(factor, term, at, relative), ax)

    @documented
    def groups(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
        ax: o.Axes = None,
    ) -> Any:
        """The pooled values and their intervals, in order.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.groups().figure.savefig("groups.svg")
        """
        with work.working("Plotting"):
            return group_plots.groups(self._view(factor, term, at, relative), ax)

    @documented
    def ranks(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
        ax: o.Axes = None,
    ) -> Any:
        """Each group's expected rank and its interval.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.ranks().figure.savefig("ranks.svg")
        """
        with work.working("Plotting"):
            return group_plots.ranks(self._view(factor, term, at, relative), ax)

    @documented
    def funnel(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
        ax: o.Axes = None,
    ) -> Any:
        """Own values against their precision, with the limits that the model expects of each.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.funnel().figure.savefig("funnel.svg")
        """
        self._fitted.design.require_independent("plot.funnel()")
        with work.working("Plotting"):
            return group_plots.funnel(self._view(factor, term, at, relative), ax)

    @documented
    def population(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
        ax: o.Axes = None,
    ) -> Any:
        """The density of the groups' true values, beside the normal one and their own values.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.plot.population().figure.savefig("population.svg")
        """
        self._fitted.design.require_independent("plot.population()")
        with work.working("Plotting"):
            return population_plot.population(self._view(factor, term, at, relative), ax)

    @documented
    def forest(
        self,
        transform: Annotated[
            Literal["exp", "tanh"] | None,
            Option("Relabels the axis: for log ratios, or for Fisher's z."),
        ] = None,
        *,
        factor: o.Factor = None,
        ax: o.Axes = None,
    ) -> Any:
        """Each study's own interval and weight, the pooled value, and the range for a new study.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.forest("exp").figure.savefig("forest.svg")
        """
        self._fitted.design.require_independent("plot.forest()")
        with work.working("Plotting"):
            return forest(self._view(factor, None, None), transform, ax)

    @documented
    def tau(
        self, factor: o.Factor = None, term: o.Term = None, *, at: o.At = None, ax: o.Axes = None
    ) -> Any:
        """How much the groups might really differ: the posterior of their SD.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.plot.tau().figure.savefig("tau.svg")
        """
        self._fitted.design.require_independent("plot.tau()")
        with work.working("Plotting"):
            return model_plots.tau(self._view(factor, term, at), ax)

    @documented
    def lines(self, factor: o.Factor = None, term: o.Term = None, *, ax: o.Axes = None) -> Any:
        """Own, pooled and population lines, over each group's range of x.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.plot.lines().figure.savefig("lines.svg")
        """
        design = self._fitted.design
        index = design.factor_index(factor)
        slopes = slope_terms(self._fitted, index)
        if not slopes or (term is not None and design.term_index(index, term) not in slopes):
            raise PartialPoolError(
                "plot.lines() needs a slope that varies by group, as in pp.slopes or (1 + x | g)."
            )
        term = term or design.factors[index].terms[slopes[0]]
        with work.working("Plotting"):
            # Where the slope depends on other columns, it is drawn at their means and not at 0.
            return model_plots.lines(self._view(factor, term, "mean"), self._with_rows(), ax)

    @documented
    def trends(self, groups: o.Followed = None, *, at: o.At = None, ax: o.Axes = None) -> Any:
        """Under `over`, each group's path, and for a few of them its band and own values.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> data = "examples/fatalities.csv"
        >>> fit = pp.rates(data, "nfatal1820", exposure="pop1820", by="state", over="year")
        >>> fit.plot.trends(["wy", "ri"]).figure.savefig("trends.svg")
        """
        chosen = [groups] if isinstance(groups, str) or not isinstance(groups, Iterable) else groups
        with work.working("Plotting"):
            view = self._view(None, None, at)
            return trend_plot.trends(view, None if groups is None else list(chosen), ax)

    @documented
    def residuals(self, *, ax: o.Axes = None) -> Any:
        """Studentised residuals against fitted values. A right model gives an even band.

        Returns
        -------
        Axes
            Those that it drew on.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.plot.residuals().figure.savefig("residuals.svg")
        """
        self._fitted.design.require_independent("plot.residuals()")
        with work.working("Plotting"):
            return model_plots.residuals(self._with_rows(), ax)
