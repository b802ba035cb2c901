"""Refusing a Gaussian model in which a factor's effects can stand in for the noise.

With A = ZᵀWZ for each group, a move E of the factor's Ψ changes the rows' weighted covariance by
a matrix V(E), and a move of σ² changes it by I. Their inner products are

    ⟨V(E), V(F)⟩ = Σ tr(EAFA),     ⟨V(E), I⟩ = Σ tr(EA),     ⟨I, I⟩ = n

If the projection of I on the free moves is all of I, then any σ fits as well as any other.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, listing
from partialpool.design.design import Design
from partialpool.engine.parameters import Shape
from partialpool.models.likelihood import Likelihood

_ROUNDING = 1e-9


def require_identified_noise(design: Design, model: Likelihood) -> None:
    if model.sigma is not None:
        return
    for index, factor in enumerate(design.factors):
        if factor.shape.known_sd is not None or model.count > factor.size * len(factor.columns):
            continue
        imitated = _projected_noise(factor.shape, model.products.block(index)[0])
        if imitated > (1 - _ROUNDING) * model.count:
            raise PartialPoolError(
                f"The random terms {listing(factor.terms)} give each row of every group of "
                f"{factor.name!r} its own effect, so their variances cannot be told apart from "
                f"the noise in {design.spec.response_name!r}. Use fewer random terms, or more "
                "rows in each group."
            )


def _projected_noise(shape: Shape, blocks: Array) -> float:
    """The squared length of I's projection, from `[q, q, G]` values of A."""
    rows, columns = shape.free
    halves = shape.basis.T[rows, :, None] * shape.basis.T[columns, None]
    # Orthonormal moves keep their digits where the terms' origin is far from the data.
    moves = np.linalg.qr((halves + halves.mT).reshape(len(rows), -1).T)[0].T.reshape(halves.shape)
    moved = np.einsum("kab,bcg->kacg", moves, blocks)
    with_noise = np.einsum("kaag->k", moved)
    among = np.tensordot(moved, moved.swapaxes(1, 2), axes=([1, 2, 3], [1, 2, 3]))
    return float(with_noise @ np.linalg.lstsq(among, with_noise, rcond=1e-12)[0])
