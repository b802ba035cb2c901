"""What the simulated runs of a plan come to."""

from dataclasses import dataclass

from partialpool.base.arrays import Array

NODES = 20  # for τ, in each run


@dataclass(frozen=True)
class Outcomes:
    """Arrays are `[runs, groups]`, with one for each estimator in the lists."""

    truth: Array
    estimates: list[Array]
    covered: list[Array]
    is_zero: Array  # `[runs]`: whether τ was estimated at zero
    plug_in_covered: Array  # by the textbook interval, which treats the estimates as known


def covers(below: Array) -> Array:
    return abs(below - 0.5) <= 0.475
