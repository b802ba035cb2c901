"""A few reweighted nodes that give nearly the same answers as all of them, for very long queries.

On a sample of the query, each node has a mean, a second moment and two tail probabilities for
every item. These features have few important directions. Non-negative least squares matches the
full posterior along them, and needs no more nodes than directions (Carathéodory's theorem).
"""

import numpy as np

from partialpool.posterior.query import Posterior, Query

_WORTH_IT = 2e7  # nodes times items
_DIRECTIONS = 32
_SAMPLE = 200


def thinned(posterior: Posterior, query: Query, tail: float) -> Posterior:
    weights = posterior.weights
    if len(weights) < 2 * _DIRECTIONS or len(weights) * len(query) < _WORTH_IT:
        return posterior
    from scipy.optimize import nnls

    mixture = posterior.marginal(
        query[np.random.default_rng(0).integers(len(query), size=_SAMPLE)]
    ).mixture
    if len(mixture.means) != len(weights):  # a node has several components
        return posterior
    mean, sd = mixture.moments()
    gaps, items = (mixture.means - mean) / sd, np.arange(_SAMPLE)
    tails = [mixture.components(mixture.quantile(p), items)[0] * 10 for p in (tail, 1 - tail)]
    features = np.nan_to_num(np.hstack([gaps, (gaps**2 + mixture.variances / sd**2) / 2, *tails]))
    features -= weights @ features
    directions = np.linalg.eigh(features.T * weights @ features)[1].T[-_DIRECTIONS:]
    # The scaling makes the solver prefer typical nodes to extreme ones.
    system = np.vstack([directions @ features.T, np.full(len(weights), 100.0)])
    scale = (
        1
        / np.linalg.norm(system[:-1], axis=0).clip(np.median(np.linalg.norm(system[:-1], axis=0)))
        ** 2
    )
    fresh = nnls(system * scale, np.append(np.zeros(len(directions)), 100.0))[0] * scale
    return posterior.at_nodes(np.flatnonzero(fresh), fresh[fresh > 0] / fresh.sum())
