"""Which groups stand out: those whose whole interval lies on one side of a reference.

The intervals are posterior ones, so among the groups that are named, the expected share that is
on the wrong side is at most half of one minus the level, however many groups there are.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.table import Table
from partialpool.results.overall import Overall


@frozen
class Standing:
    reference: Array  # for each group: the overall value, or else what is expected of it
    above: Array  # groups, the one whose interval is furthest from its reference first
    below: Array

    @property
    def sides(self) -> Array:
        """For each group: 1 if it is above, -1 if below, and 0 if it could be either."""
        sides = np.zeros(len(self.reference), int)
        sides[self.above], sides[self.below] = 1, -1
        return sides


def standing_of(table: Table, overall: Overall | None) -> Standing:
    reference = np.full(len(table), overall.estimate) if overall else table["population"]
    return standing_against(table, reference)


def standing_against(table: Table, reference: Array) -> Standing:
    rounding = 1e-9 * abs(reference)  # with no spread, an interval is the reference itself

    def beyond(margins: Array) -> Array:
        clear = np.flatnonzero(margins > rounding)
        return clear[np.argsort(-margins[clear], kind="stable")]

    return Standing(
        reference, beyond(table["lower"] - reference), beyond(reference - table["upper"])
    )
