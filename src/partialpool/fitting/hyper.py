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
Rule = Callable[[LogLikelihood, int], tuple[Array, Array]]  # over the leading coordinates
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
    """`log_likelihood` is exact. `slopes` need only be close: it places the nodes.

    Any coordinates between τ and β are held.
    """
    if not prior.patterns.size:
        return nodes_at_estimate(fit, fit.estimates.beta_covariance, log_likelihood)
    if found := narrow_nodes(fit, log_likelihood, varied=1):
        return found
    sd = np.sqrt(_covariance(fit)[0, 0]) or 1.0

    def rule(marginal: LogLikelihood, most: int) -> tuple[Array, Array]:
        count = min(most // 5, 28)
        return scalar_nodes(prior, marginal, fit.estimates.x[0], sd, finest, count, reach)

    return spread_nodes(fit, rule, slopes, log_likelihood)


def _covariance(fit: Fitted) -> Array:
    return newton.covariance_of(fit.estimates.hessian, flattest=1e-3)


def narrow_nodes(
    fit: Fitted, log_likelihood: LogLikelihood, varied: int
) -> tuple[Array, Array] | None:
    """Over the first `varied` coordinates and β, if many groups make that nearly normal."""
    centre, patterns, covariance = fit.estimates.x, fit.design.patterns, _covariance(fit)
    free = np.r_[:varied, len(centre) - len(fit.estimates.beta) : len(centre)]
    sd = np.sqrt(covariance[0, 0]) or 1.0
    is_narrow = sd < _NARROW * np.tanh(centre[0]) and len(free) * sd**2 < centre[0] ** 2 / 4
    is_narrow &= (covariance.diagonal()[1:varied] < _NARROW**2).all()
    if not (patterns.size and is_narrow and fit.method.budget <= _LARGE):
        return None
    correct = _if_affordable(fit, log_likelihood)

    def whole(points: Array) -> Array:
        x = np.tile(centre, (len(points), 1))
        x[:, free] = points
        return x

    def log_density(points: Array) -> Array:
        x = whole(points)
        return correct(x) + np.log(patterns.entry_slopes(x)[:, 0]) if correct else np.zeros(len(x))

    spread = covariance[np.ix_(free, free)] + 1e-12 * np.eye(len(free))
    points, weights = rules.axis_rule(log_density, centre[free], spread)
    return whole(points), weights


def spread_nodes(
    fit: Fitted, rule: Rule, slopes: Slopes, log_likelihood: LogLikelihood
) -> tuple[Array, Array]:
    """Each of the rule's nodes, spread over β."""
    correct = _if_affordable(fit, log_likelihood)
    most = int(np.clip(fit.method.budget, 2, 500))

    def marginal(leading: Array) -> Array:
        _, value, information = _peak(fit, slopes, leading)
        return value - np.linalg.slogdet(information)[1] / 2

    leading, weights = rule(marginal, most)
    x, value, information = _peak(fit, slopes, leading)
    if correct:
        rough, value = value, correct(x)
        weights = rules.normalised(np.log(weights) + value - rough)
    kept = weights > 1e-9
    covariance = np.linalg.inv(information[kept])
    return beta_nodes(x[kept], weights[kept], covariance, most, correct, at_nodes=value[kept])


def _peak(fit: Fitted, slopes: Slopes, leading: Array) -> tuple[Array, Array, Array]:
    """At the leading coordinates: the point with β at its peak, log L, and β's information."""
    x = np.tile(fit.estimates.x, (len(leading), 1))
    fixed, patterns = len(fit.estimates.beta), fit.design.patterns
    x[:, : leading.shape[1]] = leading
    value, score, information = slopes(x)
    longest = 1 + patterns.entries(x[:, : patterns.size]).sum(axis=1, keepdims=True)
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
