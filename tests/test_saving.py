import base64
import json
import pickle

import numpy as np
import pytest
from kinds import KINDS, fit_of, rows
from support import DATA, close, same_tables

import partialpool as pp

FORMAT_1 = DATA / "format-1"


def new_rows():
    return rows()[:30].assign(school=["new", *rows()["school"][1:30]], se=0.4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_or_pickled_fit_gives_the_same_tables(kind, tmp_path):
    fit = fit_of(kind)
    fit.save(tmp_path / "fit.json")
    pp.load(tmp_path / "fit.json").save(tmp_path / "again.json")
    for copy in (pp.load(tmp_path / "again.json"), pickle.loads(pickle.dumps(fit))):
        for given in (None, "variances", "all"):
            same_tables(copy.groups(given=given), fit.groups(given=given), 1e-7)
        for table in ("fixed", "variances", "correlations"):
            same_tables(getattr(copy, table), getattr(fit, table), 1e-9)
        same_tables(copy.effects(), fit.effects(), 1e-7)
        same_tables(
            copy.predict(new_rows(), "observation"), fit.predict(new_rows(), "observation"), 1e-7
        )
        close(copy.draws(20), fit.draws(20))
        assert (copy.loglik, copy.design_effect()) == (fit.loglik, fit.design_effect())


@pytest.mark.parametrize(
    "kind", ["lines", "slopes ar1", "proportions adjusted", "probit lines", "negative binomial"]
)
def test_a_saved_fit_holds_no_rows_and_says_what_it_cannot_check(kind, tmp_path):
    fit_of(kind).save(tmp_path / "fit.json")
    arrays = [
        entry
        for entry in json.loads((tmp_path / "fit.json").read_text())["objects"]
        if "shape" in entry
    ]
    assert all(
        len(rows()) not in entry["shape"][1:] and entry["shape"] != [len(rows())]
        for entry in arrays
    )
    content = b"".join(base64.b64decode(entry["base64"]) for entry in arrays)
    assert not any(np.float64(value).tobytes() in content for value in rows()["x"])
    assert "could not run" in pp.load(tmp_path / "fit.json").notes[-1]


@pytest.mark.parametrize("name", json.loads((FORMAT_1 / "expected.json").read_text()))
def test_files_of_format_1_still_open(name):
    want = json.loads((FORMAT_1 / "expected.json").read_text())[name]
    found = pp.load(FORMAT_1 / name)
    fit = pp.fit("y ~ x + arm + (1 | school)", found) if isinstance(found, pp.Summary) else found
    close(fit.groups()["upper"][:3], want["upper"], 1e-5)
    close(fit.predict(want["new"])["estimate"], want["predicted"], 1e-5)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, which is newer"),
        (lambda text: "[1, 2]", "not a fit"),
        (lambda text: text.replace('"Basis"', '"Popen"'), "damaged"),
        (lambda text: text.replace('"<f8"', '"O"'), "damaged"),
        (lambda text: text.replace("scale(x)", "I(open('ran', 'w'))"), "not allowed"),
    ],
)
def test_a_bad_file_is_refused(change, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pp.fit("y ~ scale(x) + (1 | school)", rows()).save("fit.json")
    (tmp_path / "fit.json").write_text(change((tmp_path / "fit.json").read_text()))
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.load("fit.json")
    assert not (tmp_path / "ran").exists()


def test_learned_transforms_are_saved(tmp_path):
    fit = pp.fit("y ~ poly(x, 2) + bs(w, df=4) + cr(time, df=3) + scale(u) + (1 | school)", rows())
    fit.save(tmp_path / "fit.json")
    close(
        pp.load(tmp_path / "fit.json").predict(rows()[:9], given="all")["estimate"], fit.fitted[:9]
    )
