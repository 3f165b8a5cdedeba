"""The steps of reading a sheet at which the rules of FIA, FVS or NEON apply.

Each function passes the sheet on to the module of its programme, and leaves any other sheet as it
is.

The programmes are the US Forest Inventory and Analysis (FIA), the Forest Vegetation Simulator (FVS)
and the National Ecological Observatory Network (NEON). ``sampled_plots`` and ``trees_of_visits``
run before the user's setting ``where`` chooses rows. The two ``published_`` steps run after it.
"""

from standwise.io.sheets import fia, fvs_trees, neon
from standwise.io.sheets.conventions import FIA_PLOTS, FIA_TREES, FVS_TREES, NEON_PLOTS, NEON_TREES
from standwise.io.sheets.left_out import without_rows
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.units import BREAST_HEIGHT_M


def sampled_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Leave out the visits that were not fully measured, lest they count as empty ground."""
    if sheet.convention is FIA_PLOTS:
        return fia.sampled_plots(sheet, findings)
    if sheet.convention is NEON_PLOTS:
        return neon.sampled_plots(sheet, findings)
    return sheet


def published_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the chosen visits with the ids and CRS that their programme gives them."""
    if sheet.convention is FIA_PLOTS:
        return fia.published_plots(sheet, findings)
    return neon.published_plots(sheet) if sheet.convention is NEON_PLOTS else sheet


def trees_of_visits(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the trees less those that a programme's own keys put on visits that are not used."""
    return fia.trees_of_visits(sheet, plots, findings) if sheet.convention is FIA_TREES else sheet


def published_trees(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the standing trees of the sample that reach breast height, with their expansion."""
    if sheet.convention is None or not {"plot_id", "dbh_cm"} <= sheet.columns.keys():
        return sheet
    findings.advise(f"{sheet.name} is read as {sheet.convention.name}'s table of trees.")
    if sheet.convention is FVS_TREES:
        sheet = fvs_trees.sampled_trees(sheet, plots, findings)
    elif sheet.convention is FIA_TREES:
        sheet = fia.sampled_trees(sheet, findings)
    elif sheet.convention is NEON_TREES:
        sheet = neon.sampled_trees(sheet, plots, findings)
    height = sheet.numbers("height_m", Findings())
    is_short = (height > 0) & (height < BREAST_HEIGHT_M)
    return without_rows(sheet, is_short, "below breast height", findings)
