"""Structures, noise and overlapping surveys give what the clean cloud gives, on cells and plots."""

from datetime import date

import laspy
import numpy as np
import pandas as pd
import pytest
from clouds import (
    CORE,
    SOUTH,
    WEST,
    by_centre,
    cells_of,
    circles,
    forest,
    hills,
    measure,
    patch,
    slope,
    write,
    write_tiles,
)
from pandas.testing import assert_frame_equal

from standwise.errors import InputError
from standwise.io.las import chunks
from standwise.project.lidar import LidarSettings
from standwise.sources.clouds import tasks
from standwise.workflow.measure import measure_plots, open_lidar

YEAR_S = 365 * 86_400
PLOTS = circles((30, 30), (58, 41), (100, 60))


def steep(x, y):
    return 300 + 0.8 * (x - WEST)


def within(points, west, south, east, north):
    """Return which points are in a box, given in metres from the forest's corner."""
    return (points["x"] - WEST).between(west, east) & (points["y"] - SOUTH).between(south, north)


def assert_same(sources, clean, tmp_path, **settings):
    """Assert that faulty files give the metrics of clean ones, and return the notes as one text."""
    measured = measure(sources, tmp_path / "troubled", **settings)
    assert_frame_equal(by_centre(measured), cells_of(clean, tmp_path, **settings), atol=1e-4)
    on_plots = (
        measure_plots(open_lidar(path, **settings), PLOTS, CORE) for path in (sources, clean)
    )
    assert_frame_equal(*on_plots, atol=1e-4)
    return " ".join(measured.notes)


def bare_ground(**settings):
    return forest(ground_share=1, terrain=slope, **settings)


def raise_returns(points, chosen, height, classification):
    points.loc[chosen, "z"] += height
    points.loc[chosen, "classification"] = classification


@pytest.mark.parametrize("point_format", [1, 6])
@pytest.mark.parametrize("heights", ["elevation", "above-ground"])
def test_structures_are_never_canopy(tmp_path, point_format, heights):
    points = bare_ground(width=160, depth=120)
    points["z"] *= heights == "elevation"
    raise_returns(points, within(points, 10, 10, 110, 100), 12, 6)
    raise_returns(points, within(points, 120, 0, 130, 120), 8, 17)
    for number, east in zip((13, 14, 15, 16, 22), range(135, 160, 5), strict=True):
        raise_returns(points, within(points, east, 0, east + 1, 120), 25, number)
    cells = cells_of(write(tmp_path / "a.laz", points, point_format), tmp_path, heights=heights)
    assert len(cells) == 48
    assert (cells["cover"] == 0).all()


def test_a_reserved_class_all_over_an_old_format_is_vegetation(tmp_path):
    points = forest()
    odd = points.assign(classification=points["classification"].where(points["height"] < 15, 15))
    assert_same(write(tmp_path / "b.laz", odd), write(tmp_path / "a.laz", points), tmp_path)
    assert "Class 15" in open_lidar(tmp_path / "b.laz").notes[0]


@pytest.mark.parametrize(
    ("number", "point_format", "classes"),
    [(8, 1, {}), (40, 6, {"ground": [40]}), (7, 6, {"ground": [7]})],
)
def test_other_classes_can_be_the_ground(tmp_path, number, point_format, classes):
    points = forest()
    path = write(tmp_path / "b.laz", points.replace({"classification": {2: number}}), point_format)
    expected = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    assert_frame_equal(cells_of(path, tmp_path, classes=classes), expected)


def test_the_classes_of_a_project_replace_the_defaults_also_in_the_cache(tmp_path):
    path = write(tmp_path / "a.laz", forest().replace({"classification": {1: 6}}))
    assert by_centre(measure(path, tmp_path / "cache"))["cover"].max() == 0
    assert by_centre(measure(path, tmp_path / "cache", classes={"open": []}))["cover"].min() > 70
    settings = LidarSettings(files=[path], classes={"open": []})
    assert (
        measure_plots(open_lidar(settings.files, classes=settings.classes), PLOTS, CORE)[
            "cover"
        ].min()
        > 70
    )
    for classes in ({"ground": [2], "open": [2]}, {"ground": [256]}, {"roof": [6]}):
        with pytest.raises(InputError, match="classes has"):
            open_lidar(path, classes=classes)


