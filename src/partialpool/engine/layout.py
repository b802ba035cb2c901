"""Which factors are eliminated group by group, and which are left to the crossed block.

The *chain* is the widest run of factors in which each is nested in the next. Eliminating it,
innermost first, makes no fill among its own groups. All other factors are *crossed*: their effects
are numbered `offset + term * groups + group`. A *link* is a chain group and a crossed effect that
share a row.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping

EXACT_UP_TO = 8000  # crossed effects
_SCOUTED_FROM = 2000  # crossed effects
_STEP_COST = 2000  # of one step of conjugate gradients for each link, in units of size³
_FEWEST_STEPS = 15  # what a well-connected design needs


@frozen
class Pairs:
    """The groups of two factors that share a row."""

    factor: int
    other: int
    groups: Array
    other_groups: Array


@frozen
class Links:
    """The links of one level of the chain, sorted by group and then by crossed effect."""

    groups: Grouping
    effects: Array
    upward: Grouping | None  # to the next level's links

    @cached_property
    def bounds(self) -> Array:
        """Where each group's links start, and where the last one's end."""
        return np.append(self.groups.starts, len(self.effects))

    @cached_property
    def by_effect(self) -> Array:
        """The links in the order of their crossed effects."""
        return Grouping(self.effects, 0).order

    @cached_property
    def narrow(self) -> Array:
        """The effects of a block that is factored exactly, in a quarter of the memory."""
        return self.effects.astype(np.uint16)

    def compressed(self, terms: int) -> tuple[Array, Array]:
        """Column indices and row bounds of a matrix with this pattern once for each term."""
        if terms == 1:
            return self.effects, self.bounds
        starts = self.groups.starts + len(self.effects) * np.arange(terms)[:, None]
        return np.tile(self.effects, terms), np.append(starts, terms * len(self.effects))


@frozen
class Layout:
    sizes: tuple[int, ...]  # groups in each factor
    widths: tuple[int, ...]  # terms in each factor
    chain: tuple[int, ...]
    parents: tuple[Grouping, ...]  # from each level of the chain to the next
    chain_pairs: tuple[Pairs, ...]  # the innermost level with each crossed factor
    crossed_pairs: tuple[Pairs, ...]
    lineages: tuple["Layout", ...]  # each crossed factor, atop the run that is nested in it
    step_limit: int | None = None  # see `scout`

    @cached_property
    def crossed(self) -> tuple[int, ...]:
        return tuple(pairs.other for pairs in self.chain_pairs)

    @cached_property
    def offsets(self) -> dict[int, int]:
        counts = [self.sizes[f] * self.widths[f] for f in self.crossed]
        return {f: sum(counts[:i]) for i, f in enumerate(self.crossed)}

    @cached_property
    def crossed_size(self) -> int:
        return sum(self.sizes[f] * self.widths[f] for f in self.crossed)

    @cached_property
    def is_iterative(self) -> bool:
        """Whether this is a scout, or its crossed block would take too long to factor."""
        return self.step_limit is not None or self.crossed_size > EXACT_UP_TO

    @property
    def scout(self) -> "Layout | None":
        """This layout under the iterative solver, held to half the cost of factoring it exactly."""
        if self.crossed_size < _SCOUTED_FROM or self.is_iterative:
            return None
        links = sum(len(pairs.groups) for pairs in self.chain_pairs + self.crossed_pairs)
        steps = self.crossed_size**3 // (_STEP_COST * links)
        if steps < _FEWEST_STEPS:
            return None
        scout = replace(self, step_limit=steps)
        vars(scout).update(link_order=self.link_order, links=self.links)  # sorted only once
        return scout

    @cached_property
    def cost(self) -> int:
        """Roughly the numbers that one factorisation holds."""
        chain = sum(self.sizes[f] * self.widths[f] ** 2 for f in self.chain)
        return (
            chain
            + sum(len(p.groups) for p in self.chain_pairs)
            + min(self.crossed_size, EXACT_UP_TO) ** 2 // 4
        )

    @property
    def tolerance(self) -> float:
        """The gain in deviance at which a search stops: more where steps are costly, or noisy."""
        return 0.02 if self.is_iterative else 2e-5 if self.crossed_size > 500 else 1e-7

    def effects(self, factor: int, groups: Array) -> Array:
        """The `[terms, groups]` positions of a crossed factor's effects."""
        terms = np.arange(self.widths[factor])[:, None]
        return self.offsets[factor] + terms * self.sizes[factor] + groups

    @cached_property
    def link_order(self) -> Array | None:
        """Puts the `chain_pairs` values, joined end to end, in the order of the innermost links."""
        keys = self._link_keys
        return None if (keys[1:] > keys[:-1]).all() else np.argsort(keys)

    @cached_property
    def _link_keys(self) -> Array:
        keys = [
            pairs.groups * self.crossed_size + self.effects(pairs.other, pairs.other_groups)
            for pairs in self.chain_pairs
        ]
        return np.concatenate(keys, axis=None)

    @cached_property
    def links(self) -> tuple[Links, ...]:
        keys = self._link_keys if self.link_order is None else self._link_keys[self.link_order]
        levels = []
        for factor, parent in zip(self.chain, (*self.parents, None), strict=True):
            groups, effects = np.divmod(keys, self.crossed_size)
            upward = None
            if parent is not None:
                upward, keys = Grouping.of_keys(
                    parent.codes[groups] * self.crossed_size + effects,
                    parent.size * self.crossed_size,
                )
            levels.append(Links(Grouping(groups, self.sizes[factor]), effects, upward))
        return tuple(levels)


