"""The plots and trees of FIA's tables."""

from standwise.io.sheets.ids import with_id_of
from standwise.io.sheets.left_out import without_rows
from standwise.io.sheets.names import find_name
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings


def sampled_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the visits on which trees were tallied."""
    if "plot_id" not in sheet.declared and sheet.text("plot_id").duplicated().any():
        place = (find_name(name, sheet.cells) for name in ("STATECD", "UNITCD", "COUNTYCD", "PLOT"))
        sheet = with_id_of(sheet, list(filter(None, place)))
    is_skipped = sheet.own("PLOT_STATUS_CD").str.startswith("3")
    return without_rows(sheet, is_skipped, "not sampled", findings)


def published_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the plots under the id of their visit, CN, which is what the trees name."""
    if {"latitude", "longitude"} <= sheet.columns.keys() and "x" not in sheet.columns:
        findings.advise(
            f"{sheet.name}: the coordinates that FIA publishes are moved by up to a mile. Only "
            "the true ones can be used with lidar."
        )
    if "plot_id" in sheet.declared or not sheet.id_parts or not sheet.text("plot_id").is_unique:
        return sheet
    return with_id_of(sheet, [sheet.header("CN", "plot_id")])


def sampled_trees(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the standing trees of the sample."""
    is_gone = sheet.own("STATUSCD").str.fullmatch(r"[03](\.0)?")
    is_unweighted = sheet.own("TPA_UNADJ").str.lower().isin(MISSING)
    is_gone |= is_unweighted & (not is_unweighted.all())
    return without_rows(sheet, is_gone, "removed, fallen or not in the sample", findings)
