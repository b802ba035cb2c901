"""The group table."""

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.table import Table
from partialpool.design.spec import CLASSICAL
from partialpool.engine.alike import UNLIKE, Alike, Likeness
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given, knows_variances
from partialpool.posterior.query import Posterior, pieces
from partialpool.results.differences import difference_value
from partialpool.results.new_groups import Asked, summary
from partialpool.results.quantity import At, Quantity, group_value, without_effects
from partialpool.results.relative import relative_value
from partialpool.results.units import Units, require_finite, stacked


def quantity_of(
    fitted: Fitted, factor: str | None, term: str | None, at: At, relative: bool = False
) -> Quantity:
    design = fitted.design
    index = design.factor_index(factor)
    if index == design.repeated:
        raise PartialPoolError(
            f"The effects of {design.factors[index].name!r} are this model's residuals, so a "
            "group's own value cannot be told from noise. Use marginal_means(), or for pooled "
            f"values fit (1 | {design.factors[index].name})."
        )
    if not (relative or design.arms):
        return group_value(fitted, index, term, at)
    if term is not None or at is not None:
        what = "A relative value" if relative else "A difference between arms"
        raise PartialPoolError(f"{what} stands at each group's own rows: leave out term= and at=.")
    return relative_value(fitted, index) if relative else difference_value(fitted, index)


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


def expected(fitted: Fitted, quantity: Quantity) -> tuple[Quantity, Array]:
    """The quantity for groups with no effect of their own, and its estimate on the link scale."""
    effects = without_effects(fitted, [quantity.factor])
    typical = quantity.at_effects(effects)
    return typical, typical.query.at(fitted.estimates.beta, effects)


def _likeness(fitted: Fitted, quantity: Quantity) -> Likeness:
    """Groups with like evidence have like answers, if they are asked the same question."""
    alike, query, units = fitted.integrator.alike, quantity.query, quantity.units
    if not isinstance(alike, Alike) or len(query) != len(alike.kinds.codes):
        return UNLIKE
    lines = [query.fixed, query.offset, *(loading.terms for loading in query.loadings)]
    is_plain = type(units) is Units and units.keeps_order and units.doubt is None
    return alike if is_plain and all(map(alike.kinds.is_constant, lines)) else UNLIKE


def _pooled(
    fitted: Fitted, posterior: Posterior, asked: Asked, level: float, given: Given
) -> dict[str, Array]:
    parts, count = [], len(asked.query)
    for part in pieces(posterior, count):
        work.report(f"group {part.start + 1:,} of {count:,}")
        some = asked[part]
        marginal = posterior.marginal(some.query, as_groups=True)
        assert marginal.population is not None and marginal.borrowed is not None
        pulled = {"population": marginal.population, "borrowed": marginal.borrowed.clip(0, 1)}
        parts.append(pulled | summary(fitted, some, marginal.mixture, level, given))
    return stacked(parts)


def group_columns(
    fitted: Fitted,
    quantity: Quantity,
    level: float,
    given: Given,
    groups: Array | slice = slice(None),
) -> dict[str, Array]:
    design = fitted.design
    sizes = design.factors[quantity.factor].n[groups]
    alone = own_values(fitted, quantity)
    own, own_se = (values[groups] for values in alone)
    direct = {name: values[groups] for name, values in quantity.direct_columns(*alone).items()}
    effective = design.factors[quantity.factor].effective_n
    chosen = quantity[groups]
    units, query = chosen.units, chosen.query
    alike = _likeness(fitted, chosen) if isinstance(groups, slice) else UNLIKE
    asked = Asked(query, units, (sizes == 0) & quantity.is_level)[alike.chosen]
    found = _pooled(fitted, fitted.posterior(given, quantity.query), asked, level, given)
    require_finite(found, f"a group of {design.factors[quantity.factor].name}")
    pooled = {name: alike.interpolated(values) for name, values in found.items()}
    typical, centres = expected(fitted, quantity)
    centres = centres[groups]
    # With few counts, τ's long tail drags the intercept's posterior mean far from any real group.
    if design.ancestors(quantity.factor) or design.relation or not units.to_natural:
        at_estimates = query.population.at(fitted.estimates.beta, fitted.modes)
        centres = centres + pooled["population"] - at_estimates
    columns: dict[str, Array] = {
        "n": sizes,
        **({} if effective is None else {"effective_n": effective[groups]}),
        **{name: direct[name] for name in ("observed", "expected") if name in direct},
        "own": units.natural(own),
        "own_se": own_se * units.slope(own),
        **pooled,
        "population": typical.units[groups].natural(centres),
        **direct,
    }
    if not knows_variances(given) and design.spec.method in CLASSICAL:
        classical = group_columns(fitted, quantity, level, "all", groups)
        columns |= {name: classical[name] for name in ("population", "borrowed", "estimate")}
    return columns


def group_table(
    fitted: Fitted, quantity: Quantity, level: float = 0.95, given: Given = None
) -> Table:
    return Table.keyed(
        fitted.design.keys(quantity.factor), group_columns(fitted, quantity, level, given)
    )
