"""Pictures of the group table."""

from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.present import style
from partialpool.present.style import FAINT, OWN, POOLED, POPULATION
from partialpool.results.funnel import funnel_of
from partialpool.results.quantity import Quantity
from partialpool.results.ranks import rank_table

_MOST_ROWS = 120  # groups drawn as rows
_MOST_NAMED = 8  # outliers in a funnel


@frozen
class View:
    """One quantity's table, with what the pictures need to label it."""

    fitted: Fitted
    quantity: Quantity
    table: dict[str, Array]
    level: float = 0.95
    given: Given = None

    @property
    def name(self) -> str:
        name = self.quantity.meaning.label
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
    _intervals(
        view, ax, [view.table[name][shown] for name in ("estimate", "lower", "upper")], "pooled"
    )
    view.population(ax, shown)
    return style.label(ax, "Each group's pooled value", view.name, across)


def ranks(view: View, ax: Any) -> Any:
    table = rank_table(view.fitted, view.quantity, None, view.level, 0, view.given)
    ax, shown, across = view.rows(ax, np.argsort(table["rank"], kind="stable"), "by expected rank")
    _intervals(
        view, ax, [table[name][shown] for name in ("rank", "lower", "upper")], "expected rank"
    )
    ax.xaxis.get_major_locator().set_params(integer=True)
    width = np.median(table["upper"] - table["lower"] + 1)
    title = f"A typical rank interval spans {width:,.0f} of {len(table):,} places"
    return style.label(ax, title, f"{view.name}: its rank (1 is the largest)", across)


def _intervals(view: View, ax: Any, columns: list[Array], name: str) -> None:
    middle, lower, upper = columns
    rows = np.arange(len(middle))
    width = 1.8 if len(middle) <= style.NAMED_UP_TO else 1
    interval = f"{100 * view.level:g}% interval"
    ax.hlines(rows, lower, upper, color=POOLED, alpha=0.5, linewidth=width, label=interval)
    ax.scatter(middle, rows, s=style.dot_size(len(rows)) / 1.5, color=POOLED, label=name, zorder=3)


def funnel(view: View, ax: Any) -> Any:
    found = funnel_of(view.fitted, view.quantity)
    ax = style.axes(ax)
    if found.by_size:
        style.log_axis(ax)
    outside = np.flatnonzero(found.is_outside)
    spread = style.evenly(np.argsort(found.values), style.MOST_POINTS)
    shown = np.union1d(spread, style.evenly(outside, style.MOST_POINTS))
    ax.scatter(
        found.positions[shown],
        found.values[shown],
        facecolors=np.where(np.isin(shown, outside), OWN, "white"),
        edgecolors=OWN,
        label="own",
        **style.dots(len(shown)),
    )
    factor = view.fitted.design.factors[view.quantity.factor]
    for group in outside.tolist() if len(outside) <= _MOST_NAMED else ():
        name = style.literal(style.shortened(factor.label(group)))
        point = found.positions[group], found.values[group]
        ax.annotate(name, point, (0, 5), textcoords="offset points", ha="center", size="x-small")
    ax.axhline(found.centre, color=POPULATION, linewidth=1, linestyle="--", label="expected")
    low, high = ax.get_ylim()
    # The points set the range, but the limits show at least where they are narrowest.
    least, most = found.limits[0].max(), found.limits[-1].min()
    low, high = min(low, least), max(high, most)
    looks = (":", None), ("-", "95% limits"), ("-", None), (":", "99.8% limits")
    for limit, (line, text) in zip(found.limits, looks, strict=True):
        ax.plot(found.grid, limit, line, color=POOLED, linewidth=1, label=text)
    ax.set_ylim(
        max(ax.get_ylim()[0], 1.5 * low - high / 2), min(ax.get_ylim()[1], 1.5 * high - low / 2)
    )
    judged = np.isfinite(found.positions + found.values).sum()
    title = f"Groups outside the widest limits: {len(outside):,} of {judged:,}"
    return style.label(ax, title, found.across, found.upward.format(view.name))