@pytest.mark.parametrize("terrain", [hills, steep])
@pytest.mark.parametrize("classification", [1, 2])
@pytest.mark.parametrize(
    ("low", "high", "count"), [(60, 110, 60), (-60, -12, 150), (-30, -30, 100)]
)
def test_outliers_are_dropped_and_counted(tmp_path, terrain, classification, low, high, count):
    points = forest(terrain=terrain, density=3, ground_share=0.3)
    noise = forest(7, terrain=terrain, ground_share=1)[:count].assign(classification=classification)
    noise["z"] += np.linspace(low, high, count)
    tiles = write_tiles(tmp_path / "in", pd.concat([points, noise]), [57], [33], buffer=4)
    notes = assert_same(tiles, write(tmp_path / "a.laz", points), tmp_path)
    assert f"{'above the canopy' if low > 0 else 'below the ground'}: {count}." in notes


def test_a_few_birds_together_are_dropped(tmp_path):
    points = forest(density=8)
    flock = points[within(points, 28, 28, 32, 32)][:6].eval("z = z - height + 55")
    noisy = write(tmp_path / "b.laz", pd.concat([points, flock.assign(classification=1)]))
    assert_same(noisy, write(tmp_path / "a.laz", points), tmp_path)


@pytest.mark.parametrize("density", [0.5, 2, 10])
def test_a_lone_tree_and_a_high_overstorey_are_kept(tmp_path, density):
    points, random = bare_ground(density=density), np.random.default_rng(0)
    crown = np.hypot(points["x"] - WEST - 20, points["y"] - SOUTH - 20) < 2.5
    raise_returns(points, crown, random.uniform(22, 30, crown.sum()), 1)
    for share, low, high in ((10, 68, 80), (3, 0, 6)):
        layer = within(points, 60, 0, 120, 80) & (points.index % share == share // 10)
        layer &= points["classification"] == 2
        raise_returns(points, layer, random.uniform(low, high, layer.sum()), 1)
    cells = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    assert cells["returns"].sum() == len(points)


def test_cliffs_and_ravines_lose_no_ground(tmp_path):
    def rugged(x, y):
        return 300 + 25 * (x - WEST > 33) + 1.5 * np.minimum(abs(x - WEST - 80), 10)

    points = forest(terrain=rugged, ground_share=0.3)
    cells = cells_of(write(tmp_path / "a.laz", points), tmp_path)
    assert cells["returns"].sum() == len(points)


def shift_times(points, time_s):
    return points.assign(gps_time=points["gps_time"] + time_s)


@pytest.mark.parametrize(
    ("older_s", "newer_s", "rise", "reason"),
    [
        (3e8, 3e8 + YEAR_S, 0, "newer by its GPS times"),
        (0, 3e8, 0, "show a year"),
        (3e8, 3e8 + 900, 1.2, "datums"),
        (0, 900, -47, "datums"),
    ],
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_newer_of_two_surveys_is_used(tmp_path, older_s, newer_s, rise, reason, names):
    newer = shift_times(forest(1, ground_share=0.5), newer_s).eval(f"z = z + {rise}")
    folders = [
        write_tiles(tmp_path / names[0], shift_times(forest(), older_s), [50], buffer=5),
        write_tiles(tmp_path / names[1], newer, [70], [30]),
    ]
    notes = assert_same(folders, write(tmp_path / "clean.laz", newer), tmp_path)
    assert reason in notes


@pytest.mark.parametrize(
    ("older_s", "point_format", "density", "is_sorted"),
    [(3e8, 1, 2, False), (0, 6, 2, True), (3e8, 6, 7, False), (3e8, 1, 7, True)],
)
def test_a_felling_between_two_surveys_in_one_file_is_seen(
    tmp_path, monkeypatch, older_s, point_format, density, is_sorted
):
    monkeypatch.setattr(chunks, "PIECE_RETURNS", 1)
    newer = shift_times(forest(1, density=density), 4e8)
    felled = within(newer, 0, 0, 60, 80)
    newer.loc[felled, "z"] -= newer["height"]
    both = pd.concat([shift_times(forest(density=density), older_s), newer])
    path = write(tmp_path / "both.laz", both.sort_values("x") if is_sorted else both, point_format)
    notes = assert_same(path, write(tmp_path / "clean.laz", newer), tmp_path)
    assert "Where surveys overlap within both.laz" in notes
    assert f"Returns left out: {len(both) - len(newer):,}." in notes


@pytest.mark.parametrize("ground", ["auto", "classify"])
def test_merged_surveys_give_what_they_give_apart_however_tiled(tmp_path, ground):
    older, newer = shift_times(forest(ground_share=0.4), 3e8), shift_times(bare_ground(seed=1), 4e8)
    newer = newer[newer["x"] < WEST + 70]
    apart = [write(tmp_path / "a.laz", older), write(tmp_path / "b.laz", newer)]
    tiles = write_tiles(tmp_path / "in", pd.concat([older, newer]), [31, 90], [40], buffer=3)
    assert_same(tiles, apart, tmp_path, ground=ground)


@pytest.mark.parametrize(
    ("odd", "time_s"),
    [("index % 3 == 0", 0), ("index % 400 == 0", 9e8), ("classification == 2", 1e8)],
    ids=["no times", "a few faulty times", "ground from an earlier survey"],
)
def test_odd_times_within_a_file_make_no_second_survey(tmp_path, odd, time_s):
    points = shift_times(forest(), 4e8)
    clean = write(tmp_path / "a.laz", points)
    points.loc[points.eval(odd), "gps_time"] = time_s
    assert "survey" not in assert_same(write(tmp_path / "b.laz", points), clean, tmp_path)


def with_time_flag(path, is_standard):
    """Set the header's flag for standard GPS time, and return the path."""
    patch(path, 6, "<B", path.read_bytes()[6] & ~1 | is_standard)
    return path


@pytest.mark.parametrize("flags", [(0, 0), (1, 1), (0, 1)])
@pytest.mark.parametrize("later_s", [604_900, 100])
def test_a_flight_over_the_end_of_the_week_stays_one(tmp_path, later_s, flags):
    lines = [shift_times(forest(), 604_700 - 1e5), shift_times(forest(1), later_s - 1e5)]
    paths = [
        with_time_flag(write(tmp_path / f"{index}.laz", lines[index]), flags[index])
        for index in (0, 1)
    ]
    clean = write(tmp_path / "clean.laz", pd.concat(lines).assign(gps_time=1e5))
    assert "survey" not in assert_same(paths, clean, tmp_path)
    together = write(tmp_path / "both.laz", pd.concat(lines))
    assert_frame_equal(cells_of(together, tmp_path), cells_of(clean, tmp_path))


def test_duplicates_match_whether_or_not_week_time_starts_again(tmp_path):
    paths = [
        write(tmp_path / f"{at}.laz", shift_times(forest(), at - 1e5)) for at in (604_900, 100)
    ]
    assert "Duplicates dropped" in assert_same(paths, paths[0], tmp_path)


def test_the_standard_time_flag_dates_a_survey_of_september_2011(tmp_path):
    older = write(tmp_path / "a.laz", shift_times(forest(), -YEAR_S))
    newer = with_time_flag(write(tmp_path / "b.laz", forest(1)), True)
    assert "newer by its GPS times" in assert_same([older, newer], newer, tmp_path)


@pytest.mark.parametrize(("point_format", "is_sorted"), [(1, False), (1, True), (6, False)])
@pytest.mark.parametrize(
    ("change", "later_s", "reason"),
    [("felled", 3e5, "without the trees"), ("felled", -8e4, "without"), ("raised", 3e5, "datums")],
)
def test_two_flights_with_week_time_in_one_file_are_told_apart(
    tmp_path, monkeypatch, change, later_s, reason, point_format, is_sorted
):
    monkeypatch.setattr(chunks, "PIECE_RETURNS", 1)
    newer = shift_times(forest(1, density=6), later_s)
    if change == "felled":
        newer.loc[newer["x"] < WEST + 110, "z"] -= newer["height"]
    else:
        newer["z"] += 1.5
    both = pd.concat([forest(density=6), newer])
    path = write(tmp_path / "both.laz", both.sort_values("x") if is_sorted else both, point_format)
    notes = assert_same(path, write(tmp_path / "clean.laz", newer), tmp_path)
    assert "Where surveys overlap within both.laz" in notes
    assert reason in notes


@pytest.mark.parametrize("terrain", [hills, steep])
def test_two_days_of_one_survey_in_one_file_merge(tmp_path, terrain):
    days = [
        forest(terrain=terrain, density=0.7),
        shift_times(forest(1, terrain=terrain, density=6), 9e4),
    ]
    clean = write(tmp_path / "clean.laz", pd.concat(days).assign(gps_time=1e5))
    assert "survey" not in assert_same(write(tmp_path / "b.laz", pd.concat(days)), clean, tmp_path)


def test_header_dates_decide_if_the_times_show_no_year(tmp_path):
    for name, points, year in (("a", forest(), 2012), ("b", forest(1, ground_share=1), 2020)):
        las = laspy.read(write(tmp_path / f"in/{name}.laz", points, 0))
        las.header.creation_date = date(year, 5, 1)
        las.write(tmp_path / f"in/{name}.laz")
    assert "header" in assert_same(tmp_path / "in", tmp_path / "in/b.laz", tmp_path)


@pytest.mark.parametrize("cuts", [[], [60], [31, 77]])
def test_an_older_survey_is_used_beyond_the_newer_with_its_own_ground(tmp_path, monkeypatch, cuts):
    older, newer = (
        shift_times(forest(terrain=slope), 3e8),
        shift_times(bare_ground(seed=1), 4e8).eval("z = z + 16"),
    )
    write_tiles(tmp_path / "in/old", older, cuts)
    write(tmp_path / "in/new.laz", newer[newer["x"] < WEST + 60])
    monkeypatch.setattr(tasks, "WINDOW_BYTES", 1e6 * (1 + len(cuts)))
    cells = cells_of(tmp_path / "in", tmp_path)
    alone = cells_of(tmp_path / "in/old", tmp_path)
    assert (cells.query("x < 50")["cover"] == 0).all()
    assert (cells.query("x == 50")["cover"] < 2).all()
    assert_frame_equal(cells.query("x > 60"), alone.query("x > 60"))


@pytest.mark.parametrize("heights", ["elevation", "above-ground"])
@pytest.mark.parametrize("point_format", [0, 6])
def test_of_a_raw_and_a_normalised_copy_one_is_used(tmp_path, heights, point_format):
    points = forest()
    raw = write_tiles(tmp_path / "in/raw", points, [50], point_format=point_format)
    normalised = write_tiles(
        tmp_path / "in/flat", points.eval("z = height"), [], [30], point_format=point_format
    )
    assert_same(
        tmp_path / "in", raw if heights == "elevation" else normalised, tmp_path, heights=heights
    )


def test_of_an_unclassified_and_a_classified_copy_the_second_is_used(tmp_path):
    points = forest()
    raise_returns(points, within(points, 20, 20, 35, 35), 0, 6)
    write(tmp_path / "in/a.laz", points.assign(classification=0))
    assert_same(tmp_path / "in", write(tmp_path / "in/b.laz", points), tmp_path)


@pytest.mark.parametrize("terrain", [hills, steep])
def test_flight_lines_weeks_apart_and_a_little_out_of_level_merge(tmp_path, terrain):
    first = shift_times(forest(terrain=terrain), 3e8)
    second = shift_times(forest(1, terrain=terrain, density=6), 3e8 + 3e6).eval("z = z + 0.2")
    lines = [first[within(first, 0, 0, 75, 80)], second[within(second, 45, 0, 120, 80)]]
    paths = [write(tmp_path / f"{index}.laz", line) for index, line in enumerate(lines)]
    assert_same(paths, write(tmp_path / "both.laz", pd.concat(lines)), tmp_path)


@pytest.mark.parametrize(
    ("case", "metric", "expected"),
    [
        ("structures", "cover", 0),
        ("high_noise", "height_max", 20),
        ("low_noise_as_ground", "height_max", 20),
        ("ground_in_class_8", "p90", 19.2),
        ("raw_and_normalised", "p90", 19.2),
        ("two_datums", "p90", 19.2),
        ("felled_between_flights", "cover", 0),
        ("sub_folder", "p90", 19.2),
        ("feet_in_wkt", "p90", 19.2),
    ],
)
def test_known_faulty_clouds_give_the_right_metric(shared, tmp_path, case, metric, expected):
    cells = cells_of(shared / "cases/lidar" / case, tmp_path)
    assert len(cells) == 25
    assert cells[metric].mean() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("lidar", "crs"),
    [
        ("chablais", "EPSG:2154"),
        ("lidar/hj_andrews", "EPSG:26910"),
        ("lidar/Topography.laz", None),
    ],
)
def test_real_forests_lose_no_returns(shared, tmp_path, lidar, crs):
    notes = measure(shared / "data" / lidar, tmp_path, crs=crs).notes
    assert not [note for note in notes if note.startswith("Returns")]
