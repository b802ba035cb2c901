"""Where the search for the variances begins."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine.parameters import Parameters
from partialpool.engine.products import Products


def moment_start(
    products: Products, parameters: Parameters, count: float, sigma: float | None
) -> tuple[Array, Array]:
    """A one-way analysis of variance for each term. Gives `[K, size]` parameters, and σ."""
    layout, first = products.layout, products.layout.chain[0]
    total = products.within[:, -1, -1] + (
        products.own[:, :, -1] * products.data[first][:, :, -1]
    ).sum(axis=(1, 2))
    total = (total / count)[:, None]
    variances = []
    for factor, data in enumerate(products.data):
        information = products.information(factor)
        explained = (data[:, :, -1] ** 2 / np.maximum(information, 1e-300)).sum(axis=2)
        groups, whole = (information > 0).sum(axis=2), information.sum(axis=2)
        noise, spare = (total, whole - groups) if sigma is None else (sigma**2, whole)
        moment = (explained - groups * noise) / np.maximum(spare, 1)
        variances.append(
            np.maximum(moment, 0.3 * noise * np.sqrt(groups) / np.maximum(whole, 1e-300))
        )
    for inner, outer in zip(layout.chain, layout.chain[1:], strict=False):
        if variances[inner].shape[1] and variances[outer].shape[1]:
            variances[inner][:, 0] = np.maximum(
                variances[inner][:, 0] - variances[outer][:, 0], variances[inner][:, 0] / 4
            )
    if sigma is None:
        spare = max(count - layout.sizes[first] * layout.widths[first], 1)
        noise = np.maximum(products.within[:, -1, -1] / spare, 0)
        noise = np.where((noise > 0) & (spare > 1), noise, total[:, 0] / 2)
        if layout.crossed:
            noise = np.maximum(
                noise - sum(variances[f].sum(axis=1) for f in layout.crossed), noise / 3
            )
    else:
        noise = np.full(len(total), sigma**2)
    triangles = [np.sqrt(v / noise[:, None])[:, None] * np.eye(v.shape[1]) for v in variances]
    return parameters.of_triangles(triangles), np.sqrt(noise)


def other_starts(start: Array, parameters: Parameters) -> Array:
    """Few groups can give a second peak: at a larger scale, a smaller one, or another correlation."""
    sds = np.sinh(start[0])
    rows = np.concatenate(
        [
            sds[part][np.equal(*shape.free)][shape.free[0]]
            / np.abs(shape.basis).max(axis=0)[shape.free[0]] ** power
            for power in (0, 1)
            for shape, part in zip(parameters.shapes, parameters.slices, strict=True)
        ]
    ).reshape(2, -1)
    diagonal = parameters.on_diagonal
    larger = rows[0] * np.where(diagonal, 2.0, 1.5)
    smaller = rows[1] * np.where(diagonal, 0.4, -0.4)
    return np.vstack([start, np.arcsinh([larger, smaller])])
