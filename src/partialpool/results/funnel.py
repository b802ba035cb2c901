"""Each group's own value against what the model expects of a group of its kind and size.

The limits hold the noise and the spread between ordinary groups. That spread has the learned shape,
less any few groups that stand far from the rest: those are what a funnel is to show. For counts the
limits are exact: a count lies beyond one just when a count that far out, or further, has less than
the stated chance. Between whole counts the distribution function is continued smoothly.
"""

from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.newton import chunks
from partialpool.families.family import Family
from partialpool.fitting.fitted import Fitted
from partialpool.results.groups import expected, own_values, spread_of
from partialpool.results.quantity import Quantity
from partialpool.results.relative import Relative
from partialpool.results.shape import learned_shapes
from partialpool.results.units import Units
from partialpool.results.wording import exposure_name, size_unit
from partialpool.shape.describe import span, without_exceptions

CHANCES = (0.001, 0.025, 0.975, 0.999)  # of lying below each limit

_SCORES = np.array([NormalDist().inv_cdf(chance) for chance in CHANCES])[:, None]
_POINTS = 60  # on each curve
_EFFECTS = np.linspace(-5, 5, 161)  # even steps, since a large count's cdf is nearly a step in them
_SHARES = np.exp(-(_EFFECTS**2) / 2) / np.exp(-(_EFFECTS**2) / 2).sum()


@frozen
class Funnel:
    positions: Array  # each group's precision; NaN where it has no value of its own
    values: Array
    centre: float
    grid: Array
    limits: Array  # [chances, grid]
    across: str  # what `positions` are
    upward: str  # what `values` are, with {} for the quantity
    by_size: bool  # and not by standard error
    scores: Array | None = None  # against each group's own limits, if these are a typical group's

    @property
    def is_outside(self) -> Array:
        """Beyond the widest limits."""
        if self.scores is not None:
            return abs(self.scores) > _SCORES[-1]
        low, high = (np.interp(self.positions, self.grid, line) for line in self.limits[[0, -1]])
        rounding = 1e-9 * (high - low)  # a proportion of 1 can lie on a limit
        return (self.values < low - rounding) | (self.values > high + rounding)


def funnel_of(fitted: Fitted, quantity: Quantity) -> Funnel:
    if isinstance(quantity, Relative) and quantity.units.to_natural:
        return (_of_ratios if quantity.neutral else _of_added_ratings)(fitted, quantity)
    if (arms := fitted.design.arms) and (arms.is_count or arms.stretches is not None):
        name = arms.pooled_as.capitalize() if arms.is_count else "Difference at typical noise"
        found = _of_normals(fitted, quantity.as_pooled)
        return replace(found, upward=found.upward.replace("{}", name))
    return (_of_counts if quantity.units.to_natural else _of_normals)(fitted, quantity)


def _is_even(values: Array, unit: float) -> bool:
    return bool(np.ptp(values) <= 1e-6 * unit)


def _of_normals(fitted: Fitted, quantity: Quantity) -> Funnel:
    own, errors = own_values(fitted, quantity)
    centres, taus = expected(fitted, quantity)[1], spread_of(fitted, quantity)
    largest = np.max(errors, where=np.isfinite(errors), initial=0)
    grid = np.linspace(0, 1.05 * largest, _POINTS)
    across = "Standard error of the group's own value"
    if shapes := learned_shapes(fitted, quantity):
        noisy = without_exceptions(shapes).average
        noisy.variances = noisy.variances + grid**2
        noisy.means = np.broadcast_to(noisy.means, noisy.variances.shape)
        limits = np.array([noisy.quantile(chance) for chance in CHANCES])
    elif _is_even(taus, largest):
        limits = _SCORES * np.hypot(taus[0], grid)
    else:
        return _of_scores(errors, (own - centres) / np.hypot(taus, errors), grid, across, False)
    if _is_even(centres, largest):
        return Funnel(errors, own, centres[0], grid, centres[0] + limits, across, "{}", False)
    return Funnel(errors, own - centres, 0.0, grid, limits, across, "{}: own less expected", False)


def _of_scores(positions: Array, scores: Array, grid: Array, across: str, by_size: bool) -> Funnel:
    """Where no one set of curves is right for all groups."""
    upward = "{}: own against expected, in SDs"
    limits = np.tile(_SCORES, len(grid))
    return Funnel(positions, scores, 0.0, grid, limits, across, upward, by_size)


