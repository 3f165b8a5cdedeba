"""Apply the plot design of FIA or NEON, if the sheets are the tables of either programme.

FIA is the US Forest Inventory and Analysis programme, and NEON is the National Ecological
Observatory Network.
"""

from standwise.errors import InputError
from standwise.io.sheets.conventions import FIA_PLOTS, FIA_TREES, NEON_PLOTS, NEON_TREES
from standwise.io.sheets.fia_design import apply_fia_design
from standwise.io.sheets.footprints import FieldSample
from standwise.io.sheets.neon_design import apply_neon_design
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings


def apply_programme_design(
    plots: Sheet,
    trees: Sheet | None,
    findings: Findings,
    *,
    needs_outlines: bool,
    default_area_m2: float | None = None,
) -> FieldSample:
    """Return the sheets with FIA's or NEON's design applied; any others are left as they are.

    ``needs_outlines`` says that lidar or images will be measured over the plots.
    """
    sample, earlier_notes = FieldSample(plots, trees), len(findings.notes)
    convention = plots.convention if trees is None else trees.convention
    if plots.convention is NEON_PLOTS or convention is NEON_TREES:
        sample = apply_neon_design(sample, needs_outlines, default_area_m2, findings)
    elif convention is FIA_TREES or convention is FIA_PLOTS:
        sample = apply_fia_design(sample, needs_outlines, findings)
    if sample.plots.cells.empty and not plots.cells.empty:
        # The notes that were added above say why each plot was left out.
        reasons = " ".join(str(note) for note in findings.notes[earlier_notes:] if note.fact)
        raise InputError(f"No plot can be used. {reasons}")
    return sample
