"""A fitted Gaussian model, and its posterior.

Under the prior 1/σ, σ² given the variance ratios is rss / χ², so it integrates in closed form.
Flat priors on s SDs take s from the degrees of freedom of that χ².
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design, Sample
from partialpool.design.spec import CLASSICAL
from partialpool.engine import newton
from partialpool.engine.products import Products, cross_products
from partialpool.models import search
from partialpool.models.classical import Between
from partialpool.models.fitted import Estimates, Fitted, Sensitivity
from partialpool.models.identifiability import require_identified_noise
from partialpool.models.likelihood import Evaluation, Likelihood
from partialpool.models.prior import prior_for, require_spare_groups
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.variances import Prior, chi_square_nodes, variance_nodes


@dataclass(frozen=True, eq=False)
class GaussianFit(Fitted):
    likelihood: Likelihood

    @cached_property
    def prior(self) -> Prior:
        return prior_for(self.design.parameters, self.likelihood.products)

    @cached_property
    def integrated(self) -> JointPosterior:
        return self.integrate()

    def integrate(self) -> JointPosterior:
        model, estimates = self.likelihood, self.estimates
        variances: dict[bytes, float] = {}  # each node's σ², so that it is not solved again

        def log_likelihood(x: Array) -> Array:
            at = model.evaluate(x)
            variances.update(zip(map(bytes, x), at.variance, strict=True))
            own = model.residuals.log_prior(x) if model.residuals else 0
            return log_marginal(model, self.prior, at) + own

        centre, hessian = search.away_from_limit(model, estimates.x, estimates.hessian)
        x, weights = variance_nodes(
            self.prior, log_likelihood, centre, hessian, model.cost, model.finest
        )
        if len(x) == 1 and posterior_df(model, self.prior) > 1e5:
            return self.point
        variance = np.array([variances.get(bytes(node), self.point.variance[0]) for node in x])
        roots = model.parameters.roots(x, np.sqrt(variance))
        products = model.products
        if model.residuals:
            own = x[:, model.parameters.size + model.is_tied :]
            parts = newton.chunks(len(x), model.cost)
            products = Products.joined([model.residuals.products(own[k])[0] for k in parts])
        if model.is_profiled:
            node, chi_square, share = chi_square_nodes(posterior_df(model, self.prior), *x.shape)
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
    count = float(design.n_obs)
    log_weight = design.log_weight
    if design.group_weights is not None:  # each absorbed intercept takes one row's worth
        count -= len(design.group_weights)
        log_weight -= np.log(design.group_weights).sum()
    sigma = None if spec.sigma is None else spec.sigma / design.scale
    return Likelihood(products, design.parameters, count, log_weight, spec.method != "ml", sigma)


def fit_gaussian(design: Design, sample: Sample) -> GaussianFit:
    model = likelihood_of(design, cross_products(sample.rowmap, sample.rows))
    require_noise(design, model)
    fit = at_optimum(design, sample, model, *search.minimise(model))
    return _classical(fit) if design.spec.method in CLASSICAL else fit


def require_noise(design: Design, model: Likelihood) -> None:
    """Refuses the models whose likelihood has no finite peak."""
    require_spare_groups(design, model.products)
    require_identified_noise(design, model)
    within, layout = model.products.within[0], model.products.layout
    innermost = design.factors[layout.chain[0]]
    if (
        model.sigma is not None
        or model.count <= innermost.size * len(innermost.columns) + model.fixed_count
    ):
        return
    left = within[-1, -1]
    if left > 0 and len(within) > 1:
        ridge = 1e-14 * model.count * np.eye(len(within) - 1)
        left -= within[-1, :-1] @ np.linalg.solve(within[:-1, :-1] + ridge, within[-1, :-1])
    if left <= max(1e-22 * model.count, 1e-11 * within[-1, -1]):
        raise PartialPoolError(
            f"The response {design.spec.response_name!r} has no noise within the groups of "
            f"{innermost.name!r}: each group's rows are fitted exactly, so there is nothing to "
            "pool. If the rows repeat one value for each group, use `estimates`."
        )


def at_optimum(
    design: Design, sample: Sample, model: Likelihood, minimum: newton.Minimum, at: Evaluation
) -> GaussianFit:
    solution, sigma = at.solution, float(np.sqrt(at.variance[0]))
    estimates = Estimates(
        x=minimum.x[0],
        hessian=minimum.hessian[0],
        roots=[sigma * root[0] for root in at.roots],
        beta=solution.beta[0],
        beta_covariance=sigma**2 * solution.beta_covariance[0],
        sigma=sigma,
        loglik=user_loglik(design, model, float(model.deviance(at)[0])),
        parameter_count=int(design.n_obs - model.count)
        + model.fixed_count
        + minimum.x.size
        + model.is_profiled,
        sensitivity=_sensitivity(model, minimum, at),
    )
    point = JointPosterior.at(solution, at.roots, at.variance)
    return GaussianFit(design, estimates, point, sample, model)


def user_loglik(design: Design, model: Likelihood, deviance: float) -> float:
    """Undoes the scaling of the response and, for REML, the change of X's basis."""
    deviance += 2 * model.df * np.log(design.scale)
    if model.restricted:
        deviance -= 2 * np.log(abs(design.basis.matrix[design.kept].diagonal())).sum()
    return float(-deviance / 2)


def _sensitivity(model: Likelihood, minimum: newton.Minimum, at: Evaluation) -> Sensitivity:
    x, solution = minimum.x, at.solution
    covariance = solution.beta_covariance[0]
    grams = solution.gram_slopes(model.parameters.directions(x, at.roots))
    slopes = -at.variance * covariance @ grams[:, :-1, :-1] @ covariance
    if model.is_profiled:
        slopes += (solution.rss_slopes(grams) / model.df)[:, None, None] * covariance
    for index in range(len(slopes), x.size):
        moved = model.evaluate(x + newton.DIFFERENCE * np.eye(x.size)[index])
        change = moved.variance * moved.solution.beta_covariance - at.variance * covariance
        slopes = np.concatenate([slopes, change / newton.DIFFERENCE])
    df = model.df if model.is_profiled else np.inf
    return Sensitivity(slopes, newton.covariance_of(minimum.hessian[0]), df)


def _classical(fit: GaussianFit) -> GaussianFit:
    """Moves the point estimate. The REML optimum still anchors the integration and the df."""
    design, between = fit.design, Between.of(fit.likelihood)
    design.require_scalar(f"method={design.spec.method!r}")
    model = replace(fit.likelihood, sigma=np.sqrt(between.variance))
    x = np.arcsinh([[between.ratio(design.spec.method)]])
    at, old = model.evaluate(x), fit.estimates
    assert fit.sample is not None
    moved = at_optimum(
        design, fit.sample, model, newton.Minimum(x, x[0], old.hessian[None], x[0]), at
    )
    assert moved.estimates.sensitivity and old.sensitivity
    sensitivity = replace(moved.estimates.sensitivity, residual_df=old.sensitivity.residual_df)
    estimates = replace(
        moved.estimates, x=old.x, parameter_count=old.parameter_count, sensitivity=sensitivity
    )
    return replace(moved, estimates=estimates, likelihood=fit.likelihood)
