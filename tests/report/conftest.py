"""A browser, and reports to open in it."""

import shutil

import pytest
from browsing import DESKTOP
from playwright.sync_api import expect, sync_playwright
from report_content import diagnosed

from standwise.report.page import write_report

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture(scope="module")
def tab():
    if CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_page(has_touch=True)
        browser.close()


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    def written(content):
        path = tmp_path_factory.mktemp("browser") / "report.html"
        write_report(path, diagnosed(content))
        return path.as_uri()

    return written


@pytest.fixture
def visit(tab):
    """Load a page afresh. No test may meet an error in a script."""
    errors = []

    def visit(address, size=DESKTOP):
        tab.goto("about:blank")
        tab.set_viewport_size(size)
        tab.goto(address)
        return tab

    def record(error):
        errors.append(error)

    tab.on("pageerror", record)
    yield visit
    tab.remove_listener("pageerror", record)
    assert errors == []
