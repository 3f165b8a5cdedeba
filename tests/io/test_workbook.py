import numpy as np
import openpyxl
import pandas as pd
from python_calamine import CalamineWorkbook

from standwise.io.workbook import write_workbook


def write_and_open(tmp_path, tables):
    write_workbook(tmp_path / "book.xlsx", tables)
    assert [path.name for path in tmp_path.iterdir()] == ["book.xlsx"]
    return openpyxl.load_workbook(tmp_path / "book.xlsx")


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "{=SUM(A1)}", "<script>", "007", "1.10", "mailto:a", "NA", "<r>a&b</r>"]
    table = pd.DataFrame({"=id": texts, "category": pd.Categorical(texts)})
    for column in write_and_open(tmp_path, {"stands": table})["stands"].columns:
        assert [cell.value for cell in column[1:]] == texts
        assert {cell.data_type for cell in column} == {"s"}


def test_numbers_keep_their_precision_and_are_shown_readably(tmp_path):
    table = pd.DataFrame(
        {
            "total": [1234567.891, np.nan, np.inf],
            "pic90": np.array([0.875, 0.5, 0.25], np.float32),
            "n": pd.array([96, None, 20], dtype="Int64"),
            "moved": [True, False, True],
        }
    )
    sheet = write_and_open(tmp_path, {"totals": table})["totals"]
    assert list(sheet.values)[1:] == [
        (1234567.891, 0.875, 96, True),
        (None, 0.5, None, False),
        (None, 0.25, 20, True),
    ]
    assert [cell.number_format for cell in sheet[2][:3]] == ["#,##0.0", "0.000", "0"]
    assert sheet.column_dimensions["A"].width > len("1,234,567.9")
    assert sheet.freeze_panes == "A2"


def test_mixed_columns_empty_tables_and_overlong_text(tmp_path):
    mixed = pd.Series([True, 1, 2.5, "1", None, np.nan, "x" * 40_000], dtype=object)
    tables = {"mixed": pd.DataFrame({"value": mixed}), "empty": pd.DataFrame({"a": []})}
    write_workbook(tmp_path / "book.xlsx", tables | {"bare": pd.DataFrame()})
    # In this mode, only the cells within a worksheet's stated extent are read.
    book = openpyxl.load_workbook(tmp_path / "book.xlsx", read_only=True)
    values = [value for (value,) in book["mixed"].values][1:]
    assert values == [True, 1, 2.5, "1", None, None, "x" * 32_767]
    assert list(map(type, values[:2])) == [bool, int]
    assert list(book["empty"].values) == [("a",)]
    book.close()


def test_a_second_reader_finds_the_same_cells(tmp_path):
    texts = ["bell\a", "_x0041_", " é\n森 ", None]
    table = pd.DataFrame({"text": texts, "value": [np.nan, -1e-9, 2.5e20, 1.0]})
    write_workbook(tmp_path / "book.xlsx", {"trees": table})
    book = CalamineWorkbook.from_path(tmp_path / "book.xlsx")
    rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert rows[1:] == [["bell\a", ""], ["_x0041_", -1e-9], [" é\n森 ", 2.5e20], ["", 1.0]]
