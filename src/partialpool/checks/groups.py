"""Checks on the groups' own values, which need no rows."""

import numpy as np
from scipy import special

from partialpool.base.arrays import Array
from partialpool.base.frozen import frozen
from partialpool.checks.finding import ALPHA, MOST_LISTED, Finding, Offer, Remedy, overflow
from partialpool.design.spec import LOG_SIZE, Spec
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.shapes import directions
from partialpool.results.population import boundary_factors, user_root
from partialpool.results.wording import group_name, number
from partialpool.shape.posterior import Learned
from partialpool.shape.screen import WhyNormal


@frozen
class Deviations:
    """One term's own values, less the population's, for the groups that have one."""

    factor: int
    term: int
    groups: Array
    values: Array
    errors: Array  # variances
    spread: float  # τ²

    @classmethod
    def of(cls, fitted: Fitted, factor: int) -> list["Deviations"]:
        own = fitted.own(factor)
        root = fitted.estimates.roots[factor]
        found = []
        for term, unit in enumerate(np.eye(len(root))):
            is_known = abs(own.projection[:, term] - unit[:, None]).max(axis=0) < 1e-6
            groups = np.flatnonzero(
                is_known & np.isfinite(own.effects[term]) & (own.covariance[term, term] > 0)
            )
            found.append(
                cls(
                    factor,
                    term,
                    groups,
                    own.effects[term, groups],
                    own.covariance[term, term, groups],
                    root[term] @ root[term],
                )
            )
        return found

    @property
    def standardised(self) -> Array:
        return self.values / np.sqrt(self.errors + self.spread)


def marking_advice(spec: Spec) -> str:
    if spec.mean is not None:
        return "If some groups differ in kind, fit them apart from the rest."
    place = "to the formula" if spec.kind == "fit" else "with toward="
    return f"If some groups differ in kind, add a column that marks them {place}."


def has_own_shape(fitted: Fitted, deviations: Deviations) -> bool:
    """Whether the default table has learned that this term's population is not normal."""
    nearness = abs(directions(fitted.design, deviations.factor)[:, deviations.term])
    shape = fitted.shape((deviations.factor, int(nearness.argmax())))
    return isinstance(shape, Learned)


def outlying_groups(
    fitted: Fitted, deviations: Deviations, tests: int, offer: Offer
) -> list[Finding]:
    """An exceptional group inflates τ and hides, so each is judged against the rest."""
    design = fitted.design
    values = deviations.values
    errors = deviations.errors
    count, rest = len(values), np.ones(len(values), bool)
    df = count - 2 - len(design.factors[deviations.factor].constants)
    if df < 3 or fitted.shapes.get((deviations.factor, 0)) is WhyNormal.FEW_ROWS:
        return []
    spread, centre = deviations.spread, 0.0
    if count < 500 and not design.factors[deviations.factor].pattern.is_known:
        rest[abs(deviations.standardised).argmax()] = False
        # Paule and Mandel's τ², aimed a little high since a low one would raise false alarms.
        trials = np.append(0, (spread + errors.mean()) * np.geomspace(1e-6, 4, 150))[:, None]
        weights = rest / (errors + trials)
        centres = weights @ values / weights.sum(axis=1)
        squares = (weights * (values - centres[:, None]) ** 2).sum(axis=1)
        best = min((squares > df - np.sqrt(df) / 2).sum(), len(trials) - 1)
        spread = trials[best, 0] + 1 / weights[best].sum()
        centre = centres[best]
    z = (values - centre) / np.sqrt(errors + spread)
    suspects = np.flatnonzero(abs(z) > 3)
    # Only the share of a group's variance that is τ² is estimated.
    tail = special.stdtr(
        df * (1 + np.minimum(errors[suspects] / max(spread, 1e-300), 3)), -abs(z[suspects])
    )
    flagged, findings = suspects[2 * tail * count * tests < ALPHA], []
    for i in flagged[np.argsort(-abs(z[flagged]))][:MOST_LISTED]:
        factor, group = design.factors[deviations.factor], deviations.groups[i]
        name = group_name(design, deviations.factor, group)
        term = factor.terms[deviations.term]
        if has_own_shape(fitted, deviations):
            harm = "The default table has learned that such groups occur, and allows for them."
        elif factor.pattern.is_known:
            harm = "It may be pulled in too far."
        else:
            harm = (
                "It inflates τ, so the others borrow too little, and it may itself be pulled in "
                "too far."
            )
        message = (
            f"The whole of {name} is {number(abs(z[i]), 2)} SDs from the other "
            f"groups{'' if term == 'Intercept' else f' in its slope on {term}'}. {harm}"
        )
        findings.append(Finding("outlier", factor.label(group), z[i], message, offer()))
    return overflow(findings, len(flagged), "groups are outliers")


