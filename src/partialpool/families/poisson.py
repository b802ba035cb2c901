"""Counts of events in an exposure n, with mean and variance n·exp(η)."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.exponential import OneExponential
from partialpool.families.family import Outcome, OutcomeReader, Tallied
from partialpool.families.special import log_factorial
from partialpool.families.tally import Tally


class Poisson(OneExponential):
    name, label, quantity = "poisson", "Poisson", "rate"
    is_discrete = adds_exposures = True
    overdispersed = "negative_binomial"
    zero_inflated = "zero_inflated_poisson"
    sign = 1

    def read(self, response: OutcomeReader) -> Outcome:
        return response.events()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        """An offset goes into the size, so that rows which differ only in it can merge."""
        size = size if offset is None else size * np.exp(offset)
        logs = 0.0 if (size == 1).all() else np.log(np.maximum(size, 1e-300))
        constants = y * logs - log_factorial(y)
        return Tallied(Tally(y, size), 0.0, np.array([constants @ frequency]))

    def coefficients(self, tally: Tally) -> tuple[Array, Array]:
        return tally.y, tally.size

    def variance(self, mean: Array, size: Array) -> Array:
        return size * mean

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import gammaincc

        return gammaincc(y + 1, size * mean)

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(size * mean, 1e15))

    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import kl_div

        return 2 * kl_div(y, np.maximum(size * mean, 1e-300))

    def latent_variance(self, typical: float) -> float:
        return float(np.log1p(1 / typical))

    def dealt(
        self, y: Array, size: Array, folds: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        even = np.full(folds, 1 / folds)
        return rng.multinomial(y.astype(np.int64), even).T, np.outer(even, size)


FAMILY = Poisson
