"""Linear combinations of the effects, and what any posterior can say about them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.covariance import Loading
from partialpool.posterior.mixture import Mixture


@frozen
class Query:
    """n values: offset + scale · (fixedᵀβ + Σ zᵀb + √noise · a fresh residual)."""

    fixed: Array  # [p, n]
    loadings: list[Loading]  # for a table of groups, their own factor comes first
    offset: Array
    scale: float
    noise: Array | None = None

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, index: Array | slice) -> "Query":
        return replace(
            self,
            fixed=self.fixed[:, index],
            loadings=[
                Loading(x.factor, x.groups[index], x.terms[..., index]) for x in self.loadings
            ],
            offset=self.offset[index],
            noise=None if self.noise is None else self.noise[index],
        )

    def at(self, beta: Array, effects: list[Array]) -> Array:
        """The values at `[..., p]` fixed and `[..., q, G]` random effects. New groups have none."""
        total = beta @ self.fixed
        for loading in self.loadings:
            terms = loading.terms[0] * (loading.groups >= 0)
            total = total + (terms * effects[loading.factor].take(loading.groups, axis=-1)).sum(-2)
        return self.offset + self.scale * total

    def times(self, factors: Array) -> "Query":
        """Each value times its own factor. There must be no noise."""
        loadings = [replace(loading, terms=loading.terms * factors) for loading in self.loadings]
        return Query(self.fixed * factors, loadings, self.offset * factors, self.scale)

    @property
    def population(self) -> "Query":
        """What the groups are pulled toward: everything but their own effects."""
        return replace(self, loadings=self.loadings[1:])


@frozen
class Marginal:
    mixture: Mixture
    population: Array | None = None  # these two are for tables of groups
    borrowed: Array | None = None


class Posterior(Protocol):
    @property
    def weights(self) -> Array: ...

    def at_nodes(self, nodes: Array, weights: Array) -> "Posterior":
        """With only these nodes, weighted anew."""

    @property
    def piece(self) -> int:
        """How many values to ask about at once."""

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        """Each value's own distribution, on the link scale."""

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Joint draws for groups in the data, in `[some draws, n]` blocks ordered by node."""


def pieces(posterior: Posterior, count: int) -> list[slice]:
    return [slice(start, start + posterior.piece) for start in range(0, count, posterior.piece)]


def evenly_drawn(weights: Array, count: int, start: float = 0.5) -> Array:
    """`count` nodes in proportion to their weights, by systematic sampling."""
    picked = np.searchsorted(np.cumsum(weights), (np.arange(count) + start) / count)
    return np.minimum(picked, len(weights) - 1)
