"""Metric rasters as other tools deliver them."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from projects import no_report, write_project
from rasterio.transform import from_origin

import standwise

RANDOM = np.random.default_rng(0)
HEIGHT, COVER = RANDOM.uniform(8, 30, (30, 30)), RANDOM.uniform(40, 100, (30, 30))
HEIGHT[:3], COVER[:3] = np.nan, 0
ROW, COLUMN = np.divmod(RANDOM.choice(np.arange(300, 900), 40, replace=False), 30)
PLOTS = pd.DataFrame(
    {"plot_id": range(40), "p95": HEIGHT[ROW, COLUMN], "cover": COVER[ROW, COLUMN]}
)
PLOTS["volume_m3_ha"] = 0.12 * PLOTS["p95"] * PLOTS["cover"]
PLACES = {"x": 500_010 + 20 * COLUMN, "y": 5_000_590 - 20 * ROW, "radius_m": 9}
TRUE_MEAN = 0.12 * np.nan_to_num(HEIGHT * COVER).mean()


def project(folder, bands=(HEIGHT, COVER), names=("p95", "cover"), plots=PLOTS, **lidar):
    """Write a raster of these bands, a plot sheet and a project file, and return its path."""
    frame = {"crs": "EPSG:25832", "transform": from_origin(500_000, 5_000_600, 20, 20)}
    size = {"width": 30, "height": 30, "count": len(bands), "dtype": "float32"}
    with rasterio.open(folder / "metrics.tif", "w", **frame, **size) as raster:
        raster.write(np.array(bands, np.float32))
        raster.descriptions = names
    plots.to_csv(folder / "plots.csv", index=False)
    lidar = {"rasters": ["metrics.tif"], **lidar}
    return write_project(folder, lidar=lidar, plots={"file": "plots.csv"}, model={"folds": 3})


def run_total(path):
    """Run a project, and return the first row of its totals and its notes as one text."""
    with no_report():
        results = standwise.run(path)
    return results.totals.iloc[0], " ".join(results.notes)


@pytest.mark.parametrize("fill", [-9999, -32768, -3.4e38, -1, 255, 65535])
def test_an_undeclared_fill_value_is_no_data_and_never_open_ground(tmp_path, fill):
    bands = np.array([HEIGHT, COVER])
    bands[:, 3:6] = fill
    total, notes = run_total(project(tmp_path, bands))
    assert total["area_ha"] == pytest.approx(27 * 30 * 0.04)
    expected = 0.12 * np.delete(np.nan_to_num(HEIGHT * COVER), [3, 4, 5], axis=0).mean()
    assert total["mean"] == pytest.approx(expected, rel=0.02)
    assert "undeclared fill value" in notes and "in 90 cells" in notes


def test_a_band_that_really_reaches_a_usual_fill_value_keeps_it(tmp_path):
    wave = np.sin(np.radians(np.arange(900).reshape(30, 30)))
    bands = HEIGHT, COVER, wave, np.arange(900).reshape(30, 30) % 256
    audit = standwise.check(project(tmp_path, bands, ("p95", "cover", "eastness", "intensity")))
    assert audit.ok and not any("fill" in note for note in audit.notes)


@pytest.mark.parametrize("places", [{}, PLACES], ids=["unplaced", "placed"])
@pytest.mark.parametrize(
    ("band", "factors"),
    [("cover", (1, 0.01)), ("p95", (3.28, 1)), ("p95", (100, 1)), ("p95", (0.3048, 1))],
)
def test_a_band_on_another_scale_is_refused_by_name(tmp_path, places, band, factors):
    bands = HEIGHT * factors[0], COVER * factors[1]
    (error,) = standwise.check(project(tmp_path, bands, plots=PLOTS.assign(**places))).errors
    assert f"The band '{band}'" in error and "different scales" in error


def test_unnamed_bands_are_asked_about_and_then_named_in_the_project(tmp_path):
    (error,) = standwise.check(project(tmp_path, names=(None, None))).errors
    assert "bands = [" in error
    named = project(tmp_path, names=(None, None), bands=(HEIGHT, COVER))
    named.write_text(named.read_text().replace("[lidar]", '[lidar]\nbands = ["p95", "cover"]'))
    assert run_total(named)[0]["mean"] == pytest.approx(TRUE_MEAN, rel=0.02)


@pytest.mark.parametrize(
    ("bands", "columns"),
    [
        (
            ("elev_P95_2plus_20METERS", "1st_cover_above2_20METERS"),
            ("Elev P95", "Percentage first returns above 2.00"),
        ),
        (("z_p95", "z_above2"), ("z_p95", "z_above2")),
        (("p95", "cov"), ("p95", "cov")),
    ],
)
def test_other_tools_names_are_matched_and_show_open_ground(tmp_path, bands, columns):
    plots = PLOTS.rename(columns=dict(zip(("p95", "cover"), columns, strict=True)))
    total, notes = run_total(project(tmp_path, names=bands, plots=plots))
    assert total["area_ha"] == pytest.approx(36) and "Open ground cannot" not in notes
    assert total["mean"] == pytest.approx(TRUE_MEAN, rel=0.02)


@pytest.mark.parametrize("is_placed", [False, True])
def test_the_samples_own_estimate_takes_unplaced_plots_but_none_outside(tmp_path, is_placed):
    project(tmp_path, plots=PLOTS.assign(**PLACES) if is_placed else PLOTS)
    north = shapely.box(500_000, 5_000_450, 500_600, 5_000_600)
    gpd.GeoDataFrame({"stand_id": ["a"]}, geometry=[north], crs=25832).to_file(tmp_path / "s.gpkg")
    sections = {"lidar": {"rasters": ["metrics.tif"]}, "stands": {"file": "s.gpkg"}}
    plots = {"file": "plots.csv", "sample": "random"}
    total, notes = run_total(write_project(tmp_path, **sections, plots=plots, model={"folds": 3}))
    if is_placed:
        assert np.isnan(total["assisted_mean"]) and "no estimate from the sample alone" in notes
    else:
        assert total["assisted_mean"] == pytest.approx(total["mean"], rel=0.02)
        assert total["assisted_mean_se"] > 0 and "takes 40 plots without coordinates" in notes


def test_plots_with_coordinates_take_their_metrics_from_the_rasters(tmp_path):
    plots = PLOTS.drop(columns=["p95", "cover"]).assign(**PLACES)
    plots.loc[0, "x"] += 5000
    with no_report():
        metrics = standwise.run(project(tmp_path, plots=plots)).tables["plot_metrics"]
    metrics = metrics.set_index(metrics["plot_id"].astype(int)).sort_index()
    assert metrics["status"][0] == "off the rasters"
    np.testing.assert_allclose(
        metrics[["p95", "cover"]][1:], PLOTS[["p95", "cover"]][1:], rtol=1e-6
    )
    (error,) = standwise.check(project(tmp_path, plots=PLOTS[["plot_id", "volume_m3_ha"]])).errors
    assert "no plot lies on the rasters" in error


@pytest.mark.parametrize(
    ("name", "set_aside_count"), [("V_ha", 4), ("V_pine_ha", 0), ("Vmerch_ha", 4)]
)
def test_a_column_of_all_the_stock_shows_unvisited_plots(tmp_path, name, set_aside_count):
    """The largest canopies may hold no pine, but they hold timber if all the lower ones do."""
    plots = PLOTS.rename(columns={"volume_m3_ha": name})
    plots.loc[(plots["p95"] * plots["cover"]).nlargest(4).index, name] = 0
    path = project(tmp_path, plots=plots)
    path.write_text(f'{path.read_text()}\n[attributes.{name}]\nunit = "m3/ha"')
    total, notes = run_total(path)
    assert (
        ("Set aside" in notes) == bool(set_aside_count) == (f"{set_aside_count} plots (" in notes)
    )
    assert (total["mean"] == pytest.approx(TRUE_MEAN, rel=0.03)) == bool(set_aside_count)


def test_closed_canopies_of_thin_trees_may_hold_no_merchantable_volume(tmp_path):
    merchantable_share = ((PLOTS["p95"] - 16) / 8).clip(0, 1)
    plots = PLOTS.assign(Vmerch_ha=PLOTS["volume_m3_ha"] * merchantable_share)
    assert ((plots["Vmerch_ha"] == 0) & (plots["p95"] > 13) & (plots["cover"] > 70)).any()
    path = project(tmp_path, plots=plots.drop(columns="volume_m3_ha"))
    path.write_text(f'{path.read_text()}\n[attributes.Vmerch_ha]\nunit = "m3/ha"')
    assert "Set aside" not in run_total(path)[1]
