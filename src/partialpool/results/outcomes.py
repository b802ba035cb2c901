"""Tables of a family's own parameters: the thresholds, and the extra zeros' coefficients."""

from collections.abc import Callable

import numpy as np

from partialpool.base.arrays import Array
from partialpool.data.table import Table
from partialpool.families.family import Family
from partialpool.fitting.fitted import Fitted
from partialpool.results.population import t_columns
from partialpool.results.wording import number

Shift = Callable[[Family, Array], Array]  # of some values of η

_NUDGE = 1e-6
_FLATTEST = 1e-9  # a curvature of the deviance
_NO_ZEROS = 1e-6  # a chance


def own_and_beta(fitted: Fitted) -> tuple[Array, Array]:
    """The family's free coordinates and then β, and their covariance."""
    estimates = fitted.estimates
    last = slice(-len(estimates.beta) - len(fitted.family.parameters), None)
    curvatures, axes = np.linalg.eigh(estimates.hessian)
    covariance = (axes * (2 / np.maximum(abs(curvatures), _FLATTEST))) @ axes.T
    if estimates.beta_slopes is None:
        return estimates.x[last], covariance[last, last]
    mixed = covariance @ estimates.beta_slopes
    covariance = np.block([[covariance, mixed], [mixed.T, estimates.beta_covariance]])
    return np.append(estimates.x, estimates.beta)[last], covariance[last, last]


def slopes_of(fitted: Fitted, function: Callable[[Family, Array], Array]) -> tuple[Array, Array]:
    """A function's n values at the estimates, and its `[n, size]` slopes in `own_and_beta`.

    It takes a batch: the family, and the user's coefficients.
    """
    centre, count = own_and_beta(fitted)[0], len(fitted.family.parameters)
    steps = _NUDGE * np.eye(len(centre))
    points = np.vstack([centre, centre + steps, centre - steps])
    found = function(
        fitted.family.at(points[:, :count]), fitted.design.coefficients(points[:, count:])
    )
    above, below = np.split(found[1:], 2)
    return found[0], (above - below).T / (2 * _NUDGE)


def shifted(fitted: Fitted, shift: Shift, eta: Array, contrasts: Array) -> tuple[Array, Array]:
    """η plus a function of the family's own parameters, and the variance that they add.

    η is the `[n, p]` contrasts times β, and may have an offset.
    """
    family, (centre, covariance) = fitted.family, own_and_beta(fitted)
    count = len(family.parameters)

    def at(free: Array) -> Array:
        values = family.at(free[None]).values
        return shift(family.with_values({name: np.ravel(v)[0] for name, v in values.items()}), eta)

    slopes = np.zeros((len(eta), count))
    for column, step in zip(slopes.T, 1e-4 * np.eye(count), strict=True):
        column[:] = (at(centre[:count] + step) - at(centre[:count] - step)) / 2e-4
    joint = slopes @ covariance[:count, :count] + 2 * contrasts @ covariance[count:, :count]
    return eta + shift(family, eta), np.vecdot(joint, slopes)


def _with_errors(fitted: Fitted, function: Callable[[Family, Array], Array]) -> tuple[Array, Array]:
    values, slopes = slopes_of(fitted, function)
    return values, np.sqrt(np.vecdot(slopes @ own_and_beta(fitted)[1], slopes))


def threshold_table(fitted: Fitted) -> Table | None:
    if not fitted.family.has_levels:
        return None

    def thresholds(family: Family, coefficients: Array) -> Array:
        return np.column_stack([line.values for line in family.reported(coefficients)])

    estimate, se = _with_errors(fitted, thresholds)
    lines = fitted.family.reported(fitted.estimates.beta)
    between = np.array([line.name.partition(":")[2] for line in lines], object)
    return Table({"between": between, "estimate": estimate, "se": se})


def has_no_extra_zeros(fitted: Fitted) -> bool:
    """Whether a constant chance of them is estimated at its limit."""
    return not fitted.design.zero_columns and bool(1 - fitted.family.counted_share < _NO_ZEROS)


def zero_table(fitted: Fitted, level: float = 0.95) -> Table | None:
    if not fitted.family.has_extra_zeros:
        return None
    estimate, se = _with_errors(fitted, lambda family, _: family.zero_coefficients)
    if has_no_extra_zeros(fitted):
        estimate, se = np.array([-np.inf]), np.array([np.nan])
    terms = fitted.family.zero_terms
    columns = t_columns(estimate, se, np.full(len(terms), np.inf), level)
    return Table({"term": np.array(terms, object), **columns})


def own_tables(fitted: Fitted, level: float = 0.95) -> dict[str, Table]:
    """By heading."""
    tables = {
        f"Thresholds ({fitted.family.link.name} scale)": threshold_table(fitted),
        "Extra zeros (logit scale)": zero_table(fitted, level)
        if fitted.design.zero_columns
        else None,
    }
    return {heading: table for heading, table in tables.items() if table is not None}


def own_sentences(fitted: Fitted, digits: int = 3) -> list[str]:
    family, sentences = fitted.family, []
    for own in family.parameters:
        value = own_value(fitted, own.name)
        if value == np.inf:
            sentences.append(
                "Overdispersion: none found. The rows vary no more than chance allows."
            )
        elif own.description and value is not None:
            at_limit = (
                ", which is its limit" if np.isclose(value, own.bounds, 1e-5, 0).any() else ""
            )
            sentences.append(
                f"The {family.label}'s {own.description} is {number(value, digits)}{at_limit}."
            )
    if family.has_extra_zeros and has_no_extra_zeros(fitted):
        sentences.append("Extra zeros: none found. The counts' own zeros explain them all.")
    elif family.has_extra_zeros and not fitted.design.zero_columns:
        share = number(100 * (1 - float(family.counted_share)), 2)
        sentences.append(f"About {share}% of rows are extra zeros, which the values include.")
    return sentences


def own_value(fitted: Fitted, name: str) -> float | None:
    """A precision that is estimated at its limit is infinite."""
    value = fitted.estimates.scalar(name)
    limit = next((own.none_beyond for own in fitted.family.parameters if own.name == name), np.inf)
    return np.inf if value is not None and value >= limit else value
