"""Selecting stands in the report, whose totals must be those that Python gives the same stands."""

import io
from dataclasses import replace
from urllib.parse import urlencode

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from browsing import PHONE, cells_of, printed_pages, text_of
from patchy_forest import SOUTH, WEST, run_and_keep, write_patchy_forest
from playwright.sync_api import expect

from standwise import estimate
from standwise.estimation.selection import Selectable
from standwise.io.outputs import unescape_formula
from standwise.report.intervals import MAX_LOPSIDEDNESS, with_intervals
from standwise.units import ACRE_HA

SPECIES = ("Spruce", "=cmd|' /C calc'!A0", '<b id="bold">Björk')
UNMAPPED, PARTLY, LARGE, INNER, CROSSING = range(24, 29)
AWKWARD = {3: "=1+1", 4: '"><script>ran()</script>', 5: "a,b&id=S9#", 6: "@Åsen; -x"}
STATUS, SHEET = "#stands [role=status]", "#selection-sheet"
FIGURES = ["total", "total_se", "total_low", "total_high"]


def with_odd_stands(stands):
    """Add two stands beyond the lidar's edge, and three that overlap each other and the others."""
    corners = [(-300, 0, -200, 100), (-90, 200, 35, 330), (255, 205, 555, 505)]
    corners += [(300, 250, 410, 350), (370, 310, 470, 420)]
    outlines = shapely.box(*(np.array(corners) + (WEST, SOUTH) * 2).T)
    columns = {"stand_id": ["far", "edge", "large", "inner", "crossing"], "owner": [0, 1, 2, 2, 0]}
    stands.loc[list(AWKWARD), "stand_id"] = list(AWKWARD.values())
    return pd.concat([stands, gpd.GeoDataFrame(columns, geometry=outlines, crs=stands.crs)])


@pytest.fixture(scope="module")
def timber(tmp_path_factory):
    """Trees of three species with products, in US units, on stands of every awkward kind."""
    amounts = ["stems", "basal_area", "volume", "merchantable_volume", "sawlog_volume"]
    amounts += ["pulp_volume", "value", "volume:Spruce", "sawlog_volume:>31"]
    project = write_patchy_forest(
        tmp_path_factory.mktemp("timber"),
        species=SPECIES,
        more=with_odd_stands,
        units="us",
        model={"folds": 2, "attributes": amounts},
    )
    return run_and_keep(project)


def without_trees(folder, stands):
    """A forest of which only a plot column is known, mapped by another method than the default."""
    model = {"method": "ridge", "folds": 2, "attributes": ["fuel"]}
    sections = {"trees": None, "products": None, "attributes.fuel": {"unit": "t/ha"}}
    return run_and_keep(write_patchy_forest(folder, stands, model=model, **sections))


@pytest.fixture(scope="module")
def fuel(tmp_path_factory):
    return without_trees(tmp_path_factory.mktemp("fuel"), stands=24)


def show(page, forest, positions):
    """Follow a link to the sheet of these stands."""
    names = forest.stands["stand_id"].iloc[list(positions)]
    query = urlencode([("selection", "totals"), *(("id", name) for name in names)])
    page.evaluate(
        """query => new Promise((resolve) => {
            addEventListener("hashchange", resolve, { once: true });
            location.hash = query;
        })""",
        query,
    )
    expect(page.locator(SHEET)).to_have_attribute("aria-busy", "false")


def saved_text(page):
    with page.expect_download() as download:
        page.get_by_text("Save as CSV").press("Enter")
    return download.value.path().read_text(encoding="utf-8")


def saved(page):
    """The selection's own rows of the CSV file."""
    table = pd.read_csv(io.StringIO(saved_text(page))).query("level == 'selection'")
    table["species"] = table["species"].map(unescape_formula)
    return table.set_index(["attribute", "species"])


def in_python(forest, estimates, name, kind, index):
    """An area's totals in the project's units, for these attributes and species."""
    areas, stock = estimates.areas, estimates.stock
    (area,) = np.flatnonzero((areas["name"] == name) & (areas["kind"] == kind))
    rows = []
    for attribute, species in index:
        tables = estimates.mean, estimates.se, estimates.low, estimates.high
        means = [table[attribute][area] for table in tables]
        if species != "all":
            cell = 0, list(stock.classes.species).index(species), -1, stock.names.index(attribute)
            means = [table[cell] for table in estimates.stock_tables(np.array([area]))]
        measure = forest.model.presentation.measure(attribute)
        to_total = measure.factor * measure.areas_per_ha * areas["mapped_ha"][area]
        rows.append(np.multiply(means, to_total))
    return pd.DataFrame(rows, index, FIGURES)


