"""The report as its reader uses it, in Chromium."""

import csv
import io
import re
import shutil

import numpy as np
import pytest
from kinds import fit_of, rows

import partialpool as pp

playwright = pytest.importorskip("playwright.sync_api")
pypdf = pytest.importorskip("pypdf")
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
ODD = ["<script>alert(1)</script>", "</script><b>", "=1+1", "北京", "007", "<img src=x>"]
LONG = "The Northern Regional Teaching Hospital and Infirmary, ward "
NAMES = [*ODD, "Zürich", *(f"{LONG}{i}" for i in range(193))]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    rng = np.random.default_rng(0)
    data = {"ward": NAMES, "y": rng.normal(0, 3, 200), "se": rng.uniform(1, 2, 200)}
    fit, path = pp.estimates(data, "y", "se", by="ward"), tmp_path_factory.mktemp("r") / "r.html"
    fit.report(path)
    return fit, path


@pytest.fixture
def opened(browser):
    """Opens a page, which must raise no error and make no request."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: asked.is_navigation_request() or faults.append(asked.url))

    def open_(path, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_
    page.close()
    assert faults == []


def names(page):
    return page.locator("#table tbody th").all_text_contents()


def test_a_group_is_found_by_keyboard_and_then_marked_everywhere_and_explained(opened, wards):
    fit, page = wards[0], opened(wards[1])
    page.get_by_label("Find a group").fill("zurich")
    page.keyboard.press("Enter")
    expect(page.locator("#card")).to_contain_text(fit.explain("Zürich"))
    ranks = fit.ranks().set_index("ward").loc["Zürich"]
    expect(page.locator("#table .chosen")).to_contain_text(
        f"{ranks['lower']:.0f} to {ranks['upper']:.0f}"
    )
    expect(page.locator(".plot .marked")).to_have_text(["Zürich"] * 3)

    order = list(fit.groups().sort_values("estimate", ascending=False)["ward"])
    page.locator(".plot").first.press("ArrowRight")
    expect(page.locator("#table .chosen th")).to_have_text(order[order.index("Zürich") + 1])
    dot = page.locator(".highlight .dots").first.bounding_box()
    page.keyboard.press("Escape")
    expect(page.locator(".plot .marked")).to_have_count(0)
    page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
    expect(page.locator("#chosen h2")).to_have_text(order[order.index("Zürich") + 1])


def test_the_table_sorts_by_the_numbers_and_downloads_labels_as_text(opened, wards):
    fit, page = wards[0], opened(wards[1])
    page.get_by_role("button", name="Borrowed").click()  # whose rounded text has many ties
    assert names(page) == list(fit.groups().nlargest(15, "borrowed")["ward"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        labels = [row["ward"] for row in csv.DictReader(file)]
    assert sorted(labels) == sorted(name.replace("=1", "'=1") for name in NAMES)


def test_labels_and_column_names_stay_text(opened, tmp_path):
    frame = rows().assign(**{"<i>g": [ODD[i] for i in rows()["rater"]], "<u>y": rows()["y"]})
    fit = pp.means(frame, "<u>y", by="<i>g")
    fit.report(tmp_path / "odd.html")
    page = opened(tmp_path / "odd.html")
    page.locator("button.row", has_text=ODD[-1]).click()
    expect(page.locator("#chosen")).to_contain_text(fit.explain(ODD[-1]))
    assert sorted(names(page)) == sorted(ODD) and page.locator("img, u").count() == 0
    assert page.title() == "Mean of <u>y, by <i>g"
    assert "&lt;script&gt;alert(1)" in fit._repr_html_() and "<u>" not in fit._repr_html_()


def test_on_a_phone_nothing_overflows_and_names_stay_in_sight(opened, wards):
    page = opened(wards[1], width=360)
    page.locator("#table tbody button").first.click()
    expect(page.locator("#chosen h2")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#table").evaluate("table => table.parentNode.scrollLeft = 1000")
    assert page.locator("#table tbody th").first.bounding_box()["x"] >= 0


def test_paper_gets_every_row_under_its_headings_and_no_controls(opened, wards):
    page = opened(wards[1])
    paper = pypdf.PdfReader(io.BytesIO(page.pdf(format="A4")))
    sheets = [" ".join(sheet.extract_text().split()) for sheet in paper.pages]
    of_table = [sheet for sheet in sheets if re.search(r"(Not clearly|Above|Below) \d+ to", sheet)]
    assert len(of_table) > 3 and all("Borrowed" in sheet for sheet in of_table)
    text = " ".join(sheets)
    assert len(set(re.findall(r", ward (\d+)", text))) == 193
    assert "This is partial pooling" in text and "Download" not in text
    assert len(names(page)) == 15


def test_a_group_over_time_is_marked_in_every_period(opened, tmp_path):
    pp.means(rows().query("time < 4"), "y", by="school", over="time").report(tmp_path / "time.html")
    page = opened(tmp_path / "time.html")
    page.get_by_label("Find a group").fill("s03, 1")
    page.keyboard.press("Enter")
    expect(page.locator("#chosen")).to_contain_text("School s03 in time 1 borrowed")
    expect(page.locator("button.row[aria-pressed=true] bdi")).to_have_text("s03")
    assert page.locator("#groups .highlight .spans").get_attribute("d").count("M") == 4


def test_another_term_is_shown_for_the_same_group(opened, tmp_path):
    fit = fit_of("lines")
    fit.report(tmp_path / "lines.html")
    page = opened(tmp_path / "lines.html")
    page.locator("#table").get_by_role("button", name="s03").click()
    page.locator("#view").select_option("1")
    expect(page.get_by_role("heading", level=1)).to_have_text("Slope of y on x, by school")
    expect(page.locator("#chosen")).to_contain_text(fit.explain("s03", term="x"))
