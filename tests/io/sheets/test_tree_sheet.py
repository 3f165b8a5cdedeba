"""The tree sheet is read in metric units, and each fault is reported with its row."""

import math

import pytest
from sheets import PLOTS, TREES, error_of, inputs_of


def trees_read(folder, sheet, **settings):
    return inputs_of(folder, PLOTS, sheet, trees=settings).survey.trees


@pytest.mark.parametrize(
    ("headers", "cells", "columns"),
    [
        ("dbh_in,height_ft", "10,50", {}),
        ("DBH (mm),Height (dm)", "254,152.4", {}),
        ("girth_cm,ht_m", f"{25.4 * math.pi},15.24", {}),
        ("DBH,HT", "10,50", {"dbh_in": "dbh", "height_ft": "HT"}),
        ("dbh_cm,height_m,height", "25.4,15.24,50", {}),
    ],
)
def test_units_in_headers(tmp_path, headers, cells, columns):
    tree = trees_read(tmp_path, f"plot_id,{headers}\n7,{cells}\n", columns=columns).iloc[0]
    assert (tree["dbh_cm"], tree["height_m"]) == pytest.approx((25.4, 15.24))


def test_a_measure_without_a_unit_is_asked_about(tmp_path):
    message = error_of(tmp_path, PLOTS, "plot_id,DBH,height\n7,10,50\n")
    assert "'DBH' does not state its unit. Rename it dbh_cm or dbh_in or dbh_mm" in message
    assert "'height' does not state its unit" in message
    ignored = trees_read(tmp_path, "plot_id,dbh_cm,height\n7,10,50\n", columns={"height_m": ""})
    assert ignored["height_m"].isna().all()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"hieght_m": "height_m"}, "Did you mean 'height_m'?"),
        ({"Durchmesser": "dbh_cm"}, "the expected name on the left"),
        ({"status": "Etat"}, "has no column 'Etat', which the project file names"),
    ],
)
def test_mistaken_mappings(tmp_path, columns, cause):
    assert cause in error_of(tmp_path, trees={"columns": columns})


def test_all_problems_come_in_one_message_by_row(tmp_path):
    plots = PLOTS + "7,1,2,400,state\n9,1,2,-4,state\n"
    trees = TREES + "07,PIAB,20,,live\n\n7,PIAB,big,,live\n7,PIAB,-3,,live\n7,PIAB,20,,sick\n"
    message = error_of(tmp_path, plots, trees + "7,PIAB,20,0.9,live\n7,PIAB,,12,live\n")
    for problem in (
        "7 problems",
        "plots.csv, rows 3 ('7'), 5 ('7'): plot_id is repeated",
        "plots.csv, row 6 ('-4'): area_m2 must be above zero",
        "row 6 ('07'): plot_id is not in the plot sheet. Ids are text",
        "row 8 ('big'): dbh_cm is not a number",
        "rows 9 ('-3'), 12: dbh_cm must be a diameter above zero",
        "row 10 ('sick'): status is neither live nor dead",
        "row 11 ('0.9'): height_m puts a live tree below breast height",
    ):
        assert problem in message


def test_odd_trees_are_kept_and_listed(tmp_path):
    inputs = inputs_of(tmp_path, PLOTS, TREES + "1.10,PIAB,60,3,live\n1.10,PIAB,250,,live\n")
    assert inputs.survey.trees["dbh_cm"].tolist()[-2:] == [60, 250]
    notes = " ".join(map(str, inputs.notes))
    assert "row 6 ('3'): height_m is unusual" in notes
    assert "row 7 ('250'): dbh_cm is unusually large" in notes


