"""The peaks of a related model's posterior and likelihood, by Newton's method on differences.

There are only a few parameters, and a batch of points costs little more than one.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import newton
from partialpool.fitting.related.evidence import Evidence, Found, runaway

_STEP = 1e-3
_BROAD = 8000  # numbers in one NumPy call, from which threads do more than wait for each other
_NEARBY = 1e-2  # modes that start this near are right to its square after one more step
_NEAR_ENOUGH = 0.5  # in deviance, for the centre of a rule that adapts
_SAME = 1e-6  # in deviance

Angles = Callable[[Array], Array]  # from the coordinates of a search


def evaluated(evidence: Evidence, angles: Array, tolerance: float = 1e-4) -> Found:
    found = work.side_by_side(
        lambda part: evidence.at(angles[part], tolerance),
        evidence.chunks(len(angles)),
        is_worth_it=evidence.relation.breadth > _BROAD,
    )
    return Found(*map(np.concatenate, zip(*found, strict=True)))


def _stencil(size: int) -> Array:
    axes = np.eye(size)
    return _STEP * np.array([0 * axes[0], *axes, *-axes, *map(sum, combinations(axes, 2))])


def slopes_of(values: Array, size: int) -> Array:
    """Of `[stencil, ...]` values, along each axis."""
    return (values[1 : size + 1] - values[size + 1 : 2 * size + 1]) / (2 * _STEP)


def _curvature(values: Array, size: int) -> Array:
    up, down, mixed = np.split(values[1:] - values[0], [size, 2 * size])
    hessian = np.diag(up + down)
    for (a, b), value in zip(combinations(range(size), 2), mixed, strict=True):
        hessian[a, b] = hessian[b, a] = value - up[a] - up[b]
    return hessian / _STEP**2


@frozen
class Peak:
    x: Array  # [1, axes], in the search's coordinates
    angles: Array
    units: Array  # the angles' slopes in x
    value: float
    hessian: Array
    around: Found  # on the stencil, whose first point is the peak


class _Search:
    def __init__(
        self, evidence: Evidence, angles: Angles, value: Callable[[Array, Found], Array]
    ) -> None:
        self._evidence, self._angles, self._value = evidence, angles, value
        self._seen: dict[bytes, Peak] = {}
        self._slopes: dict[bytes, Array] = {}

    def _probe(self, x: Array, problems: Array) -> tuple[Array, Array, Array]:
        size, key = x.shape[1], x.tobytes()
        if key not in self._seen:
            points = x + _stencil(size)
            self._evidence.start_from(self._angles(x))
            around = evaluated(self._evidence, self._angles(points), _NEARBY)
            values = self._value(points, around)
            hessian = _curvature(values, size)
            units = (self._angles(x + _STEP) - self._angles(x)) / _STEP
            self._seen[key] = Peak(x.copy(), self._angles(x), units[0], values[0], hessian, around)
            self._slopes[key] = slopes_of(values, size)
        found = self._seen[key]
        return np.array([found.value]), self._slopes[key][None], found.hessian[None]

    def descend(self, start: Array, tolerance: float, limit: int) -> newton.Minimum:
        return newton.minimise(self._probe, start, tolerance=tolerance, limit=limit, radius=0.75)

    def at(self, x: Array) -> Peak:
        self._probe(x, np.zeros(1))
        return self._seen[x.tobytes()]


def minus_twice_log_posterior(scores: Array, found: Found) -> Array:
    return found.deviance + found.restriction + (scores**2).sum(axis=1)


def posterior_peak(evidence: Evidence) -> Peak:
    """In scores. The prior keeps it off the boundaries, so it is the easier one to find."""
    search = _Search(evidence, evidence.space.angles, minus_twice_log_posterior)
    found = search.descend(evidence.space.start, 9e-4, limit=40)
    if not found.gap[0] < _NEAR_ENOUGH:
        raise runaway()
    return search.at(found.x)


def likelihood_peak(evidence: Evidence, near: Peak, is_restricted: bool) -> Peak | None:
    """In angles, scaled as the scores are `near` the posterior's peak. None if it has no peak."""
    units = near.units

    def value(x: Array, found: Found) -> Array:
        return found.deviance + found.restriction if is_restricted else found.deviance

    def search_from(x: Array) -> tuple[_Search, newton.Minimum]:
        search = _Search(evidence, lambda x: units * x, value)
        return search, search.descend(x, evidence.tolerance, evidence.patience)

    evidence.retilt(near.angles)
    search, found = search_from(near.angles / units)
    for _ in range(8):
        if found.gap[0] > _NEAR_ENOUGH / 50:
            return None
        moved = evidence.retilt(units * found.x) > _SAME
        x = _on_boundaries(evidence, units * found.x, value) / units
        if not moved and np.allclose(x, found.x, rtol=1e-12, atol=0):
            break
        search, found = search_from(x)
    if not found.converged[0]:
        return None
    peak = search.at(found.x)
    exact = _on_boundaries(evidence, peak.angles, value, within=1e-3 * units)
    return replace(peak, angles=exact)


def _on_boundaries(
    evidence: Evidence,
    angles: Array,
    value: Callable[[Array, Found], Array],
    within: Array | None = None,
) -> Array:
    """Puts each parameter that has all but reached a boundary on it, if that is no worse."""
    for index, axis in enumerate(evidence.space.axes.values()):
        reach = 0.02 * (axis.angle(np.zeros(1)).item() or 1) if within is None else within[index]
        for end in axis.ends:
            if 0 < abs(angles[0, index] - end) < reach:
                both = angles.repeat(2, axis=0)
                both[1, index] = end
                before, after = value(both, evaluated(evidence, both, 1e-6))
                angles = both[1:] if after < before + _SAME else angles
    return angles
