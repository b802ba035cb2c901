"""The columns of the report's table: their headings, and what they mean."""

from typing import Any

from partialpool.data.table import Table
from partialpool.present.overview import Overview
from partialpool.present.report.words import is_of_estimates, reference, sentence_case
from partialpool.results.wording import size_unit

# Those that only some tables have: each one's heading, format and meaning.
_OCCASIONAL = {
    "observed": ("Observed", "amount", "What the group's own rows show."),
    "expected": ("Expected", "amount", "What an average group would have had with the same rows."),
    "effective_n": ("Worth", "amount", "How many plainly sampled rows the group's rows are worth."),
    "p_above": ("Chance above", "share", "The chance that the true value is above the threshold."),
    "fdr": (
        "False flags",
        "share",
        "The share of false flags to expect, if this group and all the surer ones are flagged.",
    ),
}


def columns_of(view: Overview, table: Table) -> list[dict[str, Any]]:
    """`values` names the numbers that a cell shows. The first of them sorts the column."""
    level, design = f"{100 * view.level:g}%", view.fitted.design
    columns = [
        _column("Pooled estimate", "value", "The best guess at the true value.", "estimate"),
        _column(
            f"{level} interval",
            "value",
            f"The true value has a {level} chance of lying in this range.",
            "lower",
            "upper",
        ),
        _column(
            "Stands out", "side", f"Whether it is clearly apart from {reference(view)}.", "side"
        ),
        _column(
            "Possible ranks",
            "amount",
            f"The true rank has a {level} chance of lying in this range. 1 is the largest value.",
            "rank_lower",
            "rank_upper",
        ),
        _column("Own value", "value", "What the group's data say alone, chance and all.", "own"),
        _column("Borrowed", "share", "How much of the estimate rests on other groups.", "borrowed"),
    ]
    if not is_of_estimates(view):
        size = sentence_case(size_unit(design))
        columns.append(_column(size, "amount", "How much data the group has.", "n"))
    if design.spec.over:
        meaning = "The period. A group is ranked among the others of the same one."
        columns.insert(0, _column(design.spec.over, "period", meaning, "period"))
    return columns + [
        _column(*described, name)
        for name, described in _OCCASIONAL.items()
        if name in table.columns
    ]


def _column(heading: str, form: str, meaning: str, *values: str) -> dict[str, Any]:
    return {"heading": heading, "form": form, "meaning": meaning, "values": values}
