"""A posterior that is nearly normal at each node, with each group's own skew put back.

A group with q terms has q *anchors*: the combinations of β, its effects and its ancestors' effects
that its rows inform. Their true distributions are kept as bends (see `bent`), along the anchors
and halfway between each pair. Any other value is bent by its correlation with its group's anchors.
Draws keep the normal posterior's correlations.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.covariance import Loading
from partialpool.engine.solution import Solution
from partialpool.posterior.bent import ORDERS, BentMixture
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import Marginal, Query, evenly_drawn

_UNINFORMED = 1e-9  # the share of an anchor's variance that the earlier ones leave


@cache
def directions(terms: int) -> Array:
    """`[terms², terms]` unit vectors, among anchors that are made independent."""
    axes = np.eye(terms)
    between = [(a + sign * b) / np.sqrt(2) for a, b in combinations(axes, 2) for sign in (1, -1)]
    return np.array([*axes, *between])


@cache
def _interpolator(terms: int, power: int) -> Array:
    return np.linalg.inv((directions(terms) @ directions(terms).T) ** power)


@frozen
class Anchors:
    """Those of one factor's groups. The lists have that factor, and then its ancestors."""

    fixed: Array  # [q, p, G]
    factors: tuple[int, ...]
    groups: list[Array]  # [G]
    terms: list[Array]  # [q, that factor's terms, G]

    def loadings(self, anchor: int, groups: Array) -> list[Loading]:
        return [
            Loading(factor, codes[groups], terms[anchor][None, :, groups])
            for factor, codes, terms in zip(self.factors, self.groups, self.terms, strict=True)
        ]


class Moments:
    """Variances and covariances under a batch of solved nodes, with β's uncertainty."""

    def __init__(self, solution: Solution, beta_covariance: Array) -> None:
        self._solution, self._beta_covariance = solution, beta_covariance

    def variance(self, fixed: Array, loadings: list[Loading]) -> Array:
        slopes = self._solution.predicted(fixed, loadings)[1]
        shared = np.einsum("kpn,kpn->kn", self._beta_covariance @ slopes, slopes)
        return (self._solution.covariance.variance(loadings) + shared).clip(0)

    def mean(self, fixed: Array, loadings: list[Loading]) -> Array:
        return self._solution.predicted(fixed, loadings)[0]

    def _covariance(self, first: "_Value", second: "_Value") -> Array:
        """From the variance of their sum. Each is scaled to about one, to lose no digits."""
        a, b = (1 / np.sqrt(np.maximum(x.variance.mean(axis=0), 1e-100)) for x in (first, second))
        summed = {x.factor: replace(x, terms=a * x.terms) for x in first.loadings}
        for x in second.loadings:
            mine = summed.get(x.factor, replace(x, terms=0 * x.terms))
            summed[x.factor] = replace(x, terms=mine.terms + b * x.terms)
        total = self.variance(a * first.fixed + b * second.fixed, list(summed.values()))
        return (total - a * a * first.variance - b * b * second.variance) / (2 * a * b)

    def along(self, value: "_Value", anchors: Anchors, groups: Array) -> Array:
        """`[q, K, n]` covariances of a value with its groups' anchors, made independent."""
        distinct, which = np.unique(groups, return_inverse=True)
        earlier: list[tuple[_Value, Array, list[Array]]] = []  # with its row of Cholesky's factor
        found: list[Array] = []
        for index, fixed in enumerate(anchors.fixed):
            anchor = self.value(fixed[:, distinct], anchors.loadings(index, distinct))
            row: list[Array] = []
            for other, reciprocal, other_row in earlier:
                explained = sum(a * b for a, b in zip(row, other_row, strict=True))
                row.append((self._covariance(anchor, other) - explained) * reciprocal)
            left = anchor.variance - sum(entry**2 for entry in row)
            reciprocal = (
                np.where(left > _UNINFORMED * anchor.variance + 1e-200, left, np.inf) ** -0.5
            )
            earlier.append((anchor, reciprocal, row))
            spread = _Value(
                fixed[:, groups], anchors.loadings(index, groups), anchor.variance[:, which]
            )
            explained = sum(a[:, which] * b for a, b in zip(row, found, strict=True))
            found.append((self._covariance(value, spread) - explained) * reciprocal[:, which])
        return np.array(found)

    def value(self, fixed: Array, loadings: list[Loading]) -> "_Value":
        return _Value(fixed, loadings, self.variance(fixed, loadings))


