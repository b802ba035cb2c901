import base64
import json
import pickle

import numpy as np
import pytest
from kinds import KINDS, fit_of, rows
from support import DATA, close, same_tables

import partialpool as pp
from partialpool.store.document import digest

FORMAT_1 = DATA / "format-1"


def new_rows():
    return rows()[:30].assign(school=["new", *rows()["school"][1:30]], se=0.4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_or_pickled_fit_gives_the_same_tables(kind, tmp_path):
    fit = fit_of(kind)
    spec = fit._design.spec
    fit.save(tmp_path / "fit.json")
    pp.load(tmp_path / "fit.json").save(tmp_path / "again.json")
    for copy in (pp.load(tmp_path / "again.json"), pickle.loads(pickle.dumps(fit))):
        for given in (None, "variances", "all"):
            same_tables(copy.groups(given=given), fit.groups(given=given), 1e-7)
        for table in ("fixed", "variances", "correlations"):
            same_tables(getattr(copy, table), getattr(fit, table), 1e-9)
        same_tables(copy.effects(), fit.effects(), 1e-7)
        if not spec.between:
            same_tables(*(f.predict(new_rows(), "observation") for f in (copy, fit)), 1e-7)
        close(copy.draws(20), fit.draws(20))
        assert copy.loglik == fit.loglik
        if not (fit._design.relation or spec.between or spec.survey_weights):
            assert copy.design_effect() == fit.design_effect()


@pytest.mark.parametrize(
    "kind", ["lines", "slopes ar1", "proportions adjusted", "probit lines", "negative binomial"]
)
def test_a_saved_fit_holds_no_rows_and_says_what_it_cannot_check(kind, tmp_path):
    fit_of(kind).save(tmp_path / "fit.json")
    arrays = []
    json.loads((tmp_path / "fit.json").read_text(), object_hook=lambda found: arrays.append(found))
    arrays = [entry for entry in arrays if "base64" in entry]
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
    term = "Intercept" if fit._design.spec.kind == "fit" else None
    close(fit.groups(term=term)["upper"][:3], want["upper"], 1e-5)
    close(fit.predict(want["new"])["estimate"], want["predicted"], 1e-5)


def with_new_digest(text):
    found = json.loads(text)
    return json.dumps(found | {"sha256": digest(found)})


def edited(*path, to):
    """A careful edit, which mends the digest."""

    def change(text):
        found = place = json.loads(text)
        for key in path[:-1]:
            place = place[key]
        place[path[-1]] = to
        return with_new_digest(json.dumps(found))

    return change


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3, which is newer"),
        (lambda text: text.replace('"version": 2', '"version": 0'), "no format version 0"),
        (lambda text: "[1, 2]", "not a fit"),
        (lambda text: text.replace('"s03"', '"s30"'), "damaged: it has changed"),
        (lambda text: with_new_digest(text.replace('"<f8"', '"O"')), "damaged"),
        (lambda text: with_new_digest(text.replace("scale(x)", "I(open('ran', 'w'))")), "not allowed"),
        (edited("model", "family", to="os"), "damaged: family must be"),
        (edited("coding", "rows", to="many"), "damaged: int was expected"),
        (edited("coding", "scale", to=2.0), "damaged: its check values"),
        (edited("optimum", "scalars", "sigma", to=2.0), "damaged: its parameters"),
        (edited("parameters", 0, "estimate", to=2.0), "damaged: its parameters"),
        (edited("evidence", "at_optimum", "nodes", "roots", to=[]), "damaged"),
    ],
)  # fmt: skip
def test_a_bad_file_is_refused(change, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pp.fit("y ~ scale(x) + (1 | school)", rows()).save("fit.json")
    (tmp_path / "fit.json").write_text(change((tmp_path / "fit.json").read_text()))
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.load("fit.json")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "old, new",
    [
        ('"Basis"', '"Popen"'),
        ('"<f8"', '"O"'),
        ('"n_obs"', '"rows"'),
        ('"ref": 3}', '"ref": 3000}'),
        ('"gaussian"', '"poisson"'),
    ],
)
def test_a_bad_file_of_format_1_is_refused(old, new, tmp_path):
    (tmp_path / "fit.json").write_text((FORMAT_1 / "lines.json").read_text().replace(old, new))
    with pytest.raises(pp.PartialPoolError, match="damaged"):
        pp.load(tmp_path / "fit.json")


def test_another_program_can_read_the_model_and_its_parameters(tmp_path):
    fit = fit_of("lines")
    fit.save(tmp_path / "fit.json")
    found = json.loads((tmp_path / "fit.json").read_text())
    assert (found["version"], found["written_by"]) == (2, pp.__version__)
    close(pp.fit(found["model"]["formula"], rows()).loglik, found["optimum"]["loglik"])
    named = {entry["name"]: entry["estimate"] for entry in found["parameters"]}
    close([named[term] for term in fit.fixed["term"]], fit.fixed["estimate"])
    close([named["sd:school:x"], named["sigma"]], [fit.variances["sd"][1], fit.sigma])
    # White space is no part of the digest.
    (tmp_path / "fit.json").write_text(json.dumps(found, indent=2))
    assert pp.load(tmp_path / "fit.json").method == fit.method


def test_learned_transforms_are_saved(tmp_path):
    fit = pp.fit("y ~ poly(x, 2) + bs(w, df=4) + cr(time, df=3) + scale(u) + (1 | school)", rows())
    fit.save(tmp_path / "fit.json")
    close(
        pp.load(tmp_path / "fit.json").predict(rows()[:9], given="all")["estimate"], fit.fitted[:9]
    )
