"""A second route to the group table, which shares no standard error and no weight with the first.

Each group's rows' likelihood is multiplied by the population's density and integrated on a grid,
with everything else held at its estimate. The grid is placed by differences of that same function.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.engine.grouping import Grouping
from partialpool.engine.newton import chunks
from partialpool.engine.products import row_effects
from partialpool.families.tally import Predicted
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.related.posterior import posterior_of
from partialpool.posterior.mixture import NormalMixture, normal_rule
from partialpool.posterior.rules import normalised
from partialpool.results.cavities import from_the_others
from partialpool.results.groups import group_columns
from partialpool.results.quantity import Quantity
from partialpool.results.units import Units
from partialpool.shape.evidence import NormalEvidence
from partialpool.shape.mixtures import Shapes
from partialpool.shape.screen import WhyNormal
from partialpool.shape.tables import TabulatedEvidence

LogDensity = Callable[[Array], Array]  # spherical `[points, q, G]` effects to `[points, G]`

_PEAK_POINTS = 1500
_PEAK_GROUPS = 1000  # the most that are checked on that grid
_BUDGET = 1e8  # rows times grid points


@dataclass(frozen=True)
class Verification:
    """`max_difference` is the largest gap in `estimate` or `se`, in units of `se`."""

    max_difference: float
    table: Any = field(repr=False)


def verify(fitted: Fitted, quantity: Quantity) -> tuple[float, Table]:
    design, factor = fitted.design, quantity.factor
    sample = fitted.require_sample("verify()", real_rows=False)
    if any(outer == factor for _, outer in design.nested):
        raise PartialPoolError(
            f"verify() takes an innermost factor, and not {design.factors[factor].name!r}."
        )
    root, direction = fitted.estimates.roots[factor], quantity.direction
    shapes = _shapes_of(fitted, factor) if len(root) == 1 else None
    nodes, log_weights = _grid(len(root))
    # Large data is checked on groups that are spread over the range of sizes.
    grouping, population = sample.rowmap.factors[factor], design.spec.population
    count = len(nodes) if population.is_normal and not shapes else 2 * _PEAK_POINTS
    stride = int(np.ceil(len(grouping.codes) * count / _BUDGET))
    stride = max(stride, len(grouping.counts) // _PEAK_GROUPS) if shapes else stride
    groups = np.sort(np.argsort(grouping.counts, kind="stable")[::stride])
    root = np.eye(1) if shapes else root
    means, precisions = np.zeros(1), np.ones(1)  # of the spherical effects
    if design.relation:
        groups = groups[design.factors[factor].n[groups] > 0]
        means, precisions = (values[groups] for values in from_the_others(fitted))
        root = np.full((1, 1), max(abs(means).max() / 5, np.median(precisions) ** -0.5))
        means, precisions = means / root[0, 0], precisions * root[0, 0] ** 2
    likelihood = _log_likelihood(fitted, sample, factor, groups, root)

    def log_density(points: Array) -> Array:
        standard = (points - means) * np.sqrt(precisions)
        return likelihood(points) + population.log_density(standard).sum(axis=1)

    if shapes:
        around_prior = np.quantile(shapes.grid, np.linspace(0, 1, _PEAK_POINTS))
        points, log_weights = _two_peak_grid(around_prior, likelihood, len(groups))
    elif population.is_normal:
        centre, frame = _locate(log_density, len(root), len(groups))
        points = centre + np.einsum("gab,pb->pag", frame, nodes)
        log_weights = log_weights[:, None]
    else:
        around_prior = np.sinh(np.linspace(-9, 9, _PEAK_POINTS))
        points, log_weights = _two_peak_grid(around_prior, likelihood, len(groups))
    parts = chunks(len(points), len(grouping.codes) / stride)
    integrand = likelihood if shapes else log_density
    logs = np.concatenate([integrand(points[part]) for part in parts]) + log_weights
    weights = normalised(logs.T).T
    if shapes:
        weights = _under_shapes(shapes, points[:, 0], weights)

    # With other factors, the table's uncertainty includes theirs: compare the conditional part.
    is_alone = len(design.factors) == 1
    if not is_alone:
        quantity = replace(quantity[:], units=Units())
    units = quantity.units[groups]
    centres = quantity.query.population.at(fitted.estimates.beta, fitted.modes)[groups]
    loading = quantity.query.scale * (root.T @ direction)[:, groups]
    values = units.natural(centres + np.einsum("ag,pag->pg", loading, points))
    estimate = values[0] + (weights * (values - values[0])).sum(axis=0)
    estimate += (weights * (values - estimate)).sum(axis=0)
    se = np.sqrt((weights * (values - estimate) ** 2).sum(axis=0))
    if shapes:
        effects = _held_evidence(fitted, factor).posteriors(shapes, groups)
        means, variances = centres + loading * effects.means, loading**2 * effects.variances
        first_estimate, first_se = NormalMixture(effects.weights, means, variances).moments(
            units.natural if units.to_natural else None
        )
    else:
        first = group_columns(fitted, quantity, 0.95, "all")
        first_estimate, first_se = first["estimate"][groups], first["se"][groups]
        if not is_alone:
            first_se = np.sqrt(first["borrowed"][groups]) * np.linalg.norm(loading, axis=0)
    gap = np.maximum(abs(estimate - first_estimate), abs(se - first_se))
    difference = np.divide(gap, first_se, out=np.zeros_like(gap), where=first_se > 0)
    columns = {
        "estimate": first_estimate,
        "se": first_se,
        "grid_estimate": estimate,
        "grid_se": se,
        "difference": difference,
    }
    return float(difference.max()), Table.keyed(
        {n: k[groups] for n, k in design.keys(factor).items()}, columns
    )


def _shapes_of(fitted: Fitted, factor: int) -> Shapes | None:
    """The learned shapes, with σ at its estimate."""
    shape = fitted.shape((factor, 0))
    if isinstance(shape, WhyNormal):
        return None
    return replace(shape.shapes, noise=np.ones_like(shape.shapes.noise))


def _held_evidence(fitted: Fitted, factor: int) -> NormalEvidence | TabulatedEvidence:
    """Each group's likelihood as the table has it, but with the rest of the model held."""
    moved, effect = fitted.integrator.moved_likelihood(fitted, factor), fitted.effect((factor, 0))
    if moved:
        modes = fitted.point.solution.effects[factor][0]
        return effect.tabulated(lambda u: moved(u - modes), modes[0])
    own = fitted.own(factor)
    variance = own.covariance[0, 0]
    return NormalEvidence(
        own.effects[0], np.divide(1, variance, out=0 * variance, where=variance > 0)
    )


