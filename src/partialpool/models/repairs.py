"""Gaussian models whose residuals are unequal, autocorrelated or heavy-tailed.

A few SD ratios and ρ are parameters of the likelihood. Many SDs, and Student-t weights, are found
by reweighting: the model is refitted until the weights that its residuals imply are its own.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import lgamma, log

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.build import design_matrix
from partialpool.design.design import Design, Sample
from partialpool.engine import newton
from partialpool.engine.grouping import Grouping
from partialpool.engine.products import Products, Rows, cross_products
from partialpool.engine.solution import Solution
from partialpool.models.gaussian import (
    GaussianFit,
    at_optimum,
    likelihood_of,
    require_noise,
    user_loglik,
)
from partialpool.models.leverage import fitted_variances, residuals_of
from partialpool.models.likelihood import Evaluation, Likelihood
from partialpool.models.whitening import Whitened, Whitening, series_of
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import evenly_drawn

T_DF = 4
_MOST_RATIO_PARAMETERS = 6
_MOST_ROUNDS = 500


@dataclass(frozen=True, eq=False)
class RepairedFit(GaussianFit):
    whitening: Whitening | None = field(metadata={"saved": False})
    row_weights: Array | None = field(default=None, metadata={"saved": False})  # Student-t
    strata_df: Array | None = None  # behind each SD that was found by reweighting

    @property
    def residual_x(self) -> Array:
        return self.estimates.x[None, self.design.parameters.size + self.likelihood.is_tied :]

    def independent_rows(self, sample: Sample) -> Rows:
        assert self.whitening
        return self.whitening.whitened(self.residual_x).rows

    @cached_property
    def integrated(self) -> JointPosterior:
        """SDs that were found by reweighting are uncertain too: each node takes its own draw."""
        posterior = self.integrate()
        if self.strata_df is None or self.strata_df.min() > 500:
            return posterior
        from scipy.special import chdtri

        assert self.whitening and self.whitening.multipliers is not None and self.sample
        strata, df = self.sample.observations.strata, self.strata_df
        assert strata is not None and self.estimates.sigma_ratios is not None
        count = 2 ** int(np.clip(np.log2(4e5 / len(strata)), 3, 7))
        nodes = evenly_drawn(posterior.weights, count)
        # Each stratum meets every quantile once. Its place in the order of SDs sets in which order.
        place = self.estimates.sigma_ratios.argsort().argsort()
        shuffled = np.random.default_rng(0).permuted(
            np.tile(np.arange(count), (len(df), 1)), axis=1
        )
        factors = chdtri(df, (shuffled[place].T + 0.5) / count) / df
        parts = []
        for part in newton.chunks(count, self.sample.rows.columns.size):
            moved = self.whitening.times(
                self.whitening.multipliers * factors[part][:, strata.codes]
            )
            parts.append(cross_products(moved.rowmap, moved.whitened(self.residual_x).rows))
        roots = [root[nodes] for root in posterior.roots]
        return JointPosterior(
            Products.joined(parts), roots, posterior.variance[nodes], np.full(count, 1 / count)
        )


def fit_repaired(design: Design, sample: Sample) -> RepairedFit:
    spec, seen = design.spec, sample.observations
    whitening = Whitening(sample.rowmap, sample.rows, spec.absorbs)
    plain = likelihood_of(design, cross_products(sample.rowmap, sample.rows))
    require_noise(design, plain)
    if spec.ar1:
        assert seen.time is not None
        _require_nested(design, sample)
        whitening = replace(whitening, series=series_of(design, sample, seen.time, spec.ar1))
    if spec.robust:
        return _student(design, sample, plain, whitening)
    if seen.strata is not None:
        strata = seen.strata.grouping
        is_group = any(
            f.size == strata.size and f.is_constant(strata.codes) for f in sample.rowmap.factors
        )
        if is_group or strata.size > _MOST_RATIO_PARAMETERS or strata.counts.min() < 8:
            return _reweighted(
                design, sample, plain, whitening, is_group or strata.counts.min() < 8
            )
        whitening = replace(whitening, strata=strata)
    model = _with(plain, whitening)
    fit = _finished(design, sample, model, whitening, *model.minimise())
    ratios = whitening.ratios(fit.residual_x)[0] if whitening.strata else None
    return replace(fit, estimates=replace(fit.estimates, sigma_ratios=ratios))


def _require_nested(design: Design, sample: Sample) -> None:
    if crossed := sample.rowmap.layout.crossed:
        raise PartialPoolError(
            f"ar1= cannot be combined with crossed factors ({design.factors[crossed[0]].name!r}): "
            "it needs one innermost group for each series."
        )


def _with(plain: Likelihood, whitening: Whitening) -> Likelihood:
    if len(whitening.start):
        return replace(plain, residuals=whitening)
    products, change = whitening.products(np.zeros((1, 0)))
    return replace(plain, products=products, log_weight=plain.log_weight + change[0])


def _finished(
    design: Design,
    sample: Sample,
    model: Likelihood,
    whitening: Whitening,
    minimum: newton.Minimum,
    at: Evaluation,
) -> RepairedFit:
    own = minimum.x[:, design.parameters.size + model.is_tied :]
    if design.spec.absorbs:  # each line now passes through its group's generalised means
        seen, groups = sample.observations, sample.innermost
        raw, shares = design_matrix(design.columns, seen, spare=1), whitening.shares(own)
        raw[-1] = seen.response
        design = replace(
            design, group_means=groups.centre(raw, shares)[1], group_weights=groups.sum(shares)
        )
    fit = at_optimum(design, sample, model, minimum, at)
    estimates = fit.estimates
    if series := whitening.series:
        estimates = replace(estimates, rho=float(series.per_unit_time(own[0, -1])))
    return RepairedFit(design, estimates, fit.point, sample, model, whitening)


def _residuals(whitening: Whitening, whitened: Whitened, at: Evaluation) -> tuple[Array, Array]:
    """The whitened rows' residuals and leverages."""
    rowmap = whitening.rowmap
    leverage = fitted_variances(at.solution, rowmap, whitened.rows)
    if whitening.absorbs:
        groups, squares = rowmap.factors[rowmap.layout.chain[0]], whitened.ones[0] ** 2
        leverage += squares / groups.spread(groups.sum(squares))
    return residuals_of(at.solution, rowmap, whitened.rows), leverage


