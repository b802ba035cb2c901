"""Each group's difference between two arms, and the figures that stand for all the groups."""

from dataclasses import replace
from statistics import NormalDist
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_number
from partialpool.base.frozen import frozen
from partialpool.data.table import Table
from partialpool.design.arms import Arms
from partialpool.design.design import Design
from partialpool.design.place import Place
from partialpool.engine.grouping import Grouping
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.results.arm_units import ArmUnits
from partialpool.results.meaning import Meaning
from partialpool.results.overall import overall_value
from partialpool.results.quantity import Quantity
from partialpool.results.units import Units
from partialpool.results.wording import amount, number, size_in_words

ALL_ROWS, TYPICAL, NEW = "all rows", "a typical group", "a new group"


@frozen
class Difference(Quantity):
    design: Design
    arms: Arms

    @property
    def neutral(self) -> float:
        return 0.0 if self.arms.scale == "difference" else 1.0

    @property
    def overall_units(self) -> Units:
        size = self.arms.sizes.shape[1]
        return _units(self.arms.merged(Grouping(np.zeros(size, np.intp), 1)))

    @property
    def as_pooled(self) -> Quantity:
        if self.arms.stretches is None:
            return self
        plain = _of_arms(self.design, self.factor, replace(self.arms, stretches=None, doubts=None))
        name = f"{plain.meaning.name}, scaled to a group of typical noise"
        return replace(plain, meaning=replace(plain.meaning, name=name))

    def direct_columns(self, own: Array, own_se: Array) -> dict[str, Array]:
        arms = self.arms
        if not arms.is_count:
            return {}
        with np.errstate(divide="ignore", invalid="ignore"):
            values = arms.totals / arms.sizes
            value, se = _compared(arms, values, _unit_variances(arms, values) / arms.sizes)
            if arms.scale != "difference":
                value, se = np.exp(value), np.exp(value) * se
        # A ratio to no events at all is no number, and neither is the error of a count of none.
        value = np.where(np.isfinite(value), value, np.nan)
        return {"own": value, "own_se": np.where(np.isfinite(se) & (se > 0), se, np.nan)}

    def evidence(self, group: int) -> str:
        arms, found = self.arms, []
        pairs = zip(arms.labels, arms.totals[:, group], arms.sizes[:, group], strict=True)
        for label, total, size in pairs:
            outcome = (
                amount(total) if arms.is_count else f"a mean of {number(total / (size or 1), 4)}"
            )
            where = size_in_words(self.design, size)
            found.append(f"{label} had " + (f"{outcome} in {where}" if size else "no data"))
        return f"In it, {found[1]}, and {found[0]}."


def difference_value(fitted: Fitted, factor: int) -> Difference:
    design, arms = fitted.design, fitted.design.arms
    assert arms is not None
    if factor != design.innermost:
        arms = arms.merged(design.nested[design.innermost, factor])
    return _of_arms(design, factor, arms)


def _of_arms(design: Design, factor: int, arms: Arms) -> Difference:
    place = Place.of(design, factor, None)
    query, meaning = place.query(place.at_mean), _meaning(design, arms)
    query = query if arms.stretches is None else query.times(arms.stretches)
    return Difference(factor, 0, query, _units(arms), False, meaning, design, arms)


@frozen(kw_only=True)
class _Doubted(Units):
    """Differences of numbers, part of whose doubt is each group's own."""

    parts: Array  # as `Arms.doubts`

    def __getitem__(self, groups: Array | slice) -> Self:
        return replace(super().__getitem__(groups), parts=self.parts[:, groups])

    def drawn(self, values: Array, rng: np.random.Generator) -> Array:
        shared, own = self.parts
        values = values + rng.standard_normal(np.shape(values)) * own
        return Units(doubt=shared).drawn(values, rng)


def _units(arms: Arms) -> Units:
    if arms.is_count:
        return ArmUnits(np.exp, np.log, arms=arms)
    if arms.doubts is None:
        return Units()
    return _Doubted(doubt=np.hypot(*arms.doubts), parts=arms.doubts)


