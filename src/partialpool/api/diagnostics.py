"""A fit's checks of itself."""

from typing import TYPE_CHECKING, Any

import numpy as np

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.request import Role
from partialpool.results import groups

if TYPE_CHECKING:
    from partialpool.results.verify import Verification


class Diagnostics(FitCore):
    @long_running
    def verify(self, factor: str | None = None, term: str | None = None) -> "Verification":
        """The table with `given="all"` again, by direct integration of the rows' likelihood."""
        from partialpool.results.verify import Verification, verify

        difference, table = verify(
            self._fitted, groups.quantity_of(self._fitted, factor, term, None)
        )
        return Verification(difference, self._frame(table))

    @long_running
    def check(self, time: Any = None) -> Frame:
        """One row for each finding.

        `time` orders the rows: a column's name, or one value for each row.
        """
        from partialpool.checks.run import findings_table, run_checks, times_of

        fitted = self._with_rows
        name, values = (time, self._column(time)) if isinstance(time, str) else (None, time)
        order = None if time is None else times_of(fitted, values)
        return self._frame(findings_table(self._design.spec, run_checks(fitted, order, name)))

    def _column(self, name: str) -> Array:
        if self._source is None:
            raise PartialPoolError(f"The fit no longer has its data, so it cannot read {name!r}.")
        return np.asarray(self._source.load([(name, Role.NUMBER)]).columns[name, Role.NUMBER])

    @long_running
    def leverage(self, factor: str | None = None, term: str | None = None) -> Frame:
        """How much of each group's slope rests on one point, and the slope without that point."""
        from partialpool.checks.leverage import leverage_table

        index = self._design.factor_index(factor)
        which = None if term is None else self._design.term_index(index, term)
        return self._frame(leverage_table(self._with_rows, index, which))

    @long_running
    def influence(self, factor: str | None = None) -> Frame:
        """The population's values and τ with each group left out."""
        from partialpool.inference.influence import influence

        return self._frame(influence(self._fitted, self._design.factor_index(factor)))

    @long_running
    def cross_validate(self, folds: int = 5, seed: int = 0) -> Frame:
        """The held-out error of separate, complete and partial pooling."""
        from partialpool.inference.validation import cross_validate

        return self._frame(cross_validate(self._with_rows, folds, seed))
