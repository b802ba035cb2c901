"""Counts with mean μ and variance μ + μ²/θ.

In the likelihood the size counts rows, and any exposure is part of η.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOG
from partialpool.families.parameters import overdispersion
from partialpool.families.poisson import Poisson
from partialpool.families.special import log_factorial, log_rising
from partialpool.families.tally import Predicted, Tally


class NegativeBinomial(Family):
    name, label, quantity = "negative_binomial", "negative binomial", "rate"
    links = (LOG,)
    is_discrete = True
    parameters = (overdispersion("θ"),)
    zero_inflated = "zero_inflated_negative_binomial"

    @property
    def theta(self) -> Array | float:
        return self.values["dispersion"]

    @property
    def additive(self) -> Family:
        return Poisson(self.link)

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        return {"dispersion": 3.7}

    def read(self, response: OutcomeReader) -> Outcome:
        return response.events()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        """The totals are each count that occurs, and how often."""
        counts, which = np.unique(y, return_inverse=True)
        return Tallied(
            Tally(y, np.sign(size)),
            np.log(np.where(size > 0, size, 1)) + (0.0 if offset is None else offset),
            np.array([counts, np.bincount(which, frequency)]),
        )

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        y, ratio = rows.tally.y, rows.exp / self.theta
        trials, found = y + rows.tally.size * self.theta, []
        if 0 in orders:
            found.append(rows.total_y_eta() - rows.total(trials * np.log1p(ratio)))
        expected = trials * (ratio / (1 + ratio)) if orders[-1] else trials
        if 1 in orders:
            found.append(y - expected)
        if 2 in orders:
            found.append(-expected / (1 + ratio))
        if 3 in orders:
            found.append(expected / (1 + ratio) * (ratio - 1) / (1 + ratio))
        return found

    def constant(self, totals: Array) -> Array:
        y, frequency = totals
        return (log_rising(y, self.theta) - log_factorial(y)) @ frequency

    def variance(self, mean: Array, size: Array) -> Array:
        return size * mean * (1 + size * mean / self.theta)

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import betainc

        return betainc(self.theta, y + 1, self.theta / (self.theta + size * mean))

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(size * rng.gamma(self.theta, mean / self.theta), 1e15))

    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import rel_entr

        expected = np.maximum(size * mean, 1e-300)
        return 2 * (rel_entr(y, expected) - rel_entr(y + self.theta, expected + self.theta))

    def latent_variance(self, typical: float) -> Array:
        return np.log1p(1 / typical + 1 / self.theta)


FAMILY = NegativeBinomial
