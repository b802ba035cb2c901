"""Cluster-robust (CR2) covariance of the fixed effects, with Bell and McCaffrey's df.

The clusters are the outermost groups, and the fitted covariance Φ = CCᵀ is the working one. With
M = (XᵀΦ⁻¹X)⁻¹, a cluster's residuals are multiplied by A = C (Cᵀ (Φ − XMXᵀ) C)^−½ Cᵀ, as in
Pustejovsky and Tipton. Write u = C⁻¹XM^½ and FFᵀ = I − uuᵀ. Then the cluster's adjusted influence
on the whitened residuals C⁻¹e is γ = F⁻ᵀ polar(CᵀCF)ᵀ u, which squares no condition number.

Outside the span of a cluster's X and Z every matrix is the identity, so the work is done inside
that span, and clusters of like shape are stacked. Where residuals differ in size or are correlated
that is not so, and A is formed from the rows on their own scale.

A direction in which a cluster has leverage 1 leaves no residual, and keeps the model's variance.
So does a contrast in which the clusters' residuals happen to cancel exactly, as ties can make them.
"""

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.base.frozen import frozen
from partialpool.design.design import Sample
from partialpool.engine.grouping import Grouping
from partialpool.engine.newton import chunks
from partialpool.fitting.fitted import Fitted

_WIDEST = 3000  # effects in one cluster
_LONGEST = 500  # rows on their own scale, which cost their cube; longer clusters are whitened first
_WORTH_THREADS = 20_000  # rows
_NO_RESIDUAL = 1e-7  # one less a leverage
_CANCELLED = 1e-8  # a robust variance over the model's


@frozen
class Sandwich:
    half: Array  # M^½: in the arrays below, a contrast c is cᵀM^½
    meat: Array
    model_variance: float  # σ², which is the meat's expected diagonal
    spreads: Array  # [clusters, p, p]: γᵀγ
    overlaps: Array  # [clusters, p, p]: uᵀγ

    def covariance(self, contrasts: Array) -> Array:
        if len(contrasts) >= max(len(self.spreads), 2):
            raise PartialPoolError(
                f"{len(self.spreads)} clusters are too few for CR2 to test {len(contrasts)} "
                "coefficients at once. Use the default test."
            )
        axes, triangle = np.linalg.qr((contrasts @ self.half).T)
        values, turn = np.linalg.eigh(axes.T @ self.meat @ axes)
        values[values < _CANCELLED * self.model_variance] = self.model_variance
        root = triangle.T @ turn * np.sqrt(values)
        return root @ root.T

    def df(self, contrasts: Array) -> float:
        """Of the Wishart with the total variance of these contrasts' estimated covariance."""
        axes = np.linalg.qr((contrasts @ self.half).T)[0]
        shared = _times(self.overlaps, axes)
        lengths = shared.mT @ shared
        own = _times(_times(self.spreads, axes).mT, axes) - lengths
        expected, turn = np.linalg.eigh(own.sum(axis=0))
        if expected.min() < _NO_RESIDUAL:
            return 1.0
        unit = turn / np.sqrt(expected)
        shared = _times(shared, unit)
        own, lengths = (_times(_times(square, unit).mT, unit) for square in (own, lengths))
        # Σ tr(P)² + tr(P²) over pairs of clusters, where P is −sharedᵢᵀ sharedⱼ unless i = j.
        between = -_wishart_terms(lengths)
        for line in shared.swapaxes(0, 1):
            moments = np.tensordot(line, shared, (0, 0))
            between += np.sum(moments * (moments + moments.T))
        rank = len(contrasts)
        return max(rank * (rank + 1) / (_wishart_terms(own) + max(between, 0.0)), 1.0)


def _times(stack: Array, matrix: Array) -> Array:
    """One product for the whole stack, which is far quicker than one for each member."""
    return np.tensordot(stack, matrix, 1)


def _wishart_terms(squares: Array) -> float:
    return float(np.sum(np.trace(squares, axis1=1, axis2=2) ** 2) + np.sum(squares**2))


@frozen
class _Stack:
    """Clusters of one shape."""

    fixed: Array  # [clusters, k, p]: C⁻¹X
    residuals: Array  # [clusters, k]: C⁻¹e
    stretch: Array  # [clusters, k, k]: CᵀC


