"""Differences between two arms, against exact likelihoods, closed forms and a known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import EXAMPLES

import partialpool as pp
from partialpool.design.conditional import of_successes
from partialpool.design.moderated import Noise

POSTERIOR = ["estimate", "se", "lower", "upper"]


def counts(
    k=((3, 10, 0, 25, 7), (9, 14, 2, 31, 6)), n=((40, 90, 30, 200, 55), (45, 80, 35, 190, 50))
):
    keys = {"arm": np.repeat(["a", "b"], len(k[0])), "g": np.tile(np.arange(len(k[0])), 2)}
    return pd.DataFrame(keys | {"k": np.ravel(k), "n": np.ravel(n)})


def of_counts(data, size="out_of", **options):
    return pp.differences(data, "k", between="arm", by="g", **{size: "n"}, **options)


def numbers(seed=0, groups=12):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), 20)
    new = np.tile(np.arange(20) < 8, groups)
    y = 5 * g + new * rng.normal(1, 0.7, groups)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "arm": np.where(new, "new", "control"), "y": y})


@pytest.mark.parametrize(
    "successes, trials",
    [((0, 2), (30, 35)), ((3, 7), (10, 10)), ((0, 9), (9, 9)), ((1, 40), (900, 700)),
     ((95, 48), (100, 50)), ((5, 16), (20, 24)), ((3, 1), (10**8, 10**7)),
     ((30_000, 50_000), (100_000, 90_000))],
)  # fmt: skip
def test_the_binomial_rows_have_the_hypergeometric_likelihood(successes, trials):
    cells = np.array([*successes, *np.subtract(trials, successes)]) + 0.5
    reach = np.sqrt((1 / cells).sum()) * np.linspace(-2, 2, 5)
    thetas = np.log(cells[1] * cells[2] / cells[0] / cells[3]) + reach
    k = np.arange(max(sum(successes) - trials[0], 0), min(sum(successes), trials[1]) + 1)
    central = stats.hypergeom.logpmf(k, sum(trials), trials[1], sum(successes))
    exact = -special.logsumexp(central + np.outer(thetas, k - successes[1]), axis=1)
    rows = of_successes(*(np.array(pair, float)[:, None] for pair in (successes, trials)))
    eta = thetas + rows.offsets
    got = (rows.events * eta - rows.sizes * np.logaddexp(0, eta)).sum(axis=0)
    assert np.ptp(got - exact) < 0.02


def test_with_no_spread_the_odds_ratio_is_the_conditional_estimate():
    data = counts()
    k, n = (data[name].to_numpy().reshape(2, -1) for name in "kn")

    def deviance(theta):
        return -stats.nchypergeom_fisher.logpmf(k[1], n.sum(0), n[1], k.sum(0), np.exp(theta)).sum()

    best, fit = optimize.minimize_scalar(deviance), of_counts(data, scale="odds_ratio", tau=0)
    assert fit.fixed["estimate"].item() == pytest.approx(best.x, abs=1e-3)


def test_a_risk_difference_carries_the_doubt_in_the_level():
    """With θ drawn from the fit, and each level from its own Beta, solved by bisection."""
    data, rng = counts(), np.random.default_rng(1)
    k, n = (data[name].to_numpy().reshape(2, -1) for name in "kn")
    theta = np.log(of_counts(data, scale="odds_ratio", tau=0.3).draws(20_000))
    level = rng.beta(k.sum(0) + 0.5, (n - k).sum(0) + 0.5, theta.shape)
    low, high = np.full((2, *theta.shape), np.array([-30.0, 30])[:, None, None])
    for _ in range(25):
        middle = (low + high) / 2
        both = (n[0] * special.expit(middle) + n[1] * special.expit(middle + theta)) / n.sum(0)
        low, high = np.where(both < level, [middle, high], [low, middle])
    want = special.expit(low + theta) - special.expit(low)
    fit = of_counts(data, tau=0.3)
    table = fit.groups()
    for name, values in {
        "estimate": want.mean(0),
        "se": want.std(0),
        "upper": np.quantile(want, 0.975, 0),
    }.items():
        assert (abs(table[name] - values) < 0.1 * table["se"]).all(), name
    assert np.allclose(fit.draws().std(axis=0), table["se"], rtol=0.06)
    for threshold in (0, 0.04):
        assert np.allclose(fit.exceeds(threshold)["p_above"], (want > threshold).mean(0), atol=0.02)


def test_levels_row_order_and_the_baseline_change_nothing():
    data = numbers()
    want = pp.differences(data, "y", between="arm", by="g").groups()
    moved = data.assign(y=-data["y"] + 1000 * np.sin(data["g"])).sample(frac=1, random_state=0)
    got = pp.differences(moved, "y", between="arm", by="g", baseline="new").groups()
    assert np.allclose(got[["own", *POSTERIOR]], want[["own", *POSTERIOR]], atol=1e-5)
    forward, back = (of_counts(counts(), baseline=arm).groups() for arm in "ab")
    assert (abs(forward["lower"] + back["upper"]) < 0.06 * forward["se"]).all()


def test_unlike_spreads_are_kept_and_like_ones_are_shared():
    rng, sizes = np.random.default_rng(0), np.full((2, 300), 30.0)
    noise = rng.chisquare(29, (2, 300))
    truth = np.outer([1, 4], rng.lognormal(0, 1.5, 300))
    assert np.log(Noise.of(sizes, truth * noise, np.zeros(300)).variances / truth).std() < 0.2
    assert np.allclose(Noise.of(sizes, 7 * noise, np.zeros(300)).variances, 7, rtol=0.12)


def test_the_effect_over_all_rows_is_the_stratified_one():
    data = counts()
    k, n = (data[name].to_numpy().reshape(2, -1) for name in "kn")
    p, shares = k / n, n.sum(0) / n.sum()
    row = of_counts(data).overall().iloc[0]
    assert row["estimate"] == pytest.approx((p[1] - p[0]) @ shares)
    se = np.sqrt((p * (1 - p) / (n - 1)).sum(0) @ shares**2)
    assert row["upper"] - row["estimate"] == pytest.approx(1.96 * se, rel=1e-3)


@pytest.mark.parametrize("size", ["out_of", "exposure", None])
def test_a_group_with_one_arm_borrows_everything(size):
    if size:
        fit = of_counts(counts().drop(index=5), size)
    else:
        fit = pp.differences(numbers().query("g > 0 or arm == 'new'"), "y", between="arm", by="g")
    first = fit.groups().iloc[0]
    assert np.isnan(first["own"]) and first["borrowed"] > 0.999 and first["upper"] > first["lower"]
    assert "1 group had only one arm" in fit.notes[0]
    assert "had no data" in fit.explain(0)


def test_a_saved_fit_keeps_its_arms(tmp_path):
    fit = of_counts(counts(), scale="ratio")
    fit.save(tmp_path / "fit.json")
    loaded = pp.load(tmp_path / "fit.json")
    assert np.allclose(loaded.groups()[POSTERIOR], fit.groups()[POSTERIOR], rtol=0.01)
    assert "ratio of the proportion of k (b over a)" in str(loaded)


REFUSALS = {
    "exactly two arms, but 'arm' has 3": lambda: of_counts(counts().assign(arm=[*"abcabcabca"])),
    "exactly two arms, but 'arm' has 1": lambda: of_counts(counts().assign(arm="a")),
    "no arm of arm called 'c'": lambda: of_counts(counts(), baseline="c"),
    "0 groups of 'g' had both arms": lambda: of_counts(counts().assign(g=range(10))),
    "have no odds": lambda: of_counts(counts(), "exposure", scale="odds_ratio"),
    "set no limit": lambda: of_counts(counts(k=((0,) * 5, (1,) * 5))),
    "needs counts": lambda: pp.differences(numbers(), "y", between="arm", by="g", scale="ratio"),
    "give n= and sd=": lambda: pp.differences(counts(), "k", between="arm", by="g"),
    "leave 'arm' out": lambda: pp.differences(numbers(), "y", between="arm", by=["g", "arm"]),
    "'n' varies within a group": lambda: of_counts(counts(), toward="~ n"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refused(cause):
    with pytest.raises(pp.PartialPoolError, match=cause):
        REFUSALS[cause]()


def test_a_plan_has_the_two_sample_standard_error():
    plan = pp.plan.differences(n=100, tau=1, sigma=3, share=0.2)
    assert plan.groups()["own_se"].item() == pytest.approx(3 * np.sqrt(1 / 20 + 1 / 80))
    assert plan.half_weight == pytest.approx(9 / 0.16)


def test_the_command_gives_the_same_table(command):
    path, words = EXAMPLES / "resumes.csv", "--out-of sent --between names --by job --format csv"
    status, output, _ = command("differences", str(path), "called", *words.split())
    want = pp.differences(path, "called", out_of="sent", between="names", by="job").groups()
    got = [float(line.split(",")[6]) for line in output.splitlines()[1:]]
    assert status == 0 and np.allclose(got, want["estimate"])


def revenue(rng, power=1, groups=30):
    """Each arm's summary, where the noise is a share of a level that varies many-fold."""
    levels, rows = rng.lognormal(0, 1, groups), rng.integers(200, 2000, groups)
    truth = levels**power * rng.normal(0.15, 0.05, groups)
    means = rng.normal([levels, levels + truth], levels / np.sqrt(rows))
    sds = levels * np.sqrt(rng.chisquare(rows - 1, (2, groups)) / (rows - 1))
    keys = {"arm": np.repeat(["a", "b"], groups), "g": np.tile(np.arange(groups), 2)}
    columns = {"y": means.ravel(), "sd": sds.ravel(), "n": np.tile(rows, 2)}
    return pd.DataFrame(keys | columns), truth, levels


