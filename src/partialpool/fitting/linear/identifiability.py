"""Refusing a Gaussian model with no noise, or with effects that can stand in for the noise."""

import numpy as np

from partialpool.base.errors import PartialPoolError, listing
from partialpool.design.design import Design
from partialpool.design.repeated import could_be_noise, imitates_noise
from partialpool.fitting.linear.likelihood import Likelihood
from partialpool.fitting.prior import require_spare_groups


def require_noise(design: Design, model: Likelihood) -> None:
    """Refuses the models whose likelihood has no finite peak."""
    require_spare_groups(design, model.products)
    _require_identified_noise(design, model)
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


def _require_identified_noise(design: Design, model: Likelihood) -> None:
    if model.sigma is not None:
        return
    for index, factor in enumerate(design.factors):
        if not could_be_noise(factor, model.count):
            continue
        if imitates_noise(factor.pattern, model.products.block(index)[0], model.count):
            raise PartialPoolError(
                f"The random terms {listing(factor.terms)} give each row of every group of "
                f"{factor.name!r} its own effect, so their variances cannot be told apart from "
                f"the noise in {design.spec.response_name!r}. Use fewer random terms, or more "
                "rows in each group."
            )