def _grid(size: int) -> tuple[Array, Array]:
    """`[points, size]` nodes for a roughly standard normal density, and their log volumes."""
    if size == 1:
        steps = np.linspace(-3.6, 3.6, 401)
        return 3 * np.sinh(steps)[:, None], np.log(np.cosh(steps))
    if size > 10:
        raise PartialPoolError(f"verify() integrates over at most 10 terms, and not {size}.")
    points, weights = normal_rule({2: 21, 3: 9, 4: 5}.get(size, 3))
    logs = np.log(weights) + points**2 / 2
    return np.array(list(product(points, repeat=size))), np.sum(
        list(product(logs, repeat=size)), axis=1
    )


def _log_likelihood(
    fitted: Fitted, sample: Sample, factor: int, groups: Array, root: Array
) -> LogDensity:
    spec = fitted.design.spec
    seen = sample.observations
    grouping = sample.rowmap.factors[factor]
    rows = fitted.independent_rows(sample) if spec.family.is_linear else sample.rows
    others = [b[None] * (f != factor) for f, b in enumerate(fitted.modes)]
    left = (
        np.append(-fitted.estimates.beta, 1) @ rows.columns[0]
        - row_effects(sample.rowmap, rows.terms, others)[0]
    )
    variance = (fitted.at_optimum or posterior_of(fitted, "all")).variance
    chosen = np.flatnonzero(np.isin(grouping.codes, groups))
    members = Grouping(np.searchsorted(groups, grouping.codes[chosen]), len(groups))
    terms = root.T @ rows.terms[factor][0][:, chosen]
    left = left[chosen]
    weights = rows.weights if spec.family.is_linear else seen.weights
    weights = np.ones(len(chosen)) if weights is None else weights.ravel()[chosen]

    if not spec.family.is_linear:
        covariates = None if seen.covariates is None else seen.covariates[:, chosen]
        tally, offset, _ = fitted.family.for_rows(covariates).tallied(
            seen.response[chosen], seen.sizes[chosen], None, weights
        )

    def log_likelihood(points: Array) -> Array:
        moved = (members.spread(points) * terms).sum(axis=1)
        if spec.family.is_linear:
            loglik = -((left - moved) ** 2) / (2 * variance)
        else:
            loglik = fitted.family.loglik(Predicted(tally, moved - left + offset))
        return members.sum(weights * loglik)

    return log_likelihood