def beside_groups(page, forest, groups):
    """The figures of some selections in the page, and those of the same stands as groups."""
    estimates, in_page, expected = forest.regrouped(groups), {}, {}
    for name, positions in groups.items():
        show(page, forest, positions)
        in_page[name] = saved(page)[FIGURES]
        expected[name] = in_python(forest, estimates, name, "group", in_page[name].index)
    return pd.concat(in_page), pd.concat(expected)


def misses(in_page, expected):
    """How far the standard errors, the widths and the limits differ, as shares of the first two.

    The upper limit of an estimate of nothing may be next to nothing too, since most of its draws
    are zero. It is judged by the width that its standard error would give.
    """
    differences = in_page - expected
    width = expected["total_high"] - expected["total_low"]
    width = width.mask(expected["total"] == 0, np.maximum(width, 3.29 * expected["total_se"]))
    shares = {
        "se": differences["total_se"] / expected["total_se"],
        "width": (differences["total_high"] - differences["total_low"]) / width,
        "limit": differences[["total_low", "total_high"]].abs().max(axis=1) / width,
    }
    return pd.DataFrame(shares).abs()


GROUPS = {
    "bare and low": [1, 2],
    "west": [0, 3, 4, 5, 6],
    "apart": [7, 23],
    "east": [*range(8, 23)],
}


@pytest.mark.parametrize("name", ["timber", "fuel"])
def test_any_stands_have_the_figures_that_they_would_have_as_a_group(request, visit, name):
    forest = request.getfixturevalue(name)
    in_page, expected = beside_groups(visit(forest.address), forest, GROUPS)
    assert len(in_page) == 4 * {"timber": 7 * 4 + 1, "fuel": 1}[name]
    np.testing.assert_allclose(in_page["total"], expected["total"], rtol=1e-5)
    assert (misses(in_page, expected).max() < [0.03, 0.07, 0.05]).all()


def test_the_command_gives_the_same_stands_the_same_figures(timber, visit):
    positions = [10, 11, 13, 16]
    show(page := visit(timber.address), timber, positions)
    in_page = saved(page).query("attribute != 'sawlog_volume:>31'")[FIGURES]
    stands = timber.stands[["stand_id", "geometry"]].iloc[positions]
    stock = estimate(timber.results, stands).tables["stock"]
    stock = stock.query("area == 'all' and size == 'all'")
    expected = stock.set_index(["attribute", "species"]).loc[in_page.index, FIGURES]
    np.testing.assert_allclose(in_page["total"], expected["total"], rtol=1e-5)
    assert (misses(in_page, expected).max() < [0.03, 0.07, 0.05]).all()


def test_the_coarsest_draws_still_give_the_margins(timber, visit, written, monkeypatch):
    monkeypatch.setattr("standwise.estimation.compact_draws.MAX_WORDS", 1)
    # So few stands would otherwise be held almost wholly by the components.
    monkeypatch.setattr("standwise.estimation.compact_draws.COMPONENT_COUNT", 2)
    selectable = Selectable.of(timber.estimates, timber.content.selectable.amounts)
    assert selectable.draws.levels == 3
    page = visit(written(replace(timber.content, selectable=selectable)))
    in_page, expected = beside_groups(page, timber, GROUPS)
    differences = misses(in_page, expected)
    assert differences.xs("all", level="species")["se"].max() < 0.1
    assert (differences.median() < 0.05).all()
    assert "holds their errors in a rounded form" in text_of(page, SHEET)
    show(page := visit(timber.address), timber, [0, 1])
    assert "rounded form" not in text_of(page, SHEET)


def test_a_stand_a_group_and_the_whole_have_their_published_figures(timber, visit):
    page, groups = visit(timber.address), timber.stands["group"].to_numpy()
    for name, kind, positions in (
        ("S1", "stand", [1]),
        ("edge", "stand", [PARTLY, UNMAPPED]),
        ("2", "group", np.flatnonzero(groups == "2")),
        ("all", "all", range(len(groups))),
    ):
        show(page, timber, positions)
        in_page = saved(page)[FIGURES]
        expected = in_python(timber, timber.estimates, name, kind, in_page.index)
        np.testing.assert_allclose(in_page, expected, rtol=1e-5, atol=1e-9)


