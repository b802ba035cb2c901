"""Why a group borrowed what it did, in sentences.

The report explains every group, so whatever takes arrays is found once, in `_Case`, and the
sentences of one group cost only plain arithmetic.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.results.decisions import find_group
from partialpool.results.funnel import is_plain_count
from partialpool.results.groups import expected, group_columns, own_values, spread_of
from partialpool.results.overall import Overall, overall_value
from partialpool.results.quantity import Quantity
from partialpool.results.relative import Relative
from partialpool.results.relatives import Lenders, relatives_of, standing_apart
from partialpool.results.shape import when_it_mattered
from partialpool.results.wording import (
    amount,
    exposure_name,
    group_name,
    link_name,
    number,
    places_for,
    size_in_words,
    size_unit,
)

Row = dict[str, float]  # one group's columns of the table


@frozen
class _Case:
    """What the explanations of all the groups share."""

    fitted: Fitted
    quantity: Quantity
    level: float
    given: Given

    @cached_property
    def shape(self) -> str:
        """A sentence on the population, if its shape changed the table."""
        return "".join(when_it_mattered(self.fitted, self.quantity, self.given)[:1])

    @cached_property
    def apart(self) -> set[int]:
        return set(standing_apart(self.fitted, self.given).tolist())

    def shape_for(self, group: int) -> str:
        if group not in self.apart:
            return self.shape
        return f"It stands far apart from its {relatives_of(self.fitted)}, and so borrows less."

    @cached_property
    def if_normal(self) -> list[float]:
        values = self.quantity.query.at(self.fitted.estimates.beta, self.fitted.modes)
        return self.quantity.units.natural(values).tolist()

    @cached_property
    def parent(self) -> tuple[int, Array] | None:
        """The nearest outer factor, and each group's group of it."""
        design = self.fitted.design
        parents = design.ancestors(self.quantity.factor)
        if not parents:
            return None
        nearest = max(parents, key=lambda f: design.factors[f].size)
        return nearest, parents[nearest].codes

    @cached_property
    def is_relative(self) -> bool:
        return isinstance(self.quantity, Relative)

    @cached_property
    def lenders(self) -> Lenders | None:
        return Lenders.of(self.fitted, None) if self.fitted.design.relation else None

    @cached_property
    def overall(self) -> Overall | None:
        return None if self.parent else overall_value(self.fitted, self.quantity)

    @cached_property
    def traits(self) -> str:
        """The group-level columns that set what is expected of a group."""
        design = self.fitted.design
        constants = design.factors[self.quantity.factor].constants
        return " and ".join(p for p in constants if any(p in c.parts for c in design.columns))

    @cached_property
    def other_terms(self) -> str:
        terms = self.fitted.design.factors[self.quantity.factor].terms
        return " and ".join(term for t, term in enumerate(terms) if t != self.quantity.term)

    @cached_property
    def own_errors(self) -> list[float]:
        return own_values(self.fitted, self.quantity)[1].tolist()

    @cached_property
    def spreads(self) -> list[float]:
        return spread_of(self.fitted, expected(self.fitted, self.quantity)[0]).tolist()

    @cached_property
    def exposure(self) -> str | None:
        return exposure_name(self.fitted.design)

    @cached_property
    def is_plain_count(self) -> bool:
        family = self.fitted.family
        return is_plain_count(self.fitted, self.quantity.factor) and family.additive is family

    @cached_property
    def counts(self) -> list[list[float]] | None:
        """Each group's events and its size, if the fit has its rows."""
        sample, units = self.fitted.sample, self.quantity.units
        if sample is None:
            return None
        seen, groups = sample.observations, sample.rowmap.factors[self.quantity.factor]
        weights = 1.0 if seen.frequency is None else seen.frequency
        sizes = self.fitted.design.factors[self.quantity.factor].n
        if units.is_multiplicative and seen.offset is not None and seen.size is not None:
            sizes = groups.sum(weights * seen.size * np.exp(seen.offset))
        return np.column_stack([groups.sum(weights * seen.response), sizes]).tolist()


