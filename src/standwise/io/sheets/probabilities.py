"""Reading the inclusion probability of each plot of a random sample."""

from dataclasses import replace

from standwise.io.sheets.names import find_name
from standwise.io.sheets.plots import PlotSheet
from standwise.notes import Findings, counted


def with_probabilities(plots: PlotSheet, findings: Findings) -> PlotSheet:
    """Return the plots with ``probability`` as checked numbers, if their sheet has that column."""
    sheet = plots.sheet
    if (header := find_name("probability", sheet.cells.columns)) is None:
        return plots
    values = sheet.column_numbers(header, findings)
    findings.errors += sheet.row_messages(
        (values <= 0) | (values > 1),
        header,
        "must be above 0 and at most 1. Empty it for a plot that was not drawn at random.",
    )
    if missing := int(values.isna().sum()):
        findings.note(
            f"The design-based check leaves out {counted(missing, 'plot')} with no probability."
        )
    return replace(plots, plots=plots.plots.assign(probability=plots.by_plot(values)))
