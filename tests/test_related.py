"""Groups that drift over time, or resemble their neighbours."""

import datetime
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from support import EXAMPLES

import partialpool as pp
from partialpool.engine import sparse
from partialpool.populations.drift import Timeline
from partialpool.populations.neighbours import Map
from partialpool.posterior.mixture import normal_rule

YEARS = np.array([2000, 2001, 2003, 2004, 2005, 2008])
NUMBERS = ["own", "population", "borrowed", "estimate", "se", "lower", "upper"]
GRID = np.arange(36).reshape(6, 6)
PAIRS = pd.DataFrame(
    [*zip(GRID[:-1].flat, GRID[1:].flat, strict=True), (37, 38)]
    + [*zip(GRID[:, :-1].flat, GRID[:, 1:].flat, strict=True)],
    columns=["area", "touches"],
)  # 36 is an island, and 37 and 38 touch only each other


@cache
def panel():
    rng = np.random.default_rng(0)
    covariance = 1 + 0.7 ** abs(YEARS - YEARS[:, None])
    effects = rng.multivariate_normal(0.3 * (YEARS - 2000), covariance, 25, method="eigh")
    rows = pd.DataFrame({"g": np.arange(25).repeat(6), "year": np.tile(YEARS, 25)})
    rows["se"] = rng.uniform(0.3, 1, 150)
    rows["y"] = rng.normal(effects.ravel(), rows["se"])
    return rows[rng.random(150) > 0.2].reset_index(drop=True)


