"""FVS databases as input, by stand and by point, against the real engine."""

import shutil
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from fvs_engine import ACRES_PER_HA, engine_sums, table
from sheets import error_of, inputs_of, save_frames

from standwise.errors import InputError
from standwise.project import load_project
from standwise.workflow.init import init
from standwise.workflow.inputs.reading import read_inputs

BY_STAND = {"plots": {"sheet": "FVS_StandInit"}}


@pytest.fixture
def tables():
    """A prism cruise and one of fixed plots, each with four points of which the last is empty."""
    rng = np.random.default_rng(1)
    stands = pd.DataFrame({"Stand_ID": ["1", "2"], "Basal_Area_Factor": [20, -10]})
    stands = stands.assign(Variant="PN", Inv_Year=2024, Region=6, Forest=[12, 9])
    stands = stands.assign(Inv_Plot_Size=100, Brk_DBH=5, Num_Plots=4)
    points = stands.merge(pd.DataFrame({"Plot_ID": [1, 2, 3, 4]}), how="cross").assign(Num_Plots=1)
    points["StandPlot_ID"] = points["Stand_ID"] + "_" + points["Plot_ID"].astype(str)
    trees = points.query("Plot_ID < 4")[["Stand_ID", "Plot_ID", "StandPlot_ID"]]
    trees = trees.merge(pd.DataFrame({"Tree_ID": range(1, 9)}), how="cross").assign(
        Tree_Count=rng.choice([1, 2, 0, np.nan], 48),
        History=rng.choice([1, 1, 1, 0, 6, 8], 48),
        Species="DF",
        DBH=rng.uniform(2, 25, 48).round(1),
        Ht=np.nan,
    )
    return {"FVS_StandInit": stands, "FVS_PlotInit": points, "FVS_TreeInit": trees}


def saved(folder, tables):
    path = folder / "fvs.db"
    with closing(sqlite3.connect(path)) as database:
        for name, frame in tables.items():
            frame.to_sql(name, database, index=False, if_exists="replace")
    return path


def sums_read(folder, plot_sheet, tree_sheet=None, **sections):
    """Live stems and basal area per acre on each plot, less trees of 0.1 inch."""
    survey = inputs_of(folder, plot_sheet, tree_sheet or plot_sheet, **sections).survey
    trees = survey.trees.query("live and dbh_cm > 0.28")
    stems = trees["trees_per_ha"] / ACRES_PER_HA
    basal_area = stems * np.pi * (trees["dbh_cm"] / 2.54 / 24) ** 2
    sums = pd.DataFrame({"stems": stems, "basal_area": basal_area}).groupby(trees["plot_id"]).sum()
    return sums.reindex(survey.plots.index, fill_value=0.0)


def engine_by_point(folder, keys, key="StandPlot_ID"):
    return engine_sums(folder, list(keys), table="FVS_PlotInit", key=key)


def assert_same(ours, theirs):
    assert theirs["basal_area"].sum() > 0
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("points", [4, 1, None])
def test_by_stand_as_the_engine(tmp_path, tables, points):
    tables["FVS_StandInit"]["Num_Plots"] = points
    ours = sums_read(tmp_path, saved(tmp_path, tables), **BY_STAND)
    assert_same(ours, engine_sums(tmp_path, ["1", "2"]))


@pytest.mark.parametrize("points", [1, None])
def test_by_point_as_the_engine(tmp_path, tables, points):
    tables["FVS_PlotInit"]["Num_Plots"] = points
    tables["FVS_PlotInit"].loc[1, "Basal_Area_Factor"] = 40
    ours = sums_read(tmp_path, saved(tmp_path, tables))
    assert_same(ours, engine_by_point(tmp_path, tables["FVS_PlotInit"]["StandPlot_ID"]))


