"""Refusing a Gaussian model with no noise, or with effects that can stand in for the noise.

With A = ZᵀWZ for each group, a move E of the factor's Ψ changes the rows' weighted covariance by
a matrix V(E), and a move of σ² changes it by I. Their inner products are

    ⟨V(E), V(F)⟩ = Σ tr(EAFA),     ⟨V(E), I⟩ = Σ tr(EA),     ⟨I, I⟩ = n

If the projection of I on the free moves is all of I, then any σ fits as well as any other.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.design.design import Design
from partialpool.engine.patterns import Pattern
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.fitting.prior import require_spare_groups

_ROUNDING = 1e-9


def require_noise(design: Design, model: Likelihood) -> None:
    """Refuses the models whose likelihood has no finite peak."""
    require_spare_groups(design, model.products)
    _require_identified_noise(design, model)
    within, layout = model.products.within[0], model.products.layout
    innermost = design.factors[layout.chain[0]]
    if (
        model.sigma is not None
        or model.count <= innermost.size * len(innermost.columns) + model.fixed_count
    ):
        return
    left = within[-1, -1]
    if left > 0 and len(within) > 1:
        ridge = 1e-14 * model.count * np.eye(len(within) - 1)
        left -= within[-1, :-1] @ np.linalg.solve(within[:-1, :-1] + ridge, within[-1, :-1])
    if left <= max(1e-22 * model.count, 1e-11 * within[-1, -1]):
        raise PartialPoolError(
            f"The response {design.spec.response_name!r} has no noise within the groups of "
            f"{innermost.name!r}: each group's rows are fitted exactly, so there is nothing to "
            "pool. If the rows repeat one value for each group, use `estimates`."
        )


def _require_identified_noise(design: Design, model: Likelihood) -> None:
    if model.sigma is not None:
        return
    for index, factor in enumerate(design.factors):
        if factor.pattern.is_known or model.count > factor.size * len(factor.columns):
            continue
        imitated = _projected_noise(factor.pattern, model.products.block(index)[0])
        if imitated > (1 - _ROUNDING) * model.count:
            raise PartialPoolError(
                f"The random terms {listing(factor.terms)} give each row of every group of "
                f"{factor.name!r} its own effect, so their variances cannot be told apart from "
                f"the noise in {design.spec.response_name!r}. Use fewer random terms, or more "
                "rows in each group."
            )


def _projected_noise(pattern: Pattern, blocks: Array) -> float:
    """The squared length of I's projection, from `[q, q, G]` values of A."""
    rows, columns = pattern.free
    halves = pattern.basis.T[rows, :, None] * pattern.basis.T[columns, None]
    # Orthonormal moves keep their digits where the terms' origin is far from the data.
    moves = np.linalg.qr((halves + halves.mT).reshape(len(rows), -1).T)[0].T.reshape(halves.shape)
    moved = np.einsum("kab,bcg->kacg", moves, blocks)
    with_noise = np.einsum("kaag->k", moved)
    among = np.tensordot(moved, moved.swapaxes(1, 2), axes=([1, 2, 3], [1, 2, 3]))
    return float(with_noise @ np.linalg.lstsq(among, with_noise, rcond=1e-12)[0])
