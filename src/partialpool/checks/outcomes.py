"""Checks that an outcome is of another kind than the model takes it for, and the call for it."""

from dataclasses import replace

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.checks.finding import ALPHA, Finding, Remedy
from partialpool.checks.residuals import Residuals
from partialpool.checks.tails import Tails
from partialpool.design.spec import Spec
from partialpool.results.rows import unexplained

_MOST_STEPS = 11  # on a scale of ratings, such as 0 to 10
_AT_THE_TOP = 0.03  # of the rows: a scale has a ceiling, and a small count has a thin tail
_FEWEST_ROWS = 20


def _scale_of(response: Array) -> Array | None:
    """The values that it takes, if they are those of a scale of ratings."""
    if len(response) < _FEWEST_ROWS or len(np.unique(response[:500])) > _MOST_STEPS:
        return None
    values, counts = np.unique(response, return_counts=True)
    if len(values) > _MOST_STEPS or (values % 0.5).any() or abs(values).max() > 10:
        return None
    is_usual = values[0] == 1 and values[-1] in (5, 7)
    return values if is_usual or counts[-1] >= _AT_THE_TOP * len(response) else None


def ratings_finding(spec: Spec, response: Array, tails: Tails) -> list[Finding]:
    """A formula's Gaussian fit of ratings is often meant, so it must also be far from normal."""
    scale = _scale_of(response) if spec.formula.response[0].is_column else None
    if scale is None or not (spec.kind == "means" or tails.is_skewed or tails.is_heavy):
        return []
    message = (
        f"{spec.response_name} takes only {len(scale)} values, from {scale[0]:g} to {scale[-1]:g}, "
        "as ratings do. A normal model knows no ends, so its intervals can pass them, and a group "
        "near an end borrows too much."
    )
    way = "pool it with `ratings`" if spec.kind == "means" else 'use family="ordinal"'
    advice = f"If it holds ordered answers, {way}."
    return [Finding("non_normal", None, tails.moments[0], message, Remedy(advice=advice))]


def skew_advice(spec: Spec, response: Array, tails: Tails) -> str:
    kept = "The estimates are still of means, which a robust fit of this outcome would not give."
    if response.min() < 0 or tails.moments[0] <= 0 or not spec.formula.response[0].is_column:
        return kept
    if spec.kind == "means":
        way, for_counts = "pool it with `amounts`", "`rates`"
    else:
        way = f'use family="{"gamma" if response.all() else "tweedie"}", as `amounts` does'
        for_counts = 'family="poisson"'
    counts = "" if (response % 1).any() else f" If it counts events, use {for_counts}."
    return f"It is never negative, so {way}, which allows for skew and still gives means.{counts}"


def with_extra_zeros(residuals: Residuals, overdispersed: list[Finding]) -> list[Finding]:
    """Adds any zeros beyond those that the counts' variance explains, as in a negative binomial.

    Where it does explain them, either cause may be the true one, and `overdispersed` says so.

    A fitted rate is uncertain, and that makes zeros likelier too.
    """
    fitted, seen = residuals.fitted, residuals.sample.observations
    family, weights = fitted.family, residuals.rows.weights
    if not family.zero_inflated or weights is None or seen.response.all():
        return overdispersed
    frequency = np.sign(seen.sizes) * (1.0 if seen.frequency is None else seen.frequency)
    eta = -unexplained(fitted, residuals.sample)
    counts = np.maximum(family.mean(eta) * seen.sizes, 1e-100)
    unexplained_squares = (seen.response - counts) ** 2 / (1 - residuals.leverage) - counts
    if family.overdispersed:
        excess = max(frequency @ (unexplained_squares / counts) / (frequency @ counts), 1e-9)
    else:
        excess = 1 / float(fitted.estimates.scalars["dispersion"])
    doubt = np.sqrt(np.minimum(residuals.leverage / np.maximum(weights[0], 1e-300), 1))
    either_side = counts * np.exp([-doubt, doubt] - np.log(np.cosh(doubt)))
    found = frequency @ (seen.response == 0)

    def if_too_few(excess: float) -> float | None:
        """The zeros that are expected with this much extra variance."""
        chances = np.exp(-np.log1p(excess * either_side) / excess).mean(axis=0)
        sd = np.sqrt(frequency @ (chances * (1 - chances)) + 1)
        least = max(-special.ndtri(ALPHA) * sd, 0.02 * frequency.sum())
        return float(frequency @ chances) if found - frequency @ chances >= least else None

    if (expected := if_too_few(excess)) is None:
        if not family.overdispersed or (plain := if_too_few(1e-9)) is None:
            return overdispersed
        hint = (
            f" That would also explain why {found:,.0f} counts are 0, and not about {plain:,.0f}. "
            "If some rows had no chance of an event, try zero_inflated=True as well."
        )
        return [replace(finding, message=finding.message + hint) for finding in overdispersed]
    message = (
        f"{found:,.0f} counts are 0, where their means and variance would give about "
        f"{expected:,.0f}. Some rows may have had no chance of an event."
    )
    remedy = Remedy(("zero_inflated", True))
    if fitted.design.spec.mean is not None or fitted.design.spec.kind not in ("rates", "fit"):
        remedy = Remedy(advice="Use `rates` or `fit` with zero_inflated=True, and no known mean.")
    return [
        Finding("extra_zeros", None, found / max(expected, 1.0), message, remedy),
        *overdispersed,
    ]
