"""Normal outcomes: y = η + e.

The effects integrate out in closed form, and that integrator owns σ and the residuals' structure.
The formulas here are for σ = 1, with a row's precision as its size.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import IDENTITY
from partialpool.families.tally import Predicted, Tally


class Gaussian(Family):
    name, label, links, is_linear = "gaussian", "Gaussian", (IDENTITY,), True

    def read(self, response: OutcomeReader) -> Outcome:
        return response.numbers()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        constant = -(y**2 / size + np.log(2 * np.pi * size)) @ frequency / 2
        return Tallied(Tally(y, size), 0.0 if offset is None else offset, np.array([constant]))

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        y, n, eta = rows.tally.y, rows.tally.size, rows.eta
        each = [eta * (y - n * eta / 2), y - n * eta, 0 * eta - n, 0 * eta]
        return rows.totalled([each[order] for order in orders], orders)

    def variance(self, mean: Array, size: Array) -> Array:
        return size * np.ones_like(mean)

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import ndtr

        return ndtr((y - size * mean) / np.sqrt(size))

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        return rng.normal(size * mean, np.sqrt(size))

    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        return (y - size * mean) ** 2 / size

    def latent_variance(self, typical: float) -> float:
        return 1.0


FAMILY = Gaussian
