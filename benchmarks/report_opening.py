"""How long a report takes to open in Chromium, and how large it is.

The time runs until the stand table has its rows and the page has been painted. Beside it stands
the CPU time of the page's process, which other work on the machine hardly changes. The best of
three openings counts. For a report of 5,000 stands, keep the results of ``deliverables.py``:

    python benchmarks/deliverables.py --keep estate
    python benchmarks/report_opening.py estate/results/report.html
"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 844}}
# The second frame is asked for only after the first has been painted.
MILLISECONDS_UNTIL_PAINTED = """new Promise((resolve) =>
    requestAnimationFrame(() => requestAnimationFrame(() => resolve(performance.now()))))"""


def opening_seconds(browser, report, screen):
    with browser.new_page(viewport=screen) as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        page.goto(report.resolve().as_uri())
        milliseconds = page.evaluate(MILLISECONDS_UNTIL_PAINTED)
        metrics = session.send("Performance.getMetrics")["metrics"]
        (cpu,) = (metric["value"] for metric in metrics if metric["name"] == "ProcessTime")
        assert page.locator("#stand-table tbody tr").count(), "The report lists no stands."
        return milliseconds / 1000, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("report", type=Path)
    report = parser.parse_args().report
    print(f"{report.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, screen in SCREENS.items():
            seconds, cpu = min(opening_seconds(browser, report, screen) for _ in range(3))
            print(f"{name}: {seconds:.2f} s (target 2), and {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
