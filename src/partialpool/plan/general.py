"""Power and borrowing for any formula and family, by simulating and fitting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import (
    PartialPoolError,
    counted,
    require_count,
    require_number,
    unknown,
)
from partialpool.data.table import Table
from partialpool.design.design import Design, Sample
from partialpool.design.observations import Observations
from partialpool.design.spec import Spec
from partialpool.design.specify import formula_spec
from partialpool.inference.refit import with_response
from partialpool.inference.simulation import Truth, draw_responses
from partialpool.models.families import family_for
from partialpool.models.fitted import Fitted
from partialpool.models.fitting import fit_model, prepare
from partialpool.models.whitening import series_of
from partialpool.plan.rows import outcome_free, unweighted
from partialpool.results.groups import group_columns, quantity_of
from partialpool.results.population import fixed_table

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


@dataclass(frozen=True)
class Stated:
    """A model's parameters in the user's terms."""

    effects: Mapping[str, float]  # by fixed term, on the link scale; those left out are 0
    roots: list[Array]  # for each factor, a square root of its covariance
    sigma: float | None = None
    dispersion: float | None = None
    rho: float | None = None
    sigma_ratios: Array | None = None  # for each level of variance_by=

    def truth(self, design: Design, sample: Sample) -> Truth:
        for term in self.effects.keys() - set(design.terms):
            raise unknown("fixed term", term, design.terms)
        effects = np.array(
            [require_number(f"The effect of {t}", self.effects.get(t, 0.0)) for t in design.terms]
        )
        beta = np.linalg.solve(design.coefficient_map, effects - design.coefficients(0 * effects))
        roots = [np.linalg.solve(design.effect_map(f), root) for f, root in enumerate(self.roots)]
        seen = sample.observations
        sigma = np.array((self.sigma or 1.0) / design.scale)
        series = None
        if self.sigma_ratios is not None and seen.strata is not None:
            sigma = sigma * self.sigma_ratios[seen.strata.codes]
        if self.rho is not None and seen.time is not None:
            steps = series_of(design, sample, seen.time, str(design.spec.ar1))
            series = steps, np.sign(self.rho) * abs(self.rho) ** steps.unit
        return Truth(beta, roots, sigma, self.dispersion, series)


@dataclass(frozen=True, repr=False)
class ModelPlan:
    """A study under any model, worked out by simulating and fitting it.

    `pp.plan.model` and `Fit.plan` make one.

    Examples
    --------
    >>> design = {"g": [*range(12)] * 5, "treated": [0, 1] * 30}
    >>> formula = "y ~ treated + (1 | g)"
    >>> plan = pp.plan.model(formula, design, sd=1, sigma=2, effects={"treated": 2})
    >>> plan
    <A plan for 60 rows in 12 groups of g. See power() and groups().>
    """

    design: Design
    sample: Sample
    stated: Stated
    library: str = "pandas"

    def _fits(self, runs: int, seed: int) -> Iterator[tuple[Fitted | None, list[Array]]]:
        """Each run's fit, or None where it was refused, and its true effects."""
        rng = np.random.default_rng(seed)
        truth = self.stated.truth(self.design, self.sample)
        failures = 0
        for run in range(require_count("runs", runs, 2)):
            work.report(f"run {run + 1:,} of {runs:,}")
            responses, effects = draw_responses(self.design, self.sample, truth, 1, rng)
            try:
                yield (
                    fit_model(self.design, with_response(self.design, self.sample, responses[0])),
                    [b[0] for b in effects],
                )
            except PartialPoolError as error:
                if (failures := failures + 1) == min(runs, 20) == run + 1:
                    raise PartialPoolError(
                        f"No simulated study could be fitted. {error}"
                    ) from error
                yield None, effects

    def power(
        self, runs: int = 500, seed: int = 0, alpha: float = 0.05
    ) -> "pd.DataFrame | pl.DataFrame":
        """How often each fixed term's test is significant.

        A study that cannot be fitted is a miss.

        Parameters
        ----------
        runs : int, default 500
            How many studies to simulate.
        seed : int, default 0
            The same seed gives the same result.
        alpha : float, default 0.05
            The level of the two-sided test.

        Returns
        -------
        DataFrame
            One row for each `term`: its true `effect`, its median `se`, the `power` with its
            simulation error `power_se`, and the number of fits that `failed`.

        Examples
        --------
        >>> design = {"g": [*range(12)] * 5, "treated": [0, 1] * 30}
        >>> formula = "y ~ treated + (1 | g)"
        >>> plan = pp.plan.model(formula, design, sd=1, sigma=2, effects={"treated": 2})
        >>> plan.power(runs=100)[["term", "effect", "power"]].tail(1).round(1)
              term  effect  power
        1  treated     2.0    0.7
        """
        require_number("alpha", alpha, above=0, below=1)
        with work.working("Simulating"):
            tables = [fixed_table(fit) for fit, _ in self._fits(runs, seed) if fit]
        power = np.sum([table["p"] < alpha for table in tables], axis=0) / runs
        columns = {
            "term": np.array(self.design.terms, object),
            "effect": np.array(
                [self.stated.effects.get(term, 0.0) for term in self.design.terms], float
            ),
            "se": np.median([table["se"] for table in tables], axis=0),
            "power": power,
            "power_se": np.sqrt(power * (1 - power) / runs),
            "failed": np.full(len(power), runs - len(tables)),
        }
        return Table(columns).frame(self.library)

    def groups(
        self, factor: str | None = None, term: str | None = None, *, runs: int = 100, seed: int = 0
    ) -> "pd.DataFrame | pl.DataFrame":
        """What each group will know alone and once pooled, averaged over simulated studies.

        Parameters
        ----------
        factor : str, optional
            The grouping factor. By default it is the innermost.
        term : str, optional
            The factor's random term. By default it is the first.
        runs : int, default 100
            How many studies to simulate.
        seed : int, default 0
            The same seed gives the same result.

        Returns
        -------
        DataFrame
            One row for each group: its keys, `n`, its own standard error `own_se`, the share
            `borrowed`, and `se` once pooled.

        Examples
        --------
        >>> design = {"g": [*range(12)] * 5, "treated": [0, 1] * 30}
        >>> formula = "y ~ treated + (1 | g)"
        >>> plan = pp.plan.model(formula, design, sd=1, sigma=2, effects={"treated": 2})
        >>> plan.groups(runs=20)[["g", "n", "own_se"]].head(1).round(1)
           g  n  own_se
        0  0  5     0.9
        """
        with work.working("Simulating"):
            fits = (fit for fit, _ in self._fits(runs, seed) if fit)
            tables = (
                group_columns(fit, quantity_of(fit, factor, term, None), 0.95, None) for fit in fits
            )
            totals, counts = 0.0, 0.0
            for table in tables:
                values = np.array([table[name] for name in ("own_se", "borrowed", "se")])
                totals = totals + np.nan_to_num(values)
                counts = counts + np.isfinite(values)
            own_se, borrowed, se = np.divide(totals, counts)
        index = self.design.factor_index(factor)
        columns = {
            "n": self.design.factors[index].n,
            "own_se": own_se,
            "borrowed": borrowed,
            "se": se,
        }
        return Table.keyed(self.design.keys(index), columns).frame(self.library)

    def __repr__(self) -> str:
        groups = " and ".join(
            f"{counted(factor.size, 'group')} of {factor.name}" for factor in self.design.factors
        )
        return (
            f"<A plan for {counted(self.design.n_obs, 'row')} in {groups}. See power() and "
            "groups().>"
        )


