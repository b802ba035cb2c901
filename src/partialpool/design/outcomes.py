"""Counts as users give them: successes, labels, trials and exposures."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing, unknown
from partialpool.data.labels import Labels
from partialpool.data.request import Role
from partialpool.design.cleaning import Cleaner
from partialpool.design.spec import Spec
from partialpool.formula.evaluate import Values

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


def successes_of(
    spec: Spec, cleaner: Cleaner, weights: Array | None
) -> tuple[Array, Array, Array | None]:
    part, *rest = spec.formula.response
    name, values = part.name, cleaner.evaluate(part, spec.response_role)
    if isinstance(values, Labels) and values.levels.dtype == bool:
        values = values.values.astype(float) if spec.success is None else values
    if isinstance(values, Labels) or spec.success is not None:
        labels = values.compacted() if isinstance(values, Labels) else Labels.of(values)
        values = _two_labels(spec, cleaner, labels)
    trials = np.ones(len(values))
    if weights is not None and not (rest or spec.out_of) and (values % 1).any():
        # As in R: a proportion, with its trials as the weight.
        trials = whole_counts(cleaner, str(spec.weights), weights)
        name = f"{name} × {spec.weights}"
        values, weights = values * trials, None
    successes = whole_counts(cleaner, name, values)
    rule = "there cannot be more successes than trials"
    if rest:
        failures = np.asarray(cleaner.evaluate(rest[0], Role.NUMBER))
        cleaner.refuse(failures < 0, rest[0].name, failures, f"failures cannot be negative: {rule}")
        return successes, successes + whole_counts(cleaner, rest[0].name, failures), weights
    if spec.out_of:
        trials = whole_counts(cleaner, spec.out_of, cleaner.number(spec.out_of))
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
        f"In {name}, {texts[success]!r} counts as a success and {texts[1 - success]!r} as a "
        "failure."
    )
    return np.asarray(labels.codes == success, float)


def events_of(
    spec: Spec, cleaner: Cleaner, offset: Array | None
) -> tuple[Array, Array, Array | None]:
    """The counts, the exposure, and the offset with zero exposure taken out of it."""
    name = spec.response_name
    events = whole_counts(cleaner, name, cleaner.evaluate(spec.formula.response[0], Role.NUMBER))
    exposure, source = np.ones(len(events)), spec.exposure
    if source:
        exposure = cleaner.number(source).astype(float)
        cleaner.refuse(exposure < 0, source, exposure, "an exposure cannot be negative")
    if offset is not None and np.isinf(offset).any():
        source = spec.formula.offsets[0].name
        exposure = exposure * np.isfinite(offset)
        offset = np.nan_to_num(offset, neginf=0)
    rule = f"there can be no events where the exposure ({source}) is 0"
    cleaner.refuse((events > 0) & (exposure == 0), name, events, rule)
    return events, exposure, offset