def sandwich(fitted: Fitted) -> Sandwich:
    sample = _clustered_sample(fitted)
    is_long = sample.rows.columns.shape[2] > _WORTH_THREADS
    stacks = _stacks(fitted, sample, is_long)
    information = sum(np.tensordot(s.fixed, s.fixed, ((0, 1), (0, 1))) for s in stacks)
    half = np.linalg.inv(np.linalg.cholesky(information)).T

    def adjusted(number: int) -> tuple[Array, ...]:
        work.report(f"part {number + 1:,} of {len(stacks):,}")
        stack = stacks[number]
        fixed = _times(stack.fixed, half)
        influence, unseen = _adjusted_influence(fixed, stack.stretch)
        score = np.vecmat(stack.residuals, influence)
        return score, unseen, influence.mT @ influence, fixed.mT @ influence

    parts = work.side_by_side(adjusted, range(len(stacks)), is_long)
    scores, unseen, spreads, overlaps = map(np.concatenate, zip(*parts, strict=True))
    variance = float(fitted.point.variance[0])
    meat = scores.T @ scores + variance * unseen.T @ unseen
    return Sandwich(half, meat, variance, spreads, overlaps)


def _adjusted_influence(fixed: Array, stretch: Array) -> tuple[Array, Array]:
    """γ, and the rows of u along which there is no residual."""
    leverages, axes = np.linalg.eigh(fixed @ fixed.mT)
    is_seen = 1 - leverages > _NO_RESIDUAL
    roots = np.sqrt(np.where(is_seen, 1 - leverages, 0))
    left, _, right = np.linalg.svd(stretch @ axes * roots[:, None])
    inverse = axes * np.divide(1, roots, out=np.zeros_like(roots), where=is_seen)[:, None]
    return inverse @ (right.mT @ (left.mT @ fixed)), (axes.mT @ fixed)[~is_seen]


def _clustered_sample(fitted: Fitted) -> Sample:
    spec, sample = fitted.design.spec, fitted.require_sample("CR2")
    is_crossed = bool(sample.rowmap.layout.crossed)
    if is_crossed or not spec.population.is_normal:
        cause = "crossed factors leave none" if is_crossed else "does not take heavy-tailed effects"
        raise PartialPoolError(
            f"CR2 needs independent clusters, and {cause}. Use the default test."
        )
    return sample


def _stacks(fitted: Fitted, sample: Sample, is_long: bool) -> list[_Stack]:
    spec, factors = fitted.design.spec, sample.rowmap.factors
    clusters = factors[sample.rowmap.layout.chain[-1]]
    table, widths = _whitened_table(fitted, sample)
    places, counts = zip(*(_places(groups, clusters) for groups in factors), strict=True)
    if (np.array(widths) @ counts).max() > _WIDEST:
        raise PartialPoolError(f"CR2 takes at most {_WIDEST:,} effects in one cluster.")
    fixed_count = len(fitted.estimates.beta)
    ends = np.cumsum([fixed_count, *widths])
    has_own_scale = bool(spec.ar1 or spec.variance_by or spec.se) and not spec.absorbs
    scales = _ResidualScales(fitted, sample) if has_own_scale else None

    def stacked(chosen: Array, length: int, sizes: list[int], is_dense: bool) -> _Stack:
        members = _members(clusters, chosen, length)
        fixed, *terms, residuals = np.split(table.take(members, axis=0), ends, axis=2)
        effects = [
            z if size == 1 else _by_group(z, place[members], size)
            for z, place, size in zip(terms, places, sizes, strict=True)
        ]
        block = np.concatenate([fixed, *effects, residuals], axis=2)
        if scales and is_dense:
            return _stack(block, fixed_count, scales.root(members))
        triangle = np.asarray(np.linalg.qr(block, mode="r"))
        return _stack(triangle[:, : block.shape[2] - 1], fixed_count)

    parts = []
    for chosen in _of_like_shape(clusters.counts, np.sum(counts, axis=0)):
        length = clusters.counts[chosen].max()
        sizes = [count[chosen].max() for count in counts]
        is_dense = scales is not None and length <= _LONGEST
        breadth = fixed_count + np.dot(sizes, widths) + is_dense * length
        pieces = chunks(len(chosen), length * breadth)
        parts += [(chosen[piece], length, sizes, is_dense) for piece in pieces]
    return work.side_by_side(lambda part: stacked(*part), parts, is_long)


