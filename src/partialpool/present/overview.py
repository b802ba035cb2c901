"""What a fit has to say, in plain sentences, for the printout, the notebook and the report."""

from dataclasses import dataclass

import numpy as np

from partialpool.base.errors import counted
from partialpool.checks.finding import Finding
from partialpool.checks.run import run_checks
from partialpool.data.table import Table
from partialpool.design.queries import Quantity
from partialpool.models.fitted import Fitted
from partialpool.results import population
from partialpool.results.design_effect import design_effect
from partialpool.results.groups import group_table, spread_of
from partialpool.results.wording import amount, decimals, group_name, number, quantity_name


@dataclass(frozen=True)
class Overview:
    fitted: Fitted
    quantity: Quantity
    title: str
    sentences: list[str]
    groups: Table
    level: float
    given: str | None
    details: dict[str, Table]  # by heading
    findings: list[Finding]
    notes: list[str]


def overview(
    fitted: Fitted,
    quantity: Quantity,
    level: float = 0.95,
    given: str | None = None,
    can_read_rows: bool = False,
) -> Overview:
    design, spec = fitted.design, fitted.design.spec
    table = group_table(fitted, quantity, level, given)
    name = quantity_name(design, quantity)
    factor = design.factors[quantity.factor]
    title = f"Pooled {name} in {counted(factor.size, 'group')}" + (
        "" if spec.numbered else f" of {factor.name}"
    )
    title += "" if spec.se else f", from {counted(design.n_obs, 'row')}"
    sentences = [
        *_spread(fitted, quantity, table),
        _borrowing(fitted, quantity, table),
        *_plain_mean(fitted, quantity, table),
    ]
    details = {}
    if len(design.kept) > 1 or spec.kind == "fit":
        details["Population effects" + ("" if spec.is_gaussian else f" ({spec.link} scale)")] = (
            population.fixed_table(fitted, level=level)
        )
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


def _spread(fitted: Fitted, quantity: Quantity, table: Table) -> list[str]:
    design = fitted.design
    spec = fitted.design.spec
    estimates = fitted.estimates
    places, centres = decimals(table["se"]), table["population"]
    low, high = (f"{value:,.{places}f}" for value in (centres.min(), centres.max()))
    target = (
        f"the overall value, {low}"
        if low == high
        else f"what is expected of each, which runs from {low} to {high}"
    )
    sd = spread_of(fitted, quantity).mean()
    scale = "" if spec.is_gaussian else f" on the {spec.link} scale"
    differ = (
        f"They differ from it by SD {number(sd)}{scale}"
        if sd
        else "Their SD is estimated at zero, which does not show that they are the same"
    )
    if estimates.sigma and not spec.se:
        differ += (
            f", and rows within a group by {'scale' if spec.robust else 'SD'} "
            f"{number(estimates.sigma * design.scale)}"
        )
    sentences = [f"Groups are pulled toward {target}. {differ}."]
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
    if estimates.dispersion is not None:
        sentences.append(f"The negative binomial's θ is {number(estimates.dispersion)}.")
    if spec.family == "binomial" and not any(
        "counts as a success" in note for note in design.notes
    ):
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


def _plain_mean(fitted: Fitted, quantity: Quantity, table: Table) -> list[str]:
    design, spec = fitted.design, fitted.design.spec
    if fitted.sample is None or spec.se or spec.absorbs or not quantity.is_level:
        return []
    effect, sentences = design_effect(fitted), []
    if effect.value > 1.2:
        sentences.append(
            "Rows of a group are alike, so for an overall figure these data are worth about "
            f"{amount(round(effect.effective_n))} independent ones (design effect "
            f"{number(effect.value)})."
        )
    if (
        spec.is_gaussian
        and design.columns
        and not design.columns[0].pieces
        and spec.mean is None
        and not spec.formula.offsets
    ):
        # In the standard basis the first coefficient is the model's mean less the plain one.
        gap = design.scale * fitted.estimates.beta[0]
        se = design.scale * np.sqrt(fitted.estimates.beta_covariance[0, 0])
        unit = design.basis.matrix[0, 0]
        if abs(gap) > se and abs(gap) > 0.02 * design.scale:
            plain = design.fingerprint[0]
            places = decimals(np.array([4 * se * unit]))
            sentences.append(
                f"The plain mean of all rows is {plain:,.{places}f}, but the model's mean is "
                f"{plain + gap * unit:,.{places}f}. The plain mean counts every row, so large "
                f"groups dominate it, and here they are {'lower' if gap > 0 else 'higher'}. The "
                "model's mean counts groups more equally: it describes a typical group."
            )
    return sentences
