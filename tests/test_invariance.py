"""What must not change an answer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from kinds import fit_of, rows, schools
from support import close, same_tables

import partialpool as pp

NUMBERS = ["own", "borrowed", "estimate", "se", "lower", "upper"]
CALLS = {
    "means": lambda d: pp.means(d, "y", by="school", adjust="~ x").groups(),
    "slopes": lambda d: pp.slopes(d, "y", x="x", by="school").groups(),
    "lines": lambda d: pp.fit("y ~ x + (x | school)", d).groups(at="mean"),
    "crossed": lambda d: pp.fit("y ~ x + (1 | school) + (1 | rater)", d).groups(at="mean"),
    "robust": lambda d: pp.means(d, "y", by="school", robust=True).groups(),
    "moderated": lambda d: pp.means(d, "y", by="school", variance_by="school").groups(),
    "proportions": lambda d: pp.proportions(d, "k", "trials", by="school", adjust="~ x").groups(),
    "count lines": lambda d: pp.fit("events ~ x + (x | school)", d, "poisson").groups(at="mean"),
}


@pytest.mark.parametrize("call", CALLS)
def test_row_order_and_labels(call):
    renamed = (
        rows()
        .sample(frac=1, random_state=0)
        .assign(school=lambda d: 100 - d["school"].str[1:].astype(int))
    )
    close(CALLS[call](renamed)[NUMBERS][::-1], CALLS[call](rows())[NUMBERS], 0, 2e-4)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("origin, unit", [(2010, 1), (1.7e9, 1e5)])
def test_years_and_timestamps_as_x_and_a_billion_added_to_y(call, origin, unit):
    got = CALLS[call](
        rows().assign(x=lambda d: origin + unit * d["x"], y=lambda d: 1e9 + 7 * d["y"])
    )
    want = CALLS[call](rows())
    shift, scale = {"slopes": (0, 7 / unit), "proportions": (0, 1), "count lines": (0, 1)}.get(
        call, (1e9, 7)
    )
    close((got[["estimate", "lower"]] - shift) / scale, want[["estimate", "lower"]], 0, 2e-4)
    close(got["borrowed"], want["borrowed"], 0, 2e-4)


@pytest.mark.parametrize("ratio", [5e3, 1e6])
def test_noise_far_smaller_than_tau(ratio):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 5)
    y = rng.normal(0, ratio, 12)[g] + rng.normal(size=60)
    fit, grid = pp.means({"y": y, "g": g}, "y", by="g"), y.reshape(12, 5)
    within = grid.var(axis=1, ddof=1).mean()
    close([fit.sigma**2, fit.tau**2], [within, grid.mean(axis=1).var(ddof=1) - within / 5], 1e-4)
    close(fit.fixed["df"], [11], 1e-3)
    close(fit.groups()["upper"] - grid.mean(axis=1), [2.0106 * np.sqrt(within / 5)] * 12, 0.01)


@pytest.mark.parametrize(
    "random", ["(1 | school) + (1 | rater)", "(1 | district/school)", "(x | school)"]
)
def test_large_effects_in_other_structures(random):
    rng, frame = np.random.default_rng(0), rows().copy()
    school, noise = frame["school"].factorize()[0], rng.normal(size=len(frame))
    other = rng.normal(size=18)[frame["rater"] if "rater" in random else frame["district"]]
    effects = (
        rng.normal(size=18)[school] * (frame["x"] + 1)
        if "x" in random
        else rng.normal(size=18)[school] + other
    )
    fit = pp.fit(f"y ~ x + {random}", frame.assign(y=4000 * effects + noise))
    close(fit.sigma, noise.std(), 0.08)
    assert np.isfinite(fit.groups()[["lower", "upper"]]).all(axis=None)


def test_weights_may_have_any_scale_and_zero_counts_for_nothing():
    frame = rows().assign(w=10 ** np.random.default_rng(0).uniform(-3.5, 3.5, len(rows())))
    padded = pd.concat(
        [frame.assign(w=frame["w"] * 1e6), frame[:9].assign(w=0, y=1e6, school="gone")]
    )
    fit = pp.means(padded, "y", by="school", weights="w")
    same_tables(fit.groups(), pp.means(frame, "y", by="school", weights="w").groups(), 1e-5)
    assert fit.notes == ["Dropped 9 rows where w is 0."]


def test_summaries_give_what_their_rows_give():
    got = pp.means(schools(), "y", by="school", n="n", sd="sd", toward="~ u")
    want = pp.means(rows(), "y", by="school", toward="~ u")
    same_tables(got.groups(), want.groups(), 1e-5)
    close(got.loglik, want.loglik)


def test_trials_one_by_one_give_what_their_counts_give():
    each = rows().loc[rows().index.repeat(rows()["trials"])]
    each = each.assign(hit=each.groupby(level=0).cumcount() < each["k"])
    want = pp.proportions(rows(), "k", "trials", by="school", adjust="~ arm").groups()
    for data in (each, each.assign(hit=each["hit"].map({True: "won", False: "lost"}))):
        same_tables(pp.proportions(data, "hit", by="school", adjust="~ arm").groups(), want, 1e-4)
    share = rows().assign(share=rows()["k"] / rows()["trials"])
    fits = (
        pp.fit("share ~ x + (1 | school)", share, "binomial", weights="trials"),
        pp.fit("cbind(k, trials - k) ~ x + (1 | school)", share, "binomial"),
    )
    close(fits[0].loglik, fits[1].loglik)


def test_an_offset_is_taken_from_the_response():
    got = pp.fit("y ~ x + offset(2 * w) + (1 | school)", rows())
    want = pp.fit("I(y - 2 * w) ~ x + (1 | school)", rows())
    same_tables(got.fixed, want.fixed)
    close(got.predict(rows())["estimate"], want.predict(rows())["estimate"] + 2 * rows()["w"])


def test_every_kind_of_table_gives_the_same_fit():
    frame = rows().assign(
        y=rows()["y"].mask(rows().index == 3), arm=rows()["arm"].mask(rows().index == 5)
    )
    want, arrow = pp.fit("y ~ x + arm + (1 | school)", frame), pa.Table.from_pandas(frame)
    tables = (
        arrow,
        pl.from_arrow(arrow),
        pl.from_arrow(arrow).fill_null(np.nan),
        frame.convert_dtypes(),
        frame.to_dict("list"),
    )
    for data in tables:
        fit = pp.fit("y ~ x + arm + (1 | school)", data)
        assert fit.notes == [
            "Dropped 2 rows of 191 with missing values (y: 1, arm: 1).".replace(
                "191", str(len(frame))
            )
        ]
        assert isinstance(
            fit.groups(), pl.DataFrame if isinstance(data, pl.DataFrame) else pd.DataFrame
        )
        same_tables(fit.groups(), want.groups())


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize(
    "dtype", [pl.Int16, pl.String, pl.Categorical, pl.Enum(list("543210")), pl.Date, pl.Float32]
)
def test_keys_keep_their_type_so_that_a_join_works(dtype, copies):
    key = (
        pl.col("rater").cast(pl.String if dtype in (pl.Categorical, pl.Enum) else dtype).cast(dtype)
    )
    frame = pl.concat([pl.from_pandas(rows())] * copies).with_columns(key)
    joined = (
        pp.means(frame, "y", by="rater")
        .groups()
        .join(frame.group_by("rater").agg(pl.col("y").mean()), on="rater")
    )
    assert len(joined) == 6
    close(joined["own"], joined["y"])


def test_a_key_named_like_a_column_gets_a_suffix():
    assert list(pp.means(rows().rename(columns={"school": "n"}), "y", by="n").groups())[:2] == [
        "n_id",
        "n",
    ]


@pytest.mark.parametrize("kind", [int, float, str])
def test_predict_finds_a_group_however_its_number_is_written(kind):
    fit = pp.means(rows().assign(rater=(rows()["rater"] + 50).map(kind)), "y", by="rater")
    for label in (53, 53.0, "53"):
        found = fit.predict({"rater": [label]})
        assert found["seen"][0] and found["estimate"][0] == pytest.approx(
            fit.groups()["estimate"][3]
        )
    assert not fit.predict({"rater": ["053"]})["seen"][0]


def test_inner_ids_may_restart_and_nesting_need_not_be_stated():
    frame = rows().assign(inner=rows()["school"].str[1:].astype(int) // 5)
    stated = pp.fit("y ~ (1 | district/inner)", frame)
    found = pp.fit("y ~ (1 | district) + (1 | school)", frame)
    assert stated.n_groups == {"district": 5, "district:inner": 18}
    close(stated.loglik, found.loglik)
    close(np.sort(stated.groups()["estimate"]), np.sort(found.groups()["estimate"]))


@pytest.mark.parametrize("kind", ["lines", "crossed", "proportions adjusted"])
def test_a_long_list_of_predictions_agrees_with_a_short_one(kind, monkeypatch):
    rng = np.random.default_rng(0)
    new = rows().sample(1500, replace=True, random_state=0).assign(x=rng.normal(0, 2, 1500))
    new.iloc[::10, 0] = "new"
    want = fit_of(kind).predict(new)
    monkeypatch.setattr("partialpool.posterior.thinning._WORTH_IT", 0)
    gaps = (fit_of(kind).predict(new).iloc[:, :4] - want.iloc[:, :4]).div(want["se"], axis=0).abs()
    assert 0 < gaps.max(axis=None) < 0.05 and gaps.mean(axis=None) < 0.005


def test_many_equal_rows_are_predicted_like_a_few():
    fit, many = pp.fit("y ~ arm + (1 | school)", rows()), pd.concat([rows()] * 15)
    same_tables(fit.predict(many)[-len(rows()) :], fit.predict(rows()))
