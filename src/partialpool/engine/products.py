"""Rows to cross-products: all that a Gaussian model needs to know about its data.

With B = [X y], weights W and a group's random terms Z, the products are ZᵀWZ and ZᵀWB. BᵀWB is
kept in two parts. Each innermost group's own fit is (ZᵀWZ)⁻ZᵀWB, and `within` is what those fits
leave. The likelihood adds to `within`, so it loses no digits when τ dwarfs σ.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import stacks
from partialpool.engine.grouping import is_ones
from partialpool.engine.layout import Layout, RowMap
from partialpool.engine.newton import chunks

_CANCELLED = 1e-5


@frozen
class Rows:
    columns: Array  # [K, fixed columns and then the response, rows]
    terms: tuple[Array, ...]  # for each factor, [K, terms, rows]
    weights: Array | None  # [K, rows]

    def weighted(self, values: Array) -> Array:
        if self.weights is None:
            return values
        return self.weights[:, None] if is_ones(values) else values * self.weights[:, None]

    def gram(self) -> Array:
        """BᵀWB, a stretch of rows at a time, so that no weighted copy of them all is made."""
        if self.weights is None:
            return stacks.gram(self.columns, self.columns)
        batch, width, count = self.columns.shape
        stretches = (
            (self.columns[..., k], self.weights[:, None, k])
            for k in chunks(count, min(batch * width, 20))
        )
        return reduce(np.add, (stacks.gram(values * w, values) for values, w in stretches))


@frozen
class TermProducts:
    """ZᵀWZ, in the blocks that the layout calls for."""

    layout: Layout
    chain: Array  # [K, P, P, G]: by innermost group, over all P terms of the chain
    links: tuple[Array, ...]  # [K, P, terms, pairs] for each of layout.chain_pairs
    crossed: tuple[Array, ...]  # [K, terms, terms, pairs] for each of layout.crossed_pairs
    lineages: tuple[Array, ...]  # like `chain`, for each of layout.lineages

    def lineage(self, factor: int) -> "TermProducts":
        """Enough to eliminate a factor and the run nested in it."""
        layout, chain = self.layout, self.chain
        if factor in layout.crossed:
            position = layout.crossed.index(factor)
            layout, chain = layout.lineages[position], self.lineages[position]
        return TermProducts(replace(layout, chain_pairs=(), crossed_pairs=()), chain, (), (), ())

    @property
    def finest(self) -> float:
        """The smallest standard error of an innermost group's first term, over σ."""
        return float(self.chain[:, 0, 0].max() ** -0.5)

    def block(self, factor: int) -> Array:
        """A factor's own `[K, q, q, G]` block."""
        lineage = self.lineage(factor)
        layout, depth = lineage.layout, lineage.layout.chain.index(factor)
        first = sum(layout.widths[f] for f in layout.chain[:depth])
        terms = slice(first, first + layout.widths[factor])
        block = lineage.chain[:, terms, terms]
        for parent in layout.parents[:depth]:
            block = parent.sum(block)
        return block

    def information(self, factor: int) -> Array:
        """The `[K, q, G]` diagonal of that block."""
        block = self.block(factor)
        terms = np.arange(block.shape[1])
        return block[:, terms, terms]


@frozen
class Products(TermProducts):
    data: tuple[Array, ...]  # [K, terms, columns, groups]: ZᵀWB for each factor
    own: Array  # [K, terms, columns, G]
    within: Array  # [K, columns, columns]

    @cached_property
    def cost(self) -> int:
        """Roughly the numbers that one evaluation of the likelihood handles."""
        return self.layout.cost + sum(block[0].size for block in self.data) + self.within[0].size

    def select(self, index: Array | slice) -> Self:
        if len(self.within) == 1:
            return self
        return self._combined([self], lambda arrays: stacks.selected(arrays[0], index))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """One batch from several, in which every array varies along the batch."""
        return cls._combined(parts, np.concatenate)

    @classmethod
    def _combined(cls, parts: list[Self], combine: Callable[[list[Array]], Array]) -> Self:
        changed = {}
        for name in (field.name for field in fields(cls)[1:]):
            values = [getattr(part, name) for part in parts]
            if isinstance(values[0], tuple):
                changed[name] = tuple(combine(list(same)) for same in zip(*values, strict=True))
            else:
                changed[name] = combine(values)  # type: ignore[assignment]
        return replace(parts[0], **changed)  # type: ignore[arg-type]


def term_products(rowmap: RowMap, terms: tuple[Array, ...], weighted: list[Array]) -> TermProducts:
    layout = rowmap.layout

    def along(run: tuple[int, ...], blocks: tuple[Array, ...] | list[Array]) -> Array:
        return stacks.joined([blocks[factor] for factor in run])

    chain, *lineages = (
        rowmap.factors[run[0]].cross(along(run, weighted), along(run, terms), symmetric=True)
        for run in (layout.chain, *(lineage.chain for lineage in layout.lineages))
    )
    links = tuple(
        by_pair.cross(along(layout.chain, weighted), terms[pairs.other])
        for by_pair, pairs in zip(rowmap.chain_pairs, layout.chain_pairs, strict=True)
    )
    crossed = tuple(
        by_pair.cross(weighted[pairs.factor], terms[pairs.other])
        for by_pair, pairs in zip(rowmap.crossed_pairs, layout.crossed_pairs, strict=True)
    )
    return TermProducts(layout, chain, links, crossed, tuple(lineages))


def cross_products(rowmap: RowMap, rows: Rows) -> Products:
    first = rowmap.layout.chain[0]
    innermost, width = rowmap.factors[first], rowmap.layout.widths[first]
    weighted = [rows.weighted(terms) for terms in rows.terms]
    base = term_products(rowmap, rows.terms, weighted)
    data = tuple(g.cross(z, rows.columns) for g, z in zip(rowmap.factors, weighted, strict=True))

    own = stacks.solve_where_known(base.chain[:, :width, :width], data[first])
    total = rows.gram()
    within = total - stacks.inner(own, data[first])
    share = abs(within.diagonal(0, 1, 2)) / (abs(total.diagonal(0, 1, 2)) + 1e-300)
    if (share[:, -1] < _CANCELLED).any() and innermost.size < len(innermost.codes):
        left = rows.columns
        for term in range(width):
            left = left - rows.terms[first][:, term, None] * innermost.spread(own[:, term])
        within = rows.weighted(left) @ left.mT
    else:
        varies = share > 1e-12  # of a group-level column, only rounding error is left
        within *= varies[:, :, None] & varies[:, None]
    return Products(
        base.layout, base.chain, base.links, base.crossed, base.lineages, data, own, within
    )


def row_effects(rowmap: RowMap, terms: tuple[Array, ...], effects: list[Array]) -> Array:
    """Zb as `[K, rows]`, from each factor's `[K, terms, groups]` effects."""
    parts = [
        grouping.spread(effect[:, 0])
        if is_ones(z)
        else z[:, term] * grouping.spread(effect[:, term])
        for grouping, z, effect in zip(rowmap.factors, terms, effects, strict=True)
        for term in range(z.shape[1])
    ]
    return sum(parts[1:], parts[0])


def term_sums(rowmap: RowMap, terms: tuple[Array, ...], values: Array) -> list[Array]:
    """Zᵀv for `[K, rows]` values, as `[K, terms, 1, groups]` for each factor."""
    return [g.cross(z, values[:, None]) for g, z in zip(rowmap.factors, terms, strict=True)]
