"""What all the other groups say of each related group, by dense matrices, as a check."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.related.posterior import posterior_of

_MOST_GROUPS = 4000


def from_the_others(fitted: Fitted) -> tuple[Array, Array]:
    """The mean and precision of each effect without its own rows, with all else at its estimate."""
    posterior = posterior_of(fitted, "all")
    if posterior.relation.size > _MOST_GROUPS:
        raise PartialPoolError(
            f"verify() checks related groups by dense matrices, so it takes at most "
            f"{_MOST_GROUPS:,} rows of the table, and not {posterior.relation.size:,}."
        )
    prior = posterior.relation.dense(fitted.estimates.numbers)
    sums = posterior.sums.over(posterior.variance)
    weights, totals = sums.weights[0], np.append(-fitted.estimates.beta, 1) @ sums.by_group[0]
    covariance = np.linalg.solve(np.eye(len(prior)) + prior * weights, prior)
    variances = covariance.diagonal().clip(1e-300)
    precisions = np.maximum(1 / variances - weights, 1e-12 * weights)
    return (covariance @ totals / variances - totals) / precisions, precisions
