"""Positive amounts. One from an exposure n has mean nμ and variance nμ²/k, where k is the shape.

log p(y) = −k·(nη + y·exp(−η)) + kn·log(ky) − log Γ(kn) − log y
"""

from collections.abc import Mapping

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.exponential import OneExponential
from partialpool.families.family import Collapsed, Outcome, OutcomeReader, Tallied
from partialpool.families.parameters import FamilyParameter
from partialpool.families.tally import Grouped, Predicted, Tally


class Gamma(OneExponential):
    name, label = "gamma", "gamma"
    parameters = (FamilyParameter("dispersion", "shape", np.exp, np.log),)
    lacking = "amounts above 0", "finite amounts"
    sign = -1

    @property
    def shape(self) -> Array | float:
        return self.values["dispersion"]

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        return {"dispersion": float(1 / np.clip(self._misfit(y, mean, size).mean(), 1e-12, 20))}

    def read(self, response: OutcomeReader) -> Outcome:
        outcome = response.amounts()
        rule = 'a gamma outcome must be above 0. For amounts with zeros, use family="tweedie"'
        response.refuse(outcome.y == 0, outcome.y, rule)
        return outcome

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        """The totals are for each exposure: its rows, Σ log y, and that less the offsets."""
        logs = frequency * np.log(np.where(size > 0, y, 1))
        lines = frequency, logs, logs if offset is None else logs - frequency * offset
        if size.min() == size.max():
            totals = [size[:1], *(line.sum(keepdims=True) for line in lines)]
        else:
            sizes, which = np.unique(size, return_inverse=True)
            totals = [sizes, *(np.bincount(which, line) for line in lines)]
        tally = Tally(y if offset is None else y * np.exp(-offset), size)
        return Tallied(tally, 0.0, np.array(totals))

    def coefficients(self, tally: Tally) -> tuple[Array, Array]:
        return tally.size, tally.y

    def along_own(self, rows: Predicted, weights: Mapping[int, Array | float]) -> Array:
        """All that depends on η is proportional to the shape."""
        return self.weighted(rows, weights)[:, None]

    def collapsed(self, rows: Grouped) -> Collapsed:
        one = super().collapsed(rows)
        return one._replace(rest_along_own=one.rest.sum(axis=-1, keepdims=True))

    def constant(self, totals: Array) -> Array:
        from scipy.special import gammaln

        sizes, rows, logs, logs_less_offsets = totals
        shapes = self.shape * sizes
        each = shapes * (rows * np.log(self.shape) + logs_less_offsets) - rows * gammaln(
            np.where(sizes > 0, shapes, 1)
        )
        return (each - logs).sum(axis=-1)

    def variance(self, mean: Array, size: Array) -> Array:
        return size * mean**2 / self.shape

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import gammainc

        return gammainc(self.shape * size, self.shape * y / mean)

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(self.shape * size, mean / self.shape), 1e-300)

    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        return self.shape * self._misfit(y, mean, size)

    @staticmethod
    def _misfit(y: Array, mean: Array, size: Array) -> Array:
        """The deviance for a shape of 1, whose mean is about 1/k."""
        ratio = np.where(size > 0, y / np.maximum(size * mean, 1e-300), 1)
        return 2 * size * (ratio - 1 - np.log(ratio))

    def latent_variance(self, typical: float) -> Array:
        from scipy.special import polygamma

        return polygamma(1, self.shape)


FAMILY = Gamma
