"""Each group's exact posterior under a generalised model with one scalar effect."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.fitting.generalised.blocks import FLATTEST, Conditioned, blocks_of
from partialpool.fitting.generalised.merged import MergedRows
from partialpool.posterior.curves import Curves, hyperbolic

_FINE_UP_TO = 60_000  # rows times nodes


@frozen
class ExactGroups:
    merged: MergedRows
    modes: Array  # at the optimum: where each search starts

    def tabulated(self, x: Array) -> "TabulatedGroups":
        return TabulatedGroups(self.conditionals(x, np.append(np.arange(len(self.modes)), -1)))

    def loglik(self, x: Array) -> Array:
        evidence = self.conditionals(x, np.arange(len(self.modes))).log_evidence.sum(axis=1)
        return evidence + self.merged.constant(self.merged.coordinates.family(x))

    def at_nodes(self, x: Array, nodes: Array) -> "TabulatedGroups":
        return self.tabulated(x[nodes])

    def conditionals(self, x: Array, groups: Array) -> Curves:
        distinct, which = np.unique(groups, return_inverse=True)
        family, beta = self.merged.coordinates.family(x), self.merged.coordinates.beta(x)
        sd = np.maximum(abs(self.merged.patterns.roots(x)[0][:, 0]), 1e-9)
        starts = (self.modes[distinct] * (distinct >= 0)).clip(-4 * sd, 4 * sd)
        work = len(x) * len(self.merged)
        points, depth = (
            (41, 20.0) if work < _FINE_UP_TO else (15, 10.0) if sd.max() < 1 else (25, 14.0)
        )
        curves = Curves.joined(
            [
                curves_of(block.at(family, beta), sd, starts[:, block.groups], points, depth)
                for block in blocks_of(self.merged, distinct, len(x))
            ]
        )
        return curves if np.array_equal(distinct, groups) else curves.take(which)


@frozen
class TabulatedGroups:
    """Every group's curves and then a new group's, at one set of nodes. They hold no rows."""

    curves: Curves

    def at_nodes(self, x: Array, nodes: Array) -> "TabulatedGroups":
        return TabulatedGroups(self.curves.take(nodes, axis=-2))

    def conditionals(self, x: Array, groups: Array) -> Curves:
        return self.curves.take(groups)


def curves_of(given: Conditioned, sd: Array, start: Array, points: int, depth: float) -> Curves:
    """The grid reaches to where the log density is `depth` below its peak."""
    block, tolerance = given.block, 1e-2 if points < 41 else 1e-6
    mode, *_, information = given.mode(sd**-2, start, tolerance)

    def log_density(effects: Array) -> Array:
        return given.loglik(effects) - (effects / sd) ** 2 / 2

    peak = log_density(mode)
    scale = np.maximum(information + sd**-2, FLATTEST * sd**-2) ** -0.5
    is_wide = scale * block.reach > 1
    width, ends = 2.5 * scale / np.maximum(scale * block.reach, 1), []
    for side in (-1, 1):
        # The log density is concave, so a chord through it overshoots the end, as does the prior.
        far = np.sqrt(2 * depth) * scale
        fall = np.clip(peak - log_density(mode + side * far), 1e-9, depth)
        near = 0 * far
        far = np.minimum(far * depth / fall, np.sqrt(2 * depth) * sd)
        if not given.family.is_log_concave:  # then a chord may fall short
            is_short = peak - log_density(mode + side * far) < 0.8 * depth
            near = np.where(is_short, far, near)
            far = np.where(is_short, np.maximum(far, np.sqrt(2 * depth) * sd - side * mode), far)
            is_wide = is_wide | is_short
        for _ in range(6 * is_wide.any()):
            middle = width * np.sinh((np.arcsinh(near / width) + np.arcsinh(far / width)) / 2)
            is_beyond = is_wide & (peak - log_density(mode + side * middle) > depth)
            near = np.where(is_beyond, near, middle)
            far = np.where(is_beyond, middle, far)
        ends.append(side * np.arcsinh(far / width))
    step = (ends[1] - ends[0]) / (points - 1)
    masses = np.empty((points, *mode.shape))
    for mass, (sinh, cosh) in zip(masses, hyperbolic(ends[0], step), strict=False):
        mass[:] = np.exp(log_density(mode + width * sinh) - peak) * cosh
    total = masses.sum(axis=0)
    evidence = given.rest + peak + np.log(total * step * width / (sd * np.sqrt(2 * np.pi)))
    return Curves(
        mode, width, ends[0], step, masses / total, evidence, np.broadcast_to(sd**2, mode.shape)
    )
