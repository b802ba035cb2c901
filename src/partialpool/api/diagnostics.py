"""A fit's checks of itself."""

from typing import TYPE_CHECKING

import numpy as np

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.data.request import Role
from partialpool.design.build import build
from partialpool.fitting.choice import fit_model
from partialpool.results import groups
from partialpool.results.quantity import At

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from partialpool.results.verify import Verification


class Diagnostics(FitCore):
    @long_running
    def verify(
        self, factor: str | None = None, term: str | None = None, *, at: At = None
    ) -> "Verification":
        """The table with `given="all"` again, by direct integration of the likelihood.

        Where a factor of one term has a learned shape, both routes use that shape.

        Parameters
        ----------
        factor : str, optional
            The grouping factor. By default it is the innermost.
        term : str, optional
            The factor's random term. By default it is the first.
        at
            Where the values stand, as in `groups`.

        Returns
        -------
        Verification
            Its `table` sets the two side by side. `max_difference` is their largest gap in
            `estimate` or `se`, in units of `se`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> bool(fit.verify().max_difference < 0.001)
        True
        """
        from partialpool.results.verify import Verification, verify

        difference, table = verify(self._fitted, groups.quantity_of(self._fitted, factor, term, at))
        return Verification(difference, self._frame(table))

    @long_running
    def check(self, time: "str | ArrayLike | None" = None) -> Frame:
        """Tests the model's assumptions against the data.

        Where an engine summed over 900,000 rows, the checks on rows read about 180,000 of them:
        the groups that fit worst, and others at random.

        Parameters
        ----------
        time : str or array-like, optional
            What orders a group's rows: a column's name, or one value for each row. By default it
            is the column in `ar1=`, or else the rows' own order.

        Returns
        -------
        DataFrame
            One row for each finding: its `check`, `group`, `statistic`, `message` and `remedy`.
            The remedy is a call where one option repairs it, and otherwise advice.

        Examples
        --------
        >>> fit = pp.slopes("examples/sleepstudy.csv", "Reaction", x="Days", by="Subject")
        >>> fit.check(time="Days").set_index("check").loc["dependence", "remedy"]
        "pp.slopes(data, 'Reaction', x='Days', by='Subject', ar1='Days')"
        """
        from partialpool.sums.sampling import sampled_rows

        self._design.require_independent("check()")
        spec, name = self._design.spec, time if isinstance(time, str) else None
        source = self._source if self._can_read_rows else None
        if source and (some := sampled_rows(self._fitted, source, name)):
            fitted, with_rows = self._fitted, fit_model(*build(spec, some[0]))
            values = some[1] if name else time
        else:
            fitted = with_rows = self._with_rows
            values = self._column(name) if name else time
        # Only now, so that SciPy's memory does not add to that of the reading.
        from partialpool.checks.run import findings_table, run_checks, times_of

        order = None if time is None else times_of(with_rows, values)
        return self._frame(findings_table(spec, run_checks(fitted, order, name, with_rows)))

    def _column(self, name: str) -> Array:
        if self._source is None:
            raise PartialPoolError(f"The fit no longer has its data, so it cannot read {name!r}.")
        return np.asarray(self._source.load([(name, Role.NUMBER)]).columns[name, Role.NUMBER])

    @long_running
    def leverage(self, factor: str | None = None, term: str | None = None) -> Frame:
        """How much of each group's slope rests on one point, and the slope without it.

        Parameters
        ----------
        factor : str, optional
            The grouping factor. By default it is the innermost.
        term : str, optional
            The random slope. By default it is the first that is on a number.

        Returns
        -------
        DataFrame
            One row for each group: `n`, the share of Σ(x − x̄)² in its top point (`top_share`),
            `effective_points`, that point's `top_row` counted from 1, and the group's `own` slope
            and the share `borrowed`, each also `_without` the point.

        Examples
        --------
        >>> fit = pp.slopes("examples/sleepstudy.csv", "Reaction", x="Days", by="Subject")
        >>> fit.leverage()[["Subject", "top_share", "own", "own_without"]].head(2).round(2)
          Subject  top_share    own  own_without
        0    s308       0.25  21.76        19.57
        1    s309       0.25   2.26         1.27
        """
        from partialpool.checks.leverage import leverage_table

        index = self._design.factor_index(factor)
        which = None if term is None else self._design.term_index(index, term)
        return self._frame(leverage_table(self._with_rows, index, which))

    @long_running
    def influence(self, factor: str | None = None) -> Frame:
        """The population's values and τ with each group left out.

        Parameters
        ----------
        factor : str, optional
            The grouping factor. By default it is the innermost.

        Returns
        -------
        DataFrame
            One row for each group: `n`, `cooks_distance` for the fixed effects, and each
            parameter's value without the group.

        Examples
        --------
        >>> fit = pp.slopes("examples/sleepstudy.csv", "Reaction", x="Days", by="Subject")
        >>> fit.influence().nlargest(1, "cooks_distance").round(2)
          Subject   n  cooks_distance   tau  sigma   Days
        8    s335  10            0.26  5.06  26.19  11.25
        """
        from partialpool.inference.influence import influence

        self._design.require_independent("influence()")
        return self._frame(influence(self._fitted, self._design.factor_index(factor)))

    @long_running
    def cross_validate(self, folds: int = 5, seed: int = 0) -> Frame:
        """The held-out error of separate, complete and partial pooling.

        Parameters
        ----------
        folds : int, default 5
            The number of parts into which each group's rows are split.
        seed : int, default 0
            The same seed gives the same result.

        Returns
        -------
        DataFrame
            Each `estimator`'s mean `squared_error`, its `excess` over partial pooling's, and the
            `se` of that excess.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.cross_validate()[["estimator", "squared_error"]].round(2)
          estimator  squared_error
        0  separate           0.72
        1  complete           0.73
        2   partial           0.67
        """
        from partialpool.inference.validation import cross_validate

        self._design.spec.require_likelihood("cross_validate()")
        self._design.require_independent("cross_validate()")
        return self._frame(cross_validate(self._with_rows, folds, seed))
