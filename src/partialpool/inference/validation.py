"""Did pooling help? The held-out error of separate, complete and partial pooling.

Gaussian rows are dealt into folds within each group. Counts are thinned, trial by trial or event
by event, so that one row for each group is enough.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.engine.parameters import Parameters
from partialpool.engine.products import row_effects
from partialpool.engine.solution import Solution
from partialpool.inference.refit import LEFT_OUT, batch_likelihood
from partialpool.models import search
from partialpool.models.cells import cells_of, plain_regression
from partialpool.models.counts import count_optimum
from partialpool.models.fitted import Fitted
from partialpool.models.laplace import Laplace
from partialpool.results.rows import family_of

ESTIMATORS = ("separate", "complete", "partial")
_UNPOOLED = 300.0  # an SD, over σ, at which groups borrow nothing
_UNPOOLED_LINK = 30.0

Fold = tuple[Array, Array]  # `[estimators, rows]` squared errors, and each row's weight


def cross_validate(fitted: Fitted, folds: int, seed: int) -> Table:
    """`se` is that of the difference from partial pooling, clustered by innermost group."""
    sample = fitted.require_sample("cross_validate()")
    rng = np.random.default_rng(seed)
    folds, groups = require_count("folds", folds, 2), sample.innermost
    errors, weights = np.zeros((3, groups.size)), np.zeros(groups.size)
    each = _gaussian_folds if fitted.design.spec.is_gaussian else _count_folds
    for fold, (squares, weight) in enumerate(each(fitted, sample, folds, rng)):
        work.report(f"fold {fold + 1} of {folds}")
        errors = errors + groups.sum(squares * weight)
        weights = weights + groups.sum(weight)
    if not weights.any():
        raise PartialPoolError(
            "cross_validate() needs groups with two or more rows to hold some out."
        )
    means = errors.sum(axis=1) / weights.sum()
    gaps = errors - errors[-1] - np.outer(means - means[-1], weights)
    se = np.linalg.norm(gaps, axis=1) / weights.sum()
    return Table(
        {
            "estimator": np.array(ESTIMATORS, object),
            "squared_error": means,
            "excess": means - means[-1],
            "se": se,
        }
    )


def _held_out(sample: Sample, folds: int, rng: np.random.Generator) -> Iterator[Array]:
    groups = sample.innermost
    order = np.lexsort((rng.random(len(groups.codes)), groups.codes))
    fold = np.empty(len(order), int)
    fold[order] = np.arange(len(order)) % folds
    for number in range(folds):
        yield (fold == number) & groups.spread(groups.counts > 1)


def _gaussian_folds(
    fitted: Fitted, sample: Sample, folds: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """Fitted residual weights are kept. Autocorrelation is not used to predict."""
    design, rows = fitted.design, sample.rows
    weights = np.ones(design.n_obs) if rows.weights is None else rows.weights[0]
    fitted_weights = fitted.precisions(sample) / weights
    for is_held in filter(np.any, _held_out(sample, folds, rng)):
        shares = np.where(is_held, LEFT_OUT, fitted_weights)
        model = batch_likelihood(design, sample, shares=shares[None]).alone()
        partial, squares = search.minimise(model)[1], []
        apart = [_UNPOOLED * np.eye(root.shape[1])[None] for root in partial.roots]
        for solution in (
            Solution(model.products, apart),
            Solution(model.products, [0 * r for r in apart]),
            partial.solution,
        ):
            misses = (
                solution.contrast[0] @ rows.columns[0]
                - row_effects(sample.rowmap, rows.terms, solution.effects)[0]
            )
            if design.spec.absorbs:
                misses = sample.innermost.centre(misses, shares * weights)[0]
            squares.append((design.scale * misses) ** 2)
        yield np.array(squares), is_held * weights


def _thinned(
    fitted: Fitted, sample: Sample, folds: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Each fold's share of every row's count and size."""
    seen, family = sample.observations, fitted.design.spec.family
    assert seen.size is not None
    if family == "negative_binomial":  # thinning would keep a row's extra variation in both parts
        yield from (
            (seen.response * held, seen.size * held) for held in _held_out(sample, folds, rng)
        )
        return
    even = np.full(folds, 1 / folds)
    events = rng.multinomial(seen.response.astype(np.int64), even).T
    if family == "binomial":
        sizes = events + rng.multinomial((seen.size - seen.response).astype(np.int64), even).T
    else:
        sizes = np.outer(even, seen.size)
    yield from zip(events, sizes, strict=True)


def _count_folds(
    fitted: Fitted, sample: Sample, folds: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """The error is the Brier score for each trial, or the rate's squared error for each unit of
    exposure.
    """
    design = fitted.design
    seen = sample.observations
    rows = sample.rows
    family = family_of(fitted)
    free = Parameters(
        tuple(
            replace(shape, known_sd=_UNPOOLED_LINK, basis=np.eye(len(shape.basis)))
            for shape in design.parameters.shapes
        )
    )
    for events, size in _thinned(fitted, sample, folds, rng):
        cells = cells_of(
            design, sample.with_observations(response=seen.response - events, size=seen.size - size)
        )
        likelihood, minimum = count_optimum(
            design, cells, fitted.estimates.x, fitted.estimates.quadrature
        )
        apart, x = Laplace(cells, free), minimum.x[:, design.parameters.size :]
        apart.tolerance, squares = 1e-4, []
        observed = events / np.maximum(size, 1e-300)
        for beta, effects in (
            (cells.beta(x)[0], apart.effects_at(x)),
            (plain_regression(design, cells), [0 * b[None] for b in fitted.modes]),
            (cells.beta(x)[0], likelihood.method.effects_at(minimum.x)),
        ):
            eta = (
                np.append(beta, -1) @ rows.columns[0]
                + row_effects(sample.rowmap, rows.terms, effects)[0]
            )
            squares.append(
                (observed - family.mean(eta)) ** 2 + family.is_bounded * observed * (1 - observed)
            )
        yield np.array(squares), size * (1.0 if seen.weights is None else seen.weights)
