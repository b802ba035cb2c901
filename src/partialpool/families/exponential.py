"""Families whose log-likelihood is a·η − c·exp(sη), with s = 1 or −1.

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

    @abstractmethod
    def coefficients(self, tally: Tally) -> tuple[Array, Array]:
        """a and c."""

    def _terms(self, rows: Predicted) -> tuple[Array, Array]:
        """a, and c·exp(sη)."""
        linear, curved = self.coefficients(rows.tally)
        return linear, curved * rows.exp if self.sign > 0 else curved / np.maximum(rows.exp, 1e-130)

    def derivatives(self, rows: Predicted, orders: range) -> list[Array]:
        linear, curved = self._terms(rows)

        def derivative(order: int) -> Array:
            if order == 0:
                return rows.total(linear * rows.eta - curved)
            signed = curved if self.sign**order > 0 else -curved
            return linear - signed if order == 1 else -signed

        return list(map(derivative, orders))

    def collapsed(self, rows: Grouped) -> Collapsed:
        """η must be moderate, since its exponential is not capped."""
        linear, curved = self.coefficients(rows.tally)
        curved = curved * np.exp(rows.eta if self.sign > 0 else -rows.eta)
        all_linear, at_zero = self.coefficients(rows.runs.totals.tally)
        all_curved = np.maximum(rows.total(curved), _TINY)
        eta = self.sign * np.log(all_curved / np.maximum(at_zero, _TINY))

        def to_rows(by_group: Array) -> Array:
            return linear + curved * rows.runs.groups.spread((by_group - all_linear) / all_curved)

        return Collapsed(eta, rows.total(linear * rows.eta) - all_linear * eta, to_rows)
