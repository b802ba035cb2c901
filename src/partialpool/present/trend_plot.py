"""Each group's path over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.periods import Calendar
from partialpool.present import style
from partialpool.present.group_plots import View
from partialpool.results.decisions import find_group
from partialpool.results.over_time import series_factor, timeline_of
from partialpool.results.relatives import typical_values

_MOST_FAINT = 200  # paths behind the named ones


def trends(view: View, chosen: Sequence[object] | None, ax: Any) -> Any:
    from matplotlib.collections import LineCollection

    design, table = view.fitted.design, view.table
    timeline = timeline_of(view.fitted, "plot.trends()")
    factor, calendar = series_factor(view.fitted), design.calendar
    assert calendar is not None
    order = np.lexsort([timeline.periods, timeline.series])
    paths = np.split(order, np.bincount(timeline.series).cumsum()[:-1])
    by_last = np.argsort([-table["estimate"][path[-1]] for path in paths], kind="stable")
    if chosen is None:
        named = by_last if len(paths) <= len(style.GROUP_COLOURS) else style.evenly(by_last, 3)
    else:
        named = np.array([find_group(factor, label) for label in chosen], int)

    ax, times = style.axes(ax), timeline.times[timeline.periods]
    others = style.evenly(by_last[~np.isin(by_last, named)], _MOST_FAINT)
    lines = [np.column_stack([times[paths[g]], table["estimate"][paths[g]]]) for g in others]
    ax.add_collection(LineCollection(lines, colors=style.FAINT, linewidths=0.5, alpha=0.35))
    for place, group in enumerate(named):
        colour = style.GROUP_COLOURS[place % len(style.GROUP_COLOURS)]
        name = style.literal(style.shortened(factor.label(group)))
        path = {column: values[paths[group]] for column, values in table.items()}
        _draw_path(ax, times[paths[group]], path, colour, name)
    totals = np.bincount(timeline.periods, typical_values(view.fitted, view.quantity))
    typical = totals / np.bincount(timeline.periods)
    ax.plot(
        timeline.times, typical, "--", color=style.POPULATION, linewidth=1, label="typical group"
    )

    _mark_time(ax, timeline.times, calendar)
    title = f"Pooled paths with {100 * view.level:g}% bands; dots are the groups' own values"
    style.label(ax, title, calendar.column, view.name, legend=False)
    handles = list(ax.lines)[-len(named) - 1 :]  # a name may start with an underscore
    labels = [line.get_label() for line in handles]
    ax.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    return ax


def _draw_path(ax: Any, times: Array, path: dict[str, Array], colour: str, name: str) -> None:
    if len(times) == 1:
        ax.vlines(times, path["lower"], path["upper"], color=colour, alpha=0.3, linewidth=6)
    ax.fill_between(times, path["lower"], path["upper"], color=colour, alpha=0.15, linewidth=0)
    ax.scatter(times, path["own"], color=colour, s=12 if len(times) < 40 else 3, linewidths=0)
    ax.plot(times, path["estimate"], color=colour, marker="_" * (len(times) == 1), label=name)


def _mark_time(ax: Any, times: Array, calendar: Calendar) -> None:
    from matplotlib import dates, ticker

    if calendar.is_dated:  # Matplotlib counts days from 1970 too
        locator = dates.AutoDateLocator()
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif calendar.order:
        ticks = style.evenly(times, 8)
        ax.set_xticks(ticks, [style.literal(calendar.order[int(tick)]) for tick in ticks])
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=not (times % 1).any()))
        ax.ticklabel_format(axis="x", useOffset=False)
