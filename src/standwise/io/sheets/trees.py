"""Read the tree sheet into a table of checked trees in metric units.

The plot design is not applied here, so a tree has trees per hectare only if its row gives them.
"""

import math
from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.expansion_columns import with_count_column
from standwise.io.sheets.ids import as_spelled_in, explain_unknown_ids
from standwise.io.sheets.missing_codes import ask_about_nines, without_negative_nines
from standwise.io.sheets.names import name_key
from standwise.io.sheets.repeats import check_repeats
from standwise.io.sheets.selection import selecting_columns
from standwise.io.sheets.sheet import Sheet, map_texts, unify_spelling
from standwise.io.sheets.status import gone_trees, live_trees, status_quantity
from standwise.io.sheets.status_columns import (
    ask_about_removals,
    status_columns,
    with_status_column,
)
from standwise.notes import Findings, counted, listing
from standwise.units import BREAST_HEIGHT_M, LAYERS

MAX_HEIGHT_M = 130.0
MAX_DBH_CM = 1200.0
MAX_SEEDLING_HEIGHT_M = 1.4
"""The highest breast height in use. It is 1.3 m, 4.5 feet or 1.4 m, depending on the country."""
UNKNOWN_SPECIES = "unknown"

_LAYER_WORDS = {
    word: layer
    for layer, synonyms in zip(
        LAYERS, ("understory under u lower", "overstory over o upper"), strict=True
    )
    for word in (layer, *synonyms.split())
}


def read_trees(
    sheet: Sheet,
    plot_ids: Collection[str] | None,
    findings: Findings,
    live_codes: Collection[str] = (),
    dead_codes: Collection[str] = (),
    cut_codes: Collection[str] = (),
) -> pd.DataFrame:
    """Return a row for each tree of the sheet, and add any faults to the findings.

    ``plot_ids`` are the ids of the plot sheet, and the codes are the crew's own for the status.
    The result keeps the index of ``sheet.cells``, so any further column of the sheet lines up with
    the trees: ``sheet.column_numbers(header, findings).reindex(trees.index)``.

    The columns are ``plot_id``, ``species``, ``dbh_cm``, ``live``, ``height_m``, ``volume_m3``,
    ``layer``, and of the design ``count``, ``trees_per_ha``, ``area_m2`` and ``baf_m2_ha``.
    """
    sheet = with_count_column(with_status_column(sheet, findings), findings)
    sheet = without_negative_nines(sheet, "height_m", findings)
    sheet.consulted.update(column.header for column in sheet.columns.values())
    ids = _read_plot_ids(sheet, plot_ids, findings)
    design = _read_design(sheet, findings)
    has_tree = _has_tree(sheet, design, findings)
    sheet = sheet.keep_rows(has_tree)
    live = live_trees(sheet, live_codes, [*dead_codes, *cut_codes], findings)
    findings.errors += ask_about_removals(sheet, live)
    trees = pd.DataFrame(
        {
            "plot_id": ids[has_tree],
            "species": unify_spelling(sheet.text("species")).replace("", UNKNOWN_SPECIES),
            "dbh_cm": _read_diameters(sheet, live, findings),
            "live": live,
            "height_m": _read_heights(sheet, live, findings),
            "volume_m3": sheet.positive("volume_m3", findings, or_zero=True),
            "layer": _read_layers(sheet, findings),
        }
    )
    if len(trees):
        check_repeats(sheet, trees, findings)
    is_gone = gone_trees(sheet, live, cut_codes) & trees["dbh_cm"].notna()
    if is_gone.any():
        findings.note(f"Left out as cut or fallen: {counted(int(is_gone.sum()), 'tree')}.")
    # Each row that is dropped here has had its error or note.
    is_usable = trees["dbh_cm"].notna() & (trees["plot_id"] != "") & ~is_gone
    return trees.join(design)[is_usable]


