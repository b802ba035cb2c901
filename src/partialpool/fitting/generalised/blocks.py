"""The rows of a model with one scalar effect b, in blocks, and each group's likelihood in b."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping
from partialpool.families.family import Family
from partialpool.families.tally import Grouped, Predicted, Runs, Shifted
from partialpool.fitting.generalised.merged import MergedRows

_LONGEST_STEP = 1.5  # in η: short enough that Newton's method cannot cycle on a logistic
_PATIENCE = 8  # steps, after which a search that is still at a `_STEEP` η starts again from 0
_STEEP = 20.0
FLATTEST = 0.02  # a posterior's least curvature over its prior's, where it is not log-concave
_BLOCK = 100_000  # rows at a time: enough to spread the cost of a call, yet near the cache
_MODERATE = 150.0  # an η₀ whose exponential can be taken apart from the effect's


@frozen
class Block:
    """The rows of a run of groups."""

    groups: slice
    runs: Runs
    fixed: Array
    offset: Array
    z: Array | None  # None where it is 1

    @property
    def grouping(self) -> Grouping:
        return self.runs.groups

    @cached_property
    def reach(self) -> Array | float:
        """Each group's largest |z|."""
        return 1.0 if self.z is None else np.maximum.reduceat(abs(self.z), self.grouping.starts)

    @cached_property
    def longest_step(self) -> Array:
        """In each group's b."""
        return _LONGEST_STEP / np.maximum(self.reach, 1e-300)

    def sum(self, values: Array, power: int = 0) -> Array:
        """Each group's Σ values · z^power."""
        return self.grouping.sum(self.times_z(values, power))

    def times_z(self, values: Array, power: int = 1) -> Array:
        return values if self.z is None or not power else values * self.z**power

    def at(self, family: Family, beta: Array) -> "Conditioned":
        eta = beta @ self.fixed
        eta += self.offset
        base = Grouped(self.runs, eta)
        # In τ's tail only η₀ + b is moderate.
        is_shifted = self.z is None and max(eta.max(), -eta.min()) <= _MODERATE
        if is_shifted and (one := family.collapsed(base)):
            block = replace(self, runs=self.runs.totals)
            return Conditioned(
                block, family, Grouped(block.runs, one.eta),
                rest=one.rest, to_rows=one.to_rows, rest_along_own=one.rest_along_own,
            )  # fmt: skip
        return Conditioned(self, family, base, is_shifted)


@frozen
class Conditioned:
    """A block at known β, in as few rows as its groups' effects can tell apart."""

    block: Block
    family: Family
    base: Grouped  # without the effects
    is_shifted: bool = False
    rest: Array | float = 0.0  # each group's log-likelihood that those rows leave out
    to_rows: Callable[[Array], Array] = np.asarray
    rest_along_own: Array | float = 0.0  # its gradient in the family's own parameters

    def at(self, effects: Array) -> Predicted:
        if self.is_shifted:
            return Shifted(self.base, effects)
        block = self.block
        return Grouped(block.runs, self.base.eta + block.times_z(block.grouping.spread(effects)))

    def loglik(self, effects: Array) -> Array:
        """Each group's, without `rest`."""
        return self.family.loglik(self.at(effects))

    def along_beta(self, by_row: Array) -> Array:
        """Turns a gradient in η into one in β."""
        return self.to_rows(by_row) @ self.block.fixed.T

    def foreseen(self, last: "Mode", precision: Array) -> Array:
        """The mode to first order, from one at a nearby β and precision."""
        block, effects = self.block, last.effects
        lost = block.sum((self.base.eta - last.base_eta) * last.weight, 1)
        step = (last.pull - lost - precision * effects) / (abs(last.information) + precision)
        longest = block.longest_step
        return effects + np.fmax(np.fmin(step, longest), -longest)

    def mode(self, precision: Array | float, start: Array, tolerance: float) -> "Mode":
        block = self.block
        effects, usual = start, block.longest_step
        last: Array = np.zeros(1)
        for iteration in range(300):
            rows = self.at(effects)
            score, weight = self.family.slopes(rows)
            pull, information = block.sum(score, 1), block.sum(weight, 2)
            curvature = information + precision + 1e-300
            if not self.family.is_log_concave:
                curvature = np.maximum(curvature, FLATTEST * precision + 1e-300)
                usual = usual * (0.7 if iteration >= _PATIENCE else 1)  # or steps could cycle
            step = (pull - precision * effects) / curvature
            if (step * step * np.maximum(curvature, 1e-2)).max() < tolerance**2:
                break
            # A long way is covered by doubling the limit, and an overshoot by halving it.
            is_onward = step * last > 0
            longest = np.maximum(np.where(is_onward, 1.5 * abs(last), abs(last) / 2), usual)
            last = np.maximum(np.minimum(step, longest), -longest)
            effects = effects + last
            if iteration >= _PATIENCE and block.z is None:
                # Newton's method comes down an exponential by only 1 in each step.
                eta = np.maximum.reduceat(self.base.eta, block.grouping.starts, axis=-1) + effects
                is_stranded = (abs(eta) > _STEEP) & (step * np.sign(eta) < -0.5)
                effects = np.where(is_stranded, effects - eta, effects)
                last = np.where(is_stranded, 0, last)
        effects = np.broadcast_to(effects, step.shape)
        return Mode(effects, self.base.eta, rows, score, weight, pull, information)


class Mode(NamedTuple):
    """Each group's most probable b, and the rows there."""

    effects: Array
    base_eta: Array
    rows: Predicted
    score: Array
    weight: Array
    pull: Array  # each group's Σ score · z
    information: Array  # and Σ weight · z²


def blocks_of(merged: MergedRows, groups: Array | None = None, batch: int = 1) -> list[Block]:
    """The rows of some groups, in blocks. Group −1 has one empty row."""
    grouping, tally = merged.rowmap.factors[0], merged.tally
    fixed, offset, z = merged.fixed, merged.offset, merged.terms[0][0, 0]
    counts, is_intercept = grouping.counts, z.min() == z.max() == 1
    if groups is not None:
        counts = np.where(groups < 0, 1, counts[groups])
        gaps = grouping.starts[groups] - np.cumsum(counts) + counts
        index = np.arange(counts.sum()) + np.repeat(gaps, counts)
        fixed, offset, z = (array.take(index, axis=-1) for array in (fixed, offset, z))
        tally = tally[index].times(np.repeat(groups >= 0, counts))
    ends = np.append(0, np.cumsum(counts))
    # Rows that collapse are passed over once, and then the count of NumPy calls is what costs.
    rows_each = _BLOCK * (4 if is_intercept and merged.coordinates.unbound.collapses else 1)
    count = min(-(-ends[-1] * batch // rows_each), len(counts))
    cuts = np.searchsorted(ends, np.arange(count) * ends[-1] / count)
    cuts = np.unique(np.append(cuts, len(counts)))

    def block(first: int, last: int) -> Block:
        rows = slice(ends[first], ends[last])
        members = Grouping.of_runs(counts[first:last])
        runs, slope = Runs(tally[rows], members), None if is_intercept else z[rows]
        return Block(slice(first, last), runs, fixed[:, rows], offset[rows], slope)

    return list(map(block, cuts[:-1], cuts[1:]))
