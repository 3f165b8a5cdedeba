"""What a record of FVS's tree table stands for, by the sampling design of its stand or point.

The rules are those of FVS's keyword DESIGN. A record counts for its tally times the factor of its
prism or fixed plot, divided by the number of sample points. FVS takes the design from
``FVS_StandInit`` when it runs a stand, and from ``FVS_PlotInit`` when it runs a point.

Trees below the diameter ``Brk_DBH`` are tallied on a fixed plot, whose area is the inverse of
``Inv_Plot_Size``. Larger ones are tallied by ``Basal_Area_Factor``. ``Num_Plots`` is the number of
sample points.
"""

from dataclasses import replace

import pandas as pd

from standwise.errors import InputError
from standwise.field.attributes import tree_basal_area_m2
from standwise.io.fvs_codes import METRIC_VARIANTS
from standwise.io.sheets.fvs_keys import (
    is_by_stand,
    lists_points,
    matching_rows,
    point_keys,
    stand_keys,
)
from standwise.io.sheets.ids import plot_values_for_trees
from standwise.io.sheets.names import find_name, name_key
from standwise.io.sheets.numerals import without_zero_decimals
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

DESIGN_NUMBERS = ("Basal_Area_Factor", "Inv_Plot_Size", "Brk_DBH", "Num_Plots")
DESIGN_COLUMNS = ("Variant", *DESIGN_NUMBERS)
DEFAULT_INVERSE_ACRES, DEFAULT_BREAK_IN = 300.0, 5.0
"""By default, FVS takes trees under 5 inches to be tallied on a plot of 1/300 acre."""

POINT_HEADER = "{} in FVS_PlotInit"
"""The header under which the trees hold a design column of their point."""
STAND_ROWS = "rows in FVS_StandInit"
"""The header under which the trees hold the number of rows that describe their stand."""


def with_design_table(trees: Sheet, table: Sheet, findings: Findings) -> Sheet:
    """Return the trees with the design columns of FVS's table of stands or of points."""
    if table.cells.empty or trees.cells.empty:
        return trees
    is_of_points = lists_points(table)
    keys_of = point_keys if is_of_points else stand_keys
    tree_keys, table_keys = keys_of(trees), keys_of(table)
    design = pd.DataFrame(
        {name: _design_text(table, name, findings) for name in DESIGN_COLUMNS}, dtype=str
    )
    is_first = ~pd.concat([design, *table_keys.in_order], axis=1, ignore_index=True).duplicated()
    table_keys = table_keys.of_rows(is_first)
    rows = matching_rows(tree_keys, table_keys)
    columns = {
        POINT_HEADER.format(name) if is_of_points else name: rows.map(design[name]).fillna("")
        for name in DESIGN_COLUMNS
        if find_name(name, table.cells)
    }
    if not is_of_points:
        rows_with_same_id = tree_keys.id.map(table_keys.id.value_counts()).fillna(0)
        # A tree that matches no one row has either no row of its stand, or several.
        stand_rows = (
            rows_with_same_id.where(rows_with_same_id > 1, 0).mask(rows.notna(), 1).astype(int)
        )
        if not stand_rows.any() and (tree_keys.id != "").any():
            raise InputError(
                f"No stand of {table.name} ({listing(table_keys.id, 3)}) is in {trees.name} "
                f"({listing(tree_keys.id.unique(), 3)}). Give both tables the same Stand_ID."
            )
        columns[STAND_ROWS] = stand_rows
    added = {name: cells for name, cells in columns.items() if not find_name(name, trees.cells)}
    cells = trees.cells.assign(**{name: cells.astype(str) for name, cells in added.items()})
    # With these columns, a table that lacks History is known as FVS's, and so are its units.
    matches = trees.layout.match(cells.columns, trees.source.columns)
    known = {name: column for name, column in trees.columns.items() if column.factor}
    return replace(
        trees,
        cells=cells,
        columns={name: candidates[0] for name, candidates in matches.items()} | known,
        stored=trees.stored | set(design[list(DESIGN_NUMBERS)].to_numpy().ravel()),
    )


def _design_text(table: Sheet, name: str, findings: Findings) -> pd.Series:
    """Return a design column with its numbers written in one way, whatever the file's was."""
    if name not in DESIGN_NUMBERS:
        return table.column_text(name)
    return _numbers(table, name, findings).map(repr, na_action="ignore").astype(str).fillna("")


