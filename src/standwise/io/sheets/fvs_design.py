"""Work out the trees per hectare that each record of FVS's tree table stands for.

FVS is the Forest Vegetation Simulator. It samples a *stand* at one or more *points*. A Standwise
*plot* may be a whole stand, a single point, or a *cluster* of several points. A *record* is a row
of the tree table, and ``Tree_Count`` says how many trees were counted on it.

The sampling *design* is four numbers, whose rules are those of FVS's keyword DESIGN:

- ``Brk_DBH`` is the diameter that parts small trees from large ones.
- ``Inv_Plot_Size`` is one over the area of the small trees' plot, so 100 means 1/100 acre.
- ``Basal_Area_Factor`` is the factor of the large trees' prism. A negative value is instead one
  over the area of their fixed plot, so -10 means 1/10 acre.
- ``Num_Plots`` is the number of points, by which the counts are divided.

So a small tree with an ``Inv_Plot_Size`` of 100, in a stand of 4 points, stands for 25 trees per
acre. The design of stands is in the table ``FVS_StandInit``, and that of points in
``FVS_PlotInit``. ``with_design_table`` copies it to the trees, and ``with_fvs_design`` applies it.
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
"""FVS's default design, in which trees under 5 inches are tallied on a plot of 1/300 acre."""

POINT_HEADER = "{} in FVS_PlotInit"
"""The header under which the trees hold a design column of their point."""
STAND_MATCH = "match in FVS_StandInit"
"""The header under which the trees hold one of the three values below."""
ONE_ROW, NO_ROW, SEVERAL_ROWS = "one row", "no row", "several rows"
"""How many rows of FVS_StandInit describe a tree's stand. These are text, as all cells are."""


def with_design_table(trees: Sheet, table: Sheet, findings: Findings) -> Sheet:
    """Return the trees with the design columns of FVS's table of stands or of points."""
    if table.cells.empty or trees.cells.empty:
        return trees
    is_of_points = lists_points(table)
    keys_of = point_keys if is_of_points else stand_keys
    # ``fvs_keys.Keys`` holds each row's control number and its ``id``. ``in_order`` lists these
    # columns, and ``of_rows`` keeps some of their rows.
    tree_keys, table_keys = keys_of(trees), keys_of(table)
    design = pd.DataFrame(
        {name: _design_text(table, name, findings) for name in DESIGN_COLUMNS}, dtype=str
    )
    # A row that only repeats another is dropped, so that it does not make its stand ambiguous.
    designs_with_keys = pd.concat([design, *table_keys.in_order], axis=1, ignore_index=True)
    table_keys = table_keys.of_rows(~designs_with_keys.duplicated())
    rows = matching_rows(tree_keys, table_keys)
    columns = {
        POINT_HEADER.format(name) if is_of_points else name: rows.map(design[name]).fillna("")
        for name in DESIGN_COLUMNS
        if find_name(name, table.cells)
    }
    if not is_of_points:
        columns[STAND_MATCH] = _stand_matches(tree_keys.id, table_keys.id, is_matched=rows.notna())
        names_stands = (tree_keys.id != "").any()
        if names_stands and (columns[STAND_MATCH] == NO_ROW).all():
            raise InputError(
                f"No stand of {table.name} ({listing(table_keys.id, 3)}) is in {trees.name} "
                f"({listing(tree_keys.id.unique(), 3)}). Give both tables the same Stand_ID."
            )
    return _with_design_columns(trees, columns, design)


def _with_design_columns(
    trees: Sheet, columns: dict[str, pd.Series], design: pd.DataFrame
) -> Sheet:
    """Return the trees with more ``columns``, whose values come from the ``design`` table."""
    # A column that the tree table has itself is not replaced.
    added = {
        name: values.astype(str)
        for name, values in columns.items()
        if not find_name(name, trees.cells)
    }
    cells = trees.cells.assign(**added)
    # The new columns may be what first shows the table to be FVS's, and so gives a bare DBH its
    # unit. So the headers are matched again. A column whose unit was known already keeps it.
    matches = trees.layout.match(cells.columns, trees.source.columns)
    best_matches = {quantity: candidates[0] for quantity, candidates in matches.items()}
    with_known_unit = {name: column for name, column in trees.columns.items() if column.factor}
    # ``Sheet.stored`` is the set of cell texts that are always read with a decimal point. Standwise
    # wrote the design's numbers, so "2.296" among them must not be taken for thousands.
    written_numbers = set(design[list(DESIGN_NUMBERS)].to_numpy().ravel())
    return replace(
        trees,
        cells=cells,
        columns=best_matches | with_known_unit,
        stored=trees.stored | written_numbers,
    )


