"""Power and borrowing for any formula and family, by simulating and fitting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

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
from partialpool.design.build import build
from partialpool.design.design import Design, Sample
from partialpool.design.observations import Observations
from partialpool.design.options import Options
from partialpool.design.spec import Spec
from partialpool.design.specify import formula_spec
from partialpool.families import FamilyName, LinkName
from partialpool.fitting.choice import fit_model
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.values import Values
from partialpool.inference.refit import with_response
from partialpool.inference.simulation import draw_responses
from partialpool.plan.families import stated_scalars, with_shares
from partialpool.plan.rows import outcome_free, unweighted
from partialpool.results.groups import group_columns, quantity_of
from partialpool.results.population import fixed_table

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


def coefficients_of(design: Design, effects: Mapping[str, float]) -> Array:
    """In the order of the design's terms. Those that are left out are 0."""
    for term in effects.keys() - set(design.terms):
        raise unknown("fixed term", term, design.terms)
    return np.array([require_number(f"The effect of {t}", effects.get(t, 0)) for t in design.terms])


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
    stated: Values  # in the user's units
    library: str = "pandas"

    def _fits(self, runs: int, seed: int) -> Iterator[tuple[Fitted | None, list[Array]]]:
        """Each run's fit, or None where it was refused, and its true effects."""
        rng = np.random.default_rng(seed)
        truth = self.stated.standardised(self.design)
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
        shown = self.design.spec.family.shown
        columns = {
            "term": np.array(self.design.terms[shown], object),
            "effect": self.stated.beta[shown],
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


def model_plan(spec: Spec, observations: Observations, stated: Values, library: str) -> ModelPlan:
    design, sample = build(spec, unweighted(spec, observations))
    if spec.family.is_linear:  # standardise on a typical response, and not on the placeholder
        response = draw_responses(
            design, sample, stated.standardised(design), 1, np.random.default_rng(0)
        )[0][0]
        response = observations.response + design.scale * (response - sample.rows.columns[0, -1])
        design, sample = build(spec, replace(observations, response=response))
    return ModelPlan(design, sample, stated, library)


def model(
    formula: str,
    design: Any,
    family: FamilyName = "gaussian",
    *,
    sd: float | Mapping[str, float | Mapping[str, float]],
    effects: Mapping[str, float] | None = None,
    sigma: float | None = None,
    mean: float | None = None,
    ratios: Mapping[str, float] | None = None,
    correlation: float = 0.0,
    dispersion: float | None = None,
    power: float | None = None,
    shares: Sequence[float] | None = None,
    zero_inflated: float | None = None,
    link: LinkName | None = None,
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
        The family's own scale, as in `Fit.dispersion`, if it has one.
    power : float, optional
        The p that a Tweedie plan needs.
    shares : sequence of float, optional
        For an ordinal plan, each answer's share at the baseline, from lowest to highest.
    zero_inflated : float, optional
        The share of counts that are extra zeros. `mean` includes them.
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
    inflated = zero_inflated is not None
    options = Options(family=family, link=link, weights=weights, zero_inflated=inflated)
    spec, baseline = with_shares(formula_spec(formula, options), shares)
    spec.require_independent("A plan")
    given = {"sigma": sigma, "dispersion": dispersion, "power": power}
    scalars = stated_scalars(spec, given, zero_inflated)
    effects = dict(effects or {})
    if baseline and (mean is not None or "Intercept" in effects):
        raise PartialPoolError("An ordinal plan has no mean= or intercept: shares= sets its level.")
    effects |= baseline
    if ratios and not spec.family.link.ratio:
        raise PartialPoolError(
            f"ratios= is not defined for the {spec.family.link.name} link. Use effects=."
        )
    effects |= {
        term: np.log(require_number(f"The ratio of {term}", r, above=0))
        for term, r in (ratios or {}).items()
    }
    if mean is not None:
        stated_family = spec.family.with_values(scalars)
        low, high = stated_family.bounds
        mean = require_number("mean", mean, above=low, below=high)
        effects["Intercept"] = float(stated_family.predictor(np.array(mean)))
    with work.working("Planning"):
        observations, library = outcome_free(spec, design)
        coded = build(spec, observations)[0]
        roots = _roots(coded, sd, correlation)
        stated = Values(beta=coefficients_of(coded, effects), roots=roots, scalars=scalars)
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
        pattern = factor.pattern
        require_number("correlation", correlation, above=pattern.lowest_correlation, below=1)
        matrix = np.eye(len(sds))
        for a, b in pattern.correlated_pairs:
            matrix[a, b] = matrix[b, a] = correlation
        roots.append(sds[:, None] * np.linalg.cholesky(matrix))
    return roots
