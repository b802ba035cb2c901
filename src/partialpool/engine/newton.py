"""Newton's method for a batch of small, independent minimisations.

Each step is taken along the Hessian's eigenvectors and clipped to a trust radius. Along negative
curvature it goes to the radius, which carries it off a saddle such as a variance stuck at zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError

# Both take `[K, d]` points, and the problem that each point belongs to.
Objective: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]  # value, gradient
Probe: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]  # and Hessian

DIFFERENCE = 2e-5
_ACCEPTABLE_GAP = 1e-4  # in deviance; 0.01 standard errors


@dataclass(frozen=True, eq=False)
class Minimum:
    x: Array  # [K, d]
    value: Array
    hessian: Array
    gap: Array  # what a further step promises to gain, beyond the tolerance

    @property
    def converged(self) -> Array:
        return self.gap < _ACCEPTABLE_GAP

    def joined(self, other: "Minimum") -> "Minimum":
        return Minimum(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def best(self) -> "Minimum":
        """The lowest of several starts on one problem. It must have converged."""
        values = np.fmin(self.value, np.inf)
        # A search that stalled in rounding error may end a hair below one that converged.
        lowest = np.where(self.converged & (values < values.min() + 1e-3), values, np.inf)
        tied = np.flatnonzero(lowest < lowest.min() + 1e-7)[:1]
        if not len(tied):
            raise PartialPoolError(
                "The fit did not converge: the data cannot tell some of the model's parameters "
                "apart, or one grows without limit. Try fewer random terms, or uncorrelated ones "
                "with `||`."
            )
        return Minimum(self.x[tied], self.value[tied], self.hessian[tied], self.gap[tied])


def differenced(objective: Objective, step: float = DIFFERENCE) -> Probe:
    """Adds the Hessian by forward differences of the gradient, in one batch."""

    def probe(x: Array, problems: Array) -> tuple[Array, Array, Array]:
        count, size = x.shape
        points = x[:, None] + step * np.eye(size + 1, size, -1)
        value, gradient = objective(
            points.reshape(count * (size + 1), size), problems.repeat(size + 1)
        )
        gradient = gradient.reshape(count, size + 1, size)
        change = gradient[:, 1:] - gradient[:, :1]
        return value[:: size + 1], gradient[:, 0], (change + change.mT) / (2 * step)

    return probe


def minimise(
    probe: Probe,
    start: Array,
    *,
    tolerance: float = 1e-10,
    secant: bool = False,
    limit: int = 150,
    radius: float = 1.5,
) -> Minimum:
    """With `secant`, the probe's Hessian is taken as a guide that the steps correct."""
    x = start.copy()
    value, gradient, guide = (np.array(part) for part in probe(x, np.arange(len(x))))
    correction = np.zeros_like(guide)
    radii, dawdled = np.full((len(x), 1), radius), np.zeros(len(x))
    for iteration in range(limit + 1):
        step, gain, gap = _step(gradient, guide + correction if secant else guide, radii)
        dawdled += gain < 1e-6  # rounding error can keep the last digits from settling
        # With a true Hessian so small a step needs no check, and leaves about its square.
        is_last = (gain < 1e3 * tolerance) & (gain > tolerance) & (gain < 1e-6) & (not secant)
        if is_last.any():
            is_last &= abs(step).max(axis=1) < 1e-3
            x[is_last] += step[is_last]
            value[is_last] -= gain[is_last]
            gradient[is_last] = gain[is_last] = gap[is_last] = 0
        active = np.flatnonzero((gain > tolerance) & (dawdled < 8))
        if not len(active) or iteration == limit:
            break
        work.report(f"step {iteration + 1}")
        step = step[active]
        trial = probe(x[active] + step, active)
        better = trial[0] <= value[active] + _slack(tolerance) + 1e-13 * np.abs(value[active])
        better &= np.isfinite(trial[2]).all(axis=(1, 2))
        length = np.abs(step).max(axis=1, keepdims=True)
        grown = np.minimum(np.maximum(radii[active], 2 * length), 2 * radius)
        radii[active] = np.where(better[:, None], grown, np.minimum(length, radii[active]) / 4)
        moved = active[better]
        if secant:
            expected = trial[2][better] + correction[moved]
            change = trial[1][better] - gradient[moved]
            # A long step says little about the curvature where it ends.
            near = (gain[moved] < 4)[:, None, None]
            correction[moved] += near * _secant_update(expected, step[better], change)
        x[moved] += step[better]
        value[moved], gradient[moved], guide[moved] = (part[better] for part in trial)
    return Minimum(x, value, guide, np.where(np.isfinite(value), gap - 2 * tolerance, np.inf))


def _slack(tolerance: float) -> float:
    """A loose tolerance means that values are noisy, so a step may seem to lose a little."""
    return 1e-11 if tolerance < 1e-3 else 25 * tolerance


def _step(gradient: Array, hessian: Array, radii: Array) -> tuple[Array, Array, Array]:
    """The step, the gain that it promises, and the gain that the gradient alone leaves."""
    if not np.isfinite(hessian).all():
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        hessian = np.nan_to_num(hessian)
    curvature, axes = np.linalg.eigh(hessian)
    slope = np.vecmat(gradient, axes)
    steep = np.abs(slope)
    reach = steep / np.maximum(np.abs(curvature), 1e-7)
    length = np.minimum(np.where(curvature < -1e-3, np.maximum(reach, 0.3), reach), radii)
    gain = np.vecdot(length, steep - curvature * length / 2)
    gap = np.vecdot(steep, np.minimum(reach, 1)) / 2
    return np.matvec(axes, np.copysign(length, -slope)), gain, gap


def _secant_update(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update, or none where either curvature along the step is not positive."""
    expected = np.matvec(hessian, step)
    seen, assumed = np.vecdot(change, step), np.vecdot(expected, step)
    usable = (seen > 0) & (assumed > 0)
    gained = change / np.sqrt(np.where(usable, seen, np.inf))[:, None]
    lost = expected / np.sqrt(np.where(usable, assumed, np.inf))[:, None]
    return gained[:, :, None] * gained[:, None] - lost[:, :, None] * lost[:, None]


def covariance_of(hessian: Array, flattest: float = 1e-6) -> Array:
    """Twice the inverse of a deviance's Hessian, leaving out directions in which it is flat."""
    curvature, axes = np.linalg.eigh(hessian)
    variances = 2 / np.where(curvature > flattest, curvature, np.inf)
    return (axes * variances) @ axes.T


def in_chunks(
    function: Callable[..., tuple[Array, ...]], x: Array, cost: float, *more: Array
) -> Any:
    """Calls a function of a batch on one piece of it at a time, and joins the results."""
    parts = chunks(len(x), cost)
    if len(parts) == 1:
        return function(x, *more)
    found = [function(x[part], *(other[part] for other in more)) for part in parts]
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def chunks(count: int, cost: float) -> list[slice]:
    """Cuts a batch whose members each take `cost` numbers into pieces that stay in cache."""
    size = max(1, int(150_000 // max(cost, 1)))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
