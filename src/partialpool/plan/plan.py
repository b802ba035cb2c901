"""A plan for means, slopes or proportions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, require_count, require_number
from partialpool.data.table import Table
from partialpool.plan.assumptions import Assumptions, even_spread
from partialpool.results.wording import number

_LARGEST = 1e9  # groups or rows that a plan will call for


def _one_if_alike(values: Array) -> Any:
    return values[0].item() if np.ptp(values) <= 1e-12 * values[0] else values


@dataclass(frozen=True, repr=False)
class Plan:
    """Where groups differ in what an answer depends on, the answer has one value for each."""

    assumptions: Assumptions

    @property
    def notes(self) -> list[str]:
        return list(self.assumptions.notes)

    def table(self) -> Table:
        given = self.assumptions
        columns = {"n": given.n} | ({} if given.span is None else {"span": given.span})
        own_se = given.unit * np.sqrt(given.errors)
        se = given.unit * given.tau * np.sqrt(given.borrowed)
        return Table(columns | {"own_se": own_se, "borrowed": given.borrowed, "se": se})

    def groups(self) -> Any:
        """Each group's own standard error, its borrowing, and its SD once pooled."""
        return self.table().frame("pandas")

    @property
    def half_weight(self) -> Any:
        """The size, or for slopes the span, at which a group borrows half."""
        given = self.assumptions
        if given.span is None:
            return given.sigma**2 / given.tau**2 / given.unit
        return self.span_needed(borrowed=0.5)

    def _information_for(self, own_se: float | None, borrowed: float | None) -> float:
        given = self.assumptions
        if (own_se is None) == (borrowed is None):
            raise PartialPoolError("Give one target: own_se= or borrowed=.")
        if own_se is not None:
            return (given.sigma * given.unit / require_number("own_se", own_se, above=0)) ** 2
        if borrowed == 0:
            raise PartialPoolError("borrowed=0 cannot be reached: every group borrows a little.")
        return (1 / require_number("borrowed", borrowed, above=0, below=1) - 1) * (
            given.sigma / given.tau
        ) ** 2

    def rows_needed(self, own_se: float | None = None, borrowed: float | None = None) -> Any:
        """The smallest whole n, at the same span, that buys the precision."""
        given = self.assumptions
        needed = self._information_for(own_se, borrowed) * (1 - 1e-12)
        sizes = needed * given.n / given.information
        if given.span is not None and given.is_even:
            ratio = 12 * needed / given.span**2 - 1  # solves n(n + 1) / (n − 1) = ratio + 1
            sizes = np.where(
                even_spread(np.array(2), given.span) >= needed,
                2,
                (ratio + np.sqrt(abs(ratio**2 - 4 * ratio - 4))) / 2,
            )
        if sizes.max() > _LARGEST:
            raise PartialPoolError(
                f"That precision cannot be reached: it takes over {_LARGEST:,.0f} rows in a group."
            )
        return _one_if_alike(np.maximum(np.ceil(sizes), 1 if given.span is None else 2).astype(int))

    def span_needed(self, own_se: float | None = None, borrowed: float | None = None) -> Any:
        """The span, at the same n, that buys the precision."""
        given = self.assumptions
        if given.span is None:
            raise PartialPoolError(f"Only slopes have a span. For {given.kind}, use rows_needed().")
        return _one_if_alike(
            given.span * np.sqrt(self._information_for(own_se, borrowed) / given.information)
        )

    def power(self, effect: float, alpha: float = 0.05) -> float:
        """Of the two-sided test of the population value.

        For proportions, `effect` is added to `mean`.
        """
        return self.assumptions.power(effect, alpha)

    def groups_needed(self, effect: float, power: float = 0.8, alpha: float = 0.05) -> int:
        """The fewest groups like these that give the power."""
        require_number("power", power, above=0, below=1)
        low, high = 1, 2
        while self.assumptions.power(effect, alpha, high) < power:
            low, high = high, 2 * high
            if high > _LARGEST:
                raise PartialPoolError(
                    f"A power of {power:g} cannot be reached for an effect of {effect:g}, with "
                    f"any number of groups up to {_LARGEST:,.0f}."
                )
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (
                (middle, high)
                if self.assumptions.power(effect, alpha, middle) < power
                else (low, middle)
            )
        return high

    def simulation(self, runs: int, seed: int, known: bool) -> Table:
        from partialpool.plan.simulation import simulate

        with work.working("Simulating"):
            return simulate(self.assumptions, require_count("runs", runs, 2), seed, known)

    def simulate(self, runs: int = 2000, seed: int = 0, known: bool = False) -> Any:
        """Separate, complete and partial pooling against a known truth.

        `known` holds τ and σ at it.
        """
        return self.simulation(runs, seed, known).frame("pandas")

    def plot(self, ax: Any = None) -> Any:
        """The design curve, with its half-way point and these groups on it."""
        from partialpool.present import style

        given, ax = self.assumptions, style.axes(ax)
        half = float(np.median(self.half_weight))
        power = 1 if given.span is None else 2
        # Groups of another n sit at the span that would measure a slope as well at the typical n.
        places = half * (1 / given.borrowed - 1) ** (1 / power)
        grid = np.linspace(0, 1.15 * max(places.max(), 2 * half), 400)
        ax.plot(grid, 1 / (1 + (grid / half) ** power), color=style.POOLED, label="design curve")
        ax.plot(
            [0, half, half],
            [0.5, 0.5, 0],
            "--",
            color=style.POPULATION,
            linewidth=1,
            label=f"half-way, at {number(half)}",
        )
        shown = style.evenly(np.argsort(places), 200)
        ax.scatter(
            places[shown], given.borrowed[shown], color=style.OWN, zorder=3, label="these groups"
        )
        ax.set(xlim=(0, grid[-1]), ylim=(0, 1.02))
        ax.yaxis.set_major_formatter("{x:.0%}")
        across = {
            "means": "Rows in the group",
            "proportions": "Trials in the group",
            "slopes": "Span of x",
        }[given.kind]
        across += " (its equivalent, for the typical layout of points)" * bool(
            np.ndim(self.half_weight)
        )
        return style.label(
            ax,
            "The design decides how much each group will borrow",
            across,
            "Share borrowed from the population",
        )

    def __repr__(self) -> str:
        from partialpool.present.cells import cells_of
        from partialpool.present.text import aligned, paragraph

        given = self.assumptions
        unit = {"means": "rows", "proportions": "trials", "slopes": "units of span"}[given.kind]
        title = (
            f"A plan for {given.kind} in {counted(len(given.n), 'group')}. A group borrows half "
            f"at {number(float(np.median(self.half_weight)))} {unit}."
        )
        lines = aligned(cells_of(self.table().take(slice(20)))) + [
            f"... {len(given.n) - 20:,} more ..."
        ] * (len(given.n) > 20)
        return "\n".join([title, "", *lines, *map(paragraph, given.notes)])
