"""FIA, FVS and NEON tables, as they come."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from fvs_engine import ACRES_PER_HA, FT2_AC_PER_M2_HA, grow, table
from sheets import advised, basal_areas_read, error_of, inputs_of, save_frames

FIA_PLOTS = """\
CN,INVYR,STATECD,UNITCD,COUNTYCD,PLOT,PLOT_STATUS_CD,LAT,LON
247064093010661,2014,44,1,3,7,1,41.70123,-71.60123
247064093010662,2019,44,1,3,7,1,41.70123,-71.60123
247064093010663,2019,44,1,5,7,1,41.80123,-71.50123
247064093010664,2019,44,1,5,8,3,41.90123,-71.40123
"""
FIA_TREES = """\
CN,PLT_CN,INVYR,PLOT,SUBP,TREE,STATUSCD,SPCD,DIA,HT,TPA_UNADJ
1,247064093010661,2014,7,1,1,1,316.0,9.0,50,6.018046
2,247064093010662,2019,7,1,1,1,316.0,10.0,50,6.018046
3,247064093010662,2019,7,2,1,1,316.0,10.0,50,6.018046
4,247064093010662,2019,7,2,2,2,833.0,,,
5,247064093010662,2019,7,2,3,2,833.0,8.0,20,6.018046
6,247064093010662,2019,7,2,4,3,833.0,12.0,,
7,247064093010663,2019,7,1,1,1,129.0,2.0,15,74.965282
8,247064093010663,2019,7,1,2,1,129.0,20.0,80,
9,247064093010663,2019,7,1,3,0,129.0,,,
"""


def save_database(path, **frames):
    with closing(sqlite3.connect(path)) as database:
        for name, frame in frames.items():
            frame.to_sql(name, database, index=False)
    return path


def test_fia(tmp_path):
    settings = {"where": {"INVYR": "latest"}}
    assert len(inputs_of(tmp_path, FIA_PLOTS, FIA_TREES).survey.plots) == 2
    frames = {name.upper(): pd.read_csv(tmp_path / f"{name}s.csv") for name in ("plot", "tree")}
    path = save_database(tmp_path / "FIADB.db", **frames)
    for sheets in (FIA_PLOTS, FIA_TREES), (path, path):
        survey = inputs_of(tmp_path, *sheets, plots=settings).survey
        assert survey.plots.index.tolist() == ["247064093010662", "247064093010663"]
        trees = survey.trees
        assert trees["species"].tolist() == ["316", "316", "833", "129"]
        assert trees["live"].tolist() == [True, True, False, True]
        assert trees["dbh_cm"].tolist() == pytest.approx([25.4, 25.4, 20.32, 5.08])
        assert trees["height_m"][0] == pytest.approx(15.24)
        per_acre = (trees["trees_per_ha"] / ACRES_PER_HA).tolist()
        assert per_acre == pytest.approx([6.018046] * 3 + [74.965282])


def fvs_tables():
    """A prism cruise and one of fixed plots, each with three points of which one is empty."""
    rng = np.random.default_rng(0)
    stands = pd.DataFrame({"Stand_ID": ["prism", "fixed"], "Basal_Area_Factor": [20, -10]})
    stands = stands.assign(Variant="PN", Inv_Year=2024, Inv_Plot_Size=100, Brk_DBH=5, Num_Plots=3)
    trees = pd.DataFrame(
        {
            "Stand_ID": np.repeat(stands["Stand_ID"].to_numpy(), 20),
            "Plot_ID": np.tile(np.repeat([1, 2], 10), 2),
            "Tree_ID": np.tile(np.arange(10) + 1, 4),
            "Tree_Count": rng.choice([1, 2, 0, np.nan], 40),
            "History": rng.choice([1, 1, 1, 0, 6, 8], 40),
            "Species": "DF",
            "DBH": rng.uniform(2, 25, 40).round(1),
            "Ht": np.nan,
        }
    )
    return stands, trees


def test_an_fvs_database_gives_what_the_real_engine_makes_of_it(tmp_path):
    stands, trees = fvs_tables()
    path = save_database(tmp_path / "fvs.db", FVS_StandInit=stands, FVS_TreeInit=trees)
    grow(tmp_path, stands["Stand_ID"])
    theirs = table(tmp_path / "out.db", "FVS_Summary").query("Year == 2024").sort_values("StandID")
    ours = np.array(basal_areas_read(tmp_path, path, path)) * FT2_AC_PER_M2_HA
    assert ours == pytest.approx(theirs["BA"].to_numpy(), abs=0.51)
    live = inputs_of(tmp_path, path, path).survey.trees.query("live")
    stems = live.groupby("plot_id")["trees_per_ha"].sum() / ACRES_PER_HA
    assert stems.to_numpy() == pytest.approx(theirs["Tpa"].to_numpy(), abs=0.51)


def test_fvs_tables_by_stand_or_by_point(tmp_path):
    stands, trees = fvs_tables()
    book = save_frames(tmp_path / "fvs.xlsx", FVS_StandInit=stands, FVS_TreeInit=trees)
    by_stand = basal_areas_read(tmp_path, book, book)
    seedling = trees[:1].assign(Tree_ID=99, DBH=0.1, Ht=2, History=1, Tree_Count=30)
    assert basal_areas_read(tmp_path, stands, pd.concat([trees, seedling])) == by_stand
    points = stands[["Stand_ID"]].merge(pd.DataFrame({"Plot_ID": [1, 2, 3]}), how="cross")
    stands.to_csv(design := tmp_path / "FVS_StandInit.csv", index=False)
    trees.to_csv(records := tmp_path / "FVS_TreeInit.csv", index=False)
    by_point = np.reshape(basal_areas_read(tmp_path, points, [records, design]), (2, 2))
    assert by_point.sum(axis=1) / 3 == pytest.approx(by_stand)


def test_a_plot_sheet_that_looks_like_fvs_keeps_its_prism(tmp_path):
    plots = "plot_id,stand_id,variant,area_m2,{}\na,s,PN,400,4\n"
    trees = "plot_id,dbh_cm\na,30\n"
    assert basal_areas_read(tmp_path, plots.format("baf_m2_ha"), trees) == pytest.approx([4])
    assert "a prism's factor" in error_of(tmp_path, plots.format("Basal_Area_Factor"), trees)


def test_metric_variants_of_fvs(tmp_path):
    stands, trees = fvs_tables()
    trees = trees.assign(History=1, Tree_Count=1, DBH=trees["DBH"] + 10)
    read = inputs_of(tmp_path, stands.assign(Variant="ON", Basal_Area_Factor=[2, -25]), trees)
    assert read.survey.trees["dbh_cm"].tolist() == pytest.approx(trees["DBH"].tolist())
    assert read.survey.trees["trees_per_ha"].iloc[-1] == pytest.approx(25 / 3)


NEON_PLOTS = """\
plotID,eventID,dataCollected,decimalLatitude,decimalLongitude,totalSampledAreaTrees,totalSampledAreaShrubSapling
HARV_001,vst_HARV_2016,allGrowthForms,42.53123,-72.17123,400,400
HARV_001,vst_HARV_2021,allGrowthForms,42.53123,-72.17123,800,100
HARV_001,vst_HARV_2022,dendrometerOnly,42.53123,-72.17123,,
"""
NEON_TREES = """\
eventID,plotID,individualID,growthForm,plantStatus,stemDiameter,measurementHeight,height
vst_HARV_2016,HARV_001,N.01,single bole tree,Live,28,130,20
vst_HARV_2021,HARV_001,N.01,single bole tree,"Live,  other damage",30,130,21
vst_HARV_2021,HARV_001,N.02,single bole tree,Standing dead,20,130,9
vst_HARV_2021,HARV_001,N.03,,"Lost, fate unknown",,,
vst_HARV_2021,HARV_001,N.04,small tree,Live,5,130,6
vst_HARV_2021,HARV_001,N.05,sapling,Live,,,1.6
vst_HARV_2021,HARV_001,N.06,single shrub,Live,3,130,2
vst_HARV_2021,HARV_001,N.07,single bole tree,Downed,25,130,
vst_HARV_2022,HARV_001,N.01,single bole tree,Live,30.5,130,
"""
NEON_TAGS = """\
date,plotID,individualID,taxonID
2021-07-01,HARV_001,N.01,QURU
2016-07-01,HARV_001,N.01,QUERC
2016-07-01,HARV_001,N.04,ACRU
"""


def test_neon(tmp_path):
    files = [tmp_path / "vst_apparentindividual.csv", tmp_path / "vst_mappingandtagging.csv"]
    for path, text in zip(files, (NEON_TREES, NEON_TAGS), strict=True):
        path.write_text(text)
    settings = advised(error_of(tmp_path, NEON_PLOTS, files), "where")
    trees = inputs_of(tmp_path, NEON_PLOTS, files, plots=settings).survey.trees
    assert trees[["species", "dbh_cm", "height_m", "live"]].to_numpy().tolist() == [
        ["QURU", 30, 21, True],
        ["unknown", 20, 9, False],
        ["ACRU", 5, 6, True],
    ]
    assert trees["trees_per_ha"].tolist() == [12.5, 12.5, 100]
    plots, visit = "plot_id,area_m2\nHARV_001,800\n", {"where": {"eventID": "vst_HARV_2021"}}
    assert "nested subplots" in error_of(tmp_path, plots, files, trees=visit)
