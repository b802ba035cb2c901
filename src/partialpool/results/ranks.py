"""Each group's rank, from joint draws of all the groups' values.

Among many groups a rank follows almost wholly from the group's own value, whose quantiles are
known exactly. So fewer draws are made, and each group's are shifted until seven of their order
statistics lie on those quantiles. The error of an order statistic is a Brownian bridge in its
position, so the shift is straight in between. This takes out the error in the group's own draws,
and leaves their dependence on the other groups' as it was drawn.
"""

from statistics import NormalDist

import numpy as np

from partialpool.base import memory
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count, require_number
from partialpool.data.table import Table
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.posterior.mixture import Mixture
from partialpool.posterior.query import pieces
from partialpool.results.decisions import drawn_blocks
from partialpool.results.quantity import Quantity
from partialpool.results.units import Units

MOST_DRAWS, FEWEST_DRAWS = 4000, 200
_VALUES = 1e7  # draws times groups, beyond which the draws are fewer
_KNOTS = 7


def rank_table(
    fitted: Fitted, quantity: Quantity, top: int | None, level: float, seed: int, given: Given
) -> Table:
    groups, relation = len(quantity.query), fitted.design.relation
    rivals = relation.group_count if relation else groups
    if top is not None and require_count("top", top) > rivals:
        raise PartialPoolError(f"top is {top}, but there are only {rivals:,} groups.")
    tail = (1 - require_number("level", level, above=0, below=1)) / 2
    count = round(min(max(_VALUES / groups, FEWEST_DRAWS, 2 / tail), MOST_DRAWS))
    memory.require(8 * count * groups, f"Rank intervals for {groups:,} groups", "Use exceeds().")
    values, start = np.empty((count, groups)), 0
    for block in drawn_blocks(fitted, quantity, count, seed, given):
        values[start : start + len(block)] = block
        start += len(block)
    if count < MOST_DRAWS:
        posterior = fitted.posterior(given, quantity.query)
        for part in pieces(posterior, groups):
            _pin(values[:, part], posterior.marginal(quantity.query[part]).mixture, tail)

    rng, leagues = np.random.default_rng([seed, 1]), _leagues(fitted)
    for part in chunks(count, groups):  # each draw's ranks take the place of its values
        block = _comparable(values[part], quantity.units, rng)
        for league in leagues:
            order = block[:, league].argsort(axis=1)
            places = np.empty(order.shape)
            np.put_along_axis(places, order, np.arange(order.shape[1], 0, -1), axis=1)
            values[part, league] = places
    expected, ends = values.mean(axis=0), np.empty((groups, 2), int)
    for part in chunks(groups, count):
        ordered = np.sort(values[:, part].T.astype(np.int32, order="C"))
        ends[part] = ordered[:, _positions(np.array([tail, 1 - tail]), count)]
    columns = {"rank": expected, "lower": ends[:, 0], "upper": ends[:, 1]}
    if top and count == MOST_DRAWS:
        columns["p_top"] = (values <= top).mean(axis=0)
    elif top:
        columns["p_top"] = _chance_of_top(fitted, quantity, top, seed, given)
    return Table.keyed(fitted.design.keys(quantity.factor), columns)


def _leagues(fitted: Fitted) -> list[Array] | list[slice]:
    """The groups that are ranked against each other: over time, those of one period."""
    rounds = fitted.design.relation.rounds if fitted.design.relation else None
    if rounds is None:
        return [slice(None)]
    return np.split(np.argsort(rounds, kind="stable"), np.bincount(rounds).cumsum()[:-1])


def _positions(probabilities: Array, count: int) -> Array:
    """Of the sorted draws that stand for these quantiles."""
    return (np.rint(probabilities * (count + 1)).astype(int) - 1).clip(0, count - 1)


def _pin(values: Array, mixture: Mixture, tail: float) -> None:
    """Shifts `[draws, groups]` values, in place, onto the mixture's quantiles."""
    count, normal = len(values), NormalDist()
    scores = np.linspace(1, -1, _KNOTS) * normal.inv_cdf(min(tail, 0.025))
    probabilities = np.array([normal.cdf(score) for score in scores])
    knots = _positions(probabilities, count)
    exact = np.column_stack([mixture.quantile(float(p)) for p in probabilities])
    between = np.array([np.interp(np.arange(count), knots, unit) for unit in np.eye(_KNOTS)])
    for part in chunks(len(exact), count):
        own = np.ascontiguousarray(values[:, part].T)
        order = own.argsort(axis=1)
        drawn = np.take_along_axis(own, order[:, knots], axis=1)
        np.put_along_axis(own, order, (exact[part] - drawn) @ between, axis=1)
        values[:, part] += own.T


def _comparable(block: Array, units: Units, rng: np.random.Generator) -> Array:
    """Draws in the order that the table's values have, with exact ties broken at random."""
    if not units.keeps_order:
        block = units.drawn(block, rng)
    if (block[0, :1] == block[0, 1:50]).any():
        return block + (1e-13 * abs(block) + 1e-300) * rng.random(block.shape)
    return block


def _chance_of_top(fitted: Fitted, quantity: Quantity, top: int, seed: int, given: Given) -> Array:
    """This rests on the other leaders' values too, so it takes the full number of draws."""
    rng, times = np.random.default_rng([seed, 1]), np.zeros(len(quantity.query))
    leagues = _leagues(fitted)
    for drawn in drawn_blocks(fitted, quantity, MOST_DRAWS, seed, given):
        block = _comparable(drawn, quantity.units, rng)
        for league in leagues:
            rivals = block[:, league]
            most = min(top, rivals.shape[1])
            leaders = rivals.argpartition(-most, axis=1)[:, -most:]
            times[league] += np.bincount(leaders.ravel(), minlength=rivals.shape[1])
    return times / MOST_DRAWS