def _whitened_table(fitted: Fitted, sample: Sample) -> tuple[Array, list[int]]:
    """Rows of [X, ZΛ, e] and then one of zeros for padding, and each factor's number of terms."""
    rows = fitted.independent_rows(sample)
    effects = [root[0].T @ z[0] for root, z in zip(fitted.point.roots, rows.terms, strict=True)]
    residuals = np.append(-fitted.estimates.beta, 1) @ rows.columns[0]
    lines = [*rows.columns[0, :-1], *(line for z in effects for line in z), residuals]
    table = np.zeros((len(residuals) + 1, len(lines)))
    for part in chunks(len(residuals), len(lines)):
        np.stack([line[part] for line in lines], axis=1, out=table[part])
    if rows.weights is not None:
        table[:-1] *= np.sqrt(rows.weights[0])[:, None]
    return table, [len(z) for z in effects]


def _places(groups: Grouping, clusters: Grouping) -> tuple[Array, Array]:
    """The place of each row's group within its cluster, and each cluster's number of groups."""
    parents = Grouping(clusters.codes[groups.member], clusters.size)
    places = np.empty(groups.size, np.intp)
    places[parents.order] = np.arange(groups.size) - parents.starts.repeat(parents.counts)
    return places[groups.codes], parents.counts


def _of_like_shape(lengths: Array, widths: Array) -> list[Array]:
    """Sets of clusters that need little padding, and that lie on one side of `_LONGEST`."""
    long, wide = np.ceil(4 * np.log2([lengths / _LONGEST, widths])).astype(int)
    kinds = 1000 * long + wide
    return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]


def _members(clusters: Grouping, chosen: Array, length: int) -> Array:
    """`[clusters, length]` rows, padded with −1."""
    steps = np.arange(length)
    rows = clusters.order.take(clusters.starts[chosen, None] + steps, mode="clip")
    return np.where(steps < clusters.counts[chosen, None], rows, -1)


def _by_group(terms: Array, places: Array, size: int) -> Array:
    """Gives each of a cluster's groups its own copy of the `[clusters, rows, q]` terms."""
    is_own = places[:, :, None] == np.arange(size)
    return (is_own[..., None] * terms[:, :, None]).reshape(*places.shape, -1)


def _stack(block: Array, fixed_count: int, residual_root: Array | None = None) -> _Stack:
    x, z, e = np.split(block, [fixed_count, -1], axis=2)
    root = np.linalg.cholesky(np.eye(block.shape[1]) + z @ z.mT)
    whitened = np.linalg.solve(root, np.concatenate([x, e], axis=2))
    if residual_root is not None:
        root = residual_root @ root
    return _Stack(whitened[..., :-1], whitened[..., -1], root.mT @ root)


class _ResidualScales:
    """Carries whitened rows back to their own scale."""

    def __init__(self, fitted: Fitted, sample: Sample) -> None:
        self._sds = fitted.integrator.precisions(fitted, sample) ** -0.5
        self._previous, self._carried = np.arange(len(self._sds)), np.zeros(len(self._sds))
        if found := fitted.integrator.autocorrelation(fitted):
            series, rho = found
            self._previous, self._carried = series.previous, series.carried(np.array([[rho]]))[0]

    def root(self, members: Array) -> Array:
        """A square root of each cluster's residual covariance, which undoes the whitening."""
        carried = np.where(members >= 0, self._carried[members], 0)[..., None]
        follows = self._previous[members][:, :, None] == members[:, None]
        whitening = (np.eye(members.shape[1]) - carried * follows) / np.sqrt(1 - carried**2)
        # Padding takes the scale of its cluster's first row, to keep the matrix well conditioned.
        sds = self._sds[np.where(members >= 0, members, members[:, :1])]
        return sds[..., None] * np.linalg.inv(whitening)
