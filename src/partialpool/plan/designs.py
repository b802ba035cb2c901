"""The simple plans, from a user's numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count, require_number
from partialpool.plan.assumptions import Assumptions, even_spread
from partialpool.plan.plan import Plan

Numbers = float | Sequence[float] | Array
MOST_GROUPS = 10_000_000


def means(n: Numbers, tau: float, sigma: float, groups: int | None = None) -> Plan:
    """A plan for group means.

    Parameters
    ----------
    n : int or sequence of int
        The rows in every group, or in each.
    tau : float
        The SD between the groups' true values.
    sigma : float
        The SD of the rows within a group.
    groups : int, optional
        How many groups. By default it is the length of the lists, or 1.

    Returns
    -------
    Plan
        What each group will borrow, and the power of the study.

    Examples
    --------
    >>> pp.plan.means(n=[4, 36], tau=1, sigma=2).groups().round(2)
        n  own_se  borrowed    se
    0   4    1.00       0.5  0.71
    1  36    0.33       0.1  0.32
    """
    (sizes,) = _by_group(groups, n=_sizes(n, 1))
    return Plan(Assumptions("means", sizes, 1.0 * sizes, _sd("tau", tau), _sd("sigma", sigma)))


def slopes(
    n: Numbers | None = None,
    span: Numbers | None = None,
    groups: int | None = None,
    *,
    tau: float,
    sigma: float,
    x: Sequence[Any] | None = None,
) -> Plan:
    """A plan for group slopes, from `n` and `span` or else from `x`.

    Parameters
    ----------
    n : int or sequence of int, optional
        The evenly spaced points in every group, or in each.
    span : float or sequence of float, optional
        The largest x less the smallest, in every group or in each.
    groups : int, optional
        How many groups. By default it is the length of the lists, or 1.
    tau : float
        The SD between the groups' true slopes.
    sigma : float
        The SD of the rows around their group's line.
    x : sequence, optional
        The values of x that all groups share, or a list of them for each group.

    Returns
    -------
    Plan
        What each group will borrow, and the power of the study.

    Examples
    --------
    >>> pp.plan.slopes(n=10, span=[0.8, 4], tau=0.6, sigma=1.5).groups().round(2)
        n  span  own_se  borrowed    se
    0  10   0.8    1.86      0.91  0.57
    1  10   4.0    0.37      0.28  0.32
    """
    sds = _sd("tau", tau), _sd("sigma", sigma)
    if x is None and n is not None and span is not None:
        sizes, spans = _by_group(groups, n=_sizes(n, 2), span=positive("span", span))
        return Plan(Assumptions("slopes", sizes, even_spread(sizes, spans), *sds, span=spans))
    if x is None or n is not None or span is not None or not len(x):
        raise PartialPoolError(
            "A plan for slopes takes n= and span=, or else x= with each group's values."
        )
    is_shared = np.ndim(x[0]) == 0
    described, notes = [], []
    for number, given in enumerate([x] if is_shared else x, 1):
        values = np.array([require_number("Each value of x", value) for value in np.ravel(given)])
        if len(values) < 2 or not np.ptp(values):
            raise PartialPoolError(f"Group {number} needs two or more different values of x.")
        squares = (values - values.mean()) ** 2
        described.append((len(values), np.ptp(values), squares.sum()))
        if len(values) > 2 and (share := squares.max() / squares.sum()) > 0.55:
            notes.append(
                f"Warning: in {'every group' if is_shared else f'group {number}'}, one point (x = "
                f"{values[squares.argmax()]:g}) carries {share:.0%} of the spread in x. The slope "
                "would rest on that point: add others near it."
            )
    columns = [column[0] if is_shared else column for column in np.transpose(described)]
    sizes, spans, information = _by_group(
        groups, **dict(zip(("x", "span", "spread"), columns, strict=True))
    )
    return Plan(
        Assumptions(
            "slopes",
            sizes.astype(int),
            information,
            *sds,
            span=spans,
            is_even=False,
            notes=tuple(notes),
        )
    )


def proportions(n: Numbers, mean: float, tau: float, groups: int | None = None) -> Plan:
    """A plan for group proportions.

    Parameters
    ----------
    n : int or sequence of int
        The trials in every group, or in each.
    mean : float
        A typical group's proportion, between 0 and 1.
    tau : float
        The SD between groups, on the logit scale.
    groups : int, optional
        How many groups. By default it is the length of the lists, or 1.

    Returns
    -------
    Plan
        What each group will borrow, and the power of the study.

    Examples
    --------
    >>> pp.plan.proportions(n=[20, 400], mean=0.05, tau=0.5).groups().round(3)
         n  own_se  borrowed     se
    0   20   0.049     0.808  0.021
    1  400   0.011     0.174  0.010
    """
    (sizes,) = _by_group(groups, n=_sizes(n, 1))
    mean = require_number("mean", mean, above=0, below=1)
    return Plan(
        Assumptions("proportions", sizes, sizes * mean * (1 - mean), _sd("tau", tau), mean=mean)
    )


def differences(
    n: Numbers,
    tau: float,
    groups: int | None = None,
    *,
    sigma: float | None = None,
    mean: float | None = None,
    share: float = 0.5,
) -> Plan:
    """A plan for the difference between two arms in each group, from `sigma` or else `mean`.

    Parameters
    ----------
    n : int or sequence of int
        The rows of both arms together, in every group or in each.
    tau : float
        The SD between the groups' true differences, in the outcome's own units.
    groups : int, optional
        How many groups. By default it is the length of the lists, or 1.
    sigma : float, optional
        The SD of the rows within an arm of a group.
    mean : float, optional
        For a yes-or-no outcome, the proportion over both arms. It gives `sigma`.
    share : float, default 0.5
        The share of each group's rows that is in the new arm.

    Returns
    -------
    Plan
        What each group will borrow, and the power to find a typical group's difference.

    Examples
    --------
    >>> pp.plan.differences(n=[400, 10_000], tau=0.01, mean=0.1).groups().round(3)
           n  own_se  borrowed     se
    0    400   0.030     0.900  0.009
    1  10000   0.006     0.265  0.005
    """
    if mean is not None and sigma is None:
        sigma = float(np.sqrt(require_number("mean", mean, above=0, below=1) * (1 - mean)))
    elif sigma is None or mean is not None:
        raise PartialPoolError("Give sigma= for a numeric outcome, or else mean= for yes or no.")
    (sizes,) = _by_group(groups, n=_sizes(n, 3))
    information = sizes * require_number("share", share, above=0, below=1) * (1 - share)
    return Plan(
        Assumptions("differences", sizes, information, _sd("tau", tau), _sd("sigma", sigma))
    )


def _sd(name: str, value: float) -> float:
    return require_number(name, value, above=0)


def positive(name: str, values: Numbers) -> Array:
    array = np.asarray(values)
    if array.ndim > 1 or not array.size or array.dtype.kind not in "iuf":
        raise PartialPoolError(
            f"{name} must be a positive number or a list of them, not {values!r}."
        )
    for value in (array.min(), array.max()):
        require_number(name, value, above=0)
    return array


def _sizes(values: Numbers, least: int) -> Array:
    sizes = positive("n", values)
    for value in (sizes.min(), np.ravel(sizes)[np.argmax(sizes % 1)]):
        require_count("n", value, least)
    return sizes.astype(np.int64)


def _by_group(groups: int | None, **values: Array) -> list[Array]:
    lengths = {name: len(array) for name, array in values.items() if np.ndim(array)}
    lengths |= {} if groups is None else {"groups": require_count("groups", groups)}
    if len(set(lengths.values())) > 1:
        found = ", ".join(
            f"{name} gives {length}" for name, length in lengths.items() if name != "spread"
        )
        raise PartialPoolError(
            f"The lists must have the same length, one value for each group, but {found}."
        )
    count = max(lengths.values(), default=1)
    if count > MOST_GROUPS:
        raise PartialPoolError(f"A plan can have at most {MOST_GROUPS:,} groups, not {count:,}.")
    return [np.broadcast_to(array, count).copy() for array in values.values()]
