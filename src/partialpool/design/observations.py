"""A model's rows, with its formula evaluated on them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import field, replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.labels import Labels, combined
from partialpool.data.request import Loaded, Role
from partialpool.design.cleaning import Cleaner, complete_rows
from partialpool.design.formula.evaluate import Memory, Values
from partialpool.design.outcomes import Response, require_frequencies, whole_counts
from partialpool.design.periods import Calendar
from partialpool.design.spec import Spec


@frozen
class Observations:
    """Complete rows, or stand-in rows that have the same sums as the real ones."""

    keys: dict[str, Labels]
    parts: dict[str, Values]
    response: Array
    count: int
    offset: Array | None = None
    precision: Array | None = None  # of a normal outcome
    frequency: Array | None = None  # of any other: how often the row occurred
    sampling: Array | None = None  # a survey's weights, from which one of those two is worked out
    clusters: Labels | None = None  # that the survey sampled
    independent_count: float | None = None  # the rows that a normal likelihood counts, if fewer
    log_weight: float = 0.0  # Σ log w over the real rows
    loglik_shift: float = 0.0  # what stand-ins for counts leave out of the log-likelihood
    size: Array | None = None  # trials or exposure
    positions: Array | None = None  # of these rows in the data; None where all were kept
    stands_for: Array | None = None  # the real rows behind each stand-in
    products: dict[frozenset[str], Array] = field(default_factory=dict)  # for stand-ins
    settings: Mapping[str, Any] = field(default_factory=dict)  # what the family takes from them
    covariates: Array | None = None  # [terms, rows] of the extra zeros' logit
    time: Array | None = None
    calendar: Calendar | None = None  # by which the periods of over= became `time`
    strata: Labels | None = None
    arms: Labels | None = None
    transformed: dict[str, float] = field(default_factory=dict)  # means of columns inside calls
    memory: Memory = field(default_factory=dict)
    spelled: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    inner: dict[str, Array] = field(default_factory=dict)  # the numbers inside calls and offsets

    @property
    def weights(self) -> Array | None:
        """What each row's squared error or log-likelihood is multiplied by."""
        return self.frequency if self.precision is None else self.precision

    @property
    def sizes(self) -> Array:
        return np.ones(len(self.response)) if self.size is None else self.size

    @property
    def importance(self) -> Array | None:
        """How much each row counts in an overall mean."""
        weights = self.weights if self.sampling is None else self.sampling
        if self.size is None or weights is None:
            return weights if self.size is None else self.size
        return self.size * weights

    def take(self, index: Array) -> "Observations":
        """Some of the rows, in any order and any number of times."""

        def taken(values: Any) -> Any:
            if isinstance(values, dict):
                return {name: taken(column) for name, column in values.items()}
            return (
                values[index]
                if isinstance(values, Labels)
                else None
                if values is None
                else values[..., index]
            )

        names = (
            "keys",
            "parts",
            "response",
            "offset",
            "precision",
            "frequency",
            "sampling",
            "arms",
            "size",
            "positions",
            "stands_for",
            "products",
            "covariates",
            "time",
            "inner",
        )
        count = len(index) if self.stands_for is None else round(self.stands_for[index].sum())
        strata = None if self.strata is None else self.strata[index].compacted()
        clusters = None if self.clusters is None else self.clusters[index].compacted()
        columns = {name: taken(getattr(self, name)) for name in names}
        return replace(self, count=count, strata=strata, clusters=clusters, **columns)

    def position(self, row: int) -> int:
        """A row's number in the user's data, counted from 1."""
        return int(row if self.positions is None else self.positions[row]) + 1