def informative_size(fitted: Fitted, deviations: Deviations) -> list[Finding]:
    """The weighted correlation of the groups' deviations with their log size."""
    design, factor = fitted.design, fitted.design.factors[deviations.factor]
    sizes = 1 / deviations.errors if design.spec.se else factor.n[deviations.groups]
    weights = 1 / (deviations.errors + deviations.spread)
    standardised = deviations.standardised
    if not design.spec.family.is_linear:
        # Own values leave out the groups with no events, which are the small ones. Modes do not.
        sizes, kept = factor.n[factor.n > 0], factor.n > 0
        variance = fitted.mode_covariance(deviations.factor)[deviations.term, deviations.term, kept]
        weights = np.maximum(deviations.spread - variance, 1e-300)
        means = fitted.integrator.mean_effects(fitted, deviations.factor, deviations.term)
        standardised = means[kept] / np.sqrt(weights)
    if (
        LOG_SIZE.name in design.part_means
        or len(sizes) < 6
        or sizes.max() < 1.5 * sizes.min()
        or not standardised.any()
    ):
        return []
    logs = np.log(sizes)
    logs = (logs - np.average(logs, weights=weights)) * np.sqrt(weights)
    slope = logs @ standardised / (logs @ logs)
    left, df = standardised - slope * logs, len(logs) - 2
    correlation = slope * np.sqrt(logs @ logs / (standardised @ standardised))
    variance = (
        max(left @ left / df * (logs @ logs), (left * logs) @ (left * logs)) / (logs @ logs) ** 2
    )
    if (
        abs(correlation) < 0.15
        or 2 * special.stdtr(df, -abs(slope) / np.sqrt(variance + 1e-300)) > ALPHA
    ):
        return []
    larger, smaller = ("More precise", "less precise") if design.spec.se else ("Larger", "small")
    message = (
        f"{larger} groups of {factor.name} have {'higher' if slope > 0 else 'lower'} values "
        f"(correlation {correlation:.2f} with log size). So {smaller} groups are pulled toward a "
        f"value that is too {'high' if slope > 0 else 'low'} for them."
    )
    return [Finding("informative_size", None, correlation, message, _size_remedy(fitted))]


def _size_remedy(fitted: Fitted) -> Remedy:
    spec, factor = fitted.design.spec, fitted.design.factors[fitted.design.finest]
    if spec.mean is not None:
        return Remedy(advice="Leave out the known mean, and shrink toward a line in log size.")
    if spec.kind == "fit" and factor.columns[0].pieces:  # toward_size would move only the level
        return Remedy(
            advice="Put each group's log size in a column, and add its interaction with "
            f"{factor.terms[0]} to the formula."
        )
    return Remedy(("toward_size", True))


def boundary(fitted: Fitted) -> list[Finding]:
    remedy = Remedy(advice="In Python, fit.confint() shows how large the SDs could be.")
    return [
        Finding("boundary", None, 0.0, _boundary_message(fitted, f), remedy)
        for f in boundary_factors(fitted)
    ]


def _boundary_message(fitted: Fitted, f: int) -> str:
    factor = fitted.design.factors[f]
    sds = np.linalg.norm(user_root(fitted, f), axis=1)
    # A user's term is a sum of standard ones, so an SD of zero comes out as that sum's rounding.
    summed = abs(fitted.design.effect_map(f)) @ abs(fitted.estimates.roots[f])
    is_zero = sds <= 1e-9 * np.linalg.norm(summed, axis=1)
    if is_zero.any():
        zero = " and ".join(np.array(factor.terms)[is_zero])
        return (
            f"The SD between groups of {factor.name}{'' if len(sds) == 1 else f' in {zero}'} is "
            "estimated at zero. That means that they differ no more than noise alone could "
            "explain. It does not mean that they are the same: the default estimates and "
            "intervals allow for every SD that the data leave plausible."
        )
    relation = (
        f"The terms of {factor.name} are estimated to be perfectly correlated"
        if len(sds) == 2
        else f"One term of {factor.name} is estimated to follow exactly from the others"
    )
    return (
        f"{relation}. That means that the data cannot separate them, not that they are the same. "
        "The default intervals allow for that."
    )
