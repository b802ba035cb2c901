"""Naming the cause when a count model's coefficients or effects have no finite size."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels
from partialpool.design.design import Design
from partialpool.design.observations import Observations

_RUNAWAY = 40  # an SD on the link scale at which the likelihood has run away
_STALLED = 10  # one at which quadrature's error can stop a search that would run away
_REMEDY = "Remove the term, merge its categories, or pool them with a random term."


class SeparationError(PartialPoolError):
    """A coefficient grows without limit."""


def require_finite_effects(design: Design, roots: list[Array], is_separated: bool) -> None:
    """`is_separated` says whether the fitted predictor tells every outcome."""
    largest = _STALLED if is_separated else _RUNAWAY
    for factor, root in zip(design.factors, roots, strict=True):
        if factor.shape.known_sd is None and np.linalg.norm(root) > largest:
            raise PartialPoolError(
                f"Within the groups of {factor.name!r} the predictors separate the outcome "
                f"{design.spec.response_name!r} almost perfectly, so the effects have no finite "
                "size. Use fewer terms, or more rows in each group."
            )


def separating_terms(design: Design, step: Array) -> SeparationError:
    """`step` is the direction in which the standard coefficients run away."""
    standard = design.basis.matrix[design.kept, :-1]
    lengths = np.linalg.norm(np.linalg.inv(standard), axis=0)  # of the centred columns
    reach = abs(standard @ step) * lengths * [bool(design.columns[j].pieces) for j in design.kept]
    names = [
        term for term, far in zip(design.terms, reach, strict=True) if far >= 0.1 * reach.max()
    ]
    return SeparationError(
        f"{listing(names)} separates the outcome {design.spec.response_name!r}: on one side of it "
        "there are no events, or nothing else, so its coefficient has no finite estimate. "
        f"{_REMEDY}"
    )


def separating_levels(design: Design, seen: Observations) -> SeparationError | None:
    """Names the categories at fault. A baseline has no column, so only the rows can show it."""
    terms = dict.fromkeys(tuple(name for name, _ in column.pieces) for column in design.columns)
    for term in sorted(filter(None, terms), key=len):
        parts = {name: part for name in term if isinstance(part := seen.parts[name], Labels)}
        if len(parts) == len(term) and (causes := _one_sided(design, seen, parts)):
            return SeparationError(
                f"{':'.join(term)!r} separates the outcome {design.spec.response_name!r}: there "
                f"are {', and '.join(causes)}, so its coefficients have no finite estimates. "
                f"{_REMEDY}"
            )
    return None


def _one_sided(design: Design, seen: Observations, parts: Mapping[str, Labels]) -> list[str]:
    """Phrases for the combinations of these categories that have no events, or nothing else."""
    assert seen.size is not None
    groupings = [part.grouping for part in parts.values()]
    combinations = reduce(lambda first, second: first.crossed_with(second)[0], groupings)
    events, size = combinations.sum(seen.response), combinations.sum(seen.size)
    lacking = {"events": events == 0}
    if design.spec.family == "binomial":
        lacking["failures"] = events == size
    causes = []
    for outcome, is_lacking in lacking.items():
        rows = combinations.member[is_lacking & (size > 0)]
        names = [":".join(part.texts[part.codes[row]] for part in parts.values()) for row in rows]
        if names:
            causes.append(f"no {outcome} in {listing(names)}")
    return causes
