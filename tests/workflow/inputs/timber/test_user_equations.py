"""Quantities from the user's columns, formulas and tables of coefficients."""

import numpy as np
import pytest
from timber_sheets import SAW_AND_PULP, notes_of, refusal, survey_of, trees_with

from standwise.errors import InputError
from standwise.field.timber.formulas import Formula

TREES = {"species": ["PIAB", "FASY"], "dbh_cm": 40.0, "height_m": 20.0}
MEASURED = TREES | {"volume_m3": [1.2, None]}


@pytest.mark.parametrize(
    ("equation", "volume"),
    [
        ("4e-5 * dbh_cm^2 * height_m", 1.28),
        ("exp(-10 + 2*ln(DBH_cm) + ln(height_m))", 1.4528),
        ("(dbh_cm >= 50) * 9 + max(-1^2, dbh_m)", 0.4),
        ("0.002 * dbh_in**2 * height_ft", 32.546),
        ("pi * (dbh_mm / 2000)^2 / basal_area_m2", 1.0),
    ],
)
def test_formulas_give_the_values_computed_by_hand(equation, volume):
    sizes = {"dbh_cm": np.array([40.0]), "height_m": np.array([20.0])}
    assert Formula.parse(equation)(sizes) == pytest.approx(volume, 1e-4)


@pytest.mark.parametrize(
    "equation",
    ["print(1)", "dbh_cm.real", "log(dbh_cm)", "0,5 * dbh_m", "2 dbh_m", "'a'", "ln()", ""],
)
def test_only_arithmetic_is_an_equation(equation):
    with pytest.raises(InputError, match="Cannot read the equation"):
        Formula.parse(equation)


@pytest.mark.parametrize(
    "settings",
    [
        {"volume_m3": {"fasy": "0.15", "other": "9"}},
        {"volume_dm3": {"beeches": "150", "other": "9"}, "groups": {"beeches": ["FASY"]}},
        {"volume_m3": {"hardwood": "0.15", "softwood": "9"}},
        {"volume_ft3": {"other": "5.2972"}},
        {"volume_m3": {"FASY": "0.15"}, "equations": "finland", "species": {"FASY": "birch"}},
    ],
)
def test_equations_fill_what_the_sheet_lacks(tmp_path, settings):
    trees = trees_with(tmp_path, MEASURED, trees=settings)
    assert trees["volume_m3"].tolist() == pytest.approx([1.2, 0.15], rel=1e-4)


def test_volumes_are_never_silently_low_or_in_the_wrong_unit(tmp_path):
    assert "row 3: no volume, though other live trees" in refusal(tmp_path, MEASURED)
    for equation, cause in (
        ("ln(-dbh_cm)", "gives no number"),
        ("150", "Check the unit"),
        ("dbh * 2", "'dbh' is not known"),
    ):
        assert cause in refusal(tmp_path, MEASURED, trees={"volume_m3": {"FASY": equation}})
    without = trees_with(tmp_path, MEASURED, model={"attributes": ["stems"]})
    assert without["volume_m3"].isna().all()


def test_a_negative_result_is_zero_and_noted(tmp_path):
    survey = survey_of(tmp_path, MEASURED, trees={"volume_m3": {"other": "-1"}})
    assert survey.trees["volume_m3"].tolist() == [1.2, 0]
    assert "negative for 1 live tree" in notes_of(survey)


def test_canadian_biomass_from_the_published_table(shared, tmp_path):
    table = shared / "data/trees/canada_biomass_coefficients.csv"
    parts = ("wood", "bark", "branches", "foliage")
    attributes = {"biomass": {"per_tree": " + ".join(parts), "unit": "kg"}}
    for part in parts:
        formula = f"b{part}1 * dbh_cm^b{part}2 * height_m^b{part}3"
        attributes[part] = {"per_tree": formula, "coefficients": table, "unit": "kg"}
    columns = {"species": ["PICE.MAR"], "dbh_cm": 20, "height_m": 17}
    tree = trees_with(tmp_path, columns, attributes=attributes).iloc[0]
    assert round(1000 * tree["biomass_t"], 1) == 134.4
    assert tree["carbon_t"] == pytest.approx(0.47 * tree["biomass_t"])


def test_french_volume_from_the_published_table(shared, tmp_path):
    formula = "height_m * c^2 * (A + B * sqrt(c) / height_m + C * height_m / c)"
    formula = f"{formula} / (4 * pi * (1 - 1.3 / height_m)^2)".replace("c", "(pi * dbh_m)")
    table = shared / "data/trees/france_volume_coefficients.csv"
    volume = {"per_tree": formula, "coefficients": table, "unit": "m³"}
    columns = {"species": ["Feuillus", "hêtre", "09", "Bouleau"], "dbh_cm": 40, "height_m": 25}
    trees = trees_with(tmp_path, columns, attributes={"volume": volume}, products=SAW_AND_PULP)
    assert round(trees.at[0, "volume_m3"], 3) == 1.789
    assert trees.at[1, "volume_m3"] == trees.at[2, "volume_m3"] > trees.at[0, "volume_m3"]
    assert (trees["merchantable_volume_m3"] / trees["volume_m3"]).between(0.9, 1).all()


