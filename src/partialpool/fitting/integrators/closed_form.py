"""Normal effects under normal outcomes, which integrate out in closed form.

Under the prior 1/σ, σ² given the variance ratios is rss / χ², so it integrates out too.
Flat priors on s SDs take s from the degrees of freedom of that χ².
"""

from dataclasses import replace
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.design.spec import CLASSICAL
from partialpool.engine import newton
from partialpool.engine.products import Products, cross_products
from partialpool.fitting.estimates import Estimates, Method, Sensitivity
from partialpool.fitting.fitted import Fitted, Integrator
from partialpool.fitting.joint import Joint
from partialpool.fitting.linear import search
from partialpool.fitting.linear.classical import Between
from partialpool.fitting.linear.identifiability import require_noise
from partialpool.fitting.linear.joint import linear_joint
from partialpool.fitting.linear.likelihood import Evaluation, Likelihood
from partialpool.fitting.prior import prior_for
from partialpool.fitting.values import Values
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.variances import Prior, chi_square_nodes, variance_nodes


@frozen
class ClosedForm(Integrator):
    likelihood: Likelihood

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        spec = design.spec
        return spec.is_plain

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        return cls(checked_likelihood(design, sample))

    @property
    def cost(self) -> float:
        return self.likelihood.cost

    @property
    def linear_likelihood(self) -> Likelihood:
        return self.likelihood

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        estimates, point = at_optimum(design, self.likelihood, *search.minimise(self.likelihood))
        if design.spec.method in CLASSICAL:
            estimates, point = _classical(design, self.likelihood, estimates)
        return Fitted(design, method, self, estimates, point, sample)

    def joint(self, fit: Fitted, what: str) -> Joint:
        joint = linear_joint(replace(self.likelihood, restricted=False), fit.estimates.x)
        # With heavy-tailed noise, σ is the t's scale and not the working model's SD.
        ratio = fit.estimates.scalars["sigma"] / np.sqrt(fit.point.variance[0])

        def values(x: Array) -> Values:
            found = joint.values(x)
            return replace(
                found, scalars={**found.scalars, "sigma": ratio * found.scalars["sigma"]}
            )

        return replace(joint, values=values)

    def ml_loglik(self, fit: Fitted, points: int | None) -> float:
        if not self.likelihood.restricted:
            return fit.estimates.loglik
        model = replace(self.likelihood, restricted=False)
        return user_loglik(fit.design, model, float(search.minimise(model)[0].value[0]))

    def integrated(self, fit: Fitted) -> JointPosterior:
        model, estimates = self.likelihood, fit.estimates
        # Where the effects are the residuals, the terms were magnified by as much as σ was cut.
        unit = 1.0 if fit.design.repeated is None else 1 / float(estimates.scalars["sigma"])
        prior = prior_for(model.patterns, model.products, unit=unit)
        variances: dict[bytes, float] = {}  # each node's σ², so that it is not solved again

        def log_density(x: Array) -> Array:
            at = model.evaluate(x)
            variances.update(zip(map(bytes, x), at.variance, strict=True))
            own = model.residuals.log_prior(x) if model.residuals else 0
            return log_marginal(model, prior, at) + own

        log_likelihood = newton.chunked(log_density, model.cost)

        centre, hessian = search.away_from_limit(model, estimates.x, estimates.hessian)
        x, weights = variance_nodes(
            prior, log_likelihood, centre, hessian, fit.method.budget, unit * model.products.finest
        )
        if len(x) == 1 and posterior_df(model, prior) > 1e5:
            return fit.point
        variance = np.array([variances.get(bytes(node), fit.point.variance[0]) for node in x])
        roots = model.patterns.roots(x, np.sqrt(variance))
        products = model.products
        if model.residuals:
            own = x[:, model.patterns.size + model.is_tied :]
            parts = newton.chunks(len(x), model.cost)
            products = Products.joined([model.residuals.products(own[k])[0] for k in parts])
        if model.is_profiled:
            node, chi_square, share = chi_square_nodes(posterior_df(model, prior), *x.shape)
            variance = variance[node] * model.df / chi_square
            weights = weights[node] * share
            roots, products = [root[node] for root in roots], products.select(node)
        return JointPosterior(products, roots, variance, weights)


