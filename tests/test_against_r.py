"""Values from lme4, lmerTest, pbkrtest, glmmTMB, nlme, metafor, emmeans and clubSandwich."""

import json

import numpy as np
import pytest
from support import DATA, close, path_of, table

import partialpool as pp

CASES = json.loads((DATA / "r_fits.json").read_text("utf-8"))
INFERENCE = json.loads((DATA / "r_inference.json").read_text("utf-8"))


def cases(test):
    return [name for name, case in CASES.items() if test(case)]


def fitted(case):
    options = {"method": case["method"], "weights": case.get("weights"), **case.get("residual", {})}
    if case["family"] != "gaussian":
        options["quadrature"] = case.get("quadrature", 1)
    return pp.fit(case["formula"], path_of(case["data"]), case["family"], **options)


def by_term(frame, column="term"):
    return {frozenset(row[column].split(":")): row for row in frame.to_dict("records")}


def pairs(frame, wanted, column="term"):
    found = by_term(frame, column)
    return [(found[frozenset(want[column].split(":"))], want) for want in wanted]


def hold_fixed(fit, wanted, tolerance):
    assert len(fit.fixed) == len(wanted)
    for got, want in pairs(fit.fixed, wanted):
        close(got["estimate"], want["estimate"], 0, 0.01 * want["se"])
        close(got["se"], want["se"], tolerance)


@pytest.mark.parametrize("name", cases(lambda case: case["kind"] == "fit" and "expected" in case))
def test_fit(name):
    case = CASES[name]
    fit, want = fitted(case), case["expected"]
    assert (fit.n_obs, fit.n_groups) == (want["n_obs"], want["n_groups"])
    if want["loglik"] is not None:
        close(fit.loglik, want["loglik"], 0, 0.02 if case.get("quadrature", 1) > 1 else 2e-4)
    for member in {"sigma", "rho", "dispersion"} & want.keys():
        close(getattr(fit, member) or 0, want[member] or 0, 0.003)
    for level, sd in want.get("sigma_by", {}).items():
        close(fit.sigma_by[level], sd, 0.003)
    hold_fixed(fit, want["fixed"], 0.01 if case["family"] == "gaussian" else 0.02)
    sds = fit.variances.set_index(["factor", "term"])["sd"]
    for sd in want["sd"]:
        close(sds[sd["factor"], sd["term"]], sd["value"], 0.01, 0 if sd["value"] else 1e-6)
    close(fit.correlations["corr"], [c["value"] for c in want.get("corr") or []], 0, 0.01)
    for effect in want["effects"]:
        found = fit.effects(effect["factor"])
        label = found[effect["factor"].split(":")].agg(":".join, axis=1)
        row = found[(label == effect["level"]) & (found["term"] == effect["term"])].iloc[0]
        close(row[["mode", "sd"]], [effect["mode"], effect["sd"]], 0.005, 0.02 * effect["sd"])
    if "fitted" in want:
        close(fit.fitted[:5], want["fitted"], 0.01 if fit.sigma is None else 1e-3)


@pytest.mark.parametrize("name", cases(lambda case: "error" in case))
def test_refusal(name):
    with pytest.raises(pp.PartialPoolError) as refusal:
        fitted(CASES[name])
    assert all(word in str(refusal.value) for word in CASES[name]["error"])


@pytest.mark.parametrize("name", cases(lambda case: case["kind"] == "pool"))
def test_meta_analysis(name):
    case, want = CASES[name], CASES[name]["expected"]
    options = {key: case[key] for key in ("estimate", "se", "toward", "method")}
    fit = pp.estimates(path_of(case["data"]), **options)
    close(fit.tau, want["tau"], 0.002, 0 if want["tau"] else 1e-6)
    hold_fixed(fit, want["fixed"], 0.002)
    if "q" in want:
        spread = fit.heterogeneity
        close(spread.q, want["q"])
        close(
            [spread.i2, spread.tau_lower, spread.tau_upper],
            [want["i2"], *want["tau_ci"]],
            2e-3,
            1e-4,
        )
    groups = fit.groups(given="variances")
    for group in want.get("groups", []):
        got = groups.loc[group["row"], ["estimate", "se"]]
        close(got, [group["estimate"], group["se"]], 0, 0.005 * group["se"])


@pytest.mark.parametrize("name", cases(lambda case: case["topic"] == "inference"))
def test_inference(name):
    fit, want = fitted(CASES[name]), CASES[name]["expected"]
    for got, row in pairs(fit.fixed, want["fixed"]):
        close(got["df"], row["df_satterthwaite"], 0.01)
        close(got["p"], row["p_satterthwaite"], 0.03, 1e-6)
    for got, row in pairs(fit.tests("kenward-roger"), want["fixed"]):
        close([got["se"], got["df"]], [row["se_kenward_roger"], row["df_kenward_roger"]], 0.002)
    for got, row in pairs(fit.anova(), want["anova"]):
        close(*([source[key] for key in ("f", "num_df", "den_df")] for source in (got, row)), 0.01)
    limits = fit.confint().query("not parameter.str.startswith('cor')")
    for got, row in pairs(limits, want["profile_ci"], "parameter"):
        ends = [row["lower"], row["upper"]]
        close([got["lower"], got["upper"]], ends, 0, 0.005 * np.ptp(ends))


@pytest.mark.parametrize("case", INFERENCE["linear"], ids=lambda case: case["data"])
def test_unbalanced_means_pairs_and_robust_errors(case):
    fit = pp.fit(case["formula"], table(case["data"]).drop(index=case["dropped"]))
    means, differences = fit.marginal_means(case["by"]), fit.pairwise(case["by"])
    close(means[["estimate", "se", "df"]].T, list(case["means"].values()), 1e-3)
    close(differences[["estimate", "se", "df"]].T, list(case["pairs"].values())[:3], 1e-3)
    close(differences["p_adjusted"], case["pairs"]["p.value"], 0.01, 1e-6)
    close(fit.anova("kenward-roger")[["f", "den_df"]].T, list(case["kenward_roger"].values()), 2e-3)
    close(fit.tests("cr2")[["se", "df"]].T, list(case["cr2"].values()), 1e-3)


def test_counts_means_tests_profiles_and_links():
    formula, want = "cbind(incidence, size - incidence) ~ period + (1 | herd)", INFERENCE["herds"]
    fit = pp.fit(formula, table("cbpp"), "binomial", quadrature=1)
    close(
        fit.marginal_means("period")[["estimate", "se", "lower"]].T,
        list(want["means"].values()),
        1e-3,
    )
    close(3 * fit.anova("lr")["f"], [want["likelihood_ratio"]], 1e-4)
    close(fit.confint()[["lower", "upper"]][1:], want["profile"], 0, 2e-3)
    for link, expected in want["links"].items():
        other = pp.fit(formula, table("cbpp"), "binomial", link=link, quadrature=1)
        close(other.loglik, expected["loglik"], 0, 2e-4)
        close(other.fixed[["estimate", "se"]], expected["fixed"], 1e-3)
