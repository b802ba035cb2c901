"""The main finding, where the groups' values are comparisons: between arms, or with expectation."""

import numpy as np

from partialpool.base.errors import counted
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.results.differences import ALL_ROWS, NEW, TYPICAL, overall_table
from partialpool.results.overall import Overall
from partialpool.results.quantity import Quantity
from partialpool.results.standing import standing_of
from partialpool.results.wording import decimals


def headline(
    fitted: Fitted, quantity: Quantity, table: Table, level: float, given: Given
) -> list[str]:
    assert quantity.neutral is not None
    arms = fitted.design.arms
    if arms is None:
        places, pooled = decimals(table["se"]), table["estimate"]
        return [
            f"The pooled values run from {pooled.min():,.{places}f} to {pooled.max():,.{places}f}, "
            f"where {quantity.neutral:g} is as expected."
        ]
    figures = overall_table(fitted, level, given)
    places = decimals((figures["upper"] - figures["lower"])[:2] / 4)
    shown = {
        row["of"]: [f"{row[name]:,.{places}f}" for name in ("estimate", "lower", "upper")]
        for row in figures.rows()
        if np.isfinite([row["lower"], row["upper"]]).all()
    }
    what, percent = arms.scale.replace("_", " "), f"{100 * level:g}%"
    patterns = {
        ALL_ROWS: f"Over all the rows, the {what} is {{0}} ({percent} interval {{1}} to {{2}}).",
        NEW: f"A new group's would lie between {{1}} and {{2}}, with {percent} chance.",
        TYPICAL: "In a typical group it is {0} ({1} to {2}).",
    }
    if arms.stretches is not None:
        patterns[TYPICAL] = "In a group of typical noise it is {0} ({1} to {2})."
        patterns[NEW] = patterns[NEW].replace("A new group's", "That of a new group like it")
    found = {of: patterns[of].format(*values) for of, values in shown.items()}
    ordered = [found[of] for of in (ALL_ROWS, TYPICAL, NEW) if of in found]
    return [*ordered, sides(arms.labels[1], quantity.neutral, table)]


def sides(arm: str, neutral: float, table: Table) -> str:
    standing = standing_of(table, Overall(neutral, neutral, neutral, is_known=True))
    higher = counted(len(standing.above), "group") if len(standing.above) else "no group"
    lower = f"{len(standing.below):,}" if len(standing.below) else "none"
    return f"The arm {arm!r} is clearly higher in {higher}, and clearly lower in {lower}."
