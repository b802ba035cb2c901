"""On every kind of fit, each member gives finite answers or is refused, as the manual's table says."""

import re

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fit_of, rows
from matplotlib.figure import Figure
from support import EXAMPLES

import partialpool as pp

PAGE = (EXAMPLES.parent / "docs" / "reference" / "support.md").read_text("utf-8")
REFUSED = {
    trait: set(re.findall(r"`([^`]+)`", members))
    for trait, members in re.findall(r"^\| ([^|]+) \| (`.*) \|$", PAGE, re.M)
}
# These have no value where a group's rows say nothing, or where a finding has no statistic.
MAY_BE_MISSING = {"observed", "own", "own_se", "own_without", "corr", "statistic"}
MAY_BE_INFINITE = {"df", "den_df"}


def traits(fit):
    """The rows of the table that apply."""
    design, spec = fit._design, fit._design.spec
    reported = design.factors[design.innermost]
    numbers = [c for c in reported.columns if c.pieces and not c.parts & design.levels.keys()]
    return {
        "No `robust=`": not spec.is_robust,
        "No slope that varies by group": not numbers,
        "An outcome that is not ordinal": not spec.family.has_levels,
        "No predictor": "arm" not in design.levels,
        "Several random terms or factors": not design.is_scalar,
        "Those, unless they pool estimates": not (design.is_scalar or spec.se),
        "No `between=`": not spec.between,
        "`differences` as its call": bool(spec.between),
        "`slopes` as its call": spec.absorbs,
        "`survey_weights=` or `psu=`": spec.is_survey,
        "Crossed factors": not design.relation and bool(fit._fitted.point.products.layout.crossed),
        "No `over=` or `ar1()` term": not spec.over,
        "`over=`, an `ar1()` term or `neighbours=`": bool(design.relation),
        "An outcome that is not Gaussian": not spec.family.is_linear,
        "An estimator other than REML": spec.method != "reml",
        "`variance_by=` or `ar1=`": bool(spec.variance_by or spec.ar1),
        "`robust=`": spec.is_robust,
        "`estimates` with `robust=`": not spec.population.is_normal,
        "One row for each estimate": bool(spec.se),
        "A known `tau`": reported.pattern.is_known,
        "Every parameter known": not fit._estimates.named(design),
        "Summaries in place of rows": not fit._fitted.has_rows,
        "A `Summary` as its data": not (fit._fitted.has_rows or spec.n or spec.between),
    }


def members(fit):
    keys = fit.groups().loc[:, :"n"].iloc[:2, :-1].itertuples(index=False)
    first, second = map(tuple, keys)
    cells = rows()[:9].assign(row=range(9))

    def plot(name):
        return lambda: getattr(fit.plot, name)(ax=Figure().subplots())

    def plan():
        found = fit.plan(groups=25, **{"tau": 1} if fit._design.is_scalar and not fit.tau else {})
        return found.groups(runs=2) if isinstance(found, pp.plan.ModelPlan) else found.groups()

    special = {
        "explain": lambda: fit.explain(first),
        "contrast": lambda: fit.contrast(first, second),
        "exceeds": lambda: fit.exceeds(float(fit.groups()["estimate"].median())),
        "predict": lambda: fit.predict(rows()[:9].assign(se=0.4), "observation"),
        "poststratify": lambda: fit.poststratify(cells, size="w", by="arm"),
        "groups(relative=True)": lambda: fit.groups(relative=True),
        "hypothesis": lambda: fit.hypothesis([*fit.fixed["term"], "any"][0]),
        "marginal_means": lambda: fit.marginal_means("arm"),
        "pairwise": lambda: fit.pairwise("arm"),
        "marginal_slopes": lambda: fit.marginal_slopes("x", "arm"),
        "plan": plan,
        "pp.compare": lambda: pp.compare(fit, fit),
        "_repr_html_": fit._repr_html_,
        'confint("bootstrap")': lambda: fit.confint("bootstrap", runs=20),
        **{f'tests("{df}")': lambda df=df: fit.tests(df) for df in ("kenward-roger", "cr2", "wald", "lr")},
        **{f"plot.{name}": plot(name) for name in dir(fit.plot) if name[0] != "_"},
    }  # fmt: skip

    def plain(name):
        member = getattr(fit, name)
        return member() if callable(member) else member

    # Files are written by the tests of saving and of the report.
    names = [
        name for name in dir(pp.Fit) if name[0] != "_" and name not in ("plot", "report", "save")
    ]
    return {name: lambda name=name: plain(name) for name in names} | special


def require_finite(name, result):
    if isinstance(result, pd.DataFrame):
        table = result.select_dtypes("number").drop(columns=MAY_BE_MISSING, errors="ignore")
        if name == "pp.compare":  # a fit is not tested against itself
            table = table.drop(columns=["df", "p"])
        assert not table.isna().any(axis=None), name
        if name != "confint":  # the data may set no limit
            assert np.isfinite(table.drop(columns=MAY_BE_INFINITE, errors="ignore")).all(
                axis=None
            ), name
    elif isinstance(result, np.ndarray | float):
        assert np.isfinite(result).all(), name
    elif isinstance(result, str):
        assert not re.search(r"\bnan\b", result), name


@pytest.mark.parametrize("kind", KINDS)
def test_just_the_members_in_the_table_are_refused(kind):
    fit, refused = fit_of(kind), {}
    for name, member in members(fit).items():
        try:
            result = member()
        except pp.PartialPoolError as error:
            refused[name] = str(error)
            continue
        require_finite(name, result)
        if name == "verify":
            assert result.max_difference < 0.3
    expected = set().union(*(REFUSED[trait] for trait, holds in traits(fit).items() if holds))
    assert refused.keys() == expected, refused


def test_every_row_of_the_table_is_tried():
    tried = {trait for kind in KINDS for trait, holds in traits(fit_of(kind)).items() if holds}
    assert tried == REFUSED.keys()
