"""Profile-likelihood intervals, all limits in one batch.

The minimum of deviance + w·(g − v)² lies on the profile of the parameter g, whatever v is, and the
pull of the penalty there is the profile's slope. So each limit takes Newton steps on the signed
root of the deviance, within a bracket. An SD is followed through its square, which is smooth at 0.
"""

from statistics import NormalDist

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.joint import Joint
from partialpool.fitting.values import Parameter

_STIFFNESS = 30.0
_NUDGE = 1e-6
_ENDLESS = 1e8  # times the first guess at a limit's distance


@frozen
class _Followed:
    """The parameters, each to the power in which it is followed."""

    design: Design
    joint: Joint

    def parameters(self, x: Array) -> list[Parameter]:
        return self.joint.values(x).named(self.design)

    def __call__(self, x: Array) -> Array:
        return np.column_stack([p.values**p.smooth_power for p in self.parameters(x)])

    def with_slopes(self, x: Array, which: Array) -> tuple[Array, Array]:
        count, size = x.shape
        nudged = x[:, None] + _NUDGE * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        values = self(nudged.reshape(-1, size)).reshape(count, 2 * size + 1, -1)
        here, up, down = np.split(values[np.arange(count), :, which], [1, 1 + size], axis=1)
        return here[:, 0], (up - down) / (2 * _NUDGE)

    def held_near(
        self, x: Array, which: Array, target: Array, weight: Array
    ) -> tuple[Array, Array, Array]:
        """Points on the profiles, the values there, and the roots of the rises in deviance."""
        joint = self.joint

        def objective(points: Array, problems: Array) -> tuple[Array, Array]:
            value, gradient = joint.objective(points, 0 * problems)
            here, slope = self.with_slopes(points, which[problems])
            pull = weight[problems] * (here - target[problems])
            return value + pull**2 / weight[problems], gradient + 2 * pull[:, None] * slope

        def guide(points: Array, problems: Array) -> Array:
            slope = self.with_slopes(points, which[problems])[1]
            stiff = 2 * weight[problems, None, None] * slope[:, :, None] * slope[:, None]
            return joint.minimum.hessian + stiff

        found = joint.minimise(objective, x, guide)
        here = self.with_slopes(found.x, which)[0]
        rise = found.value - weight * (here - target) ** 2 - joint.minimum.value
        return found.x, here, np.sqrt(rise.clip(1e-12))


def profile(fitted: Fitted, level: float) -> Table:
    followed = _Followed(fitted.design, fitted.joint("confint()"))
    parameters = followed.parameters(followed.joint.minimum.x)
    bounds = np.array([p.bounds for p in parameters])
    limits = _limits(followed, bounds, NormalDist().inv_cdf((1 + level) / 2))
    found = {
        p.name: np.sort(pair ** (1 / p.smooth_power))
        for p, pair in zip(parameters, limits, strict=True)
    }
    rows = [
        (p.name, *(found[p.name] if all(found[sd][0] for sd in p.needs) else (-1, 1)))
        for p in parameters
    ]
    return Table.of_rows({"parameter": str, "lower": float, "upper": float}, rows)


def _first_guesses(
    followed: _Followed, which: Array, side: Array, wanted: float
) -> tuple[Array, Array]:
    """Where the quadratic approximation puts each limit, and its distance from the estimate."""
    centre = followed.joint.minimum.x
    hessian = followed.joint.minimum.hessian[0]
    curvature, axes = np.linalg.eigh(hessian)
    steps = (axes * np.sqrt(2 / np.maximum(curvature, 8))).T
    up, down = ((followed(centre + s) - followed(centre)).T[which] for s in (steps, -steps))
    moves, bends = (up - down) / 2, np.maximum(up, down).clip(0)
    is_flat = np.linalg.norm(moves, axis=1) < 0.1 * np.linalg.norm(bends, axis=1)  # an SD at zero
    moves = np.where(is_flat[:, None], bends, moves)
    errors = np.maximum(np.linalg.norm(moves, axis=1), 1e-100)
    return centre + (0.8 * wanted * side / errors)[:, None] * moves @ steps, wanted * errors


def _limits(followed: _Followed, bounds: Array, wanted: float) -> Array:
    """Each limit is sought as a distance from the estimate, along its own side."""
    which = np.arange(len(bounds)).repeat(2)
    side = np.tile([-1.0, 1.0], len(bounds))
    best = followed(followed.joint.minimum.x)[0, which]
    x, guess = _first_guesses(followed, which, side, wanted)
    room = np.maximum(side * (bounds.ravel() - best), 0)
    aim, pull = np.minimum(guess, 0.7 * room), 2 * wanted**2 / guess
    inside = np.zeros(len(which))
    outside = np.full(len(which), np.inf)
    distances = room.copy()
    active = np.flatnonzero(room > 1e-5 * guess)
    for _ in range(60):
        if not len(active):
            return np.where(distances == room, bounds.ravel(), best + side * distances).reshape(
                -1, 2
            )
        work.report(f"{len(which) - len(active)} of {len(which)} limits")
        a = active
        weight = _STIFFNESS / np.minimum(aim, np.maximum(room - aim, 0.03 * room))[a] ** 2
        target = aim[a] + pull[a] / (2 * weight)
        x[a], here, reached = followed.held_near(x[a], which[a], best[a] + side[a] * target, weight)
        here, is_inside = side[a] * (here - best[a]), reached < wanted
        inside[a] = np.where(is_inside, np.maximum(inside[a], here), inside[a])
        outside[a] = np.where(is_inside, outside[a], np.minimum(outside[a], here))
        slope = np.maximum(2 * weight * (target - here), 1e-300)
        step = (here + 2 * reached * (wanted - reached) / slope).clip(
            max=5 * np.maximum(here, aim[a])
        )
        is_met = (abs(reached - wanted) < 5e-3) | (outside[a] - inside[a] < 1e-4 * here)
        is_open = is_inside & ((here > (1 - 1e-4) * room[a]) | (here > _ENDLESS * guess[a]))
        distances[a] = np.where(
            is_open, room[a], step.clip(inside[a], np.minimum(outside, room)[a])
        )
        is_usable = (step > inside[a]) & (step < outside[a])
        aim[a] = np.minimum(
            np.where(is_usable, step, np.minimum((inside + outside)[a] / 2, 2 * aim[a])), room[a]
        )
        pull[a] = slope * np.minimum(wanted / reached, 2)
        active = a[~(is_met | is_open)]
    raise PartialPoolError('The profile did not settle. Use confint(method="bootstrap").')
