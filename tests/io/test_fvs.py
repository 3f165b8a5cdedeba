"""The database for FVS, checked by reading it back and by running the real simulator on it."""

import re

import numpy as np
import pandas as pd
import pytest
from fvs_engine import ACRES_PER_HA, FT2_AC_PER_M2_HA, grow, table

from standwise.errors import InputError
from standwise.field.merging import merge_records
from standwise.io.fvs import MERGED_RECORDS, open_fvs, write_fvs
from standwise.io.fvs_sites import stand_sites


def tree_list(stand, records, stems=900.0, seed=0):
    rng = np.random.default_rng(seed)
    dbh = 8 + rng.gamma(3, 6, records)
    return pd.DataFrame(
        {
            "stand_id": stand,
            "species": rng.choice(["PSME", "TSHE"], records),
            "dbh_cm": dbh,
            "height_m": 1.3 + 45 * dbh / (dbh + 30),
            "trees_per_ha": stems * rng.dirichlet(np.ones(records)),
        }
    )


def test_the_real_engine_starts_from_our_stems_and_basal_area(tmp_path):
    lists = pd.concat(
        [
            tree_list("007", 5000),
            tree_list("O'Neil's north-east block, côté 12", 40).assign(height_m=np.nan),
            tree_list("thicket 1", 2, stems=9000.0).assign(dbh_cm=6.0, height_m=7.0),
            tree_list("=1+1", 300).assign(trees_per_ha=[0.0, 4.0] * 150),
        ]
    )
    names = lists["stand_id"].unique()
    merged = merge_records(lists, MERGED_RECORDS)
    write_fvs(tmp_path / "fvs.db", merged, names, "PN", 2024, {"psme": "DF", "TSHE": "WH"})
    ids = table(tmp_path / "fvs.db", "FVS_StandInit").set_index("Standwise_ID")["Stand_ID"]
    log = grow(tmp_path, ids)
    first = table(tmp_path / "out.db", "FVS_Summary").query("Year == 2024").set_index("StandID")
    for name, trees in lists.groupby("stand_id"):
        basal_area = (trees["trees_per_ha"] * np.pi * trees["dbh_cm"] ** 2 / 40_000).sum()
        stems = trees["trees_per_ha"].sum()
        assert first.loc[ids[name], "Tpa"] == pytest.approx(stems / ACRES_PER_HA, rel=0.01)
        assert first.loc[ids[name], "BA"] == pytest.approx(basal_area * FT2_AC_PER_M2_HA, rel=0.01)
    assert "FVS03" in log, "the engine's warnings, such as the one on location, were not found"
    assert "SET TO (OT" not in log, "a species code was not known"
    assert "FVS40" not in log, "a record had too many trees"


def test_records_are_in_us_units_and_within_the_limits(tmp_path):
    lists = pd.DataFrame(
        {
            "stand_id": ["a", "b", "a", "a"],
            "species": "PSME",
            "dbh_cm": 25.4,
            "height_m": [30.48, np.nan, 30.48, 30.48],
            "trees_per_ha": np.array([10, 20, 0, 2500]) * ACRES_PER_HA,
        }
    )
    write_fvs(tmp_path / "fvs.db", lists, ["a", "b", "bare"])
    trees = table(tmp_path / "fvs.db", "FVS_TreeInit")
    assert trees["Stand_ID"].tolist() == ["a"] * 4 + ["b"]
    assert trees["Tree_ID"].tolist() == [1, 2, 3, 4, 1]
    assert trees["Tree_Count"].tolist() == pytest.approx([10, *[2500 / 3] * 3, 20])
    assert trees["DBH"].tolist() == pytest.approx([10] * 5)
    assert trees["Ht"].tolist() == pytest.approx([100] * 4 + [np.nan], nan_ok=True)
    assert table(tmp_path / "fvs.db", "FVS_StandInit")["Stand_ID"].tolist() == ["a", "b", "bare"]


def test_ids_stay_distinct_and_traceable(tmp_path):
    names = ["a b", "a_b", "x" * 30 + "1", "x" * 30 + "2", "<script>", "'); DROP TABLE t;--"]
    lists = pd.concat([tree_list(name, 2) for name in names]).assign(species="=1+1")
    notes = write_fvs(tmp_path / "fvs.db", lists, names)
    stands = table(tmp_path / "fvs.db", "FVS_StandInit")
    assert stands["Standwise_ID"].tolist() == names
    assert stands["Stand_ID"].is_unique and stands["Stand_ID"].str.len().max() == 26
    assert stands["Stand_ID"][[1, 4]].tolist() == ["a_b", "<script>"]
    assert set(table(tmp_path / "fvs.db", "FVS_TreeInit")["Species"]) == {"=1+1"}
    for phrase in (
        "refuse fvs.db until it has a variant and a year",
        "own codes for =1+1",
        "renames 4 stands",
    ):
        assert phrase in " ".join(notes)


