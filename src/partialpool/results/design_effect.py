"""The design effect, and the shares of variance behind it.

The design effect is the variance of a plain total over what it would be with independent rows:
the sum of all the rows' covariances over the sum of their variances. A level of grouping and an
autocorrelated series differ only in which pairs of rows they give a covariance.
"""

from dataclasses import dataclass

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Sample
from partialpool.engine.grouping import Grouping
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.linear.whitening import Series
from partialpool.posterior.mixture import normal_rule
from partialpool.results.rows import unexplained


@dataclass(frozen=True)
class DesignEffect:
    value: float
    effective_n: float
    icc: dict[str, float]  # each factor's share of a row's variance


@dataclass(frozen=True)
class RSquared:
    """Nakagawa and Schielzeth's: the variance explained without and with the groups."""

    marginal: float
    conditional: float


@dataclass(frozen=True)
class Component:
    """One source of variance. `sds` is `[terms, rows]`: its effect on each row, for one SD."""

    sds: Array
    groups: Grouping | None = None  # rows of a group share it
    series: tuple[Series, float] | None = None  # or it follows an AR(1) with this ρ


def inflation(components: list[Component], counts: Array | float = 1.0) -> float:
    """`counts` is how many identical rows each row stands for."""
    independent = [(part.sds**2 * counts).sum() for part in components]
    dependent = list(independent)
    for i, part in enumerate(components):
        if part.groups:
            dependent[i] = (part.groups.sum(part.sds * counts) ** 2).sum()
        elif part.series:
            series, rho = part.series
            running = series.accumulated(part.sds, series.carried(np.array([[rho]]))[0])
            dependent[i] = 2 * (running * part.sds).sum() - independent[i]
    return float(sum(dependent) / sum(independent))


def _counts(sample: Sample) -> Array:
    seen = sample.observations
    counts = seen.stands_for if seen.size is None else seen.importance
    return np.ones(len(seen.response)) if counts is None else counts


def _shared(fitted: Fitted, sample: Sample) -> list[Array]:
    return [
        root.T @ z[0] for root, z in zip(fitted.estimates.roots, sample.rows.terms, strict=True)
    ]


def _residual_variances(fitted: Fitted, sample: Sample) -> Array:
    """Each row's; for counts, on the latent scale."""
    spec = fitted.design.spec
    seen = sample.observations
    estimates = fitted.estimates
    ones = np.ones(len(seen.response))
    if estimates.sigma is None:
        typical = max(np.average(seen.response, weights=seen.frequency), 1e-300)
        return ones * fitted.family.latent_variance(typical)
    variances = estimates.sigma**2 * ones * spec.noise.variance
    if seen.precision is not None:
        variances = variances * _counts(sample) / seen.precision
    if seen.strata is not None and estimates.sigma_ratios is not None:
        variances = variances * estimates.sigma_ratios[seen.strata.codes] ** 2
    return variances


def design_effect(fitted: Fitted) -> DesignEffect:
    """For slopes, the total is that of the pooled least-squares slope."""
    design = fitted.design
    sample = fitted.require_sample("design_effect()", real_rows=False)
    counts, shared = _counts(sample), _shared(fitted, sample)
    residual = _residual_variances(fitted, sample)
    variances = np.array([(sds**2).sum(axis=0) @ counts for sds in shared])
    shares = variances / (variances.sum() + residual @ counts)
    icc = {factor.name: float(share) for factor, share in zip(design.factors, shares, strict=True)}
    if design.repeated is not None:  # its variance includes the noise
        del icc[design.factors[design.repeated].name]
    if not design.spec.family.is_linear:
        shared, residual = _on_response_scale(fitted, sample, shared, counts)
    contrast = sample.rows.terms[0][0, 0] if design.spec.absorbs else 1.0
    components = [
        Component(sds * contrast, g) for sds, g in zip(shared, sample.rowmap.factors, strict=True)
    ]
    value = inflation(
        [
            *components,
            Component(
                np.sqrt(residual)[None] * contrast, series=fitted.integrator.autocorrelation(fitted)
            ),
        ],
        counts,
    )
    return DesignEffect(value, float(counts.sum() / value), icc)


def _on_response_scale(
    fitted: Fitted, sample: Sample, shared: list[Array], counts: Array
) -> tuple[list[Array], Array]:
    """Rescales the effects so that they add up to the variance of each row's proportion or rate."""
    family, size = fitted.family.for_rows(sample.observations.covariates), sample.observations.size
    assert size is not None
    fixed = -unexplained(fitted, sample, [0 * b for b in fitted.modes])
    sd = np.sqrt(sum((sds**2).sum(axis=0) for sds in shared))
    is_plain_trial = family.has_trials and family.additive is family
    unit = np.ones(len(size)) if is_plain_trial else np.maximum(size, 1e-300)
    mean, square, noise = 0.0, 0.0, 0.0
    for point, weight in zip(*normal_rule(21), strict=True):
        rate = family.mean(fixed + point * sd)
        mean, square = mean + weight * rate, square + weight * rate**2
        noise = noise + weight * family.variance(rate, unit) / unit
    stretch = np.sqrt(np.maximum(square - np.square(mean), 0)) / np.maximum(sd, 1e-300)
    return [sds * stretch for sds in shared], np.ravel(noise)


def r_squared(fitted: Fitted) -> RSquared:
    design = fitted.design
    sample = fitted.require_sample("r_squared()", real_rows=False)
    counts, mapping = _counts(sample), design.basis.matrix[design.kept, :-1]
    # The basis takes the least-squares fit out of the response, so that is put back.
    beta = np.linalg.solve(mapping, design.coefficients(fitted.estimates.beta) / design.scale)
    fixed = beta @ sample.rows.columns[0, :-1]
    explained = (fixed - np.average(fixed, weights=counts)) ** 2 @ counts
    variances = [(sds**2).sum(axis=0) @ counts for sds in _shared(fitted, sample)]
    shared = sum(v for factor, v in enumerate(variances) if factor != design.repeated)
    total = explained + sum(variances) + _residual_variances(fitted, sample) @ counts
    return RSquared(float(explained / total), float((explained + shared) / total))
