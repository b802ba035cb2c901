"""A fit's parameters and totals, as lme4 defines them."""

from typing import TYPE_CHECKING, Any

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.fitting.estimates import Method
from partialpool.results import population, rows
from partialpool.results.population import Heterogeneity

if TYPE_CHECKING:
    from partialpool.results.design_effect import DesignEffect, RSquared


class Parameters(FitCore):
    @property
    def n_obs(self) -> int:
        return self._design.n_obs

    @property
    def n_groups(self) -> dict[str, int]:
        return {factor.name: factor.size for factor in self._design.factors}

    @property
    def loglik(self) -> float:
        """The restricted one, for REML."""
        return self._estimates.loglik

    @property
    def aic(self) -> float:
        return self._estimates.aic

    @property
    def bic(self) -> float:
        return self._estimates.bic(self.n_obs)

    @property
    def sigma(self) -> float | None:
        """The residual SD; the t's scale for `robust`; None for counts."""
        return self._estimates.sigma and self._estimates.sigma * self._design.scale

    @property
    def tau(self) -> float:
        """The SD between groups. It needs one scalar effect: otherwise see `variances`."""
        self._design.require_scalar("tau (see `variances`)")
        return float(abs(population.user_root(self._fitted, 0)[0, 0]))

    @property
    def sigma_by(self) -> dict[Any, float] | None:
        """The residual SD of each level of `variance_by`."""
        ratios, strata = self._estimates.sigma_ratios, self._design.strata
        if ratios is None or strata is None or self.sigma is None:
            return None
        return dict(zip(strata.levels.tolist(), (self.sigma * ratios).tolist(), strict=True))

    @property
    def rho(self) -> float | None:
        """The correlation of residuals one unit of time apart, under `ar1`."""
        return self._estimates.rho

    @property
    def dispersion(self) -> float | None:
        """The negative binomial's θ, or the gamma's shape."""
        return self._estimates.scalar("dispersion")

    @property
    def method(self) -> Method:
        """How the model was fitted."""
        return self._fitted.method

    @property
    def vcov(self) -> Array:
        """The fixed effects' covariance, in the order of `fixed`."""
        mapping = self._design.coefficient_map
        return mapping @ self._estimates.beta_covariance @ mapping.T

    @property
    def notes(self) -> list[str]:
        """What was dropped or assumed."""
        return [*self._fitted.notes, *([] if self._can_read_rows else self._fitted.unchecked)]

    @property
    @long_running
    def fitted(self) -> Array:
        """For each row that was used, in order."""
        return rows.fitted_values(self._with_rows, self._with_rows.require_sample("fitted"))

    @property
    @long_running
    def residuals(self) -> Array:
        return rows.residuals(self._with_rows, self._with_rows.require_sample("residuals"))

    @property
    def robust_weights(self) -> Array:
        """Under `robust`: each row's weight, near 1 for most and near 0 for an outlier."""
        return self._fitted.integrator.robust_weights(self._fitted)

    # The population.

    @property
    def fixed(self) -> Frame:
        return self._frame(population.fixed_table(self._fitted))

    @property
    def variances(self) -> Frame:
        return self._frame(population.variance_table(self._fitted))

    @property
    def correlations(self) -> Frame:
        return self._frame(population.correlation_table(self._fitted))

    @property
    def heterogeneity(self) -> Heterogeneity:
        return population.heterogeneity(self._fitted)

    @long_running
    def design_effect(self) -> "DesignEffect":
        """How much less the rows say about an overall figure than independent ones would."""
        from partialpool.results.design_effect import design_effect

        return self._results.get("design_effect") or design_effect(self._fitted)

    @long_running
    def r_squared(self) -> "RSquared":
        from partialpool.results.design_effect import r_squared

        return self._results.get("r_squared") or r_squared(self._fitted)