def _restart(minimum: newton.Minimum, model: Likelihood) -> Array:
    x = minimum.x[0].copy()
    diagonal = np.flatnonzero(model.parameters.on_diagonal)
    x[diagonal] = np.maximum(x[diagonal], 0.02)  # new weights may lift an SD off the boundary
    return x


def _reweighted(
    design: Design, sample: Sample, plain: Likelihood, whitening: Whitening, is_moderated: bool
) -> RepairedFit:
    """Each variance is its residuals' sum of squares over their degrees of freedom."""
    assert sample.observations.strata is not None
    strata: Grouping = sample.observations.strata.grouping
    variances, start = np.ones(strata.size), None
    for rounds in range(_MOST_ROUNDS):
        whitening = whitening.times(1 / strata.spread(variances)[None])
        model = _with(plain, whitening)
        minimum, at = model.minimise(start)
        work.report(f"round {rounds + 1}")
        own = minimum.x[:, design.parameters.size + model.is_tied :]
        residuals, leverage = _residuals(whitening, whitening.whitened(own), at)
        squares, df = strata.sum(residuals**2) * variances, strata.sum(1 - leverage).clip(0)
        prior_df, prior_variance = _common_variance(squares, df) if is_moderated else (0.0, 0.0)
        fresh = (squares + prior_df * prior_variance) / (df + prior_df)
        fresh /= np.exp(np.log(fresh).mean())
        if abs(np.log(fresh / variances)).max() < 1e-5:
            break
        variances, start = (
            fresh if rounds < 20 else np.sqrt(fresh * variances),
            _restart(minimum, model),
        )
    else:
        raise PartialPoolError(f"The residual SDs by {design.spec.variance_by!r} did not converge.")
    fit = _finished(design, sample, model, whitening, minimum, at)
    note = (
        f"The residual SDs by {design.spec.variance_by} are moderated toward each other, as if each "
        f"had {prior_df:.0f} more rows at the common SD."
    )
    estimates = replace(
        fit.estimates,
        sigma_ratios=np.sqrt(variances),
        parameter_count=fit.estimates.parameter_count
        + round((df / (df + prior_df)).sum() - (not is_moderated)),
        notes=(note,) if is_moderated else (),
    )
    return replace(fit, estimates=estimates, strata_df=df + prior_df)


def _common_variance(squares: Array, df: Array) -> tuple[float, float]:
    """The scaled inverse χ² that the variances come from, by the moments of their logs (limma's)."""
    from scipy.optimize import brentq
    from scipy.special import digamma, polygamma

    pooled, usable = float(squares.sum() / df.sum()), df > 0.9
    if usable.sum() < 2:
        return 4.0, pooled
    half = df[usable] / 2
    logs = (
        np.log(
            np.maximum(
                squares[usable] / df[usable],
                1e-3 * np.median(squares[usable] / df[usable]) + 1e-9 * pooled,
            )
        )
        - digamma(half)
        + np.log(half)
    )
    # Small groups' logs are mostly noise, so they count for less.
    weights = 1 / (polygamma(1, half) + 0.3) ** 2
    mean = np.average(logs, weights=np.sqrt(weights))
    spread = (logs - mean) ** 2 * len(logs) / (len(logs) - 1) - polygamma(1, half)
    # A few groups cannot show that the variances are equal, so they are never taken to be.
    excess = np.clip(
        np.average(spread, weights=weights), polygamma(1, 4 + len(logs) / 2), polygamma(1, 0.5)
    )
    prior_half = brentq(lambda d: polygamma(1, d) - excess, 0.4, 5 + len(logs))
    return 2 * prior_half, float(np.exp(mean + digamma(prior_half) - np.log(prior_half)))


