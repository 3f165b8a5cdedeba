"""Reports of every kind, read by keyboard alone on a desktop and on a phone."""

import re
from dataclasses import replace

import numpy as np
import pytest
from browsing import DESKTOP, PHONE, cells_of, figures, text_of
from playwright.sync_api import expect
from report_content import MEANS, make_content, with_plot_sheets

from standwise.notes import Note
from standwise.report.stand_sheets import MAX_SHEETS

CAUTION = "Set aside, as the trees cannot be those that the lidar saw: 1 plot (P7)."
MAX_TABS = 120


def with_cautions():
    """S1 is not mapped, and S2 only partly."""
    content = make_content()
    stands = content.stands.copy()
    stands.loc[[0, 1], "mapped_pct"] = 0, 60
    stands.loc[0, [*MEANS, "extrapolated_pct"]] = np.nan
    return replace(content, stands=stands, cautions=[Note(CAUTION, is_caution=True)])


def with_most_stands():
    content = make_content(side=71, cells_per_stand=1)
    stands = content.stands[:MAX_SHEETS]
    tables = content.stand_tables[content.stand_tables.stand_id.isin(stands.stand_id)]
    return replace(content, stands=stands, stand_tables=tables)


REPORTS = {
    "cautions": with_cautions,
    "us": lambda: make_content(units="us", unit_m=0.3048),
    "5000 stands": with_most_stands,
}


@pytest.fixture(scope="module", params=REPORTS)
def report(request, written):
    content = with_plot_sheets(REPORTS[request.param]())
    return request.param, content, written(content)


def tab_to(page, query):
    """Press Tab until the focus is on this element, which must then be in view."""
    for _ in range(MAX_TABS):
        page.keyboard.press("Tab")
        if page.evaluate("query => document.activeElement.matches(query)", query):
            return expect(page.locator(":focus")).to_be_in_viewport()
    pytest.fail(f"Tab does not reach {query}.")


def enter(page, text):
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def is_within_the_screen(page, query):
    return page.eval_on_selector(query, "node => node.scrollWidth <= innerWidth")


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_stands_cells_and_plots_are_reached_by_keyboard(report, visit, size):
    kind, content, address = report
    page, volume = visit(address, size), content.attributes["volume"]
    assert is_within_the_screen(page, "html")
    assert (CAUTION in text_of(page, "#summary")) == (kind == "cautions")

    # Open the last stand by its name.
    tab_to(page, "#stands [type=search]")
    last = content.stands.iloc[-1]
    enter(page, last.stand_id)
    expect(page.locator("#sheet-name")).to_have_text(f"Stand {last.stand_id}")
    mean, _ = figures(cells_of(page, "#sheet .stock")[f"Volume {volume.total_unit}"][0])
    assert mean == round(last.volume)
    assert is_within_the_screen(page, "#sheet")
    page.keyboard.press("Escape")
    expect(page.locator("#stands [type=search]")).to_be_focused()
    if kind == "cautions":
        enter(page, "S1")
        expect(page.locator("#own-cautions")).to_contain_text("not mapped")
        page.keyboard.press("Escape")
        expect(page.locator("#sheet")).to_be_hidden()

    # Switch to totals, and read a cell.
    tab_to(page, "#stand-basis")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#stand-table thead")).to_contain_text(f"{volume.total_unit} in all")
    tab_to(page, "#maps .map")
    page.keyboard.press("ArrowUp")
    reading = re.compile(rf"This cell: \d+ ± \d+ {volume.unit}")
    expect(page.locator("#maps .reading:visible").first).to_have_text(reading)

    # Open the worst plot, and step to the next.
    worst = page.locator("#plot-list tbody a").all_text_contents()
    tab_to(page, "#plot-list tbody a")
    page.keyboard.press("Enter")
    expect(page.locator("#plot-name")).to_have_text(f"Plot {worst[0]}")
    tab_to(page, "#plot-sheet [data-step='1']")
    page.keyboard.press("Enter")
    expect(page.locator("#plot-name")).to_have_text(f"Plot {worst[1]}")
    expect(page.locator("#plot-views")).to_be_visible()
    assert is_within_the_screen(page, "#plot-sheet")
    has_metric_units = re.search(r"\b(ha|cm|m)\b", page.text_content("#plot-sheet"))
    assert bool(has_metric_units) == (kind != "us")
    page.keyboard.press("Escape")
    expect(page.locator("#plot-list tbody a").first).to_be_focused()
