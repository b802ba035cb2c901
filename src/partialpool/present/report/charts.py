"""The report's pictures, as layers of numbers that the page only has to place.

A layer has a `mark` (dots, rings, spans, line, band or limits), a `tone`, and its `x`, `y` and
perhaps `y2`. Each of these is a list, or the name of a column with one number for each group. A
layer of named columns is drawn for the chart's `groups`, and for the one that the reader has
chosen. Groups are counted by their place in the page's list.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.present.overview import Overview
from partialpool.present.report.plain import plain
from partialpool.present.report.words import axis_name, no_difference, reference, sentence_case
from partialpool.present.style import evenly
from partialpool.present.text_tables import labels_of
from partialpool.results.funnel import funnel_of
from partialpool.results.shape import density_table, description, when_it_mattered
from partialpool.results.wording import joined

ALL_NAMED_UP_TO = 30  # groups
_NAMED_ON_A_SIDE = 6
_MOST_SPANS = 400
_MOST_DOTS = 2000

Chart = dict[str, Any]


@dataclass
class Charts:
    """One view's charts, and the columns that only they need."""

    view: Overview
    listed: Array  # the groups that are in the page, from the highest estimate down
    charts: list[Chart] = field(default_factory=list)
    columns: dict[str, Array] = field(default_factory=dict)

    def add(
        self, section: str, title: str, caption: str, layers: list[Chart], **settings: Any
    ) -> None:
        """`settings` are the axes' labels `x` and `y`, and any of: the `groups` to draw, those that
        are `named`, `log` for the x axis, and `bare` for a y axis whose numbers mean nothing.
        """
        groups = np.asarray(settings.pop("groups", []), int)
        if 0 < len(groups) < len(self.view.groups) and len(self.view.groups) > _MOST_SPANS:
            caption += (
                f" To stay legible it draws {len(groups):,} of the {len(self.view.groups):,} "
                "groups, and any that you choose."
            )
        described = {"section": section, "title": title, "caption": caption}
        self.charts.append(described | {"layers": layers, "groups": groups.tolist(), **settings})


def _layer(mark: str, tone: str, label: str, **places: Array | str) -> Chart:
    numbers = {axis: at if isinstance(at, str) else plain(at) for axis, at in places.items()}
    return {"mark": mark, "tone": tone, "label": label, **numbers}


def charts_of(view: Overview, order: Array, listed: Array) -> Charts:
    """`order` is all the groups, from the highest estimate down."""
    found = Charts(view, listed)
    if len(order) > ALL_NAMED_UP_TO:
        _everyone(found, order)
    if when_it_mattered(view.fitted, view.quantity, view.given):
        _shape(found)
    if np.isfinite(view.groups["own"]).any():
        _borrowing(found)
        _funnel(found)
    return found


def named_rows(view: Overview, listed: Array) -> dict[str, Any]:
    """The groups that the first picture names: all of a few, or else those that stand out most."""
    against = f"The dashed mark is {reference(view)}."
    if no_difference(view) is not None:
        against += " The solid one is no difference between the arms."
    if len(listed) <= ALL_NAMED_UP_TO:
        title, rows, caption = "Every group's estimate", np.arange(len(listed)), against
    else:
        sides = view.standing.above, view.standing.below
        chosen = np.concatenate([groups[:_NAMED_ON_A_SIDE] for groups in sides])
        rows = np.flatnonzero(np.isin(listed, chosen))
        title, caption, count = "The groups that stand out", against, sum(map(len, sides))
        if len(rows) < count:
            title += " most"
            caption += f" These are {len(rows)} of the {count:,} that stand out. The table has all."
    return {
        "title": title,
        "caption": f"A dot is a pooled estimate, and its bar the {100 * view.level:g}% interval. "
        + caption,
        "x": axis_name(view),
        "groups": rows.tolist(),
    }


def _everyone(found: Charts, order: Array) -> None:
    view, size = found.view, len(order)
    found.columns["place"] = np.argsort(order) + 1
    name = sentence_case(reference(view))
    ends, references = np.array([1, size]), view.standing.reference
    if np.ptp(references):
        against = [_layer("rings", "reference", name, x="place", y="reference")]
    else:
        against = [_layer("line", "reference", name, x=ends, y=references[:2])]
    if (neutral := no_difference(view)) is not None:
        against.append(_layer("line", "neutral", "No difference", x=ends, y=np.full(2, neutral)))
    found.add(
        "standing",
        f"All {size:,} groups, in the order of their estimates",
        "Where two bars overlap much, the data do not show which group is higher.",
        [
            _layer(
                "spans", "side", f"{100 * view.level:g}% interval", x="place", y="lower", y2="upper"
            ),
            *against,
            _layer("dots", "side", "Pooled estimate", x="place", y="estimate"),
        ],
        x="Place in that order",
        y=axis_name(view),
        groups=evenly(np.arange(len(found.listed)), _MOST_SPANS),
    )