def _of_counts(fitted: Fitted, quantity: Quantity) -> Funnel:
    # An overdispersed count is taken as a plain one of a smaller size, with the same information.
    family = fitted.family.additive
    low, width = _range_of(quantity.units)
    own = quantity.units.natural(own_values(fitted, quantity)[0])
    typical, centres = expected(fitted, quantity)
    taus, means = spread_of(fitted, typical), typical.units.natural(centres)
    sizes, across = _sizes(fitted, quantity, family)
    sizes = np.where((sizes > 0) & ~np.isnan(own), sizes, np.nan)

    taus, effects, shares = _population(fitted, quantity, taus)

    def rates(groups: slice) -> Array:
        values = typical.units[groups].natural(centres[groups] + effects[:, None] * taus[groups])
        return (values - low) / width

    if _is_even(taus, 1) and _is_even(centres, 1):
        grid = _grid_over(sizes)
        limits = low + width * _count_limits(family, rates(slice(1)), shares, grid) / grid
        return Funnel(sizes, own, means[0], grid, limits, across, "{}", True)
    if _is_even(taus, 1) and family.adds_exposures:
        counts = sizes * means
        grid = _grid_over(counts)
        limits = _count_limits(family, rates(slice(1)) / means[0], shares, grid) / grid
        across = "Expected count" + ("" if family is fitted.family else " (effective)")
        across = across if fitted.family.is_discrete else "Effective size"
        return Funnel(counts, own / means, 1.0, grid, limits, across, "{}: own over expected", True)
    scores = _count_scores(family, (own - low) / width, sizes, rates, shares)
    return _of_scores(sizes, scores, _grid_over(sizes), across, True)


def _range_of(units: Units) -> tuple[float, float]:
    """A bounded value, such as a rating, is taken as a share of its range: from here, so wide."""
    low, high = units.bounds
    return (low, high - low) if units.is_bounded else (0.0, 1.0)


def _of_ratios(fitted: Fitted, quantity: Relative) -> Funnel:
    """Each group's total is taken as a plain count with the same mean and variance."""
    family, mix, units = fitted.family.additive, quantity.mix, quantity.units
    assert mix.noise is not None
    sizes = family.variance(mix.expected, np.ones(len(mix.noise))) / mix.noise.clip(1e-300)
    sizes = np.where(mix.sizes > 0, sizes, np.nan)
    taus, effects, shares = _population(fitted, quantity, spread_of(fitted, quantity))

    def rates(groups: slice) -> Array:
        ratios = units[groups].natural(effects[:, None] * taus[groups])
        return Units.of(fitted.design).inside(mix.expected[groups] * ratios)

    is_count = fitted.family.is_discrete and not fitted.design.spec.is_survey
    positions = np.where(mix.sizes > 0, mix.sizes * mix.expected, np.nan) if is_count else sizes
    grid, typical = _grid_over(positions), quantity.typical
    middling = mix.expected[typical]
    plain = grid * np.nanmedian(sizes * mix.expected / positions) / middling if is_count else grid
    limits = _count_limits(family, rates(slice(typical, typical + 1)), shares, plain)
    scores = _count_scores(family, mix.observed, sizes, rates, shares)
    across = "Expected count" if is_count else f"Effective size ({size_unit(fitted.design)})"
    values, is_everyone = mix.observed / mix.expected, family.has_trials & (limits >= plain)
    # Where a typical group could have nothing but events, one of milder cases lies higher still.
    highest = max(np.nanmax(values), 1 / middling)
    limits = np.where(is_everyone, highest, limits / (plain * middling))
    return Funnel(positions, values, 1.0, grid, limits, across, "{}", True, scores)


def _of_added_ratings(fitted: Fitted, quantity: Relative) -> Funnel:
    mix, natural, taus = quantity.mix, quantity.units.natural, spread_of(fitted, quantity)
    assert mix.noise is not None
    values, errors = mix.observed - mix.expected, np.sqrt(mix.noise)
    spreads = (natural(taus) - natural(-taus)) / 2
    grid = np.linspace(0, 1.05 * errors.max(), _POINTS)
    limits, scores = (
        _SCORES * np.hypot(np.median(spreads), grid),
        values / np.hypot(spreads, errors),
    )
    across = "Standard error of the group's own value"
    return Funnel(errors, values, 0.0, grid, limits, across, "{}", False, scores)


