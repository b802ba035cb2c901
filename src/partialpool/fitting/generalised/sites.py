"""Expectation propagation: each row's likelihood is replaced by a normal *site* in its η.

Under the sites the effects are jointly normal, and a row's η is N(μ, σ²). Putting that row's true
likelihood back tilts this normal by ε = likelihood / site. A sweep moves every site until the tilt
would change neither μ nor σ. At that point

    log L ≈ Σ log E[likelihood(η) · site(μ) / site(η)] − ûᵀû / 2 − log|H| / 2

is stationary in the sites, so its gradient is that of the normal model (Minka, 2001).
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.newton import chunks
from partialpool.families.family import Family
from partialpool.families.tally import Predicted, Tally
from partialpool.posterior.mixture import normal_rule

_POINTS = {0.2: 4, 0.5: 6, 0.9: 10, 1.5: 16}  # Gauss-Hermite points, up to each σ
_WIDE_POINTS = 32
_NARROWEST = 1e-4  # a σ below which the tilt would be lost in rounding error
_LONGEST_SHIFT = 3.0  # of a mean in one sweep, in σ
_LARGEST_RATIO = 5.0  # of a variance in one sweep


@frozen
class Sites:
    """log site = pull · η − weight · η² / 2, with `[K, rows]` of each."""

    weight: Array
    pull: Array

    @classmethod
    def tangent(cls, family: Family, rows: Predicted) -> "Sites":
        """Laplace's: with the likelihood's score and curvature at these η."""
        score, weight = family.slopes(rows)
        weight = np.maximum(weight, 0)
        return cls(weight, score + weight * rows.eta)

    def __getitem__(self, nodes: Array | slice) -> "Sites":
        return Sites(self.weight[nodes], self.pull[nodes])

    def of_rows(self, rows: Array | slice) -> "Sites":
        if isinstance(rows, slice):
            return Sites(self.weight[:, rows].copy(), self.pull[:, rows].copy())
        return Sites(self.weight.take(rows, axis=1), self.pull.take(rows, axis=1))

    def score(self, eta: Array) -> Array:
        return self.pull - self.weight * eta

    def log_tilt(self, family: Family, tally: Tally, mean: Array, change: Array) -> Array:
        """log ε at mean + change, with each site scaled to one at the mean."""
        loglik = family.loglik(Predicted(tally, mean + change))
        return loglik - change * (self.score(mean) - self.weight / 2 * change)


def mean_along_own(family: Family, tally: Tally, eta: Array, shares: Array) -> Array:
    """The gradient of Σ share · log-likelihood, over `[points, K, rows]` values of η."""
    every = tally[np.tile(np.arange(len(tally)), len(eta))]
    eta, shares = (a.swapaxes(0, 1).reshape(a.shape[1], -1) for a in (eta, shares))
    return family.along_own(Predicted(every, eta), {0: shares})


@frozen
class Tilted:
    """Each row's η under its true likelihood, in units of the normal's σ about its μ."""

    log_mass: Array
    shift: Array
    ratio: Array  # of variances

    def moved(self, sites: Sites, mean: Array, sd: Array, share: Array, least: Array) -> Sites:
        """The sites, a `share` of the way to those that match. No weight goes below `least`."""
        sd = np.maximum(sd, _NARROWEST)
        ratio = self.ratio.clip(1 / _LARGEST_RATIO, _LARGEST_RATIO)
        added = np.maximum((1 / ratio - 1) / sd**2, least - sites.weight)
        score = self.shift.clip(-_LONGEST_SHIFT, _LONGEST_SHIFT) * (1 / sd + added * sd)
        return Sites(sites.weight + share * added, sites.pull + share * (score + added * mean))


@frozen
class Tilter:
    """Integrates each row's tilted normal, with more points where the normal is wider."""

    tally: Tally
    typical: Family  # with values near those that it will be given

    @cached_property
    def _edges(self) -> Array:
        """Where each row's likelihood changes: its peak, or the cliff of a row with no events."""
        grid, edges = np.linspace(-40, 40, 41), []
        for part in chunks(len(self.tally), len(grid)):
            loglik = self.typical.loglik(Predicted(self.tally[part], grid[:, None]))
            change = abs(np.diff(np.exp(loglik - loglik.max(axis=0)), axis=0)) + 1e-300
            edges.append((grid[1:] + grid[:-1]) / 2 @ change / change.sum(axis=0))
        return np.concatenate(edges)

    def _rule(self, tier: int, rows: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
        """Standard scores and their log weights, along the first axis."""
        if tier < len(_POINTS):
            scores, shares = normal_rule(list(_POINTS.values())[tier])
            return scores[:, None, None], np.log(shares)[:, None, None]
        # Even steps in asinh are fine at the edge, and still reach the normal's far tail.
        edge, width = ((self._edges[rows] - mean) / sd).clip(-3, 3), np.minimum(2.5 / sd, 1.5)
        low, high = np.arcsinh((-8 - edge) / width), np.arcsinh((8 - edge) / width)
        step = (high - low) / (_WIDE_POINTS - 1)
        rising = np.exp(low + np.arange(_WIDE_POINTS)[:, None, None] * step)
        scores = edge + width / 2 * (rising - 1 / rising)
        lengths = (rising + 1 / rising) * (step * width / np.sqrt(8 * np.pi))
        return scores, np.log(lengths) - scores**2 / 2

    def _masses(
        self, family: Family, sites: Sites, rows: Array, normal: tuple[Array, Array], widest: Array
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For runs of the rows: their places, and their rules' scores, shares and log totals."""
        (mean, sd), tiers = normal, np.searchsorted(list(_POINTS), widest)
        for tier, points in enumerate([*_POINTS.values(), _WIDE_POINTS]):
            members = np.flatnonzero(tiers == tier)
            for part in chunks(len(members), 6 * points * len(mean)):
                places = members[part]
                own_mean, own_sd = mean.take(places, 1), np.maximum(sd.take(places, 1), _NARROWEST)
                scores, logs = self._rule(tier, rows[places], own_mean, own_sd)
                tally, own = self.tally[rows[places]], sites.of_rows(places)
                logs = logs + own.log_tilt(family, tally, own_mean, own_sd * scores)
                peak = logs.max(axis=0)
                masses = np.exp(np.maximum(logs - peak, -100))
                total = masses.sum(axis=0)
                yield places, scores, masses / total, peak + np.log(total)

    def tilted(self, family: Family, sites: Sites, mean: Array, sd: Array, widest: Array) -> Tilted:
        """Of all the rows. `widest` is the σ for which each row's rule is chosen."""
        found, rows = np.empty((3, *mean.shape)), np.arange(len(widest))
        for places, z, shares, log_mass in self._masses(family, sites, rows, (mean, sd), widest):
            shares *= z
            shift = shares.sum(axis=0)
            found[:, :, places] = log_mass, shift, (shares * z).sum(axis=0) - shift**2
        return Tilted(*found)

    def along_own(self, family: Family, sites: Sites, mean: Array, sd: Array) -> Array:
        """The gradient in the family's own parameters, once the sites have settled."""
        rows, total = np.arange(len(self.tally)), np.zeros((len(mean), len(family.parameters)))
        for places, z, shares, _ in self._masses(family, sites, rows, (mean, sd), sd.max(axis=0)):
            eta = mean[:, places] + sd[:, places] * z
            total += mean_along_own(family, self.tally[places], eta, shares)
        return total

    def cumulants(self, family: Family, sites: Sites, rows: Array, mean: Array, sd: Array) -> Array:
        """The third and the fourth, of some rows whose sites have settled."""
        found, widest = np.empty((2, *mean.shape)), np.maximum(sd.max(axis=0), 0.3)
        for places, z, shares, _ in self._masses(family, sites, rows, (mean, sd), widest):
            gap = z - (shares * z).sum(axis=0)
            squares = shares * gap * gap
            fourth = (squares * gap * gap).sum(axis=0) - 3 * squares.sum(axis=0) ** 2
            found[:, :, places] = (squares * gap).sum(axis=0), fourth
        return found
