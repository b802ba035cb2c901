"""A residual SD for each of many strata, by reweighting, and their moderation."""

from dataclasses import replace

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design, Sample
from partialpool.engine.grouping import Grouping
from partialpool.models import search
from partialpool.models.likelihood import Likelihood
from partialpool.models.repaired import (
    MOST_ROUNDS,
    RepairedFit,
    repaired_fit,
    residuals_and_leverage,
    restart,
    whitened_likelihood,
)
from partialpool.models.whitening import Whitening


def fit_strata(
    design: Design, sample: Sample, plain: Likelihood, whitening: Whitening, is_moderated: bool
) -> RepairedFit:
    """Each variance is its residuals' sum of squares over their degrees of freedom."""
    assert sample.observations.strata is not None
    strata: Grouping = sample.observations.strata.grouping
    variances, start = np.ones(strata.size), None
    for rounds in range(MOST_ROUNDS):
        whitening = whitening.times(1 / strata.spread(variances)[None])
        model = whitened_likelihood(plain, whitening)
        minimum, at = search.minimise(model, start)
        work.report(f"round {rounds + 1}")
        own = minimum.x[:, design.parameters.size + model.is_tied :]
        residuals, leverage = residuals_and_leverage(whitening, whitening.whitened(own), at)
        squares = strata.sum(residuals**2) * variances
        df = strata.sum(1 - leverage).clip(0)
        prior_df, prior_variance = _common_variance(squares, df) if is_moderated else (0.0, 0.0)
        fresh = (squares + prior_df * prior_variance) / (df + prior_df)
        fresh /= np.exp(np.log(fresh).mean())
        if abs(np.log(fresh / variances)).max() < 1e-5:
            break
        variances = fresh if rounds < 20 else np.sqrt(fresh * variances)
        start = restart(minimum, model)
    else:
        raise PartialPoolError(f"The residual SDs by {design.spec.variance_by!r} did not converge.")
    fit = repaired_fit(design, sample, model, whitening, minimum, at)
    note = (
        f"The residual SDs by {design.spec.variance_by} are moderated toward each other, as if "
        f"each had {prior_df:.0f} more rows at the common SD."
    )
    estimates = replace(
        fit.estimates,
        sigma_ratios=np.sqrt(variances),
        parameter_count=fit.estimates.parameter_count
        + round((df / (df + prior_df)).sum() - (not is_moderated)),
        notes=(*fit.estimates.notes, note) if is_moderated else fit.estimates.notes,
    )
    return replace(fit, estimates=estimates, strata_df=df + prior_df)


def _common_variance(squares: Array, df: Array) -> tuple[float, float]:
    """The scaled inverse χ² behind the variances, by the moments of their logs (limma's)."""
    from scipy.optimize import brentq
    from scipy.special import digamma, polygamma

    pooled, usable = float(squares.sum() / df.sum()), df > 0.9
    if usable.sum() < 2:
        return 4.0, pooled
    half = df[usable] / 2
    logs = (
        np.log(
            np.maximum(
                squares[usable] / df[usable],
                1e-3 * np.median(squares[usable] / df[usable]) + 1e-9 * pooled,
            )
        )
        - digamma(half)
        + np.log(half)
    )
    # Small groups' logs are mostly noise, so they count for less.
    weights = 1 / (polygamma(1, half) + 0.3) ** 2
    mean = np.average(logs, weights=np.sqrt(weights))
    spread = (logs - mean) ** 2 * len(logs) / (len(logs) - 1) - polygamma(1, half)
    # A few groups cannot show that the variances are equal, so they are never taken to be.
    excess = np.clip(
        np.average(spread, weights=weights), polygamma(1, 4 + len(logs) / 2), polygamma(1, 0.5)
    )
    prior_half = brentq(lambda d: polygamma(1, d) - excess, 0.4, 5 + len(logs))
    return 2 * prior_half, float(np.exp(mean + digamma(prior_half) - np.log(prior_half)))
