"""Where the search for the variances begins."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import stacks
from partialpool.engine.patterns import Patterns
from partialpool.engine.products import Products


def moment_start(
    products: Products, patterns: Patterns, count: float, sigma: float | None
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
        if layout.crossed and len(layout.chain) == 1:
            variances = [_reweighted(products, f, v, total) for f, v in enumerate(variances)]
    else:
        noise = np.full(len(total), sigma**2)
    triangles = [np.sqrt(v / noise[:, None])[:, None] * np.eye(v.shape[1]) for v in variances]
    return patterns.of_triangles(triangles), np.sqrt(noise)


def _reweighted(products: Products, factor: int, variances: Array, total: Array) -> Array:
    """Weighing groups by their reliability, and not their size, saves a costly step."""
    information, sums = products.information(factor), products.data[factor][:, :, -1]
    noise = np.maximum(total - variances, total / 4)[..., None]
    weights = (noise + variances[..., None] * information) ** -2
    excess = np.vecdot(weights, sums**2 - noise * information)
    found = excess / np.maximum(np.vecdot(weights, information**2), 1e-300)
    return found.clip(variances / 2, 2 * variances)


def scored_start(products: Products, patterns: Patterns, start: Array, sigma: Array) -> Array:
    """One step of Fisher scoring in one factor's Ψ, from a diagonal `start`, with β and σ held.

    With A = ZᵀV⁻¹Z and s = ZᵀV⁻¹y/σ for each group, the step Δ solves Σ AΔA = Σ (ssᵀ − A). It
    finds the correlations, and costs a fraction of the Newton steps that it saves.
    """
    sds = np.sinh(start[:, patterns.on_diagonal])
    count, size = sds.shape
    scale = sds[:, :, None] * sds[:, None]  # in these units the start is the identity
    rest = stacks.invert(stacks.plus_identity(products.chain * scale[..., None]))[0]
    scores = (rest * (products.data[0][:, :, -1] * (sds / sigma[:, None])[..., None])[:, None]).sum(
        2
    )
    kept = stacks.plus_identity(-rest).reshape(count, size * size, -1)
    pairs = (kept @ kept.mT).reshape(count, size, size, size, size).swapaxes(2, 3)
    excess = (scores @ scores.mT).reshape(count, -1) - kept.sum(axis=2)
    system = pairs.reshape(count, size * size, -1) + 1e-6 * np.eye(size * size)
    step = np.linalg.solve(system, excess[..., None]).reshape(scale.shape)
    changes, axes = np.linalg.eigh(step)
    moved = axes * (1 + changes.clip(-0.8, 4))[:, None] @ axes.mT
    return patterns.of_triangles([np.linalg.cholesky(moved * scale)])


def valleys(grid: Array, deviances: Array) -> Array:
    """The points of a grid that are below both neighbours, and not far above the lowest."""
    values = np.concatenate([[np.inf], np.fmin(deviances, np.inf), [np.inf]])
    inner = values[1:-1]
    return grid[(inner < values[:-2]) & (inner <= values[2:]) & (inner < inner.min() + 30)]


def binned_starts(products: Products, count: float, sigma: float | None) -> Array:
    """For one SD and many groups: the deviance on a fine grid, with groups of like size as one."""
    information, own = products.chain[0, 0, 0], products.own[0, 0]
    bins = (12 * np.log(np.maximum(information / information.max(), 1e-26)) + 720).astype(np.intp)
    groups = np.bincount(bins)
    kept = np.flatnonzero(groups)
    typical = np.bincount(bins, information)[kept] / groups[kept]
    # β is held at its within-group value where it has one, since that does not depend on τ.
    within = products.within[0]
    beta = np.linalg.solve(
        within[:-1, :-1] + 1e-3 * count * np.eye(len(within) - 1), within[:-1, -1]
    )
    contrast = np.append(-beta, 1)
    squares = np.bincount(bins, information * (contrast @ own) ** 2)[kept]
    finest, noise = information.max() ** -0.5, contrast @ within @ contrast
    widest = 30 * np.sqrt(
        np.mean((contrast @ own) ** 2) / (sigma**2 if sigma else max(noise / count, 1e-26))
    )

    def deviances(places: Array) -> Array:
        inflation = 1 + typical * (finest * np.sinh(places[..., None])) ** 2
        rss = noise + (squares / inflation).sum(axis=-1)
        spread = rss / sigma**2 if sigma else count * np.log(rss)
        return np.asarray(np.log(inflation) @ groups[kept] + spread)

    grid = np.linspace(0, np.arcsinh(widest / finest), 200)[1:]
    # A closer look at each valley costs far less than the Newton step that it saves.
    near = valleys(grid, deviances(grid))[:, None] + grid[0] * np.arange(-15, 16) / 16
    lowest = np.take_along_axis(near, deviances(near).argmin(axis=1, keepdims=True), 1)
    return np.arcsinh(finest * np.sinh(lowest))


def far_origin_starts(start: Array, patterns: Patterns) -> Array:
    """Terms that are uncorrelated at an origin far from the data give rival peaks.

    In one the slope hardly varies, in another the intercept does not, and in a third the intercept
    varies so much that it is free of the slope.
    """
    if all(len(pattern.blocks) == 1 for pattern in patterns.each):
        return start[:0]
    slopes, intercepts = [], []
    for pattern in patterns.each:
        mixing = abs(pattern.basis - np.eye(len(pattern.basis)))
        slopes.append(mixing.max(axis=0)[pattern.free[0]])
        intercepts.append(mixing.max(axis=1)[pattern.free[0]])
    slope = np.concatenate(slopes)
    intercept = np.concatenate(intercepts)
    sds = np.sinh(start[0])
    if slope.max() < 0.3:
        return start[:0]
    small = sds / np.maximum(slope, 1)
    return np.arcsinh([
        small * np.where(slope > 0.3, 0.1, 1),
        small * np.where(intercept > 0.3, 0.02, 1),
        np.where(intercept > 0.3, intercept * sds[slope > 0.3].max(), sds),
    ])  # fmt: skip


def scattered_starts(start: Array, patterns: Patterns, count: int) -> Array:
    """Seeded starts at other scales and correlations, for when few groups give a second peak."""
    rng, sds = np.random.default_rng(0), np.sinh(start[0])
    by_row = np.concatenate(
        [
            sds[part][np.equal(*s.free)][s.free[0]]
            for s, part in zip(patterns.each, patterns.slices, strict=True)
        ]
    )
    scales = np.geomspace(0.1, 20, count)[:, None] * rng.lognormal(0, 0.7, (count, len(sds)))
    return np.arcsinh(by_row * scales * rng.standard_normal((count, len(sds))))
