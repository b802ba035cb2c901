"""The parameters of a related model, with their prior, in the two coordinates that are used.

*Angles* pass smoothly through every boundary, so that a search for the likelihood's peak can stop
on one: an SD is |a|, a share is sin²a, and a correlation is sin a.

*Scores* are those in which the prior is a standard normal, and in which the posterior is
integrated. An SD's prior is exponential with a generous mean. A share's and a correlation's are
even in the angle, which leaves much weight near "none of it" and near "all of it".
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.families.family import Family
from partialpool.populations.relation import Range, Settings

_VAGUE = 3.0  # the prior SD of a family's free coordinate


class Axis(ABC):
    ends: ClassVar[tuple[float, ...]] = ()  # the angles at its boundaries

    @property
    def start(self) -> float:
        """The score at which the search begins."""
        return 0.0

    @abstractmethod
    def value(self, angles: Array) -> Array: ...

    @abstractmethod
    def angle(self, scores: Array) -> Array: ...


@dataclass(frozen=True)
class Spread(Axis):
    mean: float  # of the prior
    guess: float
    floor: float = 0.0
    ends = (0.0,)

    @property
    def start(self) -> float:
        from scipy.special import ndtri

        return float(ndtri(-np.expm1(-min(self.guess / self.mean, 3))))

    def value(self, angles: Array) -> Array:
        return np.hypot(angles, self.floor)

    def angle(self, scores: Array) -> Array:
        from scipy.special import log_ndtr

        return -self.mean * log_ndtr(-scores)


class Share(Axis):
    ends = 0.0, np.pi / 2

    def value(self, angles: Array) -> Array:
        return np.sin(angles) ** 2

    def angle(self, scores: Array) -> Array:
        from scipy.special import ndtr

        return np.pi / 2 * ndtr(scores)


class Correlation(Axis):
    ends = -np.pi / 2, np.pi / 2

    @property
    def start(self) -> float:
        return 0.5

    def value(self, angles: Array) -> Array:
        return np.sin(angles)

    def angle(self, scores: Array) -> Array:
        from scipy.special import ndtr

        return np.pi * (ndtr(scores) - 0.5)


@dataclass(frozen=True)
class OfFamily(Axis):
    """Its angle is the family's free coordinate."""

    family: Family
    index: int
    guess: float

    def value(self, angles: Array) -> Array:
        return self.family.parameters[self.index].natural(angles)

    def angle(self, scores: Array) -> Array:
        return self.guess + _VAGUE * scores


def axis_of(kind: Range, mean: float, guess: float) -> Axis:
    """`mean` and `guess` are for an SD."""
    if kind is Range.SPREAD:
        return Spread(mean, guess)
    return Share() if kind is Range.SHARE else Correlation()


@frozen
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
