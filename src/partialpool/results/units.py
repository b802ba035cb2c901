"""From distributions on the link scale to the four numbers that a table shows."""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_number
from partialpool.base.frozen import frozen
from partialpool.design.design import Design
from partialpool.posterior.mixture import Mixture

ONE_SD = 0.8413447460685429  # the normal's distribution function at 1
_REACH = 4.4  # a bend is known up to sinh of this, about 40, from its middle
_SURE = 1e-15  # the nearest that a proportion can come to 1


@frozen
class Bend:
    """What an average over rows adds to a value on the link scale, for all groups or for each.

    It is straight between knots that lie closest about `middles`, and constant beyond them.
    """

    middles: Array  # [1] or [G]
    shifts: Array  # [knots, 1 or G]

    @staticmethod
    def knots(count: int) -> Array:
        return np.sinh(np.linspace(-_REACH, _REACH, count))

    def __getitem__(self, groups: Array | slice) -> "Bend":
        if len(self.middles) == 1:
            return self
        return Bend(self.middles[groups], self.shifts[:, groups])

    def applied(self, values: Array) -> Array:
        """To `[..., G]` values."""
        last, knots = len(self.shifts) - 1, self.knots(len(self.shifts))
        gaps = np.nan_to_num(values - self.middles).clip(knots[0], knots[-1])
        step = ((np.arcsinh(gaps) / _REACH + 1) * (last / 2)).astype(np.intp).clip(0, last - 1)
        inside = (gaps - knots[step]) / np.diff(knots)[step]
        curve = np.arange(len(self.middles))
        low, high = self.shifts[step, curve], self.shifts[step + 1, curve]
        return values + low + inside * (high - low)

    def undone(self, value: Array) -> Array:
        """For each curve, what `applied` carries to this one value."""
        reached = self.middles + self.knots(len(self.shifts))[:, None] + self.shifts
        step = ((reached <= value).sum(axis=0) - 1).clip(0, len(reached) - 2)
        curve = np.arange(len(self.middles))
        start, end = reached[step, curve], reached[step + 1, curve]
        inside = ((value - start) / np.maximum(end - start, 1e-300)).clip(0, 1)
        low, high = self.shifts[step, curve], self.shifts[step + 1, curve]
        return value - low - inside * (high - low)


