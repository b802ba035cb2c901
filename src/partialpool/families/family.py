"""What a family is: all that one row's outcome says about its linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.links import Link
from partialpool.families.tally import Grouped, Predicted, Tally

VALUE, VALUE_AND_SCORE, SLOPES, THIRD = range(1), range(2), range(1, 3), range(3, 4)


class Outcome(NamedTuple):
    y: Array
    size: Array | None  # trials or exposure


class OutcomeReader(Protocol):
    """The ways in which a model's response can be read. Each refuses what does not fit it."""

    def numbers(self) -> Outcome:
        """Any numbers, with no size."""

    def successes(self) -> Outcome:
        """Counts or two labels, out of their trials."""

    def events(self) -> Outcome:
        """Counts, with their exposure."""

    def amounts(self) -> Outcome:
        """Numbers that are not negative, with their exposure."""

    def refuse(self, bad: Array, values: Array, rule: str) -> None:
        """Names the first bad row and its value."""


@dataclass(frozen=True)
class FamilyParameter:
    """One of a family's own parameters. The search moves a free coordinate for it."""

    name: str  # as in `confint`
    description: str  # as in "the gamma's shape"
    natural: Callable[[Array], Array]  # from the free coordinate
    free: Callable[[Array], Array]
    bounds: tuple[float, float] = (0.0, np.inf)
    smooth_power: float = 1.0  # in which its profile is smooth up to a bound that it can reach


class Tallied(NamedTuple):
    tally: Tally  # for each row, at a frequency of one
    offset: Array | float  # what is left to add to η
    totals: Array  # all that `constant` needs of the rows


class Collapsed(NamedTuple):
    """The η at which each group's total has that group's likelihood for an intercept."""

    eta: Array
    rest: Array  # each group's log-likelihood that is free of the intercept
    to_rows: Callable[[Array], Array]  # carries a gradient in `eta`, with `rest`'s, to the rows' η


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """A distribution with its link, and with `values` for its own parameters.

    A value is one number, or `[K, 1]` for a batch. A mean is for one unit of size.
    """

    name: ClassVar[str]
    label: ClassVar[str]  # in a sentence
    quantity: ClassVar[str] = "mean"  # what a group's value is called
    links: ClassVar[tuple[Link, ...]]  # the first is the default
    parameters: ClassVar[tuple[FamilyParameter, ...]] = ()
    is_linear: ClassVar[bool] = False  # the outcome is η plus normal noise
    is_discrete: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False  # the outcome is at most its size
    adds_exposures: ClassVar[bool] = False  # rows that differ only in exposure add up to one
    overdispersed: ClassVar[str | None] = None  # the family that adds variance to this one

    link: Link
    values: Mapping[str, Array | float] = field(default_factory=dict)

    def with_values(self, values: Mapping[str, Array | float]) -> Self:
        return replace(self, values={p.name: values[p.name] for p in self.parameters})

    def at(self, free: Array) -> Self:
        """At `[K, parameters]` free coordinates."""
        columns = zip(self.parameters, free.T[:, :, None], strict=True)
        return replace(self, values={p.name: p.natural(column) for p, column in columns})

    def free(self) -> list[Array]:
        """The free coordinates of its values."""
        return [p.free(np.asarray(self.values[p.name])) for p in self.parameters]

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        """Rough ones, from the rows and a first guess at their means."""
        return {}

    # From the data to the likelihood.

    @abstractmethod
    def read(self, response: OutcomeReader) -> Outcome: ...

    @abstractmethod
    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied: ...

    @abstractmethod
    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        """Of the log-likelihood in η, from order 0 to 3, without its terms that are free of η.

        Order 0 is summed by `rows.total`, and the others are for each row.
        """

    def constant(self, totals: Array) -> Array | float:
        """The terms that are free of η, for all the rows: one number, or `[K]`."""
        return float(totals[0])

    def collapsed(self, rows: Grouped) -> Collapsed | None:
        """None, unless a group's rows add up to one whatever their η."""
        return None

    def is_lowest(self, tally: Tally) -> Array:
        """The rows whose likelihood is greatest at η = −∞."""
        return tally.y == 0

    def is_highest(self, tally: Tally) -> Array:
        """And at η = ∞."""
        return (tally.y >= tally.size) & self.has_trials

    def loglik(self, rows: Predicted) -> Array:
        return self.derivatives(rows, VALUE)[0]

    def slopes(self, rows: Predicted) -> tuple[Array, Array]:
        """The score, and the weight: minus the observed second derivative."""
        score, second = self.derivatives(rows, SLOPES)
        return score, -second

    def weight_slope(self, rows: Predicted) -> Array:
        return -self.derivatives(rows, THIRD)[0]

    # The distribution of one row's outcome.

    @property
    def additive(self) -> "Family":
        """The family of a sum of rows that share a mean, where the sizes are summed too.

        If there is none, it is the nearest, and the sum has some smaller size in it.
        """
        return self

    @property
    def step(self) -> float:
        """From one outcome to the next."""
        return 1.0 if self.is_discrete else 0.0

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def slope(self, eta: Array) -> Array:
        """The mean's derivative in η."""
        return self.link.slope(eta)

    @abstractmethod
    def variance(self, mean: Array, size: Array) -> Array: ...

    @abstractmethod
    def cdf(self, y: Array, mean: Array, size: Array) -> Array: ...

    def below(self, y: Array, mean: Array, size: Array) -> Array:
        """The chance of an outcome under y, where `cdf` includes y."""
        return np.where(y >= self.step, self.cdf(np.maximum(y - self.step, 0), mean, size), 0.0)

    @abstractmethod
    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        """The square of the deviance residual."""

    @abstractmethod
    def latent_variance(self, typical: float) -> Array | float:
        """A row's noise on the scale of η, where the outcome is typically this large."""

    def dealt(
        self, y: Array, size: Array, folds: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Each row's outcome and size as `[folds, rows]` independent parts, if it has such."""
        return None
