"""Parameters that the data cannot fix are refused with the cause, or reported as a boundary."""

import numpy as np
import pandas as pd
import pytest
from support import close, same_tables

import partialpool as pp


def visits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"s": np.repeat(np.arange(40), 3), "year": np.tile([2001, 2002, 2004], 40)}
    )
    return frame.assign(
        visit=frame["year"].map({2001: "a", 2002: "b", 2004: "c"}),
        site=frame["s"] % 4,
        arm=np.where(frame["s"] % 2, "new", "old"),
        x=rng.normal(size=120),
        y=rng.normal(size=40)[frame["s"]] + rng.normal(size=120),
        k=rng.binomial(5, 0.5, 120),
    )


def test_one_row_a_visit_gives_the_sample_covariance_of_the_visits(tmp_path):
    wide = visits().pivot(index="s", columns="visit", values="y")
    fit = pp.fit("y ~ 0 + visit + (0 + visit | s)", visits())
    close(fit.variances["sd"], wide.std(), 1e-5)
    close(fit.correlations["corr"], wide.corr().to_numpy()[np.triu_indices(3, 1)], 1e-5)
    close(fit.fixed["se"], wide.sem(), 1e-5)
    close(fit.fixed["df"], [39] * 3, 1e-3)
    close(fit.residuals, (wide - wide.mean()).to_numpy().ravel(), 0, 1e-6)
    close(fit.aic, 2 * 9 - 2 * fit.loglik)
    fit.save(tmp_path / "fit.json")
    for one in (fit, pp.load(tmp_path / "fit.json")):
        assert one.sigma is None
        assert "repeated-measures" in str(one)
        assert "Residual" not in str(one)
        with pytest.raises(pp.PartialPoolError, match="this model's residuals"):
            one.groups()


@pytest.mark.parametrize(
    "random", ["(visit | s)", "(0 + visit || s)", "(1 | site) + (0 + visit | s)"]
)
def test_repeated_measures_with_gaps_have_the_dense_likelihood(random):
    frame = visits().query("s > 5 or visit != 'b'").eval("y = y + site")
    fit = pp.fit(f"y ~ x + {random}", frame, method="ml")
    sds = fit.variances.set_index("factor")["sd"]
    correlation = np.eye(3)
    correlation[np.triu_indices(3, 1)] = fit.correlations["corr"] if "||" not in random else 0
    within = np.outer(sds["s"], sds["s"]) * (correlation + np.triu(correlation, 1).T)
    z = pd.get_dummies(frame["visit"]).to_numpy(float, copy=True)
    z[:, 0] = z[:, 0] if "0 +" in random else 1
    s, site = frame["s"].to_numpy(), frame["site"].to_numpy()
    v = z @ within @ z.T * np.equal.outer(s, s) + sds.get("site", 0) ** 2 * np.equal.outer(
        site, site
    )
    left = frame["y"] - np.polyval(fit.fixed["estimate"][::-1], frame["x"])
    deviance = np.linalg.slogdet(2 * np.pi * v)[1] + left @ np.linalg.solve(v, left)
    close(fit.loglik, -deviance / 2, 0, 1e-4)
    assert fit.loglik > pp.fit("y ~ x + (0 + visit || s)", frame, method="ml").loglik - 1e-6


def test_two_rows_a_group_fix_sigma_only_where_their_spans_differ():
    pairs = visits().query("visit != 'b'")
    assert pp.fit("y ~ x + (x | s)", pairs).sigma > 0
    with pytest.raises(pp.PartialPoolError, match="cannot be told apart"):
        pp.fit("y ~ year + (year | s)", pairs)


@pytest.mark.parametrize(
    ("fixed", "rows", "count", "cause"),
    [
        ("visit", "visit == 'a'", 0, "no events in 'a',"),
        ("x + visit", "visit != 'b'", 0, "no events in 'a', 'c',"),
        ("arm + visit", "arm == 'new'", 5, "no failures in 'new',"),
        ("arm * visit", "arm == 'new' and visit == 'a'", 0, "no events in 'new:a',"),
    ],
)
def test_separation_names_the_category_even_if_it_is_the_baseline(fixed, rows, count, cause):
    frame = visits()
    frame.loc[frame.eval(rows), "k"] = count
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.fit(f"cbind(k, 5 - k) ~ {fixed} + (1 | s)", frame, "binomial")


def test_slopes_under_a_random_walk_are_the_mean_steps():
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(6, 9))
    steps[:, 1:] += 0.5 * steps[:, :-1]  # smoother than any AR(1)
    walks = (steps + 3 * rng.normal(size=(6, 1))).cumsum(axis=1)
    frame = pd.DataFrame({"g": np.repeat(range(6), 9), "t": [*range(9)] * 6, "y": walks.ravel()})
    fit, again = (pp.slopes(f, "y", x="t", by="g", ar1="t") for f in (frame, frame[::-1]))
    assert "random walk" in fit.notes[0]
    close(fit.groups()["own"], np.diff(walks).mean(axis=1), 0, 1e-4)
    close(again.rho, fit.rho, 1e-5)
    same_tables(again.groups(), fit.groups(), 1e-4)
