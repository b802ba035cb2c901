"""Expectation propagation for generalised models of any structure, where Laplace's method errs.

The mathematics is in `generalised/sites.py`.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.engine import newton, stacks
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.integrator import Generalised
from partialpool.fitting.generalised.laplace_error import is_laplace_enough
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.posteriors import Posteriors
from partialpool.fitting.generalised.propagated import Propagator
from partialpool.fitting.generalised.search import Deviance
from partialpool.fitting.generalised.sites import Sites, Tilter
from partialpool.fitting.integrators.laplace import AboutMode, Laplace
from partialpool.posterior.anchored import AnchoredPosterior

_MOST_NODES = 128


@dataclass(frozen=True, eq=False)
class Propagation(Laplace):
    """The likelihood is Laplace's where that is accurate. The posterior always comes from sites."""

    _posteriors: list[Posteriors] = field(default_factory=list)  # of its one fit

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return design.spec.quadrature is None

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        fitted = super().fit(
            design, sample, replace(method, budget=min(method.budget, _MOST_NODES))
        )
        name = {1: "laplace", None: "propagation"}.get(fitted.method.points, method.integrator)
        return replace(fitted, method=replace(fitted.method, integrator=name))

    def optimum(self, start: Array, points: int | None) -> tuple[Deviance, newton.Minimum]:
        if points == 1:
            return super().optimum(start, points)
        about_mode = AboutMode(self.merged)
        deviance = Deviance(about_mode)
        x = deviance.approach(start, 1.0)
        if self._is_laplace_enough(about_mode, x):
            found = deviance.minimise(x)
            if self._is_laplace_enough(about_mode, x := found.x):
                return deviance, found
        return self.accurate_optimum(x, [b[0] for b in about_mode.effects_at(x)])

    def _is_laplace_enough(self, about_mode: AboutMode, x: Array) -> bool:
        merged = self.merged
        about_mode.tolerance = 1e-2
        about_mode.effects_at(x)
        about_mode.tolerance = 1e-7
        family, roots = merged.coordinates.family(x), merged.patterns.roots(x)
        return is_laplace_enough(merged, family, roots, about_mode.last_predictor(x))

    def accurate_optimum(self, x: Array, modes: list[Array]) -> tuple[Deviance, newton.Minimum]:
        deviance = Deviance(Propagated(self.merged, x, modes))
        return deviance, deviance.minimise(x)

    def deviance(self, fit: Fitted) -> Deviance:
        if fit.method.points == 1:
            return super().deviance(fit)
        return Deviance(Propagated(self.merged, fit.estimates.x[None], fit.modes))

    def _posteriors_of(self, fit: Fitted) -> Posteriors:
        if not self._posteriors:
            start = Propagated(self.merged, fit.estimates.x[None], fit.modes)
            informations = [fit.point.products.information(f)[0] for f in range(len(fit.modes))]
            self._posteriors.append(
                Posteriors(fit.design, fit.estimates, start.propagator, start.sites, informations)
            )
        return self._posteriors[0]

    def integrated(self, fit: Fitted) -> AnchoredPosterior:
        posteriors = self._posteriors_of(fit)
        loglik = newton.chunked(posteriors.loglik, self.cost)
        return posteriors.over(*self.nodes(fit, loglik, fit.method.budget))

    def conditional(self, fit: Fitted, knows_beta: bool) -> AnchoredPosterior:
        return self._posteriors_of(fit).conditional(knows_beta)


class Propagated(AboutMode):
    """An `Approximation`. Each evaluation starts from the sites of the last."""

    def __init__(self, merged: MergedRows, x: Array, modes: list[Array]) -> None:
        super().__init__(merged)
        self.points = None
        self.start_from(modes)
        family = merged.coordinates.family(x)
        self.propagator = Propagator(merged, Tilter(merged.tally, family))
        self.sites = Sites.tangent(family, merged.at(self.last_predictor(x)))

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        propagator, patterns = self.propagator, self.patterns
        found = propagator.settle(propagator.given_beta, x, self.sites, self.tolerance)
        normal, slopes = found.normal, []
        if np.isfinite(found.loglik[0]):
            self.sites = found.sites[:1]
            self._effects = [b[:1] for b in normal.elimination.effects(normal.spherical)]
        for factor, u in enumerate(normal.spherical):
            unused = u.shape[3] * np.eye(u.shape[1]) - normal.covariance.own[factor].sum(axis=3)
            inverse = normal.elimination.inverse_roots[factor]
            slopes.append(inverse.mT @ (stacks.outer(u, u) - unused) @ inverse / 2)
        gradient = patterns.chained(x, patterns.roots(x), slopes)
        family = self.merged.coordinates.family(x)
        if family.parameters:
            sd = np.sqrt(normal.variance.clip(0))
            along_own = propagator.tilter.along_own(family, found.sites, normal.mean, sd)
            along_own += family.constant_along_own(self.merged.totals)
            gradient = np.hstack([gradient, along_own])
        return found.loglik, gradient, found.score @ self.merged.fixed.T


def logliks_alike(fits: list[Fitted]) -> list[float]:
    """The greatest log-likelihoods by one method, so that its error cancels between them."""
    approximate = [fit for fit in fits if fit.method.integrator in ("laplace", "propagation")]
    is_laplace = [fit.method.points == 1 for fit in fits]
    is_fixed = [fit.design.spec.quadrature == 1 or fit.sample is None for fit in fits]
    if all(is_laplace) or any(np.logical_and(is_laplace, is_fixed)):
        return [fit.integrator.ml_loglik(fit, 1) for fit in fits]
    return [
        _propagated(fit) if approximate else fit.integrator.ml_loglik(fit, None) for fit in fits
    ]


def _propagated(fit: Fitted) -> float:
    if fit.family.is_linear or fit.method.points is None:
        return fit.integrator.ml_loglik(fit, None)
    if not isinstance(fit.integrator, Generalised):
        fit.require_sample("compare")
        return fit.integrator.ml_loglik(fit, None)
    minimum = Propagation(fit.integrator.merged).accurate_optimum(fit.estimates.x[None], fit.modes)[
        1
    ]
    return float(-minimum.value[0] / 2)


INTEGRATOR = Propagation
