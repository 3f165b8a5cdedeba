"""A model of lidR's or FUSION's plot metrics, applied to point clouds."""

import laspy
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from projects import no_report, read_band, write_project

import standwise
from standwise.execution import Compute
from standwise.lidar.metrics.peers import ReturnSelection
from standwise.sources.opening import LidarRequest, open_source
from standwise.sources.peer_names import PeerSettings, read_peer_name
from standwise.workflow.inputs.peer_metrics import best_match

CRS, WEST, SOUTH, SIDE_M, FOOT_M = "EPSG:25832", 500_000, 5_000_000, 120, 0.3048
ONE_CORE = Compute(workers=1)


def lidr_metrics(returns):
    """lidR's standard metrics of all returns."""
    z = returns["z"]
    deviations = z - z.mean()
    return {
        "zq95": z.quantile(0.95),
        "zq65": z.quantile(0.65),
        "zskew": (deviations**3).mean() / (deviations**2).mean() ** 1.5,
        "pzabove2": 100 * (z > 2).mean(),
    }


def fusion_metrics(returns):
    """FUSION's metrics of first returns, in feet, with a cutoff of 4.5 ft."""
    feet = returns.query("first")["z"] / FOOT_M
    canopy = feet[feet > 4.5]
    return {
        "Elev P90": canopy.quantile(0.9),
        "Elev P10": canopy.quantile(0.1),
        "Elev variance": canopy.var(),
        "Percentage first returns above 10.00": 100 * (feet > 10).mean(),
    }


@pytest.fixture(scope="module")
def returns():
    """Normalised returns whose height rises eastwards, and whose cover rises northwards."""
    random, count = np.random.default_rng(0), 3 * SIDE_M**2
    x, y = random.integers(0, 100 * SIDE_M, (2, count)) / 100 + 0.005  # never on an edge
    is_first = random.random(count) < 0.7
    is_ground = random.random(count) > 0.4 + 0.5 * y / SIDE_M
    z = (8 + x / 6) * random.beta(np.where(is_first, 1.5, 0.8), 1) * ~is_ground
    return pd.DataFrame({"x": WEST + x, "y": SOUTH + y, "z": z.round(2), "first": is_first})


def write_cloud(path, returns):
    cloud = laspy.create(point_format=1)
    cloud.header.offsets, cloud.header.scales = (WEST, SOUTH, 0), (0.001, 0.001, 0.01)
    cloud.x, cloud.y, cloud.z = returns[["x", "y", "z"]].to_numpy().T
    cloud.return_number = np.where(returns["first"], 1, 2)
    cloud.number_of_returns = np.full(len(returns), 2)
    cloud.classification = np.where(returns["z"] == 0, 2, 1)
    cloud.write(path)
    return path


def fit(folder, returns, measure, change=lambda plots: plots):
    """Fit a model to 25 circular plots of 400 m², whose sheet has another tool's metrics."""
    centres = [(WEST + x, SOUTH + y) for x in range(14, 110, 23) for y in range(14, 110, 23)]
    plots = pd.DataFrame(
        measure(returns[np.hypot(returns["x"] - x, returns["y"] - y) ** 2 <= 400 / np.pi])
        for x, y in centres
    )
    plots = change(plots)
    model = {"method": "ridge", "folds": 2, "predictors": list(plots), "attributes": ["volume"]}
    plots[["x", "y"]] = centres
    plots["volume_m3_ha"] = 50 + 2 * (plots["x"] - WEST) + (plots["y"] - SOUTH)
    plots.assign(area_m2=400).to_csv(folder / "plots.csv", index_label="plot_id")
    project = write_project(folder, crs=CRS, plots={"file": "plots.csv"}, model=model)
    return standwise.run(project, ONE_CORE).folder / "model.json"


def apply(model, folder, returns, **options):
    cloud = write_cloud(folder / "cloud.las", returns)
    with no_report():
        return standwise.apply(
            model,
            cloud,
            folder / "out",
            crs=CRS,
            heights="above-ground",
            compute=ONE_CORE,
            **options,
        )


def assert_cells_have_the_tools_metrics(results, returns, measure, rtol=1e-4):
    with rasterio.open(results.folder / "metrics.tif") as raster:
        row, column = rasterio.transform.rowcol(raster.transform, returns["x"], returns["y"])
    for cell, own in returns.groupby([np.array(row), np.array(column)]):
        if cell in ((0, 0), (2, 3), (5, 5)):
            for name, value in measure(own).items():
                found = read_band(results.folder / "metrics.tif", name)[cell]
                assert found == pytest.approx(value, rel=rtol, abs=1e-4), name


