"""Trees line up with the rows of their sheet."""

from standwise.io.sheets.columns import TREES
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import SheetFile
from standwise.io.sheets.trees import read_trees
from standwise.notes import Findings


def test_further_columns_line_up_with_the_trees(tmp_path):
    path = tmp_path / "trees.csv"
    path.write_text("Title\nplot_id,dbh_cm,cull\na,,\na,30,3\n\nb,20,2\n")
    findings = Findings()
    sheet = read_sheet(SheetFile(path), TREES, findings)
    trees = read_trees(sheet, None, findings)
    trees["cull"] = sheet.column_numbers("cull", findings)
    assert trees[["dbh_cm", "cull"]].to_numpy().tolist() == [[30, 3], [20, 2]]
