import numpy as np
import pandas as pd
import pytest
import rasterio
from clouds import CORE, CRS, SOUTH, WEST, forest, write, write_tiles

from standwise.cli import main
from standwise.project.lidar import LidarSettings


def standwise(*arguments):
    main(["metrics", *map(str, arguments)])


@pytest.fixture
def tiles(tmp_path):
    return write_tiles(tmp_path / "tiles", forest(), [50], crs=None)


def test_cells_with_every_option(tiles, tmp_path, capsys):
    out = tmp_path / "out"
    options = "--cell 10 --set all --cutoff 29 --cover-cutoff 15 --strata 2,8 --dark-intensity 250"
    surfaces = "--terrain --canopy-height --pixel 2"
    standwise(tiles / "*.laz", "--out", out, "--crs", CRS, *options.split(), *surfaces.split())
    with rasterio.open(out / "metrics.tif") as raster:
        assert (raster.shape, raster.crs.to_string()) == ((8, 12), CRS)
        bands = dict(zip(raster.descriptions, raster.read(), strict=True))
    assert np.nanmin(bands["p10"]) > 29
    assert bands["cover"].mean() == pytest.approx(43, abs=2)
    assert np.nanmean(bands["no_foliage"]) > 0
    assert sum(name.startswith("share_") for name in bands) == 3
    with rasterio.open(out / "canopy_height.tif") as raster:
        assert raster.res == (2, 2)
    printed = capsys.readouterr()
    assert not printed.out
    assert "No readable CRS" in printed.err
    standwise(tiles, "--out", out, "--crs", CRS)
    assert [path.name for path in out.glob("*.tif")] == ["metrics.tif"]


def test_plots_keep_their_ids_and_all_have_a_row(tiles, tmp_path):
    sheet = tmp_path / "plots.csv"
    sheet.write_text(
        f"plot_id,x,y,radius_m\n007,{WEST + 50},{SOUTH + 40},9\n7,{WEST - 90},{SOUTH},9\n"
    )
    standwise(tiles, "--out", tmp_path, "--crs", CRS, "--plots", sheet)
    table = pd.read_csv(tmp_path / "plot_metrics.csv", dtype=str)
    assert list(table) == ["plot_id", "status", *CORE]
    assert table.iloc[:, :2].values.tolist() == [["007", "ok"], ["7", "off the lidar"]]
    assert table["returns"][0].isdigit()
    content = sheet.read_text()
    sheet = sheet.replace(tmp_path / "plot_metrics.csv")
    with pytest.raises(SystemExit):
        standwise(tiles, "--out", tmp_path, "--crs", CRS, "--plots", sheet)
    assert sheet.read_text() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("missing.laz", "missing.laz does not exist"),
        ("cut.laz", "cut.laz is cut short"),
        ("--cell 0", "cell size is 0"),
        ("--cell nan", "cell size is nan"),
        ("--strata tall", "--strata is 'tall'"),
        ("--terrain --heights above-ground", "needs elevations"),
    ],
)
def test_a_failure_is_one_paragraph_and_keeps_earlier_results(
    tiles, tmp_path, capsys, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    cut = write(tmp_path / "cut.laz", forest(width=20, depth=20))
    cut.write_bytes(cut.read_bytes()[:3000])
    standwise(tiles, "--out", "out", "--crs", CRS)
    before = (tmp_path / "out/metrics.tif").read_bytes()
    with pytest.raises(SystemExit) as stop:
        standwise(tiles, *options.split(), "--out", "out", "--crs", CRS)
    assert stop.value.code == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert (tmp_path / "out/metrics.tif").read_bytes() == before


def test_project_settings_become_options():
    given = {"files": ["a.laz"], "cutoff": 2, "strata": [1, 3], "families": ["NO", "log-normal"]}
    options = LidarSettings(**given).options()
    assert (options.cover_cutoff_m, options.strata_m, options.families[0]) == (2, (1, 3), "normal")
    with pytest.raises(ValueError, match="each must be above the last"):
        LidarSettings(**given | {"strata": [3, 1]})


@pytest.mark.parametrize(
    "command", ["metrics", "layers", "plan --plots 3", "delineate --mean-ha 0.3"]
)
def test_every_command_takes_classes_and_ground(tmp_path, command, capsys):
    path = write(tmp_path / "a.laz", forest().replace({"classification": {2: 20}}), 6)
    arguments = [
        *command.split(),
        str(path),
        "--out",
        str(tmp_path / "out"),
        "--ground",
        "delivered",
    ]
    for classes, words in (([], "no ground returns"), (["--classes", "ground=soil"], "0 to 255")):
        with pytest.raises(SystemExit):
            main([*arguments, *classes])
        assert words in capsys.readouterr().err
    main([*arguments, "--classes", "ground=9, 20", "--classes", "ignore="])
    assert any(not path.name.startswith(".") for path in (tmp_path / "out").iterdir())
