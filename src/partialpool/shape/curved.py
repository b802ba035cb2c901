"""The likelihood of a group's effect u, where its rows' likelihood is not a quadratic.

As u moves by t, the group's other terms follow along a path. Let F(t) be the rows' true
log-likelihood on that path, plus the log prior of those terms. The rest of the model, such as a
parent or the fixed effects, adds normal noise to t. Its variance is what makes the normal model's
quadratic for F, of curvature I, give the normal evidence for u:

    s² = 1 / precision − 1 / I

The likelihood of u is exp F, blurred by that noise. So a group that is all successes sets no upper
limit on its effect, whatever else is uncertain.
"""

from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine import stacks
from partialpool.shape.effect import Effect

# Each group's log-likelihood when its `[q, G]` effects move from their modes, with the rest held.
MovedLikelihood = Callable[[Array], Array]


@frozen
class Curved:
    along: Callable[[Array], Array]  # F
    mode: Array
    slope: Array  # of the normal evidence, at the mode
    precision: Array
    blur: Array  # s²

    @classmethod
    def of(cls, effect: Effect, moved: MovedLikelihood, groups: Array | slice) -> "Curved":
        factor, at_modes, solution = effect.factor, effect.point.solution, effect.reference.solution
        own, precision = effect.evidence.own[groups], effect.evidence.precision[groups]
        root = solution.elimination.roots[factor][0]
        line = effect.direction @ root
        with_u = np.einsum("abg,b->ag", solution.covariance.own[factor][0][..., groups], line)
        spherical = with_u / (line @ with_u)
        path, is_heard = root @ spherical, precision > 0
        mode = effect.direction @ at_modes.effects[factor][0][:, groups]

        noise = effect.point.variance[0]
        block = at_modes.products.block(factor)[..., groups]
        of_prior = np.maximum((spherical**2).sum(axis=0) - 1 / (line @ line), 0) / noise
        information = stacks.quadratic(path[None], block, path[None])[0] / noise + of_prior
        scores = at_modes.elimination.scores(at_modes.spherical)[factor][0, :, 0][:, groups]
        slope = precision * (own - mode)
        tilt = slope - (path * scores).sum(axis=0) / noise
        here = moved(0 * path)

        def along(t: Array) -> Array:
            return is_heard * (moved(t * path) - here + t * (tilt - of_prior * t / 2))

        blur = 1 / np.where(is_heard, precision, np.inf) - 1 / np.maximum(information, 1e-300)
        return cls(along, mode, slope, precision, np.maximum(blur, 0))

    def roughly(self, u: Array) -> Array:
        """Near the mode, the noise takes up a fixed share of each move."""
        change, taken = u - self.mode, self.precision * self.blur
        of_noise = taken * change * (self.slope - self.precision * change / 2)
        return self.along((1 - taken) * change) + of_noise

    def unblurred(self, u: Array) -> Array:
        return self.along(u - self.mode - self.blur * self.slope)
