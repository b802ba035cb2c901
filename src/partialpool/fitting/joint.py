"""The maximum-likelihood deviance of any model, as a function of all its parameters, β last."""

from collections.abc import Callable

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import newton
from partialpool.fitting.values import Values


@frozen
class Joint:
    objective: newton.Objective
    minimum: newton.Minimum
    values: Callable[[Array], Values]  # at each of `[K, size]` points
    cost: float
    slack: float = 0.0  # see `newton.minimise`

    @classmethod
    def near(
        cls,
        x: Array,
        objective: newton.Objective,
        values: Callable[[Array], Values],
        cost: float,
        slack: float = 0.0,
    ) -> "Joint":
        found = newton.minimise(newton.differenced(objective), x[None], tolerance=1e-7, slack=slack)
        return cls(objective, found.best(), values, cost, slack)

    def minimise(
        self, objective: newton.Objective, start: Array, guide: Callable[[Array, Array], Array]
    ) -> newton.Minimum:
        """Minimises a relative of the deviance.

        `guide` gives rough Hessians, for when exact ones cost much.
        """
        if start.size * start.shape[1] * self.cost < 3e6:
            return newton.minimise(
                newton.differenced(objective), start, tolerance=1e-7, radius=0.5, slack=self.slack
            )

        def probe(x: Array, problems: Array) -> tuple[Array, Array, Array]:
            return *objective(x, problems), guide(x, problems)

        return newton.minimise(
            probe, start, tolerance=1e-6, secant=True, radius=0.5, slack=self.slack
        )
