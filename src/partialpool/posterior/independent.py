"""A posterior for one scalar effect, under which groups are independent given β and τ.

The nodes cover β as well as τ, so each group's own posterior can have any shape.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.newton import chunks
from partialpool.posterior import rules
from partialpool.posterior.mixture import Mixture, normal_rule
from partialpool.posterior.query import Marginal, Query, evenly_drawn


class Conditionals(Protocol):
    """The posteriors of n groups' effects at each of K nodes."""

    @property
    def log_evidence(self) -> Array: ...

    @property
    def borrowed(self) -> Array: ...

    def mixture(self, weights: Array, shift: Array, stretch: Array) -> Mixture:
        """The distribution of shift + stretch · b, over the nodes."""

    def sample(self, nodes: Array, rng: np.random.Generator) -> Array: ...


class Groups(Protocol):
    def conditionals(self, x: Array, groups: Array) -> Conditionals:
        """Group −1 is a new one."""

    def at_nodes(self, x: Array, nodes: Array) -> "Groups":
        """For many questions at just `x[nodes]`."""


@frozen
class IndependentPosterior:
    groups: Groups
    x: Array  # [K, parameters], with β last
    weights: Array
    components: int = 10  # roughly, in each group's posterior at one node
    noise: float = 0.0  # σ², in the response's units, where the components are normal

    def at_nodes(self, nodes: Array, weights: Array) -> "IndependentPosterior":
        return replace(
            self, groups=self.groups.at_nodes(self.x, nodes), x=self.x[nodes], weights=weights
        )

    @property
    def piece(self) -> int:
        return max(16, 600_000 // (len(self.weights) * self.components))

    def _parts(self, query: Query) -> tuple[Conditionals, Array, Array]:
        (own,) = query.loadings
        beta = self.x[:, self.x.shape[1] - len(query.fixed) :]
        shift = query.offset + query.scale * (beta @ query.fixed)
        return self.groups.conditionals(self.x, own.groups), shift, query.scale * own.terms[0, 0]

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        conditionals, shift, stretch = self._parts(query)
        mixture = conditionals.mixture(self.weights, shift, stretch)
        if query.noise is not None:
            mixture.variances = mixture.variances + query.noise * self.noise
        return Marginal(mixture, self.weights @ shift, self.weights @ conditionals.borrowed)

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        conditionals, shift, stretch = self._parts(query)
        picked = evenly_drawn(self.weights, count, rng.random())
        for part in chunks(count, len(query) / 10):
            yield shift[picked[part]] + stretch * conditionals.sample(picked[part], rng)


def beta_nodes(
    x: Array,
    weights: Array,
    covariance: Array,
    most: int,
    log_likelihood: Callable[[Array], Array] | None,
    at_nodes: Array | None = None,
) -> tuple[Array, Array]:
    """Spreads each node over β, with its `[K, p, p]` covariance, into about `most` nodes or fewer.

    With `log_likelihood`, the weights are corrected from that normal to the true posterior.
    `at_nodes` is its value at `x`, if that is known.
    """
    count, size = len(x), covariance.shape[1]
    if not size or not covariance.any():
        return x, weights
    each = max(most // count, 2)
    if size <= 2 and each >= 3**size:
        points, shares = normal_rule(
            min(int(each ** (1 / size) - 1) // 2 * 2 + 1, 9 if size == 1 else 5)
        )
        normal = np.tile(list(product(points, repeat=size)), (count, 1, 1))
        shares = np.prod(list(product(shares, repeat=size)), axis=1)
    else:
        pairs = max(min(each, 256 // count + 8) // 2, -(-(size + 1) // count))
        half = rules.normal_points(2 * pairs * count, size)[: pairs * count].reshape(
            count, pairs, size
        )
        normal = np.concatenate([half, -half], axis=1)
        shares = np.full(2 * pairs, 0.5 / pairs)
    spread = np.repeat(x[:, None], len(shares), axis=1)
    spread[:, :, -size:] += normal @ np.linalg.cholesky(covariance).mT
    spread = spread.reshape(-1, x.shape[1])
    log_weights = np.log(np.outer(weights, shares))
    if log_likelihood:
        at_nodes = log_likelihood(x) if at_nodes is None else at_nodes
        change = log_likelihood(spread).reshape(count, -1) - at_nodes[:, None]
        log_weights += np.minimum(change + (normal**2).sum(axis=2) / 2, 4)
    weights = rules.normalised(log_weights.ravel())
    kept = weights > 1e-8
    return spread[kept], weights[kept] / weights[kept].sum()
