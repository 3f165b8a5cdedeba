"""The report as its readers use it: with mouse, keyboard and finger, on a phone and on paper."""

import base64
import io
import re
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pytest
from browsing import DESKTOP, PHONE, cells_of, estimate_and_limits, figures, printed_pages, text_of
from PIL import Image, ImageColor
from playwright.sync_api import expect
from report_content import SIZES, TIMBER_MEANS, make_content, with_limits

from standwise.notes import Note
from standwise.report.stand_sheets import MAX_SHEETS

AWKWARD = ["=1+1", "<script>ran()</script>", "a|b ±1 & c/#", "$x^$", '"><b id="bold">']
SET_ASIDE = "Set aside, as the trees cannot be those that the lidar saw: 1 plot (P7)."
ROWS = "#stand-table tbody tr"


@pytest.fixture(scope="module")
def content():
    """64 stands. S01 is not mapped, S02 partly, and S20 is flagged; the last have awkward names."""
    content = make_content(side=8, cells_per_stand=3, species=AWKWARD, means=TIMBER_MEANS)
    names = {f"S{number}": f"S0{number}" for number in range(1, 10)}
    names |= {f"S{number}": name for number, name in enumerate(AWKWARD, start=60)}
    stands, maps = content.stands.replace({"stand_id": names}), content.maps.copy()
    # All of these show as 30.0 or 30.1, and that of S03 becomes 30.1 if it is rounded twice.
    stands["basal_area"] = 30.0499 + 1e-3 * np.random.default_rng(1).permutation(64)
    stands.loc[2, ["basal_area", "extrapolated_pct"]] = 30.04999, 9.6
    stands = with_limits(stands, "basal_area")
    stands.loc[[0, 1], "mapped_pct"] = 0, 60
    stands.loc[0, [*TIMBER_MEANS, "extrapolated_pct"]] = np.nan
    stands.loc[19, "flag"] = "mostly unlike the plots; a flag of the future"
    counted = (content.cells.row >= 3) | (content.cells.column >= 3)
    maps.loc[~counted, ["volume", "volume_se", "applicability"]] = np.nan, np.nan, 3
    check = content.totals.query("area == 'all'")
    return replace(
        content,
        title=AWKWARD[1],
        notes=[Note(fact) for fact in AWKWARD],
        cautions=[Note(SET_ASIDE, is_caution=True)],
        stands=stands,
        maps=maps,
        counted=counted,
        extrapolated_pct=stands["extrapolated_pct"].mean(),
        stand_tables=content.stand_tables.replace({"stand_id": names}),
        stock=content.stock.replace({"area": names}),
        design_check=check[["attribute", "mean", "mean_se", "total", "total_se"]],
    )


@pytest.fixture(scope="module")
def address(content, written):
    return written(content)


@pytest.fixture
def page(visit, address):
    return visit(address)


def names(page):
    return page.eval_on_selector_all(
        f"{ROWS} th", "all => all.map(node => node.firstChild.textContent)"
    )


def open_sheet(page, name):
    page.evaluate("hash => location.hash = hash", f"#stand={quote(name)}")
    expect(page.locator("#sheet-name")).to_have_text(f"Stand {name}")


def pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"))


def test_it_opens_with_cautions_then_timber_carbon_and_value(page):
    cautions = text_of(page, "#summary .cautions")
    assert cautions.startswith("Before you use these figures Only part of the stands is mapped.")
    assert SET_ASIDE in cautions
    lines = cells_of(page, ".headlines tbody")
    labels = ["Volume", "Sawlog volume", "Pulp volume", "Carbon", "Value"]
    assert list(lines) == [f"{label} ± 3.3%" for label in labels]
    # 85 t/ha on 64 stands of 0.36 ha, with a standard error of 2%.
    assert lines["Carbon ± 3.3%"] == ["1,958 t ± 64", "85.0 t/ha ± 2.8"]
    assert page.locator("#species-bars").bounding_box()["y"] < DESKTOP["height"]


