"""FIA tallies trees only on the forest land of its four subplots."""

import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from programme_tables import MICROPLOT_TPA, SUBPLOT_TPA, fia_tables, fia_visit
from sheets import basal_areas, basal_areas_read, error_of, inputs_of, save_frames

LATEST = {"where": {"INVYR": "latest"}}
SUBPLOT_M2 = np.pi * (24 * 0.3048) ** 2
STOCKED = np.pi * 0.127**2 / SUBPLOT_M2 * 1e4
"""The basal area of land with one 10 inch tree on each subplot."""


def survey_of(folder, plots, conditions, trees, /, **sections):
    conditions.to_csv(folder / "RI_COND.csv", index=False)
    return inputs_of(folder, plots, trees, **sections).survey


def basal_area_of(survey):
    live = survey.live_trees
    return basal_areas(live, live["trees_per_ha"]).reindex(survey.plots.index, fill_value=0)


def notes_of(survey):
    return " ".join(map(str, survey.notes))


def mixed_land():
    return fia_tables(
        fia_visit(1),
        fia_visit(2, forest=0.5, subplots=(1, 3)),
        fia_visit(3, forest=0),
        fia_visit(4, subplots=()),
    )


def test_untallied_land_is_not_treeless_but_cleared_forest_is(tmp_path):
    survey = survey_of(tmp_path, *mixed_land(), model={"exclude_plots": ["3"]})
    assert basal_area_of(survey).to_dict() == pytest.approx(
        {"1": STOCKED, "2": STOCKED, "4": 0}, rel=1e-4
    )
    assert (survey.plots["area_m2"] / SUBPLOT_M2).tolist() == pytest.approx([4, 2, 4])
    assert "1 plot left out, as not forest, where FIA tallies no trees: 3" in notes_of(survey)


@pytest.mark.parametrize(
    "form", ["database", "zipped database", "zip", "workbook", "listed", "own plot sheet"]
)
def test_conditions_are_found_however_the_tables_come(tmp_path, form):
    plots, conditions, trees = mixed_land()
    frames = {"PLOT": plots, "COND": conditions, "TREE": trees}
    if form.endswith("database"):
        plots = trees = tmp_path / "FIADB.db"
        with closing(sqlite3.connect(plots)) as database:
            for name, frame in frames.items():
                frame.to_sql(name, database, index=False)
        if form == "zipped database":
            plots = trees = tmp_path / "SQLite_FIADB_RI.zip"
            with zipfile.ZipFile(plots, "w") as archive:
                archive.write(tmp_path / "FIADB.db", "FIADB.db")
    elif form == "zip":
        plots = trees = tmp_path / "RI_CSV.zip"
        with zipfile.ZipFile(plots, "w") as archive:
            for name, frame in frames.items():
                archive.writestr(f"RI_{name}.csv", frame.to_csv(index=False))
    elif form == "workbook":
        plots = trees = save_frames(tmp_path / "fia.xlsx", **frames)
    elif form == "listed":
        (tmp_path / "elsewhere").mkdir()
        plots = [tmp_path / "PLOT.csv", tmp_path / "elsewhere" / "conditions.csv"]
        frames["PLOT"].to_csv(plots[0], index=False)
        conditions.to_csv(plots[1], index=False)
    else:
        conditions.to_csv(tmp_path / "COND.csv", index=False)
        plots = pd.DataFrame({"plot_id": plots["CN"]})
    basal_areas = basal_area_of(inputs_of(tmp_path, plots, trees).survey)
    assert basal_areas.tolist() == pytest.approx([STOCKED, STOCKED, 0], rel=1e-4)


def test_conditions_are_asked_for_when_a_plot_may_have_other_land(tmp_path):
    plots, _, trees = mixed_land()
    assert "Put FIA's table COND beside" in error_of(tmp_path, plots, trees)
    plots, _, trees = fia_tables(fia_visit(1), fia_visit(2, forest=0))
    assert basal_areas_read(tmp_path, plots, trees) == pytest.approx([STOCKED], rel=1e-4)


def test_conditions_of_another_download_are_refused(tmp_path):
    plots, conditions, trees = mixed_land()
    conditions[conditions["PLOT"] != 2].to_csv(tmp_path / "COND.csv", index=False)
    assert "row 3 ('2'): PLOT has no CONDPROP_UNADJ" in error_of(tmp_path, plots, trees)


