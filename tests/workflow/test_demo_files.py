from datetime import date, timedelta

import geopandas as gpd
import laspy
import pandas as pd
import pytest

from standwise.errors import InputError
from standwise.project import load_project
from standwise.workflow.demo import write_demo

TINY = {"area_ha": 1, "stands": 2, "plots": 6, "pulse_density": 0.2, "tile_m": 100}


def test_the_files_agree_with_each_other(tmp_path):
    written = write_demo(tmp_path, **TINY)
    project = load_project(written.project)
    stands = gpd.read_file(project.stands.file).set_index("stand_id")
    plots = pd.read_csv(project.plots.file)
    assert (stands.area / 1e4).to_dict() == pytest.approx(written.stands.area_ha.to_dict())
    assert stands.union_all().buffer(5).contains(gpd.points_from_xy(plots.x, plots.y)).all()
    assert set(pd.read_csv(project.trees.file).plot_id) <= set(plots.plot_id)
    assert set(written.totals.index) == {"all", *stands.owner}
    tiles = sorted(tmp_path.glob("tiles/*.laz"))
    assert len(tiles) == 4
    for path in tiles:
        tile = laspy.read(path)
        west, south = map(int, path.stem.split("_"))
        assert tile.header.parse_crs() == stands.crs
        assert tile.header.global_encoding.value & 1  # Times are GPS seconds, less 10⁹.
        flown = date(1980, 1, 6) + timedelta(seconds=tile.gps_time.max() + 1e9)
        assert set(plots.date) == {flown.isoformat()}
        assert west <= tile.x.min() < tile.x.max() < west + 100
        assert south <= tile.y.min() < tile.y.max() < south + 100


def test_an_earlier_demo_is_replaced_whole_and_other_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_demo(tmp_path, **TINY)
    write_demo(tmp_path, **TINY | {"tile_m": 500})
    assert len(list(tmp_path.glob("tiles/*"))) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("after_a_demo", [False, True])
@pytest.mark.parametrize("name", ["project.toml", "plots.csv", "tiles/mine.laz"])
def test_a_users_file_is_never_overwritten(tmp_path, name, after_a_demo):
    if after_a_demo:
        write_demo(tmp_path, **TINY)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="never overwrites"):
        write_demo(tmp_path, **TINY)
    assert (tmp_path / name).read_text() == "mine"
