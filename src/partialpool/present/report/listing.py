"""Which rows of a table are in the page, and in what order.

Over time a row is one group in one period, and the page is first of all about the latest period.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.data.table import Table
from partialpool.populations.drift import Timeline
from partialpool.present.overview import Overview
from partialpool.present.text_tables import keys_of, labels_of
from partialpool.results.over_time import timeline_of

MOST_LISTED = 200_000  # rows in one view


@frozen
class Listing:
    view: Overview
    timeline: Timeline | None
    current: Array  # all the groups, or those of the latest period, from the highest estimate down
    listed: Array  # the rows in the page: the current ones, and then the earlier periods'

    @classmethod
    def of(cls, view: Overview) -> "Listing":
        timeline = timeline_of(view.fitted, "A path") if view.fitted.design.spec.over else None
        periods = timeline.periods if timeline else np.zeros(len(view.groups), int)
        order = np.lexsort([-view.groups["estimate"], -periods])
        current = order[periods[order] == periods.max()]
        if len(current) <= MOST_LISTED:
            return cls(view, timeline, current, order[:MOST_LISTED])
        ends = np.append(current[: MOST_LISTED // 2], current[-MOST_LISTED // 2 :])
        return cls(view, timeline, current, ends)

    @property
    def leading(self) -> Array:
        """The places in the page of the current groups."""
        return np.arange(min(len(self.current), len(self.listed)))

    @property
    def period_names(self) -> list[str]:
        if not self.timeline:
            return []
        first = np.unique(self.timeline.periods, return_index=True)[1]
        *_, (name, key) = keys_of(self.view.groups).items()
        return labels_of(Table({name: key[first]}))

    def names(self, rows: Array) -> list[str]:
        """Without the period."""
        keys = list(keys_of(self.view.groups).items())
        return labels_of(Table(dict(keys[:-1] if self.timeline else keys)).take(rows))

    def standing_out(self) -> tuple[Array, Array]:
        """The current groups that are above and that are below, the clearest first."""
        above, below = self.view.standing.above, self.view.standing.below
        return above[np.isin(above, self.current)], below[np.isin(below, self.current)]
