"""What a family is: all that one row's outcome says about its linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple, NoReturn, Protocol, Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.families import family_named
from partialpool.families.links import Link
from partialpool.families.parameters import FamilyParameter, Reported
from partialpool.families.tally import Grouped, Predicted, Tally

VALUE, VALUE_AND_SCORE, SLOPES, THIRD = range(1), range(2), range(1, 3), range(3, 4)
_STEP = 1e-4  # of a difference in a free coordinate


class Outcome(NamedTuple):
    y: Array
    size: Array | None  # trials or exposure
    settings: Mapping[str, Any] = {}  # what the family takes from the data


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

    def ratings(self) -> Outcome:
        """Ordered answers, as numbers. The settings are the levels' labels, numbers and counts."""

    def reject(self, cause: str) -> NoReturn:
        """Of the whole column: `cause` follows its name."""

    def refuse(self, bad: Array, values: Array, rule: str) -> None:
        """Names the first bad row and its value."""


class Levels(NamedTuple):
    """Ordered answers."""

    labels: Sequence[str]
    as_given: Array  # numbers if the answers are numbers, and otherwise the labels
    used: Array  # those that somebody chose
    total: float  # of all answers
    cuts: Array  # [..., used − 1], on the scale of η


class Tallied(NamedTuple):
    tally: Tally  # for each row, at a frequency of one
    offset: Array | float  # what is left to add to η
    totals: Any  # all that `constant` needs of the rows


class Collapsed(NamedTuple):
    """The η at which each group's total has that group's likelihood for an intercept."""

    eta: Array
    rest: Array  # each group's log-likelihood that is free of the intercept
    to_rows: Callable[[Array], Array]  # carries a gradient in `eta`, with `rest`'s, to the rows' η
    rest_along_own: Array | float = 0.0  # as `along_own`; `eta` must be free of those parameters


