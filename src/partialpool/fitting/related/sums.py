"""The normal model for related groups: y = Xβ + b[group] + noise, from its weighted sums.

With C = (Σ⁻¹ + W)⁻¹ and M the groups' sums of w·[X, y], eliminating b leaves the cross-products
[X, y]ᵀW[X, y] − MCMᵀ, from which β follows as in least squares.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.populations.relation import Relation, Settings


@frozen
class Sums:
    """The batch axis is 1 where all its members share them."""

    weights: Array  # [K, n]
    by_group: Array  # [K, p + 1, n]
    gram: Array  # [K, p + 1, p + 1]

    @classmethod
    def joined(cls, batches: list["Sums"]) -> "Sums":
        fields = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(*map(np.concatenate, fields))

    def __getitem__(self, nodes: Array | slice) -> "Sums":
        if len(self.weights) == 1:
            return self
        return Sums(self.weights[nodes], self.by_group[nodes], self.gram[nodes])

    def over(self, variance: Array) -> "Sums":
        """For `[K]` variances of the noise."""
        each = variance[:, None, None]
        return Sums(self.weights / each[:, 0], self.by_group / each, self.gram / each)

    def toward(self, other: "Sums", share: float) -> "Sums":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Sums(*(mine + share * (theirs - mine) for mine, theirs in pairs))

    def padded(self, size: int) -> "Sums":
        """With further groups that have no rows."""
        more = (0, size - self.weights.shape[1])
        weights = np.pad(self.weights, [(0, 0), more])
        return Sums(weights, np.pad(self.by_group, [(0, 0), (0, 0), more]), self.gram)


class Solved:
    """`tilt` is added to β's score."""

    def __init__(
        self, relation: Relation, settings: Settings, sums: Sums, tilt: Array | float = 0.0
    ) -> None:
        self.sums, self.conditioned = sums, relation.given(settings, sums.weights)
        self._pulled = self.conditioned.solve(sums.by_group)
        self._reduced = sums.gram - sums.by_group @ self._pulled.mT
        self.beta_precision = self._reduced[:, :-1, :-1]
        score = self._reduced[:, :-1, -1] + tilt
        self.beta: Array = np.linalg.solve(self.beta_precision, score[:, :, None])[:, :, 0]

    @cached_property
    def beta_covariance(self) -> Array:
        return np.linalg.inv(self.beta_precision)

    @property
    def slopes(self) -> Array:
        """`[K, p, n]`: how the effects fall as β rises."""
        return self._pulled[:, :-1]

    @cached_property
    def _residual(self) -> Array:
        return np.column_stack([-self.beta, np.ones(len(self.beta))])

    @cached_property
    def effects(self) -> Array:
        return np.vecmat(self._residual, self._pulled)

    @cached_property
    def scores(self) -> Array:
        """Each group's sum of weighted residuals, which is also Σ⁻¹b."""
        return np.vecmat(self._residual, self.sums.by_group) - self.sums.weights * self.effects

    @property
    def squares(self) -> Array:
        """The residuals' weighted squares, plus bᵀΣ⁻¹b."""
        return np.vecdot(np.vecmat(self._residual, self._reduced), self._residual)
