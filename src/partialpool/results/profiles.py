"""Reduces a fit's rows to a profile, in one pass over them.

Group g's linear predictor in row i is c_gᵀr_i, where r_i holds the row's products and its offset.
Few directions of r matter to it: one for the fixed part, and one more for each slope that varies.
The rows are counted on a grid in the most important directions. Each occupied bin becomes one
made-up row, and the covariance in all other directions is kept as `leftover`.
"""

from itertools import chain, combinations
from weakref import WeakKeyDictionary

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.formula.coding import Column, column_values
from partialpool.design.place import Place
from partialpool.design.profile import Product, Profile
from partialpool.engine.grouping import Grouping
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted
from partialpool.results.units import Units

_MOST_DIRECTIONS = 3
_MOST_BINS, _FEWEST_BINS = 256, 40
_BUDGET = 400_000  # groups times bins, or four times the rows: large groups need finer bins
_NEGLIGIBLE = 1e-8  # a variance on the link scale
_EVEN_WITHIN = 4.0  # on the link scale; bins widen beyond it, so that one outlier costs few
_ANONYMOUS_FROM = 5  # rows in a bin, below which their mean would give them away

_profiles: WeakKeyDictionary[Fitted, dict[int, Profile]] = WeakKeyDictionary()


def profile_for(fitted: Fitted, place: Place) -> Profile | None:
    """None for a saved fit that kept no profile."""
    design, factor = fitted.design, place.factor
    usual = Place.of(design, factor, None)
    # A curved link's profile is laid out for the parts that usually vary, and serves no others.
    is_unusual = (
        Units.of(design, is_level=not place.changed).to_natural is not None
        and place.row_products != usual.row_products
    )
    if fitted.sample is None:
        if design.profiles and is_unusual:
            raise PartialPoolError(
                "A saved fit cannot hold some row-level columns at a value and average over the "
                'rest. Give at= a value for each, use at="mean", or fit the rows again.'
            )
        return design.profiles[factor] if design.profiles else None
    if is_unusual:
        return _profile(fitted, place)
    known = _profiles.setdefault(fitted, {})
    if factor not in known:
        known[factor] = _profile(fitted, usual)
    return known[factor]


def profiles_of(fitted: Fitted) -> tuple[Profile, ...]:
    """Every factor's, for a saved fit to keep as `Design.profiles`."""
    places = [Place.of(fitted.design, f, None) for f in range(len(fitted.design.factors))]
    return tuple(filter(None, (profile_for(fitted, place) for place in places)))


def row_coefficients(
    fitted: Fitted, place: Place, products: tuple[Product, ...], effects: list[Array]
) -> tuple[Array, Array, Array]:
    """c_g, as `[lines]` that all groups share, the lines that vary, and their `[some, G]` rest."""
    design = fitted.design
    line_of = {product: line for line, product in enumerate(products)}
    fixed = design.basis.full @ np.append(fitted.estimates.beta, -1) * design.scale
    terms = list(zip(design.columns, fixed, strict=False))
    for f, groups in place.lineage.items():
        if effects[f].any():
            own = design.effect_map(f) @ effects[f].take(groups, axis=1)
            terms += zip(design.factors[f].columns, own, strict=True)
    shared = np.append(np.zeros(len(products)), 1.0)
    varying = {0: np.zeros(place.size)}
    for column, coefficient in terms:
        line = line_of[place.row_product(column)]
        value = np.ravel(coefficient * place.group_value(column))
        shared[line] += value.mean()
        if len(value) > 1:
            varying[line] = varying.get(line, 0) + value - value.mean()
    return shared, np.array(list(varying)), np.array(list(varying.values()))


def _profile(fitted: Fitted, place: Place) -> Profile:
    assert fitted.sample is not None
    design, seen = fitted.design, fitted.sample.observations
    units = Units.of(design)
    # With every part of each product, so that a saved fit can still hold some parts at a value.
    parts = (c for p in place.row_products for k in range(len(p)) for c in combinations(p, k + 1))
    products: tuple[Product, ...] = ((), *dict.fromkeys(parts))
    offset = 0.0 if seen.offset is None else seen.offset
    weights = None if design.spec.se else seen.importance
    weights = np.ones(len(seen.response)) if weights is None else weights
    if units.is_multiplicative:  # the offset is an exposure
        weights, offset = weights * units.natural(offset - np.max(offset)), 0.0
    weights = weights / weights.sum()

    def line(product: Product) -> Array | float:
        return column_values(Column("", product), seen.parts, seen.products)

    if not units.to_natural:  # an average of a straight line needs the means alone
        means = np.array(
            [np.sum(values * weights) for values in chain(map(line, products), [offset])]
        )
        return Profile(products, means, means[:, None], np.ones(1), np.zeros((0, 0)), 0 * means)
    rows = np.empty((len(products) + 1, len(weights)))
    for row, values in zip(rows, chain(map(line, products), [offset]), strict=True):
        row[:] = values
    return _reduced(fitted, place, products, rows, weights)


