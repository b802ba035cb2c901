"""All the checks that apply to a fit."""

from dataclasses import replace
from functools import partial
from operator import call

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.checks import groups, leverage, outcomes, residuals
from partialpool.checks.dependence import dependence
from partialpool.checks.finding import Finding, Offer, Remedy
from partialpool.checks.studies import disagreement
from partialpool.checks.tails import Tails, two_valued_finding
from partialpool.checks.variance import unequal_variance
from partialpool.data.columns import column_of
from partialpool.data.table import Table
from partialpool.design.spec import Spec
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.integrators.heavy_noise import is_two_valued

_ROW_ADVICE = "Look for a mistake in the data there, and correct any that you find."
_TAIL_ADVICE = "Look for mistakes in the most extreme rows, and correct any that you find."
_LEVERAGE_ADVICE = "In Python, fit.leverage() gives each slope without that point."


def run_checks(
    fitted: Fitted,
    time: Array | None = None,
    time_name: str | None = None,
    with_rows: Fitted | None = None,
) -> list[Finding]:
    """`with_rows` is the same model on some of the rows, for a fit that has none."""
    with_rows = with_rows or fitted
    design, spec, findings = fitted.design, fitted.design.spec, []
    if design.relation:  # see `Fitted.unchecked`
        return []
    if with_rows.has_rows and not (spec.se or spec.is_survey) and design.repeated is None:
        left = residuals.Residuals.of(with_rows, with_rows.require_sample("check()"))
        left = replace(left, drawn_from=design.n_obs)
        if time is None and spec.ar1:
            time, time_name = left.sample.observations.time, spec.ar1
        on_values = _on_numbers if spec.family.is_linear else _on_counts
        checks = partial(on_values, left), partial(dependence, left, time, time_name)
        for found in work.side_by_side(call, checks, len(left.scaled) > work.THREADED_ROWS):
            findings += found
    deviations = [d for f in range(len(design.factors)) for d in groups.Deviations.of(fitted, f)]
    for one in deviations:
        findings += _on_groups(fitted, one, len(deviations))
    return findings + disagreement(fitted) + groups.boundary(fitted)


def _on_groups(fitted: Fitted, deviations: groups.Deviations, tests: int) -> list[Finding]:
    design, spec = fitted.design, fitted.design.spec
    is_finest = deviations.factor == design.finest and not deviations.term
    size = groups.informative_size(fitted, deviations) if is_finest else []
    if not spec.population.is_normal:
        return size
    advice = groups.marking_advice(spec)
    offer, shape = _advise(advice), []
    if spec.se and not spec.between and is_finest and not groups.has_own_shape(fitted, deviations):
        tails = Tails(deviations.standardised)
        offer = partial(tails.remedy, spec, advice) if design.is_scalar else offer
        shape = tails.finding("estimates", offer)
    return groups.outlying_groups(fitted, deviations, tests, offer) + size + shape


def _advise(advice: str) -> Offer:
    return partial(Remedy, advice=advice)


def _on_numbers(left: residuals.Residuals) -> list[Finding]:
    spec, response = left.fitted.design.spec, left.sample.observations.response
    usable = left.leverage < 0.99
    tails = Tails(left.studentised[usable], left.sample.innermost.codes[usable], response)
    if spec.robust:
        return unequal_variance(left, tails)
    if is_two_valued(response):  # its rarer value is no outlier, and its mean sets its variance
        return _leverage(left, _advise(_LEVERAGE_ADVICE)) + two_valued_finding(spec, tails)
    if as_ratings := outcomes.ratings_finding(spec, response, tails):  # and likewise for these
        return _leverage(left, _advise(_LEVERAGE_ADVICE)) + as_ratings

    def for_the_shape() -> Remedy:
        if tails.would_move_the_mean:
            return Remedy(advice=outcomes.skew_advice(spec, response, tails))
        return tails.remedy(spec, _TAIL_ADVICE)

    return [
        *residuals.outlying_rows(left, partial(tails.remedy, spec, _ROW_ADVICE)),
        *_leverage(left, partial(tails.remedy, spec, _LEVERAGE_ADVICE)),
        *unequal_variance(left, tails),
        *tails.finding("residuals", for_the_shape),
    ]


def _on_counts(left: residuals.Residuals) -> list[Finding]:
    return [
        *residuals.outlying_rows(left, _advise(_ROW_ADVICE)),
        *_leverage(left, _advise(_LEVERAGE_ADVICE)),
        *outcomes.with_extra_zeros(left, residuals.overdispersion(left)),
    ]


def _leverage(left: residuals.Residuals, offer: Offer) -> list[Finding]:
    fitted = left.fitted
    return [
        finding
        for factor in range(len(fitted.design.factors))
        for term in leverage.slope_terms(fitted, factor)
        for finding in leverage.leverage_findings(fitted, left.sample, factor, term, offer)
    ]


def times_of(fitted: Fitted, values: object) -> Array:
    """Times for the rows that were used, from one for each of those or for each row of the data."""
    positions = fitted.require_sample("check(time=)").observations.positions
    times = column_of(values).numbers()
    if positions is not None and len(times) > positions[-1]:
        times = times[positions]
    if len(times) != fitted.design.n_obs or np.isnan(times).any():
        raise PartialPoolError(
            f"time needs a value for each of the {fitted.design.n_obs:,} rows, with none missing."
        )
    return times


def findings_table(spec: Spec, findings: list[Finding]) -> Table:
    rows = [(f.check, f.group, f.statistic, f.message, f.remedy.text(spec)) for f in findings]
    return Table.of_rows(
        {"check": str, "group": str, "statistic": float, "message": str, "remedy": str}, rows
    )
