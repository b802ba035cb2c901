"""The optimum of a fit, and the method by which it was found."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.values import Values


@dataclass(frozen=True)
class Method:
    """How a model was fitted. The choice rests on the data alone.

    Attributes
    ----------
    integrator
        How the groups' effects were integrated out: "closed_form" for a normal outcome, for
        example, and for others "quadrature", "product_quadrature", "propagation" or "laplace".
    solver
        "exact", or "iterative" for very many crossed effects.
    budget
        The nodes that the posterior can afford over the variances. It takes more where accuracy
        needs them.
    points
        The quadrature's most points for one effect, where 1 is Laplace's method. It is None
        without quadrature.
    """

    integrator: str
    solver: Literal["exact", "iterative"]
    budget: float
    points: int | None


@frozen
class Sensitivity:
    """How β's covariance depends on the variances, for Satterthwaite's degrees of freedom."""

    slopes: Array  # [d, p, p], with σ following the other parameters where it is profiled
    covariance: Array  # [d, d], of the parameters
    residual_df: float  # infinite where σ is not profiled


@frozen(kw_only=True)
class Estimates(Values):
    x: Array  # the search's coordinates
    hessian: Array  # of the deviance in them
    beta_covariance: Array
    loglik: float
    parameter_count: int
    sensitivity: Sensitivity | None = None
    beta_slopes: Array | None = None  # [x, p]: how β follows x, where it is no part of x
    notes: tuple[str, ...] = ()

    def scalar(self, name: str) -> float | None:
        return float(self.scalars[name]) if name in self.scalars else None

    @property
    def numbers(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.scalars.items()}

    @property
    def sigma(self) -> float | None:
        return self.scalar("sigma")

    @property
    def rho(self) -> float | None:
        return self.scalar("rho")

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.loglik

    def bic(self, rows: int) -> float:
        return float(np.log(rows) * self.parameter_count - 2 * self.loglik)
