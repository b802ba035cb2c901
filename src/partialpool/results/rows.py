"""Fitted values and residuals of the rows that a model was fitted to."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Sample
from partialpool.engine.products import row_effects
from partialpool.fitting.fitted import Fitted


def unexplained(fitted: Fitted, sample: Sample, effects: list[Array] | None = None) -> Array:
    """The standard last column less Xβ and Zb: a Gaussian residual, or −η for counts."""
    rows = sample.rows
    effects = fitted.modes if effects is None else effects
    random = row_effects(sample.rowmap, rows.terms, [b[None] for b in effects])[0]
    return np.append(-fitted.estimates.beta, 1) @ rows.columns[0] - random


def gaussian_residuals(fitted: Fitted, sample: Sample) -> Array:
    repeated = fitted.design.repeated
    effects = [0 * b if factor == repeated else b for factor, b in enumerate(fitted.modes)]
    residuals = unexplained(fitted, sample, effects)
    if fitted.design.spec.absorbs:
        residuals = sample.innermost.centre(residuals, fitted.integrator.shares(fitted, sample))[0]
    return fitted.design.scale * residuals


def fitted_values(fitted: Fitted, sample: Sample) -> Array:
    """The response's expectation; for a binomial, as a proportion."""
    seen = sample.observations
    if fitted.design.spec.family.is_linear:
        return seen.response - gaussian_residuals(fitted, sample)
    family = fitted.family.for_rows(seen.covariates)
    mean = family.mean(-unexplained(fitted, sample))
    return mean if family.has_trials else mean * seen.sizes


def residuals(fitted: Fitted, sample: Sample) -> Array:
    """As in lme4: plain ones for Gaussian models, and otherwise deviance residuals.

    A family that has no customary deviance has quantile residuals.
    """
    if fitted.design.spec.family.is_linear:
        return gaussian_residuals(fitted, sample)
    seen, family = sample.observations, fitted.family
    mean = family.mean(-unexplained(fitted, sample))
    deviance = family.deviance(seen.response, mean, seen.sizes)
    if deviance is None:
        return quantile_residuals(fitted, sample)
    frequency = 1.0 if seen.frequency is None else seen.frequency
    return np.sign(seen.response - mean * seen.sizes) * np.sqrt(frequency * deviance.clip(0))


def quantile_residuals(fitted: Fitted, sample: Sample) -> Array:
    """Standard normal under a right model, however discrete the outcome (Dunn and Smyth).

    Where an outcome has a lump of chance, a point within it is drawn with a fixed seed.
    """
    from scipy.special import ndtri

    seen = sample.observations
    family = fitted.family.for_rows(seen.covariates)
    row = seen.response, family.mean(-unexplained(fitted, sample)), np.maximum(seen.sizes, 1e-300)
    below, at_most = family.below(*row), family.cdf(*row)
    chances = below + np.random.default_rng(0).random(len(below)) * (at_most - below)
    return ndtri(chances.clip(1e-15, 1 - 1e-15))
