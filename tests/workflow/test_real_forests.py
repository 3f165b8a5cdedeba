"""Whole jobs on real data, against figures that were found without this package."""

import pytest
from projects import write_project

import standwise


def test_the_papers_knn_on_quatre_montagnes(shared, tmp_path):
    data = shared / "data/quatre_montagnes"
    project = write_project(
        tmp_path,
        crs="EPSG:2154",
        lidar={"files": [data / "plots_raw", shared / "data/chablais/chablais3.laz"]},
        plots={"file": data / "plots.csv"},
        trees={"file": data / "trees.csv"},
        model={"method": "knn", "attributes": ["basal_area"]},
    )
    results = standwise.run(project)
    delivered = results.validation.iloc[0]
    assert (delivered["model"], delivered["n"]) == ("delivered", 96)
    assert delivered["rmse_pct"] == pytest.approx(26, abs=1)
    assert results.tables["validation_diameters"]["H"][0] == pytest.approx(0.12, abs=0.015)
    # The cloud to map is 82 m across; the plots' own clips are no part of the total.
    assert results.totals["area_ha"][0] == pytest.approx(0.67, abs=0.1)


def test_three_plots_at_a_time_score_as_single_plots_do(shared, tmp_path):
    model = {"attributes": ["Total_BA"], "predictors": ["HTMEAN", "CCMEAN", "INTMEAN"]}
    plots, scores = {"file": str(shared / "data/moscow/plots.csv")}, []
    for folds in ({}, {"folds": 300}):
        project = write_project(tmp_path, plots=plots, model=model | folds)
        scores.append(standwise.validate(project).validation.set_index("model")["rmse"])
    by_threes, singly = (rmse["delivered"] for rmse in scores)
    assert by_threes != singly
    assert by_threes == pytest.approx(singly, rel=0.01)


def test_plot_columns_alone_are_validated_without_lidar(shared, tmp_path):
    model = {"attributes": ["Total_BA"], "predictors": ["HTMEAN", "CCMEAN", "INTMEAN"], "folds": 5}
    project = write_project(tmp_path, plots={"file": shared / "data/moscow/plots.csv"}, model=model)
    results = standwise.validate(project)
    rmse = results.validation.set_index("model")["rmse"]
    assert rmse["delivered"] < min(rmse["knn"], 0.8 * rmse["mean"])
    written = {path.stem for path in results.folder.glob("*.csv")}
    assert written == {"plot_metrics", "plot_attributes", "plot_predictions", "validation"}


def test_lidar_that_covers_only_the_plots_ends_without_tree_lists(shared, tmp_path):
    data = shared / "data/quatre_montagnes"
    project = write_project(
        tmp_path,
        crs="EPSG:2154",
        lidar={"files": [data / "plots_raw/Verc-0*.laz"]},
        plots={"file": data / "plots.csv"},
        trees={"file": data / "trees.csv"},
        model={"method": "ridge", "attributes": ["basal_area"], "folds": 3},
    )
    folder = standwise.run(project).folder
    assert "covers only the plots" in (folder / "report.html").read_text(encoding="utf-8")
    assert not (folder / "tree_lists.csv").exists()
