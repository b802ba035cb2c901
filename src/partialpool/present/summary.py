"""A fit as a paper reports it, in the order of lme4's and metafor's summaries."""

import numpy as np

from partialpool.base.arrays import Array
from partialpool.base.errors import PartialPoolError, counted
from partialpool.base.terminal import printable
from partialpool.fitting.fitted import Fitted
from partialpool.present.text import aligned, paragraph
from partialpool.present.text_tables import TextTable
from partialpool.results import population
from partialpool.results.outcomes import own_sentences, own_tables
from partialpool.results.wording import decimals, link_name, number

_METHODS = {
    "reml": "REML",
    "ml": "maximum likelihood",
    "moments": "the method of moments",
    "paule-mandel": "Paule and Mandel's method",
    "james-stein": "James and Stein's method",
}
_MOST_STRATA = 20


class Text(str):
    """Shows its lines at a prompt, where a plain string would show its escapes."""

    def __repr__(self) -> str:
        return str(self)


def summary_text(fitted: Fitted) -> Text:
    notes = [paragraph(note, "Note: ", "  ") for note in fitted.notes]
    sections = _heading, _criteria, _random_effects, _heterogeneity, _fixed_effects, _of_the_family
    blocks = [*(section(fitted) for section in sections), notes]
    return Text("\n\n".join("\n".join(lines) for lines in blocks if lines))


def _heading(fitted: Fitted) -> list[str]:
    spec, points = fitted.design.spec, fitted.method.points
    if arms := fitted.design.arms:
        pooled = f"conditional {arms.pooled_as}s" if arms.is_count else "differences of means"
        model = f"Pooled {pooled} ({arms.labels[1]} against {arms.labels[0]})"
        model += "" if arms.stretches is None else ", scaled to typical noise"
    elif spec.se:
        model = "Meta-regression" if len(fitted.design.columns) > 1 else "Meta-analysis"
    elif spec.family.is_linear:
        model = "Linear mixed model"
    else:
        model = (
            f"Generalised linear mixed model ({spec.family.label}, {spec.family.link.name} link)"
        )
    method = _METHODS[spec.method] + (", with Student-t tails" if spec.is_robust else "")
    if points:
        method += " (Laplace)" if points == 1 else f" ({points}-point quadrature)"
    elif not spec.family.is_linear:
        method += " (expectation propagation)"
    if spec.is_survey:
        method += " on the weighted rows, with design-based standard errors"
    return [printable(f"{model}, fitted by {method}"), printable(spec.call())]


def _criteria(fitted: Fitted) -> list[str]:
    design, estimates = fitted.design, fitted.estimates
    name = "log-likelihood" if design.spec.method == "ml" else "restricted log-likelihood"
    values = estimates.loglik, -2 * estimates.loglik, estimates.aic, estimates.bic(design.n_obs)
    row = [*(f"{value:,.2f}" for value in values), f"{estimates.parameter_count:,}"]
    return aligned(TextTable([name, "-2 log L", "AIC", "BIC", "parameters"], [row], [False] * 5))


def _random_effects(fitted: Fitted) -> list[str]:
    design, estimates = fitted.design, fitted.estimates
    correlations: dict[tuple[str, str], list[str]] = {}
    for pair in population.correlation_table(fitted).rows():
        if not np.isnan(pair["corr"]):
            shown = f"{pair['corr']:.2f} with {pair['term']}"
            correlations.setdefault((pair["factor"], pair["term2"]), []).append(shown)
    sds = [tuple(row.values()) for row in population.variance_table(fitted).rows()]
    rows = [
        [
            factor,
            term,
            number(sd**2, 4),
            number(sd, 4),
            ", ".join(correlations.get((factor, term), [])),
        ]
        for factor, term, sd in (*sds, *_residual_sds(fitted))
    ]
    headings = ["groups", "term", "variance", "SD", "correlations" if correlations else ""]
    lines = [
        "Random effects",
        *aligned(TextTable(headings, rows, [True, True, False, False, True])),
    ]
    if design.spec.is_robust:
        lines.append("Under robust=True, a Student-t's scale stands in the place of its SD.")
    for name, value in population.of_relation(fitted).items():
        lines.append(f"{name.replace('_', ' ').capitalize()}: {value:.4f}")
    if estimates.rho is not None:
        lines.append(f"AR(1) correlation at one unit of {design.spec.ar1}: {estimates.rho:.3f}")
    lines += own_sentences(fitted, 4)
    groups = "; ".join(f"{name}, {n:,}" for name, n in population.group_counts(design).items())
    is_of_estimates = design.spec.se and not design.arms
    count = counted(design.n_obs, "estimate" if is_of_estimates else "row")
    lines.append(count if design.spec.numbered else f"{count}. Groups: {groups}")
    return [printable(line) for line in lines]


