"""Choosing the rows of NEON's vegetation structure tables.

NEON is the US National Ecological Observatory Network. Its table vst_perplotperyear has a row for
each visit to a plot, and vst_apparentindividual has the measured plants. A visit is named by its
eventID.
"""

import re
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.ids import plot_values_for_trees
from standwise.io.sheets.left_out import without_rows
from standwise.io.sheets.names import find_name, name_key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.selection import selecting_columns
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

NOT_TREES = "shrub|liana|fern|cactus|yucca|ocotillo|xerophyllum"
"""Words of the growth forms that are not trees."""
_UTM_ZONE = re.compile(r"(\d\d?)N?")
_EPSG_OF_UTM_NORTH = 32600
"""A zone's number added to this gives its EPSG code, on WGS 84 in the northern hemisphere."""


def sampled_plots(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the visits on which all trees were tallied."""
    is_partial = sheet.column_text("dataCollected").str.contains(
        "dendrometer|partial|non.?woody", case=False
    )
    is_skipped = ~sheet.column_text("samplingImpractical").str.lower().isin({"ok", *MISSING})
    return without_rows(sheet, is_partial | is_skipped, "not sampled in full", findings)


def published_plots(sheet: Sheet) -> Sheet:
    """Return the plots in the CRS of their utmZone.

    Plots that lie in several zones are read by their latitude and longitude instead.
    """
    has_own_crs = bool(sheet.source.crs) or sheet.geometry is not None
    has_neon_coordinates = name_key(sheet.text("x").name or "") == "easting"
    if has_own_crs or not has_neon_coordinates:
        return sheet
    zones = {
        int(match[1])
        for zone in sheet.column_text("utmZone")
        if (match := _UTM_ZONE.fullmatch(zone))
    }
    if len(zones) == 1:
        crs = f"EPSG:{_EPSG_OF_UTM_NORTH + zones.pop()}"
        return replace(sheet, source=replace(sheet.source, crs=crs))
    if zones and {"latitude", "longitude"} <= sheet.columns.keys():
        columns = {name: column for name, column in sheet.columns.items() if name not in ("x", "y")}
        return replace(sheet, columns=columns)
    return sheet


def sampled_trees(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the standing trees of the plots' visits, with the area of the small ones' subplots."""
    if plots and find_name("eventID", plots.cells) and find_name("eventID", sheet.cells):
        visit = plot_values_for_trees(sheet, plots, plots.column_text("eventID"))
        is_other = visit.notna() & (visit != sheet.column_text("eventID"))
        sheet = without_rows(sheet, is_other, "of other visits than the plot sheet's", findings)
    is_gone = sheet.column_text("plantStatus").str.match("lost|down|removed|no longer", case=False)
    sheet = without_rows(sheet, is_gone, "fallen, removed or lost", findings)
    is_other = sheet.column_text("growthForm").str.contains(NOT_TREES, case=False)
    sheet = without_rows(sheet, is_other, "not trees, by their growth form", findings)
    is_small = sheet.column_text("growthForm").str.contains("sapling|small", case=False)
    is_without_dbh = is_small & ~sheet.filled("dbh_cm")
    sheet = without_rows(sheet, is_without_dbh, "saplings measured only at their base", findings)
    return _with_nested_areas(sheet, plots, is_small[~is_without_dbh], findings)


def _with_nested_areas(
    sheet: Sheet, plots: Sheet | None, is_small: pd.Series, findings: Findings
) -> Sheet:
    """Return the trees with the area of the nested subplots of the small ones."""
    if not is_small.any() or sheet.columns.keys() & {"plot_area_m2", "trees_per_ha"}:
        return sheet
    area_name = "totalSampledAreaShrubSapling"
    if header := find_name(area_name, sheet.cells):
        area = sheet.column_numbers(header, findings)
    elif plots and (header := find_name(area_name, plots.cells)):
        area = plot_values_for_trees(sheet, plots, plots.column_numbers(header, findings))
    else:
        if "growthform" not in map(name_key, selecting_columns(sheet)):
            findings.errors.append(
                f"{sheet.name} has small trees, which NEON tallies on nested subplots. Give the "
                f"plot sheet their area as {area_name}, as vst_perplotperyear has it. Or choose "
                'the forms to use in [trees]: where = { growthForm = "single bole tree" }, or a '
                "list."
            )
        return sheet
    is_on_known_plot = (
        plot_values_for_trees(sheet, plots, plots.text("plot_id")).notna() if plots else False
    )
    findings.errors += sheet.row_messages(
        is_small & is_on_known_plot & ~(area > 0),
        "plot_id",
        f"has small trees but no {area_name}. Give it.",
    )
    return sheet.with_numbers("plot_area_m2", "area of the subplot", area.where(is_small))
