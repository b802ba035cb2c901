"""Fits related groups, and integrates over their parameters."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.design.design import Design
from partialpool.engine import newton
from partialpool.fitting.estimates import Estimates, Sensitivity
from partialpool.fitting.related import search
from partialpool.fitting.related.evidence import Evidence, runaway
from partialpool.fitting.related.posterior import RelatedPosterior
from partialpool.fitting.related.sums import Sums
from partialpool.posterior import rules
from partialpool.posterior.joint import Own

_MOST_NODES, _FEWEST_SAMPLED = 160, 40
_NO_PEAK = (
    "The likelihood has no clear peak, as can happen with one yes or no in each period, so the "
    "SDs and correlations shown are those at the posterior's. The table integrates over them."
)


@frozen
class Optimum:
    posterior: RelatedPosterior  # with one node
    modes: Array
    own: Own
    peak: search.Peak | None = None  # of the posterior; a loaded fit has none


def optimum_of(design: Design, evidence: Evidence) -> tuple[Estimates, Optimum]:
    is_restricted = design.spec.method == "reml"
    peak = search.posterior_peak(evidence)
    found = search.likelihood_peak(evidence, peak, is_restricted)
    best = found or peak
    evidence.start_from(best.angles)
    settings, size = evidence.space.settings(best.angles), best.x.shape[1]
    solved, deviance = evidence.solved(settings, evidence.tolerance / 10)
    if is_restricted:  # in the user's coefficients, as lme4 has it
        deviance += np.linalg.slogdet(solved.beta_precision / (2 * np.pi))[1]
        deviance -= 2 * np.linalg.slogdet(design.coefficient_map)[1]

    units = np.outer(best.units, best.units)
    covariance = newton.covariance_of(best.hessian, flattest=1e-3) * units  # of the angles
    beta_covariance, sensitivity, beta_slopes = solved.beta_covariance[0], None, None
    if design.spec.family.is_linear:
        slopes = search.slopes_of(best.around.beta_covariance, size) / best.units[:, None, None]
        sensitivity = Sensitivity(slopes, covariance, np.inf)
    else:
        beta_slopes = search.slopes_of(best.around.beta, size) / best.units[:, None]
        beta_covariance = beta_covariance + beta_slopes.T @ covariance @ beta_slopes
    scalars = {name: float(values[0]) for name, values in settings.items()}
    if (axis := evidence.space.axes.get("sigma")) and scalars["sigma"] < 2 * axis.value(
        np.zeros(1)
    ):
        scalars["sigma"] = 0.0  # its floor only keeps the weights finite
    if design.held_sigma is not None:
        scalars["sigma"] = design.held_sigma
    estimates = Estimates(
        beta=solved.beta[0],
        roots=[np.array([[scalars["sd"]]])],
        scalars=scalars,
        x=best.angles[0],
        hessian=best.hessian / units,
        beta_slopes=beta_slopes,
        beta_covariance=beta_covariance,
        loglik=float(-deviance[0] / 2),
        parameter_count=size + solved.beta.shape[1],
        sensitivity=sensitivity,
        notes=() if found else (_NO_PEAK,),
    )
    posterior = _posterior(evidence, best.angles, np.ones(1), evidence.sums(settings))
    own = evidence.own(settings, solved)
    evidence.retilt(None)
    return estimates, Optimum(posterior, solved.effects, own, peak)


def greatest_loglik(evidence: Evidence, optimum: Optimum) -> float:
    assert optimum.peak is not None
    found = search.likelihood_peak(evidence, optimum.peak, is_restricted=False)
    if found is None:
        raise runaway()
    return -found.value / 2


def integrated(evidence: Evidence, optimum: Optimum, budget: float) -> RelatedPosterior:
    """Large data has a narrow posterior: a few nodes then do, and they can share their sums."""
    space, peak = evidence.space, optimum.peak
    assert peak is not None
    evidence.start_from(peak.angles)

    def log_density(scores: Array) -> Array:
        found = search.evaluated(evidence, space.angles(scores), 1e-3)
        return -search.minus_twice_log_posterior(scores, found) / 2

    curvature, axes = np.linalg.eigh(peak.hessian / 2)
    covariance = axes / curvature.clip(0.7) @ axes.T  # the prior's curvature is 1
    if budget < _FEWEST_SAMPLED:
        scores, weights = rules.axis_rule(log_density, peak.x[0], covariance)
        sums = evidence.sums(space.settings(peak.angles))
        return _posterior(evidence, space.angles(scores), weights, sums)
    count = int(min(budget, _MOST_NODES))
    scores, weights = rules.importance_rule(
        log_density, peak.x[0], covariance, count, rounds=1 + (budget > 2 * _MOST_NODES)
    )
    angles = space.angles(scores)
    parts = [evidence.sums(space.settings(angles[p])) for p in evidence.chunks(len(angles))]
    is_shared = parts[0] is parts[-1] and len(parts[0].weights) == 1
    return _posterior(evidence, angles, weights, parts[0] if is_shared else Sums.joined(parts))


def _posterior(evidence: Evidence, angles: Array, weights: Array, sums: Sums) -> RelatedPosterior:
    settings, relation = evidence.space.settings(angles), evidence.relation
    own = {name: settings[name] for name in relation.parameters}
    return RelatedPosterior(relation, own, sums, evidence.variance(settings), weights)
