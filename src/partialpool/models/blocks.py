"""The cells of a count model with one scalar effect b, and each group's likelihood in b.

Under a Poisson model an intercept b scales all of a group's expected counts μ alike, so the group
is one cell with count Σy and expectation e^b Σμ, times a multinomial term that is free of b.

Under the logit it scales all of a group's odds o alike, so the log-likelihood
Σyη₀ + bΣy − Σ n log(1 + o e^b) needs no new exponential for each cell. Where n is 1, the logs of
many cells are one log of their product.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping
from partialpool.models.cells import Cells
from partialpool.models.families import Family, Logit, Poisson

_LONGEST_STEP = 1.5  # in η: short enough that Newton's method cannot cycle on a logistic
_PATIENCE = 8  # steps, after which a search that is still at a `_STEEP` η starts again from 0
_STEEP = 20.0
_BLOCK = 25_000  # cells whose working arrays stay in cache
_RUN = 32  # cells in one product
_LARGEST = 300.0  # the exp of twice this does not overflow
_MODERATE = _LARGEST / 2


@dataclass(frozen=True, eq=False)
class Block:
    """The cells of a run of groups."""

    groups: slice
    grouping: Grouping
    fixed: Array
    offset: Array
    z: Array | None  # None where it is 1
    y: Array
    size: Array

    @cached_property
    def reach(self) -> Array | float:
        """Each group's largest |z|."""
        return 1.0 if self.z is None else np.maximum.reduceat(abs(self.z), self.grouping.starts)

    def eta(self, base: Array, effects: Array) -> Array:
        spread = self.grouping.spread(effects)
        return base + (spread if self.z is None else spread * self.z)

    def sum(self, values: Array, power: int = 0) -> Array:
        """Each group's Σ values · z^power."""
        return self.grouping.sum(values if self.z is None or not power else values * self.z**power)

    @cached_property
    def totals(self) -> "Block":
        counts = self.sum(self.y)
        singles = Grouping(np.arange(len(counts)), len(counts))
        return replace(self, grouping=singles, y=counts, size=np.sign(self.sum(self.size)))

    @cached_property
    def runs(self) -> tuple[Array, Grouping] | None:
        """If each cell is one trial: the starts of short runs of cells, and the runs' groups."""
        if not (self.size == 1).all():
            return None
        starts = np.union1d(self.grouping.starts, np.arange(0, len(self.y), _RUN))
        return starts, Grouping(self.grouping.codes[starts], self.grouping.size)

    def at(self, family: Family, beta: Array) -> "Conditioned":
        base = beta @ self.fixed + self.offset
        # The short cuts take exp(η₀) apart from exp(b). In τ's tail only η₀ + b is moderate.
        if self.z is not None or abs(base).max() > _MODERATE:
            return Conditioned(self, family, base)
        if isinstance(family, Poisson):
            expected = self.size * family.mean(base)
            in_all = np.maximum(self.sum(expected), 1e-300)
            pooled = np.log(in_all)
            rest = self.sum(base * self.y) - pooled * self.totals.y
            return _Totals(
                self.totals, family, pooled, rest, cells=self, expected=expected, in_all=in_all
            )
        kind = _Odds if isinstance(family, Logit) else Conditioned
        return kind(self, family, base)


@dataclass(frozen=True, eq=False)
class Conditioned:
    """A block at known β, in as few cells as its groups' effects can tell apart."""

    block: Block
    family: Family
    base: Array  # η without the effects
    rest: Array | float = 0.0  # each group's log-likelihood that those cells leave out

    def along_beta(self, by_cell: Array) -> Array:
        """Turns a gradient in `base` into one in β."""
        return by_cell @ self.block.fixed.T

    def loglik(self, effects: Array) -> Array:
        """Each group's, without `rest`."""
        block = self.block
        return block.sum(self.family.loglik(block.eta(self.base, effects), block.y, block.size))

    def loglik_and_score(self, effects: Array) -> tuple[Array, Array]:
        """That, and each cell's score."""
        block, eta = self.block, self.block.eta(self.base, effects)
        loglik, score = self.family.loglik_and_score(eta, block.y, block.size)
        return block.sum(loglik), score

    def slopes(self, effects: Array) -> tuple[Array, Array]:
        """Each cell's score and weight."""
        block = self.block
        return self.family.slopes(block.eta(self.base, effects), block.y, block.size)

    def mode(
        self, precision: Array | float, start: Array, tolerance: float
    ) -> tuple[Array, Array, Array]:
        """Each group's most probable b, and the cells' scores and weights there."""
        block = self.block
        effects, usual = start, _LONGEST_STEP / np.maximum(block.reach, 1e-300)
        last: Array = np.zeros(1)
        for iteration in range(300):
            score, weight = self.slopes(effects)
            curvature = block.sum(weight, 2) + precision + 1e-300
            step = (block.sum(score, 1) - precision * effects) / curvature
            if (step * step * np.maximum(curvature, 1e-2)).max() < tolerance**2:
                break
            # A long way is covered by doubling the limit, and an overshoot by halving it.
            is_onward = step * last > 0
            longest = np.maximum(np.where(is_onward, 1.5 * abs(last), abs(last) / 2), usual)
            last = np.maximum(np.minimum(step, longest), -longest)
            effects = effects + last
            if iteration >= _PATIENCE and block.z is None:
                # Newton's method comes down an exponential by only 1 in each step.
                highest = np.maximum.reduceat(self.base, block.grouping.starts, axis=-1) + effects
                is_stranded = (highest > _STEEP) & (step < -0.5)
                effects = np.where(is_stranded, effects - highest, effects)
                last = np.where(is_stranded, 0, last)
        return np.broadcast_to(effects, step.shape), score, weight


