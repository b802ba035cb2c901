"""How many groups there are to learn each SD from, and the prior that this allows.

As one SD grows, the restricted likelihood falls like its power −k, where k is the number of groups
that inform it less the fixed coefficients that they must also support. So k is half the slope of
the log-determinant in the log of that SD, far out.
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.design.design import Design
from partialpool.engine.layout import Layout
from partialpool.engine.patterns import Patterns
from partialpool.engine.products import Products
from partialpool.engine.solution import Solution
from partialpool.posterior.variances import Prior

_FAR = 300  # times the standard error of the least informative group
_CHEAP = 20_000


def _informations(patterns: Patterns, products: Products) -> list[tuple[int, Array]]:
    """For each free SD: its factor, and the information of the groups that have any."""
    return [
        (factor, information[information > 1e-14 * information.max()])
        for factor, pattern in enumerate(patterns.each)
        if pattern.known_sd is None
        for information in products.information(factor)[0]
    ]


def _spare_groups(patterns: Patterns, products: Products, sd: int, information: Array) -> float:
    position = np.flatnonzero(patterns.on_diagonal)[sd]
    x = 0.1 * patterns.on_diagonal[None]
    ceiling = 1e12 if len(patterns.on_diagonal) == 1 else 1e5 / np.sqrt(information.max())
    x[0, position] = np.arcsinh(min(_FAR / np.sqrt(information.min()), ceiling))
    roots = patterns.roots(x)
    slopes = Solution(products, roots).gradient(np.zeros(1), restricted=True)
    return float(patterns.chained(x, roots, slopes)[0, position] / 2)


def prior_for(
    patterns: Patterns, products: Products, one_sided: list[int] | None = None, unit: float = 1.0
) -> Prior:
    """`one_sided` counts each factor's groups that set no upper limit on its SDs.

    `unit` is the SD of the rows' noise, over σ.
    """
    scales, shortfalls = [], []
    for sd, (factor, information) in enumerate(_informations(patterns, products)):
        information = information / unit**2
        ignored = one_sided[factor] if one_sided else 0
        spare = len(information) - (products.within.shape[1] - 1) - ignored
        if spare < 2 or (len(information) < 30 and products.cost < _CHEAP):
            spare = _spare_groups(patterns, products, sd, information) - ignored
        scales.append(information.mean() ** -0.5 if spare > 2 else np.median(information) ** -0.5)
        shortfalls.append(np.ceil(np.clip(1.5 - spare, 0, 3)))
    return Prior(patterns, np.array(scales), np.array(shortfalls))


def may_lack_groups(design: Design, layout: Layout) -> bool:
    return min(layout.sizes) <= len(design.kept)


def require_spare_groups(design: Design, products: Products) -> None:
    if not may_lack_groups(design, products.layout):
        return
    for sd, (factor, information) in enumerate(_informations(design.patterns, products)):
        is_doubtful = len(information) <= len(design.kept)
        if is_doubtful and _spare_groups(design.patterns, products, sd, information) < 0.01:
            raise PartialPoolError(
                f"The fixed terms already give every group of {design.factors[factor].name!r} its "
                "own value, so nothing is left to pool. Remove a group-level term, or add groups."
            )