def explain(
    fitted: Fitted, quantity: Quantity, label: object, level: float = 0.95, given: Given = None
) -> str:
    group = np.array([find_group(fitted.design.factors[quantity.factor], label)])
    columns = group_columns(fitted, quantity, level, given, group)
    return next(explanations(fitted, quantity, level, group, columns, given))


def explanations(
    fitted: Fitted,
    quantity: Quantity,
    level: float,
    groups: Array,
    columns: Mapping[str, Array],
    given: Given = None,
) -> Iterator[str]:
    """One for each of some groups. `columns` are their columns of the table."""
    case = _Case(fitted, quantity, level, given)
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    for group, row in zip(groups.tolist(), rows, strict=True):
        yield " ".join(_sentences(case, group, dict(zip(columns, row, strict=True)))).strip()


def _sentences(case: _Case, group: int, row: Row) -> list[str]:
    meaning, places = case.quantity.meaning, places_for(row["se"])
    name = group_name(case.fitted.design, case.quantity.factor, group)

    def shown(column: str) -> str:
        return f"{row[column]:,.{places}f}"

    lent = f"overall {case.overall.estimate:,.{places}f}" if case.overall else shown("population")
    opening = (
        f"{name[0].upper()}{name[1:]} borrowed {row['borrowed']:.0%} from "
        f"{_lender(case, group)} ({lent})."
    )
    if case.lenders:
        whose = name[0].upper() + name[1:]
        opening = case.lenders.sentence(group, whose, row["borrowed"], shown("population"))
    interval = f"{100 * case.level:g}% interval {shown('lower')} to {shown('upper')}"
    outcome = f"{shown('estimate')} ({interval})"
    what = meaning.label + ("," if meaning.conditions else "")
    if math.isnan(row["own"]):
        cause = "its rows vary too little to show one" if row["n"] else "it has no data"
        evidence = case.quantity.evidence(group) if row["n"] else None
        return [
            opening,
            f"It has no {meaning.name} of its own"
            + (f". {evidence}" if evidence else f", because {cause}."),
            f"Its pooled {what} is {outcome}.",
            *meaning.sentences,
        ]
    return [
        opening,
        f"Its own {what} is {shown('own')}, and the pooled one is {outcome}.",
        *meaning.sentences,
        *_reasons(case, group, row),
        *(_shape(case, group, row) or [*_overshoot(case, row), _remedy(case, row)]),
    ]


def _shape(case: _Case, group: int, row: Row) -> list[str]:
    if not (shape := case.shape_for(group)):
        return []
    if_normal = case.if_normal[group]
    if abs(if_normal - row["estimate"]) < row["se"] / 4:
        return [shape]
    shown = f"{if_normal:,.{places_for(row['se'])}f}"
    return [shape, f"A normal population would have put it at about {shown}."]


def _lender(case: _Case, group: int) -> str:
    if case.is_relative:
        return "an average group"
    if case.parent:
        factor, codes = case.parent
        lender = f"its parent, {group_name(case.fitted.design, factor, codes[group])}"
        return lender + (f", allowing for its {case.traits}" if case.traits else "")
    return f"the value expected from its {case.traits}" if case.traits else "the population"


def _overshoot(case: _Case, row: Row) -> list[str]:
    low, high = sorted([row["own"], row["population"]])
    slack = 0.02 * row["se"]
    if not case.other_terms or low - slack <= row["estimate"] <= high + slack:
        return []
    is_past = (row["estimate"] - row["population"]) * (row["own"] - row["population"]) < 0
    return [
        f"The pooled value lies past {'the population’s' if is_past else 'its own'}, because "
        f"its {case.other_terms} pulled it there: the terms are estimated together and "
        "are correlated."
    ]