def log_marginal(model: Likelihood, prior: Prior, at: Evaluation) -> Array:
    solution, df = at.solution, posterior_df(model, prior)
    if model.is_profiled:
        spread = df * np.log(solution.rss)
    else:
        spread = df * np.log(at.variance) + solution.rss / at.variance
    return -0.5 * (solution.logdet(restricted=True) - at.log_weight + spread)


def posterior_df(model: Likelihood, prior: Prior) -> float:
    return max(model.count - model.fixed_count - prior.sd_count, 1)


def likelihood_of(design: Design, products: Products) -> Likelihood:
    spec = design.spec
    count = float(design.independent_count or design.n_obs)
    log_weight = design.log_weight
    if design.group_weights is not None:  # each absorbed intercept takes one row's worth
        count -= len(design.group_weights)
        log_weight -= np.log(design.group_weights).sum()
    sigma = design.held_sigma
    return Likelihood(products, design.patterns, count, log_weight, spec.method != "ml", sigma)


def checked_likelihood(design: Design, sample: Sample) -> Likelihood:
    model = likelihood_of(design, cross_products(sample.rowmap, sample.rows))
    require_noise(design, model)
    return model


def at_optimum(
    design: Design, model: Likelihood, minimum: newton.Minimum, at: Evaluation
) -> tuple[Estimates, JointPosterior]:
    solution, sigma = at.solution, float(np.sqrt(at.variance[0]))
    estimates = Estimates(
        x=minimum.x[0],
        hessian=minimum.hessian[0],
        roots=[sigma * root[0] for root in at.roots],
        beta=solution.beta[0],
        beta_covariance=sigma**2 * solution.beta_covariance[0],
        scalars={"sigma": sigma},
        loglik=user_loglik(design, model, float(model.deviance(at)[0])),
        parameter_count=(0 if design.group_weights is None else len(design.group_weights))
        + model.fixed_count
        + minimum.x.size
        + model.is_profiled,
        sensitivity=_sensitivity(model, minimum, at),
    )
    return estimates, JointPosterior.at(solution, at.roots, at.variance)


def user_loglik(design: Design, model: Likelihood, deviance: float) -> float:
    """Undoes the scaling of the response and, for REML, the change of X's basis."""
    deviance += 2 * model.df * np.log(design.scale)
    if model.restricted:
        deviance -= 2 * np.log(abs(design.basis.matrix[design.kept].diagonal())).sum()
    return float(-deviance / 2)


def _sensitivity(model: Likelihood, minimum: newton.Minimum, at: Evaluation) -> Sensitivity:
    x, solution = minimum.x, at.solution
    covariance = solution.beta_covariance[0]
    grams = solution.gram_slopes(model.patterns.directions(x, at.roots))
    slopes = -at.variance * covariance @ grams[:, :-1, :-1] @ covariance
    if model.is_profiled:
        slopes += (solution.rss_slopes(grams) / model.df)[:, None, None] * covariance
    for index in range(len(slopes), x.size):
        moved = model.evaluate(x + newton.DIFFERENCE * np.eye(x.size)[index])
        change = moved.variance * moved.solution.beta_covariance - at.variance * covariance
        slopes = np.concatenate([slopes, change / newton.DIFFERENCE])
    df = model.df if model.is_profiled else np.inf
    return Sensitivity(slopes, newton.covariance_of(minimum.hessian[0]), df)


def _classical(
    design: Design, likelihood: Likelihood, reml: Estimates
) -> tuple[Estimates, JointPosterior]:
    """Moves the point estimate. The REML optimum still anchors the integration and the df."""
    design.require_scalar(f"method={design.spec.method!r}")
    between = Between.of(likelihood)
    model = replace(likelihood, sigma=np.sqrt(between.variance))
    x = model.patterns.of_entries(np.array([[between.ratio(design.spec.method)]]))
    minimum = newton.Minimum(x, x[0], reml.hessian[None], x[0])
    moved, point = at_optimum(design, model, minimum, model.evaluate(x))
    assert moved.sensitivity and reml.sensitivity
    sensitivity = replace(moved.sensitivity, residual_df=reml.sensitivity.residual_df)
    count = reml.parameter_count
    return replace(moved, x=reml.x, parameter_count=count, sensitivity=sensitivity), point


INTEGRATOR = ClosedForm
