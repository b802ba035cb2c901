"""The true shape of each group's anchors, from its rows and their sites.

Under the sites an anchor s is normal, and so is each row's η given s. Its true density is close to

    normal(s) · Π E[ε(η) | s]        over the group's rows, with ε = likelihood / site

(Cseke and Heskes, 2011). That is exact where s fixes each of those η, as a lone intercept does. It
is tabulated for wide groups. For the others it is enough that each row adds its tilted cumulant of
order m, times the mth power of its correlation with s.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.grouping import Grouping
from partialpool.engine.newton import chunks
from partialpool.families.family import Family
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.propagated import row_loadings
from partialpool.fitting.generalised.sites import Sites, Tilter
from partialpool.posterior.anchored import Anchors, Moments, directions
from partialpool.posterior.bent import ORDERS, SCORES, bend_through
from partialpool.posterior.mixture import normal_rule

_GRIDS = {1.2: (16, 8.0), 4.0: (24, 10.0), np.inf: (40, 11.0)}  # points and reach, up to each σ
_INNER_POINTS = {0.05: 1, 0.4: 2, 1.2: 3, np.inf: 5}  # up to each SD of η given s
_EVEN = 3.0  # the grid's steps are even in asinh(s / this)


def anchors_of(merged: MergedRows, factor: int, weight: Array) -> Anchors:
    """Each group's Σ weight · z · η, without the effects of crossed factors."""
    grouping = merged.rowmap.factors[factor]
    weighted = merged.terms[factor] * (weight / grouping.spread(grouping.sum(weight) + 1e-300))
    ancestors = tuple(outer for inner, outer in merged.nested if inner == factor)
    return Anchors(
        fixed=grouping.cross(weighted, merged.fixed[None])[0],
        factors=(factor, *ancestors),
        groups=[np.arange(grouping.size), *(merged.nested[factor, f].codes for f in ancestors)],
        terms=[grouping.cross(weighted, merged.terms[f])[0] for f in (factor, *ancestors)],
    )


@frozen
class Members:
    """Some of one factor's groups, and their rows, group by group."""

    groups: Array
    rows: Array
    grouping: Grouping

    @classmethod
    def of(cls, whole: Grouping, is_chosen: Array) -> "Members":
        groups, rows = np.flatnonzero(is_chosen), whole.order[is_chosen[whole.codes[whole.order]]]
        codes = np.repeat(np.arange(len(groups)), whole.counts[groups])
        return cls(groups, rows, Grouping(codes, len(groups)))


