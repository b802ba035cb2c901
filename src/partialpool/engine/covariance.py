"""The entries of H⁻¹ that are needed, found from the outermost level inward.

A group's effect is its own noise, less its pull times all that lies above it. So

    Cov(u, anything above) = −pull · Cov(above, that)
    Cov(u, u)              = M⁻¹ − Cov(u, above) · pullᵀ

where "above" is the group's ancestors and the crossed effects. All are in units of σ², with the
fixed effects known.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import stacks
from partialpool.engine.elimination import Elimination


@frozen
class Loading:
    """How much of one factor's effects goes into each of several linear combinations."""

    factor: int
    groups: Array  # [n]; −1 is a group that was not in the data
    terms: Array  # [K, terms, n]


class Covariance:
    def __init__(self, elimination: Elimination) -> None:
        self._elimination, self._layout = elimination, elimination.layout
        layout = self._layout
        self.own: dict[int, Array] = {}  # [K, q, q, G] for each factor
        self._with_ancestors: dict[int, Array] = {}  # [K, q, ancestors' terms, G] for each level
        for factor in layout.crossed:
            effects = layout.effects(factor, np.arange(layout.sizes[factor]))
            self.own[factor] = elimination.crossed.entries(effects[:, None], effects[None])
        self._at_links: dict[int, Array] = {}  # `_with_crossed` at each level's own links
        path = None
        for depth in reversed(range(len(layout.chain))):
            path = self._descend(depth, path)

    def _descend(self, depth: int, path: Array | None) -> Array:
        """Fills in one level. `path` is the joint covariance of each parent and its ancestors."""
        level = self._elimination.levels[depth]
        own, q = level.inverse, level.inverse.shape[1]
        mixed = level.pull
        if path is not None:
            path = self._layout.parents[depth].spread(path)
            mixed = -stacks.times(level.pull, path)
        if level.coupling:
            links = level.coupling.links
            with_crossed = self._with_crossed(depth, links.groups.codes, links.effects)
            self._at_links[depth] = with_crossed
            pulled = links.groups.cross(level.coupling.pull, with_crossed)
            own, mixed = own - pulled[:, :, :q], mixed - pulled[:, :, q:]
        if path is not None:
            own = own - stacks.times(mixed, stacks.transposed(level.pull))
        self.own[level.factor], self._with_ancestors[depth] = own, mixed
        if path is None or depth == 0:
            return own
        lower = stacks.joined([stacks.transposed(mixed), path], axis=2)
        return stacks.joined([stacks.joined([own, mixed], axis=2), lower])

    def _with_crossed(self, depth: int, groups: Array, effects: Array) -> Array:
        """Cov(a group's and its ancestors' terms, a crossed effect): `[K, terms, pairs]`."""
        level = self._elimination.levels[depth]
        assert level.coupling is not None
        if depth in self._at_links:
            found, is_linked = level.coupling.find(groups, effects)
            if is_linked.all():
                return self._at_links[depth].take(found, axis=2)
        own = -self._elimination.crossed.pulled(level.coupling, groups, effects)
        if depth == len(self._layout.parents):
            return own
        above = self._with_crossed(depth + 1, self._layout.parents[depth].codes[groups], effects)
        own = own - stacks.times(level.pull.take(groups, axis=3), above[:, :, None])[:, :, 0]
        return stacks.joined([own, above])

    def variance(self, loadings: list[Loading]) -> Array:
        """The `[K, n]` variances of linear combinations of the effects b."""
        layout, roots = self._layout, self._elimination.roots
        total: Array = np.zeros(1)
        seen: dict[int, tuple[Array, Array]] = {}
        for loading in loadings:
            groups = loading.groups
            vector = stacks.premultiplied(roots[loading.factor].mT, loading.terms)
            if groups.min(initial=0) < 0:
                total = total + (vector**2).sum(axis=1) * (groups < 0)
                groups, vector = np.maximum(groups, 0), vector * (groups >= 0)
            seen[loading.factor] = groups, vector
            own = self.own[loading.factor].take(groups, axis=3)
            total = total + stacks.quadratic(vector, own, vector)
        crossed = [(f, *seen[f]) for f in layout.crossed if f in seen]
        for i, (factor, groups, vector) in enumerate(crossed):
            effects = layout.effects(factor, groups)
            for other, other_groups, other_vector in crossed[:i]:
                others = layout.effects(other, other_groups)
                between = self._elimination.crossed.entries(effects[:, None], others[None])
                total = total + 2 * stacks.quadratic(vector, between, other_vector)
            for depth, inner in enumerate(layout.chain):
                for term in range(len(effects) if inner in seen else 0):
                    inner_groups, inner_vector = seen[inner]
                    between = self._with_crossed(depth, inner_groups, effects[term])
                    shared = (inner_vector * between[:, : layout.widths[inner]]).sum(axis=1)
                    total = total + 2 * shared * vector[:, term]
        for depth in range(len(layout.parents)):
            if layout.chain[depth] in seen:
                total = total + 2 * self._ancestral(depth, seen)
        return total

    def joint(self, loadings: list[Loading], count: int) -> Array:
        """The `[K, n, n]` covariance of a few combinations of groups in the data, by one solve."""
        shapes = zip(self._layout.widths, self._layout.sizes, strict=True)
        sums = [np.zeros((1, terms, count, groups)) for terms, groups in shapes]
        for loading in loadings:
            sums[loading.factor][:, :, np.arange(count), loading.groups] = loading.terms
        targets = self._elimination.spherical(sums)
        return np.sum(list(map(stacks.inner, targets, self._elimination.solve(targets))), axis=0)

    def _ancestral(self, depth: int, seen: dict[int, tuple[Array, Array]]) -> Array:
        """The covariance of one level's part of each combination with its ancestors' parts."""
        layout = self._layout
        groups, vector = seen[layout.chain[depth]]
        mixed = self._with_ancestors[depth].take(groups, axis=3)
        total, start = np.zeros(1), 0
        for parent, factor in zip(layout.parents[depth:], layout.chain[depth + 1 :], strict=True):
            groups = parent.codes[groups]
            terms = slice(start, start + layout.widths[factor])
            start = terms.stop
            if factor in seen:
                # A group that is asked about under another parent shares nothing with it.
                upper = seen[factor][1] * (seen[factor][0] == groups)
                total = total + stacks.quadratic(vector, mixed[:, :, terms], upper)
        return total
