"""What tests, marginal means and comparisons need to know of the data, without its rows.

A fit that has its rows works this out when it is asked, so fitting pays nothing. A saved fit
carries it in `Design.imprint`.
"""

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen


@frozen
class Imprint:
    # `[fixed columns, dropped]`: changes of the coefficients that change no fitted value. None
    # where it is not known.
    null_space: Array | None
    # Where each numeric column stands in a grid: at its plain mean, or at both of its two values.
    values: dict[str, tuple[float, ...]]
    spreads: dict[str, float]  # the SD of each numeric column
    # Categories that lie within others, outermost first, and the `[categories, cells]` that occur.
    nests: dict[tuple[str, ...], Array]
    # Moments that no order of the rows changes, by kind and name.
    marks: dict[tuple[str, str], Array]
