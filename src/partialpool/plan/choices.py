"""Choosing between designs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from partialpool.base.errors import PartialPoolError, require_count, require_number
from partialpool.data.table import Table
from partialpool.engine.grouping import Grouping
from partialpool.models.whitening import Series
from partialpool.plan import designs
from partialpool.plan.plan import Plan
from partialpool.results.design_effect import Component, DesignEffect, inflation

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
) -> Any:
    """Designs side by side over a range of τ, by default from a quarter to four times the first
    one's.

    `se` is a group's typical error once pooled, and `population_se` the population value's.
    """
    listed: dict[str, Plan] = {}
    for number, plan in enumerate(plans, 1):
        listed |= plan if isinstance(plan, Mapping) else {f"design {number}": plan}
    return comparison(listed | named, tau, effect).frame("pandas")


@dataclass(frozen=True)
class Allocation:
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
    """The groups and rows that measure the population value best, within the budget.

    Give `sigma` for means, `sigma` and `span` for slopes, or `mean` for proportions.
    `most_borrowed` keeps groups large enough to speak for themselves.
    """
    budget = require_number("budget", budget, above=0)
    row_cost = require_number("row_cost", row_cost, above=0)
    group_cost = require_number("group_cost", group_cost, at_least=0)

    def plan_for(n: Any, groups: int | None = None) -> Plan:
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
        least = max(least, plan_for(least).rows_needed(borrowed=most_borrowed))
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
    """For nested levels, an AR(1) series, or both. `effective_n` is for one outermost group.

    Both lists run from the outermost level in: n=[5, 20] is 5 schools in a district and 20 pupils
    in a school, and icc=[0.05, 0.1] the shares of variance between districts and between schools.
    `rho` correlates successive rows of an innermost group.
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
