"""The columns of the tree sheet that only equations and products read.

*Cull* is the share of a stem that is rotten or missing, and *rough cull* the share that is sound
but too crooked or limby to saw. The *crown ratio* is the live crown's share of the tree's height.
FIA is the Forest Inventory and Analysis programme of the US Forest Service.
"""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.columns import TREES
from standwise.io.sheets.layout import SheetLayout, Spellings
from standwise.io.sheets.names import name_key
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.units import FOOT_M

MAX_DECAY_CLASS = 5
UNKNOWN_DECAY_CLASS = -1
ROUGH_CULL, ROTTEN_CULL = 3, 4
"""The two of FIA's tree classes that mark a cull tree. The lower codes are sound trees."""


def column_spellings(words: str, factor: float | None = 1.0) -> Spellings:
    """Return the space-separated names of a column, each with the factor from its unit.

    A factor of None means that the name does not say which unit the column has.
    """
    return dict.fromkeys(words.split(), factor)


_DEFECTS = {
    "cull_pct": column_spellings("cull_pct cull_percent defect_pct defect_percent cull defect")
    | column_spellings("cull_fraction defect_fraction", 100.0),
    "rough_cull_pct": column_spellings("rough_cull_pct rough_cull"),
    "actual_height_m": column_spellings("actual_height_m break_height_m")
    | column_spellings("actual_height_ft break_height_ft actualht", FOOT_M)
    | column_spellings("actual_height break_height", None),
}
"""The columns of cull and broken tops, each with its possible headers and their factors."""


def tree_layout(columns_of_set: Mapping[str, Spellings], has_products: bool) -> SheetLayout:
    """Return the usual columns, with those of a set of equations and those that products use."""
    defects = _DEFECTS if has_products else {}
    return replace(TREES, quantities={**TREES.quantities, **defects, **columns_of_set})


def tree_condition(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Return each tree's cull, broken top, crown ratio and decay, as the equations read them.

    Cull and crown ratio are shares of 1. The decay class is 0 for a live tree, and -1 for a dead
    tree without one. A tree of which the sheet says nothing is sound and whole.
    """
    crown = _read_percent(sheet, "crown_ratio_pct", findings)
    is_dead = ~trees["live"].reindex(sheet.cells.index, fill_value=True)
    decay = _read_fia_code(sheet.keep_rows(is_dead), "decay_class", 0, MAX_DECAY_CLASS, findings)
    _ask_unit_of_cull(sheet, findings)
    cull_pct = _read_percent(sheet, "cull_pct", findings)
    rough_cull_pct = _read_percent(sheet, "rough_cull_pct", findings)
    break_m = sheet.positive("actual_height_m", findings, or_zero=True)
    tree_class = _read_fia_code(sheet, "fia_tree_class", 1, ROTTEN_CULL, findings)
    # Crown ratios that never exceed 1 are shares already.
    whole_crown = 100 if crown.max() > 1 else 1
    # A zero for the break, the crown or the decay means that nothing was recorded.
    condition = pd.DataFrame(
        {
            "cull": cull_pct.fillna(0) / 100,
            "rough_cull": rough_cull_pct.fillna(0) / 100,
            "break_m": break_m.where(break_m != 0),
            "crown_ratio": crown.where(crown > 0) / whole_crown,
            "decay_class": decay.where(decay > 0, UNKNOWN_DECAY_CLASS),
            "is_cull_tree": tree_class >= ROUGH_CULL,
        }
    ).loc[trees.index]
    # Decay was read for the dead trees only, so it is still missing for the live ones.
    return condition.fillna({"decay_class": 0}).astype({"decay_class": int})


def _read_percent(sheet: Sheet, quantity: str, findings: Findings) -> pd.Series:
    """Return a column of percentages, and add an error for values outside 0 to 100."""
    values = sheet.numbers(quantity, findings)
    rule = f"must be a percentage, from 0 to 100. Correct it, or {sheet.how_to_ignore(quantity)}."
    findings.errors += sheet.row_messages((values < 0) | (values > 100), quantity, rule)
    return values


def _read_fia_code(
    sheet: Sheet, quantity: str, low: int, high: int, findings: Findings
) -> pd.Series:
    """Return a column of FIA's codes, and add an error for any but ``low`` to ``high``."""
    values = sheet.numbers(quantity, Findings())
    findings.errors += sheet.row_messages(
        sheet.filled(quantity) & ~values.isin(range(low, high + 1)),
        quantity,
        f"must be FIA's code, {low} to {high}. Correct it, or {sheet.how_to_ignore(quantity)}.",
    )
    return values


def _ask_unit_of_cull(sheet: Sheet, findings: Findings) -> None:
    """Add an error or a note if the name of the cull column does not give its unit.

    Under a bare name such as ``cull``, numbers up to 1 could be percentages, fractions or flags.
    """
    header = sheet.columns["cull_pct"].header if "cull_pct" in sheet.columns else ""
    is_fia = "spcd" in map(name_key, sheet.cells.columns)  # FIA's CULL is always a percentage.
    unit_is_known = is_fia or "cull_pct" in sheet.declared
    is_bare = name_key(header) in ("cull", "defect") and not unit_is_known
    if is_bare and 0 < sheet.numbers("cull_pct", Findings()).max() <= 1:
        findings.errors.append(
            f"{sheet.name}: '{header}' is never above 1. Say what it is in [trees], with columns = "
            f'{{ cull_pct = "{header}" }} or {{ cull_fraction = "{header}" }}.'
        )
    elif is_bare:
        findings.advise(
            f"{sheet.name}: '{header}' is read as the percentage of cull. If it is not, "
            f"{sheet.how_to_ignore('cull_pct')}."
        )
