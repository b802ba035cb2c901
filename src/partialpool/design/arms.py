"""What a fit of differences knows about its two arms."""

from dataclasses import dataclass, replace

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping


@dataclass(frozen=True, eq=False)
class Arms:
    """The arrays are `[2, groups]`, with the baseline first."""

    labels: tuple[str, ...]
    scale: str  # of the table
    outcome: str  # "mean", "proportion" or "rate"
    sizes: Array  # rows, trials or exposure
    totals: Array  # of the outcome

    def __getitem__(self, groups: Array | slice) -> "Arms":
        return replace(self, sizes=self.sizes[:, groups], totals=self.totals[:, groups])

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
        return replace(self, sizes=parents.sum(self.sizes), totals=parents.sum(self.totals))
