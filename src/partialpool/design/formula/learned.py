"""The calls that remember something of the fitted data, so that new rows are coded alike."""

import ast
import math
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.design.formula.vocabulary import BASES, STATISTICS, function_of, options

State = dict[str, Any]

_MOST_BASIS_COLUMNS = 100


def learned(call: ast.Call, values: Array, state: State) -> Array:
    """Fills `state` if it is empty, and otherwise follows it."""
    name = str(function_of(call))
    if name in BASES:
        return _basis(name, values, options(call), state)
    if not state:
        sd = float(values.std(ddof=1)) if values.size > 1 else 0.0
        found = {"mean": float(values.mean()), "sd": sd, "count": values.size}
        if name in STATISTICS and name not in found:
            found[name] = float(getattr(np, name)(values))
        state.update(remembered(call, found))
    return np.asarray(applied(state, values))


def remembered(call: ast.Call, found: dict[str, float]) -> State:
    """What center(), scale() or a statistic keeps of the column's count, mean, sd and the like."""
    name = str(function_of(call))
    if name in STATISTICS:
        return {"value": found[name]}
    given = options(call)
    centre, scale = given.get("center", True), given.get("scale", name == "scale")
    if not all(isinstance(option, int | float) for option in (centre, scale)):
        raise ValueError("center= and scale= are TRUE, FALSE or a number.")
    centre = found["mean"] if centre is True else float(centre)
    if scale is True:  # the root mean square about the centre, which is the SD about the mean
        correction = math.sqrt(found["count"] / max(found["count"] - 1, 1))
        scale = math.hypot(found["sd"], (found["mean"] - centre) * correction) or 1.0
    return {"mean": centre, "sd": 1.0 if scale is False else float(scale)}


def applied(state: State, values: Any) -> Any:
    """To an array or to an engine's column."""
    if "value" in state:
        return values * 0 + state["value"]
    return (values - state["mean"]) / state["sd"]


def _basis(name: str, values: Array, given: dict[str, Any], state: State) -> Array:
    for option in ("df", "degree"):
        size = given.get(option, 1)
        if not isinstance(size, int) or not 0 <= size <= _MOST_BASIS_COLUMNS:
            raise ValueError(f"{option} must be a whole number, at most {_MOST_BASIS_COLUMNS}.")
    if "knots" in given:
        given["knots"] = sorted(np.ravel(given["knots"]).tolist())
        if len(given["knots"]) > _MOST_BASIS_COLUMNS:
            raise ValueError(f"{name}() can have at most {_MOST_BASIS_COLUMNS} columns.")
    if np.shape(given.get("Boundary.knots", (0, 1))) != (2,):
        raise ValueError("Boundary.knots is two numbers, as in c(0, 10).")
    if name == "ns":
        return _natural_spline(values, given, state)
    from formulaic.transforms import TRANSFORMS

    if name == "bs":
        given.setdefault("extrapolation", "extend")  # the outer polynomials go on, as in R
        given.setdefault("include_intercept", given.pop("intercept", False))
        if "Boundary.knots" in given:
            given["lower_bound"], given["upper_bound"] = sorted(given.pop("Boundary.knots"))
    basis = TRANSFORMS[name](values, **given, _state=state)
    basis = getattr(basis, "__wrapped__", basis)
    if isinstance(basis, dict):
        first = 1 if name == "bs" and not given["include_intercept"] else 0
        return np.array([column for key, column in basis.items() if key >= first], float)
    return np.asarray(basis, float).T


def _natural_spline(x: Array, given: dict[str, Any], state: State) -> Array:
    """The combinations of cubic B-splines that are straight at both ends, and beyond them."""
    from scipy.interpolate import BSpline

    first = 0 if given.get("intercept") else 1
    if not state:
        state["knots"] = _natural_knots(x, given, given.get("df", 1) - 2 + first)
    knots = np.pad(state["knots"], 3, mode="edge")
    splines = np.eye(len(knots) - 4)[:, first:]
    curvature = BSpline(knots, splines, 3)(knots[[0, -1]], nu=2)
    straight = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    curves = BSpline(knots, splines @ straight, 3)
    inside = x.clip(knots[0], knots[-1])
    basis, beyond = curves(inside), np.flatnonzero(x != inside)
    basis[beyond] += (x - inside)[beyond, None] * curves(inside[beyond], nu=1)
    return np.ascontiguousarray(basis.T)


def _natural_knots(x: Array, given: dict[str, Any], count: int) -> list[float]:
    """Both boundaries, and between them the given knots or `count` quantiles."""
    low, high = sorted(given.get("Boundary.knots", (x.min(), x.max())))
    inner, within = np.array(given.get("knots", []), float), x[(low <= x) & (x <= high)]
    if "knots" not in given and count > 0 and len(within):
        inner = np.quantile(within, np.arange(1, count + 1) / (count + 1))
        # With many ties a quantile falls on a boundary. R moves it an eighth of the way inward.
        if (inner > low).any():
            inner[inner == low] += (inner[inner > low].min() - low) / 8
        if (inner < high).any():
            inner[inner == high] -= (high - inner[inner < high].max()) / 8
    if not (np.isfinite([low, high]).all() and low < high and all((low < inner) & (inner < high))):
        raise ValueError("its knots must lie strictly between the ends of the column's range.")
    return [float(low), *inner.tolist(), float(high)]
