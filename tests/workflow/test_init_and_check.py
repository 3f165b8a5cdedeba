import json
import shutil
import struct
import tomllib
from datetime import date

import laspy
import numpy as np
import pyproj
import pytest
from shapely import box
from sheets import as_french_excel, save_layer, save_workbook

from standwise.cli import main
from standwise.errors import InputError
from standwise.grid import Grid
from standwise.io.raster import write_raster
from standwise.workflow.check import check
from standwise.workflow.check_text import describe_audit
from standwise.workflow.init import init

WEST, SOUTH = 500_000, 5_500_000
PLOTS = "plot_id,x,y,radius_m,cluster_id,age\n" + "".join(
    f"p{number},{WEST + x},{SOUTH + 50},10,c{number % 2},40\n"
    for number, x in enumerate([20, 50, 100, 150, 195, 900])
)
TREES = "plot_id,dbh_cm\n" + "".join(f"p{number},30\n" for number in range(6))


def save_tile(path, west, ground=300.0, crs="EPSG:25832", day=None):
    path.parent.mkdir(exist_ok=True)
    tile = laspy.create(point_format=6, file_version="1.4")
    if crs:
        tile.header.add_crs(pyproj.CRS(crs))
    x, y = np.meshgrid(np.linspace(0, 99.9, 11), np.linspace(0, 99.9, 11))
    tile.x, tile.y, tile.z = WEST + west + x.ravel(), SOUTH + y.ravel(), np.full(x.size, ground)
    tile.classification = np.full(x.size, 2)
    if day:
        # Standard GPS time counts the seconds from 6 January 1980, less a thousand million.
        noon = (day - date(1980, 1, 6)).total_seconds() + 12 * 3600
        tile.gps_time = np.full(x.size, noon - 1e9)
    tile.write(path)


@pytest.fixture
def folder(tmp_path):
    for west in (0, 100):
        save_tile(tmp_path / "tiles [2024]" / f"{west}.las", west)
    (tmp_path / "plots.csv").write_text(PLOTS)
    (tmp_path / "trees.csv").write_text(TREES)
    shapes = [box(WEST + west, SOUTH, WEST + west + 150, SOUTH + 100) for west in (0, 150, 300)]
    columns = {"OBJECTID": [1, 2, 3], "farm": "A", "hectares": [1.5, 1.4, 1.6]}
    save_layer(tmp_path / "estate.gpkg", shapes, **columns, unit=["1a", "1b", "2a"])
    return tmp_path


def settings_of(draft):
    return tomllib.loads(draft.path.read_text(encoding="utf-8"))


def test_init_writes_a_project_that_passes_its_check(folder):
    save_tile(folder / "normalised" / "0.las", 0, ground=0.0)
    (folder / "notes.txt").write_text("Flown in June")
    (folder / "copy of plots.csv").write_text(PLOTS)
    draft = init(folder)
    settings = settings_of(draft)
    assert settings["lidar"] == {"files": ["tiles [2024]"], "heights": "elevation"}
    assert settings["plots"] == {"file": "plots.csv", "group": "cluster_id"}
    assert settings["stands"] == {"file": "estate.gpkg", "id": "unit"}
    assert not draft.questions

    audit = check(draft.path)
    assert audit.ok
    assert audit.facts["lidar"]["returns"] == 242
    plots, stands = audit.facts["plots"], audit.facts["stands"]
    assert (plots["on_lidar"], plots["partly_on_lidar"], plots["off_lidar"]) == (4, ["p4"], ["p5"])
    assert (stands["partly_on_lidar"], stands["off_lidar"]) == (["1b"], ["2a"])
    assert stands["on_lidar_ha"] == pytest.approx(2.0, abs=0.01)
    assert audit.facts["trees"]["plot_means"]["basal_area"] == pytest.approx(2.25, abs=0.06)