def test_a_plot_that_is_a_cluster_of_points(tmp_path, tables):
    points, trees = tables["FVS_PlotInit"], tables["FVS_TreeInit"]
    tables["FVS_PlotInit"] = points.query("Plot_ID == 1").assign(Num_Plots=4, Plot_ID=None)
    trees["StandPlot_ID"] = trees["Stand_ID"] + "_1"
    ours = sums_read(tmp_path, saved(tmp_path, tables))
    assert_same(ours, engine_by_point(tmp_path, ["1_1", "2_1"]))


def test_records_that_the_engine_treats_specially(tmp_path, tables):
    trees = tables["FVS_TreeInit"].assign(History=1, Diameter=np.nan)
    trees.loc[0, ["Damage1", "Severity1"]] = 28, 3
    trees.loc[1, ["Damage2", "Severity2"]] = 28, 1
    trees.loc[2, "TreeValue"] = 8
    trees.loc[3, ["DBH", "Diameter"]] = np.nan, 14
    trees.loc[4, ["DBH", "Ht"]] = 11, 4
    path = saved(tmp_path, tables | {"FVS_TreeInit": trees})
    assert_same(sums_read(tmp_path, path, **BY_STAND), engine_sums(tmp_path, ["1", "2"]))


@pytest.mark.parametrize("is_emptied", [False, True], ids=["absent", "empty"])
@pytest.mark.parametrize(
    ("of_points", "of_trees"),
    [
        ("Plot_ID", ""),
        ("Plot_ID", "Plot_ID"),
        ("Plot_ID", "StandPlot_ID"),
        ("StandPlot_ID", "StandPlot_ID"),
        ("StandPlot_ID", "Plot_ID"),
        ("Plot_ID Stand_ID", "Plot_ID Stand_ID"),
    ],
)
def test_any_keys_give_the_same_points(tmp_path, tables, of_points, of_trees, is_emptied):
    expected = sums_read(tmp_path, saved(tmp_path, tables))
    for name, keys in (("FVS_PlotInit", of_points.split()), ("FVS_TreeInit", of_trees.split())):
        frame = tables[name]
        tables[name] = (
            frame.assign(**dict.fromkeys(keys)) if is_emptied else frame.drop(columns=keys)
        )
    assert_same(sums_read(tmp_path, saved(tmp_path, tables)), expected)


def test_a_workbook_and_text_files_give_the_same_points(tmp_path, tables):
    expected = sums_read(tmp_path, saved(tmp_path, tables))
    assert_same(sums_read(tmp_path, save_frames(tmp_path / "fvs.xlsx", **tables)), expected)
    stands, points, trees = paths = [tmp_path / f"{name}.csv" for name in tables]
    for path, frame in zip(paths, tables.values(), strict=True):
        frame.to_csv(path, index=False, sep=";", decimal=",")
    for tree_sheet in (trees, [trees, stands], [trees, points], [stands, points, trees]):
        assert_same(sums_read(tmp_path, points, tree_sheet), expected)


@pytest.mark.parametrize("keys", [["StandPlot_ID"], ["Stand_ID", "Plot_ID"]])
@pytest.mark.parametrize("lacking", ["", "FVS_PlotInit", "FVS_StandInit"])
def test_a_plot_sheet_of_ones_own(tmp_path, tables, keys, lacking):
    expected = sums_read(tmp_path, saved(tmp_path, tables))
    plots = tables["FVS_PlotInit"][keys].rename(columns={"StandPlot_ID": "plot_id"})
    tables.pop(lacking, None)
    (tmp_path / "fvs.db").unlink()
    assert_same(sums_read(tmp_path, plots, saved(tmp_path, tables)), expected)


def test_points_average_to_their_stand(tmp_path, tables):
    """Also where they repeat its Num_Plots, or its counts are per acre of the whole stand."""
    points = tables["FVS_PlotInit"]
    for of_stand, of_point in ((4, 1), (4, 4), (1, None)):
        tables["FVS_StandInit"]["Num_Plots"], points["Num_Plots"] = of_stand, of_point
        path = saved(tmp_path, tables)
        means = sums_read(tmp_path, path).groupby(points["Stand_ID"].to_numpy()).mean()
        assert_same(means, sums_read(tmp_path, path, **BY_STAND))


