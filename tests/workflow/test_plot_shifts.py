"""Plots of a simulated forest, recorded some metres off, are found again by their stems."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
import shapely
from projects import forest_project, no_report, read_table

from standwise import run, validate, write_demo
from standwise.execution import Compute
from standwise.project import load_project
from standwise.sources.columns import stands_at
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.plot_shifts import shift_plots


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    settings = {"area_ha": 3, "stands": 3, "plots": 16, "position_error_m": 0, "seed": 1}
    return write_demo(tmp_path_factory.mktemp("mapped"), mapped_stems=True, **settings)


@pytest.fixture(scope="module")
def inputs(demo):
    return read_inputs(load_project(demo.project))


def shifted(inputs, error_m=4.5, search_m=10, **changes):
    """Misplace each plot by ``error_m`` in its own direction, and co-register the plots."""
    survey = replace(inputs.survey, **changes)
    errors = error_m * np.exp(2.4j * np.arange(len(survey.plots)))
    plots = survey.plots.assign(
        x=survey.plots["x"] + errors.real, y=survey.plots["y"] + errors.imag
    )
    with TemporaryDirectory() as cache:
        lidar = replace(inputs.sources.lidar, compute=Compute(workers=1), cache=Path(cache))
        return shift_plots(replace(survey, plots=plots), lidar, search_m)


def distance_m(inputs, shifts):
    """Return each plot's distance from its true position, after co-registration."""
    return np.hypot(*(shifts.plots[["x", "y"]] - inputs.survey.plots[["x", "y"]]).values.T)


def test_plots_are_found_and_the_moves_are_written(inputs, tmp_path):
    shifts = shifted(inputs)
    assert (distance_m(inputs, shifts) < 1).mean() > 0.9
    assert shifts.registration.compass_deg == 0
    shifts.write(tmp_path)
    table = pd.read_csv(tmp_path / "plot_shifts.csv", dtype={"applied": str})
    assert list(table)[:5] == ["plot_id", "east_m", "north_m", "confidence", "applied"]
    assert table.loc[0, ["east_m", "north_m"]].tolist() == pytest.approx([-4.5, 0], abs=0.7)
    assert table.loc[0, "applied"] == "true"
    pictured = {path.stem.partition("_")[2] for path in tmp_path.glob("plot_shifts/*.png")}
    assert pictured == set(table.query("applied == 'true'")["plot_id"])
    # Plots that are found where they were recorded get no picture.
    (tmp_path / "in_place").mkdir()
    shifted(inputs, 0).write(tmp_path / "in_place")
    assert [path.name for path in (tmp_path / "in_place").iterdir()] == ["plot_shifts.csv"]


def test_good_positions_stay(inputs):
    pd.testing.assert_frame_equal(shifted(inputs, error_m=0).plots, inputs.survey.plots)


def test_the_stems_of_other_plots_move_nothing(inputs):
    trees, ids = inputs.survey.trees, inputs.survey.plots.index
    others = trees["plot_id"].map(dict(zip(ids, np.roll(ids, 5), strict=True)))
    assert not shifted(inputs, trees=trees.assign(plot_id=others)).table["applied"].any()


def test_a_shared_compass_error_is_learned(inputs):
    trees = inputs.survey.trees
    place = (trees["east_m"] + 1j * trees["north_m"]).to_numpy() * np.exp(1j * np.radians(17))
    shifts = shifted(inputs, trees=trees.assign(east_m=place.real, north_m=place.imag))
    assert shifts.registration.compass_deg == pytest.approx(17, abs=1.5)
    assert (distance_m(inputs, shifts) < 1).mean() > 0.9


def test_no_plot_moves_farther_than_allowed(inputs):
    table = shifted(inputs, search_m=3).table
    assert np.hypot(table["east_m"], table["north_m"]).max() <= 3
    assert shifted(inputs, search_m=0) is None


def test_measured_heights_and_expansion_factors_do_not_affect_the_shifts(inputs):
    trees = inputs.survey.trees.assign(height_m=5.0, trees_per_ha=1.0, volume_m3=9.0)
    pd.testing.assert_frame_equal(shifted(inputs, trees=trees).table, shifted(inputs).table)


