"""Names and codes of species, and the one record that serves equations, groups, labels and FVS."""

import re

import pandas as pd
import pytest
from sheets import error_of, inputs_of
from timber_sheets import PLOT, refusal, sheet_of, survey_of, trees_with

from standwise.io.us_tables import fia_species, latin_synonyms
from standwise.workflow.inputs.timber import sets
from standwise.workflow.inputs.timber.flora import Flora
from standwise.workflow.inputs.timber.sets.ecoregions import divisions_near
from standwise.workflow.inputs.timber.sets.record import EquationSet
from standwise.workflow.presentation import Presentation

TREE = {"dbh_cm": 40.0, "height_m": 25.0}
BY_WOOD = {"logs": {"top_cm": {"softwood": 7, "hardwood": 60}}}


def us(region, **more):
    return {"equations": "us", "region": region, **more}


def presentation_of(folder, names, **sections):
    inputs = inputs_of(folder, PLOT, sheet_of({"species": names, **TREE}), **sections)
    return Presentation.of(inputs.project, ()).with_trees(inputs.survey.quantities)


@pytest.mark.parametrize(
    ("region", "numbers"),
    [
        ("220", {"Prunus serotina": 762, "Quercus montana Willd.": 832, "Carya_tomentosa": 409}),
        ("230", {"Pinus elliottii var. elliottii": 111, "Nyssa sylvatica var. biflora": 694}),
        ("M240", {"Populus trichocarpa": 747, "Callitropsis nootkatensis": 42}),
        ("M260", {"Notholithocarpus densiflorus": 631, "Pinus ponderosa var. pacifica": 122}),
        ("242", {"Populus balsamifera L. ssp. trichocarpa (Torr. & A. Gray) Brayshaw": 747}),
        ("M240", {"DF": 202, "wh": 263, "RC": 242, "RA": 351, "SS": 98, "WP": 119}),
        ("220", {"RC": 68, "SS": 931, "WP": 129, "RO": 833}),
        ("M240", {"ACMA": 312, "TABR": 231, "CONU": 492, "QUGA": 815, "PIMO": 119, "PSMEM": 202}),
        ("M220", {"qupr": 832, "cato": 409, "prse": 762, "pipu": 123, "qusp": 800}),
        ("M220", {"PIPU": 96, "QUPR": 845, "QUPR2": 832}),
        ("210", {"oak, northern red": 833, "A. rubrum": 316, "PINSTR": 129, "white birch": 375}),
        ("national", {"DF": 202, "YP": 621}),
    ],
)
def test_a_name_takes_the_equations_of_the_species_that_grows_there(tmp_path, region, numbers):
    named, numbered = (
        trees_with(tmp_path, {"species": list(names), **TREE}, trees=us(region))
        for names in (numbers, numbers.values())
    )
    columns = ["volume_m3", "biomass_t", "sawlog_volume_m3"]
    pd.testing.assert_frame_equal(named[columns], numbered[columns])


@pytest.mark.parametrize(
    ("region", "name", "offered"),
    [
        ("220", "ACSA", {317, 318}),
        ("M240", "POTR", {746, 747}),
        ("national", "RC", {68, 242}),
        ("220", "BE", {313}),
        ("220", "Quercus rubar", {833}),
        ("220", "Quercus imaginaria", {800}),
        ("M240", "BC", set()),
        ("220", "Xyz", set()),
    ],
)
def test_an_ambiguous_name_is_refused_with_only_plausible_suggestions(
    tmp_path, region, name, offered
):
    message = refusal(tmp_path, {"species": [name], **TREE}, trees=us(region))
    assert set(map(int, re.findall(r"[( ](\d+) [a-z]", message))) == offered
    assert f'species = {{ "{name}" = "..." }}' in message


def test_the_variant_decides_a_two_letter_code(tmp_path):
    columns, fvs = {"species": ["RC", "BE"], **TREE}, {"variant": "NE"}
    records = survey_of(tmp_path, columns, trees=us("national"), fvs=fvs).quantities.records
    assert [record.fia_number for record in records] == [68, 313]


