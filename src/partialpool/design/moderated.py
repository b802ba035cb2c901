"""The variance of the rows in each arm of each group, itself partly pooled.

Groups with unlike levels often have unlike spreads, and an arm can change the spread too. So a
cell's variance is its group's times its arm's. The logs u of the groups' have a normal population
N(m, s²), fitted to the moments of their own. With a = df / 2 and b half the sum of squares,

    E[exp(k u)] = Z(a − k) / Z(a),    Z(a) = ∫ exp(−a u − b exp(−u) − (u − m)² / 2s²) du,

and each Z is Laplace's (Tierney and Kadane, 1986), at a mode given by Wright's omega function.

Rows with heavy tails show their variance only as well as φ df normal rows would (Box, 1953). The
share φ is found from how unevenly the groups' sums of squares fall between their two arms.

An arm with fewer rows than their excess kurtosis, 2 (1/φ − 1), is ruled by its largest row. That
row shows in the gap between the arms' means more than in the squares about them. So there the gap,
less the typical one, counts among the squares too. With no effect, the squares are then the same
whichever arm the row fell in, and a group's weight is free of its difference. The gap counts only
in so far as the groups' true differences are too small to explain it.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen

_FEWEST_DF = 3  # with fewer, a mean's error has no finite variance
_ROUNDS = 30


@frozen
class Noise:
    """The posterior of each group's variance."""

    by_arm: Array  # [2, 1] multipliers
    squares: Array
    df: Array
    centre: float  # m
    spread: float  # s²
    normality: float  # φ
    in_second_arm: Array  # [2, groups]: its share of the squares, and of the df

    @classmethod
    def of(cls, sizes: Array, squares: Array, gaps: Array) -> "Noise":
        """From `[2, groups]` rows and squares about their means, and the gaps between the means."""
        # Rows that are all alike, such as a few who spent nothing, do not show a variance of 0.
        df, varies = np.maximum(sizes - 1, 0), squares.any(axis=0)
        if df[:, varies].sum() < _FEWEST_DF:
            raise PartialPoolError(
                "The rows within an arm of a group are too few or too alike to show their noise. "
                "If each row is an arm's summary, give n= and sd=; for counts, out_of= or "
                "exposure=."
            )
        others = sizes[::-1] / sizes.sum(axis=0) * sizes.all(axis=0)  # the other arm's share
        weights = sizes[0] * others[0]
        left = gaps - np.average(gaps, weights=weights)
        of_gaps = sizes * (others * np.where(varies, left, gaps)) ** 2

        def with_gaps(shares: Array) -> "Noise":
            shares = shares * (varies | of_gaps.any(axis=0))
            more_df = df * np.fmax(varies, shares) + shares * others
            return cls._of_squares(squares + shares * of_gaps, more_df)

        kurtosis = cls._of_squares(squares, df * varies).kurtosis
        shares = kurtosis**2 / (kurtosis**2 + sizes.min(axis=0).clip(1) ** 2)
        errors = (with_gaps(shares).variances / sizes.clip(1)).sum(axis=0)
        between = max((left**2 / errors - 1) @ (weights > 0), 0) / weights.sum()  # τ² / σ²
        return with_gaps(shares / (1 + weights * between))

    @classmethod
    def _of_squares(cls, squares: Array, df: Array) -> "Noise":
        has_both = df.all(axis=0)
        by_arm, normality = _between_arms(df[:, has_both], squares[:, has_both])
        by_cell = np.array([squares / by_arm, df])
        squares, df = whole = by_cell.sum(axis=1)
        shares = by_cell[:, 1] / np.where(has_both, whole, np.inf)
        return cls(by_arm, squares, df, *population_of_logs(squares, df), normality, shares)

    @property
    def variances(self) -> Array:
        """`[2, groups]` posterior means."""
        return self.by_arm * np.exp(self.log_power(2))

    @property
    def kurtosis(self) -> float:
        """Of the rows, beyond a normal's."""
        return 2 * (1 / self.normality - 1)

    def log_power(self, power: float) -> Array:
        """The log of the posterior mean of a power of each group's SD."""
        return self._log_integral(power / 2) - self._log_integral(0)

    def _log_integral(self, k: float) -> Array:
        from scipy.special import wrightomega

        half, spread = self.df / 2 - k, self.spread
        with np.errstate(divide="ignore"):
            x = wrightomega(np.log(self.squares / 2 * spread) - self.centre + half * spread)
        gap = x - half * spread  # of the mode from m
        return -half * (self.centre + gap) - (x + gap**2 / 2) / spread - np.log1p(x) / 2

    @cached_property
    def _log_variance(self) -> Array:
        """The posterior variance of each u."""
        return 4 * (self.log_power(1) + self.log_power(-1)).clip(0)

    def misfit(self, power: float) -> Array:
        """The relative mean squared error of `exp(log_power)`, as that power of the true SD."""
        from_tails = self.kurtosis / np.where(self.df > 0, self.df, np.inf)
        return np.expm1(power**2 / 4 * (self._log_variance + from_tails.clip(max=self.spread)))

    def through_ratio(self) -> tuple[Array, Array]:
        """Each group's influence on the log of the arms' ratio, and the slope of its u in that."""
        found, due = self.in_second_arm
        information = self.df @ (found * (1 - found)) or np.inf
        own_weight = (1 - self._log_variance / self.spread).clip(0)
        return self.df * (found - due) / information, own_weight * (due - found)

    @property
    def overstated(self) -> Array:
        """The share by which a variance may be too large.

        Heavy tails call for its harmonic mean, and the logs' population is never quite normal.
        """
        return (1 - 0.8 * self.normality) * self._log_variance.clip(max=1)


