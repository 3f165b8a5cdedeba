"""Whole runs on a small forest of rasters, with awkward names, stands and choices."""

import json
import sqlite3
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from projects import no_report, read_band, write_project
from rasterio.transform import from_origin
from shapely import box

import standwise
from standwise.cli import main

RANDOM = np.random.default_rng(0)
HEIGHT, COVER = RANDOM.uniform(12, 28, (12, 12)), RANDOM.uniform(50, 100, (12, 12))
HEIGHT[:, :3] = 3
ROW, COLUMN = np.divmod(RANDOM.choice(108, 24, replace=False), 9) + np.array([[0], [3]])
PLOTS = pd.DataFrame({"plot_id": [f"=p{n}" for n in range(24)], "radius_m": 11.28})
PLOTS = PLOTS.assign(x=500_010 + 20 * COLUMN, y=5_000_230 - 20 * ROW)
PLOTS = PLOTS.assign(p95=HEIGHT[ROW, COLUMN], cover=COVER[ROW, COLUMN])
PLOTS["volume_m3_ha"] = 0.12 * PLOTS["p95"] * PLOTS["cover"] + 40 * (COLUMN // 3 == 2)
TREES = PLOTS.loc[PLOTS.index.repeat(12), ["plot_id", "p95"]].reset_index(drop=True)
TREES["height_m"] = TREES.pop("p95") * RANDOM.uniform(0.7, 1.05, len(TREES))
TREES["dbh_cm"] = TREES["height_m"] * RANDOM.uniform(1.1, 1.7, len(TREES))
TREES["species"] = RANDOM.choice(["Other", "Pinus sp.", "Pinus sp?"], len(TREES))
STANDS = gpd.GeoDataFrame(
    {"stand_id": [1, 2, 3, 4], "owner": ["all", "all (group)", "b", "c"], "cut": [0, 1, 1, 0]},
    geometry=[box(500_000 + 60 * n, 5_000_000, 500_060 + 60 * n, 5_000_240) for n in range(4)],
    crs="EPSG:25832",
)


def project(folder, trees=None, bands=None, plots=PLOTS, **model):
    bands = {"p95": HEIGHT, "cover": COVER} | (bands or {})
    frame = {"crs": STANDS.crs, "transform": from_origin(500_000, 5_000_240, 20, 20)}
    size = {"width": 12, "height": 12, "count": len(bands), "dtype": "float32"}
    with rasterio.open(folder / "metrics.tif", "w", **frame, **size) as raster:
        raster.write(np.array(list(bands.values()), np.float32))
        raster.descriptions = list(bands)
    plots.to_csv(folder / "plots.csv", index=False)
    STANDS.to_file(folder / "stands.gpkg")
    if trees is not None:
        trees.to_csv(folder / "trees.csv", index=False)
    return write_project(
        folder,
        lidar={"rasters": ["metrics.tif"]},
        plots={"file": "plots.csv"},
        trees=None if trees is None else {"file": "trees.csv"},
        stands={"file": "stands.gpkg", "group": "owner"},
        model={"folds": 3} | model,
    )


def run(path):
    with no_report():
        return standwise.run(path)


@pytest.fixture(scope="module")
def with_trees(tmp_path_factory):
    slope_pct = {"slope": RANDOM.uniform(30, 60, HEIGHT.shape)}
    return run(project(tmp_path_factory.mktemp("trees"), TREES, slope_pct))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run(project(tmp_path_factory.mktemp("plain")))


def test_a_plantation_is_not_as_tall_as_the_shortest_trees_that_were_measured(with_trees):
    stands = with_trees.stands
    assert stands["lorey_height"][0] < 4 < TREES["height_m"].min()
    # Its trees are shortened to fit, so the list itself has the stand's height.
    trees = with_trees.tables["tree_lists"]
    trees = trees[trees["stand_id"] == stands["stand_id"][0]]
    basal_area = trees["trees_per_ha"] * trees["dbh_cm"] ** 2
    of_list = np.average(trees["height_m"], weights=basal_area)
    assert of_list == pytest.approx(stands["lorey_height"][0], rel=0.01)
    pooled = np.average(stands["lorey_height"], weights=stands["basal_area"])
    whole = with_trees.totals.query("area == 'all'").set_index("attribute")["mean"]
    assert whole["lorey_height"] == pytest.approx(pooled)


def test_each_species_has_a_map_of_its_own_also_on_windows(with_trees):
    maps = list((with_trees.folder / "maps").glob("share_*.tif"))
    assert len({path.name.casefold() for path in maps}) == 3
    np.testing.assert_allclose(sum(map(read_band, maps))[:, 3:], 100, rtol=1e-4)


def test_another_tools_slope_is_not_taken_for_degrees(with_trees):
    with closing(sqlite3.connect(with_trees.folder / "fvs.db")) as database:
        stands = pd.read_sql("select * from FVS_StandInit", database)
    assert len(stands) == 4 and stands.reindex(columns=["Slope"]).isna().all(axis=None)


def test_no_two_totals_share_a_name(plain):
    assert plain.totals["area"].is_unique


def test_our_own_tables_read_back_with_their_ids(plain, tmp_path):
    written = pd.read_csv(plain.folder / "plot_metrics.csv")
    assert written["plot_id"][0] == "'=p0"
    audit = standwise.check(project(tmp_path, TREES, plots=written.assign(radius_m=11.28)))
    assert audit.ok and audit.facts["trees"]["live"] == len(TREES)


@pytest.mark.parametrize("name", ["group", "status"])
def test_a_band_may_have_a_name_that_is_taken(tmp_path, name):
    volume = 0.12 * HEIGHT * COVER
    # The canopy is alike everywhere, since its baseline would otherwise explain the volume.
    canopy = {"p95": 20, "cover": 80}
    bands = {name: volume} | {band: np.full((12, 12), value) for band, value in canopy.items()}
    results = run(project(tmp_path, bands=bands, plots=PLOTS.assign(**canopy), predictors=[name]))
    mapped = read_band(results.folder / "maps/volume.tif")[ROW, COLUMN]
    assert np.corrcoef(mapped, volume[ROW, COLUMN])[0, 1] > 0.9
    model = standwise.load_model(results.folder / "model.json")
    low, high = model.predict(pd.DataFrame({name: [120, 240], **canopy}))["volume"]
    assert high - low == pytest.approx(120, rel=0.2)


def test_a_stand_id_is_the_same_as_a_number_and_as_text(plain):
    model = standwise.load_model(plain.folder / "model.json")
    X = pd.DataFrame({"p95": [20], "cover": 80})
    text, whole, real, other = (model.predict(X.assign(stand=it)) for it in ("3", 3, 3.0, "2"))
    assert text.equals(whole) and text.equals(real) and not text.equals(other)


def test_check_refuses_the_plots_that_a_run_would(tmp_path):
    few = PLOTS.assign(p95=PLOTS["p95"].where(PLOTS.index < 3))
    (error,) = standwise.check(project(tmp_path, plots=few)).errors
    assert "3 of 24 can be used" in error
    assert standwise.check(project(tmp_path, bands={"top": HEIGHT}, canopy_height="top")).ok


def test_apply_chooses_its_stands_and_mask_by_their_columns(plain, tmp_path):
    folder = plain.folder.parent
    inputs = plain.folder / "model.json", folder / "metrics.tif"
    chosen = ["--stands-where", "owner=b", "--stands-where", "owner=c", "--mask-where", "cut=1"]
    arguments = ["apply", *inputs, "--stands", folder / "stands.gpkg", *chosen, "--out", tmp_path]
    with no_report():
        main(list(map(str, arguments)))
    stands = pd.read_csv(tmp_path / "stands.csv", index_col="stand_id")
    assert stands["area_ha"].to_dict() == pytest.approx({3: 1.44, 4: 0})
    assert np.isfinite(read_band(tmp_path / "maps/volume.tif")).sum() == 72
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["mask_where"]
    apart = {"stands_where": {"stand_id": 1}, "mask_where": {"owner": ["c"]}}
    with pytest.raises(standwise.InputError, match="touches no stand"):
        standwise.apply(*inputs, tmp_path, stands=folder / "stands.gpkg", **apart)
    with pytest.raises(standwise.InputError, match="no mask file"):
        standwise.apply(*inputs, tmp_path, mask_where={"cut": 1})
