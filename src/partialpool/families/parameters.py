"""A family's own parameters: as the search moves them, and as users read them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen

_STIFFEST = 1e6  # a precision beyond which there is no extra variance


@frozen
class FamilyParameter:
    """The search moves a free coordinate for it."""

    name: str  # as in `confint`
    description: str  # as in "the gamma's shape"; empty for one that users never see
    natural: Callable[[Array], Array]  # from the free coordinate
    free: Callable[[Array], Array]
    bounds: tuple[float, float] = (0.0, np.inf)
    smooth_power: float = 1.0  # in which its profile is smooth up to a bound that it can reach
    none_beyond: float = np.inf  # from here on it adds nothing to the plainer family


class Reported(NamedTuple):
    """One line of `confint`."""

    name: str
    values: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)
    smooth_power: float = 1.0


def _precision(free: Array) -> Array:
    return 1 / (np.sinh(free) ** 2 + 1 / _STIFFEST)


def _free(precision: Array) -> Array:
    return np.arcsinh(np.sqrt(np.maximum(1 / precision - 1 / _STIFFEST, 0)))


def overdispersion(description: str) -> FamilyParameter:
    """A precision θ whose free coordinate is asinh(1/√θ), so that θ = ∞ is an ordinary point."""
    return FamilyParameter(
        "dispersion", description, _precision, _free, smooth_power=-1, none_beyond=0.99 * _STIFFEST
    )
