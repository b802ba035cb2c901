"""Likelihood-ratio tests and information criteria for several fits of the same rows."""

from dataclasses import replace
from math import comb

import numpy as np

from partialpool.base.errors import PartialPoolError
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.inference.joint import gaussian_likelihood
from partialpool.models import search
from partialpool.models.count_fit import CountFit
from partialpool.models.counts import count_optimum
from partialpool.models.fitted import Fitted
from partialpool.models.gaussian import user_loglik

_COLUMNS = {"model": str, "method": str, "parameters": int} | dict.fromkeys(
    ["loglik", "aic", "bic", "statistic", "df", "p"], float
)


def compare(fits: list[Fitted]) -> Table:
    """Sorted by the number of parameters.

    Each is tested against the one before, if nested in it.
    """
    designs = [fit.design for fit in fits]
    for design in designs[1:]:
        _require_comparable(designs[0], design)
    is_restricted = all(
        d.spec.method == "reml"
        and _fixed(d) == _fixed(designs[0])
        and d.spec.mean == designs[0].spec.mean
        for d in designs
    )
    is_laplace = any(fit.estimates.quadrature == 1 for fit in fits)
    rows, last = [], None
    for fit in sorted(fits, key=lambda fit: fit.estimates.parameter_count):
        loglik = _loglik(fit, is_restricted, is_laplace)
        count = fit.estimates.parameter_count
        shared, test = replace(fit.estimates, loglik=loglik), (np.nan,) * 3
        if (
            last
            and _features(last[0].design) <= _features(fit.design)
            and (df := count - last[0].estimates.parameter_count)
        ):
            statistic = max(2 * (loglik - last[1]), 0)
            added = _features(fit.design) - _features(last[0].design)
            test = (
                statistic,
                df,
                _mixture_p(statistic, df, sum(kind == "variance" for kind, *_ in added)),
            )
        rows.append(
            (
                fit.design.spec.call(),
                "reml" if is_restricted else "ml",
                count,
                loglik,
                shared.aic,
                shared.bic(fit.design.n_obs),
                *test,
            )
        )
        last = fit, loglik
    return Table.of_rows(_COLUMNS, rows)


def _require_comparable(first: Design, other: Design) -> None:
    if first.n_obs != other.n_obs or not np.allclose(
        first.fingerprint, other.fingerprint, 1e-11, 1e-8 * first.fingerprint[1]
    ):
        raise PartialPoolError(
            f"The fits are on different rows or responses ({first.n_obs:,} rows of "
            f"{first.spec.response_name!r} and {other.n_obs:,} of {other.spec.response_name!r}). "
            "Drop incomplete rows first, and fit both again."
        )
    if (first.spec.is_gaussian, first.spec.absorbs) != (other.spec.is_gaussian, other.spec.absorbs):
        raise PartialPoolError(
            f"The likelihoods of {first.spec.call()} and {other.spec.call()} are not on one scale."
        )
    if first.spec.robust or other.spec.robust:
        raise PartialPoolError("compare does not take robust= fits: use their tests() or anova().")


def _fixed(design: Design) -> set[tuple[object, ...]]:
    return {("fixed", frozenset(column.pieces)) for column in design.columns}


def _features(design: Design) -> set[tuple[object, ...]]:
    """One model is nested in another if the other has all of its features."""
    spec, found = design.spec, _fixed(design)
    for factor in design.factors:
        keys, blocks = frozenset(factor.keys), factor.shape.blocks
        block = np.repeat(np.arange(len(blocks)), blocks)
        if factor.shape.known_sd != 0:
            found |= {("variance", keys, term) for term in factor.terms}
        found |= {
            ("correlation", keys, a, b)
            for a, i in zip(factor.terms, block, strict=True)
            for b, j in zip(factor.terms, block, strict=True)
            if i == j and a < b
        }
    found |= {("residual", name) for name in (spec.ar1, spec.variance_by) if name} | {
        ("link", spec.link)
    }
    return found | ({("variance", "dispersion")} if spec.family == "negative_binomial" else set())


def _loglik(fit: Fitted, is_restricted: bool, is_laplace: bool) -> float:
    """By the method that all the fits share."""
    design, estimates = fit.design, fit.estimates
    if isinstance(fit, CountFit) and is_laplace and estimates.quadrature != 1:
        return float(
            -count_optimum(design, fit.require_cells("compare"), estimates.x, points=1)[1].value[0]
            / 2
        )
    if is_restricted or design.spec.method == "ml":
        return estimates.loglik
    model = replace(gaussian_likelihood(fit, "compare"), restricted=False)
    return user_loglik(design, model, float(search.minimise(model)[0].value[0]))


def _mixture_p(statistic: float, df: int, boundaries: int) -> float:
    """Under the null each added variance is at zero half the time, and then adds no df."""
    from scipy.special import chdtrc

    if statistic < 1e-7:
        return 1.0
    tails = [
        comb(boundaries, k) * chdtrc(df - k, statistic) for k in range(min(boundaries + 1, df))
    ]
    return float(sum(tails) / 2**boundaries)
