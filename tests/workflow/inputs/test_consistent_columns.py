"""Plot columns of stems, basal area and QMD describe one set of trees, in any names and units."""

import numpy as np
import pandas as pd
import pytest
from projects import no_report, read_band, read_table, write_project
from sheets import error_of

import standwise
from standwise.field.attributes import plot_attributes
from standwise.inventory.reconciliation import Reconciliation
from standwise.project import load_project
from standwise.workflow.inputs.column_meanings import plot_column
from standwise.workflow.inputs.reading import read_inputs

FORESTERS_CONSTANT = 0.005454154
"""Square feet of basal area for each square inch of diameter."""
RNG = np.random.default_rng(0)
STEMS, QMD = RNG.uniform(200, 1500, 40), RNG.uniform(12, 35, 40)
BASAL_AREA = STEMS * np.pi * (QMD / 200) ** 2


def agreement(**columns):
    kinds = ("amount", "amount", "size")
    attributes = [plot_column(name, kind) for name, kind in zip(columns, kinds, strict=True)]
    return Reconciliation.fit(pd.DataFrame(columns), attributes)


@pytest.mark.parametrize(
    ("columns", "diameter"),
    [
        ({"N": STEMS, "G": BASAL_AREA, "Dg": QMD}, 25.23),
        ({"N": STEMS.round(-1), "G": BASAL_AREA.round(), "Dg": QMD.round()}, 25.23),
        ({"runkoluku": STEMS, "ppa": BASAL_AREA, "lpm": 10 * QMD}, 252.3),
        ({"stems": STEMS / 2.471, "basal_area": BASAL_AREA * 4.356, "qmd": QMD / 2.54}, 3.028),
    ],
)
def test_qmd_follows_from_stems_and_basal_area(columns, diameter):
    predicted = pd.DataFrame([[400.0, 20.0, 99.0], [0.0, 0.0, 99.0]], columns=list(columns))
    derived = agreement(**columns).reconcile(predicted).iloc[:, 2]
    assert derived.tolist() == pytest.approx([diameter, np.nan], rel=1e-3, nan_ok=True)


@pytest.mark.parametrize("other", [0.93 * QMD, 1.3 * QMD, RNG.permutation(QMD)])
def test_another_diameter_is_left_alone(other):
    predicted = pd.DataFrame({"N": [400.0], "G": 20.0, "D": 99.0})
    assert agreement(N=STEMS, G=BASAL_AREA, D=other).reconcile(predicted).equals(predicted)


def test_a_unit_that_was_assumed_wrongly_is_asked_about(tmp_path):
    plots = pd.DataFrame(
        {"plot_id": range(40), "n_ha": STEMS, "g_m2_ha": BASAL_AREA, "qmd": 10 * QMD}
    )
    assert "'qmd' does not state its unit" in error_of(tmp_path, plots, None)


@pytest.mark.parametrize("method", ["auto", "knn"])
def test_cells_stands_and_totals_agree_without_the_unvisited_plots(forest, tmp_path, method):
    folder = forest.project.parent
    survey = read_inputs(load_project(forest.project)).survey
    sums = plot_attributes(survey.trees, survey.plots.index)
    unvisited = sums.nlargest(8, "lorey_height").index[::3]
    us_columns = pd.DataFrame({"dens": sums["stems"] / 2.471, "BA": sums["basal_area"] * 4.356})
    us_columns["Dq"] = sums["qmd"] / 2.54
    us_columns.loc[unvisited] = 0
    read_table(folder, "plots").join(us_columns, on="plot_id").to_csv(
        tmp_path / "plots.csv", index=False
    )
    project = write_project(
        tmp_path,
        lidar={"files": [str(folder / "tiles")]},
        plots={"file": "plots.csv"},
        stands={"file": folder / "stands.gpkg"},
        model={"method": method, "folds": 4},
        attributes={"dens": {"kind": "amount"}, "BA": {"kind": "amount"}, "Dq": {"kind": "size"}},
    )
    with no_report():
        results = standwise.run(project)
    status = results.tables["plot_metrics"].set_index("plot_id")["status"]
    assert set(status.index[status == "set aside"]) == set(unvisited)
    cells = {name: read_band(results.folder / f"maps/{name}.tif").ravel() for name in us_columns}
    totals = results.totals.pivot(index="area", columns="attribute", values="mean")
    saved = standwise.load_model(results.folder / "model.json")
    again = saved.predict(results.tables["plot_metrics"])
    for table in (pd.DataFrame(cells), results.stands, totals, again):
        table = table[table["BA"] > 1]
        implied = FORESTERS_CONSTANT * table["dens"] * table["Dq"] ** 2
        assert len(table) and implied.tolist() == pytest.approx(table["BA"].tolist(), rel=2e-3)
