"""What is being reported. Every table, rank, picture and sentence about groups takes a `Quantity`.

A kind of quantity is a function that makes one: a linear query for the posterior, the units that
carry it to the reported scale, and the words that say what it is.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.design import Design
from partialpool.design.place import Place, RowValue
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.query import Query
from partialpool.results.averages import RowAverage
from partialpool.results.extra_zeros import at_one_row
from partialpool.results.meaning import Meaning, Rest, meaning_of
from partialpool.results.profiles import profile_for
from partialpool.results.units import Units

At = Mapping[str, Any] | str | None


@frozen
class Quantity:
    """One value for each group of a factor: `units.natural` of `query`."""

    factor: int
    term: int  # the random term that it mostly rests on
    query: Query
    units: Units
    is_level: bool  # a value of the response, and not a slope or a difference
    meaning: Meaning

    def __getitem__(self, groups: Array | slice) -> "Quantity":
        return self._asking(self.query[groups], self.units[groups])

    @property
    def direction(self) -> Array:
        """How the group's own standard effects enter it."""
        return self.query.loadings[0].terms[0]

    @property
    def neutral(self) -> float | None:
        """In a comparison, the value at which the two sides are equal."""
        return None

    @property
    def overall_units(self) -> Units:
        """Those of one typical group."""
        return self.units[:1]

    @property
    def as_pooled(self) -> "Quantity":
        """The same on the scale on which the groups are one population, if that is another."""
        return self

    def direct_columns(self, own: Array, own_se: Array) -> dict[str, Array]:
        """The table's columns that come straight from the rows. `own` is on the link scale."""
        return {}

    def evidence(self, group: int) -> str | None:
        """A sentence on what a group's rows showed, where the quantity has its own."""
        return None

    def at_effects(self, effects: list[Array]) -> "Quantity":
        """The same, made exact at other effects than the estimated ones."""
        return self

    def _asking(self, query: Query, units: Units) -> "Quantity":
        return Quantity(self.factor, self.term, query, units, self.is_level, self.meaning)


@frozen
class CurvedAverage(Quantity):
    """An average over the rows, under a link that is not a straight line."""

    average: RowAverage

    def at_effects(self, effects: list[Array]) -> Quantity:
        if not self.average.has_slopes:
            return self
        return self._asking(*self.average.about(effects, is_uncertain=False))


def group_value(fitted: Fitted, factor: int, term: str | None, at: At) -> Quantity:
    """The average over all the rows. In a formula's fit, a named term is its coefficient."""
    design = fitted.design
    if not (at is None or isinstance(at, Mapping) or (isinstance(at, str) and at == "mean")):
        raise PartialPoolError(f'at must be "mean" or a dict of column values, not {at!r}.')
    chosen = at if isinstance(at, Mapping) else {}
    level = _level_term(design, factor) if term is None else None
    index = design.term_index(factor, term) if level is None else level
    place = Place.of(design, factor, index if level is None else None, chosen)
    units = Units.of(design, is_level=not place.changed)

    def described(query: Query, rest: Rest) -> Quantity:
        meaning = meaning_of(place, index, chosen, rest)
        return Quantity(factor, index, query, units, not place.changed, meaning)

    def at_row(row_value: RowValue, rest: Rest) -> Quantity:
        query, with_zeros = at_one_row(fitted, place, row_value, units)
        return replace(described(query, rest), units=with_zeros)

    if at == "mean":
        return at_row(place.at_mean, Rest.MEAN)
    if term is not None and design.spec.kind == "fit":
        return at_row(place.at_zero, Rest.ZERO)
    has_offset = units.counts_offset(design) and not place.changed
    is_curved = bool(units.to_natural) and (has_offset or bool(place.row_products))
    if place.knows_means and not (is_curved or has_offset):
        return at_row(place.at_mean, Rest.AVERAGED)
    profile = profile_for(fitted, place)
    if profile is None:
        return at_row(place.at_mean, Rest.MEAN_FOR_WANT_OF_ROWS)
    if not is_curved:
        means = profile.means
        query = place.query(lambda p: means[profile.products.index(p)], means[-1] * has_offset)
        return described(query, Rest.AVERAGED)
    average = RowAverage(fitted, place, profile)
    query, bent = average.about(fitted.modes, is_uncertain=True)
    meaning = meaning_of(place, index, chosen, Rest.AVERAGED)
    return CurvedAverage(factor, index, query, bent, True, meaning, average)


def _level_term(design: Design, factor: int) -> int | None:
    """The first term that moves a group's level. There is none where only slopes vary."""
    terms = range(len(design.factors[factor].columns))
    return next((t for t in terms if not Place.of(design, factor, t).changed), None)


def without_effects(fitted: Fitted, factors: list[int]) -> list[Array]:
    """The estimated effects, with those of some factors at zero."""
    return [np.zeros_like(b) if f in factors else b for f, b in enumerate(fitted.modes)]
