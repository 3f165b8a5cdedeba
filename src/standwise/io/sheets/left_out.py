"""Leave rows out of a sheet, with a note that says how many and why."""

import pandas as pd

from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted


def without_rows(sheet: Sheet, rows: pd.Series, reason: str, findings: Findings) -> Sheet:
    """Return the sheet without these rows, and note their number and the reason."""
    if rows.any():
        count = counted(rows.sum(), "row")
        findings.note(f"{sheet.name}: {count} left out, as {reason}.")
    return sheet.keep_rows(~rows)
