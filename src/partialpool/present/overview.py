"""What a fit has to say, in plain sentences, for the printout, the notebook and the report."""

from dataclasses import dataclass

import numpy as np

from partialpool.base.errors import PartialPoolError, counted
from partialpool.checks.finding import Finding
from partialpool.checks.run import run_checks
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted, Given
from partialpool.results import population
from partialpool.results.design_effect import design_effect
from partialpool.results.groups import expected, group_table, spread_of
from partialpool.results.overall import overall_value
from partialpool.results.quantity import Quantity
from partialpool.results.wording import amount, decimals, group_name, number


@dataclass(frozen=True)
class Overview:
    fitted: Fitted
    quantity: Quantity
    title: str
    sentences: list[str]
    groups: Table
    level: float
    given: Given
    details: dict[str, Table]  # by heading
    findings: list[Finding]
    notes: list[str]


def overview(
    fitted: Fitted,
    quantity: Quantity,
    level: float = 0.95,
    given: Given = None,
    can_read_rows: bool = False,
) -> Overview:
    design, spec = fitted.design, fitted.design.spec
    table = group_table(fitted, quantity, level, given)
    name = quantity.meaning.label + ("," if quantity.meaning.conditions else "")
    factor = design.factors[quantity.factor]
    title = f"Pooled {name} in {counted(factor.size, 'group')}" + (
        "" if spec.numbered else f" of {factor.name}"
    )
    title += "" if spec.se else f", from {counted(design.n_obs, 'row')}"
    sentences = [
        *quantity.meaning.sentences,
        *_population(fitted, quantity, table, level),
        *_spread(fitted, quantity),
        *_heterogeneity(fitted),
        _borrowing(fitted, quantity, table),
        *_plain_mean(fitted, quantity),
    ]
    details = {}
    if len(design.kept) > 1 or spec.kind == "fit":
        details[
            "Population effects"
            + ("" if spec.family.is_linear else f" ({spec.family.link.name} scale)")
        ] = population.fixed_table(fitted, level=level)
    if not design.is_scalar:
        details["SDs between groups"] = population.variance_table(fitted)
        details["Correlations"] = population.correlation_table(fitted)
    details = {heading: found for heading, found in details.items() if len(found)}
    notes = fitted.notes + [
        note + " check() reads them again." * can_read_rows for note in fitted.unchecked
    ]
    return Overview(
        fitted, quantity, title, sentences, table, level, given, details, run_checks(fitted), notes
    )


def _population(fitted: Fitted, quantity: Quantity, table: Table, level: float) -> list[str]:
    """The overall value, and what groups are pulled toward where that is something else."""
    design, sentences = fitted.design, []
    if overall := overall_value(fitted, quantity, level):
        if overall.is_known:
            sentences.append(f"The overall value was given as {overall.estimate:g}.")
        else:
            places = decimals(np.array([overall.upper - overall.lower]) / 4)
            if quantity.units.to_natural:  # so that a small limit is not shown as 0
                places = max(places, min(decimals(np.array([overall.lower])), places + 3))
            value, lower, upper = (
                f"{v:,.{places}f}" for v in (overall.estimate, overall.lower, overall.upper)
            )
            whose = ", for a typical group," if quantity.units.to_natural else ""
            interval = f"{100 * level:g}% interval {lower} to {upper}"
            sentences.append(f"The overall value{whose} is {value} ({interval}).")
    if overall is None or design.ancestors(quantity.factor):
        places, centres = decimals(table["se"]), table["population"]
        sentences.append(
            "Groups are pulled toward what is expected of each, which runs from "
            f"{centres.min():,.{places}f} to {centres.max():,.{places}f}."
        )
    return sentences


def _heterogeneity(fitted: Fitted) -> list[str]:
    if not fitted.design.spec.se:
        return []
    try:
        found = population.heterogeneity(fitted)
    except PartialPoolError:  # several levels, or too few studies
        return []
    p = "p < 0.001" if found.p < 0.001 else f"p = {found.p:.3f}"
    return [
        f"Cochran's Q is {number(found.q)} on {found.df:,} df ({p}), and I², the share of their "
        f"scatter that is not noise, is {found.i2:.0%}."
    ]


