"""Pictures of the group table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.queries import Quantity
from partialpool.models.fitted import Fitted
from partialpool.present import style
from partialpool.present.style import FAINT, OWN, POOLED, POPULATION
from partialpool.results import decisions
from partialpool.results.groups import spread_of
from partialpool.results.units import Units
from partialpool.results.wording import quantity_name, size_unit

_MOST_ROWS = 120  # groups drawn as rows


@dataclass(frozen=True)
class View:
    """One term's table, with what the pictures need to label it."""

    fitted: Fitted
    quantity: Quantity
    table: dict[str, Array]

    @property
    def name(self) -> str:
        name = quantity_name(self.fitted.design, self.quantity)
        return name if self.fitted.design.spec.se else name[0].upper() + name[1:]

    @property
    def has_one_population(self) -> bool:
        return np.ptp(self.table["population"]) <= 1e-6 * np.median(self.table["se"])

    def rows(self, ax: Any, order: Array, how: str) -> tuple[Any, Array, str]:
        """Axes with one row for each group shown, those groups, and the axis's label."""
        factor = self.fitted.design.factors[self.quantity.factor]
        shown = style.evenly(order, _MOST_ROWS)
        ax = style.axes(ax, len(shown))
        is_named = len(shown) <= style.NAMED_UP_TO
        style.name_rows(ax, [factor.label(g) for g in shown] if is_named else None, len(shown))
        some = (
            f" ({len(shown)} of {len(order):,}, evenly spaced)" if len(shown) < len(order) else ""
        )
        return ax, shown, f"{factor.name}, {how}{some}"

    def population(self, ax: Any, shown: Array) -> None:
        centres = self.table["population"][shown]
        look = {"color": POPULATION, "label": "population"}
        if self.has_one_population:
            ax.axvline(centres[0], linewidth=1, linestyle="--", zorder=0, **look)
        else:
            ax.scatter(centres, range(len(shown)), marker="|", s=style.dot_size(len(shown)), **look)


def shrinkage(view: View, ax: Any) -> Any:
    order = np.argsort(-view.table["borrowed"], kind="stable")
    ax, shown, across = view.rows(ax, order, "least precise at the top")
    own = view.table["own"][shown]
    pooled = view.table["estimate"][shown]
    rows = np.arange(len(shown))
    has_own, size = np.isfinite(own), style.dot_size(len(shown))
    ax.quiver(
        own[has_own], rows[has_own], (pooled - own)[has_own], 0 * rows[has_own],
        color=FAINT, angles="xy", scale_units="xy", scale=1, minlength=0,
        width=0.003 if len(shown) <= style.NAMED_UP_TO else 0.0016,
        headwidth=5, headlength=8, headaxislength=7,
    )  # fmt: skip
    ax.scatter(own, rows, s=size, facecolors="white", edgecolors=OWN, label="own", zorder=3)
    ax.scatter(pooled, rows, s=size / 2, color=POOLED, label="pooled", zorder=3)
    view.population(ax, shown)
    return style.label(ax, "From each group's own value to its pooled one", view.name, across)


def groups(view: View, ax: Any) -> Any:
    ax, shown, across = view.rows(
        ax, np.argsort(-view.table["estimate"], kind="stable"), "highest at the top"
    )
    _intervals(ax, [view.table[name][shown] for name in ("estimate", "lower", "upper")], "pooled")
    view.population(ax, shown)
    return style.label(ax, "Each group's pooled value", view.name, across)


def ranks(view: View, ax: Any) -> Any:
    table = decisions.ranks(view.fitted, view.quantity, None, 0.95, 0, None)
    ax, shown, across = view.rows(ax, np.argsort(table["rank"], kind="stable"), "by expected rank")
    _intervals(ax, [table[name][shown] for name in ("rank", "lower", "upper")], "expected rank")
    ax.xaxis.get_major_locator().set_params(integer=True)
    width = np.median(table["upper"] - table["lower"] + 1)
    title = f"A typical rank interval spans {width:,.0f} of {len(table):,} places"
    return style.label(ax, title, f"{view.name}: its rank (1 is the largest)", across)


def _intervals(ax: Any, columns: list[Array], name: str) -> None:
    middle, lower, upper = columns
    rows = np.arange(len(middle))
    width = 1.8 if len(middle) <= style.NAMED_UP_TO else 1
    ax.hlines(rows, lower, upper, color=POOLED, alpha=0.5, linewidth=width, label="95% interval")
    ax.scatter(middle, rows, s=style.dot_size(len(rows)) / 1.5, color=POOLED, label=name, zorder=3)


def funnel(view: View, ax: Any) -> Any:
    design = view.fitted.design
    table = view.table
    name = view.name
    ax = style.axes(ax)
    units = Units.of(design, view.quantity.is_level)
    tau = spread_of(view.fitted, view.quantity).mean()
    centre = np.median(table["population"])
    own = table["own"]
    position = table["own_se"]
    if units.to_link:  # a count's own error depends on the count, so it is placed by its size
        position = np.where(table["n"] > 0, table["n"], np.nan)
        across = f"Size ({size_unit(design)})"
        grid = np.geomspace(np.nanmin(position) / 1.1, np.nanmax(position) * 1.1, 100)
        errors = np.sqrt(centre * (1 if units.is_unbounded else 1 - centre) / grid)
        style.log_axis(ax)
    else:
        grid = errors = np.linspace(0, 1.05 * np.nanmax(np.append(position, 0)), 100)
        across = "Standard error of the group's own value"
        if not view.has_one_population:
            own = own - table["population"]
            centre = 0 * centre
            name = f"{name}, less its population value"
    shown = style.evenly(np.argsort(own), style.MOST_POINTS)
    ax.scatter(
        position[shown],
        own[shown],
        facecolors="none",
        edgecolors=OWN,
        label="own",
        **style.dots(len(shown)),
    )
    ax.axhline(centre, color=POPULATION, linewidth=1, linestyle="--", label="population")
    low, high = ax.get_ylim()
    for z, line, text in (
        (1.96, "-", "95% of groups"),
        (-1.96, "-", None),
        (3.09, ":", "99.8%"),
        (-3.09, ":", None),
    ):
        between = units.natural(units.link(centre) + z * tau) - centre
        limit = centre + np.sign(z) * np.hypot(between, z * errors)
        ax.plot(grid, limit.clip(*units.bounds), line, color=POOLED, linewidth=1, label=text)
    ax.set_ylim(
        max(ax.get_ylim()[0], 1.5 * low - high / 2), min(ax.get_ylim()[1], 1.5 * high - low / 2)
    )
    return style.label(ax, "Which groups lie outside the usual spread", across, name)
