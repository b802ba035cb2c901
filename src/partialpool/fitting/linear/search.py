"""Finding the Gaussian deviance's lowest point.

Small problems and those with one factor take exact Newton steps, and are restarted where they may
have a second peak. Others step by average information, and need few factorisations. Where one is
very costly, the iterative solver takes the first steps.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.engine import newton
from partialpool.engine.patterns import Patterns
from partialpool.fitting.linear.likelihood import Evaluation, Likelihood
from partialpool.fitting.linear.starts import (
    binned_starts,
    far_origin_starts,
    moment_start,
    scattered_starts,
    scored_start,
    valleys,
)
from partialpool.fitting.linear.two_terms import two_term_start

_DIFFERENCED_UP_TO = 60_000  # numbers in one Hessian by differences
_FEW_GROUPS, _MANY_GROUPS = 15, 200  # in the smallest factor
LARGE = 3.5  # a parameter for which τ is 16 times σ
_NEAR_ZERO = 0.01
_UNEVEN = 40  # the largest group's information over the median's
_ROUNDING = 3e-3  # the gain that rounding error can feign at very large SDs
_COARSE = 1e-3  # a difference that stays clear of that error
_SCOUTED_GAIN = 0.5  # a step that gains less lands within the exact search's tolerance
_UNLIKELY = -6.0  # the log prior of ρ's parameter, where ρ is 0.999
_EXACT = 1e-9  # the gain at which a search with true Hessians stops


def minimise(model: Likelihood, start: Array | None = None) -> tuple[newton.Minimum, Evaluation]:
    """The best optimum of one problem, and the model evaluated there."""
    guide, size = _Guide(model), model.patterns.size
    is_scalar = size == 1 and not (model.is_tied or model.residuals)
    starts = (
        start[None] if start is not None else _scanned(model) if is_scalar else first_guess(model)
    )
    if not starts.size:
        return _nothing_free(model, starts)
    found, tolerance = _descend(model, starts, guide)
    if start is None and (others := restarts(model, starts, found)).size:
        with suppress(np.linalg.LinAlgError):  # one may stray beyond the reach of the arithmetic
            found = found.joined(_descend(model, others, guide)[0])
    lowest = found.x[[np.fmin(found.value, np.inf).argmin()]]
    if size > 1 and abs(lowest[0, :size]).max() > LARGE:
        found = _rebased(model, lowest)
    best = settled(found.best(), model.patterns, tolerance)
    return best, guide.evaluate(best.x)


def minimise_each(
    model: Likelihood, near: Array | None = None
) -> tuple[newton.Minimum, Evaluation]:
    """Every problem of a batch at once. They resemble one whose optimum is `near`."""
    starts, size = first_guess(model), model.patterns.size
    if model.cost > _DIFFERENCED_UP_TO and len(starts) == 1:
        return minimise(model.alone())
    if not starts.size:
        return _nothing_free(model, starts)
    if near is not None and abs(near[:size][model.patterns.on_diagonal]).min(initial=1) > 0.05:
        starts[:, :size] = near[:size]
    found = newton.minimise(newton.differenced(model.objective), starts, tolerance=1e-8)
    found = settled(found, model.patterns, 1e-8)
    return found, model.evaluate(found.x, np.arange(len(starts)))


def away_from_limit(model: Likelihood, x: Array, hessian: Array) -> tuple[Array, Array]:
    """Where to centre the posterior's nodes, and the Hessian there.

    That is the optimum, unless ρ is so near ±1 that the deviance is flat and the prior has almost
    no mass. Then it is the peak of their product.
    """
    residuals = model.residuals
    if not residuals or np.min(residuals.log_prior(x[None])) > _UNLIKELY:
        return x, hessian

    def objective(x: Array, problems: Array) -> tuple[Array, Array]:
        value, gradient = model.objective(x, problems)
        step = newton.DIFFERENCE * np.eye(x.shape[1])[-1]
        change = residuals.log_prior(x + step) - residuals.log_prior(x - step)
        gradient[:, -1] -= change / newton.DIFFERENCE
        return value - 2 * residuals.log_prior(x), gradient

    start = np.append(x[:-1], x[-1].clip(-2, 2))[None]
    found = newton.minimise(newton.differenced(objective), start, tolerance=_EXACT)
    found = settled(found, model.patterns, _EXACT)
    return found.x[0], found.hessian[0]


def _nothing_free(model: Likelihood, x: Array) -> tuple[newton.Minimum, Evaluation]:
    at = model.evaluate(x, np.arange(len(x)))
    return newton.Minimum(x, model.deviance(at), np.zeros((len(x), 0, 0)), np.zeros(len(x))), at


def first_guess(model: Likelihood) -> Array:
    start, sigma = moment_start(model.products, model.patterns, model.count, model.sigma)
    pattern, *others = model.patterns.each
    is_correlated = len(pattern.blocks) == 1 and start.shape[1] > 1 and not others
    if is_correlated and model.products.layout.sizes[0] >= _FEW_GROUPS:
        near = two_term_start(model, start) if start.shape == (1, 3) else None
        start = scored_start(model.products, model.patterns, start, sigma) if near is None else near
    extra = [np.log(sigma)] if model.is_tied else []
    extra += [model.residuals.start[None]] if model.residuals else []
    return np.column_stack([start, *extra]) if extra else start


def _scanned(model: Likelihood) -> Array:
    """For one SD: the bottom of each valley on a grid that spans the groups' precisions."""
    information = model.products.chain[0, 0, 0]
    if len(information) > _MANY_GROUPS + 10 * model.fixed_count and len(model.products.data) == 1:
        return binned_starts(model.products, model.count, model.sigma)
    start = first_guess(model)
    widest = 3 * max(np.sinh(start[0, 0]), information[information > 0].min() ** -0.5)
    count = min(max(int(1e5 / model.cost), 6), 40)
    steps = np.arange(1, count + 1) * min(np.arcsinh(widest / model.products.finest), 18) / count
    grid = np.sort(np.append(np.arcsinh(model.products.finest * np.sinh(steps)), start))[:, None]
    return valleys(grid, model.values(grid))


