"""What a fit has to say, in plain sentences, for the printout, the notebook and the report."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted
from partialpool.base.frozen import frozen
from partialpool.checks.finding import Finding
from partialpool.data.table import Table
from partialpool.design.design import Design
from partialpool.fitting.fitted import Fitted
from partialpool.posterior.given import Given
from partialpool.present import comparisons, related_text
from partialpool.present.text_tables import keys_of, labels_of
from partialpool.results import population
from partialpool.results.groups import expected, group_table, spread_of
from partialpool.results.outcomes import own_sentences, own_tables
from partialpool.results.overall import Overall, overall_value
from partialpool.results.quantity import Quantity
from partialpool.results.relatives import typical_values
from partialpool.results.shape import when_it_mattered
from partialpool.results.standing import Standing, standing_against, standing_of
from partialpool.results.wording import (
    amount,
    decimals,
    group_name,
    joined,
    link_name,
    number,
    size_unit,
)

_MOST_NAMED = 4  # groups on each side, in the main finding


@frozen
class Overview:
    fitted: Fitted
    quantity: Quantity
    groups: Table
    level: float
    given: Given
    overall: Overall | None
    standing: Standing
    title: str
    headline: list[str]  # the main finding, which comes before the table
    standouts: list[str]  # the rest of it: who stands out, which the report draws
    sentences: list[str]  # how to read the table, for a reader who has no statistics
    statistics: list[str]  # the model's own figures, for a reader who has
    details: dict[str, Table]  # by heading
    findings: list[Finding]
    notes: list[str]


def overview(
    fitted: Fitted,
    quantity: Quantity,
    level: float = 0.95,
    given: Given = None,
    can_read_rows: bool = False,
    findings: list[Finding] | None = None,
) -> Overview:
    """`findings` are the fit's own, where another overview has run the checks already."""
    from partialpool.checks.run import run_checks  # and so SciPy, which printing does not need

    table = group_table(fitted, quantity, level, given)
    overall = overall_value(fitted, quantity, level)
    standing = standing_of(table, overall)
    if quantity.neutral is None:
        headline = [_overall(quantity, overall, level) if overall else _expectations(table)]
        reference = "it" if overall else "expectation"
    else:
        headline = comparisons.headline(fitted, quantity, table, level, given)
        reference = "the typical group" if overall else "expectation"
    standouts = _who_stands_out(table, standing, reference)
    if fitted.design.relation:  # `population` then holds what a group's relatives say of it
        typical = typical_values(fitted, quantity)
        standing = standing_against(table, typical)
        standouts = _standouts_of_late(fitted, table, typical, reference)
        if quantity.neutral is None and (fitted.design.spec.over or not overall):
            headline = [related_text.level_of_late(fitted, table, typical)]
    unchecked = fitted.unchecked
    if can_read_rows:
        unchecked = [f"{note} check() reads them again." for note in unchecked]
    return Overview(
        fitted=fitted,
        quantity=quantity,
        groups=table,
        level=level,
        given=given,
        overall=overall,
        standing=standing,
        title=_title(fitted, quantity),
        headline=headline,
        standouts=standouts + _shared_doubt(fitted.design, quantity, table, overall),
        sentences=[
            *quantity.meaning.sentences,
            *_success(fitted),
            *_survey(fitted, quantity),
            *when_it_mattered(fitted, quantity, given),
            *_parents(fitted, quantity, table, overall),
            _borrowing(fitted, quantity, table),
            *related_text.whom_they_borrowed_from(fitted, table, given),
            *related_text.who_stands_apart(fitted, table, given),
            *_plain_mean(fitted, quantity),
        ],
        statistics=[
            *_spread(fitted, quantity),
            *related_text.statistics(fitted),
            *_heterogeneity(fitted),
        ],
        details=_details(fitted, level),
        findings=run_checks(fitted) if findings is None else findings,
        notes=fitted.notes + unchecked,
    )


def _standouts_of_late(fitted: Fitted, table: Table, typical: Array, reference: str) -> list[str]:
    """Over time, in the last period, which the headline names."""
    rows = related_text.latest(fitted)
    period = list(keys_of(table))[-1] if fitted.design.spec.over else None
    shown = Table({name: v[rows] for name, v in table.columns.items() if name != period})
    return _who_stands_out(shown, standing_against(shown, typical[rows]), reference)


def _title(fitted: Fitted, quantity: Quantity) -> str:
    design, spec = fitted.design, fitted.design.spec
    name = quantity.meaning.label + ("," if quantity.meaning.conditions else "")
    factor = design.factors[quantity.factor]
    title = f"Pooled {name} in {counted(population.group_counts(design)[factor.name], 'group')}"
    title += "" if spec.numbered else f" of {factor.name}{related_text.span(fitted)}"
    return title + (
        "" if spec.se and not spec.between else f", from {counted(design.n_obs, 'row')}"
    )


def _details(fitted: Fitted, level: float) -> dict[str, Table]:
    design, spec = fitted.design, fitted.design.spec
    details = {}
    if len(design.kept) > 1 or spec.kind == "fit":
        scale = "" if spec.family.is_linear else f" ({link_name(fitted.design)} scale)"
        details[f"Population effects{scale}"] = population.fixed_table(fitted, level=level)
    if details or design.zero_columns:
        details |= own_tables(fitted, level)
    if not design.is_scalar:
        details["SDs between groups"] = population.variance_table(fitted)
        details["Correlations"] = population.correlation_table(fitted)
    return {heading: table for heading, table in details.items() if len(table)}


