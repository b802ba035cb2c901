"""What every integrator does for a family other than the normal."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine import newton
from partialpool.engine.alike import UNLIKE, Alike, Likeness
from partialpool.engine.products import Rows, row_effects
from partialpool.engine.solution import Solution
from partialpool.families.tally import Grouped, Runs
from partialpool.fitting.estimates import Estimates, Method
from partialpool.fitting.fitted import Fitted, Integrator
from partialpool.fitting.generalised.alike import rows_of
from partialpool.fitting.generalised.blocks import Block, Conditioned
from partialpool.fitting.generalised.merged import MergedRows, merged_rows
from partialpool.fitting.generalised.search import Approximation, Deviance
from partialpool.fitting.generalised.separation import require_finite_effects, require_noise
from partialpool.fitting.generalised.starts import first_guess
from partialpool.fitting.joint import Joint
from partialpool.fitting.prior import prior_for
from partialpool.posterior.joint import JointPosterior, Own
from partialpool.posterior.variances import Prior, variance_nodes
from partialpool.shape.curved import MovedLikelihood

REACH = 4.0  # τ is integrated up to e⁴ = 55 on the link scale, or more if its estimate is large
_CLEAR = 0.02  # a fall in log-likelihood that is beyond the quadrature's error


@frozen
class Generalised(Integrator):
    merged: MergedRows
    _owns: dict[int, Own] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        return cls(merged_rows(design, sample))

    @abstractmethod
    def approximation(self, points: int) -> Approximation: ...

    def optimum(self, start: Array, points: int | None) -> tuple[Deviance, newton.Minimum]:
        """With as many points as accuracy needs, unless they are given."""
        deviance = Deviance(self.approximation(points or 1))
        return deviance, deviance.minimise(start)

    def deviance(self, fit: Fitted) -> Deviance:
        """As it was at the end of the fit."""
        approximation = self.approximation(fit.method.points or 1)
        approximation.start_from(fit.modes)
        return Deviance(approximation)

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        deviance, minimum = self.optimum(first_guess(design, sample, self.merged), method.points)
        x, hessian = minimum.x, minimum.hessian[0]
        values = self.merged.coordinates.values(x)
        deviance.approximation.effects_at(x)
        rows = deviance.last_rows(x)
        require_finite_effects(design, values.roots, rows, partial(self.is_peak, x))

        require_noise(design, self.merged.coordinates.family(x), rows)

        working = deviance.working(x, rows)
        tilt = working.gram[0, :-1, :-1] @ values.beta[0] - working.gram[0, :-1, -1]
        solution = Solution(working.products, values.roots, tilt)
        fixed = slice(self.merged.coordinates.beta_start, None)
        estimates = Estimates(
            beta=values.beta[0],
            roots=[root[0] for root in values.roots],
            scalars={name: np.asarray(value).item() for name, value in values.scalars.items()},
            x=x[0],
            hessian=hessian,
            beta_covariance=(newton.covariance_of(hessian) if x.size else hessian)[fixed, fixed],
            loglik=float(-minimum.value[0] / 2),
            parameter_count=x.size,
        )
        point = JointPosterior.at(solution, values.roots, np.ones(1), tilt)
        method = replace(method, points=deviance.approximation.points)
        return Fitted(design, method, self, estimates, point, sample)

    def is_peak(self, x: Array) -> bool:
        """Whether the true likelihood is clearly lower with every SD and coefficient larger."""
        coordinates, patterns, larger = self.merged.coordinates, self.merged.patterns, x.copy()
        larger[:, : patterns.size] = patterns.of_entries(
            2 * patterns.entries(x[:, : patterns.size])
        )
        larger[:, coordinates.beta_start :] *= 2
        return self.true_loglik(larger) < self.true_loglik(x) - _CLEAR

    def true_loglik(self, x: Array) -> float:
        """At one point, or NaN if it is out of this integrator's reach."""
        return np.nan

    def joint(self, fit: Fitted, what: str) -> Joint:
        deviance = self.deviance(fit)
        values, cost = self.merged.coordinates.values, deviance.approximation.cost
        return Joint.near(fit.estimates.x, deviance.objective, values, cost, deviance.slack)

    def ml_loglik(self, fit: Fitted, points: int | None) -> float:
        if points in (None, fit.method.points):
            return fit.estimates.loglik
        return float(-self.optimum(fit.estimates.x[None], points)[1].value[0] / 2)

    def prior(self, fit: Fitted) -> Prior:
        one_sided = [int(groups.sum()) for groups in self.merged.one_sided]
        return prior_for(self.merged.patterns, fit.point.products, one_sided)

    def varied(self, fit: Fitted) -> int:
        """How many of the coordinates before β the posterior varies: the first ones.

        Values are read off η at the estimated thresholds and extra zeros, whose uncertainty is
        no part of η's. So only a dispersion and its companions are varied.
        """
        family, coordinates = fit.family, self.merged.coordinates
        is_held = family.has_extra_zeros or "dispersion" not in family.values
        return coordinates.patterns.size if is_held else coordinates.beta_start

    def nodes(
        self, fit: Fitted, log_likelihood: Callable[[Array], Array], budget: float
    ) -> tuple[Array, Array]:
        """Points and weights for the coordinates before β. `log_likelihood` integrates β out."""
        estimates, size = fit.estimates, self.varied(fit)
        held = estimates.x[size : self.merged.coordinates.beta_start]

        def whole(x: Array) -> Array:
            return np.hstack([x, np.tile(held, (len(x), 1))])

        hessian = estimates.hessian
        if size:
            hessian = 2 * np.linalg.pinv(newton.covariance_of(hessian)[:size, :size])
        x, weights = variance_nodes(
            self.prior(fit),
            lambda x: log_likelihood(whole(x)),
            estimates.x[:size],
            hessian,
            budget,
            fit.point.products.finest,
            REACH - 1,
        )
        return whole(x), weights

    def mean_effects(self, fit: Fitted, factor: int, term: int) -> Array:
        """The posterior is skewed, so its mode is moved by the skew's leading term, w′/2H²."""
        merged, variance = self.merged, fit.mode_covariance(factor)[term, term]
        rows = merged.at(self._predictor(fit, fit.modes))
        cubes = fit.family.weight_slope(rows)[0] * merged.terms[factor][0, term] ** 3
        return fit.modes[factor][term] - merged.rowmap.factors[factor].sum(cubes) * variance**2 / 2

    def moved_likelihood(
        self, fit: Fitted, factor: int, alike: Likeness = UNLIKE
    ) -> MovedLikelihood:
        modes = [b[0] for b in fit.point.solution.effects]
        merged, eta = self._chosen_rows(self._predictor(fit, modes), alike)
        groups, terms = merged.rowmap.factors[factor], merged.terms[factor][0]

        def moved(change: Array) -> Array:
            rows = merged.at(eta + (groups.spread(change) * terms).sum(axis=0))
            return groups.sum(fit.family.loglik(rows))[0]

        return moved

    def _predictor(self, fit: Fitted, effects: list[Array]) -> Array:
        merged = self.merged
        random = row_effects(merged.rowmap, merged.terms, [b[None] for b in effects])
        return merged.base(fit.estimates.x[None]) + random

    def independent_rows(self, fit: Fitted, sample: Sample) -> Rows:
        """The working rows of Fisher scoring, whose weighted residuals are Pearson's."""
        seen, rows = sample.observations, sample.rows
        family = fit.family.for_rows(seen.covariates)
        random = row_effects(sample.rowmap, rows.terms, [b[None] for b in fit.modes])[0]
        explained = fit.estimates.beta @ rows.columns[0, :-1] + random
        eta, size = explained - rows.columns[0, -1], seen.sizes
        mean, change = family.mean(eta), np.maximum(size * family.slope(eta), 1e-150)
        weights = change**2 / np.maximum(family.variance(mean, size), 1e-150) * (size > 0)
        if seen.frequency is not None:
            weights = weights * seen.frequency
        working = explained + (seen.response - size * mean) / change
        return Rows(np.vstack([rows.columns[0, :-1], working])[None], rows.terms, weights[None])

    def own(self, fit: Fitted, factor: int) -> Own:
        """An intercept's own value is its exact optimum; a slope's is one Newton step."""
        if fit.design.factors[factor].terms != ["Intercept"]:
            return super().own(fit, factor)
        if factor not in self._owns:
            self._owns[factor] = self._own_intercept(fit, factor)
        return self._owns[factor]

    def _own_intercept(self, fit: Fitted, factor: int) -> Own:
        nested, alike = fit.design.nested, self.alike
        held = [b * (f != factor and (f, factor) not in nested) for f, b in enumerate(fit.modes)]
        merged, eta = self._chosen_rows(self._predictor(fit, held), alike)
        grouping, one_sided = merged.rowmap.factors[factor], merged.one_sided[factor]
        order = grouping.order
        tally = merged.tally.times(grouping.spread(~one_sided))[order]
        runs = Runs(tally, replace(grouping, codes=grouping.codes[order]))
        block = Block(slice(None), runs, merged.fixed, merged.offset, None)
        given = Conditioned(block, fit.family, Grouped(runs, eta[:, order]))
        effects, *_, pull, information = given.mode(0.0, fit.modes[factor][:, alike.chosen], 1e-5)
        if not fit.family.fits_totals:
            effects, pull = _at_plain_means(given, effects), 0 * pull
        limit = np.where(fit.family.is_lowest(merged.tally.merged(grouping)), -np.inf, np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            # One more step squares what is left of the error.
            effects = alike.interpolated(effects + pull / information)
            variance = np.where(information > 0, 1 / information, np.nan)
        effects = np.where(alike.copied(one_sided), alike.copied(limit), effects)
        is_heard = alike.copied(one_sided | (information > 0))
        return Own(effects, alike.interpolated(variance)[None], is_heard[None].astype(float))

    def _chosen_rows(self, eta: Array, alike: Likeness) -> tuple[MergedRows, Array]:
        if isinstance(alike, Alike):
            return rows_of(self.merged, alike.chosen), eta[:, alike.chosen]
        return self.merged, eta


def _at_plain_means(given: Conditioned, effects: Array) -> Array:
    """The intercepts that give each group its observed total: its own value as users know it."""
    family, block, tally = given.family, given.block, given.block.runs.tally
    for _ in range(50):
        eta = given.at(effects).eta
        slope = np.maximum(block.sum(tally.size * family.slope(eta)), 1e-300)
        step = block.sum(tally.y - tally.size * family.mean(eta)) / slope
        effects = effects + step.clip(-0.5, 0.5)
        if abs(step).max() < 1e-7:
            break
    return effects
