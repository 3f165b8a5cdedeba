"""Codes for missing values, the files of a folder or zip, and the note on unread columns."""

import io
import sqlite3
import struct
import zipfile
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from shapely import box
from sheets import (
    advised,
    basal_areas,
    basal_areas_read,
    cruise,
    error_of,
    inputs_of,
    project_of,
    save_frames,
    save_layer,
)

from standwise.workflow.init import init

PLOTS, TREES = cruise()
HEIGHTS = (1.3 + 30 * TREES["dbh_cm"] / (TREES["dbh_cm"] + 20)).round(1)
IS_SKIPPED = TREES.index % 3 == 0
TRUE_BASAL_AREAS = pytest.approx(basal_areas(TREES).tolist())


@pytest.mark.parametrize("code", ["-9", "-99.0", "-999", "-99.9"])
def test_a_height_of_minus_nine_is_not_measured(tmp_path, code):
    clean = inputs_of(tmp_path, PLOTS, TREES.assign(height_m=HEIGHTS.mask(IS_SKIPPED)))
    trees = TREES.assign(height_m=HEIGHTS.astype(str).mask(IS_SKIPPED, code))
    read = inputs_of(tmp_path, PLOTS, trees)
    pd.testing.assert_frame_equal(read.survey.trees, clean.survey.trees)
    assert f"{code} in 'height_m' is read as not measured" in " ".join(map(str, read.notes))


@pytest.mark.parametrize("code", ["-8", "-1.0", "999", "99.9", "n.m.", "?"])
def test_the_refusal_gives_the_line_that_makes_a_code_missing(tmp_path, code):
    clean = inputs_of(tmp_path, PLOTS, TREES.assign(height_m=HEIGHTS.mask(IS_SKIPPED)))
    trees = TREES.assign(height_m=HEIGHTS.astype(str).mask(IS_SKIPPED, code))
    settings = advised(error_of(tmp_path, PLOTS, trees), "missing")
    read = inputs_of(tmp_path, PLOTS, trees, trees=settings)
    pd.testing.assert_frame_equal(read.survey.trees, clean.survey.trees)


def test_a_slip_is_not_offered_as_a_code(tmp_path):
    trees = TREES.assign(height_m=HEIGHTS.mask(TREES.index == 3, -17.4))
    assert "missing =" not in error_of(tmp_path, PLOTS, trees)


@pytest.mark.parametrize("header", ["volume_m3_ha", "timber"])
@pytest.mark.parametrize("code", [-9, -9999, 9999])
def test_a_code_in_a_plot_column(tmp_path, header, code):
    plots = PLOTS.assign(**{header: [210.5, 180, code, 330, 95, 240, 0, 410]})
    model = {"attributes": [header]}
    settings = advised(error_of(tmp_path, plots, None, model=model), "missing")
    read = inputs_of(tmp_path, plots, None, model=model, plots=settings).survey.plots[header]
    assert read.index[read.isna()].tolist() == ["P03"]


def test_codes_spare_ids_statuses_and_counts_of_zero(tmp_path):
    plots, trees = (frame.replace({"P01": "99"}) for frame in (PLOTS, TREES))
    trees = trees.assign(status=0, count=np.where(IS_SKIPPED, 0, 1))
    read = basal_areas_read(tmp_path, plots, trees, trees={"missing": [0, 99], "live": [0]})
    assert read == pytest.approx(basal_areas(trees[~IS_SKIPPED]).tolist())


@pytest.fixture
def cards(tmp_path):
    """A folder with the trees of all plots but the last."""
    (folder := tmp_path / "cards").mkdir()
    TREES[:-24].to_csv(folder / "north.csv", index=False)
    return folder


def test_a_folder_includes_binary_workbooks(tmp_path, cards):
    (cards / "south.XLSB").touch()
    paths = project_of(tmp_path, PLOTS, cards).trees.paths
    assert [path.name for path in paths] == ["north.csv", "south.XLSB"]


