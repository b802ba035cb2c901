"""The default table against brute-force integration, published figures and a known truth."""

import numpy as np
import pandas as pd
import pytest
from kinds import rows
from scipy import special, stats
from support import close, indicators, table

import partialpool as pp
from partialpool.fitting.integrators import closed_form

SCHOOLS = {"y": [28.0, 8, -3, 7, -1, 1, 18, 12], "se": [15.0, 10, 16, 11, 9, 11, 10, 18]}


def hold_mixture(groups, weights, means, variances, slack):
    """`slack` is in posterior SDs, and in probability at the interval's ends."""
    weights = weights / weights.sum()
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    close((groups["estimate"] - mean) / sd, 0 * sd, 0, slack)
    close(groups["se"], sd, 2 * slack)
    for name, probability in (("lower", 0.025), ("upper", 0.975)):
        below = weights @ special.ndtr((groups[name].to_numpy() - means) / np.sqrt(variances))
        close(below, probability + 0 * sd, 0, slack / 8)


def test_eight_schools_as_in_bayesian_data_analysis():
    fit = pp.estimates(SCHOOLS, "y", se="se")
    groups = fit.groups()
    assert fit.tau == 0 and "does not mean that they are the same" in " ".join(str(fit).split())
    close(groups["estimate"], [11.40, 7.89, 6.13, 7.64, 5.13, 6.14, 10.67, 8.46], 0, 0.006)
    close(groups["se"], [8.34, 6.27, 7.77, 6.55, 6.36, 6.71, 6.79, 7.89], 0, 0.006)
    assert (fit.groups(given="all")["borrowed"] == 1).all()


@pytest.mark.parametrize("name", ["dyestuff", "dyestuff2", "two_peaks"])
def test_means_against_a_grid_over_tau_and_sigma(name):
    frame = table(name).set_axis(["y", "g"] if name == "two_peaks" else ["g", "y"], axis=1)
    by = frame.groupby("g")["y"]
    n = by.size().to_numpy()
    own = by.mean().to_numpy()
    within = ((frame["y"] - by.transform("mean")) ** 2).sum()
    scale = np.sqrt(within / (len(frame) - len(n)))
    t, sigma = (
        a.ravel()[:, None]
        for a in np.meshgrid(np.linspace(0.005, 11, 1100), scale * np.geomspace(0.4, 3, 200))
    )
    tau = scale / 20 * np.sinh(t)
    w = 1 / (tau**2 + sigma**2 / n)
    centre, borrowed = (w @ own / w.sum(1))[:, None], w * sigma**2 / n
    log = (np.log(w) - w * (own - centre) ** 2).sum(1) / 2 - np.log(w.sum(1)) / 2
    log += (
        np.log(np.cosh(t)) - (len(frame) - len(n)) * np.log(sigma) - within / sigma**2 / 2
    ).ravel()
    weights, groups = np.exp(log - log.max()), pp.means(frame, "y", by="g").groups()
    variances = borrowed * tau**2 + borrowed**2 / w.sum(1, keepdims=True)
    hold_mixture(groups, weights, borrowed * centre + (1 - borrowed) * own, variances, 1e-3)
    close(groups["borrowed"], weights @ borrowed / weights.sum(), 0, 1e-3)