def test_a_forest_without_trees_still_has_its_stands(tmp_path):
    write_fvs(tmp_path / "fvs.db", merge_records(tree_list("a", 3).iloc[:0], 10), ["a"])
    assert len(table(tmp_path / "fvs.db", "FVS_StandInit")) == 1
    assert table(tmp_path / "fvs.db", "FVS_TreeInit").empty


def test_a_list_that_fvs_would_stop_on_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"2,000 tree records.*big"):
        write_fvs(tmp_path / "fvs.db", tree_list("big", 2001), ["big"])


def test_the_real_engine_reads_the_site_and_the_codes_that_we_pass(tmp_path):
    trees = tree_list("a", 7).assign(species=["df", "202", "15", "17.0", "TSHE", "acma3", "ABLAA"])
    stands = pd.DataFrame({"stand_id": ["a"], "SI (m)": 30.48, "Site_Spp": "tshe", "LOCATION": 609})
    terrain = {"elevation_m": 609.6, "slope_deg": 45, "aspect_deg": 0.2, "latitude": 47.5}
    sites = stand_sites(stands).assign(**terrain)
    notes = write_fvs(tmp_path / "fvs.db", trees, ["a"], "PN", 2024, sites=sites)
    assert notes == ["FVS will use its variant's defaults for habitat type."]
    log = " ".join(grow(tmp_path, ["a"]).split())
    assert "SET TO (OT" not in log and "FVS03" not in log
    for words in (
        "SITE_INDEX: 100.0 FOR SPECIES: WH",
        "LOCATION: 609",
        "ELEVATION(100'S FEET)= 20.0",
        "SLOPE: 100.00",
        "ASPECT: 360.0",
        "LATITUDE: 47.5",
    ):
        assert words in log


def test_the_codes_that_we_ask_about_are_those_that_the_engine_rejects(tmp_path):
    trees = tree_list("a", 3).assign(species=["FASY", "QQ", "PSME"])
    notes = write_fvs(tmp_path / "fvs.db", trees, ["a"], "PN", 2024)
    assert "own codes for FASY, QQ, which" in notes[0]
    assert re.findall(r"\((\w+) *\)WAS SET TO \(OT", grow(tmp_path, ["a"])) == ["FASY", "QQ"]


@pytest.mark.parametrize(("variant", "code"), [("BC", "Fdi"), ("ON", "Sb")])
def test_metric_variants_get_metric_units(tmp_path, variant, code):
    trees = tree_list("a", 5).assign(species=[code] * 4 + ["202"])
    stands = pd.DataFrame({"stand_id": ["a", "b"], "site_index_ft": [100, -9999]})
    sites = stand_sites(stands).assign(elevation_m=800)
    notes = write_fvs(tmp_path / "fvs.db", trees, ["a", "b"], variant, 2024, sites=sites)
    np.testing.assert_allclose(
        table(tmp_path / "fvs.db", "FVS_TreeInit")[["Tree_Count", "DBH", "Ht"]],
        trees[["trees_per_ha", "dbh_cm", "height_m"]],
    )
    written = table(tmp_path / "fvs.db", "FVS_StandInit")
    np.testing.assert_allclose(written[["Site_Index", "Elevation"]], [[30.48, 800], [np.nan, 800]])
    assert written["ElevFt"].isna().all()
    assert "own codes for 202," in notes[0]
    assert "site index (for 1 of 2 stands)" in notes[1]


def test_a_named_site_column_must_exist_and_hold_numbers(tmp_path):
    stands = pd.DataFrame({"stand_id": ["a"], "location": "North ridge", "bonitet": 24.0})
    assert stand_sites(stands)["location"].isna().all()
    with pytest.raises(InputError, match="North ridge"):
        stand_sites(stands, location="location")
    with pytest.raises(InputError, match="Did you mean 'bonitet'"):
        stand_sites(stands, site_index="bonitat")
    sites = stand_sites(stands, "Bonitet", location=612)
    assert sites.loc["a"].to_dict() == {"site_index": 24, "location": 612}
    notes = write_fvs(tmp_path / "fvs.db", tree_list("a", 2), ["a"], "PN", 2024, sites=sites)
    assert "such as 24, in feet" in notes[-1]


def test_batches_of_stands_give_the_same_database(tmp_path):
    lists = [tree_list(name, 5).assign(species=name * 5) for name in "abc"]
    notes = write_fvs(tmp_path / "whole.db", pd.concat(lists), "abc")
    with open_fvs(tmp_path / "parts.db", "abc") as database:
        for trees in lists:
            database.add(trees)
    assert database.notes == notes
    for name in ("FVS_StandInit", "FVS_TreeInit"):
        assert table(tmp_path / "parts.db", name).equals(table(tmp_path / "whole.db", name))
