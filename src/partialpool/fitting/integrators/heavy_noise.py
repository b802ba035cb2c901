"""Student-t errors, by reweighting until the residuals imply the weights that gave them."""

from dataclasses import replace
from math import lgamma, log

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.engine.solution import Solution
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.closed_form import user_loglik
from partialpool.fitting.integrators.whitened import (
    MOST_ROUNDS,
    WhitenedRows,
    residuals_and_leverage,
    restart,
    whitened_likelihood,
)
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Evaluation, Likelihood
from partialpool.fitting.linear.whitening import Whitening
from partialpool.populations.student import T_DF

_SETTLED = 1e-5


def is_two_valued(response: Array) -> bool:
    return bool(((response == response.min()) | (response == response.max())).all())


def commonest_share(response: Array) -> float:
    """The share of the rows that have the commonest value."""
    return float(np.unique(response, return_counts=True)[1].max() / len(response))


def _require_a_scale(name: str, response: Array) -> None:
    """Once ν / (ν + 1) of the rows are alike, the t likelihood treats all others as outliers."""
    if is_two_valued(response):
        raise PartialPoolError(
            f"robust= is for measurements, and {name!r} takes only two values: the rarer one "
            "would be discarded as an outlier. Leave robust= out, or fit it as a proportion."
        )
    if (share := commonest_share(response)) >= T_DF / (T_DF + 1):
        raise PartialPoolError(
            f"robust= is for measurements, and {name!r} has one value in {share:.0%} of its rows: "
            "all the others would be discarded as outliers. Leave robust= out."
        )


@frozen
class HeavyNoise(WhitenedRows):
    row_weights: Array | None = None

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return design.spec.robust

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        return _reweighted(design, sample, method, self.likelihood, self.whitening)

    def robust_weights(self, fit: Fitted) -> Array:
        return super().robust_weights(fit) if self.row_weights is None else self.row_weights


def _reweighted(
    design: Design, sample: Sample, method: Method, plain: Likelihood, whitening: Whitening
) -> Fitted:
    """t errors with scale s. A row's weight is w = (ν + 1) / (ν + r²/s²).

    r² is the squared residual from the pooled fit plus that fit's variance. Weights alone would
    overstate the information, by the factor κ = mean ψ′ / mean w for ψ = w·e. So the working rows
    have weight κw and residual e/κ, which keeps the score, and σ² matches that score's variance.
    """
    _require_a_scale(design.spec.response_name, sample.observations.response)
    rows, model = sample.rows, plain
    weights, shrink, scale = np.ones(design.n_obs), 1.0, 0.0
    precision = 1.0 if rows.weights is None else np.sqrt(rows.weights[0])
    added = np.zeros(design.n_obs)  # to the response, to make it the working one
    minimum, at = search.minimise(plain)
    for rounds in range(MOST_ROUNDS):
        work.report(f"round {rounds + 1}")
        working, leverage = residuals_and_leverage(
            whitening, whitening.whitened(np.zeros((1, 0))), at
        )
        residuals = working / np.sqrt(shrink * weights) - added * precision
        scale = scale or float(np.median(abs(residuals)) / 0.74) or float(residuals.std())
        squares = residuals**2 + scale**2 * leverage / weights
        fresh = (T_DF + 1) / (T_DF + squares / scale**2)
        scale = float(np.sqrt(fresh @ squares / fresh.sum()))
        # Not the largest change: among many groups, some row always creeps along a flat ridge.
        is_settled = rounds and np.mean((fresh - weights) ** 2) < _SETTLED**2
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
        model = _rescaled(whitened_likelihood(plain, whitening), minimum.x, variance)
        minimum, at = search.minimise(model, restart(minimum, model) if rounds else None)
        if is_settled or scale < 1e-9:
            break
    if not is_settled:
        raise PartialPoolError(
            "robust= did not converge: most rows are fitted exactly, so there is no scale by which "
            "to judge the rest."
        )
    fit = HeavyNoise(model, whitening, weights).fitted(design, sample, method, minimum, at)
    estimates = replace(
        fit.estimates,
        scalars={"sigma": scale},
        loglik=_student_loglik(design, sample, plain, fit, weights, scale),
    )
    return replace(fit, estimates=estimates)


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
    fit: Fitted,
    weights: Array,
    scale: float,
) -> float:
    """The variational lower bound: the normal likelihood at these weights, and their own cost."""
    model = whitened_likelihood(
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


INTEGRATOR = HeavyNoise
