"""The tree sheet: each record checked and in SI units, before any design is applied."""

import math
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.columns import Column, key
from standwise.io.sheets.numerals import read_number
from standwise.io.sheets.sheet import Sheet, one_spelling
from standwise.notes import Findings, listing
from standwise.units import BREAST_HEIGHT_M, LAYERS

MAX_HEIGHT_M = 130.0
MAX_DBH_CM = 1200.0
UNKNOWN_SPECIES = "unknown"

LIVE_WORDS = ("live", "alive", "living", "l", "vivant", "vivante", "lebend", "vivo", "viva")
DEAD_WORDS = (
    *("dead", "d", "snag", "standingdead", "deadstanding"),
    *("mort", "morte", "tot", "muerto", "muerta", "morto", "morta"),
    *("cut", "stump", "harvested", "removed", "felled", "fallen", "down"),
)

_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
_LAYER_WORDS = {
    word: layer
    for layer, stem, other in zip(LAYERS, ("under", "over"), ("lower", "upper"), strict=True)
    for word in (layer, f"{stem}story", stem, stem[0], other)
}


def trees_of(
    sheet: Sheet,
    plot_ids: Collection[str] | None,
    findings: Findings,
    live_codes: Collection[str] = (),
    dead_codes: Collection[str] = (),
) -> pd.DataFrame:
    """One row per tree, with the index of ``sheet.cells``. What is wrong goes to the findings.

    That index is unique however the sheet was put together, so any further column lines up with
    the trees: ``sheet.own_numbers(header, findings).reindex(trees.index)``.

    The columns are ``plot_id``, ``species``, ``dbh_cm``, ``live``, ``height_m``, ``volume_m3``,
    ``layer``, and of the design ``count``, ``trees_per_ha``, ``area_m2`` and ``baf_m2_ha``.
    """
    sheet = _with_status_column(sheet, findings)
    ids = _plot_ids(sheet, plot_ids, findings)
    design = _design(sheet, findings)
    has_tree = _has_tree(sheet, design, findings)
    sheet = replace(sheet, cells=sheet.cells[has_tree])
    live = _live(sheet, live_codes, dead_codes, findings)
    trees = pd.DataFrame(
        {
            "plot_id": ids[has_tree],
            "species": one_spelling(sheet.text("species")).replace("", UNKNOWN_SPECIES),
            "dbh_cm": _diameters(sheet, live, findings),
            "live": live,
            "height_m": _heights(sheet, live, findings),
            "volume_m3": sheet.positive("volume_m3", findings, or_zero=True),
            "layer": _layers(sheet, findings),
        }
    )
    _check_repeats(sheet, trees, findings)
    _note_unread(sheet, findings)
    return trees.join(design)[trees["dbh_cm"].notna() & (trees["plot_id"] != "")]


def _plot_ids(sheet: Sheet, known: Collection[str] | None, findings: Findings) -> pd.Series:
    """Each tree's plot as the plot sheet spells it; empty if there is no such plot."""
    ids = sheet.text("plot_id")
    findings.errors += sheet.about(ids == "", "plot_id", "is empty. Name the plot on every row.")
    if known is None:
        return ids
    folded = pd.Series(list(known), index=[name.casefold() for name in known], dtype=str)
    by_case = folded[~folded.index.duplicated(keep=False)]
    matched = ids.where(ids.isin(known), ids.str.casefold().map(by_case))
    unknown = matched.isna() & (ids != "")
    findings.errors += sheet.about(
        unknown,
        "plot_id",
        f"is not in the plot sheet.{_lookalike(ids[unknown].unique(), known)} Correct the id, add "
        f"the plot, or remove its trees. The unknown plots are {listing(ids[unknown].unique())}.",
    )
    return matched.fillna("").astype(str)


def _lookalike(unknown: Collection[str], known: Collection[str]) -> str:
    by_value = {read_number(name, "."): name for name in known}
    for name in unknown:
        if not math.isnan(value := read_number(name, ".")) and value in by_value:
            return f" Ids are text, so '{name}' is not '{by_value[value]}'."
    return ""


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
        *sheet.about(
            ~has_tree, None, "no tree is counted, as there is no tree described or the count is 0."
        )
    )
    return has_tree


def _with_status_column(sheet: Sheet, findings: Findings) -> Sheet:
    """A column of nothing but 'live' and 'dead' is the status, whatever it is called."""
    declined = any(key(name) == "status" for name in sheet.source.columns)
    if declined or sheet.columns.keys() & {"status", "live", "dead"}:
        return sheet
    for header in sheet.cells.columns.drop([column.header for column in sheet.columns.values()]):
        words = {key(word) for word in sheet.cells[header].unique()} - {""}
        if words <= {*LIVE_WORDS, *DEAD_WORDS} and words & set(DEAD_WORDS) and words != {"d"}:
            findings.advise(f"{sheet.name}: '{header}' is read as the trees' status.")
            return replace(sheet, columns=sheet.columns | {"status": Column(header)})
    return sheet


