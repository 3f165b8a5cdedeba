"""The metrics and status of plots, and which files are decoded to measure them."""

import numpy as np
import pandas as pd
import pytest
import shapely
from clouds import (
    CORE,
    SOUTH,
    WEST,
    cells_of,
    circles,
    claim_bounds,
    forest,
    measure,
    patch,
    write,
    write_tiles,
)
from pandas.testing import assert_frame_equal

from standwise.errors import InputError
from standwise.io.las import points as las_points
from standwise.lidar.metrics import metric_names
from standwise.notes import Findings
from standwise.workflow.measure import measure_lidar, measure_plots, open_lidar, plots_on


def measured(sources, plots, names=CORE, cache=None, **lidar):
    return measure_plots(open_lidar(sources, **lidar), plots, names, cache=cache)


def distance(points, x, y):
    return np.hypot(points["x"] - WEST - x, points["y"] - SOUTH - y)


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are decoded, once for each piece."""
    names, read_piece = [], las_points.read_piece

    def spy(file, *arguments):
        names.append(file.path.name)
        return read_piece(file, *arguments)

    monkeypatch.setattr(las_points, "read_piece", spy)
    return names


def test_plots_across_file_edges_and_each_other(tmp_path):
    points, centres = forest(ground_share=0.01), [(50, 40), (55, 42), (50, 40), (100, 20)]
    whole = measured(write(tmp_path / "a.laz", points), circles(*centres))
    tiles = write_tiles(tmp_path / "in", points, [50], [40], buffer=3)
    assert_frame_equal(measured(tiles, circles(*centres)), whole)
    assert whole["returns"].tolist() == [
        (distance(points, *centre) <= 10).sum() for centre in centres
    ]


def test_a_square_plot_is_measured_like_the_cell_under_it(tmp_path):
    points = forest(density=4)
    points = points[((points[["x", "y"]] % 20).round(2) != 0).all(axis=1)]
    path, names = write(tmp_path / "a.laz", points), metric_names("all")
    plot = circles((50, 30)).assign(
        outline=shapely.box(WEST + 40, SOUTH + 20, WEST + 60, SOUTH + 40)
    )
    cell = cells_of(path, tmp_path, names=names).loc[(50, 30)]
    np.testing.assert_allclose(measured(path, plot, names)[list(names)].iloc[0], cell, 1e-5, 1e-5)


def test_a_polygon_includes_the_returns_on_its_outline(tmp_path):
    points = forest(width=40, depth=40).round({"x": 1, "y": 1})
    west, south, east, north = WEST + 7.1, SOUTH + 5.3, WEST + 30.7, SOUTH + 33.9
    plot = circles((19.33333, 20.66667)).assign(outline=shapely.box(west, south, east, north))
    inside = points["x"].between(west, east) & points["y"].between(south, north)
    assert measured(write(tmp_path / "a.laz", points), plot)["returns"].item() == inside.sum()


def test_plots_that_the_lidar_does_not_serve_say_why(tmp_path):
    points = forest(width=200)
    points.loc[points["x"] > WEST + 100, "classification"] = 1
    plots = circles((10, 10), (4, 40), (-30, 40), (9e4, 0), (170, 40))
    table = measured(
        write(tmp_path / "a.laz", points), plots, (*CORE, "intensity_mean"), ground="delivered"
    )
    statuses = ["ok", "partly covered", "off the lidar", "off the lidar", "no ground"]
    assert table["status"].tolist() == statuses
    assert table.drop(columns="status").notna().sum(axis=1).tolist() == [17, 0, 0, 0, 0]


@pytest.mark.parametrize("density", [0.2, 1, 10])
def test_a_cloud_clipped_to_its_plot_covers_it(tmp_path, density):
    points = forest(width=40, depth=40, density=density)
    clip = points[distance(points, 20, 20) < 11.28]
    table = measured(write(tmp_path / "a.laz", clip), circles((20, 20), radius=11.28))
    assert table[["status", "returns"]].values.tolist() == [["ok", len(clip)]]


def test_only_the_files_that_plots_need_are_decoded(tmp_path, decoded):
    tiles = write_tiles(tmp_path / "in", forest(width=300, density=1), [100, 200])
    measured(tiles, circles((25, 40)))
    assert decoded == ["tile_0_0.laz"]


def test_damage_far_from_the_plots_does_not_stop_the_run(tmp_path):
    tiles = write_tiles(tmp_path / "in", forest(width=300, density=1), [100, 200])
    patch(tiles / "tile_2_0.laz", 900, "3000s", b"garbled" * 500)
    assert measured(tiles, circles((30, 40), (-50, 0)))["status"].tolist() == [
        "ok",
        "off the lidar",
    ]
    with pytest.raises(InputError, match="tile_2_0"):
        measured(tiles, circles((250, 40)))


@pytest.mark.parametrize("west", [0, WEST + 100])
def test_wrong_header_bounds_hide_no_plot(tmp_path, west):
    points = forest(width=300, density=1).sort_values("x")
    tiles, plots = write_tiles(tmp_path / "in", points, [100]), circles((280, 40), (25, 40))
    expected = measured(tiles, plots)
    claim_bounds(tiles / "tile_1_0.laz", west, SOUTH, west + 60, SOUTH + 80)
    assert_frame_equal(measured(tiles, plots), expected)
    assert_frame_equal(measured(tiles, plots[:1]), expected[:1])


@pytest.mark.parametrize("bounds", [(0, 0, 0, 0), (SOUTH, WEST, SOUTH + 40, WEST + 40)])
def test_a_sheet_is_not_blamed_for_wrong_header_bounds(tmp_path, bounds):
    points, sheet = forest(width=40, depth=40), tmp_path / "plots.csv"
    claim_bounds(write(tmp_path / "a.laz", points), *bounds)
    sheet.write_text(f"plot_id,x,y,radius_m\n1,{WEST + 20},{SOUTH + 20},10\n")
    table = measure_lidar(tmp_path / "a.laz", tmp_path / "out", plots=sheet)
    assert table["returns"].item() == (distance(points, 20, 20) <= 10).sum()


def test_cells_and_plots_together_decode_each_file_once(tmp_path, decoded):
    tiles, plots = write_tiles(tmp_path / "in", forest(), [50], [40]), circles((50, 40), (90, 20))
    measure(tiles, tmp_path / "cache", plots=plots)
    table = measured(tiles, plots, (*CORE, "intensity_mean"), tmp_path / "cache")
    assert sorted(decoded) == sorted(path.name for path in tiles.iterdir())
    assert_frame_equal(table, measured(tiles, plots, (*CORE, "intensity_mean")))


def test_cached_plots_follow_their_files_and_places(tmp_path):
    path, cache = write(tmp_path / "a.laz", forest()), tmp_path / "cache"
    measured(path, circles((50, 40)), cache=cache)
    for plots in (circles((90, 20)), circles((90, 20), radius=15)):
        assert_frame_equal(measured(path, plots, cache=cache), measured(path, plots))
    write(path, forest(seed=1))
    assert_frame_equal(measured(path, plots, cache=cache), measured(path, plots))
    assert sum(not path.name.startswith("claim") for path in (cache / "plots").iterdir()) == 1


def test_a_plot_the_size_of_a_forest_is_refused(tmp_path):
    with pytest.raises(InputError, match="p0 is 4,000 m across"):
        measured(write(tmp_path / "a.laz", forest()), circles((0, 0), radius=2000))


def test_raw_clips_are_wholly_measured(shared):
    folder = shared / "data/quatre_montagnes"
    catalog = open_lidar(folder / "plots_raw", "EPSG:2154")
    findings = Findings()
    table = measure_plots(catalog, plots_on(catalog, folder / "plots.csv"), CORE, findings=findings)
    assert (table["status"] == "ok").all()
    in_files = pd.Series({file.path.stem: file.count for file in catalog.files})
    assert (table["returns"] / in_files).between(0.995, 1).all()
    assert not [note for note in findings.notes if "without a height" in note.fact]


def test_a_plot_in_a_tile_and_in_a_clip_counts_once(shared):
    folder = shared / "data/farm_a"
    clips = open_lidar(folder / "plots_laz", heights="above-ground")
    plots = plots_on(clips, folder / "plots.csv")
    points = shapely.multipoints(plots[["x", "y"]].to_numpy())
    tiles = [
        file.path
        for file in open_lidar(folder / "tiles").files
        if shapely.box(*file.bounds).distance(points) < 12
    ]
    both = measured([*tiles, folder / "plots_laz"], plots, heights="above-ground")
    # The tile has every return of the clip, and some unclassified ones besides.
    in_tiles = measured(tiles, plots, heights="above-ground").query("status == 'ok'")
    assert len(in_tiles) == 1
    assert_frame_equal(both, in_tiles.combine_first(measure_plots(clips, plots, CORE)))
    assert (both["status"] == "ok").all()
