"""Join the patches of disturbances into polygons, and give each the timber that it lost.

A *patch* is the part of one disturbance in one block. A *parcel* is a stand, or what its overlaps
leave of it. Each stand's removal is divided among the patches in it, so the polygons add up to the
removal of the whole inventory.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from standwise.estimation.change.areas import AreaChange
from standwise.estimation.change.cells import Losses
from standwise.lidar.change.disturbances import KIND_NAMES, PARTIAL
from standwise.models.areas import Land
from standwise.models.change import FALLEN, ChangeModel
from standwise.sources.change.source import FlightComparison


def outline_disturbances(
    comparison: FlightComparison, land: Land | None = None
) -> gpd.GeoDataFrame:
    """Return the disturbances within some land, from the largest down.

    The columns are ``kind``, ``area_ha`` and ``patches``, which lists pairs of a block and a patch.
    """
    patches = pd.DataFrame(
        [
            ((block, patch), kind, outline)
            for block, piece in enumerate(comparison.pieces.values())
            for patch, (kind, outline) in enumerate(piece.load()[1]["patches"])
        ],
        columns=["patches", "kind", "outline"],
    )
    outlines, kinds = shapely.from_wkb(patches["outline"].to_numpy()), patches["kind"].to_numpy()
    first, second = shapely.STRtree(outlines).query(outlines, predicate="intersects")
    links = kinds[first] == kinds[second], (first, second)
    graph = sparse.csr_array(links, (len(patches), len(patches)))
    graph.eliminate_zeros()
    groups = patches.assign(outline=outlines).groupby(connected_components(graph)[1])
    joined = groups.agg({"kind": "first", "patches": list, "outline": shapely.union_all})

    pixels = comparison.pixels
    polygons = shapely.transform(
        shapely.simplify(joined["outline"].to_numpy(object), 0),  # This drops idle vertices.
        lambda places: places * pixels.cell + pixels.origin,
    )
    if land is not None:
        parcels = land.parcels["outline"].to_numpy()[land.in_all]
        tree = shapely.STRtree(parcels)
        within = [shapely.union_all(parcels[tree.query(polygon)]) for polygon in polygons]
        polygons = shapely.intersection(polygons, np.array(within, object))
        polygons = shapely.buffer(polygons, 0)  # This drops the lines where outlines only touch.
    table = gpd.GeoDataFrame(
        {
            "kind": joined["kind"].map(KIND_NAMES).astype(str),
            "area_ha": shapely.area(polygons) * pixels.unit_m**2 / 1e4,
            "patches": joined["patches"],
        },
        geometry=polygons,
        crs=pixels.crs,
    )
    table = table[table["area_ha"] > 0].sort_values("area_ha", ascending=False, kind="stable")
    return table.reset_index(drop=True)


def with_removals(
    disturbances: gpd.GeoDataFrame,
    model: ChangeModel,
    losses: Losses,
    change: AreaChange,
    land: Land,
) -> gpd.GeoDataFrame:
    """Return the polygons with the totals ``AMOUNT_removed`` and ``AMOUNT_removed_se``.

    A polygon has the relative error of the removal in its stands, and that by which it may differ
    from their other cuts.
    """
    index = losses.removed.index.to_frame(index=False)
    scales = np.where(index[["kind"]] == PARTIAL, model.coefficients[:, FALLEN], 1)
    removed = losses.removed.reset_index(drop=True) * scales
    stand = land.parcels["stand"].to_numpy().clip(0)[index["parcel"]]
    of_stand = removed.groupby(index["parcel"]).sum().reindex(stand).set_axis(index.index)
    hectares = change.areas["compared_ha"].to_numpy()[stand, None]
    per_stock = hectares / of_stand.where(of_stand > 0)
    stand_removal, stand_se = (
        change.figures[name].to_numpy()[stand] for name in ("removed", "removed_se")
    )
    # A polygon that holds all of a stand's removal has only the stand's error.
    unshared = (1 - removed / of_stand).clip(0)
    variance = losses.removed_variance.to_numpy() * (scales * per_stock * stand_removal) ** 2

    polygon = index["disturbance"].where(index["parcel"].isin(land.in_all))
    totals, shared_se, own_variance = (
        table.groupby(polygon).sum().reindex(disturbances.index, fill_value=0)
        for table in (
            removed * per_stock * stand_removal,
            removed * per_stock * stand_se,
            variance * unshared,
        )
    )
    columns = {}
    for name in totals:
        columns[f"{name}_removed"] = totals[name]
        columns[f"{name}_removed_se"] = np.sqrt(shared_se[name] ** 2 + own_variance[name])
    return disturbances.drop(columns="patches").assign(**columns)
