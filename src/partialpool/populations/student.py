"""Effects with heavy tails: Student's t with 4 degrees of freedom.

A t is a normal whose precision λ is Gamma(ν/2, ν/2). The trapezoid rule in log λ makes that a
finite mixture.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.populations.population import Components, Population

T_DF = 4


def _components() -> Components:
    precisions = np.exp(np.arange(-24, 2.5, 0.85))
    logs = T_DF / 2 * (np.log(precisions) - precisions)
    return Components(precisions, logs - np.log(np.exp(logs).sum()))


class Student(Population):
    name, variance, information = "student", T_DF / (T_DF - 2), (T_DF + 1) / (T_DF + 3)
    components = _components()

    def log_density(self, u: Array) -> Array:
        return -(T_DF + 1) / 2 * np.log1p(u**2 / T_DF)

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_t(T_DF, shape)


POPULATION = Student()
