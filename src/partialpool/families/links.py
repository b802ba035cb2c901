"""Links between a mean and the linear predictor η.

A link for a chance p also gives the binomial's y·log p + (n − y)·log(1 − p), with its first three
derivatives in η.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.tally import Predicted, capped_exp


class Link(ABC):
    name: ClassVar[str]
    bounds: ClassVar[tuple[float, float]]  # of the mean
    ratio: ClassVar[str | None] = None  # what exp of a difference in η is called

    def __reduce__(self) -> str:
        """A pickle or a copy is the same object, since links are compared by identity."""
        return self.name.upper()

    @property
    def is_multiplicative(self) -> bool:
        """Whether a step in η multiplies the mean, as an exposure does."""
        return self.bounds == (0, np.inf)

    @abstractmethod
    def predictor(self, mean: Array) -> Array: ...

    @abstractmethod
    def mean(self, eta: Array) -> Array: ...

    @abstractmethod
    def slope(self, eta: Array) -> Array:
        """The derivative of the mean in η."""

    def within_groups(self, sds: Array) -> tuple[Array, float, float]:
        """A start for random intercepts, from their SDs in a linearised model.

        Gives their SDs, the stretch that carries those and η averaged over the groups to η within a
        group, and then η's shift.
        """
        return sds.clip(max=2), 1.0, 0.0


class Identity(Link):
    name, bounds = "identity", (-np.inf, np.inf)

    def predictor(self, mean: Array) -> Array:
        return mean

    def mean(self, eta: Array) -> Array:
        return eta

    def slope(self, eta: Array) -> Array:
        return np.ones_like(eta)


class Log(Link):
    name, bounds, ratio = "log", (0.0, np.inf), "ratio"

    def predictor(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return capped_exp(eta)

    def slope(self, eta: Array) -> Array:
        return capped_exp(eta)

    def within_groups(self, sds: Array) -> tuple[Array, float, float]:
        """The linearised variance is exp(τ²) − 1, and intercepts raise the mean by exp(τ²/2)."""
        variances = np.log1p(sds**2)
        return np.sqrt(variances), 1.0, float(-variances.sum() / 2)


class ChanceLink(Link):
    """The mean is the distribution function of a latent error."""

    bounds = (0.0, 1.0)
    latent_variance: ClassVar[float]

    @abstractmethod
    def binomial(self, rows: Predicted, orders: range) -> list[Array]:
        """As `Family.derivatives`."""


class Logit(ChanceLink):
    name, ratio, latent_variance = "logit", "odds ratio", np.pi**2 / 3

    def predictor(self, mean: Array) -> Array:
        return np.log(mean) - np.log1p(-mean)

    def mean(self, eta: Array) -> Array:
        odds = capped_exp(eta)
        return odds / (1 + odds)

    def slope(self, eta: Array) -> Array:
        odds = np.exp(-abs(eta))
        return odds / (1 + odds) ** 2

    def binomial(self, rows: Predicted, orders: range) -> list[Array]:
        odds, y, n = rows.exp, rows.tally.y, rows.tally.size
        total, found = 1 + odds, []
        if 0 in orders:
            found.append(rows.total_y_eta() - rows.total_n_log(total))
        if not orders[-1]:
            return found
        expected = odds / total
        expected *= n
        if 1 in orders:
            found.append(y - expected)
        if orders[-1] > 1:
            weight = np.divide(expected, total, out=expected)
            found += [-weight] if 2 in orders else []
        if 3 in orders:
            found.append((1 - 2 / total) * weight)
        return found

    def within_groups(self, sds: Array) -> tuple[Array, float, float]:
        """Averaging over intercepts flattens the curve (Zeger, Liang and Albert)."""
        sds = sds.clip(max=2)
        return sds, float(np.sqrt(1 + 0.346 * (sds**2).sum())), 0.0


class Probit(ChanceLink):
    name, latent_variance = "probit", 1.0

    def predictor(self, mean: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(mean)

    def mean(self, eta: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(eta)

    def slope(self, eta: Array) -> Array:
        return np.exp(-eta * eta / 2) / np.sqrt(2 * np.pi)

    def binomial(self, rows: Predicted, orders: range) -> list[Array]:
        from scipy.special import log_ndtr

        def side(z: Array, sign: int) -> list[Array]:
            log = log_ndtr(z)
            ratio = np.exp(-z * z / 2 - log) / np.sqrt(2 * np.pi)
            second = np.minimum(-ratio * (z + ratio), 0)
            return [log, sign * ratio, second, sign * (-second * (z + 2 * ratio) - ratio)]

        eta = rows.eta.clip(-1e3, 1e3)
        return _both_sides(rows, side(eta, 1), side(-eta, -1), orders)


class Cloglog(ChanceLink):
    name, ratio, latent_variance = "cloglog", "hazard ratio", np.pi**2 / 6

    def predictor(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Array) -> Array:
        return np.asarray(-np.expm1(-capped_exp(eta)))

    def slope(self, eta: Array) -> Array:
        hazard = capped_exp(eta)
        return hazard * np.exp(-hazard)

    def binomial(self, rows: Predicted, orders: range) -> list[Array]:
        hazard = rows.exp.clip(1e-260, 1e80)
        chance = -np.expm1(-hazard)
        ratio = hazard * np.exp(-hazard) / chance
        second = np.minimum(ratio * (1 - hazard - ratio), 0)
        third = second * (1 - hazard - 2 * ratio) - ratio * hazard
        return _both_sides(rows, [np.log(chance), ratio, second, third], [-hazard] * 4, orders)


def _both_sides(
    rows: Predicted, success: list[Array], failure: list[Array], orders: range
) -> list[Array]:
    y, n = rows.tally.y, rows.tally.size
    return rows.totalled([y * success[k] + (n - y) * failure[k] for k in orders], orders)


IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG = Identity(), Log(), Logit(), Probit(), Cloglog()