def test_the_sheet_reads_as_the_other_stock_tables_do(timber, visit):
    page = visit(timber.address)
    show(page, timber, range(len(timber.stands)))
    rows = cells_of(page, f"{SHEET} .stock")
    assert rows[""][:2] == ["Per acre", "Total"] and set(rows[""][2:]) == set(SPECIES)
    assert len(rows) == 9 and rows.items() <= cells_of(page, "#stock .stock").items()
    show(page, timber, [0])
    rows = cells_of(page, f"{SHEET} .stock")
    page.evaluate("location.hash = 'stand=S0'")
    expect(page.locator("#sheet")).to_be_visible()
    page.evaluate(
        "document.querySelectorAll('#sheet td, #sheet th').forEach(c => c.hidden = false)"
    )
    assert rows.items() <= cells_of(page, "#sheet .stock").items()


def test_intervals_are_worded_as_in_python(fuel, visit):
    random = np.random.default_rng(0)
    values = random.lognormal(2, 3, 3000) * random.choice([0, 1, 1, 1, -1], 3000)
    below, above = random.lognormal(0, 3, 3000) * random.uniform(0.6, 1.4, (2, 3000))
    lows = np.where(values < 0, values - below, np.maximum(values - below, 0))
    figures = values, lows, values + above, random.integers(0, 3, 3000)
    texts = visit(fuel.address).evaluate(
        "([rows, limit]) => rows.map((row) => intervalText(...row, limit))",
        [np.transpose(figures).tolist(), MAX_LOPSIDEDNESS],
    )
    assert texts == with_intervals(*figures)


def test_shared_land_counts_once_and_the_sheet_says_so(timber, visit):
    page = visit(timber.address)
    outlines = timber.stands.geometry.to_numpy()
    under_large = np.flatnonzero(shapely.intersects(outlines, outlines[LARGE])).tolist()
    # The large stand has 9 ha. The others, of 1.1 ha each, lie in it and share 0.16 ha.
    for positions, hectares, tolerance in (
        ([LARGE, INNER, CROSSING], 9, 0.03),
        ([INNER, CROSSING], 2.04, 0.03),
        ([LARGE, INNER], 9, 0.03),
        (under_large, shapely.union_all(outlines[under_large]).area / 1e4, 1e-5),
    ):
        in_page, expected = beside_groups(page, timber, {"sale": positions})
        assert saved(page)["mapped_acres"].iloc[0] == pytest.approx(hectares / ACRE_HA, rel=1e-5)
        np.testing.assert_allclose(in_page["total"], expected["total"], rtol=tolerance)
        assert misses(in_page, expected)["se"].max() < 0.1
        cautions = text_of(page, f"{SHEET} [data-part=cautions]")
        assert "The land that they share counts once" in cautions
        assert ("standwise estimate" in cautions) == (tolerance > 1e-5)


def test_land_that_is_not_mapped_is_named_and_adds_nothing(timber, visit):
    page = visit(timber.address)
    show(page, timber, [20, 21])
    assert "mapped part" not in text_of(page, SHEET) and "overlap" not in text_of(page, SHEET)
    without = saved(page)
    show(page, timber, [20, 21, UNMAPPED])
    pd.testing.assert_frame_equal(saved(page), without)
    assert "Not mapped, and so not in these figures: far." in text_of(page, SHEET)
    show(page, timber, [20, PARTLY])
    assert "Only the mapped part is in these figures: edge." in text_of(page, SHEET)
    show(page := visit(timber.address), timber, [UNMAPPED])
    expect(page.locator(f"{SHEET} .stock")).to_be_hidden()
    assert saved(page)[FIGURES].isna().all(axis=None)
    page.keyboard.press("Escape")
    expect(page.locator(STATUS)).to_have_text("1 stand selected, not mapped")


def test_users_text_stays_text_in_the_page_the_link_and_the_file(timber, visit):
    page = visit(timber.address)
    for name in AWKWARD.values():
        page.get_by_label(f"Select {name}", exact=True).check()
    page.click("#stands [data-totals]")
    page = visit(page.url + "&id=gone")
    expect(page.locator("[data-part=names]")).to_have_text(", ".join(AWKWARD.values()))
    assert "Not in this report, and left out: gone." in text_of(page, SHEET)
    assert page.locator("#bold").count() == 0
    text = saved_text(page)
    table = pd.read_csv(io.StringIO(text))
    assert text.startswith("\ufeff")
    names = ["selection", "'=1+1", AWKWARD[4], AWKWARD[5], f"'{AWKWARD[6]}"]
    assert table["area"].unique().tolist() == names
    assert set(table["species"]) == {"all", "Spruce", f"'{SPECIES[1]}", SPECIES[2]}
    volumes = table.query("attribute == 'volume' and species == 'all'")
    assert set(volumes["unit"] + volumes["total_unit"]) == {"ft³/acreft³"}
    of_stands = timber.results.stands["volume_total"].iloc[list(AWKWARD)]
    np.testing.assert_allclose(volumes["total"].iloc[1:], of_stands, rtol=1e-5)


