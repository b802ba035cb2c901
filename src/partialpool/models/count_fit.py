"""A fitted count model, and its posterior.

With one scalar effect each group's posterior is exact. Otherwise it is normal on the link scale at
each node, about that node's own mode.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.design import Design, Sample
from partialpool.engine import newton
from partialpool.engine.grouping import Grouping
from partialpool.engine.products import Products, Rows, row_effects
from partialpool.engine.solution import Solution
from partialpool.models.blocks import Block, Conditioned
from partialpool.models.cells import Cells, cells_of
from partialpool.models.counts import CountLikelihood, count_optimum
from partialpool.models.exact import ExactGroups
from partialpool.models.fitted import Estimates, Fitted
from partialpool.models.hyper import hyper_nodes
from partialpool.models.laplace import Laplace
from partialpool.models.prior import prior_for
from partialpool.models.quadrature import Quadrature
from partialpool.models.separation import (
    SeparationError,
    require_finite_effects,
    separating_levels,
)
from partialpool.posterior.independent import IndependentPosterior, beta_nodes
from partialpool.posterior.joint import JointPosterior, Own
from partialpool.posterior.query import Posterior
from partialpool.posterior.variances import Prior, variance_nodes

_REACH = 4.0  # τ is integrated up to e⁴ = 55 on the link scale, or more if its estimate is large
_EXACT_UP_TO = 100_000  # cells
_NORMAL_FROM = 400  # information on the link scale, at which skew moves a limit by 0.05 SD


@dataclass(frozen=True, eq=False)
class CountFit(Fitted):
    cells: Cells | None = field(metadata={"saved": False})

    def require_cells(self, what: str) -> Cells:
        self.require_sample(what, real_rows=False)
        assert self.cells is not None
        return self.cells

    def likelihood(self, what: str) -> CountLikelihood:
        cells, parameters = self.require_cells(what), self.design.parameters
        points = self.estimates.quadrature or 1
        method = (
            Quadrature(cells, parameters, points)
            if self.design.is_scalar
            else Laplace(cells, parameters)
        )
        method.start_from(self.modes)
        return CountLikelihood(method)

    @cached_property
    def _prior(self) -> Prior:
        silent = [int(groups.sum()) for groups in self.require_cells("This").silent]
        return prior_for(self.design.parameters, self.point.products, silent)

    @property
    def _finest(self) -> float:
        return float(self.point.products.chain[0, 0, 0].max() ** -0.5)

    @cached_property
    def _exact(self) -> ExactGroups | None:
        """None where groups are so large that the normal is as good, and far cheaper."""
        cells = self.require_cells("This")
        information = self.point.products.chain
        is_normal = len(cells.y) > _EXACT_UP_TO and information.min() > _NORMAL_FROM
        if not self.design.is_scalar or is_normal:
            return None
        return ExactGroups(cells, self.design.parameters, self.modes[0][0])

    def _exact_loglik(self, x: Array) -> Array:
        assert self._exact
        groups = np.arange(self.design.factors[0].size)
        evidence = self._exact.conditionals(x, groups).log_evidence.sum(axis=1)
        return evidence + self._exact.cells.constants(self._exact.cells.family(x))

    def conditional(self, beta_covariance: Array) -> Posterior:
        if not self._exact:
            return super().conditional(beta_covariance)
        groups = self.design.factors[0].size
        correct = self._exact_loglik if groups < 1000 else None
        nodes = beta_nodes(
            self.estimates.x[None], np.ones(1), beta_covariance[None], 20_000 // groups, correct
        )
        return IndependentPosterior(self._exact, *nodes)

    @cached_property
    def integrated(self) -> Posterior:
        if not self._exact:
            return self._normal_mixture()
        likelihood = self.likelihood("This")
        method = likelihood.method
        method.tolerance = 1e-3

        def slopes(x: Array) -> tuple[Array, Array, Array]:
            value, _, score = method.evaluate(x)
            return value, score, likelihood.working(x, method.last_predictor(x)).gram[:, :-1, :-1]

        groups = self.design.factors[0].size
        nodes = hyper_nodes(
            self.estimates,
            self._prior,
            partial(newton.in_chunks, slopes, cost=method.cost),
            self._exact_loglik,
            groups,
            self._finest,
            _REACH,
        )
        return IndependentPosterior(self._exact, *nodes)

    def _normal_mixture(self) -> JointPosterior:
        cells = self.require_cells("This")
        estimates = self.estimates
        tilt = self.point.tilt
        assert tilt is not None
        method = Laplace(cells, self.design.parameters)
        size = len(estimates.x) - len(estimates.beta)
        method.start_from(self.modes)
        found: dict[bytes, Products] = {}

        def log_likelihood(variances: Array) -> Array:
            x = np.hstack([variances, np.tile(estimates.beta, (len(variances), 1))])
            solution, value = method.joint_mode(x, tilt)
            for k, node in enumerate(variances):
                found[bytes(node)] = solution.products.select(slice(k, k + 1))
            return value

        hessian = (
            2 * np.linalg.pinv(newton.covariance_of(estimates.hessian)[:size, :size])
            if size
            else estimates.hessian
        )
        x, weights = variance_nodes(
            self._prior,
            log_likelihood,
            estimates.x[:size],
            hessian,
            4 * method.cost,
            self._finest,
            _REACH - 1,
        )
        products = Products.joined([found.get(bytes(node), self.point.products) for node in x])
        return JointPosterior(
            products, self.design.parameters.roots(x), np.ones(len(x)), weights, tilt
        )

    def independent_rows(self, sample: Sample) -> Rows:
        """The working rows of Fisher scoring, whose weighted residuals are Pearson's."""
        seen = sample.observations
        rows = sample.rows
        family = self.require_cells("This").family(self.estimates.x[None])
        assert seen.size is not None
        random = row_effects(sample.rowmap, rows.terms, [b[None] for b in self.modes])[0]
        explained = self.estimates.beta @ rows.columns[0, :-1] + random
        eta = explained - rows.columns[0, -1]
        mean = family.mean(eta)
        slope = (family.mean(eta + 1e-5) - family.mean(eta - 1e-5)) / 2e-5
        change = np.maximum(seen.size * slope, 1e-150)
        weights = change**2 / np.maximum(family.variance(mean, seen.size), 1e-150) * (seen.size > 0)
        columns = np.vstack(
            [rows.columns[0, :-1], explained + (seen.response - seen.size * mean) / change]
        )
        return Rows(
            columns[None],
            rows.terms,
            np.reshape(weights * (1 if seen.weights is None else seen.weights), (1, -1)),
        )

    def own(self, factor: int) -> Own:
        return self.owns[factor]

    @cached_property
    def owns(self) -> list[Own]:
        """An intercept's own value is its exact optimum; a slope's is one Newton step."""
        return [
            self._own_intercept(f) if factor.terms == ["Intercept"] else self.point.own(f)
            for f, factor in enumerate(self.design.factors)
        ]

    def _own_intercept(self, factor: int) -> Own:
        cells, x = self.require_cells("This"), self.estimates.x[None]
        held = [
            b[None] * (f != factor and (f, factor) not in self.design.nested)
            for f, b in enumerate(self.modes)
        ]
        base = cells.base(x) + row_effects(cells.rowmap, cells.terms, held)
        grouping: Grouping = cells.rowmap.factors[factor]
        silent = cells.silent[factor]
        heard = grouping.spread(~silent)
        block = Block(
            slice(None),
            grouping,
            cells.fixed,
            cells.offset,
            None,
            cells.y * heard,
            cells.size * heard,
        )
        given = Conditioned(block, cells.family(x), base)
        effects, score, weight = given.mode(0.0, self.modes[factor], 1e-5)
        # One more step squares what is left of the error.
        information = block.sum(weight)
        with np.errstate(divide="ignore", invalid="ignore"):
            effects = np.where(
                silent,
                np.where(grouping.sum(cells.y) > 0, np.inf, -np.inf),
                effects + block.sum(score) / information,
            )
            variance = np.where(information > 0, 1 / information, np.nan)
        return Own(effects, variance[None], (silent | (information > 0))[None].astype(float))


