"""What a record of FVS's tree table stands for, by the sampling design of its stand.

The rules are those of FVS's keyword DESIGN.
"""

from dataclasses import replace

import pandas as pd

from standwise.errors import InputError
from standwise.field.attributes import tree_basal_area_m2
from standwise.io.fvs_codes import METRIC_VARIANTS
from standwise.io.sheets.ids import of_plots
from standwise.io.sheets.names import find_name, key
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

DESIGN_COLUMNS = ("Variant", "Basal_Area_Factor", "Inv_Plot_Size", "Brk_DBH", "Num_Plots")
DEFAULT_INVERSE_ACRES, DEFAULT_BREAK_IN = 300.0, 5.0


def with_fvs_design(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """The trees in their variant's units, each with its expansion if the design is given."""
    variants = _design_cells(sheet, plots, "Variant").str.upper().str.removeprefix("FVS")
    is_metric = variants.isin(METRIC_VARIANTS)
    if is_metric.any() and not is_metric.all():
        raise InputError(
            f"{sheet.name} has stands of metric and of US variants. Choose one kind with where "
            "in [trees]."
        )
    for quantity in {"dbh_cm", "height_m"} & sheet.columns.keys() - sheet.declared.keys():
        header = sheet.columns[quantity].header
        if is_metric.any() and key(header) in ("dbh", "diameter", "ht"):
            sheet = sheet.reading(quantity, header)
    if "count" in sheet.columns:
        count = sheet.positive("count", findings, or_zero=True)
        sheet = sheet.with_numbers("count", "trees of the record", count.replace(0, 1))
    factor = _per_hectare(sheet, plots, bool(is_metric.any()), findings)
    if factor.notna().any() and "trees_per_ha" not in sheet.columns | sheet.declared:
        return sheet.with_numbers("trees_per_ha", "trees per ha by the design", factor)
    if "count" not in sheet.declared:
        findings.errors += sheet.about(
            sheet.numbers("count", findings) % 1 > 0,
            None,
            "Tree_Count is not a whole number, and the design is not given. List the table "
            'FVS_StandInit too in file, or set columns = { trees_per_acre = "Tree_Count", '
            'count = "" } in [trees] if that is what it holds.',
        )
    return sheet


def _design_cells(sheet: Sheet, plots: Sheet | None, name: str) -> pd.Series:
    """A column of the plot sheet for each tree, or else that of the trees' stand table."""
    cells = sheet.own(name)
    if plots is None or find_name(name, plots.cells) is None:
        return cells
    given = of_plots(sheet, plots, plots.own(name)).fillna("")
    return given.where(given != "", cells).astype(str)


def _per_hectare(
    sheet: Sheet, plots: Sheet | None, is_metric: bool, findings: Findings
) -> pd.Series:
    cells = {name: _design_cells(sheet, plots, name) for name in DESIGN_COLUMNS[1:]}
    design = replace(sheet, cells=pd.DataFrame(cells), columns={})
    large, small, limit, points = (design.own_numbers(name, findings) for name in cells)
    if large.isna().all() and small.isna().all():
        return large
    hectares, cm, m2 = (1.0, 1.0, 1.0) if is_metric else (ACRE_HA, INCH_CM, FOOT_M**2)
    dbh_cm = sheet.numbers("dbh_cm", Findings())
    # A negative factor is the inverse of a fixed plot's area.
    large = (large * m2 / tree_basal_area_m2(dbh_cm)).where(large > 0, -large) / hectares
    small = (small / hectares).fillna(DEFAULT_INVERSE_ACRES / ACRE_HA)
    is_small = (dbh_cm - (limit * cm).fillna(DEFAULT_BREAK_IN * INCH_CM)).round(6) < 0
    factor = small.where(is_small, large)
    return factor.where(factor > 0) / _points_in_plot(sheet, points)


def _points_in_plot(sheet: Sheet, in_stand: pd.Series) -> pd.Series:
    """How many of FVS's sample points each of our plots has: all of its stand's, or one."""
    stands, points = sheet.own("Stand_ID"), sheet.own("Plot_ID")
    with_trees = points.groupby(stands).transform("nunique")
    in_stand = in_stand.where(in_stand > 0, with_trees)
    if key(sheet.columns["plot_id"].header) == "standid":
        return in_stand
    # Counts that are already per acre of the stand come with fewer points than they lie on.
    return (in_stand / with_trees).clip(upper=1)