@pytest.mark.parametrize(("area", "table"), [("all", "#stock"), ("S20", "#sheet")])
def test_the_stock_tables_are_those_of_the_file(content, page, area, table):
    if area != "all":
        open_sheet(page, area)
    rows = cells_of(page, f"{table} .stock")
    stock = content.stock[content.stock.area == area].set_index(["attribute", "size", "species"])
    assert set(rows[""]) == {"Per ha", "Total", *AWKWARD}
    for label, attribute, size in (
        ("Sawlog volume m³", "sawlog_volume", "all"),
        ("Value", "value", "all"),
        ("Under 17.5 cm", "volume", SIZES[0]),
        ("From 27.5 cm", "volume", SIZES[2]),
    ):
        shown = dict(zip(rows[""], rows[label], strict=True))
        for species in AWKWARD:
            row = stock.loc[attribute, size, species]
            if "±" in shown[species]:
                found = figures(shown[species])
                expected = [row.total, (row.total_high - row.total_low) / 2]
            else:
                found = estimate_and_limits(shown[species])
                expected = [row.total, row.total_low, row.total_high]
            assert found == pytest.approx(expected, abs=0.5)
        whole = stock.loc[attribute, size, "all"]
        assert figures(shown["Total"])[0] == pytest.approx(whole.total, abs=0.5)
        assert figures(shown["Per ha"])[0] == pytest.approx(whole["mean"], abs=0.5)


def test_a_sheet_shows_only_the_species_of_its_stand(content, visit, written):
    lacking = (content.stock.area == "S20") & (content.stock.species == AWKWARD[0])
    page = visit(written(replace(content, stock=content.stock[~lacking])))
    for stand, species in (("S20", AWKWARD[1:]), ("S21", AWKWARD)):
        open_sheet(page, stand)
        assert page.locator("#sheet thead th:visible").count() == 2 + len(species)
        assert page.locator("#sheet tbody tr:first-child td:visible").count() == 2 + len(species)


def test_a_sheet_shows_its_own_place_diameters_and_cautions(content, page):
    open_sheet(page, "S20")
    assert "S20" in page.locator("#locator .names text").all_text_contents()
    trees = content.stand_tables.query("stand_id == 'S20'")
    bars = " ".join(path.get_attribute("d") for path in page.locator(".chart g path").all())
    assert sum(map(float, re.findall(r"v([\d.]+)", bars))) == pytest.approx(
        trees.stems.sum(), abs=1
    )
    shares = trees.groupby("species").basal_area.sum() / trees.basal_area.sum()
    leading = f"Share of basal area: {shares.idxmax()} {shares.max():.0%}"
    assert leading.replace(" ", "") in text_of(page, "#sheet-diameters").replace(" ", "")
    assert "mostly lower than on any field plot, or otherwise unlike" in text_of(
        page, "#own-cautions"
    )
    assert "Flagged: a flag of the future." in text_of(page, "#own-cautions")
    assert SET_ASIDE in text_of(page, "#shared-cautions")
    open_sheet(page, content.stands.query("extrapolated_pct == 0").stand_id.iloc[3])
    expect(page.locator("#own-cautions")).to_be_hidden()


def test_partly_mapped_stands_are_not_scaled_up(content, page):
    assert names(page)[0] == "S02"
    expect(page.locator(ROWS).first.locator(".mark")).to_be_visible()
    open_sheet(page, "S02")
    assert "Only 60% of this stand is mapped" in text_of(page, "#own-cautions")
    total = figures(cells_of(page, "#sheet .stock")["Volume m³"][1])[0]
    assert total == pytest.approx(content.stands.volume[1] * 0.36 * 0.6, abs=0.5)
    open_sheet(page, "S01")
    assert "not mapped" in text_of(page, "#own-cautions")
    expect(page.locator("#sheet .stock")).to_be_hidden()


def test_a_sheet_prints_on_one_page_however_long(page):
    open_sheet(page, "S20")
    assert printed_pages(page) == 1
    page.evaluate("document.querySelector('#own-cautions li').append(' More words.'.repeat(300))")
    assert printed_pages(page, "Letter") == 1


def test_a_link_leads_to_a_stand_whatever_its_name(visit, address):
    for name in AWKWARD[1:3]:
        page = visit(f"{address}#stand={quote(name)}")
        assert page.text_content("#sheet-name") == f"Stand {name}"
    page.click("#sheet >> text=Next")
    expect(page.locator("#sheet-name")).to_have_text(f"Stand {AWKWARD[3]}")
    page.click("text=← Report")
    expect(page.locator("#stand-table")).to_be_in_viewport()
    assert (page.text_content("h1"), page.locator("#bold").count()) == (AWKWARD[1], 0)


