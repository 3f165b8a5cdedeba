"""Apply the plot design of FIA or NEON, if the sheets are the tables of either programme."""

from standwise.errors import InputError
from standwise.io.sheets.conventions import FIA_PLOTS, FIA_TREES, NEON_PLOTS, NEON_TREES
from standwise.io.sheets.fia_design import fia_tally
from standwise.io.sheets.footprints import Tally
from standwise.io.sheets.neon_design import neon_tally
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings


def apply_programme_design(
    plots: Sheet,
    trees: Sheet | None,
    findings: Findings,
    *,
    needs_outlines: bool,
    default_area_m2: float | None = None,
) -> Tally:
    """Return the sheets with FIA's or NEON's design applied; any others are left as they are.

    ``needs_outlines`` says that lidar or images will be measured over the plots.
    """
    tally, earlier_notes = Tally(plots, trees), len(findings.notes)
    convention = plots.convention if trees is None else trees.convention
    if plots.convention is NEON_PLOTS or convention is NEON_TREES:
        tally = neon_tally(tally, needs_outlines, default_area_m2, findings)
    elif convention is FIA_TREES or convention is FIA_PLOTS:
        tally = fia_tally(tally, needs_outlines, findings)
    if tally.plots.cells.empty and not plots.cells.empty:
        reasons = " ".join(str(note) for note in findings.notes[earlier_notes:] if note.fact)
        raise InputError(f"No plot can be used. {reasons}")
    return tally
