"""Did pooling help? The held-out error of separate, complete and partial pooling.

Gaussian rows are dealt into folds within each group. So are other outcomes, unless they can be
thinned, trial by trial or event by event: then one row for each group is enough.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.engine.patterns import Patterns
from partialpool.engine.products import row_effects
from partialpool.engine.solution import Solution
from partialpool.fitting.choice import choose
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.generalised.integrator import Generalised
from partialpool.fitting.generalised.starts import plain_regression
from partialpool.fitting.integrators.laplace import AboutMode
from partialpool.fitting.linear import search
from partialpool.inference.refit import LEFT_OUT, batch_likelihood

ESTIMATORS = ("separate", "complete", "partial")
_UNPOOLED = 300.0  # an SD, over σ, at which groups borrow nothing
_UNPOOLED_LINK = 30.0

Fold = tuple[Array, Array]  # `[estimators, rows]` squared errors, and each row's weight


def cross_validate(fitted: Fitted, folds: int, seed: int) -> Table:
    """`se` is that of the difference from partial pooling, clustered by innermost group."""
    sample = fitted.require_sample("cross_validate()")
    if fitted.design.repeated is not None:
        raise PartialPoolError(
            "cross_validate() compares pooled values with each group's own, and repeated measures "
            "with one row for each term have none."
        )
    rng = np.random.default_rng(seed)
    folds, groups = require_count("folds", folds, 2), sample.innermost
    errors, weights = np.zeros((3, groups.size)), np.zeros(groups.size)
    each = _gaussian_folds if fitted.design.spec.family.is_linear else _count_folds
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
    fitted_weights = fitted.integrator.precisions(fitted, sample) / weights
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
) -> Iterator[tuple[Sample, Array, Array]]:
    """For each fold: the rest of the rows, and what it holds of each, as a mean and its weight."""
    seen = sample.observations
    y, size = seen.response, seen.sizes
    frequency = np.ones(len(y)) if seen.frequency is None else seen.frequency
    if parts := fitted.family.dealt(y, size, folds, rng):
        for events, held in zip(*parts, strict=True):
            rest = sample.with_observations(response=y - events, size=size - held)
            yield rest, events / np.maximum(held, 1e-300), held * frequency
        return
    if frequency.max() > 1 and not (frequency % 1).any():  # a row stands for several, which part
        counts = list(rng.multinomial(frequency.astype(np.int64), np.full(folds, 1 / folds)).T)
    else:
        counts = [frequency * is_held for is_held in _held_out(sample, folds, rng)]
    for held in counts:
        rest = sample.with_observations(frequency=frequency - held)
        yield rest, y / np.maximum(size, 1e-300), held * size


def _count_folds(
    fitted: Fitted, sample: Sample, folds: int, rng: np.random.Generator
) -> Iterator[Fold]:
    """The error is the Brier score for each trial, or the rate's squared error for each unit of
    exposure.
    """
    design = fitted.design
    seen = sample.observations
    rows = sample.rows
    family = fitted.family.for_rows(seen.covariates)
    free = Patterns(
        tuple(
            replace(pattern, known_sd=_UNPOOLED_LINK, basis=np.eye(len(pattern.basis)))
            for pattern in design.patterns.each
        )
    )
    for rest, observed, weights in _thinned(fitted, sample, folds, rng):
        integrator = choose(design, rest)[0]
        assert isinstance(integrator, Generalised)
        deviance, minimum = integrator.optimum(fitted.estimates.x[None], fitted.method.points)
        merged, x = integrator.merged, minimum.x[:, design.patterns.size :]
        apart = AboutMode(replace(merged, coordinates=replace(merged.coordinates, patterns=free)))
        apart.tolerance, squares = 1e-4, []
        pooled = merged.coordinates.beta(minimum.x)[0]
        for beta, effects in (
            (pooled, apart.effects_at(x)),
            (plain_regression(design, sample, merged), [0 * b[None] for b in fitted.modes]),
            (pooled, deviance.approximation.effects_at(minimum.x)),
        ):
            eta = (
                np.append(beta, -1) @ rows.columns[0]
                + row_effects(sample.rowmap, rows.terms, effects)[0]
            )
            squares.append(
                (observed - family.mean(eta)) ** 2 + family.has_trials * observed * (1 - observed)
            )
        yield np.array(squares), weights
