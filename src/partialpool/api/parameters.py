"""A fit's parameters and totals, as lme4 defines them."""

from typing import TYPE_CHECKING, Any

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.fitting.estimates import Method
from partialpool.results import outcomes, population, rows
from partialpool.results.population import Heterogeneity

if TYPE_CHECKING:
    from partialpool.results.design_effect import DesignEffect, RSquared


class Parameters(FitCore):
    @property
    def n_obs(self) -> int:
        """How many rows were used.

        Returns
        -------
        int
            Dropped rows are counted in `notes`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.n_obs
        919
        """
        return self._design.n_obs

    @property
    def n_groups(self) -> dict[str, int]:
        """How many groups each factor has.

        Returns
        -------
        dict
            By the factor's name.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.n_groups
        {'county': 85}
        """
        return population.group_counts(self._design)

    @property
    def loglik(self) -> float:
        """The log-likelihood at its peak, with all its constants.

        Returns
        -------
        float
            The restricted one, for REML.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> round(fit.loglik, 1)
        -871.8
        """
        return self._estimates.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion.

        Returns
        -------
        float
            From `loglik`. To compare REML fits with different fixed terms, use `pp.compare`.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> round(fit.aic, 1)
        1755.6
        """
        return self._estimates.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion.

        Returns
        -------
        float
            From `loglik` and `n_obs`.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> round(fit.bic, 1)
        1774.8
        """
        return self._estimates.bic(self.n_obs)

    @property
    def sigma(self) -> float | None:
        """The SD of rows within a group.

        Returns
        -------
        float or None
            The t's scale under `robust`, and None unless the outcome is Gaussian. It is None too
            for unstructured repeated measures, whose residual SDs are in `variances`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> round(fit.sigma, 2)
        0.8
        """
        if self._design.repeated is not None:
            return None
        return self._estimates.sigma and self._estimates.sigma * self._design.scale

    @property
    def tau(self) -> float:
        """The SD between groups, in a model with one scalar effect. Otherwise see `variances`.

        Returns
        -------
        float
            On the link scale.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> round(fit.tau, 2)
        0.31
        """
        self._design.require_scalar("tau (see `variances`)")
        return float(abs(population.user_root(self._fitted, 0)[0, 0]))

    @property
    def sigma_by(self) -> dict[Any, float] | None:
        """The residual SD of each level of `variance_by`.

        Returns
        -------
        dict or None
            By level, and None without `variance_by`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", "county", variance_by="floor")
        >>> {floor: round(sd, 2) for floor, sd in fit.sigma_by.items()}
        {'0': 0.71, '1': 1.16}
        """
        ratios, strata = self._estimates.sigma_ratios, self._design.strata
        if ratios is None or strata is None or self.sigma is None:
            return None
        return dict(zip(strata.levels.tolist(), (self.sigma * ratios).tolist(), strict=True))

    @property
    def rho(self) -> float | None:
        """The correlation of residuals that are one unit of time apart.

        Returns
        -------
        float or None
            None without `ar1`.

        Examples
        --------
        >>> model = "Reaction ~ Days + (Days | Subject)"
        >>> round(pp.fit(model, "examples/sleepstudy.csv", ar1="Days").rho, 2)
        0.49
        """
        return self._estimates.rho

    @property
    def persistence(self) -> float | None:
        """Under `over`, the correlation of a group's drift at one unit of time: for dates, a day.

        Returns
        -------
        float or None
            None for any other fit.

        Examples
        --------
        >>> data = "examples/fatalities.csv"
        >>> fit = pp.rates(data, "nfatal1820", exposure="pop1820", by="state", over="year")
        >>> 0 < fit.persistence < 1
        True
        """
        return population.of_relation(self._fitted).get("persistence")

    @property
    def spatial_share(self) -> float | None:
        """Under `neighbours`, the share of the groups' variance that follows the map.

        Returns
        -------
        float or None
            From 0 to 1; None for any other fit.

        Examples
        --------
        >>> towns = {"town": [1, 2, 3, 4, 5, 6], "cases": [9, 14, 22, 35, 41, 60]}
        >>> road = [(1, 2), (2, 3), (3, 4), (4, 5), (5, 6)]
        >>> pp.rates(towns, "cases", by="town", neighbours=road).spatial_share
        1.0
        """
        return population.of_relation(self._fitted).get("spatial_share")

    @property
    def dispersion(self) -> float | None:
        """The family's own scale: the negative binomial's θ, the gamma's shape, the precision of a
        beta or a beta-binomial, or the Tweedie's φ.

        Returns
        -------
        float or None
            Infinite where no overdispersion was found, and None if the family has no scale.

        Examples
        --------
        >>> model = "Reaction ~ Days + (Days | Subject)"
        >>> round(pp.fit(model, "examples/sleepstudy.csv", "gamma").dispersion)
        153
        """
        return outcomes.own_value(self._fitted, "dispersion")

    @property
    def power(self) -> float | None:
        """The Tweedie's p, in its variance φμᵖ.

        Returns
        -------
        float or None
            From 1.01 to 1.99, and None for any other family.

        Examples
        --------
        >>> round(pp.amounts("examples/arabidopsis.csv", "fruits", by="popu").power, 1)
        1.6
        """
        return outcomes.own_value(self._fitted, "power")

    @property
    def thresholds(self) -> "Frame | None":
        """An ordinal model's θ, in P(y ≤ k) = F(θₖ − η). They take the intercept's place.

        Returns
        -------
        DataFrame or None
            `between`, `estimate` and `se`, and None for any other family.

        Examples
        --------
        >>> fit = pp.fit("rating ~ temp + (1 | judge)", "examples/wine.csv", "ordinal")
        >>> fit.thresholds["between"].tolist()
        ['1|2', '2|3', '3|4', '4|5']
        """
        table = outcomes.threshold_table(self._fitted)
        return None if table is None else self._frame(table)

    @property
    def zero_inflation(self) -> "Frame | None":
        """The coefficients of the logit of the chance of an extra zero.

        Returns
        -------
        DataFrame or None
            With the columns of `fixed`, and None without `zero_inflated`. A constant chance that is
            estimated at 0 has an intercept of minus infinity.

        Examples
        --------
        >>> fit = pp.rates("examples/arabidopsis.csv", "fruits", by="popu", zero_inflated=True)
        >>> fit.zero_inflation[["term", "estimate"]].round(1)
                term  estimate
        0  Intercept      -1.4
        """
        table = outcomes.zero_table(self._fitted)
        return None if table is None else self._frame(table)

    @property
    def method(self) -> Method:
        """How the model was fitted. The choice rests on the data alone.

        Returns
        -------
        Method
            With `integrator`, `solver`, `budget` and `points`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.method.integrator, fit.method.solver
        ('closed_form', 'exact')
        """
        return self._fitted.method

    @property
    def vcov(self) -> Array:
        """The covariance of the fixed effects.

        Returns
        -------
        ndarray
            Square, in the order of `fixed`.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.vcov.round(1).tolist()
        [[46.6, -1.5], [-1.5, 2.4]]
        """
        mapping = self._design.coefficient_map[self._fitted.family.shown]
        return mapping @ self._estimates.beta_covariance @ mapping.T

    @property
    def notes(self) -> list[str]:
        """What was dropped or assumed.

        Returns
        -------
        list of str
            One sentence or more for each.

        Examples
        --------
        >>> rows = {"y": [1, 2, 6, 8, None], "g": ["a", "a", "b", "b", "b"]}
        >>> pp.means(rows, "y", by="g").notes
        ['Dropped 1 row of 5 with missing values (y: 1).']
        """
        return [*self._fitted.notes, *([] if self._can_read_rows else self._fitted.unchecked)]

    @property
    @long_running
    def fitted(self) -> Array:
        """What the model expects of each row that was used.

        Returns
        -------
        ndarray
            In the rows' order. A binomial's is a proportion.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.fitted[:2].round(1).tolist()
        [253.7, 273.3]
        """
        return rows.fitted_values(self._with_rows, self._with_rows.require_sample("fitted"))

    @property
    @long_running
    def residuals(self) -> Array:
        """What the model leaves of each row that was used.

        Returns
        -------
        ndarray
            In the rows' order. Unless the outcome is Gaussian they are deviance residuals, or
            quantile residuals for ordinal, beta, beta-binomial and zero-inflated models.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.residuals[:2].round(1).tolist()
        [-4.1, -14.6]
        """
        return rows.residuals(self._with_rows, self._with_rows.require_sample("residuals"))

    @property
    def robust_weights(self) -> Array:
        """The weight that a fit with `robust` gave each row.

        Returns
        -------
        ndarray
            Near 1 for most rows, and near 0 for an outlier.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county", robust=True)
        >>> float(fit.robust_weights.min().round(1))
        0.1
        """
        return self._fitted.integrator.robust_weights(self._fitted)

    # The population.

    @property
    def fixed(self) -> Frame:
        """The population's coefficients, on the link scale.

        Returns
        -------
        DataFrame
            `term`, `estimate`, `se`, `df`, `p`, `lower` and `upper`.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.fixed[["term", "estimate", "df"]].round(1)
                term  estimate    df
        0  Intercept     251.4  17.0
        1       Days      10.5  17.0
        """
        return self._frame(population.fixed_table(self._fitted))

    @property
    def variances(self) -> Frame:
        """How much each random term differs between groups.

        Returns
        -------
        DataFrame
            `factor`, `term` and `sd`.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.variances.round(1)
            factor       term    sd
        0  Subject  Intercept  24.7
        1  Subject       Days   5.9
        """
        return self._frame(population.variance_table(self._fitted))

    @property
    def correlations(self) -> Frame:
        """The correlations between each factor's random terms.

        Returns
        -------
        DataFrame
            `factor`, `term`, `term2` and `corr`, which is missing where a term does not vary.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.correlations.round(2)
            factor       term term2  corr
        0  Subject  Intercept  Days  0.07
        """
        return self._frame(population.correlation_table(self._fitted))

    @property
    def heterogeneity(self) -> Heterogeneity:
        """How far the groups differ beyond their noise, as a meta-analysis reports it.

        Returns
        -------
        Heterogeneity
            Cochran's `q` with its `df` and `p`, `i2` as a fraction, `tau_lower` and `tau_upper`.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> round(fit.heterogeneity.i2, 2)
        0.92
        """
        return population.heterogeneity(self._fitted)

    @long_running
    def design_effect(self) -> "DesignEffect":
        """How much less the rows say about an overall figure than independent ones would.

        Returns
        -------
        DesignEffect
            Its `value`, the `effective_n`, and each factor's `icc`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> round(fit.design_effect().effective_n)
        142
        """
        from partialpool.results.design_effect import design_effect

        self._design.spec.require_outcomes("design_effect()")
        self._design.spec.require_likelihood("design_effect()")
        self._design.require_independent("design_effect()")
        return self._results.get("design_effect") or design_effect(self._fitted)

    @long_running
    def r_squared(self) -> "RSquared":
        """The share of the variance that the model explains (Nakagawa and Schielzeth).

        Returns
        -------
        RSquared
            `marginal` is by the fixed effects, and `conditional` by the groups too.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> round(fit.r_squared().conditional, 2)
        0.8
        """
        from partialpool.results.design_effect import r_squared

        self._design.spec.require_outcomes("r_squared()")
        self._design.spec.require_likelihood("r_squared()")
        self._design.require_independent("r_squared()")
        return self._results.get("r_squared") or r_squared(self._fitted)
