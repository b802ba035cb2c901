"""Planted faults are found, clean data is left alone, and each remedy works."""

import numpy as np
import pandas as pd
import pytest
from support import close

import partialpool as pp

SIZES = np.geomspace(5, 40, 30).round().astype(int)
G = np.repeat(np.arange(30), SIZES)
TIME = np.arange(len(G)) - np.searchsorted(G, G)


def grouped(rng, fault=None):
    effect, noise = rng.normal(size=30), rng.normal(0, 2, len(G))
    if fault == "outlier":
        noise[2] += 16
    elif fault == "unequal_variance":
        noise *= np.where(G % 2, 2.5, 1)
    elif fault == "dependence":
        for i in np.flatnonzero(TIME):
            noise[i] = 0.6 * noise[i - 1] + 0.8 * noise[i]
    elif fault == "informative_size":
        effect += 2.5 * np.log(SIZES)
    elif fault == "non_normal":
        noise = rng.standard_t(2.5, len(G))
    return effect, pd.DataFrame({"y": effect[G] + noise, "g": G, "time": TIME})


@pytest.mark.parametrize(
    "fault", ["outlier", "unequal_variance", "dependence", "informative_size", "non_normal"]
)
def test_a_fault_is_found_and_its_remedy_repairs_it(fault):
    rng, errors, covered = np.random.default_rng(0), [], []
    for _ in range(15):
        truth, data = grouped(rng, fault)
        fit = pp.means(data, "y", by="g")
        found = fit.check(time="time").query("check == @fault")
        if len(found):
            repaired = eval(found["remedy"].iloc[0], {"pp": pp, "data": data})
            assert fault not in set(repaired.check()["check"])
            tables = fit.groups(), repaired.groups()
            errors.append([np.mean((t["estimate"] - truth) ** 2) for t in tables])
            covered.append(tables[1].eval("lower <= @truth <= upper").mean())
    assert len(errors) >= 12 and np.mean(covered) > 0.92
    assert np.diff(np.mean(errors, axis=0)) < 0


def clean_fits(rng):
    x, effect, n = rng.normal(size=len(G)), rng.normal(0, 0.6, 30), rng.integers(1, 30, len(G))
    data = {
        "g": G,
        "x": x,
        "n": n,
        "h": rng.integers(8, size=len(G)),
        "y": rng.normal(effect[G] * (1 + x)),
    }
    data |= {
        "k": rng.binomial(n, 1 / (1 + np.exp(2 - effect[G]))),
        "count": rng.poisson(np.exp(effect[G])),
    }
    yield pp.means(grouped(rng)[1], "y", by="g")
    yield pp.fit("y ~ x + (x | g) + (1 | h)", data)
    yield pp.estimates({"y": rng.normal(effect, SIZES**-0.5), "se": SIZES**-0.5}, "y", se="se")
    yield pp.proportions(data, "k", "n", by="g")
    yield pp.rates(data, "count", by="g")


def test_clean_data_seldom_raises_an_alarm():
    rng = np.random.default_rng(0)
    alarms = [
        [bool({*fit.check()["check"]} - {"boundary"}) for fit in clean_fits(rng)] for _ in range(60)
    ]
    assert np.mean(alarms) < 0.06 and np.mean(alarms, axis=0).max() < 0.12


def test_on_large_data_a_trivial_fault_is_not_reported():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(2000), 100)
    noise = rng.standard_t(30, len(g)) * np.where(g % 2, 1.05, 1)
    y = rng.normal(size=2000)[g] + noise + 0.03 * np.roll(noise, 1)
    assert pp.means({"y": y, "g": g}, "y", by="g").check().empty


def test_dependence_can_follow_a_time_column():
    data = grouped(np.random.default_rng(0), "dependence")[1].sample(frac=1, random_state=0)
    fit = pp.means(data, "y", by="g")
    assert "dependence" not in set(fit.check()["check"])
    assert "ar1='time'" in fit.check(time="time").query("check == 'dependence'")["remedy"].item()


