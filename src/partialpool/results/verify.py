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
from partialpool.populations.population import Population
from partialpool.posterior.mixture import normal_rule
from partialpool.posterior.rules import normalised
from partialpool.results.groups import group_columns
from partialpool.results.quantity import Quantity
from partialpool.results.units import Units

LogDensity = Callable[[Array], Array]  # spherical `[points, q, G]` effects to `[points, G]`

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
    nodes, log_weights = _grid(len(root))
    # Large data is checked on groups that are spread over the range of sizes.
    grouping = sample.rowmap.factors[factor]
    stride = int(np.ceil(len(grouping.codes) * len(nodes) / _BUDGET))
    groups = np.sort(np.argsort(grouping.counts, kind="stable")[::stride])
    log_density = _log_density(fitted, sample, factor, groups)
    if not design.spec.population.is_normal:
        points, log_weights = _heavy_grid(groups, log_density, design.spec.population)
    else:
        centre, frame = _locate(log_density, len(root), len(groups))
        points = centre + np.einsum("gab,pb->pag", frame, nodes)
        log_weights = log_weights[:, None]
    parts = chunks(len(points), len(grouping.codes) / stride)
    weights = normalised(
        (np.concatenate([log_density(points[part]) for part in parts]) + log_weights).T
    ).T

    # With other factors, the table's uncertainty includes theirs: compare the conditional part.
    is_alone = len(design.factors) == 1
    if not is_alone:
        quantity = replace(quantity[:], units=Units())
    units = quantity.units[groups]
    population = quantity.query.population.at(fitted.estimates.beta, fitted.modes)[groups]
    loading = quantity.query.scale * (root.T @ direction)[:, groups]
    values = units.natural(population + np.einsum("ag,pag->pg", loading, points))
    estimate = values[0] + (weights * (values - values[0])).sum(axis=0)
    estimate += (weights * (values - estimate)).sum(axis=0)
    se = np.sqrt((weights * (values - estimate) ** 2).sum(axis=0))
    first = group_columns(fitted, quantity, 0.95, "all")
    first_estimate = first["estimate"][groups]
    first_se = first["se"][groups]
    if not is_alone:
        first_se = np.sqrt(first["borrowed"][groups]) * np.linalg.norm(loading, axis=0)
    gap = np.maximum(abs(estimate - first_estimate), abs(se - first_se))
    difference = np.divide(gap, first_se, out=np.zeros_like(gap), where=loading.any(axis=0))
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


def _log_density(fitted: Fitted, sample: Sample, factor: int, groups: Array) -> LogDensity:
    spec = fitted.design.spec
    seen = sample.observations
    grouping = sample.rowmap.factors[factor]
    rows = fitted.independent_rows(sample) if spec.family.is_linear else sample.rows
    others = [b[None] * (f != factor) for f, b in enumerate(fitted.modes)]
    left = (
        np.append(-fitted.estimates.beta, 1) @ rows.columns[0]
        - row_effects(sample.rowmap, rows.terms, others)[0]
    )
    chosen = np.flatnonzero(np.isin(grouping.codes, groups))
    members = Grouping(np.searchsorted(groups, grouping.codes[chosen]), len(groups))
    terms = fitted.estimates.roots[factor].T @ rows.terms[factor][0][:, chosen]
    left = left[chosen]
    weights = rows.weights if spec.family.is_linear else seen.weights
    weights = np.ones(len(chosen)) if weights is None else weights.ravel()[chosen]

    if not spec.family.is_linear:
        tally, offset, _ = fitted.family.tallied(
            seen.response[chosen], seen.sizes[chosen], None, weights
        )

    def log_density(points: Array) -> Array:
        moved = (members.spread(points) * terms).sum(axis=1)
        if spec.family.is_linear:
            loglik = -((left - moved) ** 2) / (2 * fitted.point.variance)
        else:
            loglik = fitted.family.loglik(Predicted(tally, moved - left + offset))
        return members.sum(weights * loglik) + spec.population.log_density(points).sum(axis=1)

    return log_density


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


def _heavy_grid(
    groups: Array, log_density: LogDensity, population: Population
) -> tuple[Array, Array]:
    """A heavy-tailed posterior can have two peaks: one grid covers the prior, one the rows."""

    def likelihood(points: Array) -> Array:
        return log_density(points) - population.log_density(points[:, 0])

    low, middle, high = likelihood(np.tile(np.array([-1.0, 0, 1])[:, None, None], len(groups)))
    curvature = np.maximum(2 * middle - low - high, 1e-12)
    around_rows = (high - low) / 2 / curvature + np.linspace(-9, 9, 1500)[:, None] / np.sqrt(
        curvature
    )
    around_zero = np.tile(np.sinh(np.linspace(-9, 9, 1500))[:, None], len(groups))
    points = np.sort(np.vstack([around_rows, around_zero]), axis=0)
    return points[:, None], np.log(np.gradient(points, axis=0) + 1e-300)
