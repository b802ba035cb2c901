"""A beta distribution's two shapes, a = μφ and b = (1 − μ)φ, where μ is the logistic of η."""

from collections.abc import Callable

from partialpool.base.arrays import Array
from partialpool.families.tally import Predicted


class Shapes:
    """They are held once for rows that share η, and `spread` gives each row its own."""

    def __init__(self, rows: Predicted, precision: Array | float) -> None:
        odds, self.spread = rows.shared_exp()
        odds = odds.clip(1e-40, 1e40)
        self.rest = 1 / (1 + odds)
        self.mean = odds * self.rest
        self.a, self.b = self.mean * precision, self.rest * precision

    def chained(
        self, side: Callable[[Array, Array, int], Array], sides: Array, orders: range
    ) -> list[Array]:
        """The derivatives in η of g(a, sides[0]) + g(b, sides[1]), leaving out order 0.

        `side` gives each row's derivative of g, of some order in the shape.
        """
        slope = self.spread(self.a * self.rest)
        scaled = [
            (side(self.a, sides[0], k) + (-1) ** k * side(self.b, sides[1], k)) * slope**k
            for k in range(1, orders[-1] + 1)
        ]
        lean, found = self.spread(self.rest - self.mean), []
        if 1 in orders:
            found.append(scaled[0])
        if 2 in orders:
            found.append(scaled[1] + scaled[0] * lean)
        if 3 in orders:
            bend = self.spread(1 - 6 * self.mean * self.rest)
            found.append(scaled[2] + 3 * scaled[1] * lean + scaled[0] * bend)
        return found
