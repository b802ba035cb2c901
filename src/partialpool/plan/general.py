"""Power and borrowing for any formula and family, by simulating and fitting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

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
    design: Design
    sample: Sample
    stated: Stated
    library: str = "pandas"

    @classmethod
    def of(
        cls, spec: Spec, observations: Observations, stated: Stated, library: str
    ) -> "ModelPlan":
        design, sample = prepare(spec, unweighted(spec, observations))
        if spec.is_gaussian:  # standardise on a typical response, and not on the placeholder
            response = draw_responses(
                design, sample, stated.truth(design, sample), 1, np.random.default_rng(0)
            )[0][0]
            response = observations.response + design.scale * (
                response - sample.rows.columns[0, -1]
            )
            design, sample = prepare(spec, replace(observations, response=response))
        stated.truth(design, sample)
        return cls(design, sample, stated, library)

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

    def power(self, runs: int = 500, seed: int = 0, alpha: float = 0.05) -> Any:
        """For each fixed term: how often its test is significant.

        A study that cannot be fitted is a miss.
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
    ) -> Any:
        """Each group's own standard error, borrowing and pooled SD, averaged over simulated
        studies.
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


def model(
    formula: str,
    design: Any,
    family: str = "gaussian",
    *,
    sd: float | Mapping[str, float | Mapping[str, float]],
    effects: Mapping[str, float] | None = None,
    sigma: float | None = None,
    mean: float | None = None,
    ratios: Mapping[str, float] | None = None,
    correlation: float = 0.0,
    dispersion: float | None = None,
    link: str | None = None,
    weights: str | None = None,
) -> ModelPlan:
    """A plan for any model. `design` is a table of the predictors and groups, with no response.

    `sd` gives each factor's SD, or each of its terms': `{"g": {"Intercept": 2, "x": 0.5}}`.
    `effects` gives fixed terms in the response's units, or on the link scale for counts. For those,
    `mean` gives the baseline proportion or rate instead, and `ratios` gives odds or rate ratios.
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
        return ModelPlan.of(spec, observations, stated, library)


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
