"""CO₂ equivalent, roots and snags, and the equations as plain data."""

import json

import numpy as np
import pandas as pd
import pytest
from sheets import inputs_of
from timber_sheets import PLOT, SAW_AND_PULP, refusal, sheet_of

from standwise.field.timber.formulas import Formula
from standwise.units import FOOT_M, POUND_T

NEW = ["co2e", "root_biomass", "snag_biomass"]
US = {"equations": "us", "region": "220"}
TREES = {
    "species": ["833", "129", "316", "833"],
    "dbh_cm": [40.0, 30, 12, 25],
    "height_m": [24.0, 22, 13, 18],
    "status": ["live", "live", "live", "dead"],
    "decay_class": [None, None, None, 3],
}
BIOMASS = {"biomass": {"per_tree": "0.1 * dbh_cm^2.4", "unit": "kg"}}


def read(folder, columns=TREES, **sections):
    """Return the inputs, and the one plot's delivered attributes."""
    inputs = inputs_of(folder, PLOT, sheet_of(columns), **sections)
    return inputs, inputs.survey.observed(inputs.attributes).iloc[0]


def test_roots_and_snags_agree_with_fia(shared, tmp_path):
    fia = pd.read_csv(shared / "data/trees/fia_rhode_island.csv").astype({"SPCD": int})
    sheet = fia.loc[:, "SPCD":"ROUGHCULL"].assign(trees_per_ha=1e-3)
    sheet = sheet.drop(columns="STANDING_DEAD_CD")
    _, plot = read(tmp_path, sheet, trees=US | {"region": "221"})
    sums = fia.groupby("STATUSCD")[["CARBON_AG", "DRYBIO_BG", "DRYBIO_AG"]].sum() * POUND_T / 1e3
    assert plot["co2e"] == pytest.approx(sums.at[1, "CARBON_AG"] * 44 / 12, rel=1e-3)
    assert plot["snag_biomass"] == pytest.approx(sums.at[2, "DRYBIO_AG"], rel=1e-3)
    assert plot["root_biomass"] == pytest.approx(sums.at[1, "DRYBIO_BG"], rel=0.05)


def test_the_us_equations_give_all_three(tmp_path):
    inputs, plot = read(
        tmp_path, trees=US, attributes={"snag_biomass:833": {}, "biomass:snags": {}}
    )
    assert plot["co2e"] == pytest.approx(plot["carbon"] * 44 / 12)
    assert 0.18 < plot["root_biomass"] / plot["biomass"] < 0.22
    assert plot["snag_biomass"] == plot["snag_biomass:833"] == plot["biomass:snags"] > 0
    assert {a.unit for a in inputs.attributes if a.name in NEW} == {"t/ha"}


def test_a_formula_may_add_the_roots_to_the_biomass(tmp_path):
    whole_tree = {"per_tree": "biomass_t + root_biomass_t", "unit": "t"}
    _, plot = read(tmp_path, trees=US, attributes={"whole_tree": whole_tree})
    assert plot["whole_tree"] == pytest.approx(plot["biomass"] + plot["root_biomass"])


def test_a_snag_that_cannot_be_weighed_leaves_out_the_attribute(tmp_path):
    columns = TREES | {"decay_class": None}
    inputs, plot = read(tmp_path, columns, trees=US)
    assert "snag_biomass" not in plot and "1 snag cannot be weighed" in str(inputs.notes)
    assert "decay_class" in refusal(tmp_path, columns, trees=US, attributes={"snag_biomass": {}})


def test_another_equation_gives_roots_by_a_ratio_and_snags_on_request(tmp_path):
    _, plot = read(tmp_path, attributes=BIOMASS)
    assert list(plot.index.intersection(NEW)) == ["co2e"]
    ratios = {"root_ratio": {"129": 0.3, "other": 0.2}}
    _, plot = read(tmp_path, trees=ratios, attributes=BIOMASS | {"snag_biomass": {}})
    tonnes = 1e-4 * np.array(TREES["dbh_cm"]) ** 2.4 / 10
    assert plot["root_biomass"] == pytest.approx(tonnes @ [0.2, 0.3, 0.2, 0])
    assert plot["snag_biomass"] == pytest.approx(tonnes[3])


@pytest.mark.parametrize(
    "ratio, attributes, words",
    [(24, BIOMASS, "not a percentage"), ({"129": 0.3}, BIOMASS, "833"), (0.2, {}, "needs biomass")],
)
def test_a_faulty_root_ratio_is_refused(tmp_path, ratio, attributes, words):
    assert words in refusal(tmp_path, TREES, trees={"root_ratio": ratio}, attributes=attributes)


def test_the_users_formulas_overrule_and_keep_their_units(tmp_path):
    attributes = {name: {"per_tree": "dbh_cm", "unit": "kg"} for name in NEW}
    attributes["snag_biomass"] = {"per_tree": "dbh_cm / decay_class", "unit": "kg"}
    inputs, plot = read(tmp_path, trees=US, attributes=attributes)
    assert plot[NEW].tolist() == pytest.approx([8.2, 8.2, 2.5 / 3])
    assert {a.unit for a in inputs.attributes if a.name in NEW} == {"kg/ha"}
    assert "Jenkins" not in " ".join(inputs.survey.quantities.sources)


def worked_out(inputs, gives):
    """Return each tree's value by nothing but the listed formulas and coefficients."""
    trees, values = inputs.survey.trees, {}
    for equation in json.loads(json.dumps(inputs.survey.quantities.particulars, allow_nan=False)):
        if equation["gives"] == [gives]:
            formula = Formula.parse(equation["formula"].split(", where")[0])
            for row in equation["coefficients"]:
                for tree in trees[trees["species"] == row["species"]].itertuples():
                    sizes = {"dbh_cm": np.array([tree.dbh_cm]), "height_m": tree.height_m}
                    values[tree.Index] = formula(row | sizes | {"biomass": 1.0}).item()
    return pd.Series(values).sort_index()


def test_the_listed_us_equations_give_the_trees_quantities(tmp_path):
    # These species take every model form of the tables between them.
    species = ["833", "129", "316", "202", "131", "802", "12", "746", "122", "611", "356", "111"]
    columns = {"species": species * 2, "dbh_cm": np.repeat([15.0, 50], 12), "height_m": 20.0}
    inputs, _ = read(tmp_path, columns, trees=US | {"region": "230", "planted": True})
    trees = inputs.survey.trees
    listed = inputs.survey.quantities.particulars
    assert (
        len({equation["formula"] for equation in listed if equation["gives"] == ["tree_lb"]}) == 5
    )
    np.testing.assert_allclose(worked_out(inputs, "wood_ft3") * FOOT_M**3, trees["volume_m3"])
    np.testing.assert_allclose(worked_out(inputs, "tree_lb") * POUND_T, trees["biomass_t"])
    roots = worked_out(inputs, "root_biomass_t") * trees["biomass_t"]
    np.testing.assert_allclose(roots, trees["root_biomass_t"])


def test_the_listed_finnish_equations_give_the_trees_volumes(tmp_path):
    columns = {"species": ["pine", "spruce", "birch"], "dbh_cm": 30.0, "height_m": 22.0}
    inputs, _ = read(tmp_path, columns, trees={"equations": "finland"}, products=SAW_AND_PULP)
    np.testing.assert_allclose(worked_out(inputs, "volume_m3"), inputs.survey.trees["volume_m3"])
    *_, sawlog, _ = inputs.survey.quantities.particulars
    assert sawlog["coefficients"][0] == {"species": "pine", **SAW_AND_PULP["sawlog"]}