@cache
def region():
    """Area 14 has no data."""
    rng = np.random.default_rng(1)
    effects = np.append((GRID // 6 + GRID % 6) / 7, [0.7, 0.2, 0.3]) + rng.normal(0, 0.15, 39)
    years = rng.uniform(2, 10, 39)
    rows = pd.DataFrame({"g": range(39), "years": years, "k": rng.poisson(years * np.exp(effects))})
    return rows.drop(index=14)


def followed(rows, **options):
    return pp.estimates(rows, "y", se="se", by="g", **{"over": "year"} | options)


def mapped(rows, pairs=PAIRS, **options):
    return pp.rates(rows, "k", exposure="years", by="g", neighbours=pairs, **options)


@cache
def panel_fit():
    return followed(panel())


@cache
def region_fit():
    return mapped(region())


def assert_same(found, wanted, tolerance=1e-5):
    for name in wanted.columns.intersection(NUMBERS):
        np.testing.assert_allclose(found[name], wanted[name], tolerance, tolerance, err_msg=name)


def timeline(periods=20):
    rng = np.random.default_rng(2)
    series, period = np.nonzero(rng.random((4, periods)) > 0.2)
    return Timeline(
        series=series,
        periods=period,
        times=rng.uniform(0.3, 2, periods).cumsum(),
        is_fitted=np.arange(periods) < periods - 2,
        step=1.5,
        has_lasting=True,
        has_levels=True,
        may_alternate=False,
    )


RELATIONS = [
    (timeline(), {"sd": 1.3, "step_correlation": 0.8, "drift_share": 0.4, "level_sd": 0.5}),
    (timeline(), {"sd": 1.3, "step_correlation": 1.0, "drift_share": 1.0, "level_sd": 0.0}),
    (timeline(), {"sd": 0.0, "step_correlation": 0.0, "drift_share": 0.0, "level_sd": 0.5}),
    (Map(39, PAIRS.to_numpy().T), {"sd": 0.8, "spatial_share": 0.7}),
    (Map(39, PAIRS.to_numpy().T), {"sd": 0.8, "spatial_share": 1.0}),
]


@pytest.mark.parametrize(("relation", "settings"), RELATIONS)
def test_the_sparse_algebra_is_that_of_dense_matrices(relation, settings):
    rng, size = np.random.default_rng(3), relation.size
    weights = rng.exponential(2, (2, size)) * (rng.random((2, size)) > 0.2)
    lines = rng.normal(size=(2, 3, size))
    found = relation.given({name: np.full(2, v) for name, v in settings.items()}, weights)
    prior = relation.dense(settings)
    system = np.eye(size) + prior * weights[:, None]
    covariance = np.linalg.solve(system, prior[None])
    close = {"atol": 2e-4, "rtol": 0}  # a map's precision has a slight jitter
    np.testing.assert_allclose(found.log_determinant, np.linalg.slogdet(system)[1], **close)
    np.testing.assert_allclose(found.solve(lines), lines @ covariance, **close)
    np.testing.assert_allclose(found.variances(), covariance.diagonal(0, 1, 2), **close)
    if relation.rounds is None:
        touch = np.zeros((size, size))
        touch[*relation.pairs] = touch[*relation.pairs[::-1]] = 1
        np.testing.assert_allclose(
            found.from_relatives(), np.matvec(covariance * touch, weights), **close
        )
    draws = relation.sample(settings, 8000, rng)
    np.testing.assert_allclose(np.cov(draws.T), prior, atol=0.07 * prior.max())


def test_selected_inversion_gives_the_whole_inverses_diagonal(monkeypatch):
    relation, settings = RELATIONS[3]
    weights = np.random.default_rng(4).exponential(2, (3, 39))
    given = relation.given({name: np.full(3, v) for name, v in settings.items()}, weights)
    whole = given.variances(), given.from_relatives()
    monkeypatch.setattr(sparse, "_INVERTED_UP_TO", 0)
    np.testing.assert_allclose((given.variances(), given.from_relatives()), whole, rtol=1e-8)


def test_ar1_terms_match_glmmtmb():
    """The values are glmmTMB 1.1.14's. Its errors also have the determinant's curvature in β."""
    fit = pp.fit(
        "Reaction ~ Days + ar1(0 + Days | Subject)", EXAMPLES / "sleepstudy.csv", method="ml"
    )
    assert fit.loglik == pytest.approx(-871.530933, abs=1e-4)
    assert (fit.persistence, fit.tau, fit.sigma) == pytest.approx(
        (0.878912, 46.0829, 15.2288), 1e-3
    )
    assert fit.n_groups == {"Subject": 18}
    formula = "nfatal1820 ~ beertax + offset(log(pop1820)) + ar1(0 + factor(year) | state)"
    fit = pp.fit(formula, EXAMPLES / "fatalities.csv", "poisson")
    assert fit.loglik == pytest.approx(-1118.583105, abs=1e-4)
    assert (fit.persistence, fit.tau) == pytest.approx((0.864660, 0.247171), 1e-3)
    np.testing.assert_allclose(fit.fixed["estimate"], [-8.868503, -0.014239], atol=1e-4)
    np.testing.assert_allclose(fit.fixed["se"], [0.047969, 0.066420], 5e-3)


def test_a_panel_and_its_forecasts_are_kriging():
    """The covariance is written out from the reported parameters."""
    fit, rows = panel_fit(), panel()
    new = pd.DataFrame({"g": [0, 0, 3, 99], "year": [2002, 2011, 1998, 2009]})
    every = pd.concat([rows, new])
    groups, years = every["g"].to_numpy(), every["year"].to_numpy()
    lasting, drift, level = fit.variances["sd"] ** 2
    prior = (groups == groups[:, None]) * (
        lasting + drift * fit.persistence ** abs(years - years[:, None])
    )
    prior += level * np.minimum(years, years[:, None]) + 1e6
    count = len(rows)
    gains = np.linalg.solve(prior[:count, :count] + np.diag(rows["se"] ** 2), prior[:count])
    found = pd.concat([fit.groups(given="variances"), fit.predict(new, given="variances")])
    np.testing.assert_allclose(found["estimate"], rows["y"] @ gains, atol=1e-4)
    np.testing.assert_allclose(found["se"] ** 2, np.diag(prior - prior[:, :count] @ gains), 1e-4)
    assert found["seen"][-4:].tolist() == [True, True, True, False]


def test_an_estimate_is_its_own_value_and_what_the_others_say():
    table = panel_fit().groups()
    mixed = table["own"] + table["borrowed"] * (table["population"] - table["own"])
    np.testing.assert_allclose(mixed, table["estimate"], atol=1e-9)


@pytest.mark.parametrize("fit", [panel_fit, region_fit])
def test_draws_verify_and_saved_fits_agree_with_the_table(fit, tmp_path):
    table, draws = fit().groups(), fit().draws(3000)
    assert abs((draws.mean(axis=0) - table["estimate"]) / table["se"]).max() < 0.15
    np.testing.assert_allclose(draws.std(axis=0), table["se"], 0.15)
    assert fit().verify().max_difference < 0.05
    fit().save(tmp_path / "fit.json")
    loaded, new = pp.load(tmp_path / "fit.json"), {"g": [1, 99], "year": [2012, 2002]}
    pd.testing.assert_frame_equal(loaded.groups(), table)
    pd.testing.assert_frame_equal(loaded.predict(new), fit().predict(new))
    assert (loaded.persistence, loaded.spatial_share) == (fit().persistence, fit().spatial_share)


def test_one_yes_or_no_in_each_period_has_nearly_the_exact_likelihood():
    """With two periods a group's integral is a small grid. Laplace's is out by several units."""
    rng = np.random.default_rng(5)
    effects = rng.multivariate_normal([0, 0], [[4, 3], [3, 4]], 120)
    yes = rng.random((120, 2)) < expit(effects)
    rows = {"g": np.arange(120).repeat(2), "t": np.tile([0, 1], 120), "yes": yes.ravel()}
    fit = pp.fit("yes ~ ar1(0 + t | g)", rows, "binomial")
    points, shares = normal_rule(60)
    r, first = fit.persistence, points[:, None]
    etas = fit.tau * np.array(np.broadcast_arrays(first, r * first + np.sqrt(1 - r**2) * points))
    signs = np.where(yes, 1, -1)[:, :, None, None]
    chances = expit(signs * (fit.fixed["estimate"][0] + etas)).prod(axis=1)
    assert fit.loglik == pytest.approx(np.log(chances @ shares @ shares).sum(), abs=1)


def test_ranks_are_within_a_period():
    ranks = panel_fit().ranks(top=2).groupby("year")
    np.testing.assert_allclose(ranks["rank"].mean(), (ranks.size() + 1) / 2)
    np.testing.assert_allclose(ranks["p_top"].sum(), 2)


def test_relative_values_are_against_the_periods_level_or_the_whole_map():
    fit = panel_fit()
    table = fit.groups(relative=True, given="variances")
    assert abs(table.groupby("year")["estimate"].mean()).max() < 0.3  # the level rises by 2.4
    wanted = fit.groups(given="all")
    relative = fit.groups(relative=True, given="all")
    for name in ("own", "population", "estimate"):
        np.testing.assert_allclose(relative[name] + table["expected"], wanted[name], atol=1e-9)
    ratios, rates = (region_fit().groups(relative=r, given="all") for r in (True, False))
    np.testing.assert_allclose(ratios["upper"] * ratios["expected"], rates["upper"])


def test_the_order_of_rows_and_the_units_change_nothing():
    rows = panel().sample(frac=1, random_state=0)
    moved = followed(
        rows.assign(y=1e6 + 100 * rows["y"], se=100 * rows["se"], year=12 * rows["year"])
    )
    wanted = panel_fit().groups()
    np.testing.assert_allclose((moved.groups()["upper"] - 1e6) / 100, wanted["upper"], atol=1e-4)
    assert moved.persistence**12 == pytest.approx(panel_fit().persistence, 1e-3)


def days(years):
    return [datetime.date(2024, 1, 1) + datetime.timedelta(7 * (year - 2000)) for year in years]


def waves(years):
    return [f"wave {year - 2000}" for year in years]


EVERY_WAVE = waves(range(2000, 2012))


@pytest.mark.parametrize(
    "written",
    [
        days,
        lambda years: list(map(str, days(years))),
        lambda years: list(map(str, years)),
        lambda years: pd.PeriodIndex(days(years), freq="W"),
        lambda years: pd.Categorical(waves(years), EVERY_WAVE, ordered=True),
    ],
)
def test_periods_may_be_dates_text_or_ordered(written):
    fit = followed(panel().assign(year=written(panel()["year"].tolist())))
    assert_same(fit.groups(), panel_fit().groups())
    new = pd.DataFrame({"g": [1, 2], "year": [2002, 2011]})
    assert_same(fit.predict(new.assign(year=written([2002, 2011]))), panel_fit().predict(new))


def test_polars_enums_are_ordered_too():
    rows = pl.DataFrame(panel().to_dict("list"))
    rows = rows.with_columns(year=pl.Series(waves(rows["year"]), dtype=pl.Enum(EVERY_WAVE)))
    assert_same(followed(rows).groups(), panel_fit().groups())


def test_pairs_may_be_written_in_any_way(tmp_path):
    both_ways = pd.concat([PAIRS[::-1], PAIRS.set_axis(["touches", "area"], axis=1)])
    both_ways.to_csv(tmp_path / "pairs.csv", index=False)
    lists = both_ways.groupby("area")["touches"].agg(list).to_dict()
    for pairs in (tmp_path / "pairs.csv", PAIRS.to_numpy(), lists):
        table = mapped(region(), pairs).groups()
        assert_same(table, region_fit().groups())
        assert table["g"].tolist() == list(range(39))  # as numbers still, so that it joins


@pytest.mark.parametrize("saved", [{"index": True}, {"index": False, "header": False}])
def test_a_file_of_pairs_needs_a_header_and_no_row_numbers(saved, tmp_path):
    PAIRS[3:].to_csv(tmp_path / "pairs.csv", **saved)
    with pytest.raises(pp.PartialPoolError, match="first row that names"):
        mapped(region(), tmp_path / "pairs.csv")


def test_the_file_of_pairs_is_never_written_over(tmp_path, command):
    path, rows = tmp_path / "pairs.csv", tmp_path / "rows.csv"
    PAIRS.to_csv(path, index=False)
    region().to_csv(rows, index=False)
    before = path.read_bytes()
    with pytest.raises(pp.PartialPoolError):
        mapped(region(), path).save(path)
    options = "--by", "g", "--neighbours", str(path), "--out", str(path)
    assert command("rates", str(rows), "k", *options)[0] != 0
    assert path.read_bytes() == before


def test_an_area_with_no_data_follows_its_neighbours_and_an_island_cannot():
    fit = region_fit()
    table = fit.groups()
    assert (table["n"][14], table["borrowed"][14]) == (0, pytest.approx(1))
    assert table["estimate"][14] == pytest.approx(table["estimate"][[8, 13, 15, 20]].mean(), 0.1)
    assert fit.spatial_share > 0.7
    assert "from its neighbours" in fit.explain(14)
    assert "all of it from the population" in fit.explain(36)
    assert any("No neighbours for 1 area" in note for note in fit.notes)


def test_a_panel_says_whom_it_borrowed_from_and_draws_its_paths():
    fit, last = panel_fit(), panel().iloc[-1]
    assert "from its own past, and" in fit.explain((last["g"], last["year"]))
    assert "25 groups of g over 6 periods (2000 to 2008)" in str(fit)
    path = fit.plot.trends([3], ax=Figure().subplots()).lines[0]
    wanted = fit.groups().query("g == 3")[["year", "estimate"]]
    np.testing.assert_allclose(path.get_xydata(), wanted)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: followed(panel().assign(year=waves(panel()["year"]))), "neither numbers, dates"),
        (lambda: followed(panel().query("year == 2003")), "single period '2003'"),
        (lambda: followed(panel().assign(g=panel().index)), "two periods"),
        (lambda: followed(panel(), over="g"), "not that of the groups"),
        (lambda: followed(panel(), neighbours=PAIRS), "over= cannot be combined with neighbours="),
        (lambda: followed(panel(), tau=1), "tau= cannot be combined with over="),
        (lambda: followed(panel(), robust=True), "robust= cannot be combined with over="),
        (lambda: pp.means(panel(), "y", by=["se", "g"], over="year"), "one level of groups"),
        (lambda: pp.fit("y ~ ar1(year | g)", panel()), r"ar1\(0 \+ time"),
        (lambda: pp.fit("y ~ ar1(0 + year | g) + (1 | year)", panel()), "only random term"),
        (lambda: panel_fit().predict({"g": [1], "year": days([2003])}), "held numbers"),
        (lambda: panel_fit().predict({"g": [1, 2], "year": [2003, None]}), "Row 2 has no 'year'"),
        (lambda: mapped(region(), [(1, 2), (3, 3)]), "pairs '3' with itself"),
        (lambda: mapped(region(), [("E01", "E02")]), "such as 'E01', and the data such as '0'"),
        (
            lambda: pp.fit_each("~ ar1(0 + year | g)", panel(), responses=["y"]),
            "independent groups",
        ),
        (lambda: mapped(region(), PAIRS[:0]), "no pairs"),
        (lambda: mapped(region(), quadrature=5), "quadrature= above 1 cannot"),
        (lambda: pp.fit("k ~ (1 | g)", region(), "poisson", neighbours={"h": PAIRS}), "for 'h'"),
    ],
)
def test_refusals_name_their_cause(attempt, cause):
    with pytest.raises(pp.PartialPoolError, match=cause):
        attempt()