@frozen
class Units:
    """A proportion or a rate, or the link scale itself."""

    to_natural: Callable[[Array], Array] | None = None
    to_link: Callable[[Array], Array] | None = None
    is_unbounded: bool = False
    bend: Bend | None = None
    ends: tuple[float, float] = (0.0, 1.0)  # of a bounded value
    doubt: Array | None = None  # each value's SD on the link scale that the posterior leaves out

    @classmethod
    def of(cls, design: Design, is_level: bool = True) -> "Units":
        if design.spec.family.is_linear or not is_level:
            return cls()
        family = design.spec.family
        return cls(family.mean, family.predictor, family.link.is_multiplicative, ends=family.bounds)

    def __getitem__(self, groups: Array | slice) -> Self:
        doubt = None if self.doubt is None else self.doubt[groups]
        return replace(self, bend=self.bend[groups] if self.bend else None, doubt=doubt)

    @property
    def is_bounded(self) -> bool:
        return self.to_natural is not None and not self.is_unbounded

    @property
    def is_multiplicative(self) -> bool:
        """Whether a step on the link scale multiplies the value, as an exposure does."""
        return self.is_unbounded

    def counts_offset(self, design: Design) -> bool:
        """Whether an offset is part of a value, and not the exposure that it is per unit of."""
        return bool(design.spec.formula.offsets) and not self.is_multiplicative

    def natural(self, values: Array) -> Array:
        values = self.bend.applied(values) if self.bend else values
        return self.to_natural(values) if self.to_natural else values

    def drawn(self, values: Array, rng: np.random.Generator) -> Array:
        """Natural draws, from `[draws, G]` ones on the link scale."""
        if self.doubt is not None:  # it comes from a few parameters that all the groups share
            values = values + rng.standard_normal((len(values), 1)) * self.doubt
        return self.natural(values)

    @property
    def keeps_order(self) -> bool:
        """Whether groups are in the same order as on the link scale."""
        return self.bend is None or len(self.bend.middles) == 1

    def below(self, mixture: Mixture, threshold: float) -> Array:
        """Each value's chance of lying under a natural one."""
        cut = np.full(mixture.means.shape[1], self.link(threshold))
        if self.doubt is not None:  # as in `summary`, it stretches each distance from the median
            middle = mixture.quantile(0.5)
            sd = abs(mixture.quantile(0.975) - middle), abs(mixture.quantile(0.025) - middle)
            side = np.where(cut > middle, *sd) / NormalDist().inv_cdf(0.975) + 1e-300
            cut = middle + (cut - middle) * side / np.hypot(side, self.doubt)
        return mixture.cdf(cut)[0]

    def link(self, values: Any) -> Array:
        linked = self.to_link(np.asarray(values)) if self.to_link else np.asarray(values)
        return self.bend.undone(linked) if self.bend else linked

    def link_of_average(self, values: Array, shares: Array) -> Array:
        """The link of the natural average of `[..., a, b, n]` values, over a and b."""
        average = (shares * self.natural(values)).sum(axis=(-3, -2))
        return self.link(self.inside(average))

    def inside(self, values: Array) -> Array:
        """Kept off the bounds, where the link is infinite."""
        low, high = self.bounds
        margin = _SURE * max(abs(low), abs(high)) if self.is_bounded else 0.0
        return values.clip(low + (margin if low else 1e-300), high - margin)

    @property
    def bounds(self) -> tuple[float, float]:
        if not self.to_link:
            return -np.inf, np.inf
        return (0, np.inf) if self.is_unbounded else self.ends

    def slope(self, values: Array) -> Array:
        """Of the natural value in the link's, which converts a standard error."""
        if not self.to_natural:
            return np.ones_like(values)
        finite = np.nan_to_num(values, posinf=0, neginf=0)
        return (self.to_natural(finite + 1e-5) - self.to_natural(finite - 1e-5)) / 2e-5

    def summary(
        self, mixture: Mixture, level: float, by_median: Array | bool = False
    ) -> dict[str, Array]:
        """The mean, SD and equal-tailed interval.

        Where the mean or the variance is infinite, or rests so much on the far tail that the mean
        leaves the 95% interval or the SD exceeds its width, they give way to the median
        and half the central 68% range.
        """
        tail = (1 - require_number("level", level, above=0, below=1)) / 2
        estimate, se = mixture.moments(self.natural if self.to_natural else None)
        ends = mixture.quantile(tail), mixture.quantile(1 - tail)
        lower, upper = map(self.natural, ends)
        usual = (
            (lower, upper)
            if level == 0.95
            else tuple(self.natural(mixture.quantile(p)) for p in (0.025, 0.975))
        )
        width = usual[1] - usual[0]
        is_wild = (se > width) | (estimate < usual[0]) | (estimate > usual[1])
        is_wild &= (width > 0) | (se > 1e-9 * abs(estimate))  # a known value has rounding error
        is_wild |= by_median | ~np.isfinite(se)
        if is_wild.any():
            low, middle, high = (
                self.natural(mixture.quantile(p)) for p in (1 - ONE_SD, 0.5, ONE_SD)
            )
            estimate = np.where(is_wild, middle, estimate)
            se = np.where(is_wild, (high - low) / 2, se)
        if self.doubt is not None:  # distances from the median add in squares (Zou and Donner)
            middle, reach = mixture.quantile(0.5), NormalDist().inv_cdf(1 - tail) * self.doubt
            lower, upper = (
                self.natural(middle + side * np.hypot(end - middle, reach))
                for side, end in zip((-1, 1), ends, strict=True)
            )
            se = np.hypot(se, self.doubt * (estimate if self.to_natural else 1))
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}


def summary_of_draws(draws: Array, level: float, by_median: bool = False) -> dict[str, Array]:
    """As `Units.summary`, from `[draws, n]` natural values."""
    tail = (1 - require_number("level", level, above=0, below=1)) / 2
    chances = [tail, 1 - tail, 0.025, 0.975, 1 - ONE_SD, 0.5, ONE_SD]
    ordered = np.sort(draws.T, axis=1)  # far quicker than seven selections
    lower, upper, least, most, low, middle, high = np.quantile(ordered, chances, 1, method="hazen")
    mean, sd = ordered.mean(axis=1), ordered.std(axis=1)
    is_wild = by_median | ~((least <= mean) & (mean <= most) & (sd <= most - least))
    estimate, se = np.where(is_wild, middle, mean), np.where(is_wild, (high - low) / 2, sd)
    return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}


def require_finite(columns: dict[str, Array], what: str) -> dict[str, Array]:
    if broken := [name for name, values in columns.items() if not np.isfinite(values).all()]:
        raise PartialPoolError(
            f"The posterior gave no finite {broken[0]!r} for {what}: these data say too little "
            'about how much groups differ. Use given="variances" to hold that at its estimate, or '
            "give a known tau=."
        )
    return columns


def stacked(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