def test_correlated_terms_against_a_grid_over_all_four_parameters():
    frame = table("sleepstudy").query("Days < 5 and Subject < 's351'")
    x = np.column_stack([np.ones(5), np.arange(5) - 2])
    y = frame.pivot(index="Subject", columns="Days", values="Reaction").to_numpy()
    own = np.linalg.lstsq(x, y.T)[0].T
    axes = (
        np.linspace(2.5, 4.8, 24),
        np.linspace(0.1, 5, 25),
        np.linspace(-0.95, 0.95, 20),
        np.geomspace(8, 28, 16),
    )
    a, b, rho, sigma = (v.ravel() for v in np.meshgrid(*axes))
    first, second = np.exp(a), np.sinh(b)
    prior = np.array(
        [[first**2, rho * first * second], [rho * first * second, second**2]]
    ).transpose(2, 0, 1)
    noise = sigma[:, None, None] ** 2 * np.linalg.inv(x.T @ x)
    precision, gaps, count = np.linalg.inv(prior + noise), own - own.mean(0), len(y)
    log = (count - 1) * np.linalg.slogdet(precision)[1] / 2 - np.einsum(
        "ga,kab,gb->k", gaps, precision, gaps
    ) / 2
    log += (
        a
        + np.log(np.cosh(b))
        - 3 * count * np.log(sigma)
        - ((y - own @ x.T) ** 2).sum() / sigma**2 / 2
    )
    kept = prior @ precision
    variances = (kept @ noise + noise @ precision @ noise / count)[:, 1, 1, None]
    groups = pp.fit("Reaction ~ Days + (Days | Subject)", frame).groups(term="Days")
    hold_mixture(
        groups, np.exp(log - log.max()), own.mean(0)[1] + kept[:, 1] @ gaps.T, variances, 0.02
    )


@pytest.mark.parametrize("call", ["proportions", "rates"])
def test_counts_against_a_grid_over_the_mean_tau_and_each_group(call):
    k = np.array([0, 0, 1, 3, 2, 9, 4, 20, 11, 5])
    n = np.array([3, 40, 12, 30, 9, 50, 80, 100, 60, 5])
    eta = np.linspace(-50, 50, 4001)
    mu = np.linspace(-12, 10, 111)
    tau = np.linspace(0.05, 13.95, 140)
    value = special.expit(eta) if call == "proportions" else np.exp(eta)
    likelihood = (
        stats.binom.pmf(k, n, value[:, None])
        if call == "proportions"
        else stats.poisson.pmf(k, n * value[:, None])
    )
    density = np.zeros_like(likelihood)
    for sd in tau:
        prior = stats.norm.pdf(eta, mu[:, None], sd)
        evidence = prior @ likelihood + 1e-300
        density += likelihood * (prior.T @ (evidence.prod(1, keepdims=True) / evidence))
    density /= density.sum(0)
    groups = getattr(pp, call)({"k": k, "n": n, "g": range(10)}, "k", "n", by="g").groups()
    sd = np.sqrt(value**2 @ density - (value @ density) ** 2)
    close(groups["own"], k / n, 1e-12)
    close((groups["estimate"] - value @ density) / sd, 0 * sd, 0, 0.005)
    close(groups["se"], sd, 0.005)
    for name, probability in (("lower", 0.025), ("upper", 0.975)):
        below = [
            np.interp(v, value, d.cumsum() - d / 2)
            for v, d in zip(groups[name], density.T, strict=True)
        ]
        close(below, [probability] * 10, 0, 5e-4)


