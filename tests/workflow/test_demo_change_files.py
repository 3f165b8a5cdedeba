import tomllib
from datetime import UTC, date, datetime, timedelta

import geopandas as gpd
import laspy
import pandas as pd
import pytest

from standwise.simulate.harvest import Harvest
from standwise.simulate.scan import Scan
from standwise.workflow.demo_change_files import write_change_demo

TINY = {"area_ha": 2, "stands": 4, "plots": 8, "pulse_density": 0.2, "tile_m": 120}


def flown_days(folder):
    """The dates of the tiles' returns. Adjusted standard time is GPS time less 10⁹ s."""
    days = set()
    for path in folder.iterdir():
        tile = laspy.read(path)
        assert tile.header.global_encoding.value & 1
        for time in (tile.gps_time.min(), tile.gps_time.max()):
            days.add((datetime(1980, 1, 6, tzinfo=UTC) + timedelta(seconds=time + 1e9)).date())
    return days


def test_flights_sheets_and_truth_agree_on_dates_and_land(tmp_path):
    harvest = Harvest(clearcut_share=0.25, part_share=1)
    files = write_change_demo(
        tmp_path, years=15, harvest=harvest, plots_at="both", remeasured_share=0.5, **TINY
    )
    earlier = tomllib.loads(files.project.read_text(encoding="utf-8"))["earlier"]
    assert flown_days(tmp_path / "earlier") == {earlier["date"]} == {date(2009, 7, 15)}
    assert flown_days(tmp_path / "tiles") == {date(2024, 7, 15)}
    dates = pd.read_csv(tmp_path / "plots.csv")["date"].value_counts()
    assert dates.to_dict() == {"2009-07-15": 4, "2024-07-15": 4}

    stands = gpd.read_file(tmp_path / "stands.gpkg").set_index("stand_id")
    cuts = gpd.read_file(tmp_path / "true_disturbances.gpkg").set_index("stand_id")
    assert sorted(cuts["kind"]) == ["clearcut", "partial"]
    assert cuts.within(stands.loc[cuts.index].buffer(0.01)).all()
    change = pd.read_csv(tmp_path / "true_change.csv").query("attribute == 'volume'")
    change = change.set_index("area").loc[cuts.index]
    assert change.eval("removed * area_ha").tolist() == pytest.approx(
        cuts["volume_removed"].tolist(), rel=1e-3
    )


def test_an_unchanged_forest_is_flown_twice_with_other_pulses(tmp_path):
    files = write_change_demo(tmp_path, years=0, harvest=None, **TINY)
    assert (files.change["change"] == 0).all() and files.disturbances.empty
    earlier, later = (laspy.read(min((tmp_path / name).iterdir())) for name in ("earlier", "tiles"))
    assert (earlier.X[:100] != later.X[:100]).mean() > 0.9


def test_old_plots_can_lie_under_a_single_new_flight(tmp_path):
    write_change_demo(tmp_path, **TINY)
    scan = Scan(day=date(2020, 2, 29))
    files = write_change_demo(
        tmp_path, earlier_scan=None, later_scan=scan, plots_at="earlier", **TINY
    )
    assert "earlier" not in tomllib.loads(files.project.read_text(encoding="utf-8"))
    assert not list(tmp_path.glob("earlier/*"))
    assert set(pd.read_csv(tmp_path / "plots.csv")["date"]) == {"2014-02-28"}
