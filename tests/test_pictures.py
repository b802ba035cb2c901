"""Plots and the report."""

import base64
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from kinds import fit_of, rows
from matplotlib.figure import Figure
from support import close

import partialpool as pp

LABELS = ["<script>alert(1)</script>", "$x^{$", "[red]", "=1+1", "北京", "</script><b>"]


def drawn(fit, name):
    ax = Figure().subplots()
    assert getattr(fit.plot, name)(ax=ax) is ax
    return ax


def test_arrows_run_from_own_to_pooled_in_order_of_precision():
    ax = drawn(fit_of("slopes"), "shrinkage")
    table = fit_of("slopes").groups().sort_values("borrowed", ascending=False)
    arrows = ax.collections[0]
    close([arrows.X, arrows.X + arrows.U], table[["own", "estimate"]].T)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(table["school"])
    assert ax.get_xlabel() == "Slope of y on x"


def test_lines_have_the_tables_slopes():
    lines = drawn(fit_of("lines"), "lines").lines[:36]
    table = fit_of("lines").groups(term="x").sort_values("estimate")
    slopes = [np.diff(line.get_ydata())[0] / np.diff(line.get_xdata())[0] for line in lines]
    close(np.reshape(slopes, (18, 2)), table[["own", "estimate"]])


def test_the_curve_of_tau_is_its_posterior():
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    v = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]) ** 2
    tau, density = (
        drawn(pp.estimates({"y": y, "se": v**0.5}, "y", se="se"), "tau").lines[0].get_data()
    )
    w = 1 / (v + tau[:, None] ** 2)
    exact = np.sqrt(w.prod(1) / w.sum(1)) * np.exp(
        -(w * (y - (w @ y / w.sum(1))[:, None]) ** 2).sum(1) / 2
    )
    close(density, exact * 0.985 / np.trapezoid(exact, tau), 0, 0.08 * density.max())


def odd_fit():
    frame = rows().assign(
        **{"$g^{$": [LABELS[i] for i in rows()["rater"]], "<i>$y^{$": rows()["y"]}
    )
    return pp.slopes(frame, "<i>$y^{$", x="x", by="$g^{$")


def test_labels_stay_text_in_the_notebook_and_the_report(tmp_path):
    odd_fit().report(tmp_path / "page.html")
    for page in (odd_fit()._repr_html_(), (tmp_path / "page.html").read_text("utf-8")):
        assert "&lt;script&gt;alert(1)" in page and not re.search(
            r"<script>alert|<i>\$|</script><b>", page
        )
        assert not re.search(r"""(src|href)=["'](?!data:|#)|url\(|@import""", page)


def test_pictures_are_well_formed_and_leave_matplotlibs_settings_alone(tmp_path):
    labels = ["ward\x0b1", "ward\ufffe2", "北京", "ward\x004"]
    fit = pp.estimates({"g": labels, "y": [1, 4, 2, 9], "se": [1, 1, 2, 1]}, "y", "se", by="g")
    before, paths = dict(matplotlib.rcParams), [tmp_path / "a.html", tmp_path / "b.html"]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(fit.report, paths))
    assert dict(matplotlib.rcParams) == before
    first, second = (path.read_text("utf-8") for path in paths)
    pictures = re.findall(r"svg\+xml;base64,([\w+/=]+)", first)
    texts = ["".join(ElementTree.fromstring(base64.b64decode(p)).itertext()) for p in pictures]
    assert first == second and "北京" in texts[0]


def test_a_picture_says_what_its_values_are_adjusted_for():
    fit, ax = fit_of("proportions adjusted"), Figure().subplots()
    assert drawn(fit, "groups").get_xlabel() == "Proportion of passed, adjusted for x"
    fit.plot.groups(at={"x": 1}, ax=ax)
    assert ax.get_xlabel() == "Proportion of passed, at x = 1"
    close(np.sort(ax.collections[1].get_offsets()[:, 0]), np.sort(fit.groups(at={"x": 1}).estimate))


def test_a_report_on_many_groups_stays_small_and_says_what_it_leaves_out(tmp_path):
    rng = np.random.default_rng(0)
    data = {
        "y": rng.normal(0, 2, 100_000),
        "se": rng.uniform(1, 2, 100_000),
        "id": [f"{'long ' * 12}{i}" for i in range(100_000)],
    }
    pp.estimates(data, "y", se="se", by="id").report(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 5e6
    assert re.search(
        r"leaves out the 9\d,\d{3} groups", (tmp_path / "page.html").read_text("utf-8")
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_table_sorts_and_searches_in_a_browser(tmp_path):
    steps = """<script>addEventListener("load", () => {
        const firsts = () => [...document.querySelectorAll("#groups tbody tr")].map(row => row.cells[0].textContent);
        document.querySelectorAll("#groups th")[2].click();
        const sorted = firsts(), search = document.getElementById("search");
        search.value = "SCRIPT";
        search.dispatchEvent(new Event("input"));
        const drawn = [...document.images].every(image => image.naturalWidth > 0);
        const facts = [sorted.join("|"), firsts().length, drawn, performance.getEntriesByType("resource").length];
        document.body.textContent = "FACTS " + encodeURIComponent(facts.join(";")) + " END";
    })</script>"""
    fit, page = odd_fit(), tmp_path / "page.html"
    fit.report(page)
    page.write_text(page.read_text("utf-8") + steps, "utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    done = subprocess.run(
        ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    order, found, is_drawn, requests = unquote(re.search(r"FACTS (\S+) END", done.stdout)[1]).split(
        ";"
    )
    assert order.split("|") == list(fit.groups().sort_values("own").iloc[:, 0])
    assert (found, is_drawn, requests) == ("2", "true", "0")
