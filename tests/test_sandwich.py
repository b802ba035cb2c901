"""CR2 against Pustejovsky and Tipton's formulas, written out with dense matrices."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from kinds import rows
from support import close, covariance_of, indicators

import partialpool as pp
from partialpool.inference import sandwich


def power(matrix, exponent):
    values, axes = np.linalg.eigh(matrix)
    return axes * values**exponent @ axes.T


def dense_cr2(y, x, working, clusters, contrasts):
    """The contrasts' covariance, and the df of the Wishart that has its total variance."""
    inverse = np.linalg.inv(working)
    bread = np.linalg.inv(x.T @ inverse @ x)
    maker = np.eye(len(y)) - x @ bread @ x.T @ inverse
    left = maker @ working @ maker.T
    influences = []
    for own in indicators(clusters).T > 0:
        upper = np.linalg.cholesky(working[own][:, own]).T
        adjustment = upper.T @ power(upper @ left[own][:, own] @ upper.T, -0.5) @ upper
        influences.append(maker[own].T @ adjustment @ (inverse @ x)[own] @ bread @ contrasts.T)
    scores = y @ np.array(influences)
    unit = power(sum(g.T @ working @ g for g in influences), -0.5)
    pairs = [unit @ a.T @ working @ b @ unit for a, b in product(influences, repeat=2)]
    total = sum(np.trace(pair) ** 2 + np.trace(pair @ pair) for pair in pairs)
    return scores.T @ scores, len(contrasts) * (len(contrasts) + 1) / total


def working_covariance(fit, frame):
    sds = (
        frame["arm"].map(fit.sigma_by).to_numpy()
        if fit.sigma_by
        else np.full(len(frame), fit.sigma)
    )
    school, time = frame["school"].to_numpy(), frame["time"].to_numpy()
    working = (
        np.outer(sds, sds)
        * (fit.rho or 0.0) ** abs(time - time[:, None])
        * (school == school[:, None])
    )
    for factor in fit.n_groups:
        covariance = covariance_of(fit, factor)
        z = np.column_stack([np.ones(len(frame)), frame["x"]])[:, : len(covariance)]
        groups = indicators(*(frame[key] for key in factor.split(":")))
        working += z @ covariance @ z.T * (groups @ groups.T)
    return working


@pytest.mark.parametrize(
    "random, cluster, options",
    [
        ("(x | school)", "school", {}),
        ("(1 | district) + (x | school)", "district", {}),
        ("(1 | school)", "school", {"ar1": "time"}),
        ("(x | school)", "school", {"variance_by": "arm"}),
        ("(1 | district/school)", "district", {"ar1": "time", "variance_by": "arm"}),
    ],
)
def test_errors_and_joint_tests(random, cluster, options, monkeypatch):
    monkeypatch.setattr(sandwich, "_WORTH_THREADS", 0)
    frame = rows().assign(y=rows()["y"] * rows()["arm"].map({"a": 1, "b": 1.3, "c": 1.6}))
    frame = frame.assign(y=frame["y"].rolling(2, 1).mean()).sample(frac=0.9, random_state=1)
    fit = pp.fit(f"y ~ x + u + {random}", frame, **options)
    x = np.column_stack([np.ones(len(frame)), frame[["x", "u"]]])
    model = frame["y"].to_numpy(), x, working_covariance(fit, frame), frame[cluster]
    each = [dense_cr2(*model, line[None]) for line in np.eye(3)]
    close(fit.tests("cr2")[["se", "df"]], [[v.item() ** 0.5, df] for v, df in each], 1e-6)
    covariance, df = dense_cr2(*model, np.eye(3)[1:])
    beta = fit.fixed["estimate"][1:]
    f = beta @ np.linalg.solve(covariance, beta) / 2 * (df - 1) / df
    close(fit.hypothesis(["x", "u"], df="cr2")[["f", "den_df"]], [[f, df - 1]], 1e-6)


def test_a_level_with_one_cluster_keeps_that_clusters_variance():
    fit = pp.fit("y ~ I(school == 's00') + (1 | school)", rows())
    found = fit.tests("cr2")
    close(found["se"][1] ** 2 - found["se"][0] ** 2, fit.vcov[1, 1] - fit.vcov[0, 0])


@pytest.mark.parametrize("seed", range(24))
def test_small_awkward_data(seed):
    rng = np.random.default_rng(seed)
    sizes = np.append([4, 5], rng.choice([1, 1, 2, 6], rng.integers(1, 24) if seed % 2 else 2))
    g = np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame({"g": g, "year": 2000 + rng.integers(4, size=len(g)), "first": g == 0})
    noise = rng.normal(size=len(g)) + 10.0 ** rng.integers(-1, 4) * rng.normal(size=len(sizes))[g]
    frame["y"] = 1e5 + noise.round(seed % 3)
    fit = pp.fit(f"y ~ year{' + first' * (seed % 4 < 2)} + (1 | g)", frame)
    found = fit.tests("cr2")
    assert np.isfinite(found.iloc[:, 1:]).all(axis=None) and (found["se"] > 0).all()
    assert found["df"].between(1, len(sizes) + 1e-6).all()
    assert np.isfinite(fit.anova("cr2").iloc[:, 1:]).all(axis=None)


def test_clusters_that_tie_give_no_error_of_zero():
    frame = pd.DataFrame({"g": np.repeat(range(4), 3), "y": [1, 2, 6, 2, 3, 4, 3, 3, 3, 0, 4, 5]})
    fit = pp.fit("y ~ 1 + (1 | g)", frame)
    close(fit.tests("cr2")["se"], fit.fixed["se"])
