"""The variance of the rows in each arm of each group, itself partly pooled (Smyth, 2004).

Groups with unlike levels often have unlike spreads, and an arm can change the spread too. So a
cell's variance is its group's times its arm's. The groups' have an inverse gamma population, fitted
to the mean and variance of the logs of their own: where those differ only by chance, all get one.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError

_FEWEST_DF = 3  # with fewer, a mean's error has no finite variance


def cell_variances(sizes: Array, squares: Array) -> Array:
    """From `[2, groups]` rows, and sums of squares about their means."""
    df = np.maximum(sizes - 1, 0)
    if df.sum() < _FEWEST_DF or squares.sum() <= 0:
        raise PartialPoolError(
            "The rows within an arm of a group are too few or too alike to show their noise. If "
            "each row is an arm's summary, give n= and sd=; for counts, out_of= or exposure=."
        )
    by_arm = _arm_ratios(df, squares)
    return by_arm * _moderated((squares / by_arm).sum(axis=0), df.sum(axis=0))


def _arm_ratios(df: Array, squares: Array) -> Array:
    """By maximum likelihood, from the groups that vary in both arms."""
    has_both = (squares > 0).all(axis=0)
    ratios = np.ones((2, 1))
    if not has_both.any():
        return ratios
    df, squares = df[:, has_both], squares[:, has_both]
    for _ in range(30):
        of_group = (squares / ratios).sum(axis=0) / df.sum(axis=0)
        ratios = (squares / of_group).sum(axis=1, keepdims=True) / df.sum(axis=1, keepdims=True)
    return ratios


def _moderated(squares: Array, df: Array) -> Array:
    """Each variance's posterior mean, which is the variance of the t that its errors follow."""
    from scipy.special import digamma, polygamma

    varies = squares > 0
    halves = df[varies] / 2
    logs = np.log(squares[varies] / df[varies]) - digamma(halves) + np.log(halves)
    excess = logs.var(ddof=1) - polygamma(1, halves).mean() if len(logs) > 1 else 0.0
    if excess <= polygamma(1, df.sum() / 2):
        return np.full(len(df), squares.sum() / (df.sum() - 2))
    half = 0.5 + 1 / excess
    for _ in range(20):  # Newton's method on 1 / trigamma, which is nearly straight
        value = polygamma(1, half)
        half += value * (1 - value / excess) / polygamma(2, half)
    typical = np.exp(logs.mean() + digamma(half) - np.log(half))
    return (2 * half * typical + squares) / np.maximum(2 * half + df - 2, 1)