def with_hot_spot(rate=3.0):
    """Twelve by twelve areas, or groups by years, whose rates rise gently. Row 40 stands apart."""
    rng, (row, column) = np.random.default_rng(5), np.divmod(np.arange(144), 12)
    truth = np.exp((row + column) / 40) * np.where(np.arange(144) == 40, rate, 1)
    columns = {"g": range(144), "row": row, "year": column, "years": 40.0, "truth": truth}
    places = np.arange(144).reshape(12, 12)
    pairs = [(a, a + 1) for a in places[:, :-1].flat] + [(a, a + 12) for a in places[:-1].flat]
    return pd.DataFrame(columns).assign(k=rng.poisson(40 * truth)), pairs


@pytest.mark.parametrize("over", [None, "year"])
@pytest.mark.parametrize("rate", [3.0, 0.15])
def test_a_lone_spot_is_not_pulled_in_to_its_relatives(over, rate, tmp_path):
    rows, pairs = with_hot_spot(rate)
    fit = pp.rates(rows, "k", "years", by="row", over=over) if over else mapped(rows, pairs)
    table, normal, truth = fit.groups(), fit.groups(given="normal"), rows["truth"][40]
    assert table.lower[40] < truth < table.upper[40]
    assert not normal.lower[40] < truth < normal.upper[40]
    assert_same(table.drop(index=40)[["estimate"]], normal.drop(index=40)[["estimate"]], 0.02)
    draws = fit.draws(4000)[:, 40]
    assert draws.mean() == pytest.approx(table.estimate[40], abs=0.06 * table.se[40])
    assert draws.std() == pytest.approx(table.se[40], rel=0.06)
    assert fit.predict(rows.iloc[[40]]).estimate.item() == pytest.approx(table.estimate[40])
    assert "far apart from its" in fit.explain((3, 4) if over else 40)
    assert "stands far apart" in " ".join(str(fit).split()) and fit.shape().p_normal < 0.01
    fit.save(tmp_path / "fit.json")
    assert_same(pp.load(tmp_path / "fit.json").groups(), table, 1e-9)


def test_a_jump_among_estimates_has_the_posterior_of_its_wide_prior():
    rows, pairs = with_hot_spot(5.0)
    rows = rows.assign(y=np.random.default_rng(6).normal(rows["truth"], 0.1), se=0.1)
    spot = pp.estimates(rows, "y", se="se", by="g", neighbours=pairs).groups().iloc[40]
    assert spot.borrowed < 0.01 and 0.099 < spot.se < 0.107
    pulled = spot.own + spot.borrowed * (spot.population - spot.own)
    assert spot.estimate == pytest.approx(pulled)


def test_smooth_rates_and_one_wild_row_make_no_jump():
    rows, pairs = with_hot_spot(1.0)
    assert "far apart" not in " ".join(str(mapped(rows, pairs)).split())
    rows = rows.loc[rows.index.repeat(4)].reset_index(drop=True)
    rows["y"] = np.random.default_rng(7).normal(rows["truth"], 0.2) + 4 * (rows.index == 160)
    fit = pp.means(rows, "y", by="g", neighbours=pairs)
    assert_same(fit.groups(), fit.groups(given="normal"), 1e-3)
