"""What a project's attributes mean, and adding an attribute or a method from outside."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from projects import forest_project, no_report, read_band, read_table, write_project
from sklearn.linear_model import BayesianRidge

import standwise
from standwise.attributes import ATTRIBUTES, Attribute
from standwise.models.frame import predictors_of
from standwise.models.methods import METHODS, Method
from standwise.workflow.check_text import describe_audit


class Bayes(BayesianRidge):
    def fit(self, X, y):
        return super().fit(predictors_of(X).to_numpy(), y)

    def predict(self, X, return_std=False):
        return super().predict(predictors_of(X).to_numpy(), return_std)


def test_a_new_attribute_is_one_row(forest, tmp_path, monkeypatch):
    row = Attribute("stem_length", "Length of stems", "amount", "m/ha", "height_m")
    monkeypatch.setitem(ATTRIBUTES, row.name, row)
    results = standwise.run(forest_project(forest, tmp_path, units="us", model={"method": "knn"}))
    total = results.totals.set_index(["area", "attribute"]).loc["all", "stem_length"]
    assert (total["unit"], total["total_unit"]) == ("ft/acre", "ft")
    lists = results.tables["tree_lists"]
    length = (lists["trees_per_acre"] * lists["height_ft"]).groupby(lists["stand_id"]).sum()
    stands = results.stands.set_index("stand_id")
    assert length.mean() == pytest.approx(stands.loc[length.index, "stem_length"].mean(), rel=0.1)
    assert stands["stem_length_se"].notna().all()
    assert "stem_length" in set(results.validation["attribute"])
    assert (results.folder / "maps/stem_length_se.tif").exists()
    assert "Length of stems" in results.report.read_text(encoding="utf-8")


def test_a_new_method_is_one_estimator_and_one_row(forest, tmp_path, monkeypatch):
    row = Method(lambda settings: Bayes(), ("p90", "cover"), "A Bayesian regression.")
    monkeypatch.setitem(METHODS, "bayes", row)
    results = standwise.run(forest_project(forest, tmp_path, model={"method": "bayes"}))
    assert "A Bayesian regression." in results.report.read_text(encoding="utf-8")
    assert np.corrcoef(results.stands["volume"], forest.stands["volume"])[0, 1] > 0.8
    assert (results.stands["volume_se"] > 0).sum() >= 7
    model = standwise.load_model(results.folder / "model.json")
    predicted = model.predict(results.tables["plot_metrics"])
    assert predicted["volume"].corr(results.tables["plot_attributes"]["volume"]) > 0.7


@pytest.fixture
def with_lor(forest, tmp_path):
    """A project whose plot sheet has Lorey's height under a name that says nothing."""
    plots = read_table(forest.project.parent, "plots")
    trees = standwise.check(forest.project).facts["trees"]
    lor = np.random.default_rng(0).normal(trees["plot_means"]["lorey_height"], 1, len(plots))
    plots.assign(lor=lor).to_csv(tmp_path / "plots.csv", index=False)
    changes = {"plots": {"file": "plots.csv"}, "model": {"attributes": ["basal_area", "lor"]}}
    return lambda **more: forest_project(forest, tmp_path, **changes, **more)


def test_a_column_of_unknown_meaning_is_asked_about(with_lor):
    (error,) = standwise.check(with_lor()).errors
    assert "[attributes.lor]" in error and 'kind = "size"' in error
    with pytest.raises(standwise.InputError, match="What is 'lor'"):
        standwise.run(with_lor())


def test_a_declared_size_is_not_diluted_and_keeps_its_label_and_unit(with_lor):
    project = with_lor(attributes={"lor": {"unit": "m", "label": "Mean height"}})
    audit = standwise.check(project)
    assert "lor: Mean height (m), a size of the trees" in describe_audit(audit)
    results = standwise.run(project)
    whole = results.totals.set_index(["area", "attribute"]).loc["all", "lor"]
    assert whole["unit"] == "m" and np.isnan(whole["total"])
    assert whole["mean"] == pytest.approx(results.tables["plot_attributes"]["lor"].mean(), rel=0.06)
    with rasterio.open(results.folder / "maps/lor.tif") as raster:
        assert raster.units == ("m",)
    assert "Mean height" in results.report.read_text(encoding="utf-8")


def test_the_clients_stand_columns_come_back_as_they_were(forest, tmp_path):
    stands = gpd.read_file(forest.project.parent / "stands.gpkg")
    own = stands.assign(code="007", Volume=1.5, year=1987, area="theirs", group="theirs")
    own.to_file(tmp_path / "own.gpkg")
    project = forest_project(forest, tmp_path, stands={"file": "own.gpkg"}, model={"method": "knn"})
    folder = standwise.run(project).folder
    report = (folder / "report.html").read_text(encoding="utf-8")
    assert "theirs" not in report.split('id="data"')[1]
    assert f"<option>{stands['owner'][0]}</option>" in report
    back = gpd.read_file(folder / "stands.gpkg", layer="stands")
    assert back["owner"].tolist() == stands["owner"].tolist()
    assert back.loc[0, ["code", "Volume_client", "year"]].tolist() == ["007", 1.5, 1987]
    assert ",007,1.5,1987" in (folder / "stands.csv").read_text().replace('"', "")


def test_a_project_without_lidar_saves_a_model_that_maps_rasters(forest, tmp_path):
    settings = {"method": "knn", "predictors": ["p30", "p90", "p95", "cover"], "folds": 4}
    with no_report():
        full = standwise.run(forest_project(forest, tmp_path / "full", model=settings))
    metrics = full.tables["plot_metrics"][["plot_id", "p30", "p90", "p95", "cover"]].fillna(0)
    read_table(forest.project.parent, "plots").merge(metrics).to_csv(tmp_path / "plots.csv")
    project = write_project(
        tmp_path,
        crs="EPSG:25832",
        plots={"file": "plots.csv"},
        trees={"file": forest.project.parent / "trees.csv"},
        model=settings,
    )
    model = standwise.run(project).folder / "model.json"
    applied = standwise.apply(
        model, full.folder / "metrics.tif", tmp_path / "map", name="Elsewhere"
    )
    mapped = (read_band(it.folder / "maps/basal_area.tif") for it in (applied, full))
    np.testing.assert_allclose(*mapped, rtol=1e-4)
    assert "<title>Elsewhere" in applied.report.read_text(encoding="utf-8")
