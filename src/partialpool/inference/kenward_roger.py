"""Kenward and Roger's small-sample covariance and F test, with no rows-by-rows matrix.

V is linear in the variances γ. So the expected information is −½ the Hessian of
log|V| + log|XᵀV⁻¹X|, and the adjusted covariance is Φ − Σ Wᵢⱼ ∂²Φ/∂γᵢ∂γⱼ, where Φ is β's covariance
and W the inverse information. First derivatives in Ψ are analytic, and second ones are their
differences. Those in σ² follow, because V is homogeneous in all the variances together.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.engine.solution import Solution
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.linear.likelihood import Likelihood

_STEP = 1e-5


@frozen
class KenwardRoger:
    plain: Array  # Φ
    adjusted: Array
    slopes: Array  # ∂Φ/∂γ
    weights: Array  # W

    def test(self, contrasts: Array) -> tuple[float, float]:
        """The denominator df for `[rank, p]` contrasts, and the factor that scales their F."""
        rank = len(contrasts)
        moved = np.linalg.solve(
            contrasts @ self.plain @ contrasts.T, contrasts @ self.slopes @ contrasts.T
        )
        traces = np.trace(moved, axis1=1, axis2=2)
        a1 = traces @ self.weights @ traces
        a2 = np.einsum("ij,iab,jba->", self.weights, moved, moved)
        if a2 < 1e-12:
            return np.inf, 1.0
        if (
            abs(a1 - rank * a2) < 1e-4 * a1
        ):  # the exact F, which the general formula only approaches
            return max(float(2 * rank / a2), 1.0), 1.0
        b = (a1 + 6 * a2) / (2 * rank)
        g = ((rank + 1) * a1 - (rank + 4) * a2) / ((rank + 2) * a2)
        c1, c2, c3 = np.array([g, rank - g, rank + 2 - g]) / (3 * rank + 2 * (1 - g))
        ratio = (1 + c1 * b) * (1 - a2 / rank) ** 2 / (rank * (1 - c2 * b) ** 2 * (1 - c3 * b))
        df = 4 + (rank + 2) / (rank * ratio - 1)
        if df <= 2 or a2 >= rank:  # F has no mean to match, so take the exact test's form
            return max(float(2 * rank / a2), 1.0), 1.0
        return float(df), float(df * (1 - a2 / rank) / (df - 2))


def kenward_roger(fitted: Fitted) -> KenwardRoger:
    spec, model = fitted.design.spec, fitted.integrator.linear_likelihood
    if model is None or not spec.is_plain or spec.method != "reml":
        raise PartialPoolError(
            "Kenward-Roger is for Gaussian REML fits with plain residuals. Use the default test."
        )
    variance = fitted.point.variance[0]
    base, directions, steps, is_free = _directions(fitted, model)
    flat = np.hstack([d.reshape(len(d), -1) for d in directions])
    psi = np.linalg.lstsq(flat.T, np.concatenate(base, axis=None))[0]

    def first_derivatives(change: Array) -> tuple[Array, Array]:
        moved = [b + np.tensordot(change, d, 1) for b, d in zip(base, directions, strict=True)]
        solution = Solution(model.products, [np.linalg.cholesky(m)[None] for m in moved])
        covariance = solution.beta_covariance[0]
        grams = solution.gram_slopes(directions)[:, :-1, :-1]
        gradient = np.concatenate(solution.gradient(np.zeros(1), restricted=True), axis=None)
        return flat @ gradient, -covariance @ grams @ covariance

    logdet, slopes = first_derivatives(0 * psi)
    moved = [first_derivatives(change) for change in np.diag(steps)]
    curvature = np.array([(m[0] - logdet) / step for m, step in zip(moved, steps, strict=True)])
    bends = np.array([(m[1] - slopes) / step for m, step in zip(moved, steps, strict=True)])

    lift = np.vstack([np.eye(len(psi)), -psi])  # raising σ² lowers every ratio Ψ
    curvature = lift @ (curvature + curvature.T) / 2 @ lift.T
    curvature[-1] -= lift @ logdet
    curvature[:, -1] -= lift @ logdet
    curvature[-1, -1] -= model.df
    plain = fitted.point.solution.beta_covariance[0]
    slopes = np.tensordot(lift, slopes, 1)
    slopes[-1] += plain
    free = np.array([*is_free, model.sigma is None])
    unit = np.sqrt(abs(np.diag(curvature)[free]))
    weights = np.linalg.pinv(-curvature[free][:, free] / 2 / np.outer(unit, unit), 1e-7) / np.outer(
        unit, unit
    )
    adjusted = plain - np.tensordot(lift[free].T @ weights @ lift[free], bends, 2)
    if (np.linalg.eigvalsh(adjusted) <= 0).any():
        raise PartialPoolError(
            "Kenward-Roger needs more rows or groups than this model has. Use the default test."
        )
    return KenwardRoger(variance * plain, variance * adjusted, variance * slopes[free], weights)


def _directions(
    fitted: Fitted, model: Likelihood
) -> tuple[list[Array], list[Array], list[float], list[bool]]:
    """Each factor's Ψ and its `[d, q, q]` directions, with each direction's step and freedom.

    Every direction is a square, so that a step along it leaves a valid covariance. Ψ is moved a
    little inside the boundary, where the derivatives keep their digits.
    """
    base, moves, steps, is_free = [], [], [], []
    for factor, (pattern, root) in enumerate(
        zip(model.patterns.each, fitted.point.roots, strict=True)
    ):
        floor = 1 / model.products.information(factor).mean()
        base.append(root[0] @ root[0].T + _STEP * floor * pattern.basis @ pattern.basis.T)
        noisy = base[-1] + floor * np.eye(len(pattern.basis))
        for a, b in zip(*pattern.free, strict=True) if pattern.known_sd is None else [(0, 0)]:
            axis = pattern.basis[:, a] + pattern.basis[:, b] * (a != b)
            moves.append((factor, np.outer(axis, axis)))
            steps.append(_STEP / (axis @ np.linalg.solve(noisy, axis)))
            is_free.append(pattern.known_sd is None)
    directions = [
        np.array([move if owner == f else 0 * psi for owner, move in moves])
        for f, psi in enumerate(base)
    ]
    return base, directions, steps, is_free