def far_point(shift):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(20), 10)
    x = np.tile(np.linspace(-1, 1, 10), 20)
    x[:10] = [*np.linspace(-0.15, 0.15, 9), 2.1]
    y = rng.normal(rng.normal(1, 0.8, 20)[g] * x, 1)
    y[9] += shift
    return {"y": y, "x": x, "g": g}


def test_leverage_is_what_dropping_the_point_gives():
    data = far_point(0)
    fit = pp.slopes(data, "y", x="x", by="g")
    x, y, row = data["x"][:10], data["y"][:10], fit.leverage().iloc[0]
    squares = (x - x.mean()) ** 2
    close(
        row[["top_share", "effective_points", "top_row"]],
        [squares[9] / squares.sum(), squares.sum() ** 2 / (squares**2).sum(), 10],
    )
    close(row[["own", "own_without"]], [np.polyfit(x, y, 1)[0], np.polyfit(x[:9], y[:9], 1)[0]])
    close(row["borrowed_without"], 1 / (1 + 9 * x[:9].var() * fit.tau**2 / fit.sigma**2))
    assert fit.check().query("check == 'leverage'")["group"].tolist() == ["0"]


def test_robust_trusts_a_far_point_less_when_it_disagrees():
    agreeing, disagreeing = (
        pp.slopes(far_point(s), "y", x="x", by="g", robust=True) for s in (0, 12)
    )
    assert disagreeing.robust_weights[9] < 0.05 < 0.5 < agreeing.robust_weights[9]
    groups = disagreeing.groups()
    assert groups["borrowed"][0] > 2 * groups["borrowed"][1] and abs(groups["estimate"][0] - 1) < 1


def test_an_exceptional_group_neither_inflates_tau_nor_gets_crushed():
    y = np.append(np.random.default_rng(0).normal(0, 1.2, 29), 15)
    data = {"y": y, "se": np.ones(30)}
    plain, heavy = (pp.estimates(data, "y", se="se", robust=robust) for robust in (False, True))
    assert plain.check().query("check == 'outlier'")["group"].tolist() == ["29"]
    assert (
        heavy.tau < plain.tau / 3
        and heavy.groups()["estimate"][29] > 14.5 > plain.groups(given="normal")["estimate"][29]
    )
    assert heavy.robust_weights.argmin() == 29 and heavy.verify().max_difference < 0.005


def test_overdispersion_is_found_and_the_printout_names_the_remedy():
    rng = np.random.default_rng(0)
    data = {"k": rng.poisson(rng.lognormal(1, 0.5, 30)[G] * rng.gamma(2, 0.5, len(G))), "g": G}
    assert "pp.rates(data, 'k', by='g', overdispersed=True)" in str(pp.rates(data, "k", by="g"))
    repaired = pp.rates(data, "k", by="g", overdispersed=True)
    lower, upper = repaired.confint().set_index("parameter").loc["dispersion"]
    assert 1.5 < lower < 2 < upper < 3.5
    assert "overdispersion" not in set(repaired.check()["check"])


def test_many_variances_solve_the_same_equations_as_a_few(monkeypatch):
    data = grouped(np.random.default_rng(0), "unequal_variance")[1].eval("kind = g % 4")
    few = pp.means(data, "y", by="g", variance_by="kind")
    monkeypatch.setattr("partialpool.fitting.integrators.many_variances._MOST_RATIO_PARAMETERS", 0)
    many = pp.means(data, "y", by="g", variance_by="kind")
    close(
        [many.loglik, many.aic, *many.sigma_by.values()],
        [few.loglik, few.aic, *few.sigma_by.values()],
        1e-4,
    )


def test_group_variances_are_moderated():
    data = grouped(np.random.default_rng(0))[1]
    own, fit = data.groupby("g")["y"].std(), pp.means(data, "y", by="g", variance_by="g")
    assert np.std(list(fit.sigma_by.values())) < own.std() / 2 and "moderated" in fit.notes[0]
