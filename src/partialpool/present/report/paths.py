"""The report's pictures of a line for each group: over time, or along a slope."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.checks.leverage import slope_terms
from partialpool.populations.drift import Timeline
from partialpool.present.report.layers import Charts, layer, selection
from partialpool.present.report.listing import Listing
from partialpool.present.report.words import axis_name
from partialpool.present.style import evenly
from partialpool.results.lines import lines_of

_MOST_LINES = 60
_MOST_STEPS = 5000  # in all the paths together


def over_time(found: Charts, listing: Listing, timeline: Timeline) -> None:
    view, times = listing.view, timeline.times[timeline.periods]
    following = _following(timeline)
    found.columns |= {
        "time": times,
        "next_time": times[following],
        "next_estimate": view.groups["estimate"][following],
    }
    series = timeline.series[listing.listed]
    in_order = series[np.sort(np.unique(series, return_index=True)[1])]
    drawn = evenly(in_order, int(np.clip(_MOST_STEPS // len(timeline.times), 3, _MOST_LINES)))
    typical = np.bincount(timeline.periods, view.standing.reference) / np.bincount(timeline.periods)
    names, interval = listing.period_names, f"{100 * view.level:g}% interval"
    step = max(1, -(-len(names) // 8))
    found.add(
        "groups",
        "Each group over time",
        "Choose a group to see its path, with its intervals and its own values."
        + selection(len(drawn), len(in_order)),
        [
            layer(
                "segments",
                "faint",
                "Pooled path",
                x="time",
                y="estimate",
                x2="next_time",
                y2="next_estimate",
            ),
            layer("line", "reference", "A typical group", x=timeline.times, y=typical),
            layer("spans", "chosen", interval, x="time", y="lower", y2="upper"),
            layer("rings", "chosen", "Own value", x="time", y="own"),
            layer("dots", "chosen", "Pooled estimate", x="time", y="estimate"),
        ],
        x=view.fitted.design.spec.over,
        y=axis_name(view),
        groups=np.flatnonzero(np.isin(series, drawn)),
        paths=True,
        ticks=[
            {"value": timeline.times[p].item(), "text": names[p]}
            for p in range(0, len(names), step)
        ],
    )


def _following(timeline: Timeline) -> Array:
    """For each row, the same group's next one. Its last row follows itself."""
    order = np.lexsort([timeline.periods, timeline.series])
    goes_on = np.diff(timeline.series[order]) == 0
    following = np.arange(len(order))
    following[order[:-1][goes_on]] = order[1:][goes_on]
    return following


def along_slopes(found: Charts, listing: Listing) -> None:
    """A slope that stands at some value of another column is not that of the group's rows."""
    view, fitted, quantity = listing.view, listing.view.fitted, listing.view.quantity
    is_slope = not quantity.is_level and quantity.term in slope_terms(fitted, quantity.factor)
    if not (is_slope and fitted.has_rows) or quantity.meaning.conditions:
        return
    if quantity.neutral is not None:
        return
    lines = lines_of(fitted, fitted.require_sample("The lines"), quantity)
    for name, (start, end) in {
        "x": lines.ends,
        "pooled": lines.pooled(view.groups["estimate"]),
        "own": lines.own(view.groups["own"]),
    }.items():
        found.columns |= {f"{name}_start": start, f"{name}_end": end}
    drawn = evenly(listing.leading, _MOST_LINES)
    found.add(
        "groups",
        "Each group's line, over the span of its own rows",
        "The shorter a line, the less its rows say of the slope, and the more it borrows. "
        "Choose a group to see its own line too." + selection(len(drawn), len(view.groups)),
        [
            layer(
                "segments",
                "faint",
                "Pooled line",
                x="x_start",
                y="pooled_start",
                x2="x_end",
                y2="pooled_end",
            ),
            layer(
                "dashes", "chosen", "Own line", x="x_start", y="own_start", x2="x_end", y2="own_end"
            ),
            layer("dots", "side", "", x="x_end", y="pooled_end"),
        ],
        x=lines.across,
        y=lines.upward,
        groups=drawn,
    )
