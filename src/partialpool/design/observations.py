"""Reading the columns that a model needs, dropping incomplete rows and refusing bad values."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, listing, unknown
from partialpool.data.labels import Labels, text_of
from partialpool.data.request import Loaded, Request, Role
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.formula.evaluate import Memory, Values, evaluate
from partialpool.formula.expression import Part

_ROUNDING = 1e-6  # how far a count that was computed may lie from a whole number


@dataclass(frozen=True, eq=False)
class Observations:
    """Complete rows, or stand-in rows that have the same sums as the real ones."""

    keys: dict[str, Labels]
    parts: dict[str, Values]
    response: Array
    count: int
    offset: Array | None = None
    weights: Array | None = None
    log_weight: float = 0.0  # Σ log w over the real rows
    loglik_shift: float = 0.0  # what stand-ins for counts leave out of the log-likelihood
    size: Array | None = None  # trials or exposure
    positions: Array | None = None  # of these rows in the data; None where all were kept
    stands_for: Array | None = None  # the real rows behind each stand-in
    products: dict[frozenset[str], Array] = field(default_factory=dict)  # for stand-ins
    time: Array | None = None
    strata: Labels | None = None
    transformed: dict[str, float] = field(default_factory=dict)  # means of columns inside calls
    memory: Memory = field(default_factory=dict)
    spelled: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def importance(self) -> Array | None:
        """How much each row counts in an overall mean."""
        if self.size is None or self.weights is None:
            return self.weights if self.size is None else self.size
        return self.size * self.weights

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
            "weights",
            "size",
            "positions",
            "stands_for",
            "products",
            "time",
        )
        count = len(index) if self.stands_for is None else round(self.stands_for[index].sum())
        strata = None if self.strata is None else self.strata[index].compacted()
        return replace(
            self, count=count, strata=strata, **{name: taken(getattr(self, name)) for name in names}
        )

    def position(self, row: int) -> int:
        """A row's number in the user's data, counted from 1."""
        return int(row if self.positions is None else self.positions[row]) + 1


class Cleaner:
    """Columns from which rows are being dropped. Refusals name the row in the user's data."""

    def __init__(self, loaded: Loaded) -> None:
        self.columns: dict[Request, Values] = dict(loaded.columns)
        self.positions: Array | None = None
        self.notes, self.frequency = list(loaded.notes), loaded.frequency
        self.memory: Memory = {}

    def number(self, name: str) -> Array:
        return np.asarray(self.columns[name, Role.NUMBER])

    def refuse(self, bad: Array, name: str, values: Array, rule: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            position = row if self.positions is None else self.positions[row]
            where = f"row {position + 1:,}" if self.frequency is None else "some rows"
            raise PartialPoolError(f"{name!r} is {text_of(values[row])} in {where}, but {rule}.")

    def count(self, rows: Array | None = None) -> int:
        """The rows of the data that these, or all, stand for."""
        if self.frequency is not None:
            return int(self.frequency.sum() if rows is None else self.frequency @ rows)
        return len(next(iter(self.columns.values()))) if rows is None else int(rows.sum())

    def drop(self, dropped: Array) -> None:
        kept = np.flatnonzero(~dropped)
        self.positions = kept if self.positions is None else self.positions[kept]
        self.frequency = None if self.frequency is None else self.frequency[kept]
        self.columns = {request: column[kept] for request, column in self.columns.items()}

    def missing(self) -> dict[str, Array]:
        """The missing cells of each column that has any. Infinities are refused."""
        found = {}
        for (name, _), column in self.columns.items():
            if isinstance(column, Labels):
                if column.codes.min(initial=0) < 0:
                    found[name] = column.codes < 0
            elif column.dtype.kind == "f" and not np.isfinite(column).all():
                rule = "it must be finite. Correct it, or leave the cell empty"
                self.refuse(np.isinf(column), name, column, rule)
                found[name] = np.isnan(column)
        return found

    def evaluate(self, part: Part, role: Role, zero_exposure: bool = False) -> Values:
        values = evaluate(part, self.columns, self.memory, role)
        if part.is_column or isinstance(values, Labels):
            return values
        bad = ~(np.isfinite(values) | (zero_exposure & (values == -np.inf)))
        request = next((r for r in part.requests() if r[1] is Role.NUMBER), None)
        if request:
            rule = f"{part.name} has no finite value there"
            self.refuse(np.atleast_2d(bad).any(axis=0), request[0], self.number(request[0]), rule)
        return values

    def predictors(self, spec: Spec) -> tuple[dict[str, Values], Array | None]:
        """The parts, and the sum of the offsets."""
        parts = {
            part.name: self.evaluate(part, spec.role_of(part))
            for part in spec.formula.predictors
            if part != LOG_SIZE
        }
        offsets = [self.evaluate(p, Role.NUMBER, spec.link == "log") for p in spec.formula.offsets]
        return parts, np.sum(np.array(offsets, float), axis=0) if offsets else None


def missing_note(dropped: int, total: int, by_column: dict[str, int]) -> str:
    causes = ", ".join(f"{name}: {count:,}" for name, count in by_column.items())
    if dropped == total:
        raise PartialPoolError(f"No rows are left: all {total:,} have a missing value ({causes}).")
    return f"Dropped {counted(dropped, 'row')} of {total:,} with missing values ({causes})."


def weightless_note(dropped: int, total: int, name: str) -> str:
    if dropped == total:
        raise PartialPoolError(f"No rows are left: {name!r} is 0 in all of them.")
    return f"Dropped {counted(dropped, 'row')} where {name} is 0."


def observe(spec: Spec, loaded: Loaded) -> Observations:
    cleaner = _complete_rows(spec, loaded)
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
    size = None
    if spec.is_gaussian:
        response = np.asarray(cleaner.evaluate(spec.formula.response[0], Role.NUMBER), float)
        if response.ndim != 1:
            raise PartialPoolError(f"The response {spec.response_name} must be one column.")
    elif spec.family == "binomial":
        response, size, weights = _successes(spec, cleaner, weights)
    else:
        response, size, offset = _events(spec, cleaner, offset)
    if cleaner.frequency is not None:
        weights = cleaner.frequency * (1.0 if weights is None else weights)
    observations = Observations(
        keys, parts, response, count, offset, weights,
        log_weight=0.0 if weights is None else float(np.log(weights).sum()),
        size=size,
        positions=cleaner.positions,
        stands_for=cleaner.frequency,
        transformed={
            name: float(cleaner.number(name).mean())
            for part in spec.formula.predictors
            for name, role in ([] if part.is_column else part.requests())
            if role is Role.NUMBER
        },
        time=cleaner.number(spec.ar1).astype(float) if spec.ar1 else None,
        strata=ids(spec.variance_by) if spec.variance_by else None,
        memory=cleaner.memory,
        spelled=loaded.spelled,
        notes=tuple(dict.fromkeys(cleaner.notes)),
    )  # fmt: skip
    return _from_summaries(spec, cleaner, observations) if spec.n else observations


def _complete_rows(spec: Spec, loaded: Loaded) -> Cleaner:
    cleaner = Cleaner(loaded)
    total = cleaner.count()
    if not total:
        raise PartialPoolError("The data has no rows.")
    if spec.n and spec.sd:
        spread = np.where(cleaner.number(spec.n) <= 1, 0, cleaner.number(spec.sd))
        cleaner.columns[spec.sd, Role.NUMBER] = spread
    if missing := cleaner.missing():
        dropped = np.any(list(missing.values()), axis=0)
        counts = {name: cleaner.count(cells) for name, cells in missing.items()}
        cleaner.notes.append(missing_note(cleaner.count(dropped), total, counts))
        cleaner.drop(dropped)
    if name := spec.weights or spec.n:
        weights = cleaner.number(name)
        rule = "a weight cannot be negative" if spec.weights else "a count cannot be negative"
        cleaner.refuse(weights < 0, name, weights, rule)
        if not weights.all():
            cleaner.notes.append(
                weightless_note(cleaner.count(weights == 0), cleaner.count(), name)
            )
            cleaner.drop(weights == 0)
    return cleaner


def _counts(cleaner: Cleaner, name: str, values: Values) -> Array:
    values = np.asarray(values)
    cleaner.refuse(values < 0, name, values, "a count cannot be negative")
    if values.dtype.kind == "f":
        whole = np.rint(values)
        cleaner.refuse(abs(values - whole) > _ROUNDING, name, values, "a count must be whole")
        values = whole
    return np.asarray(values, float)


def _successes(
    spec: Spec, cleaner: Cleaner, weights: Array | None
) -> tuple[Array, Array, Array | None]:
    part, *rest = spec.formula.response
    name, values = part.name, cleaner.evaluate(part, spec.response_role)
    if isinstance(values, Labels) or spec.success is not None:
        labels = values.compacted() if isinstance(values, Labels) else Labels.of(values)
        values = _two_labels(spec, cleaner, labels)
    trials = np.ones(len(values))
    if weights is not None and not (rest or spec.out_of) and (values % 1).any():
        # As in R: a proportion, with its trials as the weight.
        trials, name = _counts(cleaner, str(spec.weights), weights), f"{name} × {spec.weights}"
        values, weights = values * trials, None
    successes = _counts(cleaner, name, values)
    rule = "there cannot be more successes than trials"
    if rest:
        failures = np.asarray(cleaner.evaluate(rest[0], Role.NUMBER))
        cleaner.refuse(failures < 0, rest[0].name, failures, f"failures cannot be negative: {rule}")
        return successes, successes + _counts(cleaner, rest[0].name, failures), weights
    if spec.out_of:
        trials = _counts(cleaner, spec.out_of, cleaner.number(spec.out_of))
        rule += f" ({spec.out_of})"
    else:
        rule += ". Give the trials, with out_of= or cbind(), or name the event with success="
    cleaner.refuse(successes > trials, name, successes, rule)
    return successes, trials, weights


def _two_labels(spec: Spec, cleaner: Cleaner, labels: Labels) -> Array:
    name, texts = spec.response_name, labels.texts
    if len(texts) != 2:
        raise PartialPoolError(
            f"A yes-or-no outcome needs two labels, but {name!r} has {listing(texts)}."
        )
    success = 1
    if spec.success is not None:
        success = int(Labels(np.zeros(1, int), np.array([spec.success], object)).recoded(labels)[0])
        if success < 0:
            raise unknown(f"label of {name}", spec.success, texts)
    cleaner.notes.append(
        f"In {name}, {texts[success]!r} counts as a success and {texts[1 - success]!r} as a failure."
    )
    return np.asarray(labels.codes == success, float)


def _events(
    spec: Spec, cleaner: Cleaner, offset: Array | None
) -> tuple[Array, Array, Array | None]:
    """The counts, the exposure, and the offset with zero exposure taken out of it."""
    name = spec.response_name
    events = _counts(cleaner, name, cleaner.evaluate(spec.formula.response[0], Role.NUMBER))
    exposure, source = np.ones(len(events)), spec.exposure
    if source:
        exposure = cleaner.number(source).astype(float)
        cleaner.refuse(exposure < 0, source, exposure, "an exposure cannot be negative")
    if offset is not None and np.isinf(offset).any():
        source = spec.formula.offsets[0].name
        exposure, offset = exposure * np.isfinite(offset), np.nan_to_num(offset, neginf=0)
    rule = f"there can be no events where the exposure ({source}) is 0"
    cleaner.refuse((events > 0) & (exposure == 0), name, events, rule)
    return events, exposure, offset


def _from_summaries(spec: Spec, cleaner: Cleaner, summaries: Observations) -> Observations:
    """Two weighted rows that have each summary's count, mean and sum of squares."""
    assert spec.n and spec.sd
    sizes, spread = _counts(cleaner, spec.n, cleaner.number(spec.n)), cleaner.number(spec.sd)
    cleaner.refuse(spread < 0, spec.sd, spread, "an SD cannot be negative")
    twice = np.arange(len(sizes)).repeat(2)
    step = np.outer(spread * np.sqrt(1 - 1 / sizes), [-1, 1]).ravel()
    return replace(
        summaries.take(twice),
        response=summaries.response[twice] + step,
        count=int(sizes.sum()),
        weights=sizes[twice] / 2,
        stands_for=sizes[twice] / 2,
    )