@frozen
class RowMap:
    """A layout, with the way that rows add up into each of its parts."""

    layout: Layout
    factors: tuple[Grouping, ...]
    chain_pairs: tuple[Grouping, ...]
    crossed_pairs: tuple[Grouping, ...]


def nesting(factors: Sequence[Grouping]) -> dict[tuple[int, int], Grouping]:
    """For each (inner, outer) pair of nested factors, the outer group of every inner one."""
    return {
        (i, o): Grouping(outer.codes[inner.member], outer.size)
        for i, inner in enumerate(factors)
        for o, outer in enumerate(factors)
        if i != o and inner.size >= outer.size and inner.is_constant(outer.codes)
    }


def widest_chain(
    counts: Sequence[int], nested: dict[tuple[int, int], Grouping], top: int | None = None
) -> tuple[int, ...]:
    """The nested run with the most effects, innermost first.

    With `top`, the one that ends there.
    """

    def effects(chain: tuple[int, ...]) -> int:
        return sum(counts[f] for f in chain)

    def ending_at(last: int) -> tuple[int, ...]:
        below = [ending_at(inner) for inner, outer in nested if outer == last]
        return (*max(below, key=effects, default=()), last)

    return max(map(ending_at, range(len(counts)) if top is None else [top]), key=effects)


def arrange(
    factors: Sequence[Grouping],
    widths: Sequence[int],
    nested: dict[tuple[int, int], Grouping],
    top: int | None = None,
) -> RowMap:
    """Lays the factors out. With `top`, keeps only that factor and the run nested in it."""
    sizes = tuple(factor.size for factor in factors)
    chain = widest_chain([s * w for s, w in zip(sizes, widths, strict=True)], nested, top)
    crossed = [f for f in range(len(factors)) if f not in chain and top is None]

    def pair(a: int, b: int) -> tuple[Grouping, Pairs]:
        if a == b:
            return factors[a], Pairs(a, a, np.arange(sizes[a]), np.arange(sizes[a]))
        rows, first, second = factors[a].crossed_with(factors[b])
        return rows, Pairs(a, b, first, second)

    with_chain = [pair(chain[0], f) for f in crossed]
    among = [pair(a, b) for a, b in combinations_with_replacement(crossed, 2)]
    layout = Layout(
        sizes,
        tuple(widths),
        chain,
        tuple(nested[step] for step in zip(chain, chain[1:], strict=False)),
        tuple(pairs for _, pairs in with_chain),
        tuple(pairs for _, pairs in among),
        tuple(arrange(factors, widths, nested, top=f).layout for f in crossed),
    )
    return RowMap(
        layout, tuple(factors), tuple(r for r, _ in with_chain), tuple(r for r, _ in among)
    )
