"""Areas that resemble those that they touch: the BYM2 model of Riebler and others (2016).

    b = sd · (√share · u + √(1 − share) · v)

v is independent, and u has the precision R, the graph's Laplacian, scaled so that a typical area's
u has variance 1. R leaves the mean of each connected piece free. It is given the variance
1 − (the piece's share of the areas): so a whole map's is zero, an island's u is nearly a standard
normal, and a small piece may lie above or below the mainland as a whole.

Given weights W, v integrates out area by area, and leaves the sparse matrix R + sd²·share·W̃.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping
from partialpool.engine.sparse import Factored, SparsePattern
from partialpool.populations.normal import Normal
from partialpool.populations.relation import Conditioned, Part, Range, Relation, Settings

_JITTER = 1e-4  # over a piece's size, on R's diagonal: it can then be factored


class Neighbours(Normal):
    name, option, formula_option = "neighbours", "neighbours=", "neighbours="


POPULATION = Neighbours()


@frozen
class Map(Relation):
    areas: int
    pairs: Array  # [2, pairs], each once

    def __getstate__(self) -> dict[str, Any]:
        """SuperLU's factors cannot be pickled."""
        return {"areas": self.areas, "pairs": self.pairs}

    @property
    def size(self) -> int:
        return self.areas

    @property
    def cost(self) -> int:
        return int(2 * self.areas * np.log2(self.areas + 1))

    @property
    def parameters(self) -> dict[str, Range]:
        return {"sd": Range.SPREAD, "spatial_share": Range.SHARE}

    @cached_property
    def _differences(self) -> Any:
        """A sparse row for each pair."""
        from scipy.sparse import csr_array

        count = self.pairs.shape[1]
        places = np.tile(np.arange(count), 2), self.pairs.ravel()
        return csr_array((np.repeat([1.0, -1.0], count), places), (count, self.areas))

    @cached_property
    def pieces(self) -> Grouping:
        from scipy.sparse.csgraph import connected_components

        count, codes = connected_components(self._laplacian, directed=False)
        return Grouping(codes.astype(np.intp), count)

    @cached_property
    def _laplacian(self) -> Any:
        return self._differences.T @ self._differences

    @cached_property
    def _pattern(self) -> SparsePattern:
        return SparsePattern(self._laplacian)

    @cached_property
    def _jitter(self) -> Array:
        return _JITTER / self.pieces.spread(self.pieces.counts)

    @cached_property
    def _level_variances(self) -> Array:
        return 1 - self.pieces.counts / self.areas

    def _field(self, weights: Array, level_variances: Array) -> "_Field":
        """For the unscaled Laplacian."""
        slack = level_variances * self.pieces.counts**2 / (1 - _JITTER * level_variances)
        return _Field(self._pattern.factored(weights + self._jitter), self.pieces, slack)

    @cached_property
    def _scale(self) -> float:
        """The geometric mean of the variances that the Laplacian gives."""
        variances = self._field(np.zeros((1, self.areas)), np.zeros(self.pieces.size)).variances()
        return float(np.exp(np.log(variances[0, self.pairs_of > 0]).mean()))

    @cached_property
    def pairs_of(self) -> Array:
        """Each area's number of neighbours."""
        return np.bincount(self.pairs.ravel(), minlength=self.areas)

    @cached_property
    def _prior(self) -> "_Field":
        return self._field(np.zeros((1, self.areas)), self._scale * self._level_variances)

    def given(self, settings: Settings, weights: Array) -> Conditioned:
        variance, share = settings["sd"][:, None] ** 2, settings["spatial_share"][:, None]
        own, shared = variance * (1 - share), variance * share / self._scale
        kept = 1 / (1 + own * weights)
        field = self._field(shared * weights * kept, self._scale * self._level_variances)
        of_field = field.log_determinant - self._prior.log_determinant
        log_determinant = of_field - np.log(kept).sum(axis=1)
        return _Given(self.pairs, weights, own, shared, kept, field, log_determinant)

    def sample(self, settings: Mapping[str, float], count: int, rng: np.random.Generator) -> Array:
        """Noise whose covariance is the precision becomes a draw when it is solved."""
        noise = rng.standard_normal((count, self.pairs.shape[1])) @ self._differences
        rough = self._prior.solve(noise[None])[0] / np.sqrt(self._scale)
        levels = np.sqrt(self._level_variances) * rng.standard_normal((count, self.pieces.size))
        shared, share = rough + self.pieces.spread(levels), settings["spatial_share"]
        own = rng.standard_normal(shared.shape)
        return settings["sd"] * (np.sqrt(share) * shared + np.sqrt(1 - share) * own)

    def dense(self, settings: Mapping[str, float]) -> Array:
        codes, share = self.pieces.codes, settings["spatial_share"]
        together = codes == codes[:, None]
        means = together / together.sum(axis=1)
        rough = np.linalg.inv(self._laplacian.toarray() + means) - means
        rough /= np.exp(np.log(rough.diagonal()[self.pairs_of > 0]).mean())
        shared = rough + together * self._level_variances[codes]
        return settings["sd"] ** 2 * (share * shared + (1 - share) * np.eye(self.areas))

    def parts(self, settings: Mapping[str, float]) -> list[Part]:
        sd, share = settings["sd"], settings["spatial_share"]
        return [Part("Intercept", sd * (1 - share) ** 0.5), Part("spatial", sd * share**0.5)]

    def reported(self, settings: Mapping[str, float]) -> dict[str, float]:
        return {"spatial_share": settings["spatial_share"]}

    def lenders(self) -> Array:
        return np.array(["", "its neighbour", "its neighbours"], object)[self.pairs_of.clip(max=2)]


