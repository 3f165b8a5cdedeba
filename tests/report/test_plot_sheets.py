"""The list of plots and their sheets, in a browser."""

import re
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, cells_of, figures, printed_pages, text_of
from playwright.sync_api import expect
from report_content import make_content, with_plot_sheets

from standwise.report.numbers import attributes_of
from standwise.report.plot_pictures import MAX_DRAWN_RETURNS, sample_returns
from standwise.report.plot_sheets import MAX_PICTURED_PLOTS, pictured_plots
from standwise.returns import Returns

AWKWARD = '"><b id="bold">|&#'
SIDE, ABOVE = "[aria-label='The plot from the side']", "[aria-label='The plot from above']"
UNMAPPED, HEIGHTLESS, TREELESS, UNSCANNED, BARE = "P1", "P2", "P3", "P4", "P5"


@pytest.fixture(scope="module")
def content():
    """P6 was set aside and P7 was moved. Each of the first five lacks something, and is flagged."""
    content = make_content(side=1)
    names = {"P8": AWKWARD}
    plots = content.plots.rename(index=names)
    plots.loc["P6", "status"] = "set aside"
    predictions = content.plot_predictions.replace({"plot_id": names}).query("plot_id != 'P6'")
    content = with_plot_sheets(
        replace(content, plots=plots, plot_predictions=predictions, profiles=[])
    )
    evidence = content.plot_evidence
    trees = evidence.trees[~evidence.trees.plot_id.isin([TREELESS, BARE])].copy()
    trees.loc[trees.plot_id == UNMAPPED, ["east_m", "north_m"]] = np.nan
    trees.loc[trees.plot_id == HEIGHTLESS, "height_m"] = np.nan
    del evidence.returns[UNSCANNED], evidence.returns[BARE]
    evidence.plots.loc["P1":"P7", "flag"] = "the lidar is much higher than the trees"
    evidence.plots.loc["P7", "moved_m"] = 4.26
    return replace(content, plot_evidence=replace(evidence, trees=trees))


@pytest.fixture(scope="module")
def address(content, written):
    return written(content)


@pytest.fixture
def open_plot(visit, address):
    def open_plot(name, **size):
        page = visit(f"{address}#plot={quote(name)}", **size)
        expect(page.locator("#plot-name")).to_have_text(f"Plot {name}")
        page.wait_for_selector("#plot-views:visible, #no-picture:visible")
        return page

    return open_plot


def worst_first(content, attribute):
    pairs = content.plot_predictions.query("attribute == @attribute").set_index("plot_id")
    return list((pairs.predicted - pairs.observed).abs().sort_values(ascending=False).index)


def positions(page, view):
    """The positions of a view's returns, and of its live trees."""
    paths = " ".join(path.get_attribute("d") for path in page.locator(f"{view} .dots").all())
    read = "all => all.map(node => [node.cx.baseVal.value, node.cy.baseVal.value])"
    returns = np.array(re.findall(r"M(\S+) (\S+?)h0", paths), float)
    return returns, np.array(page.eval_on_selector_all(f"{view} circle", read))


def test_plots_are_listed_worst_first_in_the_chosen_attribute(content, visit, address):
    page = visit(address)
    links = page.locator("#plot-list tbody a")
    expect(links).to_have_text(worst_first(content, "volume")[:10])
    page.select_option("#plot-list select", label="Stems")
    page.check("text=All plots")
    expect(links).to_have_text([*worst_first(content, "stems"), "P6"])
    links.first.click()
    page.click("#plot-sheet >> text=Next")
    expect(page.locator("#plot-name")).to_have_text(f"Plot {worst_first(content, 'stems')[1]}")
    page.go_back()
    expect(page.locator("#plot-sheet")).to_be_hidden()
    assert page.title() == content.title


def test_a_sheet_sets_observed_against_predicted(content, open_plot):
    page = open_plot("P7")
    pair = content.plot_predictions.query("plot_id == 'P7' and attribute == 'volume'").iloc[0]
    observed, predicted, error = cells_of(page, "#plot-sheet table")["Volume m³/ha"]
    assert figures(observed) == [round(pair.observed)]
    assert figures(predicted) == [round(pair.predicted), round(1.645 * pair.se)]
    difference = pair.predicted - pair.observed
    assert error.replace("−", "-") == f"{difference:+.0f} ({abs(difference) / pair.observed:.0%})"
    text = text_of(page, "#plot-sheet")
    for words in (
        "Area 400 m²",
        "Live trees measured 4",
        "lidar by 4.3 m",
        "5 of the plot's 9,000",
    ):
        assert words in text
    expect(page.locator("#plot-scatter svg, #plot-diameters svg")).to_have_count(2)
    assert printed_pages(page) == 1


