"""What a fit says about each group, and about new rows."""

from typing import Any

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.data.source import source_of
from partialpool.fitting.fitted import Given
from partialpool.results import decisions, groups, population, predict
from partialpool.results.quantity import At


class GroupMethods(FitCore):
    @long_running
    def groups(
        self,
        factor: str | None = None,
        term: str | None = None,
        *,
        level: float = 0.95,
        given: Given = None,
        at: At = None,
    ) -> Frame:
        """One row for each group: its own value, how much it borrowed, and its pooled value.

        A group's value is its average over all the data's rows, on the response's scale. `at` puts
        it at the average row (`"mean"`) or at some columns' values (a dict). `term` asks for one
        of a formula's coefficients. `describe` says in words what a table holds.
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(groups.group_table(self._fitted, quantity, level, given))

    @long_running
    def effects(self, factor: str | None = None) -> Frame:
        """Each group's deviation from the population, as lme4's `ranef`."""
        return self._frame(population.effect_table(self._fitted, self._design.factor_index(factor)))

    @long_running
    def predict(
        self, new: Any, interval: str = "mean", *, level: float = 0.95, given: Given = None
    ) -> Frame:
        """One row for each row of `new`. A new group gets the population and its spread."""
        return self._frame(predict.predict(self._fitted, source_of(new), interval, level, given)[0])

    @long_running
    def explain(
        self, group: object, factor: str | None = None, term: str | None = None, *, at: At = None
    ) -> str:
        """How much a group borrowed, from whom and why, and what would change that."""
        from partialpool.results.explain import explain

        return explain(self._fitted, groups.quantity_of(self._fitted, factor, term, at), group)

    @long_running
    def draws(
        self,
        n: int = 4000,
        seed: int = 0,
        *,
        factor: str | None = None,
        term: str | None = None,
        given: Given = None,
        at: At = None,
    ) -> Array:
        """Joint posterior draws, n × groups, in the order of `groups()`."""
        return decisions.draws(
            self._fitted, groups.quantity_of(self._fitted, factor, term, at), n, seed, given
        )

    @long_running
    def ranks(
        self,
        top: int | None = None,
        *,
        factor: str | None = None,
        term: str | None = None,
        level: float = 0.95,
        seed: int = 0,
        given: Given = None,
        at: At = None,
    ) -> Frame:
        """Expected ranks, where 1 is the largest, and the chance of being in the `top` few."""
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(decisions.ranks(self._fitted, quantity, top, level, seed, given))

    @long_running
    def contrast(
        self,
        a: object,
        b: object,
        *,
        factor: str | None = None,
        term: str | None = None,
        level: float = 0.95,
        seed: int = 0,
        given: Given = None,
        at: At = None,
    ) -> Frame:
        """Group `a` less group `b`, with its interval and the chance that it is positive."""
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(decisions.contrast(self._fitted, quantity, a, b, level, seed, given))

    @long_running
    def exceeds(
        self,
        threshold: float,
        *,
        factor: str | None = None,
        term: str | None = None,
        given: Given = None,
        at: At = None,
    ) -> Frame:
        """Each group's chance of lying above the threshold.

        Flag those whose `fdr` is under your rate.
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at)
        return self._frame(decisions.exceeds(self._fitted, quantity, threshold, given))
