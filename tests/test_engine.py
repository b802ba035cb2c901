"""Every structure of the engine against dense matrices, at the fitted variances."""

import numpy as np
import pandas as pd
import pytest
from kinds import rows
from scipy.linalg import block_diag
from support import Dense, close, covariance_of, indicators, same_tables

import partialpool as pp
from partialpool.base import memory
from partialpool.engine import coupling, dense, layout
from partialpool.engine.grouping import Grouping
from partialpool.families import family_named
from partialpool.families.tally import Runs, Tally
from partialpool.fitting.generalised.blocks import Block

STRUCTURES = {
    "(1 + x + w | school)": {"school": "1xw"},
    "(1 + x | district/school)": {"district": "1x", "district:school": "1x"},
    "(1 | district) + (1 + x | school) + (1 | school:arm)": {"district": "1", "school": "1x", "school:arm": "1"},
    "(1 + x | school) + (1 + x | rater)": {"school": "1x", "rater": "1x"},
    "(1 | district/school) + (1 + x | rater) + (1 | time)": {"district": "1", "district:school": "1", "rater": "1x", "time": "1"},
    "(1 | school:arm) + (1 | school) + (1 | district) + (1 | arm) + (1 | rater:arm)": dict.fromkeys(["school:arm", "school", "district", "arm", "rater:arm"], "1"),
}  # fmt: skip


def data():
    frame, rng = rows().copy(), np.random.default_rng(1)
    for keys in (["school", "arm"], ["rater", "arm"], ["time"], ["arm"]):
        members = indicators(*(frame[key] for key in keys))
        frame["y"] += members @ rng.normal(size=members.shape[1])
    return frame


def dense_model(fit, frame, factors, training):
    blocks, covariances = [], []
    for factor, terms in factors.items():
        members = indicators(*(frame[key] for key in factor.split(":")))
        values = np.column_stack([np.ones(len(frame)) if t == "1" else frame[t] for t in terms])
        blocks.append((members[:, :, None] * values[:, None]).reshape(len(frame), -1))
        covariances += [covariance_of(fit, factor)] * members.shape[1]
    x, z = np.column_stack([np.ones(len(frame)), frame[["x", "u"]]]), np.hstack(blocks)
    noise = np.diag(fit.sigma**2 / frame["w"][training])
    y = frame["y"][training].to_numpy()
    return Dense(y, x[training], z[training], block_diag(*covariances), noise), x, z


