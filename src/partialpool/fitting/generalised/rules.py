"""Rules for one effect, centred at its mode and scaled by its curvature there."""

from functools import cache

import numpy as np

from partialpool.base.arrays import Array
from partialpool.posterior.mixture import normal_rule

MOST_HERMITE = 200  # points
LADDER = (3, 5, 7, 11, 17, 25, 41, 61, 101, 201, 401)
_REACH = 20.0


@cache
def adaptive_rule(count: int) -> tuple[Array, Array]:
    """Points and weights for a standard normal.

    With a vast SD, a group with no events has a cliff beside its mode and a long tail on the other
    side. Gauss-Hermite points close in too slowly for that, so the largest rules take even steps
    in asinh.
    """
    if count <= MOST_HERMITE:
        return normal_rule(count)
    steps = np.linspace(-1, 1, count) * np.arcsinh(_REACH)
    points = np.sinh(steps)
    weights = np.cosh(steps) * np.exp(-(points**2) / 2)
    return points, weights / weights.sum()