@pytest.mark.parametrize(
    ("call", "k", "n"),
    [
        ("proportions", [12, 0, 29], [28, 56, 93]),
        ("proportions", [81, 20, 57], [81, 26, 57]),
        ("rates", [39, 0, 7], [66, 45, 16]),
        ("rates", [0, 300], [500, 600]),
    ],
)
def test_very_few_groups_with_one_at_a_limit_against_a_grid(call, k, n):
    """τ's tail is so long here that the grids must reach into the thousands."""
    k, n = np.array(k), np.array(n)
    fit = getattr(pp, call)({"k": k, "n": n, "g": range(len(k))}, "k", "n", by="g")
    edges = np.sinh(np.linspace(-8, 8, 1601))
    eta = ((edges[1:] + edges[:-1]) / 2).clip(-200, 30)
    edges[[0, -1]] = -np.inf, np.inf
    value = special.expit(eta) if call == "proportions" else np.exp(eta)
    likelihood = (
        stats.binom.pmf(k, n, value[:, None])
        if call == "proportions"
        else stats.poisson.pmf(k, n * value[:, None])
    )
    density = np.zeros_like(likelihood)
    for t in np.arange(0.125, 9.5, 0.25):
        tau, scale = np.sinh(t) / 10, np.hypot(np.sinh(t) / 10, 0.5)
        mu = scale * np.sinh(np.linspace(-3.5, 3.5, 61))
        prior = np.diff(special.ndtr((edges - mu[:, None]) / tau))
        evidence = prior @ likelihood + 1e-300
        weights = (
            np.hypot(scale, mu)
            * np.cosh(t)
            * np.exp(fit._fitted.integrator.prior(fit._fitted).log_tail([tau]))
        )
        density += likelihood * (prior.T @ ((evidence.prod(1) * weights)[:, None] / evidence))
    density /= density.sum(0)
    groups, sd = fit.groups(), np.sqrt(value**2 @ density - (value @ density) ** 2)
    close((groups["estimate"] - value @ density) / sd, 0 * sd, 0, 0.02)
    close(groups["se"], sd, 0.02)
    for name, probability in (("lower", 0.025), ("upper", 0.975)):
        limits = [np.interp(probability, d.cumsum() - d / 2, value) for d in density.T]
        close((groups[name] - limits) / sd, 0 * sd, 0, 0.1)


def test_many_groups_use_few_nodes_and_give_the_same_answer():
    rng = np.random.default_rng(0)
    se = rng.lognormal(0, 0.5, 20_000)
    y = rng.normal(rng.normal(0, 0.4, len(se)), se)
    tau = np.linspace(0.3, 0.5, 101)[:, None]
    w = 1 / (tau**2 + se**2)
    centre, borrowed = (w @ y / w.sum(1))[:, None], w * se**2
    log = (np.log(w) - w * (y - centre) ** 2).sum(1) / 2 - np.log(w.sum(1)) / 2
    variances = borrowed * tau**2 + borrowed**2 / w.sum(1, keepdims=True)
    groups = pp.estimates({"y": y, "se": se}, "y", se="se").groups()
    hold_mixture(
        groups, np.exp(log - log.max()), borrowed * centre + (1 - borrowed) * y, variances, 5e-4
    )


def test_the_weights_of_known_variances():
    y = np.concatenate([45 + np.linspace(-1, 1, 4), 52.5 + np.linspace(-1, 1, 20)])
    fit = pp.means({"y": y, "g": [0] * 4 + [1] * 20}, "y", by="g", mean=50, tau=3, sigma=4)
    groups = fit.groups()
    close(groups["borrowed"], [16 / 52, 16 / 196])
    close(groups["estimate"], [50 - 5 * 36 / 52, 50 + 2.5 * 180 / 196])
    future = fit.predict({"g": [0, 7]}, interval="observation")
    close(future["se"] ** 2, [144 / 52 + 16, 9 + 16])
    assert list(future["seen"]) == [True, False]


def spans():
    x = np.concatenate([3 + np.linspace(-s, s, 10) for s in (0.4, 0.8, 1.2, 1.6, 2)])
    g = np.repeat(np.arange(5), 10)
    data = {"y": 10 * g + x + np.random.default_rng(0).normal(0, 1.5, 50), "x": x, "g": g}
    return pp.slopes(data, "y", x="x", by="g", mean=1, tau=0.6, sigma=1.5)


def test_a_slope_borrows_by_its_span_and_not_its_rows():
    close(spans().groups()["own_se"], [1.86, 0.93, 0.62, 0.46, 0.37], 0, 0.005)
    assert spans().verify().max_difference < 1e-12