def restarts(model: Likelihood, starts: Array, found: newton.Minimum) -> Array:
    """More starts, where the likelihood may have a second peak. One SD's was already scanned."""
    patterns, size = model.patterns, model.patterns.size
    if starts.shape[1] < 2 or not size:
        return starts[:0]
    others = far_origin_starts(starts[:, :size], patterns)
    fewest = min(model.products.layout.sizes)
    count = min(12, int(4 * _DIFFERENCED_UP_TO / (model.cost * (size + 1))))
    if fewest < _MANY_GROUPS and count > 1 and (fewest < _FEW_GROUPS or _is_doubtful(model, found)):
        others = np.vstack([others, scattered_starts(starts[:, :size], patterns, count)])
    if size == starts.shape[1]:
        return others
    return np.hstack([others, np.repeat(found.x[:, size:], len(others), axis=0)])


def _is_doubtful(model: Likelihood, found: newton.Minimum) -> bool:
    sds = abs(found.x[0, : model.patterns.size][model.patterns.on_diagonal])
    information = np.sort(model.products.chain[0, 0, 0])
    return bool(
        not found.converged.all()
        or model.count < 4 * len(information) * model.products.own.shape[1]
        or sds.max() > LARGE
        or (sds.min() < 1e-3 and model.patterns.size > 3)
        or information[-1] > _UNEVEN * information[len(information) // 2]
    )


def _descend(
    model: Likelihood, starts: Array, guide: "_Guide", step: float = newton.DIFFERENCE
) -> tuple[newton.Minimum, float]:
    """The minimum from each start, and the tolerance that it was found to."""
    size, layout = starts.shape[1], model.products.layout
    exact = newton.differenced(lambda x, problems: model.objective(x, 0 * problems), step)
    most = _DIFFERENCED_UP_TO / (5 if guide.is_exact and len(starts) == 1 else 1)
    if size != model.patterns.size or (size + 1) * model.cost < most:
        return newton.minimise(exact, starts, tolerance=_EXACT), _EXACT
    tolerance = layout.tolerance
    if guide.is_exact:
        return newton.minimise(guide.probe, starts, tolerance=10 * _EXACT), tolerance
    if len(starts) == 1 and (scout := layout.scout):
        rough = _Guide(replace(model, products=replace(model.products, layout=scout)))
        with suppress(PartialPoolError):  # the groups are too weakly connected for it to be cheap
            starts = newton.minimise(
                rough.probe, starts, tolerance=_SCOUTED_GAIN, secant=True, limit=8, as_start=True
            ).x
        del rough  # its arrays would add to the factorisation's
    found = newton.minimise(guide.probe, starts, tolerance=tolerance, secant=True, limit=40)
    # With few groups, average information is too rough for degrees of freedom.
    if (min(layout.sizes) < _MANY_GROUPS and tolerance < 1e-6) or not found.converged.any():
        best = found.x[[np.fmin(found.value, np.inf).argmin()]]
        found = newton.minimise(exact, best, tolerance=tolerance)
    return found, tolerance


def _rebased(model: Likelihood, x: Array) -> newton.Minimum:
    """Large, nearly dependent terms make a narrow curved valley. In their own basis it is round."""
    old, frames, each = model.patterns, [], []
    for pattern, (triangle,) in zip(old.each, old.triangles(x), strict=True):
        spread = triangle @ triangle.T * (pattern.known_sd is None)
        frames.append(np.linalg.cholesky(spread + np.eye(len(spread))))
        each.append(replace(pattern, basis=pattern.basis @ frames[-1]))

    def carried(x: Array, matrices: list[Array]) -> Array:
        triangles = [m @ t for m, t in zip(matrices, old.triangles(x), strict=True)]
        return np.hstack([old.of_triangles(triangles), x[:, old.size :]])

    inverses = list(map(np.linalg.inv, frames))
    moved = replace(model, patterns=Patterns(tuple(each)))
    found = _descend(moved, carried(x, inverses), _Guide(moved), _COARSE)[0]
    x, steps = carried(found.x, frames), 1e-7 * np.eye(x.size)
    slopes = (carried(x + steps, inverses) - carried(x - steps, inverses)) / 2e-7
    return newton.Minimum(x, found.value, slopes @ found.hessian @ slopes.T, found.gap - _ROUNDING)


class _Guide:
    """Steps by a Hessian that needs no factorisation beyond the gradient's.

    It is exact for one factor. For more it is the average information.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._last: tuple[bytes, Evaluation] | None = None
        self.is_exact = len(likelihood.patterns.each) == 1

    def evaluate(self, x: Array) -> Evaluation:
        if self._last is None or self._last[0] != x.tobytes():
            self._last = None  # frees the old factorisation before the new one is made
            self._last = x.tobytes(), self._likelihood.evaluate(x)
        return self._last[1]

    def probe(self, x: Array, problems: Array) -> tuple[Array, Array, Array]:
        values, gradients, hessians = zip(*(self._probe(point[None]) for point in x), strict=True)
        return np.concatenate(values), np.concatenate(gradients), np.array(hessians)

    def _probe(self, x: Array) -> tuple[Array, Array, Array]:
        model, at = self._likelihood, self.evaluate(x)
        solution, patterns = at.solution, model.patterns
        directions, precision = patterns.directions(x, at.roots), 1 / at.variance
        grams = solution.gram_slopes(directions)
        if self.is_exact:
            slopes, hessian = solution.exact_derivatives(
                directions, grams, precision, model.restricted
            )
        else:
            slopes = solution.gradient(precision, model.restricted)
            hessian = solution.average_information(directions, model.restricted) * precision
        gradient = model.gradient(x, at, slopes)
        if model.is_profiled:
            moves = solution.rss_slopes(grams)
            hessian -= moves[:, None] * (moves * (model.df / solution.rss**2))
        return model.deviance(at), gradient, hessian + patterns.bend(x, slopes, gradient[0])


def settled(minimum: newton.Minimum, patterns: Patterns, tolerance: float) -> newton.Minimum:
    """Puts on the boundary what has converged to it, and fixes the signs that Ψ leaves free."""
    x, size = minimum.x.copy(), patterns.size
    if x[:, :size][:, patterns.on_diagonal].min(initial=1) >= _NEAR_ZERO:
        return minimum
    curvature = np.diagonal(minimum.hessian, axis1=1, axis2=2)[:, :size]
    is_zero = (x[:, :size] ** 2 * abs(curvature) < 10 * tolerance) & (abs(x[:, :size]) < _NEAR_ZERO)
    # Only the diagonal marks a boundary: another entry goes to zero with the rest of its row.
    is_idle = np.zeros(x.shape, bool)
    for pattern, part in zip(patterns.each, patterns.slices, strict=True):
        rows, columns = pattern.free
        is_zero[:, part] &= is_zero[:, part][:, rows == columns][:, rows]
        is_idle[:, part] = ~(~is_zero[:, part] @ (columns[:, None] == columns))
    x[:, :size][is_zero] = 0
    signed = patterns.canonical(x)
    signs = np.where(signed == x, 1, -1)
    hessian = minimum.hessian * signs[:, :, None] * signs[:, None]
    # The deviance is even in a column of zeros, so no curvature ties that column to the rest.
    return replace(minimum, x=signed, hessian=hessian * (is_idle[:, :, None] == is_idle[:, None]))