@pytest.fixture(params=["batched", "compiled"])
def kernels(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(coupling, "_DENSE_WORK", 0)
        monkeypatch.setattr(coupling, "_DENSE_FILL", 2)
        monkeypatch.setattr(dense, "_BATCHED_UP_TO", 0)


@pytest.mark.parametrize("gap", [1e-3, 1e-4, 1e-5, 1e-7])
def test_groups_of_two_rows_that_nearly_share_a_predictor(gap):
    """With three terms, their last pivot is rounding error, which the small one before magnifies."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(120), [2, 2, 6] * 40)
    x, w = rng.normal(size=(2, len(g)))
    x = np.where(g % 3 == 0, rng.normal(size=120)[g] + gap * x, x)
    terms = np.column_stack([np.ones(len(g)), x, w])
    y = rng.normal((rng.normal(0, [30, 1, 1], (120, 3))[g] * terms).sum(axis=1))
    fit = pp.fit("y ~ x + w + (x + w | g)", {"g": g, "x": x, "w": w, "y": y})
    z = (indicators(g)[:, :, None] * terms[:, None]).reshape(len(g), -1)
    covariance = block_diag(*[covariance_of(fit, "g")] * 120)
    model = Dense(y, terms, z, covariance, fit.sigma**2 * np.eye(len(g)))
    close(fit.loglik, model.loglik(), 0, 1e-5)
    close(fit.sigma, 1, 0.2)


@pytest.mark.parametrize("random", STRUCTURES)
def test_likelihood_and_predictions(random, kernels):
    old = data()
    new = old.sample(40, random_state=0).assign(rater=np.arange(40) % 8, time=np.arange(40) % 5)
    new.iloc[:6, :2] = [["new", 0]] * 3 + [["newer", 9]] * 3
    both = pd.concat([old, new], ignore_index=True)
    is_old = np.arange(len(both)) < len(old)
    fit = pp.fit(f"y ~ x + u + {random}", old, weights="w")
    model, x, z = dense_model(fit, both, STRUCTURES[random], is_old)
    close(fit.loglik, model.loglik(), 1e-8)
    close(fit.fixed["estimate"], model.beta, 1e-6)
    close(fit.vcov, model.vcov, 1e-6, 1e-10)
    close(fit.fitted, model.predict(x[is_old], z[is_old])[0])
    for given in ("variances", "all"):
        mean, covariance = model.predict(x[~is_old], z[~is_old], beta_known=given == "all")
        close(
            fit.predict(new, given=given)[["estimate", "se"]].T,
            [mean, np.diag(covariance) ** 0.5],
            1e-5,
        )


@pytest.mark.parametrize("random", list(STRUCTURES)[1::3])
def test_draws_have_the_joint_covariance(random, kernels):
    frame, factors = data(), STRUCTURES[random]
    fit = pp.fit(f"y ~ x + u + {random}", frame, weights="w")
    first = frame.drop_duplicates("school").sort_values(["district", "school"]).assign(x=0.0)
    both = pd.concat([frame, first], ignore_index=True)
    is_old = np.arange(len(both)) < len(frame)
    model, x, z = dense_model(fit, both, factors, is_old)
    z[:, 23 * len(factors["district"]) :] = 0  # a school's value leaves out the crossed factors
    mean, covariance = model.predict(x[~is_old], z[~is_old])
    draws = fit.draws(8000, seed=1, term="Intercept", given="variances")
    scale = np.sqrt(np.diag(covariance))
    close(
        fit.groups(term="Intercept", given="variances")[["estimate", "se"]].T, [mean, scale], 1e-5
    )
    close((draws.mean(axis=0) - mean) / scale, 0 * mean, 0, 0.05)
    close(np.cov(draws.T) / np.outer(scale, scale), covariance / np.outer(scale, scale), 0, 0.06)


@pytest.mark.parametrize("random", list(STRUCTURES)[2:])
def test_the_estimate_is_the_weighted_mean_at_every_level(random):
    fit = pp.fit(f"y ~ x + u + {random}", data())
    for factor, terms in STRUCTURES[random].items():
        if terms == "1":
            t, tau = fit.groups(factor, given="all"), covariance_of(fit, factor)[0, 0] ** 0.5
            close(t["borrowed"], t["own_se"] ** 2 / (t["own_se"] ** 2 + tau**2), 1e-5)
            close(t["estimate"], t["borrowed"] * t["population"] + (1 - t["borrowed"]) * t["own"])


def test_slopes_equal_a_model_with_an_intercept_for_each_group():
    short = pp.slopes(rows(), "y", x="x", by="school", weights="w", adjust="~ arm")
    wide = pp.fit("y ~ 0 + school + x + arm + (0 + x | school)", rows(), weights="w")
    close([short.loglik, short.aic, short.tau], [wide.loglik, wide.aic, wide.tau], 1e-5)
    same_tables(
        short.predict(rows()[:20], given="variances"),
        wide.predict(rows()[:20], given="variances"),
        1e-5,
    )
    close(short.fitted, wide.fitted)


@pytest.mark.parametrize("time", ["gappy", "uneven"])
def test_autocorrelation_with_gaps_and_unequal_variances(time):
    rng, frame = np.random.default_rng(0), rows().copy()
    frame["gappy"] = frame.assign(t=rng.integers(1, 3, len(frame))).groupby("school")["t"].cumsum()
    frame["uneven"] = frame["gappy"] + rng.uniform(0, 0.9, len(frame))
    frame["y"] += 2 * np.sin(frame["gappy"] / 2 + 3 * frame["u"])
    frame = frame.sample(frac=1, random_state=0)
    fit = pp.fit("y ~ x + (1 | school)", frame, ar1=time, variance_by="arm")
    z, sds, t = indicators(frame["school"]), frame["arm"].map(fit.sigma_by), frame[time].to_numpy()
    noise = z @ z.T * fit.rho ** abs(t[:, None] - t) * np.outer(sds, sds)
    x = np.column_stack([np.ones(len(frame)), frame["x"]])
    model = Dense(frame["y"].to_numpy(), x, z, fit.tau**2 * np.eye(18), noise)
    assert fit.rho > 0.3
    close(fit.loglik, model.loglik(), 1e-9)
    close(fit.design_effect().value, model.v.sum() / np.trace(model.v))


def wide_data(family):
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(700, size=9000), rng.integers(600, size=9000), rng.normal(size=9000)
    eta = 0.3 * x + rng.normal(0, 0.7, 700)[g] + rng.normal(0, 0.5, 600)[h]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    return {"y": y, "x": x, "g": g, "h": h}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_iterative_solver_agrees_with_the_exact_one(family, monkeypatch):
    formula = "y ~ x + (1 | g) + (1 | h)"
    exact = pp.fit(formula, wide_data(family), family)
    monkeypatch.setattr(layout, "EXACT_UP_TO", 100)
    rough, again = (pp.fit(formula, wide_data(family), family) for _ in range(2))
    assert "approximation error" in rough.notes[0] and not exact.notes
    assert rough.loglik == again.loglik
    close(rough.loglik, exact.loglik, 0, 0.5)
    close(rough.variances["sd"], exact.variances["sd"], 0.005)
    close(rough.fixed["se"], exact.fixed["se"], 0.01)
    for factor in "gh":
        got, want = rough.groups(factor), exact.groups(factor)
        close((got["estimate"] - want["estimate"]) / want["se"], np.zeros(len(want)), 0, 0.05)
        close(got["se"], want["se"], 0.05)
    drawn = rough.draws(1000, factor="h", given="variances").std(axis=0)
    close(np.mean(drawn / exact.groups("h", given="variances")["se"]), 1, 0.01)


def test_a_lack_of_memory_is_refused_and_never_changes_the_solver(monkeypatch):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "available", lambda: 5e6)
    with pytest.raises(pp.PartialPoolError, match="Factoring 600 crossed effects"):
        pp.fit("y ~ x + (1 | g) + (1 | h)", wide_data("gaussian"))


@pytest.mark.parametrize("step_cost", [1, 10**12], ids=["scouted", "given up"])
def test_first_steps_by_the_iterative_solver_leave_the_exact_optimum(step_cost, monkeypatch):
    formula = "y ~ x + (1 | g) + (1 | h)"
    plain = pp.fit(formula, wide_data("gaussian"))
    monkeypatch.setattr(layout, "_SCOUTED_FROM", 0)
    monkeypatch.setattr(layout, "_FEWEST_STEPS", 0)
    monkeypatch.setattr(layout, "_STEP_COST", step_cost)
    scouted = pp.fit(formula, wide_data("gaussian"))
    assert scouted._fitted.point.products.layout.scout and not scouted.notes
    close(scouted.loglik, plain.loglik, 0, 2e-5)
    close(scouted.variances["sd"], plain.variances["sd"], 1e-3)


@pytest.mark.parametrize(("trials", "far"), [(1, 0), (1, 60), (7, 0)])
def test_a_groups_likelihood_from_its_odds_is_the_sum_over_its_cells(trials, far):
    rng = np.random.default_rng(0)
    codes, x = np.repeat(np.arange(4), [1, 31, 33, 200]), rng.normal(size=(1, 265))
    y, size = rng.binomial(trials, 0.4, 265) * 1.0, np.full(265, 1.0 * trials)
    block = Block(slice(None), Runs(Tally(y, size), Grouping(codes, 4)), x, np.zeros(265), None)
    effects = rng.normal(size=(1, 4)) + far  # far out, the products overflow
    eta = 0.7 * x + effects[:, codes]
    given = block.at(family_named("binomial"), np.array([[0.7]]))
    loglik, score = given.family.derivatives(given.at(effects), range(2))
    close(loglik[0], np.bincount(codes, (y * eta - size * np.logaddexp(0, eta))[0]), 1e-10, 1e-10)
    close(score, y - size / (1 + np.exp(-eta)), 0, 1e-12)