def test_an_outline_moves_with_its_plot(inputs):
    plots = inputs.survey.plots.assign(x=inputs.survey.plots["x"] + 4)
    plots["outline"] = shapely.box(plots["x"] - 8, plots["y"] - 8, plots["x"] + 8, plots["y"] + 8)
    moved = shifted(inputs, error_m=0, plots=plots).plots
    assert (moved["x"] - plots["x"]).median() == pytest.approx(-4, abs=0.5)
    np.testing.assert_allclose(shapely.get_x(shapely.centroid(moved["outline"])), moved["x"], 1e-9)


def test_plots_with_too_few_stems_or_no_lidar_are_named(inputs, tmp_path):
    trees, plots = inputs.survey.trees, inputs.survey.plots
    shifts = shifted(inputs, trees=trees.groupby("plot_id").head(2))
    assert "fewer than 3 mapped live stems): P01, P02" in str(shifts.notes[-1])
    shifts.write(tmp_path)
    shifts = shifted(inputs, plots=plots.assign(x=plots["x"].mask(plots.index == "P01", 0)))
    assert shifts.table.loc["P01", "reason"] == "off the lidar"
    assert shifts.table["applied"].mean() > 0.8


def test_a_plot_never_moves_off_its_own_clip(shared, tmp_path):
    data = (shared / "data/quatre_montagnes").as_posix()
    (tmp_path / "project.toml").write_text(
        f"crs = 'EPSG:2154'\nlidar.files = ['{data}/plots_raw']\n"
        f"plots.file = '{data}/plots.csv'\ntrees.file = '{data}/trees_mapped.csv'"
    )
    inputs = read_inputs(load_project(tmp_path / "project.toml"))
    plots = inputs.survey.plots[:8]
    trees = inputs.survey.trees.query("plot_id in @plots.index")
    shifts = shifted(inputs, 0, plots=plots, trees=trees.assign(east_m=trees["east_m"] + 3))
    assert not shifts.table["applied"].any()
    assert (shifts.table["reason"] == "the lidar ends too near").sum() >= 6


def assert_sheets_show_trees_under_their_returns(evidence):
    """The returns over a moved plot's tallest tree are about as high as that tree."""
    gaps_m = []
    for plot in evidence.plots["moved_m"].dropna().index.intersection(list(evidence.returns)):
        trees = evidence.trees[(evidence.trees["plot_id"] == plot) & evidence.trees["live"]]
        tree = trees.loc[trees["dbh_cm"].idxmax()]
        east, north, height = evidence.returns[plot].points_m.T
        is_near = np.hypot(east - tree["east_m"], north - tree["north_m"]) < 1.5
        gaps_m.append(abs(height[is_near].max(initial=0) - tree["height_m"]))
    assert len(gaps_m) >= 10 and np.quantile(gaps_m, 0.75) < 4
    assert evidence.plots["moved_m"].median() == pytest.approx(np.hypot(6, 5), abs=0.5)


def test_a_run_measures_plots_where_it_finds_them(demo, inputs, tmp_path):
    sheet = tmp_path / "gps.csv"
    recorded = inputs.survey.plots[["x", "y", "radius_m"]] + np.array([6, -5, 0])
    recorded.to_csv(sheet)
    before, model = sheet.read_bytes(), {"method": "ridge", "attributes": ["basal_area"]}
    project = forest_project(demo, tmp_path, plots={"file": sheet}, model=model)
    with no_report() as write_report:
        moved = run(project, Compute(workers=1))
    assert_sheets_show_trees_under_their_returns(write_report.call_args.args[1].plot_evidence)
    assert sheet.read_bytes() == before
    assert read_table(moved.folder, "plot_shifts")["applied"].mean() > 0.8
    assert any("moved to where the mapped stems" in note for note in moved.notes)

    def stands_of(plots):
        return stands_at(inputs.boundaries.stands, plots)

    registered = read_inputs(load_project(project)).with_plots_shifted()
    assert (stands_of(recorded) != stands_of(registered.survey.plots)).any()
    labels = inputs.sources.columns.of_stands["stand"].tolist()
    assert registered.sources.columns.of_plots["stand"].fillna("").tolist() == [
        [*labels, ""][position] for position in stands_of(registered.survey.plots)
    ]

    def cover(folder, **plots):
        results = validate(forest_project(demo, tmp_path / folder, plots=plots, model=model))
        assert (results.folder / "plot_shifts.csv").exists() == ("search_m" not in plots)
        return results.tables["plot_metrics"]["cover"]

    true, unmoved = cover("true"), cover("unmoved", file=sheet, search_m=0)
    error = (moved.tables["plot_metrics"]["cover"] - true).abs().mean()
    assert error < 0.3 * (unmoved - true).abs().mean()
