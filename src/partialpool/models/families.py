"""Count distributions, as functions of the linear predictor η.

Each log-likelihood is linear in a count y and a size n (trials, or a number of rows), so rows with
the same η add up to one cell. `weight` is minus the second derivative in η, observed and not
expected, as the true Laplace approximation needs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from partialpool.base.arrays import Array

_LARGEST = 600.0  # exp of this does not overflow when it is multiplied by a size
_STIRLING_FROM = 40.0  # where three terms are right to 4e-15


def _exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, _LARGEST))


def _log_gamma(values: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(values)


def _log_factorial(values: Array) -> Array:
    top = int(values.max(initial=0))
    if top > len(values):
        return _log_gamma(values + 1)
    return np.append(0.0, np.cumsum(np.log(np.arange(1, top + 1))))[values.astype(np.intp)]


def _log_rising(y: Array, theta: Array) -> Array:
    """log Γ(y + θ) − log Γ(θ) − y log θ. Stirling's series keeps its digits when θ is large."""

    def remainder(z: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * z**2)) / z**2) / z

    large = np.maximum(theta, _STIRLING_FROM)
    series = (y + large - 0.5) * np.log1p(y / large) - y + remainder(y + large) - remainder(large)
    direct = _log_gamma(y + theta) - _log_gamma(theta) - y * np.log(theta)
    return np.where(theta > _STIRLING_FROM, series, direct)


