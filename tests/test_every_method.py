"""Every method on every kind of fit gives finite answers, or refuses for a reason that is expected."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fit_of
from matplotlib.figure import Figure

import partialpool as pp

REASONS = (
    "needs the rows", "one grouping factor", "is for ", "needs a slope", "given as known", "CR2 needs",
    "no fixed category", "has none", "two or more rows", "every parameter is known", "robust=",
    "estimated at zero",
)  # fmt: skip
MAY_BE_MISSING = {"own", "own_se", "own_without", "df", "den_df", "statistic", "p", "upper", "corr"}
PROPERTIES = (
    "aic bic tau vcov fitted residuals robust_weights fixed variances correlations heterogeneity"
)
METHODS = "design_effect r_squared effects draws ranks verify check leverage influence cross_validate anova confint simulate __str__ _repr_html_"
PLOTS = "shrinkage groups lines funnel tau ranks residuals"


def calls(fit):
    keys = fit.groups().loc[:, :"n"].iloc[:2, :-1].itertuples(index=False)
    first, second = map(tuple, keys)
    yield from (lambda name=name: getattr(fit, name) for name in PROPERTIES.split())
    yield from (getattr(fit, name) for name in METHODS.split())
    yield from (
        lambda name=name: getattr(fit.plot, name)(ax=Figure().subplots()) for name in PLOTS.split()
    )
    yield from (lambda df=df: fit.tests(df) for df in ("kenward-roger", "cr2", "wald", "lr"))
    yield lambda: fit.explain(first)
    yield lambda: fit.contrast(first, second)
    yield lambda: fit.exceeds(0.5)
    yield lambda: fit.confint("bootstrap", runs=20)
    yield lambda: fit.pairwise("arm")
    yield lambda: pp.compare(fit, fit)
    yield lambda: (plan := fit.plan(groups=25)).groups(
        **{"runs": 2} if isinstance(plan, pp.plan.ModelPlan) else {}
    )


@pytest.mark.parametrize("kind", KINDS)
def test_each_works_or_refuses(kind):
    worked = 0
    for call in calls(fit_of(kind)):
        try:
            result = call()
        except pp.PartialPoolError as error:
            assert any(reason in str(error) for reason in REASONS), error
            continue
        worked += 1
        if isinstance(result, pd.DataFrame):
            result = (
                result.select_dtypes("number")
                .drop(columns=MAY_BE_MISSING, errors="ignore")
                .to_numpy(float)
            )
        if isinstance(result, np.ndarray | float):
            assert np.isfinite(result).all()
    assert worked >= 25
