"""`fit.plot`: the pictures of a fit. Each takes `ax=` and returns the Matplotlib axes."""

from collections.abc import Callable
from typing import Any

from partialpool.base import work
from partialpool.base.errors import PartialPoolError
from partialpool.checks.leverage import slope_terms
from partialpool.models.fitted import Fitted
from partialpool.present import group_plots, model_plots
from partialpool.present.group_plots import View
from partialpool.results.groups import group_columns, quantity_of


class Plots:
    def __init__(self, fitted: Fitted, with_rows: Callable[[], Fitted]) -> None:
        self._fitted, self._with_rows = fitted, with_rows
        self._views: dict[tuple[int, int], View] = {}

    def _draw(
        self, picture: Callable[[View, Any], Any], factor: str | None, term: str | None, ax: Any
    ) -> Any:
        with work.working("Plotting"):
            quantity = quantity_of(self._fitted, factor, term, None)
            if (key := (quantity.factor, quantity.term)) not in self._views:
                self._views[key] = View(
                    self._fitted, quantity, group_columns(self._fitted, quantity, 0.95, None)
                )
            return picture(self._views[key], ax)

    def shrinkage(
        self, factor: str | None = None, term: str | None = None, *, ax: Any = None
    ) -> Any:
        """An arrow from each group's own value to its pooled one, from the least precise down."""
        return self._draw(group_plots.shrinkage, factor, term, ax)

    def groups(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """The pooled values and their 95% intervals, in order."""
        return self._draw(group_plots.groups, factor, term, ax)

    def ranks(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """Each group's expected rank and its 95% interval."""
        return self._draw(group_plots.ranks, factor, term, ax)

    def funnel(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """Own values against their precision, with the limits that the model expects."""
        return self._draw(group_plots.funnel, factor, term, ax)

    def tau(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """How much the groups might really differ: the posterior of their SD."""
        return self._draw(model_plots.tau, factor, term, ax)

    def lines(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """Own, pooled and population lines, over each group's range of x."""
        design = self._fitted.design
        index = design.factor_index(factor)
        slopes = slope_terms(self._fitted, index)
        if not slopes or (term is not None and design.term_index(index, term) not in slopes):
            raise PartialPoolError(
                "plot.lines() needs a slope that varies by group, as in pp.slopes or (1 + x | g)."
            )
        term = term or design.factors[index].terms[slopes[0]]
        return self._draw(
            lambda view, ax: model_plots.lines(view, self._with_rows(), ax), factor, term, ax
        )

    def residuals(self, *, ax: Any = None) -> Any:
        """Studentised residuals against fitted values. They should form an even band."""
        with work.working("Plotting"):
            return model_plots.residuals(self._with_rows(), ax)