def test_a_cluster_in_one_stand_does_not_change_the_points_of_another(tmp_path, tables):
    points, trees = tables["FVS_PlotInit"], tables["FVS_TreeInit"]
    expected = sums_read(tmp_path, saved(tmp_path, tables)).iloc[:4]
    points = points.assign(Num_Plots=4, Plot_ID=None)
    tables["FVS_PlotInit"] = points.query("Stand_ID == '1' or StandPlot_ID == '2_1'")
    trees.loc[trees["Stand_ID"] == "2", "StandPlot_ID"] = "2_1"
    assert_same(sums_read(tmp_path, saved(tmp_path, tables)).iloc[:4], expected)


@pytest.fixture
def second_stand_without_design(tables):
    for name in ("FVS_StandInit", "FVS_PlotInit"):
        frame = tables[name]
        design = ["Basal_Area_Factor", "Inv_Plot_Size"]
        frame[design] = frame[design].where(frame["Stand_ID"] == "1")
    tables["FVS_TreeInit"] = tables["FVS_TreeInit"].assign(Tree_Count=1.0, History=1)
    tables["FVS_TreeInit"].loc[47, "DBH"] = 3.0
    return tables


def test_a_stand_without_a_design_takes_that_of_the_project(tmp_path, second_stand_without_design):
    path = saved(tmp_path, second_stand_without_design)
    sums = sums_read(tmp_path, path, plots={"area_m2": 1e4 / ACRES_PER_HA / 10})
    np.testing.assert_allclose(sums["stems"].iloc[4:], [80, 80, 80, 0], rtol=1e-4)


def test_a_stand_of_small_trees_takes_the_default_design(tmp_path, second_stand_without_design):
    tables = second_stand_without_design
    tables["FVS_TreeInit"].loc[24:, "DBH"] = 3.0
    sums = sums_read(tmp_path, saved(tmp_path, tables), **BY_STAND)
    assert_same(sums, engine_sums(tmp_path, ["1", "2"]))


def test_a_fraction_is_refused_in_a_stand_without_a_design(tmp_path, second_stand_without_design):
    second_stand_without_design["FVS_TreeInit"].loc[47, "Tree_Count"] = 12.5
    path = saved(tmp_path, second_stand_without_design)
    assert "not a whole number" in error_of(tmp_path, path, path, plots={"area_m2": 400})


def test_empty_columns_and_blank_rows_change_nothing(tmp_path, tables):
    expected = sums_read(tmp_path, saved(tmp_path, tables), **BY_STAND)
    empty = dict.fromkeys(["Plot_ID", "StandPlot_ID", "Tree_Count", "History", "DBH", "Stand_CN"])
    tables["FVS_StandInit"] = tables["FVS_StandInit"].assign(**empty)
    tables["FVS_PlotInit"] = tables["FVS_PlotInit"][:0].reindex([0])
    assert_same(sums_read(tmp_path, saved(tmp_path, tables)), expected)


def test_control_numbers_join_a_stand_whose_id_differs(tmp_path, tables):
    expected = sums_read(tmp_path, saved(tmp_path, tables), **BY_STAND)
    for frame in tables.values():
        frame["Stand_CN"] = "77" + frame["Stand_ID"]
    tables["FVS_StandInit"]["Stand_ID"] = ["01", "02"]
    assert_same(sums_read(tmp_path, saved(tmp_path, tables), **BY_STAND), expected)


def test_control_numbers_tell_visits_apart(tmp_path, tables):
    del tables["FVS_PlotInit"]
    expected = sums_read(tmp_path, saved(tmp_path, tables))
    for name, frame in tables.items():
        earlier = frame.assign(Stand_CN="old" + frame["Stand_ID"])
        earlier = earlier.assign(DBH=frame["DBH"] - 1) if "DBH" in frame else earlier
        earlier = earlier.replace({"Inv_Year": {2024: 2014}})
        tables[name] = pd.concat([earlier, frame.assign(Stand_CN="new" + frame["Stand_ID"])])
    latest = {"where": {"Inv_Year": "latest"}}
    assert_same(sums_read(tmp_path, saved(tmp_path, tables), plots=latest), expected)
    tables["FVS_StandInit"] = tables["FVS_StandInit"].query("Inv_Year == 2024")
    assert "1 (old1), 2 (old2)" in error_of(tmp_path, *[saved(tmp_path, tables)] * 2)


