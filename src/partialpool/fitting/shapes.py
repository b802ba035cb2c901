"""What a model gives to the search for its population's shape."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.design.spec import CLASSICAL
from partialpool.engine import stacks
from partialpool.engine.products import Rows, row_effects
from partialpool.posterior.joint import JointPosterior
from partialpool.shape.rows import Scatter


def is_stated(design: Design, factor: int) -> bool:
    """Whether the call itself says what the factor's population is."""
    spec, pattern = design.spec, design.factors[factor].pattern
    is_chosen = bool(spec.relating) or not spec.population.is_normal
    return pattern.known_sd is not None or spec.method in CLASSICAL or is_chosen


def directions(design: Design, factor: int) -> Array:
    """Those of a factor's standard effects that can each have a shape, as unit rows.

    The first is a group's level at the mean of the predictors. The others are its coefficients.
    """
    rows = design.factors[factor].basis.full
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.vstack([np.eye(len(rows))[0], rows[abs(rows[:, 0]) < 1 - 1e-9]])


def scatter_within(
    design: Design, point: JointPosterior, sample: Sample, rows: Rows, factor: int
) -> Scatter:
    """Of each group's inner groups if they differ, and otherwise of its independent `rows`."""
    inner = [f for f, outer in design.nested if outer == factor and point.roots[f].any()]
    if inner:
        return _of_children(design, point, min(inner, key=lambda f: design.factors[f].size), factor)
    groups, terms, solution = sample.rowmap.factors[factor], rows.terms[factor], point.solution
    left = solution.contrast @ rows.columns[0]
    left = (left - row_effects(sample.rowmap, rows.terms, solution.effects))[None]
    scores = groups.cross(rows.weighted(terms), left)
    information = groups.cross(rows.weighted(terms), terms)
    inverse = stacks.invert_where_known(information, stacks.NO_SPREAD)
    explained = (scores * stacks.times(inverse, scores)).sum(axis=(0, 1, 2))
    rank = np.rint((information * inverse).sum(axis=(0, 1, 2)))
    stands_for = sample.observations.stands_for
    counts = groups.counts if stands_for is None else np.rint(groups.sum(stands_for))
    if (effective := design.factors[factor].effective_n) is not None:
        counts = effective
    squares = groups.sum((rows.weighted(left) * left)[0, 0]) - explained
    return Scatter(squares, np.maximum(counts - rank - design.spec.absorbs, 0))


def _of_children(design: Design, point: JointPosterior, inner: int, factor: int) -> Scatter:
    solution, parents = point.solution, design.nested[inner, factor]
    resolved = 1 - solution.covariance.own[inner][0, 0, 0]
    squares = solution.spherical[inner][0, 0, 0] ** 2 / np.maximum(resolved, 1e-9)
    df = np.maximum(parents.counts - 1.0, 0)
    return Scatter(parents.sum(squares) * df / (df + 1), df)