def test_back_after_a_click_on_the_map_returns_to_the_map(page, address):
    page.locator("#stand-shapes path").nth(11).click()
    expect(page.locator("#sheet-name")).to_have_text("Stand S12")
    expect(page.locator("#sheet .stock thead")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#sheet")).to_be_hidden()
    expect(page.locator("#stand-map svg")).to_be_in_viewport()
    assert page.url == address


def test_the_map_is_used_and_moved_by_keyboard(page):
    drawing, pointed = page.locator("#stand-map svg"), page.locator("#stand-map output")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return [float(part) for part in drawing.get_attribute("viewBox").split()]

    page.focus("[aria-label='Zoom out']")
    press("Tab", *["ArrowUp"] * 8, *["ArrowLeft"] * 8, "ArrowDown", "ArrowRight")
    expect(pointed).to_contain_text("S10: ")
    before, after = press("+", "+"), press("ArrowRight")
    assert (before[2], after[1]) == (5000, before[1])
    assert after[0] > before[0]
    press("Enter")
    expect(page.locator("#sheet-name")).to_have_text("Stand S11")
    press("Escape")
    expect(drawing).to_be_focused()


def test_focus_is_never_under_the_menu(page):
    page.locator(f"{ROWS} a").nth(40).focus()
    gap = (
        "document.activeElement.getBoundingClientRect().top"
        " - document.querySelector('nav').getBoundingClientRect().bottom"
    )
    for _ in range(25):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(gap) >= 0


def test_the_maps_change_with_the_attribute(page):
    colours = "all => all.map(node => getComputedStyle(node).fill)"
    before = page.eval_on_selector_all("#stand-shapes path", colours)
    page.select_option("#stand-map select", label="Stems")
    assert page.eval_on_selector_all("#stand-shapes path", colours) != before
    expect(page.locator("#stand-map .legend:visible b")).to_have_text("Stems (per ha)")
    page.click("#maps .tabs >> text=Stems")
    expect(page.locator("#maps .legend:visible b").first).to_have_text("Stems (per ha)")


def test_figures_are_rounded_once_and_sorted_unrounded(content, page):
    page.check("text=All attributes")
    rows = cells_of(page, "#stand-table")
    column = rows["Stand"].index("Basal area m²/ha")
    assert rows["S03!"][column].startswith("30.0 ±")
    for ascending in (False, True):
        page.click("#stand-table thead >> text=Basal area")
        expected = list(content.stands.sort_values("basal_area", ascending=ascending).stand_id)
        assert names(page) == expected[:50]
    page.click(".pager >> text=Next")
    assert names(page) == expected[50:]


def test_stands_are_found_and_filtered_and_so_printed(content, page):
    page.fill("[type=search]", "s5")
    assert names(page) == ["S05", *(f"S5{digit}" for digit in range(10))]
    page.fill("[type=search]", "")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(names(page)) == 64
    page.select_option("[aria-label=Group]", label="Town")
    page.select_option("[aria-label='Leading species']", label=AWKWARD[2])
    wanted = content.stands.query("group == 'Town' and leading_species == @AWKWARD[2]")
    assert names(page) == list(wanted.stand_id) != []
    assert f"of {len(wanted)} that match “Town” and" in text_of(page, ".pager")


def test_stands_are_sorted_by_total_as_well_as_per_hectare(content, visit, written):
    stands = content.stands.assign(area=np.random.default_rng(2).uniform(1, 20, 64))
    totals = (stands.volume * stands["area"] * stands.mapped_pct / 100).set_axis(stands.stand_id)
    page = visit(written(replace(content, stands=stands)))
    page.click("#stand-table thead >> text='Volume'")
    per_hectare = names(page)
    page.select_option("#stand-basis", label="Totals")
    assert names(page) == list(totals.nlargest(50).index) != per_hectare
    rows = cells_of(page, "#stand-table")
    largest = list(rows.values())[1][rows["Stand"].index("Volume m³ in all")]
    assert figures(largest)[0] == round(totals.max())
    page.select_option("#stand-basis", label="Per hectare")
    assert names(page) == per_hectare


def test_a_species_finds_its_stands_with_the_largest_share_first(visit, written):
    content = make_content(species=["PIRU", "Beech"])
    mixes = ["PIRU 100%", "PIRU 70%, Beech 30%", "Beech 55%, PIRU 45%", *["PIRU 96%"] * 5, ""]
    stands = content.stands.assign(composition=mixes)
    labels = {"PIRU": "Red spruce (PIRU)"}
    page = visit(written(replace(content, stands=stands, species_labels=labels)))
    page.fill("#stands [type=search]", "bee")
    assert names(page) == ["S3", "S2"]
    expect(page.locator(f"{ROWS} th small")).to_have_text(["Beech 55%", "Beech 30%"])
    for typed in ("spruce", "Red Spr", "piru"):
        page.fill("#stands [type=search]", typed)
        assert names(page) == ["S1", "S4", "S5", "S6", "S7", "S8", "S2", "S3"]


def test_enter_opens_a_single_or_exact_match(page):
    box = page.locator("#stands [type=search]")
    for typed, opened in (("s", None), ("s5", "S05"), ("1+1", "=1+1"), ("none", None), ("", None)):
        box.fill(typed)
        box.press("Enter")
        if opened is None:
            assert "#stand=" not in page.url
            continue
        expect(page.locator("#sheet-name")).to_have_text(f"Stand {opened}")
        page.keyboard.press("Escape")
        expect(box).to_be_focused()


def test_a_cell_is_read_from_the_map_by_pointer_and_keyboard(content, page):
    def expect_reading(attribute, row, column, unit, digits=0):
        cell = content.maps[(content.cells.row == row) & (content.cells.column == column)].iloc[0]
        value, margin = cell[attribute], 1.645 * cell[f"{attribute}_se"]
        expect(reading).to_have_text(f"This cell: {value:.{digits}f} ± {margin:.{digits}f} {unit}")

    def point_at(row, column):
        # The 24 cells each way have a margin of one cell around them.
        x, y = (np.array([column, row]) + 1.5) / 26 * drawing.bounding_box()["width"]
        drawing.hover(position={"x": x, "y": y})

    drawing = page.locator("#maps .map:visible").first
    reading = page.locator("#maps .reading:visible").first
    point_at(1, 1)
    expect(reading).to_have_text("No estimate here.")
    point_at(7, 20)
    expect_reading("volume", 7, 20, "m³/ha")
    for key in ("ArrowDown", "Shift+ArrowLeft"):
        drawing.press(key)
    expect_reading("volume", 8, 10, "m³/ha")
    page.locator("#maps .tabs >> text=Basal area").press("Enter")
    expect_reading("basal_area", 8, 10, "m²/ha", digits=1)


def test_a_large_map_is_read_in_blocks_and_says_so(visit, written, monkeypatch):
    monkeypatch.setattr("standwise.report.cell_readings.MAX_FIGURES", 400)
    content = make_content()
    page = visit(written(replace(content, stands=None)), PHONE)
    drawing = page.locator("#summary .map")
    # The 12 cells each way have a margin of one cell, so the second block holds cells 1 and 2.
    drawing.tap(position=dict.fromkeys("xy", 3 / 14 * drawing.bounding_box()["width"]))
    block = content.maps[np.isin(content.cells.row, [1, 2]) & np.isin(content.cells.column, [1, 2])]
    value, margin = block.volume.mean(), 1.645 * block.volume_se.mean()
    expect(page.locator("#summary .reading")).to_have_text(
        f"These 2 by 2 cells: about {value:.0f} m³/ha, each ± {margin:.0f}"
    )


def test_map_table_and_headline_agree_on_extrapolation(content, page):
    drawn = pixels(page.locator("#extrapolation svg"))
    like, *unlike = (
        (drawn == ImageColor.getrgb(colour)).all(axis=2).sum()
        for colour in ("#d5e5d0", "#eaa85c", "#a8382c")
    )
    share = 100 * sum(unlike) / (like + sum(unlike))
    assert share == pytest.approx(content.extrapolated_pct, rel=0.1)
    text = text_of(page, "#extrapolation")
    assert f"on {content.extrapolated_pct:.0f}% of the mapped area" in text
    affected = content.stands.query("extrapolated_pct >= 9.5")
    assert (
        f"10% or more of their mapped area unlike the plots: the first 10 of {len(affected)}"
        in text
    )
    name, (_, percent) = next(iter(cells_of(page, "#most-affected tbody").items()))
    assert percent == f"{affected.extrapolated_pct.max():.0f}%"
    page.click("#most-affected a")
    expect(page.locator("#sheet-name")).to_have_text(f"Stand {name}")
    assert f"On {percent} of its mapped area" in text_of(page, "#own-cautions")


def test_cells_without_data_are_hatched_and_have_a_key(page):
    figure = page.locator("#maps figure:visible").nth(1)
    drawn = pixels(figure.locator("svg"))
    side = len(drawn)
    unmapped = drawn[side // 16 : side // 8, side // 16 : side // 8].astype(float)
    assert unmapped.mean(axis=2).std() > 20
    expect(figure).to_contain_text("No estimate")


def test_no_text_of_a_chart_is_cut(page):
    sources = page.eval_on_selector_all("img", "all => all.map(node => node.src)")
    charts = [base64.b64decode(source.split(",")[1]).decode() for source in sources]
    assert any(">200,000<" in chart for chart in charts)
    page.set_content("".join(chart[chart.index("<svg") :] for chart in charts))
    cut = """all => all.filter((text) => {
      const [box, frame] = [text, text.ownerSVGElement].map((node) => node.getBoundingClientRect());
      return box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1;
    }).map((text) => text.textContent)"""
    assert page.eval_on_selector_all("text", cut) == []


def test_the_words_say_what_the_figures_are(content, page):
    text = text_of(page, "main")
    pairs = content.plot_predictions.query("attribute == 'volume'")
    median = (pairs.predicted - pairs.observed).abs().median()
    assert f"volume was off by less than {median:.0f} m³/ha" in text
    assert f"The thinnest of those was {content.trees.dbh.min():.1f} cm" in text
    assert "Volume The wood in the stems" in text
    assert "Corrected mean" in text
    assert "“Plot average, no lidar” can score below 0" in text
    for term in ("RMSE is the root", "± is the 90% margin", "H is the share"):
        assert text.count(term) == 1
    assert not re.search(r"typically|Sample's mean|Please note|\b(nan|NaN|undefined|None)\b", text)


def test_on_a_phone_nothing_is_hidden_without_a_cue(visit, address):
    page = visit(address, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    for link in page.locator("nav a").all():
        expect(link).to_be_in_viewport(ratio=1)
    expect(page.locator("#stock .cue:visible")).to_have_count(2)
    heights = "all => all.map(node => node.getBoundingClientRect().height)"
    labels = page.eval_on_selector_all("#stand-map .names text", heights)
    assert len(labels) >= 59
    assert min(labels) >= 12


def test_on_a_phone_a_swiped_row_keeps_its_name_and_opens(visit, address):
    page = visit(address, PHONE)
    row = page.locator(ROWS).nth(3)
    row.locator("td").last.scroll_into_view_if_needed()
    assert page.evaluate("document.querySelector('#stands .scroll').scrollLeft") > 200
    expect(row.locator("a")).to_be_in_viewport(ratio=1)
    row.locator("td").last.tap()
    expect(page.locator("#sheet-name")).to_have_text("Stand S05")
    expect(page.locator("#locator")).to_be_in_viewport(ratio=1)
    assert page.eval_on_selector("#sheet", "node => node.scrollWidth") == PHONE["width"]


def test_on_a_phone_the_next_stand_starts_at_its_first_column(visit, address):
    page = visit(f"{address}#stand=S20", PHONE)
    table = page.locator("#sheet .scroll")
    assert table.evaluate("node => (node.scrollLeft = 200, node.scrollLeft)") > 100
    page.tap("#sheet >> text=Next")
    expect(page.locator("#sheet-name")).to_have_text("Stand S21")
    assert table.evaluate("node => node.scrollLeft") == 0


def test_a_preview_without_scripts_still_lists_the_stands(tab, address):
    with tab.context.browser.new_page(java_script_enabled=False) as preview:
        preview.goto(address)
        expect(preview.locator("#stands tbody tr:visible")).to_have_count(64)


def test_us_units_reach_the_sheets(visit, written):
    content = make_content(units="us", unit_m=0.3048)
    page = visit(f"{written(content)}#stand=S2")
    rows, stand = cells_of(page, "#sheet .stock"), content.stands.iloc[1]
    assert rows[""][0] == "Per acre"
    assert figures(rows["Volume ft³"][1])[0] == pytest.approx(stand.volume * stand["area"], abs=0.5)
    assert "Diameter (in)" in page.text_content("#sheet .chart")
    assert text_of(page, "#locator .scale").split()[1] == "ft"
    assert not re.search(r"\b(ha|cm|m³)\b", text_of(page, "#sheet"))


@pytest.mark.parametrize("count", [MAX_SHEETS, MAX_SHEETS + 1])
def test_thousands_of_stands_have_sheets_up_to_the_limit(visit, written, count):
    content = make_content(side=71, cells_per_stand=1)
    stands = content.stands[:count]
    tables = content.stand_tables[content.stand_tables.stand_id.isin(stands.stand_id)]
    page = visit(written(replace(content, stands=stands, stand_tables=tables)) + "#stand=S4999")
    if count == MAX_SHEETS:
        shown = cells_of(page, "#sheet .stock")["Volume m³"][0]
    else:
        assert "Over 5,000 stands, the report has no sheet" in text_of(page, "#stands")
        assert names(page) == ["S4999"]
        shown = page.locator(f"{ROWS} td").nth(2).inner_text()
    assert figures(shown)[0] == round(stands.volume[4998])
