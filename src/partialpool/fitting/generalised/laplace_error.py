"""Whether Laplace's method is accurate enough, from the next term of its expansion.

For a group whose rows have weights w, and variances s² from that group's own effects, the term is

    E = 5 (Σ w′s³)² / 24 − Σ w″s⁴ / 8

It grows at most as τ⁴. The information about log τ² is half the sum of the groups' squared
reliabilities r. So leaving E out moves τ by a share of at most about 2 Σ|E| / Σ r².
"""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import stacks
from partialpool.families.family import Family
from partialpool.fitting.generalised.merged import MergedRows

_BIAS = 0.004  # in an SD, as a share of it
_STEP = 1e-3


def plausible_variances(root: Array, information: Array) -> Array:
    """Each term's variance, about two standard errors above its estimate.

    `root` is `[q, q]`, and `information` is the groups' `[q, G]`.
    """
    variances = (root**2).sum(axis=1)
    precisions = information / (1 + information * variances[:, None])
    return variances + 3 / (np.linalg.norm(precisions, axis=1) + 1e-6)


def is_laplace_enough(merged: MergedRows, family: Family, roots: list[Array], eta: Array) -> bool:
    """At one point, with the modes' η. It must hold for any plausible SDs, and so not only at 0."""
    rows = merged.at(eta)
    weight, third = np.maximum(family.slopes(rows)[1], 0), family.weight_slope(rows)
    fourth = (family.weight_slope(merged.at(eta + _STEP)) - third) / _STEP
    for grouping, z, root in zip(merged.rowmap.factors, merged.terms, roots, strict=True):
        information = grouping.cross(z * weight[:, None], z, symmetric=True)
        covariance, own = root[0] @ root[0].T, information[0].diagonal().T
        np.fill_diagonal(covariance, plausible_variances(root[0], own))
        wider = np.linalg.cholesky(covariance)[None]
        left = stacks.invert(stacks.plus_identity(stacks.sandwiched(wider, information, wider)))[0]
        loading = stacks.premultiplied(wider.mT, z)
        variance = stacks.quadratic(loading, grouping.spread(left), loading)
        skew = grouping.sum(third * variance * np.sqrt(variance))
        error = abs(5 * skew**2 / 24 - grouping.sum(fourth * variance**2) / 8).sum()
        reliabilities = (stacks.plus_identity(-left) ** 2).sum() / z.shape[1]
        if not 2 * error < _BIAS * reliabilities:
            return False
    return True
