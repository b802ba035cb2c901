"""The profiled deviance of one factor with two correlated terms, in closed form.

A small fit's time is its count of NumPy calls, and this needs a fifth of the elimination's. For a
group with A = ZᵀWZ and own fit O, the algebra of 2 × 2 matrices gives

    |H| = 1 + tr(AΨ) + |A||Ψ|,     BᵀV⁻¹B = within + Σ Oᵀ(A + |A| adj Ψ)O / |H|

Above and below the line, these are linear in six monomials of Ψ's triangle [[a, 0], [b, c]]. The
form only guides the search: results come from the elimination at the optimum.
"""

from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.models.likelihood import Likelihood

_MOST_ROWS = 5000  # with more, rounding error grows in differences of the deviance
_FINEST = 0.02  # with a more precise group, it bends too sharply for them
_MOST_COST = 3000

# The monomials are 1, a², ab, b², c² and (ac)².
_FIRST, _SECOND = np.array([[0, 0, 0, 1, 2, 0], [0, 0, 1, 1, 2, 2]])
_PSI = np.array(
    [[0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0.0]]
).T
_ADJUGATE = (_PSI[:, ::-1] * [1, -1, -1, 1]).reshape(6, 1, 2, 2)


def is_small_line(model: Likelihood) -> bool:
    shape, *others = model.parameters.shapes
    return (
        shape.blocks == (2,)
        and model.is_profiled
        and not (others or model.residuals)
        and model.count <= _MOST_ROWS
        and model.products.cost <= _MOST_COST
        and model.finest > _FINEST
    )


def line_deviance(model: Likelihood) -> Callable[[Array], Array]:
    """The deviance as a function of `[K, 3]` parameters."""
    products, df = model.products, model.df
    information, own = products.chain[0], products.own[0].T
    flat, within, width = information.reshape(4, -1), products.within[0].ravel(), own.shape[1]
    area = np.maximum(flat[0] * flat[3] - flat[1] * flat[2], 0)
    below = _PSI @ flat
    below[0], below[5] = 1, area
    middle = _ADJUGATE * area[:, None, None]
    middle[0] = information.T
    above = (own @ middle @ own.mT).reshape(-1, within.size)
    # The Cholesky factor of BᵀV⁻¹B holds log|XᵀV⁻¹X| on its diagonal, and then the root of rss.
    powers = np.array([2.0 * model.restricted] * (width - 1) + [2 * df])
    constant = df * (1 + np.log(2 * np.pi / df)) - model.log_weight

    def deviance(x: Array) -> Array:
        entries = np.sinh(x)
        monomials = entries.take(_FIRST, axis=1) * entries.take(_SECOND, axis=1)
        monomials[:, 0], monomials[:, 5] = 1, monomials[:, 5] ** 2
        determinants = monomials @ below
        gram = (monomials[:, :, None] / determinants[:, None]).reshape(len(x), -1) @ above + within
        pivots = np.linalg.cholesky(gram.reshape(-1, width, width)).diagonal(0, 1, 2)
        return np.log(determinants).sum(axis=1) + np.log(pivots) @ powers + constant

    return deviance
