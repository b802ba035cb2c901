"""Ties a design's groups to each other: each to itself in other periods, or to its neighbours."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base import memory
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, listing
from partialpool.data.labels import Labels, combined, joined
from partialpool.design.design import Design, Factor, Sample
from partialpool.design.formula.evaluate import Values
from partialpool.engine.grouping import Grouping
from partialpool.engine.layout import arrange
from partialpool.populations.drift import Timeline
from partialpool.populations.neighbours import Map

MOST_PERIODS = 2000
_GRID_COPIES = 40  # of the grid of groups and periods, at a fit's peak


def related(design: Design, sample: Sample) -> tuple[Design, Sample]:
    if design.spec.over:
        return _over_time(design, sample), sample
    return _on_a_map(design, sample)


def _over_time(design: Design, sample: Sample) -> Design:
    spec, (factor,), seen = design.spec, design.factors, sample.observations
    assert seen.time is not None and seen.calendar is not None
    *keys, period = factor.keys.values()
    name, series = ":".join(list(factor.keys)[:-1]), combined(keys)
    times, periods = np.unique(seen.time[sample.innermost.member], return_inverse=True)
    if len(times) == 1:
        raise PartialPoolError(
            f"{spec.over!r} has the single period {period.texts[0]!r}, so there is no other to "
            "borrow from. Leave out over=, or add periods."
        )
    if len(times) < len(period.levels):
        alike = np.unique(period.codes[periods == periods[_first_respelling(period, periods)]])
        raise PartialPoolError(
            f"{spec.over!r} writes one period in several ways: "
            f"{listing(period.texts[code] for code in alike)}. Write them alike."
        )
    if series.size == 1:
        raise PartialPoolError(f"{name!r} has a single group, so nothing shows how groups differ.")
    if series.size == factor.size:
        raise PartialPoolError(
            f"No group of {name!r} has data in two periods of {spec.over!r}, so nothing shows how "
            "a group changes. Check that a group keeps its label from one period to the next."
        )
    require_room(len(times), series.size, str(spec.over))
    order = np.lexsort([periods, series.codes])
    gaps = np.diff(times[periods[order]])[np.diff(series.codes[order]) == 0]
    step = float(np.quantile(gaps, 0.5, method="lower"))
    is_formula = spec.kind == "fit"
    timeline = Timeline(
        series=series.codes,
        periods=periods,
        times=times,
        is_fitted=np.ones(len(times), bool),
        step=step,
        has_lasting=spec.has_lasting,
        has_levels=not is_formula,
        may_alternate=is_formula and step == 1 and not (np.diff(times) % 1).any(),
    )
    factors = (replace(factor, name=name),)
    return replace(design, factors=factors, relation=timeline, calendar=seen.calendar)


def _first_respelling(labels: Labels, periods: Array) -> int:
    return int(
        (
            labels.codes[Grouping(periods, periods.max() + 1).member][periods] != labels.codes
        ).argmax()
    )


def require_room(periods: int, series: int, column: str) -> None:
    remedy = f"Round {column!r} to coarser periods, such as months."
    if periods > MOST_PERIODS:
        raise PartialPoolError(
            f"{column!r} has {periods:,} periods, and the limit is {MOST_PERIODS:,}. {remedy}"
        )
    what = f"Following {series:,} groups over {periods:,} periods"
    memory.require(8 * _GRID_COPIES * periods * series, what, remedy)


class _WithEmptyGroups(Grouping):
    def sum(self, values: Array) -> Array:
        held, places = self._held
        sums = np.zeros((*values.shape[:-1], self.size))
        sums[..., places] = held.sum(values)
        return sums

    @cached_property
    def _held(self) -> tuple[Grouping, Array]:
        return Grouping.of_keys(self.codes, self.size)

    @cached_property
    def member(self) -> Array:
        """An empty group is given the first item."""
        member = np.zeros(self.size, np.intp)
        member[self.codes] = np.arange(len(self.codes))
        return member


def _on_a_map(design: Design, sample: Sample) -> tuple[Design, Sample]:
    (factor,), ends = design.factors, design.spec.pairs
    ((column, known),) = factor.keys.items()
    assert ends is not None
    if (ends.recoded(known) < 0).all():
        raise PartialPoolError(
            f"No id in neighbours= is a group of {column!r}. The pairs have ids such as "
            f"{ends.texts[ends.codes[0]]!r}, and the data such as {known.texts[0]!r}. The first "
            "two columns of the pairs must name groups as the data does."
        )
    both = joined(known, _in_the_type_of(known, ends))
    areas, pairs = both.codes[: factor.size], both.codes[factor.size :].reshape(2, -1)
    if (is_loop := pairs[0] == pairs[1]).any():
        raise PartialPoolError(
            f"neighbours= pairs {both.texts[pairs[0, is_loop][0]]!r} with itself. Remove that pair."
        )
    size = len(both.levels)
    distinct = np.unique(pairs.min(axis=0) * size + pairs.max(axis=0))
    graph = Map(size, np.array(np.divmod(distinct, size)))
    is_empty = np.bincount(areas, minlength=size) == 0
    notes = _notes(both, is_empty, graph.pairs_of == 0, list(factor.constants))
    if is_empty.any():
        dtype = known.dtype if both.levels.dtype == known.levels.dtype else None
        is_category = hasattr(dtype, "categories")  # which would have no room for new labels
        labels = Labels(np.arange(size), both.levels, None if is_category else dtype)
        factor = _widened(factor, {column: labels}, areas)
        groups = _WithEmptyGroups(areas[sample.innermost.codes], size)
        sample = replace(sample, rowmap=arrange([groups], [1], {}))
    return replace(design, factors=(factor,), relation=graph, notes=(*design.notes, *notes)), sample


def _in_the_type_of(known: Labels, labels: Labels) -> Labels:
    """Ids from a file are text. Where the data's are numbers, the table's must stay numbers."""
    if known.levels.dtype.kind not in "iuf":
        return labels
    try:
        numbers = np.array(labels.texts, known.levels.dtype)
    except (ValueError, OverflowError):
        return labels
    return Labels.of(numbers[labels.codes])


def _widened(factor: Factor, keys: dict[str, Labels], places: Array) -> Factor:
    """An area with no rows has typical values of the group-level columns."""
    size = len(next(iter(keys.values())))

    def filled(values: Array, missing: Array | int) -> Array:
        wide = np.empty((*values.shape[:-1], size), np.result_type(values, missing))
        wide[:] = missing
        wide[..., places] = values
        return wide

    def typical(values: Values) -> Values:
        if isinstance(values, Labels):
            return replace(
                values, codes=filled(values.codes, int(np.bincount(values.codes).argmax()))
            )
        return filled(values, values.mean(axis=-1, keepdims=True))

    constants = {name: typical(values) for name, values in factor.constants.items()}
    effective = None if factor.effective_n is None else filled(factor.effective_n, 0)
    n = filled(factor.n, 0)
    return replace(factor, keys=keys, n=n, constants=constants, effective_n=effective)


def _notes(labels: Labels, is_empty: Array, is_island: Array, columns: list[str]) -> list[str]:
    """Misspelt ids show up in both lists."""

    def named(chosen: Array) -> str:
        return listing(labels.texts[area] for area in np.flatnonzero(chosen))

    notes = []
    if is_empty.any():
        notes.append(
            f"No data for {counted(is_empty.sum(), 'area')} in the pairs: {named(is_empty)}."
        )
        if columns:
            notes[0] += (
                f" The table takes a typical {' and '.join(columns)} for such an area; `predict` "
                "takes its own."
            )
    if is_island.any():
        notes.append(
            f"No neighbours for {counted(is_island.sum(), 'area')}, which can borrow only from the "
            f"population: {named(is_island)}."
        )
    return notes