@frozen
class Family(ABC):
    """A distribution with its link, and with `values` for its own parameters.

    A value is one number, or `[K, 1]` for a batch. A mean is for one unit of size.
    """

    name: ClassVar[str]
    label: ClassVar[str]  # in a sentence
    quantity: ClassVar[str] = "mean"  # what a group's value is called
    lacking: ClassVar[tuple[str, str]] = "events", "failures"  # in the lowest and highest rows
    links: ClassVar[tuple[Link, ...]]  # the first is the default
    settings: ClassVar[tuple[str, ...]] = ()  # its fields that the data decides
    is_linear: ClassVar[bool] = False  # the outcome is η plus normal noise
    is_discrete: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False  # the outcome is at most its size
    adds_exposures: ClassVar[bool] = False  # rows that differ only in exposure add up to one
    overdispersed: ClassVar[str | None] = None  # the family that adds variance to this one
    zero_inflated: ClassVar[str | None] = None  # and the one that adds zeros
    without_zeros: ClassVar[str | None] = None  # and its limit where there are none
    has_extra_zeros: ClassVar[bool] = False
    has_levels: ClassVar[bool] = False  # and thresholds, which users read in the intercept's place
    collapses: ClassVar[bool] = False  # it has `collapsed`
    is_log_concave: ClassVar[bool] = True  # in η, so that no row's weight is negative
    fits_totals: ClassVar[bool] = True  # a group's own value needs no correction to be its mean

    link: Link
    values: Mapping[str, Array | float] = field(default_factory=dict)
    coordinates: Array = field(default_factory=lambda: np.zeros((1, 0)))  # as given to `at`

    @property
    def parameters(self) -> tuple[FamilyParameter, ...]:
        return ()

    @property
    def shown(self) -> slice:
        """The coefficients that users read."""
        return slice(1 if self.has_levels else 0, None)

    def widenings_to(self, other: "Family") -> int | None:
        """How many parameters the other holds at a bound to be this family, if it can be."""
        if other.link is not self.link:
            return None
        if other.name == self.name:
            return 0
        for name in filter(None, (self.overdispersed, self.zero_inflated)):
            if (further := family_named(name).widenings_to(other)) is not None:
                return further + 1
        return None

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, **{name: settings[name] for name in self.settings if name in settings})

    def for_rows(self, covariates: Array | None) -> Self:
        """With the `[terms, rows]` columns of a second predictor, if it has one."""
        return self

    def with_values(self, values: Mapping[str, Array | float]) -> Self:
        return replace(self, values={p.name: values[p.name] for p in self.parameters})

    def at(self, free: Array) -> Self:
        """At `[K, parameters]` free coordinates."""
        columns = zip(self.parameters, free.T[:, :, None], strict=True)
        values = {p.name: p.natural(column) for p, column in columns}
        return replace(self, values=values, coordinates=free)

    def stacked_values(self, some: Sequence[FamilyParameter]) -> Array:
        """`[some]`, or `[K, some]` for a batch."""
        values = np.array([self.values[p.name] for p in some], float)
        return values.reshape(values.shape[:2]).T

    def reported(self, coefficients: Array) -> list[Reported]:
        """Its parameters as users read them, given the user's `[..., p]` coefficients."""
        return [
            Reported(p.name, np.asarray(self.values[p.name]), p.bounds, p.smooth_power)
            for p in self.parameters
        ]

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

    def constant(self, totals: Any) -> Array | float:
        """The terms that are free of η, for all the rows: one number, or `[K]`."""
        return float(totals[0])

    def along_own(self, rows: Predicted, weights: Mapping[int, Array | float]) -> Array:
        """The `[K, parameters]` gradient of `weighted` in the free coordinates, with η held.

        This is by differences. A family that knows it gives it, for speed.
        """
        return self.differenced(lambda family: family.weighted(rows, weights))

    def constant_along_own(self, totals: Any) -> Array:
        return self.differenced(lambda family: family.constant(totals))

    def weighted(self, rows: Predicted, weights: Mapping[int, Array | float]) -> Array:
        """The sum over the rows and some orders, up to 2, of weights times `derivatives`."""
        orders = range(min(weights), max(weights) + 1)
        found = dict(zip(orders, self.derivatives(rows.one_by_one(), orders), strict=True))
        return np.asarray(sum((w * found[order]).sum(axis=-1) for order, w in weights.items()))

    def differenced(
        self, function: Callable[[Self], Array | float], first: int | None = None
    ) -> Array:
        """A gradient in the free coordinates, or in the first few."""
        free = self.coordinates
        steps = _STEP * np.eye(free.shape[1])[:first]
        gradient = np.empty((len(free), len(steps)))
        for column, step in zip(gradient.T, steps, strict=True):
            column[:] = function(self.at(free + step)) - function(self.at(free - step))
        return gradient / (2 * _STEP)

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

    @property
    def bounds(self) -> tuple[float, float]:
        """Of the mean."""
        return self.link.bounds

    @property
    def counted_share(self) -> Array | float:
        """The share of rows that are not extra zeros."""
        return 1.0

    @property
    def zero_terms(self) -> Sequence[str]:
        return ()

    @property
    def zero_coefficients(self) -> Array:
        """The `[..., terms]` coefficients of the logit of an extra zero."""
        return np.zeros(0)

    @property
    def levels(self) -> Levels | None:
        return None

    def predictor(self, mean: Array) -> Array:
        return self.link.predictor(mean)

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

    def quantiles(self, chances: Array, shares: Array, means: Array, size: Array) -> Array:
        """`[chances, n]` outcomes, where the mean is each of the rising `[shares, n]` means."""
        step, wanted = self.step, chances[:, None]
        top = means[-1] * size + 30 * np.sqrt(self.variance(means[-1], size)) + 10 * step
        top = size * self.bounds[1] if np.isfinite(self.bounds[1]) else top.clip(max=1e15)
        low = np.full((len(chances), len(size)), -step)
        high = (np.ceil(top) if step else top) + 0 * low
        if not step:  # there may be a lump at zero
            high = np.where(shares @ self.cdf(0 * size, means, size) >= wanted, 0, high)
        while (high - low > (step or 1e-5 * high + 1e-100)).any():
            if step:
                middle = np.ceil((low + high) / 2)
            else:
                middle = np.where(low > 0, np.sqrt(low * high), high / 100)
            is_enough = shares @ self.cdf(middle[:, None], means, size) >= wanted
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return high + 0.0  # never −0

    @abstractmethod
    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array: ...

    def deviance(self, y: Array, mean: Array, size: Array) -> Array | None:
        """The square of the deviance residual, where the family has a customary one."""
        return None

    @abstractmethod
    def latent_variance(self, typical: float) -> Array | float:
        """A row's noise on the scale of η, where the outcome is typically this large."""

    def dealt(
        self, y: Array, size: Array, folds: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None:
        """Each row's outcome and size as `[folds, rows]` independent parts, if it has such."""
        return None
