"""A fitted model, and the integrator to which it leaves all that depends on the method."""

from abc import ABC, abstractmethod
from dataclasses import field, replace
from functools import cached_property, partial
from typing import NoReturn, Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, require_choice
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine.alike import UNLIKE, Likeness
from partialpool.engine.products import Rows
from partialpool.families.family import Family
from partialpool.fitting.estimates import Estimates, Method
from partialpool.fitting.joint import Joint
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.fitting.linear.whitening import Series
from partialpool.fitting.shapes import directions, is_stated, scatter_within
from partialpool.posterior.given import GIVEN, Given
from partialpool.posterior.joint import JointPosterior, Own
from partialpool.posterior.query import Posterior, Query
from partialpool.shape.curved import MovedLikelihood
from partialpool.shape.effect import Effect
from partialpool.shape.posterior import Learned, ShapedPosterior, learn_shape
from partialpool.shape.rows import Scatter
from partialpool.shape.screen import FEWEST_GROUPS, WhyNormal

Subject = tuple[int, int]  # of a shape: a factor, and one of its `shapes.directions`


@frozen
class Fitted:
    design: Design
    method: Method
    integrator: "Integrator"
    estimates: Estimates
    at_optimum: JointPosterior | None  # see `point`; related groups have none
    sample: Sample | None
    posteriors: dict[Given, Posterior] = field(default_factory=dict)  # those found so far
    shapes: dict[Subject, Learned | WhyNormal] = field(default_factory=dict)  # likewise

    def __post_init__(self) -> None:
        """A mean may rest on the family's own parameters, so the design's family gets them too."""
        spec = self.design.spec
        if spec.family.parameters:
            design = replace(self.design, spec=replace(spec, family=self.family))
            self.design = design  # type: ignore[misc]

    @property
    def point(self) -> JointPosterior:
        """The normal posterior at the optimum. Whatever reads it rests on independent groups."""
        if self.at_optimum is None:
            raise self.design.related_refusal("This")
        return self.at_optimum

    def posterior(self, given: Given, about: Query | None = None) -> Posterior:
        """By default it averages over one population's shape: that of the groups in the table
        `about`, or else of the innermost groups' levels.
        """
        require_choice("given", given, GIVEN)
        if given is None:
            return self.shaped(self.subject(about)) or self.integrator.unshaped(self)
        if given not in self.posteriors:
            self.posteriors[given] = (
                self.integrator.integrated(self)
                if given == "normal"
                else self.integrator.conditional(self, knows_beta=given == "all")
            )
        return self.posteriors[given]

    def subject(self, about: Query | None) -> Subject:
        if about is None or not about.loadings:
            return self.design.innermost, 0
        own = about.loadings[0]
        nearness = abs(directions(self.design, own.factor) @ own.terms[0].mean(axis=1))
        return own.factor, int(nearness.argmax())

    def effect(self, subject: Subject) -> Effect:
        return Effect(self.point, subject[0], directions(self.design, subject[0])[subject[1]])

    def shape(self, subject: Subject) -> Learned | WhyNormal:
        if subject not in self.shapes:
            self.shapes[subject] = self._learned(subject)
        return self.shapes[subject]

    def _learned(self, subject: Subject) -> Learned | WhyNormal:
        design, sample, factor = self.design, self.sample, subject[0]
        if sample is None or is_stated(design, factor):
            return WhyNormal.ASSUMED
        if design.factors[factor].size < FEWEST_GROUPS:
            return WhyNormal.FEW_GROUPS

        def scatter() -> Scatter:
            return scatter_within(design, self.point, sample, self.independent_rows(sample), factor)

        alike = self.integrator.alike
        moved = self.integrator.moved_likelihood(self, factor, alike)
        has_sigma = self.family.is_linear and not design.spec.se and design.spec.sigma is None
        return learn_shape(self.effect(subject), moved, scatter if has_sigma else None, alike)

    def shaped(self, subject: Subject) -> ShapedPosterior | None:
        """None where the population is taken to be normal."""
        if subject not in self._shaped:
            shape, normal = self.shape(subject), partial(self.posterior, "normal")
            self._shaped[subject] = None
            if isinstance(shape, Learned):
                self._shaped[subject] = ShapedPosterior(normal, self.effect(subject), shape)
        return self._shaped[subject]

    @cached_property
    def _shaped(self) -> dict[Subject, ShapedPosterior | None]:
        return {}

    @cached_property
    def family(self) -> Family:
        """With its own parameters at their estimates."""
        return self.design.spec.family.with_values(self.estimates.scalars)

    @cached_property
    def modes(self) -> list[Array]:
        """The `[q, G]` effects of each factor."""
        return self.integrator.modes(self)

    def mode_covariance(self, factor: int) -> Array:
        return self.integrator.mode_covariance(self, factor)

    def own(self, factor: int) -> Own:
        return self.integrator.own(self, factor)

    def joint(self, what: str) -> Joint:
        """The deviance in all the parameters. `what` names the caller, in a refusal."""
        if not self.estimates.named(self.design):
            raise PartialPoolError(f"{what} has nothing to work on: every parameter is known.")
        return self.integrator.joint(self, what)

    def independent_rows(self, sample: Sample) -> Rows:
        return self.integrator.independent_rows(self, sample)

    @property
    def notes(self) -> list[str]:
        return [*self.design.notes, *self.estimates.notes]

    @property
    def unchecked(self) -> list[str]:
        """A note on the checks that need the rows, if there are none."""
        if self.design.relation:
            option = self.design.spec.relating
            return [f"The checks are for independent groups: to run them, fit without {option}."]
        if self.design.spec.is_survey:
            return ["The checks on single rows are for independent ones, so a survey has none."]
        if self.has_rows or self.design.spec.se or self.design.arms:
            return []
        last = "unequal_variance, non_normal" if self.family.is_linear else "overdispersion"
        return [
            "Without the rows, these checks could not run: outlier (for rows), leverage, "
            f"dependence, {last}."
        ]

    @property
    def has_rows(self) -> bool:
        return self.sample is not None and self.sample.observations.stands_for is None

    def require_sample(self, what: str, real_rows: bool = True) -> Sample:
        if self.sample is None or (real_rows and not self.has_rows):
            refuse_without_rows(what)
        return self.sample


