"""Tables as rows of text for people to read."""

import math

import numpy as np

from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, text_of
from partialpool.data.table import Table
from partialpool.results.wording import amount, decimals, number

_PERCENTAGES = (
    "borrowed",
    "p_top",
    "p_above",
    "fdr",
    "coverage",
    "power",
    "seen",
    "tau_zero",
    "plug_in_coverage",
)
_IN_ITS_UNITS = ("own", "estimate", "lower", "upper")


@frozen
class TextTable:
    headings: list[str]
    rows: list[list[str]]
    is_text: list[bool]


def text_table(table: Table) -> TextTable:
    columns = {name: _shown(table, name) for name in table.columns}
    return _assembled(table, columns)


def group_text_table(table: Table, level: float, places: int | None = None) -> TextTable:
    """The columns that matter most, with the same decimals throughout."""
    places = decimals(table["se"]) if places is None else places
    own, estimate, lower, upper = (
        ["" if math.isnan(v) else f"{v:,.{places}f}" for v in table[name].tolist()]
        for name in _IN_ITS_UNITS
    )
    intervals = [f"{low} to {high}" for low, high in zip(lower, upper, strict=True)]
    columns = {name: _shown(table, name) for name in (*keys_of(table), "n")}
    if "effective_n" in table.columns:
        columns["effective_n"] = [f"{worth:,.1f}" for worth in table["effective_n"]]
    if "expected" in table.columns:  # they are in the outcome's units, which a ratio is not
        gaps = decimals(abs(table["observed"] - table["expected"]))
        for name in ("observed", "expected"):
            columns[name] = ["" if np.isnan(v) else f"{v:,.{gaps}f}" for v in table[name]]
    columns |= {"own": own, "estimate": estimate, f"{100 * level:g}% interval": intervals}
    names = list(table.columns)
    return _assembled(
        table,
        columns
        | {name: _shown(table, name) for name in ("borrowed", *names[names.index("upper") + 1 :])},
    )


def keys_of(table: Table) -> dict[str, Labels]:
    return {name: column for name, column in table.columns.items() if isinstance(column, Labels)}


def labels_of(table: Table) -> list[str]:
    """Each row's name, such as "north:12" for a nested group."""
    parts = [_shown(table, name) for name in keys_of(table)]
    return [":".join(row) for row in zip(*parts, strict=True)]


def by_estimate(table: Table, most: int) -> tuple[Table, int]:
    """From the highest estimate down, without the middle of a long table.

    Counts what is left out.
    """
    order = np.argsort(-table["estimate"], kind="stable")
    if len(order) > most:
        order = np.append(order[: most // 2], order[-(most // 2) :])
    return table.take(order), len(table) - len(order)


def _assembled(table: Table, columns: dict[str, list[str]]) -> TextTable:
    is_text = [
        name in table.columns
        and (isinstance(table.columns[name], Labels) or table[name].dtype == object)
        for name in columns
    ]
    return TextTable(
        list(columns), [list(row) for row in zip(*columns.values(), strict=True)], is_text
    )


def _shown(table: Table, name: str) -> list[str]:
    values = table[name]
    if isinstance(table.columns[name], Labels) or values.dtype.kind not in "iuf":
        return ["" if value is None else text_of(value) for value in values]

    def text(value: float) -> str:
        if name in _PERCENTAGES:
            return f"{value:.0%}" if name == "borrowed" else f"{value:.1%}"
        if name == "p":
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        return (
            amount(value)
            if name in ("n", "num_df") or values.dtype.kind != "f"
            else number(value, 4 if name in _IN_ITS_UNITS else 3)
        )

    return ["" if np.isnan(value) else text(value) for value in values]
