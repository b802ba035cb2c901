"""Rows that are not normal, which small groups would pass off as the population's shape.

Normal rows leave a group's own value independent of the scatter within it, whatever the population,
and make that scatter a χ². Two departures matter.

If the scatter varies more than a χ², the rows have heavy tails or unequal variances. The groups'
variances are then taken to come from a scaled inverse χ², which makes each likelihood a Student t:
a group with one wild row says little, and is not mistaken for an outlying group.

If the scatter rises or falls with the group's value, the rows are skewed, as are amounts and rare
events. No symmetric likelihood can then tell their shape from the population's.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.shape.effect import Effect
from partialpool.shape.tables import LogLikelihood

_PRIOR_DFS = np.geomspace(2.5, 300, 16)
_CLEAR = 4.0  # the gain in log-likelihood at which variances are taken to differ
_DOUBT = 2.6  # standard errors by which a correlation must clear what is material
_MATERIAL = 0.04  # the correlation of value and scatter, scaled by the noise's share of a value


@frozen
class Scatter:
    """Each group's sum of squared residuals about its own fit, and their degrees of freedom."""

    squares: Array
    df: Array

    @cached_property
    def relative(self) -> Array:
        """The squares in units of the pooled variance."""
        squares = self.squares.clip(0) * (self.df > 0)
        return squares * (self.df.sum() / max(squares.sum(), 1e-300))


def are_skewed(effect: Effect, scatter: Scatter) -> bool:
    has_df = (scatter.df > 0) & (effect.reliability > 0)
    if not has_df.any():
        return False
    df, reliability = scatter.df[has_df], effect.reliability[has_df]
    # The cube root of a χ² is nearly normal. Both scores are clipped, so that no group decides.
    spread = np.sqrt(2 / (9 * df))
    noisy = ((np.cbrt(scatter.relative[has_df] / df) - 1) / spread + spread).clip(-3, 3)
    own = effect.evidence.own[has_df]
    high = ((own - np.median(own)) * np.sqrt(reliability) / effect.sd).clip(-2, 2)
    products = (noisy - noisy.mean()) * (high - high.mean()) * np.sqrt(1 - reliability)
    at_least = abs(products.sum()) - _DOUBT * np.linalg.norm(products)
    return bool(at_least > _MATERIAL * noisy.std() * high.std() * len(products))


def student_likelihood(effect: Effect, scatter: Scatter) -> LogLikelihood | None:
    """None where the rows have one variance, and so the normal likelihood holds."""
    gain, prior_df, scale = max(_variance_prior(scatter, df) for df in _PRIOR_DFS)
    if gain < _CLEAR:
        return None
    evidence, df = effect.evidence, prior_df + scatter.df
    share = _own_share(effect)
    own = share * (prior_df * scale + scatter.relative) / df
    ratio = 1 - share + own  # the rest of the model's uncertainty stays as it was
    df = df * (ratio / own) ** 2
    precision = evidence.precision / (ratio * df)

    def log_likelihood(u: Array) -> Array:
        return -(df + 1) / 2 * np.log1p(precision * (u - evidence.own) ** 2)

    return log_likelihood


def _own_share(effect: Effect) -> Array:
    """The share of each group's sampling variance that is its rows', and not the rest's."""
    everyone, precision = effect.query(np.arange(effect.size)), effect.evidence.precision
    borrowed = effect.reference.marginal(everyone, as_groups=True).borrowed
    assert borrowed is not None
    alone = (1 / borrowed - 1) / effect.sd**2
    is_shared = (alone > precision) & (precision > 0)
    return np.divide(precision, alone, out=np.ones(effect.size), where=is_shared)


def _variance_prior(scatter: Scatter, prior_df: float) -> tuple[float, float, float]:
    """At these degrees of freedom: the gain over one variance for all, they, and the best scale."""
    from scipy.special import betaln, gammaln

    has_df = scatter.df > 0
    df, squares, scale = scatter.df[has_df], scatter.relative[has_df], 1.0
    if not squares.any():
        return 0.0, prior_df, scale
    for _ in range(6):
        scale *= (prior_df + df) @ (squares / (prior_df * scale + squares)) / df.sum()
    halves, counts = np.unique(df / 2, return_counts=True)
    base = prior_df * scale
    constant = counts @ (gammaln(halves) - betaln(halves, prior_df / 2) - halves * np.log(base / 2))
    return (
        constant + (squares.sum() - (prior_df + df) @ np.log1p(squares / base)) / 2,
        prior_df,
        scale,
    )