def model_plan(spec: Spec, observations: Observations, stated: Stated, library: str) -> ModelPlan:
    design, sample = prepare(spec, unweighted(spec, observations))
    if spec.is_gaussian:  # standardise on a typical response, and not on the placeholder
        response = draw_responses(
            design, sample, stated.truth(design, sample), 1, np.random.default_rng(0)
        )[0][0]
        response = observations.response + design.scale * (response - sample.rows.columns[0, -1])
        design, sample = prepare(spec, replace(observations, response=response))
    stated.truth(design, sample)
    return ModelPlan(design, sample, stated, library)


def model(
    formula: str,
    design: Any,
    family: Literal["gaussian", "binomial", "poisson", "negative_binomial"] = "gaussian",
    *,
    sd: float | Mapping[str, float | Mapping[str, float]],
    effects: Mapping[str, float] | None = None,
    sigma: float | None = None,
    mean: float | None = None,
    ratios: Mapping[str, float] | None = None,
    correlation: float = 0.0,
    dispersion: float | None = None,
    link: Literal["identity", "logit", "probit", "cloglog", "log"] | None = None,
    weights: str | None = None,
) -> ModelPlan:
    """A plan for any formula and family.

    Parameters
    ----------
    formula : str
        The model, as for `pp.fit`.
    design : table or path
        The predictors and groups of each row, with no response.
    family : str, default "gaussian"
        The response's distribution, as for `pp.fit`.
    sd : float or mapping
        Each factor's SD, or each of its terms', as in `{"g": {"Intercept": 2, "x": 0.5}}`. For
        counts they are on the link scale.
    effects : mapping of str to float, optional
        Fixed terms in the response's units, or on the link scale for counts. Those left out are
        0.
    sigma : float, optional
        The residual SD, which a Gaussian plan needs.
    mean : float, optional
        The baseline mean, proportion or rate, in place of the intercept.
    ratios : mapping of str to float, optional
        Odds or rate ratios, in place of `effects`.
    correlation : float, default 0
        That of every pair of a factor's correlated terms.
    dispersion : float, optional
        The θ that a negative binomial plan needs.
    link : str, optional
        The link, as for `pp.fit`.
    weights : str, optional
        The design's column of weights.

    Returns
    -------
    ModelPlan
        Its `power` and `groups` simulate the study.

    Examples
    --------
    >>> design = {"clinic": range(30), "treated": [0, 1] * 15, "n": [40] * 30}
    >>> formula = "cbind(cured, n - cured) ~ treated + (1 | clinic)"
    >>> pp.plan.model(formula, design, "binomial", mean=0.3, ratios={"treated": 1.8}, sd=0.4)
    <A plan for 30 rows in 30 groups of clinic. See power() and groups().>
    """
    spec = formula_spec(formula, family, link=link, weights=weights)
    if spec.is_gaussian != (sigma is not None) or (family == "negative_binomial") != (
        dispersion is not None
    ):
        raise PartialPoolError(
            "A Gaussian plan needs sigma=, a negative binomial one needs dispersion=, and others "
            "take neither."
        )
    for name, value in (("sigma", sigma), ("dispersion", dispersion)):
        require_number(name, 1.0 if value is None else value, above=0)
    effects = dict(effects or {})
    if ratios and spec.link not in ("log", "logit", "cloglog"):
        raise PartialPoolError(f"ratios= is not defined for the {spec.link} link. Use effects=.")
    effects |= {
        term: np.log(require_number(f"The ratio of {term}", r, above=0))
        for term, r in (ratios or {}).items()
    }
    if mean is not None:
        mean = replace(spec, mean=mean).mean
        effects["Intercept"] = float(
            np.asarray(mean)
            if spec.is_gaussian
            else family_for(family, spec.link).link(np.array(mean))
        )
    with work.working("Planning"):
        observations, library = outcome_free(spec, design)
        stated = Stated(
            effects, _roots(prepare(spec, observations)[0], sd, correlation), sigma, dispersion
        )
        return model_plan(spec, observations, stated, library)


def _roots(design: Design, sd: float | Mapping[str, Any], correlation: float) -> list[Array]:
    by_factor = (
        {design.factor_index(name): v for name, v in sd.items()}
        if isinstance(sd, Mapping)
        else {0: sd}
    )
    roots = []
    for f, factor in enumerate(design.factors):
        given: Any = by_factor.get(f, {})
        given = given if isinstance(given, Mapping) else {factor.terms[0]: given}
        by_term = {design.term_index(f, term): value for term, value in given.items()}
        if missing := [term for t, term in enumerate(factor.terms) if t not in by_term]:
            raise PartialPoolError(
                f"sd= has no value for the term {missing[0]!r} of {factor.name!r}."
            )
        sds = np.array(
            [
                require_number(f"The sd of {factor.name}", by_term[t], above=0)
                for t in range(len(by_term))
            ]
        )
        block = np.repeat(np.arange(len(factor.shape.blocks)), factor.shape.blocks)
        require_number(
            "correlation", correlation, above=-1 / max(max(factor.shape.blocks) - 1, 1), below=1
        )
        matrix = correlation * (block[:, None] == block) + (1 - correlation) * np.eye(len(sds))
        roots.append(sds[:, None] * np.linalg.cholesky(matrix))
    return roots
