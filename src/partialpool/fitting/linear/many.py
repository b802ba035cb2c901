"""The optimum of each problem in a batch whose responses need not resemble one another.

Each is searched as `search.minimise` would search it alone, but all share the engine's batch axis.
"""

from dataclasses import replace

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import newton
from partialpool.fitting.linear import search
from partialpool.fitting.linear.likelihood import Likelihood

_TOLERANCE = 1e-9
_GRID = np.linspace(0, 1, 10)[1:]


def minimise_many(model: Likelihood) -> tuple[newton.Minimum, Array]:
    """Also which optima can be trusted. The rest need the care that a single fit takes."""
    starts = search.first_guess(model)
    found = _descend(model, starts, np.arange(len(starts)))
    others, problems = (_lower_on_grid if model.patterns.size == 1 else _restarts)(
        model, starts, found
    )
    if len(problems):
        again = _descend(model, others, problems)
        for row, problem in enumerate(problems):
            is_lower = again.value[row] < found.value[problem] - 1e-7
            if again.converged[row] and (is_lower or not found.converged[problem]):
                for kept, better in zip(vars(found).values(), vars(again).values(), strict=True):
                    kept[problem] = better[row]
    # The last step goes unchecked, and near an SD of 0 it changes the Hessian, and so the df.
    found = _descend(model, np.nan_to_num(found.x), np.arange(len(starts)))
    is_trusted = found.converged & (abs(found.x).max(axis=1) <= search.LARGE)
    return search.settled(found, model.patterns, _TOLERANCE), is_trusted


def _descend(model: Likelihood, starts: Array, problems: Array) -> newton.Minimum:
    probe = newton.differenced(lambda x, which: model.objective(x, problems[which]))
    return newton.minimise(probe, starts, tolerance=_TOLERANCE)


def _lower_on_grid(model: Likelihood, starts: Array, found: newton.Minimum) -> tuple[Array, Array]:
    """For one SD: a start in each other valley of a grid that spans the groups' precisions."""
    information = model.products.chain[:, 0, 0]
    if np.ptp(information, axis=1).max() <= 0.2 * information.max():  # even groups give one peak
        return starts[:0], np.zeros(0, int)
    least = np.where(information > 0, information, np.inf).min(axis=1, keepdims=True)
    finest, widest = model.products.finest, 3 * np.maximum(np.sinh(starts), least**-0.5)
    grid = np.arcsinh(finest * np.sinh(_GRID * np.arcsinh(widest / finest)))
    grid = np.sort(np.column_stack([grid, abs(found.x)]), axis=1)
    values = model.values(grid.reshape(-1, 1), np.arange(len(grid)).repeat(grid.shape[1]))
    padded = np.pad(values.reshape(grid.shape), [(0, 0), (1, 1)], constant_values=np.inf)
    is_valley = (padded[:, 1:-1] < padded[:, :-2]) & (padded[:, 1:-1] <= padded[:, 2:])
    problems, points = np.nonzero(is_valley & (grid != abs(found.x)))
    return grid[problems, points, None], problems


def _restarts(model: Likelihood, starts: Array, found: newton.Minimum) -> tuple[Array, Array]:
    others = []
    for problem in range(len(starts)):
        one = slice(problem, problem + 1)
        alone = replace(model, products=model.products.select(one), left_out=None)
        minimum = newton.Minimum(*(values[one] for values in vars(found).values()))
        others.append(search.restarts(alone, starts[one], minimum))
    return np.vstack(others), np.arange(len(starts)).repeat(list(map(len, others)))
