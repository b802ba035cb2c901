"""Outcomes as users give them: numbers, successes and labels, with trials and exposures."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, unknown
from partialpool.data.labels import Labels
from partialpool.data.request import Role
from partialpool.design.cleaning import Cleaner
from partialpool.design.formula.evaluate import Values
from partialpool.design.ratings import read_ratings
from partialpool.design.spec import Spec
from partialpool.families.family import Outcome

_ROUNDING = 1e-6  # how far a count that was computed may lie from a whole number
_ROUNDED_WEIGHTS = 1.01  # weights that were scaled to a mean of 1 and then rounded


def whole_counts(cleaner: Cleaner, name: str, values: Values) -> Array:
    values = np.asarray(values)
    cleaner.refuse(values < 0, name, values, "a count cannot be negative")
    if values.dtype.kind == "f":
        whole = np.rint(values)
        cleaner.refuse(abs(values - whole) > _ROUNDING, name, values, "a count must be whole")
        values = whole
    return np.asarray(values, float)


def require_frequencies(cleaner: Cleaner, name: str, weights: Array) -> None:
    """A weight on a count repeats its row. Fractions may discount rows, but not invent them."""
    claimed = weights.sum() if cleaner.frequency is None else weights @ cleaner.frequency
    is_whole = (abs(weights - np.rint(weights)) <= _ROUNDING).all()
    if not is_whole and claimed > _ROUNDED_WEIGHTS * cleaner.count():
        raise PartialPoolError(
            f"Weights on counts are frequencies, but {name!r} has fractions, and would make "
            f"{cleaner.count():,} rows count as {claimed:,.0f}. If they are sampling weights, give "
            "them as survey_weights= (--survey-weights)."
        )


@dataclass
class Response:
    """An `OutcomeReader`. What it reads as the sizes, it takes out of the weights or the offset."""

    spec: Spec
    cleaner: Cleaner
    weights: Array | None
    offset: Array | None

    def refuse(self, bad: Array, values: Array, rule: str) -> None:
        self.cleaner.refuse(bad, self.spec.response_name, values, rule)

    def reject(self, cause: str) -> NoReturn:
        raise PartialPoolError(f"{self.spec.response_name!r} {cause}.")

    def ratings(self) -> Outcome:
        spec, cleaner = self.spec, self.cleaner
        values = cleaner.evaluate(spec.formula.response[0], spec.response_role)
        counts = np.ones(len(values))
        for frequency in (self.weights, cleaner.frequency):
            counts = counts if frequency is None else counts * frequency
        levels = spec.levels or spec.formula.response[0].category.order or None
        return read_ratings(cleaner, spec.response_name, values, levels, counts)

    def numbers(self) -> Outcome:
        values = np.asarray(
            self.cleaner.evaluate(self.spec.formula.response[0], Role.NUMBER), float
        )
        if values.ndim != 1:
            raise PartialPoolError(f"The response {self.spec.response_name} must be one column.")
        return Outcome(values, None)

    def events(self) -> Outcome:
        return self._exposed(whole_counts(self.cleaner, self.spec.response_name, self.numbers().y))

    def amounts(self) -> Outcome:
        values = self.numbers().y
        self.refuse(values < 0, values, "an amount cannot be negative")
        return self._exposed(values)

    def _exposed(self, values: Array) -> Outcome:
        exposure, source = np.ones(len(values)), self.spec.exposure
        if source:
            exposure = self.cleaner.number(source).astype(float)
            self.cleaner.refuse(exposure < 0, source, exposure, "an exposure cannot be negative")
        if self.offset is not None and np.isinf(self.offset).any():
            source = self.spec.formula.offsets[0].name
            exposure = exposure * np.isfinite(self.offset)
            self.offset = np.nan_to_num(self.offset, neginf=0)
        rule = f"there can be no events or amounts where the exposure ({source}) is 0"
        self.refuse((values > 0) & (exposure == 0), values, rule)
        return Outcome(values, exposure)

    def successes(self) -> Outcome:
        spec, cleaner = self.spec, self.cleaner
        part, *rest = spec.formula.response
        name, values = part.name, cleaner.evaluate(part, spec.response_role)
        if isinstance(values, Labels) and values.levels.dtype == bool:
            values = values.values.astype(float) if spec.success is None else values
        if isinstance(values, Labels) or spec.success is not None:
            labels = values.compacted() if isinstance(values, Labels) else Labels.of(values)
            values = _two_labels(spec, cleaner, part.category.arranged(labels, name))
        trials = np.ones(len(values))
        if self.weights is not None and not (rest or spec.out_of) and (values % 1).any():
            # As in R: a proportion, with its trials as the weight.
            trials = whole_counts(cleaner, str(spec.weights), self.weights)
            name = f"{name} × {spec.weights}"
            values, self.weights = values * trials, None
        successes = whole_counts(cleaner, name, values)
        rule = "there cannot be more successes than trials"
        if rest:
            failures = np.asarray(cleaner.evaluate(rest[0], Role.NUMBER))
            cleaner.refuse(
                failures < 0, rest[0].name, failures, f"failures cannot be negative: {rule}"
            )
            return Outcome(successes, successes + whole_counts(cleaner, rest[0].name, failures))
        if spec.out_of:
            trials = whole_counts(cleaner, spec.out_of, cleaner.number(spec.out_of))
            rule += f" ({spec.out_of})"
        else:
            rule += ". Give the trials, with out_of= or cbind(), or name the event with success="
        cleaner.refuse(successes > trials, name, successes, rule)
        return Outcome(successes, trials)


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
        f"In {name}, {texts[success]!r} counts as a success and {texts[1 - success]!r} as a "
        "failure."
    )
    return np.asarray(labels.codes == success, float)