def as_xlsb(frame):
    """Return the smallest binary workbook that holds a frame, with record types from [MS-XLSB]."""

    def record(kind, body=b""):
        kind_bytes = [kind] if kind < 128 else [kind % 128 + 128, kind // 128]
        return bytes([*kind_bytes, len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    rows = [list(frame.columns), *frame.to_numpy().tolist()]
    extent = struct.pack("<4I", 0, len(rows) - 1, 0, frame.shape[1] - 1)
    sheet = record(129) + record(148, extent) + record(145)
    for row_number, row in enumerate(rows):
        sheet += record(0, struct.pack("<I13x", row_number))
        for column_number, value in enumerate(row):
            place = struct.pack("<I4x", column_number)
            if isinstance(value, str):
                sheet += record(6, place + text(value))
            else:
                sheet += record(5, place + struct.pack("<d", value))
    sheet += record(146) + record(130)
    sheet_list = record(143) + record(156, bytes(8) + text("rId1") + text("South")) + record(144)
    relationship = (
        '<Relationships><Relationship Id="rId1" Type="{}" Target="{}"/></Relationships>'
    ).format
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": relationship(f"{kinds}/officeDocument", "xl/workbook.bin"),
        "xl/_rels/workbook.bin.rels": relationship(f"{kinds}/worksheet", "worksheets/sheet1.bin"),
        "xl/workbook.bin": record(131) + sheet_list + record(132),
        "xl/worksheets/sheet1.bin": sheet,
    }
    return save_zip(io.BytesIO(), parts).getvalue()


def save_zip(target, contents):
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return target


def as_xlsx(frame):
    return save_frames(io.BytesIO(), Sheet1=frame).getvalue()


def as_database(frame):
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("south", database, index=False)
        return database.serialize()


def as_zip(frame):
    return save_zip(io.BytesIO(), {"south.csv": frame.to_csv(index=False)}).getvalue()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("south.sqlite", as_database),
        ("south.zip", as_zip),
        ("south.XLSB", as_xlsb),
        ("south.xlsm", as_xlsx),
        ("south.tsv", lambda frame: frame.to_csv(sep="\t", index=False)),
        ("south.txt", lambda frame: frame.to_csv(sep=";", decimal=",", index=False)),
    ],
)
def test_every_kind_of_sheet_in_a_zip_is_read(tmp_path, name, save):
    contents = {
        "cards/north.csv": TREES[:-24].to_csv(index=False),
        f"cards/{name}": save(TREES[-24:]),
        f"cards/~${name}": "a lock file",
        "cards/Thumbs.db": "the thumbnails of Windows",
        "cards/north.numbers": "a copy in another format",
        "readme.txt": '"Cards of 2024, as the crew saved them.',
    }
    path = save_zip(tmp_path / "cards.zip", contents)
    assert basal_areas_read(tmp_path, PLOTS, path) == TRUE_BASAL_AREAS