def _reasons(case: _Case, group: int, row: Row) -> list[str]:
    fitted, quantity = case.fitted, case.quantity
    design, spec = fitted.design, fitted.design.spec
    own_se, spread = case.own_errors[group], case.spreads[group]
    size = size_in_words(design, row["n"])
    scale = "" if spec.family.is_linear else f" on the {link_name(fitted.design)} scale"
    if evidence := quantity.evidence(group):
        basis = evidence
    elif "effective_n" in row and quantity.is_level:
        worth = number(row["effective_n"], 2)
        basis = f"As sampled, the evidence of its {size} equals a simple random sample of {worth}."
    elif spec.se:
        basis = "That is the standard error that it came with."
        if row["n"] > 1:
            basis = f"That comes from the standard errors of its {amount(row['n'])} estimates."
    elif not quantity.is_level:
        term = design.factors[quantity.factor].terms[quantity.term]
        basis = (
            f"A slope's precision comes from the spread of {term} in its {size}, and not from "
            "their number alone."
        )
        if spec.is_plain and spec.absorbs and not spec.weights:
            squares = (design.scale * (fitted.estimates.sigma or 0) / own_se) ** 2
            basis += f" Here Σ(x − x̄)² is {number(squares)}."
    elif spec.family.has_levels:
        basis = f"That comes from its {size}. Answers at an end of the scale say least."
    elif not spec.family.is_discrete:
        basis = f"That comes from its size: {size}."
    else:
        basis = (
            f"{_observed(case, group, row)}What a count knows depends on the events "
            "seen: few carry little information."
        )
    if not math.isfinite(own_se):
        is_count = spec.family.is_discrete and not spec.family.has_levels
        return [
            basis,
            f"So extreme a {'count' if is_count else 'value'} sets a limit on one side only. "
            f"Groups differ by SD {number(spread)}{scale}.",
        ]
    if design.relation:  # it borrows against its relatives' spread, and not all the groups'
        return [f"Its own value is uncertain by {number(own_se)}{scale}.", basis]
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


def _observed(case: _Case, group: int, row: Row) -> str:
    """A sentence on the group's crude count, where the fit still knows it."""
    if case.counts:
        events, size = case.counts[group]
    elif case.is_plain_count:
        events, size = round(row["own"] * row["n"], 3), row["n"]
    else:
        return ""
    unit = f"units of {case.exposure}" if case.exposure else size_unit(case.fitted.design)
    unit = unit.removesuffix("s") if size == 1 and not case.exposure else unit
    is_own = math.isclose(events / size, row["own"], rel_tol=1e-3)
    crude = "" if is_own else f", a crude value of {number(events / size)}"
    return f"It observed {amount(events)} in {amount(round(size, 6))} {unit}{crude}. "


def _remedy(case: _Case, row: Row) -> str:
    """B = 1 / (1 + I·τ²), so half of it takes (2 − B) / (1 − B) times the information I."""
    borrowed, design, quantity = row["borrowed"], case.fitted.design, case.quantity
    if not 0.005 < borrowed < 0.9995:
        return ""
    times = (2 - borrowed) / (1 - borrowed)
    size = f"about {amount(math.ceil(row['n'] * times))} {size_unit(design)}"
    if case.exposure != design.spec.exposure:  # an offset, which `n` does not count
        size = f"about {number(times, 2)} times its {case.exposure}"
    if design.spec.se and not design.arms:
        return (
            f"A standard error of about {number(row['own_se'] / math.sqrt(times), 2)} would halve "
            "its borrowing."
        )
    if any(outer == quantity.factor for _, outer in design.nested):
        return (
            f"To halve its borrowing it would need about {number(times, 2)} times as many inner "
            "groups."
        )
    if not quantity.is_level and quantity.neutral is None:
        return (
            f"To halve its borrowing it would need {number(math.sqrt(times), 2)} times the span, "
            f"or {size} at the same span."
        )
    return f"With {size} its borrowing would halve."
