"""The report's pictures: who stands out, and how far that can be trusted."""

from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.present.report import paths
from partialpool.present.report.layers import Charts, layer, selection
from partialpool.present.report.listing import Listing
from partialpool.present.report.words import (
    axis_name,
    in_latest,
    no_difference,
    reference,
    sentence_case,
)
from partialpool.present.style import evenly
from partialpool.present.text_tables import labels_of
from partialpool.results.funnel import funnel_of
from partialpool.results.shape import density_table, description, when_it_mattered
from partialpool.results.wording import joined

ALL_NAMED_UP_TO = 30  # groups
_NAMED_ON_A_SIDE = 6
_MOST_SPANS = 400
_MOST_DOTS = 2000


def charts_of(listing: Listing) -> Charts:
    view, found = listing.view, Charts()
    if len(listing.current) > ALL_NAMED_UP_TO:
        _everyone(found, listing)
    if when_it_mattered(view.fitted, view.quantity, view.given):
        _shape(found, listing)
    if listing.timeline:
        paths.over_time(found, listing, listing.timeline)
    paths.along_slopes(found, listing)
    if np.isfinite(view.groups["own"]).any():
        _borrowing(found, listing)
        if not view.fitted.design.relation:  # its limits are for independent groups
            _funnel(found, listing)
    return found


def named_rows(listing: Listing) -> dict[str, Any]:
    """The groups that the first picture names: all of a few, or else those that stand out most."""
    view, listed = listing.view, listing.listed
    against = f"The dashed mark is {reference(view)}."
    if no_difference(view) is not None:
        against += " The solid one is no difference between the arms."
    if len(listing.current) <= ALL_NAMED_UP_TO:
        title, rows, caption = "Every group's estimate", listing.leading, against
    else:
        sides = listing.standing_out()
        chosen = np.concatenate([groups[:_NAMED_ON_A_SIDE] for groups in sides])
        rows = np.flatnonzero(np.isin(listed, chosen))
        title, caption, count = "The groups that stand out", against, sum(map(len, sides))
        if len(rows) < count:
            title += " most"
            caption += f" These are {len(rows)} of the {count:,} that stand out. The table has all."
    return {
        "title": title + in_latest(listing),
        "caption": f"A dot is a pooled estimate, and its bar the {100 * view.level:g}% interval. "
        + caption,
        "x": axis_name(view),
        "groups": rows.tolist(),
    }


def _everyone(found: Charts, listing: Listing) -> None:
    view, size = listing.view, len(listing.current)
    found.columns["place"] = np.full(len(view.groups), np.nan)
    found.columns["place"][listing.current] = np.arange(1, size + 1)
    drawn = evenly(listing.leading, _MOST_SPANS)
    name = sentence_case(reference(view))
    ends, references = np.array([1, size]), view.standing.reference[listing.current]
    if np.ptp(references) > 1e-6 * np.median(view.groups["se"]):
        against = [layer("rings", "reference", name, x="place", y="reference")]
    else:
        against = [layer("line", "reference", name, x=ends, y=references[:2])]
    if (neutral := no_difference(view)) is not None:
        against.append(layer("line", "neutral", "No difference", x=ends, y=np.full(2, neutral)))
    found.add(
        "standing",
        f"All {size:,} groups{in_latest(listing)}, in the order of their estimates",
        "Where two bars overlap much, the data do not show which group is higher."
        + selection(len(drawn), size),
        [
            layer(
                "spans", "side", f"{100 * view.level:g}% interval", x="place", y="lower", y2="upper"
            ),
            *against,
            layer("dots", "side", "Pooled estimate", x="place", y="estimate"),
        ],
        x="Place in that order",
        y=axis_name(view),
        groups=drawn,
        paths=True,
    )


def _shape(found: Charts, listing: Listing) -> None:
    view = listing.view
    curve = density_table(view.fitted, view.quantity, view.level)
    values = curve["value"]
    band = f"{100 * view.level:g}% interval"
    layers = [
        layer("band", "inner", band, x=values, y=curve["lower"], y2=curve["upper"]),
        layer("line", "pooled", "True values", x=values, y=curve["density"]),
    ]
    caption = "The curve is high where many groups' true values lie."
    groups = np.empty(0, int)
    if np.ptp(view.groups["population"]) <= 1e-6 * np.median(view.groups["se"]):
        found.columns["floor"] = np.zeros(len(view.groups))
        layers.append(layer("dots", "side", "Pooled estimate", x="estimate", y="floor"))
        groups = evenly(listing.leading, _MOST_SPANS)
        caption += selection(len(groups), len(view.groups))
    else:
        caption += " It is drawn for groups of which an average value is expected."
    title = description(view.fitted, view.quantity).removesuffix(".")
    axes = {"x": axis_name(view), "y": "How common", "bare": True}
    found.add("standing", title, caption, layers, groups=groups, **axes)


def _borrowing(found: Charts, listing: Listing) -> None:
    table = listing.view.groups
    found.columns["percent"] = 100 * table["borrowed"]
    shares = table["borrowed"][listing.listed]
    if np.ptp(shares) < 0.1:  # the groups are pulled alike, so there is nothing to compare
        return
    drawn = evenly(np.argsort(shares, kind="stable"), _MOST_SPANS)
    found.add(
        "trust",
        "The less a group's data know, the further it is pulled",
        "Each line runs from a group's own value to its pooled estimate. Groups on the left speak "
        "for themselves. Those on the right rest more on the others."
        + selection(len(drawn), len(table), "estimates"),
        [
            layer("spans", "faint", "", x="percent", y="own", y2="estimate"),
            layer("rings", "own", "Own value", x="percent", y="own"),
            layer("dots", "pooled", "Pooled estimate", x="percent", y="estimate"),
        ],
        x="Share of the estimate that is borrowed (%)",
        y=axis_name(listing.view),
        groups=drawn,
    )


def _funnel(found: Charts, listing: Listing) -> None:
    view, listed = listing.view, listing.listed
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
    drawn = np.union1d(spread, evenly(outside, _MOST_DOTS))
    caption += selection(len(drawn), len(judged), "values")
    low, lower, upper, high = funnel.limits
    found.add(
        "trust",
        title,
        caption,
        [
            layer("limits", "outer", "Where 499 in 500 should lie", x=funnel.grid, y=low, y2=high),
            layer("limits", "inner", "Where 19 in 20 should lie", x=funnel.grid, y=lower, y2=upper),
            layer(
                "line", "reference", "Expected", x=funnel.grid[[0, -1]], y=np.full(2, funnel.centre)
            ),
            layer("rings", "own", "Own value", x="precision", y="against"),
        ],
        x=funnel.across,
        y=funnel.upward.format(axis_name(view)),
        log=funnel.by_size,
        groups=drawn,
        named=outside.tolist() if len(outside) <= _NAMED_ON_A_SIDE else [],
    )
