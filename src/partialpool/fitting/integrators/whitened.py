"""Normal residuals that are unequal or autocorrelated, with a few SD ratios and ρ as parameters.

The rows are whitened, and then the effects integrate out in closed form. The integrators that
reweight the rows build on this one.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.design import Design, Sample
from partialpool.design.matrices import design_matrix
from partialpool.engine import newton
from partialpool.engine.products import Rows
from partialpool.fitting.estimates import Method
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.closed_form import ClosedForm, at_optimum, checked_likelihood
from partialpool.fitting.leverage import fitted_variances, residuals_of
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Evaluation, Likelihood
from partialpool.fitting.linear.whitening import Series, Whitened, Whitening, series_of

MOST_ROUNDS = 500
_AT_LIMIT = 6.0  # ρ's parameter
_WALK_NOTE = (
    "The residuals wander like a random walk, so rho is at its upper limit and sigma is only a "
    "lower bound. The slopes and their intervals hardly depend on that limit."
)


@frozen
class WhitenedRows(ClosedForm):
    whitening: Whitening

    @classmethod
    def suits(cls, design: Design, sample: Sample) -> bool:
        return design.spec.family.is_linear

    @classmethod
    def of(cls, design: Design, sample: Sample) -> Self:
        plain, whitening = checked_likelihood(design, sample), in_series(design, sample)
        if (strata := sample.observations.strata) is not None:
            whitening = replace(whitening, strata=strata.grouping)
        return cls(whitened_likelihood(plain, whitening), whitening)

    def fit(self, design: Design, sample: Sample, method: Method) -> Fitted:
        return self.fitted(design, sample, method, *search.minimise(self.likelihood))

    def fitted(
        self,
        design: Design,
        sample: Sample,
        method: Method,
        minimum: newton.Minimum,
        at: Evaluation,
    ) -> Fitted:
        whitening, own = self.whitening, self.residual_x(minimum.x[0])
        if design.spec.absorbs:  # each line now passes through its group's generalised means
            seen, groups, shares = sample.observations, sample.innermost, whitening.shares(own)
            raw = design_matrix(design.columns, seen, spare=1)
            raw[-1] = seen.response
            means = groups.centre(raw, shares)[1]
            design = replace(design, group_means=means, group_weights=groups.sum(shares))
        estimates, point = at_optimum(design, self.likelihood, minimum, at)
        scalars = {name: value.item() for name, value in whitening.scalars(own).items()}
        is_walk = whitening.series and whitening.series.highest < 1 and own[0, -1] > _AT_LIMIT
        estimates = replace(
            estimates,
            scalars={**estimates.scalars, **scalars},
            sigma_ratios=whitening.ratios(own)[0] if whitening.strata else None,
            notes=(_WALK_NOTE,) if is_walk else (),
        )
        return Fitted(design, method, self, estimates, point, sample)

    def residual_x(self, x: Array) -> Array:
        return x[None, self.likelihood.patterns.size + self.likelihood.is_tied :]

    def autocorrelation(self, fit: Fitted) -> tuple[Series, float] | None:
        series = self.whitening.series
        return (series, float(series.rho(fit.estimates.x[-1]))) if series else None

    def precisions(self, fit: Fitted, sample: Sample) -> Array:
        return self.whitening.whitened(self.residual_x(fit.estimates.x)).precision[0] ** 2

    def shares(self, fit: Fitted, sample: Sample) -> Array:
        return self.whitening.shares(self.residual_x(fit.estimates.x))

    def independent_rows(self, fit: Fitted, sample: Sample) -> Rows:
        return self.whitening.whitened(self.residual_x(fit.estimates.x)).rows


def in_series(design: Design, sample: Sample) -> Whitening:
    """The whitening that undoes any autocorrelation."""
    spec, time = design.spec, sample.observations.time
    whitening = Whitening(sample.rowmap, sample.rows, spec.absorbs)
    if time is None:
        return whitening
    if crossed := sample.rowmap.layout.crossed:
        raise PartialPoolError(
            f"ar1= cannot be combined with crossed factors ({design.factors[crossed[0]].name!r}): "
            "it needs one innermost group for each series."
        )
    return replace(whitening, series=series_of(design, sample, time, str(spec.ar1)))


def whitened_likelihood(plain: Likelihood, whitening: Whitening) -> Likelihood:
    if len(whitening.start):
        return replace(plain, residuals=whitening)
    products, change = whitening.products(np.zeros((1, 0)))
    return replace(plain, products=products, log_weight=plain.log_weight + change[0])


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
    diagonal = np.flatnonzero(model.patterns.on_diagonal)
    x[diagonal] = np.maximum(x[diagonal], 0.02)  # new weights may lift an SD off the boundary
    return x


INTEGRATOR = WhitenedRows
