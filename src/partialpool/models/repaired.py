"""A Gaussian fit whose rows were whitened, and the steps that all the repairs share."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.design.matrices import design_matrix
from partialpool.engine import newton
from partialpool.engine.products import Products, Rows, cross_products
from partialpool.models.gaussian import GaussianFit, at_optimum
from partialpool.models.leverage import fitted_variances, residuals_of
from partialpool.models.likelihood import Evaluation, Likelihood
from partialpool.models.whitening import Series, Whitened, Whitening
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import evenly_drawn

MOST_ROUNDS = 500
_AT_LIMIT = 6.0  # ρ's parameter
_WALK_NOTE = (
    "The residuals wander like a random walk, so rho is at its upper limit and sigma is only a "
    "lower bound. The slopes and their intervals hardly depend on that limit."
)


@dataclass(frozen=True, eq=False)
class RepairedFit(GaussianFit):
    whitening: Whitening | None = field(metadata={"saved": False})
    row_weights: Array | None = field(default=None, metadata={"saved": False})  # Student-t
    strata_df: Array | None = None  # behind each SD that was found by reweighting

    @property
    def residual_x(self) -> Array:
        return self.estimates.x[None, self.design.parameters.size + self.likelihood.is_tied :]

    @property
    def autocorrelation(self) -> tuple[Series, float] | None:
        series = self.whitening.series if self.whitening else None
        return (series, float(series.rho(self.estimates.x[-1]))) if series else None

    def precisions(self, sample: Sample) -> Array:
        assert self.whitening
        return self.whitening.whitened(self.residual_x).precision[0] ** 2

    def shares(self, sample: Sample) -> Array:
        assert self.whitening
        return self.whitening.shares(self.residual_x)

    def robust_weights(self) -> Array:
        self.require_sample("robust_weights")
        return super().robust_weights() if self.row_weights is None else self.row_weights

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


def whitened_likelihood(plain: Likelihood, whitening: Whitening) -> Likelihood:
    if len(whitening.start):
        return replace(plain, residuals=whitening)
    products, change = whitening.products(np.zeros((1, 0)))
    return replace(plain, products=products, log_weight=plain.log_weight + change[0])


def repaired_fit(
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
        raw = design_matrix(design.columns, seen, spare=1)
        shares = whitening.shares(own)
        raw[-1] = seen.response
        design = replace(
            design, group_means=groups.centre(raw, shares)[1], group_weights=groups.sum(shares)
        )
    fit = at_optimum(design, sample, model, minimum, at)
    estimates = fit.estimates
    if series := whitening.series:
        estimates = replace(estimates, rho=float(series.per_unit_time(own[0, -1])))
        if series.highest < 1 and own[0, -1] > _AT_LIMIT:
            estimates = replace(estimates, notes=(_WALK_NOTE,))
    return RepairedFit(design, estimates, fit.point, sample, model, whitening)


def residuals_and_leverage(
    whitening: Whitening, whitened: Whitened, at: Evaluation
) -> tuple[Array, Array]:
    """The whitened rows' residuals and leverages."""
    rowmap = whitening.rowmap
    leverage = fitted_variances(at.solution, rowmap, whitened.rows)
    if whitening.absorbs:
        groups = rowmap.factors[rowmap.layout.chain[0]]
        squares = whitened.ones[0] ** 2
        leverage += squares / groups.spread(groups.sum(squares))
    return residuals_of(at.solution, rowmap, whitened.rows), leverage


def restart(minimum: newton.Minimum, model: Likelihood) -> Array:
    x = minimum.x[0].copy()
    diagonal = np.flatnonzero(model.parameters.on_diagonal)
    x[diagonal] = np.maximum(x[diagonal], 0.02)  # new weights may lift an SD off the boundary
    return x
