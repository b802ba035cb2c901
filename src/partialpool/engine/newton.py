"""Newton's method for a batch of small, independent minimisations.

Each step is taken along the Hessian's eigenvectors and clipped to a trust radius. Along negative
curvature it goes to the radius, which carries it off a saddle such as a variance stuck at zero.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen

# Both take `[K, d]` points, and the problem that each point belongs to.
Objective: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]  # value, gradient
Probe: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]  # and Hessian

DIFFERENCE = 2e-5
_SMALL_GAIN = 1e-6
_ACCEPTABLE_GAP = 1e-4  # in deviance; 0.01 standard errors


@frozen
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
        if len(self.x) == 1 and self.converged[0]:
            return self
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
    as_start: bool = False,
    slack: float = 0.0,
) -> Minimum:
    """With `secant`, the probe's Hessian is taken as a guide that the steps correct.

    With `as_start`, x is one step past the last point probed: the next search will check it.
    A step may lose `slack`, where the gradient is not exactly that of the value.
    """
    x, problems, slack = start.copy(), np.arange(len(start)), slack + _slack(tolerance)
    value, gradient, guide = map(np.array, probe(x, problems))
    correction = np.zeros(guide.shape)
    radii, dawdled = np.full((len(x), 1), radius), np.zeros(len(x))
    for iteration in range(limit + 1):
        step, gain, gap = _step(gradient, guide + correction if secant else guide, radii)
        active: Array | slice = slice(None)  # slices cost less, and small fits are all overhead
        if not gain.min() > max(1e3 * tolerance, _SMALL_GAIN):
            is_open = gain > tolerance
            dawdled += gain < _SMALL_GAIN  # rounding error can keep the last digits from settling
            if not secant:  # with a true Hessian a tiny step needs no check, and leaves its square
                is_last = is_open & (gain < 1e3 * tolerance) & (abs(step).max(axis=1) < 1e-3)
                x[is_last] += step[is_last]
                value[is_last] -= gain[is_last]
                gradient[is_last] = gap[is_last] = is_open[is_last] = 0
            active = problems[is_open & (dawdled < 8)]
        pending, step = step, step[active]
        if not len(step) or iteration == limit:
            x = x + pending if as_start else x
            break
        work.report(f"step {iteration + 1}")
        trial = probe(x[active] + step, problems[active])
        better = trial[0] <= value[active] + 1e-13 * abs(value[active]) + slack
        better &= np.isfinite(trial[2].sum(axis=(1, 2)))
        length = abs(step).max(axis=1, keepdims=True)
        if not better.all():
            failed, active = problems[active][~better], problems[active][better]
            radii[failed] = np.minimum(length[~better], radii[failed]) / 4
            step, length = step[better], length[better]
            trial = trial[0][better], trial[1][better], trial[2][better]
        radii[active] = np.minimum(np.maximum(radii[active], 2 * length), 2 * radius)
        if secant:
            # The gradient's change shows the curvature midway along the step.
            expected = (guide[active] + trial[2]) / 2 + correction[active]
            change = trial[1] - gradient[active]
            # A long step says little about the curvature where it ends.
            near = (gain[active] < 4)[:, None, None]
            correction[active] += near * _secant_update(expected, step, change)
        x[active] += step
        value[active], gradient[active], guide[active] = trial
    gap[~np.isfinite(value)] = np.inf
    return Minimum(x, value, guide, gap - 2 * tolerance)


def _slack(tolerance: float) -> float:
    """A loose tolerance means that values are noisy, so a step may seem to lose a little."""
    return 1e-11 if tolerance < 1e-3 else 25 * tolerance


def _step(gradient: Array, hessian: Array, radii: Array) -> tuple[Array, Array, Array]:
    """The step, the gain that it promises, and the gain that the gradient alone leaves."""
    if not math.isfinite(hessian.sum()):
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        hessian = np.nan_to_num(hessian)
    curvature, axes = np.linalg.eigh(hessian)
    slope = np.vecmat(gradient, axes)
    steep = np.abs(slope)
    reach = steep / np.maximum(np.abs(curvature), 1e-7)
    length = np.minimum(np.maximum(reach, 0.3 * (curvature < -1e-3)), radii)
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
    return (axes * variances[..., None, :]) @ axes.mT


def in_chunks(
    function: Callable[..., tuple[Array, ...]], x: Array, cost: float, *more: Array
) -> Any:
    """Calls a function of a batch on one piece of it at a time, and joins the results."""
    parts = chunks(len(x), cost)
    if len(parts) == 1:
        return function(x, *more)
    found = [function(x[part], *(other[part] for other in more)) for part in parts]
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def chunked(function: Callable[[Array], Array], cost: float) -> Callable[[Array], Array]:
    """The same, for a function with one result."""
    return lambda x: np.concatenate([function(x[part]) for part in chunks(len(x), cost)])


def chunks(count: int, cost: float) -> list[slice]:
    """Cuts a batch whose members each take `cost` numbers into pieces that stay in cache."""
    return work.stretches(count, max(1, int(150_000 // max(cost, 1))))