class Family(ABC):
    is_bounded: ClassVar[bool] = False  # whether y is at most n

    @abstractmethod
    def link(self, mean: Array) -> Array: ...

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """For a size of one."""

    @abstractmethod
    def loglik(self, eta: Array, y: Array, n: Array) -> Array:
        """Without the terms that are free of η."""

    @abstractmethod
    def slopes(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        """The score and the weight."""

    def loglik_and_score(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        return self.loglik(eta, y, n), self.slopes(eta, y, n)[0]

    @abstractmethod
    def weight_slope(
        self, eta: Array, y: Array, n: Array, score: Array, weight: Array
    ) -> Array: ...

    @abstractmethod
    def constant(self, y: Array, n: Array) -> Array:
        """The rest of each original row's log-likelihood."""

    @abstractmethod
    def variance(self, mean: Array, n: Array) -> Array:
        """Of a count with this mean per unit of size."""

    @abstractmethod
    def cdf(self, count: Array, mean: Array, n: Array) -> Array: ...

    @abstractmethod
    def sample(self, mean: Array, n: Array, rng: np.random.Generator) -> Array: ...


class Binomial(Family):
    is_bounded = True

    def constant(self, y: Array, n: Array) -> Array:
        return _log_factorial(n) - _log_factorial(y) - _log_factorial(n - y)

    def variance(self, mean: Array, n: Array) -> Array:
        return n * mean * (1 - mean)

    def cdf(self, count: Array, mean: Array, n: Array) -> Array:
        from scipy.special import betainc

        return np.where(count >= n, 1.0, betainc(np.maximum(n - count, 1), count + 1, 1 - mean))

    def sample(self, mean: Array, n: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(n.astype(np.int64), mean)


@dataclass(frozen=True)
class Logit(Binomial):
    def link(self, mean: Array) -> Array:
        return np.log(mean) - np.log1p(-mean)

    def mean(self, eta: Array) -> Array:
        odds = _exp(eta)
        return odds / (1 + odds)

    def loglik(self, eta: Array, y: Array, n: Array) -> Array:
        eta = np.minimum(eta, _LARGEST)
        return y * eta - n * np.log(1 + np.exp(eta))

    def slopes(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        return self.slopes_at_odds(_exp(eta), y, n)

    @staticmethod
    def slopes_at_odds(odds: Array, y: Array, n: Array) -> tuple[Array, Array]:
        miss = 1 / (1 + odds)
        expected = n * odds * miss
        return y - expected, expected * miss

    def weight_slope(self, eta: Array, y: Array, n: Array, score: Array, weight: Array) -> Array:
        return weight * (1 - 2 * (y - score) / (n + 1e-300))  # the score saves an exp


class _TwoSided(Binomial):
    """A link given by log p and log(1 − p), each with its first three derivatives."""

    @abstractmethod
    def _sides(self, eta: Array) -> tuple[list[Array], list[Array]]: ...

    def _derivatives(self, eta: Array, y: Array, n: Array, *orders: int) -> list[Array]:
        success, failure = self._sides(eta)
        return [y * success[order] + (n - y) * failure[order] for order in orders]

    def loglik(self, eta: Array, y: Array, n: Array) -> Array:
        return self._derivatives(eta, y, n, 0)[0]

    def loglik_and_score(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        loglik, score = self._derivatives(eta, y, n, 0, 1)
        return loglik, score

    def slopes(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        score, second = self._derivatives(eta, y, n, 1, 2)
        return score, np.maximum(-second, 0)

    def weight_slope(self, eta: Array, y: Array, n: Array, score: Array, weight: Array) -> Array:
        return -self._derivatives(eta, y, n, 3)[0]


@dataclass(frozen=True)
class Probit(_TwoSided):
    def link(self, mean: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(mean)

    def mean(self, eta: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(eta)

    def _sides(self, eta: Array) -> tuple[list[Array], list[Array]]:
        from scipy.special import log_ndtr

        def side(z: Array, sign: int) -> list[Array]:
            log = log_ndtr(z)
            ratio = np.exp(-z * z / 2 - log) / np.sqrt(2 * np.pi)
            second = -ratio * (z + ratio)
            return [log, sign * ratio, second, sign * (-second * (z + 2 * ratio) - ratio)]

        eta = eta.clip(-1e3, 1e3)
        return side(eta, 1), side(-eta, -1)


@dataclass(frozen=True)
class Cloglog(_TwoSided):
    def link(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Array) -> Array:
        return np.asarray(-np.expm1(-_exp(eta)))

    def _sides(self, eta: Array) -> tuple[list[Array], list[Array]]:
        hazard = np.exp(eta.clip(-_LARGEST, 200))
        chance = -np.expm1(-hazard)
        ratio = hazard * np.exp(-hazard) / chance
        second = ratio * (1 - hazard - ratio)
        third = second * (1 - hazard - 2 * ratio) - ratio * hazard
        return [np.log(chance), ratio, second, third], [-hazard] * 4


class _LogLink(Family):
    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 300))  # so that its square is finite too


@dataclass(frozen=True)
class Poisson(_LogLink):
    def loglik(self, eta: Array, y: Array, n: Array) -> Array:
        return y * eta - n * _exp(eta)

    def loglik_and_score(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        expected = n * _exp(eta)
        return y * eta - expected, y - expected

    def slopes(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        expected = n * _exp(eta)
        return y - expected, expected

    def weight_slope(self, eta: Array, y: Array, n: Array, score: Array, weight: Array) -> Array:
        return weight

    def constant(self, y: Array, n: Array) -> Array:
        return y * np.log(np.maximum(n, 1e-300)) - _log_factorial(y)

    def variance(self, mean: Array, n: Array) -> Array:
        return n * mean

    def cdf(self, count: Array, mean: Array, n: Array) -> Array:
        from scipy.special import gammaincc

        return gammaincc(count + 1, n * mean)

    def sample(self, mean: Array, n: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(np.minimum(n * mean, 1e15))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(_LogLink):
    """Variance μ + μ²/θ. In the likelihood n counts rows, and any exposure is part of η."""

    theta: Array  # `[K, 1]`, or one number

    def loglik(self, eta: Array, y: Array, n: Array) -> Array:
        eta = np.minimum(eta, _LARGEST)
        return y * eta - (y + n * self.theta) * np.log1p(np.exp(eta) / self.theta)

    def slopes(self, eta: Array, y: Array, n: Array) -> tuple[Array, Array]:
        ratio = _exp(eta) / self.theta
        expected = (y + n * self.theta) * (ratio / (1 + ratio))
        return y - expected, expected / (1 + ratio)

    def weight_slope(self, eta: Array, y: Array, n: Array, score: Array, weight: Array) -> Array:
        return -weight * np.tanh((eta - np.log(self.theta)) / 2)

    def constant(self, y: Array, n: Array) -> Array:
        return _log_rising(y, self.theta) - _log_gamma(y + 1)

    def variance(self, mean: Array, n: Array) -> Array:
        return n * mean * (1 + n * mean / self.theta)

    def cdf(self, count: Array, mean: Array, n: Array) -> Array:
        from scipy.special import betainc

        return betainc(self.theta, count + 1, self.theta / (self.theta + n * mean))

    def sample(self, mean: Array, n: Array, rng: np.random.Generator) -> Array:
        return Poisson().sample(rng.gamma(self.theta, mean / self.theta), n, rng)


def family_for(name: str, link: str, dispersion: Array | float | None = None) -> Family:
    if name == "negative_binomial":
        return NegativeBinomial(np.asarray(1.0 if dispersion is None else dispersion))
    links: dict[str, Family] = {"logit": Logit(), "probit": Probit(), "cloglog": Cloglog()}
    return links[link] if name == "binomial" else Poisson()
