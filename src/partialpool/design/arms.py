"""What a fit of differences knows about its two arms."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping


@frozen
class Arms:
    """The arrays are `[2, groups]`, with the baseline first."""

    labels: tuple[str, ...]
    scale: str  # of the table
    outcome: str  # "mean", "proportion" or "rate"
    sizes: Array  # rows, trials or exposure
    totals: Array  # of the outcome
    # Where numbers are pooled in keeping with each group's noise, a difference is its stretch
    # times the model's value.
    stretches: Array | None = None  # [groups]
    # The errors that an estimated noise adds to the differences: those that move all the groups
    # together, and each group's own.
    doubts: Array | None = None

    def __getitem__(self, groups: Array | slice) -> "Arms":
        return replace(
            self,
            sizes=self.sizes[:, groups],
            totals=self.totals[:, groups],
            stretches=None if self.stretches is None else self.stretches[groups],
            doubts=None if self.doubts is None else self.doubts[:, groups],
        )

    @property
    def is_count(self) -> bool:
        return self.outcome != "mean"

    @property
    def has_trials(self) -> bool:
        return self.outcome == "proportion"

    @property
    def pooled_as(self) -> str:
        """For counts."""
        return "log odds ratio" if self.has_trials else "log rate ratio"

    def merged(self, parents: Grouping) -> "Arms":
        rows = self.sizes.sum(axis=0)
        shares = rows / parents.spread(parents.sum(rows))
        stretches = None if self.stretches is None else parents.sum(shares * self.stretches)
        doubts = None
        if self.doubts is not None:
            shared, own = shares * self.doubts
            doubts = np.array([parents.sum(shared), np.sqrt(parents.sum(own**2))])
        sizes, totals = parents.sum(self.sizes), parents.sum(self.totals)
        return replace(self, sizes=sizes, totals=totals, stretches=stretches, doubts=doubts)
