"""The maximum-likelihood deviance of any model, as a function of all its parameters, β last."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.engine import newton
from partialpool.models import search
from partialpool.models.count_fit import CountFit
from partialpool.models.fitted import Fitted
from partialpool.models.gaussian import GaussianFit
from partialpool.models.heavy import HeavyFit
from partialpool.models.likelihood import Evaluation, Likelihood


@dataclass(frozen=True)
class Joint:
    objective: newton.Objective
    minimum: newton.Minimum
    sigma: Callable[[Array], Array]  # at each of `[K, size]` points; 1 for counts
    cost: float

    def minimise(
        self, objective: newton.Objective, start: Array, guide: Callable[[Array, Array], Array]
    ) -> newton.Minimum:
        """Minimises a relative of the deviance.

        `guide` gives rough Hessians, for when exact ones cost much.
        """
        if start.size * start.shape[1] * self.cost < 3e6:
            return newton.minimise(newton.differenced(objective), start, tolerance=1e-7, radius=0.5)

        def probe(x: Array, problems: Array) -> tuple[Array, Array, Array]:
            return *objective(x, problems), guide(x, problems)

        return newton.minimise(probe, start, tolerance=1e-6, secant=True, radius=0.5)


def gaussian_likelihood(fitted: Fitted, what: str) -> Likelihood:
    assert isinstance(fitted, GaussianFit)
    if len(fitted.estimates.x) > fitted.design.parameters.size + fitted.likelihood.is_tied:
        fitted.require_sample(what)
    return fitted.likelihood


def joint_of(fitted: Fitted, what: str) -> Joint:
    estimates = fitted.estimates
    if not estimates.parameter_count - (
        fitted.design.spec.absorbs and len(fitted.design.factors[fitted.design.finest].n)
    ):
        raise PartialPoolError(f"{what} has nothing to work on: every parameter is known.")
    objective: newton.Objective
    if isinstance(fitted, CountFit):
        counts = fitted.likelihood(what)
        objective = counts.objective
        start = estimates.x[None]
        cost = float(counts.method.cost)
    elif isinstance(fitted, HeavyFit):
        objective = fitted.groups.objective
        start = estimates.x[None]
        cost = 30.0 * fitted.design.n_obs
    else:
        return _gaussian(replace(gaussian_likelihood(fitted, what), restricted=False), estimates.x)
    minimum = newton.minimise(newton.differenced(objective), start, tolerance=1e-7).best()
    return Joint(objective, minimum, lambda x: np.full(len(x), estimates.sigma or 1.0), cost)


def _gaussian(profiled: Likelihood, start: Array) -> Joint:
    size, fixed = profiled.parameters.size, profiled.fixed_count
    minimum, at = search.minimise(profiled, None if profiled.cost < 1e5 else start)
    model = replace(profiled, is_sigma_free=True)
    x = (
        np.insert(minimum.x, size, np.log(at.variance) / 2, axis=1)
        if profiled.is_profiled
        else minimum.x
    )
    width = x.shape[1]

    def evaluate(points: Array) -> Evaluation:
        at = model.evaluate(points[:, :width])
        at.solution.hold(points[:, width:])
        return at

    def one_chunk(points: Array) -> tuple[Array, Array]:
        at = evaluate(points)
        gradient = model.full_gradient(
            points[:, :width], at, lambda x: evaluate(np.hstack([x, points[:, width:]]))
        )
        along_beta = (
            -2 * np.matvec(at.solution.gram[:, :fixed], at.solution.contrast) / at.variance[:, None]
        )
        return model.deviance(at), np.hstack([gradient, along_beta])

    def objective(points: Array, problems: Array) -> tuple[Array, Array]:
        return newton.in_chunks(one_chunk, points, model.cost)

    point = np.hstack([x, at.solution.beta])
    value, _, hessian = newton.differenced(objective)(point, np.zeros(1, int))

    def sigma(points: Array) -> Array:
        return np.exp(points[:, size]) if model.is_tied else np.full(len(points), model.sigma)

    return Joint(objective, newton.Minimum(point, value, hessian, minimum.gap), sigma, model.cost)