def of_summaries(data):
    return pp.differences(data, "y", between="arm", by="g", n="n", sd="sd")


@pytest.mark.parametrize("power", [0, 1])
def test_the_largest_groups_are_covered_whether_or_not_lifts_are_shares(power):
    rng, found = np.random.default_rng(power), []
    for _ in range(25):
        data, truth, levels = revenue(rng, power)
        table = of_summaries(data).groups(given="normal").assign(truth=truth)
        found.append(table.iloc[np.argsort(levels)[-6:]])
    top = pd.concat(found)
    assert top.truth.between(top.lower, top.upper).mean() > 0.88
    assert np.mean((top.estimate - top.truth) ** 2) < 0.7 * np.mean((top.own - top.truth) ** 2)


def test_shares_of_a_level_keep_the_arms_own_figures_and_ignore_the_level(tmp_path):
    data = revenue(np.random.default_rng(2))[0]
    fit = of_summaries(data)
    table, (old, new) = fit.groups(), (arm for _, arm in data.groupby("arm"))
    own = new.y.to_numpy() - old.y.to_numpy()
    errors = np.sqrt((new.sd.to_numpy() ** 2 + old.sd.to_numpy() ** 2) / old.n.to_numpy())
    assert "in keeping with its own noise" in " ".join(str(fit).split())
    np.testing.assert_allclose(table.own, own)
    np.testing.assert_allclose(table.own_se, errors, rtol=0.02)
    shares, whole = old.n / old.n.sum(), fit.overall().iloc[0]
    assert whole.estimate == pytest.approx(shares @ own)
    assert whole.upper - whole.estimate == pytest.approx(
        1.96 * np.hypot.reduce(shares * errors), 0.02
    )

    moved = data.assign(y=10 * data.y + 100 * np.sin(data.g), sd=10 * data.sd).iloc[::-1]
    np.testing.assert_allclose(of_summaries(moved).groups()[POSTERIOR], 10 * table[POSTERIOR], 1e-4)
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(pp.load(tmp_path / "fit.json").groups(), table)


