"""Groups whose evidence is the same, or nearly, so that work on a few of them does for all.

Groups of one kind differ at most in one number, their place. Whatever is worked out for the first
and the last of a kind is interpolated for those between.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping


@frozen
class Alike:
    kinds: Grouping
    places: Array | None = None

    @cached_property
    def _ends(self) -> Array:
        """`[1 or 2, kinds]` groups."""
        if self.places is None:
            return self.kinds.member[None]
        ends, codes = np.empty((2, self.kinds.size), np.intp), self.kinds.codes
        for end, extreme in zip(ends, (np.minimum, np.maximum), strict=True):
            furthest = self.places[self.kinds.member]
            extreme.at(furthest, codes, self.places)
            there = np.flatnonzero(self.places == furthest[codes])
            end[codes[there]] = there
        return ends

    @cached_property
    def _shares(self) -> Array:
        """How far each group lies from the first of its kind to the last."""
        assert self.places is not None
        first, last = self.places[self._ends]
        gaps = self.places - self.kinds.spread(first)
        return gaps / self.kinds.spread(np.maximum(last - first, 1e-300))

    @property
    def chosen(self) -> Array:
        """The groups to work on."""
        return self._ends.ravel()

    def copied(self, values: Array) -> Array:
        """From `[..., chosen]` values, that of the first of each group's kind."""
        return self.kinds.spread(values[..., : self.kinds.size])

    def interpolated(self, values: Array) -> Array:
        """From `[..., chosen]` values, each group's."""
        if self.places is None:
            return self.copied(values)
        rises = values[..., self.kinds.size :] - values[..., : self.kinds.size]
        return self.copied(values) + self._shares * self.kinds.spread(rises)


class Unlike:
    """The same interface, where every group must be worked on."""

    chosen = slice(None)

    def copied(self, values: Array) -> Array:
        return values

    def interpolated(self, values: Array) -> Array:
        return values


Likeness = Alike | Unlike
UNLIKE = Unlike()