@pytest.fixture(scope="module")
def lidr_model(tmp_path_factory, returns):
    return fit(tmp_path_factory.mktemp("lidr"), returns, lidr_metrics)


def test_lidrs_metrics_of_all_returns_are_computed_on_every_cell(lidr_model, returns, tmp_path):
    results = apply(lidr_model, tmp_path, returns)
    assert "from all returns, with heights in metres, they agree on the 25" in " ".join(
        results.notes
    )
    assert_cells_have_the_tools_metrics(results, returns, lidr_metrics)
    assert results.totals["mean"].item() == pytest.approx(50 + 3 * SIDE_M / 2, rel=0.03)
    with no_report():
        again = standwise.apply(lidr_model, results.folder / "metrics.tif", tmp_path / "again")
    assert again.totals["mean"].item() == pytest.approx(results.totals["mean"].item(), rel=1e-5)


def test_fusions_cutoff_unit_and_first_returns_are_found_at_the_plots(returns, tmp_path):
    results = apply(fit(tmp_path, returns, fusion_metrics), tmp_path, returns)
    assert "first returns above 1.37 m, with heights in feet" in " ".join(results.notes)
    assert_cells_have_the_tools_metrics(results, returns, fusion_metrics)


def test_a_metric_that_differs_is_named(returns, tmp_path):
    model = fit(tmp_path, returns, lidr_metrics, lambda plots: plots.assign(zq95=1.05 * plots.zq95))
    with pytest.raises(standwise.InputError, match=r"25 plots checked: zq95 \([^)]* less\)\. No"):
        apply(model, tmp_path, returns)
    assert not (tmp_path / "out/totals.csv").exists()
    results = apply(model, tmp_path, returns, cutoff="all")
    assert any("checked: zq95 (" in caution for caution in results.cautions)


def test_a_metric_that_we_lack_is_named(returns, tmp_path):
    model = fit(tmp_path, returns, lidr_metrics, lambda plots: plots.assign(pground=-plots.zq65))
    with pytest.raises(standwise.InputError, match=r"definition of pground\. "):
        apply(model, tmp_path, returns)


def test_clouds_that_cover_no_plot_need_the_cutoff(lidr_model, returns, tmp_path):
    elsewhere = returns.assign(x=returns["x"] + 1000)
    with pytest.raises(standwise.InputError, match=r"zq95, zq65, zskew came from.*--cutoff"):
        apply(lidr_model, tmp_path, elsewhere)
    with pytest.raises(standwise.InputError, match="Give a height in metres"):
        apply(lidr_model, tmp_path, elsewhere, cutoff="2 ft")
    results = apply(lidr_model, tmp_path, elsewhere, cutoff="all")
    assert any("covers no plot" in caution for caution in results.cautions)
    assert_cells_have_the_tools_metrics(results, elsewhere, lidr_metrics)


def measure(paths, plots, folder, **reading):
    return open_source(LidarRequest(paths, folder, ONE_CORE, **reading)).at_plots(plots)


@pytest.mark.parametrize(
    ("folder", "heights", "max_mismatch"),
    [("plots_norm", "above-ground", 0.001), ("plots_raw", "elevation", 0.2)],
)
def test_published_metrics_of_lidr_are_matched(shared, tmp_path, folder, heights, max_mismatch):
    data = shared / "data/quatre_montagnes"
    published = pd.read_csv(data / "published.csv", index_col="plot_id")
    plots = pd.read_csv(data / "plots.csv", index_col="plot_id")[::10].assign(area_m2=np.pi * 15**2)
    names = {name: read_peer_name(name) for name in published if read_peer_name(name)}
    measured = measure([data / folder], plots, tmp_path, crs="EPSG:2154", heights=heights)
    match = best_match(measured, published, names)
    assert len(names) == 50 and not match.differing
    assert match.settings.selection.cutoff_m == 2 and not match.settings.selection.first_only
    assert max(found.mismatch for found in match.agreements.values()) < max_mismatch


def test_the_cutoff_of_lidrs_cells_is_found(shared, tmp_path):
    cells = pd.read_csv(shared / "reference/lidr_megaplot_cells.csv").fillna(0)
    plots = cells[["x", "y"]][5::6].assign(area_m2=400.0)
    plots["outline"] = shapely.box(plots.x - 10, plots.y - 10, plots.x + 10, plots.y + 10)
    names = {name: read_peer_name(name) for name in cells.loc[:, "height_max":]}
    cloud = shared / "data/lidar/Megaplot.laz"
    match = best_match(measure([cloud], plots, tmp_path, heights="above-ground"), cells, names)
    assert match.settings == PeerSettings(ReturnSelection(1.5)) and not match.differing