@pytest.mark.parametrize(
    "table",
    [
        "species,a,b\nPIAB,0.5,2\nFASY,-.25,1\n",
        "species,a,b\nFASY,-.25,+1\nPIAB,0.5,2\n",
        "Table 3\n\nCode;Name;A ;B;n\r\npiab;Épicéa;0,5;2;14\r\nother;;-0,25;1;9\r\n",
        "a,b,species\n0.5,2,softwood\n-0.25,1,hardwood\n,,unmeasured\n",
    ],
)
def test_coefficients_are_read_however_the_table_was_saved(tmp_path, table):
    (tmp_path / "own.csv").write_bytes(table.encode("cp1252"))
    section = {"per_tree": "20 + a * dbh_cm^b", "coefficients": tmp_path / "own.csv"}
    assert trees_with(tmp_path, TREES, attributes={"own": section})["own"].tolist() == [820, 10]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("species,a\nPIAB,1\n", "has no row for FASY"),
        ("species,a\nPIAB,1\nFASY,\n", "row 3: a must be filled in"),
        ("species,a\nPIAB,1\nFASY,n.s.\n", "is not a number"),
        ("species,a\nPIAB,1\nFASY,1\nfasy,2\n", "rows 3, 4: 'fasy' has different rows"),
        ("species,b\nPIAB,1\nFASY,1\n", "has no column a"),
    ],
)
def test_a_faulty_table_gets_one_message(tmp_path, table, words):
    (tmp_path / "own.csv").write_text(table)
    section = {"per_tree": "a * dbh_cm", "coefficients": tmp_path / "own.csv"}
    assert words in refusal(tmp_path, TREES, attributes={"own": section})


def test_columns_and_other_quantities_in_any_order(tmp_path):
    attributes = {
        "co2": {"per_tree": "carbon_t * 44 / 12"},
        "biomass": {"per_tree": "Dry weight (kg)", "unit": "kg"},
        "cones": {"per_tree": "cones / 2"},
    }
    columns = TREES | {"Dry weight (kg)": [600, 1200], "Cones": [8, 0]}
    trees = trees_with(tmp_path, columns, attributes=attributes, trees={"carbon_fraction": 0.5})
    assert trees["co2"].tolist() == pytest.approx([1.1, 2.2]) and trees["cones"].tolist() == [4, 0]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"a": {"per_tree": "b"}, "b": {"per_tree": "a"}}, "need each other's results"),
        ({"a": {"per_tree": "cones"}}, "row 3: cones is empty"),
        ({"live": {"per_tree": "1"}}, "Choose another name"),
        ({"biomass": {"per_tree": "900", "unit": "t"}}, "Check the unit"),
        ({"biomass": {"per_tree": "900"}}, "unit must say"),
    ],
)
def test_a_faulty_formula_gets_one_message(tmp_path, attributes, words):
    assert words in refusal(tmp_path, TREES | {"cones": [3, None]}, attributes=attributes)


def test_a_column_that_a_formula_reads_is_not_taken_for_a_count(tmp_path):
    biomass = {"per_tree": "weight", "unit": "t"}
    survey = survey_of(tmp_path, TREES | {"Weight": [1, 2]}, attributes={"biomass": biomass})
    assert survey.trees["biomass_t"].tolist() == [1, 2] and "not read" not in notes_of(survey)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0,045 * dbh_cm^2", "0,045 has a decimal comma. Write every number with a decimal point"),
        ("0,5 * dbh_m", "as in 0.5."),
        ("dbh_cm^2,5", "as in 2.5."),
        ("(1,3) * dbh_m", "as in 1.3."),
        ("exp(-2,31 + ln(dbh_cm))", "as in 2.31."),
        ("max(0,5, dbh_m)", "as in 0.5."),
        ("max(0,05 * dbh_m)", "as in 0.05."),
        ("max(0,5 * dbh_m) * 1,7", "as in 1.7."),
        ("max(0,5; dbh_m)", "as in 0.5."),
        ("dbh_cm / 1,000", "as in 1.000, or 1000 if the comma marks thousands"),
        ("0, 5 * dbh_m", "a comma may only part the two arguments"),
        ("07 * dbh_m", "a whole number begins with 0"),
    ],
)
def test_a_decimal_comma_is_named(text, words):
    with pytest.raises(InputError) as caught:
        Formula.parse(text)
    assert words in str(caught.value) and "octal" not in str(caught.value)
