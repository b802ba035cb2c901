"""Why one group borrowed what it did, in sentences."""

import numpy as np

from partialpool.design.queries import Quantity
from partialpool.models.fitted import Fitted
from partialpool.results.decisions import find_group
from partialpool.results.groups import group_columns, own_values, spread_of
from partialpool.results.wording import (
    amount,
    decimals,
    group_name,
    number,
    quantity_name,
    size_unit,
)


def explain(fitted: Fitted, quantity: Quantity, label: object) -> str:
    design = fitted.design
    group = find_group(design.factors[quantity.factor], label)
    row = {
        name: float(values[0])
        for name, values in group_columns(fitted, quantity, 0.95, None, np.array([group])).items()
    }
    places = decimals(np.array([row["se"]]))
    name = group_name(design, quantity.factor, group)

    def shown(column: str) -> str:
        return f"{row[column]:,.{places}f}"

    sentences = [
        f"{name[0].upper()}{name[1:]} borrowed {row['borrowed']:.0%} from "
        f"{_lender(fitted, quantity, group)} ({shown('population')})."
    ]
    outcome = f"{shown('estimate')} (95% interval {shown('lower')} to {shown('upper')})"
    if np.isnan(row["own"]):
        cause = "its rows have no spread in that term" if row["n"] else "it has no data"
        return (
            f"{sentences[0]} It has no {quantity_name(design, quantity)} of its own, because "
            f"{cause}. Its pooled value is {outcome}."
        )
    sentences.append(
        f"Its own {quantity_name(design, quantity)} is {shown('own')}, and the pooled one is "
        f"{outcome}."
    )
    sentences += _reasons(fitted, quantity, group, row)
    low, high = sorted([row["own"], row["population"]])
    slack = 0.02 * row["se"]
    others = [
        term for t, term in enumerate(design.factors[quantity.factor].terms) if t != quantity.term
    ]
    if others and not low - slack <= row["estimate"] <= high + slack:
        is_past = (row["estimate"] - row["population"]) * (row["own"] - row["population"]) < 0
        sentences.append(
            f"The pooled value lies past {'the population’s' if is_past else 'its own'}, because "
            f"its {' and '.join(others)} pulled it there: the terms are estimated together and "
            "are correlated."
        )
    return " ".join([*sentences, _remedy(fitted, quantity, row)]).strip()


def _lender(fitted: Fitted, quantity: Quantity, group: int) -> str:
    design = fitted.design
    parents = design.ancestors(quantity.factor)
    used = [
        part
        for part in design.factors[quantity.factor].constants
        if any(part in c.parts for c in design.columns)
    ]
    if parents:
        nearest = max(parents, key=lambda f: design.factors[f].size)
        lender = f"its parent, {group_name(design, nearest, parents[nearest].codes[group])}"
        return lender + (f", allowing for its {' and '.join(used)}" if used else "")
    return f"the value expected from its {' and '.join(used)}" if used else "the population"


def _reasons(fitted: Fitted, quantity: Quantity, group: int, row: dict[str, float]) -> list[str]:
    design, spec = fitted.design, fitted.design.spec
    own_se = float(own_values(fitted, quantity)[1][group])
    spread = spread_of(fitted, quantity)[group]
    size = f"{amount(row['n'])} {size_unit(design).removesuffix('s' if row['n'] == 1 else '')}"
    scale = "" if spec.is_gaussian else f" on the {spec.link} scale"
    if spec.se:
        basis = "That is the standard error that it came with."
    elif not quantity.is_level:
        term = design.factors[quantity.factor].terms[quantity.term]
        basis = (
            f"A slope's precision comes from the spread of {term} in its {size}, and not from "
            "their number alone."
        )
        if (
            spec.is_gaussian
            and not (spec.weights or spec.ar1 or spec.robust or spec.variance_by)
            and spec.absorbs
        ):
            squares = (design.scale * (fitted.estimates.sigma or 0) / own_se) ** 2
            basis += f" Here Σ(x − x̄)² is {number(squares)}."
    elif spec.is_gaussian:
        basis = f"That comes from its size: {size}."
    else:
        is_plain = (
            len(design.kept) <= 1 + len(spec.toward)
            and spec.kind != "fit"
            and set(design.part_means) <= set(spec.toward)
        )
        seen = (
            f"{amount(round(row['own'] * row['n']))} in {size}"
            if is_plain
            else f"a value of {number(row['own'])} in {size}"
        )
        basis = (
            f"It observed {seen}, and what a count knows depends on the events seen: few carry "
            "little information."
        )
    if not np.isfinite(own_se):
        return [
            basis,
            "So extreme a count sets a limit on one side only. Groups differ by SD "
            f"{number(spread)}{scale}.",
        ]
    if spread:
        versus = f"{'more' if own_se > spread else 'less'} than groups differ (SD {number(spread)})"
    else:
        versus = "and the data cannot show that groups differ at all, though they may"
    return [
        f"Its own value is uncertain by {number(own_se)}{scale}, "
        f"{'which is ' * bool(spread)}{versus}.",
        basis,
    ]


def _remedy(fitted: Fitted, quantity: Quantity, row: dict[str, float]) -> str:
    """B = 1 / (1 + I·τ²), so half of it takes (2 − B) / (1 − B) times the information I."""
    borrowed, design = row["borrowed"], fitted.design
    if not 0.005 < borrowed < 0.9995:
        return ""
    times = (2 - borrowed) / (1 - borrowed)
    size = f"about {amount(np.ceil(row['n'] * times))} {size_unit(design)}"
    if design.spec.se:
        return (
            f"A standard error of about {number(row['own_se'] / np.sqrt(times), 2)} would halve "
            "its borrowing."
        )
    if any(outer == quantity.factor for _, outer in design.nested):
        return (
            f"To halve its borrowing it would need about {number(times, 2)} times as many inner "
            "groups."
        )
    if not quantity.is_level:
        return (
            f"To halve its borrowing it would need {number(np.sqrt(times), 2)} times the span, or "
            f"{size} at the same span."
        )
    return f"With {size} its borrowing would halve."
