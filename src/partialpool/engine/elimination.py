"""Blocked Cholesky elimination of the random effects.

Write each group's effects as b = Λu, where ΛΛᵀ = Ψ is their covariance over σ² and u is spherical.
Given the fixed effects, u has precision H / σ², with H = I + ΛᵀZᵀWZΛ. This module factors H:
first the chain, one small block per group, and then the Schur complement of the crossed factors.

Eliminating a group with block M, and coupling C to whatever lies above it, leaves

    u_group | above ~ N(M⁻¹t − M⁻¹C · u_above,  σ²M⁻¹)

M⁻¹C is the group's `pull`. Solves, draws and covariances all run along these conditionals.
"""

from functools import cached_property, reduce
from operator import add

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import stacks
from partialpool.engine.coupling import Coupling
from partialpool.engine.crossed import CrossedBlock, crossed_block
from partialpool.engine.products import TermProducts

# Added to Ψ so that Λ has an inverse at the boundary. It moves a deviance by 1e-12 a row.
_RIDGE = 1e-12
_SINGULAR = 1e-10
_COFACTORS = np.array([[1.0, -1.0], [-1.0, 1.0]])


@frozen
class Level:
    factor: int
    block: Array  # [K, q, q, G]: M − I
    inverse: Array  # [K, q, q, G]
    pivots: Array  # [K, up to q, G], whose product is |M|
    pull: Array  # [K, q, ancestors' terms, G]
    coupling: Coupling | None  # C and M⁻¹C for the crossed effects

    @cached_property
    def root(self) -> Array:
        """The Cholesky factors of `inverse`."""
        lower = np.linalg.cholesky(np.moveaxis(self.inverse, 3, 1))
        return np.ascontiguousarray(np.moveaxis(lower, 1, 3))


@frozen
class Sweep:
    """Right-hand sides after the upward pass, and their solutions given all that lies above."""

    targets: list[Array]
    solutions: list[Array]


def invertible_root(root: Array) -> tuple[Array, Array]:
    """A square root of ΛΛᵀ, plus the ridge where that is nearly singular, and its inverse."""
    if root.shape[1] == 1:
        ridged = np.sqrt(np.maximum(root * root, _RIDGE))
        return ridged, 1 / ridged
    if root.shape[1] == 2:  # in closed form: batched SVDs are slow
        cofactors, flat = root[:, ::-1, ::-1] * _COFACTORS, root.reshape(-1, 4)
        determinant = np.vecdot(root[:, 0], cofactors[:, 0])
        is_singular = determinant**2 <= _SINGULAR * np.vecdot(flat, flat)
        if not np.count_nonzero(is_singular):
            return root, cofactors.mT / determinant[:, None, None]
        a, b, c, d = flat.T
        top, bottom = a * a + b * b, c * c + d * d
        ridge = _RIDGE * is_singular
        first = np.sqrt(top + ridge)
        below, zero = (a * c + b * d) / first, 0 * first
        last = np.sqrt((determinant**2 + ridge * bottom) / (top + ridge) + ridge)
        both = np.array(
            [first, zero, below, last, 1 / first, zero, -below / first / last, 1 / last]
        )
        ridged, inverse = both.reshape(2, 2, 2, -1).transpose(0, 3, 1, 2)
        return ridged, inverse
    axes, lengths, _ = np.linalg.svd(root)
    lengths = np.sqrt(np.maximum(lengths * lengths, _RIDGE))[:, None]
    return axes * lengths, (axes / lengths).mT