def test_the_variances_are_the_means_of_their_exact_posteriors():
    rng = np.random.default_rng(3)
    sizes = rng.integers(2, 12, (2, 200)).astype(float)
    noise = Noise.of(sizes, rng.lognormal(0, 1.5, 200) * rng.chisquare(sizes - 1), np.zeros(200))
    assert noise.spread == pytest.approx(1.5**2, rel=0.25) and noise.normality > 0.8
    logs = np.linspace(-15, 25, 4001)[:, None]
    masses = stats.chi2.pdf(noise.squares / np.exp(logs), noise.df) / np.exp(logs)
    masses *= stats.norm.pdf(logs, noise.centre, np.sqrt(noise.spread))
    exact = np.average(np.exp(logs) + 0 * masses, axis=0, weights=masses)
    np.testing.assert_allclose(noise.variances, noise.by_arm * exact, rtol=0.03)


def tiny_segments(draw, groups=5000):
    """About five rows in each arm, and a lift that is a share of a level that varies many-fold."""
    rng = np.random.default_rng(4)
    levels, rows = rng.lognormal(0, 1, groups), rng.lognormal(1.6, 0.8, groups).astype(int).clip(2)
    truth, g = levels * rng.normal(0.15, 0.05, groups), np.repeat(np.arange(groups), 2 * rows)
    arm = np.arange(len(g)) % 2
    data = {"g": g, "arm": arm, "y": draw(rng, levels[g] + arm * truth[g], levels[g])}
    return pd.DataFrame(data), truth


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, mean, sd: rng.normal(mean, sd),
        lambda rng, mean, _: rng.gamma(0.7, mean / 0.7),
        lambda rng, mean, _: rng.gamma(2, 2.5 * mean) * (rng.random(len(mean)) < 0.2),
    ],
    ids=["normal", "skewed", "mostly zeros"],
)
def test_thousands_of_tiny_segments_are_covered(draw):
    data, truth = tiny_segments(draw)
    table = pp.differences(data, "y", between="arm", by="g").groups(given="normal")
    assert ((table.lower < truth) & (truth < table.upper)).mean() > 0.92
    assert (table.se / table.own_se).median() < 0.4


