"""A cheap test of whether the groups give any reason to look for a shape.

If u ~ N(0, τ²), the posterior means of the Hermite polynomials He₃(u/τ) and He₄(u/τ) are the scores
for skewness and kurtosis. For a normal likelihood they are r^(k/2) Heₖ(z), where z is the group's
standardised value and r = τ² / (τ² + se²), so they have variance k! rᵏ. Sums can hide one far group
among very many, so the largest |z| is tested too.
"""

from enum import Enum

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.alike import Likeness
from partialpool.posterior.mixture import normal_rule
from partialpool.shape.effect import Effect
from partialpool.shape.tables import LogLikelihood

FEWEST_GROUPS = 20


class WhyNormal(Enum):
    """Why a population is taken to be normal."""

    ASSUMED = "assumed"
    FEW_GROUPS = "few groups"
    NO_EVIDENCE = "no evidence"
    SKEWED_ROWS = "skewed rows"
    FEW_ROWS = "few rows"


def screen(
    effect: Effect, log_likelihood: LogLikelihood | None, alike: Likeness
) -> WhyNormal | None:
    """None for about one normal population in twenty, and fewer when groups are many."""
    count = np.count_nonzero(effect.evidence.precision)
    if count < FEWEST_GROUPS:
        return WhyNormal.FEW_GROUPS
    if log_likelihood is None:
        third, fourth, square = _scores(effect)
    else:
        third, fourth, square = map(
            alike.interpolated, _scores_by_quadrature(effect, log_likelihood, alike.chosen)
        )
    cube = effect.reliability**2 * effect.reliability
    chi_square = third.sum() ** 2 / (6 * cube.sum())
    chi_square += fourth.sum() ** 2 / (24 * cube @ effect.reliability)
    # A mixture must explain more to be believed when there are more groups to fit.
    is_bent = chi_square > 5 + np.log1p(count / 200)
    return None if is_bent or square.max() > 2 * np.log(count) + 5 else WhyNormal.NO_EVIDENCE


def _scores(effect: Effect) -> tuple[Array, Array, Array]:
    """Each group's two scores, and its z²."""
    learned, own = effect.reliability, effect.evidence.own / effect.sd
    mean = learned * own
    power = mean * mean
    return mean * (power - 3 * learned), power * (power - 6 * learned) + 3 * learned**2, mean * own


def _scores_by_quadrature(
    effect: Effect, log_likelihood: LogLikelihood, groups: Array | slice
) -> tuple[Array, Array, Array]:
    """The same, with each group's deviance in place of z²."""
    mean, variance = effect.moments(groups)
    sd, at_mean = np.sqrt(variance), log_likelihood(mean)
    best = np.fmax(at_mean, log_likelihood(mean + (effect.evidence.own[groups] - mean).clip(-2, 2)))
    centre = (mean / effect.sd) ** 2
    total, third, fourth = np.zeros((3, len(mean)))
    for point, weight in zip(*normal_rule(7), strict=True):
        u = mean + point * sd
        value, z = log_likelihood(u) if point else at_mean, u / effect.sd
        square = z * z
        mass = weight * np.exp(value - at_mean + (point**2 + centre - square) / 2)
        best = np.maximum(best, value)
        total += mass
        third += mass * z * (square - 3)
        fourth += mass * (square * (square - 6) + 3)
    return third / total, fourth / total, centre + 2 * (best - at_mean)