def _stand_matches(tree_ids: pd.Series, table_ids: pd.Series, is_matched: pd.Series) -> pd.Series:
    """Return ``ONE_ROW``, ``NO_ROW`` or ``SEVERAL_ROWS`` for each tree, from the stands' ids.

    ``is_matched`` marks the trees whose one row was found, by any key.
    """
    is_id_repeated = tree_ids.map(table_ids.value_counts()) > 1
    matches = pd.Series(NO_ROW, index=tree_ids.index, dtype=str)
    matches[is_id_repeated] = SEVERAL_ROWS
    matches[is_matched] = ONE_ROW
    return matches


def _design_text(table: Sheet, name: str, findings: Findings) -> pd.Series:
    """Return a design column with its numbers written in one way, whatever the file's was."""
    if name not in DESIGN_NUMBERS:
        return table.column_text(name)
    numbers = _numbers(table, name, findings)
    return numbers.map(repr, na_action="ignore").astype(str).fillna("")


def _numbers(sheet: Sheet, name: str, findings: Findings) -> pd.Series:
    """Return a column as numbers, which are all missing if the sheet lacks it."""
    if header := find_name(name, sheet.cells):
        return sheet.column_numbers(header, findings)
    return pd.Series(float("nan"), index=sheet.cells.index)


def without_working_columns(sheet: Sheet) -> Sheet:
    """Return the trees without the columns that were added only to work out their expansion."""
    working = [STAND_MATCH, *map(POINT_HEADER.format, DESIGN_COLUMNS)]
    return replace(sheet, cells=sheet.cells.drop(columns=working, errors="ignore"))


