"""What every fitted model offers to the code that makes tables."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice
from partialpool.design.design import Design, Sample
from partialpool.engine.products import Rows
from partialpool.models.whitening import Series
from partialpool.posterior.joint import JointPosterior, Own
from partialpool.posterior.query import Posterior


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How β's covariance depends on the variances, for Satterthwaite's degrees of freedom."""

    slopes: Array  # [d, p, p], with σ following the other parameters where it is profiled
    covariance: Array  # [d, d], of the parameters
    residual_df: float  # infinite where σ is not profiled


@dataclass(frozen=True, eq=False)
class Estimates:
    """The optimum, in the standard basis."""

    x: Array  # the optimiser's parameters
    hessian: Array  # of the deviance in them
    roots: list[Array]  # [q, q] for each factor: a square root of its covariance
    beta: Array
    beta_covariance: Array
    sigma: float | None
    loglik: float
    parameter_count: int
    sensitivity: Sensitivity | None = None
    rho: float | None = None
    sigma_ratios: Array | None = None  # each stratum's residual SD over σ
    dispersion: float | None = None
    quadrature: int | None = None
    notes: tuple[str, ...] = ()

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.loglik

    def bic(self, rows: int) -> float:
        return float(np.log(rows) * self.parameter_count - 2 * self.loglik)


@dataclass(frozen=True, eq=False)
class Fitted(ABC):
    design: Design
    estimates: Estimates
    point: JointPosterior  # the normal posterior at the optimum
    sample: Sample | None = field(metadata={"saved": False})

    @cached_property
    @abstractmethod
    def integrated(self) -> Posterior:
        """The posterior with the variances integrated out."""

    def conditional(self, beta_covariance: Array) -> Posterior:
        """The posterior at the estimated variances."""
        return self.point.with_beta_covariance(beta_covariance)

    @cached_property
    def given_variances(self) -> Posterior:
        return self.conditional(self.point.solution.beta_covariance[0] * self.point.variance[0])

    @cached_property
    def given_all(self) -> Posterior:
        return self.conditional(np.zeros_like(self.estimates.beta_covariance))

    def posterior(self, given: str | None) -> Posterior:
        require_choice("given", given, (None, "variances", "all"))
        if given is None:
            return self.integrated
        return self.given_variances if given == "variances" else self.given_all

    @cached_property
    def modes(self) -> list[Array]:
        """The `[q, G]` effects of each factor."""
        pairs = zip(self.point.solution.effects, self.point.roots, strict=True)
        return [effects[0] * root.any() for effects, root in pairs]

    def mode_covariance(self, factor: int) -> Array:
        return self.point.effects(factor)[1]

    def own(self, factor: int) -> Own:
        return self.point.own(factor)

    def independent_rows(self, sample: Sample) -> Rows:
        """The rows as the likelihood sees them: with independent errors of known relative size."""
        return sample.rows

    @property
    def autocorrelation(self) -> tuple[Series, float] | None:
        """The rows' order in time, and ρ for one step of it."""
        return None

    def precisions(self, sample: Sample) -> Array:
        """Each row's weight, with any that the fit gave it."""
        weights = sample.rows.weights
        return np.ones(sample.rows.columns.shape[2]) if weights is None else weights[0]

    def shares(self, sample: Sample) -> Array:
        """Each row's weight in its group's mean."""
        return self.precisions(sample)

    def robust_weights(self) -> Array:
        raise PartialPoolError("robust_weights needs a fit with robust=True.")

    @property
    def notes(self) -> list[str]:
        return [*self.design.notes, *self.estimates.notes]

    @property
    def unchecked(self) -> list[str]:
        """A note on the checks that need the rows, if there are none."""
        if self.has_rows or self.design.spec.se:
            return []
        last = "unequal_variance, non_normal" if self.design.spec.is_gaussian else "overdispersion"
        return [
            "Without the rows, these checks could not run: outlier (for rows), leverage, "
            f"dependence, {last}."
        ]

    @property
    def has_rows(self) -> bool:
        return self.sample is not None and self.sample.observations.stands_for is None

    def require_sample(self, what: str, real_rows: bool = True) -> Sample:
        if self.sample is None or (real_rows and not self.has_rows):
            raise PartialPoolError(
                f"{what} needs the rows, and a fit from summaries or from a saved file has none. "
                "Fit the rows again."
            )
        return self.sample
