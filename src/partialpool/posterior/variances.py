"""Nodes for the posterior of the variance parameters.

The prior is flat on each SD and uniform over each correlation matrix. It applies to the centred
terms, so moving the origin of x changes nothing. A flat prior needs two more groups than there are
group-level coefficients. For each group short of that it is multiplied by (1 + τ²/s²)^−½, where s
is a typical group's standard error: Berger and Deely's tail, which keeps the posterior proper.

Several parameters are integrated in the free coordinates of coordinates.py.
"""

import math
from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.patterns import Patterns
from partialpool.posterior import rules
from partialpool.posterior.coordinates import Pivoted
from partialpool.posterior.mixture import normal_rule

_SHARP, _NARROW, _MODERATE = 0.02, 0.15, 0.6  # posterior SDs in the free coordinates
_MEAGRE = 0.2  # a budget that a sharp posterior is not worth: nodes would move an SD by under 0.1%
_STEP = 1e-6
_REACH = 9.0  # above the log of an estimated SD: the arithmetic fails where there is no mass


@frozen
class Prior:
    patterns: Patterns
    tail_scales: Array  # s for each SD
    shortfalls: Array  # the groups that each SD lacks for a flat prior

    @property
    def sd_count(self) -> int:
        return len(self.tail_scales)

    def log_tail(self, sds: Array) -> Array:
        return _log_tail(sds, self.tail_scales, self.shortfalls).sum(axis=-1)


def sd_nodes(t: Array, finest: float, typical: Array, shortfall: Array) -> tuple[Array, Array]:
    """The rule for one SD: even steps in t = asinh(SD / `finest`), the smallest standard error.

    Gives the SDs, and the log of the prior's mass at each, up to a constant.
    """
    sds = finest * np.sinh(t)
    return sds, np.log(np.cosh(t)) + _log_tail(sds, typical, shortfall)


def _log_tail(sds: Array, typical: Array, shortfall: Array) -> Array:
    return -0.5 * shortfall * np.log1p((sds / typical) ** 2)


def scalar_nodes(
    prior: Prior,
    log_likelihood: Callable[[Array], Array],
    centre: float,
    sd: float,
    finest: float,
    budget: float,
    reach: float = 16.0,
) -> tuple[Array, Array]:
    """For one SD, by `sd_nodes` on a range that is adapted to the posterior.

    The nodes stop at exp(`reach`) times the larger of the estimate and 1.
    """

    def nodes(t: Array) -> tuple[Array, Array]:
        sds, log_prior = sd_nodes(t, finest, prior.tail_scales, prior.shortfalls)
        return prior.patterns.of_entries(sds)[:, None], log_prior

    def log_density(t: Array) -> Array:
        x, log_prior = nodes(t)
        return log_likelihood(x) + log_prior

    middle = np.arcsinh(np.sinh(centre) / finest)
    ceiling = np.arcsinh(np.cosh(centre) / finest) + reach
    spread = min(sd * np.cosh(centre) / (finest * np.cosh(middle)), 1.0)
    if spread < _SHARP * np.tanh(middle) and budget < _MEAGRE:
        return np.array([[centre]]), np.ones(1)
    if spread < _NARROW / 3 and middle > 10 * spread and budget < 24:
        low, high, count = middle - 5 * spread, middle + 5 * spread, 7
    elif budget < 24:
        low = middle - 6 * spread
        high = middle + 7 * spread
        count = 16 if spread < _NARROW else 24
    else:  # cheap enough to look everywhere, which finds a second peak
        low, high, count = 0.0, middle + 12, min(int(budget), 48)
    points, weights = rules.line_rule(log_density, low, high, count, ceiling)
    return nodes(points)[0], weights


