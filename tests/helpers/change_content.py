"""A made-up change for the content of ``report_content``, with figures that are easy to check."""

from dataclasses import replace
from datetime import date

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from report_content import with_limits

from standwise.dates import DateRange
from standwise.report.content import ChangeContent
from standwise.sources.change.alignment import Offsets

OFFSETS = Offsets(
    0.9144, -0.3048, 0.1524, pixel_m=1, are_thinned_alike=True, opening_m=0, differ_in_foliage=False
)


def with_change(content, cut=(0, 4), uncompared=(), **fields):
    """Every stand grows by a fifth of its later stock in five years, with an error of a tenth.

    Of the stands at the positions ``cut``, every second is clearcut and the others partly. Each
    loses as much as its later stock, with an error of a tenth too.
    """
    stands = content.stands.reset_index(drop=True)
    names = [name for name, measure in content.attributes.items() if measure.total_unit]
    area = stands["area"].mask(stands.index.isin(uncompared), 0)
    parts = []
    for name in names:
        later = stands[name] * area
        sums = pd.DataFrame({"later": later, "growth": later / 5, "compared_area": area})
        sums = sums.assign(removed=later * stands.index.isin(cut), whole=stands["area"])
        levels = {"all": sums.sum().to_frame("all").T}
        if "group" in stands:
            levels["group"] = sums.groupby(stands["group"]).sum()
        levels["stand"] = sums.set_axis(stands["stand_id"])
        parts.append(pd.concat(levels, names=["level", "area"]).assign(attribute=name))
    table = pd.concat(parts).reset_index()
    table["change"] = table["growth"] - table["removed"]
    table["earlier"] = table["later"] - table["change"]
    table[["growth_se", "removed_se"]] = table[["growth", "removed"]] / 10
    table["change_se"] = np.hypot(table["growth_se"], table["removed_se"])
    table = with_limits(table, "growth", "removed", "change")
    compared = table["compared_area"].where(table["compared_area"] > 0)
    for figure in table.filter(regex="^(earlier|later|growth|removed|change)"):
        table[f"total_{figure}"] = table[figure].where(compared > 0)
        table[figure] /= compared
    table["compared_pct"] = 100 * table["compared_area"] / table.pop("whole")

    felled = stands.iloc[list(cut)]
    disturbances = gpd.GeoDataFrame(
        {
            "disturbance_id": np.arange(len(felled)) + 1,
            "kind": np.resize(["clearcut", "partial"], len(felled)),
            "area": felled["area"].to_numpy(),
        },
        geometry=felled.geometry.to_numpy(),
    )
    for name in names:
        disturbances[f"{name}_removed"] = (felled[name] * felled["area"]).to_numpy()
        disturbances[f"{name}_removed_se"] = disturbances[f"{name}_removed"] / 10

    cells = content.cells
    centres = shapely.points(*cells.grid.centres(cells.row, cells.column))
    stand = stands.sindex.query(centres, predicate="within")[1]
    maps = content.maps[names].mul(0.2 - np.isin(stand, cut), axis=0)
    is_compared = ~np.isin(stand, uncompared)
    change = ChangeContent(
        table=table,
        disturbances=disturbances,
        cells=cells.take(is_compared),
        maps=maps[is_compared],
        earlier_dates=DateRange(date(2019, 6, 3), date(2019, 8, 20)),
        later_dates=DateRange.of_year(2024),
        seasons=5.0,
        uncompared_area=float((stands["area"] - area).sum()),
        offsets=OFFSETS,
        plot_counts={"earlier": 15, "later": 45},
        remeasured_plots=0,
        later_is_inventory=True,
    )
    return replace(content, change=replace(change, **fields))
