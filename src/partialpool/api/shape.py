"""What a fit has learned about its population's shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from partialpool.api.core import Frame


@dataclass(frozen=True)
class Shape:
    """`p_normal` is the posterior chance that the population is normal."""

    p_normal: float
    description: str
    _tabulate: Callable[[], Frame] = field(repr=False, compare=False)

    @cached_property
    def table(self) -> Frame:
        """The density of the groups' true values: `value`, `density`, `lower` and `upper`."""
        return self._tabulate()
