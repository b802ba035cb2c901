"""Nodes over τ and β together, for the models in which groups are independent given both."""

from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import newton
from partialpool.models.fitted import Estimates
from partialpool.posterior import rules
from partialpool.posterior.independent import beta_nodes
from partialpool.posterior.variances import Prior, scalar_nodes

Slopes = Callable[
    [Array], tuple[Array, Array, Array]
]  # log-likelihood; its score and information in β

_NARROW = 0.15  # the posterior SD of log τ
_MANY_GROUPS = 100
_BUDGET = 20_000  # groups times nodes


def hyper_nodes(
    estimates: Estimates,
    prior: Prior,
    slopes: Slopes,
    log_likelihood: Callable[[Array], Array],
    groups: int,
    finest: float,
    reach: float,
) -> tuple[Array, Array]:
    """`log_likelihood` is exact. `slopes` need only be close: it places the nodes."""
    centre = estimates.x
    size = prior.parameters.size
    fixed = len(estimates.beta)
    covariance = newton.covariance_of(estimates.hessian, flattest=1e-3) if len(centre) else centre
    correct = log_likelihood if groups < 10 * _MANY_GROUPS else None
    most = int(np.clip(_BUDGET / groups, 2, 500))
    if not size:
        return beta_nodes(centre[None], np.ones(1), estimates.beta_covariance[None], most, correct)
    sd = np.sqrt(covariance[0, 0]) or 1.0
    if (
        groups >= _MANY_GROUPS
        and sd < _NARROW * np.tanh(centre[0])
        and len(centre) * sd**2 < centre[0] ** 2 / 4
    ):

        def log_density(x: Array) -> Array:
            return np.asarray(
                correct(x) + np.log(np.cosh(x[:, 0])) if correct else np.zeros(len(x))
            )

        return rules.axis_rule(log_density, centre, covariance + 1e-12 * np.eye(len(centre)))

    def peak(taus: Array) -> tuple[Array, Array, Array]:
        """At each τ: the parameters with β at its peak, the log-likelihood, and β's information."""
        x = np.tile(centre, (len(taus), 1))
        x[:, 0] = taus[:, 0]
        value, score, information = slopes(x)
        longest = 1 + np.sinh(taus)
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
