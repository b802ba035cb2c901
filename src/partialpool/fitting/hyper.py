"""Nodes over τ and β together, for the models in which groups are independent given both."""

from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import newton
from partialpool.fitting.fitted import Fitted
from partialpool.posterior import rules
from partialpool.posterior.independent import beta_nodes
from partialpool.posterior.variances import Prior, scalar_nodes

Slopes = Callable[[Array], tuple[Array, Array, Array]]  # log-likelihood, β's score and information
LogLikelihood = Callable[[Array], Array]
PER_GROUP = 12  # the cost of one group at one node
_NARROW = 0.15  # the posterior SD of log τ
_LARGE, _VERY_LARGE = 200, 20  # budgets: those of 100 and of 1,000 groups


def _if_affordable(fit: Fitted, log_likelihood: LogLikelihood) -> LogLikelihood | None:
    """With very many groups the normal weights need no correction."""
    return log_likelihood if fit.method.budget > _VERY_LARGE else None


def nodes_at_estimate(
    fit: Fitted, beta_covariance: Array, log_likelihood: LogLikelihood
) -> tuple[Array, Array]:
    """Over β alone."""
    x, most = fit.estimates.x[None], min(int(fit.method.budget), 500)
    correct = _if_affordable(fit, log_likelihood)
    return beta_nodes(x, np.ones(1), beta_covariance[None], most, correct)


def hyper_nodes(
    fit: Fitted,
    prior: Prior,
    slopes: Slopes,
    log_likelihood: LogLikelihood,
    finest: float,
    reach: float,
) -> tuple[Array, Array]:
    """`log_likelihood` is exact. `slopes` need only be close: it places the nodes."""
    estimates, patterns = fit.estimates, prior.patterns
    centre = estimates.x
    fixed = len(estimates.beta)
    covariance = newton.covariance_of(estimates.hessian, flattest=1e-3) if len(centre) else centre
    correct = _if_affordable(fit, log_likelihood)
    most = int(np.clip(fit.method.budget, 2, 500))
    if not patterns.size:
        return nodes_at_estimate(fit, estimates.beta_covariance, log_likelihood)
    sd = np.sqrt(covariance[0, 0]) or 1.0
    if (
        fit.method.budget <= _LARGE
        and sd < _NARROW * np.tanh(centre[0])
        and len(centre) * sd**2 < centre[0] ** 2 / 4
    ):

        def log_density(x: Array) -> Array:
            return np.asarray(
                correct(x) + np.log(patterns.entry_slopes(x)[:, 0]) if correct else np.zeros(len(x))
            )

        return rules.axis_rule(log_density, centre, covariance + 1e-12 * np.eye(len(centre)))

    def peak(taus: Array) -> tuple[Array, Array, Array]:
        """At each τ: the parameters with β at its peak, the log-likelihood, and β's information."""
        x = np.tile(centre, (len(taus), 1))
        x[:, 0] = taus[:, 0]
        value, score, information = slopes(x)
        longest = 1 + patterns.entries(taus)
        for _ in range(25 if fixed else 0):
            step = np.linalg.solve(information, score[:, :, None])[:, :, 0]
            if np.vecdot(step, score)[value > value.max() - 15].max() < 0.01:
                break
            trial = x.copy()
            trial[:, -fixed:] += step * np.minimum(
                1, longest / (abs(step).max(axis=1, keepdims=True) + 1e-300)
            )
            found = slopes(trial)
            better = found[0] >= value
            longest[~better] = abs(trial - x).max(axis=1, keepdims=True)[~better] / 3
            for kept, fresh in zip((x, value, score, information), (trial, *found), strict=True):
                kept[better] = fresh[better]
        return x, value, information

    def marginal(taus: Array) -> Array:
        _, value, information = peak(taus)
        return value - np.linalg.slogdet(information)[1] / 2

    taus, weights = scalar_nodes(prior, marginal, centre[0], sd, finest, min(most // 5, 28), reach)
    x, value, information = peak(taus)
    if correct:
        weights = rules.normalised(np.log(weights) + correct(x) - value)
    kept = weights > 1e-9
    return beta_nodes(x[kept], weights[kept], np.linalg.inv(information[kept]), most, correct)
