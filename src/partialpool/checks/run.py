"""All the checks that apply to a fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError
from partialpool.checks import groups, leverage, residuals
from partialpool.checks.finding import Finding, Remedy
from partialpool.data.columns import column_of
from partialpool.data.table import Table
from partialpool.design.design import Sample
from partialpool.design.spec import Spec
from partialpool.models.fitted import Fitted


def run_checks(
    fitted: Fitted, time: Array | None = None, time_name: str | None = None
) -> list[Finding]:
    design, spec, findings = fitted.design, fitted.design.spec, []
    if fitted.has_rows and not spec.se:
        findings += _on_rows(fitted, fitted.require_sample("check()"), time, time_name)
    deviations = [d for f in range(len(design.factors)) for d in groups.Deviations.of(fitted, f)]
    for one in deviations:
        if not (spec.robust and spec.se):
            findings += groups.outlying_groups(fitted, one, len(deviations))
        if one.factor == design.finest and not one.term:
            findings += groups.informative_size(fitted, one)
            if spec.se and not spec.robust:
                findings += residuals.shape_finding(one.standardised, "estimates", design.is_scalar)
    return [_feasible(spec, finding) for finding in (*findings, *groups.boundary(fitted))]


def _on_rows(
    fitted: Fitted, sample: Sample, time: Array | None, time_name: str | None
) -> list[Finding]:
    spec = fitted.design.spec
    left = residuals.Residuals.of(fitted, sample)
    findings = []
    if not spec.robust:
        findings += residuals.outlying_rows(left)
        for factor in range(len(fitted.design.factors)):
            for term in leverage.slope_terms(fitted, factor):
                findings += leverage.leverage_findings(fitted, sample, factor, term)
    if spec.is_gaussian:
        findings += residuals.unequal_variance(left)
        if not spec.robust:
            findings += residuals.shape_finding(
                left.studentised[left.leverage < 0.99], "residuals", True
            )
    else:
        findings += residuals.overdispersion(left)
    if time is None and spec.ar1:
        time, time_name = sample.observations.time, spec.ar1
    return findings + residuals.dependence(left, time, time_name)


def _feasible(spec: Spec, finding: Finding) -> Finding:
    """A keyword that this model cannot take becomes advice."""
    name, value = finding.remedy.option or ("", None)
    try:
        if name in ("robust", "variance_by", "ar1"):
            changes: dict[str, Any] = {name: value}
            replace(spec, **changes)
    except PartialPoolError as error:
        return replace(finding, remedy=Remedy(advice=f"Fit again with {name}={value!r}. {error}"))
    return finding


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