def observe(spec: Spec, loaded: Loaded, memory: Memory | None = None) -> Observations:
    """`memory` holds what an earlier fit's scale(), poly() and splines learned."""
    cleaner = complete_rows(spec, loaded)
    cleaner.memory = deepcopy(memory or {})
    count = cleaner.count()
    parts, offset = cleaner.predictors(spec)
    parts = {name: v.compacted() if isinstance(v, Labels) else v for name, v in parts.items()}

    def ids(name: str) -> Labels:
        column = cleaner.columns[name, Role.ID]
        assert isinstance(column, Labels)
        return column.compacted()

    if spec.numbered:
        numbers = np.arange(count)
        keys = {"row": Labels(numbers, numbers if cleaner.positions is None else cleaner.positions)}
    else:
        keys = {name: ids(name) for name in spec.formula.keys}
    weights = cleaner.number(spec.weights).astype(float) if spec.weights else None
    if spec.se:
        se = cleaner.number(spec.se)
        cleaner.refuse(se <= 0, spec.se, se, "a standard error must be positive")
        weights = (1.0 if weights is None else weights) / np.square(se, dtype=float)
    reader = Response(spec, cleaner, weights, offset)
    response, size, settings = spec.family.read(reader)
    weights, offset = reader.weights, reader.offset
    if size is not None and weights is not None:
        require_frequencies(cleaner, str(spec.weights), weights)
    if cleaner.frequency is not None:
        weights = cleaner.frequency * (1.0 if weights is None else weights)
    observations = Observations(
        keys, parts, response, count, offset,
        precision=weights if spec.family.is_linear else None,
        frequency=None if spec.family.is_linear else weights,
        log_weight=0.0 if weights is None else float(np.log(weights).sum()),
        sampling=_sampling(spec, cleaner),
        clusters=Labels.of(combined([ids(name) for name in spec.psu]).codes) if spec.psu else None,
        size=size,
        settings=settings,
        positions=cleaner.positions,
        stands_for=cleaner.frequency,
        transformed={
            name: float(cleaner.number(name).mean())
            for part in spec.formula.predictors
            for name, role in ([] if part.is_column else part.requests())
            if role is Role.NUMBER
        },
        inner={
            name: cleaner.number(name)
            for name, role in spec.predictor_requests()
            if role is Role.NUMBER
        },
        time=cleaner.number(spec.ar1).astype(float) if spec.ar1 else None,
        strata=ids(spec.variance_by) if spec.variance_by else None,
        arms=ids(spec.between) if spec.between else None,
        memory=cleaner.memory,
        spelled=loaded.spelled,
        notes=tuple(dict.fromkeys(cleaner.notes)),
    )  # fmt: skip
    if spec.over:
        periods = cleaner.columns[spec.over, Role.ID]
        assert isinstance(periods, Labels)
        calendar = Calendar.of(spec.over, periods)
        times = calendar.times(periods, cleaner.columns[spec.over, Role.EITHER])
        observations = replace(observations, time=times, calendar=calendar)
    return _from_summaries(spec, cleaner, observations) if spec.n else observations


def _sampling(spec: Spec, cleaner: Cleaner) -> Array | None:
    if not spec.survey_weights:
        return np.ones(cleaner.count()) if spec.psu else None
    weights = cleaner.number(spec.survey_weights).astype(float)
    return weights / weights.mean()


def _from_summaries(spec: Spec, cleaner: Cleaner, summaries: Observations) -> Observations:
    """Two weighted rows that have each summary's count, mean and sum of squares."""
    assert spec.n and spec.sd
    sizes = whole_counts(cleaner, spec.n, cleaner.number(spec.n))
    spread = cleaner.number(spec.sd)
    cleaner.refuse(spread < 0, spec.sd, spread, "an SD cannot be negative")
    twice = np.arange(len(sizes)).repeat(2)
    step = np.outer(spread * np.sqrt(1 - 1 / sizes), [-1, 1]).ravel()
    return replace(
        summaries.take(twice),
        response=summaries.response[twice] + step,
        count=int(sizes.sum()),
        precision=sizes[twice] / 2,
        stands_for=sizes[twice] / 2,
    )
