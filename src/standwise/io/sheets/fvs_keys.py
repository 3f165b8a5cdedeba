"""The keys that tie the trees of an FVS database to its stands and sample points.

FVS selects records with queries that the user may change. The usual ones go by the control numbers
``Stand_CN`` and ``StandPlot_CN``, or by the ids. A database has all these columns, of which any may
be empty.

A *control number* is unique to one visit, whereas an *id* stays the same from visit to visit. A
*design table* is ``FVS_StandInit`` or ``FVS_PlotInit``, as ``fvs_design`` describes.
"""

from dataclasses import dataclass, replace

import pandas as pd

from standwise.io.sheets.conventions import FVS_PLOTS, FVS_TREES
from standwise.io.sheets.diameters import has_diameters
from standwise.io.sheets.ids import as_spelled_in, joined_ids, with_id_of
from standwise.io.sheets.names import find_name, name_key
from standwise.io.sheets.numerals import MISSING
from standwise.io.sheets.sheet import Sheet

POINT_ID_COLUMNS = ("Plot_ID", "StandPlot_ID")
ID_COLUMNS = (*POINT_ID_COLUMNS, "Stand_ID")
"""The columns that may name a plot, in order of preference."""


@dataclass(frozen=True)
class Keys:
    """The keys by which each row names its stand or point. A key is empty where a row lacks it."""

    control_number: pd.Series
    id: pd.Series
    other_id: pd.Series | None = None
    """A point's id in its second form."""

    @property
    def in_order(self) -> list[pd.Series]:
        """The keys in the order in which they are tried."""
        return [key for key in (self.control_number, self.id, self.other_id) if key is not None]

    def of_rows(self, is_kept: pd.Series) -> "Keys":
        """Return the keys of only some rows."""
        return Keys(*(key[is_kept] for key in self.in_order))


def is_design_table(sheet: Sheet) -> bool:
    """Return whether this is FVS's table of stands or of points, as opposed to its trees."""
    headers = set(map(name_key, sheet.cells))
    has_signature = any(headers.issuperset(words.split()) for words in FVS_PLOTS.signatures)
    has_trees = sheet.filled("dbh_cm").any() or is_filled(sheet, "Diameter").any()
    # A table without rows can be judged only by its headers.
    has_trees |= sheet.cells.empty and "dbh_cm" in sheet.columns
    return has_signature and not has_trees and not has_diameters(sheet.unread)


def is_filled(sheet: Sheet, name: str) -> pd.Series:
    """Return which rows have a value in a column that the sheet may lack."""
    return ~sheet.column_text(name).str.lower().isin(MISSING)


def lists_points(table: Sheet) -> bool:
    """Return whether the rows of a design table are sample points, and not stands."""
    return any(is_filled(table, name).any() for name in POINT_ID_COLUMNS)


def is_by_stand(sheet: Sheet) -> bool:
    """Return whether each of the sheet's plots is a whole FVS stand."""
    return name_key(sheet.columns["plot_id"].header) in ("standid", "standcn")


def with_own_key(sheet: Sheet) -> Sheet:
    """Return an FVS table without blank rows, with its plots named by a key that is filled."""
    if sheet.convention not in (FVS_PLOTS, FVS_TREES):
        return sheet
    if sheet.geometry is None:
        # FVS's blank database has a row without any value in its tables.
        sheet = replace(sheet, cells=sheet.cells[(sheet.cells != "").any(axis=1)])
    if "plot_id" in sheet.declared:
        return sheet
    # A column of the user's own, such as plot_no, is not replaced by one of FVS's.
    fvs_ids = [name_key(name) for name in ID_COLUMNS]
    if "plot_id" in sheet.columns and name_key(sheet.text("plot_id").name) not in fvs_ids:
        return sheet
    filled = {name: is_filled(sheet, name).sum() for name in ID_COLUMNS}
    choices = POINT_ID_COLUMNS if lists_points(sheet) else ("Stand_ID",)
    best = max(choices, key=lambda name: filled[name])
    if not filled[best]:
        return sheet
    headers = [str(sheet.column_text(best).name)]
    if sheet.convention is FVS_PLOTS and best == "Plot_ID":
        # Points that are numbered anew in each stand need the stand in their id.
        stands = sheet.column_text("Stand_ID")
        if stands.groupby(sheet.column_text("Plot_ID")).nunique().max() > 1:
            headers.insert(0, str(stands.name))
    return with_id_of(sheet, headers)


