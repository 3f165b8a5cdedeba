"""The ``compare`` command, on a small project whose useful predictor is known."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from standwise.cli import main
from standwise.errors import InputError
from standwise.project import load_project
from standwise.report.compare_text import comparison_text
from standwise.workflow.compare import compare, compare_training
from standwise.workflow.compare_plan import prepare_comparison, read_comparison
from standwise.workflow.validate import validate

TREES = '[trees]\nfile = "trees.csv"\ngroups = { softwood = ["PINE"], hardwood = ["OAK"] }\n'
METRICS = 'predictors = ["p30", "p90", "cover"]\n'


@pytest.fixture
def project(tmp_path):
    """Return a function that writes a project of 30 plots, whose diameters depend only on p90."""
    random = np.random.default_rng(0)
    plots = pd.DataFrame(random.uniform(10, 30, (30, 4)), columns=["p30", "p90", "cover", "age"])
    plots = plots.assign(plot_id=[f"P{n:02}" for n in range(30)], area_m2=400, site=["a", "b"] * 15)
    plots["biomass"] = 10 * plots["p90"] + random.normal(0, 10, 30)
    plots.to_csv(tmp_path / "plots.csv", index=False)
    trees = plots.loc[plots.index.repeat(30), ["plot_id"]].assign(
        dbh_cm=plots["p90"].repeat(30).to_numpy() * random.normal(1.3, 0.1, 900),
        species=random.choice(["PINE", "OAK"], 900),
        status=random.choice(["live", "dead"], 900, p=[0.9, 0.1]),
    )
    trees.to_csv(tmp_path / "trees.csv", index=False)

    def write(settings, top=""):
        (tmp_path / "project.toml").write_text(f'{top}[plots]\nfile = "plots.csv"\n{settings}')
        return tmp_path / "project.toml"

    return write


def run_comparison(path):
    return compare_training(prepare_comparison(read_comparison(load_project(path), None)))


@pytest.fixture
def small_forests(monkeypatch):
    """Grow random forests of only two trees, to keep the tests quick."""
    from standwise.models.neighbours import forest

    grow = forest._grow
    monkeypatch.setattr(forest, "_grow", lambda z, y, trees, random: grow(z, y, 2, random))


def test_the_standard_tables(project, small_forests, monkeypatch):
    monkeypatch.setattr(import_module("standwise.workflow.compare"), "FOREST_FOLDS", 3)
    comparison = run_comparison(project(f'{TREES}[model]\n{METRICS}strata = "site"\nfolds = 4\n'))
    tables = dict(list(comparison.scores.groupby("table", sort=False)))
    assert list(tables) == ["4", "5", "6", "7", "8", "methods"]
    assert len(tables["4"]) == 6 * 4
    assert ("p90", "age") in set(tables["5"]["predictors"])
    assert any("basal_area:softwood:26-36" in names for names in tables["6"]["responses"])
    assert set(tables["7"]["trees"]) == {"all", "softwood", "hardwood", "PINE", "OAK", "snags"}
    assert set(tables["7"]["strata"]) == {"", "site"}

    without_p90 = tables["5"][["p90" not in names for names in tables["5"]["predictors"]]]
    assert (
        len(without_p90)
        and (without_p90["H"] < 0.1).all()
        and not without_p90["within_noise"].any()
    )
    table_8 = tables["8"].set_index("distance")
    np.testing.assert_allclose(
        table_8["H"], 1 - (table_8["I"] / table_8.loc["none", "I"]) ** 2, atol=1e-9
    )
    assert table_8.loc["mahalanobis", "p_value"] < 0.01
    assert table_8.loc[["forest", "msn"], "folds"].tolist() == [3, 4]
    text = " ".join(comparison_text(comparison).split())
    assert "forest distance is slower, and uses 3 folds" in text
    assert "basal area takes its place" in text and "ithin noise of the best" in text


def test_a_column_named_stratum_serves_and_a_search_that_fails_is_named(project, small_forests):
    path = project('[model]\nattributes = ["biomass"]\npredictors = ["p90", "flat"]\nfolds = 2\n')
    plots = pd.read_csv(path.parent / "plots.csv").rename(columns={"site": "Stratum"})
    plots.assign(flat=1).to_csv(path.parent / "plots.csv", index=False)
    comparison = run_comparison(path)
    assert set(comparison.scores.query("table == '7'")["strata"].str.lower()) == {"", "stratum"}
    assert ("flat",) not in set(comparison.scores["predictors"])
    assert "euclidean on flat cannot be fitted" in " ".join(comparison.notes)


def test_a_cross_agrees_with_validation_in_the_projects_units(project):
    model = f'[model]\nmethod = "knn"\n{METRICS}distance = "msn"\nfolds = 3\n'
    path = project(f"{TREES}{model}[compare]\nk = [3, 8]\n", top='units = "us"\n')
    tables = validate(path).tables
    rmse = tables["validation"].set_index(["attribute", "model"])["rmse"]["basal_area"]
    h = tables["validation_diameters"].set_index(["trees", "model"])["H"]["all"]

    scores = run_comparison(path).scores
    assert scores.loc[scores["table"] == "cross", "k"].tolist() == [3, 8]
    rows = scores.drop_duplicates("method").set_index("method")
    for method, validation_model in {
        "knn": "delivered",
        "regression": "regression",
        "mean": "mean",
    }.items():
        assert rows.loc[method, "basal_area_rmse"] == pytest.approx(rmse[validation_model])
        assert rows.loc[method, "H"] == pytest.approx(h[validation_model])


def test_distances_that_ignore_responses_fill_their_columns(project):
    cross = 'distances = ["euclidean", "msn"]\nresponses = [["stems"], ["qmd:OAK"]]\nmethods = []'
    comparison = run_comparison(project(f"{TREES}[model]\n{METRICS}[compare]\n{cross}\nfolds = 3"))
    rows = [line.split() for line in comparison_text(comparison).splitlines()]
    stems, qmd = (next(row for row in rows if row[:1] == [name]) for name in ("stems", "qmd"))
    assert stems[-2] == qmd[-2] and stems[-1] != qmd[-1]


def test_the_command_works_from_plot_columns_alone(project, capsys):
    path = project(
        '[model]\nattributes = ["biomass"]\n'
        '[compare]\npredictors = [["p90"], ["cover"]]\nstrata = ["none", "site"]\nfolds = 3\n'
    )
    main(["compare", str(path), "--workers", "1"])
    results = path.parent / "results"
    scores = pd.read_csv(results / "compare.csv").query("table == 'cross'")
    assert scores["within_noise"].tolist()[:2] == [True, False]
    assert scores["mean_r2"].tolist() == scores["biomass_r2"].tolist()
    assert (results / "compare.txt").read_text(encoding="utf-8") in capsys.readouterr().out
    assert {file.name for file in results.glob("*.png")} == {
        "compare_cross.png",
        "compare_methods.png",
    }


def test_names_in_the_table_stay_text(project):
    path = project(
        '[model]\nattributes = ["biomass"]\n[compare]\npredictors = [["@age"]]\nfolds = 2'
    )
    plots = path.with_name("plots.csv")
    plots.write_text(plots.read_text().replace(",age,", ",@age,"))
    compare(path)
    assert "'@age" in set(pd.read_csv(path.parent / "results/compare.csv")["predictors"])


def test_the_standard_tables_without_trees_or_the_papers_metrics(project, small_forests):
    model = '[model]\nattributes = ["biomass"]\npredictors = ["p90", "age"]\nfolds = 2\n'
    comparison = run_comparison(project(model))
    assert [table.name for table in comparison.tables] == ["4", "5", "6", "8", "methods"]
    assert comparison.scores["k"].max() == 15
    assert "ranked by R2" in " ".join(comparison_text(comparison).split())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("k = [3, 30]", "k is 30, but only 29 plots"),
        ('distances = ["mahalanobi"]', "Did you mean 'mahalanobis'"),
        ('predictors = [["p91"]]', "'p91' is not"),
        ('predictors = [["biomass"]]', "would predict itself"),
        ('predictors = [["area_m2"]]', "No predictor varies"),
        ('methods = ["rige"]', "Did you mean 'ridge'"),
        ('strata = ["soil"]', "no column 'soil'"),
        ('methods = ["spatial"]', "needs every plot's x and y"),
    ],
)
def test_bad_settings_are_named_and_write_nothing(project, setting, message):
    path = project(f'[model]\nattributes = ["biomass"]\n{METRICS}[compare]\n{setting}\n')
    with pytest.raises(InputError, match=message):
        compare(path)
    assert not (path.parent / "results").exists()