def refuse_without_rows(what: str) -> NoReturn:
    raise PartialPoolError(
        f"{what} needs the rows, and a fit from summaries or from a saved file has none. "
        "Fit the rows again."
    )


class Integrator(ABC):
    """One way to integrate the effects out of the likelihood, bound to one model's evidence.

    The defaults are for a posterior that is normal given the variances, and for independent rows.
    """

    @classmethod
    @abstractmethod
    def suits(cls, design: Design, sample: Sample) -> bool: ...

    @classmethod
    @abstractmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        """Reduces the rows to the evidence that it works on."""

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the numbers that one node of the posterior handles."""

    @abstractmethod
    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted: ...

    @abstractmethod
    def joint(self, fit: Fitted, what: str) -> Joint: ...

    @abstractmethod
    def ml_loglik(self, fit: Fitted, points: int | None) -> float:
        """The greatest log-likelihood, not restricted, and by so many quadrature points."""

    @property
    def linear_likelihood(self) -> Likelihood | None:
        """For a normal outcome: the likelihood of its whitened rows, with normal effects."""
        return None

    # The posterior.

    @abstractmethod
    def integrated(self, fit: Fitted) -> Posterior:
        """With the variances integrated out."""

    def unshaped(self, fit: Fitted) -> Posterior:
        """The default, where the population has no learned shape."""
        return fit.posterior("normal")

    def conditional(self, fit: Fitted, knows_beta: bool) -> Posterior:
        """At the estimated variances."""
        return fit.point.with_beta_covariance(self.beta_covariance(fit, knows_beta))

    def beta_covariance(self, fit: Fitted, knows_beta: bool) -> Array:
        """Given the variances."""
        covariance = fit.point.solution.beta_covariance[0] * fit.point.variance[0]
        return np.zeros_like(covariance) if knows_beta else covariance

    def modes(self, fit: Fitted) -> list[Array]:
        pairs = zip(fit.point.solution.effects, fit.point.roots, strict=True)
        return [effects[0] * root.any() for effects, root in pairs]

    def mode_covariance(self, fit: Fitted, factor: int) -> Array:
        return fit.point.effects(factor)[1]

    def mean_effects(self, fit: Fitted, factor: int, term: int) -> Array:
        """Each group's posterior mean at the optimum, at least roughly."""
        return fit.modes[factor][term]

    def own(self, fit: Fitted, factor: int) -> Own:
        return fit.point.own(factor)

    @property
    def alike(self) -> Likeness:
        """Which of the groups have the same likelihood, where there is one factor."""
        return UNLIKE

    def moved_likelihood(
        self, fit: Fitted, factor: int, alike: Likeness = UNLIKE
    ) -> MovedLikelihood | None:
        """A chosen group's log-likelihood as its effects leave their modes. None if normal."""
        return None

    # The rows.

    def independent_rows(self, fit: Fitted, sample: Sample) -> Rows:
        """The rows as the likelihood sees them: with independent errors of known relative size."""
        return sample.rows

    def autocorrelation(self, fit: Fitted) -> tuple[Series, float] | None:
        """The rows' order in time, and ρ for one step of it."""
        return None

    def precisions(self, fit: Fitted, sample: Sample) -> Array:
        """Each row's weight, with any that the fit gave it."""
        weights = sample.rows.weights
        return np.ones(sample.rows.columns.shape[2]) if weights is None else weights[0]

    def shares(self, fit: Fitted, sample: Sample) -> Array:
        """Each row's weight in its group's mean."""
        return self.precisions(fit, sample)

    def robust_weights(self, fit: Fitted) -> Array:
        if fit.design.spec.robust:
            refuse_without_rows("robust_weights")
        raise PartialPoolError("robust_weights needs a fit with robust=True.")
