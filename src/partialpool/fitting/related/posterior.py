"""The posterior of related groups: at each node, jointly normal with a sparse structure.

A group's posterior mean is (1 − B)·own + B·population, where `population` is what all the other
groups alone say of it, and B = 1 − w·v for its precision w and its posterior variance v.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.related.sums import Solved, Sums
from partialpool.populations.relation import Relation
from partialpool.posterior.given import Given
from partialpool.posterior.mixture import NormalMixture
from partialpool.posterior.query import Marginal, Query, evenly_drawn

_FEW = 8  # values, whose own covariance is cheaper than a draw of every group


class _Moments(NamedTuple):
    """At each node. The effects' are given β, and have a last place for an unrelated group."""

    beta: Array
    beta_covariance: Array
    effects: Array
    variances: Array
    slopes: Array
    borrowed: Array
    lent: Array  # `borrowed` times what the other groups say of the effect


def _with_last(values: Array, last: Array | float) -> Array:
    return np.concatenate([values, np.broadcast_to(last, (*values.shape[:-1], 1))], axis=-1)


@frozen
class RelatedPosterior:
    relation: Relation
    settings: dict[str, Array]  # the relation's own
    sums: Sums
    variance: Array  # σ² at each node
    weights: Array
    knows_beta: bool = False

    def at_nodes(self, nodes: Array, weights: Array) -> "RelatedPosterior":
        return replace(
            self,
            settings={name: values[nodes] for name, values in self.settings.items()},
            sums=self.sums[nodes],
            variance=self.variance[nodes],
            weights=weights,
        )

    def widened(self, relation: Relation) -> "RelatedPosterior":
        """For a relation that has further groups, with no rows."""
        return replace(self, relation=relation, sums=self.sums.padded(relation.size))

    @property
    def piece(self) -> int:
        return max(64, int(2e5 // len(self.weights)))

    def _solved(self) -> Iterator[tuple[slice, Solved]]:
        count = len(self.weights)
        for nodes in chunks(count, self.relation.cost * self.sums.gram.shape[1]):
            work.report(f"node {nodes.stop} of {count}")
            yield nodes, self._solve(nodes)

    def _solve(self, nodes: slice) -> Solved:
        settings = {name: values[nodes] for name, values in self.settings.items()}
        return Solved(self.relation, settings, self.sums[nodes].over(self.variance[nodes]))

    @cached_property
    def moments(self) -> _Moments:
        parts = []
        for nodes, solved in self._solved():
            variances = solved.conditioned.variances()
            borrowed = (1 - solved.sums.weights * variances).clip(1e-12, 1)
            lent = borrowed * solved.effects - variances * solved.scores
            parts.append(
                _Moments(
                    beta=solved.beta,
                    beta_covariance=solved.beta_covariance * (0.0 if self.knows_beta else 1.0),
                    effects=_with_last(solved.effects, 0.0),
                    variances=_with_last(variances, self.settings["sd"][nodes, None] ** 2),
                    slopes=_with_last(solved.slopes, 0.0),
                    borrowed=_with_last(borrowed, 1.0),
                    lent=_with_last(lent, 0.0),
                )
            )
        return _Moments(*map(np.concatenate, zip(*parts, strict=True)))

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        found, (groups, term) = self.moments, effects_in(query)
        fixed = found.beta @ query.fixed
        slopes = query.fixed - term * found.slopes[:, :, groups]
        variances = term**2 * found.variances[:, groups]
        variances += np.einsum("kpn,kpn->kn", found.beta_covariance @ slopes, slopes)
        if query.noise is not None:
            variances += query.noise * self.variance[:, None]
        means = query.offset + query.scale * (fixed + term * found.effects[:, groups])
        mixture = NormalMixture(self.weights[:, None], means, query.scale**2 * variances.clip(0))
        if not as_groups:
            return Marginal(mixture)
        each = found.borrowed[:, groups]
        borrowed = self.weights @ each
        lent = self.weights @ (each * fixed + term * found.lent[:, groups])
        return Marginal(mixture, query.offset + query.scale * lent / borrowed, borrowed)

    def from_relatives(self) -> Array:
        """The weight, in each group's estimate, of the own values of those that it is tied to."""
        parts = [solved.conditioned.from_relatives() for _, solved in self._solved()]
        return (self.weights @ np.concatenate(parts)).clip(0)

    def common(self) -> Array:
        """For one node: the part of each effect that its whole period shares."""
        return self.relation.common(self._at_node(0), self._solve(slice(1)).scores[0])

    def _at_node(self, node: int) -> dict[str, float]:
        return {name: float(values[node]) for name, values in self.settings.items()}

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        groups, term = effects_in(query)
        picked = evenly_drawn(self.weights, count, rng.random())
        for node, total in zip(*np.unique(picked, return_counts=True), strict=True):
            solved, settings = self._solve(slice(node, node + 1)), self._at_node(node)
            root = np.linalg.cholesky(solved.beta_covariance[0]) * (0.0 if self.knows_beta else 1.0)
            effects = solved.effects[0, groups] * (groups >= 0)
            slopes = query.fixed - term * solved.slopes[0][:, groups] * (groups >= 0)
            mean = solved.beta[0] @ query.fixed + term * effects
            if len(query) <= _FEW:
                blocks = _errors_of_few(solved, groups, total, rng)
            else:
                blocks = self._errors_of_all(solved, settings, groups, total, rng)
            for errors in blocks:
                new = groups < 0
                errors[:, new] = settings["sd"] * rng.standard_normal((len(errors), new.sum()))
                shifts = rng.standard_normal((len(errors), len(root))) @ root.T
                yield query.offset + query.scale * (mean + shifts @ slopes + term * errors)

    def _errors_of_all(
        self,
        solved: Solved,
        settings: dict[str, float],
        groups: Array,
        count: int,
        rng: np.random.Generator,
    ) -> Iterator[Array]:
        """A draw from the prior, less what noisy rows would reveal of it, is a posterior error."""
        weights = solved.sums.weights
        for part in chunks(count, self.relation.cost / 4):
            prior = self.relation.sample(settings, part.stop - part.start, rng)
            revealed = weights * prior + np.sqrt(weights) * rng.standard_normal(prior.shape)
            yield (prior - solved.conditioned.solve(revealed[None])[0])[:, groups]


def posterior_of(fitted: Fitted, given: Given) -> RelatedPosterior:
    """Without any jumps."""
    posterior = fitted.posterior(given or "normal")
    assert isinstance(posterior, RelatedPosterior)
    return posterior


def _errors_of_few(
    solved: Solved, groups: Array, count: int, rng: np.random.Generator
) -> Iterator[Array]:
    """From their own covariance, which costs one solve for each."""
    lines = np.zeros((1, len(groups), solved.effects.shape[1]))
    lines[0, np.arange(len(groups)), groups] = 1
    variances, axes = np.linalg.eigh(solved.conditioned.solve(lines)[0][:, groups])
    yield rng.standard_normal((count, len(groups))) @ (axes * np.sqrt(variances.clip(0))).T


def effects_in(query: Query) -> tuple[Array, Array]:
    """Each value's group, and how much of that group's effect it holds."""
    if not query.loadings:
        return np.full(len(query), -1), np.zeros(len(query))
    (own,) = query.loadings
    return own.groups, own.terms[0, 0]
