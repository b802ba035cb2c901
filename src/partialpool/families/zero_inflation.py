"""Counts with extra zeros, whose chance π has the logit ζ = wᵀγ. The mean is (1 − π)·exp(η).

With ℓ the counts' own log-likelihood, a zero has log(π + (1 − π)·exp ℓ). Its derivatives in η
follow from r = logistic(ℓ − ζ), the chance that it came from the counts. They are not log-concave.

The first of the columns w is 1, and the rest are centred and orthonormal. So γ₀ is the logit for
the average row, which stands in wherever the family is not given the rows' own columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.families import family_named
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOG, LOGIT
from partialpool.families.parameters import FamilyParameter, Reported
from partialpool.families.tally import Predicted, Tally

_LEAST_ODDS = 1e-10
_UNBOUNDED = -np.inf, np.inf


def _logit(free: Array) -> Array:
    """For a constant chance, so that no extra zeros is an ordinary point."""
    return np.log(np.sinh(free) ** 2 + _LEAST_ODDS)


def _free(logit: Array) -> Array:
    return np.arcsinh(np.sqrt(np.maximum(np.exp(logit) - _LEAST_ODDS, 0)))


def _same(values: Array) -> Array:
    return values


class _Zeros:
    """The counts' derivatives for all the rows, and the zeros' own for a frequency of one."""

    def __init__(self, family: "ZeroInflated", rows: Predicted, highest: int) -> None:
        tally = rows.tally
        assert tally.detail is not None
        self.all = family.counts.derivatives(rows.one_by_one(), range(highest + 1))
        self.index = np.flatnonzero((tally.y == 0) & (tally.size > 0))
        self.frequency = tally.size[self.index]
        self.own = [values.take(self.index, axis=-1) / self.frequency for values in self.all]
        self.columns = tally.detail[1:]
        self.logits = family.logits(self.columns)
        self.logit = family.logits(self.columns.take(self.index, axis=-1))
        self.counted = LOGIT.mean(self.own[0] - self.logit)
        self.doubt = self.counted * (1 - self.counted)

    def derivative(self, order: int) -> Array:
        own, counted, doubt = self.own, self.counted, self.doubt
        if order == 0:
            return np.logaddexp(own[0], self.logit)
        if order == 1:
            return counted * own[1]
        if order == 2:
            return counted * own[2] + doubt * own[1] * own[1]
        return counted * own[3] + doubt * own[1] * 3 * own[2] + self._skew * own[1] * own[1]

    def along_logit(self, order: int) -> Array:
        own, doubt = self.own, self.doubt
        if order == 0:
            return 1 - self.counted
        return -doubt * own[1] if order == 1 else -doubt * own[2] - self._skew * own[1]

    @property
    def _skew(self) -> Array:
        return self.doubt * (1 - 2 * self.counted) * self.own[1]


@frozen
class ZeroInflated(Family):
    quantity = "rate"
    links = (LOG,)
    settings = "terms", "basis"
    is_discrete = has_extra_zeros = True
    is_log_concave = False

    terms: Sequence[str] = ("Intercept",)
    basis: Array = field(default_factory=lambda: np.ones((1, 1)))  # carries γ to the user's
    covariates: Array | None = None  # [terms, rows]

    @cached_property
    def counts(self) -> Family:
        counts = family_named(str(self.without_zeros))
        return counts.with_values(self.values) if self.values else counts

    @cached_property
    def _coefficients(self) -> tuple[FamilyParameter, ...]:
        natural, free = (_logit, _free) if len(self.terms) == 1 else (_same, _same)
        names = (f"extra zeros {j}" for j in range(len(self.terms)))
        return tuple(FamilyParameter(name, "", natural, free, _UNBOUNDED) for name in names)

    @property
    def parameters(self) -> tuple[FamilyParameter, ...]:
        return *self.counts.parameters, *self._coefficients

    @cached_property
    def _gamma(self) -> Array:
        return self.stacked_values(self._coefficients)

    @property
    def zero_terms(self) -> Sequence[str]:
        return self.terms

    @property
    def zero_coefficients(self) -> Array:
        return self._gamma @ self.basis.T

    def reported(self, coefficients: Array) -> list[Reported]:
        if len(self.terms) == 1:
            own = [Reported("extra_zeros", LOGIT.mean(self._gamma[..., 0]), (0, 1))]
        else:
            pairs = zip(self.terms, self.zero_coefficients.T, strict=True)
            own = [Reported(f"zero:{term}", values) for term, values in pairs]
        return self.counts.reported(coefficients) + own

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        expected = np.mean(np.exp(-size * mean))
        chance = np.clip((np.mean(y == 0) - expected) / (1 - expected), 0.1, 0.9)
        zeros = {own.name: 0.0 for own in self._coefficients}
        zeros[self._coefficients[0].name] = float(LOGIT.predictor(chance))
        return self.counts.starting_values(y, mean, size) | zeros

    def for_rows(self, covariates: Array | None) -> Self:
        return replace(self, covariates=covariates)

    def logits(self, standard: Array) -> Array:
        """From the `[terms − 1, rows]` standard columns after the first."""
        first = self._gamma[..., :1] if self._gamma.ndim > 1 else self._gamma[0]
        return first + self._gamma[..., 1:] @ standard if len(standard) else first

    def _standard(self, rows: int) -> Array:
        if self.covariates is None:
            return np.zeros((len(self.terms) - 1, rows))
        return self.basis[:, 1:].T @ self.covariates

    @cached_property
    def counted_share(self) -> Array:
        standard = np.zeros((0, 0)) if self.covariates is None else self._standard(0)
        return np.maximum(LOGIT.mean(-self.logits(standard)), 1e-100)

    def read(self, response: OutcomeReader) -> Outcome:
        return response.events()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        """The size counts rows, and any exposure is part of η. Zeros merge only with zeros."""
        rows = np.sign(size)
        totals = self.counts.tallied(y, rows, None, frequency).totals
        detail = np.vstack([y == 0, self._standard(len(y))])
        exposure = np.log(np.where(size > 0, size, 1))
        return Tallied(
            Tally(y, rows, detail), exposure + (0.0 if offset is None else offset), totals
        )

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        zeros = _Zeros(self, rows, orders[-1])
        found = [zeros.all[order] for order in orders]
        for order, values in zip(orders, found, strict=True):
            values[..., zeros.index] = zeros.frequency * zeros.derivative(order)
        if 0 in orders:
            found[0] -= rows.tally.size * np.logaddexp(0, zeros.logits)
        return rows.totalled(found, orders)

    def along_own(self, rows: Predicted, weights: Mapping[int, Array | float]) -> Array:
        zeros, shape = _Zeros(self, rows, max(weights)), rows.eta.shape
        by_row = -rows.tally.size * LOGIT.mean(zeros.logits) * weights.get(0, 0.0) + np.zeros(shape)
        by_row[..., zeros.index] += zeros.frequency * sum(
            np.broadcast_to(weight, shape).take(zeros.index, axis=-1) * zeros.along_logit(order)
            for order, weight in weights.items()
        )
        first = by_row.sum(axis=-1)
        if len(self.terms) == 1:
            first = first * np.sinh(2 * self.coordinates[:, -1]) * np.exp(-self._gamma[:, 0])
        of_counts = self.differenced(
            lambda family: family.weighted(rows, weights), len(self.counts.parameters)
        )
        return np.column_stack([of_counts, first, by_row @ zeros.columns.T])

    def constant(self, totals: Array) -> Array | float:
        return self.counts.constant(totals)

    @property
    def additive(self) -> Family:
        return self.counts.additive

    def mean(self, eta: Array) -> Array:
        return self.counted_share * self.link.mean(eta)

    def slope(self, eta: Array) -> Array:
        return self.mean(eta)

    def predictor(self, mean: Array) -> Array:
        return self.link.predictor(mean / self.counted_share)

    def variance(self, mean: Array, size: Array) -> Array:
        share = self.counted_share
        within = share * self.counts.variance(mean / share, size)
        return within + (size * mean) ** 2 * (1 - share) / share

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        share = self.counted_share
        return 1 - share + share * self.counts.cdf(y, mean / share, size)

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        counts = self.counts.sample(mean / self.counted_share, size, rng)
        return counts * (rng.random(counts.shape) < self.counted_share)

    def latent_variance(self, typical: float) -> Array:
        return np.log1p(self.variance(np.asarray(typical), np.ones(())) / typical**2)
