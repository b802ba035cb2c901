"""Distributions that are a standard normal score z, bent by a rising function T.

T is known at the nine Gauss-Hermite points, which is the same as knowing T(z) − z = Σ a_k He_k(z)
up to degree eight. The a_k are its *bend*. To first order a_k is the cumulant of order k + 1, so a
value that has correlation ρ with this one, and is otherwise normal, has the bend ρ^(k+1) a_k.
"""

from functools import cache
from math import factorial

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from partialpool.base.arrays import Array
from partialpool.posterior.mixture import Mixture, Transform, normal_rule

ORDERS = 9
SCORES, _SHARES = normal_rule(ORDERS)
_GAPS = np.diff(SCORES)
_FLATTEST = 1e-6  # slope of T


@cache
def _polynomials() -> tuple[Array, Array]:
    """He_k at the scores, and halfway between them."""
    return hermevander(SCORES, ORDERS - 1), hermevander(SCORES[:-1] + _GAPS / 2, ORDERS - 1)


def bend_through(quantiles: Array) -> Array:
    """From T at the scores. Both are `[ORDERS, ...]`."""
    norms = np.array([factorial(k) for k in range(ORDERS)])
    bend = np.tensordot((_polynomials()[0] * _SHARES[:, None] / norms).T, quantiles, 1)
    bend[1] -= 1
    return bend


class BentMixture(Mixture):
    """Its components are centre + sd · T(z).

    Between two scores T is the rational function through both ends and the middle, which always
    rises and has an inverse in closed form.
    """

    def __init__(self, weights: Array, centres: Array, sds: Array, bend: Array) -> None:
        """`bend` is `[ORDERS, K, n]`."""
        at_scores, at_middles = _polynomials()
        knots = np.tensordot(at_scores, bend, 1) + SCORES[:, None, None]
        middles = np.tensordot(at_middles, bend, 1) + (SCORES[:-1] + _GAPS / 2)[:, None, None]
        for k in range(ORDERS // 2, ORDERS - 1):
            np.maximum(knots[k + 1], knots[k] + _FLATTEST, out=knots[k + 1])
            np.minimum(knots[-k - 2], knots[-k - 1] - _FLATTEST, out=knots[-k - 2])
        halfway = ((middles - knots[:-1]) / np.diff(knots, axis=0)).clip(0.25, 0.75)
        self._knots, self._odds = knots, (1 - halfway) / halfway
        self._centres, self._sds = centres, np.maximum(sds, 1e-150)
        mean = np.tensordot(_SHARES, knots, 1)
        self.weights, self.means = weights, centres + sds * mean
        self.variances = sds**2 * np.tensordot(_SHARES, (knots - mean) ** 2, 1)

    def _pieces(self, piece: Array, flat: Array) -> tuple[Array, Array, Array]:
        """The start, rise and odds of one piece of T for each of the `flat` components."""
        here = piece * self.means.size + flat
        start = self._knots.take(here)
        return start, self._knots.take(here + self.means.size) - start, self._odds.take(here)

    def _flat(self, nodes: Array, items: Array) -> Array:
        return nodes[:, None] * self.means.shape[1] + items

    def components(self, x: Array, items: Array) -> tuple[Array, Array]:
        from scipy.special import ndtr

        sds = self._sds.take(items, axis=1)
        value = (x - self._centres.take(items, axis=1)) / sds
        piece = (self._knots[1:-1].take(items, axis=2) < value).sum(axis=0)
        start, rise, odds = self._pieces(piece, self._flat(np.arange(len(sds)), items))
        share = (value - start) / rise
        inside = share.clip(0, 1)
        divisor = 1 + (odds - 1) * inside
        slope = odds / divisor**2 * _GAPS[piece]
        z = SCORES[piece] + _GAPS[piece] * odds * inside / divisor + slope * (share - inside)
        z = z.clip(-35, 35)
        return ndtr(z), np.exp(-z * z / 2) * slope / (np.sqrt(2 * np.pi) * rise * sds)

    def _transformed(self, transform: Transform) -> tuple[Array, Array]:
        centre, first, second = transform(self.means), 0.0, 0.0
        for knot, share in zip(self._knots, _SHARES, strict=True):
            change = transform(self._centres + self._sds * knot) - centre
            first, second = first + share * change, second + share * change**2
        return centre + first, np.asarray(second - np.square(first))

    def bent(self, values: Array, nodes: Array) -> Array:
        """Carries `[draws, n]` values from the unbent normals at these nodes."""
        centres, sds = self._centres[nodes], self._sds[nodes]
        z = (values - centres) / sds
        piece = np.searchsorted(SCORES[1:-1], z)
        start, rise, odds = self._pieces(piece, self._flat(nodes, np.arange(z.shape[1])))
        share = (z - SCORES[piece]) / _GAPS[piece]
        inside = share.clip(0, 1)
        divisor = odds - (odds - 1) * inside
        return centres + sds * (
            start + rise * (inside + odds / divisor * (share - inside)) / divisor
        )