def _reduced(
    fitted: Fitted, place: Place, products: tuple[Product, ...], rows: Array, weights: Array
) -> Profile:
    shared, lines, varying = row_coefficients(fitted, place, products, fitted.modes)
    units, means, absorbed = Units.of(fitted.design), rows @ weights, 0 * shared
    if units.is_multiplicative:
        eta = shared @ rows
        top = eta[weights > 0].max()
        weights = weights * units.natural(eta - top)
        absorbed = shared.copy()
        absorbed[0] -= top + units.link(weights.sum())
        shared, weights = 0 * shared, weights / weights.sum()
    mean = rows @ weights
    mean[0] = 1.0
    rows -= mean[:, None]
    covariance = np.zeros((len(rows), len(rows)))
    for part in chunks(len(weights), min(len(rows), 20)):
        covariance += (rows[:, part] * weights[part]) @ rows[:, part].T
    square = np.outer(shared, shared)
    square[np.ix_(lines, lines)] += varying @ varying.T / place.size
    if fitted.design.zero_columns:  # the extra zeros' logit is one more direction
        logit = np.zeros((len(rows), place.size))
        for column, value in zip(
            fitted.design.zero_columns, fitted.family.zero_coefficients, strict=True
        ):
            logit[products.index(place.row_product(column))] += value * place.group_value(column)
        square += logit @ logit.T / place.size

    sds = np.sqrt(covariance.diagonal())
    sds[sds <= 1e-13 * abs(mean)] = np.inf
    sizes, axes = np.linalg.eigh(covariance / np.outer(sds, sds))
    axes, sizes = axes[:, sizes > 1e-12], np.sqrt(sizes[sizes > 1e-12])
    whiten = (axes / sizes / sds[:, None]).T
    root = covariance @ whiten.T
    variances, turn = np.linalg.eigh(root.T @ square @ root)
    kept = np.flatnonzero(variances > _NEGLIGIBLE)[-_MOST_DIRECTIONS:]
    spreads, turn = np.sqrt(variances[kept])[:, None], turn[:, kept]

    most = int(
        np.clip(max(_BUDGET, 4 * fitted.design.n_obs) // place.size, _FEWEST_BINS, _MOST_BINS)
    )
    points, shares = _binned(spreads * (turn.T @ whiten @ rows), weights, most)
    points -= (points @ shares)[:, None]
    reached = np.sqrt(points**2 @ shares)
    is_live = reached > 1e-6 * spreads[:, 0]  # a direction may be too slight to span two bins
    loadings = root @ turn[:, is_live]
    values = mean[:, None] + loadings @ (points[is_live] / reached[is_live, None])
    return Profile(products, means, values, shares, covariance - loadings @ loadings.T, absorbed)


def _binned(features: Array, weights: Array, most: int) -> tuple[Array, Array]:
    """At most `most` points that stand for the `[directions, rows]` features, and their shares."""
    if not len(features):
        return np.zeros((0, 1)), np.ones(1)
    even = _EVEN_WITHIN * np.arcsinh(features / _EVEN_WITHIN)
    ranges = np.ptp(even, axis=1)
    step = ranges.max() / (8 * most)
    while np.prod(ranges / step + 2) > 64 * most:
        step *= 1.25
    bins, corners = _on_grid(even, step)
    fine = bins.sum(features * weights), bins.sum(weights), 1.0 * bins.counts
    centres = corners * step
    bins, corners = _on_grid(centres, step)
    stride = 1
    while bins.size > most:
        stride += 2  # odd, so that no fine bin lies on an edge
        bins, corners = _on_grid(centres, stride * step)
    sums, shares, counts = map(bins.sum, fine)
    is_used = shares > 0
    middles = _EVEN_WITHIN * np.sinh(corners * stride * step / _EVEN_WITHIN)
    points = np.where(counts >= _ANONYMOUS_FROM, sums / np.where(is_used, shares, 1), middles)
    return points[:, is_used], shares[is_used]


def _on_grid(values: Array, step: float) -> tuple[Grouping, Array]:
    """The occupied bins, and their `[directions, bins]` positions in steps."""
    positions = np.rint(values / step).astype(np.intp)
    counted = positions - positions.min(axis=1, keepdims=True)
    shape = counted.max(axis=1) + 1
    bins = Grouping.of_keys(np.ravel(np.ravel_multi_index(counted, shape)), int(shape.prod()))[0]
    return bins, positions[:, bins.member]