def _meaning(design: Design, arms: Arms) -> Meaning:
    spec, (old, new) = design.spec, arms.labels
    what = f"{arms.outcome} of {spec.response_name}"
    what += f" per {spec.exposure}" if spec.exposure else ""
    name = {
        "difference": f"difference in the {what} ({new} less {old})",
        "ratio": f"ratio of the {what} ({new} over {old})",
        "odds_ratio": f"odds ratio of {spec.response_name} ({new} over {old})",
    }[arms.scale]
    sentences = [
        "Only the comparison of the arms is pooled: a group's own level does not enter it."
    ]
    if arms.is_count and not _units(arms).keeps_order:
        sentences = [
            f"The arms are pooled as a {arms.pooled_as}, which is then turned into a {arms.scale} "
            f"at each group's own {arms.outcome}."
        ]
    if arms.stretches is not None:
        sentences.append(
            "The rows are noisier in some groups than in others. Such groups may have larger "
            "differences too, as when a lift is a share of each group's level, so each is pulled "
            "toward a difference in keeping with its own noise."
        )
    return Meaning(name, (), tuple(sentences))


def _unit_variances(arms: Arms, values: Array) -> Array:
    return values * (1 - values) if arms.has_trials else values


def _compared(arms: Arms, values: Array, variances: Array) -> tuple[Array, Array]:
    """The difference or the log of the ratio, and its standard error."""
    slopes = np.ones_like(values)
    if arms.scale != "difference":
        rest = 1 - values if arms.scale == "odds_ratio" else 1.0
        values, slopes = np.log(values / rest), 1 / (values * rest)
    return values[1] - values[0], np.sqrt((slopes**2 * variances).sum(axis=0))


def overall_table(fitted: Fitted, level: float, given: Given) -> Table:
    """Where group-level columns set each group's expectation, no group is typical."""
    design = fitted.design
    if design.arms is None:
        raise PartialPoolError(
            "overall() is for a fit by pp.differences. See `fixed` for this one."
        )
    quantity = difference_value(fitted, design.innermost).as_pooled
    rows = [(ALL_ROWS, *_over_all_rows(fitted, design.arms, level))]
    if typical := overall_value(fitted, quantity, level):
        first = quantity.query[:1]
        unseen = [replace(loading, groups=np.array([-1])) for loading in first.loadings]
        mixture = fitted.posterior(given).marginal(replace(first, loadings=unseen)).mixture
        middle, lower, upper = (
            quantity.overall_units.natural(mixture.quantile(chance)).item()
            for chance in (0.5, (1 - level) / 2, (1 + level) / 2)
        )
        rows += [
            (TYPICAL, typical.estimate, typical.lower, typical.upper),
            (NEW, middle, lower, upper),
        ]
    return Table.of_rows({"of": str, "estimate": float, "lower": float, "upper": float}, rows)


def _over_all_rows(fitted: Fitted, arms: Arms, level: float) -> list[float]:
    """Each arm as if it had had all the rows of the groups that have both. Nothing is pooled."""
    has_both = np.flatnonzero(arms.sizes.min(axis=0) > 0)
    arms = arms[has_both]
    shares, values = arms.sizes.sum(axis=0) / arms.sizes.sum(), arms.totals / arms.sizes
    if not arms.is_count:
        variances = fitted.own(fitted.design.innermost).covariance[0, 0, has_both]
        unit = fitted.design.effect_map(fitted.design.innermost).item()
        loads = unit * shares * (1 if arms.stretches is None else arms.stretches)
        value, se = (values[1] - values[0]) @ shares, np.sqrt(variances @ loads**2)
    else:
        variances = _unit_variances(arms, values) / arms.sizes
        if arms.has_trials:  # unbiased; one trial shows nothing, and takes its arm's variance
            lone = _unit_variances(arms, values @ shares)[:, None]
            unbiased = variances * arms.sizes / np.maximum(arms.sizes - 1, 1)
            variances = np.where(arms.sizes > 1, unbiased, lone)
        value, se = _compared(arms, values @ shares, variances @ shares**2)
    reach = NormalDist().inv_cdf((1 + require_number("level", level, above=0, below=1)) / 2) * se
    found = value + np.array([0, -reach, reach])
    return (found if arms.scale == "difference" else np.exp(found)).tolist()
