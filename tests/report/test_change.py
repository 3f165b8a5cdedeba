"""The report's section on change, from made-up content."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from browsing import PHONE, cells_of, estimate_and_limits, printed_pages, text_of
from change_content import OFFSETS, with_change
from PIL import Image
from report_content import TIMBER_MEANS, make_content

from standwise.notes import Note
from standwise.report.change import change_section
from standwise.report.change.map import change_legend
from standwise.report.intervals import with_intervals
from standwise.report.maps import MAX_OUTLINES, draw_cell_maps
from standwise.report.numbers import attributes_of, leading_attributes

ODD_NAME = '<img src=x onerror="throw 1">|a±b (c) & #1'
LEAF_CAUTION = Note("One flight had no leaves.", "Fly again.", is_caution=True)


def section_of(content):
    attributes = attributes_of(content)
    leading = leading_attributes(content, attributes)
    return change_section(content, attributes, leading, draw_cell_maps(content, attributes[:1]))


def words_of(section):
    return " ".join([section.title, section.extent, *section.figures, *section.comparison])


def even_forest(**settings):
    """Nine stands of 0.64 ha with 320 m³/ha, or 1,843 m³ in all."""
    content = make_content(**settings)
    return replace(content, stands=content.stands.assign(volume=320.0))


@pytest.fixture(scope="module")
def content():
    """The first stand is clearcut, the fifth partly cut, and the last not compared."""
    content = make_content(means=TIMBER_MEANS)
    stands = content.stands.assign(stand_id=[ODD_NAME, *content.stands["stand_id"][1:]])
    content = replace(content, stands=stands, stand_tables=None)
    return with_change(content, uncompared=[8], cautions=[LEAF_CAUTION])


@pytest.fixture(scope="module")
def address(written, content):
    renamed = content.stock.replace({"area": {"S1": ODD_NAME}})
    return written(replace(content, stock=renamed))


def test_the_account_gives_the_dates_the_balance_and_the_cuts():
    words = words_of(section_of(with_change(even_forest())))
    for expected in (
        "Change from 2019 to 2024",
        "(June to August 2019)",
        "5 growing seasons apart",
        "Both cover all of the mapped land, 5.76 ha",
        "1,884 m³ in 2019, and to 1,843 m³ (1,783 to 1,904) in 2024",
        "−41 m³, with a 90% interval of −132 to +50. That includes zero",
        "Growth came to 369 m³ (308 to 429), or 12.8 m³/ha a year (10.7 to 14.9)",
        "Removals came to 410 m³ (342 to 477)",
        "0.640 ha clearcut, in 1 place, and 0.640 ha partly cut, in 1 place",
        "0.91 m further east, 0.30 m further south and 0.15 m higher",
        "60 field plots",
        "15 with the earlier flight and 45 with the later flight",
    ):
        assert expected in words


@pytest.mark.parametrize(("cut", "verdict"), [((), "clear gain"), (range(5), "clear loss")])
def test_a_change_is_clear_if_its_interval_leaves_out_zero(cut, verdict):
    section = section_of(with_change(even_forest(), cut=cut))
    assert verdict in section.summary
    assert section.total_table.rows[0][-1] == verdict.split()[-1]


def test_no_text_of_a_change_misleads_on_whether_it_may_be_zero():
    random = np.random.default_rng(0)
    values = random.normal(0, 300, 2000)
    lows, highs = values - random.uniform(200, 260, 2000), values + random.uniform(200, 260, 2000)
    texts = with_intervals(values, lows, highs, 3, is_change=True)
    for text, low, high in zip(texts, lows, highs, strict=True):
        if "±" in text:
            size, margin = (float(part.replace(",", "")) for part in text[1:].split("±"))
            assert (size <= margin) == (low <= 0 <= high)
    assert sum("±" in text for text in texts) > 1500


def test_us_units_have_no_metres_or_hectares():
    words = words_of(section_of(with_change(even_forest(units="us"), uncompared=[8])))
    assert "3.00 ft further east, 1.00 ft further south and 0.50 ft higher" in words
    assert "The other 1.58 acres of the mapped land (11%) were not compared" in words
    assert not {"m", "ha", "m³", "m³/ha"} & {word.strip(".,") for word in words.split()}


def test_what_is_unknown_is_said_to_be_so():
    offsets = replace(OFFSETS, east_m=None, north_m=None, up_m=None, are_thinned_alike=False)
    unknown = {"earlier_dates": None, "seasons": np.nan, "offsets": offsets}
    section = section_of(with_change(even_forest(), cut=(), **unknown))
    words = words_of(section)
    for expected in ("date unknown", "No removals", "No clearcut", "could not be matched"):
        assert expected in words
    assert "could not be paired" in words
    assert "a year" not in words and "nan" not in words.split()
    assert section.mean_table.header[1] == "Earlier stock"
    assert "Growth per year" not in section.mean_table.header


def test_the_inventorys_interval_is_not_given_to_another_stock():
    for changes in ({"later_is_inventory": False}, {"uncompared": [8]}):
        stock = section_of(with_change(even_forest(), **changes)).figures[0]
        assert "m³ in 2024" in stock


def test_an_amount_without_a_total_is_given_as_a_mean():
    content = with_change(even_forest(means={"stems": 700.0, "volume": 320.0}))
    volume = replace(content.attributes["volume"], unit="points", total_unit=None)
    section = section_of(replace(content, attributes={"volume": volume}))
    assert "327 points in 2019, and to 320 points (309 to 331) in 2024" in section.figures[0]
    assert section.mean_table.rows and not section.total_table.rows


def test_growth_shows_on_the_map_beside_clearcuts(content):
    (volume,) = (shown for shown in attributes_of(content) if shown.name == "volume")
    legend = change_legend(content.change, volume)
    assert legend.breaks == [-value for value in reversed(legend.breaks)]
    # These are a clearcut, a thinning, no change, and the growth of one year and of six.
    classes = legend.classify(320 * np.array([-1, -0.25, 0, 0.03, 0.18]))
    assert list(classes) == sorted(set(classes))
    assert classes[2] == len(legend.colours) // 2

    drawn = section_of(content).map
    image = Image.open(io.BytesIO(base64.b64decode(drawn.cells.image.partition(",")[2])))
    pixels = np.array(image.convert("RGBA")).astype(int)
    red, _, blue, _ = pixels[pixels[..., 3] > 0].T
    assert len(red) == 8 * 16  # The ninth stand is left clear.
    assert (red > blue).sum() == 2 * 16


def test_thousands_of_stands_and_cuts_give_short_lists():
    content = make_content(side=50, cells_per_stand=1, species=["Spruce"], means={"stems": 700.0})
    content = replace(content, stands=content.stands.drop(columns="group"))
    section = section_of(with_change(content, cut=range(2000)))
    assert section.map.outlined_count == MAX_OUTLINES
    assert [len(table.rows) for table in (section.losses, section.gains)] == [5, 5]
    assert len(section.disturbance_table.rows) == 10
    assert not section.group_table.rows
    most_stems = content.stands["stems"][:2000].idxmax()
    assert section.losses.rows[0][0] == content.stands["stand_id"][most_stems]


def test_a_page_without_stands_or_without_common_land(written, visit):
    content = with_change(make_content(means={"stems": 700.0}))
    whole = replace(content.change, table=content.change.table.query("level == 'all'"))
    page = visit(written(replace(content, stands=None, stand_tables=None, change=whole)))
    assert "In stands" not in text_of(page, "#change-disturbances")
    assert not page.locator("#change-losses, #change-groups").count()

    page = visit(written(with_change(content, cut=(), uncompared=range(9))))
    assert "none of the inventoried land in common" in text_of(page, "#change")
    assert not page.locator("#change table, #change-summary").count()


def test_cautions_on_the_change_are_not_taken_for_cautions_on_the_totals(address, visit):
    page = visit(address)
    assert LEAF_CAUTION.fact in text_of(page, "#change .cautions")
    above_totals = text_of(page, "#summary .cautions")
    assert "The change has cautions" in above_totals and LEAF_CAUTION.fact not in above_totals
    assert LEAF_CAUTION.advice not in page.content()
    assert "only the 5.12 ha that both flights cover" in text_of(page, "#change-summary")
    assert page.locator('nav a[href="#change"]').count() == 1


def test_a_listed_stand_opens_a_sheet_with_its_own_change(address, content, visit):
    page = visit(address)
    assert cells_of(page, "#change-disturbances")["1. Clearcut"][0] == ODD_NAME
    page.locator("#change-losses a", has_text=ODD_NAME).click()
    page.wait_for_selector("#sheet[open]")
    assert text_of(page, "#sheet-name") == f"Stand {ODD_NAME}"
    earlier, growth, removed, later, net, direction, _ = cells_of(page, "#sheet-change")[
        "Volume (m³/ha)"
    ]
    shown = [estimate_and_limits(cell)[0] for cell in (earlier, growth, removed, later, net)]
    volume = content.stands["volume"].iloc[0]
    assert shown == pytest.approx(volume * np.array([1.8, 0.2, 1, 1, 0.8]), abs=0.51)
    assert net.startswith("−") and direction == "loss"
    assert LEAF_CAUTION.fact in text_of(page, "#sheet-change")
    assert printed_pages(page) == 1

    page = visit(f"{address}#stand=S9")
    assert "does not cover this stand" in text_of(page, "#sheet-change")
    assert not page.is_visible("#sheet-change table")


def test_the_section_fits_a_phone_and_a_sheet_of_paper(address, visit):
    overflow = "document.documentElement.scrollWidth - innerWidth"
    assert visit(address, PHONE).evaluate(overflow) <= 0
    page = visit(address, {"width": 688, "height": 900})  # A4 within its margins
    page.emulate_media(media="print")
    widths = page.eval_on_selector_all(".changes", "all => all.map(table => table.offsetWidth)")
    page.emulate_media(media="null")
    assert 0 < max(widths) <= 688
