"""NEON tallies trees on squares, and its tables may lack some of their rows."""

import numpy as np
import pandas as pd
import pytest
import shapely
from programme_tables import neon_plot, save_neon
from pyproj import Transformer
from sheets import basal_areas, inputs_of

# On the central meridian, where grid north is true north.
PLACE = {"easting": 500_000.25, "northing": 5_075_000.25, "utmZone": "10N"}
SOUTH_WEST, SOUTH_EAST = shapely.box(-20, -20, 0, 0), shapely.box(0, -20, 20, 0)
NORTH_WEST, NORTH_EAST = shapely.box(-20, 0, 0, 20), shapely.box(0, 0, 20, 20)
MIDDLE = shapely.box(-10, -10, 10, 10)


def survey_of(folder, *plots):
    return inputs_of(folder, *save_neon(folder, *plots)).survey


def assert_outline(survey, expected):
    plot = survey.plots.iloc[0]
    outline = shapely.transform(plot["outline"], lambda xy: xy - (plot["x"], plot["y"]))
    assert (outline ^ expected).area < 0.01
    assert plot["area_m2"] == expected.area


@pytest.mark.parametrize(
    ("named", "area_m2", "listed", "expected"),
    [
        ((21, 41), 800, "", SOUTH_WEST | NORTH_EAST),
        (("23_400", "39_100_2"), 800, "", SOUTH_EAST | NORTH_WEST),
        ((21,), 800, "21_400|23_400", SOUTH_WEST | SOUTH_EAST),
        ((21,), 800, "21|39", SOUTH_WEST | NORTH_WEST),
        ((31, 32, 41), 400, "", MIDDLE),
        ((41,), 400, "31_100|32_100|40_100|41_100", MIDDLE),
        ((39,), 400, "", NORTH_WEST),
        ((21,), 1600, "", shapely.box(-20, -20, 20, 20)),
    ],
)
def test_a_plot_is_the_squares_that_were_sampled(tmp_path, named, area_m2, listed, expected):
    plot = neon_plot("A", named, area_m2, subplotsSampled=listed, **PLACE)
    assert_outline(survey_of(tmp_path, plot), expected)


def test_a_stray_record_adds_no_quadrant_and_a_missing_one_is_not_guessed(tmp_path):
    plot = neon_plot("A", (21, 23), **PLACE)
    plot[2][0]["subplotID"] = 41
    survey = survey_of(tmp_path, plot, neon_plot("B", (21,), **PLACE))
    assert_outline(survey, SOUTH_WEST | SOUTH_EAST)
    assert survey.plots.at["B", "outline"] is None


def test_an_own_plot_sheet_gets_the_squares_too(tmp_path):
    _, trees = save_neon(tmp_path, neon_plot("A"))
    plots = "plot,x,y\nA,100.25,200.25\n"
    survey = inputs_of(tmp_path, plots, trees, plots={"area_m2": 800}).survey
    assert_outline(survey, SOUTH_WEST | NORTH_EAST)


def test_sites_in_two_zones_keep_their_distance(tmp_path):
    plots = []
    for name, longitude, zone in (("A", -120.01234, 10), ("B", -119.99234, 11)):
        x, y = Transformer.from_crs(4326, 32600 + zone).transform(45.12345, longitude)
        place = {"easting": x, "northing": y, "utmZone": f"{zone}N"}
        plots.append(neon_plot(name, decimalLatitude=45.12345, decimalLongitude=longitude, **place))
    centres = survey_of(tmp_path, *plots).plots[["x", "y"]].to_numpy()
    assert np.hypot(*(centres[0] - centres[1])) == pytest.approx(1573.5, abs=2)


def test_plots_whose_trees_have_no_rows_are_missing_data_and_not_empty(tmp_path):
    whole = [neon_plot(name) for name in "ABC"]
    no_rows, half, fallen = neon_plot("no rows"), neon_plot("half"), neon_plot("fallen")
    for tree in no_rows[1]:
        tree["eventID"] = "vst_WREF_2015"
    del half[1][5:]
    for tree in fallen[1]:
        tree["plantStatus"] = "Downed"
    empty = neon_plot("empty", quadrants=(), treesPresent="N")
    survey = survey_of(tmp_path, *whole, no_rows, half, fallen, empty)
    assert survey.plots.index.tolist() == ["A", "B", "C", "empty", "fallen"]
    notes = " ".join(map(str, survey.notes))
    assert "report trees but have no rows in vst_apparentindividual.csv: no rows" in notes
    assert "mapped at the visit have no rows in vst_apparentindividual.csv: half" in notes


def test_an_extract_of_the_trees_keeps_its_plots(tmp_path):
    plots = [neon_plot(name) for name in "ABC"]
    for plot in plots:
        del plot[1][::3]
    assert survey_of(tmp_path, *plots).plots.index.tolist() == ["A", "B", "C"]


def test_wind_river(tmp_path, shared):
    names = ("perplotperyear", "apparentindividual", "mappingandtagging")
    plots, *trees = (shared / "data" / "programmes" / "neon" / f"vst_{name}.csv" for name in names)
    survey = inputs_of(tmp_path, plots, trees).survey
    rows = pd.read_csv(trees[0]).merge(pd.read_csv(plots), on="plotID")
    rows = rows[
        rows["plantStatus"].str.startswith("Live") & rows["growthForm"].str.contains("tree")
    ]
    is_small = rows["growthForm"] == "small tree"
    area_m2 = rows["totalSampledAreaShrubSapling"].where(is_small, rows["totalSampledAreaTrees"])
    theirs = (np.pi / 4 * rows["stemDiameter"] ** 2 / area_m2).groupby(rows["plotID"]).sum()
    ours = basal_areas(survey.live_trees, survey.live_trees["trees_per_ha"])
    # NEON's later release has the rows that these three lack.
    assert ours.to_dict() == pytest.approx(
        theirs.drop(["WREF_073", "WREF_075", "WREF_084"]).to_dict(), rel=0.002
    )
    assert shapely.area(survey.plots["outline"]).tolist() == pytest.approx([800] * 14)
