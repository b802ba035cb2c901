"""Groups that drift over time or resemble their neighbours, for any family: see `related`."""

from dataclasses import field, replace
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted, Integrator, refuse_without_rows
from partialpool.posterior.joint import Own
from partialpool.posterior.query import Posterior

if TYPE_CHECKING:  # every fit imports this module, and few need those
    from partialpool.fitting.related.evidence import Evidence
    from partialpool.fitting.related.jumps import Jumps
    from partialpool.fitting.related.model import Optimum

_NODE_COST = 0.25  # of a number here, beside one in the elimination


@frozen
class RelatedGroups(Integrator):
    evidence: "Evidence | None"  # a loaded fit has none
    _optimum: "Optimum | None" = None
    _jumps: "list[Jumps | None]" = field(default_factory=list)  # once they have been looked for

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return design.relation is not None

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        from partialpool.fitting.related.evidence import GeneralEvidence, NormalEvidence
        from partialpool.fitting.related.propagation import PropagatedEvidence, says_little

        assert design.relation is not None
        if design.spec.family.is_linear:
            return cls(NormalEvidence(design, sample, design.relation))
        by_laplace = GeneralEvidence(design, sample, design.relation)
        if design.spec.quadrature is None and says_little(by_laplace):
            return cls(PropagatedEvidence(design, sample, design.relation))
        return cls(by_laplace)

    @property
    def cost(self) -> float:
        return _NODE_COST * self._rows("A fit").cost

    @property
    def optimum(self) -> "Optimum":
        assert self._optimum is not None
        return self._optimum

    def _rows(self, what: str) -> "Evidence":
        return self.evidence or refuse_without_rows(what)

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        from partialpool.fitting.related.model import optimum_of

        estimates, optimum = optimum_of(design, self._rows("A fit"))
        method = replace(method, points=self._rows("A fit").points)
        return Fitted(
            design, method, RelatedGroups(self.evidence, optimum), estimates, None, sample
        )

    def joint(self, fit: Fitted, what: str) -> NoReturn:
        raise fit.design.related_refusal(what)

    def ml_loglik(self, fit: Fitted, points: int | None) -> float:
        from partialpool.fitting.related.model import greatest_loglik

        if points not in (None, fit.method.points):
            raise fit.design.related_refusal("A comparison by another number of quadrature points")
        if fit.design.spec.method == "ml":
            return fit.estimates.loglik
        return greatest_loglik(self._rows("compare"), self.optimum)

    def integrated(self, fit: Fitted) -> Posterior:
        from partialpool.fitting.related.model import integrated

        return integrated(self._rows("The posterior"), self.optimum, fit.method.budget)

    def jumps(self, fit: Fitted) -> "Jumps | None":
        from partialpool.fitting.related.jumps import jumps_of

        if not self._jumps:
            self._jumps.append(jumps_of(fit, self._rows("The posterior")))
        return self._jumps[0]

    def unshaped(self, fit: Fitted) -> Posterior:
        from partialpool.fitting.related.jumps import JumpedPosterior
        from partialpool.fitting.related.posterior import posterior_of

        normal, jumps = posterior_of(fit, "normal"), self.jumps(fit)
        return JumpedPosterior(normal, jumps) if jumps else normal

    def conditional(self, fit: Fitted, knows_beta: bool) -> Posterior:
        return replace(self.optimum.posterior, knows_beta=knows_beta)

    def modes(self, fit: Fitted) -> list[Array]:
        return [self.optimum.modes]

    def mode_covariance(self, fit: Fitted, factor: int) -> Array:
        return self.optimum.posterior.moments.variances[np.newaxis, :, :-1]

    def own(self, fit: Fitted, factor: int) -> Own:
        return self.optimum.own


def jumps_in(fitted: Fitted) -> "Jumps | None":
    integrator = fitted.integrator
    return integrator.jumps(fitted) if isinstance(integrator, RelatedGroups) else None


INTEGRATOR = RelatedGroups
