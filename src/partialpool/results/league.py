"""The groups as a league: the ranks that each could hold, and how far their true values spread.

With many groups, a group's rank is set by its own value alone: it is 1 + G·(1 − F(value)), where F
is the distribution of all the groups' true values, which a few joint draws give closely. The ends
of a group's interval are then the ends of its ranks. Uncertainty that all the groups share moves no
rank but is in the intervals, so these ranges err on the wide side.
"""

from dataclasses import dataclass

import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted, Given
from partialpool.results import decisions
from partialpool.results.quantity import Quantity
from partialpool.results.ranks import rank_table

EXACT_UP_TO = 2000  # groups; the draws for exact ranks take about 0.3 ms for each
_VALUES = 400_000  # drawn in all
MIDDLE = 0.1, 0.9


@dataclass(frozen=True, eq=False)
class League:
    best: Array  # each group's ranks run from this, where 1 is the largest value,
    worst: Array  # to this
    is_exact: bool  # as `rank_table` gives them
    middle: Array  # the `MIDDLE` quantiles of the groups' true values


def league_of(
    fitted: Fitted, quantity: Quantity, table: Table, level: float, given: Given
) -> League:
    """`table` is the quantity's, at this level."""
    size = len(table)
    values = decisions.draws(fitted, quantity, int(np.clip(_VALUES // size, 8, 200)), 0, given)
    middle = np.quantile(values, MIDDLE, axis=1).mean(axis=1)
    if size <= EXACT_UP_TO and not fitted.point.products.layout.is_iterative:
        ranks = rank_table(fitted, quantity, None, level, 0, given)
        return League(ranks["lower"], ranks["upper"], True, middle)
    ordered = np.sort(values, axis=None)
    rounding = 1e-9 * abs(table["estimate"])  # groups that are tied could hold any rank
    higher = 1 - np.searchsorted(ordered, table["upper"] + rounding) / ordered.size
    not_lower = 1 - np.searchsorted(ordered, table["lower"] - rounding) / ordered.size
    best = 1 + np.floor((size - 1) * higher).astype(int)
    worst = 1 + np.ceil((size - 1) * not_lower).astype(int)
    return League(best, worst, False, middle)