@frozen
class Shapes:
    """Of the members' anchors, at a batch of nodes. The sites are those of the members' rows."""

    merged: MergedRows
    family: Family
    moments: Moments
    sites: Sites
    anchors: Anchors
    members: Members

    @cached_property
    def _predictors(self) -> tuple[Array, Array, Array]:
        """The mean and variance of each row's η, and its covariances with its group's anchors."""
        merged, moments, members = self.merged, self.moments, self.members
        fixed, loadings = merged.fixed[:, members.rows], row_loadings(merged, members.rows)
        eta = moments.value(fixed, loadings)
        along = moments.along(eta, self.anchors, members.groups[members.grouping.codes])
        return moments.mean(fixed, loadings) + merged.offset[members.rows], eta.variance, along

    def by_cumulants(self, tilter: Tilter) -> Array:
        """The bends as `[ORDERS, directions, K, G]`, by Cornish and Fisher's expansion."""
        mean, variance, along = self._predictors
        sd, grouping = np.sqrt(variance) + 1e-150, self.members.grouping
        third, fourth = tilter.cumulants(self.family, self.sites, self.members.rows, mean, sd)
        correlations = np.tensordot(directions(len(along)), along / sd, 1)
        cubes = correlations * correlations * correlations
        skewness = grouping.sum(third * cubes).clip(-1, 1)
        kurtosis = grouping.sum(fourth * cubes * correlations).clip(-1, 2)
        table = np.zeros((ORDERS, *skewness.shape))
        table[1:4] = -(skewness**2) / 36, skewness / 6, kurtosis / 24 - skewness**2 / 18
        return table

    def by_grid(self) -> Array:
        """The same, from the densities."""
        units = directions(len(self.anchors.fixed))
        table = np.empty((ORDERS, len(units), len(self.sites.weight), len(self.members.groups)))
        for index, unit in enumerate(units):
            for groups, grid, tilts, grouping in self._tilts(unit):
                logs = _with_one_peak(grid, grouping.sum(tilts) - grid[:, None, None] ** 2 / 2)
                table[:, index, :, groups] = bend_through(_quantiles(grid, logs))
        return table

    def log_excess(self) -> Array:
        """log E[Π ε] − Σ log E[ε]: what the sites' log-likelihood leaves out."""
        total = np.zeros(len(self.sites.weight))
        for unit in np.eye(len(self.anchors.fixed)):
            for _, grid, tilts, grouping in self._tilts(unit):
                normal = -(grid[:, None, None] ** 2) / 2
                lengths = np.sqrt(_EVEN**2 + grid**2)
                lengths /= lengths @ np.exp(normal.ravel())
                together = _with_one_peak(grid, grouping.sum(tilts) + normal)
                total += _log_sum(lengths, together).sum(axis=1)
                total -= _log_sum(lengths, tilts + normal).sum(axis=1)
        return total

    def _tilts(self, unit: Array) -> Iterator[tuple[slice, Array, Array, Grouping]]:
        """For runs of groups: a grid of s, and `[grid, K, rows]` values of log E[ε | s]."""
        (mean, variance, along), grouping = self._predictors, self.members.grouping
        slope = np.tensordot(unit, along, 1)
        spread = np.sqrt((variance - slope**2).clip(0))
        count, reach = next(g for sd, g in _GRIDS.items() if not abs(slope).max() > sd)
        grid = _EVEN * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach / _EVEN))
        inner = next(n for sd, n in _INNER_POINTS.items() if not spread.max() > sd)
        points, shares = normal_rule(inner)
        ends = np.append(grouping.starts, len(grouping.codes))
        for groups in chunks(grouping.size, count * mean.size / grouping.size):
            run = slice(ends[groups.start], ends[groups.stop])
            tally, sites = self.merged.tally[self.members.rows[run]], self.sites.of_rows(run)
            own_mean, own_slope = mean[:, run].copy(), slope[:, run].copy()
            around = points[:, None, None, None] * spread[:, run]
            tilts = np.empty((count, *own_mean.shape))
            for part in chunks(count, 8 * around.size):
                change = grid[part, None, None] * own_slope + around
                tilts[part] = _log_sum(shares, sites.log_tilt(self.family, tally, own_mean, change))
            own = Grouping(grouping.codes[run] - groups.start, groups.stop - groups.start)
            yield groups, grid, tilts, own


def _log_sum(weights: Array, logs: Array) -> Array:
    """log Σ weights · exp(logs), along the first axis."""
    peak = logs.max(axis=0)
    masses = np.exp(np.maximum(logs - peak, -100)).reshape(len(weights), -1)
    return peak + np.log(weights @ masses).reshape(peak.shape)


def _with_one_peak(grid: Array, log_density: Array) -> Array:
    """Rows that move together are counted as independent, which can lift a far tail. It is cut."""
    for side in (np.flatnonzero(grid > 1), np.flatnonzero(grid < -1)[::-1]):
        rises = np.diff(log_density[side], axis=0) > 0
        has_fallen = np.logical_or.accumulate(~rises)
        is_lifted = np.logical_or.accumulate(rises & has_fallen)
        log_density[side[1:]] -= np.where(is_lifted, np.inf, 0)
    return log_density


def _quantiles(grid: Array, log_density: Array) -> Array:
    """At the scores of a bend. In each step the density is an exponential times a normal curve."""
    from scipy.special import exprel, ndtri

    logs = np.maximum(log_density - log_density.max(axis=0), -200)
    steps, fall = np.diff(grid)[:, None, None], abs(np.diff(logs, axis=0))
    # The normal curve lifts the middle of a step, of which a steep fall sees less.
    lift = steps**2 / (12 + fall**2 / (5 + fall / 2))
    masses = steps * np.exp(np.maximum(logs[1:], logs[:-1]) + lift) * exprel(-fall)
    masses /= masses.sum(axis=0)
    below, above = np.cumsum(masses, axis=0)[:-1], np.cumsum(masses[::-1], axis=0)[-2::-1]
    scores = np.copysign(ndtri(np.minimum(below, above).clip(1e-90)), below - above)
    found = np.empty((ORDERS, *scores.shape[1:]))
    for quantile, score in zip(found, SCORES, strict=True):
        step = (scores[1:-1] < score).sum(axis=0)
        low, high = (np.take_along_axis(scores, step[None] + end, 0)[0] for end in (0, 1))
        share = ((score - low) / (high - low + 1e-9)).clip(-1, 2)
        quantile[:] = grid[step + 1] + share * (grid[step + 2] - grid[step + 1])
    return found
