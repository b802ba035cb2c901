"""Families whose log-likelihood is k·(a·sη − c·exp(sη)), with s = 1 or −1.

An intercept scales every row's exponential alike. So a group is one row with the totals of a and
c, at the η for which c·exp(sη) is the rows' sum, and the rest is free of the intercept.
"""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from partialpool.base.arrays import Array
from partialpool.families.family import Collapsed, Family
from partialpool.families.links import LOG
from partialpool.families.tally import Grouped, Predicted, Tally

_TINY = 1e-300


class OneExponential(Family):
    links = (LOG,)
    collapses = True
    sign: ClassVar[int]  # s

    @property
    def shape(self) -> Array | float:
        """k."""
        return 1.0

    @abstractmethod
    def coefficients(self, tally: Tally) -> tuple[Array, Array]:
        """a and c."""

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        linear, curved = self.coefficients(rows.tally)
        curved = curved * rows.exp if self.sign > 0 else curved / np.maximum(rows.exp, 1e-130)

        def derivative(order: int) -> Array:
            if order == 0:
                along = rows.total(linear * rows.eta)
                return self.shape * (self.sign * along - rows.total(curved))
            scale = self.shape * self.sign**order
            return scale * (linear - curved) if order == 1 else -scale * curved

        return list(map(derivative, orders))

    def collapsed(self, rows: Grouped) -> Collapsed:
        """η must be moderate, since its exponential is not capped."""
        linear, factor = self.coefficients(rows.tally)
        curved = np.exp(rows.eta if self.sign > 0 else -rows.eta)
        curved *= factor
        all_linear, at_zero = self.coefficients(rows.runs.totals.tally)
        all_curved = np.maximum(rows.total(curved), _TINY)
        eta = self.sign * np.log(all_curved / np.maximum(at_zero, _TINY))
        scale = self.shape * self.sign

        def to_rows(by_group: Array) -> Array:
            by_row = rows.runs.groups.spread((by_group - scale * all_linear) / all_curved)
            by_row *= curved
            by_row += scale * linear
            return by_row

        return Collapsed(eta, scale * (rows.total(linear * rows.eta) - all_linear * eta), to_rows)
