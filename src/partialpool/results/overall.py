"""The one value that stands for all the groups, as the fixed effects give it."""

import numpy as np

from partialpool.base.frozen import frozen
from partialpool.fitting.fitted import Fitted
from partialpool.results.population import satterthwaite_df, t_columns
from partialpool.results.quantity import Quantity, without_effects
from partialpool.results.relative import Relative


@frozen
class Overall:
    estimate: float
    lower: float
    upper: float
    is_known: bool


def overall_value(fitted: Fitted, quantity: Quantity, level: float = 0.95) -> Overall | None:
    """None where group-level columns give each group its own expectation."""
    if isinstance(quantity, Relative):
        return None
    estimates = fitted.estimates
    effects = without_effects(fitted, list(range(len(fitted.modes))))
    typical = quantity.at_effects(effects)
    values = typical.query.at(estimates.beta, effects)
    if np.ptp(values) > 1e-9 * typical.query.scale + 1e-14 * abs(values[0]):
        return None
    first = typical[:1]
    contrast = first.query.scale * first.query.fixed.T
    se = np.sqrt(np.vecdot(contrast @ estimates.beta_covariance, contrast))
    if se[0] <= 1e-12 * first.query.scale:
        value = typical.overall_units.natural(values[:1]).item()
        return Overall(value, value, value, is_known=True)
    columns = t_columns(values[:1], se, satterthwaite_df(estimates, contrast), level)
    estimate, lower, upper = (
        typical.overall_units.natural(columns[name]).item()
        for name in ("estimate", "lower", "upper")
    )
    return Overall(estimate, lower, upper, is_known=False)
