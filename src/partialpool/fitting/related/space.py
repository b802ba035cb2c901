"""The parameters of a related model, with their prior, in the two coordinates that are used.

*Angles* pass smoothly through every boundary, so that a search for the likelihood's peak can stop
on one: an SD is |a|, a share is sin²a, and a correlation is sin a.

*Scores* are those in which the prior is a standard normal, and in which the posterior is
integrated. An SD's prior is exponential with a generous mean. A share's and a correlation's are
even in the angle, which leaves much weight near "none of it" and near "all of it".
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.parameters import FamilyParameter
from partialpool.populations.relation import Range, Settings

_VAGUE = 3.0  # the prior SD of a family's free coordinate


@dataclass(frozen=True)
class Axis:
    value: Callable[[Array], Array]  # of an angle
    angle: Callable[[Array], Array]  # of a score
    start: float = 0.0  # a score
    ends: tuple[float, ...] = ()  # the angles at its boundaries


def spread_axis(mean: float, start: float, floor: float = 0.0) -> Axis:
    """`start` is the SD at which the search begins."""
    from scipy.special import log_ndtr, ndtri

    score = float(ndtri(-np.expm1(-min(start / mean, 3))))
    return Axis(lambda a: np.hypot(a, floor), lambda x: -mean * log_ndtr(-x), score, (0.0,))


def axis_of(kind: Range, spread: float, start: float) -> Axis:
    """`spread` is the prior mean of an SD, and `start` its first guess."""
    from scipy.special import ndtr

    if kind is Range.SPREAD:
        return spread_axis(spread, start)
    if kind is Range.SHARE:
        return Axis(lambda a: np.sin(a) ** 2, lambda x: np.pi / 2 * ndtr(x), 0.0, (0.0, np.pi / 2))
    return Axis(np.sin, lambda x: np.pi * (ndtr(x) - 0.5), 0.5, (-np.pi / 2, np.pi / 2))


def family_axis(parameter: FamilyParameter, start: float) -> Axis:
    return Axis(parameter.natural, lambda x: start + _VAGUE * x)


@dataclass(frozen=True)
class Space:
    """Points are `[K, axes]`."""

    axes: dict[str, Axis]

    @property
    def start(self) -> Array:
        return np.array([[axis.start for axis in self.axes.values()]])

    def angles(self, scores: Array) -> Array:
        pairs = zip(self.axes.values(), scores.T, strict=True)
        return np.column_stack([axis.angle(column) for axis, column in pairs])

    def settings(self, angles: Array) -> Settings:
        pairs = zip(self.axes.items(), angles.T, strict=True)
        return {name: axis.value(column) for (name, axis), column in pairs}
