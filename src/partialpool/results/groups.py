"""The group table."""

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.data.table import Table
from partialpool.design.queries import At, Quantity, group_quantity
from partialpool.design.spec import CLASSICAL
from partialpool.models.fitted import Fitted
from partialpool.posterior.query import pieces
from partialpool.results.units import Units, stacked


def quantity_of(fitted: Fitted, factor: str | None, term: str | None, at: At) -> Quantity:
    index = fitted.design.factor_index(factor)
    return group_quantity(fitted.design, index, fitted.design.term_index(index, term), at)


def spread_of(fitted: Fitted, quantity: Quantity) -> Array:
    """The quantity's SD between groups, on the link scale, at each group's settings."""
    root = fitted.estimates.roots[quantity.factor]
    return quantity.query.scale * np.linalg.norm(root.T @ quantity.direction, axis=0)


def own_values(fitted: Fitted, quantity: Quantity) -> tuple[Array, Array]:
    """On the link scale: what each group's rows alone say, and its standard error."""
    own = fitted.own(quantity.factor)
    direction = quantity.direction
    query = quantity.query
    missed = abs(np.einsum("abg,bg->ag", own.projection, direction) - direction).max(axis=0)
    is_silent = missed > 1e-6 * abs(direction).max(axis=0)
    deviation = np.einsum("ag,ag->g", direction, own.effects)
    value = query.population.at(fitted.estimates.beta, fitted.modes) + query.scale * deviation
    variance = np.einsum("ag,abg,bg->g", direction, own.covariance, direction)
    se = query.scale * np.sqrt(variance.clip(0))
    return np.where(is_silent, np.nan, value), np.where(is_silent, np.nan, se)


def group_columns(
    fitted: Fitted,
    quantity: Quantity,
    level: float,
    given: str | None,
    groups: Array | slice = slice(None),
) -> dict[str, Array]:
    design, posterior = fitted.design, fitted.posterior(given)
    units = Units.of(design, quantity.is_level)
    sizes = design.factors[quantity.factor].n[groups]
    own, own_se = (values[groups] for values in own_values(fitted, quantity))
    query = quantity.query[groups]
    parts = []
    for part in pieces(posterior, len(sizes)):
        work.report(f"group {part.start + 1:,} of {len(sizes):,}")
        marginal = posterior.marginal(query[part], as_groups=True)
        assert marginal.population is not None and marginal.borrowed is not None
        has_no_mean = (sizes[part] == 0) & (
            units.is_unbounded and given is None and bool(design.parameters.size)
        )
        pulled = {
            "population": units.natural(marginal.population),
            "borrowed": marginal.borrowed.clip(0, 1),
        }
        parts.append(pulled | units.summary(marginal.mixture, level, has_no_mean))
    columns = {
        "n": sizes,
        "own": units.natural(own),
        "own_se": own_se * units.slope(own),
        **stacked(parts),
    }
    if given is None and design.spec.method in CLASSICAL:
        classical = group_columns(fitted, quantity, level, "all", groups)
        columns |= {name: classical[name] for name in ("population", "borrowed", "estimate")}
    return columns


def group_table(
    fitted: Fitted, quantity: Quantity, level: float = 0.95, given: str | None = None
) -> Table:
    return Table.keyed(
        fitted.design.keys(quantity.factor), group_columns(fitted, quantity, level, given)
    )
