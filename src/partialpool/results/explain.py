"""Why one group borrowed what it did, in sentences."""

import numpy as np

from partialpool.fitting.fitted import Fitted, Given
from partialpool.results.decisions import find_group
from partialpool.results.funnel import is_plain_count
from partialpool.results.groups import expected, group_columns, own_values, spread_of
from partialpool.results.overall import overall_value
from partialpool.results.quantity import Quantity
from partialpool.results.wording import (
    amount,
    decimals,
    exposure_name,
    group_name,
    number,
    size_unit,
)


def explain(
    fitted: Fitted, quantity: Quantity, label: object, level: float = 0.95, given: Given = None
) -> str:
    design, meaning = fitted.design, quantity.meaning
    group = find_group(design.factors[quantity.factor], label)
    row = {
        name: float(values[0])
        for name, values in group_columns(fitted, quantity, level, given, np.array([group])).items()
    }
    places = decimals(np.array([row["se"]]))
    name = group_name(design, quantity.factor, group)

    def shown(column: str) -> str:
        return f"{row[column]:,.{places}f}"

    overall = None if design.ancestors(quantity.factor) else overall_value(fitted, quantity)
    lent = f"overall {overall.estimate:,.{places}f}" if overall else shown("population")
    sentences = [
        f"{name[0].upper()}{name[1:]} borrowed {row['borrowed']:.0%} from "
        f"{_lender(fitted, quantity, group)} ({lent})."
    ]
    outcome = (
        f"{shown('estimate')} ({100 * level:g}% interval {shown('lower')} to {shown('upper')})"
    )
    what = meaning.label + ("," if meaning.conditions else "")
    if np.isnan(row["own"]):
        cause = "its rows vary too little to show one" if row["n"] else "it has no data"
        sentences.append(
            f"It has no {meaning.name} of its own, because {cause}. Its pooled {what} is {outcome}."
        )
        return " ".join([*sentences, *meaning.sentences])
    sentences.append(f"Its own {what} is {shown('own')}, and the pooled one is {outcome}.")
    sentences += meaning.sentences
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
    spread = spread_of(fitted, expected(fitted, quantity)[0])[group]
    size = f"{amount(row['n'])} {size_unit(design).removesuffix('s' if row['n'] == 1 else '')}"
    scale = "" if spec.family.is_linear else f" on the {spec.family.link.name} scale"
    if spec.se:
        basis = "That is the standard error that it came with."
    elif not quantity.is_level:
        term = design.factors[quantity.factor].terms[quantity.term]
        basis = (
            f"A slope's precision comes from the spread of {term} in its {size}, and not from "
            "their number alone."
        )
        if spec.is_plain and spec.absorbs and not spec.weights:
            squares = (design.scale * (fitted.estimates.sigma or 0) / own_se) ** 2
            basis += f" Here Σ(x − x̄)² is {number(squares)}."
    elif not spec.family.is_discrete:
        basis = f"That comes from its size: {size}."
    else:
        basis = (
            f"{_observed(fitted, quantity, group, row)}What a count knows depends on the events "
            "seen: few carry little information."
        )
    if not np.isfinite(own_se):
        return [
            basis,
            "So extreme a count sets a limit on one side only. Groups differ by SD "
            f"{number(spread)}{scale}.",
        ]
    if design.factors[quantity.factor].pattern.known_sd == 0:
        versus = "and groups were given as not differing at all"
    elif spread:
        versus = f"{'more' if own_se > spread else 'less'} than groups differ (SD {number(spread)})"
    else:
        versus = "and the data cannot show that groups differ at all, though they may"
    return [
        f"Its own value is uncertain by {number(own_se)}{scale}, "
        f"{'which is ' * bool(spread)}{versus}.",
        basis,
    ]


def _observed(fitted: Fitted, quantity: Quantity, group: int, row: dict[str, float]) -> str:
    """A sentence on the group's crude count, where the fit still knows it."""
    design, size = fitted.design, row["n"]
    if fitted.sample is not None:
        seen = fitted.sample.observations
        rows = np.flatnonzero(fitted.sample.rowmap.factors[quantity.factor].codes == group)
        weights = np.ones(len(rows)) if seen.frequency is None else seen.frequency[rows]
        events = float(weights @ seen.response[rows])
        if quantity.units.is_multiplicative and seen.offset is not None and seen.size is not None:
            size = float(weights @ (seen.size[rows] * quantity.units.natural(seen.offset[rows])))
    elif is_plain_count(fitted, quantity.factor) and fitted.family.additive is fitted.family:
        events = round(row["own"] * size, 3)
    else:
        return ""
    exposure = exposure_name(design)
    unit = f"units of {exposure}" if exposure else size_unit(design)
    unit = unit.removesuffix("s") if size == 1 and not exposure else unit
    is_own = np.isclose(events / size, row["own"], 1e-3, 0)
    crude = "" if is_own else f", a crude value of {number(events / size)}"
    return f"It observed {amount(events)} in {amount(round(size, 6))} {unit}{crude}. "


def _remedy(fitted: Fitted, quantity: Quantity, row: dict[str, float]) -> str:
    """B = 1 / (1 + I·τ²), so half of it takes (2 − B) / (1 − B) times the information I."""
    borrowed, design = row["borrowed"], fitted.design
    if not 0.005 < borrowed < 0.9995:
        return ""
    times = (2 - borrowed) / (1 - borrowed)
    size = f"about {amount(np.ceil(row['n'] * times))} {size_unit(design)}"
    if exposure_name(design) != design.spec.exposure:  # an offset, which `n` does not count
        size = f"about {number(times, 2)} times its {exposure_name(design)}"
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
