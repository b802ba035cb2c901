"""A quantity in words."""

import math
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

from partialpool.base.frozen import frozen
from partialpool.data.labels import text_of
from partialpool.design.design import Design
from partialpool.design.place import Place
from partialpool.design.spec import LOG_SIZE
from partialpool.results.units import Units
from partialpool.results.wording import exposure_name, joined


class Rest(Enum):
    """What becomes of the columns that are neither the group's own nor set by `at=`."""

    AVERAGED = auto()
    MEAN = auto()
    MEAN_FOR_WANT_OF_ROWS = auto()  # a saved fit that kept no profile
    ZERO = auto()


@frozen
class Meaning:
    name: str  # such as "proportion of died"
    conditions: tuple[str, ...]  # such as "adjusted for age"; none for a plain value
    sentences: tuple[str, ...]  # what a reader must know to read it rightly

    @property
    def label(self) -> str:
        return ", ".join([self.name, *self.conditions])


def meaning_of(place: Place, term: int, chosen: Mapping[str, Any], rest: Rest) -> Meaning:
    design = place.design
    parts = list(dict.fromkeys(name for product in place.row_products for name, _ in product))
    units = Units.of(design)
    has_offset = units.counts_offset(design) and not place.changed
    columns = columns_of(design, parts)
    settings = [f"{name} = {text_of(value)}" for name, value in chosen.items()]
    conditions, sentences = [], []
    if rest is Rest.AVERAGED:
        columns += ["offset"] * has_offset
    elif has_offset:
        settings.append("an offset of 0")
    if columns and rest is Rest.AVERAGED:
        conditions.append(
            f"{'averaged over' if place.changed else 'adjusted for'} {joined(columns)}"
        )
        sentences.append(
            "Each value, own or pooled, is the group's average over all the data's rows, as if it "
            f"had had everyone's {joined(columns)}."
        )
    elif columns and rest is Rest.ZERO:
        settings += [_origin_of(place, part) for part in parts]
        sentences.append(
            f"Each value is a coefficient: it stands at {joined(settings)}, whether or not the "
            "data has such rows."
        )
    elif columns:
        settings.append(f"the average {joined(columns)}")
        if units.to_natural and not place.changed:
            sentences.append(
                "Each value, own or pooled, is adjusted to one average row. That can lie well "
                "apart from the average over all the rows."
            )
    if rest is Rest.MEAN_FOR_WANT_OF_ROWS:
        sentences.append(
            "This fit was saved without a profile of its rows. To average over them, fit it again."
        )
    conditions += [f"at {joined(settings)}"] if settings else []
    sentences += _what_is_kept(place, chosen) if conditions or design.spec.kind == "fit" else []
    if design.spec.family.has_extra_zeros and not place.changed:
        sentences.append(
            "Each value includes the extra zeros. A group's own value takes their chance from the "
            "model, so it can differ from the group's crude rate."
        )
    return Meaning(_name(place, term), tuple(conditions), tuple(sentences))


def _origin_of(place: Place, part: str) -> str:
    design = place.design
    if part == LOG_SIZE.name:
        return f"a group size of {math.exp(design.memory[part]['mean']):,.1f}"
    if part in place.contrasted:
        return f"the average of the levels of {part}"
    return f"{part} = {design.levels[part].texts[0] if part in design.levels else 0}"


def columns_of(design: Design, parts: Iterable[str]) -> list[str]:
    """The data's columns behind some parts."""
    by_name = {part.name: part for part in design.spec.formula.predictors}
    names = (
        name
        for part in parts
        for name in (["group size"] if part == LOG_SIZE.name else dict(by_name[part].requests()))
    )
    return list(dict.fromkeys(names))


def _what_is_kept(place: Place, chosen: Mapping[str, Any]) -> list[str]:
    design = place.design
    used = {name for column in place.columns for name in column.parts} - place.changed.keys()
    own = columns_of(design, (p for p in design.factors[place.factor].constants if p in used))
    own = [name for name in own if name not in chosen]
    others = [f.name for index, f in enumerate(design.factors) if index not in place.lineage]
    sentences = [f"Each group keeps its own {joined(own)}."] if own else []
    return sentences + ([f"The effects of {joined(others)} are taken as 0."] if others else [])


def _name(place: Place, term: int) -> str:
    """Such as "mean of score" or "slope of score on hours"."""
    design, spec = place.design, place.design.spec
    column = design.factors[place.factor].columns[term]
    y, units = spec.response_name, Units.of(design)
    if place.changed:
        is_step = all(name in design.levels for name in place.changed)
        name = (
            f"difference in {y} for {column.name}" if is_step else f"slope of {y} on {column.name}"
        )
        return name + (f" ({spec.family.link.name} scale)" if units.to_natural else "")
    name = y if spec.se else f"{'robust centre' if spec.robust else spec.family.quantity} of {y}"
    if spec.family.quantity.endswith(f" {y.lower().removesuffix('s')}"):  # not "rating of rating"
        name = spec.family.quantity
    if units.is_multiplicative and (exposure := exposure_name(design)):
        name += f" per {exposure}"
    is_one_category = bool(column.pieces) and column.parts <= place.held.keys()
    return f"{name} for {column.name}" if is_one_category else name
