"""Successes out of n trials, where each row's own chance is beta with mean μ and precision φ.

With a = μφ, b = φ − a, and the rising factorial (a)ₖ = Γ(a + k)/Γ(a),

    p(y) = C(n, y) · (a)_y · (b)_{n−y} / (φ)ₙ
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.beta_shapes import Shapes
from partialpool.families.binomial import Binomial
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOGIT
from partialpool.families.parameters import overdispersion
from partialpool.families.special import log_factorial, log_rising, polygamma
from partialpool.families.tally import Predicted, Tally

_SUMMED_UP_TO = 300  # successes, beyond which an integral costs less than the sum


class BetaBinomial(Family):
    name, label, quantity = "beta_binomial", "beta-binomial", "proportion"
    links = (LOGIT,)
    parameters = (overdispersion("precision"),)
    is_discrete = has_trials = True
    is_log_concave = fits_totals = False

    @property
    def precision(self) -> Array | float:
        return self.values["dispersion"]

    @property
    def additive(self) -> Family:
        return Binomial(LOGIT)

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        return {"dispersion": 10.0}

    def read(self, response: OutcomeReader) -> Outcome:
        outcome = response.successes()
        if outcome.size is None or outcome.size.max() < 2:
            response.reject(
                "has one trial in each row, which cannot vary more than chance makes it. Give rows "
                "of several trials, or leave the overdispersion out"
            )
        return outcome

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        """The totals are for each number of trials: its rows, and their Σ log C(n, y)."""
        trials, which = np.unique(size, return_inverse=True)
        ways = log_factorial(size) - log_factorial(y) - log_factorial(size - y)
        totals = np.array([trials, *(np.bincount(which, frequency * line) for line in (1.0, ways))])
        tally = Tally(y, size, np.array([y, size - y]))
        return Tallied(tally, 0.0 if offset is None else offset, totals)

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        counts, shapes = rows.tally.detail, Shapes(rows, self.precision)
        assert counts is not None
        spread = shapes.spread

        def side(shape: Array, count: Array, order: int) -> Array:
            risen = polygamma(order - 1, spread(shape) + count)
            return risen - spread(polygamma(order - 1, shape))

        found = shapes.chained(side, counts, orders)
        if 0 in orders:
            plain = counts[0] * spread(np.log(shapes.mean)) + counts[1] * spread(
                np.log(shapes.rest)
            )
            extra = log_rising(counts[0], shapes.a, spread) + log_rising(
                counts[1], shapes.b, spread
            )
            found.insert(0, plain + extra)
        frequency = rows.tally.size / np.maximum(counts.sum(axis=0), 1)
        return rows.totalled([frequency * values for values in found], orders)

    def constant(self, totals: Array) -> Array:
        trials, rows, ways = totals
        return ways.sum() - log_rising(trials, self.precision) @ rows

    def variance(self, mean: Array, size: Array) -> Array:
        return size * mean * (1 - mean) * (1 + (size - 1) / (self.precision + 1))

    def _shapes(self, mean: Array) -> list[Array]:
        return [np.maximum(part, 1e-40) * self.precision for part in (mean, 1 - mean)]

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        a, b = self._shapes(mean)
        short = np.clip(np.floor(y), 0, np.maximum(size - 1, 0))
        chance = _summed if short.max(initial=0) <= _SUMMED_UP_TO else _integrated
        return np.where(y >= size, 1.0, chance(short, np.maximum(size, 1), a, b).clip(0, 1))

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        a, b = self._shapes(mean)
        return rng.binomial(size.astype(np.int64), rng.beta(a, b))

    def latent_variance(self, typical: float) -> float:
        return LOGIT.latent_variance


def _summed(y: Array, n: Array, a: Array, b: Array) -> Array:
    log_term = log_rising(n, b) - log_rising(n, a + b) + n * np.log(b / (a + b))
    total = np.exp(log_term) + 0 * y
    for k in range(int(y.max(initial=0))):
        left = np.maximum(n - k, 1)
        log_term = log_term + np.log(left * (a + k) / ((k + 1) * (b + (left - 1))))
        total += np.exp(np.where(k < y, log_term, -np.inf))
    return total


def _integrated(y: Array, n: Array, a: Array, b: Array) -> Array:
    """The chance that Beta(a, b) lies under Beta(y + 1, n − y), over the narrower one's logit."""
    from scipy.special import betainc, expit

    c, d = y + 1, n - y
    is_own = 1 / a + 1 / b < 1 / c + 1 / d
    p, q, r, s = (np.where(is_own, *pair) for pair in ((a, c), (b, d), (c, a), (d, b)))
    mode, width = np.log(p / q), 1.5 * np.sqrt(1 / p + 1 / q)
    mass = under = np.zeros(())
    for t in np.linspace(-3, 3, 41):
        step = width * np.sinh(t)
        weight = np.cosh(t) * np.exp(p * step - (p + q) * np.log1p(expit(mode) * np.expm1(step)))
        mass, under = mass + weight, under + weight * betainc(r, s, expit(mode + step))
    return np.where(is_own, 1 - under / mass, under / mass)


FAMILY = BetaBinomial
