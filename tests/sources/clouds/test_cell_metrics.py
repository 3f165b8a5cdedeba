"""Cell metrics against lidR, against the truth, and across ways of delivering the same returns."""

import numpy as np
import pandas as pd
import pytest
import rasterio
from clouds import (
    CORE,
    SOUTH,
    WEST,
    by_centre,
    cells_of,
    claim_bounds,
    forest,
    measure,
    slope,
    write,
    write_tiles,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from standwise.errors import InputError
from standwise.io.las import chunks
from standwise.io.las.header import read_header
from standwise.sources.clouds import tasks
from standwise.workflow.measure import Surfaces

MORE_METRICS = (*CORE, "intensity_mean", "elevation", "slope", "return_density")


def assert_same(actual, expected):
    assert_frame_equal(actual, expected, rtol=1e-6, atol=1e-5)


def east_north(points):
    return points["x"] - WEST, points["y"] - SOUTH


def against_lidr(shared, tmp_path, lidar, reference, **settings):
    """Return our metrics, those of lidR on the same cells, and those of its other cells."""
    cells, ours = measure(shared / "data/lidar" / lidar, tmp_path, **settings).table()
    ours.index = pd.MultiIndex.from_arrays(cells.centres_m().T.astype(int))
    theirs = pd.read_csv(shared / "reference" / reference, index_col=["x", "y"])
    return ours[theirs.columns], theirs.loc[ours.index], theirs.drop(ours.index)


def test_heights_taken_as_they_are_agree_with_lidr(shared, tmp_path):
    ours, theirs, rest = against_lidr(
        shared, tmp_path, "Megaplot.laz", "lidr_megaplot_cells.csv", heights="above-ground"
    )
    counted = ["returns", "canopy_returns", "cover"]
    np.testing.assert_allclose(ours[counted], theirs[counted], atol=1e-4)
    enough = theirs["canopy_returns"].to_numpy() >= 4
    np.testing.assert_allclose(ours[enough], theirs[enough], atol=1e-4)
    # The cloud reaches 7 m into its top and bottom rows of cells.
    assert set(rest.index.get_level_values("y")) == {5017770, 5018010}


def test_normalised_tiles_agree_with_lidr(shared, tmp_path):
    ours, theirs, rest = against_lidr(shared, tmp_path, "bcts", "lidr_bcts_cells.csv")
    assert len(rest) < 0.08 * len(ours)
    np.testing.assert_array_equal(ours["returns"], theirs["returns"])
    for name in ("height_max", "height_mean", "height_sd", "p30", "p50", "p90"):
        assert np.mean(abs(ours[name].to_numpy() - theirs[name].to_numpy()) <= 0.02) >= 0.9


def test_heights_on_a_slope_are_the_true_ones(tmp_path):
    points = forest(terrain=slope, ground_share=0.3)
    metrics = cells_of(
        write_tiles(tmp_path / "in", points, [47], [33]), tmp_path, names=MORE_METRICS
    )
    east, north = east_north(points)
    cell = [east // 20 * 20 + 10, np.ceil(north.round(2) / 20) * 20 - 10]
    assert metrics["returns"].sort_index().tolist() == points.groupby(cell).size().tolist()
    inner = metrics.query("10 < x < 110 and 10 < y < 70")
    tallest = points.groupby(cell)["height"].max()[inner.index]
    np.testing.assert_allclose(inner["height_max"], tallest, atol=0.011)
    np.testing.assert_allclose(inner["slope"], np.degrees(np.arctan(np.hypot(0.2, 0.1))), atol=0.02)
    np.testing.assert_allclose(inner["return_density"], inner["returns"] / 400, rtol=1e-6)


def test_a_cell_owns_its_west_and_north_edges(tmp_path):
    points = forest(width=40, depth=40).assign(z=0.0)
    points.loc[0, ["x", "y", "z"]] = WEST + 20, SOUTH + 20, 9
    metrics = cells_of(write(tmp_path / "a.las", points), tmp_path, heights="above-ground")
    assert metrics.query("canopy_returns == 1").index.tolist() == [(30, 10)]


cuts = st.lists(st.floats(1, 79), max_size=2, unique=True).map(sorted)


@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    ground_share=st.sampled_from([0.002, 0.01, 0.3]),
    gridded=st.booleans(),
    x_cuts=cuts,
    y_cuts=cuts,
    buffer=st.sampled_from([0, 0, 7, 60]),
    cell_m=st.sampled_from([20, 7.5, 22.567]),
)
def test_any_tiling_gives_one_answer(
    tmp_path_factory, seed, ground_share, gridded, x_cuts, y_cuts, buffer, cell_m
):
    folder = tmp_path_factory.mktemp("tiling")
    points = forest(seed, ground_share=ground_share)
    if gridded:
        points[["x", "y"]] = points[["x", "y"]].round()
    points = pd.concat([points, points.iloc[::50]])
    whole = cells_of(write(folder / "whole.las", points), folder, names=MORE_METRICS, cell_m=cell_m)
    tiles = write_tiles(
        folder / "tiles", points.sample(frac=1, random_state=seed), x_cuts, y_cuts, buffer
    )
    assert_same(
        cells_of(sorted(tiles.iterdir())[::-1], folder, names=MORE_METRICS, cell_m=cell_m), whole
    )
    assert whole["returns"].sum() > 0.3 * len(points)


def test_pieces_and_windows_change_nothing(tmp_path, monkeypatch):
    path = write(tmp_path / "a.laz", forest(width=300, depth=200, ground_share=0.005))
    expected = cells_of(path, tmp_path)
    monkeypatch.setattr(chunks, "PIECE_RETURNS", 1)
    monkeypatch.setattr(tasks, "WINDOW_BYTES", 2e6)
    assert read_header(path).piece_count == 3
    assert_same(cells_of(path, tmp_path), expected)


def test_flight_lines_keep_different_returns_at_one_place(tmp_path):
    first_line = forest(width=40, depth=40)
    second_line = first_line.assign(gps_time=first_line["gps_time"] + 600)
    lines = [
        write(tmp_path / f"{n}.laz", line, 6) for n, line in enumerate([first_line, second_line])
    ]
    assert cells_of(lines, tmp_path)["returns"].sum() == 2 * len(first_line)


@pytest.mark.parametrize(
    "copy",
    [
        {},
        {"point_format": 0},
        {"point_format": 6, "scale": 0.001},
        {"offset": (5e5 + 0.004, 54e5 + 0.007, 0.003)},
    ],
)
def test_a_second_copy_counts_once_however_it_was_saved(tmp_path, copy):
    points = forest(width=40, depth=40)
    points = pd.concat([points, points.iloc[:100]])
    original = write(tmp_path / "a.laz", points)
    measured = measure(
        [original, original, write(tmp_path / "b.las", points, **copy)], tmp_path / "c"
    )
    assert_same(by_centre(measured), cells_of(original, tmp_path))
    assert f"more than one file: {len(points):,}." in " ".join(measured.notes)


@pytest.mark.parametrize("resave", [lambda time: time.round(6), lambda time: (time + 1e9) % 604800])
def test_a_copy_is_known_by_its_time_in_any_form(tmp_path, resave):
    points = forest(width=40, depth=40).eval("gps_time = 3.1e8 + gps_time / 7")
    copy = points.assign(gps_time=resave(points["gps_time"]))
    files = [write(tmp_path / "a.laz", points), write(tmp_path / "b.laz", copy)]
    assert cells_of(files, tmp_path)["returns"].sum() == len(points)


def test_without_times_intensity_tells_a_copy_even_if_stretched(tmp_path):
    points = forest(width=40, depth=40)
    original = write(tmp_path / "a.laz", points, 0)
    for change, times in (("intensity * 16", 1), ("intensity + 1", 2)):
        other = write(tmp_path / "b.laz", points.eval(f"intensity = {change}"), 6)
        assert cells_of([original, other], tmp_path)["returns"].sum() == times * len(points)


def test_distant_areas_cost_only_their_own_blocks(tmp_path):
    here = forest(width=40, depth=40)
    there = here.assign(x=here["x"] + 400_000, y=here["y"] - 300_000)
    measured = measure(write(tmp_path / "both.laz", pd.concat([here, there])), tmp_path / "cache")
    metrics = by_centre(measured)
    assert measured.grid.shape == (15_002, 20_002)
    assert measured.measured_blocks <= 4
    np.testing.assert_array_equal(metrics.iloc[:4], metrics.iloc[4:])


@pytest.mark.parametrize(
    "bounds", [(0, 0, 0, 0), (WEST + 70, SOUTH, WEST + 80, SOUTH + 9), (0, 0, 9e5, 9e6)]
)
@pytest.mark.parametrize("tile", ["tile_0_0.laz", "tile_1_1.laz"])
def test_wrong_header_bounds_lose_nothing(tmp_path, bounds, tile):
    tiles = write_tiles(tmp_path / "in", forest(), [50], [30], buffer=5)
    expected = cells_of(tiles, tmp_path)
    claim_bounds(tiles / tile, *bounds)
    assert_same(cells_of(tiles, tmp_path), expected)


@pytest.mark.parametrize("point_format", [1, 6])
def test_noise_is_dropped_and_counted(tmp_path, point_format):
    clean = forest(width=40, depth=40)
    noise = clean.iloc[:9].assign(
        z=clean["z"].iloc[:9] + 40, classification=[7, 7, 18, 2, 1, 1, 1, 1, 1]
    )
    noise["withheld"] = [False] * 3 + [True] * 2 + [False] * 4
    noise.loc[5:, "z"] += 260
    noisy = measure(
        write(tmp_path / "b.laz", pd.concat([noise, clean]), point_format), tmp_path / "c"
    )
    assert_same(by_centre(noisy), cells_of(write(tmp_path / "a.laz", clean), tmp_path))
    assert [note.split(": ")[-1] for note in noisy.notes] == ["3.", "2.", "4."]


def test_a_file_of_nothing_but_noise(tmp_path):
    good = write(tmp_path / "a.laz", forest())
    noise = write(tmp_path / "b.laz", forest(seed=1).assign(classification=7))
    assert_same(cells_of([good, noise], tmp_path), cells_of(good, tmp_path))
    with pytest.raises(InputError, match=r"Every return in b\.laz"):
        cells_of(noise, tmp_path)


def test_a_tile_without_ground_borrows_it_as_far_as_it_reaches(tmp_path):
    points = forest()
    points.loc[east_north(points)[0] >= 60, "classification"] = 1
    measured = measure(
        write_tiles(tmp_path / "in", points, [60]), tmp_path / "cache", ground="delivered"
    )
    assert by_centre(measured).index.unique("x").tolist() == [10, 30, 50, 70]
    assert "Cells with no data for lack of ground: 8." in measured.notes


def test_no_ground_anywhere_names_the_setting(tmp_path):
    path = write(tmp_path / "a.laz", forest(ground_share=0))
    with pytest.raises(InputError, match=r'a\.laz.*heights = "above-ground"'):
        cells_of(path, tmp_path, ground="delivered")


def test_elevations_are_not_taken_for_heights(tmp_path):
    with pytest.raises(InputError, match='heights = "elevation"'):
        cells_of(write(tmp_path / "a.laz", forest()), tmp_path, heights="above-ground")


def test_without_return_numbers_there_is_no_cover(tmp_path):
    path = write(tmp_path / "a.laz", forest().assign(return_number=0))
    measured = measure(path, tmp_path / "cache", names=(*CORE, "pulse_density"))
    metrics = by_centre(measured)
    assert metrics[["cover", "pulse_density"]].isna().all(axis=None)
    assert metrics["p90"].notna().all()
    assert "first-return metrics" in " ".join(measured.notes)


@pytest.mark.parametrize(("width", "columns"), [(49, 2), (51, 3)])
def test_a_cell_needs_half_its_area_scanned(tmp_path, width, columns):
    metrics = cells_of(
        write(tmp_path / "a.laz", forest(width=width, density=4)), tmp_path, names=MORE_METRICS
    )
    assert len(metrics) == 4 * columns
    np.testing.assert_allclose(metrics["return_density"], 4, rtol=0.12)


def test_the_inner_corner_of_a_survey_is_not_filled_in(tmp_path):
    points = forest()
    east, north = east_north(points)
    metrics = cells_of(write(tmp_path / "a.laz", points[(east < 44) | (north < 44)]), tmp_path)
    assert (50, 50) not in metrics.index
    assert {(30, 50), (50, 30)} <= set(metrics.index)


def test_sparse_lidar_and_water_count_as_scanned(tmp_path):
    assert len(cells_of(write(tmp_path / "a.laz", forest(density=0.05)), tmp_path)) == 24
    points = forest()
    east, _ = east_north(points)
    points.loc[east.between(42, 98), "classification"] = 9
    shore = points[~east.between(42, 98) | (points.index % 60 == 0)]
    assert len(cells_of(write(tmp_path / "b.laz", shore), tmp_path)) == 24


def test_even_very_thin_lidar_is_scanned_in_any_tiling(tmp_path):
    points = forest(width=600, depth=400, density=0.003).eval("z = height")
    settings = {"heights": "above-ground", "cell_m": 20}
    whole = cells_of(write(tmp_path / "a.laz", points), tmp_path, **settings)
    assert whole["returns"].sum() == len(points)
    tiles = write_tiles(tmp_path / "in", points, [111, 333], [222], buffer=30)
    assert_same(cells_of(tiles, tmp_path, **settings), whole)


def test_a_stray_return_or_a_sliver_makes_no_cell(tmp_path):
    points = forest(width=5, depth=40)
    points.loc[0, "x"] += 300
    measured = measure(write(tmp_path / "a.laz", points), tmp_path / "cache")
    assert by_centre(measured).empty
    assert "No cell of 20 m has data" in measured.notes[-1]


def test_surfaces_of_sparse_lidar_are_filled_alike_in_any_blocks(tmp_path):
    path, bands = write(tmp_path / "a.laz", forest(density=1)), []
    for cell_m in (20, 7.3):
        measured = measure(path, tmp_path / "cache", cell_m=cell_m, surfaces=Surfaces(True, True))
        for surface in measured.write_surfaces(tmp_path):
            with rasterio.open(surface) as raster:
                bands.append(raster.read(1))
    np.testing.assert_array_equal(bands[:2], bands[2:])
    assert np.isnan(bands).mean() < 0.01


def test_terrain_and_canopy_rasters(tmp_path):
    points = forest(terrain=slope, ground_share=0.3)
    tiles = write_tiles(tmp_path / "in", points, [47], [33])
    measured = measure(tiles, tmp_path / "cache", cell_m=22.5, surfaces=Surfaces(True, True, 2))
    terrain, canopy = measured.write_surfaces(tmp_path)
    x, y = np.meshgrid(WEST + np.arange(1, 120, 2), SOUTH + np.arange(79, 0, -2))
    with rasterio.open(terrain) as raster:
        assert tuple(raster.bounds) == (WEST, SOUTH, WEST + 120, SOUTH + 80)
        np.testing.assert_allclose(raster.read(1)[2:-2, 2:-2], slope(x, y)[2:-2, 2:-2], atol=0.006)
    east, north = east_north(points)
    highest = points.groupby([(80 - north).round(2) // 2, east // 2])["height"].max().unstack()
    with rasterio.open(canopy) as raster:
        np.testing.assert_allclose(raster.read(1)[2:-2, 2:-2], highest.iloc[2:-2, 2:-2], atol=0.011)
