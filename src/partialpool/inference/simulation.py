"""New responses from a model, and the parametric bootstrap."""

from dataclasses import dataclass

import numpy as np

from partialpool.base import memory, work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_count
from partialpool.data.table import Table
from partialpool.design.design import Design, Sample
from partialpool.engine.newton import chunks
from partialpool.engine.products import row_effects
from partialpool.inference.parameters import named_parameters
from partialpool.inference.refit import (
    Refits,
    batch_likelihood,
    batch_refits,
    is_batched,
    single_refit,
    with_response,
)
from partialpool.models import search
from partialpool.models.families import family_for
from partialpool.models.fitted import Fitted
from partialpool.models.student import T_DF
from partialpool.models.whitening import Series


@dataclass(frozen=True)
class Truth:
    """A model to draw from, in the standard basis."""

    beta: Array
    roots: list[Array]
    sigma: Array | float = 1.0  # for each row, if they differ
    dispersion: float | None = None
    series: tuple[Series, float] | None = None

    @classmethod
    def of(cls, fitted: Fitted, sample: Sample) -> "Truth":
        estimates, strata = fitted.estimates, sample.observations.strata
        sigma: Array | float = estimates.sigma or 1.0
        if strata is not None and estimates.sigma_ratios is not None:
            sigma = sigma * estimates.sigma_ratios[strata.codes]
        return cls(
            estimates.beta, estimates.roots, sigma, estimates.dispersion, fitted.autocorrelation
        )


def draw_responses(
    design: Design, sample: Sample, truth: Truth, count: int, rng: np.random.Generator
) -> tuple[Array, list[Array]]:
    """`[count, rows]` standard responses or counts, and the `[count, q, G]` effects behind them."""
    spec, rows = design.spec, sample.rows

    def noise(shape: tuple[int, ...], is_heavy: bool) -> Array:
        return rng.standard_t(T_DF, shape) if is_heavy else rng.standard_normal(shape)

    shapes = [
        (count, len(root), factor.size)
        for root, factor in zip(truth.roots, design.factors, strict=True)
    ]
    effects = [
        root @ noise(shape, spec.robust and bool(spec.se))
        for root, shape in zip(truth.roots, shapes, strict=True)
    ]
    mean = truth.beta @ rows.columns[0, :-1] + row_effects(sample.rowmap, rows.terms, effects)
    if (size := sample.observations.size) is not None:
        family = family_for(spec.family, spec.link, truth.dispersion)
        return family.sample(family.mean(mean - rows.columns[0, -1]), size, rng).astype(
            float
        ), effects
    errors = noise(mean.shape, spec.robust and not spec.se)
    if truth.series:
        series, rho = truth.series
        carried = series.carried(np.array([[rho]]))[0]
        errors = series.accumulated(errors * np.sqrt(1 - carried**2), carried)
    return mean + errors * (
        truth.sigma if rows.weights is None else truth.sigma / np.sqrt(rows.weights)
    ), effects


def simulate(fitted: Fitted, count: int, seed: int) -> Array:
    design = fitted.design
    sample = fitted.require_sample("simulate()")
    count = require_count("n", count)
    memory.require(
        32 * count * design.n_obs, f"{count:,} simulated responses", "Ask for fewer at a time."
    )
    responses = draw_responses(
        design, sample, Truth.of(fitted, sample), count, np.random.default_rng(seed)
    )[0]
    if not design.spec.is_gaussian:
        return responses.astype(np.int64)
    return sample.observations.response + design.scale * (responses - sample.rows.columns[0, -1])


def bootstrap(fitted: Fitted, level: float, runs: int, seed: int) -> Table:
    """Percentile intervals."""
    design = fitted.design
    sample = fitted.require_sample("The bootstrap")
    runs = require_count("runs", runs, 20)
    rng = np.random.default_rng(seed)
    truth = Truth.of(fitted, sample)
    parts = []
    for part in chunks(runs, max(design.n_obs, fitted.point.products.cost * 4) / 4):
        work.report(f"refit {part.start + 1:,} of {runs:,}")
        responses = draw_responses(design, sample, truth, part.stop - part.start, rng)[0]
        if is_batched(design):
            minimum, at = search.minimise_each(
                batch_likelihood(design, sample, responses), fitted.estimates.x
            )
            parts.append(batch_refits(design, at, minimum.converged))
            continue
        for done, response in enumerate(responses, part.start + 1):
            parts.append(single_refit(fitted, with_response(design, sample, response)))
            work.report(f"refit {done:,} of {runs:,}")
    refits = Refits.joined(parts)
    failed = np.isnan(refits.roots[0]).any(axis=(1, 2))
    if failed.mean() > (1 - level) / 2:
        raise PartialPoolError(
            f"{failed.sum():,} of {runs:,} simulated data sets had no finite fit, which is too "
            "many to leave out. Use the profile intervals."
        )
    parameters = named_parameters(design, refits.roots, refits.beta, refits.others)
    rows = [
        (p.name, *np.quantile(p.values[~failed], [(1 - level) / 2, (1 + level) / 2]))
        for p in parameters
    ]
    return Table.of_rows({"parameter": str, "lower": float, "upper": float}, rows)
