"""What a fit of differences knows about its two arms."""

from collections.abc import Callable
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
    # Where numbers are pooled in keeping with each group's noise, a difference is its stretch
    # times the model's value. The doubt is how far one SD in the stretches moves its estimate.
    stretches: Array | None = None  # [groups]
    doubts: Array | None = None

    def __getitem__(self, groups: Array | slice) -> "Arms":
        taken = replace(self, sizes=self.sizes[:, groups], totals=self.totals[:, groups])
        return self._with_each(taken, lambda values: values[groups])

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
        summed = replace(self, sizes=parents.sum(self.sizes), totals=parents.sum(self.totals))
        rows = self.sizes.sum(axis=0)
        return self._with_each(summed, lambda v: parents.sum(rows * v) / parents.sum(rows))

    def _with_each(self, other: "Arms", change: Callable[[Array], Array]) -> "Arms":
        if self.stretches is None or self.doubts is None:
            return other
        return replace(other, stretches=change(self.stretches), doubts=change(self.doubts))
