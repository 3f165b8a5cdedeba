"""The quick way of reading plain text gives the cells that Python's own reader does."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.tables import read_tables

CELLS = st.sampled_from(["", " ", "NA", "007", "1.10", " a b ", "#x", "é", "\\", "nan", "True"])


@given(
    rows=st.lists(st.lists(CELLS, min_size=2, max_size=3), min_size=1, max_size=5),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    separator=st.sampled_from(",;\t|"),
)
def test_even_and_ragged_rows_keep_their_cells(tmp_path_factory, rows, ending, separator):
    text = ending.join(separator.join(row) for row in [["a", "b"], *rows])
    path = tmp_path_factory.getbasetemp() / "plain.csv"
    path.write_bytes(text.encode())
    (table,) = read_tables(SheetFile(path, separator=separator), max_rows=100)
    expected = csv.reader(io.StringIO(text, newline=None), delimiter=separator)
    for row, expected_row in zip(table.rows, expected, strict=True):
        assert list(map(str.strip, row)) == list(map(str.strip, expected_row))