def test_a_forest_condition_without_its_share_is_refused(tmp_path):
    plots, conditions, trees = fia_tables(fia_visit(1, forest=0.5))
    both_forest = conditions.assign(COND_STATUS_CD=1, CONDPROP_UNADJ=[0.5, None])
    for damaged in both_forest, conditions.drop(columns="CONDPROP_UNADJ"):
        damaged.to_csv(tmp_path / "COND.csv", index=False)
        assert "has no CONDPROP_UNADJ" in error_of(tmp_path, plots, trees)


def test_each_tree_is_expanded_by_the_share_of_its_own_frame(tmp_path):
    plots, conditions, trees = fia_tables(fia_visit(1, forest=0.6))
    conditions = conditions.assign(SUBPPROP_UNADJ=[0.6, 0.4], MICRPROP_UNADJ=[0.75, 0.25])
    trees.loc[2, ["DIA", "HT", "TPA_UNADJ"]] = 2.0, 20, MICROPLOT_TPA
    trees.loc[3, "CONDID"] = 2
    per_acre = survey_of(tmp_path, plots, conditions, trees).trees["trees_per_ha"] * 0.40468564
    assert per_acre.tolist() == pytest.approx([SUBPLOT_TPA / 0.6] * 2 + [MICROPLOT_TPA / 0.75])


def test_a_plot_whose_reported_trees_have_no_rows_is_left_out(tmp_path):
    plots, conditions, trees = fia_tables(fia_visit(1), fia_visit(2, subplots=()))
    survey = survey_of(tmp_path, plots, conditions.assign(BALIVE=13.1), trees)
    assert survey.plots.index.tolist() == ["1"]
    assert "COND reports live trees" in notes_of(survey)


@pytest.mark.parametrize("further_id", [None, "of the plot", "of the visit"])
def test_the_latest_visit_is_a_real_year_and_a_cleared_plot_does_not_go_back(tmp_path, further_id):
    tables = fia_tables(
        fia_visit(1, plot=1, year=2015, subplots=(1,)),
        fia_visit(2, plot=1, year=2020),
        fia_visit(3, plot=1, year=9999, subplots=(1, 2)),
        fia_visit(4, plot=2, year=2015),
        fia_visit(5, plot=2, year=2020, forest=0),
    )
    plots, _, trees = tables
    if further_id:
        year = plots["INVYR"].astype(str) if further_id == "of the visit" else ""
        plots["PLOT_ID"] = "ID" + plots["PLOT"].astype(str) + year
        trees["PLOT_ID"] = trees["SUBP"]
    basal_areas = basal_area_of(survey_of(tmp_path, *tables, plots=LATEST))
    name = "ID12020" if further_id == "of the visit" else "247064093010002"
    assert basal_areas.to_dict() == pytest.approx({name: STOCKED}, rel=1e-4)
    assert basal_area_of(survey_of(tmp_path, *tables)).to_dict() == basal_areas.to_dict()


def test_subplots_may_serve_as_plots(tmp_path):
    _, _, trees = fia_tables(fia_visit(1))
    plots = pd.DataFrame({"plot_id": trees["PLT_CN"] + "-" + trees["SUBP"].astype(str)})
    columns = {"columns": {"plot_id": ["PLT_CN", "SUBP"]}}
    survey = inputs_of(tmp_path, plots, trees.drop(columns="CONDID"), trees=columns).survey
    assert basal_area_of(survey).tolist() == pytest.approx([STOCKED] * 4, rel=1e-4)


def test_a_periodic_design_gets_no_subplots(tmp_path):
    place = {"LAT": 41.70123, "LON": -71.60123}
    tables = fia_tables(fia_visit(1, **place), fia_visit(2, DESIGNCD=101, **place))
    assert survey_of(tmp_path, *tables).plots["outline"].notna().tolist() == [True, False]


def test_rhode_island_has_fias_own_basal_area(tmp_path, shared):
    folder = shared / "data" / "programmes" / "fia"
    survey = inputs_of(
        tmp_path, folder / "RI_PLOT.csv", folder / "RI_TREE.csv", plots=LATEST
    ).survey
    forest = pd.read_csv(folder / "RI_COND.csv", dtype={"PLT_CN": str}).query("COND_STATUS_CD == 1")
    single = forest.drop_duplicates("PLT_CN", keep=False).set_index("PLT_CN")
    ours = basal_area_of(replace(survey, trees=survey.measured_trees))
    theirs = (single["BALIVE"] * 0.229568).reindex(ours.index).dropna()
    assert len(ours) == 144 and len(theirs) > 100
    assert ours[theirs.index].tolist() == pytest.approx(theirs.tolist(), rel=1e-3)
    is_partial = survey.plots["area_m2"] < 672
    assert (is_partial.sum(), ours[is_partial].mean()) == pytest.approx((67, 26.3), rel=0.005)
