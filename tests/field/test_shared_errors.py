"""The errors that all plots share: those of the height curves and of the equations."""

import json

import numpy as np
import pandas as pd
import pytest
from sheets import cruise, error_of, inputs_of, project_of
from timber_sheets import SAW_AND_PULP

from standwise import load_model, run
from standwise.attributes import ATTRIBUTES
from standwise.field.heights import fill_heights
from standwise.field.shared_errors import SharedErrors
from standwise.workflow.model_file import in_current_format
from standwise.workflow.model_file.keys import MODEL

VOLUME = {"per_tree": "0.45 * basal_area_m2 * height_m", "unit": "m3"}
BIOMASS = {"per_tree": "0.6 * volume_m3", "unit": "t"}
PRICED = {name: {**limits, "price": 50} for name, limits in SAW_AND_PULP.items()}


def sheets(measured_every=4):
    plots, trees = cruise(plots=20)
    noise = np.random.default_rng(0).lognormal(0, 0.1, len(trees))
    height_m = 1.3 + 45 * (trees["dbh_cm"] / (trees["dbh_cm"] + 20)) ** 1.4 * noise
    return plots, trees.assign(height_m=height_m.where(trees.index % measured_every == 0))


def shared_errors(folder, sheet_pair=None, **sections):
    inputs = inputs_of(folder, *(sheet_pair or sheets()), **sections)
    survey = inputs.survey
    return SharedErrors.of(
        inputs.attributes,
        survey.trees,
        survey.plots.index,
        survey.quantities,
        error_pcts=inputs.error_pcts,
    )


def sd_of(loadings):
    return np.sqrt((loadings**2).sum())


@pytest.mark.parametrize("count", [12, 40, 300])
def test_the_height_error_covers_the_value_from_all_heights(count):
    random, scores = np.random.default_rng(count), []
    plot, species = np.arange(600) // 20, np.arange(600) % 3
    for _ in range(60 if count < 100 else 20):
        dbh_cm = random.gamma(6, 4, 600) + 7
        noise = random.normal(0, 0.1, 30)[plot] + random.normal(0, 0.1, 3)[species]
        true = 1.3 + 45 * (dbh_cm / (dbh_cm + 20)) ** 1.2 * random.lognormal(noise, 0.13)
        is_measured = random.permutation(600) < count
        trees = pd.DataFrame({"plot_id": plot, "species": species, "dbh_cm": dbh_cm, "live": True})
        trees = trees.assign(height_m=np.where(is_measured, true, np.nan), trees_per_ha=25.0)
        trees = trees.assign(height_m=fill_heights(trees).height_m, height_measured=is_measured)
        errors = SharedErrors.of([ATTRIBUTES["lorey_height"]], trees, pd.RangeIndex(30))
        error = np.log(true @ dbh_cm**2 / (trees["height_m"] @ dbh_cm**2))
        scores.append(error / sd_of(errors.heights).item())
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.3)


def test_heights_reach_what_depends_on_them_and_nothing_else(tmp_path):
    attributes = {"volume": VOLUME, "biomass": BIOMASS}
    errors = shared_errors(tmp_path, attributes=attributes, products=PRICED)
    sd = sd_of(errors.heights)
    assert errors.measured_height_count == 120
    assert (sd[["stems", "basal_area", "qmd"]] == 0).all()
    assert (sd.drop(["stems", "basal_area", "qmd"]) > 0.003).all()
    # This volume is basal area times Lorey's height, and biomass and carbon are multiples of it.
    for name in ("volume", "biomass", "carbon"):
        np.testing.assert_allclose(errors.heights[name], errors.heights["lorey_height"], atol=1e-9)


def test_measured_heights_and_volumes_of_the_sheet_have_no_height_error(tmp_path):
    errors = shared_errors(tmp_path, sheets(measured_every=1), attributes={"volume": VOLUME})
    assert errors.heights.empty and "volume" in errors.heights
    plots, trees = sheets()
    errors = shared_errors(tmp_path, (plots, trees.assign(volume_m3=0.5)))
    assert sd_of(errors.heights)["volume"] == 0 < sd_of(errors.heights)["top_height"]


def test_a_species_without_measured_heights_has_the_larger_error(tmp_path):
    plots, trees = sheets(measured_every=1)
    trees["height_m"] = trees["height_m"].where((trees["species"] == "oak") & (trees.index < 400))
    attributes = {"volume": VOLUME, "volume:oak": {}, "volume:pine": {}}
    sd = sd_of(shared_errors(tmp_path, (plots, trees), attributes=attributes).heights)
    assert sd["volume:oak"] < 0.02 and sd["volume:pine"] > 0.1