def test_a_filter_selects_its_stands_and_other_filters_keep_them(fuel, visit):
    page = visit(fuel.address)
    page.select_option("[data-filter=group]", "1")
    page.get_by_role("button", name="Select the 8 found").click()
    page.select_option("[data-filter=group]", "All groups")
    assert page.locator(".pick :checked").count() == 8
    total = fuel.results.totals.set_index("area").loc["1"]
    expect(page.locator(STATUS)).to_contain_text(
        f"8 stands selected, {total.area_ha:.2f} ha. fuel {total.total:,.0f}"
    )
    page.get_by_role("button", name="Select all").click()
    page.fill("#stands [type=search]", "S2")
    page.get_by_role("button", name="Deselect the 5 found").click()
    expect(page.locator(STATUS)).to_contain_text("19 stands selected")
    page.click("#stands [data-clear]")
    expect(page.locator(STATUS)).to_have_text("No stand is selected.")
    assert page.locator(".selected").get_attribute("d") == "" and "#" not in page.url


def test_the_keyboard_alone_selects_opens_and_returns(fuel, visit):
    page = visit(fuel.address)
    page.focus("#stand-map svg")
    for key in ("ArrowRight", "Space", "ArrowRight", "Space", "ArrowDown", "Space", "Space"):
        page.keyboard.press(key)
    expect(page.locator(STATUS)).to_contain_text("2 stands selected")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#selection-name")).to_have_text("Selection of 2 stands")
    page.keyboard.press("Escape")
    expect(page.locator("#stand-map [data-totals]")).to_be_focused()
    page.focus("#stand-table tbody a")
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    expect(page.get_by_label("Select S0", exact=True)).to_be_focused()
    expect(page.locator(STATUS)).to_contain_text("3 stands selected")


def test_on_a_phone_a_tap_selects_only_while_the_button_is_pressed(timber, visit):
    page = visit(timber.address, PHONE)

    def tap(position):
        page.locator("#stand-shapes path").nth(position).tap()

    page.tap("#select-on-map")
    tap(INNER)
    page.locator(".pick").first.tap(position={"x": 3, "y": 3})
    expect(page.locator(STATUS)).to_contain_text("2 stands selected")
    page.locator(".pick").last.scroll_into_view_if_needed()
    expect(page.locator("#stands [data-totals]")).to_be_in_viewport()
    page.tap("#stands [data-totals]")
    expect(page.locator("[data-part=names]")).to_have_text("S0, inner")
    for box in ("document.documentElement", f"document.querySelector('{SHEET}')"):
        assert page.evaluate(f"{box}.scrollWidth") <= PHONE["width"]
    page.tap(f"{SHEET} [data-close]")
    page.tap("#select-on-map")
    tap(CROSSING)
    expect(page.locator("#sheet-name")).to_have_text("Stand crossing")


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_sheet_prints_on_one_page(timber, visit, paper):
    page = visit(timber.address)
    show(page, timber, range(1, len(timber.stands)))
    assert printed_pages(page, paper) == 1


def test_the_most_stands_are_only_unpacked_when_one_is_selected(tmp_path, visit):
    forest = without_trees(tmp_path, stands=5000)
    total = forest.results.stands["fuel_total"].iloc[1:].sum()
    page = visit(forest.address, PHONE)
    assert page.evaluate("loadingSums === undefined")
    page.get_by_role("button", name="Select all").press("Enter")
    page.get_by_label("Select S0", exact=True).press("Space")
    page.locator("#stands [data-totals]").press("Enter")
    expect(page.locator("[data-part=names]")).to_contain_text("S150 and 4,849 more")
    assert saved(page)["total"].item() == pytest.approx(total, rel=1e-5)
    whole = forest.results.totals.query("area == 'all'")
    assert saved(page)["total_se"].item() == pytest.approx(whole["total_se"].item(), rel=0.03)


def test_with_more_stands_the_page_points_to_the_command(tmp_path, visit, monkeypatch):
    for module in ("report.stand_sheets", "workflow.publish.deliverables"):
        monkeypatch.setattr(f"standwise.{module}.MAX_SHEETS", 10)
    page = visit(without_trees(tmp_path, stands=12).address)
    assert page.locator(".selection-bar, .pick, #selection-data").count() == 0
    assert "Over 10 stands" in text_of(page, "#stands")
    assert "standwise estimate gives the total of any of them" in text_of(page, "#stands")
