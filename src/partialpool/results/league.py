"""The groups as a league: the ranks that each could hold, and how far their true values spread."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.results.decisions import draws
from partialpool.results.quantity import Quantity
from partialpool.results.ranks import rank_table

MIDDLE = 0.1, 0.9
_VALUES = 400_000  # drawn for the spread, which many groups show in few draws


@frozen
class League:
    best: Array  # each group's ranks run from this, where 1 is the largest value,
    worst: Array  # to this
    middle: Array  # the `MIDDLE` quantiles of some groups' true values


def league_of(
    fitted: Fitted, quantity: Quantity, among: Array, level: float, given: Given
) -> League:
    """`among` are the groups whose spread is wanted."""
    count = int(np.clip(_VALUES // len(quantity.query), 4, 200))
    values = draws(fitted, quantity, count, 0, given)[:, among]
    ranks = rank_table(fitted, quantity, None, level, 0, given)
    return League(ranks["lower"], ranks["upper"], np.quantile(values, MIDDLE, axis=1).mean(axis=1))
