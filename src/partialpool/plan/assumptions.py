"""What a simple plan assumes, and all that follows from it in closed form.

A group's own value has variance σ² / I. Its information I is n for a mean, Σ(x − x̄)² for a slope,
n·p(1 − p) for a proportion on the logit scale, and n·s(1 − s) for a difference with a share s in
one arm. For n points evenly spaced over a span, Σ(x − x̄)² = span² · n(n + 1) / 12(n − 1).
"""

from typing import Literal

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_number
from partialpool.base.frozen import frozen
from partialpool.families.links import LOGIT
from partialpool.posterior.mixture import normal_rule


def even_spread(n: Array, span: Array | float) -> Array:
    """Σ(x − x̄)² of n evenly spaced points."""
    return np.square(span) * n * (n + 1.0) / (12 * (n - 1.0))


def representative(traits: list[Array], count: int) -> Array:
    """`count` groups, evenly spaced in the order of their traits, so each kind keeps its share."""
    order = np.lexsort(traits[::-1])
    return order[(2 * np.arange(count) + 1) * len(order) // (2 * max(count, 1))]


@frozen
class Assumptions:
    kind: Literal["means", "slopes", "proportions", "differences"]
    n: Array
    information: Array
    tau: float
    sigma: float = 1.0
    span: Array | None = None
    mean: float | None = None  # of a proportion
    is_even: bool = True  # whether a slope's points are evenly spaced
    notes: tuple[str, ...] = ()

    @property
    def errors(self) -> Array:
        """Each own value's variance."""
        return self.sigma**2 / self.information

    @property
    def borrowed(self) -> Array:
        return self.errors / (self.errors + self.tau**2)

    @property
    def unit(self) -> float:
        """Turns a standard error on the logit scale into a proportion's."""
        return 1.0 if self.mean is None else self.mean * (1 - self.mean)

    @property
    def within_df(self) -> Array:
        return self.n - (2.0 if self.kind in ("slopes", "differences") else 1.0)

    def shift(self, effect: float) -> float:
        """The effect on the scale of the analysis."""
        effect = require_number("effect", effect)
        if self.mean is None:
            return effect
        moved = require_number("mean + effect", self.mean + effect, above=0, below=1)
        return float(np.diff(LOGIT.predictor(np.array([self.mean, moved])))[0])

    def test(self, effect: float, groups: int | None = None) -> tuple[float, float]:
        """The population value's standard error, and Satterthwaite's df from the expected
        information.

        With `groups`, there are that many: whole copies of this plan's, and then a typical part.
        """
        count = len(self.n)
        whole, rest = divmod(groups or count, count)
        copies = np.full(count, float(whole))
        if rest:
            copies[representative([self.information], rest)] += 1
        if copies.sum() < 2:
            raise PartialPoolError(
                "A test of the population needs two or more groups: give groups=."
            )
        errors = self.errors
        if self.mean is not None:  # a group's information depends on its own true proportion
            points, shares = normal_rule(21)
            chances = LOGIT.mean(
                LOGIT.predictor(np.array(self.mean)) + self.shift(effect) + self.tau * points
            )
            each = 1 / (self.tau**2 + 1 / np.outer(self.n, chances * (1 - chances)))
            errors = 1 / (each @ shares) - self.tau**2
        weights = 1 / (errors + self.tau**2)
        total = copies @ weights
        # V's derivatives in τ² and in log σ², each scaled by the weights.
        slopes = np.array([weights / weights.mean(), weights * errors])[: 1 + (self.mean is None)]
        through = slopes * weights @ copies / total
        information = (slopes * copies * (1 - 2 * weights / total)) @ slopes.T + np.outer(
            through, through
        )
        information[1:, 1:] += copies @ self.within_df
        return float(total**-0.5), float(
            1 / (through @ np.linalg.pinv(information, 1e-12) @ through)
        )

    def power(self, effect: float, alpha: float, groups: int | None = None) -> float:
        from scipy.special import nctdtr, stdtrit

        se, df = self.test(effect, groups)
        critical = stdtrit(df, 1 - require_number("alpha", alpha, above=0, below=1) / 2)
        tails = nctdtr(df, np.array([1, -1]) * abs(self.shift(effect)) / se, -critical)
        # Far in a tail the function gives up, and there the first is 0 and the second 1.
        return float(np.where(np.isnan(tails), [0, 1], tails).sum())
