"""Survey weights and poststratification, against closed forms, dense matrices and a known truth."""

import numpy as np
import pandas as pd
import pytest
from kinds import fit_of, rows
from support import EXAMPLES

import partialpool as pp
from partialpool.results import poststratify

POSTERIOR = ["estimate", "se", "lower", "upper"]


def clustered(rng, groups=20, clusters=6, size=8):
    """Rows of a cluster are correlated by 0.3, and share their x."""
    psu = np.repeat(np.arange(groups * clusters), size)
    g, x = psu // clusters, rng.normal(size=psu.max() + 1)[psu]
    noise = rng.normal(0, 0.3**0.5, psu.max() + 1)[psu] + rng.normal(0, 0.7**0.5, len(psu))
    level = rng.normal(0, 0.5, groups)[g] + noise
    return pd.DataFrame({"g": g, "psu": psu, "x": x, "y": level, "w": rng.uniform(1, 3, len(psu))})


def test_own_is_the_weighted_mean_that_r_gives():
    """svyby(~api00, ~cname, design, svymean) in survey 4.5."""
    fit = pp.means(EXAMPLES / "api_sample.csv", "score", by="county", survey_weights="weight")
    assert np.allclose(fit.groups()["own"][:2], [695.1601857, 743])


@pytest.mark.parametrize("call, y", [(pp.means, "y"), (pp.rates, "events"), (pp.amounts, "cost")])
def test_equal_weights_change_nothing_and_nor_does_their_scale(call, y):
    data = rows().assign(equal=7.5, large=1e6 * rows()["w"])
    plain, equal, some, large = (
        call(data, y, by="school", survey_weights=name).groups()
        for name in (None, "equal", "w", "large")
    )
    assert np.allclose(equal[POSTERIOR], plain[POSTERIOR], 1e-4)
    assert np.allclose(equal["effective_n"], plain["n"])
    assert np.allclose(some[POSTERIOR], large[POSTERIOR], 1e-4)


def test_clusters_are_worth_what_their_correlation_says():
    table = pp.means(clustered(np.random.default_rng(0), 300), "y", by="g", psu="psu").groups()
    assert np.allclose(table["effective_n"], 48 / (1 + 7 * 0.3), rtol=0.06)
    assert np.allclose(table["own_se"], np.sqrt((1 + 7 * 0.3) / 48), rtol=0.04)


def test_a_coefficients_standard_error_is_its_real_one():
    rng = np.random.default_rng(0)
    fits = [
        pp.fit("y ~ x + (1 | g)", clustered(rng), survey_weights="w", psu="psu") for _ in range(120)
    ]
    z = np.array([(fit.fixed["estimate"] / fit.fixed["se"]).to_numpy() for fit in fits])
    assert np.allclose(z.std(axis=0), 1, atol=0.17)


def test_a_weight_of_zero_is_dropped_and_counted():
    data = rows().assign(w=rows()["w"] * (rows().index > 1))
    assert (
        pp.means(data, "y", by="school", survey_weights="w").notes[0].startswith("Dropped 2 rows")
    )


def test_sums_of_cells_are_hendersons_with_a_column_for_each_new_group():
    data = rows()
    fit = pp.fit("y ~ x + (1 | school) + (1 | rater)", data.query("school > 's02' and rater > 0"))
    table = fit.poststratify(data, size="w", by="arm", given="variances")
    columns = np.column_stack(
        [np.ones(len(data)), data["x"], *(pd.get_dummies(data[f]) for f in ("school", "rater"))]
    )
    is_seen = ((data["school"] > "s02") & (data["rater"] > 0)).to_numpy()
    prior = np.append([0, 0], np.repeat(fit.variances["sd"] ** -2, [18, 6]))
    seen = columns[is_seen] / fit.sigma
    covariance = np.linalg.inv(seen.T @ seen + np.diag(prior))
    shares = pd.get_dummies(data["arm"]).to_numpy().T * data["w"].to_numpy()
    sums = shares @ columns / shares.sum(axis=1)[:, None]
    assert np.allclose(
        table["estimate"], sums @ covariance @ seen.T @ data["y"][is_seen] / fit.sigma
    )
    assert np.allclose(table["se"], np.sqrt(np.diag(sums @ covariance @ sums.T)))
    assert np.allclose(table["seen"], shares @ is_seen / shares.sum(axis=1))


def test_draws_agree_with_the_exact_sums(monkeypatch):
    fit, cells = fit_of("crossed"), rows().replace({"school": {"s00": "new", "s01": "newer"}})
    exact = fit.poststratify(cells, size="w", by="school")
    monkeypatch.setattr(poststratify, "_BUDGET", 0)
    drawn = fit.poststratify(cells, size="w", by="school")
    assert (abs(drawn[POSTERIOR] - exact[POSTERIOR]).max(axis=1) < 0.17 * exact["se"]).all()


@pytest.mark.parametrize(
    "kind", ["proportions adjusted", "proportions nested", "means, not normal"]
)
def test_a_cell_split_in_two_is_its_prediction(kind):
    fit = fit_of(kind)
    keys = fit.groups().loc[:2, :"n"].drop(columns="n")
    cells = keys.assign(x=0.5, size=1.0, cell=range(3))
    got, want = fit.poststratify(pd.concat([cells, cells]), "size", "cell"), fit.predict(cells)
    assert (abs(got[POSTERIOR] - want[POSTERIOR]).max(axis=1) < 0.15 * want["se"]).all()


def averaged(**changes):
    return fit_of("lines").poststratify(rows()[:3].assign(**changes), size="w")


def in_clusters(psu):
    data = clustered(np.random.default_rng(0))
    shifts = np.array([-2, 0, 2])[data["psu"] % 3]
    return pp.means(
        data.assign(shared=data["psu"] % 3, y=data["y"] + shifts, own=data["g"]),
        "y",
        by="g",
        psu=psu,
    )


REFUSALS = {
    "a weight cannot be negative": lambda: pp.means(rows(), "y", by="school", survey_weights="x"),
    "cannot be combined": lambda: pp.means(rows(), "y", "school", weights="w", survey_weights="w"),
    "3 clusters of 'shared' reached several groups": lambda: in_clusters("shared"),
    "lies in one cluster": lambda: in_clusters("own"),
    "a size cannot be negative": lambda: averaged(w=[1, -1, 1]),
    "have no 'x' in row 2": lambda: averaged(x=[1, None, 1]),
    "the category 'd', which the fit never saw": lambda: averaged(arm="d"),
    "no column 'arm'": lambda: fit_of("lines").poststratify(rows().drop(columns="arm"), "w"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refused(cause):
    with pytest.raises(pp.PartialPoolError, match=cause):
        REFUSALS[cause]()
