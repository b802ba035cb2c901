"""Very many weak groups, which would turn any error of binning into evidence for spikes."""

import numpy as np
import pytest
from scipy.special import expit

import partialpool as pp


def weak_rates(rng):
    years = rng.integers(1, 100, 30_000) * rng.uniform(0.9, 1.1, 30_000)
    truth = np.exp(-3 + 0.4 * rng.standard_t(4, len(years)).clip(-9, 9))
    data = {"k": rng.poisson(years * truth), "years": years, "g": np.arange(len(years))}
    return pp.rates(data, "k", "years", by="g"), truth


def weak_proportions(rng):
    n = rng.integers(1, 100, 60_000)
    truth = expit(-3 + 0.4 * rng.standard_t(4, len(n)))
    data = {"k": rng.binomial(n, truth), "n": n, "g": np.arange(len(n))}
    return pp.proportions(data, "k", "n", by="g"), truth


def weak_estimates(rng):
    se = (0.02 * rng.integers(1, 100, 100_000)) ** -0.5
    truth = rng.normal(rng.choice([-0.76, 0.76], len(se)), 0.24)
    return pp.estimates({"y": rng.normal(truth, se), "se": se}, "y", se="se"), truth


@pytest.mark.parametrize("simulate", [weak_rates, weak_proportions, weak_estimates])
def test_intervals_hold_for_very_many_weak_groups(simulate):
    fit, truth = simulate(np.random.default_rng(0))
    table = fit.groups()
    covered = (np.asarray(table["lower"]) < truth) & (truth < np.asarray(table["upper"]))
    assert fit.shape().p_normal < 0.01
    assert 0.935 < covered.mean() < 0.965


def test_nested_groups_that_are_nearly_all_successes_are_not_capped_by_their_parents():
    rng, g = np.random.default_rng(0), np.arange(6000)
    n, is_out = rng.integers(5, 25, len(g)), rng.random(len(g)) < 0.05
    truth = expit(rng.normal(4 * is_out - 1, 0.3) + rng.normal(0, 0.5, len(g))[g // 4])
    data = {"k": rng.binomial(n, truth), "n": n, "parent": g // 4, "g": g}
    table = pp.proportions(data, "k", "n", by=["parent", "g"]).groups()
    covered = (np.asarray(table["lower"]) < truth) & (truth < np.asarray(table["upper"]))
    assert covered[is_out].mean() > 0.91 and covered[~is_out].mean() > 0.93
