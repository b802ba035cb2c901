"""Fitted values and residuals of the rows that a model was fitted to."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Sample
from partialpool.engine.products import row_effects
from partialpool.models.families import Family, family_for
from partialpool.models.fitted import Fitted


def family_of(fitted: Fitted) -> Family:
    spec = fitted.design.spec
    return family_for(spec.family, spec.link, fitted.estimates.dispersion)


def unexplained(fitted: Fitted, sample: Sample, effects: list[Array] | None = None) -> Array:
    """The standard last column less Xβ and Zb: a Gaussian residual, or −η for counts."""
    rows = sample.rows
    effects = fitted.modes if effects is None else effects
    random = row_effects(sample.rowmap, rows.terms, [b[None] for b in effects])[0]
    return np.append(-fitted.estimates.beta, 1) @ rows.columns[0] - random


def gaussian_residuals(fitted: Fitted, sample: Sample) -> Array:
    residuals = unexplained(fitted, sample)
    if fitted.design.spec.absorbs:
        residuals = sample.innermost.centre(residuals, fitted.shares(sample))[0]
    return fitted.design.scale * residuals


def fitted_values(fitted: Fitted, sample: Sample) -> Array:
    """The response's expectation; for a binomial, as a proportion."""
    seen = sample.observations
    if fitted.design.spec.is_gaussian:
        return seen.response - gaussian_residuals(fitted, sample)
    family = family_of(fitted)
    mean = family.mean(-unexplained(fitted, sample))
    return mean if family.is_bounded else mean * seen.size


def residuals(fitted: Fitted, sample: Sample) -> Array:
    """As in lme4: plain ones for Gaussian models, and deviance residuals for counts."""
    if fitted.design.spec.is_gaussian:
        return gaussian_residuals(fitted, sample)
    from scipy.special import xlogy

    seen, theta = sample.observations, fitted.estimates.dispersion
    assert seen.size is not None
    y, size = seen.response, seen.size
    expected = np.maximum(family_of(fitted).mean(-unexplained(fitted, sample)) * size, 1e-300)
    half = xlogy(y, y / expected)
    if fitted.design.spec.family == "binomial":
        half += xlogy(size - y, (size - y) / np.maximum(size - expected, 1e-300))
    else:
        half -= (
            y - expected
            if theta is None
            else (y + theta) * np.log((y + theta) / (expected + theta))
        )
    weights = 1.0 if seen.weights is None else seen.weights
    return np.sign(y - expected) * np.sqrt(2 * weights * half.clip(0))
