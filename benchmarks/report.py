"""The report of many groups: the CPU time to write it, and to use it in Chromium.

python benchmarks/report.py [GROUPS]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import partialpool as pp

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def stores(count):
    rng = np.random.default_rng(0)
    visits = rng.integers(5, 400, count)
    sold = rng.binomial(visits, 1 / (1 + np.exp(-rng.normal(-2, 0.3, count))))
    names = [f"store {number}" for number in range(count)]
    data = {"store": names, "sold": sold, "visits": visits}
    return pp.proportions(data, "sold", out_of="visits", by="store")


def use(path):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        heading = page.locator("#table thead").get_by_role
        steps = {
            "open": lambda: page.goto(path.as_uri()),
            "first letter of a search": lambda: page.fill("#search", "s"),
            "a later letter": lambda: page.fill("#search", "store 54"),
            "choose a group": lambda: page.press("#search", "Enter"),
            "sort by a number": lambda: heading("button", name="Borrowed").click(),
            "sort by name": lambda: heading("button", name="store").click(),
        }
        before = 0
        for name, step in steps.items():
            step()
            page.wait_for_timeout(500)
            metrics = session.send("Performance.getMetrics")["metrics"]
            busy = next(one["value"] for one in metrics if one["name"] == "TaskDuration")
            print(f"{name}: {1000 * (busy - before):,.0f} ms")
            before = busy


if __name__ == "__main__":
    fit = stores(int(sys.argv[1]) if sys.argv[1:] else 100_000)
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "report.html"), time.process_time()
        fit.report(path)
        print(f"write: {time.process_time() - start:.1f} s, {path.stat().st_size / 1e6:.0f} MB")
        use(path)
