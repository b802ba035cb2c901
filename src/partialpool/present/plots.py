"""The pictures of a fit. Each takes `ax=` and returns the Matplotlib axes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.checks.leverage import slope_terms
from partialpool.checks.residuals import Residuals
from partialpool.design.queries import Quantity
from partialpool.models.fitted import Fitted
from partialpool.models.leverage import residuals_of
from partialpool.posterior.independent import IndependentPosterior
from partialpool.posterior.joint import JointPosterior
from partialpool.present import style
from partialpool.present.style import FAINT, OWN, POOLED, POPULATION
from partialpool.results import decisions
from partialpool.results.groups import group_columns, own_values, quantity_of
from partialpool.results.rows import fitted_values
from partialpool.results.units import Units
from partialpool.results.wording import quantity_name, size_unit

_MOST_ROWS = 120  # groups drawn as rows
_MOST_POINTS = 5000


@dataclass(frozen=True)
class _View:
    """One term's table, with what the plots need to label it."""

    fitted: Fitted
    quantity: Quantity
    table: dict[str, Array]

    @property
    def name(self) -> str:
        return quantity_name(self.fitted.design, self.quantity)

    def rows(self, ax: Any, order: Array, how: str) -> tuple[Any, Array, str]:
        """Axes with one row for each group shown, those groups, and the axis's label."""
        factor, shown = (
            self.fitted.design.factors[self.quantity.factor],
            style.evenly(order, _MOST_ROWS),
        )
        ax = style.axes(ax, len(shown))
        style.name_rows(
            ax,
            [factor.label(g) for g in shown] if len(shown) <= style.NAMED_UP_TO else None,
            len(shown),
        )
        some = (
            f" ({len(shown)} of {len(order):,}, evenly spaced)" if len(shown) < len(order) else ""
        )
        return ax, shown, f"{factor.name}, {how}{some}"

    def population(self, ax: Any, shown: Array) -> None:
        centres = self.table["population"][shown]
        if np.ptp(centres) <= 1e-6 * np.median(self.table["se"]):
            ax.axvline(
                centres[0],
                color=POPULATION,
                linewidth=1,
                linestyle="--",
                label="population",
                zorder=0,
            )
        else:
            ax.scatter(
                centres,
                range(len(shown)),
                marker="|",
                color=POPULATION,
                s=_size(shown),
                label="population",
            )


def _size(shown: Array) -> float:
    return 30 if len(shown) <= style.NAMED_UP_TO else 9