def test_verify_catches_the_standard_error_of_a_mean_used_for_a_slope(monkeypatch):
    real = closed_form.cross_products

    def mistaken(rowmap, rows):
        products = real(rowmap, rows)
        alike = np.full_like(products.chain, 10 / np.mean(np.linspace(-1, 1, 10) ** 2) / 1.76)
        products.data[0][:] *= alike / products.chain
        products.chain[:] = alike
        return products

    monkeypatch.setattr(closed_form, "cross_products", mistaken)
    fit = spans()
    close(fit.groups()["own_se"], [1.5 / np.sqrt(10)] * 5)
    assert fit.verify().max_difference > 0.5


def test_a_group_with_no_spread_gets_the_population_slope():
    extra = pd.DataFrame(
        {"school": ["one", "flat", "flat", "flat"], "x": [1, 0.1, 0.1, 0.1], "y": [3, 1, 2, 4]}
    )
    fit = pp.slopes(pd.concat([rows(), extra]), "y", x="x", by="school")
    silent = fit.groups().set_index("school").loc[["one", "flat"]]
    assert silent[["own", "own_se"]].isna().all(axis=None)
    close(silent["borrowed"], [1, 1])
    close(silent["estimate"], silent["population"])


def test_james_stein_and_credibility():
    own = 45**0.5 * np.arcsin(2 * table("efron_morris")["hits"] / 45 - 1)
    fit = pp.estimates({"x": own, "se": np.ones(18)}, "x", se="se", method="james-stein")
    close(fit.groups()["borrowed"], [15 / ((own - own.mean()) ** 2).sum()] * 18)
    claims = pp.means(
        table("hachemeister"), "avg_claim", by="state", weights="n_claims", method="moments"
    )
    close(claims.groups()["estimate"], [2055.165, 1523.706, 1793.444, 1442.967, 1603.285])


@pytest.mark.parametrize("count", [2, 3, 4])
def test_very_few_groups_give_finite_answers_for_a_new_group(count):
    fit = pp.estimates({key: values[:count] for key, values in SCHOOLS.items()}, "y", se="se")
    new = fit.predict({"row": [99]}).iloc[0]
    assert (
        new["lower"] < new["estimate"] < new["upper"]
        and 0 < new["se"] < new["upper"] - new["lower"]
    )


def test_a_group_with_no_trials_is_like_a_new_one():
    data = {"k": [0, 3, 8, 1, 9, 4], "n": [0, 20, 20, 20, 20, 20], "g": list("abcdef")}
    fit = pp.proportions(data, "k", "n", by="g")
    columns = ["estimate", "se", "lower", "upper"]
    assert np.isnan(fit.groups()["own"][0]) and fit.groups()["borrowed"][0] > 0.999
    close(fit.predict({"g": ["new", "b"]})[columns], fit.groups()[columns][:2], 1e-4)


def test_a_new_count_has_its_predictive_interval():
    fit = pp.proportions({"k": [5], "n": [20], "g": [0]}, "k", "n", by="g", mean=0.3, tau=0.5)
    chances = special.expit(
        special.logit(0.3) + 0.5 * special.ndtri((np.arange(4000) + 0.5) / 4000)
    )
    below = stats.binom.cdf(np.arange(51)[:, None], 50, chances).mean(axis=1)
    found = fit.predict({"g": [1], "n": [50]}, interval="observation")
    close(found[["lower", "upper"]], [np.searchsorted(below, [0.025, 0.975]) / 50])


@pytest.mark.parametrize("tau", [0.6, 3])
def test_intervals_for_six_groups_cover_the_truth_and_its_rank(tau):
    rng, se, values, ranks = np.random.default_rng(0), 0.743 / np.linspace(0.4, 2, 6), [], []
    for run in range(400):
        truth = rng.normal(0, tau, 6)
        fit = pp.estimates({"y": rng.normal(truth, se), "se": se}, "y", se="se")
        values.append(fit.groups().eval("lower <= @truth <= upper").mean())
        if run < 100:
            found, place = fit.ranks(), stats.rankdata(-truth)
            ranks.append(np.mean((found["lower"] <= place) & (place <= found["upper"])))
    assert 0.93 < np.mean(values) < 0.98 and np.mean(ranks) > 0.93


