"""`report_data`: all that the page shows, as lists, numbers and text. The page adds no statistics.

A page has one view for each factor and term. A view's `words` are written into the HTML, and its
`numbers` go to the scripts, which draw the pictures and the table.
"""

import base64
import gzip
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.terminal import printable
from partialpool.data.labels import text_of
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted
from partialpool.present.export import csv_text
from partialpool.present.overview import Overview, overview
from partialpool.present.report import charts, glossary, words
from partialpool.present.report.columns import columns_of
from partialpool.present.report.listing import Listing
from partialpool.present.report.plain import plain, rounded
from partialpool.present.text_tables import keys_of, text_table
from partialpool.results.explain import explanations
from partialpool.results.groups import quantity_of
from partialpool.results.league import League, league_of
from partialpool.results.overall import Overall
from partialpool.results.quantity import Quantity
from partialpool.results.shares import share_table
from partialpool.results.standing import standing_of
from partialpool.results.wording import decimals

_BATCH = 500  # explanations that are packed together, and opened when one is needed
_STANDINGS = np.array(["unclear", "above", "below"], object)  # by side: 0, 1 and −1


def report_data(first: Overview) -> dict[str, Any]:
    """`first` is the view that the page opens with."""
    views, left_out = _views(first)
    shown = [_view_data(view) for view in views]
    checks = words.checks(first)
    said = [[view["words"], view["numbers"]["charts"]] for view in shown]
    return {
        "views": shown,
        "checks": checks,
        "is_checked": not first.fitted.unchecked,
        "notes": first.notes + left_out,
        "glossary": glossary.entries(first, str([said, checks, first.notes])),
        "method": words.method(first),
        "details": {heading: text_table(table) for heading, table in first.details.items()},
    }


def _views(first: Overview) -> tuple[list[Overview], list[str]]:
    """One for each factor and term, and a note on any that the data cannot give."""
    fitted, notes = first.fitted, []
    views = {(first.quantity.factor, first.quantity.meaning.label): first}
    for quantity in _quantities(fitted):
        label, by = quantity.meaning.label, fitted.design.factors[quantity.factor].name
        if (quantity.factor, label) in views:
            continue
        try:
            views[quantity.factor, label] = overview(
                fitted, quantity, first.level, first.given, findings=first.findings
            )
        except PartialPoolError as error:
            notes.append(f"The {label} by {by} is not in this page. {error}")
    return list(views.values()), notes


def _quantities(fitted: Fitted) -> Iterator[Quantity]:
    design = fitted.design
    for index, factor in enumerate(design.factors):
        if index == design.repeated:  # its effects are the residuals
            continue
        usual = quantity_of(fitted, factor.name, None, None)
        yield usual
        for place, term in enumerate(factor.terms):
            if place != usual.term and not design.arms:  # there only the difference is pooled
                yield quantity_of(fitted, factor.name, term, None)


def _view_data(view: Overview) -> dict[str, Any]:
    listing = Listing.of(view)
    listed, arms = listing.listed, view.fitted.design.arms
    league = league_of(view.fitted, view.quantity, listing.current, view.level, view.given)
    table = _full_table(view, league)
    drawn = charts.charts_of(listing)
    said = words.view_words(listing, league)
    values = _values(listing, table) | drawn.columns
    return {
        "words": said,
        "numbers": {
            "title": said["title"],
            "by": said["by"],
            "labels": [printable(name) for name in listing.names(listed)],
            "periods": [printable(name) for name in listing.period_names],
            "arms": arms and [printable(label) for label in arms.labels],
            "values": {name: plain(column[listed]) for name, column in values.items()},
            "columns": columns_of(view, table),
            "places": decimals(view.groups["se"]),
            "rivals": _rivals(listing),
            "level": f"{100 * view.level:g}%",
            "reference": words.reference(view),
            "named": charts.named_rows(listing),
            "charts": drawn.charts,
            "answers": _answers(view, listed),
            "batch": _BATCH,
            "explanations": list(_explained(view, listed)),
            "csv": _packed(csv_text(_for_download(table.take(listed)))),
        },
    }


def _values(listing: Listing, table: Table) -> dict[str, Array]:
    """The numbers that the page has for each row."""
    view, timeline = listing.view, listing.timeline
    unused = {*keys_of(table), "standing", "se", "own_se", "population"}
    values = {name: table[name] for name in table.columns if name not in unused}
    values |= {"side": view.standing.sides, "reference": view.standing.reference}
    if (neutral := words.no_difference(view)) is not None:
        level = Overall(neutral, neutral, neutral, is_known=True)
        values |= {"neutral": np.full(len(table), neutral), "arms": standing_of(table, level).sides}
    if timeline:
        values |= {"series": timeline.series, "period": timeline.periods}
    return values


def _rivals(listing: Listing) -> list[int]:
    """How many groups are ranked together, in each period."""
    timeline = listing.timeline
    return np.bincount(timeline.periods).tolist() if timeline else [len(listing.current)]


def _full_table(view: Overview, league: League) -> Table:
    standing = _STANDINGS[view.standing.sides]
    added = {"standing": standing, "rank_lower": league.best, "rank_upper": league.worst}
    keys = keys_of(view.groups)
    columns = {name: column for name, column in view.groups.columns.items() if name not in keys}
    return Table.keyed(keys, columns | added)


def _answers(view: Overview, listed: Array) -> list[dict[str, Any]]:
    """For ratings: each answer, with every group's share of it."""
    levels = view.fitted.family.levels
    if levels is None or not view.quantity.is_level:
        return []
    table = share_table(view.fitted, view.quantity, view.level, view.given)
    shares = table["estimate"].reshape(len(view.groups), -1)[listed].round(3)
    return [
        {"label": printable(text_of(label)), "shares": column.tolist()}
        for label, column in zip(levels.as_given, shares.T, strict=True)
    ]


def _for_download(table: Table) -> Table:
    """Digits far beyond the standard errors would double the page's size."""
    return Table(
        {
            name: column if name in keys_of(table) else rounded(table[name])
            for name, column in table.columns.items()
        }
    )


def _explained(view: Overview, listed: Array) -> Iterator[str]:
    table = view.groups.take(listed)
    columns = {name: table[name] for name in table.columns if name not in keys_of(table)}
    texts = explanations(view.fitted, view.quantity, view.level, listed, columns, view.given)
    for start in range(0, len(listed), _BATCH):
        work.report(f"explaining group {start + 1:,} of {len(listed):,}")
        yield _packed(json.dumps([printable(text) for text in islice(texts, _BATCH)]))


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()
