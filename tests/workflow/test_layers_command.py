"""The ``layers`` command, on a row of cells whose layers are known."""

import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from canopies import returns_of, two_layers
from geopandas import GeoDataFrame

from standwise.cli import main
from standwise.lidar.layers import DEFAULT_PAIR, FAMILIES, LAYER_INDICES
from standwise.workflow.layers_tables import plot_layer_fits

WEST, SOUTH = 500_000, 5_000_000
IDS = ["../two", "<one> $x$", "OPEN", "open", "off"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Write a row of cells, each also a square plot: two layers, one, open, and nearly open."""
    folder, random = tmp_path_factory.mktemp("layers"), np.random.default_rng(0)
    canopies = [two_layers(random), random.normal(18, 3, 2000), [], [4, 5, 6]]
    cells = [np.append(canopy, np.zeros(1500)) for canopy in canopies]
    header = laspy.LasHeader(point_format=6)
    header.scales, header.offsets = [0.01] * 3, [WEST, SOUTH, 0]
    header.add_crs(pyproj.CRS("EPSG:32632"))
    cloud, z = laspy.LasData(header), np.concatenate(cells)
    column = np.repeat(range(4), list(map(len, cells)))
    cloud.x = WEST + 20 * column + random.uniform(0.02, 19.98, len(z))
    cloud.y, cloud.z = SOUTH + random.uniform(0.02, 19.98, len(z)), z
    cloud.write(folder / "tile.las")
    west = WEST + np.array([0, 20, 40, 60, 200])
    squares = shapely.box(west, SOUTH, west + 20, SOUTH + 20)
    GeoDataFrame({"plot_id": IDS}, geometry=squares, crs=32632).to_file(folder / "plots.gpkg")
    return folder


def run(site, out, *options):
    common = ["--heights", "above-ground", "--workers", "1"]
    main(["layers", str(site / "tile.las"), "--out", str(out), *common, *map(str, options)])


def read(path):
    return pd.read_csv(path, index_col="plot_id").loc[IDS]


def test_plots_are_ranked_fitted_drawn_and_match_the_map(site, tmp_path, capsys):
    run(site, tmp_path, "--plots", site / "plots.gpkg")
    run(site, tmp_path)
    plots = read(tmp_path / "plot_layers.csv")
    assert plots["layers"].fillna(-1).tolist() == [2, 1, 0, 1, -1]
    with rasterio.open(tmp_path / "layers.tif") as raster:
        assert raster.descriptions == tuple(LAYER_INDICES)
        cells = raster.read()[:, 0].T
    np.testing.assert_allclose(cells, plots[list(LAYER_INDICES)].iloc[:4], atol=1e-4)

    fits = read(tmp_path / "plot_fits.csv")
    assert fits["status"].tolist() == ["ok", "ok", *["too few canopy returns"] * 2, "off the lidar"]
    assert set(fits.filter(like="family").iloc[0]) == set(DEFAULT_PAIR)
    summary = fits.iloc[0][["returns", "understorey_weight", "overstorey_mean", "overstorey_sd"]]
    assert summary.tolist() == pytest.approx([2000, 0.3, 24, 3], rel=0.03)

    ranking = pd.read_csv(tmp_path / "family_ranking.csv")
    assert set(ranking.query("step == 1")["overstorey"]) == set(FAMILIES)
    assert "Plots with two layers: 1; with one: 2; open: 1." in capsys.readouterr().out
    drawn = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png"))
    assert drawn == ["profiles/1_.._two.png", "profiles/2__one_x_.png", "profiles/5_open.png"]


def test_a_fixed_pair_is_not_ranked_and_may_come_from_scipy(site, tmp_path):
    run(
        site,
        tmp_path,
        "--plots",
        site / "plots.gpkg",
        "--families",
        "NO, hypsecant",
        "--no-figures",
    )
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == [
        "plot_fits.csv",
        "plot_layers.csv",
    ]
    families = read(tmp_path / "plot_fits.csv").filter(like="family").iloc[0]
    assert set(families) == {"normal", "scipy.hypsecant"}
    assert read(tmp_path / "plot_layers.csv")["layers"].tolist()[:2] == [2, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--families", "normal,fisk"], "too slow for every cell"),
        (["--families", "normal"], "needs two families"),
        (["--candidates", "fisk"], "Add --plots"),
    ],
)
def test_bad_options_are_refused_before_any_output(site, tmp_path, capsys, options, message):
    with pytest.raises(SystemExit):
        run(site, tmp_path / "out", *options)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_help_names_every_family(capsys):
    main(["layers", "--help"])
    shown = capsys.readouterr().out
    assert [name for name in FAMILIES if name not in shown] == []


def test_profiles_are_densities_that_the_layers_add_up_to():
    heights = two_layers(np.random.default_rng(1), 6000, 14_000)
    _, (full, sparse) = plot_layer_fits(
        returns_of([heights, [0], [7]]), ["a", "b", "c"], 1.5, ["NO", "NO"]
    )
    assert np.trapezoid(full.density, full.heights) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(sum(full.layers.values()), full.density, atol=0.01)
    assert full.heights[full.layers["understorey"].argmax()] == pytest.approx(6, abs=0.3)
    assert (sparse.plot_id, sparse.layers) == ("c", {})
