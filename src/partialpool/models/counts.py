"""Fitting a count model, by Laplace's method or by quadrature."""

from dataclasses import dataclass, field, replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design
from partialpool.engine import newton
from partialpool.engine.grouping import is_ones
from partialpool.engine.solution import Solution
from partialpool.models.cells import Cells, plain_regression, require_events
from partialpool.models.laplace import Laplace
from partialpool.models.prior import require_spare_groups
from partialpool.models.quadrature import Quadrature
from partialpool.models.search import settled
from partialpool.models.starts import moment_start

_DIFFERENCED_UP_TO = 25_000  # numbers in one Hessian by differences
_STEP = 1e-4


@dataclass
class CountLikelihood:
    method: Laplace | Quadrature
    _guide: tuple[Array, Array] | None = field(default=None, repr=False)

    @property
    def cells(self) -> Cells:
        return self.method.cells

    def objective(self, x: Array, problems: Array | None = None) -> tuple[Array, Array]:
        """The deviance and its gradient."""
        values, gradients = newton.in_chunks(self._evaluate, x, 4 * self.method.cost)
        return -2 * values, -2 * gradients

    def _evaluate(self, x: Array) -> tuple[Array, Array]:
        value, *gradients = self.method.evaluate(x)
        if self.cells.has_dispersion:
            step = _STEP * np.eye(x.shape[1])[self.method.parameters.size]
            above, below = (self.method.evaluate(x + s)[0] for s in (step, -step))
            gradients.insert(1, ((above - below) / (2 * _STEP))[:, None])
        return value, np.hstack(gradients)

    def working(self, x: Array, eta: Array, tilt: Array | None = None) -> Solution:
        products = self.cells.working(self.cells.family(x), eta)
        return Solution(products, self.method.parameters.roots(x), tilt)

    def guided(self, x: Array, problems: Array) -> tuple[Array, Array, Array]:
        """The Hessian is the working model's information, renewed after long steps."""
        value, gradient = self.objective(x)
        if self._guide is None or abs(x - self._guide[0]).max() > 0.15:
            parameters, fixed = self.method.parameters, len(self.cells.fixed)
            solution = self.working(x, self.method.last_predictor(x))
            size = parameters.size
            hessian = np.eye(x.shape[1]) * len(self.cells.y)  # a rough figure for a dispersion
            directions = parameters.directions(x, parameters.roots(x))
            hessian[:size, :size] = solution.average_information(directions, restricted=False)
            hessian[len(hessian) - fixed :, len(hessian) - fixed :] = 2 * solution.gram[0, :-1, :-1]
            self._guide = x.copy(), hessian[None]
        return value, gradient, self._guide[1]

    def approach(self, x: Array, tolerance: float) -> Array:
        """Cheap steps toward the optimum, where exact ones would cost more."""
        if not x.size or (x.size + 1) * self.method.cost < _DIFFERENCED_UP_TO:
            return x
        # An error that all the modes share adds up in the gradient, and stalls the last steps.
        self.method.tolerance = 1e-7 if self.cells.has_dispersion else min(1e-3, tolerance / 3)
        found = newton.minimise(
            self.guided, x, tolerance=tolerance, secant=True, limit=40, radius=0.7, as_start=True
        )
        self.method.tolerance = 1e-7
        return found.x

    def minimise(self, x: Array) -> newton.Minimum:
        if not x.size:
            return newton.Minimum(x, self.objective(x)[0], np.zeros((1, 0, 0)), np.zeros(1))
        floor = self.cells.rowmap.layout.tolerance
        near = self.approach(x, max(floor, 1e-4))
        tolerance = 1e-9 if near is x else max(floor, 2e-5)
        found = newton.minimise(
            newton.differenced(self.objective), near, tolerance=tolerance, radius=0.7
        )
        return settled(found.best(), self.method.parameters, tolerance)


def count_optimum(
    design: Design, cells: Cells, start: Array | None = None, points: int | None = None
) -> tuple[CountLikelihood, newton.Minimum]:
    """`start` and `points` come from an earlier fit to similar data."""
    points = points or design.spec.quadrature
    if points is not None and points > 1:
        design.require_scalar(f"quadrature={points}")
    x = _start(design, cells) if start is None else start[None]
    if not design.is_scalar:
        likelihood = CountLikelihood(Laplace(cells, design.parameters))
        return likelihood, likelihood.minimise(x)
    method = Quadrature(cells, design.parameters, points or 1)
    likelihood = CountLikelihood(method)
    if points:
        return likelihood, likelihood.minimise(x)
    x = likelihood.approach(x, 1.0)
    while True:
        method.points, before = method.points_needed(x), x
        found = likelihood.minimise(x)
        x, size = found.x, design.parameters.size
        if (x - before)[0, :size].max(initial=0) < 0.05 or method.points_needed(x) == method.points:
            return likelihood, replace(found, x=x)


def _start(design: Design, cells: Cells) -> Array:
    require_events(design, cells)
    parameters, beta = design.parameters, plain_regression(design, cells)
    x = np.concatenate([np.zeros(parameters.size), [0.5] * cells.has_dispersion, beta])[None]
    eta = cells.base(x)
    # The working response's residual is wanted, so β is moved into the offset.
    products = replace(cells, offset=eta[0]).working(cells.family(x), eta)
    require_spare_groups(design, products)
    sds = np.sinh(moment_start(products, parameters, design.n_obs, 1.0)[0])
    # The linearised moment grows like exp(τ²) − 1 under a log link, and saturates under the others.
    sds = np.sqrt(np.log1p(sds**2)) if cells.link == "log" else sds.clip(max=2)
    are_intercepts = len(beta) > 0 and all(map(is_ones, cells.terms))
    if cells.link == "logit" and are_intercepts:
        # Averaging over intercepts flattens the curve that the plain regression saw.
        flattening = np.sqrt(1 + 0.346 * (sds**2).sum())
        x, sds = x * flattening, sds * flattening
    x[:, : parameters.size] = np.arcsinh(sds)
    if cells.link == "log" and are_intercepts:
        # Intercepts raise the mean count by exp(τ²/2), which the plain regression took for β.
        first = cells.fixed[0]
        x[:, -len(beta)] -= (sds**2).sum() / 2 * first.sum() / (first @ first)
    return x