@pytest.mark.parametrize(
    ("old_wests", "old_year", "in_lidar", "is_offered"),
    [
        ((0, 100), 2018, False, True),
        ((0, 100, 200), 2018, True, True),  # It alone covers some land.
        ((200, 300), 2018, True, False),  # It lies beside the new flight.
        ((0, 100), 2024, True, False),  # It is of the same season.
    ],
)
def test_init_tells_two_flights_apart(folder, old_wests, old_year, in_lidar, is_offered):
    for west in (0, 100):
        save_tile(folder / "tiles [2024]" / f"{west}.las", west, day=date(2024, 7, 20))
    for west in old_wests:
        save_tile(folder / "old" / f"{west}.las", west, day=date(old_year, 6, 20))
    draft = init(folder)
    assert settings_of(draft)["lidar"]["files"] == ["old"] * in_lidar + ["tiles [2024]"]
    assert "earlier" not in settings_of(draft)
    assert ("# [earlier]" in draft.lines) == is_offered
    if is_offered and not in_lidar:
        lines, first = draft.lines, draft.lines.index("# [earlier]")
        lines[first : first + 3] = [line.removeprefix("# ") for line in lines[first : first + 3]]
        draft.path.write_text("\n".join(lines), encoding="utf-8")
        audit = check(draft.path)
        assert audit.ok and audit.facts["earlier"]["dates"]["first"] == "2018-06-20"


def test_init_never_overwrites(folder):
    (folder / "project.toml").write_text("mine")
    with pytest.raises(InputError, match="is left as it is"):
        init(folder)
    assert (folder / "project.toml").read_text() == "mine"


def test_init_finds_worksheets_heights_and_a_crs(folder):
    for name in ("plots.csv", "trees.csv"):
        (folder / name).unlink()
    save_workbook(folder / "crew.xlsx", Stems=TREES, Sites=PLOTS)
    for west in (0, 100):
        save_tile(folder / "tiles [2024]" / f"{west}.las", west, ground=0.0, crs=None)
    draft = init(folder)
    settings = settings_of(draft)
    assert (settings["crs"], settings["lidar"]["heights"]) == ("EPSG:25832", "above-ground")
    assert (settings["plots"]["sheet"], settings["trees"]["sheet"]) == ("Sites", "Stems")
    assert check(draft.path).ok


def test_init_asks_what_it_cannot_know(tmp_path):
    save_tile(tmp_path / "0.las", 0, crs=None)
    (tmp_path / "placettes.csv").write_bytes(as_french_excel(PLOTS, {"plot_id": "Numéro"}))
    (tmp_path / "trees.csv").write_text(TREES.replace("dbh_cm", "DBH"))
    draft = init(tmp_path)
    text = draft.path.read_text(encoding="utf-8")
    assert len(draft.questions) == text.count("FILL IN") == 3
    assert '# columns = { dbh_cm = "DBH" }' in text and "Numéro" in text
    assert len(check(draft.path).errors) == 3


def test_init_joins_trees_that_are_spread_out(folder):
    (folder / "trees.csv").unlink()
    cards = {f"p{number}": "dbh_cm,species\n30,oak\n" for number in range(6)}
    save_workbook(folder / "crew.xlsx", **cards)
    draft = init(folder)
    assert settings_of(draft)["trees"] == {"file": "crew.xlsx"} and not draft.questions
    assert check(draft.path).facts["trees"]["plot_means"]["stems"] == pytest.approx(31.8, abs=0.1)
    for path in draft.path, folder / "crew.xlsx":
        path.unlink()
    for name, text in cards.items():
        (folder / f"{name}.csv").write_text(text)
    draft = init(folder)
    assert len(settings_of(draft)["trees"]["file"]) == 6 and not draft.questions
    assert check(draft.path).ok


def test_init_asks_for_the_unit_of_a_tally(folder):
    (folder / "trees.csv").write_text("plot_id,species,10,20,30\np1,oak,1,2,3\n")
    draft = init(folder)
    assert len(draft.questions) == 1
    draft.path.write_text(draft.path.read_text().replace("# class_unit", "class_unit"))
    assert check(draft.path).ok