def _overall(quantity: Quantity, overall: Overall, level: float) -> str:
    if overall.is_known:
        return f"The overall value was given as {overall.estimate:g}."
    places = decimals(np.array([overall.upper - overall.lower]) / 4)
    if quantity.units.to_natural:  # so that a small limit is not shown as 0
        places = max(places, min(decimals(np.array([overall.lower])), places + 3))
    value, lower, upper = (
        f"{v:,.{places}f}" for v in (overall.estimate, overall.lower, overall.upper)
    )
    whose = ", for a typical group," if quantity.units.to_natural else ""
    return f"The overall value{whose} is {value} ({100 * level:g}% interval {lower} to {upper})."


def _expectations(table: Table) -> str:
    places, centres = decimals(table["se"]), table["population"]
    return (
        "Groups are pulled toward what is expected of each, which runs from "
        f"{centres.min():,.{places}f} to {centres.max():,.{places}f}."
    )


def _who_stands_out(table: Table, standing: Standing, reference: str) -> list[str]:
    sentences = []
    for side, groups in (("above", standing.above), ("below", standing.below)):
        if len(groups):
            names = joined(labels_of(table.take(groups[:_MOST_NAMED])))
            if names[:1].isdigit():  # or else it would read as a value
                names = f"{':'.join(keys_of(table))} {names}"
            lead = ", most of all" if len(groups) > _MOST_NAMED else ":"
            verb = "is" if len(groups) == 1 else "are"
            count = counted(len(groups), "group")
            sentences.append(f"{count} {verb} clearly {side} {reference}{lead} {names}.")
    if not sentences:
        return [f"No group is clearly above or below {reference}."]
    if rest := len(table) - len(standing.above) - len(standing.below):
        others = "one" if rest == 1 else f"{rest:,}"
        sentences.append(f"The other {others} could be on either side.")
    return sentences


def _shared_doubt(
    design: Design, quantity: Quantity, table: Table, overall: Overall | None
) -> list[str]:
    """In a crossed model, groups that plainly differ can all have intervals that overlap."""
    width = np.median(table["upper"] - table["lower"])
    kin = sum(quantity.factor in pair for pair in design.nested)
    is_crossed = len(design.factors) > 1 + kin
    if not (overall and is_crossed) or overall.upper - overall.lower < 0.7 * width:
        return []
    if np.median(table["borrowed"]) > 0.3:  # then the groups do not plainly differ
        return []
    return [
        "Much of each interval's width is doubt about the overall value, which all the groups "
        "share, so their ranks tell them apart better."
    ]


def _success(fitted: Fitted) -> list[str]:
    """What a proportion of single trials counts, unless a note says so."""
    spec = fitted.design.spec
    is_one_trial = spec.family.has_trials and len(spec.formula.response) == 1 and not spec.out_of
    is_one_trial &= not spec.exposure  # as in a difference of rates
    if not is_one_trial or any("counts as a success" in note for note in fitted.design.notes):
        return []
    return [f"What is counted is the rows in which {spec.response_name} is 1 (true)."]


def _survey(fitted: Fitted, quantity: Quantity) -> list[str]:
    spec, factor = fitted.design.spec, fitted.design.factors[quantity.factor]
    if factor.effective_n is None:
        return []
    how = [f"weighted by {spec.survey_weights}"] if spec.survey_weights else []
    how += [f"sampled in clusters of {':'.join(spec.psu)}"] if spec.psu else []
    size, worth = (amount(round(sizes.sum())) for sizes in (factor.n, factor.effective_n))
    return [
        f"The rows are {joined(how)}. Within their groups, the {size} {size_unit(fitted.design)} "
        f"are worth about {worth} of a simple random sample."
    ]


def _parents(
    fitted: Fitted, quantity: Quantity, table: Table, overall: Overall | None
) -> list[str]:
    """A nested group is set against the overall value, but it is pulled toward its parent."""
    return [_expectations(table)] if overall and fitted.design.ancestors(quantity.factor) else []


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
    pooled = quantity.as_pooled
    sd = spread_of(fitted, expected(fitted, pooled)[0]).mean()
    scale = "" if spec.family.is_linear else f" on the {link_name(fitted.design)} scale"
    if design.factors[quantity.factor].pattern.is_known:
        differ = f"Groups were given as differing by SD {number(sd)}{scale}"
    elif sd:
        differ = f"Groups differ by SD {number(sd)}{scale}"
    else:
        differ = "The groups' SD is estimated at zero, which does not show that they are the same"
    if estimates.sigma and not spec.se and design.repeated is None:
        differ += (
            f", and rows within a group differ by {'scale' if spec.robust else 'SD'} "
            f"{number(estimates.sigma * design.scale)}"
        )
    sentences = [f"{differ}."]
    if pooled is not quantity:
        sentences.insert(0, "What follows is for differences scaled to a group of typical noise.")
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
    return sentences + own_sentences(fitted)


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
    """Why the overall value is not the plain mean, where they are far apart."""
    design, spec, sample = fitted.design, fitted.design.spec, fitted.sample
    if spec.se or spec.absorbs or spec.is_survey or not quantity.is_level:
        return []
    has_intercept = bool(design.columns) and not design.columns[0].pieces
    if not (sample and spec.family.is_linear and has_intercept) or spec.formula.offsets:
        return []
    if spec.mean is not None or design.relation:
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