def _between_arms(df: Array, squares: Array) -> tuple[Array, float]:
    """The arms' multipliers by maximum likelihood, and φ by moments."""
    ratios, normality, whole = np.ones((2, 1)), 1.0, df.sum(axis=0)
    if not squares.any(axis=1).all():
        return ratios, normality
    for _ in range(_ROUNDS):
        of_group = (squares / ratios).sum(axis=0) / whole
        ratios = (squares / of_group).sum(axis=1, keepdims=True) / df.sum(axis=1, keepdims=True)
    # An arm's share of the squares is a beta variable, with this variance over p (1 − p).
    shares, due = squares[0] / ratios[0] / (squares / ratios).sum(axis=0), df[0] / whole
    seen = whole @ ((shares - due) ** 2 / (due * (1 - due)))
    for _ in range(_ROUNDS):
        expected = (whole / (normality * whole / 2 + 1)).sum()
        normality = min(normality * expected / max(seen, expected / 2), 1)
    return ratios, normality


def population_of_logs(squares: Array, df: Array) -> tuple[float, float]:
    """The mean and variance of the logs of true variances, from their own (Smyth, 2004)."""
    from scipy.special import digamma, polygamma

    usable = df > 0.9
    own, half = squares[usable] / df[usable], df[usable] / 2
    # A few groups cannot show that the variances are equal, so they are never taken to be.
    least = float(polygamma(1, 4 + len(own) / 2))
    if len(own) < 2:
        return float(np.log(squares.sum() / df.sum())), least
    smallest = 1e-3 * np.median(own) + 1e-9 * squares.sum() / df.sum()
    logs = np.log(np.maximum(own, smallest)) - digamma(half) + np.log(half)
    # Small groups' logs are mostly noise, so they count for less.
    noise = polygamma(1, half)
    weights = 1 / (noise + 0.3)
    mean = np.average(logs, weights=weights)
    excess = (logs - mean) ** 2 * len(logs) / (len(logs) - 1) - noise
    return float(mean), max(float(np.average(excess, weights=weights**2)), least)
