"""Amounts that may be 0: a Poisson number of gamma claims. From an exposure n the mean is nμ and
the variance nφμᵖ, with 1 < p < 2.

    log p(y) = −y·μ^(1−p) / (φ(p − 1)) − n·μ^(2−p) / (φ(2 − p)) + log W − log y

A zero has only the second term. W is free of μ: see `claim_series`.
"""

from collections.abc import Mapping

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.claim_series import ClaimSeries, terms_near
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOG
from partialpool.families.parameters import FamilyParameter
from partialpool.families.poisson import Poisson
from partialpool.families.tally import Predicted, Tally

_REACH = 0.49  # of p from 1.5. At 1 the density is a comb, and at 2 there are no zeros.


def _power(free: Array) -> Array:
    """Its limits are ordinary points."""
    return 1.5 + _REACH * np.sin(free)


def _free(power: Array) -> Array:
    return np.arcsin(np.clip((power - 1.5) / _REACH, -1, 1))


class Tweedie(Family):
    name, label = "tweedie", "Tweedie"
    links = (LOG,)
    parameters = (
        FamilyParameter("dispersion", "dispersion φ", np.exp, np.log),
        FamilyParameter("power", "power p", _power, _free, (1.5 - _REACH, 1.5 + _REACH)),
    )
    lacking = "amounts above 0", "finite amounts"
    without_zeros = "gamma"

    @property
    def dispersion(self) -> Array | float:
        return self.values["dispersion"]

    @property
    def power(self) -> Array | float:
        return self.values["power"]

    @property
    def additive(self) -> Family:
        """A sum is Tweedie too, but its distribution function is too slow for a funnel's curves."""
        return Poisson(LOG)

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        misfit = self.with_values({"dispersion": 1.0, "power": 1.5}).deviance(y, mean, size)
        return {"dispersion": float(max(misfit.mean(), 1e-12)), "power": 1.5}

    def read(self, response: OutcomeReader) -> Outcome:
        return response.amounts()

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        series = ClaimSeries(y, size, frequency)
        return Tallied(Tally(y, size), 0.0 if offset is None else offset, series)

    def _terms(self, rows: Predicted) -> tuple[Array, Array]:
        """y·μ^(1−p)/φ and n·μ^(2−p)/φ."""
        eta = rows.eta.clip(-300, 300)
        falling = np.exp((1 - self.power) * eta - np.log(self.dispersion))
        return rows.tally.y * falling, rows.tally.size * falling * rows.exp.clip(1e-130, 1e130)

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        (falling, rising), p = self._terms(rows), self.power
        found = [falling * (1 - p) ** (k - 1) - rising * (2 - p) ** (k - 1) for k in orders]
        return rows.totalled(found, orders)

    def along_own(self, rows: Predicted, weights: Mapping[int, Array | float]) -> Array:
        along_log_dispersion = along_power = np.zeros(())
        falling, rising = self._terms(rows)
        for term, rate in ((falling, 1 - self.power), (-rising, 2 - self.power)):
            value = term * sum(w * rate ** (k - 1) for k, w in weights.items())
            by_rate = term * sum(w * (k - 1) * rate ** (k - 2) for k, w in weights.items())
            along_log_dispersion = along_log_dispersion - value.sum(axis=-1)
            along_power = along_power - (value * rows.eta + by_rate).sum(axis=-1)
        return self._in_coordinates(along_log_dispersion, along_power)

    def _series(self, totals: ClaimSeries) -> Array:
        return np.array(list(map(totals.at, np.ravel(self.dispersion), np.ravel(self.power))))

    def constant(self, totals: ClaimSeries) -> Array:
        return self._series(totals)[:, 0].reshape(np.shape(self.power)[:1])

    def constant_along_own(self, totals: ClaimSeries) -> Array:
        return self._in_coordinates(*self._series(totals).T[1:])

    def _in_coordinates(self, along_log_dispersion: Array, along_power: Array) -> Array:
        along_free = along_power * _REACH * np.cos(self.coordinates[:, 1])
        return np.column_stack([along_log_dispersion, along_free])

    def _claims(self, mean: Array, size: Array) -> tuple[Array, Array | float, Array]:
        """Their expected number, and one claim's shape and scale."""
        p, phi, mean = self.power, self.dispersion, np.maximum(mean, 1e-300)
        number = size * mean ** (2 - p) / (phi * (2 - p))
        return number.clip(1e-300, 1e15), (2 - p) / (p - 1), phi * (p - 1) * mean ** (p - 1)

    def variance(self, mean: Array, size: Array) -> Array:
        return size * self.dispersion * mean**self.power

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import gammainc, gammaln

        number, shape, scale = self._claims(mean, size)
        sd = np.sqrt(number)
        first, stride, count = terms_near(number, 6.5 * sd + 5, sd / np.sqrt(1 + shape))
        total = np.exp(-number) + 0 * y
        for k in range(count):
            j = first + k * stride
            chance = stride * np.exp(j * np.log(number) - number - gammaln(j + 1))
            total += chance * gammainc(j * shape, y / scale)
        return np.minimum(total, 1)

    def below(self, y: Array, mean: Array, size: Array) -> Array:
        return np.where(y > 0, self.cdf(y, mean, size), 0.0)

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        number, shape, scale = self._claims(mean, size)
        return rng.gamma(shape * rng.poisson(number), scale)

    def deviance(self, y: Array, mean: Array, size: Array) -> Array:
        p, rate = self.power, y / np.maximum(size, 1e-300)
        saturated = rate ** (2 - p) / ((1 - p) * (2 - p))
        fitted = rate * mean ** (1 - p) / (1 - p) - mean ** (2 - p) / (2 - p)
        return 2 * size * (saturated - fitted) / self.dispersion

    def latent_variance(self, typical: float) -> Array:
        return np.log1p(self.dispersion * typical ** (self.power - 2))


FAMILY = Tweedie