@pytest.mark.parametrize("kept", ["Stand_ID == '1'", "StandPlot_ID != '2_2'"])
def test_trees_of_points_that_are_not_listed_are_left_out(tmp_path, tables, kept):
    expected = sums_read(tmp_path, saved(tmp_path, tables))
    tables["FVS_PlotInit"] = points = tables["FVS_PlotInit"].query(kept)
    path = saved(tmp_path, tables)
    assert_same(sums_read(tmp_path, path), expected.iloc[points.index])
    notes = " ".join(map(str, inputs_of(tmp_path, path, path).notes))
    assert "does not list, in the stands 2" in notes


@pytest.mark.parametrize(
    ("name", "columns", "values", "sections", "words"),
    [
        ("FVS_TreeInit", ["Plot_ID", "StandPlot_ID"], [9, "1_9"], {}, "unknown plots are 1_9"),
        ("FVS_TreeInit", ["Plot_ID", "StandPlot_ID"], [None, None], {}, "is empty"),
        ("FVS_TreeInit", ["Stand_ID", "StandPlot_ID"], ["l", "l_1"], {}, "unknown plots are l_1"),
        ("FVS_TreeInit", ["Stand_ID"], ["l"], BY_STAND, "unknown plots are l"),
        ("FVS_StandInit", ["Num_Plots"], [2], BY_STAND, "more points than its Num_Plots"),
        ("FVS_StandInit", ["Num_Plots"], [0], BY_STAND, "more points than its Num_Plots"),
        ("FVS_StandInit", ["Basal_Area_Factor"], [None], BY_STAND, "no Basal_Area_Factor"),
    ],
)
def test_faults_are_named(tmp_path, tables, name, columns, values, sections, words):
    tables[name] = tables[name].astype(dict.fromkeys(columns, object))
    tables[name].loc[0, columns] = values
    path = saved(tmp_path, tables)
    assert words in error_of(tmp_path, path, path, **sections)


@pytest.mark.parametrize("sections", [{}, BY_STAND])
def test_trees_of_a_stand_that_no_table_lists_are_left_out(tmp_path, tables, sections):
    """FVS passes over them too. But they may be those of a listed stand that has no trees."""
    expected = sums_read(tmp_path, saved(tmp_path, tables), **sections)
    trees = tables["FVS_TreeInit"]
    other = trees.query("Stand_ID == '2'").assign(Stand_ID="70031")
    other["StandPlot_ID"] = "70031_" + other["Plot_ID"].astype(str)
    tables["FVS_TreeInit"] = pd.concat([trees, other])
    assert_same(sums_read(tmp_path, saved(tmp_path, tables), **sections), expected)
    mistyped = other.replace("70031", "z", regex=True)
    tables["FVS_TreeInit"] = pd.concat([trees.query("Stand_ID == '1'"), mistyped])
    path = saved(tmp_path, tables)
    assert "The unknown plots are z" in error_of(tmp_path, path, path, **sections)


def test_a_zipped_database_gives_the_same_points(tmp_path, tables):
    path = saved(tmp_path, tables)
    with zipfile.ZipFile(tmp_path / "fvs.zip", "w") as archive:
        archive.write(path, "project/FVS_Data.db")
    assert_same(sums_read(tmp_path, tmp_path / "fvs.zip"), sums_read(tmp_path, path))


def test_naming_the_tree_table_keeps_the_design_of_the_stands(tmp_path, tables):
    tables["FVS_StandInit"]["Brk_DBH"] = 9
    path = saved(tmp_path, tables)
    named = sums_read(tmp_path, path, trees={"sheet": "FVS_TreeInit"})
    assert_same(named, sums_read(tmp_path, path))