class _Field:
    """The inverse of a sparse matrix plus 11ᵀ / slack on each piece. A slack may be zero."""

    def __init__(self, factored: Factored, pieces: Grouping, slack: Array) -> None:
        self._factored, self._pieces = factored, pieces
        self._reach = factored.solve(np.ones((factored.count, 1, len(pieces.codes))))
        totals = slack + pieces.sum(self._reach)
        self._pull = self._reach / pieces.spread(totals)
        self.log_determinant: Array = factored.log_determinant + np.log(totals).sum(axis=(1, 2))

    def solve(self, lines: Array) -> Array:
        found = self._factored.solve(lines)
        return found - self._pull * self._pieces.spread(self._pieces.sum(found))

    def variances(self) -> Array:
        return self._factored.inverse_diagonal() - (self._pull * self._reach)[:, 0]

    def between(self, pairs: Array) -> Array:
        """The `[K, pairs]` entries for areas that touch."""
        correction = self._pull[:, 0, pairs[0]] * self._reach[:, 0, pairs[1]]
        return self._factored.inverse_at(pairs) - correction


@frozen
class _Given:
    pairs: Array
    weights: Array
    own: Array  # [K, 1]: the variance of the independent part
    shared: Array  # [K, 1]: what multiplies the field's covariance
    kept: Array  # [K, n]: the share of `own` that an area's rows leave
    field: _Field
    log_determinant: Array

    def solve(self, lines: Array) -> Array:
        kept = self.kept[:, None]
        through_field = self.shared[:, None] * self.field.solve(kept * lines)
        return kept * (self.own[:, None] * lines + through_field)

    def variances(self) -> Array:
        return self.kept * (self.own + self.shared * self.kept * self.field.variances())

    def from_relatives(self) -> Array:
        borrower, lender = np.hstack([self.pairs, self.pairs[::-1]])
        lent = np.tile(self.field.between(self.pairs), 2) * (self.kept * self.weights)[:, lender]
        totals = [np.bincount(borrower, line, self.kept.shape[1]) for line in lent]
        return self.shared * self.kept * np.array(totals)
