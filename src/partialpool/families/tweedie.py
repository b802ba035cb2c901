"""Amounts that may be 0: a Poisson number of gamma claims. From an exposure n the mean is nμ and
the variance nφμᵖ, with 1 < p < 2. With α = (2 − p)/(p − 1), the shape of one claim,

    log p(y) = −y·μ^(1−p) / (φ(p − 1)) − n·μ^(2−p) / (φ(2 − p)) + log W(z) − log y
    W(z) = Σ zʲ / (j! Γ(jα)),     z = n·y^α / (φ^(1+α) (p − 1)^α (2 − p))

as in Dunn and Smyth (2005). A zero has only the second term. W is free of μ, and smooth in log z,
so the series is summed on a grid and not for each row.
"""

from collections.abc import Mapping

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.grouping import Grouping
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOG
from partialpool.families.parameters import FamilyParameter
from partialpool.families.poisson import Poisson
from partialpool.families.tally import Predicted, Tally

_REACH = 0.49  # of p from 1.5. At 1 the density is a comb, and at 2 there are no zeros.
_SPACING = 0.05  # of the grid in log z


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
        """The totals are log y, log n and the frequency of each row that is not zero."""
        some = y > 0
        totals = np.array([np.log(y[some]), np.log(size[some]), frequency[some]])
        return Tallied(Tally(y, size), 0.0 if offset is None else offset, totals)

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
        along_power = along_power * _REACH * np.cos(self.coordinates[:, 1])
        return np.column_stack([along_log_dispersion, along_power])

    def constant(self, totals: Array) -> Array:
        pairs = list(zip(np.ravel(self.dispersion), np.ravel(self.power), strict=True))
        found = {pair: _log_series(totals, *pair) for pair in set(pairs)}
        return np.reshape([found[pair] for pair in pairs], np.shape(self.power)[:1])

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
        first, stride, count = _terms_near(number, 6.5 * sd + 5, sd / np.sqrt(1 + shape))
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


def _terms_near(peak: Array, reach: Array, width: Array) -> tuple[Array, Array, int]:
    """The first j, the stride and the number of terms of a series over j = 1, 2, ...

    A smooth bump that is clear of j = 1 has the same sum at any stride that is under its `width`.
    """
    first = np.maximum(np.floor(peak - reach), 1)
    stride = np.where(first > 1, np.maximum(np.floor(width / 1.2), 1), 1)
    return first, stride, int(((peak + reach - first) / stride).max(initial=0)) + 2


def _log_series(totals: Array, phi: float, p: float) -> float:
    """Σ log W − log y, by cubic Hermite interpolation of what log W's asymptote leaves."""
    from scipy.special import gammaln

    log_y, log_n, frequency = totals
    if not len(frequency):
        return 0.0
    alpha = (2 - p) / (p - 1)
    log_z = alpha * (log_y - np.log(p - 1)) + log_n - (1 + alpha) * np.log(phi) - np.log(2 - p)

    def peak_at(log_z: Array) -> Array:
        return np.exp(np.minimum((log_z - alpha * np.log(alpha)) / (1 + alpha), 25))

    cell = np.floor(log_z / _SPACING)
    t, lowest = log_z / _SPACING - cell, cell.min()
    cells, used = Grouping.of_keys((cell - lowest).astype(np.intp), int(cell.max() - lowest) + 1)
    knots = np.union1d(used, used + 1)
    grid = (lowest + knots) * _SPACING
    peak = peak_at(grid)
    sd = np.sqrt(peak / (1 + alpha))
    first, stride, count = _terms_near(peak, 7.5 * sd + 4, sd)
    j = first + np.arange(count)[:, None] * stride
    logs = j * grid - gammaln(j + 1) - gammaln(j * alpha)
    top = logs.max(axis=0)
    terms = np.exp(logs - top)
    value = top + np.log(stride * terms.sum(axis=0)) - (1 + alpha) * peak
    slope = ((j * terms).sum(axis=0) / terms.sum(axis=0) - peak) * _SPACING

    left = np.searchsorted(knots, used)
    rise, start, end = value[left + 1] - value[left], slope[left], slope[left + 1]
    cubic = np.array([start + end - 2 * rise, 3 * rise - 2 * start - end, start, value[left]])
    a, b, c, d = cubic.take(cells.codes, axis=1)
    rest = ((a * t + b) * t + c) * t + d
    return float((rest + (1 + alpha) * peak_at(log_z) - log_y) @ frequency)


FAMILY = Tweedie
