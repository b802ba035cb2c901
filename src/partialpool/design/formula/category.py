"""What a call such as relevel(a, "b") or cut(x, c(0, 5, 9)) says of a category's levels."""

from dataclasses import dataclass, replace

import numpy as np

from partialpool.base.errors import PartialPoolError, listing
from partialpool.data.labels import Labels


@dataclass(frozen=True)
class Category:
    names: tuple[str, ...] = ()  # of the levels of a computed category, whose values index them
    order: tuple[str, ...] = ()  # all the levels
    baseline: str | int | None = None  # a level, or its position: from 1, or from the end
    scheme: str | None = None  # of its contrasts
    is_ordered: bool = False

    def named(self, values: Labels) -> Labels:
        if not self.names:
            return values
        return Labels(values.codes, np.array(self.names, object)[values.levels.astype(int)])

    def arranged(self, values: Labels, part: str) -> Labels:
        """With the levels in the stated order, and the baseline first."""
        if not self.order and self.baseline is None:
            return values
        every = replace(values, codes=np.arange(len(values.levels)))
        order = every.codes
        if self.order:
            places = every.recoded(Labels.stated(self.order))
            if omitted := [t for t, place in zip(values.texts, places, strict=True) if place < 0]:
                raise PartialPoolError(
                    f"The levels in {part} leave out {listing(omitted)}. List them too, or filter "
                    "the data first."
                )
            order = np.argsort(places)
        if self.baseline is not None:
            first = self._baseline_among(every[order], part)
            order = np.append(first, order[order != first])
        return Labels(np.argsort(order)[values.codes], values.levels[order], values.dtype)

    def _baseline_among(self, levels: Labels, part: str) -> int:
        if isinstance(self.baseline, int):
            if 0 < abs(self.baseline) <= len(levels):
                return int(levels.codes[self.baseline - 1 if self.baseline > 0 else self.baseline])
            fault = f"there is no level number {self.baseline}. Put a label in quotes"
        else:
            stated = replace(Labels.stated([self.baseline]), codes=np.zeros(1, np.intp))
            if (code := int(stated.recoded(levels)[0])) >= 0:
                return code
            fault = f"no row has {self.baseline!r}"
        raise PartialPoolError(f"In {part}, {fault}. The levels are {listing(levels.texts)}.")
