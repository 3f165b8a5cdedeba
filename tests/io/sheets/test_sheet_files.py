"""A sheet gives the same survey however it was saved, or a message that names the cause."""

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sheets import PLOTS, TREES, as_french_excel, error_of, inputs_of, rows_of, save_workbook

from standwise.field.attributes import plot_attributes
from standwise.io.sheets import tables
from standwise.io.sheets.numerals import read_number


def rewritten(separator=",", cell="{}", end="\n"):
    """Return a function that saves CSV text with another separator, cell format or line end."""

    def write(text):
        rows = ([cell.format(value) for value in row] for row in rows_of(text))
        return "".join(separator.join(row) + end for row in rows)

    return write


def with_header(change):
    """Return a function that applies a change to the first line of CSV text."""
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


WAYS_TO_SAVE = {
    "semicolons": rewritten(";"),
    "tabs": rewritten("\t"),
    "bars": rewritten("|"),
    "quoted": rewritten(cell='"{}"'),
    "single quotes": rewritten(cell="'{}'"),
    "units in cells": lambda text: text.replace("30.5", "30.5 cm").replace(",400", ",400 m²"),
    "spaces": rewritten(cell=" {}\u00a0"),
    "old mac": rewritten(end="\r"),
    "trailing separator": rewritten(end=",\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "windows": lambda text: text.encode("cp1252"),
    "unicode text": lambda text: rewritten("\t", end="\r\n")(text).encode("utf-16"),
    "decomposed accent": lambda text: text.replace("ê", "e\u0302"),
    "padding": lambda text: text.replace("\n", "\0\n"),
    "french": as_french_excel,
    "preamble": lambda text: "sep=,\nPlot\nExported, by; the crew\n\n" + text,
    "fenced": lambda text: f"```\n{text}```\n",
    "totals": lambda text: text + ",,,,\nTotal,,1900,,\n",
    "appended": with_header(lambda header: f"{header}\n{header}"),
    "header in words": with_header(
        lambda header: (
            header.replace("plot_id", "Plot ID ")
            .replace("dbh_cm", "DBH (cm)")
            .replace("area_m2", "Area (m²)")
        )
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return inputs_of(tmp_path_factory.mktemp("clean")).survey


def assert_same(survey, clean):
    columns = ["x", "y", "area_m2", "owner"]
    pd.testing.assert_frame_equal(survey.plots[columns], clean.plots[columns], check_exact=True)
    pd.testing.assert_frame_equal(survey.trees, clean.trees, check_exact=True)


def test_the_clean_sheets_read_as_written(clean):
    assert clean.plots.index.tolist() == ["007", "1.10", "7"]
    assert clean.plots["x"].tolist() == [500100.125, 500500.75, 500300.5]
    assert clean.plots["owner"].tolist() == ["Forêt", "state", "state"]
    assert clean.trees["species"].tolist() == ["PIAB", "NA", "PIAB", "PIAB"]
    assert clean.trees["dbh_cm"].tolist() == [30.5, 40, 20, 12.125]
    assert clean.trees["live"].tolist() == [True, True, False, True]
    assert clean.trees["trees_per_ha"].tolist() == [25, 25, 25, 20]


@pytest.mark.parametrize("save", WAYS_TO_SAVE.values(), ids=WAYS_TO_SAVE)
def test_text_files_however_saved(tmp_path, clean, save):
    assert_same(inputs_of(tmp_path, save(PLOTS), save(TREES)).survey, clean)


def test_a_separator_and_an_encoding_can_be_named(tmp_path):
    sheet = "plot_id species dbh_cm\n7 modřín  30,5\n".encode("cp1250")
    trees = inputs_of(
        tmp_path, PLOTS, sheet, trees={"separator": " ", "encoding": "cp1250"}
    ).survey.trees
    assert trees.loc[0, ["species", "dbh_cm"]].tolist() == ["modřín", 30.5]


def test_one_workbook_can_hold_both_sheets(tmp_path, clean):
    path = save_workbook(tmp_path / "crew.XLSX", Arbres=TREES, Placettes=PLOTS)
    assert_same(inputs_of(tmp_path, path, path).survey, clean)


def test_a_choice_of_worksheets_is_left_to_the_user(tmp_path, clean):
    path = save_workbook(tmp_path / "crew.xlsx", old=TREES.replace("30.5", "25"), new=TREES)
    assert 'old, new. Name one in the project file, as in sheet = "old"' in error_of(
        tmp_path, PLOTS, path
    )
    assert "no worksheet 'newer'" in error_of(tmp_path, PLOTS, path, trees={"sheet": "newer"})
    assert_same(inputs_of(tmp_path, PLOTS, path, trees={"sheet": "NEW"}).survey, clean)


def test_merged_cells_and_formula_errors(tmp_path, clean):
    path = save_workbook(tmp_path / "crew.xlsx", trees=TREES)
    book = openpyxl.load_workbook(path)
    book["trees"].merge_cells("A4:A6")
    book.save(path)
    assert_same(inputs_of(tmp_path, PLOTS, path).survey, clean)
    book["trees"]["D5"] = "#DIV/0!"
    book.save(path)
    assert "row 5 ('#DIV/0!'): height_m is not a number" in error_of(tmp_path, PLOTS, path)


def test_units_in_cells_must_agree(tmp_path):
    trees = "plot_id,dbh\n7,10 in\n7,20in\n"
    assert inputs_of(tmp_path, PLOTS, trees).survey.trees["dbh_cm"].tolist() == [25.4, 50.8]
    assert "does not state its unit" in error_of(tmp_path, PLOTS, trees + "7,30\n")
    assert "is not a number" in error_of(tmp_path, PLOTS, trees.replace("dbh", "dbh_cm"))


def test_a_row_of_units_belongs_to_the_header(tmp_path):
    trees = "plot_id,dbh,height_m\n,(mm),m\n7,305,20\n"
    assert inputs_of(tmp_path, PLOTS, trees).survey.trees["dbh_cm"].tolist() == [30.5]
    assert "row 2 ('(mm)')" in error_of(tmp_path, PLOTS, trees.replace("dbh", "dbh_cm"))


@given(st.integers(-(10**10), 10**10), st.sampled_from([".,", ",.", ", ", ".'", ",\u202f"]))
def test_numbers_in_any_notation(thousandths, marks):
    value = thousandths / 1000
    assert read_number(f"{value:,.3f}".translate(str.maketrans(".,", marks)), marks[0]) == value


@pytest.mark.parametrize("text", ["898 205,687", "1,23,456", "1_000", "inf", "1e999", "10²", "."])
def test_malformed_numbers_are_not_read(text):
    assert pd.isna(read_number(text, "."))


@pytest.mark.parametrize(
    ("sheet", "settings", "expected"),
    [
        ("plot_id,n,age\na,1.250,3\n", {}, 1.25),
        ("plot_id;n;age\na;1,250;3\n", {}, 1.25),
        ('plot_id,n,age\na,"1,250",3.5\n', {}, 1250),
        ("plot_id;n;age\n1.10;1.250;3,5\n", {}, 1250),
        ("plot_id;n;age\na;1.250;3\n", {}, None),
        ('plot_id,n,age\na,"1,250",3\n', {}, None),
        ("plot_id;n;age\na;1.250;3\nb;0,5;3\n", {}, None),
        ("plot_id;n;age\na;1.250;3\n", {"decimal": ","}, 1250),
    ],
)
def test_thousands_or_decimals_are_never_guessed(tmp_path, sheet, settings, expected):
    sections = {"plots": settings, "model": {"attributes": ["n"]}}
    if expected is None:
        assert "could have decimals or thousands" in error_of(tmp_path, sheet, None, **sections)
    else:
        assert inputs_of(tmp_path, sheet, None, **sections).survey.plots["n"].iloc[0] == expected


def test_stored_numbers_and_typed_ones_in_one_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["plot_id", "n", "age"], ["a", 1.125, "1.250"], ["b", "2,125", "1.300,5"]):
        book.active.append(row)
    book.save(path := tmp_path / "plots.xlsx")
    model = {"attributes": ["n", "age"]}
    assert "row 2 ('1.250'): age could have decimals" in error_of(tmp_path, path, None, model=model)
    plots = inputs_of(tmp_path, path, None, model=model, plots={"decimal": ","}).survey.plots
    assert plots[["n", "age"]].to_numpy().tolist() == [[1.125, 1250], [2.125, 1300.5]]


@pytest.mark.parametrize(
    ("trees", "cause"),
    [
        ("", "is empty"),
        ("plot_id,dbh_cm\n", "has column names but no rows"),
        ("plot_id,size\n7,30\n", "has no column dbh_cm"),
        ("plot_id,dbh_cm,DBH_cm\n7,30,31\n", "more than one column 'dbh_cm'"),
        ('plot_id,dbh_cm\n7,30\n7,"31\n7,32\n', "row 3: a quotation mark is not closed"),
        (TREES.replace("30.5", "30,5"), "row 2: more cells than the header's 5"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not text"),
    ],
)
def test_damaged_sheets(tmp_path, trees, cause):
    message = error_of(tmp_path, PLOTS, trees)
    assert cause in message and "trees.csv" in message


@pytest.mark.parametrize("name", ["cut.xlsx", "cut.gpkg", "cut.shp"])
def test_damaged_and_absent_files(tmp_path, name):
    assert f"{name} does not exist" in error_of(tmp_path, tmp_path / name)
    (tmp_path / name).write_bytes(b"PK\x03\x04 and no more")
    assert f"{name} cannot be read" in error_of(tmp_path, tmp_path / name)


def test_files_beyond_the_size_limits_are_refused(tmp_path):
    assert "more than 100,000 rows" in error_of(tmp_path, "plot_id\n" + "a\n" * 200_001)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(tables.MAX_SHEET_MB * 10**6 + 1)
    assert "the limit is 100 MB" in error_of(tmp_path, tmp_path / "huge.csv")
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "plot_id", "stray"
    book.save(tmp_path / "stray.xlsx")
    assert "stray cells" in error_of(tmp_path, tmp_path / "stray.xlsx")


def test_quatre_montagnes_from_french_excel_and_as_a_workbook(tmp_path, shared):
    folder = shared / "data" / "quatre_montagnes"
    plots, trees = ((folder / name).read_text() for name in ("plots.csv", "trees.csv"))
    clean = inputs_of(tmp_path, plots, trees).survey
    plot_headers = {
        "plot_id": "Placette",
        "radius_m": "Rayon (m)",
        "x": "X Lambert",
        "y": "Y Lambert",
    }
    tree_headers = {"plot_id": "Placette", "dbh_cm": "Diamètre", "height_m": "Hauteur"}
    tree_headers |= {"species": "Essence", "status": "État"}
    french = inputs_of(
        tmp_path,
        as_french_excel(plots, plot_headers),
        as_french_excel(trees.replace("live", "Vivant").replace("dead", "mort"), tree_headers),
        plots={"columns": plot_headers},
        trees={"columns": tree_headers},
    )
    workbook = save_workbook(tmp_path / "crew.xlsx", plots=plots, trees=trees)
    for survey in french.survey, inputs_of(tmp_path, workbook, workbook).survey:
        columns = ["x", "y", "area_m2", "cluster_id"]
        assert survey.plots[columns].equals(clean.plots[columns])
        assert survey.trees.equals(clean.trees)

    published = pd.read_csv(folder / "published.csv", index_col="plot_id")["G_m2_ha"]
    computed = plot_attributes(clean.trees, published.index)
    gaps = (computed["basal_area"] / published - 1).abs()
    assert (gaps < 1e-4).sum() == 92  # The other four do not follow from the published trees.
    assert computed["lorey_height"].notna().all()