@frozen
class _Value:
    fixed: Array
    loadings: list[Loading]
    variance: Array


@frozen
class Bends:
    """Of one factor's groups. Groups whose shape is the same at every node share one entry."""

    anchors: Anchors
    table: Array  # [ORDERS, directions, entries]; entry 0 is no bend
    entries: Array  # [K or 1, G]

    def at_nodes(self, nodes: Array | slice) -> "Bends":
        return self if len(self.entries) == 1 else replace(self, entries=self.entries[nodes])

    def of(self, moments: Moments, query: Query, groups: Array) -> Array:
        """The `[ORDERS, K, n]` bends of a query whose items belong to these groups."""
        value = moments.value(query.fixed, query.loadings)
        correlations = moments.along(value, self.anchors, groups) / np.sqrt(value.variance + 1e-200)
        length = np.sqrt((correlations**2).sum(axis=0))
        terms, entries = len(correlations), self.entries[:, groups]
        cosines = np.tensordot(directions(terms), correlations / (length + 1e-200), 1)
        # A cumulant of order m is a form of degree m in the direction, and is interpolated as one.
        cubes = cosines * cosines * cosines
        odd, even = (
            np.tensordot(_interpolator(terms, power), powers, 1)
            for power, powers in ((3, cubes), (4, cubes * cosines))
        )
        if terms > 1:  # so that a bend which is the same in all directions stays whole
            even /= np.maximum(even.sum(axis=0), 0.1)
        bend, fading = np.empty((ORDERS, *length.shape)), np.ones(length.shape)
        for order, table in enumerate(self.table):
            fading *= np.minimum(length, 1)
            bend[order] = fading * ((even if order % 2 else odd) * table[:, entries]).sum(axis=0)
        return bend


@frozen
class AnchoredPosterior:
    normal: JointPosterior
    bends: list[Bends]  # for the factors that have any

    @property
    def weights(self) -> Array:
        return self.normal.weights

    def at_nodes(self, nodes: Array, weights: Array) -> "AnchoredPosterior":
        bends = [bends.at_nodes(nodes) for bends in self.bends]
        return AnchoredPosterior(self.normal.at_nodes(nodes, weights), bends)

    @property
    def piece(self) -> int:
        return max(64, self.normal.piece // 5)

    def _bend(self, query: Query) -> Array:
        """A row is in a group of every factor, so the bends overlap. The strongest one leads."""
        query = self.normal.live(query)
        total = np.zeros((ORDERS, len(self.weights), len(query)))
        votes = np.full(total.shape[1:], 1e-200)
        asked = [(bends, _groups_of(bends, query)) for bends in self.bends]
        for nodes, solution in self.normal.solutions():
            moments = Moments(solution, self.normal.beta_covariance_of(solution, nodes))
            for bends, groups in asked:
                items = np.flatnonzero((groups >= 0) & bends.entries[0, groups].astype(bool))
                if len(items):
                    bend = bends.at_nodes(nodes).of(moments, query[items], groups[items])
                    vote = (bend[:3] ** 2).sum(axis=0) ** 2
                    total[:, nodes, items] += vote * bend
                    votes[nodes, items] += vote
        return total / votes

    def _mixture(self, query: Query, normal: Marginal) -> BentMixture:
        mixture = normal.mixture
        sds = np.sqrt(mixture.variances)
        return BentMixture(mixture.weights, mixture.means, sds, self._bend(query))

    def marginal(self, query: Query, as_groups: bool = False) -> Marginal:
        normal = self.normal.marginal(query, as_groups)
        return replace(normal, mixture=self._mixture(query, normal))

    def draws(self, query: Query, count: int, rng: np.random.Generator) -> Iterator[Array]:
        mixture = self._mixture(query, self.normal.marginal(query))
        picked = evenly_drawn(self.weights, count, rng.random())
        for block in self.normal.draws_at(picked, query, rng):
            yield mixture.bent(block, picked[: len(block)])
            picked = picked[len(block) :]


def _groups_of(bends: Bends, query: Query) -> Array:
    """Each item's group in the factor of these bends, or −1 if it is under other ancestors."""
    anchors, asked = bends.anchors, {x.factor: x.groups for x in query.loadings}
    groups = asked.get(anchors.factors[0], np.full(len(query), -1))
    for factor, codes in zip(anchors.factors[1:], anchors.groups[1:], strict=True):
        if factor in asked:
            groups = np.where(asked[factor] == codes[groups], groups, -1)
    return groups
