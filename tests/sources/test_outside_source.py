"""A kind of lidar that the package does not know is added with one class and one row."""

from dataclasses import dataclass
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from projects import write_project

import standwise
from standwise.grid import Cells, Grid
from standwise.io.sheets.placement import Target
from standwise.notes import Note
from standwise.sources.opening import LIDAR_KINDS, LidarKind
from standwise.sources.source import LidarDescription, LidarInfo, PlotValues
from standwise.workflow.check_text import describe_audit

CRS = "EPSG:32633"
GRID = Grid(CRS, 20.0, west=25_000, north=300_000, rows=20, columns=20)


@dataclass(frozen=True)
class NumpyHeights:
    """Canopy heights on ``GRID``, from a NumPy file."""

    heights: np.ndarray
    info: LidarInfo
    grid: Grid = GRID

    @classmethod
    def open(cls, request):
        (path,) = request.paths
        info = LidarInfo(
            names=("top",),
            target=Target(CRS, None, shapely.box(*GRID.bounds)),
            unit_m=1.0,
            description=LidarDescription("An array of heights", credit="heights from NumPy"),
            notes=(Note("The heights are from an array.", "Only analysts read this."),),
            paths=(path,),
            result_names=("heights.txt",),
        )
        return cls(np.load(path), info)

    def matched_to(self, known, findings):
        return self

    def measured(self, cell_m, plots=None, only=()):
        return self

    def at_plots(self, plots):
        row, column = GRID.locate(plots["x"], plots["y"])
        metrics = pd.DataFrame({"top": self.heights[row, column]}, plots.index)
        return PlotValues(metrics.assign(status="ok"), metrics)

    def blocks(self, names, margin=0):
        cells = Cells(GRID, *np.indices(GRID.shape).reshape(2, -1)).on(GRID.padded(margin))
        yield GRID, partial(tuple, (cells, pd.DataFrame({"top": self.heights.ravel()})[names]))

    def write(self, folder, needed):
        np.savetxt(folder / "heights.txt", self.heights)


def test_a_new_kind_of_lidar_is_one_class_and_one_row(tmp_path, monkeypatch):
    row = LidarKind("files", lambda path: path.suffix == ".npy", NumpyHeights.open)
    monkeypatch.setitem(LIDAR_KINDS, "arrays", row)
    random = np.random.default_rng(0)
    heights = np.repeat([12.0, 24.0], 10) + random.normal(0, 2, GRID.shape)
    np.save(tmp_path / "heights.npy", heights)
    rows, columns = np.divmod(random.choice(heights.size, 40, replace=False), GRID.columns)
    x, y = GRID.centres(rows, columns)
    volume = 10 * heights[rows, columns] + random.normal(0, 5, 40)
    plots = {"plot_id": range(40), "x": x, "y": y, "area_m2": 400, "volume": volume}
    pd.DataFrame(plots).to_csv(tmp_path / "plots.csv", index=False)
    west, south, east, north = GRID.bounds
    halves = shapely.box([west, west + 200], south, [west + 200, east], north)
    stands = tmp_path / "outlines.gpkg"
    gpd.GeoDataFrame({"stand_id": ["low", "tall"]}, geometry=halves, crs=CRS).to_file(stands)
    project = write_project(
        tmp_path,
        lidar={"files": ["heights.npy"]},
        plots={"file": "plots.csv"},
        stands={"file": stands},
        model={"folds": 4},
    )
    compute = standwise.Compute(workers=1)

    assert "An array of heights over 16.0 ha" in describe_audit(standwise.check(project))

    results = standwise.run(project, compute)
    truth = 10 * np.array([heights[:, :10].mean(), heights[:, 10:].mean()])
    assert results.stands["volume"].to_numpy() == pytest.approx(truth, rel=0.03)
    assert (results.folder / "heights.txt").exists()
    report = results.report.read_text(encoding="utf-8")
    assert "heights from NumPy" in report and "The heights are from an array." in report
    assert "Only analysts read this." not in report
    assert "The heights are from an array. Only analysts read this." in results.notes

    model, lidar = results.folder / "model.json", tmp_path / "heights.npy"
    applied = standwise.apply(model, lidar, tmp_path / "applied", stands=stands, compute=compute)
    assert applied.stands["volume"].tolist() == pytest.approx(results.stands["volume"].tolist())
    assert len(standwise.plan(lidar, tmp_path / "plan", 10).tables["planned_plots"]) == 10
    assert len(standwise.delineate(lidar, tmp_path / "drawn", mean_ha=8).stands) == 2
