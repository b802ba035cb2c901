"""Successes out of trials."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import CLOGLOG, LOGIT, PROBIT, ChanceLink
from partialpool.families.special import log_factorial
from partialpool.families.tally import Predicted, Tally


@frozen
class Binomial(Family):
    name, label, quantity = "binomial", "binomial", "proportion"
    links = LOGIT, PROBIT, CLOGLOG
    is_discrete = has_trials = True
    overdispersed = "beta_binomial"

    link: ChanceLink

    def read(self, response: OutcomeReader) -> Outcome:
        return response.successes()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        totals = np.zeros(1)
        if size.max(initial=0) > 1:
            totals += (log_factorial(size) - log_factorial(y) - log_factorial(size - y)) @ frequency
        return Tallied(Tally(y, size), 0.0 if offset is None else offset, totals)

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        return self.link.binomial(rows, orders)

    def variance(self, mean: Array, size: Array) -> Array:
        return size * mean * (1 - mean)

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import betainc

        return np.where(y >= size, 1.0, betainc(np.maximum(size - y, 1), y + 1, 1 - mean))

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(size.astype(np.int64), mean)

    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import rel_entr

        successes, failures = (np.maximum(size * p, 1e-300) for p in (mean, 1 - mean))
        return 2 * (rel_entr(y, successes) + rel_entr(size - y, failures))

    def latent_variance(self, typical: float) -> float:
        return self.link.latent_variance

    def dealt(
        self, y: Array, size: Array, folds: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        even = np.full(folds, 1 / folds)
        successes, failures = (rng.multinomial(k.astype(np.int64), even).T for k in (y, size - y))
        return successes, successes + failures


FAMILY = Binomial
