"""The learned shape of the population, against brute force and known truths."""

import numpy as np
import pytest
from scipy import stats
from support import close

from partialpool.engine.newton import minimise
from partialpool.shape.evidence import NormalBins, NormalEvidence
from partialpool.shape.learn import Target, learn
from partialpool.shape.mixtures import Shapes
from partialpool.shape.tables import tabulate

GRID = np.linspace(-14, 14, 14_001)
SHAPES = Shapes(
    weights=np.array([0.7, 0.3]),
    shares=np.array([[0.9, 0.1, 0.0], [0.6, 0.3, 0.1]]),
    means=np.array([[-0.2, 2.0, 0.0], [-0.3, 0.4, 2.5]]),
    sds=np.array([[0.1, 1.0, 1.0], [0.2, 0.6, 0.8]]),
    noise=np.ones(2),
)


def standing_out(rng, groups):
    return rng.normal(0, 0.5, groups) + 4.4 * (np.arange(groups) % 25 == 0)


def normal_evidence():
    groups = 60
    rng = np.random.default_rng(0)
    se = rng.uniform(0.3, 1.5, groups)
    evidence = NormalEvidence(rng.normal(standing_out(rng, groups), se), se**-2)
    return evidence, stats.norm.pdf(evidence.own, GRID[:, None], se)


def count_evidence():
    events, exposure = np.array([0, 0, 1, 3, 40, 900]), np.array([0.05, 6, 0.4, 9, 5, 1000])
    start, sd = np.zeros(6), np.ones(6)
    evidence = tabulate(lambda u: events * u - exposure * np.exp(u), start, sd, wide=4.0)
    return evidence, stats.poisson.pmf(events, exposure * np.exp(GRID[:, None]))


def priors(shapes):
    densities = stats.norm.pdf(GRID, shapes.means[..., None], shapes.sds[..., None])
    return (shapes.shares[..., None] * densities).sum(axis=1)


@pytest.mark.parametrize(("make", "error"), [(normal_evidence, 1e-3), (count_evidence, 0.015)])
def test_posteriors_match_a_grid(make, error):
    evidence, likelihood = make()
    likelihood = np.column_stack([likelihood, np.ones(len(GRID))])  # a new group
    prior = priors(SHAPES)
    masses = likelihood * (prior.T @ (SHAPES.weights[:, None] / (prior @ likelihood)))
    mean = GRID @ masses
    sd = np.sqrt(GRID**2 @ masses - mean**2)
    mixture = evidence.posteriors(SHAPES, np.append(np.arange(len(mean) - 1), -1))
    close(mixture.moments() / sd, [mean, sd] / sd, absolute=error)
    for probability in (0.025, 0.975):
        pairs = zip(
            mixture.quantile(probability), (masses.cumsum(axis=0) - masses / 2).T, strict=True
        )
        close([np.interp(x, GRID, below) for x, below in pairs], probability, absolute=error / 5)


@pytest.mark.parametrize(("make", "error"), [(normal_evidence, 1e-8), (count_evidence, 0.02)])
def test_marginal_likelihoods_match_a_grid(make, error):
    evidence, likelihood = make()
    means, sds = np.array([0.0, 1.0]), np.array([1.2, 0.8])
    found = evidence.binned().marginals(means, sds**2, 0)[0]
    want = np.log(stats.norm.pdf(GRID, means[:, None], sds[:, None]) @ likelihood)
    close(found[0] - found[1], want[0] - want[1], absolute=error)


@pytest.mark.parametrize("make", [normal_evidence, count_evidence])
def test_derivatives_match_differences(make):
    target = Target(make()[0].binned(), unit=-1.3)
    x, steps = np.random.default_rng(1).normal(0, 0.5, (1, 9)), 1e-5 * np.eye(9)
    value, gradient, hessian = target.probe(x, None)
    up, down = target.probe(x + steps, None), target.probe(x - steps, None)
    close(value, -2 * target.log_density(x))
    close(gradient[0], (up[0] - down[0]) / 2e-5, absolute=1e-5)
    close(hessian[0], (up[1] - down[1]) / 2e-5, absolute=1e-5)


def test_bins_keep_the_likelihood_of_many_groups():
    rng = np.random.default_rng(2)
    se = rng.lognormal(0, 0.4, 20_000)
    own = rng.normal(standing_out(rng, len(se)), se)
    bins = NormalEvidence(own, se**-2).binned()
    start = np.array([[3.2, 0, 0, 4.4, -0.7, -0.7]])
    exact = Target(NormalBins(np.ones(len(se)), own, se**2), 1.0)
    peaks = np.vstack([minimise(t.probe, start).x for t in (exact, Target(bins, 1.0))])
    assert len(bins.counts) < 1000
    close(*exact.log_density(peaks), absolute=0.5)  # under one standard error apart


def test_the_shape_is_learned_and_mirrors_with_the_data():
    rng = np.random.default_rng(3)
    evidence = NormalEvidence(rng.normal(standing_out(rng, 1000)), np.ones(1000))
    p_normal, shapes = learn(evidence.binned(), 1.0, np.inf)
    assert p_normal == 0
    close(1 - shapes.weights @ shapes.below(np.array([2.2])), 0.04, absolute=0.01)
    mirrored = learn(NormalEvidence(-evidence.own, evidence.precision).binned(), 1.0, np.inf)[1]
    close(mirrored.means, -shapes.means, absolute=1e-4)


@pytest.mark.parametrize("noise", [0.15, 1.0, 4.0])
def test_a_blurred_table_is_the_likelihoods_average_over_the_noise(noise):
    events, trials = np.array([0, 3, 12]), np.array([8, 10, 12])

    def log_likelihood(u):
        return events * u - trials * np.logaddexp(0, u)

    table = tabulate(log_likelihood, np.zeros(3), np.ones(3), 5.0).blurred(np.full(3, noise), 5.0)
    points, z = table.centre + np.linspace(-2, 2, 5)[:, None], np.linspace(-7, 7, 2001)
    exact = np.exp(log_likelihood(points + noise * z[:, None, None])).T @ np.exp(-z * z / 2)
    gaps = table.log_likelihood(points, np.arange(3)) - np.log(exact.T)
    assert np.ptp(gaps, axis=0).max() < 0.06
