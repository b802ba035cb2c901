"""Work on a few of many alike groups gives what work on all of them does."""

from dataclasses import replace

import numpy as np
import pytest
from support import close

import partialpool as pp
from partialpool.engine.alike import Alike
from partialpool.fitting.generalised import alike
from partialpool.shape.posterior import Learned

COUNT = 2500


def counts(is_skewed):
    rng = np.random.default_rng(1)
    effects = rng.normal(0.8, 0.5, COUNT) + is_skewed * 2.5 * (rng.random(COUNT) < 0.1)
    n, arm = rng.integers(8, 14, COUNT), rng.choice(["a", "b"], COUNT)
    k = rng.binomial(n, 1 / (1 + np.exp(2.5 - effects - 0.3 * (arm == "b"))))
    years = n // 6 * rng.uniform(0.9, 1.1, COUNT)
    events = rng.poisson(years * np.exp(effects - 1))
    return {"g": np.arange(COUNT), "n": n, "k": k, "years": years, "events": events, "arm": arm}


CALLS = {
    "proportions": lambda: pp.proportions(counts(False), "k", "n", by="g", toward="~ arm"),
    "rates": lambda: pp.rates(counts(False), "events", "years", by="g"),
    "skewed rates": lambda: pp.rates(counts(True), "events", "years", by="g"),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_fit_and_its_tables_do_not_change(name, monkeypatch):
    want = CALLS[name]()
    table, few = want.groups(), want.predict({"g": [3, 4, -1], "arm": ["a", "b", "a"]})
    monkeypatch.setattr(alike, "WORTH_IT_FROM", 0)
    got = CALLS[name]()
    assert isinstance(got._fitted.integrator.alike, Alike)
    ours, theirs = got._fitted.shape((0, 0)), want._fitted.shape((0, 0))
    assert type(ours) is type(theirs) and (isinstance(ours, Learned) or name != "skewed rates")
    if isinstance(ours, Learned):  # its own simulation error is larger than what is tested here
        got._fitted.shapes[0, 0] = replace(theirs, tables=ours.tables)
    close(got.loglik, want.loglik, 0, 2e-3)
    close(got.tau, want.tau, 1e-4)
    close(got.fixed[["estimate", "se"]], want.fixed[["estimate", "se"]], 1e-3)
    close(got.effects()["mode"], want.effects()["mode"], 0, 1e-4)
    found = got.groups()
    close(found[["own", "own_se"]].fillna(-1), table[["own", "own_se"]].fillna(-1), 1e-6)
    close(found["borrowed"], table["borrowed"], 0, 0.005)
    pairs = (found, table), (got.predict({"g": [3, 4, -1], "arm": ["a", "b", "a"]}), few)
    for quick, exact in pairs:
        for column in ("estimate", "se", "lower", "upper"):
            assert (abs(quick[column] - exact[column]) < 0.02 * exact["se"]).all()
