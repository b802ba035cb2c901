"""Expectation propagation for generalised models of any structure, where Laplace's method errs.

The mathematics is in `generalised/sites.py`.
"""

from dataclasses import field, replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine import newton, stacks
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.integrator import Generalised
from partialpool.fitting.generalised.laplace_error import is_laplace_enough
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.overlap import Overlap
from partialpool.fitting.generalised.posteriors import Posteriors
from partialpool.fitting.generalised.propagated import Propagator, site_products
from partialpool.fitting.generalised.search import Deviance
from partialpool.fitting.generalised.separation import RunawayError, separated
from partialpool.fitting.generalised.sites import Sites, Tilter
from partialpool.fitting.integrators.laplace import AboutMode, Laplace
from partialpool.posterior.query import Posterior

_MOST_NODES = 256
_MOST_ROUNDS = 6  # of renewing the correction
_SETTLED = 0.03  # a move of the optimum after which the correction still holds
_STEP = 0.02  # for the correction's gradient
_LARGE = 150.0  # a group's information, above which its posterior is normal about its mode


@frozen
class Propagation(Laplace):
    """The likelihood is Laplace's where that is accurate, and so is the posterior."""

    _posteriors: list[Posteriors] = field(default_factory=list)  # of its one fit

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return design.spec.quadrature is None

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        try:
            fitted = super().fit(
                design, sample, replace(method, budget=min(method.budget, _MOST_NODES))
            )
        except RunawayError as error:
            raise separated(design, design.factors[error.factor]) from None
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
        propagated = Propagated(self.merged, x, modes)
        deviance, found = Deviance(propagated, is_bounded=True), None
        before, x = x, deviance.approach(x, 1.0)
        is_settled = x is not before  # near the optimum of the uncorrected likelihood
        for _ in range(_MOST_ROUNDS):
            is_corrected = propagated.correct_near(x)
            if is_settled and not is_corrected:
                break
            is_settled = not is_corrected
            before, x, found = x, deviance.approach(x, 3e-3), None
            if x is before:  # too small a problem for cheap steps
                found = deviance.minimise(x)
                x = found.x
            if abs(x - before).max(initial=0) < _SETTLED:
                break
        return deviance, found or deviance.minimise(x)

    def deviance(self, fit: Fitted) -> Deviance:
        if fit.method.points == 1:
            return super().deviance(fit)
        propagated = Propagated(self.merged, fit.estimates.x[None], fit.modes)
        propagated.correct_near(fit.estimates.x[None])
        return Deviance(propagated)

    def _posteriors_of(self, fit: Fitted) -> Posteriors:
        if not self._posteriors:
            start = Propagated(self.merged, fit.estimates.x[None], fit.modes)
            informations = [fit.point.products.information(f)[0] for f in range(len(fit.modes))]
            self._posteriors.append(
                Posteriors(fit.estimates, start.propagator, start.sites, informations)
            )
        return self._posteriors[0]

    def _has_large_groups(self, fit: Fitted) -> bool:
        informations = map(fit.point.products.information, range(len(fit.modes)))
        return fit.method.points == 1 and all(each.min() > _LARGE for each in informations)

    def integrated(self, fit: Fitted) -> Posterior:
        if self._has_large_groups(fit):
            return super().integrated(fit)
        posteriors = self._posteriors_of(fit)
        loglik = newton.chunked(posteriors.loglik, self.cost)
        return posteriors.over(*self.nodes(fit, loglik, fit.method.budget))

    def conditional(self, fit: Fitted, knows_beta: bool) -> Posterior:
        if self._has_large_groups(fit):
            return super().conditional(fit, knows_beta)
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
        self._constant, self._slopes = 0.0, np.zeros(x.shape[1])
        own = np.zeros(x.shape[1] - self.patterns.size, bool)
        self._is_sd = np.append(self.patterns.on_diagonal, own)
        self._is_followed = np.append(self.patterns.on_diagonal, ~own)

    def _features(self, x: Array) -> Array:
        """The correction is linear in these, which do not depend on the sign of an SD."""
        return np.where(self._is_sd, np.logaddexp(x, -x), x)

    def correct_near(self, x: Array) -> bool:
        """Adds the tangent at x of what the sites leave out. Says whether there is any."""
        propagator, followed = self.propagator, np.flatnonzero(self._is_followed)
        self.sites = propagator.settle(propagator.given_beta, x, self.sites, 0.05).sites
        overlap = Overlap.near(self.merged, x, self.sites)
        self._constant, self._slopes = 0.0, np.zeros(x.shape[1])
        if not overlap.parts:
            return False
        steps = np.eye(x.shape[1])[followed] * np.copysign(_STEP, np.where(self._is_sd, x, 1))
        points = np.vstack([x, x + steps])
        sites = propagator.settle(propagator.given_beta, points, self.sites, 1e-5).sites
        values = overlap.shortfall(
            points, sites, site_products(self.merged, sites), knows_beta=True
        )
        features = self._features(points)
        self._slopes[followed] = (values[1:] - values[0]) / (features[1:] - features[0]).sum(axis=1)
        self._constant = values[0] - features[0] @ self._slopes
        return True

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
        loglik = found.loglik + self._constant + self._features(x) @ self._slopes
        added = self._slopes * np.where(self._is_sd, np.tanh(x), 1)
        before_beta, along_beta = np.hsplit(added, [gradient.shape[1]])
        return loglik, gradient + before_beta, found.score @ self.merged.fixed.T + along_beta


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