def _numbers(sheet: Sheet, name: str, findings: Findings) -> pd.Series:
    """Return a column as numbers, which are all missing if the sheet lacks it."""
    if header := find_name(name, sheet.cells):
        return sheet.column_numbers(header, findings)
    return pd.Series(float("nan"), index=sheet.cells.index)


def without_working_columns(sheet: Sheet) -> Sheet:
    """Return the trees without the columns that were added only to work out their expansion."""
    working = [STAND_ROWS, *map(POINT_HEADER.format, DESIGN_COLUMNS)]
    return replace(sheet, cells=sheet.cells.drop(columns=working, errors="ignore"))


def with_fvs_design(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the trees in their variant's units, with their expansion if the design is given."""
    is_metric = _is_metric(sheet, plots)
    for quantity in {"dbh_cm", "height_m"} & sheet.columns.keys() - sheet.declared.keys():
        header = sheet.columns[quantity].header
        if is_metric and name_key(header) in ("dbh", "diameter", "ht"):
            sheet = sheet.with_quantity(quantity, header)
    if "count" in sheet.columns:
        count = sheet.positive("count", findings, or_zero=True)
        # FVS reads a count of 0 as one tree.
        sheet = sheet.with_numbers("count", "trees of the record", count.replace(0, 1))
    if "trees_per_ha" in sheet.columns | sheet.declared:
        return sheet
    factor = _trees_per_hectare(sheet, plots, is_metric, findings)
    if factor.notna().any():
        return sheet.with_numbers("trees_per_ha", "trees per ha by the design", factor)
    if "count" not in sheet.declared:
        findings.errors += sheet.row_messages(
            sheet.numbers("count", findings) % 1 > 0,
            None,
            "Tree_Count is not a whole number, and the design is not given. List the table "
            'FVS_StandInit too in file, or set columns = { trees_per_acre = "Tree_Count", '
            'count = "" } in [trees] if that is what it holds.',
        )
    return sheet


def _is_metric(sheet: Sheet, plots: Sheet | None) -> bool:
    """Return whether the stands' variants of FVS are metric. A mix of the two kinds is refused."""
    sources = [sheet.column_text(POINT_HEADER.format("Variant")), sheet.column_text("Variant")]
    if plots is not None:
        sources.insert(0, plot_values_for_trees(sheet, plots, plots.column_text("Variant")))
    variants = pd.concat(sources, axis=1).astype(str).replace("", None).bfill(axis=1).iloc[:, 0]
    is_metric = variants.dropna().str.upper().str.removeprefix("FVS").isin(METRIC_VARIANTS)
    if is_metric.any() and not is_metric.all():
        raise InputError(
            f"{sheet.name} has stands of metric and of US variants. Choose one kind with where "
            "in [trees]."
        )
    return bool(is_metric.any())


def _designs(
    sheet: Sheet, plots: Sheet | None, findings: Findings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables by tree: the design stated for its plot, and that of its stand."""
    of_plot, of_stand = {}, {}
    for name in DESIGN_NUMBERS:
        of_stand[name] = _numbers(sheet, name, findings)
        of_point = _numbers(sheet, POINT_HEADER.format(name), findings)
        of_plot[name] = of_point * float("nan") if is_by_stand(sheet) else of_point
        if plots is not None:
            given = plot_values_for_trees(sheet, plots, _numbers(plots, name, findings)).astype(
                float
            )
            of_plot[name] = given.fillna(of_plot[name])
    return pd.DataFrame(of_plot), pd.DataFrame(of_stand)


def _trees_per_hectare(
    sheet: Sheet, plots: Sheet | None, is_metric: bool, findings: Findings
) -> pd.Series:
    """Return the trees per hectare for each tallied tree; missing where the design lacks."""
    of_plot, of_stand = _designs(sheet, plots, findings)
    design = of_plot.fillna(of_stand)
    large_tree_design, inverse_small_plot = design["Basal_Area_Factor"], design["Inv_Plot_Size"]
    has_design = large_tree_design.notna() | inverse_small_plot.notna()
    findings.errors += sheet.row_messages(
        ~has_design & ~sheet.column_text(STAND_ROWS).isin(["", "0", "1"]),
        str(sheet.column_text("Stand_ID").name),
        "has several rows in FVS_StandInit, so its design is not known. Keep one row each.",
    )
    land_unit_ha, dbh_unit_cm, basal_area_unit_m2 = (
        (1.0, 1.0, 1.0) if is_metric else (ACRE_HA, INCH_CM, FOOT_M**2)
    )
    dbh_cm = sheet.numbers("dbh_cm", Findings())
    by_prism = large_tree_design * basal_area_unit_m2 / tree_basal_area_m2(dbh_cm)
    # A negative Basal_Area_Factor is the inverse of a fixed plot's area.
    large_factor = by_prism.where(large_tree_design > 0, -large_tree_design) / land_unit_ha
    small_factor = (inverse_small_plot / land_unit_ha).fillna(DEFAULT_INVERSE_ACRES / ACRE_HA)
    break_cm = (design["Brk_DBH"] * dbh_unit_cm).fillna(DEFAULT_BREAK_IN * INCH_CM)
    # Rounding keeps a tree that is exactly at the break among the large ones.
    is_small = (dbh_cm - break_cm).round(6) < 0
    factor = small_factor.where(is_small, large_factor)
    factor = factor.where((factor > 0) & has_design.any())
    if is_by_stand(sheet):
        points = _points_in_stand(sheet, design["Num_Plots"], findings)
    else:
        points = _points_in_plot(
            sheet, plots, of_plot["Num_Plots"], of_stand["Num_Plots"], findings
        )
    findings.errors += sheet.row_messages(
        factor.isna() & (dbh_cm > 0) & (points > 1) & design.notna().any(axis=1),
        "plot_id",
        "has several sample points, but no Basal_Area_Factor or Inv_Plot_Size for a tree of this "
        "diameter. Give it in FVS_StandInit.",
    )
    return factor / points


def _points_with_records(sheet: Sheet, group_header: str) -> pd.Series:
    """Return how many points have records in each tree's group, counting records left out."""
    records = replace(sheet, cells=pd.concat([sheet.cells, sheet.left_out]))
    points = records.column_text("Plot_ID")
    points = points.where(points != "", records.column_text("StandPlot_ID"))
    points = points.map({point: without_zero_decimals(point) for point in points.unique()})
    return points.groupby(records.column_text(group_header)).transform("nunique")[sheet.cells.index]


def _points_in_stand(sheet: Sheet, stated: pd.Series, findings: Findings) -> pd.Series:
    """Return each tree's ``Num_Plots``, or else the number of its stand's points with records.

    A ``Num_Plots`` of 1 is accepted for any number of points. It says that the counts are already
    those of the whole stand.
    """
    counted = _points_with_records(sheet, sheet.columns["plot_id"].header)
    findings.errors += sheet.row_messages(
        (stated != 1) & (stated < counted) & (counted > 1),
        "plot_id",
        "has trees on more points than its Num_Plots. Correct Num_Plots, or the trees' Plot_ID.",
    )
    return stated.where(stated > 0, counted)


def _points_in_plot(
    sheet: Sheet, plots: Sheet | None, stated: pd.Series, of_stand: pd.Series, findings: Findings
) -> pd.Series:
    """Return the number by which to divide the counts of a plot that is part of a stand.

    That is the plot's own ``Num_Plots``, which is 1 unless the plot is a cluster of points.
    """
    in_plot = _points_with_records(sheet, sheet.columns["plot_id"].header)
    in_stand = _points_with_records(sheet, "Stand_ID")
    if plots is not None and find_name("Stand_ID", plots.cells):
        all_stand_ids = pd.concat([plots.cells, plots.left_out])[plots.column_text("Stand_ID").name]
        listed_points = plot_values_for_trees(
            sheet, plots, plots.column_text("Stand_ID").map(all_stand_ids.value_counts())
        )
        in_stand = in_stand.clip(lower=listed_points.astype(float))
    repeats_the_stand = (stated > 1) & ((stated == of_stand) | (stated == in_stand))
    repeats_the_stand &= (in_plot.max() == 1) & (in_stand > 1)
    if repeats_the_stand.any():
        findings.note(
            f"{sheet.name}: the plots' Num_Plots is that of their stands, so each plot is read as "
            "one point."
        )
    # A stand that claims fewer points than it has gives counts per acre of the whole stand.
    share = (of_stand.where(of_stand > 0) / in_stand).clip(upper=1).fillna(1)
    return stated.mask(repeats_the_stand, 1).where(stated > 0, in_plot * share)
