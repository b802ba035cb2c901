"""Normal effects."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.populations.population import Components, Population


class Normal(Population):
    name, variance, information = "normal", 1.0, 1.0
    components = Components(np.ones(1), np.zeros(1))

    def log_density(self, u: Array) -> Array:
        return -(u**2) / 2

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(shape)


POPULATION = Normal()
