"""Groups that are not independent: their effects b are jointly normal, with covariance Σ.

Rows tell each group's effect a precision w. All that a fit needs of Σ is then how it acts with
W = diag(w), which a sparse structure gives without ever forming a matrix of groups.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import Enum, auto
from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen

Settings = Mapping[str, Array]  # each parameter's `[K]` values


class Range(Enum):
    SPREAD = auto()  # an SD, in the effects' units
    SHARE = auto()  # from 0 to 1
    CORRELATION = auto()  # from −1 to 1


class Conditioned(Protocol):
    """C = (Σ⁻¹ + W)⁻¹, for a batch of K settings and weights."""

    @property
    def log_determinant(self) -> Array:
        """Of I + ΣW."""

    def solve(self, lines: Array) -> Array:
        """C times each of `[K, r, n]` lines."""

    def variances(self) -> Array:
        """The `[K, n]` diagonal of C."""

    def from_relatives(self) -> Array:
        """For each group i, the sum of C[i, j]·w[j] over its `lenders` j: their weight in it."""


@dataclass(frozen=True)
class Part:
    """One of the independent parts that add up to an effect."""

    term: str
    sd: float
    is_of_periods: bool = False  # and so shared by all the groups


@frozen
class Relation(ABC):
    """How the n groups of one data set resemble each other.

    Its parameter "sd" is the SD of a group that is related to no other.
    """

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def cost(self) -> int:
        """Roughly the numbers that one solve handles."""

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Range]: ...

    @abstractmethod
    def given(self, settings: Settings, weights: Array) -> Conditioned:
        """`weights` is `[K, n]`, and may hold zeros."""

    @abstractmethod
    def sample(self, settings: Mapping[str, float], count: int, rng: np.random.Generator) -> Array:
        """`[count, n]` draws from N(0, Σ)."""

    @abstractmethod
    def dense(self, settings: Mapping[str, float]) -> Array:
        """Σ from its definition, and not by way of `given`, so that it can check that."""

    @abstractmethod
    def parts(self, settings: Mapping[str, float]) -> list[Part]: ...

    @abstractmethod
    def reported(self, settings: Mapping[str, float]) -> dict[str, float]:
        """The parameters that a fit shows by name, apart from the SDs."""

    @abstractmethod
    def lenders(self) -> Array:
        """For each group, the words for those that it is tied to. Empty if there are none."""

    def is_same(self, other: "Relation") -> bool:
        names = [field.name for field in fields(self)]
        return type(self) is type(other) and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in names
        )

    def common(self, settings: Mapping[str, float], scores: Array) -> Array:
        """The part of each effect b that its whole period shares, from Σ⁻¹b."""
        return np.zeros(self.size)

    @property
    def owners(self) -> Array:
        """For each group, the one that a user would call it: over time, its series."""
        return np.arange(self.size)

    @property
    def group_count(self) -> int:
        return int(self.owners.max()) + 1

    @property
    def breadth(self) -> int:
        """The groups that one NumPy call handles."""
        return self.size

    @property
    def rounds(self) -> Array | None:
        """Groups are ranked only against those with the same number here. None if all compete."""
        return None
