import base64
import io
import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_content import TIMBER_MEANS, diagnosed, make_content

from standwise.estimation.inventory_dates import InventoryDates
from standwise.report.maps import draw_cell_maps
from standwise.report.numbers import attributes_of, leading_attributes
from standwise.report.page import write_report
from standwise.report.remarks import accuracy_remarks, diameter_remarks, total_cautions
from standwise.report.stand_sheets import distributions_of
from standwise.report.stand_table import hide_tree_means_of_bare_stands

NO_TREES = {
    "stock": None,
    "stand_tables": None,
    "trees": None,
    "validation_diameters": None,
    "densities": {},
}


@pytest.fixture(scope="module")
def content():
    return make_content()


@pytest.fixture
def render(tmp_path):
    def render(content):
        write_report(tmp_path / "report.html", diagnosed(content))
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render


def words(page):
    body = re.sub(r"<(script|style).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def with_scores(content, model, **scores):
    validation = content.validation.copy()
    chosen = (validation.model == model) & (validation.attribute == "basal_area")
    validation.loc[chosen, list(scores)] = list(scores.values())
    return diagnosed(replace(content, validation=validation))


def remarks_and_headings(content):
    attributes = attributes_of(content)
    remarks = accuracy_remarks(content, attributes[1])
    headings = [caution.heading for caution in total_cautions(content, attributes)]
    return " ".join(remark.text for remark in remarks), headings


def test_the_report_opens_with_totals_and_needs_no_other_file(content, render):
    page = render(content)
    text = words(page)
    # 30 ± 1.645 × 0.6 m²/ha, on nine stands of 0.64 ha.
    assert "Basal area ± 3.3% 173 m² ± 6 30.0 m²/ha ± 1.0" in text[:600]
    assert re.findall(r'<section id="([^"]+)', page) == re.findall(r'<a href="#([\w-]+)"', page)
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    assert "Three noise returns were dropped." in text
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_each_cell_is_drawn_in_the_colour_of_its_legend_class(content, render):
    maps = render(replace(content, **NO_TREES)).split('<section id="maps">')[1]
    first_map = maps.split("</figure>")[0]
    png = base64.b64decode(re.search(r"image/png;base64,([^\"]+)", first_map)[1])
    pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGBA"))
    drawn = ["#" + bytes(pixel[:3]).hex() for pixel in pixels[pixels[..., 3] > 0]]
    colours = re.findall(r'<span style="--colour:(#\w+)', first_map)
    breaks = [float(label) for label in re.findall(r"<small>(\d+)</small>", first_map)]
    assert drawn == [colours[sum(v > b for b in breaks)] for v in content.maps.volume]


def test_a_partly_mapped_forest_is_called_so_before_its_totals(content, render):
    stands = content.stands.assign(mapped_pct=[100, 50, *[0] * 7])
    stands.loc[2:, ["volume", "volume_se", "extrapolated_pct"]] = np.nan
    totals = content.totals.assign(mapped_area=0.96)
    text = words(render(replace(content, stands=stands, totals=totals, **NO_TREES)))
    warning = "describe 0.960 ha, 17% of the stands' 5.76 ha"
    assert (
        text.index("Only part of the stands is mapped")
        < text.index(warning)
        < text.index("Total on")
    )
    assert "Of 9 stands: 1 partly mapped, 7 not mapped." in text


@pytest.mark.parametrize("cells", [0, 9])
def test_plots_alone_make_a_report_without_totals(content, render, cells):
    bare = replace(
        content,
        stands=None,
        totals=content.totals[:0],
        cells=content.cells.take(slice(cells)),
        maps=content.maps[:cells],
        counted=np.zeros(cells, dtype=bool),
        extrapolated_pct=np.nan,
        profiles=[],
        plots=content.plots.assign(status=["off the lidar"] * 2 + ["ok"] * 58),
        **NO_TREES,
    )
    text = words(render(bare))
    assert "No area is mapped." in text
    assert "off the lidar P1, P2 2" in text
    assert "Total on" not in text
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_us_units_and_a_crs_in_feet(render):
    page = render(replace(make_content(units="us", unit_m=0.3048), **NO_TREES))
    text = words(page)
    assert "30.0 ft²/acre" in text
    assert "66 ft square" in text
    assert not re.search(r"\bha\b", text)
    percent, label = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["map"][
        "scaleBars"
    ][0]
    # The stands are 240 m across, with a thirtieth of that as a margin on each side.
    assert label == "200 ft"
    assert percent == pytest.approx(100 * 200 * 0.3048 / 256, rel=0.01)


def test_a_sound_model_gets_no_caution(content):
    text, headings = remarks_and_headings(content)
    pairs = content.plot_predictions.query("attribute == 'basal_area'")
    closer = sum(abs(pairs.predicted - pairs.observed) < 4.5)
    assert f"4.5 m²/ha, or 15% of the plots' mean; {closer} of 60 plots were off by less." in text
    assert "The model cuts the RMSE of the plots' average by 62%" in text
    assert "40% smaller than with nearest neighbours, and about the same as with plain" in text
    assert headings == []


@pytest.mark.parametrize(
    ("model", "scores", "expected", "heading"),
    [
        ("mean", {"rmse": 4.6}, "no better than using the average", "The lidar adds little."),
        ("mean", {"rmse": 3.0}, "50% worse than using the average", "The lidar adds little."),
        ("knn", {"rmse": 3.75}, "20% larger than with nearest neighbours", None),
        (
            "delivered",
            {"pic90": 0.7},
            "70% of plots. They are too narrow",
            "Some intervals are too narrow.",
        ),
        ("delivered", {"pic90": 0.84}, "may be chance", None),
        ("delivered", {"bias": -2.0, "srb": -0.5}, "2.0 m²/ha too low", None),
        ("delivered", {"rmse": np.nan}, "Too few plots", None),
    ],
)
def test_a_weak_model_is_called_weak(content, model, scores, expected, heading):
    text, headings = remarks_and_headings(with_scores(content, model, **scores))
    assert expected in text
    assert headings == ([heading] if heading else [])


def test_a_warning_in_a_closed_tab_is_marked_on_its_button(content, render):
    page = render(replace(with_scores(content, "delivered", bias=-2.0, srb=-0.5), **NO_TREES))
    assert re.findall(r'>([^<>]+)<span class="mark" title="Has a warning"', page) == ["Basal area"]


def test_extrapolation_and_a_disagreeing_sample_are_raised_beside_the_totals(content):
    check = pd.DataFrame({"attribute": ["volume", "stems"], "mean": [290, 705], "mean_se": 8.0})
    doubtful = diagnosed(replace(content, extrapolated_pct=40.0, design_check=check))
    unlike, disagrees = total_cautions(doubtful, attributes_of(content))
    assert unlike.text.startswith("40% of the mapped area")
    assert "estimate of volume differs" in disagrees.text


def test_diameters_without_skill_are_called_so(content):
    assert "explain 41%" in diameter_remarks(content)[0].text
    useless = replace(content, validation_diameters=content.validation_diameters.assign(H=-0.1))
    assert "no better than" in diameter_remarks(useless)[0].text


def test_pooling_species_and_classes_loses_no_stems():
    content = replace(make_content(species=[f"sp{n}" for n in range(30)]), class_width=0.5)
    distributions = distributions_of(content)
    assert distributions.classes <= 40
    for series, stems in zip(distributions.stands, content.stands.stems, strict=True):
        assert len(series) == 8
        assert series[-1][0] == -1
        assert sum(sum(row[3]) for row in series) == pytest.approx(stems, abs=2)


@pytest.mark.parametrize("shift", [0, 2.5, -7.5])
def test_classes_are_drawn_about_their_middles(content, shift):
    tables = content.stand_tables.assign(dbh_class=content.stand_tables.dbh_class + shift)
    distributions = distributions_of(replace(content, stand_tables=tables))
    first = distributions.stands[0][0][2]
    assert distributions.start + (first + 0.5) * distributions.class_width == 7.5 + shift


def test_a_stand_without_stems_shows_no_mean_diameter(content):
    stands = content.stands.assign(stems=[0.2, *[500] * 8], qmd=40.0)
    attributes = content.attributes | {"qmd": content.measures["qmd"]}
    shown = hide_tree_means_of_bare_stands(
        replace(content, stands=stands, attributes=attributes)
    ).stands
    assert list(shown.qmd.isna()) == [True] + [False] * 8
    assert shown.volume.notna().all()


@pytest.mark.parametrize(
    ("names", "leading"),
    [
        (list(TIMBER_MEANS), ["volume", "sawlog_volume", "pulp_volume", "carbon", "value"]),
        (["stems", "qmd", "basal_area"], ["basal_area", "stems", "qmd"]),
        (["stems", "biomass"], ["biomass", "stems"]),
    ],
)
def test_the_report_leads_with_what_there_is_of_timber_carbon_and_value(names, leading):
    content = make_content(means=TIMBER_MEANS)
    content = replace(content, attributes={name: content.attributes[name] for name in names})
    assert [
        attribute.name for attribute in leading_attributes(content, attributes_of(content))
    ] == leading


def test_a_plot_column_of_volume_leads_whatever_its_name(content):
    measure = content.attributes["volume"]
    names = ["top", "ba_ha", "lor", "qmdbh", "dens", "AGB_ha", "V_ha"]
    content = replace(content, attributes=dict.fromkeys(names, measure), volume_column="V_ha")
    assert leading_attributes(content, attributes_of(content))[0].name == "V_ha"


@pytest.mark.parametrize(("top_height", "is_explained"), [(23.5, True), (26.0, False)])
def test_a_top_height_under_loreys_height_is_explained(render, top_height, is_explained):
    content = make_content(1, means={"stems": 700, "lorey_height": 24.4, "top_height": top_height})
    text = words(render(replace(content, **NO_TREES, profiles=[])))
    assert ("Top height is under Lorey's height here because" in text) == is_explained


def test_plot_columns_alone_are_reported_as_the_crew_gave_them(content, render):
    stands = content.stands.drop(columns=["leading_species", "composition", "flag", "group"])
    text = words(render(replace(content, stands=stands, plot_columns=["volume"], **NO_TREES)))
    assert "Volume As the plot sheet gives it" in text
    assert "Per ha Total Volume m³ 320 ± 11 1,843 ± 61 Basal area" in text
    assert "leading species" not in text.lower()


def test_a_large_map_keeps_the_share_of_scattered_extrapolation():
    content = make_content(side=1, cells_per_stand=720)
    image = draw_cell_maps(content, []).extrapolation.image
    classes = np.asarray(Image.open(io.BytesIO(base64.b64decode(image.split(",")[1]))))
    shown = np.isin(classes, (1, 2)).sum() / (classes <= 2).sum()
    assert 100 * shown == pytest.approx(content.extrapolated_pct, rel=0.05)


def test_the_method_says_whether_the_intervals_allow_for_growth(content, render):
    grown = replace(content, dates=InventoryDates(year=2024.5, is_projected=True))
    allowed, left_out = "for growing the plots to another year", "for growth and felling since"
    as_measured, as_grown = words(render(content)), words(render(grown))
    assert left_out in as_measured and allowed not in as_measured
    assert allowed in as_grown and left_out not in as_grown
    assert "or for felling and damage that the lidar does not show." in as_grown
