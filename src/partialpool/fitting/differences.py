"""Differences of numbers, where noisier groups may have larger ones.

A lift is often a share of a group's level, and the rows' SD s grows with that level too. Pooled in
the outcome's units, the small and quiet groups would then drag the large ones down. So a group's
difference is taken as (s / s̄)ᵏ θ, for a typical s̄, and it is θ that is pooled. The level itself
never enters.

The power k is 0 with a prior chance of a quarter, and otherwise near 0.7, within 0 to 2. Its
likelihood is the model's greatest at that k. Unless 0 is then more likely than not, k is its
posterior mean, and what its SD does to each estimate is added to that estimate's error.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.differences import Compared
from partialpool.fitting.choice import fit_model
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.closed_form import checked_likelihood, user_loglik
from partialpool.fitting.leverage import residuals_of
from partialpool.fitting.linear import search
from partialpool.fitting.noise_doubts import NoiseDoubts
from partialpool.shape.screen import WhyNormal

_ALIKE = 0.15  # an SD of the groups' log noise below which no power matters
_PRIOR_ODDS, _PRIOR_MEAN, _PRIOR_SD, _LARGEST = 3, 0.7, 0.4, 2.0
_NODES = 9


def fit_compared(compared: Compared) -> Fitted:
    if compared.noise is None or any(tau is not None for tau in compared.spec.tau):
        return fit_model(*compared.built())
    power, moves = _power_and_moves(compared)
    stretches = compared.stretches(power)
    fit = fit_model(*compared.built(stretches))
    doubts = NoiseDoubts(fit, compared.noise, power)
    errors = np.array([moves, stretches * doubts.own()])
    arms = replace(compared.arms, stretches=stretches if power else None, doubts=errors)
    covariance = fit.estimates.beta_covariance + doubts.common()
    estimates = replace(fit.estimates, beta_covariance=covariance)
    fit = replace(fit, design=replace(fit.design, arms=arms), estimates=estimates)
    if doubts.would_pass_for_a_shape(arms.sizes):
        fit.shapes[fit.design.innermost, 0] = WhyNormal.FEW_ROWS
    return fit


def _power_and_moves(compared: Compared) -> tuple[float, Array]:
    """With how far one SD of the power moves each estimate."""
    none = 0.0, np.zeros(len(compared.seen.response))
    if np.log(compared.stretches(1)).std() < _ALIKE:
        return none

    @cache
    def at(power: float) -> tuple[float, Array]:
        return _loglik_and_estimates(compared, compared.stretches(power))

    powers = np.linspace(0, _LARGEST, _NODES)
    whole = _prior(powers).sum()
    for _ in range(10):  # until the nodes are close enough to show the posterior's width
        logliks = np.array([at(power)[0] for power in powers])
        likely = np.flatnonzero(logliks > logliks.max() - 6)
        if len(likely) > 2:
            break
        low, high = powers[np.clip(likely[[0, -1]] + [-1, 1], 0, _NODES - 1)]
        powers = np.linspace(low, high, _NODES)
    masses = _prior(powers) * np.exp(logliks - logliks.max())
    if np.log(_PRIOR_ODDS * masses.sum() / whole) + logliks.max() < at(0.0)[0]:
        return none

    masses /= masses.sum()
    gaps = powers - masses @ powers
    moves = (masses * gaps) @ [at(power)[1] for power in powers]
    return float(masses @ powers), moves / np.sqrt(masses @ gaps**2)


def _prior(powers: Array) -> Array:
    """Its mass around each of some evenly spaced powers, up to a factor."""
    return np.exp(-(((powers - _PRIOR_MEAN) / _PRIOR_SD) ** 2) / 2) * (powers[1] - powers[0])


def _loglik_and_estimates(compared: Compared, stretches: Array) -> tuple[float, Array]:
    """By maximum likelihood, since REML's values depend on the fixed effects' units."""
    design, sample = compared.built(stretches)
    model = replace(checked_likelihood(design, sample), restricted=False)
    minimum, at = search.minimise(model)
    residuals = design.scale * residuals_of(at.solution, sample.rowmap, sample.rows)
    loglik = user_loglik(design, model, float(minimum.value[0]))
    return loglik, compared.seen.response - stretches * residuals
