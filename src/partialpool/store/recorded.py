"""The integrator of a fit that was loaded. It has results, and no likelihood."""

from typing import NoReturn

from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted, Integrator, refuse_without_rows
from partialpool.posterior.joint import Own


@frozen
class Recorded(Integrator):
    owns: list[Own] | None = None  # where the sums cannot give the groups' own values

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return False

    @classmethod
    def of(cls, design: Design, sample: Sample) -> NoReturn:
        refuse_without_rows("A fit")

    @property
    def cost(self) -> float:
        return 0.0

    def fit(self, design: Design, sample: Sample, method: Method) -> NoReturn:
        refuse_without_rows("A fit")

    def integrated(self, fit: Fitted) -> NoReturn:
        refuse_without_rows("The posterior")

    def joint(self, fit: Fitted, what: str) -> NoReturn:
        refuse_without_rows(what)

    def ml_loglik(self, fit: Fitted, points: int | None) -> float:
        if fit.design.spec.method != "ml" or points not in (None, fit.method.points):
            refuse_without_rows("compare")
        return fit.estimates.loglik

    def own(self, fit: Fitted, factor: int) -> Own:
        return self.owns[factor] if self.owns else super().own(fit, factor)
