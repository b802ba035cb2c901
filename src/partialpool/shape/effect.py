"""One direction u = dᵀb of one factor's effects, set apart from the rest of a normal model.

At the estimated variances the model is jointly normal, with u ~ N(0, τ²) for each group. Dividing a
group's posterior N(m, v) by that prior leaves its evidence with all else integrated out:

    precision = 1/v − 1/τ²,      own = (m / v) / precision

Any other value q is q | u ~ N(E q + k (u − m), Var q − k² v), with k = Cov(q, u) / v. That does not
depend on the group's prior, so it carries a posterior for u under any shape over to q.

A shape has its own location. So β is held in the one direction that moves all the groups' u alike,
and stays uncertain in the others.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.engine.alike import UNLIKE, Likeness
from partialpool.engine.covariance import Loading
from partialpool.posterior.joint import JointPosterior
from partialpool.posterior.query import Query
from partialpool.shape.evidence import NormalEvidence
from partialpool.shape.mixtures import Shapes
from partialpool.shape.tables import LogLikelihood, TabulatedEvidence, tabulate

_SILENT = 1e-9  # a group that moves its prior variance by less than this share says nothing


@frozen
class Effect:
    point: JointPosterior  # at the optimum
    factor: int
    direction: Array  # [q], of unit length

    @property
    def size(self) -> int:
        return self.point.products.layout.sizes[self.factor]

    def query(self, groups: Array) -> Query:
        terms = np.broadcast_to(self.direction[:, None], (1, len(self.direction), len(groups)))
        fixed = np.zeros((self.point.solution.beta.shape[1], len(groups)))
        return Query(fixed, [Loading(self.factor, groups, terms)], np.zeros(len(groups)), 1.0)

    @cached_property
    def _spread_out(self) -> JointPosterior:
        """With τ² at least about half its standard error at zero, so that there is a u to study."""
        root = self.point.roots[self.factor][0]
        information = self.point.products.information(self.factor)[0]
        along = 1 / (self.direction**2 @ (1 / np.maximum(information, 1e-100)))
        lacking = 0.5 / np.linalg.norm(along) - ((self.direction @ root) ** 2).sum()
        if lacking <= 0:
            return self.point
        values, axes = np.linalg.eigh(
            root @ root.T + lacking * np.outer(self.direction, self.direction)
        )
        roots = list(self.point.roots)
        roots[self.factor] = (axes * np.sqrt(values.clip(0)))[None]
        return replace(self.point, roots=roots)

    @cached_property
    def sd(self) -> float:
        """τ."""
        root = self._spread_out.roots[self.factor][0]
        return float(np.linalg.norm(self.direction @ root) * np.sqrt(self.point.variance[0]))

    @cached_property
    def _conditioned(self) -> tuple[JointPosterior, Array, Array]:
        """The normal posterior with β held along the location, and each u's mean and variance."""
        solution, noise = self._spread_out.solution, self.point.variance[0]
        query = self.query(np.arange(self.size))
        (mean,), (slopes,) = solution.predicted(query.fixed, query.loadings)
        variance = solution.covariance.variance(query.loadings)[0] * noise
        covariance, shift = solution.beta_covariance[0] * noise, slopes.sum(axis=1)
        along = covariance @ shift
        total = max(shift @ along, (self.sd**2 - variance).sum(), 1e-300)
        covariance = covariance - np.outer(along, along) / total
        variance = variance + np.einsum("pg,pg->g", covariance @ slopes, slopes)
        return self._spread_out.with_beta_covariance(covariance), mean, variance

    @property
    def reference(self) -> JointPosterior:
        return self._conditioned[0]

    def moments(self, groups: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The mean and variance of u under the reference. Group −1 is a new one."""
        _, mean, variance = self._conditioned
        is_seen = True if isinstance(groups, slice) else groups >= 0
        return mean[groups] * is_seen, np.where(is_seen, variance[groups], self.sd**2)

    @cached_property
    def reliability(self) -> Array:
        """The share of τ² that each group's rows resolve."""
        resolved = 1 - self.moments()[1] / self.sd**2
        return resolved * (resolved > _SILENT)

    @cached_property
    def evidence(self) -> NormalEvidence:
        (mean, variance), resolved = self.moments(), self.reliability
        own = np.divide(mean, resolved, out=np.zeros(self.size), where=resolved > 0)
        return NormalEvidence(own, resolved / variance)

    def slope(self, line: Array) -> Array:
        """How far other `[..., q]` combinations of a group's effects move with u, in the prior."""
        root = self._spread_out.roots[self.factor][0]
        own = self.direction @ root
        return line @ root @ own / (own @ own)

    def carried(self, shapes: Shapes, line: Array) -> Shapes:
        """The population of that other combination, where u has these shapes."""
        root, slope = self._spread_out.roots[self.factor][0], self.slope(line)
        left = (((line - slope * self.direction) @ root) ** 2).sum() * self.point.variance[0]
        sds = np.sqrt((slope * shapes.sds) ** 2 + left)
        return replace(shapes, means=slope * shapes.means, sds=sds)

    def tabulated(
        self,
        log_likelihood: LogLikelihood,
        start: Array,
        alike: Likeness = UNLIKE,
        blur: Array | None = None,
    ) -> TabulatedEvidence:
        """For every group, from the chosen ones' likelihoods, and the variances that blur them."""
        sd = np.sqrt(self.moments(alike.chosen)[1])
        wide = 1 + 3 * self.sd
        few = tabulate(log_likelihood, start[alike.chosen], sd, wide)
        few = few if blur is None else few.blurred(np.sqrt(blur), wide)
        copies = map(alike.copied, (few.width, few.ends, few.values))
        return TabulatedEvidence(alike.interpolated(few.centre), *copies)
