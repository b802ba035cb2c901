"""A check for studies with several estimates, which the model takes to share one true value."""

from scipy import special

from partialpool.checks.finding import ALPHA, Finding, Remedy
from partialpool.fitting.fitted import Fitted
from partialpool.fitting.linear.classical import Between
from partialpool.results.wording import number


def disagreement(fitted: Fitted) -> list[Finding]:
    """The part of Cochran's Q that lies within the innermost groups."""
    design, likelihood = fitted.design, fitted.integrator.linear_likelihood
    if likelihood is None or not design.spec.se:
        return []
    between = Between.of(likelihood)
    df = likelihood.count - likelihood.fixed_count - between.df
    q = between.within / between.variance
    if df < 1 or special.chdtrc(df, q) > ALPHA:
        return []
    message = (
        f"Estimates in the same group of {design.factors[design.finest].name} differ by more than "
        f"their standard errors allow (Q is {number(q)} on {df:,.0f} df), so the groups' intervals "
        "are too narrow."
    )
    advice = (
        "Add to by= an inner column that tells a group's rows apart, so each has its own value."
    )
    return [Finding("overdispersion", None, q / df, message, Remedy(advice=advice))]
