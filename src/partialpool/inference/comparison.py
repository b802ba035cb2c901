"""Likelihood-ratio tests and information criteria for several fits of the same rows."""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.design.spec import Spec
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.propagation import logliks_alike
from partialpool.inference.nesting import (
    Candidate,
    added_variances,
    require_same_rows,
    same_fixed_part,
)

_COLUMNS = {"model": str, "method": str, "parameters": int} | dict.fromkeys(
    ["loglik", "aic", "bic", "statistic", "df", "p"], float
)
_NO_TEST = np.nan, np.nan, np.nan


def compare(fits: list[Fitted]) -> Table:
    """Sorted by the number of parameters.

    Each is tested against the one before, if nested in it.
    """
    for fit in fits:
        fit.design.spec.require_likelihood("compare()")
    candidates = [Candidate(fit) for fit in fits]
    candidates.sort(key=lambda candidate: candidate.fitted.estimates.parameter_count)
    for pair in combinations(candidates, 2):
        require_same_rows(*pair)
        _require_one_scale(pair[0].design.spec, pair[1].design.spec)
    first = candidates[0].design
    is_restricted = all(fit.design.spec.method == "reml" for fit in fits) and all(
        np.isclose(other.design.log_weight, first.log_weight)
        and same_fixed_part(candidates[0], other)
        for other in candidates[1:]
    )
    ordered = [candidate.fitted for candidate in candidates]
    logliks = [fit.estimates.loglik for fit in ordered] if is_restricted else logliks_alike(ordered)
    if is_restricted:  # a restricted likelihood depends on the columns' units: use the first's
        shifts = [_log_volume(first) - _log_volume(other.design) for other in candidates]
        logliks = [loglik + shift for loglik, shift in zip(logliks, shifts, strict=True)]
    tests = [_NO_TEST]
    tests += map(_test, candidates[:-1], candidates[1:], 2 * np.diff(logliks))
    rows = []
    for candidate, loglik, test in zip(candidates, logliks, tests, strict=True):
        design, shared = candidate.design, replace(candidate.fitted.estimates, loglik=loglik)
        model = design.spec.call(), "reml" if is_restricted else "ml", shared.parameter_count
        rows.append((*model, loglik, shared.aic, shared.bic(design.n_obs), *test))
    return Table.of_rows(_COLUMNS, rows)


def _test(small: Candidate, large: Candidate, gain: float) -> tuple[float, float, float]:
    df = large.fitted.estimates.parameter_count - small.fitted.estimates.parameter_count
    is_testable = df and _tied_alike(small.design, large.design)
    boundaries = added_variances(small, large) if is_testable else None
    if boundaries is None:
        return _NO_TEST
    statistic = max(gain, 0.0)
    return statistic, df, _mixture_p(statistic, df, boundaries)


def _tied_alike(first: Design, other: Design) -> bool:
    """Without a drift or a field their correlations mean nothing, so adding one has no χ² test."""
    if first.relation is None or other.relation is None:
        return first.relation is other.relation
    return first.relation.is_same(other.relation)


def _require_one_scale(first: Spec, other: Spec) -> None:
    def scale(spec: Spec) -> tuple[bool, bool]:
        return spec.family.is_discrete, spec.absorbs

    # A lump of chance at zero cannot be set against a normal density there.
    has_lump = first.family.without_zeros or other.family.without_zeros
    if scale(first) != scale(other) or (
        has_lump and first.family.is_linear != other.family.is_linear
    ):
        raise PartialPoolError(
            f"The likelihoods of {first.call()} and {other.call()} are not on one scale."
        )
    if first.is_robust or other.is_robust:
        raise PartialPoolError("compare does not take robust= fits: use their tests() or anova().")


def _log_volume(design: Design) -> float:
    """Of the change from the standard fixed columns to the user's."""
    return float(np.log(abs(design.basis.matrix[design.kept].diagonal())).sum())


def _mixture_p(statistic: float, df: int, boundaries: int) -> float:
    """Under the null each added variance is at zero half the time, and then adds no df."""
    from scipy.special import chdtrc

    if statistic < 1e-7:
        return 1.0
    tails = [
        comb(boundaries, k) * chdtrc(df - k, statistic) for k in range(min(boundaries + 1, df))
    ]
    return float(sum(tails) / 2**boundaries)
