"""`fit_each` gives what a loop of fits would."""

import io

import numpy as np
import pandas as pd
import pytest
from kinds import rows
from scipy.stats import false_discovery_control
from support import close

import partialpool as pp
from partialpool.command.main import main

NAMES = [f"gene{k}" for k in range(6)]


def genes():
    """From no spread between groups to a huge one, in all units, with and without gaps."""
    rng, frame = np.random.default_rng(1), rows().copy()
    school = pd.factorize(frame["school"])[0]
    for k, tau in enumerate([0, 0.2, 1, 1, 3, 50]):
        y = tau * rng.normal(size=18)[school] + 0.1 * k * frame["x"] + rng.normal(size=len(frame))
        frame[NAMES[k]] = (1000 + y * 10.0 ** (k - 3)).where(rng.random(len(y)) > 0.3 * (k % 3))
    return frame


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ x + arm + (1 | school)", {"contrasts": "sum"}),
        ("~ x + offset(u / 1000) + (x | school)", {"weights": "w"}),
        ("~ x + (1 | school) + (1 | rater)", {"method": "ml"}),
    ],
)
def test_each_response_gets_its_own_fit(formula, options):
    table = pp.fit_each(formula, genes(), NAMES, **options)
    for name, found in table.groupby("response"):
        fit = pp.fit(name + formula, genes(), **options)
        assert list(found) == ["response", *fit.fixed, "fdr", "sigma", "loglik"]
        close((found["estimate"].to_numpy() - fit.fixed["estimate"]) / fit.fixed["se"], 0, 0, 1e-4)
        close(found["se"], fit.fixed["se"], 1e-4)
        close(found["df"], fit.fixed["df"], 0.01)
        close(found["sigma"], fit.sigma, 1e-4)
        close(found["loglik"], fit.loglik, 0, 1e-6)
    for _, found in table.groupby("term"):
        close(found["fdr"], false_discovery_control(found["p"]))


def test_what_a_response_cannot_estimate_is_missing():
    frame = rows().assign(flat=1.0, no_a=rows()["y"].where(rows()["arm"] != "a"))
    with pytest.warns(UserWarning, match=r"\('flat'\). The response is constant"):
        table = pp.fit_each("~ x + arm + (1 | school)", frame, ["flat", "no_a", "y"])
    known = table.dropna().groupby("response")["term"].agg(list).to_dict()
    assert known == {"no_a": ["x"], "y": ["Intercept", "x", "arm[T.b]", "arm[T.c]"]}


def test_the_command_takes_a_pattern(tmp_path, capsys):
    genes().to_csv(path := tmp_path / "genes.csv", index=False)
    main(["fit-each", str(path), "~ x + (1 | school)", "--responses", "gene*", "--format", "csv"])
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    close(found["se"], pp.fit_each("~ x + (1 | school)", genes(), NAMES)["se"], 1e-5)


def test_a_wide_file_is_read_by_the_rules_of_a_narrow_one(tmp_path):
    wide = pd.DataFrame({f"y{k}": rows()["y"].abs() * k for k in range(1, 40)}).round(2)
    frame = rows()[["school"]].join(wide)
    typed = frame.assign(y7=frame["y7"].map("${:.2f}".format), y8=frame["y8"].astype(object))
    typed.loc[3, "y8"], frame.loc[3, "y8"] = "NA", np.nan
    typed.to_csv(tmp_path / "wide.csv", index=False)
    found, want = (
        pp.fit_each("~ (1 | school)", d, list(wide)) for d in (tmp_path / "wide.csv", frame)
    )
    close(found["estimate"], want["estimate"])
