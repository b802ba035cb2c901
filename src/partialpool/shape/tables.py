"""Likelihoods that are not normal, tabulated once so that no later step needs the rows.

A group's log-likelihood is known at knots u = centre + width·sinh(t), evenly spaced in t, and is a
cubic between them. The knots reach to where it has fallen far, or to a fixed distance where it
never falls, as for a group with no events.

A posterior is summed over steps that cover the group's knots, and are finest where the shapes have
their finest detail. The shapes' mass in each step is exact. The steps are then merged, with
overlapping weights, into a few normals that keep the mean and the variance.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.newton import chunks
from partialpool.posterior.mixture import NormalMixture
from partialpool.shape.evidence import bin_of, fine_step, merged, normal_marginals
from partialpool.shape.mixtures import Shapes

LogLikelihood = Callable[[Array], Array]  # each group's, at one value of its effect

_KNOTS = 25
_BEND = 2.0  # the cubics are in asinh(value / this), which tames the steep side of a count
_FINER = 5  # straight pieces to each cubic one
_DEPTH = 18.0  # how far the log-likelihood falls within the knots
_REACH = 6.0  # in SDs of the wide prior, where it does not fall
_STEPS = 96
_PIECES = 24
_GRID_STEP = 0.05
_BLUR = 0.25  # a variance, in squared steps, that keeps a narrow shape's likelihood smooth
_EM_STEPS = 30


@frozen
class TabulatedEvidence:
    centre: Array
    width: Array
    ends: Array  # [2, G]: the first t and the last
    values: Array  # [knots, G]: the log-likelihood, less its value at the centre

    def points(self, count: int, groups: Array | slice = slice(None)) -> Array:
        """`[count, n]` points, spaced as the knots are and over the same range."""
        first, last = self.ends[:, groups]
        return self.centre[groups] + self.width[groups] * np.sinh(np.linspace(first, last, count))

    def log_likelihood(self, points: Array, groups: Array) -> Array:
        """At `[J, n]` points."""
        first, last = self.ends[:, groups]
        fine = _BEND * np.sinh(_refinement() @ np.arcsinh(self.values[:, groups] / _BEND))
        t = np.arcsinh((points - self.centre[groups]) / self.width[groups])
        return _between(
            fine,
            (t - first) * ((len(fine) - 1) / (last - first)),
            np.arange(len(groups)),
            len(groups),
        )

    def bends(self, points: Array, groups: Array) -> tuple[Array, Array]:
        """The log-likelihood's first and second derivatives, at `[J, n]` points."""
        step = 0.3 * np.hypot(self.width[groups], points - self.centre[groups])
        around = np.vstack([points - step, points, points + step])
        down, here, up = np.split(self.log_likelihood(around, groups), 3)
        return (up - down) / (2 * step), (up + down - 2 * here) / step**2

    def blurred(self, sds: Array, wide: float) -> "TabulatedEvidence":
        """Each likelihood's average over normal noise in its effect."""
        own = self._sds
        chosen = np.flatnonzero(sds > 0.1 * own)
        width, ends, values = self.width.copy(), self.ends.copy(), self.values.copy()
        reach = abs(self.points(2) - self.centre) + 4 * sds
        reach = np.minimum(reach, _REACH * wide + abs(self.centre))[:, chosen]
        width[chosen] = _width_for(np.minimum(np.hypot(own, sds), wide)[chosen])
        ends[:, chosen] = np.arcsinh(reach / width[chosen]) * [[-1], [1]]
        found = TabulatedEvidence(self.centre, width, ends, values)
        for part in chunks(len(chosen), 2 * _KNOTS * _KNOTS):
            groups = chosen[part]
            points = np.vstack([self.centre[groups], found.points(_KNOTS, groups)])
            logs = self._log_average(points, sds[groups], groups)
            values[:, groups] = np.fmax(logs[1:] - logs[0], -10 * _DEPTH)
        return found

    def _log_average(self, means: Array, sds: Array, groups: Array) -> Array:
        """About `[J, n]` means. The steps follow both the noise and the likelihood."""
        of_noise = means + sds * np.linspace(-6, 6, _KNOTS)[:, None, None]
        knots = np.broadcast_to(self.points(_KNOTS, groups)[:, None], of_noise.shape)
        points = np.sort(np.concatenate([of_noise, knots]), axis=0)
        middles = (points[1:] + points[:-1]) / 2
        logs = self.log_likelihood(middles.reshape(-1, len(groups)), groups).reshape(middles.shape)
        logs -= ((middles - means) / sds) ** 2 / 2
        top = logs.max(axis=0)
        return top + np.log((np.exp(logs - top) * np.diff(points, axis=0)).sum(axis=0) + 1e-300)

    @property
    def _sds(self) -> Array:
        """As `tabulate` found them."""
        return self.width / np.sqrt(np.maximum(4 - 2 * self.width**2, 1e-12))

    def binned(self) -> "GridBins":
        heard = np.flatnonzero(np.ptp(self.values, axis=0) > 1e-9)
        bins = self._twins(heard)
        counts = np.bincount(bins)

        def average(lines: Array) -> Array:
            return np.array([np.bincount(bins, line[heard]) / counts for line in lines])

        centre, width = average(np.array([self.centre, self.width]))
        typical = TabulatedEvidence(centre, width, average(self.ends), average(self.values))
        return typical._on_grid(counts).pooled()

    def _twins(self, groups: Array) -> Array:
        """Labels for groups whose tables are so nearly the same that they can be averaged."""
        step = fine_step(len(groups))
        sd, falls = self._sds[groups], -self.values[[0, -1]][:, groups]
        # A centre and a width do not tell no events from one. How the two sides fall does.
        sides = np.vstack([self.ends[:, groups] / step, falls.clip(0, _DEPTH) / 6])
        sides = np.rint(sides - sides.min(axis=1, keepdims=True)).astype(np.intp)
        keys = np.vstack([bin_of(self.centre[groups], sd, width=step, step=step), sides])
        key = np.ravel_multi_index(tuple(keys), keys.max(axis=1) + 1)
        return np.unique(key, return_inverse=True)[1]

    def _on_grid(self, counts: Array) -> "GridBins":
        """Each likelihood's integral over the steps of one grid."""
        low, middle, high = np.quantile(
            self.centre, [0.25, 0.5, 0.75], weights=counts, method="inverted_cdf"
        )
        bend = max((high - low) / 2, self.width.min() / 2)
        reach = self.points(2)
        span = np.arcsinh((np.array([reach.min(), reach.max()]) - middle) / bend)
        edges = middle + bend * np.sinh(
            np.linspace(span[0], span[1], 2 + int(np.ptp(span) / _GRID_STEP))
        )
        points = self.points(257)
        heights = np.exp(
            self.log_likelihood((points[1:] + points[:-1]) / 2, np.arange(len(counts)))
        )
        below = np.cumsum(np.vstack([0 * counts, heights * np.diff(points, axis=0)]), axis=0)
        masses = np.diff(
            [np.interp(edges, u, total) for u, total in zip(points.T, below.T, strict=True)]
        )
        return GridBins(counts, self.centre, (self.width / 2) ** 2, edges, masses.T)

    def cost(self, shapes: Shapes) -> int:
        return 3 * _STEPS

    def posteriors(self, shapes: Shapes, groups: Array) -> NormalMixture:
        grid, is_seen = shapes.grid, groups >= 0
        # Half of the steps' edges follow the likelihood, and half the shapes.
        own = self.points(_STEPS // 2 + 1, groups)
        places = np.interp(own.T, grid, np.arange(len(grid))).T
        places = np.where(is_seen, places, np.linspace(0, len(grid) - 1, len(own))[:, None])
        even = (
            places[0]
            + (places[-1] - places[0]) * (np.arange(0.5, _STEPS // 2) / (_STEPS // 2))[:, None]
        )
        places = np.sort(np.vstack([places, even]), axis=0)
        edges = _between(grid, places)
        middles = (edges[1:] + edges[:-1]) / 2
        likelihood = np.exp(self.log_likelihood(middles, groups) * is_seen)
        step = places.astype(np.intp).clip(max=len(grid) - 2)
        inside, masses = places - step, np.zeros(middles.shape)
        for weight, below in zip(shapes.weights, shapes.below_grid, strict=True):
            prior = np.diff(below.take(step) + inside * np.diff(below).take(step), axis=0)
            joint = likelihood * np.maximum(prior, 1e-30)
            masses += joint * (weight / joint.sum(axis=0))
        return merged(_overlaps(), masses, middles, np.zeros(1))


@frozen
class GridBins:
    """Each bin's likelihood, taken as level within each step of a shared grid."""

    counts: Array
    own: Array
    variance: Array
    edges: Array
    masses: Array  # [steps, bins]

    def pooled(self) -> "GridBins":
        """Fewer bins, which lose a little of the evidence and do not bend it.

        Each likelihood is divided by its marginal under a population that fits, and then a bin's
        are averaged. At that population the log-likelihood keeps its slope in every direction.
        """
        widths = np.diff(self.edges)
        density = np.ones(len(widths))
        for _ in range(_EM_STEPS):
            density *= self.masses @ (self.counts / (density @ self.masses)) / widths
        bins = bin_of(self.own, np.sqrt(self.variance))
        counts = np.bincount(bins, self.counts)

        def average(line: Array) -> Array:
            return np.bincount(bins, line * self.counts) / counts

        scaled = self.masses / (density @ self.masses)
        masses = np.array([average(line) for line in scaled])
        return GridBins(counts, average(self.own), average(self.variance), self.edges, masses)

    def marginals(self, means: Array, variances: Array, order: int) -> Array:
        from scipy.special import ndtr

        # The steps' masses come from one distribution function, so they never sum to more than
        # one. Any excess would be counted once for each group, and reward the shape that had it.
        gaps = self.edges - means[:, None]
        blurred = _BLUR * np.gradient(self.edges) ** 2 + variances[:, None]
        tails = np.copysign(ndtr(-abs(gaps) / np.sqrt(blurred)), gaps)
        steps = np.empty((1 + order, len(means), len(self.masses)))
        steps[0] = np.maximum(np.diff(~np.signbit(gaps)) - np.diff(tails), 1e-150)
        if order:
            slopes = normal_marginals(gaps, blurred, order - 1)
            slopes[0] = np.exp(slopes[0].clip(-400)) / np.sqrt(2 * np.pi)
            slopes[1:] *= slopes[0]
            steps[1:] = -np.diff(slopes)
        steps /= np.diff(self.edges)
        found = (steps.reshape(-1, len(self.masses)) @ self.masses).reshape(*steps.shape[:2], -1)
        found[1:] /= found[0]
        found[0] = np.log(found[0])
        return found


def tabulate(
    log_likelihood: LogLikelihood, start: Array, sd: Array, wide: float
) -> TabulatedEvidence:
    """`start` and `sd` describe a posterior. `wide` is the SD of a prior that hides nothing."""
    centre, sd = _peak(log_likelihood, start, sd, wide)
    width, peak, ends = _width_for(sd), log_likelihood(centre), []
    for side in (-1, 1):
        near, far = np.zeros(len(centre)), np.arcsinh((_REACH * wide + abs(centre)) / width)
        trial = np.minimum(np.arcsinh(np.sqrt(2.2 * _DEPTH) * sd / width), far)
        for _ in range(7):
            fall = peak - log_likelihood(centre + side * width * np.sinh(trial))
            is_beyond = ~(fall < _DEPTH)
            far = np.where(is_beyond, trial, far)
            near = np.where(fall < 1.5 * _DEPTH, trial, near)
            trial = (near + far) / 2
        ends.append(side * far)
    values = [
        log_likelihood(centre + width * np.sinh(t)) - peak
        for t in np.linspace(ends[0], ends[1], _KNOTS)
    ]
    return TabulatedEvidence(centre, width, np.array(ends), np.fmax(values, -10 * _DEPTH))


def _width_for(sd: Array) -> Array:
    return 2 * sd / np.sqrt(1 + 2 * sd**2)


def _peak(
    log_likelihood: LogLikelihood, centre: Array, sd: Array, wide: float
) -> tuple[Array, Array]:
    """The mode and the SD under the wide prior, by Newton's method on differences."""
    for _ in range(50):
        step = 1e-2 * np.minimum(sd, 1)
        down, here, up = (log_likelihood(centre + side * step) for side in (-1, 0, 1))
        curvature = np.maximum((2 * here - up - down) / step**2, 0) + wide**-2
        move = ((up - down) / (2 * step) - centre / wide**2) / curvature
        sd = curvature**-0.5
        centre = centre + move.clip(-1, 1)
        if (abs(move) < 0.2 * sd).all():
            break
    return centre, sd


def _between(table: Array, places: Array, offsets: Array | int = 0, stride: int = 1) -> Array:
    """Linear interpolation down a table's columns, at fractional rows."""
    places = places.clip(0, len(table) - 1 - 1e-9)
    row = places.astype(np.intp)
    index = row * stride + offsets
    before = table.take(index)
    return before + (places - row) * (table.take(index + stride) - before)


@cache
def _refinement() -> Array:
    """From the knots to finer points, by the cubic through the four nearest."""
    places = np.linspace(0, _KNOTS - 1, _FINER * (_KNOTS - 1) + 1)
    first = (places.astype(int) - 1).clip(0, _KNOTS - 4)
    local = np.vander(places - first, 4) @ np.linalg.inv(np.vander(np.arange(4.0)))
    matrix = np.zeros((len(places), _KNOTS))
    np.put_along_axis(matrix, first[:, None] + np.arange(4), local, axis=1)
    return matrix


@cache
def _overlaps() -> Array:
    """`[pieces, steps]` bell-shaped weights that sum to one for each step."""
    gaps = np.linspace(0, _PIECES - 1, _STEPS) - np.arange(_PIECES)[:, None]
    bells = np.exp(-((gaps / 0.6) ** 2) / 2)
    return bells / bells.sum(axis=0)