def fit_counts(design: Design, sample: Sample) -> CountFit:
    cells = cells_of(design, sample)
    try:
        likelihood, minimum = count_optimum(design, cells)
    except SeparationError as error:
        raise separating_levels(design, sample.observations) or error from None
    x, method = minimum.x, likelihood.method
    beta, roots = cells.beta(x)[0], design.parameters.roots(x)
    method.effects_at(x)
    eta = method.last_predictor(x)
    require_finite_effects(design, roots, cells.is_separated_by(eta[0]))
    solution = likelihood.working(x, eta)
    tilt = solution.gram[0, :-1, :-1] @ beta - solution.gram[0, :-1, -1]
    solution = Solution(solution.products, roots, tilt)
    fixed = slice(x.size - len(beta), x.size)
    covariance = newton.covariance_of(minimum.hessian[0]) if x.size else minimum.hessian[0]
    estimates = Estimates(
        x=x[0],
        hessian=minimum.hessian[0],
        roots=[root[0] for root in roots],
        beta=beta,
        beta_covariance=covariance[fixed, fixed],
        sigma=None,
        loglik=float(-minimum.value[0] / 2),
        parameter_count=x.size,
        quadrature=method.points,
    )
    if cells.has_dispersion:
        estimates = replace(estimates, dispersion=float(cells.dispersion(x)[0, 0]))
    return CountFit(
        design, estimates, JointPosterior.at(solution, roots, np.ones(1), tilt), sample, cells
    )
