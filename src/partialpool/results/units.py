"""From distributions on the link scale to the four numbers that a table shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import require_number
from partialpool.design.design import Design
from partialpool.models.families import family_for
from partialpool.posterior.mixture import Mixture

_ONE_SD = 0.8413447460685429


@dataclass(frozen=True)
class Units:
    """A proportion or a rate, or the link scale itself."""

    to_natural: Callable[[Array], Array] | None = None
    to_link: Callable[[Array], Array] | None = None
    is_unbounded: bool = False

    @classmethod
    def of(cls, design: Design, is_level: bool = True) -> "Units":
        if design.spec.is_gaussian or not is_level:
            return cls()
        family = family_for(design.spec.family, design.spec.link)
        return cls(family.mean, family.link, not family.is_bounded)

    def natural(self, values: Array) -> Array:
        return self.to_natural(values) if self.to_natural else values

    def link(self, values: Any) -> Array:
        return self.to_link(np.asarray(values)) if self.to_link else np.asarray(values)

    @property
    def bounds(self) -> tuple[float, float]:
        return (0, np.inf if self.is_unbounded else 1) if self.to_link else (-np.inf, np.inf)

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

        Where the mean or the variance is infinite, or rests on the far tail, they give way to the
        median and half the central 68% range.
        """
        tail = (1 - require_number("level", level, above=0, below=1)) / 2
        estimate, se = mixture.moments(self.to_natural)
        lower, upper = (self.natural(mixture.quantile(p)) for p in (tail, 1 - tail))
        usual = (
            (upper - lower)
            if level == 0.95
            else np.ptp([self.natural(mixture.quantile(p)) for p in (0.025, 0.975)], axis=0)
        )
        is_wild = (se > usual) & (usual > 0) & (
            self.is_unbounded or not self.to_natural
        ) | by_median
        if is_wild.any():
            low, middle, high = (
                self.natural(mixture.quantile(p)) for p in (1 - _ONE_SD, 0.5, _ONE_SD)
            )
            estimate = np.where(is_wild, middle, estimate)
            se = np.where(is_wild, (high - low) / 2, se)
        return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}


def stacked(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