def _spread(fitted: Fitted, quantity: Quantity) -> list[str]:
    design = fitted.design
    spec = fitted.design.spec
    estimates = fitted.estimates
    sd = spread_of(fitted, expected(fitted, quantity)[0]).mean()
    scale = "" if spec.family.is_linear else f" on the {spec.family.link.name} scale"
    if design.factors[quantity.factor].pattern.is_known:
        differ = f"Groups were given as differing from it by SD {number(sd)}{scale}"
    elif sd:
        differ = f"Groups differ from it by SD {number(sd)}{scale}"
    else:
        differ = "The groups' SD is estimated at zero, which does not show that they are the same"
    if estimates.sigma and not spec.se:
        differ += (
            f", and rows within a group differ by {'scale' if spec.robust else 'SD'} "
            f"{number(estimates.sigma * design.scale)}"
        )
    sentences = [f"{differ}."]
    if estimates.rho is not None:
        sentences.append(
            f"Residuals one unit of {spec.ar1} apart are correlated by {estimates.rho:.3f}."
        )
    if estimates.sigma_ratios is not None and estimates.sigma:
        sds = estimates.sigma_ratios * estimates.sigma * design.scale
        sentences.append(
            f"By {spec.variance_by}, the rows' SD runs from {number(sds.min())} to "
            f"{number(sds.max())}."
        )
    for own in spec.family.parameters:
        value = number(float(estimates.scalars[own.name]))
        sentences.append(f"The {spec.family.label}'s {own.description} is {value}.")
    if spec.family.has_trials and not any("counts as a success" in note for note in design.notes):
        is_one_trial = len(spec.formula.response) == 1 and not spec.out_of
        sentences.append(
            f"A success is {spec.response_name} = 1 (true)."
            if is_one_trial
            else f"{spec.response_name} counts the successes."
        )
    return sentences


def _borrowing(fitted: Fitted, quantity: Quantity, table: Table) -> str:
    borrowed = table["borrowed"]
    most = int(borrowed.argmax())
    if borrowed.max() - borrowed.min() < 0.01:
        return f"Each group borrowed {borrowed.mean():.0%} of its estimate from the others."
    return (
        f"The typical group borrowed {np.median(borrowed):.0%} of its estimate from the others. "
        f"The range is {borrowed.min():.0%} to {borrowed[most]:.0%} "
        f"({group_name(fitted.design, quantity.factor, most)})."
    )


def _plain_mean(fitted: Fitted, quantity: Quantity) -> list[str]:
    spec = fitted.design.spec
    if fitted.sample is None or spec.se or spec.absorbs or not quantity.is_level:
        return []
    effect, sentences = design_effect(fitted), []
    if effect.value > 1.2:
        sentences.append(
            "Rows of a group are alike, so for an overall figure these data are worth about "
            f"{amount(round(effect.effective_n))} independent ones (design effect "
            f"{number(effect.value)})."
        )
    return sentences + _gap(fitted)


def _gap(fitted: Fitted) -> list[str]:
    """Why the overall value is not the plain mean, where they are far apart."""
    design, spec, sample = fitted.design, fitted.design.spec, fitted.sample
    has_intercept = bool(design.columns) and not design.columns[0].pieces
    if not (sample and spec.family.is_linear and has_intercept) or spec.formula.offsets:
        return []
    if spec.mean is not None:
        return []
    # In the standard basis the first coefficient is the model's mean less the plain one.
    unit = design.scale * design.basis.matrix[0, 0]
    gap = unit * fitted.estimates.beta[0]
    se = unit * np.sqrt(fitted.estimates.beta_covariance[0, 0])
    if abs(gap) <= max(se, 0.02 * unit):
        return []
    plain, places = design.fingerprint[0], decimals(np.array([se]))
    start = f"The plain mean of all rows is {plain:,.{places}f}, but the model's"
    centre = f"{plain + gap:,.{places}f}"
    if spec.robust:
        return [
            f"{start} robust centre is {centre}. A robust fit gives far rows little weight, so it "
            "describes a typical row. It is not a mean, and does not add up to a total."
        ]
    if spec.variance_by or spec.ar1:
        cause = "noisier rows" if spec.variance_by else "rows that lie close in time"
        return [f"{start} mean is {centre}. It weighs groups more equally, and {cause} less."]
    return [
        f"{start} mean is {centre}. The plain mean counts every row, so large groups dominate it, "
        f"and here they are {'lower' if gap > 0 else 'higher'}. The model's mean counts groups "
        "more equally: it describes a typical group."
    ]