def test_design_effect_from_the_actual_sizes():
    fit = pp.means(rows(), "y", by=["district", "school"])
    outer, inner = fit.variances["sd"] ** 2
    members = indicators(rows()["district"]), indicators(rows()["school"])
    v = (
        outer * members[0] @ members[0].T
        + inner * members[1] @ members[1].T
        + fit.sigma**2 * np.eye(fit.n_obs)
    )
    effect = fit.design_effect()
    close(
        [effect.value, effect.effective_n],
        [v.sum() / np.trace(v), fit.n_obs * np.trace(v) / v.sum()],
    )
    close(list(effect.icc.values()), np.array([outer, inner]) / v[0, 0])


def test_the_printout_says_why_the_plain_mean_differs():
    text = " ".join(str(pp.means(table("radon"), "log_radon", by="county")).split())
    assert "plain mean of all rows is 1.225, but the model's mean is 1.313" in text


def test_a_quantile_near_a_gap_between_components_is_not_thrown_across_it():
    from partialpool.posterior.mixture import NormalMixture

    above = np.linspace(0.0249, 0.0251, 400)
    weights = np.array([np.full(400, 0.03), 0.97 - above, above])
    means, sds = np.array([[-3.0], [0.0], [1.0]]), np.array([[0.15], [0.001], [0.1]])
    mixture = NormalMixture(weights, means + 0 * above, sds**2 + 0 * above)
    close(mixture.cdf(mixture.quantile(0.975))[0], np.full(400, 0.975), 0, 1e-4)


@pytest.mark.parametrize("sds", [(0, 0.5), (0.5, 0)])
def test_a_term_that_does_not_vary_beside_one_that_does(sds):
    """In a balanced design, the posterior is a sum over a grid in two SDs, ρ and σ."""
    rng, count = np.random.default_rng(1), 1000
    g, x = np.arange(10 * count) // 10, np.tile([-1.0, 1.0], 5 * count)
    lines = rng.normal(0, sds, (count, 2))
    y = lines[g, 0] + lines[g, 1] * x + rng.normal(size=len(g))
    own = np.column_stack([np.bincount(g, y), np.bincount(g, x * y)]) / 10
    gaps, flat = own - own.mean(axis=0), int(np.argmin(sds))

    middles = (np.arange(42) + 0.5) / 42
    axes = [0.25 * middles if sd == 0 else sd + 0.2 * (middles[1::3] - 0.5) for sd in sds]
    within = np.sum((y - own[g, 0] - own[g, 1] * x) ** 2) / (8 * count)
    noises = within / 10 * np.exp(np.linspace(-0.05, 0.05, 7))  # of a group's own values
    first, second, rho, noise = (a.ravel() for a in np.meshgrid(*axes, 2 * middles - 1, noises))
    between = np.array([[first**2, rho * first * second], [rho * first * second, second**2]]).T
    inverse = np.linalg.inv(between + np.eye(2) * noise[:, None, None])
    logs = (count - 1) * np.linalg.slogdet(inverse)[1] - (inverse * (gaps.T @ gaps)).sum((1, 2))
    logs -= 8 * count * (np.log(noise) + within / 10 / noise)
    weights, pulls = np.exp((logs - logs.max()) / 2), inverse[:, flat] * noise[:, None]
    extreme = np.argsort(-abs(gaps), axis=0)[:5].ravel()
    means = own[extreme, flat] - pulls @ gaps[extreme].T
    variances = (noise * (1 - pulls[:, flat] * (1 - 1 / count)))[:, None]
    mean = np.average(means, 0, weights)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))

    fit = pp.fit("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": g})
    table = fit.groups(term=["Intercept", "x"][flat], given="normal").iloc[extreme]
    assert (abs(table.estimate - mean) / sd).max() < 0.1
    np.testing.assert_allclose(table.se, sd, rtol=0.08)
