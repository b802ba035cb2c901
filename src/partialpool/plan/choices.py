"""Choosing between designs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from partialpool.base.errors import PartialPoolError, require_count, require_number
from partialpool.data.table import Table
from partialpool.engine.grouping import Grouping
from partialpool.fitting.linear.whitening import Series
from partialpool.plan import designs
from partialpool.plan.plan import Plan
from partialpool.results.design_effect import Component, DesignEffect, inflation

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 10_000_000


def comparison(
    plans: Mapping[str, Plan], tau: designs.Numbers | None, effect: float | None
) -> Table:
    if len(plans) < 2 or not all(isinstance(plan, Plan) for plan in plans.values()):
        raise PartialPoolError(
            "compare takes two or more plans, as in compare(narrow=..., wide=...)."
        )
    first = next(iter(plans.values())).assumptions.tau
    rows = []
    for value in (
        first * 2.0 ** np.arange(-2, 3) if tau is None else np.ravel(designs.positive("tau", tau))
    ):
        for name, plan in plans.items():
            given = replace(plan.assumptions, tau=float(value))
            shared = 1 / (1 / (given.errors + value**2)).sum()
            se = np.sqrt(np.mean(given.borrowed * value**2 + given.borrowed**2 * shared))
            power = () if effect is None else (given.power(effect, 0.05),)
            rows.append(
                (
                    name,
                    value,
                    given.n.sum(),
                    given.borrowed.mean(),
                    given.unit * se,
                    given.unit * np.sqrt(shared),
                    *power,
                )
            )
    numbers = dict.fromkeys(
        ["borrowed", "se", "population_se", *["power"] * (effect is not None)], float
    )
    return Table.of_rows({"design": str, "tau": float, "rows": int, **numbers}, rows)


def compare(
    *plans: Plan | Mapping[str, Plan],
    tau: designs.Numbers | None = None,
    effect: float | None = None,
    **named: Plan,
) -> "pd.DataFrame":
    """Designs side by side, over a range of τ.

    Parameters
    ----------
    *plans : Plan or mapping of str to Plan
        Plans that are numbered in turn, or a mapping that names them.
    tau : float or sequence of float, optional
        The values to try. By default they run from a quarter to four times the first plan's.
    effect : float, optional
        Adds each design's power for this effect.
    **named : Plan
        Plans that are named by their keywords.

    Returns
    -------
    pandas.DataFrame
        One row for each τ and design: its `rows`, the mean share `borrowed`, a group's typical
        error once pooled (`se`), and the population value's (`population_se`).

    Examples
    --------
    >>> few, many = pp.plan.means(40, 1, 2, groups=5), pp.plan.means(5, 1, 2, groups=40)
    >>> pp.plan.compare(few=few, many=many, tau=1).round(2)
      design  tau  rows  borrowed    se  population_se
    0    few  1.0   200      0.09  0.30           0.47
    1   many  1.0   200      0.44  0.67           0.21
    """
    listed: dict[str, Plan] = {}
    for number, plan in enumerate(plans, 1):
        listed |= plan if isinstance(plan, Mapping) else {f"design {number}": plan}
    return comparison(listed | named, tau, effect).frame("pandas")


@dataclass(frozen=True)
class Allocation:
    """The best split of a budget, as `allocate` gives it.

    Attributes
    ----------
    groups : int
        How many groups to take.
    n : int
        The rows or trials in each.
    cost : float
        What they cost in all.
    population_se : float
        The standard error of the population value.
    plan : Plan
        The plan for that study.

    Examples
    --------
    >>> best = pp.plan.allocate(20_000, group_cost=200, row_cost=10, tau=2, sigma=6)
    >>> best.cost, round(best.plan.power(effect=1), 2)
    (19950.0, 0.83)
    """

    groups: int
    n: int
    cost: float
    population_se: float
    plan: Plan


def allocate(
    budget: float,
    group_cost: float,
    row_cost: float,
    *,
    tau: float,
    sigma: float | None = None,
    span: float | None = None,
    mean: float | None = None,
    most_borrowed: float | None = None,
) -> Allocation:
    """The groups and rows that measure the population value best, within a budget.

    Give `sigma` for means, `sigma` and `span` for slopes, or `mean` for proportions.

    Parameters
    ----------
    budget : float
        The most that the study may cost.
    group_cost, row_cost : float
        What one more group costs, and one more row.
    tau : float
        The SD between groups. For proportions it is on the logit scale.
    sigma : float, optional
        The SD of the rows within a group.
    span : float, optional
        The largest x less the smallest.
    mean : float, optional
        A typical group's proportion.
    most_borrowed : float, optional
        Keeps groups large enough to borrow no more than this share.

    Returns
    -------
    Allocation
        The split, its cost and its precision.

    Examples
    --------
    >>> best = pp.plan.allocate(20_000, group_cost=200, row_cost=10, tau=2, sigma=6)
    >>> best.groups, best.n, round(best.population_se, 2)
    (57, 15, 0.34)
    """
    budget = require_number("budget", budget, above=0)
    row_cost = require_number("row_cost", row_cost, above=0)
    group_cost = require_number("group_cost", group_cost, at_least=0)

    def plan_for(n: designs.Numbers, groups: int | None = None) -> Plan:
        if (sigma is None) == (mean is None) or (span is not None and sigma is None):
            raise PartialPoolError(
                "Give sigma= for means, sigma= and span= for slopes, or mean= for proportions."
            )
        if sigma is None:
            return designs.proportions(n, mean or 0, tau, groups)
        return (
            designs.means(n, tau, sigma, groups)
            if span is None
            else designs.slopes(n, span, groups, tau=tau, sigma=sigma)
        )

    least = 2 if span is None else 3  # so that the noise can be estimated
    if most_borrowed is not None:
        least = max(least, int(plan_for(least).rows_needed(borrowed=most_borrowed)))
    most = int((budget / 2 - group_cost) / row_cost + 1e-9)
    if most < least:
        raise PartialPoolError(
            f"A budget of {budget:g} cannot buy two groups of {least} rows, which cost "
            f"{2 * (group_cost + least * row_cost):g}."
        )
    sizes = np.arange(least, min(most, least + 1_000_000) + 1)
    groups = np.floor(budget / (group_cost + sizes * row_cost) + 1e-9)
    given = plan_for(sizes).assumptions
    variances = (given.errors + tau**2) / groups
    n = int(sizes[variances.argmin()])
    count = int(groups[variances.argmin()])
    return Allocation(
        count,
        n,
        count * (group_cost + n * row_cost),
        given.unit * float(variances.min()) ** 0.5,
        plan_for(n, count),
    )


def design_effect(
    n: int | Sequence[int], icc: float | Sequence[float] | None = None, *, rho: float | None = None
) -> DesignEffect:
    """How much nested levels, an AR(1) series or both inflate a mean's variance.

    Parameters
    ----------
    n : int or sequence of int
        The sizes from the outermost level in: [5, 20] is 5 schools in a district and 20 pupils in
        a school.
    icc : float or sequence of float, optional
        Each level's share of the variance: [0.05, 0.1] is that between districts, and that
        between schools.
    rho : float, optional
        The correlation of successive rows in an innermost group.

    Returns
    -------
    DesignEffect
        Its `value`, the `effective_n` of one outermost group, and each level's `icc`.

    Examples
    --------
    >>> round(pp.plan.design_effect(n=[5, 20], icc=[0.05, 0.1]).value, 2)
    7.85
    """
    sizes = [require_count("n", size) for size in np.ravel(n)]
    shares = [
        require_number("icc", share, at_least=0)
        for share in np.ravel([0] * len(sizes) if icc is None else icc)
    ]
    if icc is None and rho is None:
        raise PartialPoolError("Give icc= for groups, rho= for a series, or both.")
    if len(shares) != len(sizes) or not sizes:
        raise PartialPoolError(
            f"n and icc must have the same length, one for each level, not {len(sizes)} and "
            f"{len(shares)}."
        )
    if sum(shares) > 1:
        raise PartialPoolError(
            f"The shares in icc cannot add up to more than 1, and they make {sum(shares):g}."
        )
    members = np.cumprod(np.array(sizes[::-1], float))[::-1]
    if members[0] > _MOST_ROWS:
        raise PartialPoolError(
            f"An outermost group can have at most {_MOST_ROWS:,} rows, not {members[0]:,.0f}."
        )
    rows, series = np.arange(int(members[0])), None
    if rho is not None:
        is_first = rows % sizes[-1] == 0
        steps = Series(rows - ~is_first, np.array([1, np.inf]), is_first.astype(int), 1.0, True)
        series = steps, require_number("rho", rho, above=-1, below=1)
    ones = np.ones((1, len(rows)))
    levels = [
        Component(ones * share**0.5, Grouping(rows // int(m), len(rows) // int(m)))
        for share, m in zip(shares, members, strict=True)
    ]
    value = inflation([*levels, Component(ones * (1 - sum(shares)) ** 0.5, series=series)])
    return DesignEffect(
        value,
        len(rows) / value,
        {f"level {i}": share for i, share in enumerate(shares, 1) if icc is not None},
    )