def test_every_latin_name_and_synonym_is_its_own_species():
    species = fia_species().query("VARIETY == '' and SUBSPECIES == '' and SPCD < 1000")
    names = dict(zip(species.GENUS + " " + species.SPECIES, species.index, strict=True))
    names |= latin_synonyms()
    flora = Flora()
    assert {name: flora.find(name) for name in names} == names


@pytest.mark.parametrize(
    "species",
    [
        {"Sb": "PICE.MAR", "Mh": "ACER.SAH"},
        {"Sb": "Picea mariana", "Mh": "sugar maple"},
        {"Sb": {"name": "Picea", "like": "PICE.MAR"}, "Mh": {"like": "ACER.SAH"}},
    ],
)
def test_one_mapping_chooses_the_row_and_the_wood(tmp_path, species):
    rows = "code,form\nACER.SAC,0.3\nACER.SAH,0.4\nPICE.MAR,0.5\nother,0.6\n"
    (tmp_path / "forms.csv").write_text(rows)
    volume = {"per_tree": "form", "unit": "m3", "coefficients": tmp_path / "forms.csv"}
    sections = {"attributes": {"volume": volume}, "products": BY_WOOD}
    columns = {"species": ["Sb", "Mh"], **TREE}
    trees = trees_with(tmp_path, columns, trees={"species": species}, **sections)
    assert trees["volume_m3"].tolist() == [0.5, 0.4]
    assert (trees["logs_volume_m3"] > 0).tolist() == [True, False]


def test_rows_for_two_varieties_of_a_species_are_asked_about(tmp_path):
    rows = "name,form\nPinus contorta var. latifolia,0.4\nPinus contorta var. murrayana,0.5\n"
    (tmp_path / "forms.csv").write_text(rows)
    volume = {"per_tree": "form", "unit": "m3", "coefficients": tmp_path / "forms.csv"}
    columns = {"species": ["lodgepole pine"], **TREE}
    assert "different rows" in refusal(tmp_path, columns, attributes={"volume": volume})


def test_a_question_on_wood_offers_no_other_species_and_keeps_the_row(tmp_path):
    columns = {"species": ["Beech", "HET"], "volume_m3": 1.5, **TREE}
    message = refusal(tmp_path, columns, products=BY_WOOD)
    assert "hardwood: HET." in message and '{ "HET" = "..." }' in message
    message = refusal(tmp_path, columns, products=BY_WOOD, trees={"species": {"HET": "Hêtre"}})
    assert '"HET" = { name = "...", like = "Hêtre" }' in message
    columns = {"species": ["Larix sibirica"], **TREE}
    assert '= "..." }' in refusal(tmp_path, columns, trees={"equations": "finland"})


@pytest.mark.parametrize("name", ["PIUN", "Sapin"])
def test_a_european_conifer_is_not_taken_for_a_caribbean_hardwood(tmp_path, name):
    columns = {"species": [name], "volume_m3": 1.5, **TREE}
    assert f"softwood or hardwood: {name}." in refusal(tmp_path, columns, products=BY_WOOD)


def test_a_group_may_use_any_name(tmp_path):
    groups = {"cedars": ["Thuja plicata", "Alaska yellow-cedar"], "firs": ["202"]}
    sheet = sheet_of({"species": ["RC", "DF", "YC"], **TREE})
    inputs = inputs_of(tmp_path, PLOT, sheet, trees=us("M240", groups=groups))
    assert inputs.project.trees.groups == {"cedars": ["RC", "YC"], "firs": ["DF"]}
    assert "No tree is" not in " ".join(map(str, inputs.notes))


