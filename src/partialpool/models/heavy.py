"""Estimates with known errors whose true effects have heavy tails.

    y = xᵀβ + b + e,   e ~ N(0, se²),   b ~ τ · t(4)

A t is a normal whose precision is scaled by λ ~ Gamma(2, 2). The trapezoid rule in log λ turns it
into a finite mixture, so the likelihood and each group's posterior are sums over its components.
For REML, β is integrated out by Laplace's method with its expected information.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.engine import newton
from partialpool.engine.parameters import Parameters
from partialpool.models.fitted import Fitted
from partialpool.models.gaussian import GaussianFit, fit_gaussian
from partialpool.models.hyper import hyper_nodes
from partialpool.models.likelihood import Likelihood
from partialpool.models.prior import prior_for
from partialpool.models.search import settled
from partialpool.models.student import T_DF
from partialpool.posterior.independent import IndependentPosterior, beta_nodes
from partialpool.posterior.joint import Own
from partialpool.posterior.mixture import Mixture, NormalMixture
from partialpool.posterior.query import Posterior

_PRECISIONS = np.exp(np.arange(-24, 2.5, 0.85))[:, None, None]  # λ
_LOG_SHARES = T_DF / 2 * (np.log(_PRECISIONS) - _PRECISIONS)
_LOG_SHARES -= np.log(np.exp(_LOG_SHARES).sum())
_INFLATION = (T_DF + 3) / (T_DF + 1)  # a t informs its centre like a normal of this variance


@dataclass(frozen=True, eq=False)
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


@dataclass(frozen=True, eq=False)
class HeavyGroups:
    parameters: Parameters
    sigma: float
    own: Array  # [p + 1, G]: the columns and the response, in units of the effect
    precision: Array  # 1 / se²

    def at_nodes(self, x: Array, nodes: Array) -> "HeavyGroups":
        return self

    def _sd(self, x: Array) -> Array:
        return self.sigma * self.parameters.roots(x, self.sigma)[0][:, 0]

    def conditionals(self, x: Array, groups: Array) -> _Components:
        own = self.own[:, groups]
        precision = self.precision[groups] * (groups >= 0)
        deviation = own[-1] - x[:, self.parameters.size :] @ own[:-1]
        prior_variance = self._sd(x) ** 2 / _PRECISIONS
        borrowed = 1 / (1 + prior_variance * precision)
        logs = _LOG_SHARES + (np.log(borrowed) - deviation**2 * precision * borrowed) / 2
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
        size, sums = self.parameters.size, []
        for part in newton.chunks(len(self.precision), len(x) * len(_PRECISIONS) / 4):
            groups, fixed = np.arange(part.start, part.stop), self.own[:-1, part]
            found = self.conditionals(x, groups)
            weight = self.precision[part] * (1 - found.kept)
            slope = (found.shares * (weight**2 * found.deviation**2 - weight) / _PRECISIONS).sum(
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
            slope[:, None][:, :size] * self._sd(x) * self.sigma * np.cosh(x[:, :size]),
            score,
            information,
        )


@dataclass(frozen=True, eq=False)
class HeavyFit(Fitted):
    groups: HeavyGroups
    likelihood: Likelihood  # the normal one

    def _loglik(self, x: Array) -> Array:
        return self.groups.slopes(x)[0]

    @cached_property
    def given_variances(self) -> Posterior:
        return self.conditional(self.estimates.beta_covariance)

    def conditional(self, beta_covariance: Array) -> Posterior:
        most = 5000 // len(self.groups.precision)
        nodes = beta_nodes(
            self.estimates.x[None], np.ones(1), beta_covariance[None], most, self._loglik
        )
        return IndependentPosterior(self.groups, *nodes, len(_PRECISIONS), noise=1.0)

    @cached_property
    def integrated(self) -> Posterior:
        def slopes(x: Array) -> tuple[Array, Array, Array]:
            value, _, score, information = self.groups.slopes(x)
            return value, score, information

        prior = prior_for(self.design.parameters, self.likelihood.products)
        count = len(self.groups.precision)
        nodes = hyper_nodes(
            self.estimates, prior, slopes, self._loglik, count, self.likelihood.finest, reach=10
        )
        return IndependentPosterior(self.groups, *nodes, len(_PRECISIONS), noise=1.0)

    @cached_property
    def _at_optimum(self) -> _Components:
        return self.groups.conditionals(
            self.estimates.x[None], np.arange(len(self.groups.precision))
        )

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        shift = np.zeros((1, len(self.groups.precision)))
        return self._at_optimum.mixture(np.ones(1), shift, np.ones(1)).moments()

    @cached_property
    def modes(self) -> list[Array]:
        return [self._moments[0][None]]

    def mode_covariance(self, factor: int) -> Array:
        return self._moments[1][None, None] ** 2

    def own(self, factor: int) -> Own:
        variance = 1 / self.groups.precision[None, None]
        return Own(self._at_optimum.deviation, variance, np.ones_like(variance))

    def robust_weights(self) -> Array:
        """Each group's expected λ: small for one that is treated as exceptional."""
        expected = (self._at_optimum.shares * _PRECISIONS).sum(axis=0)[0]
        return self.require_sample("robust_weights").innermost.spread(expected)


def fit_heavy(design: Design, sample: Sample) -> HeavyFit:
    design.require_scalar("robust= for estimates")
    normal: GaussianFit = fit_gaussian(design, sample)
    model = normal.likelihood
    size = design.parameters.size
    sigma = normal.estimates.sigma or 1.0
    groups = HeavyGroups(
        design.parameters, sigma, model.products.own[0, 0], model.products.chain[0, 0, 0] / sigma**2
    )

    def objective(x: Array, problems: Array) -> tuple[Array, Array]:
        value, gradient = groups.objective(x, problems)
        if model.restricted and size:
            fixed, tau = groups.own[:-1], sigma * np.sinh(x[:, :1])
            weight = 1 / (1 / groups.precision + _INFLATION * tau**2)
            information, change = ((w[:, None] * fixed) @ fixed.T for w in (weight, weight**2))
            value = value + np.linalg.slogdet(information)[1]
            slope = -np.trace(np.linalg.solve(information, change), axis1=1, axis2=2)
            gradient[:, 0] += slope * 2 * _INFLATION * tau[:, 0] * sigma * np.cosh(x[:, 0])
        return value, gradient

    starts = np.tile(np.append(normal.estimates.x, normal.estimates.beta), (3, 1))
    starts[:, :size] = np.arcsinh((np.sinh(starts[:, :size]) + 0.1) * [[1], [0.2], [0.01]])
    minimum = newton.Minimum(
        starts[:1], objective(starts[:1], starts)[0], np.zeros((1, 0, 0)), np.zeros(1)
    )
    if starts.size:
        minimum = newton.minimise(newton.differenced(objective), starts).best()
    minimum = settled(minimum, design.parameters, 1e-9)
    x = minimum.x[0]
    constant = design.n_obs * np.log(2 * np.pi) - design.log_weight
    estimates = replace(
        normal.estimates,
        x=x,
        hessian=minimum.hessian[0],
        roots=[sigma * design.parameters.roots(x[None], sigma)[0][0]],
        beta=x[size:],
        beta_covariance=2 * np.linalg.inv(minimum.hessian[0, size:, size:]),
        loglik=float(groups.slopes(x[None])[0][0] - constant / 2),
        sensitivity=None,
    )
    return HeavyFit(design, estimates, normal.point, sample, groups, model)