def _residual_sds(fitted: Fitted) -> list[tuple[str, str, float]]:
    design, estimates = fitted.design, fitted.estimates
    if not estimates.sigma or design.spec.se or design.repeated is not None:
        return []
    sigma = estimates.sigma * design.scale
    if design.strata is None or estimates.sigma_ratios is None:
        return [("Residual", "", sigma)]
    sds, labels = sigma * estimates.sigma_ratios, design.strata.texts
    if len(sds) > _MOST_STRATA:
        sds, labels = np.quantile(sds, [0, 0.5, 1]), ["the lowest", "the median", "the highest"]
    return [
        ("Residual", f"{design.spec.variance_by} = {label}", sd)
        for label, sd in zip(labels, sds, strict=True)
    ]


def _heterogeneity(fitted: Fitted) -> list[str]:
    design = fitted.design
    if not design.spec.se:
        return []
    try:
        found = population.heterogeneity(fitted)
    except PartialPoolError:  # it has no df
        return []
    lines = [
        "Residual heterogeneity" if len(design.columns) > 1 else "Heterogeneity",
        f"Q = {found.q:,.2f} on {found.df:,} df, p {_p(found.p, '= ')}; I² = {found.i2:.2%}",
    ]
    ends = f"{number(found.tau_lower, 4)} to {number(found.tau_upper, 4)}"
    return [*lines, f"95% interval for the SD: {ends}"] if design.is_scalar else lines


def _fixed_effects(fitted: Fitted) -> list[str]:
    table, spec = population.fixed_table(fitted), fitted.design.spec
    if not len(table):
        return []
    places = [decimals(np.array([se])) + 1 for se in table["se"]]

    def in_units(values: Array) -> list[str]:
        return [f"{value:,.{n}f}" for value, n in zip(values, places, strict=True)]

    columns = {"term": list(table["term"])}
    columns |= {name: in_units(table[name]) for name in ("estimate", "se")}
    has_df = np.isfinite(table["df"]).any()
    if has_df:
        columns["df"] = [f"{df:,.1f}" for df in table["df"]]
    columns["t" if has_df else "z"] = [f"{t:,.3f}" for t in table["estimate"] / table["se"]]
    columns["p"] = [_p(p) for p in table["p"]]
    limits = zip(in_units(table["lower"]), in_units(table["upper"]), strict=True)
    columns["95% interval"] = [f"{lower} to {upper}" for lower, upper in limits]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    heading = "Fixed effects" + (
        "" if spec.family.is_linear else f" ({link_name(fitted.design)} scale)"
    )
    heading += ", with Satterthwaite's df" if has_df else ""
    return [heading, *aligned(TextTable(list(columns), rows, [name == "term" for name in columns]))]


def _of_the_family(fitted: Fitted) -> list[str]:
    """The thresholds, or the extra zeros' coefficients."""
    lines = []
    for heading, table in own_tables(fitted).items():
        key = next(iter(table.columns))
        rows = []
        for name, estimate, se in zip(table[key], table["estimate"], table["se"], strict=True):
            places = decimals(np.array([se])) + 1
            rows.append(
                [name, f"{estimate:,.{places}f}", f"{se:,.{places}f}", f"{estimate / se:,.3f}"]
            )
        shown = TextTable([key, "estimate", "se", "z"], rows, [True, False, False, False])
        lines += [heading, *aligned(shown)]
    return lines


def _p(p: float, equals: str = "") -> str:
    return "< 0.0001" if p < 1e-4 else f"{equals}{p:.4f}"
