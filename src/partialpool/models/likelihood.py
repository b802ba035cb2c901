"""The Gaussian deviance, and its minimum.

    y = Xβ + Zb + e,   b ~ N(0, σ²Ψ),   e ~ N(0, σ²W⁻¹)
    deviance = log|H| − log|W| + ν log(2πσ²) + rss / σ²   (+ log|XᵀV⁻¹X| for REML)

with ν = n for ML and n − p for REML. σ² = rss / ν unless it is known, or is a parameter because
some τ is known. The parameters are those of Ψ, then any log σ, then those of the residuals.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import newton
from partialpool.engine.parameters import Parameters
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution
from partialpool.models.starts import far_origin_starts, moment_start, scattered_starts

_DIFFERENCED_UP_TO = 60_000  # numbers in one Hessian by differences
_FEW_GROUPS, _MANY_GROUPS = 15, 200  # in the smallest factor
_LARGE = 3.5  # a parameter for which τ is 16 times σ
_UNEVEN = 40  # the largest group's information over the median's
_STEP = 1e-4
_ROUNDING = 3e-3  # the gain that rounding error can feign at very large SDs
_COARSE = 1e-3  # a difference that stays clear of the rounding error of very large SDs


class Residuals(Protocol):
    """Cross-products that depend on parameters."""

    @property
    def start(self) -> Array: ...

    def log_prior(self, x: Array) -> Array | float: ...

    def products(self, x: Array) -> tuple[Products, Array]:
        """For `[K, size]` parameters: the cross-products, and the change in log|W|."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    solution: Solution
    roots: list[Array]
    variance: Array  # σ²
    log_weight: Array | float
    df: Array | float  # ν


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A batch of products is a batch of separate problems."""

    products: Products
    parameters: Parameters
    count: float
    log_weight: float
    restricted: bool
    sigma: float | None
    residuals: Residuals | None = field(default=None, metadata={"saved": False})
    left_out: Array | None = None  # rows that each problem lacks
    is_sigma_free: bool = False  # a parameter even where it could be profiled

    @cached_property
    def is_tied(self) -> bool:
        return self.sigma is None and (self.parameters.has_known or self.is_sigma_free)

    @property
    def is_profiled(self) -> bool:
        return self.sigma is None and not self.is_tied

    @property
    def fixed_count(self) -> int:
        return int(self.products.within.shape[1] - 1)

    @property
    def df(self) -> float:
        return self.count - self.restricted * self.fixed_count

    @property
    def cost(self) -> float:
        return self.products.cost + (self.count * (self.fixed_count + 4) if self.residuals else 0)

    def evaluate(self, x: Array, problems: Array | None = None) -> Evaluation:
        size, log_weight = self.parameters.size, self.log_weight
        products = self.products if problems is None else self.products.select(problems)
        if self.residuals:
            products, change = self.residuals.products(x[:, size + self.is_tied :])
            log_weight = log_weight + change  # type: ignore[assignment]
        sigma = np.exp(x[:, size]) if self.is_tied else self.sigma or 1.0
        roots = self.parameters.roots(x, sigma)
        solution = Solution(products, roots)
        df = self.df if self.left_out is None else self.df - self.left_out[problems]
        variance = solution.rss / df if self.is_profiled else np.full(len(x), sigma**2)
        return Evaluation(solution, roots, variance, log_weight, df)

    def deviance(self, at: Evaluation) -> Array:
        solution = at.solution
        spread = at.df * np.log(2 * np.pi * at.variance) + solution.rss / at.variance
        return solution.logdet(self.restricted) - at.log_weight + spread

    def values(self, x: Array, problems: Array | None = None) -> Array:
        problems = np.zeros(len(x), int) if problems is None else problems
        parts = newton.chunks(len(x), self.cost)
        return np.concatenate([self.deviance(self.evaluate(x[k], problems[k])) for k in parts])

    def gradient(self, x: Array, at: Evaluation, slopes: list[Array]) -> Array:
        """From the gradients in each Ψ. The residuals' parameters are left out."""
        gradient = self.parameters.chained(x, at.roots, slopes)
        if not self.is_tied:
            return gradient
        along_sigma = 2 * at.df - 2 * at.solution.rss / at.variance
        for shape, root, slope in zip(self.parameters.shapes, at.roots, slopes, strict=True):
            if shape.known_sd:
                along_sigma = along_sigma - 2 * (slope * root**2)[:, 0, 0]
        return np.column_stack([gradient, along_sigma])

    def full_gradient(
        self, x: Array, at: Evaluation, evaluate: Callable[[Array], Evaluation]
    ) -> Array:
        """With the residuals' parameters too, by central differences."""
        gradient = self.gradient(x, at, at.solution.gradient(1 / at.variance, self.restricted))
        for index in range(gradient.shape[1], x.shape[1]):
            step = _STEP * np.eye(x.shape[1])[index]
            above, below = (self.deviance(evaluate(x + s)) for s in (step, -step))
            gradient = np.column_stack([gradient, (above - below) / (2 * _STEP)])
        return gradient

    def objective(self, x: Array, problems: Array) -> tuple[Array, Array]:
        def one_chunk(x: Array, problems: Array) -> tuple[Array, Array]:
            at = self.evaluate(x, problems)
            return self.deviance(at), self.full_gradient(x, at, self.evaluate)

        return newton.in_chunks(one_chunk, x, self.products.cost, problems)

    def minimise_each(self, near: Array | None = None) -> tuple[newton.Minimum, Evaluation]:
        """Every problem of a batch at once. They resemble one whose optimum is `near`."""
        problems, size = np.arange(len(self.products.within)), self.parameters.size
        if self.cost > _DIFFERENCED_UP_TO and len(problems) == 1:
            left_out = 0 if self.left_out is None else self.left_out[0]
            return replace(self, count=self.count - left_out, left_out=None).minimise()
        start, sigma = moment_start(self.products, self.parameters, self.count, self.sigma)
        if near is not None and abs(near[:size][self.parameters.on_diagonal]).min(initial=1) > 0.05:
            start[:] = near[:size]
        start = np.column_stack([start, np.log(sigma)]) if self.is_tied else start
        found = newton.Minimum(start, 0.0 * problems, np.zeros((len(start), 0, 0)), 0.0 * problems)
        if start.size:
            found = newton.minimise(newton.differenced(self.objective), start, tolerance=1e-8)
            found = settled(found, self.parameters, 1e-8)
        return found, self.evaluate(found.x, problems)

    def minimise(self, start: Array | None = None) -> tuple[newton.Minimum, Evaluation]:
        """The best optimum of one problem, and the model evaluated there."""
        starts, guide = self._starts() if start is None else start[None], _Guide(self)
        if not starts.size:
            at = self.evaluate(starts)
            return newton.Minimum(starts, self.deviance(at), np.zeros((1, 0, 0)), np.zeros(1)), at
        found, tolerance = self._descend(starts, guide)
        if start is None and (others := self._restarts(starts, found)).size:
            found = found.joined(self._descend(others, guide)[0])
        lowest = found.x[[np.fmin(found.value, np.inf).argmin()]]
        if self.parameters.size > 1 and abs(lowest[0, : self.parameters.size]).max() > _LARGE:
            found = self._rebased(lowest)
        best = settled(found.best(), self.parameters, tolerance)
        return best, guide.evaluate(best.x)

    def _descend(
        self, starts: Array, guide: "_Guide", step: float = newton.DIFFERENCE
    ) -> tuple[newton.Minimum, float]:
        size, layout = starts.shape[1], self.products.layout
        exact = newton.differenced(lambda x, problems: self.objective(x, 0 * problems), step)
        if size != self.parameters.size or (size + 1) * self.cost < _DIFFERENCED_UP_TO:
            return newton.minimise(exact, starts, tolerance=1e-9), 1e-9
        tolerance = layout.tolerance
        found = newton.minimise(guide.probe, starts, tolerance=tolerance, secant=True, limit=40)
        # With few groups, average information is too rough for degrees of freedom.
        if (min(layout.sizes) < _MANY_GROUPS and tolerance < 1e-6) or not found.converged.any():
            found = newton.minimise(
                exact, found.x[[np.nanargmin(found.value)]], tolerance=tolerance
            )
        return found, tolerance

    def _rebased(self, x: Array) -> newton.Minimum:
        """Large, nearly dependent terms make a narrow curved valley. In their own basis it is round."""
        old, size = self.parameters, self.parameters.size
        frames = [np.linalg.cholesky(t[0] @ t[0].T + np.eye(t.shape[1])) for t in old.triangles(x)]
        frames = [
            np.eye(1) if s.known_sd is not None else f
            for s, f in zip(old.shapes, frames, strict=True)
        ]
        new = Parameters(
            tuple(replace(s, basis=s.basis @ f) for s, f in zip(old.shapes, frames, strict=True))
        )

        def carried(x: Array, matrices: list[Array]) -> Array:
            triangles = [m @ t for m, t in zip(matrices, old.triangles(x), strict=True)]
            return np.hstack([old.of_triangles(triangles), x[:, size:]])

        inverses, model = list(map(np.linalg.inv, frames)), replace(self, parameters=new)
        found = model._descend(carried(x, inverses), _Guide(model), _COARSE)[0]
        x, steps = carried(found.x, frames), 1e-7 * np.eye(x.size)
        slopes = (carried(x + steps, inverses) - carried(x - steps, inverses)) / 2e-7
        return replace(
            found, x=x, hessian=slopes @ found.hessian @ slopes.T, gap=found.gap - _ROUNDING
        )

    def _starts(self) -> Array:
        start, sigma = moment_start(self.products, self.parameters, self.count, self.sigma)
        extra = [np.log(sigma)] if self.is_tied else []
        extra += [self.residuals.start[None]] if self.residuals else []
        start = np.column_stack([start, *extra]) if extra else start
        return self._scanned(start) if start.size == self.parameters.size == 1 else start

    def _restarts(self, starts: Array, found: newton.Minimum) -> Array:
        """More starts, where the likelihood may have a second peak. One SD's was already scanned."""
        parameters, size, fewest = (
            self.parameters,
            self.parameters.size,
            min(self.products.layout.sizes),
        )
        if starts.shape[1] < 2 or not size:
            return starts[:0]
        others = far_origin_starts(starts[:, :size], parameters)
        sds = abs(found.x[0, :size][parameters.on_diagonal])
        information = self.products.chain[0, 0, 0]
        is_doubtful = (
            fewest < _FEW_GROUPS
            or self.count < 4 * len(information) * self.products.own.shape[1]
            or not found.converged.all()
            or sds.max() > _LARGE
            or (sds.min() < 1e-3 and size > 3)
            or information.max()
            > _UNEVEN * np.partition(information, len(information) // 2)[len(information) // 2]
        )
        count = min(12, int(4 * _DIFFERENCED_UP_TO / (self.cost * (size + 1))))
        if is_doubtful and fewest < _MANY_GROUPS and count > 1:
            others = np.vstack([others, scattered_starts(starts[:, :size], parameters, count)])
        return np.hstack([others, np.repeat(found.x[:, size:], len(others), axis=0)])

    def _scanned(self, start: Array) -> Array:
        """For one SD: the bottom of each valley on a grid that spans the groups' precisions."""
        information = self.products.chain[0, 0, 0]
        top = np.arcsinh(
            max(3 * np.sinh(start[0, 0]), 3 / np.sqrt(information[information > 0].min()))
            / self.finest
        )
        grid = np.linspace(0, min(top, 18), int(np.clip(3e5 / self.cost, 6, 40)) + 1)[1:]
        grid = np.sort(np.append(np.arcsinh(self.finest * np.sinh(grid)), start))[:, None]
        values = np.pad(np.nan_to_num(self.values(grid), nan=np.inf), 1, constant_values=np.inf)
        inner = values[1:-1]
        return grid[(inner < values[:-2]) & (inner <= values[2:]) & (inner < inner.min() + 30)]

    @cached_property
    def finest(self) -> float:
        """The smallest standard error of an innermost group's first term, over σ."""
        return float(self.products.chain[:, 0, 0].max() ** -0.5)


class _Guide:
    """Steps by average information, which needs no factorisation beyond the gradient's."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._last: tuple[Array, Evaluation] | None = None

    def evaluate(self, x: Array) -> Evaluation:
        if self._last is None or not np.array_equal(self._last[0], x):
            self._last = None  # frees the old factorisation before the new one is made
            self._last = x.copy(), self._likelihood.evaluate(x)
        return self._last[1]

    def probe(self, x: Array, problems: Array) -> tuple[Array, Array, Array]:
        values, gradients, hessians = zip(*(self._probe(point[None]) for point in x), strict=True)
        return np.concatenate(values), np.concatenate(gradients), np.array(hessians)

    def _probe(self, x: Array) -> tuple[Array, Array, Array]:
        model, at = self._likelihood, self.evaluate(x)
        solution, parameters = at.solution, model.parameters
        slopes = solution.gradient(1 / at.variance, model.restricted)
        gradient = model.gradient(x, at, slopes)
        directions = parameters.directions(x, at.roots)
        hessian = solution.average_information(directions, model.restricted) / at.variance
        if model.is_profiled:
            moves = solution.gram_slopes(directions) @ solution.contrast[0] @ solution.contrast[0]
            hessian -= model.df * np.outer(moves, moves) / solution.rss**2
        return model.deviance(at), gradient, hessian + parameters.bend(x, slopes, gradient[0])


def settled(minimum: newton.Minimum, parameters: Parameters, tolerance: float) -> newton.Minimum:
    """Puts on the boundary what has converged to it, and fixes the signs that Ψ leaves free."""
    x, size = minimum.x.copy(), parameters.size
    curvature = np.diagonal(minimum.hessian, axis1=1, axis2=2)[:, :size]
    is_zero = (x[:, :size] ** 2 * abs(curvature) < 10 * tolerance) & (abs(x[:, :size]) < 0.01)
    # Only the diagonal marks a boundary: another entry goes to zero with the rest of its row.
    for shape, part in zip(parameters.shapes, parameters.slices, strict=True):
        rows, columns = shape.free
        is_zero[:, part] &= is_zero[:, part][:, rows == columns][:, rows]
    x[:, :size][is_zero] = 0
    signed = parameters.canonical(x)
    signs = np.where(signed == x, 1, -1)
    return replace(minimum, x=signed, hessian=minimum.hessian * signs[:, :, None] * signs[:, None])
