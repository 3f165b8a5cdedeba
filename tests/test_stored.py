"""What users stored with a release opens whole. The files in stored/ are never made again."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from stored_models import STORED, apply_to_own_plots, stored_text

import standwise
from standwise.workflow.model_file import FORMAT_VERSION, load_model


def totals_of(text, folder):
    results = apply_to_own_plots(text, folder)
    means = results.totals.set_index("attribute")["mean"]
    table = results.tables["stand_tables"]
    return means, np.average(table["dbh_class"], weights=table["stems"])


@pytest.mark.parametrize("method", ["auto", "knn", "spatial", "ridge"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_gives_the_means_that_its_own_release_gave(version, method, tmp_path):
    """Errors and tree lists follow each release's own methods, and ``test_pinned`` holds them."""
    totals = pd.read_csv(STORED / f"format-{version}/totals.csv", index_col=["model", "attribute"])
    gave = totals.loc[method, "mean"]
    means, mean_dbh_class = totals_of(stored_text(f"format-{version}/{method}"), tmp_path)
    assert list(means.index) == list(gave.index.drop("mean_dbh_class"))
    # Products, biomass and value are sums over the tree lists, which only approach their maps.
    exact = ["stems", "basal_area", "qmd", "lorey_height", "top_height", "volume"]
    of_maps = means[means.index.isin(exact)]
    pd.testing.assert_series_equal(of_maps, gave[of_maps.index], rtol=1e-3)
    pd.testing.assert_series_equal(means, gave[means.index], rtol=0.012)
    assert mean_dbh_class == pytest.approx(gave["mean_dbh_class"], rel=0.03)


@pytest.mark.parametrize("damage", ["cut", "number", "missing", "other"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_damaged_model_is_refused_in_words(version, damage, tmp_path):
    text = stored_text(f"format-{version}/auto")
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


def test_a_volume_that_was_a_plot_column_is_not_summed_from_trees_without_any(tmp_path):
    state = json.loads(stored_text("format-1/auto"))
    trees = state["model"]["trees"]["columns"]
    trees["volume_m3"] = [None] * len(trees["volume_m3"])
    gave = pd.read_csv(STORED / "format-1/totals.csv", index_col=["model", "attribute"])["mean"]
    means, _ = totals_of(json.dumps(state), tmp_path)
    assert means["volume"] == pytest.approx(gave["auto", "volume"], rel=1e-3)


@pytest.mark.parametrize("method", ["auto", "knn", "spatial", "ridge"])
def test_a_predictor_may_have_a_name_that_has_since_been_reserved(method, tmp_path):
    models = []
    for name in ("p30", "stratum"):
        path = tmp_path / f"{name}.json"
        path.write_text(stored_text(f"format-1/{method}").replace('"p30"', f'"{name}"'))
        models.append(load_model(path))
    plots = models[0].validation.plots[[*models[0].metrics, "x", "y"]]
    assert "p30" in plots
    renamed = models[1].predict(plots.rename(columns={"p30": "stratum"}))
    pd.testing.assert_frame_equal(renamed, models[0].predict(plots))
    # The stands' positions are not their ids.
    unknown, numbered = (models[0].predict(plots.assign(stand=it)) for it in ("unknown", "1"))
    pd.testing.assert_frame_equal(numbered, unknown)