def test_zipped_workbooks_with_worksheets_of_one_name_are_all_read(tmp_path):
    contents = {
        f"crew{crew}.xlsx": as_xlsx(trees) for crew, trees in TREES.groupby(TREES.index // 48)
    }
    path = save_zip(tmp_path / "cards.zip", contents)
    assert basal_areas_read(tmp_path, PLOTS, path) == TRUE_BASAL_AREAS


def test_a_damaged_workbook_in_a_zip_is_named_unless_it_comes_with_polygons(tmp_path):
    damaged = {"south.xlsb": "cut off"}
    path = save_zip(tmp_path / "cards.zip", damaged | {"north.csv": TREES.to_csv(index=False)})
    assert "cards.zip (south.xlsb) cannot be read as a workbook" in error_of(tmp_path, PLOTS, path)
    square = box(500_000, 5_500_000, 501_000, 5_501_000)
    layer = save_layer(tmp_path / "stands.gpkg", [square], stand_id=["a"])
    path = save_zip(tmp_path / "stands.zip", damaged | {layer.name: layer.read_bytes()})
    stands = inputs_of(tmp_path, PLOTS, TREES, stands={"file": path}).boundaries.stands
    assert stands["stand_id"].tolist() == ["a"]


def test_an_unreadable_table_in_a_zip_is_asked_about(tmp_path):
    contents = {"north.csv": TREES.to_csv(index=False), "south.parquet": "more trees"}
    path = save_zip(tmp_path / "cards.zip", contents)
    assert "holds south.parquet, which cannot be read" in error_of(tmp_path, PLOTS, path)
    assert basal_areas_read(tmp_path, PLOTS, path, trees={"sheet": "north"}) == TRUE_BASAL_AREAS


def test_trees_in_a_sub_folder_are_asked_about(tmp_path, cards):
    (cards / "late").mkdir()
    (cards / "late/crews.csv").write_text("crew,leader\nA,first\n")
    assert len(basal_areas_read(tmp_path, PLOTS, cards)) == 7
    (cards / "late/crews.csv").unlink()
    TREES[-24:].to_csv(cards / "late/south.csv", index=False)
    assert "late/south.csv may hold trees too" in error_of(tmp_path, PLOTS, cards)
    assert basal_areas_read(tmp_path, PLOTS, cards / "**/*") == TRUE_BASAL_AREAS
    assert len(basal_areas_read(tmp_path, PLOTS, cards / "*")) == 7


def test_other_tables_in_a_folder_are_asked_about(tmp_path, cards):
    points = gpd.points_from_xy(range(24), range(24), crs=25832)
    gpd.GeoDataFrame({"id": range(24)}, geometry=points).to_file(cards / "signs.shp")
    for harmless in ("north.numbers", "photo.jpg"):
        (cards / harmless).touch()
    assert len(basal_areas_read(tmp_path, PLOTS, cards)) == 7
    gpd.GeoDataFrame(TREES[-24:], geometry=points).to_file(cards / "south.gpkg")
    (cards / "west.fods").touch()
    assert "west.fods, south.gpkg may hold trees too" in error_of(tmp_path, PLOTS, cards)
    assert len(basal_areas_read(tmp_path, PLOTS, cards / "*.csv")) == 7
    assert len(basal_areas_read(tmp_path, PLOTS, cards / "*.gpkg")) == 1


@pytest.mark.parametrize("is_by_plot", [True, False])
def test_init_takes_the_trees_from_every_kind_of_sheet(tmp_path, is_by_plot):
    PLOTS.to_csv(tmp_path / "plots.csv", index=False)
    parts = TREES.groupby("plot_id" if is_by_plot else TREES.index // 96)
    for number, (name, trees) in enumerate(parts):
        trees = trees.drop(columns="plot_id") if is_by_plot else trees
        if number % 2:
            save_frames(tmp_path / f"trees_{name}.xlsx", Sheet1=trees)
        else:
            trees.to_csv(tmp_path / f"trees_{name}.csv", index=False)
    files = advised(init(tmp_path).path.read_text().split("[trees]")[1], "file")["file"]
    settings = {"file": [tmp_path / name for name in files]}
    assert basal_areas_read(tmp_path, PLOTS, None, trees=settings) == TRUE_BASAL_AREAS


def test_only_columns_that_nothing_used_are_listed_as_not_read(tmp_path):
    trees = TREES.rename(columns={"dbh_cm": "dbh1_cm"}).assign(
        dbh2_cm=TREES["dbh_cm"] + np.where(IS_SKIPPED, 0.4, -0.2),
        crew="A",
        sapwood=TREES["dbh_cm"] / 7,
        remarks="none seen",
    )
    (tmp_path / "factors.csv").write_text("species,a\noak,1.5\npine,2\n")
    formula = {"per_tree": "a * sapwood", "coefficients": tmp_path / "factors.csv"}
    settings = {"trees": {"where": {"crew": "A"}}, "attributes": {"sap": formula}}
    notes = map(str, inputs_of(tmp_path, PLOTS, trees, **settings).notes)
    assert "trees.csv: columns not read: remarks. All trees are live." in notes