def _student(
    design: Design, sample: Sample, plain: Likelihood, whitening: Whitening
) -> RepairedFit:
    """t errors with scale s. A row's weight is w = (ν + 1) / (ν + r²/s²).

    r² is the squared residual from the pooled fit plus that fit's variance. Weights alone would
    overstate the information, by the factor κ = mean ψ′ / mean w for ψ = w·e. So the working rows
    have weight κw and residual e/κ, which keeps the score, and σ² matches that score's variance.
    """
    rows, model = sample.rows, plain
    weights, shrink, scale = np.ones(design.n_obs), 1.0, 0.0
    precision = 1.0 if rows.weights is None else np.sqrt(rows.weights[0])
    added = np.zeros(design.n_obs)  # to the response, to make it the working one
    minimum, at = plain.minimise()
    for rounds in range(_MOST_ROUNDS):
        work.report(f"round {rounds + 1}")
        working, leverage = _residuals(whitening, whitening.whitened(np.zeros((1, 0))), at)
        residuals = working / np.sqrt(shrink * weights) - added * precision
        scale = scale or float(np.median(abs(residuals)) / 0.74) or float(residuals.std())
        squares = residuals**2 + scale**2 * leverage / weights
        fresh = (T_DF + 1) / (T_DF + squares / scale**2)
        scale = float(np.sqrt(fresh @ squares / fresh.sum()))
        is_settled = rounds and abs(fresh - weights).max() < 1e-5
        weights = fresh if rounds < 30 else (fresh + weights) / 2
        shrink = float(
            np.clip(
                1
                - 2 * ((weights * residuals) ** 2).sum() / ((T_DF + 1) * scale**2 * weights.sum()),
                0.6,
                1,
            )
        )
        added = residuals * (1 / shrink - 1) / precision
        columns = rows.columns.copy()
        columns[0, -1] += added
        whitening = replace(
            whitening, rows=replace(rows, columns=columns), multipliers=shrink * weights[None]
        )
        variance = ((weights * residuals) ** 2).sum() / (shrink * weights @ (1 - leverage))
        model = _rescaled(_with(plain, whitening), minimum.x, variance)
        minimum, at = model.minimise(_restart(minimum, model) if rounds else None)
        if is_settled or scale < 1e-9:
            break
    if not is_settled:
        raise PartialPoolError(
            "robust= did not converge: most rows are fitted exactly, so there is no scale by which "
            "to judge the rest."
        )
    fit = _finished(design, sample, model, whitening, minimum, at)
    estimates = replace(
        fit.estimates,
        sigma=scale,
        loglik=_student_loglik(design, sample, plain, fit, weights, scale),
    )
    return replace(fit, estimates=estimates, row_weights=weights)


def _rescaled(model: Likelihood, x: Array, variance: float) -> Likelihood:
    """Shifts the within-group sum of squares so that the model's σ² at `x` is `variance`."""
    within = model.products.within.copy()
    shift = variance * model.df - model.evaluate(x).solution.rss[0]
    within[0, -1, -1] += max(shift, -0.7 * within[0, -1, -1])
    return replace(model, products=replace(model.products, within=within))


def _student_loglik(
    design: Design,
    sample: Sample,
    plain: Likelihood,
    fit: RepairedFit,
    weights: Array,
    scale: float,
) -> float:
    """The variational lower bound: the normal likelihood at these weights, and their own cost."""
    model = _with(
        plain, Whitening(sample.rowmap, sample.rows, design.spec.absorbs, multipliers=weights[None])
    )
    roots = [root[None] / scale for root in fit.estimates.roots]
    at = Evaluation(
        Solution(model.products, roots), roots, np.array([scale**2]), model.log_weight, model.df
    )
    half = (T_DF + 1) / 2
    constant = (
        lgamma(half) - lgamma(T_DF / 2) - log(T_DF / 2) / 2 + half * (log(T_DF / (T_DF + 1)) + 1)
    )
    cost = (constant + T_DF / 2 * (np.log(weights) - weights)).sum()
    return user_loglik(design, model, float(model.deviance(at)[0])) + float(cost)