def with_fvs_design(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the trees in their variant's units, with their expansion if the design is given."""
    is_metric = _is_metric(sheet, plots)
    if is_metric:
        sheet = _in_metric_units(sheet)
    if "count" in sheet.columns:
        count = sheet.positive("count", findings, or_zero=True)
        # FVS reads a count of 0 as one tree.
        sheet = sheet.with_numbers("count", "trees of the record", count.replace(0, 1))
    # The design is not applied if the sheet has a column of trees per hectare (``columns``), or
    # the user's setting mentions one (``declared``), even as "" to say that there is none.
    if "trees_per_ha" in sheet.columns or "trees_per_ha" in sheet.declared:
        return sheet
    factor = _trees_per_hectare(sheet, plots, is_metric, findings)
    if "count" not in sheet.declared:
        # Without a design, a count such as 12.5 is probably trees per acre already.
        has_diameter = sheet.numbers("dbh_cm", Findings()) > 0
        is_fraction = sheet.numbers("count", findings) % 1 > 0
        findings.errors += sheet.row_messages(
            factor.isna() & has_diameter & is_fraction,
            None,
            "Tree_Count is not a whole number, and the design is not given. List the table "
            'FVS_StandInit too in file, or set columns = { trees_per_acre = "Tree_Count", '
            'count = "" } in [trees] if that is what it holds.',
        )
    if factor.isna().all():
        return sheet
    return sheet.with_numbers("trees_per_ha", "trees per ha by the design", factor)


def _in_metric_units(sheet: Sheet) -> Sheet:
    """Return the trees with FVS's columns read in centimetres and metres, not inches and feet."""
    for quantity in ("dbh_cm", "height_m"):
        if quantity in sheet.columns and quantity not in sheet.declared:
            header = sheet.columns[quantity].header
            if name_key(header) in ("dbh", "diameter", "ht"):
                sheet = sheet.with_quantity(quantity, header, factor=1.0)
    return sheet


def _is_metric(sheet: Sheet, plots: Sheet | None) -> bool:
    """Return whether the stands' variants of FVS are metric. A mix of the two kinds is refused."""
    sources = [sheet.column_text(POINT_HEADER.format("Variant")), sheet.column_text("Variant")]
    if plots is not None:
        sources.insert(0, plot_values_for_trees(sheet, plots, plots.column_text("Variant")))
    # Each tree takes the first variant that is filled in: its plot's, its point's or its stand's.
    candidates = pd.concat(sources, axis=1).astype(str).replace("", None)
    variants = candidates.bfill(axis=1).iloc[:, 0].dropna()
    is_metric = variants.str.upper().str.removeprefix("FVS").isin(METRIC_VARIANTS)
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
        if is_by_stand(sheet):
            # FVS ignores the designs of points when it runs a whole stand.
            of_plot[name] = pd.Series(float("nan"), index=sheet.cells.index)
        else:
            of_plot[name] = of_point
        if plots is not None:
            in_plot_sheet = _numbers(plots, name, findings)
            given = plot_values_for_trees(sheet, plots, in_plot_sheet).astype(float)
            of_plot[name] = given.fillna(of_plot[name])
    return pd.DataFrame(of_plot), pd.DataFrame(of_stand)


def _trees_per_hectare(
    sheet: Sheet, plots: Sheet | None, is_metric: bool, findings: Findings
) -> pd.Series:
    """Return the trees per hectare that one counted tree of each record stands for.

    The result is missing where FVS's tables give no design. The size or prism factor that
    ``[plots]`` gives is then used for that tree.
    """
    of_plot, of_stand = _designs(sheet, plots, findings)
    design = of_plot.fillna(of_stand)
    has_design = design["Basal_Area_Factor"].notna() | design["Inv_Plot_Size"].notna()
    findings.errors += sheet.row_messages(
        ~has_design & (sheet.column_text(STAND_MATCH) == SEVERAL_ROWS),
        str(sheet.column_text("Stand_ID").name),
        "has several rows in FVS_StandInit, so its design is not known. Keep one row each.",
    )
    dbh_cm = sheet.numbers("dbh_cm", Findings())
    factor = _factors_on_one_point(
        design, has_design, dbh_cm, sheet.column_text("Stand_ID"), is_metric
    )
    if is_by_stand(sheet):
        points = _points_in_stand(sheet, design["Num_Plots"], findings)
    else:
        points = _points_in_plot(
            sheet, plots, of_plot["Num_Plots"], of_stand["Num_Plots"], findings
        )
    # The size in [plots] is that of one point, so it cannot complete the design of several.
    is_partly_given = design.notna().any(axis=1)
    findings.errors += sheet.row_messages(
        factor.isna() & (dbh_cm > 0) & (points > 1) & is_partly_given,
        "plot_id",
        "has several sample points, but no Basal_Area_Factor or Inv_Plot_Size for a tree of this "
        "diameter. Give it in FVS_StandInit.",
    )
    return factor / points


def _factors_on_one_point(
    design: pd.DataFrame,
    has_design: pd.Series,
    dbh_cm: pd.Series,
    stand_ids: pd.Series,
    is_metric: bool,
) -> pd.Series:
    """Return each tree's trees per hectare, before they are divided by the number of points."""
    land_unit_ha, dbh_unit_cm, basal_area_unit_m2 = (
        (1.0, 1.0, 1.0) if is_metric else (ACRE_HA, INCH_CM, FOOT_M**2)
    )
    break_cm = (design["Brk_DBH"] * dbh_unit_cm).fillna(DEFAULT_BREAK_IN * INCH_CM)
    # Rounding keeps a tree that is exactly at the break among the large ones.
    is_small = (dbh_cm - break_cm).round(6) < 0

    basal_area_factor = design["Basal_Area_Factor"]
    by_prism = basal_area_factor * basal_area_unit_m2 / tree_basal_area_m2(dbh_cm)
    by_fixed_plot = -basal_area_factor
    large_factor = by_prism.where(basal_area_factor > 0, by_fixed_plot) / land_unit_ha
    small_factor = design["Inv_Plot_Size"] / land_unit_ha
    small_factor = small_factor.fillna(DEFAULT_INVERSE_ACRES / ACRE_HA)
    factor = small_factor.where(is_small, large_factor)

    # A stand without a design takes that of [plots], for its small trees too. There is one
    # exception. In a database that does give designs, a stand of only small trees needs no prism,
    # and its empty design means FVS's default.
    has_large_trees = (dbh_cm.notna() & ~is_small).groupby(stand_ids).transform("any")
    takes_default = ~has_large_trees & has_design.any()
    return factor.where((factor > 0) & (has_design | takes_default))


def _points_with_records(sheet: Sheet, group_header: str) -> pd.Series:
    """Return for each tree the number of points with records in its plot or its stand.

    ``group_header`` is the column of plot ids or of stand ids. Records that were left out count
    too, since they show that their point was sampled.
    """
    records = sheet.with_left_out_rows()
    points = records.column_text("Plot_ID")
    points = points.where(points != "", records.column_text("StandPlot_ID"))
    points = points.map({point: without_zero_decimals(point) for point in points.unique()})
    counts = points.groupby(records.column_text(group_header)).transform("nunique")
    return counts[sheet.cells.index]


def _points_in_stand(sheet: Sheet, stated: pd.Series, findings: Findings) -> pd.Series:
    """Return each tree's ``Num_Plots``, or else the number of its stand's points with records.

    A ``Num_Plots`` of 1 is accepted for any number of points. It says that the counts are already
    those of the whole stand.

    A ``Num_Plots`` of 0 is refused if the trees are on several points. FVS reads it as 1, but the
    user may have meant an empty cell, for which the points are counted. On one point, both give 1.
    """
    counted = _points_with_records(sheet, sheet.columns["plot_id"].header)
    findings.errors += sheet.row_messages(
        (stated != 1) & (stated < counted) & (counted > 1),
        "plot_id",
        "has trees on more points than its Num_Plots. Correct Num_Plots, or the trees' Plot_ID.",
    )
    return stated.where(stated > 0, counted)


def _points_in_plot(
    sheet: Sheet,
    plots: Sheet | None,
    stated: pd.Series,
    stated_for_stand: pd.Series,
    findings: Findings,
) -> pd.Series:
    """Return the number by which to divide the counts of a plot that is part of a stand.

    ``stated`` is the plot's own ``Num_Plots``, and ``stated_for_stand`` is its stand's. There are
    three cases, shown here for a stand of 4 points:

    1. The plot states a number, which is used. It is 1 for a point, and 2 for a cluster of two.
    2. Each plot is a single point, but states 4. That only repeats the stand's number, so 1 is
       used.
    3. The plot states none, so its points with records are counted. If the stand claims fewer
       points than it has, its counts are already per acre of the whole stand. With a claim of 1,
       each point then holds a quarter of the stand's trees, and is divided by 1/4.
    """
    points_in_plot = _points_with_records(sheet, sheet.columns["plot_id"].header)
    points_in_stand = _known_points_in_stand(sheet, plots)

    # Cases 1 and 2: the plot states a number.
    most_points_in_a_plot = points_in_plot.groupby(sheet.column_text("Stand_ID")).transform("max")
    is_stand_of_single_points = (most_points_in_a_plot == 1) & (points_in_stand > 1)
    is_number_of_stand = (stated == stated_for_stand) | (stated == points_in_stand)
    repeats_the_stand = (stated > 1) & is_number_of_stand & is_stand_of_single_points
    if repeats_the_stand.any():
        findings.note(
            f"{sheet.name}: the plots' Num_Plots is that of their stands, so each plot is read as "
            "one point."
        )
    from_stated = stated.mask(repeats_the_stand, 1)

    # Case 3: the plot states none.
    claimed_points = stated_for_stand.where(stated_for_stand > 0)
    claimed_share = (claimed_points / points_in_stand).clip(upper=1)
    from_counted = points_in_plot * claimed_share.fillna(1)
    return from_stated.where(stated > 0, from_counted)


def _known_points_in_stand(sheet: Sheet, plots: Sheet | None) -> pd.Series:
    """Return for each tree the number of points that its stand is seen to have.

    That is the number with records, or the number in the plot sheet if empty points make it more.
    """
    with_records = _points_with_records(sheet, "Stand_ID")
    if plots is None or not find_name("Stand_ID", plots.cells):
        return with_records
    rows_by_stand = plots.with_left_out_rows().column_text("Stand_ID").value_counts()
    listed = plot_values_for_trees(sheet, plots, plots.column_text("Stand_ID").map(rows_by_stand))
    return with_records.clip(lower=listed.astype(float))
