"""Draws, comparisons and thresholds, from the joint posterior."""

from collections.abc import Iterator

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count, require_number, unknown
from partialpool.data.labels import Labels, text_of
from partialpool.data.table import Table
from partialpool.design.design import Factor
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.posterior.query import pieces
from partialpool.results.quantity import Quantity
from partialpool.results.units import ONE_SD, require_finite


def find_group(factor: Factor, group: object) -> int:
    """By its label. A nested group is a tuple, "outer:inner", or an inner label that is unique."""
    keys = list(factor.keys.values())
    parts = list(group) if isinstance(group, tuple | list) else [group]
    labels = [Labels(np.zeros(1, int), np.array([part], object)) for part in parts]
    if len(labels) == len(keys) and (found := int(factor.locate(labels)[0])) >= 0:
        return found
    typed = ":".join(map(text_of, parts))
    names = [factor.label(g) for g in range(factor.size)]
    if typed in names:
        return names.index(typed)
    *outer, last = factor.keys
    if ":".join(outer) == factor.name:  # a group over time: its last key is the period
        own = [name for name in names if name.startswith(f"{typed}:")]
        example = (own or names)[-1]
        raise PartialPoolError(
            f"The table has no row {typed!r}. Name a {factor.name} and a {last} that has data, as "
            f"a pair or as in {example!r}."
        )
    matches = np.flatnonzero(
        keys[-1].codes == labels[0].recoded(keys[-1])[0] if len(labels) == 1 else []
    )
    if len(matches) > 1:
        raise PartialPoolError(
            f"{typed!r} is in several parents. Name one, as in {names[matches[0]]!r}."
        )
    if not len(matches):
        raise unknown(f"{factor.name} called", typed, names)
    return int(matches[0])


def drawn_blocks(
    fitted: Fitted, quantity: Quantity, count: int, seed: int, given: Given
) -> Iterator[Array]:
    done = 0
    rng = np.random.default_rng(require_count("seed", seed, at_least=0))
    for block in fitted.posterior(given, quantity.query).draws(quantity.query, count, rng):
        require_finite({"draw": block}, "a group")
        done += len(block)
        work.report(f"draw {done:,} of {count:,}")
        yield block


def draws(fitted: Fitted, quantity: Quantity, count: int, seed: int, given: Given) -> Array:
    count, groups = require_count("n", count), len(quantity.query)
    memory.require(
        8 * count * groups,
        f"{count:,} draws of {groups:,} groups",
        "Ask for fewer, or use ranks().",
    )
    found = np.empty((count, groups))
    start = 0
    order = np.random.default_rng(count).permutation(
        count
    )  # they are made in the order of the nodes
    rng = np.random.default_rng([require_count("seed", seed, at_least=0), 1])
    for block in drawn_blocks(fitted, quantity, count, seed, given):
        found[order[start : start + len(block)]] = quantity.units.drawn(block, rng)
        start += len(block)
    return found


def contrast(
    fitted: Fitted,
    quantity: Quantity,
    a: object,
    b: object,
    level: float,
    seed: int,
    given: Given,
) -> Table:
    """The draws give the shape. Their mean is set to the exact one."""
    factor = fitted.design.factors[quantity.factor]
    pair = np.array([find_group(factor, a), find_group(factor, b)])
    both = quantity[pair]
    units, values = both.units, draws(fitted, both, 40_000, seed, given)
    posterior = fitted.posterior(given, both.query)
    means = units.summary(posterior.marginal(both.query).mixture, level)["estimate"]
    differences = values[:, 0] - values[:, 1]
    if not units.to_natural:
        differences += means[0] - means[1] - differences.mean()
    lower, upper = np.quantile(differences, [(1 - level) / 2, (1 + level) / 2])
    least, low, middle, high, most = np.quantile(
        differences, [0.025, 1 - ONE_SD, 0.5, ONE_SD, 0.975]
    )
    estimate, se = means[0] - means[1], differences.std()
    if not (least <= estimate <= most and se <= most - least):  # as in the table of groups
        estimate, se = estimate if least <= estimate <= most else middle, (high - low) / 2
    numbers = {
        "estimate": estimate,
        "se": se,
        "lower": lower,
        "upper": upper,
        "p_greater": (differences > 0).mean(),
    }
    require_finite(numbers, "the contrast")
    row = (*map(factor.label, pair), *numbers.values())
    return Table.of_rows({"a": str, "b": str, **dict.fromkeys(numbers, float)}, [row])


def exceeds(fitted: Fitted, quantity: Quantity, threshold: float, given: Given) -> Table:
    """`fdr` is the expected share of false flags among this group and all the more certain ones."""
    units, posterior = quantity.units, fitted.posterior(given, quantity.query)
    threshold = require_number("threshold", threshold, above=units.bounds[0], below=units.bounds[1])
    below = np.concatenate(
        [
            units[part].below(posterior.marginal(quantity.query[part]).mixture, threshold)
            for part in pieces(posterior, len(quantity.query))
        ]
    ).clip(0, 1)
    ordered = np.sort(below)
    listed = np.searchsorted(ordered, below, side="right")
    columns = {"p_above": 1 - below, "fdr": np.cumsum(ordered)[listed - 1] / listed}
    require_finite(columns, "a group")
    return Table.keyed(fitted.design.keys(quantity.factor), columns)
