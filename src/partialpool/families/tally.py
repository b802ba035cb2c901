"""Outcomes as a likelihood takes them, and their linear predictor.

A family writes its likelihood once, on `Predicted` rows. Where each group of rows is moved by one
intercept b, `Shifted` rows evaluate that same formula far faster: exp(η₀ + b) needs no exponential
for each row, Σyη is linear in b, and the logs of many single trials are one log of their product.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping

Spread = Callable[[Array], Array]  # from values that rows share, to each row's

_LARGEST = 300.0  # the square of exp of this is finite
_RUN = 100  # rows in one product


def _capped(eta: Array) -> Array:
    """Looking costs less than a copy."""
    return eta if np.size(eta) > 5000 and eta.max() <= _LARGEST else np.minimum(eta, _LARGEST)


def capped_exp(eta: Array) -> Array:
    return np.exp(_capped(eta))


@frozen
class Tally:
    """A log-likelihood is linear in `y` and `size` together.

    So a frequency multiplies both, and rows with the same η and `detail` add up to one.
    """

    y: Array  # the outcome's total
    size: Array  # trials, exposure or rows: y / size estimates the mean
    detail: Array | None = None  # [lines, rows]: whatever else the likelihood needs of a row

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Array | slice) -> "Tally":
        detail = None if self.detail is None else self.detail[:, index]
        y = self.y[index]
        size = self.size[index] if self.size.strides[0] else np.broadcast_to(self.size[:1], y.shape)
        return Tally(y, size, detail)

    def times(self, frequency: Array) -> "Tally":
        return Tally(self.y * frequency, self.size * frequency, self.detail)

    def merged(self, same: Grouping) -> "Tally":
        detail = None if self.detail is None else self.detail[:, same.member]
        return Tally(same.sum(self.y), same.sum(self.size), detail)


class Predicted:
    """Rows with their `[..., rows]` linear predictor. Each row is a total of its own."""

    def __init__(self, tally: Tally, eta: Array) -> None:
        self.tally, self._eta = tally, eta

    @property
    def eta(self) -> Array:
        return self._eta

    @cached_property
    def exp(self) -> Array:
        return capped_exp(self.eta)

    def __getitem__(self, part: slice) -> "Predicted":
        return Predicted(self.tally[part], self.eta[..., part])

    def shared_exp(self) -> tuple[Array, Spread]:
        """`exp`, only once for rows that are known to share it."""
        return self.exp, np.asarray

    def one_by_one(self) -> "Predicted":
        """The same rows, each a total of its own."""
        rows = Predicted(self.tally, self.eta)
        rows.exp = self.exp
        return rows

    def total(self, values: Array) -> Array:
        return values

    def total_y_eta(self) -> Array:
        return self.total(self.tally.y * _capped(self.eta))

    def total_n_log(self, values: Array) -> Array:
        """Of size · log(values), for values of 1 or more."""
        return self.total(self.tally.size * np.log(values))

    def totalled(self, derivatives: list[Array], orders: range) -> list[Array]:
        """Derivatives for each row, as `Family.derivatives` returns them."""
        return [self.total(derivatives[0]), *derivatives[1:]] if 0 in orders else derivatives


@frozen
class Runs:
    """Tallied rows that are sorted by group."""

    tally: Tally
    groups: Grouping

    @cached_property
    def totals(self) -> "Runs":
        """One row for each group."""
        size = self.groups.size
        return Runs(self.tally.merged(self.groups), Grouping(np.arange(size), size))

    @cached_property
    def short_runs(self) -> tuple[Array, Grouping] | None:
        """If each row is one trial: the starts of runs short enough to multiply, and whose."""
        if not (self.tally.size == 1).all():
            return None
        whose = Grouping.of_runs(-(-self.groups.counts // _RUN))
        firsts = whose.spread(self.groups.starts - _RUN * whose.starts)
        return firsts + _RUN * np.arange(len(firsts)), whose


class Grouped(Predicted):
    """Rows whose totals are their groups'."""

    def __init__(self, runs: Runs, eta: Array) -> None:
        super().__init__(runs.tally, eta)
        self.runs = runs

    def total(self, values: Array) -> Array:
        return self.runs.groups.sum(values)

    def total_n_log(self, values: Array) -> Array:
        if self.runs.short_runs:
            starts, groups = self.runs.short_runs
            with np.errstate(over="ignore"):
                products = np.multiply.reduceat(values, starts, axis=-1)
            if products.max() < np.inf:
                return groups.sum(np.log(products))
        return super().total_n_log(values)

    @cached_property
    def y_eta(self) -> Array:
        return self.total_y_eta()

    @cached_property
    def group_exp(self) -> Array | None:
        """Each group's `exp`, if its rows all have one η."""
        groups = self.runs.groups
        first = self.eta[..., groups.starts]
        return capped_exp(first) if (groups.spread(first) == self.eta).all() else None


class Shifted(Grouped):
    """Grouped rows with `[..., groups]` intercepts added."""

    def __init__(self, base: Grouped, effects: Array) -> None:
        self.tally, self.runs = base.tally, base.runs
        self._base, self._effects = base, np.minimum(effects, _LARGEST)

    @cached_property
    def eta(self) -> Array:
        return self._base.eta + self.runs.groups.spread(self._effects)

    @cached_property
    def exp(self) -> Array:
        return self._base.exp * self.runs.groups.spread(np.exp(self._effects))

    def shared_exp(self) -> tuple[Array, Spread]:
        if self._base.group_exp is None:
            return super().shared_exp()
        return self._base.group_exp * np.exp(self._effects), self.runs.groups.spread

    def total_y_eta(self) -> Array:
        return self._base.y_eta + self._effects * self.runs.totals.tally.y
