"""Classical estimators of one τ. Each matches a sum of squares to its expectation.

σ² is the within-group mean square, or known. With Q(τ) the generalised residual sum of squares
between groups, in units of σ², and k its degrees of freedom:

    moments        τ² = (Q(0) − k) / tr(ZᵀPZ)    DerSimonian-Laird, Bühlmann-Straub
    paule-mandel   Q(τ) = k
    james-stein    Q(τ) = k − 2, which with equal errors borrows (k − 2) / Q(0)
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.engine import stacks
from partialpool.engine.solution import Solution
from partialpool.fitting.linear.likelihood import Likelihood


@frozen
class Between:
    """The part of a one-effect model's sum of squares that lies between groups."""

    likelihood: Likelihood
    within: float
    variance: float  # σ²
    df: float

    @classmethod
    def of(cls, likelihood: Likelihood) -> "Between":
        products = likelihood.products
        within = products.within[0]
        values, axes = np.linalg.eigh(within[:-1, :-1])
        varying = values > 1e-9 * likelihood.count
        rss = within[-1, -1] - ((within[-1, :-1] @ axes[:, varying]) ** 2 / values[varying]).sum()
        groups = np.count_nonzero(products.chain[0, 0, 0])
        spare = likelihood.count - groups - varying.sum()
        variance = likelihood.sigma**2 if likelihood.sigma else rss / max(spare, 1)
        return cls(likelihood, rss, variance, groups - (~varying).sum())

    def _solution(self, ratios: Array) -> Solution:
        return Solution(self.likelihood.products, [ratios[:, None, None]])

    def q(self, ratio: float) -> float:
        """Q at τ / σ = `ratio`."""
        return float((self._solution(np.array([ratio])).rss[0] - self.within) / self.variance)

    @property
    def trace(self) -> float:
        products = self.likelihood.products
        sums = products.data[products.layout.chain[0]][:, :, :-1]
        gram = stacks.inner(products.own[:, :, :-1], sums)[0] + products.within[0, :-1, :-1]
        return float(
            products.chain[0, 0, 0].sum()
            - np.trace(np.linalg.solve(gram, stacks.inner(sums, sums)[0]))
        )

    def ratio_where(self, target: float) -> float:
        """The τ / σ at which Q falls to `target`; 0 if it starts below."""
        from scipy.optimize import brentq

        if self.q(0) <= target:
            return 0.0
        high = 1.0
        while self.q(high) > target:
            high *= 4
        return float(brentq(lambda ratio: self.q(ratio) - target, 0, high, xtol=1e-13, rtol=1e-12))

    def ratio(self, method: str) -> float:
        if method == "moments":
            return float(np.sqrt(max(self.q(0) - self.df, 0) / self.trace))
        if method == "james-stein" and self.df < 3:
            raise PartialPoolError(
                "James-Stein needs at least "
                f"{self.likelihood.products.chain.size - self.df + 3:.0f} "
                'groups here. Use method="reml".'
            )
        return self.ratio_where(self.df - 2 * (method == "james-stein"))