def test_rows_that_are_all_alike_do_not_make_a_group_certain():
    data = tiny_segments(lambda rng, mean, sd: rng.normal(mean, sd), 50)[0]
    errors = []
    for value in (0.0, 0.1, 1e6 / 3):
        data.loc[data.g < 10, "y"] = value
        errors.append(pp.differences(data, "y", between="arm", by="g").groups().own_se)
    np.testing.assert_allclose(errors[1:], [errors[0]] * 2)
    assert errors[0][:10].min() > errors[0][10:].min()


def mostly_zeros(rng, count):
    return rng.gamma(2, 5, count) * (rng.random(count) < 0.1)


def typical_score(fit):
    typical = fit.overall().iloc[1]
    return 3.92 * typical.estimate / (typical.upper - typical.lower)


def no_effect(seed, draw, groups=2000, rows=33, share=0.1):
    """By default, the new arm often has only one or two rows in a segment."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), rng.lognormal(np.log(rows), 0.8, groups).astype(int).clip(4))
    y = rng.lognormal(0, 0.7, groups)[g] * draw(rng, len(g))
    return pd.DataFrame({"g": g, "arm": rng.random(len(g)) < share, "y": y})


@pytest.mark.parametrize(
    "draw",
    [lambda rng, count: rng.lognormal(0, 1.2, count), mostly_zeros],
    ids=["skewed", "mostly zeros"],
)
def test_one_large_row_in_a_small_arm_is_no_lift(draw):
    scores = []
    for seed in range(6):
        fit = pp.differences(no_effect(seed, draw), "y", between="arm", by="g")
        table = fit.groups()
        assert (table.lower < 0).all() and (table.upper > 0).all()
        scores.append(typical_score(fit))
    assert abs(np.sum(scores)) / np.sqrt(6) < 2.6
    assert "one large row" in fit.shape().description
    assert "outlier" not in set(fit.check()["check"])


def test_the_typical_difference_allows_for_the_error_of_the_arms_ratio():
    studies = (no_effect(seed, mostly_zeros, 500, rows=20, share=0.5) for seed in range(50))
    scores = [typical_score(pp.differences(data, "y", between="arm", by="g")) for data in studies]
    assert 0.75 < np.std(scores) < 1.3


def test_a_large_segment_stands_out_among_many_tiny_ones():
    rng = np.random.default_rng(1)
    g, arm = np.repeat(np.arange(-30, 0), 5000), rng.random(150_000) < 0.25
    y = rng.lognormal(-0.72, 1.2, 150_000) * (1 + 1.0 * (arm & (g == -30)))
    tiny = no_effect(0, lambda rng, count: rng.lognormal(-0.72, 1.2, count))
    data = pd.concat([pd.DataFrame({"g": g, "arm": arm, "y": y}), tiny])
    table = pp.differences(data, "y", between="arm", by="g").groups()
    assert table.estimate[0] == pytest.approx(table.own[0], rel=0.1)
    assert list(table.g[table.lower > 0]) == [-30]


def test_outlying_segments_stay_out_where_their_rows_are_enough_to_show_it():
    rng = np.random.default_rng(0)
    g, arm = np.repeat(np.arange(300), 40), np.arange(12_000) % 2
    data = {"g": g, "arm": arm, "y": rng.standard_t(4, 12_000) + 6 * arm * (g < 3)}
    table = pp.differences(data, "y", between="arm", by="g").groups()[:3]
    assert ((table.lower < 6) & (table.upper > 6) & (table.se < 0.6)).all()