def _live(
    sheet: Sheet, live_codes: Collection[str], dead_codes: Collection[str], findings: Findings
) -> pd.Series:
    quantity = next((name for name in ("status", "live", "dead") if name in sheet.columns), None)
    if quantity is None:
        return pd.Series(True, index=sheet.cells.index)
    live, dead = {"status": ((), ()), "live": (_YES, _NO), "dead": (_NO, _YES)}[quantity]
    words = dict.fromkeys([*LIVE_WORDS, *live], True) | dict.fromkeys([*DEAD_WORDS, *dead], False)
    codes = {code.casefold(): code in live_codes for code in [*live_codes, *dead_codes]}
    cells = sheet.text(quantity)
    meaning = {
        cell: codes.get(cell.casefold(), words.get(key(cell))) for cell in cells.unique().tolist()
    }
    if meaning.get("", False) is None and True not in meaning.values():
        meaning[""] = True
        findings.note(f"{sheet.name} marks no tree as live, so unmarked trees are live.")
    unknown = cells.isin([cell for cell, value in meaning.items() if value is None])
    findings.errors += sheet.about(
        unknown,
        quantity,
        "is neither live nor dead. Write one of those words, or list the crew's codes in [trees], "
        'as in live = ["1", ""] and dead = ["2"].',
    )
    return cells.map({cell: value is not False for cell, value in meaning.items()}).astype(bool)


def _diameters(sheet: Sheet, live: pd.Series, findings: Findings) -> pd.Series:
    dbh = sheet.numbers("dbh_cm", findings)
    absent = ~sheet.filled("dbh_cm") | (dbh == 0)
    findings.errors += sheet.about(
        (absent & live) | (dbh < 0),
        "dbh_cm",
        "must be a diameter above zero. Give it, or remove the row.",
    )
    findings.errors += sheet.about(
        dbh > MAX_DBH_CM, "dbh_cm", "is thicker than any tree. Check the number and its unit."
    )
    findings.note(*sheet.about(absent & ~live, None, "left out, as dead and without a diameter."))
    return dbh.where((dbh > 0) & (dbh <= MAX_DBH_CM))


def _heights(sheet: Sheet, live: pd.Series, findings: Findings) -> pd.Series:
    height = sheet.positive("height_m", findings, or_zero=True)
    findings.note(*sheet.about(height == 0, "height_m", "is 0, which is read as not measured."))
    short = live & (height > 0) & (height < BREAST_HEIGHT_M)
    findings.errors += sheet.about(
        short,
        "height_m",
        "puts a live tree below breast height (1.3 m), where its diameter was taken. Correct it, "
        "or empty the cell to have the height modelled.",
    )
    findings.errors += sheet.about(
        height > MAX_HEIGHT_M, "height_m", "is taller than any tree. Check the number and its unit."
    )
    return height.mask((height == 0) | short | (height > MAX_HEIGHT_M))


def _layers(sheet: Sheet, findings: Findings) -> pd.Series:
    cells = sheet.text("layer")
    layers = cells.map({cell: _LAYER_WORDS.get(key(cell), "") for cell in cells.unique()})
    unknown = sheet.filled("layer") & (layers == "")
    if (layers != "").any():
        findings.errors += sheet.about(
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


def _check_repeats(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> None:
    """Forks may share a tree's number, but rows pasted twice or two visits double a plot."""
    visits = sheet.text("visit").where(sheet.filled("visit"))
    findings.errors += sheet.about(
        visits.notna() & (visits != visits.groupby(trees["plot_id"]).transform("first")),
        "visit",
        "differs within a plot, so its trees would be counted for each visit. Keep the visit "
        f"nearest to the flight, or {sheet.how_to_ignore('visit')}.",
    )
    stems = trees[["plot_id", "dbh_cm"]].assign(tree=sheet.text("tree_id"))
    numbered = sheet.filled("tree_id")
    doubled = stems.duplicated() & numbered
    pasted = doubled & (doubled.groupby(trees["plot_id"]).transform("mean") > 0.4)
    findings.errors += sheet.about(
        pasted,
        "tree_id",
        "comes again with the same diameter, as for most trees of the plot. Remove the second "
        f"entries, or {sheet.how_to_ignore('tree_id')}.",
    )
    findings.note(
        *sheet.about(
            stems.duplicated(["plot_id", "tree"]) & numbered & ~pasted,
            "tree_id",
            "comes again within its plot. Every row is counted as a stem.",
        )
    )


def _note_unread(sheet: Sheet, findings: Findings) -> None:
    unread = sheet.cells.columns.drop([column.header for column in sheet.columns.values()])
    if len(unread):
        all_live = (
            "" if sheet.columns.keys() & {"status", "live", "dead"} else " All trees are live."
        )
        findings.advise(f"{sheet.name}: columns not read: {listing(unread)}.{all_live}")
