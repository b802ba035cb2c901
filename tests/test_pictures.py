"""The Matplotlib plots."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
from kinds import fit_of
from matplotlib.figure import Figure
from support import close

import partialpool as pp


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


def test_a_picture_says_what_its_values_are_adjusted_for():
    fit, ax = fit_of("proportions adjusted"), Figure().subplots()
    assert drawn(fit, "groups").get_xlabel() == "Proportion of passed, adjusted for x"
    fit.plot.groups(at={"x": 1}, ax=ax)
    assert ax.get_xlabel() == "Proportion of passed, at x = 1"
    close(np.sort(ax.collections[1].get_offsets()[:, 0]), np.sort(fit.groups(at={"x": 1}).estimate))


def test_labels_are_drawn_as_text_and_matplotlibs_settings_are_left_alone():
    labels = ["ward\x0b1", "ward\ufffe2", "$x^{$", "<b>"]
    fit = pp.estimates({"g": labels, "y": [1, 4, 2, 9], "se": [1, 1, 2, 1]}, "y", "se", by="g")
    before, picture = dict(matplotlib.rcParams), io.BytesIO()
    drawn(fit, "groups").figure.savefig(picture, format="svg")
    assert dict(matplotlib.rcParams) == before
    assert ElementTree.fromstring(picture.getvalue()).tag.endswith("svg")