def _population(fitted: Fitted, quantity: Quantity, taus: Array) -> tuple[Array, Array, Array]:
    """Each group's unit for its effect, a grid of effects in that unit, and their chances."""
    if not (shapes := learned_shapes(fitted, quantity)):
        return taus, _EFFECTS, _SHARES
    shapes = without_exceptions(shapes)
    effects = span(shapes, 1e-4, 300)
    below = shapes.weights @ shapes.below((effects[1:] + effects[:-1]) / 2)
    return np.ones(len(taus)), effects, np.diff(below, prepend=0, append=1)


def _grid_over(positions: Array) -> Array:
    return np.geomspace(np.nanmin(positions) / 1.1, np.nanmax(positions) * 1.1, _POINTS)


def _count_scores(
    family: Family, own: Array, sizes: Array, rates: Callable[[slice], Array], shares: Array
) -> Array:
    """The normal score of each count, at the end of its lump of chance that is nearer to 0."""
    from scipy.special import ndtri

    scores = np.empty(len(own))
    for part in chunks(len(own), len(shares)):
        counts, chances = own[part] * sizes[part], rates(part)
        at_most = shares @ family.cdf(counts, chances, sizes[part])
        under = shares @ family.cdf(
            np.maximum(counts - family.step, -1 + 1e-9), chances, sizes[part]
        )
        scores[part] = ndtri(np.clip(0.5, under, at_most).clip(1e-12, 1 - 1e-12))
    return scores


def _sizes(fitted: Fitted, quantity: Quantity, family: Family) -> tuple[Array, str]:
    """Trials or exposure. Where rows differ, the size of a plain count that knows as much."""
    design, factor = fitted.design, quantity.factor
    if is_plain_count(fitted, factor) and family is fitted.family:
        return design.factors[factor].n, f"Size ({size_unit(design)})"
    direction = quantity.direction
    variance = np.einsum("ag,abg,bg->g", direction, fitted.point.own(factor).covariance, direction)
    modes = quantity.query.at(fitted.estimates.beta, fitted.modes)
    low, width = _range_of(quantity.units)
    means = (quantity.units.natural(modes) - low) / width
    noise = width**2 * family.variance(means, np.ones(len(modes)))
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = noise / (quantity.units.slope(modes) ** 2 * variance)
    exposure = exposure_name(design)
    unit = f"units of {exposure}" if exposure else size_unit(design)
    is_counted = fitted.family.is_discrete and not fitted.family.has_levels
    across = (
        f"Effective size ({unit})" if is_counted or family is fitted.family else "Effective size"
    )
    return np.where(np.isfinite(sizes), sizes, np.nan), across


def is_plain_count(fitted: Fitted, factor: int) -> bool:
    """Whether all of a group's rows share one rate, so that its own value is its count over `n`."""
    design = fitted.design
    own = design.factors[factor]
    columns = [*design.columns, *(column for f in design.factors for column in f.columns)]
    return (
        Units.of(design).to_natural is not None
        and not (design.spec.formula.offsets or design.spec.is_survey)
        and len(design.ancestors(factor)) == len(design.factors) - 1
        and all(column.parts <= own.constants.keys() for column in columns)
    )


def _count_limits(family: Family, rates: Array, shares: Array, sizes: Array) -> Array:
    """`[chances, sizes]` counts, by bisection. `rates` is `[effects, 1]`."""
    least, most = rates[0] * sizes, rates[-1] * sizes
    step = family.step
    margin = 2 * step or 1e-3 * least  # keeps the logs finite
    low = np.maximum(least - 6 * np.sqrt(family.variance(rates[0], sizes)) - margin, -step * 0.999)
    high = most + 6 * np.sqrt(family.variance(rates[-1], sizes)) + 6 * step
    high = np.minimum(high, sizes - 1) if family.has_trials else high
    chances = np.array(CHANCES)[:, None]
    low, high = (np.tile(np.log(end + margin), (len(chances), 1)) for end in (low, high))
    for _ in range(14):
        middle = (low + high) / 2
        below = shares @ family.cdf(np.exp(middle)[:, None] - margin, rates, sizes)
        low, high = np.where(below < chances, [middle, high], [low, middle])
    # A count k is too high when P(Y ≤ k − 1) exceeds the chance.
    counts = np.exp(high) - margin + step * (chances > 0.5)
    return counts.clip(0, sizes if family.has_trials else None)
