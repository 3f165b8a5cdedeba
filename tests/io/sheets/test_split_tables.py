"""Trees and plots that come in several tables, or in another shape, give the same survey."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from pyproj import Transformer
from shapely import box
from sheets import (
    advised,
    basal_areas,
    basal_areas_read,
    cruise,
    error_of,
    inputs_of,
    project_of,
    save_frames,
    save_layer,
)

from standwise.errors import InputError
from standwise.io.sheets.coordinates import read_angle
from standwise.io.sheets.plots import read_plots
from standwise.workflow.check import check

PLOTS, TREES = cruise()
TRUE_BASAL_AREAS = pytest.approx(basal_areas(TREES).tolist())
TREES_BY_PLOT = dict(list(TREES.groupby("plot_id")))
UTM = "EPSG:25832"


@pytest.mark.parametrize("names", [("Trees", "Trees (2)"), ("Crew A", "Crew B")])
@pytest.mark.parametrize("cut", [96, 100])
def test_trees_that_continue_on_another_worksheet(tmp_path, names, cut):
    rest = TREES[cut:].rename(columns={"dbh_cm": "DBH (cm)"}).iloc[:, ::-1]
    path = save_frames(tmp_path / "crew.xlsx", **{names[0]: TREES[:cut], names[1]: rest})
    assert basal_areas_read(tmp_path, PLOTS, path) == TRUE_BASAL_AREAS
    settings = advised(error_of(tmp_path, PLOTS, path, trees={"sheet": names[0]}), "sheet")
    assert basal_areas_read(tmp_path, PLOTS, path, trees=settings) == TRUE_BASAL_AREAS


def test_a_fault_is_found_by_its_own_worksheet_and_row(tmp_path):
    rest = TREES[96:].astype(object)
    rest.iloc[1, 2] = "big"
    path = save_frames(tmp_path / "crew.xlsx", A=TREES[:96], B=rest)
    assert "crew.xlsx (B), row 3 ('big')" in error_of(tmp_path, PLOTS, path)
    path = save_frames(path, A=TREES[:96], B=TREES[96:].rename(columns={"dbh_cm": "dbh_in"}))
    assert "Give all the same unit" in error_of(tmp_path, PLOTS, path)


def test_other_worksheets_of_the_same_plots(tmp_path):
    path, thin = tmp_path / "crew.xlsx", TREES["dbh_cm"] < 18
    others = {"Heights": TREES[::4], "Trees 2018": TREES.assign(dbh_cm=TREES["dbh_cm"] - 1)}
    others["Means"] = TREES.groupby("plot_id", as_index=False)["dbh_cm"].mean()
    assert (
        basal_areas_read(tmp_path, PLOTS, save_frames(path, Trees=TREES, **others))
        == TRUE_BASAL_AREAS
    )
    save_frames(path, Trees=TREES[~thin], Saplings=TREES[thin])
    assert 'sheet = ["Trees", "Saplings"]' in error_of(tmp_path, PLOTS, path)
    assert (
        basal_areas_read(tmp_path, PLOTS, path, trees={"sheet": ["Trees", "Saplings"]})
        == TRUE_BASAL_AREAS
    )


@pytest.mark.parametrize("title", ["Holding 2", "Goldberg", "Old growth", "Original forest"])
def test_a_title_that_only_resembles_an_old_version_is_asked_about(tmp_path, title):
    thin = TREES["dbh_cm"] < 18
    path = save_frames(tmp_path / "crew.xlsx", Trees=TREES[~thin], **{title: TREES[thin]})
    assert f'sheet = ["Trees", "{title}"]' in error_of(tmp_path, PLOTS, path)


@pytest.mark.parametrize("title", ["Trees (old)", "TREESOLD2", "Old data", "Copy of Trees"])
def test_an_old_version_is_passed_over(tmp_path, title):
    earlier = TREES.assign(dbh_cm=TREES["dbh_cm"] - 1)
    path = save_frames(tmp_path / "crew.xlsx", Trees=TREES, **{title: earlier})
    assert basal_areas_read(tmp_path, PLOTS, path) == TRUE_BASAL_AREAS


def test_dead_trees_on_a_worksheet_of_their_own(tmp_path):
    path = save_frames(tmp_path / "crew.xlsx", Trees=TREES, Snags=cruise(1, trees=3)[1])
    for settings in {}, {"sheet": ["Trees", "Snags"]}:
        assert basal_areas_read(tmp_path, PLOTS, path, trees=settings) == TRUE_BASAL_AREAS


@pytest.mark.parametrize("title", ["{}", "Plot {}"])
def test_a_worksheet_for_each_plot(tmp_path, title):
    frames = {title.format(plot): trees.iloc[:, 1:] for plot, trees in TREES_BY_PLOT.items()}
    path = save_frames(tmp_path / "crew.xlsx", Plots=PLOTS, **frames)
    assert basal_areas_read(tmp_path, path, path) == TRUE_BASAL_AREAS
    frames["Pl. 8"] = frames.pop(title.format("P08"))
    save_frames(path, Plots=PLOTS, **frames)
    assert "The unknown plots are Pl. 8" in error_of(tmp_path, path, path)


@pytest.mark.parametrize("given", ["cards", "cards/*.csv"])
def test_a_file_for_each_plot(tmp_path, given):
    (tmp_path / "cards").mkdir()
    for plot, trees in TREES_BY_PLOT.items():
        trees.iloc[:, 1:].to_csv(tmp_path / "cards" / f"trees_{plot}.csv", index=False)
    assert basal_areas_read(tmp_path, PLOTS, tmp_path / given) == TRUE_BASAL_AREAS
    assert len(project_of(tmp_path, PLOTS, tmp_path / given).sheets) == 9


@pytest.mark.parametrize(
    ("header", "settings"),
    [
        (lambda d: f"{d:g}", {"class_unit": "cm"}),
        (lambda d: f"D{d:g} (cm)", {}),
        (lambda d: f"{d - 2:g}-{d + 1.9:g} cm", {}),
    ],
)
def test_a_wide_tally(tmp_path, header, settings):
    classed = TREES.assign(dbh_cm=TREES["dbh_cm"] // 4 * 4 + 2)
    wide = classed.value_counts().unstack().rename(columns=header)
    wide = wide.assign(Total=wide.sum(axis=1)).reset_index()
    read = basal_areas_read(tmp_path, PLOTS, wide, trees=settings)
    assert read == pytest.approx(basal_areas(classed).tolist())
    if settings:
        assert advised(error_of(tmp_path, PLOTS, wide), "class_unit") == settings
        assert "open class" in error_of(
            tmp_path, PLOTS, wide.assign(**{"80 and more": 1}), trees=settings
        )


def test_a_tally_with_a_column_for_each_species(tmp_path):
    classed = TREES.assign(dbh_cm=TREES["dbh_cm"] // 4 * 4 + 2)
    wide = classed.value_counts().unstack("species", fill_value=0).reset_index()
    settings = advised(error_of(tmp_path, PLOTS, wide), "columns")
    trees = inputs_of(tmp_path, PLOTS, wide, trees=settings).survey.trees
    stems = trees.groupby("species")["trees_per_ha"].sum()
    assert stems.to_dict() == (25 * TREES["species"].value_counts()).to_dict()


@pytest.mark.parametrize(
    "names", [("dbh1_cm", "dbh2_cm"), ("dbh_cm", "DBH 2"), ("d_cm_a", "d_cm_b")]
)
def test_two_caliper_readings(tmp_path, names):
    gap = np.random.default_rng(0).integers(-9, 10, len(TREES)) / 10
    readings = dict(zip(names, (TREES["dbh_cm"] + gap, TREES["dbh_cm"] - gap), strict=True))
    trees = TREES.drop(columns="dbh_cm").assign(**readings)
    assert basal_areas_read(tmp_path, PLOTS, trees) == TRUE_BASAL_AREAS


def test_two_diameters_that_may_be_two_visits(tmp_path):
    trees = TREES.assign(dbh1_cm=TREES["dbh_cm"] - 1, dbh2_cm=TREES["dbh_cm"] + 1)
    assert basal_areas_read(tmp_path, PLOTS, trees) == TRUE_BASAL_AREAS
    trees = trees.drop(columns="dbh_cm")
    settings = advised(error_of(tmp_path, PLOTS, trees), "columns")
    assert basal_areas_read(tmp_path, PLOTS, trees, trees=settings) == TRUE_BASAL_AREAS


def numbered_within(frame, name):
    """Replace the plot ids by numbers that start again in each unit of the column ``name``."""
    number = frame["plot_id"].str[1:].astype(int) - 1
    return frame.drop(columns="plot_id").assign(Plot=number % 4 + 1, **{name: number // 4 + 10})


def test_an_id_of_two_columns(tmp_path):
    plots, trees = numbered_within(PLOTS, "Stand"), numbered_within(TREES, "STAND")
    assert basal_areas_read(tmp_path, plots, trees) == TRUE_BASAL_AREAS
    assert inputs_of(tmp_path, plots, trees).survey.plots.index[-1] == "11-4"
    assert "differs within most plots" in error_of(tmp_path, plots[:4], trees)
    plots, trees = numbered_within(PLOTS, "erdo"), numbered_within(TREES, "erdo")
    settings = advised(error_of(tmp_path, plots, trees), "columns")
    assert basal_areas_read(tmp_path, plots, trees, plots=settings) == TRUE_BASAL_AREAS


def test_codes_that_gained_a_decimal(tmp_path):
    trees = "plot_id,species,dbh_cm,status\n1.0,108.0,20,1.0\n2.0,108,20,2.0\n1.10,9,20,1.0\n"
    plots, codes = "plot_id,area_m2\n1,400\n2,400\n1.10,400\n", {"live": [1], "dead": [2]}
    read = inputs_of(tmp_path, plots, trees, trees=codes).survey.trees
    assert read["plot_id"].tolist() == ["1", "2", "1.10"]
    assert read["species"].tolist() == ["108", "108", "9"]
    assert read["live"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("spoiled", "cause"),
    [("03-Jan", "into the date"), ("2024-01-03", "into the date"), ("1.2E+14", "rounded a long")],
)
def test_ids_that_a_spreadsheet_spoiled(tmp_path, spoiled, cause):
    assert cause in error_of(tmp_path, PLOTS, TREES.replace("P03", spoiled))


def test_metrics_in_a_second_table(tmp_path):
    metrics = pd.DataFrame({"PlotID": PLOTS["plot_id"], "p90": range(8), "cover": 50})[:0:-1]
    metrics.to_csv(second := tmp_path / "metrics.csv", index=False)
    PLOTS.to_csv(first := tmp_path / "first.csv", index=False)
    for given in [first, second], save_frames(tmp_path / "both.xlsx", Plots=PLOTS, Lidar=metrics):
        inputs = inputs_of(tmp_path, given, TREES)
        assert inputs.survey.plots["p90"].fillna(0).tolist() == list(range(8))
        assert "lacks 1 plot" in " ".join(map(str, inputs.notes))
    second.write_text(second.read_text().replace("P08,7", "P08,tall"))
    message = error_of(tmp_path, [first, second], TREES, model={"predictors": ["p90"]})
    assert "metrics.csv, row 2 ('tall')" in message
    pd.concat([metrics, metrics]).to_csv(second, index=False)
    assert "a plot comes again" in error_of(tmp_path, [first, second], TREES)


def test_more_plots_on_a_worksheet_of_the_same_name_only(tmp_path):
    frames = {"Plots": PLOTS[:4], "Plots (2)": PLOTS[4:6], "Dropped": PLOTS[6:]}
    path = save_frames(tmp_path / "plots.xlsx", **frames)
    assert len(inputs_of(tmp_path, path, TREES[:144]).survey.plots) == 6


def test_plots_that_are_not_chosen_take_their_trees_along(tmp_path):
    plots = PLOTS.assign(owner=["1.0", "1", "2", "2", "3", "3", "3", "3"])
    read = basal_areas_read(tmp_path, plots, TREES, plots={"where": {"Owner": [1, 2]}})
    assert read == pytest.approx(basal_areas(TREES)[:4].tolist())
    visits = pd.concat([PLOTS.assign(year=2024), PLOTS.assign(year=2019, area_m2=100)])
    settings = advised(error_of(tmp_path, visits, TREES), "where")
    assert basal_areas_read(tmp_path, visits, TREES, plots=settings) == TRUE_BASAL_AREAS


CORNERS = {"sw": (-10, -10), "ne": (10, 10), "se": (10, -10), "nw": (-10, 10)}


def test_plots_as_corners(tmp_path):
    rows = [PLOTS.assign(x=PLOTS.x + x, y=PLOTS.y + y).iloc[:, :3] for x, y in CORNERS.values()]
    wide = {f"{a}_{name}": row[a] for name, row in zip(CORNERS, rows, strict=True) for a in "xy"}
    bounds = {"xmin": rows[0].x, "ymin": rows[0].y, "xmax": rows[1].x, "ymax": rows[1].y}
    for plots in (
        pd.concat(rows),
        pd.concat(row.assign(corner=name) for name, row in zip(CORNERS, rows, strict=True)),
        PLOTS[["plot_id"]].assign(**wide),
        PLOTS[["plot_id"]].assign(**bounds),
    ):
        read = inputs_of(tmp_path, plots, TREES).survey.plots
        np.testing.assert_allclose(
            read[["x", "y", "area_m2"]], PLOTS.iloc[:, 1:], atol=1e-4, rtol=0
        )
        assert read["outline"].notna().all()


@pytest.mark.parametrize(
    "text",
    [
        "33°11'6\"S", "S 33° 11.1'", "-33 11 06", "33:11:06,0 s", "33.185° S", "33º11′06″ S",
        "33d11m06sS", "S33.185", "33d 11m 6 S", "33d 11.1m s", "−33°11’06’’",
    ],
)  # fmt: skip
def test_ways_to_write_an_angle(text):
    assert read_angle(text, "NS")[0] == pytest.approx(-33.185)


@pytest.mark.parametrize(
    "text",
    [
        "33d 11m 6 s", "33deg 11min 6s", "33d 11m 6sec", "33 degs 11 mins 6 secs", "33D 11M 6S",
        "33deg 11.1mins",
    ],
)  # fmt: skip
def test_the_s_of_a_unit_is_not_south(text):
    assert read_angle(text, "NS")[0] == pytest.approx(33.185)
    assert read_angle(f"{text} S", "NS")[0] == pytest.approx(-33.185)
    assert read_angle(f"{text} W", "EW")[0] == pytest.approx(-33.185)


@pytest.mark.parametrize("text", ["33°11'6\"W", "33°71'N", "33.5°11'N", "-33°11'N", "N33°S"])
def test_what_is_no_latitude(text):
    assert np.isnan(read_angle(text, "NS")[0])


def test_degrees_without_their_sign_or_digits(tmp_path):
    crs, path = "EPSG:32617", tmp_path / "plots.csv"
    lon, lat = Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(PLOTS.x, PLOTS.y)
    plots = PLOTS[["plot_id", "area_m2"]].assign(lon=lon, lat=lat)
    lidar = {"to_crs": crs, "footprint": box(500_000, 5_500_000, 501_000, 5_501_000)}
    plots.assign(lon=[f"80°{(-value - 80) * 60:.5f}'W" for value in lon]).to_csv(path)
    np.testing.assert_allclose(read_plots(path, **lidar).plots["x"], PLOTS.x, atol=0.05, rtol=0)
    for wrong, cause in (plots.assign(lon=-lon), "west longitude"), (plots.round(3), "about 111 m"):
        wrong.to_csv(path)
        with pytest.raises(InputError, match=cause):
            read_plots(path, **lidar)
    assert "west longitude" in error_of(tmp_path, plots.assign(lon=-lon), TREES, crs=crs)
    PLOTS.assign(x=np.arange(8) * 100 + 500_100, y=5_500_500).to_csv(path)
    assert len(read_plots(path, **lidar).plots) == 8
    PLOTS.to_csv(path, float_format="%.3E")
    with pytest.raises(InputError, match="rounded to about"):
        read_plots(path, **lidar)


SQUARES = [box(500_000 + west, 5_500_000, 500_100 + west, 5_500_100) for west in (0, 100, 200)]


@pytest.mark.parametrize(("packed", "name"), [("a.zip", "stands.shp"), ("a.kmz", "doc.kml")])
def test_packed_stands(tmp_path, packed, name):
    (folder := tmp_path / "GIS data").mkdir()
    save_layer(folder / name, SQUARES, Name=["a", "b", "c"])
    with zipfile.ZipFile(tmp_path / packed, "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name if "kml" in name else f"delivery/GIS data/{path.name}")
        archive.writestr("__MACOSX/._stands.shp", "")
    settings = {"file": tmp_path / packed, "id": "Name"}
    stands = inputs_of(tmp_path, PLOTS, TREES, crs=UTM, stands=settings).boundaries.stands
    assert stands["stand_id"].tolist() == ["a", "b", "c"]
    assert stands.area.tolist() == pytest.approx([10_000] * 3)


def test_stands_and_a_mask_by_attribute(tmp_path):
    columns = {"block": [1, 1, 2], "unit": ["a", "b", "a"], "kind": ["FOR", "WAT", "for"]}
    settings = {
        "file": save_layer(tmp_path / "a.gpkg", SQUARES, **columns),
        "id": ["block", "unit"],
    }
    inputs = inputs_of(tmp_path, PLOTS, TREES, stands=settings | {"mask_where": {"kind": "FOR"}})
    assert inputs.boundaries.stands["stand_id"].tolist() == ["1-a", "1-b", "2-a"]
    assert inputs.boundaries.mask.area == 20_000
    stands = inputs_of(
        tmp_path, PLOTS, TREES, stands=settings | {"where": {"block": 2}}
    ).boundaries.stands
    assert stands.geometry.tolist() == SQUARES[2:]
    message = error_of(tmp_path, PLOTS, TREES, stands=settings | {"mask_where": {"kind": "F"}})
    assert "Set mask_where in [stands] to what it has: FOR, WAT, for" in message


EXPECTED_QUESTIONS = {
    "rows_entered_twice": "comes again with the same diameter",
    "trees_on_two_worksheets": 'sheet = ["Trees", "Trees (2)"]',
    "wide_tally": 'class_unit = "cm"',
    "ids_turned_into_dates": "turned an id into the date",
}


def test_odd_deliveries_give_the_means_of_clean_ones(shared):
    for case in sorted((shared / "cases" / "sheets").iterdir()):
        clean, odd = (check(case / name / "project.toml") for name in ("clean", "odd"))
        assert clean.ok, clean.errors
        if case.name in EXPECTED_QUESTIONS:
            assert EXPECTED_QUESTIONS[case.name] in odd.errors[0]
        else:
            assert odd.ok, odd.errors
            means = clean.facts["trees"]["plot_means"]
            assert odd.facts["trees"]["plot_means"] == pytest.approx(means), case.name