@dataclass(frozen=True, eq=False, kw_only=True)
class _Totals(Conditioned):
    """Intercepts under a Poisson model: one cell for each group."""

    cells: Block
    expected: Array  # each original cell's μ
    in_all: Array  # each group's Σμ

    def along_beta(self, by_cell: Array) -> Array:
        taken = self.cells.grouping.spread((self.block.y - by_cell) / self.in_all)
        return (self.cells.y - self.expected * taken) @ self.cells.fixed.T


class _Odds(Conditioned):
    """Intercepts under the logit."""

    @cached_property
    def _at_zero(self) -> tuple[Array, Array]:
        return np.exp(self.base), self.block.sum(self.base * self.block.y)

    def _odds(self, effects: Array) -> Array:
        return self._at_zero[0] * self.block.grouping.spread(np.exp(np.minimum(effects, _LARGEST)))

    def slopes(self, effects: Array) -> tuple[Array, Array]:
        return Logit.slopes_at_odds(self._odds(effects), self.block.y, self.block.size)

    def _with_totals(self, effects: Array) -> tuple[Array, Array]:
        """The groups' log-likelihoods, and each cell's 1 + odds."""
        block, totals = self.block, 1 + self._odds(effects)
        linear = self._at_zero[1] + np.minimum(effects, _LARGEST) * block.totals.y
        if block.runs:
            starts, groups = block.runs
            with np.errstate(over="ignore"):
                products = np.multiply.reduceat(totals, starts, axis=-1)
            if products.max() < np.inf:
                return linear - groups.sum(np.log(products)), totals
        return linear - block.sum(block.size * np.log(totals)), totals

    def loglik(self, effects: Array) -> Array:
        return self._with_totals(effects)[0]

    def loglik_and_score(self, effects: Array) -> tuple[Array, Array]:
        loglik, totals = self._with_totals(effects)
        return loglik, self.block.y - self.block.size + self.block.size / totals


def blocks_of(cells: Cells, groups: Array | None = None, batch: int = 1) -> list[Block]:
    """The cells of some groups, in blocks. Group −1 has one empty cell."""
    grouping, z = cells.rowmap.factors[0], cells.terms[0][0, 0]
    arrays = [cells.fixed, cells.offset, z, cells.y, cells.size]
    counts = grouping.counts
    if groups is not None:
        counts = np.where(groups < 0, 1, counts[groups])
        index = np.arange(counts.sum()) + np.repeat(
            grouping.starts[groups] - np.cumsum(counts) + counts, counts
        )
        arrays = [array.take(index, axis=-1) for array in arrays]
        arrays[3:] = [array * np.repeat(groups >= 0, counts) for array in arrays[3:]]
    ends = np.append(0, np.cumsum(counts))
    cuts = np.unique(
        np.append(
            np.searchsorted(ends, np.arange(0, ends[-1], max(_BLOCK // batch, 1))), len(counts)
        )
    )
    is_intercept, blocks = z.min() == z.max() == 1, []
    for first, last in zip(cuts, cuts[1:], strict=False):
        fixed, offset, z, y, size = (array[..., ends[first] : ends[last]] for array in arrays)
        members = Grouping(np.repeat(np.arange(last - first), counts[first:last]), last - first)
        blocks.append(
            Block(slice(first, last), members, fixed, offset, None if is_intercept else z, y, size)
        )
    return blocks