def test_init_with_rasters_and_plots_in_two_tables(tmp_path):
    grid = Grid("EPSG:25832", 20, WEST // 20, SOUTH // 20 + 5, 5, 5)
    bands = np.linspace(10, 20, 25, dtype=np.float32).reshape(5, 5) * np.ones((2, 1, 1), "f4")
    write_raster(tmp_path / "metrics.tif", grid, ["", ""], [(grid, bands)])
    rows = range(10, 20)
    field = "".join(f"{n},{n},{n},{n * n * 4},{450 + n}\n" for n in rows)
    (tmp_path / "plots.csv").write_text("plotID,G_ha,HL,dens,density\n" + field)
    (tmp_path / "als.csv").write_text("plotID,avg,p95\n" + "".join(f"{n},{n},{n}\n" for n in rows))
    shapes = [box(WEST + west, SOUTH, WEST + west + 50, SOUTH + 100) for west in (0, 50)]
    save_layer(tmp_path / "stands.gpkg", shapes, stand_id=["a", "b"], land_use=["Forest", "Bog"])
    draft = init(tmp_path)
    settings = settings_of(draft)
    assert settings["plots"]["file"] == ["plots.csv", "als.csv"]
    assert settings["stands"]["mask_where"] == {"land_use": "Forest"}
    kinds = {name: section["kind"] for name, section in settings["attributes"].items()}
    assert kinds == {"G_ha": "amount", "HL": "size", "dens": "amount"}
    assert len(draft.questions) == 1 and "avg, p95" in draft.questions[0]
    text = draft.path.read_text(encoding="utf-8")
    filled = text.replace('# bands = ["...", "..."]', 'bands = ["avg", "p95"]')
    draft.path.write_text(filled, encoding="utf-8")
    assert check(draft.path).errors == []


def test_init_in_an_empty_folder_writes_a_template(tmp_path):
    assert "'plots.file' is missing" in check(init(tmp_path).path).errors[0]


def test_check_reports_every_input_at_once_as_json(folder, capsys):
    path = init(folder).path
    path.write_text(path.read_text() + 'predictors = ["p90", "p900", "age"]\nstrata = "age"\n')
    tile = folder / "tiles [2024]" / "100.las"
    tile.write_bytes(tile.read_bytes()[:-100])
    (folder / "trees.csv").write_text(TREES + "p9,30\n")
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(path), "--json"])
    audit = json.loads(capsys.readouterr().out)
    assert not audit["ok"]
    causes = [
        "100.las",
        "row 8 ('p9')",
        "Did you mean 'p90'?",
        "Cells take 'age' from their stands",
    ]
    assert all(cause in error for cause, error in zip(causes, audit["errors"], strict=True))


def test_check_for_people(folder, capsys):
    main(["init", str(folder)])
    main(["check", str(folder / "project.toml")])
    printed = capsys.readouterr().out
    for phrase in (
        "(EPSG:25832)",
        "X and Y are in metres",
        "Off the lidar, 1 plot: p5",
        "Ready to",
    ):
        assert phrase in printed


def test_rasters_are_checked_against_the_plots_columns(folder):
    grid = Grid("EPSG:25832", 20, WEST // 20, SOUTH // 20 + 5, 5, 5)
    path = folder / "project.toml"
    sheets = '[plots]\nfile = "plots.csv"\n[trees]\nfile = "trees.csv"\n'
    path.write_text(sheets + '[lidar]\nrasters = ["metrics.tif"]')
    blocks = [(grid, np.ones((1, *grid.shape), np.float32))]
    write_raster(folder / "metrics.tif", grid, ["zq90"], blocks)
    assert "(off the rasters): p3, p4, p5" in check(path).errors[0]
    (folder / "plots.csv").write_text(PLOTS.replace("age", "ZQ90"))
    assert "The band 'zq90' reaches 1," in check(path).errors[0]
    write_raster(folder / "metrics.tif", grid, ["zq90"], [(grid, 40 * blocks[0][1])])
    audit = check(path)
    assert audit.ok and "Rasters of 20 m cells over 1.0 ha" in describe_audit(audit)


def test_elevations_declared_as_heights_are_caught(folder):
    path = init(folder).path
    path.write_text(path.read_text().replace('heights = "elevation"', 'heights = "above-ground"'))
    assert "Z is not a height" in check(path).errors[0]


def test_wrong_header_bounds_do_not_refuse_the_plots(folder):
    path = init(folder).path
    for tile in (folder / "tiles [2024]").iterdir():
        content = bytearray(tile.read_bytes())
        struct.pack_into("<4d", content, 179, 10, 0, 10, 0)
        tile.write_bytes(content)
    assert check(path).ok


@pytest.mark.parametrize(
    ("names", "lidar", "plots_on_lidar"),
    [(["quatre_montagnes", "chablais"], "elevation", 96), (["farm_a"], "above-ground", 20)],
)
def test_real_folders_need_no_editing(tmp_path, shared, names, lidar, plots_on_lidar):
    for name in names:
        shutil.copytree(shared / "data" / name, tmp_path / name)
    draft = init(tmp_path)
    audit = check(draft.path)
    assert audit.ok and not draft.questions
    assert audit.facts["lidar"]["heights"] == lidar
    assert audit.facts["plots"]["count"] == plots_on_lidar and not audit.facts["plots"]["off_lidar"]
