"""One set of tests for every family and link, against differences, SciPy and simulation."""

import ast
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from support import close

import partialpool as pp
from partialpool.engine.grouping import Grouping
from partialpool.families import FamilyName, LinkName, family_named
from partialpool.families.tally import Grouped, Predicted, Runs, Shifted
from partialpool.fitting.integrators import IntegratorName
from partialpool.populations import PopulationName, population_named

PAIRS = [(name, link.name) for name in get_args(FamilyName) for link in family_named(name).links]
GROUPS = Grouping(np.arange(60) // 10, 6)
every_family = pytest.mark.parametrize("name, link", PAIRS)
SETTINGS = {
    "labels": ["bad", "poor", "fair", "good", "fine"],
    "numbers": [1, 2, 2.5, 4, 5],
    "chosen": [3, 0, 5, 9, 2],
    "terms": ["Intercept", "w"],
    "basis": np.array([[1, -1.5], [0, 1]]),
}


def takes_sizes(family):
    return family.has_trials or np.isinf(family.bounds[1])


def example(name, link):
    """A family with some values for its parameters, and rows drawn from it."""
    rng, family = np.random.default_rng(1), family_named(name, link)
    family = family.with_settings(SETTINGS).for_rows(np.vstack([np.ones(60), np.arange(60) % 4]))
    family = family.at(np.full((1, len(family.parameters)), 0.6))
    family = family.with_values({key: value.item() for key, value in family.values.items()})
    eta = rng.normal(0, 0.8, 60)
    size = rng.integers(1, 9, 60) * 1.0 if family.has_trials else rng.uniform(0.5, 3, 60)
    size = size if takes_sizes(family) else np.ones(60)
    return family, eta, 1.0 * family.sample(family.mean(eta), size, rng), size


@every_family
def test_each_derivative_is_the_difference_of_the_last(name, link):
    family, eta, y, size = example(name, link)
    tally = family.tallied(y, size, None, np.ones(60)).tally
    here, above, below = (
        family.derivatives(Predicted(tally, eta + step), range(4)) for step in (0, 1e-5, -1e-5)
    )
    for order in range(3):
        assert np.allclose(here[order + 1], (above[order] - below[order]) / 2e-5, 1e-6, 1e-7)
        alone = family.derivatives(Predicted(tally, eta), range(order + 1, order + 2))
        assert np.array_equal(alone[0], here[order + 1])


@every_family
def test_the_mean_inverts_and_its_slope_is_its_difference(name, link):
    family, eta = example(name, link)[0], np.linspace(-3, 2, 60)
    close(family.predictor(family.mean(eta)), eta)
    change = family.mean(eta + 1e-5) - family.mean(eta - 1e-5)
    assert np.allclose(family.slope(eta), change / 2e-5)


@every_family
def test_the_gradient_in_its_own_parameters_is_their_difference(name, link):
    family, eta, y, size = example(name, link)
    rng = np.random.default_rng(3)
    family = family.at(rng.uniform(-0.8, 0.8, (2, len(family.parameters))))
    tally, _, totals = family.tallied(y, size, None, np.ones(60))
    wanted = family.differenced(lambda moved: moved.constant(totals))
    assert np.allclose(family.constant_along_own(totals), wanted, 1e-6, 1e-5)
    tally = tally.times(np.arange(60) % 3)
    rows, weights = Predicted(tally, np.array([eta, -eta])), dict(enumerate(rng.random((3, 2, 60))))
    wanted = family.differenced(lambda moved: moved.weighted(rows, weights))
    assert np.allclose(family.along_own(rows, weights), wanted, 1e-6, 1e-6)


@every_family
def test_quantiles_invert_the_distribution_function(name, link):
    family, eta, _, size = example(name, link)
    if not family.is_linear:
        means, shares = family.mean(np.array([eta, eta + 1])), np.array([0.3, 0.7])
        chances = np.array([0.025, 0.5, 0.975])
        for chance, y in zip(chances, family.quantiles(chances, shares, means, size), strict=True):
            assert (shares @ family.cdf(y, means, size) >= chance).all()
            just_under = y if family.is_discrete else y * (1 - 2e-5)
            assert (shares @ family.below(just_under, means, size) <= chance).all()


@every_family
def test_the_likelihood_is_that_of_the_distribution_function(name, link):
    family, eta, y, size = example(name, link)
    offset, frequency = np.linspace(-0.3, 0.4, 60), np.arange(60) % 3 + 1.0
    tally, shift, totals = family.tallied(y, size, offset, frequency)
    got = family.loglik(Predicted(tally.times(frequency), eta + shift)).sum()

    def cdf(value):
        return family.cdf(value, family.mean(eta + offset), size)

    if family.is_discrete:
        density = cdf(y) - family.below(y, family.mean(eta + offset), size)
    else:
        step = 1e-5 * np.where(y == 0, 1, np.minimum(abs(y), family.bounds[1] - y))
        density = (cdf(y + step) - cdf(y - step * (y != 0))) / (2 * step)
        density = np.where(y == 0, cdf(y), density)
    assert np.allclose(got + family.constant(totals), np.log(density) @ frequency, 1e-7)


@every_family
def test_draws_have_the_stated_mean_variance_and_distribution(name, link):
    family = example(name, link)[0].for_rows(None)
    mean = np.full(100_000, family.mean(np.array(0.3)))
    size = np.full(100_000, 4.0 if takes_sizes(family) else 1.0)
    draws = family.sample(mean, size, np.random.default_rng(2))
    assert np.isclose(draws.mean(), size[0] * mean[0], atol=4 * draws.std() / 316)
    assert np.isclose(draws.var(), family.variance(mean, size)[0], rtol=0.04)
    cut = np.quantile(draws, 0.3, method="lower")
    assert np.isclose((draws <= cut).mean(), family.cdf(cut, mean[0], size[0]), atol=0.006)


@every_family
def test_the_deviance_changes_as_the_likelihood_does(name, link):
    family, eta, y, size = example(name, link)
    tally, shift, _ = family.tallied(y, size, None, np.ones(60))
    if family.deviance(y, family.mean(eta), size) is None:
        pytest.skip("It has no deviance.")
    first, second = (
        family.deviance(y, family.mean(at), size) + 2 * family.loglik(Predicted(tally, at + shift))
        for at in (eta, eta + 0.5)
    )
    assert np.allclose(first, second)


@every_family
def test_the_fast_routes_for_intercepts_give_the_plain_likelihood(name, link):
    family, eta, y, size = example(name, link)
    effects = np.linspace(-1, 1, 6)
    for rows in ((y, size), (1.0 * (y > 0), np.ones(60))) if family.has_trials else [(y, size)]:
        tally = family.tallied(*rows, None, np.ones(60)).tally
        plain = family.derivatives(Predicted(tally, eta + GROUPS.spread(effects)), range(4))
        base = Grouped(Runs(tally, GROUPS), eta)
        fast = family.derivatives(Shifted(base, effects), range(4))
        assert all(map(np.allclose, fast, [GROUPS.sum(plain[0]), *plain[1:]]))
        if one := family.collapsed(base):
            totals = Predicted(tally.merged(GROUPS), one.eta + effects)
            value, score = family.derivatives(totals, range(2))
            assert np.allclose(value + one.rest, GROUPS.sum(plain[0]))
            assert np.allclose(one.to_rows(score), plain[1])


@pytest.mark.parametrize("name", get_args(PopulationName))
def test_a_population_agrees_with_its_components_and_its_draws(name):
    population, u = population_named(name), np.linspace(-6, 6, 25)
    precisions, log_shares = (part[:, None] for part in population.components)
    mixed = np.log((np.sqrt(precisions) * np.exp(log_shares - precisions * u**2 / 2)).sum(axis=0))
    assert np.ptp(mixed - population.log_density(u)) < 0.02
    draws = population.sample((200_000,), np.random.default_rng(0))
    assert np.isclose(draws.var(), population.variance, rtol=0.05)
    scores = (population.log_density(draws + 1e-5) - population.log_density(draws)) / 1e-5
    assert np.isclose(scores.var(), population.information, rtol=0.02)


@pytest.mark.parametrize(
    "home, names",
    [
        ("families", get_args(FamilyName) + get_args(LinkName)),
        ("populations", get_args(PopulationName)),
        ("integrators", get_args(IntegratorName)),
    ],
)
def test_no_other_package_compares_their_names_or_classes(home, names):
    source = Path(pp.__file__).parent
    folder = next(source.rglob(home))
    kinds = {
        node.name
        for name in names
        for path in folder.glob(f"{name}.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    }

    def tested(node):
        """The names and classes by which a node chooses."""
        match node:
            case ast.Call(ast.Name("isinstance"), [_, classes]):
                return {getattr(n, "id", None) for n in ast.walk(classes)} & kinds
            case ast.Compare(left, _, others) if getattr(left, "id", None) != "given":
                sides = [n for side in (left, *others) for n in getattr(side, "elts", [side])]
                return {n.value for n in sides if isinstance(n, ast.Constant)} & set(names)
            case ast.match_case(ast.MatchValue(ast.Constant(value))):
                return {value} & set(names)
            case ast.Dict(keys):
                found = {key.value for key in keys if isinstance(key, ast.Constant)} & set(names)
                return found if len(found) > 1 else set()
        return set()

    # Formulas have a function called log, and the converter reads the names of an old format.
    others = [
        path
        for path in source.rglob("*.py")
        if not {home, "formula", "format_1.py"} & set(path.relative_to(source).parts)
    ]
    found = [
        f"{path.name}: {ast.unparse(node)}"
        for path in others
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if tested(node)
    ]
    assert found == []
