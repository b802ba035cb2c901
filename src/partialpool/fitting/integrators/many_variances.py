"""A residual SD for each of many strata, by reweighting, and their moderation."""

from dataclasses import replace
from typing import Self

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.design.moderated import population_of_logs
from partialpool.engine import newton
from partialpool.engine.grouping import Grouping
from partialpool.engine.products import Products, cross_products
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.closed_form import checked_likelihood
from partialpool.fitting.integrators.whitened import (
    MOST_ROUNDS,
    WhitenedRows,
    in_series,
    residuals_and_leverage,
    restart,
    whitened_likelihood,
)
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import evenly_drawn

_MOST_RATIO_PARAMETERS = 6
_FEWEST_ROWS = 8  # in a stratum whose SD stands alone


@frozen
class ManyVariances(WhitenedRows):
    plain: Likelihood
    strata: Grouping
    df: Array  # behind each stratum's SD

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        strata = sample.observations.strata
        return strata is not None and (
            strata.grouping.size > _MOST_RATIO_PARAMETERS or _is_moderated(sample, strata.grouping)
        )

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        assert sample.observations.strata is not None
        plain, whitening = checked_likelihood(design, sample), in_series(design, sample)
        strata = sample.observations.strata.grouping
        return cls(whitened_likelihood(plain, whitening), whitening, plain, strata, strata.counts)

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        """Each variance is its residuals' sum of squares over their degrees of freedom."""
        strata, name = self.strata, design.spec.variance_by
        variances, start, is_moderated = np.ones(strata.size), None, _is_moderated(sample, strata)
        for rounds in range(MOST_ROUNDS):
            whitening = self.whitening.times(1 / strata.spread(variances)[None])
            model = whitened_likelihood(self.plain, whitening)
            minimum, at = search.minimise(model, start)
            work.report(f"round {rounds + 1}")
            whitened = whitening.whitened(self.residual_x(minimum.x[0]))
            residuals, leverage = residuals_and_leverage(whitening, whitened, at)
            squares = strata.sum(residuals**2) * variances
            df = strata.sum(1 - leverage).clip(0)
            prior_df, prior_variance = _common_variance(squares, df) if is_moderated else (0.0, 0.0)
            fresh = (squares + prior_df * prior_variance) / (df + prior_df)
            fresh /= np.exp(np.log(fresh).mean())
            if abs(np.log(fresh / variances)).max() < 1e-5:
                break
            variances = fresh if rounds < 20 else np.sqrt(fresh * variances)
            start = restart(minimum, model)
        else:
            raise PartialPoolError(f"The residual SDs by {name!r} did not converge.")

        settled = replace(self, likelihood=model, whitening=whitening, df=df + prior_df)
        fit = settled.fitted(design, sample, method, minimum, at)
        note = (
            f"The residual SDs by {name} are moderated toward each other, as if each had "
            f"{prior_df:.0f} more rows at the common SD."
        )
        ratio_count = round((df / (df + prior_df)).sum()) if is_moderated else strata.size - 1
        estimates = replace(
            fit.estimates,
            sigma_ratios=np.sqrt(variances),
            parameter_count=fit.estimates.parameter_count + ratio_count,
            notes=(*fit.estimates.notes, note) if is_moderated else fit.estimates.notes,
        )
        return replace(fit, estimates=estimates)

    def integrated(self, fit: Fitted) -> JointPosterior:
        """The SDs are uncertain too: each node takes its own draw of them."""
        posterior, df, whitening = super().integrated(fit), self.df, self.whitening
        if df.min() > 500:
            return posterior
        from scipy.special import chdtri

        assert whitening.multipliers is not None and fit.estimates.sigma_ratios is not None
        count = 2 ** int(np.clip(np.log2(4e5 / len(self.strata.codes)), 3, 7))
        # Each stratum meets every quantile once. Its place in the order of SDs sets in which order.
        place = fit.estimates.sigma_ratios.argsort().argsort()
        orders = np.random.default_rng(0).permuted(np.tile(np.arange(count), (len(df), 1)), axis=1)
        factors = chdtri(df, (orders[place].T + 0.5) / count) / df
        parts, own = [], self.residual_x(fit.estimates.x)
        for part in newton.chunks(count, whitening.rows.columns.size):
            moved = whitening.times(whitening.multipliers * self.strata.spread(factors[part]))
            parts.append(cross_products(moved.rowmap, moved.whitened(own).rows))
        nodes = evenly_drawn(posterior.weights, count)
        roots = [root[nodes] for root in posterior.roots]
        even = np.full(count, 1 / count)
        return JointPosterior(Products.joined(parts), roots, posterior.variance[nodes], even)


def _is_moderated(sample: Sample, strata: Grouping) -> bool:
    """Whether the strata are groups themselves, or too small for SDs of their own."""
    return strata.counts.min() < _FEWEST_ROWS or any(
        f.size == strata.size and f.is_constant(strata.codes) for f in sample.rowmap.factors
    )


def _common_variance(squares: Array, df: Array) -> tuple[float, float]:
    """The scaled inverse χ² behind the variances, by the moments of their logs (limma's)."""
    from scipy.optimize import brentq
    from scipy.special import digamma, polygamma

    mean, spread = population_of_logs(squares, df)
    spread = min(spread, polygamma(1, 0.5))
    prior_half = brentq(lambda d: polygamma(1, d) - spread, 0.4, 5 + len(df))
    return 2 * prior_half, float(np.exp(mean + digamma(prior_half) - np.log(prior_half)))


INTEGRATOR = ManyVariances
