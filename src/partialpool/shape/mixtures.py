"""Shapes of a population, each a finite mixture of normals."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.posterior.mixture import NormalMixture
from partialpool.posterior.query import evenly_drawn

_KINDS = 32
_MASTER = 2048  # points at which the shapes' distribution functions are tabulated


@frozen
class Shapes:
    """Weighted nodes of a posterior over shapes. Components that a node lacks have no share."""

    weights: Array  # [nodes]
    shares: Array  # [nodes, components]
    means: Array
    sds: Array
    noise: Array  # [nodes]: the residual variance, over its estimate

    def __getitem__(self, nodes: Array | slice) -> "Shapes":
        weights = self.weights[nodes]
        return Shapes(
            weights / weights.sum(),
            self.shares[nodes],
            self.means[nodes],
            self.sds[nodes],
            self.noise[nodes],
        )

    def thinned(self, count: int) -> "Shapes":
        """At most `count` of the nodes, which stand for them all."""
        picked, times = np.unique(evenly_drawn(self.weights, count), return_counts=True)
        return replace(self[picked], weights=times / count)

    @property
    def average(self) -> NormalMixture:
        """The distribution of a new group's effect."""
        masses, means, sds = self._used
        return NormalMixture(masses[:, None], means[:, None], sds[:, None] ** 2)

    def densities(self, points: Array) -> Array:
        """`[nodes, points]`."""
        z = (points - self.means[..., None]) / self.sds[..., None]
        return np.vecmat(self.shares / self.sds, np.exp(-z * z / 2)) / np.sqrt(2 * np.pi)

    def below(self, points: Array) -> Array:
        """The `[nodes, points]` distribution functions."""
        from scipy.special import ndtr

        return np.vecmat(self.shares, ndtr((points - self.means[..., None]) / self.sds[..., None]))

    @cached_property
    def _used(self) -> tuple[Array, Array, Array]:
        """The mass, mean and SD of every node's components, in one list."""
        masses = self.weights[:, None] * self.shares
        return masses[self.shares > 0], self.means[self.shares > 0], self.sds[self.shares > 0]

    def _distances(self, mean: Array, sd: Array) -> Array:
        """Twice Bhattacharyya's distance of each used component from this normal."""
        _, means, sds = self._used
        both = sds**2 + sd**2
        return (means - mean) ** 2 / both / 2 + np.log(both / (2 * sds * sd))

    def condensed(self) -> "Shapes":
        """The average of the nodes as one node, whose widths take in the doubt about them.

        Every component joins the nearest one of the largest mixture, and their moments are kept.
        """
        masses, means, sds = self._used
        largest = np.count_nonzero(self.shares, axis=1).argmax()
        founders = (a[largest, self.shares[largest] > 0, None] for a in (self.means, self.sds))
        _, nearest = np.unique(self._distances(*founders).argmin(axis=0), return_inverse=True)
        shares = np.bincount(nearest, masses)
        centres = np.bincount(nearest, masses * means) / shares
        variances = np.bincount(nearest, masses * (sds**2 + (means - centres[nearest]) ** 2))
        spreads = np.sqrt(variances / shares)
        return Shapes(np.ones(1), shares[None], centres[None], spreads[None], np.ones(1))

    @cached_property
    def kinds(self) -> Array:
        """`[kinds, components]`: which components are so alike that they can be taken as one.

        The component that its kind fits worst, by Bhattacharyya's distance, founds the next kind.
        """
        masses, means, sds = self._used
        if len(masses) <= _KINDS:
            return np.eye(len(masses))
        kinds, misfit = np.zeros(len(masses), np.intp), np.full(len(masses), 1e100)
        for kind in range(_KINDS):
            founder = (np.sqrt(masses) * np.log1p(misfit)).argmax()
            distance = self._distances(means[founder], sds[founder])
            kinds[distance < misfit] = kind
            misfit = np.minimum(misfit, distance)
        return np.eye(_KINDS)[:, kinds]

    @cached_property
    def grid(self) -> Array:
        """Rising points that are closest together where the shapes have their finest detail."""
        _, means, sds = self._used
        examples = self.kinds.argmax(axis=1)
        low, high = (means - 7 * sds).min(), (means + 7 * sds).max()
        means, sds = means[examples, None], sds[examples, None]
        rough = np.unique((means + sds * np.sinh(np.linspace(-12, 12, 97))).clip(low, high))
        masses = self.kinds @ self._used[0]
        detail = (masses + masses.mean() / 4) @ np.arcsinh((rough - means) / sds)
        return np.interp(np.linspace(detail[0], detail[-1], _MASTER), detail, rough)

    @cached_property
    def below_grid(self) -> Array:
        return self.below(self.grid)
