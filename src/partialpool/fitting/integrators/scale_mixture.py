"""Estimates with known errors, from a population that is a mixture of normals about one centre.

    y = xᵀβ + b + e,   e ~ N(0, se²),   b ~ N(0, τ²/λ) for each of the population's precisions λ

The likelihood and each group's posterior are sums over those components.
For REML, β is integrated out by Laplace's method with its expected information.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine import newton
from partialpool.engine.patterns import Patterns
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted, Integrator
from partialpool.fitting.hyper import PER_GROUP, hyper_nodes, nodes_at_estimate
from partialpool.fitting.integrators.closed_form import ClosedForm, checked_likelihood
from partialpool.fitting.joint import Joint
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.fitting.linear.search import settled
from partialpool.fitting.prior import prior_for
from partialpool.fitting.values import Values
from partialpool.populations.population import Population
from partialpool.posterior.independent import IndependentPosterior
from partialpool.posterior.joint import Own
from partialpool.posterior.mixture import Mixture, NormalMixture
from partialpool.posterior.query import Posterior


@frozen
class _Components:
    """Arrays are `[components, K, groups]`."""

    shares: Array
    kept: Array  # 1 − B
    prior_variance: Array
    deviation: Array
    log_evidence: Array

    @property
    def borrowed(self) -> Array:
        return 1 - (self.shares * self.kept).sum(axis=0)

    def mixture(self, weights: Array, shift: Array, stretch: Array) -> Mixture:
        means = shift + stretch * self.kept * self.deviation
        variances = stretch**2 * self.prior_variance * (1 - self.kept)
        arrays = self.shares * weights[:, None], means, variances
        return NormalMixture(*(array.reshape(-1, shift.shape[1]) for array in arrays))

    def sample(self, nodes: Array, rng: np.random.Generator) -> Array:
        uniform = rng.random((len(nodes), self.shares.shape[2]))
        component = sum(below[nodes] < uniform for below in np.cumsum(self.shares, axis=0)[:-1])
        kept = self.kept[component, nodes[:, None], np.arange(uniform.shape[1])]
        variance = self.prior_variance[component, nodes[:, None], 0] * (1 - kept)
        return rng.normal(kept * self.deviation[nodes], np.sqrt(variance))


@frozen
class MixedGroups:
    population: Population
    patterns: Patterns
    sigma: float
    own: Array  # [p + 1, G]: the columns and the response, in units of the effect
    precision: Array  # 1 / se²

    @classmethod
    def of(cls, population: Population, likelihood: Likelihood) -> "MixedGroups":
        products, sigma = likelihood.products, likelihood.sigma or 1.0
        precision = products.chain[0, 0, 0] / sigma**2
        return cls(population, likelihood.patterns, sigma, products.own[0, 0], precision)

    @property
    def scales(self) -> Array:
        """λ, as `[components, 1, 1]`."""
        return self.population.components.precisions[:, None, None]

    def posterior(self, x: Array, weights: Array) -> IndependentPosterior:
        return IndependentPosterior(self, x, weights, len(self.scales), noise=1.0)

    def values(self, x: Array) -> Values:
        beta, sigma = x[:, self.patterns.size :], np.full(len(x), self.sigma)
        return Values(beta=beta, roots=[self._sd(x)[:, None]], scalars={"sigma": sigma})

    def loglik(self, x: Array) -> Array:
        return self.slopes(x)[0]

    def at_nodes(self, x: Array, nodes: Array) -> "MixedGroups":
        return self

    def _sd(self, x: Array) -> Array:
        return self.sigma * self.patterns.roots(x, self.sigma)[0][:, 0]

    def conditionals(self, x: Array, groups: Array) -> _Components:
        own = self.own[:, groups]
        precision = self.precision[groups] * (groups >= 0)
        deviation = own[-1] - x[:, self.patterns.size :] @ own[:-1]
        prior_variance = self._sd(x) ** 2 / self.scales
        borrowed = 1 / (1 + prior_variance * precision)
        log_shares = self.population.components.log_shares[:, None, None]
        logs = log_shares + (np.log(borrowed) - deviation**2 * precision * borrowed) / 2
        shares = np.exp(logs - logs.max(axis=0))
        total = shares.sum(axis=0)
        return _Components(
            shares / total,
            1 - borrowed,
            prior_variance,
            deviation,
            logs.max(axis=0) + np.log(total),
        )

    def objective(self, x: Array, problems: Array) -> tuple[Array, Array]:
        value, along_tau, score, _ = self.slopes(x)
        return -2 * value, -2 * np.hstack([along_tau, score])

    def slopes(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """The log-likelihood, its gradients in τ's parameter and in β, and β's information."""
        size, sums = self.patterns.size, []
        for part in newton.chunks(len(self.precision), len(x) * len(self.scales) / 4):
            groups, fixed = np.arange(part.start, part.stop), self.own[:-1, part]
            found = self.conditionals(x, groups)
            weight = self.precision[part] * (1 - found.kept)
            slope = (found.shares * (weight**2 * found.deviation**2 - weight) / self.scales).sum(
                axis=(0, 2)
            )
            weight = (found.shares * weight).sum(axis=0)
            score = (weight * found.deviation) @ fixed.T
            sums.append(
                (found.log_evidence.sum(axis=1), slope, score, (weight[:, None] * fixed) @ fixed.T)
            )
        value, slope, score, information = map(np.sum, zip(*sums, strict=True), [0] * 4)
        return (
            value,
            slope[:, None][:, :size] * self._sd(x) * self.sigma * self.patterns.entry_slopes(x),
            score,
            information,
        )


@frozen
class ScaleMixture(Integrator):
    groups: MixedGroups
    normal: Likelihood  # of the same model with a normal population

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return not design.spec.population.is_normal

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        design.require_scalar("robust= for estimates")
        normal = checked_likelihood(design, sample)
        return cls(MixedGroups.of(design.spec.population, normal), normal)

    @property
    def cost(self) -> float:
        return PER_GROUP * len(self.groups.precision)

    @property
    def linear_likelihood(self) -> Likelihood:
        return self.normal

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        normal, patterns = ClosedForm(self.normal).fit(design, sample, method), design.patterns
        size = patterns.size
        starts = np.tile(np.append(normal.estimates.x, normal.estimates.beta), (3, 1))
        sds = patterns.entries(starts[:, :size]) + 0.1
        starts[:, :size] = patterns.of_entries(sds * [[1], [0.2], [0.01]])
        minimum = newton.Minimum(starts[:1], np.zeros(1), np.zeros((1, 0, 0)), np.zeros(1))
        if starts.size:
            minimum = newton.minimise(newton.differenced(self._objective), starts).best()
        minimum = settled(minimum, patterns, 1e-9)

        values = self.groups.values(minimum.x)
        constant = design.n_obs * np.log(2 * np.pi) - design.log_weight
        estimates = replace(
            normal.estimates,
            x=minimum.x[0],
            hessian=minimum.hessian[0],
            roots=[values.roots[0][0]],
            beta=values.beta[0],
            beta_covariance=2 * np.linalg.inv(minimum.hessian[0, size:, size:]),
            loglik=float(self.groups.loglik(minimum.x)[0] - constant / 2),
            sensitivity=None,
        )
        return Fitted(design, method, self, estimates, normal.point, sample)

    def _objective(self, x: Array, problems: Array) -> tuple[Array, Array]:
        groups, patterns = self.groups, self.groups.patterns
        value, gradient = groups.objective(x, problems)
        if self.normal.restricted and patterns.size:
            fixed, tau = groups.own[:-1], groups.sigma * patterns.entries(x[:, :1])
            weight = 1 / (1 / groups.precision + tau**2 / groups.population.information)
            information, change = ((w[:, None] * fixed) @ fixed.T for w in (weight, weight**2))
            value = value + np.linalg.slogdet(information)[1]
            slope = -np.trace(np.linalg.solve(information, change), axis1=1, axis2=2)
            along = 2 * tau * groups.sigma * patterns.entry_slopes(x)
            gradient[:, 0] += slope * along[:, 0] / groups.population.information
        return value, gradient

    def joint(self, fit: Fitted, what: str) -> Joint:
        groups = self.groups
        return Joint.near(fit.estimates.x, groups.objective, groups.values, 30.0 * fit.design.n_obs)

    def ml_loglik(self, fit: Fitted, points: int | None) -> float:
        joint, estimates = self.joint(fit, "compare"), fit.estimates
        here = joint.objective(estimates.x[None], np.zeros(1, int))[0]
        return estimates.loglik + float(here[0] - joint.minimum.value[0]) / 2

    def integrated(self, fit: Fitted) -> Posterior:
        def slopes(x: Array) -> tuple[Array, Array, Array]:
            value, _, score, information = self.groups.slopes(x)
            return value, score, information

        prior = prior_for(self.groups.patterns, self.normal.products)
        nodes = hyper_nodes(
            fit, prior, slopes, self.groups.loglik, self.normal.products.finest, reach=10
        )
        return self.groups.posterior(*nodes)

    def conditional(self, fit: Fitted, knows_beta: bool) -> Posterior:
        covariance = fit.estimates.beta_covariance * (0.0 if knows_beta else 1.0)
        return self.groups.posterior(*nodes_at_estimate(fit, covariance, self.groups.loglik))

    def _at_optimum(self, fit: Fitted) -> _Components:
        everyone = np.arange(len(self.groups.precision))
        return self.groups.conditionals(fit.estimates.x[None], everyone)

    def _moments(self, fit: Fitted) -> tuple[Array, Array]:
        shift = np.zeros((1, len(self.groups.precision)))
        return self._at_optimum(fit).mixture(np.ones(1), shift, np.ones(1)).moments()

    def modes(self, fit: Fitted) -> list[Array]:
        return [self._moments(fit)[0][None]]

    def mode_covariance(self, fit: Fitted, factor: int) -> Array:
        return self._moments(fit)[1][None, None] ** 2

    def own(self, fit: Fitted, factor: int) -> Own:
        variance = 1 / self.groups.precision[None, None]
        return Own(self._at_optimum(fit).deviation, variance, np.ones_like(variance))

    def robust_weights(self, fit: Fitted) -> Array:
        """Each group's expected λ: small for one that is treated as exceptional."""
        expected = (self._at_optimum(fit).shares * self.groups.scales).sum(axis=0)[0]
        return fit.require_sample("robust_weights").innermost.spread(expected)


INTEGRATOR = ScaleMixture
