"""The change of basis that makes cross-products safe to form.

Columns are centred, then multiplied by the inverse of their triangular factor, so that they are
orthonormal. The response, which comes last, becomes its scaled least-squares residual. Calendar
years, timestamps and a billion added to y then cost no digits, and aliased columns show up as
zero pivots, the later ones first.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import stacks

_ALIASED = 1e-7  # of a centred column's length, as in lme4
_ROUNDING = 1e-14  # of its length before centring
_WELL_CONDITIONED = 1e-5**0.5


@frozen
class Basis:
    """standard = matrixᵀ · (raw − centre · raw[anchor])."""

    matrix: Array  # [raw columns, standard columns]
    centre: Array
    anchor: int = 0

    def apply(self, raw: Array) -> Array:
        return self.matrix.T @ (raw - self.centre[:, None] * raw[self.anchor])

    @cached_property
    def full(self) -> Array:
        """The same as one matrix, which carries standard coefficients to raw ones."""
        full = self.matrix.copy()
        full[self.anchor] -= self.centre @ self.matrix
        return full


def triangular_factor(
    centred: Array, centre: Array, weights: Array | None, count: float
) -> tuple[Array, Array]:
    """R with RᵀR the mean cross-products of the columns kept, and which those are."""
    gram = stacks.gram(centred if weights is None else centred * weights, centred) / count
    lengths = np.sqrt(gram.diagonal())
    mean_weight = (centred.shape[1] if weights is None else weights.sum()) / count
    noise = _ROUNDING * mean_weight**0.5 * abs(centre)
    (live,) = (lengths > noise).nonzero()
    try:
        factor = np.linalg.cholesky(gram[live[:, None], live]).T
        if (factor.diagonal() > _WELL_CONDITIONED * lengths[live]).all():
            return factor, live
    except np.linalg.LinAlgError:
        pass
    scaled = centred if weights is None else centred * np.sqrt(weights)
    whole = np.linalg.qr(scaled.T, mode="r") / np.sqrt(count)
    floors = np.maximum(_ALIASED * lengths, noise)
    floors[-1] = max(1e-12 * lengths[-1], noise[-1])  # a response may be fitted very closely
    kept, axes = [], np.empty((len(whole), 0))
    for j in live:
        left = whole[:, j]
        for _ in range(2):
            left = left - axes @ (axes.T @ left)
        if (length := np.linalg.norm(left)) > floors[j]:
            kept.append(j)
            axes = np.column_stack([axes, left / length])
    return np.triu(axes.T @ whole[:, kept]), np.array(kept, int)
