"""Shares between 0 and 1, with mean μ and variance μ(1 − μ)/(1 + φ). With a = μφ and b = φ − a,

log p(y) = a·log y + b·log(1 − y) − log Γ(a) − log Γ(b) + log Γ(φ) − log y − log(1 − y)
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.beta_shapes import Shapes
from partialpool.families.binomial import Binomial
from partialpool.families.family import Family, Outcome, OutcomeReader, Tallied
from partialpool.families.links import LOGIT
from partialpool.families.parameters import FamilyParameter
from partialpool.families.special import polygamma
from partialpool.families.tally import Predicted, Tally


class Beta(Family):
    name, label, quantity = "beta", "beta", "mean"
    links = (LOGIT,)
    parameters = (FamilyParameter("dispersion", "precision", np.exp, np.log),)
    is_log_concave = fits_totals = False

    @property
    def precision(self) -> Array | float:
        return self.values["dispersion"]

    @property
    def additive(self) -> Family:
        return Binomial(LOGIT)

    def starting_values(self, y: Array, mean: Array, size: Array) -> dict[str, float]:
        spread = np.mean((y - mean) ** 2 / (mean * (1 - mean)))
        return {"dispersion": float(1 / np.clip(spread, 1e-10, 0.7) - 1)}

    def read(self, response: OutcomeReader) -> Outcome:
        y = response.numbers().y
        rule = "a beta outcome must lie strictly between 0 and 1"
        response.refuse((y <= 0) | (y >= 1), y, rule)
        return Outcome(y, np.ones(len(y)))

    def tallied(self, y: Array, size: Array, offset: Array | None, frequency: Array) -> Tallied:
        share = np.where(size > 0, y, 0.5)
        logs = np.array([np.log(share), np.log1p(-share)])
        totals = np.array([size @ frequency, logs.sum(axis=0) @ (size * frequency)])
        return Tallied(Tally(y * size, size, logs), 0.0 if offset is None else offset, totals)

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        from scipy.special import gammaln

        assert rows.tally.detail is not None
        shapes = Shapes(rows, self.precision)

        def side(shape: Array, log: Array, order: int) -> Array:
            return (log if order == 1 else 0.0) - shapes.spread(polygamma(order - 1, shape))

        found = shapes.chained(side, rows.tally.detail, orders)
        if 0 in orders:
            logs, a, b = rows.tally.detail, shapes.a, shapes.b
            linear = shapes.spread(a) * logs[0] + shapes.spread(b) * logs[1]
            found.insert(0, linear - shapes.spread(gammaln(a) + gammaln(b)))
        return rows.totalled([rows.tally.size * values for values in found], orders)

    def constant(self, totals: Array) -> Array:
        from scipy.special import gammaln

        return np.squeeze(totals[0] * gammaln(self.precision) - totals[1])

    def variance(self, mean: Array, size: Array) -> Array:
        return size * mean * (1 - mean) / (1 + self.precision)

    def _shapes(self, mean: Array) -> list[Array]:
        return [np.maximum(part * self.precision, 1e-300) for part in (mean, 1 - mean)]

    def cdf(self, y: Array, mean: Array, size: Array) -> Array:
        from scipy.special import betainc

        return betainc(*self._shapes(mean), np.clip(y, 0, 1))

    def sample(self, mean: Array, size: Array, rng: np.random.Generator) -> Array:
        a, b = self._shapes(mean)
        return rng.beta(a, b).clip(1e-300, 1 - 1e-16)

    def latent_variance(self, typical: float) -> Array:
        a, b = self._shapes(np.asarray(typical))
        return polygamma(1, a) + polygamma(1, b)


FAMILY = Beta