def test_codes_and_ids_in_any_case(tmp_path):
    sheet = "plot_id,species,dbh_cm,status\nA,PIAB,9,Live\na,piab ,9,L\nA,PIAB,9,SNAG\nA,,9,l.\n"
    trees = inputs_of(tmp_path, "plot_id,area_m2\nA,400\n", sheet).survey.trees
    assert trees["plot_id"].tolist() == ["A"] * 4
    assert trees["species"].tolist() == ["PIAB", "PIAB", "PIAB", "unknown"]
    assert trees["live"].tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("header", "live", "dead", "settings"),
    [
        ("status", "1", "2", {"live": [1], "dead": [2]}),
        ("status", "", "dead", {}),
        ("Condition", "alive", "dead", {}),
        ("dead", "FALSE", "TRUE", {}),
        ("dead", "", "1", {}),
        ("live", "yes", "no", {}),
    ],
)
def test_ways_to_tell_dead_trees(tmp_path, header, live, dead, settings):
    sheet = f"plot_id,dbh_cm,{header}\n7,20,{live}\n7,30,{dead}\n"
    assert trees_read(tmp_path, sheet, **settings)["live"].tolist() == [True, False]


@pytest.mark.parametrize("cells", [("1", "0"), ("live", "")])
def test_a_status_that_could_mean_either_is_asked_about(tmp_path, cells):
    sheet = "plot_id,dbh_cm,status\n7,20,{}\n7,30,{}\n".format(*cells)
    assert "neither live nor dead" in error_of(tmp_path, PLOTS, sheet)


def test_rows_that_hold_no_tree(tmp_path):
    inputs = inputs_of(
        tmp_path, PLOTS, TREES + "1.10,NA,NA,NA,NA\n7,PIAB,,,stump\n7,PIAB,9,0,live\n"
    )
    assert inputs.survey.trees["dbh_cm"].tolist() == [30.5, 40, 20, 12.125, 9]
    assert not inputs.survey.trees["height_measured"].iloc[-1]
    assert "1 plot, counted as empty ground unless set aside: 1.10" in " ".join(
        map(str, inputs.notes)
    )


@pytest.mark.parametrize("status", ["stump", "Cut", "fallen", "dead, down"])
def test_a_tree_that_no_longer_stands_is_no_snag(tmp_path, status):
    sheet = f'plot_id,dbh_cm,status\n7,20,live\n7,30,dead\n7,40,"{status}"\n7,50,"live, cut"\n'
    inputs = inputs_of(tmp_path, PLOTS, sheet)
    trees = inputs.survey.trees
    assert trees["dbh_cm"][~trees["live"]].tolist() == [30]
    assert trees["dbh_cm"][trees["live"]].tolist() == [20, 50]
    assert "Left out as cut or fallen: 1 tree" in " ".join(map(str, inputs.notes))


def test_a_live_tree_needs_its_diameter_and_a_sheet_a_live_tree(tmp_path):
    assert "row 6: dbh_cm must be" in error_of(tmp_path, PLOTS, TREES + "7,NA,,,live\n")
    assert "has no live tree" in error_of(tmp_path, PLOTS, TREES.replace("live", "dead"))


def test_a_species_code_is_not_taken_for_a_row_of_totals(tmp_path):
    assert trees_read(tmp_path, "species,plot_id,dbh_cm\nSUM,7,30\nSum,,30\n").shape[0] == 1


def test_trees_are_not_counted_twice(tmp_path):
    sheet = "plot_id,tree_id,dbh_cm,year\n7,1,30,2019\n7,2,20,2019\n"
    assert len(trees_read(tmp_path, sheet + "7,2,12,2019\n")) == 3
    assert "row 4 ('2024'): year differs" in error_of(tmp_path, PLOTS, sheet + "7,1,32,2024\n")
    assert "rows 5 ('1'), 6 ('2'): tree_id comes again" in error_of(tmp_path, PLOTS, sheet * 2)


def test_words_for_canopy_layers_are_read(tmp_path):
    sheet = "plot_id,dbh_cm,layer\n7,9,Understory\n7,30,O\n7,20,\n"
    assert trees_read(tmp_path, sheet)["layer"].tolist() == ["understorey", "overstorey", ""]
    assert "row 5 ('middle')" in error_of(tmp_path, PLOTS, sheet + "7,15,middle\n")


def test_millimetres_labelled_as_centimetres_are_caught(tmp_path):
    assert "which no forest has" in error_of(tmp_path, PLOTS, "plot_id,dbh_cm\n" + "7,305\n" * 20)
