"""The Gaussian deviance with σ and β among its parameters, for profiles and likelihood ratios."""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import newton
from partialpool.fitting.joint import Joint
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Evaluation, Likelihood
from partialpool.fitting.values import Values


def linear_joint(profiled: Likelihood, start: Array) -> Joint:
    size, fixed = profiled.patterns.size, profiled.fixed_count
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

    def values(points: Array) -> Values:
        sigma = np.exp(points[:, size]) if model.is_tied else np.full(len(points), model.sigma)
        roots = [sigma[:, None, None] * root for root in model.patterns.roots(points, sigma)]
        scalars = model.residuals.scalars(points[:, :width]) if model.residuals else {}
        return Values(beta=points[:, width:], roots=roots, scalars={"sigma": sigma, **scalars})

    return Joint(objective, newton.Minimum(point, value, hessian, minimum.gap), values, model.cost)