class Elimination:
    """H factored, for a batch of `[K, q, q]` roots Λ. Vectors are lists of `[K, q, columns, G]`."""

    def __init__(self, products: TermProducts, roots: list[Array]) -> None:
        self.products, self.layout = products, products.layout
        layout = products.layout
        self.roots, self.inverse_roots = map(list, zip(*map(invertible_root, roots), strict=True))
        path = stacks.block_diagonal([self.roots[f] for f in layout.chain])
        cross = stacks.sandwiched(path, products.chain, path)
        links = self._scaled_links(path) if layout.crossed else None
        self.levels: list[Level] = []
        for depth, factor in enumerate(layout.chain):
            q = layout.widths[factor]
            block, above = cross[:, :q, :q], cross[:, :q, q:]
            inverse, pivots = stacks.invert(stacks.plus_identity(block))
            pull, coupling = above, None
            if depth < len(layout.parents):
                pull = stacks.times(inverse, above)
                left = cross[:, q:, q:] - stacks.times(stacks.transposed(above), pull)
                cross = layout.parents[depth].sum(left)
            if links is not None:
                pattern, own = layout.links[depth], links[:, :q, None]
                pulled = stacks.times(pattern.groups.spread(inverse), own)
                coupling = Coupling(pattern, layout.crossed_size, own[:, :, 0], pulled[:, :, 0])
                if pattern.upward is not None:
                    carried = stacks.times(stacks.transposed(pattern.groups.spread(pull)), own)
                    links = pattern.upward.sum(links[:, q:] - carried[:, :, 0])
            self.levels.append(Level(factor, block, inverse, pivots, pull, coupling))

    def _scaled_links(self, path: Array) -> Array:
        blocks = [
            stacks.sandwiched(path, block, self.roots[factor])
            for block, factor in zip(self.products.links, self.layout.crossed, strict=True)
        ]
        links = stacks.joined([block.reshape(*block.shape[:2], -1) for block in blocks], axis=2)
        order = self.layout.link_order
        return links if order is None else links.take(order, axis=2)

    @cached_property
    def crossed(self) -> CrossedBlock:
        blocks = [
            stacks.sandwiched(self.roots[pairs.factor], block, self.roots[pairs.other])
            for pairs, block in zip(self.layout.crossed_pairs, self.products.crossed, strict=True)
        ]
        couplings = [level.coupling for level in self.levels if level.coupling]
        return crossed_block(self.layout, blocks, couplings)

    @property
    def logdet(self) -> Array:
        """log |H|, which is log |V| for the rows' covariance V = W⁻¹ + ZΨZᵀ, less log |W⁻¹|."""
        chain = reduce(add, (np.log(level.pivots).sum(axis=(1, 2)) for level in self.levels))
        return chain + self.crossed.logdet if self.layout.crossed else chain

    def spherical(self, sums: list[Array] | tuple[Array, ...]) -> list[Array]:
        """Zᵀv to ΛᵀZᵀv."""
        return [stacks.premultiplied(r.mT, s) for r, s in zip(self.roots, sums, strict=True)]

    def effects(self, vectors: list[Array]) -> list[Array]:
        """u to b."""
        return [stacks.premultiplied(r, u) for r, u in zip(self.roots, vectors, strict=True)]

    def scores(self, vectors: list[Array]) -> list[Array]:
        """u to Ψ⁻¹b, which at a solution is ZᵀW times the residuals."""
        inverses = self.inverse_roots
        return [stacks.premultiplied(r.mT, u) for r, u in zip(inverses, vectors, strict=True)]

    def upward(self, targets: list[Array]) -> Sweep:
        """The first half of a solve: one entry for each level, and one for the crossed block."""
        layout, sweep, carried = self.layout, Sweep([], []), None
        crossed = self._flattened(targets) if layout.crossed else None
        for depth, level in enumerate(self.levels):
            target, q = targets[level.factor], layout.widths[level.factor]
            if carried is not None:
                target = target + carried[:, :q]
            sweep.targets.append(target)
            sweep.solutions.append(stacks.times(level.inverse, target))
            if depth < len(layout.parents):
                passed = -stacks.times(stacks.transposed(level.pull), target)
                carried = layout.parents[depth].sum(
                    passed if carried is None else passed + carried[:, q:]
                )
            if level.coupling and crossed is not None:
                crossed = crossed - level.coupling.toward_crossed(target)
        if crossed is not None:
            sweep.targets.append(crossed[:, None])
            sweep.solutions.append(self.crossed.solve(crossed)[:, None])
        return sweep

    def downward(self, solutions: list[Array]) -> list[Array]:
        """The second half of a solve: from the conditional solutions to each factor's vectors."""
        layout, found, above = self.layout, {}, None
        crossed = solutions[-1][:, 0]
        for factor, offset in layout.offsets.items():
            shape = layout.widths[factor], layout.sizes[factor]
            part = crossed[:, :, offset : offset + shape[0] * shape[1]]
            found[factor] = part.reshape(*part.shape[:2], *shape).swapaxes(1, 2)
        for depth in reversed(range(len(self.levels))):
            level, vector = self.levels[depth], solutions[depth]
            if level.coupling:
                vector = vector - level.coupling.from_crossed(crossed)
            if above is not None:
                above = layout.parents[depth].spread(above)
                vector = vector - stacks.times(level.pull, above)
            found[level.factor] = vector
            if depth:
                above = vector if above is None else stacks.joined([vector, above])
        return [found[factor] for factor in range(len(layout.sizes))]

    def solve(self, targets: list[Array]) -> list[Array]:
        """H⁻¹ times the targets."""
        return self.downward(self.upward(targets).solutions)

    def draw(self, count: int, rng: np.random.Generator) -> list[Array]:
        """`count` columns from N(0, H⁻¹) for each member of the batch."""
        noise = []
        for level in self.levels:
            batch, q, _, groups = level.inverse.shape
            normal = rng.standard_normal((batch, q, count, groups))
            noise.append(stacks.times(level.root, normal))
        if self.layout.crossed:
            noise.append(self.crossed.draw(count, rng)[:, None])
        return self.downward(noise)

    def _flattened(self, vectors: list[Array]) -> Array:
        parts = [vectors[factor].swapaxes(1, 2) for factor in self.layout.crossed]
        return stacks.joined([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)
