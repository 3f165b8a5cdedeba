"""The rows and plot designs of FIA, FVS and NEON tables, as their publishers mean them."""

import pandas as pd

from standwise.io.sheets.conventions import FIA_PLOTS, FIA_TREES, FVS_TREES, NEON_PLOTS, NEON_TREES
from standwise.io.sheets.fvs_design import with_fvs_design
from standwise.io.sheets.ids import of_plots, with_id_of
from standwise.io.sheets.names import find_name, key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.selection import selecting_columns
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted
from standwise.units import BREAST_HEIGHT_M, FOOT_M

FVS_SEEDLING_CM = 0.26
"""FVS gives a diameter of 0.1 inch to trees that do not reach breast height."""
FVS_BREAST_HEIGHT_M = 4.5 * FOOT_M


def sampled_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Without the visits on which no whole tally was made, which would count as empty ground."""
    if sheet.convention is FIA_PLOTS:
        if "plot_id" not in sheet.declared and sheet.text("plot_id").duplicated().any():
            place = (
                find_name(name, sheet.cells) for name in ("STATECD", "UNITCD", "COUNTYCD", "PLOT")
            )
            sheet = with_id_of(sheet, list(filter(None, place)))
        is_skipped = sheet.own("PLOT_STATUS_CD").str.startswith("3")
        return _without(sheet, is_skipped, "not sampled", findings)
    if sheet.convention is NEON_PLOTS:
        is_partial = sheet.own("dataCollected").str.contains("dendrometer|partial", case=False)
        is_skipped = ~sheet.own("samplingImpractical").str.lower().isin({"ok", *MISSING})
        return _without(sheet, is_partial | is_skipped, "not sampled in full", findings)
    return sheet


def published_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """FIA's trees name the visit, CN, to which they belong."""
    if sheet.convention is not FIA_PLOTS:
        return sheet
    if {"latitude", "longitude"} <= sheet.columns.keys() and "x" not in sheet.columns:
        findings.advise(
            f"{sheet.name}: the coordinates that FIA publishes are moved by up to a mile. Only "
            "the true ones can be used with lidar."
        )
    if "plot_id" in sheet.declared or not sheet.id_parts or not sheet.text("plot_id").is_unique:
        return sheet
    return with_id_of(sheet, [sheet.header("CN", "plot_id")])


def published_trees(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """The standing trees of the sample that reach breast height, with their expansion."""
    if sheet.convention is None or not {"plot_id", "dbh_cm"} <= sheet.columns.keys():
        return sheet
    findings.advise(f"{sheet.name} is read as {sheet.convention.name}'s table of trees.")
    if sheet.convention is FVS_TREES:
        sheet = with_fvs_design(sheet, plots, findings)
        is_seedling = sheet.numbers("dbh_cm", Findings()).between(0, FVS_SEEDLING_CM)
        is_seedling |= ~sheet.filled("dbh_cm")
        is_seedling &= ~(sheet.numbers("height_m", Findings()) > FVS_BREAST_HEIGHT_M)
        sheet = _without(sheet, is_seedling, "seedlings, or without a diameter", findings)
    elif sheet.convention is FIA_TREES:
        is_gone = sheet.own("STATUSCD").str.fullmatch(r"[03](\.0)?")
        is_unweighted = sheet.own("TPA_UNADJ").str.lower().isin(MISSING)
        is_gone |= is_unweighted & (not is_unweighted.all())
        sheet = _without(sheet, is_gone, "removed, fallen or not in the sample", findings)
    elif sheet.convention is NEON_TREES:
        sheet = _neon_trees(sheet, plots, findings)
    height = sheet.numbers("height_m", Findings())
    is_short = (height > 0) & (height < BREAST_HEIGHT_M)
    return _without(sheet, is_short, "below breast height", findings)


def _neon_trees(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    if plots and find_name("eventID", plots.cells) and find_name("eventID", sheet.cells):
        visit = of_plots(sheet, plots, plots.own("eventID"))
        is_other = visit.notna() & (visit != sheet.own("eventID"))
        sheet = _without(sheet, is_other, "of other visits than the plot sheet's", findings)
    is_gone = sheet.own("plantStatus").str.match("lost|down|removed|no longer", case=False)
    sheet = _without(sheet, is_gone, "fallen, removed or lost", findings)
    is_other = sheet.own("growthForm").str.contains("shrub|liana|fern|cactus|yucca", case=False)
    sheet = _without(sheet, is_other, "not trees, by their growth form", findings)
    is_small = sheet.own("growthForm").str.contains("sapling|small", case=False)
    is_low = is_small & ~sheet.filled("dbh_cm")
    sheet = _without(sheet, is_low, "saplings measured only at their base", findings)
    is_small = is_small[~is_low]
    if not is_small.any() or sheet.columns.keys() & {"plot_area_m2", "trees_per_ha"}:
        return sheet
    nested = "totalSampledAreaShrubSapling"
    if header := find_name(nested, sheet.cells):
        area = sheet.own_numbers(header, findings)
    elif plots and (header := find_name(nested, plots.cells)):
        area = of_plots(sheet, plots, plots.own_numbers(header, findings))
    else:
        if "growthform" not in map(key, selecting_columns(sheet)):
            findings.errors.append(
                f"{sheet.name} has small trees, which NEON tallies on nested subplots. Give the "
                f"plot sheet their area as {nested}, as vst_perplotperyear has it. Or choose the "
                'forms to use in [trees]: where = { growthForm = "single bole tree" }, or a list.'
            )
        return sheet
    is_known = of_plots(sheet, plots, plots.text("plot_id")).notna() if plots else False
    findings.errors += sheet.about(
        is_small & is_known & ~(area > 0), "plot_id", f"has small trees but no {nested}. Give it."
    )
    return sheet.with_numbers("plot_area_m2", "area of the subplot", area.where(is_small))


def _without(sheet: Sheet, rows: pd.Series, reason: str, findings: Findings) -> Sheet:
    if rows.any():
        count = counted(rows.sum(), "row")
        findings.note(f"{sheet.name}: {count} left out, as {reason}.")
    return sheet.rows(~rows)
