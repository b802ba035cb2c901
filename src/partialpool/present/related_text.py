"""The sentences of a fit whose groups drift over time, or resemble their neighbours."""

from typing import TYPE_CHECKING

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import counted
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.present.text_tables import labels_of
from partialpool.results import population
from partialpool.results.relatives import Lenders, relatives_of, standing_apart
from partialpool.results.wording import amount, decimals, joined, number

if TYPE_CHECKING:
    from partialpool.populations.drift import Timeline


def _timeline(fitted: Fitted) -> "Timeline":
    from partialpool.results.over_time import timeline_of  # which most printouts do not need

    return timeline_of(fitted, "A period")


def periods_of(fitted: Fitted) -> tuple[str, str]:
    """The labels of the first and the last."""
    periods = _timeline(fitted).periods
    labels = list(fitted.design.factors[0].keys.values())[-1]
    return labels.text(int(periods.argmin())), labels.text(int(periods.argmax()))


def latest(fitted: Fitted) -> Array:
    """The table's rows for the last period, or all of them where there are no periods."""
    if not fitted.design.spec.over:
        return np.arange(fitted.design.factors[0].size)
    periods = _timeline(fitted).periods
    return np.flatnonzero(periods == periods.max())


def level_of_late(fitted: Fitted, table: Table, reference: Array) -> str:
    """What the last period's groups are set against."""
    values, places = reference[latest(fitted)], decimals(table["se"])
    low, high = (f"{value:,.{places}f}" for value in (values.min(), values.max()))
    text = f"what is expected of each group runs from {low} to {high}"
    text = f"a typical group's value is {low}" if low == high else text
    if not fitted.design.spec.over:
        return f"Before its own data and its neighbours', {text}."
    return f"In the latest period, {periods_of(fitted)[1]}, {text}."


def span(fitted: Fitted) -> str:
    """What follows the groups in a title."""
    if not fitted.design.spec.over:
        return ""
    first, last = periods_of(fitted)
    count = counted(len(_timeline(fitted).times), "period")
    return f" over {count} ({first} to {last})"


def whom_they_borrowed_from(fitted: Fitted, table: Table, given: Given) -> list[str]:
    if not fitted.design.relation:
        return []
    share = np.sum(Lenders.of(fitted, given).shares) / table["borrowed"].sum()
    relatives = "each group's own other periods" if fitted.design.spec.over else "neighbours"
    return [f"Of all that was borrowed, {share:.0%} came from {relatives}."]


def who_stands_apart(fitted: Fitted, table: Table, given: Given) -> list[str]:
    if not len(apart := standing_apart(fitted, given)):
        return []
    names = joined([*labels_of(table.take(apart[:6])), *[""] * (len(apart) - 6)])
    what, others = counted(len(apart), "value"), relatives_of(fitted)
    if len(apart) == 1:
        return [f"{what} stands far apart from its {others}, and borrows less: {names}."]
    return [f"{what} stand far apart from their {others}, and borrow less: {names}."]


def statistics(fitted: Fitted) -> list[str]:
    design, values = fitted.design, fitted.estimates.numbers
    if not design.relation or not values["sd"]:
        return []
    if not design.spec.over:
        share = population.of_relation(fitted)["spatial_share"]
        return [f"Of the variance between groups, {share:.0%} follows the map."]
    share = values.get("drift_share", 1.0)
    if not share:
        return ["The drift is estimated at zero: each group seems to keep its place."]
    assert design.calendar is not None
    step = _timeline(fitted).step
    unit = "day" if design.calendar.is_dated else "unit"
    apart = f"{amount(step)} {unit}{'' if step == 1 else 's'}"
    apart += "" if design.calendar.is_dated else f" of {design.spec.over}"
    correlation = number(round(values["step_correlation"], 4))
    fading = f"is correlated by {correlation} at {apart} apart"
    if not design.spec.has_lasting:
        return [f"A group's effect {fading}."]
    return [
        f"Of the variance between groups, {1 - share:.0%} lasts, and the rest is a drift that "
        f"{fading}."
    ]
