"""Naming the cause when a generalised model's coefficients or effects have no finite size."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels
from partialpool.design.design import Design, Factor
from partialpool.design.observations import Observations
from partialpool.engine.patterns import Patterns
from partialpool.families.family import Family
from partialpool.families.tally import Predicted, Tally
from partialpool.fitting.generalised.merged import MergedRows

_VAST = 10  # an SD on the link scale at which a method's error can stop a search that runs away
_RUNAWAY = 40  # one at which the likelihood has run away, unless it is known to have a peak
_BEYOND_REACH = 100  # and one at which no rule could tell
_NO_DOUBT = 0.005  # about the rows that are expected on the other side of a threshold
_EXACT = 1e-5  # a coefficient of variation
_REMEDY = "Remove the term, merge its categories, or pool them with a random term."


def require_events(design: Design, merged: MergedRows) -> None:
    """Refuses the outcomes from which a mean or an SD cannot be estimated."""
    spec, name = design.spec, design.spec.response_name
    is_known = spec.mean is not None and not design.patterns.size
    is_empty = spec.family.is_lowest(merged.tally).all()
    if (is_empty or spec.family.is_highest(merged.tally).all()) and not is_known:
        lacking = spec.family.lacking[0 if is_empty else 1]
        raise PartialPoolError(
            f"{name!r} has no {lacking} at all, so there is no {spec.family.quantity} to "
            "estimate. With mean= and tau= known, the groups can still be pooled."
        )
    for factor, one_sided in zip(design.factors, merged.one_sided, strict=True):
        if not factor.pattern.is_known and one_sided.sum() == np.count_nonzero(factor.n):
            mixed = "successes and failures"
            mixed = " and ".join(spec.family.lacking) if spec.family.has_levels else mixed
            raise PartialPoolError(
                f"No group of {factor.name!r} has both {mixed} of {name!r}, so "
                "nothing limits how much groups could differ. Pool larger groups, or give tau=."
            )


def require_finite_effects(
    design: Design, roots: list[Array], rows: Predicted, is_peak: Callable[[], bool]
) -> None:
    """`rows` has the fitted predictor, which may put every success above every failure.

    `is_peak` says whether the true likelihood is known to fall as all the effects grow.
    """
    family, eta = design.spec.family, rows.eta[0]
    for factor, root in zip(design.factors, roots, strict=True):
        if factor.pattern.is_known or not (size := np.linalg.norm(root)) > _VAST:
            continue
        highest_failure = eta.max(where=~family.is_highest(rows.tally), initial=-np.inf)
        lowest_success = eta.min(where=~family.is_lowest(rows.tally), initial=np.inf)
        if (size > _RUNAWAY or highest_failure < lowest_success) and not is_peak():
            raise separated(design, factor)


def separated(design: Design, factor: Factor) -> PartialPoolError:
    return PartialPoolError(
        f"Within the groups of {factor.name!r} the predictors separate the outcome "
        f"{design.spec.response_name!r} almost perfectly, so the effects have no finite "
        "size. Use fewer terms, or more rows in each group."
    )


class RunawayError(PartialPoolError):
    """Ends a search whose steps would only grow costlier."""

    def __init__(self, factor: int) -> None:
        super().__init__("The fit did not converge: an SD grows without limit.")
        self.factor = factor


def require_bounded(patterns: Patterns, x: Array) -> None:
    sizes = [np.linalg.norm(patterns.entries(x[0, part])) for part in patterns.slices]
    if max(sizes) > _BEYOND_REACH:
        raise RunawayError(int(np.argmax(sizes)))


def require_noise(design: Design, family: Family, rows: Predicted) -> None:
    """A family's own scale runs away if the model leaves nothing of the outcome to chance."""
    name, levels = design.spec.response_name, family.levels
    if levels:
        counts = np.minimum(rows.tally.size, 1) / min(1, rows.tally.size[rows.tally.size > 0].min())
        doubts = [family.link.slope(rows.eta[0] - cut) @ counts for cut in levels.cuts.ravel()]
        if min(doubts) < _NO_DOUBT:
            below, above = (levels.labels[levels.used[np.argmin(doubts) + k]] for k in (0, 1))
            raise PartialPoolError(
                f"The predictors and groups separate {name!r} between the answers {below!r} and "
                f"{above!r} without error, so that threshold has no finite estimate. Remove the "
                "term that does it, or merge the levels."
            )
    elif not family.is_discrete:
        means = family.mean(rows.eta[:, :100])
        if (family.variance(means, np.ones(())) < (_EXACT * means) ** 2).all():
            raise PartialPoolError(
                f"{name!r} is fitted exactly: it does not vary within its groups, so there is no "
                "dispersion to estimate."
            )


def runaway(design: Design, seen: Observations, step: Array) -> PartialPoolError:
    """`step` is the direction in which the standard coefficients run away."""
    if by_levels := _separating_levels(design, seen):
        return by_levels
    standard = design.basis.matrix[design.kept, :-1]
    lengths = np.linalg.norm(np.linalg.inv(standard), axis=0)  # of the centred columns
    reach = abs(standard @ step) * lengths * [bool(design.columns[j].pieces) for j in design.kept]
    names = [
        term for term, far in zip(design.terms, reach, strict=True) if far >= 0.1 * reach.max()
    ]
    return PartialPoolError(
        f"{listing(names)} separates the outcome {design.spec.response_name!r}: on one side of it "
        f"there are no {design.spec.family.lacking[0]}, or nothing else, so its coefficient has no "
        "finite estimate. "
        f"{_REMEDY}"
    )


def _separating_levels(design: Design, seen: Observations) -> PartialPoolError | None:
    """Names the categories at fault. A baseline has no column, so only the rows can show it."""
    terms = dict.fromkeys(tuple(name for name, _ in column.pieces) for column in design.columns)
    for term in sorted(filter(None, terms), key=len):
        parts = {name: part for name in term if isinstance(part := seen.parts[name], Labels)}
        if len(parts) == len(term) and (causes := _one_sided(design, seen, parts)):
            return PartialPoolError(
                f"{':'.join(term)!r} separates the outcome {design.spec.response_name!r}: there "
                f"are {', and '.join(causes)}, so its coefficients have no finite estimates. "
                f"{_REMEDY}"
            )
    return None


def _one_sided(design: Design, seen: Observations, parts: Mapping[str, Labels]) -> list[str]:
    """Phrases for the combinations of these categories that have no events, or nothing else."""
    groupings = [part.grouping for part in parts.values()]
    combinations = reduce(lambda first, second: first.crossed_with(second)[0], groupings)
    family, totals = design.spec.family, Tally(seen.response, seen.sizes).merged(combinations)
    ends = family.is_lowest(totals), family.is_highest(totals)
    lacking = dict(zip(family.lacking, ends, strict=True))
    causes = []
    for outcome, is_lacking in lacking.items():
        rows = combinations.member[is_lacking & (totals.size > 0)]
        names = [":".join(part.texts[part.codes[row]] for part in parts.values()) for row in rows]
        if names:
            causes.append(f"no {outcome} in {listing(names)}")
    return causes
