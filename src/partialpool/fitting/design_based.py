"""The covariance of a survey's coefficients, from how its sampled clusters vary.

With X̃ the columns less what the groups' effects would absorb of them, and M = X̃ᵀWX,

    β̂ − β = M⁻¹X̃ᵀW (Zb + e).

The part in b stays the model's. The part in e, which the model takes to have variance σ²X̃ᵀWX̃, is
replaced by the sum of squares of the clusters' scores. Estimating b takes something out of those
scores, and that is put back as the model expects it.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Sample
from partialpool.engine.grouping import Grouping
from partialpool.engine.products import Rows, row_effects
from partialpool.fitting.estimates import Sensitivity
from partialpool.fitting.fitted import Fitted


def design_based(fitted: Fitted, sample: Sample) -> Fitted:
    estimates, solution = fitted.estimates, fitted.point.solution
    width, clusters = len(estimates.beta), _clusters(sample)
    if not width:
        return fitted
    if clusters.size <= width:
        raise PartialPoolError(
            f"{clusters.size:,} sampled clusters are too few for {width:,} coefficients. If their "
            "labels start again in each stratum, give psu= both columns."
        )
    rows = fitted.independent_rows(sample)
    assert rows.weights is not None
    fixed, weights, variance = rows.columns[0, :-1], rows.weights[0], fitted.point.variance[0]
    absorbed = solution.elimination.effects(solution.columns)
    free = fixed - row_effects(
        sample.rowmap, rows.terms, [b[0, :, :-1].swapaxes(0, 1) for b in absorbed]
    )
    random = row_effects(sample.rowmap, rows.terms, [b[None] for b in fitted.modes])[0]
    residuals = rows.columns[0, -1] - estimates.beta @ fixed - random

    weighted = free * weights
    scores = clusters.sum(weighted * residuals)
    observed = scores @ scores.T + _taken_by_effects(fitted, sample, rows, weighted, clusters)
    df = clusters.size - width
    change = observed * clusters.size / df - variance * weighted @ free.T
    bread = solution.beta_covariance[0]
    sensitivity = estimates.sensitivity or Sensitivity(
        np.zeros((0, width, width)), np.zeros((0, 0)), np.inf
    )
    estimates = replace(
        estimates,
        beta_covariance=estimates.beta_covariance + bread @ change @ bread,
        sensitivity=replace(sensitivity, residual_df=df),
    )
    return replace(fitted, estimates=estimates)


def _clusters(sample: Sample) -> Grouping:
    seen = sample.observations
    count = len(seen.response)
    return Grouping(np.arange(count), count) if seen.clusters is None else seen.clusters.grouping


def _taken_by_effects(
    fitted: Fitted, sample: Sample, rows: Rows, weighted: Array, clusters: Grouping
) -> Array:
    factor = fitted.design.innermost
    parts, groups, _ = sample.rowmap.factors[factor].crossed_with(clusters)
    loads = parts.cross(weighted[None], rows.terms[factor])[0]
    covariance = fitted.mode_covariance(factor).take(groups, axis=2)
    return np.tensordot(np.einsum("pan,abn->pbn", loads, covariance), loads, ((1, 2), (1, 2)))
