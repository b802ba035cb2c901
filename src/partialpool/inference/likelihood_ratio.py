"""The rise in the maximum-likelihood deviance when Cβ is held at a target.

Then β = origin + Fγ, where F spans the null space of C. A Gaussian model with the columns XF and
the response y − X·origin is fitted like any other. Other models are searched over γ and the rest.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.products import Products
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.joint import Joint
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Likelihood, Residuals

_WHAT = "A likelihood-ratio test"


def likelihood_ratio(fitted: Fitted) -> Callable[[Array, Array], float]:
    """χ² as a function of independent `[rank, p]` contrasts and their target."""
    if (linear := fitted.integrator.linear_likelihood) and fitted.design.spec.population.is_normal:
        model = replace(linear, restricted=False)
        return partial(_gaussian_rise, model, float(search.minimise(model)[0].value[0]))
    joint = cache(partial(fitted.joint, _WHAT))  # a model with no coefficient never asks
    return lambda *test: _joint_rise(joint(), fitted.estimates.beta_covariance, *test)


def _free_directions(contrasts: Array) -> Array:
    return np.linalg.svd(contrasts)[2][len(contrasts) :].T


def _gaussian_rise(model: Likelihood, lowest: float, contrasts: Array, target: Array) -> float:
    free, origin = _free_directions(contrasts), np.linalg.lstsq(contrasts, target)[0]
    # The origin that disturbs the rows within groups least: a far target then costs no digits.
    within = model.products.within[0, :-1, :-1] / model.count + 1e-10 * np.eye(len(origin))
    origin -= free @ np.linalg.solve(free.T @ within @ free, free.T @ within @ origin)
    change = np.block([[free, -origin[:, None]], [np.zeros(free.shape[1]), 1.0]])
    residuals = model.residuals and _HeldResiduals(model.residuals, change)
    held = replace(model, products=_changed(model.products, change), residuals=residuals)
    return max(float(search.minimise(held)[0].value[0]) - lowest, 0.0)


def _changed(products: Products, change: Array) -> Products:
    """The cross-products of the columns [X y] · change."""
    return replace(
        products,
        data=tuple(change.T @ block for block in products.data),
        own=change.T @ products.own,
        within=change.T @ products.within @ change,
    )


@frozen
class _HeldResiduals:
    original: Residuals
    change: Array

    @property
    def start(self) -> Array:
        return self.original.start

    def log_prior(self, x: Array) -> Array | float:
        return self.original.log_prior(x)

    def scalars(self, x: Array) -> dict[str, Array]:
        return self.original.scalars(x)

    def products(self, x: Array) -> tuple[Products, Array]:
        products, log_weight = self.original.products(x)
        return _changed(products, self.change), log_weight


def _joint_rise(joint: Joint, covariance: Array, contrasts: Array, target: Array) -> float:
    from scipy.linalg import block_diag

    centre, hessian = joint.minimum.x[0], joint.minimum.hessian[0]
    others = len(centre) - len(covariance)
    free = block_diag(np.eye(others), _free_directions(contrasts))
    pull, origin = covariance @ contrasts.T, centre.copy()
    origin[others:] += pull @ np.linalg.solve(
        contrasts @ pull, target - contrasts @ centre[others:]
    )

    def objective(x: Array, problems: Array) -> tuple[Array, Array]:
        value, gradient = joint.objective(origin + x @ free.T, problems)
        return value, gradient @ free

    start = np.zeros((1, free.shape[1]))
    if not start.size:
        return float(objective(start, np.zeros(1, int))[0][0] - joint.minimum.value[0])
    held = joint.minimise(objective, start, lambda x, _: (free.T @ hessian @ free)[None]).best()
    return max(float(held.value[0] - joint.minimum.value[0]), 0.0)
