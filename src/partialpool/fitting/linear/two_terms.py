"""A start for two correlated terms, such as an intercept and a slope, that is nearly the optimum.

For one group with C = ZᵀWZ, 2 × 2 matrices give ZᵀV⁻¹Z without a factorisation:

    A = (C + |C| adj Ψ) / (1 + tr ΨC + |Ψ| |C|)

With S = ZᵀV⁻¹B, s = ZᵀV⁻¹(y − Xβ) / σ and β's covariance P, the deviance has the gradient
Σ (A − ssᵀ − SPSᵀ) in Ψ, and bends by about Σ A ⊗ (2ssᵀ − A). The first step takes that at its
expectation, Σ A ⊗ A, which is safe from afar. A step costs under half of a usual one.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.fitting.linear.likelihood import Likelihood

_MOST_STEPS = 5
_LAST_GAIN = 2e-5  # times √groups: a step that gains less lands within the search's tolerance
_ENTRIES = np.array([[1.0, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]])  # of Ψ, among its four
_PAIRS = np.einsum("iac,jbd->ijabcd", *[_ENTRIES.reshape(3, 2, 2)] * 2).reshape(3, 3, 16)


def two_term_start(model: Likelihood, start: Array) -> Array | None:
    """From a diagonal `start`, for one problem. It is None if a step leaves the covariances."""
    own, within = model.products.own[0], model.products.within[0]
    (top, side), (_, bottom) = model.products.chain[0]
    lines = np.array([top, side, side, bottom, top * bottom - side * side])
    a, b, c = (model.patterns.entries(start[0]) ** 2).tolist()
    contrast, df = np.ones(len(within)), model.df
    for step in range(_MOST_STEPS):
        mixing = np.array([[1, 0, 0, 0, c], [0, 1, 0, 0, -b], [0, 0, 1, 0, -b], [0, 0, 0, 1, a]])
        kept = mixing @ lines / (1 + np.array([a, b, b, c, a * c - b * b]) @ lines)  # A
        scores = np.einsum("abg,bcg->acg", kept.reshape(2, 2, -1), own)
        gram = within + np.add(*(own @ scores.mT))
        covariance = np.linalg.inv(gram[:-1, :-1])
        contrast[:-1] = -(covariance @ gram[:-1, -1])
        residuals = contrast @ scores
        used = (residuals[:, None] * residuals).reshape(4, -1)  # ssᵀ
        used *= model.sigma**-2 if model.sigma else df / (contrast @ gram[-1])
        spent = used.sum(axis=1)
        excess = spent - kept.sum(axis=1)
        if model.restricted:
            fixed = scores[:, :-1]
            excess += ((covariance @ fixed).reshape(2, -1) @ fixed.reshape(2, -1).T).ravel()
        hessian = _PAIRS @ (kept @ (2 * used - kept if step else kept).T).ravel()
        if not model.sigma:  # σ moves with Ψ
            moves = _ENTRIES @ spent
            hessian -= moves[:, None] * (moves / df)
        slopes = _ENTRIES @ excess
        try:
            change = np.linalg.solve(hessian, slopes)
        except np.linalg.LinAlgError:
            return None
        a, b, c = (change + (a, b, c)).tolist()
        if not (a > 0 and a * c > b * b):
            return None
        if change @ slopes / 2 < _LAST_GAIN * len(top) ** 0.5:
            break
    return model.patterns.of_entries(np.array([[a**0.5, b / a**0.5, (c - b * b / a) ** 0.5]]))