def stand_keys(sheet: Sheet) -> Keys:
    """Return the keys of each row's stand."""
    return Keys(control_number=_key(sheet, "Stand_CN"), id=_key(sheet, "Stand_ID"))


def point_keys(sheet: Sheet) -> Keys:
    """Return the keys of each row's sample point.

    By custom ``StandPlot_ID`` is the stand's id and the point's, so either stands in for the other.
    """
    stated, joined = _key(sheet, "StandPlot_ID"), _key(sheet, "Stand_ID", "Plot_ID")
    return Keys(
        control_number=_key(sheet, "StandPlot_CN"),
        id=stated.where(stated != "", joined),
        other_id=joined.where(joined != "", stated),
    )


def _key(sheet: Sheet, *names: str) -> pd.Series:
    """Return these columns as one key, which is empty where any of them is."""
    headers = [header for name in names if (header := find_name(name, sheet.cells))]
    if len(headers) < len(names):
        return pd.Series("", index=sheet.cells.index, dtype=str)
    is_whole = pd.concat([is_filled(sheet, name) for name in names], axis=1).all(axis=1)
    return joined_ids(sheet, headers).where(is_whole, "")


def matching_rows(tree_keys: Keys, table_keys: Keys) -> pd.Series:
    """Return for each tree the label of its row in a table, or a missing value.

    Keys are tried in order, and a key that several rows share matches none of them.
    """
    by_number, *by_ids = map(_rows_by_key, tree_keys.in_order, table_keys.in_order)
    rows = by_number
    for by_id in by_ids:
        # A stand keeps its id from visit to visit, but each visit has its own control number. So a
        # tree with an unmatched number does not take a row that other trees match by number.
        is_other_visit = (tree_keys.control_number != "") & by_id.isin(by_number.dropna())
        rows = rows.fillna(by_id.mask(is_other_visit))
    return rows


def _rows_by_key(tree_keys: pd.Series, table_keys: pd.Series) -> pd.Series:
    """Return for each tree the label of the only row with its key, or a missing value."""
    usable = table_keys[(table_keys != "") & ~table_keys.duplicated(keep=False)]
    rows = dict(zip(usable, usable.index, strict=True))
    return as_spelled_in(tree_keys, rows).map(rows).astype(float)


def with_listed_plot_ids(trees: Sheet, plots: Sheet | None) -> Sheet | None:
    """Return FVS's trees with the ids of FVS's table of plots, or None for any other sheets.

    A tree that belongs to no row keeps an id of its own, which no plot has.

    Suppose that stand 12 is used and its trees match it by control number, but further trees of a
    stand 12 have the number "old". If the table has a left-out row for those, they are left out
    too. If it has none, they get the id "12 (old)", and so are not added to the plot in use.
    """
    if plots is None or plots.convention is not FVS_PLOTS or trees.convention is not FVS_TREES:
        return None
    if "plot_id" in trees.declared:
        return None
    table = plots.with_left_out_rows()
    keys_of = stand_keys if is_by_stand(plots) else point_keys
    tree_keys = keys_of(trees)
    rows = matching_rows(tree_keys, keys_of(table))
    if rows.isna().all():
        return None
    listed = table.text("plot_id")
    ids = rows.map(listed).fillna(tree_keys.id)
    is_used = rows.isin(plots.cells.index)
    # Trees of another visit have the id of a plot that is used, and must not be added to it.
    is_namesake = ~is_used & as_spelled_in(ids, plots.text("plot_id")).notna()
    ids = ids.mask(is_namesake, ids + " (" + tree_keys.control_number + ")")
    header = find_name(str(listed.name), trees.cells) or str(listed.name)
    trees = replace(trees, cells=trees.cells.assign(**{header: ids.astype(str)}))
    is_of_unused_visit = is_namesake & rows.notna()
    return with_id_of(trees, [header]).keep_rows(~is_of_unused_visit)
