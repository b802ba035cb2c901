"""The Gaussian deviance, and its gradient.

    y = Xβ + Zb + e,   b ~ N(0, σ²Ψ),   e ~ N(0, σ²W⁻¹)
    deviance = log|H| − log|W| + ν log(2πσ²) + rss / σ²   (+ log|XᵀV⁻¹X| for REML)

with ν = n for ML and n − p for REML. σ² = rss / ν unless it is known, or is a parameter because
some τ is known. The parameters are those of Ψ, then any log σ, then those of the residuals.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import newton
from partialpool.engine.patterns import Patterns
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution

_STEP = 1e-4


class Residuals(Protocol):
    """Cross-products that depend on parameters."""

    @property
    def start(self) -> Array: ...

    def log_prior(self, x: Array) -> Array | float: ...

    def scalars(self, x: Array) -> dict[str, Array]:
        """Those that have a name."""

    def products(self, x: Array) -> tuple[Products, Array]:
        """For `[K, size]` parameters: the cross-products, and the change in log|W|."""


@frozen
class Evaluation:
    solution: Solution
    roots: list[Array]
    variance: Array  # σ²
    log_weight: Array | float
    df: Array | float  # ν


@frozen
class Likelihood:
    """A batch of products is a batch of separate problems."""

    products: Products
    patterns: Patterns
    count: float
    log_weight: float
    restricted: bool
    sigma: float | None
    residuals: Residuals | None = None
    left_out: Array | None = None  # rows that each problem lacks
    is_sigma_free: bool = False  # a parameter even where it could be profiled

    @cached_property
    def is_tied(self) -> bool:
        return self.sigma is None and (self.patterns.has_known or self.is_sigma_free)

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
        size = self.patterns.size
        log_weight: Array | float = self.log_weight
        products = self.products if problems is None else self.products.select(problems)
        if self.residuals:
            products, change = self.residuals.products(x[:, size + self.is_tied :])
            log_weight = log_weight + change
        sigma = np.exp(x[:, size]) if self.is_tied else self.sigma or 1.0
        roots = self.patterns.roots(x, sigma)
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
        gradient = self.patterns.chained(x, at.roots, slopes)
        if not self.is_tied:
            return gradient
        along_sigma = 2 * at.df - 2 * at.solution.rss / at.variance
        for pattern, root, slope in zip(self.patterns.each, at.roots, slopes, strict=True):
            if pattern.known_sd:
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

    def alone(self) -> "Likelihood":
        """A batch of one problem, as a plain one."""
        left_out = 0 if self.left_out is None else self.left_out[0]
        return replace(self, count=self.count - left_out, left_out=None)
