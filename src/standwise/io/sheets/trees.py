"""The tree sheet: each record checked and in SI units, before any design is applied."""

import math
from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.expansion_columns import with_count_column
from standwise.io.sheets.ids import as_spelled_in, explain_unknown_ids
from standwise.io.sheets.missing_codes import ask_about_nines
from standwise.io.sheets.names import name_key
from standwise.io.sheets.repeats import check_repeats
from standwise.io.sheets.selection import selecting_columns
from standwise.io.sheets.sheet import Sheet, unify_spelling
from standwise.io.sheets.status import live_trees, status_quantity
from standwise.io.sheets.status_columns import (
    ask_about_removals,
    status_columns,
    with_status_column,
)
from standwise.notes import Findings, listing
from standwise.units import BREAST_HEIGHT_M, LAYERS

MAX_HEIGHT_M = 130.0
MAX_DBH_CM = 1200.0
SEEDLING_M = 1.4
"""Breast height is 1.3 m, 4.5 feet or 1.4 m, by country."""
UNKNOWN_SPECIES = "unknown"

_LAYER_WORDS = {
    word: layer
    for layer, stem, other in zip(LAYERS, ("under", "over"), ("lower", "upper"), strict=True)
    for word in (layer, f"{stem}story", stem, stem[0], other)
}


def read_trees(
    sheet: Sheet,
    plot_ids: Collection[str] | None,
    findings: Findings,
    live_codes: Collection[str] = (),
    dead_codes: Collection[str] = (),
) -> pd.DataFrame:
    """One row per tree, with the index of ``sheet.cells``. What is wrong goes to the findings.

    That index is unique however the sheet was put together, so any further column lines up with
    the trees: ``sheet.column_numbers(header, findings).reindex(trees.index)``.

    The columns are ``plot_id``, ``species``, ``dbh_cm``, ``live``, ``height_m``, ``volume_m3``,
    ``layer``, and of the design ``count``, ``trees_per_ha``, ``area_m2`` and ``baf_m2_ha``.
    """
    sheet = with_count_column(with_status_column(sheet, findings), findings)
    sheet.consulted.update(column.header for column in sheet.columns.values())
    ids = _plot_ids(sheet, plot_ids, findings)
    design = _design(sheet, findings)
    has_tree = _has_tree(sheet, design, findings)
    sheet = sheet.keep_rows(has_tree)
    live = live_trees(sheet, live_codes, dead_codes, findings)
    findings.errors += ask_about_removals(sheet, live)
    trees = pd.DataFrame(
        {
            "plot_id": ids[has_tree],
            "species": unify_spelling(sheet.text("species")).replace("", UNKNOWN_SPECIES),
            "dbh_cm": _diameters(sheet, live, findings),
            "live": live,
            "height_m": _heights(sheet, live, findings),
            "volume_m3": sheet.positive("volume_m3", findings, or_zero=True),
            "layer": _layers(sheet, findings),
        }
    )
    if len(trees):
        check_repeats(sheet, trees, findings)
    return trees.join(design)[trees["dbh_cm"].notna() & (trees["plot_id"] != "")]


def _plot_ids(sheet: Sheet, known: Collection[str] | None, findings: Findings) -> pd.Series:
    """Each tree's plot as the plot sheet spells it; empty if there is no such plot."""
    ids = sheet.text("plot_id")
    findings.errors += sheet.row_messages(
        ids == "", "plot_id", "is empty. Name the plot on every row."
    )
    if known is None:
        return ids
    matched = as_spelled_in(ids, known)
    unknown = matched.isna() & (ids != "")
    strangers = ids[unknown].unique()
    findings.errors += sheet.row_messages(
        unknown,
        "plot_id",
        f"is not in the plot sheet.{explain_unknown_ids(strangers, known)} Correct the id, "
        f"add the plot, or remove its trees. The unknown plots are {listing(strangers)}.",
    )
    return matched.fillna("").astype(str)


def _design(sheet: Sheet, findings: Findings) -> pd.DataFrame:
    radius = sheet.positive("plot_radius_m", findings)
    return pd.DataFrame(
        {
            "count": sheet.positive("count", findings, or_zero=True).fillna(1.0),
            "trees_per_ha": sheet.positive("trees_per_ha", findings, or_zero=True),
            "area_m2": sheet.positive("plot_area_m2", findings).fillna(math.pi * radius**2),
            "baf_m2_ha": sheet.positive("baf_m2_ha", findings),
        }
    )


