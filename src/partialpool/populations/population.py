"""What a population is: the distribution of a group's spherical effects u.

The effects are b = Λu, where Λ is a square root of the factor's covariance, or of its scale.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from partialpool.base.arrays import Array


class Components(NamedTuple):
    """A finite mixture of normals about zero."""

    precisions: Array
    log_shares: Array


class Population(ABC):
    name: ClassVar[str]
    variance: ClassVar[float]  # of one u
    option: ClassVar[str] = ""  # that asks for it, if it ties groups together: see `relation`
    formula_option: ClassVar[str] = ""  # the same in `fit`
    information: ClassVar[float]  # that one u holds about the population's centre

    @property
    @abstractmethod
    def components(self) -> Components: ...

    @property
    def is_normal(self) -> bool:
        return len(self.components.precisions) == 1

    @abstractmethod
    def log_density(self, u: Array) -> Array:
        """Up to a constant, and not by way of the components, so that it can check them."""

    @abstractmethod
    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array: ...