def test_returns_and_trees_are_drawn_in_their_true_places(content, open_plot):
    page = open_plot("P7")
    trees = content.plot_evidence.trees.query("plot_id == 'P7' and live")
    for view, upwards in ((SIDE, "height_m"), (ABOVE, "north_m")):
        returns, tops = positions(page, view)
        # Every tree has a return at its top.
        assert np.linalg.norm(tops[:, None] - returns, axis=2).min(axis=1).max() < 2
        from_the_left = tops[np.argsort(tops[:, 0])]
        expected = trees.sort_values("east_m")[["east_m", upwards]].to_numpy() * [1, -1]
        for axis in (0, 1):
            assert np.corrcoef(from_the_left[:, axis], expected[:, axis])[0, 1] > 0.999


@pytest.mark.parametrize(
    ("plot", "marks", "words"),
    [
        (UNMAPPED, {SIDE: 5, ABOVE: 0}, "no mapped position, so heights are drawn against diam"),
        (HEIGHTLESS, {SIDE: 0, ABOVE: 5}, "The trees have no height to draw."),
        (TREELESS, {SIDE: 0, ABOVE: 0}, "It has no trees to draw."),
        (UNSCANNED, {SIDE: 5, ABOVE: 5}, "No single lidar returns"),
        (BARE, {}, "Live trees measured 0"),
    ],
)
def test_a_sheet_draws_what_there_is_and_says_what_is_lacking(open_plot, plot, marks, words):
    page = open_plot(plot, size=PHONE)
    assert page.locator("#plot-views svg").count() == len(marks)
    assert {view: page.locator(f"{view} .tree").count() for view in marks} == marks
    assert words in text_of(page, "#plot-sheet")
    assert "NaN" not in page.inner_html("#plot-sheet")
    assert page.eval_on_selector("#plot-sheet", "node => node.scrollWidth") == PHONE["width"]


def test_a_plot_that_was_set_aside_shows_why(content, visit, address):
    page = visit(address)
    page.click("#left-out a")
    expect(page.locator("#plot-sheet .cautions")).to_contain_text("Not used (set aside): the lidar")
    expect(page.locator(SIDE)).to_be_visible()
    observed = f"{content.plots.volume['P6']:.0f}"
    assert cells_of(page, "#plot-sheet table")["Volume m³/ha"] == [observed, "–", "–"]


def test_only_the_worst_and_the_doubtful_plots_have_pictures(content, open_plot):
    pictured = pictured_plots(content, attributes_of(content))
    assert len(pictured) == MAX_PICTURED_PLOTS
    wanted = [*worst_first(content, "volume")[:20], *worst_first(content, "stems")[:4], "P6"]
    assert set(wanted) <= set(pictured)
    page = open_plot(content.plots.index.difference(pictured)[0])
    expect(page.locator("#plot-views")).to_be_hidden()
    expect(page.locator("#no-picture")).to_contain_text("drawn for 40 plots")


def test_without_returns_and_trees_a_sheet_has_its_figures(content, visit, written):
    evidence = replace(content.plot_evidence, trees=None, returns={})
    page = visit(written(replace(content, plot_evidence=evidence, densities={})) + "#plot=P7")
    expect(page.locator("#no-picture")).to_contain_text("neither single lidar returns nor")
    expect(page.locator("#plot-sheet svg:visible")).to_have_count(1)


def test_a_plots_name_stays_text(open_plot):
    assert open_plot(AWKWARD).locator("#bold").count() == 0


def test_a_sample_of_returns_keeps_the_profile_and_a_stray_high_return():
    random = np.random.default_rng(0)
    x, y, height = random.uniform(0, 30, (3, 50_000)).astype(np.float32)
    height[123] = 57
    returns = Returns(np.array([0, 0, 50_000]), np.full(2, 900.0), height, x=x, y=y)
    sample = sample_returns(returns, 1)
    assert (len(sample.points_m), sample.count) == (MAX_DRAWN_RETURNS, 50_000)
    assert sample.points_m[-1].tolist() == [x[123], y[123], 57]
    assert pd.Series(sample.points_m[:, 2]).median() == pytest.approx(15, abs=1)
    assert sample_returns(returns, 0) is None