def _has_tree(sheet: Sheet, design: pd.DataFrame, findings: Findings) -> pd.Series:
    """False for rows that count no tree, such as the one by which crews mark an empty plot."""
    signs = ("dbh_cm", "species", "height_m", "status", "tree_id")
    described = pd.concat(map(sheet.filled, signs), axis=1).any(axis=1)
    has_tree = described & (design["count"] != 0) & (design["trees_per_ha"] != 0)
    findings.note(
        *sheet.row_messages(
            ~has_tree, None, "no tree is counted, as there is no tree described or the count is 0."
        )
    )
    height, dbh = (sheet.numbers(name, Findings()) for name in ("height_m", "dbh_cm"))
    is_seedling = has_tree & (height > 0) & (height <= SEEDLING_M)
    is_seedling &= ~sheet.filled("dbh_cm") | (dbh == 0)
    findings.note(*sheet.row_messages(is_seedling, None, "left out, as below breast height."))
    return has_tree & ~is_seedling


def _diameters(sheet: Sheet, live: pd.Series, findings: Findings) -> pd.Series:
    dbh = sheet.numbers("dbh_cm", findings)
    absent = ~sheet.filled("dbh_cm") | (dbh == 0)
    findings.errors += sheet.row_messages(
        (absent & live) | (dbh < 0),
        "dbh_cm",
        "must be a diameter above zero. Give it, or remove the row."
        + sheet.missing_advice((dbh < 0) & ~live, "dbh_cm"),
    )
    findings.errors += _too_great(sheet, "dbh_cm", dbh > MAX_DBH_CM, "thicker")
    findings.note(
        *sheet.row_messages(absent & ~live, None, "left out, as dead and without a diameter.")
    )
    return dbh.where((dbh > 0) & (dbh <= MAX_DBH_CM))


def _heights(sheet: Sheet, live: pd.Series, findings: Findings) -> pd.Series:
    height = sheet.positive("height_m", findings, or_zero=True)
    findings.note(
        *sheet.row_messages(height == 0, "height_m", "is 0, which is read as not measured.")
    )
    short = live & (height > 0) & (height < BREAST_HEIGHT_M)
    findings.errors += sheet.row_messages(
        short,
        "height_m",
        "puts a live tree below breast height (1.3 m), where its diameter was taken. Correct it, "
        "or empty the cell to have the height modelled.",
    )
    findings.errors += _too_great(sheet, "height_m", height > MAX_HEIGHT_M, "taller")
    return height.mask((height == 0) | short | (height > MAX_HEIGHT_M))


def _too_great(sheet: Sheet, quantity: str, rows: pd.Series, comparative: str) -> list[str]:
    """Refuse the rows that are beyond any tree, or else ask about a code such as 999."""
    if rows.any() or quantity not in sheet.columns:
        cure = f"Check the number and its unit.{sheet.missing_advice(rows, quantity)}"
        return sheet.row_messages(rows, quantity, f"is {comparative} than any tree. {cure}")
    header = sheet.columns[quantity].header
    # Negative numbers have been refused already.
    return [] if sheet.as_numbers(header).min() < 0 else ask_about_nines(sheet, header)


def _layers(sheet: Sheet, findings: Findings) -> pd.Series:
    cells = sheet.text("layer")
    layers = cells.map({cell: _LAYER_WORDS.get(name_key(cell), "") for cell in cells.unique()})
    unknown = sheet.filled("layer") & (layers == "")
    if (layers != "").any():
        findings.errors += sheet.row_messages(
            unknown,
            "layer",
            f"must be understorey, overstorey or empty. Correct it, or "
            f"{sheet.how_to_ignore('layer')}.",
        )
    elif unknown.any():
        findings.note(
            f"{sheet.name}: '{cells.name}' is not read, as it never says understorey or overstorey."
        )
    return layers.astype(str)


def note_unread(sheet: Sheet, findings: Findings) -> None:
    """List the columns that nothing has used. Call it when all of the trees' values are read."""
    used = sheet.consulted | set(selecting_columns(sheet))
    if unread := [header for header in sheet.unread if header not in used]:
        has_status = status_quantity(sheet) or sheet.consulted & status_columns(sheet).keys()
        all_live = "" if has_status else " All trees are live."
        findings.advise(f"{sheet.name}: columns not read: {listing(unread)}.{all_live}")