def _locate(log_density: LogDensity, size: int, groups: int) -> tuple[Array, Array]:
    """The `[q, G]` peaks and `[G, q, q]` axes, by Newton steps on a fitted quadratic."""
    centre = np.zeros((size, groups))
    frame = np.tile(np.eye(size), (groups, 1, 1))
    axes, pairs = np.eye(size), list(combinations(range(size), 2))
    stencil = 0.1 * np.array([0 * axes[0], *axes, *-axes, *(axes[a] + axes[b] for a, b in pairs)])
    for _ in range(100):
        values = log_density(centre + np.einsum("gab,pb->pag", frame, stencil))
        up, down, mixed = np.split(values[1:] - values[0], [size, 2 * size])
        curvature = -100 * (up + down).T[:, None] * axes
        for (a, b), value in zip(pairs, mixed, strict=True):
            curvature[:, a, b] = curvature[:, b, a] = 100 * (up[a] + up[b] - value)
        stiffness, turn = np.linalg.eigh(curvature)
        stretch = turn / np.sqrt(stiffness.clip(1e-2))[:, None]
        step = np.vecmat(5 * (up - down).T, stretch)
        frame = frame @ stretch
        move = np.matvec(frame, step).T
        centre += move / np.maximum(abs(move).max(axis=0), 1)
        if abs(step).max() < 1e-3 and abs(stiffness - 1).max() < 0.01:
            break
    return centre, frame


def _two_peak_grid(around_prior: Array, likelihood: LogDensity, groups: int) -> tuple[Array, Array]:
    """A population that is not normal can give two peaks: one grid covers it, one the rows."""
    prior = np.tile(around_prior[:, None], groups)
    # Newton's method finds the likelihood's peak, from the best of a few points.
    coarse = prior[:: len(prior) // 50]
    centre = coarse[likelihood(coarse[:, None]).argmax(axis=0), 0]
    for _ in range(4):
        low, middle, high = likelihood((centre + np.array([[-0.1], [0], [0.1]]))[:, None])
        curvature = np.maximum(100 * (2 * middle - low - high), 1e-12)
        centre = (centre + 5 * (high - low) / curvature).clip(prior[0], prior[-1])
    around_rows = centre + np.linspace(-9, 9, _PEAK_POINTS)[:, None] / np.sqrt(curvature)
    points = np.sort(np.vstack([around_rows.clip(prior[0], prior[-1]), prior]), axis=0)
    return points[:, None], np.log(np.gradient(points, axis=0) + 1e-300)


def _under_shapes(shapes: Shapes, points: Array, likelihood: Array) -> Array:
    """Each group's posterior masses at its `[points, G]`, averaged over the shapes."""
    densities, masses = shapes.densities(shapes.grid), np.empty(points.shape)
    places = np.interp(points, shapes.grid, np.arange(len(shapes.grid)))
    below = places.astype(np.intp).clip(max=len(shapes.grid) - 2)
    for g, (index, above) in enumerate(zip(below.T, (places - below).T, strict=True)):
        sides = np.append(index, index + 1)
        parts = np.append(1 - above, above) * np.tile(likelihood[:, g], 2)
        evidence = densities @ np.bincount(sides, parts, len(shapes.grid))
        prior = (shapes.weights / evidence) @ densities
        masses[:, g] = (parts * prior[sides]).reshape(2, -1).sum(axis=0)
    return masses