def test_the_height_error_does_not_depend_on_the_order_of_the_trees(tmp_path):
    plots, trees = sheets(measured_every=2)
    first = shared_errors(tmp_path, (plots, trees))
    second = shared_errors(tmp_path, (plots, trees.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(first.heights, second.heights, rtol=1e-6)


def test_an_equations_error_reaches_all_that_follows_from_it(tmp_path):
    attributes = {
        "volume": VOLUME | {"error_pct": 5},
        "biomass": BIOMASS | {"error_pct": 10},
        "carbon:oak": {},
        "bark": {"per_tree": "sqrt(volume_m3)", "unit": "kg"},
    }
    equations = shared_errors(tmp_path, attributes=attributes, products=PRICED).equations
    of_biomass = dict.fromkeys(["biomass", "carbon", "co2e", "carbon:oak"], 0.1)
    timber = ["volume", "merchantable_volume", "sawlog_volume", "pulp_volume", "value"]
    of_volume = dict.fromkeys([*timber, *of_biomass], 0.05) | {"bark": 0.025}
    for name, expected in (("biomass", of_biomass), ("volume", of_volume)):
        row = equations.loc[name]
        assert row[row != 0].to_dict() == pytest.approx(expected)


def test_the_error_of_a_part_reaches_its_whole_by_its_share(tmp_path):
    attributes = {"volume": VOLUME, "volume:oak": {"error_pct": 10}, "volume:pine": {}}
    row = shared_errors(tmp_path, attributes=attributes).equations.loc["volume:oak"]
    assert row[["volume:oak", "volume:pine"]].tolist() == pytest.approx([0.1, 0])
    assert row["volume"] == pytest.approx(0.05, abs=0.01)


def test_us_carbon_follows_biomass_but_not_volume(tmp_path):
    trees = {"equations": "us", "region": "220", "species": {"oak": "833", "pine": "129"}}
    attributes = {"volume": {"error_pct": 5}, "biomass": {"error_pct": 10}}
    equations = shared_errors(tmp_path, trees=trees, attributes=attributes).equations
    for name in ("carbon", "co2e", "root_biomass"):
        assert equations[name].tolist() == pytest.approx([0, 0.1])
    assert equations["board_feet_international"].tolist() == pytest.approx([0.05, 0])


@pytest.mark.parametrize(
    "biomass, published",
    [({}, [0.21]), ({"error_pct": 8}, []), ({"error_pct": 0}, []), (VOLUME | {"unit": "t"}, [])],
)
def test_the_published_error_stands_until_the_user_overrules_it(tmp_path, biomass, published):
    trees = {"equations": "pantropical", "wood_density": {"other": 0.6}}
    errors = shared_errors(tmp_path, trees=trees, attributes={"biomass": biomass})
    assert errors.published["carbon"].tolist() == pytest.approx(published)


def test_what_no_equation_gives_cannot_have_an_error(tmp_path):
    message = error_of(tmp_path, *sheets(), attributes={"basal_area": {"error_pct": 5}})
    assert "'basal_area' cannot have an error_pct" in message


def test_a_saved_model_keeps_its_errors_and_an_earlier_one_gets_those_of_heights(tmp_path):
    plots, trees = sheets()
    project = project_of(
        tmp_path,
        plots.assign(p90=np.arange(20.0), age=np.arange(20.0) % 7),
        trees,
        output=tmp_path / "out",
        model={"method": "knn", "predictors": ["p90"], "attributes": ["top_height", "age"]},
        attributes={"volume": VOLUME | {"error_pct": 5}, "age": {"kind": "size", "error_pct": 3}},
    )
    run(project)
    errors = load_model(tmp_path / "out/model.json").inventory.shared_errors_
    assert errors.equations[["volume", "age"]].to_numpy() == pytest.approx(np.diag([0.05, 0.03]))
    assert errors.published.shape == (0, errors.heights.shape[1])
    stored = in_current_format(json.loads((tmp_path / "out/model.json").read_text()))
    del stored["fitted"]["shared_errors"]
    earlier = sd_of(MODEL.read(stored).inventory.shared_errors_.heights)
    assert earlier["top_height"] == pytest.approx(sd_of(errors.heights)["top_height"], rel=0.01)
    assert earlier["top_height"] > 0
