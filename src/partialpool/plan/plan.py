"""A plan for means, slopes, proportions or differences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted, require_count, require_number
from partialpool.data.table import Table
from partialpool.plan.assumptions import Assumptions, even_spread
from partialpool.results.wording import number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_LARGEST = 1e9  # groups or rows that a plan will call for


def _one_if_alike(values: Array) -> float | Array:
    return values[0].item() if np.ptp(values) <= 1e-12 * values[0] else values


@dataclass(frozen=True, repr=False)
class Plan:
    """A study of means, slopes, proportions or differences, worked out in closed form.

    `pp.plan.means`, `slopes`, `proportions`, `differences` and `Fit.plan` make one. Where groups
    differ in what an answer depends on, the answer has one value for each.

    Attributes
    ----------
    assumptions : Assumptions
        The sizes and SDs that the plan was made from.

    Examples
    --------
    >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
    >>> round(plan.power(effect=1.5), 2), plan.groups_needed(effect=1.5)
    (0.67, 8)
    """

    assumptions: Assumptions

    @property
    def notes(self) -> list[str]:
        """Cautions about the design, or about the pilot behind it.

        Returns
        -------
        list of str
            One sentence or two for each.

        Examples
        --------
        >>> plan = pp.plan.slopes(x=[0, 0.1, 0.2, 0.1, 5], tau=1, sigma=1)
        >>> plan.notes[0][:42]
        'Warning: in every group, one point (x = 5)'
        """
        return list(self.assumptions.notes)

    def table(self) -> Table:
        """The columns of `groups`, without loading pandas.

        Returns
        -------
        Table
            NumPy arrays by name.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.table()["n"].tolist()
        [8, 8, 8, 8, 8, 8]
        """
        given = self.assumptions
        columns = {"n": given.n} | ({} if given.span is None else {"span": given.span})
        own_se = given.unit * np.sqrt(given.errors)
        se = given.unit * given.tau * np.sqrt(given.borrowed)
        return Table(columns | {"own_se": own_se, "borrowed": given.borrowed, "se": se})

    def groups(self) -> "pd.DataFrame":
        """What each group will know alone, and once pooled.

        Returns
        -------
        pandas.DataFrame
            One row for each group: `n`, `span` for slopes, its own standard error `own_se`, the
            share `borrowed`, and `se` once pooled, with the population taken as known.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.groups().head(1).round(2)
           n  own_se  borrowed    se
        0  8    0.71      0.33  0.58
        """
        return self.table().frame("pandas")

    @property
    def half_weight(self) -> float | Array:
        """The size, or for slopes the span, at which a group borrows half.

        Returns
        -------
        float or ndarray
            One for each group where their layouts of x differ.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.half_weight
        4.0
        """
        given = self.assumptions
        if given.span is None:
            rows_for_one = float(given.n[0] / given.information[0])
            return given.sigma**2 / given.tau**2 * rows_for_one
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

    def rows_needed(
        self, own_se: float | None = None, borrowed: float | None = None
    ) -> int | Array:
        """The smallest whole n, at the same span, that buys a precision.

        Parameters
        ----------
        own_se : float, optional
            The standard error wanted of a group's own value.
        borrowed : float, optional
            The share that a group may borrow, between 0 and 1. Give one of the two targets.

        Returns
        -------
        int or ndarray
            Rows or trials, with one for each group where their needs differ.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.rows_needed(own_se=0.5), plan.rows_needed(borrowed=0.1)
        (16, 36)
        """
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
        whole = np.maximum(np.ceil(sizes), 1 if given.span is None else 2).astype(int)
        return whole if np.ptp(whole) else int(whole[0])

    def span_needed(
        self, own_se: float | None = None, borrowed: float | None = None
    ) -> float | Array:
        """The span of x, at the same n, that buys a precision. It is for slopes.

        Parameters
        ----------
        own_se : float, optional
            The standard error wanted of a group's own value.
        borrowed : float, optional
            The share that a group may borrow, between 0 and 1. Give one of the two targets.

        Returns
        -------
        float or ndarray
            The span, with one for each group where their needs differ.

        Examples
        --------
        >>> plan = pp.plan.slopes(n=10, span=0.8, groups=6, tau=0.6, sigma=1.5)
        >>> round(plan.span_needed(own_se=0.37), 1)
        4.0
        """
        given = self.assumptions
        if given.span is None:
            raise PartialPoolError(f"Only slopes have a span. For {given.kind}, use rows_needed().")
        return _one_if_alike(
            given.span * np.sqrt(self._information_for(own_se, borrowed) / given.information)
        )

    def power(self, effect: float, alpha: float = 0.05) -> float:
        """The power of the test of the population value.

        Parameters
        ----------
        effect : float
            The true population value. For proportions, it is added to `mean`.
        alpha : float, default 0.05
            The level of the two-sided test.

        Returns
        -------
        float
            The chance that the test is significant.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> round(plan.power(effect=1.5), 2)
        0.67
        """
        return self.assumptions.power(effect, alpha)

    def groups_needed(self, effect: float, power: float = 0.8, alpha: float = 0.05) -> int:
        """The fewest groups like these that give a power.

        Parameters
        ----------
        effect : float
            The true population value. For proportions, it is added to `mean`.
        power : float, default 0.8
            The power wanted.
        alpha : float, default 0.05
            The level of the two-sided test.

        Returns
        -------
        int
            The number of groups.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.groups_needed(effect=1.5, power=0.9)
        10
        """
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
        """The columns of `simulate`, without loading pandas.

        Parameters
        ----------
        runs : int
            How many studies to simulate.
        seed : int
            The same seed gives the same result.
        known : bool
            Whether the estimators are given the true τ and σ.

        Returns
        -------
        Table
            NumPy arrays by name.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.simulation(runs=200, seed=0, known=True)["estimator"].tolist()
        ['separate', 'complete', 'partial']
        """
        from partialpool.plan.simulation import simulate

        with work.working("Simulating"):
            return simulate(self.assumptions, require_count("runs", runs, 2), seed, known)

    def simulate(self, runs: int = 2000, seed: int = 0, known: bool = False) -> "pd.DataFrame":
        """Separate, complete and partial pooling against a known truth.

        Parameters
        ----------
        runs : int, default 2000
            How many studies to simulate.
        seed : int, default 0
            The same seed gives the same result.
        known : bool, default False
            Whether the estimators are given the true τ and σ.

        Returns
        -------
        pandas.DataFrame
            Each estimator's `squared_error` and the `coverage` of its 95% intervals, with their
            simulation errors. Unless `known`, also how often τ is estimated at zero (`tau_zero`),
            and the coverage of intervals that treat the estimates as known (`plug_in_coverage`).

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.simulate(known=True)[["estimator", "squared_error"]].round(1)
          estimator  squared_error
        0  separate            0.5
        1  complete            0.9
        2   partial            0.4
        """
        return self.simulation(runs, seed, known).frame("pandas")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The design curve, with its half-way point and these groups on it.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default it is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> plan = pp.plan.means(n=8, tau=1, sigma=2, groups=6)
        >>> plan.plot().get_xlabel()
        'Rows in the group'
        """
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
            "differences": "Rows in the group",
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
        from partialpool.present.text import aligned, paragraph
        from partialpool.present.text_tables import text_table

        given = self.assumptions
        unit = {"proportions": "trials", "slopes": "units of span"}.get(given.kind, "rows")
        title = (
            f"A plan for {given.kind} in {counted(len(given.n), 'group')}. A group borrows half "
            f"at {number(float(np.median(self.half_weight)))} {unit}."
        )
        lines = aligned(text_table(self.table().take(slice(20)))) + [
            f"... {len(given.n) - 20:,} more ..."
        ] * (len(given.n) > 20)
        return "\n".join([title, "", *lines, *map(paragraph, given.notes)])
