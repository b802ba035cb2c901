"""Profile-likelihood intervals, all limits in one batch.

The minimum of deviance + w·(g − v)² lies on the profile of the parameter g, whatever v is. So each
limit moves its v until the deviance there is the χ² quantile above the best. An SD is followed
through its square, which is smooth at zero.
"""

from statistics import NormalDist

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.data.table import Table
from partialpool.inference.joint import Joint, joint_of
from partialpool.inference.parameters import Parameter, named_parameters
from partialpool.models.count_fit import CountFit
from partialpool.models.fitted import Fitted
from partialpool.models.repairs import RepairedFit

_STIFFNESS = 20.0


def _parameters(fitted: Fitted, joint: Joint, x: Array) -> list[Parameter]:
    design, estimates, sigma = fitted.design, fitted.estimates, joint.sigma(x)
    end, others = x.shape[1] - len(estimates.beta), {}
    if estimates.sigma and design.spec.sigma is None:
        others["sigma"] = design.scale * sigma * estimates.sigma / np.sqrt(fitted.point.variance[0])
    if isinstance(fitted, RepairedFit) and fitted.whitening and (series := fitted.whitening.series):
        others["rho"] = series.per_unit_time(x[:, end - 1])
    if isinstance(fitted, CountFit) and fitted.cells and fitted.cells.has_dispersion:
        others["dispersion"] = np.ravel(fitted.cells.family(x).theta)  # type: ignore[attr-defined]
    roots = [sigma[:, None, None] * root for root in design.parameters.roots(x, sigma)]
    return named_parameters(design, roots, x[:, end:], others)


def profile(fitted: Fitted, level: float) -> Table:
    joint, wanted = joint_of(fitted, "confint()"), NormalDist().inv_cdf((1 + level) / 2)
    centre, hessian = joint.minimum.x[0], joint.minimum.hessian[0]
    parameters = _parameters(fitted, joint, centre[None])
    powers = np.array(
        [
            2.0 if p.name.startswith("sd:") else -1.0 if p.name == "dispersion" else 1.0
            for p in parameters
        ]
    )
    which, side = np.arange(len(parameters)).repeat(2), np.tile([-1.0, 1.0], len(parameters))

    def followed(x: Array) -> Array:
        return np.column_stack([p.values for p in _parameters(fitted, joint, x)]) ** powers

    # Start where the quadratic approximation puts each limit.
    best = followed(centre[None])[0, which]
    curvature, axes = np.linalg.eigh(hessian)
    steps = (axes * np.sqrt(2 / np.maximum(curvature, 8))).T
    moves = (followed(centre + steps) - followed(centre - steps)).T[which] / 2
    leans = np.maximum(followed(centre + steps), followed(centre - steps)).T[which] - best[:, None]
    moves = np.where(
        (np.linalg.norm(moves, axis=1) < 0.1 * np.linalg.norm(leans, axis=1))[:, None],
        leans.clip(0),
        moves,
    )
    distance = np.maximum(wanted * np.linalg.norm(moves, axis=1), 1e-300)
    x = centre + (side * wanted**2 / distance)[:, None] * moves @ steps * 0.8
    ends = np.array([[p.lowest, p.highest] for p in parameters])
    ends[powers < 0] = 1e-6, np.inf
    bounds, limits = ends.ravel(), np.full(len(which), np.nan)
    active, last = np.arange(len(which)), np.full((2, len(which)), np.nan)

    for rounds in range(40):
        work.report(f"{len(which) - len(active)} of {len(which)} limits")
        target, weight = (best + side * distance)[active], _STIFFNESS / distance[active] ** 2

        def miss(
            points: Array, problems: Array, target: Array = target, active: Array = active
        ) -> tuple[Array, Array]:
            nudged = points[:, None] + 1e-6 * np.vstack(
                [0 * centre, np.eye(len(centre)), -np.eye(len(centre))]
            )
            values = followed(nudged.reshape(-1, len(centre))).reshape(*nudged.shape[:2], -1)
            here, up, down = np.split(
                values[np.arange(len(points)), :, which[active[problems]]],
                [1, 1 + len(centre)],
                axis=1,
            )
            return here[:, 0] - target[problems], (up - down) / 2e-6

        def objective(
            points: Array, problems: Array, weight: Array = weight
        ) -> tuple[Array, Array]:
            (value, gradient), (gap, slope) = (
                joint.objective(points, 0 * problems),
                miss(points, problems),
            )
            return value + weight[problems] * gap**2, gradient + (2 * weight[problems] * gap)[
                :, None
            ] * slope

        def guide(points: Array, problems: Array, weight: Array = weight) -> Array:
            slope = miss(points, problems)[1]
            return np.asarray(
                hessian + 2 * weight[problems, None, None] * slope[:, :, None] * slope[:, None]
            )

        found = joint.minimise(objective, x[active], guide)
        x[active], gap = found.x, miss(found.x, np.arange(len(active)))[0]
        reached, here = (
            np.sqrt((found.value - weight * gap**2 - joint.minimum.value).clip(1e-12)),
            target + gap,
        )
        is_met = abs(reached - wanted) < 2e-3
        is_at_bound = (reached < wanted) & (
            abs(here - bounds[active])
            < 1e-5 * abs(best - bounds)[active] + 1e-12 * distance[active]
        )
        is_at_bound |= (reached < wanted) & ((rounds > 20) | (best == bounds)[active])
        limits[active] = np.where(
            is_at_bound, bounds[active], best[active] + (here - best[active]) * wanted / reached
        )
        # The next distance is a secant step in the logs of distance and of signed root deviance.
        now = np.log([distance[active], reached])
        slope = np.nan_to_num(
            (now[1] - last[1, active]) / (now[0] - last[0, active]), nan=1.0
        ).clip(0.1, 10)
        last[:, active] = now
        distance[active] *= np.exp(((np.log(wanted) - now[1]) / slope).clip(-1.5, 1.5))
        active = active[~(is_met | is_at_bound)]
        if not len(active):
            break
    limits = limits.clip(ends[:, 0].repeat(2), ends[:, 1].repeat(2))
    limits = np.sort(
        np.where((limits == 1e-6) & (powers[which] < 0), 0, limits).reshape(-1, 2)
        ** (1 / powers[:, None])
    )
    lowest = {p.name: low for p, (low, _) in zip(parameters, limits, strict=True)}
    rows = [
        (p.name, *(pair if all(lowest[sd] for sd in p.needs) else (-1, 1)))
        for p, pair in zip(parameters, limits, strict=True)
    ]
    return Table.of_rows({"parameter": str, "lower": float, "upper": float}, rows)
