"""A map from items to groups, and sums over it."""

from functools import cached_property
from itertools import combinations, product
from math import isqrt

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen

_SMALL = 20_000  # below this many numbers, the count of NumPy calls is what costs


def is_ones(values: Array) -> bool:
    """Whether it is one line of ones that takes no memory, as a plain intercept is."""
    return not values.strides[-1] and values.size == values.shape[-1] > 1 and values.flat[0] == 1


def _level(line: Array) -> float | None:
    """The value of a line that has only one, as an intercept has."""
    first = line.flat[0]
    return (
        float(first)
        if first == line.flat[-1] and (is_ones(line) or (line == first).all())
        else None
    )


@frozen
class Grouping:
    """`codes[i]` is the group of item i. Every group has at least one item."""

    codes: Array
    size: int

    @classmethod
    def of_keys(cls, keys: Array, span: int) -> tuple["Grouping", Array]:
        """The grouping by integer keys in `range(span)`, and each group's key, ascending."""
        count = len(keys)
        if span <= 4 * count:
            present = np.zeros(span, bool)
            present[keys] = True
            distinct = np.flatnonzero(present)
            codes = keys if len(distinct) == span else (np.cumsum(present) - 1)[keys]
            return cls(codes, len(distinct)), distinct
        bits = count.bit_length()
        if span.bit_length() + bits > 62:
            distinct, codes = np.unique(keys, return_inverse=True)
            return cls(codes, len(distinct)), distinct
        # Sorting keys with their positions packed in is several times faster than an argsort.
        packed = np.sort((keys.astype(np.int64) << bits) | np.arange(count))
        ordered = packed >> bits
        first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
        codes = np.empty(count, np.intp)
        codes[packed & ((1 << bits) - 1)] = np.cumsum(first) - 1
        distinct = ordered[first]
        return cls(codes, len(distinct)), distinct

    @classmethod
    def of_runs(cls, counts: Array) -> "Grouping":
        """Of items that lie group by group."""
        runs = cls(np.repeat(np.arange(len(counts)), counts), len(counts))
        runs.__dict__.update(counts=counts, is_sorted=True)
        return runs

    def crossed_with(self, other: "Grouping") -> tuple["Grouping", Array, Array]:
        """The grouping by both, and for each pair its group in this one and in the other."""
        pairs, keys = Grouping.of_keys(
            self.codes * other.size + other.codes, self.size * other.size
        )
        return pairs, keys // other.size, keys % other.size

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=self.size)

    @cached_property
    def is_sorted(self) -> bool:
        return all((codes[1:] >= codes[:-1]).all() for codes in (self.codes[:100], self.codes))

    @cached_property
    def order(self) -> Array:
        """The items, group by group, in their original order within each."""
        bits = len(self.codes).bit_length()
        packed = np.left_shift(self.codes, bits, dtype=np.int64)
        packed |= np.arange(len(packed), dtype=np.min_scalar_type(-len(packed) - 1))
        packed.sort()
        packed &= (1 << bits) - 1
        return packed

    @cached_property
    def starts(self) -> Array:
        return self.counts.cumsum() - self.counts

    @cached_property
    def member(self) -> Array:
        """One item of each group."""
        member = np.empty(self.size, np.intp)
        member[self.codes] = np.arange(len(self.codes))
        return member

    def is_constant(self, values: Array, rounding: float = 0.0) -> bool:
        """Whether `[..., items]` values are the same throughout each group."""
        # Most columns fail among the first items, if those are enough for some groups to recur.
        first = Grouping(self.codes[: max(300, 6 * isqrt(self.size))], self.size)
        for items in (first, self):
            expected = values.take(items.member.take(items.codes), axis=-1)
            found = values[..., : len(items.codes)]
            if not (abs(expected - found) <= rounding if rounding else expected == found).all():
                return False
        return True

    def sum(self, values: Array) -> Array:
        """`[..., items]` to `[..., groups]`."""
        count = len(self.codes)
        if self.is_sorted:
            return values if count == self.size else np.add.reduceat(values, self.starts, axis=-1)
        if count < _SMALL and values.size != count:
            return np.add.reduceat(values.take(self.order, axis=-1), self.starts, axis=-1)
        sums = np.empty((*values.shape[:-1], self.size))
        for line in product(*map(range, values.shape[:-1])):
            sums[line] = np.bincount(self.codes, values[line], self.size)
        return sums

    def spread(self, values: Array) -> Array:
        """`[..., groups]` to `[..., items]`."""
        if self.is_sorted and len(self.codes) > 8 * self.size:
            return values.repeat(self.counts, axis=-1)
        return values.take(self.codes, axis=-1)

    def cross(self, left: Array, right: Array, symmetric: bool = False) -> Array:
        """Each group's sums of products: `[K, a, items]` and `[K, b, items]` to `[K, a, b, G]`."""
        batch, count = max(len(left), len(right)), len(self.codes)
        if is_ones(left) != is_ones(right) and count <= work.THREADED_ROWS:
            return self.sum(right)[:, None] if is_ones(left) else self.sum(left)[:, :, None]
        if batch * count < _SMALL:
            return self.sum(left[:, :, None] * right[:, None])
        sums = np.empty((batch, left.shape[1], right.shape[1], self.size))
        levels = [list(map(_level, side.swapaxes(0, 1))) for side in (left, right)]

        def add_up(entry: tuple[int, int]) -> None:
            a, b = entry
            sums[:, a, b] = self._sum_of_product(
                left[:, a], right[:, b], levels[0][a], levels[1][b]
            )

        entries = product(range(left.shape[1]), range(right.shape[1]))
        work.side_by_side(
            add_up,
            [(a, b) for a, b in entries if b >= a or not symmetric],
            count > work.THREADED_ROWS,
        )
        for a, b in combinations(range(left.shape[1] * symmetric), 2):
            sums[:, b, a] = sums[:, a, b]
        return sums

    def _sum_of_product(
        self, left: Array, right: Array, left_level: float | None, right_level: float | None
    ) -> Array:
        if left_level is None:
            return self.sum(left * right) if right_level is None else right_level * self.sum(left)
        return left_level * (self.sum(right) if right_level is None else right_level * self.counts)

    def centre(self, values: Array, weights: Array | None) -> tuple[Array, Array]:
        """Deviations from the groups' weighted means, and those means."""
        if values.ndim == 2 and len(self.codes) > work.THREADED_ROWS:
            deviations, means = np.empty(values.shape), np.empty((len(values), self.size))

            def centre_line(line: int) -> None:
                means[line] = self._centred(values[line], weights, deviations[line])

            work.side_by_side(centre_line, range(len(values)))
            return deviations, means
        deviations = np.empty(values.shape)
        return deviations, self._centred(values, weights, deviations)

    def _centred(self, values: Array, weights: Array | None, out: Array) -> Array:
        # Taking off one member first leaves exact zeros where a group has no spread.
        anchor = values.take(self.member, axis=-1)
        np.subtract(values, self.spread(anchor), out=out)
        if weights is None:
            mean = self.sum(out) / self.counts
        else:
            mean = self.sum(out * weights) / np.maximum(self.sum(weights), 1e-300)
        for line in np.ndindex(mean.shape[:-1]):
            out[line] -= self.spread(mean[line])
        return anchor + mean
