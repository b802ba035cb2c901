"""Cluster-robust (CR2) covariance of the fixed effects, with Bell and McCaffrey's df.

The clusters are the outermost groups, and the fitted covariance Φ is the working one. A cluster's
residuals are multiplied by A = Φ^½ (Φ^½ (Φ − XMXᵀ) Φ^½)^−½ Φ^½, where M = (XᵀΦ⁻¹X)⁻¹. Outside the
span of the cluster's X and Z every matrix is the identity, so the work is done inside that span.
"""

from dataclasses import dataclass

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.models.fitted import Fitted

_WIDEST = 3000  # effects in one cluster


@dataclass(frozen=True)
class Sandwich:
    covariance: Array
    spreads: Array  # [clusters, p, p]: gᵀΦg, for the adjusted influence g of each cluster
    overlaps: Array  # [clusters, p, p]: M^½ Xᵀg

    def df(self, contrast: Array) -> float:
        own = self.spreads @ contrast @ contrast
        shared = self.overlaps @ contrast
        lengths = (shared**2).sum(axis=1)
        squares = own @ own - 2 * own @ lengths + ((shared.T @ shared) ** 2).sum()
        return float((own - lengths).sum() ** 2 / squares)


def sandwich(fitted: Fitted) -> Sandwich:
    design, sample = fitted.design, fitted.require_sample("CR2")
    layout, factors = sample.rowmap.layout, sample.rowmap.factors
    if layout.crossed or (design.spec.robust and design.spec.se):
        cause = (
            "crossed factors leave none" if layout.crossed else "does not take heavy-tailed effects"
        )
        raise PartialPoolError(
            f"CR2 needs independent clusters, and {cause}. Use the default test."
        )
    rows = fitted.independent_rows(sample)
    clusters = factors[layout.chain[-1]]
    scale = 1.0 if rows.weights is None else np.sqrt(rows.weights[0])
    columns = rows.columns[0] * scale
    fixed = columns[:-1].T
    residuals = np.append(-fitted.estimates.beta, 1) @ columns
    effects = [
        (root[0].T @ z[0] * scale).T for root, z in zip(fitted.point.roots, rows.terms, strict=True)
    ]
    reduced = []
    for number, members in enumerate(np.split(clusters.order, clusters.starts[1:])):
        work.report(f"cluster {number + 1:,} of {clusters.size:,}")
        blocks = []
        for grouping, z in zip(factors, effects, strict=True):
            inner = np.unique(grouping.codes[members], return_inverse=True)[1]
            if (inner.max() + 1) * z.shape[1] > _WIDEST:
                raise PartialPoolError(f"CR2 takes at most {_WIDEST:,} effects in one cluster.")
            blocks.append(
                (np.eye(inner.max() + 1)[inner][:, :, None] * z[members, None]).reshape(
                    len(members), -1
                )
            )
        triangle = np.linalg.qr(
            np.column_stack([fixed[members], *blocks, residuals[members]]), mode="r"
        )
        x, z, e = np.split(triangle, [fixed.shape[1], -1], axis=1)
        reduced.append((x, np.eye(len(z)) + z @ z.T, e[:, 0]))
    bread = np.linalg.inv(sum(x.T @ np.linalg.solve(working, x) for x, working, _ in reduced))
    half = np.linalg.cholesky(bread).T
    scores = []
    spreads = []
    overlaps = []
    for x, working, e in reduced:
        root = _power(working, 0.5)
        adjustment = root @ _power(root @ (working - x @ bread @ x.T) @ root, -0.5) @ root
        influence = adjustment @ np.linalg.solve(working, x) @ bread
        scores.append(e @ influence)
        spreads.append(influence.T @ working @ influence)
        overlaps.append(half @ x.T @ influence)
    return Sandwich(np.transpose(scores) @ np.array(scores), np.array(spreads), np.array(overlaps))


def _power(matrix: Array, exponent: float) -> Array:
    values, axes = np.linalg.eigh(matrix)
    kept = values > 1e-9
    return (axes[:, kept] * values[kept] ** exponent) @ axes[:, kept].T