def _read_plot_ids(sheet: Sheet, known: Collection[str] | None, findings: Findings) -> pd.Series:
    """Return each tree's plot as the plot sheet spells it, or empty text if it is not there."""
    ids = sheet.text("plot_id")
    findings.errors += sheet.row_messages(
        ids == "", "plot_id", "is empty. Name the plot on every row."
    )
    if known is None:
        return ids
    matched = as_spelled_in(ids, known)
    unknown = matched.isna() & (ids != "")
    if not unknown.any():
        return matched.fillna("").astype(str)
    unknown_ids = ids[unknown].unique()
    findings.errors += sheet.row_messages(
        unknown,
        "plot_id",
        f"is not in the plot sheet.{explain_unknown_ids(unknown_ids, known)} Correct the id, "
        f"add the plot, or remove its trees. The unknown plots are {listing(unknown_ids)}.",
    )
    return matched.fillna("").astype(str)


def _read_design(sheet: Sheet, findings: Findings) -> pd.DataFrame:
    """Return what each row itself says about the number of trees that it stands for."""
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
    """Return False for seedlings, and for rows that count no tree, as on an empty plot."""
    descriptors = ("dbh_cm", "species", "height_m", "status", "tree_id")
    described = pd.concat(map(sheet.filled, descriptors), axis=1).any(axis=1)
    has_tree = described & (design["count"] != 0) & (design["trees_per_ha"] != 0)
    findings.note(
        *sheet.row_messages(
            ~has_tree, None, "no tree is counted, as there is no tree described or the count is 0."
        )
    )
    height, dbh = (sheet.numbers(name, Findings()) for name in ("height_m", "dbh_cm"))
    is_seedling = has_tree & (height > 0) & (height <= MAX_SEEDLING_HEIGHT_M)
    is_seedling &= ~sheet.filled("dbh_cm") | (dbh == 0)
    findings.note(*sheet.row_messages(is_seedling, None, "left out, as below breast height."))
    return has_tree & ~is_seedling


def _read_diameters(sheet: Sheet, live: pd.Series, findings: Findings) -> pd.Series:
    """Return the diameters in cm, or NaN where one is absent or refused. Live trees need one."""
    dbh = sheet.numbers("dbh_cm", findings)
    absent = ~sheet.filled("dbh_cm") | (dbh == 0)
    findings.errors += sheet.row_messages(
        (absent & live) | (dbh < 0),
        "dbh_cm",
        "must be a diameter above zero. Give it, or remove the row."
        + sheet.missing_advice((dbh < 0) & ~live, "dbh_cm"),
    )
    findings.errors += _check_upper_limit(sheet, "dbh_cm", dbh > MAX_DBH_CM, "thicker")
    findings.note(
        *sheet.row_messages(absent & ~live, None, "left out, as dead and without a diameter.")
    )
    return dbh.where((dbh > 0) & (dbh <= MAX_DBH_CM))


def _read_heights(sheet: Sheet, live: pd.Series, findings: Findings) -> pd.Series:
    """Return the heights in metres, or NaN where one was not measured or is refused."""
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
    findings.errors += _check_upper_limit(sheet, "height_m", height > MAX_HEIGHT_M, "taller")
    return height.mask((height == 0) | short | (height > MAX_HEIGHT_M))


def _check_upper_limit(sheet: Sheet, quantity: str, rows: pd.Series, comparative: str) -> list[str]:
    """Refuse the marked rows as larger than any tree, or else ask about a code such as 999."""
    if rows.any() or quantity not in sheet.columns:
        cure = f"Check the number and its unit.{sheet.missing_advice(rows, quantity)}"
        return sheet.row_messages(rows, quantity, f"is {comparative} than any tree. {cure}")
    header = sheet.columns[quantity].header
    # Negative numbers have been refused already.
    return [] if sheet.as_numbers(header).min() < 0 else ask_about_nines(sheet, header)


def _read_layers(sheet: Sheet, findings: Findings) -> pd.Series:
    """Return each tree's canopy layer, or empty text where the sheet gives none."""
    cells = sheet.text("layer")
    layers = map_texts(cells, lambda cell: _LAYER_WORDS.get(name_key(cell), ""))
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
    return layers


def note_unread(sheet: Sheet, findings: Findings) -> None:
    """List the columns that nothing has used. Call it when all of the trees' values are read."""
    used = sheet.consulted | set(selecting_columns(sheet))
    if unread := [header for header in sheet.unread if header not in used]:
        has_status = status_quantity(sheet) or sheet.consulted & status_columns(sheet).keys()
        all_live = "" if has_status else " All trees are live."
        findings.advise(f"{sheet.name}: columns not read: {listing(unread)}.{all_live}")
