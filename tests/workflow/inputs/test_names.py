"""The attributes, predictors and labels that a project names are found among its columns."""

import numpy as np
import pytest
from shapely import box
from sheets import PLOTS, TREES, error_of, inputs_of, save_layer

from standwise.project.settings import load_project

COLUMNS = """\
plot_id,BA_ft2_ac,TPA,Volume (m3/ha),age,cluster
a,100,200,310.5,40,1.1
b,150,300,,about 60,1.10
"""


def delivered(inputs):
    """Return the names of the attributes to deliver."""
    return [attribute.name for attribute in inputs.attributes]


def test_the_trees_give_the_default_attributes(tmp_path):
    inputs = inputs_of(tmp_path)
    assert delivered(inputs) == ["stems", "basal_area", "qmd", "lorey_height", "top_height"]
    parts = ["stems", "stems:PIAB:26-36", "stems:snags:<25", "stems:snags"]
    inputs = inputs_of(tmp_path, model={"attributes": parts})
    observed = inputs.survey.observed(inputs.attributes)
    assert observed.loc["007"].tolist() == [50, 25, 25, 25]
    assert observed["stems:snags"].tolist() == [25, 0, 0]


def test_plot_columns_stand_in_for_trees_in_si_units(tmp_path):
    inputs = inputs_of(tmp_path, COLUMNS, None)
    assert delivered(inputs) == ["stems", "basal_area", "volume"]
    first = inputs.survey.observed(inputs.attributes[:2]).loc["a"].tolist()
    assert first == pytest.approx([494.21, 22.957], rel=1e-4)
    assert np.isnan(inputs.survey.plots.loc["b", "volume"])
    named = inputs_of(tmp_path, COLUMNS, None, model={"attributes": ["ba_ft2_ac"]})
    assert named.survey.observed(named.attributes)["ba_ft2_ac"].tolist() == [100, 150]
    assert named.attributes[0].measure("metric").unit == "ft²/acre"


def test_a_mapped_column_is_a_standard_attribute(tmp_path):
    inputs = inputs_of(tmp_path, "plot_id,G\na,30\n", None, plots={"columns": {"basal_area": "G"}})
    assert delivered(inputs) == ["basal_area"]
    assert inputs.survey.plots.loc["a", ["G", "basal_area"]].tolist() == [30, 30]


@pytest.mark.parametrize(
    "sheet", ["plot_id,basal_area\na,160\n", "plot_id,volume,acres\na,900,1\n"]
)
def test_a_column_that_looks_american_is_not_taken_as_metric(tmp_path, sheet):
    assert "does not state its unit" in error_of(tmp_path, sheet, None)


def test_groups_stay_text(tmp_path):
    inputs = inputs_of(tmp_path, COLUMNS, None, plots={"group": "Cluster"})
    assert inputs.sources.columns.of_plots["group"].tolist() == ["1.1", "1.10"]


def test_strata_are_spelled_alike_on_plots_and_stands(tmp_path):
    shapes = [box(0, 0, 9, 9), box(9, 0, 20, 9)]
    path = save_layer(tmp_path / "s.gpkg", shapes, stand_id=["a", "b"], OWNER=["STATE", "forêt"])
    columns = inputs_of(tmp_path, stands={"file": path}, model={"strata": "owner"}).sources.columns
    assert set(columns.of_stands["stratum"]) == set(columns.of_plots["stratum"])


@pytest.mark.parametrize(
    ("sheets", "model", "cause"),
    [
        ((COLUMNS, None), {"predictors": ["age"]}, "row 3 ('about 60'): age is not a number"),
        ((COLUMNS, None), {"attributes": ["age"]}, "row 3 ('about 60'): age is not a number"),
        ((COLUMNS, None), {"predictors": ["agee"]}, "Did you mean 'age'?"),
        ((COLUMNS, None), {"predictors": ["TPA"]}, "would predict itself"),
        ((COLUMNS, None), {"attributes": ["qmd"]}, "needs a [trees] sheet"),
        ((COLUMNS, None), {"method": "spatial"}, "needs the plots' coordinates"),
        ((COLUMNS, None), {"strata": "type"}, "has no column 'type'"),
        ((COLUMNS.replace("310.5", "-9999"), None), {}, "row 2 ('-9999')"),
        ((PLOTS, None), {}, "nothing to predict"),
        ((PLOTS, TREES), {"attributes": ["basal_aera"]}, "Did you mean 'basal_area'?"),
        ((PLOTS, TREES), {"attributes": ["overstorey_volume"]}, "needs tree volumes"),
        ((PLOTS, TREES), {"attributes": ["overstorey_basal_area"]}, "needs the layer"),
        ((PLOTS, TREES), {"responses": ["stems:softwood"]}, "'softwood' is not a species"),
        ((PLOTS, TREES), {"exclude_plots": ["07"]}, "lists 07, which the plot sheet does not"),
    ],
)
def test_names_that_cannot_serve(tmp_path, sheets, model, cause):
    assert cause in error_of(tmp_path, *sheets, model=model)


def test_every_plot_needs_its_group(tmp_path):
    message = error_of(tmp_path, COLUMNS.replace(",1.10", ","), None, plots={"group": "cluster"})
    assert "row 3 ('b'): plot_id has no cluster" in message


@pytest.mark.parametrize("key", ["files", "rasters"])
def test_one_lidar_path_needs_no_brackets(tmp_path, key):
    project = tmp_path / "project.toml"
    project.write_text(f'[lidar]\n{key} = "tiles"\n[plots]\nfile = "plots.csv"\n')
    assert getattr(load_project(project).lidar, key) == [tmp_path / "tiles"]
