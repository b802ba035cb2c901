"""New responses from a model, and the parametric bootstrap."""

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count
from partialpool.data.table import Table
from partialpool.design.design import Design, Sample
from partialpool.engine.newton import chunks
from partialpool.engine.products import row_effects
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.linear import search
from partialpool.fitting.linear.whitening import series_of
from partialpool.fitting.values import Values
from partialpool.inference.refit import (
    batch_likelihood,
    batch_refits,
    is_batched,
    single_refit,
    with_response,
)


def draw_responses(
    design: Design, sample: Sample, truth: Values, count: int, rng: np.random.Generator
) -> tuple[Array, list[Array]]:
    """`[count, rows]` outcomes (standard ones, if normal), and their `[count, q, G]` effects."""
    spec, rows, seen = design.spec, sample.rows, sample.observations
    effects = [
        root @ spec.population.sample((count, len(root), factor.size), rng)
        for root, factor in zip(truth.roots, design.factors, strict=True)
    ]
    eta = truth.beta @ rows.columns[0, :-1] + row_effects(sample.rowmap, rows.terms, effects)
    if not spec.family.is_linear:
        family = spec.family.with_values(truth.scalars).for_rows(seen.covariates)
        outcomes = family.sample(family.mean(eta - rows.columns[0, -1]), seen.sizes, rng)
        return outcomes.astype(float), effects

    errors = spec.noise.sample(eta.shape, rng)
    if seen.time is not None:
        series = series_of(design, sample, seen.time, str(spec.ar1))
        carried = series.carried(np.array([[series.per_step(float(truth.scalars["rho"]))]]))[0]
        errors = series.accumulated(errors * np.sqrt(1 - carried**2), carried)
    sds = truth.scalars["sigma"] / (1.0 if rows.weights is None else np.sqrt(rows.weights))
    if seen.strata is not None and truth.sigma_ratios is not None:
        sds = sds * truth.sigma_ratios[seen.strata.codes]
    return eta + errors * sds, effects


def simulate(fitted: Fitted, count: int, seed: int) -> Array:
    design = fitted.design
    sample = fitted.require_sample("simulate()")
    count = require_count("n", count)
    memory.require(
        32 * count * design.n_obs, f"{count:,} simulated responses", "Ask for fewer at a time."
    )
    responses = draw_responses(
        design, sample, fitted.estimates, count, np.random.default_rng(seed)
    )[0]
    if not design.spec.family.is_linear:
        is_whole = design.spec.family.is_discrete and not (responses % 1).any()
        return responses.astype(np.int64) if is_whole else responses
    return sample.observations.response + design.scale * (responses - sample.rows.columns[0, -1])


def bootstrap(fitted: Fitted, level: float, runs: int, seed: int) -> Table:
    """Percentile intervals."""
    design = fitted.design
    sample = fitted.require_sample("The bootstrap")
    runs = require_count("runs", runs, 20)
    rng = np.random.default_rng(seed)
    parts = []
    for part in chunks(runs, max(design.n_obs, fitted.point.products.cost * 4) / 4):
        work.report(f"refit {part.start + 1:,} of {runs:,}")
        responses = draw_responses(design, sample, fitted.estimates, part.stop - part.start, rng)[0]
        if is_batched(design):
            minimum, at = search.minimise_each(
                batch_likelihood(design, sample, responses), fitted.estimates.x
            )
            parts.append(batch_refits(design, at, minimum.converged))
            continue
        for done, response in enumerate(responses, part.start + 1):
            parts.append(single_refit(fitted, with_response(design, sample, response)))
            work.report(f"refit {done:,} of {runs:,}")
    refits = Values.joined(parts)
    failed = np.isnan(refits.roots[0]).any(axis=(1, 2))
    if failed.mean() > (1 - level) / 2:
        raise PartialPoolError(
            f"{failed.sum():,} of {runs:,} simulated data sets had no finite fit, which is too "
            "many to leave out. Use the profile intervals."
        )
    parameters = refits.named(design)
    rows = [
        (p.name, *np.quantile(p.values[~failed], [(1 - level) / 2, (1 + level) / 2]))
        for p in parameters
    ]
    return Table.of_rows({"parameter": str, "lower": float, "upper": float}, rows)
