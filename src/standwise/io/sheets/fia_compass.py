"""Which north the subplots of an FIA plot were laid out by.

By the FIADB user guide (Burrill et al., column DECLINATION of the table PLOT), azimuths are
magnetic unless a declination is recorded. Only the Pacific Northwest station corrects its compasses
to true north. Subplots are permanently marked, so they keep the magnetic north of the year in which
they were laid out.
"""

from dataclasses import replace

import pandas as pd

from standwise.io.sheets.fia import (
    NOT_FOREST_OR_NOT_SAMPLED,
    PLOT_NUMBER_HEADERS,
    has_national_design,
    optional_numbers,
)
from standwise.io.sheets.footprints import FieldSample
from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.sheet import Sheet

TRUE_NORTH_STATES = (2, 6, 41, 53)
"""The STATECD of Alaska, California, Oregon and Washington."""
DEFAULT_YEAR = 2005
"""The year that is assumed for plots without a date. The four-subplot design was laid out
nationwide at about this time."""
INVENTORY_YEARS = (1930, 2100)
"""Anything else in a column of years is a code, such as 9999."""


def magnetic_years(sample: FieldSample) -> pd.Series:
    """Return the year of the magnetic north by which each plot lies, or NaN for true north."""
    declination = optional_numbers(sample.plots, "DECLINATION")
    # A user's own plot sheet seldom has that column, and the state then tells.
    state = optional_numbers(sample.plots, "STATECD")
    years = _first_years(sample.plots)
    if sample.trees is not None:
        ids = sample.plots.text("plot_id")
        plot_of_tree = as_spelled_in(sample.trees.text("plot_id"), ids)
        tree_states = optional_numbers(sample.trees, "STATECD")
        state = state.fillna(ids.map(tree_states.groupby(plot_of_tree).min()))
        years = years.fillna(ids.map(_visit_years(sample.trees).groupby(plot_of_tree).min()))
        # A plot without trees is taken to lie in the same region as most of the trees.
        state = state.fillna(tree_states.dropna().quantile(0.5, interpolation="lower"))
    # A recorded declination decides whether the compass was corrected, and otherwise the state.
    is_corrected_by_state = state.isin(TRUE_NORTH_STATES)
    is_corrected = (declination != 0).where(declination.notna(), is_corrected_by_state)
    years = years.fillna(DEFAULT_YEAR)
    return years.mask(is_corrected.astype(bool))


def _visit_years(sheet: Sheet) -> pd.Series:
    """Return the year in which each row was measured, or else the year of its inventory."""
    measured, scheduled = (optional_numbers(sheet, name) for name in ("MEASYEAR", "INVYR"))
    measured = measured.where(measured.between(*INVENTORY_YEARS))
    return measured.fillna(scheduled.where(scheduled.between(*INVENTORY_YEARS)))


def _first_years(plots: Sheet) -> pd.Series:
    """Return the year of each plot's first listed visit at which its four subplots were tallied.

    The visits that are not used count too.
    """
    visits = replace(plots, cells=pd.concat([plots.cells, plots.left_out], ignore_index=True))
    years = _visit_years(visits)
    was_laid_out = has_national_design(visits)
    was_laid_out &= ~optional_numbers(visits, "PLOT_STATUS_CD").isin(NOT_FOREST_OR_NOT_SAMPLED)
    same_plot = [optional_numbers(visits, name) for name in PLOT_NUMBER_HEADERS]
    first_years = years.where(was_laid_out).groupby(same_plot).transform("min")
    # The rows in use come first among the visits.
    years_in_use = first_years.fillna(years).iloc[: len(plots.cells)]
    return years_in_use.set_axis(plots.cells.index)
