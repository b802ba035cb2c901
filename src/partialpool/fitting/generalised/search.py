"""Finding the lowest point of a generalised model's approximate deviance."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import newton
from partialpool.engine.solution import Solution
from partialpool.families.tally import Predicted
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.fitting.generalised.separation import require_bounded
from partialpool.fitting.linear.search import settled

_DIFFERENCED_UP_TO = 25_000  # numbers in one Hessian by differences
_STEP = 1e-4
_NEAR_BOUNDARY = 0.1  # an SD below which the deviance is too far from quadratic to stop early


class Approximation(Protocol):
    """Of the log-likelihood. It remembers its last modes, from which the next search starts."""

    merged: MergedRows
    cost: int  # numbers that one evaluation handles
    tolerance: float  # of the search for the modes

    @property
    def points(self) -> int | None:
        """As a quadrature rule, if it is one."""

    def start_from(self, effects: list[Array]) -> None: ...

    def evaluate(self, x: Array) -> tuple[Array, Array, Array]:
        """The log-likelihood, and its gradients in the coordinates before β, and in β.

        If the first stops after the covariances', the family's own are found by differences.
        """

    def effects_at(self, x: Array) -> list[Array]:
        """Each factor's `[1, q, G]` modes."""

    def last_predictor(self, x: Array) -> Array:
        """η at the last modes."""


@dataclass
class Deviance:
    approximation: Approximation
    slack: float = 0.0  # see `newton.minimise`
    is_bounded: bool = False  # whether to give up at SDs that are out of reach
    _information: tuple[Array, Array] | None = field(default=None, repr=False)  # and its point

    @property
    def merged(self) -> MergedRows:
        return self.approximation.merged

    def objective(self, x: Array, problems: Array | None = None) -> tuple[Array, Array]:
        """The deviance and its gradient."""
        if self.is_bounded:
            require_bounded(self.merged.patterns, x)
        values, gradients = newton.in_chunks(self._evaluate, x, 4 * self.approximation.cost)
        return -2 * values, -2 * gradients

    def _evaluate(self, x: Array) -> tuple[Array, Array]:
        value, *gradients = self.approximation.evaluate(x)
        return value, np.hstack(gradients)

    def last_rows(self, x: Array) -> Predicted:
        return self.merged.at(self.approximation.last_predictor(x))

    def working(self, x: Array, rows: Predicted) -> Solution:
        """The Gaussian model with the same score and curvature at these rows."""
        merged = self.merged
        products = merged.working(merged.coordinates.family(x), rows)
        return Solution(products, merged.patterns.roots(x))

    def _scored(self, x: Array, problems: Array) -> tuple[Array, Array, Array]:
        """The Hessian is the working model's information, renewed after long steps."""
        value, gradient = self.objective(x)
        if self._information is None or abs(x - self._information[1]).max() > 0.15:
            patterns, rows = self.merged.patterns, self.last_rows(x)
            solution = self.working(x, rows)
            size, beta = patterns.size, self.merged.coordinates.beta_start
            hessian = np.zeros((x.shape[1], x.shape[1]))
            hessian[size:beta, size:beta] = self._own_information(x, rows)
            directions = patterns.directions(x, patterns.roots(x))
            hessian[:size, :size] = solution.average_information(directions, restricted=False)
            hessian[beta:, beta:] = 2 * solution.gram[0, :-1, :-1]
            self._information = hessian[None], x.copy()
        return value, gradient, self._information[0]

    def _own_information(self, x: Array, rows: Predicted) -> Array:
        """Of the deviance in the family's own parameters, were η known, and made positive."""
        merged, free = self.merged, x[0, self.merged.coordinates.of_family]
        if not len(free):
            return np.zeros((0, 0))
        points = free + _STEP * np.eye(len(free) + 1, len(free), -1)
        families = (merged.coordinates.unbound.at(point[None]) for point in points)
        slopes = np.vstack(
            [f.along_own(rows, {0: 1.0}) + f.constant_along_own(merged.totals) for f in families]
        )
        change = (slopes[1:] - slopes[0]) / _STEP
        curvatures, axes = np.linalg.eigh(change + change.T)
        return (axes * abs(curvatures)) @ axes.T

    def approach(self, x: Array, tolerance: float) -> Array:
        """Cheap steps toward the optimum, where exact ones would cost more."""
        approximation = self.approximation
        if not x.size or (x.size + 1) * approximation.cost < _DIFFERENCED_UP_TO:
            return x
        # An error that all the modes share adds up in the gradient, and stalls the last steps.
        approximation.tolerance = min(1e-3, tolerance / 3)
        found = newton.minimise(
            self._scored, x, tolerance=tolerance, secant=True, limit=40, radius=0.7, as_start=True
        )
        approximation.tolerance = 1e-7
        return found.x

    def minimise(self, x: Array) -> newton.Minimum:
        if not x.size:
            return newton.Minimum(x, self.objective(x)[0], np.zeros((1, 0, 0)), np.zeros(1))
        layout, patterns = self.merged.rowmap.layout, self.merged.patterns
        floor = layout.tolerance
        # The more groups, the shorter a step of some gain, and the exact search can end with it.
        near = self.approach(x, max(floor, min(1e-4 + 4e-6 * min(layout.sizes), 0.05)))
        if abs(near[0, : patterns.size][patterns.on_diagonal]).min(initial=1) < _NEAR_BOUNDARY:
            near = self.approach(near, max(floor, 1e-4))
        tolerance = 1e-9 if near is x else max(floor, 2e-5)
        found = newton.minimise(
            newton.differenced(self.objective),
            near,
            tolerance=tolerance,
            radius=0.7,
            slack=self.slack,
        )
        return settled(found.best(), self.merged.patterns, tolerance)