def test_labels_and_fvs_codes_follow_from_the_record(tmp_path):
    names = ["DF", "Thuja plicata", "ACMA", "TSHE", "X1", "JUOS", "Shore", "X2"]
    species = {"X1": "Alnus rubra", "JUOS": "202", "X2": "Alnus rubra"}
    species["Shore"] = {"name": "Pinus contorta", "label": "Shore pine", "fvs": "PICOC"}
    fvs = {"variant": "PN", "species": {"X2": "OT"}}
    shown = presentation_of(tmp_path, names, trees=us("M240", species=species), fvs=fvs)
    assert list(shown.species_labels.values()) == [
        *("Douglas-fir (DF)", "Western redcedar", "Bigleaf maple (ACMA)", "Western hemlock (TSHE)"),
        *("Red alder (X1)", "Utah juniper (JUOS)", "Shore pine", "Red alder (X2)"),
    ]
    codes = {"Thuja plicata": "RC", "ACMA": "BM", "X1": "RA", "Shore": "PICOC", "X2": "OT"}
    assert shown.fvs["species"] == codes


def test_a_species_that_borrows_equations_keeps_its_name_and_groups(tmp_path):
    settings = us("220", species={"LIBE": {"like": "red maple"}}, groups={"maples": ["316"]})
    survey = survey_of(tmp_path, {"species": ["LIBE", "RM"], **TREE}, trees=settings)
    borrower, maple = survey.quantities.records
    assert survey.trees["biomass_t"].nunique() == 1
    assert (borrower.label, borrower.groups, maple.groups) == ("LIBE", (), ("maples",))


def test_abroad_only_latin_names_and_mapped_codes_get_labels(tmp_path):
    names = ["PICE", "91", "Fichte", "Abies alba", "HET"]
    species = {"HET": "Fagus sylvatica", "Fichte": "Picea abies"}
    shown = presentation_of(tmp_path, names, trees={"species": species})
    assert shown.species_labels == {"Abies alba": "Silver fir", "HET": "European beech (HET)"}
    assert shown.fvs["species"] == {}


def test_canadian_variants_get_their_own_codes(tmp_path):
    shown = presentation_of(tmp_path, ["PICE.MAR", "Acer saccharum", "Pw"], fvs={"variant": "ON"})
    assert shown.fvs["species"] == {"PICE.MAR": "SB", "Acer saccharum": "MH"}


@pytest.mark.parametrize(
    ("place", "division"),
    [
        ((-121.95, 45.82), "M240"),  # Wind River
        ((-71.29, 44.06), "M210"),  # Bartlett
        ((-87.39, 32.95), "230"),  # Talladega
        ((-89.54, 46.23), "210"),  # the Notre Dame research centre
        ((-119.01, 37.01), "M260"),  # Teakettle
        ((-105.55, 40.28), "M330"),  # Rocky Mountain National Park
    ],
)
def test_the_divisions_of_some_research_forests(place, division):
    assert divisions_near(*place)[0] == division


def test_the_question_on_the_region_suggests_that_of_the_plots(tmp_path):
    plots = "plot_id,area_m2,longitude,latitude\n1,400,-87.39123,32.95123\n"
    trees = sheet_of({"species": ["LP"], **TREE})
    message = error_of(tmp_path, plots, trees, trees={"equations": "us"})
    assert 'set region = "230"' in message and "problems" not in message


def test_a_set_of_equations_is_one_record(tmp_path, monkeypatch):
    class Cone:
        reads, gives = ("dbh_cm", "height_m"), ("volume_m3",)

        def __call__(self, trees):
            return {"volume_m3": trees["dbh_cm"] ** 2 * trees["height_m"] / 40_000}

    columns, settings = {"species": ["oak"], **TREE}, {"equations": "cones"}
    assert "'cones' are not known" in refusal(tmp_path, columns, trees=settings)
    cones = EquationSet("cones", add=lambda assembly: assembly.add(Cone()), stump_m=0)
    monkeypatch.setitem(sets.SETS, "cones", cones)
    trees = trees_with(tmp_path, columns, trees=settings, products={"logs": {"top_cm": 0}})
    assert trees.loc[0, ["volume_m3", "logs_volume_m3"]].tolist() == pytest.approx([1, 1])
