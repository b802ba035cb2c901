"""`Fit`: a thin front. Each method calls a function that lives with its subject.

Those that few users need are imported when they are first called, to keep start-up short.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice, require_number
from partialpool.data.request import Role
from partialpool.data.source import Source, source_of
from partialpool.data.table import Table
from partialpool.design.observations import observe
from partialpool.design.queries import At
from partialpool.models.fitted import Fitted
from partialpool.models.fitting import fit_model, prepare
from partialpool.results import decisions, groups, population, predict, rows
from partialpool.results.population import Heterogeneity
from partialpool.sums.summary import Summary

if TYPE_CHECKING:
    from partialpool.present.overview import Overview
    from partialpool.present.plots import Plots
    from partialpool.results.design_effect import DesignEffect, RSquared
    from partialpool.results.verify import Verification

Frame = Any  # a Polars frame for Polars input, and otherwise a pandas one
Path = str | os.PathLike[str]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _long(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a method that may run long enough to show its progress."""

    @wraps(method)
    def wrapped(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with work.working(f"Computing {method.__name__.strip('_')}"):
            return method(*arguments, **options)

    return wrapped


class Fit:
    """A fitted model. `print(fit)` describes it, and `fit.groups()` is the main table."""

    def __init__(
        self,
        fitted: Fitted,
        library: str,
        source: Source | None = None,
        results: dict[str, Any] | None = None,
    ) -> None:
        self._fitted = fitted
        self._design = fitted.design
        self._estimates = fitted.estimates
        self._library, self._source = library, source
        self._inputs = [os.path.abspath(path) for path in source.paths()] if source else []
        self._results = results or {}  # those of a saved fit that were computed from its rows

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps the model's own columns, and not the rest of the user's table."""
        return {
            name: None if name == "_source" else v
            for name, v in vars(self).items()
            if name != "plot"
        }

    def _frame(self, table: Table) -> Frame:
        return table.frame(self._library)

    @property
    def _can_read_rows(self) -> bool:
        return self._source is not None and not self._fitted.has_rows and not self._design.spec.n

    @cached_property
    def _with_rows(self) -> Fitted:
        """The same fit with its rows, which are read again if they were only summed."""
        if self._source is None or not self._can_read_rows:
            return self._fitted
        spec = self._design.spec
        fitted = fit_model(*prepare(spec, observe(spec, self._source.load(spec.requests()))))
        if fitted.design.n_obs != self.n_obs or not np.allclose(
            fitted.design.fingerprint[0],
            self._design.fingerprint[0],
            1e-9,
            1e-7 * self._design.scale,
        ):
            raise PartialPoolError("The data has changed since it was fitted. Fit it again.")
        return fitted

    # Numbers, as lme4 defines them.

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
        """The negative binomial's θ."""
        return self._estimates.dispersion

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
    @_long
    def fitted(self) -> Array:
        """For each row that was used, in order."""
        return rows.fitted_values(self._with_rows, self._with_rows.require_sample("fitted"))

    @property
    @_long
    def residuals(self) -> Array:
        return rows.residuals(self._with_rows, self._with_rows.require_sample("residuals"))

    @property
    def robust_weights(self) -> Array:
        """Under `robust`: each row's weight, near 1 for most and near 0 for an outlier."""
        return self._fitted.robust_weights()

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

    @_long
    def design_effect(self) -> "DesignEffect":
        """How much less the rows say about an overall figure than independent ones would."""
        from partialpool.results.design_effect import design_effect

        return self._results.get("design_effect") or design_effect(self._fitted)

    @_long
    def r_squared(self) -> "RSquared":
        from partialpool.results.design_effect import r_squared

        return self._results.get("r_squared") or r_squared(self._fitted)

    # The groups.

    @_long
    def groups(
        self,
        factor: str | None = None,
        term: str | None = None,
        *,
        level: float = 0.95,
        given: str | None = None,
        at: At = None,
    ) -> Frame:
        """One row for each group: its own value, how much it borrowed, and its pooled value."""
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(groups.group_table(self._fitted, quantity, level, given))

    @_long
    def effects(self, factor: str | None = None) -> Frame:
        """Each group's deviation from the population, as lme4's `ranef`."""
        return self._frame(population.effect_table(self._fitted, self._design.factor_index(factor)))

    @_long
    def predict(
        self, new: Any, interval: str = "mean", *, level: float = 0.95, given: str | None = None
    ) -> Frame:
        """One row for each row of `new`. A new group gets the population and its spread."""
        return self._frame(predict.predict(self._fitted, source_of(new), interval, level, given)[0])

    @_long
    def explain(
        self, group: object, factor: str | None = None, term: str | None = None, *, at: At = None
    ) -> str:
        """How much a group borrowed, from whom and why, and what would change that."""
        from partialpool.results.explain import explain

        return explain(self._fitted, groups.quantity_of(self._fitted, factor, term, at), group)

    @_long
    def draws(
        self,
        n: int = 4000,
        seed: int = 0,
        *,
        factor: str | None = None,
        term: str | None = None,
        given: str | None = None,
        at: At = None,
    ) -> Array:
        """Joint posterior draws, n × groups, in the order of `groups()`."""
        return decisions.draws(
            self._fitted, groups.quantity_of(self._fitted, factor, term, at), n, seed, given
        )

    @_long
    def ranks(
        self,
        top: int | None = None,
        *,
        factor: str | None = None,
        term: str | None = None,
        level: float = 0.95,
        seed: int = 0,
        given: str | None = None,
        at: At = None,
    ) -> Frame:
        """Expected ranks, where 1 is the largest, and the chance of being in the `top` few."""
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(decisions.ranks(self._fitted, quantity, top, level, seed, given))

    @_long
    def contrast(
        self,
        a: object,
        b: object,
        *,
        factor: str | None = None,
        term: str | None = None,
        level: float = 0.95,
        seed: int = 0,
        given: str | None = None,
        at: At = None,
    ) -> Frame:
        """Group `a` less group `b`, with its interval and the chance that it is positive."""
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(decisions.contrast(self._fitted, quantity, a, b, level, seed, given))

    @_long
    def exceeds(
        self,
        threshold: float,
        *,
        factor: str | None = None,
        term: str | None = None,
        given: str | None = None,
        at: At = None,
    ) -> Frame:
        """Each group's chance of lying above the threshold.

        Flag those whose `fdr` is under your rate.
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(decisions.exceeds(self._fitted, quantity, threshold, given))

    # Checks.

    @_long
    def verify(self, factor: str | None = None, term: str | None = None) -> "Verification":
        """The table with `given="all"` again, by direct integration of the rows' likelihood."""
        from partialpool.results.verify import Verification, verify

        difference, table = verify(
            self._fitted, groups.quantity_of(self._fitted, factor, term, None)
        )
        return Verification(difference, self._frame(table))

    @_long
    def check(self, time: Any = None) -> Frame:
        """One row for each finding.

        `time` orders the rows: a column's name, or one value for each row.
        """
        from partialpool.checks.run import findings_table, run_checks, times_of

        fitted = self._with_rows
        name, values = (time, self._column(time)) if isinstance(time, str) else (None, time)
        order = None if time is None else times_of(fitted, values)
        return self._frame(findings_table(self._design.spec, run_checks(fitted, order, name)))

    def _column(self, name: str) -> Array:
        if self._source is None:
            raise PartialPoolError(f"The fit no longer has its data, so it cannot read {name!r}.")
        return np.asarray(self._source.load([(name, Role.NUMBER)]).columns[name, Role.NUMBER])

    @_long
    def leverage(self, factor: str | None = None, term: str | None = None) -> Frame:
        """How much of each group's slope rests on one point, and the slope without that point."""
        from partialpool.checks.leverage import leverage_table

        index = self._design.factor_index(factor)
        which = None if term is None else self._design.term_index(index, term)
        return self._frame(leverage_table(self._with_rows, index, which))

    @_long
    def influence(self, factor: str | None = None) -> Frame:
        """The population's values and τ with each group left out."""
        from partialpool.inference.influence import influence

        return self._frame(influence(self._fitted, self._design.factor_index(factor)))

    @_long
    def cross_validate(self, folds: int = 5, seed: int = 0) -> Frame:
        """The held-out error of separate, complete and partial pooling."""
        from partialpool.inference.validation import cross_validate

        return self._frame(cross_validate(self._with_rows, folds, seed))

    # Tests.

    def _for_test(self, df: str) -> Fitted:
        return self._with_rows if df == "cr2" else self._fitted

    @_long
    def tests(self, df: str = "satterthwaite", *, level: float = 0.95) -> Frame:
        """`fixed` by another method: "kenward-roger", "cr2" (cluster-robust), "wald" or "lr"."""
        from partialpool.inference.hypotheses import tests

        return self._frame(tests(self._for_test(df), df, level))

    @_long
    def anova(self, df: str = "satterthwaite") -> Frame:
        """Type III tests of the fixed terms."""
        from partialpool.inference.hypotheses import anova

        return self._frame(anova(self._for_test(df), df))

    @_long
    def hypothesis(
        self,
        weights: str | Mapping[str, float] | Sequence[str | Mapping[str, float]],
        equals: float | Sequence[float] = 0.0,
        *,
        df: str = "satterthwaite",
    ) -> Frame:
        """Tests a combination of fixed effects, such as `{"a": 1, "b": -1}`, or a list of them
        jointly.
        """
        from partialpool.inference.hypotheses import hypothesis

        return self._frame(hypothesis(self._for_test(df), weights, equals, df))

    @_long
    def marginal_means(
        self,
        by: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        df: str = "satterthwaite",
        level: float = 0.95,
    ) -> Frame:
        """The mean at each level of a fixed category, as R's emmeans."""
        from partialpool.inference.marginal_means import marginal_means

        return self._frame(marginal_means(self._for_test(df), by, at, df, level))

    @_long
    def pairwise(
        self,
        by: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        df: str = "satterthwaite",
        level: float = 0.95,
    ) -> Frame:
        """The differences between the marginal means."""
        from partialpool.inference.marginal_means import pairwise

        return self._frame(pairwise(self._for_test(df), by, at, df, level))

    @_long
    def confint(
        self, method: str = "profile", *, level: float = 0.95, runs: int = 1000, seed: int = 0
    ) -> Frame:
        """Intervals for every parameter, by "profile" likelihood or the parametric "bootstrap"."""
        from partialpool.inference.profile import profile
        from partialpool.inference.simulation import bootstrap

        require_choice("method", method, ("profile", "bootstrap"))
        require_number("level", level, above=0, below=1)
        if method == "profile":
            return self._frame(profile(self._fitted, level))
        return self._frame(bootstrap(self._with_rows, level, runs, seed))

    @_long
    def simulate(self, n: int = 1, seed: int = 0) -> Array:
        """New responses, n × rows, with new group effects each time."""
        from partialpool.inference.simulation import simulate

        return simulate(self._with_rows, n, seed)

    @_long
    def plan(self, design: Any = None, **changes: Any) -> Any:
        """A plan for the next study, from these estimates.

        `groups=`, `n=` and `span=` change its size.
        """
        from partialpool.plan.pilot import from_pilot

        return from_pilot(self._fitted, lambda: self._with_rows, self._library, design, changes)

    # Showing and keeping.

    @cached_property
    def plot(self) -> "Plots":
        from partialpool.present.plots import Plots

        return Plots(self._fitted, lambda: self._with_rows)

    @cached_property
    def _overview(self) -> "Overview":
        from partialpool.present.overview import overview

        return overview(
            self._fitted,
            groups.quantity_of(self._fitted, None, None, None),
            can_read_rows=self._can_read_rows,
        )

    @_long
    def report(self, path: Path) -> None:
        """Writes one HTML page with the findings, pictures, groups, checks and method."""
        from partialpool.present.page import write_report

        write_report(self._overview, self.plot, self._design.spec.call(), path, self._inputs)

    @_long
    def save(self, path: Path) -> None:
        """Writes versioned JSON with no rows in it, which `pp.load` reads."""
        from partialpool.present.saved import save

        save(self._fitted, self._library, self._results, path, self._inputs)

    @_long
    def __str__(self) -> str:
        from partialpool.present.text import printout

        return printout(self._overview)

    def __repr__(self) -> str:
        return str(self)

    @_long
    def _repr_html_(self) -> str:
        from partialpool.present.page import notebook_html

        return notebook_html(self._overview)


def compare(*fits: Fit) -> Frame:
    """Likelihood-ratio tests, AIC and BIC for fits of the same rows."""
    from partialpool.inference import comparison

    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise PartialPoolError("compare takes two or more fits, as in pp.compare(small, large).")
    with work.working("Comparing"):
        return fits[0]._frame(comparison.compare([fit._fitted for fit in fits]))


def load(path: Path) -> Any:
    """A `Fit` or a `Summary` that was saved."""
    from partialpool.present import saved

    found = saved.load(path)
    return (
        found
        if isinstance(found, Summary)
        else Fit(found.fitted, found.library, results=found.results)
    )