class Plots:
    def __init__(self, fitted: Fitted, with_rows: Callable[[], Fitted]) -> None:
        self._fitted, self._with_rows = fitted, with_rows
        self._views: dict[tuple[int, int], _View] = {}

    def _view(self, factor: str | None, term: str | None) -> _View:
        quantity = quantity_of(self._fitted, factor, term, None)
        if (key := (quantity.factor, quantity.term)) not in self._views:
            with work.working("Plotting"):
                self._views[key] = _View(
                    self._fitted, quantity, group_columns(self._fitted, quantity, 0.95, None)
                )
        return self._views[key]

    def shrinkage(
        self, factor: str | None = None, term: str | None = None, *, ax: Any = None
    ) -> Any:
        """An arrow from each group's own value to its pooled one, from the least precise group down."""
        view = self._view(factor, term)
        ax, shown, groups = view.rows(
            ax, np.argsort(-view.table["borrowed"], kind="stable"), "least precise at the top"
        )
        own, pooled, rows = (
            view.table["own"][shown],
            view.table["estimate"][shown],
            np.arange(len(shown)),
        )
        has_own, is_few = np.isfinite(own), len(shown) <= style.NAMED_UP_TO
        ax.quiver(
            own[has_own], rows[has_own], (pooled - own)[has_own], 0 * rows[has_own], color=FAINT, angles="xy", scale_units="xy",
            scale=1, width=0.003 if is_few else 0.0016, headwidth=5, headlength=8, headaxislength=7, minlength=0,
        )  # fmt: skip
        ax.scatter(
            own, rows, s=_size(shown), facecolors="white", edgecolors=OWN, label="own", zorder=3
        )
        ax.scatter(pooled, rows, s=_size(shown) / 2, color=POOLED, label="pooled", zorder=3)
        view.population(ax, shown)
        return style.label(ax, "Less precise groups move further", view.name, groups)

    def groups(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """The pooled values and their 95% intervals, in order."""
        view = self._view(factor, term)
        ax, shown, groups = view.rows(
            ax, np.argsort(-view.table["estimate"], kind="stable"), "highest at the top"
        )
        _intervals(
            ax, *(view.table[name][shown] for name in ("estimate", "lower", "upper")), "pooled"
        )
        view.population(ax, shown)
        return style.label(ax, "Each group's pooled value", view.name, groups)

    def ranks(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """Each group's expected rank and its 95% interval."""
        view = self._view(factor, term)
        with work.working("Ranking"):
            table = decisions.ranks(self._fitted, view.quantity, None, 0.95, 0, None)
        ax, shown, groups = view.rows(
            ax, np.argsort(table["rank"], kind="stable"), "by expected rank"
        )
        _intervals(
            ax, *(table[name][shown] for name in ("rank", "lower", "upper")), "expected rank"
        )
        ax.xaxis.get_major_locator().set_params(integer=True)
        width = np.median(table["upper"] - table["lower"] + 1)
        return style.label(
            ax,
            f"A typical rank interval spans {width:,.0f} of {len(table):,} places",
            f"Rank by {view.name} (1 is the largest)",
            groups,
        )

    def funnel(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """Own values against their precision, with the limits that the model expects."""
        view, fitted, ax = self._view(factor, term), self._fitted, style.axes(ax)
        design, table, quantity = fitted.design, view.table, view.quantity
        units, own_se = Units.of(design, quantity.is_level), own_values(fitted, quantity)[1]
        tau = (
            quantity.query.scale
            * np.linalg.norm(
                fitted.estimates.roots[quantity.factor].T @ quantity.direction, axis=0
            ).mean()
        )
        centre, own, across = (
            float(np.median(table["population"])),
            table["own"],
            "Standard error of the group's own value",
        )
        name, position = view.name, own_se
        if units.to_link:  # a count's own error depends on the count, so it is placed by its size
            position, across = (
                np.where(table["n"] > 0, table["n"], np.nan),
                f"Size ({size_unit(design)})",
            )
            grid = np.geomspace(np.nanmin(position) / 1.1, np.nanmax(position) * 1.1, 100)
            variance, centre = (
                centre * (1 - centre * (not units.is_unbounded)),
                float(units.to_link(np.array(centre))),
            )
            errors = np.sqrt(variance / grid) / units.slope(np.array(centre))
            ax.set_xscale("log")
        else:
            grid = errors = np.linspace(0, 1.05 * np.nanmax(np.append(own_se, 0)), 100)
            if np.ptp(table["population"]) > 1e-6 * np.median(table["se"]):
                own, centre, name = (
                    own - table["population"],
                    0.0,
                    f"{name}, less its population value",
                )
        shown = style.evenly(np.argsort(own), _MOST_POINTS)
        ax.scatter(
            position[shown],
            own[shown],
            s=_size(shown),
            facecolors="none",
            edgecolors=OWN,
            alpha=_alpha(shown),
            label="own",
        )
        ax.axhline(
            units.natural(np.array(centre)),
            color=POPULATION,
            linewidth=1,
            linestyle="--",
            label="population",
        )
        span = ax.get_ylim()
        for z, line, text in ((1.96, "-", "95% of groups"), (3.09, ":", "99.8%")):
            for side in (-1, 1):
                limit = units.natural(centre + side * z * np.hypot(tau, errors))
                ax.plot(
                    grid, limit, line, color=POOLED, linewidth=1, label=text if side > 0 else None
                )
        ax.set_ylim(
            max(ax.get_ylim()[0], 1.5 * span[0] - span[1] / 2),
            min(ax.get_ylim()[1], 1.5 * span[1] - span[0] / 2),
        )
        return style.label(ax, "Which groups lie outside the usual spread", across, name)

    def tau(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """How much the groups might really differ: the posterior of their SD."""
        design, quantity = self._fitted.design, quantity_of(self._fitted, factor, term, None)
        own = design.factors[quantity.factor]
        if own.shape.known_sd is not None:
            raise PartialPoolError("tau was given as known, so it has no posterior to plot.")
        line, ax = design.effect_map(quantity.factor)[quantity.term], style.axes(ax)
        with work.working("Plotting"):
            roots, weights = _sd_nodes(self._fitted, quantity.factor)
        grid, below = _smooth_distribution(np.linalg.norm(line @ roots, axis=1), weights)
        density = np.gradient(below, grid)
        ax.plot(grid, density, color=POOLED)
        ax.fill_between(
            grid,
            density,
            where=(below > 0.025) & (below < 0.975),
            color=POOLED,
            alpha=0.2,
            label="95% interval",
        )
        ax.axvline(
            np.linalg.norm(line @ self._fitted.estimates.roots[quantity.factor]),
            color=OWN,
            linestyle="--",
            label="best single estimate",
        )
        ax.set_ylim(bottom=0)
        ax.set_yticks([])
        scale = (
            f" ({design.spec.link} scale)"
            if not design.spec.is_gaussian and quantity.is_level
            else ""
        )
        return style.label(
            ax,
            "How much groups really differ",
            f"SD of {quantity_name(design, quantity)} between groups of {own.name}{scale}",
            "Plausibility",
        )

    def lines(self, factor: str | None = None, term: str | None = None, *, ax: Any = None) -> Any:
        """Own, pooled and population lines, over each group's range of x."""
        fitted, index = self._with_rows(), self._fitted.design.factor_index(factor)
        design, sample, slopes = (
            fitted.design,
            fitted.require_sample("plot.lines()"),
            slope_terms(fitted, index),
        )
        own = design.factors[index]
        if not slopes or (term is not None and design.term_index(index, term) not in slopes):
            raise PartialPoolError(
                "plot.lines() needs a slope that varies by group, as in pp.slopes or (1 + x | g)."
            )
        view, ax = self._view(factor, term or own.terms[slopes[0]]), style.axes(ax)
        groups, seen, column = (
            sample.rowmap.factors[index],
            sample.observations,
            own.columns[view.quantity.term],
        )
        x = np.prod(
            [seen.parts[name] if i is None else seen.parts[name][i] for name, i in column.pieces],
            axis=0,
        )
        pooled = fitted_values(fitted, sample)
        y, weights = seen.response, seen.weights
        if to_link := Units.of(design).to_link:
            rows, size = (
                fitted.independent_rows(sample),
                1 if design.spec.family == "binomial" else np.maximum(seen.size, 1e-300),
            )  # type: ignore[arg-type]
            pooled, weights = to_link(np.maximum(pooled, 1e-300) / size), np.ravel(rows.weights)  # type: ignore[arg-type]
            y = pooled + residuals_of(fitted.point.solution, sample.rowmap, rows)
        middle, own_level, pooled_level = groups.centre(np.array([x, y, pooled]), weights)[1]
        shown = style.evenly(np.argsort(view.table["estimate"]), 25)
        is_few = len(shown) <= len(style.GROUP_COLOURS)
        for place, group in enumerate(shown):
            members, colour = (
                groups.codes == group,
                style.GROUP_COLOURS[place] if is_few else POOLED,
            )
            ends = np.array([x[members].min(), x[members].max()])
            ax.plot(
                ends,
                own_level[group] + view.table["own"][group] * (ends - middle[group]),
                ":",
                color=colour if is_few else OWN,
                linewidth=1.2,
            )
            line = pooled_level[group] + view.table["estimate"][group] * (ends - middle[group])
            ax.plot(ends, line, color=colour, linewidth=1.6 if is_few else 1)
            if is_few:
                ax.annotate(
                    style.literal(own.label(group)),
                    (ends[1], line[1]),
                    (3, 0),
                    textcoords="offset points",
                    color=colour,
                    va="center",
                )
                if design.spec.is_gaussian and members.sum() <= 200:
                    ax.scatter(x[members], y[members], s=8, color=colour, alpha=0.4, linewidths=0)
        ends = np.array([x.min(), x.max()])
        ax.plot([], [], ":", color=FAINT if is_few else OWN, label="own")
        ax.plot([], [], color=FAINT if is_few else POOLED, label="pooled")
        line = pooled_level.mean() + view.table["population"].mean() * (ends - middle.mean())
        ax.plot(ends, line, "--", color=POPULATION, linewidth=2.2, label="population")
        some = (
            f" ({len(shown)} of {own.size:,}, evenly spaced by slope)"
            if len(shown) < own.size
            else ""
        )
        return style.label(
            ax,
            f"Lines by {own.name}{some}",
            column.name,
            design.spec.response_name
            + ("" if design.spec.is_gaussian else f" ({design.spec.link} scale)"),
        )

    def residuals(self, *, ax: Any = None) -> Any:
        """Studentised residuals against fitted values. They should form an even band."""
        fitted = self._with_rows()
        sample, ax = fitted.require_sample("plot.residuals()"), style.axes(ax)
        with work.working("Plotting"):
            left = Residuals.of(fitted, sample).studentised
        order = np.argsort(-abs(left))
        shown = (
            order
            if len(order) <= _MOST_POINTS
            else np.append(order[:20], style.evenly(order[20:], _MOST_POINTS))
        )
        ax.scatter(
            fitted_values(fitted, sample)[shown],
            left[shown],
            s=_size(shown),
            color=POOLED,
            alpha=_alpha(shown),
            linewidths=0,
        )
        for height, line in ((0, "--"), (-3, ":"), (3, ":")):
            ax.axhline(height, color=POPULATION, linewidth=0.8, linestyle=line)
        some = (
            f" ({len(shown):,} of {len(order):,} rows, with the most extreme)"
            if len(shown) < len(order)
            else ""
        )
        return style.label(
            ax,
            f"What the model leaves unexplained{some}",
            f"Fitted {fitted.design.spec.response_name}",
            "Residual, in SDs",
            legend=False,
        )


def _alpha(shown: Array) -> float:
    return 1.0 if len(shown) < 200 else 0.4


def _intervals(ax: Any, middle: Array, lower: Array, upper: Array, name: str) -> None:
    rows = np.arange(len(middle))
    ax.hlines(
        rows,
        lower,
        upper,
        color=POOLED,
        alpha=0.5,
        linewidth=1.8 if len(rows) <= style.NAMED_UP_TO else 1,
        label="95% interval",
    )
    ax.scatter(middle, rows, s=_size(rows) / 1.5, color=POOLED, label=name, zorder=3)


def _sd_nodes(fitted: Fitted, factor: int) -> tuple[Array, Array]:
    """The `[K, q, q]` roots of a factor's covariance at the posterior's nodes, and their weights."""
    posterior = fitted.integrated
    if isinstance(posterior, JointPosterior):
        return posterior.roots[factor] * np.sqrt(posterior.variance)[
            :, None, None
        ], posterior.weights
    assert isinstance(posterior, IndependentPosterior)
    return fitted.design.parameters.roots(posterior.x)[factor] * (
        fitted.estimates.sigma or 1.0
    ), posterior.weights


def _smooth_distribution(values: Array, weights: Array) -> tuple[Array, Array]:
    """A grid, and a smooth distribution function through weighted nodes."""
    from scipy.interpolate import PchipInterpolator
    from scipy.special import ndtr

    values, which = np.unique(values, return_inverse=True)
    weights = np.bincount(which, weights)
    mean = weights @ values
    sd = np.sqrt(weights @ (values - mean) ** 2)
    if sd < 0.2 * mean:  # narrow: the nodes are few, and a log-normal has their moments
        spread = np.sqrt(np.log1p((sd / mean) ** 2)) + 1e-9
        scores = np.linspace(-3.5, 3.5, 300)
        return mean * np.exp(spread * scores - spread**2 / 2), ndtr(scores)
    below = np.cumsum(weights) - weights / 2
    knots = np.unique(
        np.searchsorted(below, [0.03, 0.12, 0.3, 0.5, 0.7, 0.85, 0.94, 0.98, 0.995]).clip(
            0, len(values) - 1
        )
    )
    grid = np.linspace(0, np.interp(0.985, below, values), 300)
    curve = PchipInterpolator(
        np.r_[-values[knots][::-1], 0, values[knots]], np.r_[-below[knots][::-1], 0, below[knots]]
    )
    return grid, curve(grid)