def variance_nodes(
    prior: Prior,
    log_likelihood: Callable[[Array], Array],
    centre: Array,
    hessian: Array,
    budget: float,
    finest: float,
    reach: float | None = None,
) -> tuple[Array, Array]:
    """`[K, d]` parameters and their weights. `hessian` is the deviance's, at its minimum."""
    if not len(centre):
        return centre[None], np.ones(1)

    size, affordable = len(centre), int(budget)
    if size == prior.patterns.size == 1:
        sd = _root(hessian)[0, 0]
        return scalar_nodes(prior, log_likelihood, centre[0], sd, finest, budget, reach or 16.0)

    pivoted = Pivoted.about(prior.patterns, centre, prior.tail_scales)
    peak = pivoted.reordered(centre[None])
    is_sd = np.append(prior.patterns.on_diagonal, np.zeros(size - prior.patterns.size, bool))
    ceiling = pivoted.to_free(peak)[0].clip(0, 6) + np.where(is_sd, reach or _REACH, _REACH)

    def log_density(free: Array) -> Array:
        bounded = free.clip(-15, ceiling)
        x, sds, log_prior = pivoted.from_free(bounded)
        found = log_likelihood(x) + log_prior + prior.log_tail(sds)
        return np.where((bounded == free).all(axis=1), found, -np.inf)

    slopes = (pivoted.restored(peak + _STEP * np.eye(size)) - pivoted.restored(peak)) / _STEP
    steps = rules.normal_points(max(64, 8 * size), size) @ _root(slopes @ hessian @ slopes.T)
    rough = pivoted.to_free(peak + steps)
    mean, covariance = rough.mean(axis=0), np.atleast_2d(np.cov(rough.T))
    widest = np.sqrt(np.diag(covariance).max())
    if widest < _SHARP and budget < _MEAGRE:
        return centre[None], np.ones(1)
    if widest < _NARROW and size <= 6 and affordable < 64:
        free, weights = rules.axis_rule(log_density, mean, covariance)
    else:
        # Beside a correlation, the Hessian misses how far an SD's posterior reaches toward 0.
        moderate = _MODERATE if prior.patterns.on_diagonal.all() else _MODERATE / 2
        count, rounds = _effort(size, widest < moderate, affordable)
        warp = _Warp.fitted_to(rough, is_sd)
        start = warp.from_free(rough)

        def warped_density(points: Array) -> Array:
            free, log_slope = warp.to_free(points)
            return log_density(free) + log_slope

        points, weights = rules.importance_rule(
            warped_density, start.mean(axis=0), np.atleast_2d(np.cov(start.T)), count, rounds
        )
        free = warp.to_free(points)[0]
    return pivoted.from_free(free.clip(-15, ceiling))[0], weights


def _root(hessian: Array) -> Array:
    """Of the covariance that a deviance's Hessian gives, with no SD above 1."""
    curvature, axes = np.linalg.eigh(hessian)
    return axes * np.sqrt(2 / np.maximum(curvature, 2)) @ axes.T


def _effort(size: int, is_moderate: bool, affordable: int) -> tuple[int, int]:
    """How many points to use, after how many trial runs."""
    if is_moderate and affordable < 64:
        return 2 * (max(affordable, 16, 4 * size) // 2), 0
    rounds, most = (5, 2048) if size > 8 else (3, 2048) if size > 3 else (2, 512)
    wanted = min(8 * size * (size + 2), 32 * affordable)  # a wide posterior may exceed the budget
    return min(64 * math.ceil(max(affordable, wanted, 8 * size) / 64), most), rounds


@frozen
class _Warp:
    """Coordinates v in which asinh(SD / its typical value) = step · log(1 + eᵛ).

    The density of an SD does not vanish at 0, so that of its log has a long, low shelf, on which
    the groups are pulled in furthest. Points seldom reach it. In v it is one posterior SD long.
    """

    is_sd: Array
    typical: Array  # in the free coordinates
    step: Array

    @classmethod
    def fitted_to(cls, free: Array, is_sd: Array) -> "_Warp":
        typical = free.mean(axis=0)
        return cls(is_sd, typical, np.arcsinh(np.exp(free - typical)).std(axis=0))

    def from_free(self, free: Array) -> Array:
        steps = np.arcsinh(np.exp(free - self.typical)) / self.step
        return np.where(self.is_sd, steps + np.log(-np.expm1(-steps)), free)

    def to_free(self, v: Array) -> tuple[Array, Array]:
        """With the log of the Jacobian, up to a constant."""
        t = self.step * np.logaddexp(0, v)
        log_slopes = -np.log(np.tanh(t)) - np.logaddexp(0, -v)
        free = np.where(self.is_sd, self.typical + np.log(np.sinh(t)), v)
        return free, log_slopes[:, self.is_sd].sum(axis=1)


def chi_square_nodes(df: float, count: int, size: int) -> tuple[Array, Array, Array]:
    """Nodes for σ² = rss / χ². Gives each one's variance node, its χ², and its share of the weight.

    A quadrature rule is crossed with a second one. Scattered nodes each take one more coordinate.
    """
    from scipy.special import chdtri, ndtr

    nodes, is_crossed = np.arange(count), size <= 1 and count <= 48
    if df > 1000 or (not is_crossed and count < 16):
        return nodes, np.full(count, max(df - 2, df / 2)), np.ones(count)
    if is_crossed:
        points, shares = normal_rule(3 if df > 25 else 9)
        chi_square = np.tile(chdtri(df, ndtr(points)), count)
        return nodes.repeat(len(points)), chi_square, np.tile(shares, count)
    # A point's position in its rule is as even, and is unrelated to its other coordinates.
    half = (count + 1) // 2  # the second half lies opposite the first
    return nodes, np.resize(chdtri(df, rules.midpoints(0, 1, half)), count), np.ones(count)
