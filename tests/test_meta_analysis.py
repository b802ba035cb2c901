"""Effect sizes, several estimates for a study, and the forest plot, against metafor's values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from support import EXAMPLES, close

import partialpool as pp

COUNTS = {"events1": [4, 0], "n1": [123, 40], "events2": [11, 5], "n2": [139, 38]}
MEANS = {
    "mean1": [27, 6],
    "sd1": [7, 1],
    "n1": [31, 3],
    "mean2": [29, 4],
    "sd2": [4, 2],
    "n2": [32, 4],
}


def sizes(columns, measure, frame=dict, **changes):
    return pp.effect_sizes(frame(columns | changes), measure, **{name: name for name in columns})


@pytest.mark.parametrize(
    "columns, measure, want",
    [
        (COUNTS, "log_odds_ratio", [-0.93869414, -2.5876518, 0.59759932, 1.4954465]),
        (COUNTS, "log_risk_ratio", [-0.88931133, -2.4479057, 0.57060035, 1.460064]),
        (COUNTS, "risk_difference", [-0.046616365, -0.12883052, 0.027929709, 0.058308679]),
        (MEANS, "mean_difference", [-2, 2, 1.4424442, 1.1547005]),
        (MEANS, "hedges_g", [-0.34794002, 1.0048869, 0.25390722, 0.80960591]),
        ({"r": [0.5, -0.5], "n": [7, 103]}, "fisher_z", [np.log(3) / 2, -np.log(3) / 2, 0.5, 0.1]),
    ],
)
@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_effect_sizes_are_escalcs(columns, measure, want, frame):
    table = sizes(columns, measure, frame)
    close([*table["estimate"], *table["se"]], want)
    assert list(table.columns) == [*columns, "estimate", "se"]


def test_a_files_labels_and_gaps_come_back(tmp_path):
    (tmp_path / "studies.csv").write_text("id,r,n\n1.1,0.3,20\n1.10,,30\n")
    table = pp.effect_sizes(tmp_path / "studies.csv", "fisher_z", r="r", n="n")
    assert table["id"].tolist() == ["1.1", "1.10"]
    assert table["se"].isna().tolist() == [False, True]


REFUSALS = {
    "'events1' is 41 in row 2": lambda: sizes(COUNTS, "log_odds_ratio", events1=[4, 41]),
    "an SD cannot be negative": lambda: sizes(MEANS, "hedges_g", sd2=[1, -1]),
    "between -1 and 1": lambda: sizes({"r": [1.0], "n": [9]}, "fisher_z"),
    "takes a column for each of 'r', 'n'": lambda: sizes(COUNTS, "fisher_z"),
    "already has 'se'": lambda: sizes(COUNTS, "log_odds_ratio", se=[1, 2]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refused(cause):
    with pytest.raises(pp.PartialPoolError, match=cause):
        REFUSALS[cause]()


def trials():
    return pd.read_csv(EXAMPLES / "bcg.csv").assign(study=np.arange(13) // 3)


def test_a_study_may_have_several_rows():
    """rma.mv(random = ~ 1 | study), and then ~ 1 | study/trial."""
    fit = pp.estimates(trials(), "yi", se="sei", by="study")
    close([fit.tau, fit.fixed["estimate"][0]], [0.48840494, -0.5290872], 1e-4)
    assert "overdispersion" in fit.check()["check"].tolist()
    nested = pp.estimates(trials(), "yi", se="sei", by=["study", "trial"])
    for found in (fit.heterogeneity, nested.heterogeneity):
        close([found.q, found.df], [152.23301, 12], 1e-5)
    plain = pp.estimates(trials(), "yi", se="sei")  # the outer SD is 0, so this is the same model
    close(nested.heterogeneity.i2, plain.heterogeneity.i2, 1e-3)


def test_the_forest_prints_metafors_weights_and_relabels_its_axis():
    fit = pp.estimates(trials(), "yi", se="sei", by="trial")
    ax = fit.plot.forest("exp", ax=Figure().subplots())
    texts = [text.get_text() for text in ax.texts]
    assert texts[:4] == ["5.1%", "0.41 (0.13 to 1.26)", "6.4%", "0.20 (0.09 to 0.49)"]
    close(np.exp(ax.get_xticks()), [float(label.get_text()) for label in ax.get_xticklabels()])
