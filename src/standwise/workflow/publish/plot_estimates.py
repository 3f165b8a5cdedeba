"""The design-based estimates in the tables of totals and stock, in the units of the deliverables.

Beside a map they are further columns of the totals. A *cruise* has no map, and fills the usual
columns.
"""

import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.estimation.design_check import FIGURES
from standwise.estimation.estimates import Estimates
from standwise.field.stock import ALL
from standwise.report.content import Cruise
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.tables import Tables, area_names

KEYS = ["area", "attribute"]
CLOSING_COLUMNS = ["mapped_pct", "unit", "total_unit", "as_of"]


def tables_from_plots(
    estimates: Estimates, totals: pd.DataFrame, presentation: Presentation
) -> Tables:
    """Return the tables that the plots' own estimates change or add, given the map's totals."""
    from_plots, areas = estimates.from_plots, estimates.areas
    if from_plots is None:
        return {}
    if not from_plots.is_cruise:
        table = from_plots.totals.rename(columns={name: f"plots_{name}" for name in FIGURES})
        table = _converted(table, areas, areas["mapped_ha"], presentation)
        own = table.columns.drop(KEYS)
        in_order = sorted(
            own, key=lambda name: (not name.startswith("assisted"), "plots_" not in name)
        )
        table = totals.merge(table[[*KEYS, *in_order]], on=KEYS, how="left")
        return {"totals": table.astype({"plots": "Int64"})}

    # The area of a cruise is that of the stands or the mask, if there are any.
    area_ha = areas["area_ha"].where(areas["area_ha"] > 0)
    is_listed = areas["kind"] != "stand"
    table = totals[KEYS].assign(
        area_ha=totals["area"].map(area_ha[is_listed].set_axis(area_names(areas)[is_listed]))
    )
    if "area_acres" in totals:
        table["area_acres"] = table["area_ha"] * presentation.measures["area"].factor
    figures = _converted(from_plots.totals, areas, area_ha, presentation)
    table = table.merge(figures, on=KEYS, how="left").astype({"plots": "Int64"})
    tables = {"totals": table.join(totals[CLOSING_COLUMNS])}
    if from_plots.stock is not None and from_plots.classes is not None:
        labels = [*from_plots.classes.size_labels(presentation.measures["dbh"].factor), ALL]
        stock = from_plots.stock.assign(size=from_plots.stock["size"].map(dict(enumerate(labels))))
        stock.insert(1, "level", stock["area"].map(areas["kind"]))
        tables["stock"] = _converted(stock, areas, area_ha, presentation)
    return tables


def split_cruise(
    estimates: Estimates, tables: Tables, map_totals: pd.DataFrame
) -> tuple[Tables, Cruise | None]:
    """Return the tables that describe the map, and apart from them any cruise, for the report."""
    if estimates.from_plots is None or not estimates.from_plots.is_cruise:
        return tables, None
    of_map = {name: table for name, table in tables.items() if name != "stock"}
    return of_map | {"totals": map_totals}, Cruise(tables["totals"], tables.get("stock"))


def _converted(
    table: pd.DataFrame, areas: pd.DataFrame, area_ha: pd.Series, presentation: Presentation
) -> pd.DataFrame:
    """Return the table with its areas named, its means converted, and a total for each mean."""
    known = {*presentation.attributes, *ATTRIBUTES}
    table = table[table["attribute"].isin(known)].reset_index(drop=True)
    measures = [presentation.measure(name) for name in table["attribute"]]
    to_total = table["area"].map(area_ha) * [measure.areas_per_ha for measure in measures]
    means = table.filter(like="mean").mul([measure.factor for measure in measures], axis=0)
    totals = means.mul(to_total, axis=0).rename(columns=lambda name: name.replace("mean", "total"))
    counts = table.filter(["plots", "lidar_worth_plots"])
    labels = table.drop(columns=[*means, *counts]).assign(area=table["area"].map(area_names(areas)))
    return pd.concat([labels, means, totals, counts], axis=1)
