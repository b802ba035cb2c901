"""A fit's tests, intervals and simulations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.base.errors import require_choice, require_number
from partialpool.models.fitted import Fitted

if TYPE_CHECKING:
    pass


class Inference(FitCore):
    def _for_test(self, df: str) -> Fitted:
        return self._with_rows if df == "cr2" else self._fitted

    @long_running
    def tests(self, df: str = "satterthwaite", *, level: float = 0.95) -> Frame:
        """`fixed` by another method: "kenward-roger", "cr2" (cluster-robust), "wald" or "lr"."""
        from partialpool.inference.hypotheses import tests

        return self._frame(tests(self._for_test(df), df, level))

    @long_running
    def anova(self, df: str = "satterthwaite") -> Frame:
        """Type III tests of the fixed terms."""
        from partialpool.inference.hypotheses import anova

        return self._frame(anova(self._for_test(df), df))

    @long_running
    def hypothesis(
        self,
        weights: str | Mapping[str, float] | Sequence[str | Mapping[str, float]],
        equals: float | Sequence[float] = 0.0,
        *,
        df: str = "satterthwaite",
    ) -> Frame:
        """Tests a combination of fixed effects, such as `{"a": 1, "b": -1}`, or a list of them
        jointly.
        """
        from partialpool.inference.hypotheses import hypothesis

        return self._frame(hypothesis(self._for_test(df), weights, equals, df))

    @long_running
    def marginal_means(
        self,
        by: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        df: str = "satterthwaite",
        level: float = 0.95,
    ) -> Frame:
        """The mean at each level of a fixed category, as R's emmeans."""
        from partialpool.inference.marginal_means import marginal_means

        return self._frame(marginal_means(self._for_test(df), by, at, df, level))

    @long_running
    def pairwise(
        self,
        by: str | Sequence[str],
        *,
        at: Mapping[str, Any] | None = None,
        df: str = "satterthwaite",
        level: float = 0.95,
    ) -> Frame:
        """The differences between the marginal means."""
        from partialpool.inference.marginal_means import pairwise

        return self._frame(pairwise(self._for_test(df), by, at, df, level))

    @long_running
    def confint(
        self, method: str = "profile", *, level: float = 0.95, runs: int = 1000, seed: int = 0
    ) -> Frame:
        """Intervals for every parameter, by "profile" likelihood or the parametric "bootstrap"."""
        from partialpool.inference.profile import profile
        from partialpool.inference.simulation import bootstrap

        require_choice("method", method, ("profile", "bootstrap"))
        require_number("level", level, above=0, below=1)
        if method == "profile":
            return self._frame(profile(self._fitted, level))
        return self._frame(bootstrap(self._with_rows, level, runs, seed))

    @long_running
    def simulate(self, n: int = 1, seed: int = 0) -> Array:
        """New responses, n × rows, with new group effects each time."""
        from partialpool.inference.simulation import simulate

        return simulate(self._with_rows, n, seed)

    @long_running
    def plan(self, design: Any = None, **changes: Any) -> Any:
        """A plan for the next study, from these estimates.

        `groups=`, `n=` and `span=` change its size.
        """
        from partialpool.plan.pilot import from_pilot

        return from_pilot(self._fitted, lambda: self._with_rows, self._library, design, changes)