def _shape(found: Charts) -> None:
    view = found.view
    curve = density_table(view.fitted, view.quantity, view.level)
    values = curve["value"]
    band = f"{100 * view.level:g}% interval"
    layers = [
        _layer("band", "inner", band, x=values, y=curve["lower"], y2=curve["upper"]),
        _layer("line", "pooled", "True values", x=values, y=curve["density"]),
    ]
    caption = "The curve is high where many groups' true values lie."
    groups = np.empty(0, int)
    if np.ptp(view.groups["population"]) <= 1e-6 * np.median(view.groups["se"]):
        found.columns["floor"] = np.zeros(len(view.groups))
        layers.append(_layer("dots", "side", "Pooled estimate", x="estimate", y="floor"))
        groups = evenly(np.arange(len(found.listed)), _MOST_SPANS)
    else:
        caption += " It is drawn for groups of which an average value is expected."
    title = description(view.fitted, view.quantity).removesuffix(".")
    axes = {"x": axis_name(view), "y": "How common", "bare": True}
    found.add("standing", title, caption, layers, groups=groups, **axes)


def _borrowing(found: Charts) -> None:
    table = found.view.groups
    found.columns["percent"] = 100 * table["borrowed"]
    shares = table["borrowed"][found.listed]
    if np.ptp(shares) < 0.02:  # all in one column, which would show nothing
        return
    found.add(
        "trust",
        "The less a group's data know, the further it is pulled",
        "Each line runs from a group's own value to its pooled estimate. Groups on the left speak "
        "for themselves. Those on the right rest more on the others.",
        [
            _layer("spans", "faint", "", x="percent", y="own", y2="estimate"),
            _layer("rings", "own", "Own value", x="percent", y="own"),
            _layer("dots", "pooled", "Pooled estimate", x="percent", y="estimate"),
        ],
        x="Share of the estimate that is borrowed (%)",
        y=axis_name(found.view),
        groups=evenly(np.argsort(shares, kind="stable"), _MOST_SPANS),
    )


def _funnel(found: Charts) -> None:
    view, listed = found.view, found.listed
    try:
        funnel = funnel_of(view.fitted, view.quantity)
    except PartialPoolError:  # not every model can say where own values should lie
        return
    found.columns |= {"precision": funnel.positions, "against": funnel.values}
    outside = np.flatnonzero(funnel.is_outside[listed])
    judged = np.flatnonzero(np.isfinite(funnel.positions + funnel.values)[listed])
    if not len(judged):
        return
    spread = evenly(judged[np.argsort(funnel.values[listed][judged])], _MOST_DOTS)
    caption = (
        f"The further to the {'left' if funnel.by_size else 'right'}, the less a group's data "
        "know. The bands allow for chance and for the real differences between groups, so a group "
        "can stand out and yet lie inside them."
    )
    count = int(funnel.is_outside.sum())
    title = f"Own values outside the range expected of them: {count:,} of {len(view.groups):,}"
    if count:
        caption += " Chance alone puts about 1 in 500 outside"
        caption += f", which is {len(judged) / 500:,.0f} here." if len(judged) >= 500 else "."
    if len(outside) and len(judged) > _MOST_DOTS:
        caption += " Those outside are drawn first, so they seem more common than they are."
    if 0 < len(outside) <= _NAMED_ON_A_SIDE:
        caption += f" Outside here: {joined(labels_of(view.groups.take(listed[outside])))}."
    low, lower, upper, high = funnel.limits
    found.add(
        "trust",
        title,
        caption,
        [
            _layer("limits", "outer", "Where 499 in 500 should lie", x=funnel.grid, y=low, y2=high),
            _layer(
                "limits", "inner", "Where 19 in 20 should lie", x=funnel.grid, y=lower, y2=upper
            ),
            _layer(
                "line", "reference", "Expected", x=funnel.grid[[0, -1]], y=np.full(2, funnel.centre)
            ),
            _layer("rings", "own", "Own value", x="precision", y="against"),
        ],
        x=funnel.across,
        y=funnel.upward.format(axis_name(view)),
        log=funnel.by_size,
        groups=np.union1d(spread, evenly(outside, _MOST_DOTS)),
        named=outside.tolist() if len(outside) <= _NAMED_ON_A_SIDE else [],
    )
