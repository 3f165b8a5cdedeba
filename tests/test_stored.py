"""What users stored with a release opens whole. The files in stored/ are never made again."""

import gzip
import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import no_report

import standwise
from standwise.grid import Cells, Grid
from standwise.io.raster import cell_blocks, write_raster
from standwise.workflow.saved import FORMAT_VERSION, load_model

STORED = Path(__file__).with_name("stored")


def apply_to_own_plots(stored, folder):
    """Totals from a strip of cells that have the metrics of the model's own plots."""
    model = folder / "model.json"
    model.write_bytes(gzip.decompress(stored.read_bytes()))
    fitted = load_model(model)
    plots = fitted.validation.plots
    west, north = (int(plots[axis].mean() / fitted.cell_m) for axis in "xy")
    grid = Grid(fitted.crs, fitted.cell_m, west, north, 1, len(plots))
    cells = Cells(grid, np.zeros(len(plots), int), np.arange(len(plots)))
    blocks = cell_blocks(cells, plots[fitted.metrics].to_numpy(np.float32, na_value=np.nan))
    write_raster(folder / "strip.tif", grid, fitted.metrics, blocks)
    with no_report():
        results = standwise.apply(model, folder / "strip.tif", folder / "applied")
    totals = results.totals.set_index("attribute")[["mean", "mean_se"]]
    table = results.tables["stand_tables"]
    totals.loc["mean_dbh_class"] = np.average(table["dbh_class"], weights=table["stems"]), 0
    return totals


@pytest.mark.parametrize("stored", sorted(STORED.glob("*/*.json.gz")), ids=lambda path: path.name)
def test_a_stored_model_gives_the_totals_that_it_gave(stored, tmp_path):
    gave = pd.read_csv(stored.with_name("totals.csv"), index_col=["model", "attribute"])
    totals = apply_to_own_plots(stored, tmp_path)
    gave = gave.loc[stored.name.split(".")[0]]
    pd.testing.assert_series_equal(totals["mean"][:-1], gave["mean"][:-1], rtol=1e-3)
    # Errors and stand tables are made afresh, by each release's own methods.
    assert totals["mean"].iloc[-1] == pytest.approx(gave["mean"].iloc[-1], rel=0.03)
    assert (totals["mean_se"] / gave["mean_se"])[:-1].between(1 / 3, 3).all()


@pytest.mark.parametrize("damage", ["cut", "number", "missing", "other"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_damaged_model_is_refused_in_words(version, damage, tmp_path):
    text = gzip.decompress((STORED / f"format-{version}/auto.json.gz").read_bytes()).decode()
    damaged = {
        "cut": text[: len(text) // 2],
        "number": re.sub(r'"noise": [\d.]+', '"noise": -1e9', text),
        "missing": text.replace('"variances"', '"variance"'),
        "other": "[1, 2]",
    }
    (tmp_path / "model.json").write_text(damaged[damage])
    with pytest.raises(standwise.InputError, match="not a whole Standwise model"):
        load_model(tmp_path / "model.json")


def test_every_format_has_stored_models():
    for version in range(1, FORMAT_VERSION + 1):
        assert list(STORED.glob(f"format-{version}/*.json.gz"))


@pytest.mark.parametrize("stored", sorted(STORED.glob("*/*.toml")), ids=lambda path: path.name)
def test_a_stored_project_opens_with_its_settings(stored):
    project = standwise.load_project(stored)
    assert project.plots.file == stored.with_name("plots.csv")
    assert (project.model.method, project.model.k, project.lidar.cell) == ("knn", 5, 20)
    assert project.fvs.species == {"PITA": "LP"}


def test_a_project_of_format_2_keeps_its_further_settings():
    project = standwise.load_project(STORED / "format-2/project.toml")
    assert (project.lidar.ground, project.plots.search_m) == ("delivered", 5)
    assert project.trees.equations == "finland"
    assert project.products["sawlog"].price == {"other": 90}
    assert (project.attributes["lor"].weight, project.stock.sizes_cm) == (
        "basal_area",
        [17.5, 27.5],
    )
    assert project.covariates[0].categorical


def edited(name, folder, edit):
    """A stored model as 0.1.0 would have written it for a slightly different project."""
    text = gzip.decompress((STORED / f"format-1/{name}.json.gz").read_bytes()).decode()
    path = folder / "edited.json.gz"
    path.write_bytes(gzip.compress(edit(text).encode(), 1))
    return path


def test_a_volume_that_was_a_plot_column_is_not_summed_from_trees_without_any(tmp_path):
    def without_tree_volumes(text):
        state = json.loads(text)
        trees = state["model"]["trees"]["columns"]
        trees["volume_m3"] = [None] * len(trees["volume_m3"])
        return json.dumps(state)

    gave = pd.read_csv(STORED / "format-1/totals.csv", index_col=["model", "attribute"])["mean"]
    totals = apply_to_own_plots(edited("auto", tmp_path, without_tree_volumes), tmp_path)
    assert totals["mean"]["volume"] == pytest.approx(gave["auto", "volume"], rel=1e-3)


@pytest.mark.parametrize("method", ["auto", "knn", "spatial", "ridge"])
def test_a_predictor_may_have_a_name_that_has_since_been_reserved(method, tmp_path):
    models = []
    for name in ("p30", "stratum"):
        path = edited(method, tmp_path, partial(re.sub, '"p30"', f'"{name}"'))
        path.write_bytes(gzip.decompress(path.read_bytes()))
        models.append(load_model(path))
    plots = models[0].validation.plots[[*models[0].metrics, "x", "y"]]
    assert "p30" in plots
    renamed = models[1].predict(plots.rename(columns={"p30": "stratum"}))
    pd.testing.assert_frame_equal(renamed, models[0].predict(plots))
    # The stands' positions are not their ids.
    unknown, numbered = (models[0].predict(plots.assign(stand=it)) for it in ("unknown", "1"))
    pd.testing.assert_frame_equal(numbered, unknown)
