"""What the elimination needs from the crossed block, and the choice of solver for it."""

from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import stacks
from partialpool.engine.coupling import Coupling
from partialpool.engine.dense import DenseBlock
from partialpool.engine.layout import Layout


class CrossedBlock(Protocol):
    """The Schur complement S of the crossed effects. Vectors are `[K, columns, effects]`."""

    @property
    def logdet(self) -> Array: ...

    def solve(self, vectors: Array) -> Array:
        """S⁻¹ times the vectors."""

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Vectors from N(0, S⁻¹)."""

    def entries(self, rows: Array, columns: Array) -> Array:
        """Entries of S⁻¹, as `[K, *shape of the indices]`."""

    def pulled(self, coupling: Coupling, groups: Array, effects: Array) -> Array:
        """The `[K, terms, pairs]` entries of pull · S⁻¹."""


def crossed_block(layout: Layout, blocks: list[Array], couplings: list[Coupling]) -> CrossedBlock:
    """`blocks` holds ΛᵀZᵀWZΛ for each of `layout.crossed_pairs`."""
    rows, columns, values = [], [], []
    for pairs, block in zip(layout.crossed_pairs, blocks, strict=True):
        first = layout.effects(pairs.factor, pairs.groups)[:, None]
        second = layout.effects(pairs.other, pairs.other_groups)[None]
        lower = second >= first
        rows.append(np.broadcast_to(second, lower.shape)[lower])
        columns.append(np.broadcast_to(first, lower.shape)[lower])
        values.append(block[:, lower])
    entries = np.concatenate(rows), np.concatenate(columns), stacks.joined(values)
    if layout.is_iterative:
        from partialpool.engine.iterative import IterativeBlock

        return IterativeBlock(layout.crossed_size, *entries, couplings, layout.step_limit)
    return DenseBlock(layout.crossed_size, *entries, couplings)