def test_init_keeps_the_trees_of_a_faulty_database_so_that_the_fault_is_named(tmp_path, tables):
    tables["FVS_TreeInit"]["Stand_ID"] += ".3200"
    saved(tmp_path, tables)
    project = load_project(init(tmp_path).path)
    with pytest.raises(InputError, match="Give both tables the same Stand_ID"):
        read_inputs(project)


def test_a_tree_table_without_rows_is_named(tmp_path, tables):
    tables["FVS_TreeInit"] = tables["FVS_TreeInit"][:0]
    stands, points, trees = paths = [tmp_path / f"{name}.csv" for name in tables]
    for path, frame in zip(paths, tables.values(), strict=True):
        frame.to_csv(path, index=False)
    message = error_of(tmp_path, points, [trees, stands])
    assert "FVS_TreeInit.csv has column names but no rows" in message


def test_a_stand_with_two_designs_is_refused_only_if_its_design_is_needed(tmp_path, tables):
    expected = sums_read(tmp_path, saved(tmp_path, tables))
    stands = tables["FVS_StandInit"]
    tables["FVS_StandInit"] = pd.concat([stands, stands[:1].assign(Basal_Area_Factor=40)])
    path = saved(tmp_path, tables)
    assert_same(sums_read(tmp_path, path), expected)
    by_stand = {"columns": {"plot_id": "Stand_ID"}}
    message = error_of(tmp_path, "plot_id\n1\n2\n", path, trees=by_stand)
    assert "several rows in FVS_StandInit" in message


def test_the_real_database_by_point(tmp_path, shared):
    path = shutil.copyfile(shared / "data/programmes/fvs/FVS_Data.db", tmp_path / "fvs.db")
    ours = sums_read(tmp_path, path)
    numbers = table(path, "FVS_PlotInit").set_index("StandPlot_ID")["StandPlot_CN"]
    assert sorted(ours.index) == sorted(numbers.index)
    assert_same(ours, engine_by_point(tmp_path, numbers[ours.index], key="StandPlot_CN"))


def test_the_real_database_by_stand(tmp_path, shared):
    """Seven of its stands have trees but no row in FVS_StandInit, so those must be left out."""
    path = shutil.copyfile(shared / "data/programmes/fvs/FVS_Data.db", tmp_path / "fvs.db")
    notes = " ".join(map(str, inputs_of(tmp_path, path, path, **BY_STAND).notes))
    assert "does not list, in the stands 70030755, " in notes
    ours = sums_read(tmp_path, path, **BY_STAND)
    with closing(sqlite3.connect(path)) as database, database:
        # One control number ends in a space, by which the engine would miss the stand's trees.
        database.execute("UPDATE FVS_TreeInit SET Stand_CN = trim(Stand_CN)")
    numbers = table(path, "FVS_StandInit").set_index("Stand_ID")["Stand_CN"]
    assert_same(ours, engine_sums(tmp_path, list(numbers[ours.index]), key="Stand_CN"))


def test_the_real_database_whose_tables_name_their_stands_differently(tmp_path, shared):
    source = shared / "data/programmes/fvs/FVS-BC.Stand.Structure.Data.db"
    path = shutil.copyfile(source, tmp_path / "fvs.db")
    message = error_of(tmp_path, path, path)
    assert "(Fir.15, Fir.20)" in message
    assert "(Fir.15.3200, Fir.20.3200)" in message
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE FVS_StandInit SET Stand_ID = Stand_ID || '.3200'")
    trees = inputs_of(tmp_path, path, path).survey.trees
    records = table(path, "FVS_TreeInit").query("DBH > 0.26 or Ht > 1.3716")
    # The variant is metric, and its design says that the counts are per hectare.
    assert trees["trees_per_ha"].tolist() == pytest.approx(records["Tree_Count"].tolist())
    assert trees["dbh_cm"].tolist() == pytest.approx(records["DBH"].tolist())
