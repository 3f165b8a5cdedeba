"""Find each tree's stand, and the share of each stand's stems and volume that was detected."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.notes import Findings, Note, counted, listing
from standwise.workflow.presentation import Presentation

NO_STAND = -1
AREA_TOLERANCE = 0.05
"""Two areas of a stand differ if they are more than this share of it apart."""
M2_PER_HA = 1e4


class StandTally:
    """Assigns batches of trees to stands, and adds up their number and volume in each."""

    def __init__(self, stands: gpd.GeoDataFrame, presentation: Presentation) -> None:
        self._stands, self._presentation = stands, presentation
        self._outlines = stands.geometry.to_numpy()
        self._index = shapely.STRtree(self._outlines)
        self._sums: dict[str, NDArray] = {"stems": np.zeros(len(stands))}

    def add(self, x: NDArray, y: NDArray, volume_m3: NDArray | None) -> NDArray[np.object_]:
        """Count some trees, and return the id of each one's stand, or None outside all stands.

        Where stands overlap or meet, a tree belongs to the first.
        """
        stand_of_tree = np.full(len(x), NO_STAND)
        if len(x):
            near = np.sort(self._index.query(shapely.box(x.min(), y.min(), x.max(), y.max())))
            tops = shapely.STRtree(shapely.points(x, y))
            stand, tree = tops.query(self._outlines[near], "intersects")
            tree, first = np.unique(tree, return_index=True)
            stand_of_tree[tree] = near[stand[first]]
        for name, values in (("stems", np.ones(len(x))), ("volume", volume_m3)):
            if values is not None:
                sums = np.bincount(stand_of_tree - NO_STAND, values, len(self._stands) + 1)[1:]
                self._sums[name] = self._sums.get(name, 0) + sums
        # The appended None serves the trees without a stand, whose index is -1.
        return np.append(self._stands["stand_id"].to_numpy(object), [None])[stand_of_tree]

    def shares(self, searched: shapely.Geometry, unit_m: float, findings: Findings) -> pd.DataFrame:
        """Return a row for each stand, with what was detected there and what was estimated.

        ``searched`` is the land that the lidar's files cover. A stand gets no percentages if less
        of it was searched than the inventory mapped.
        """
        stands, polygon_area = self._stands, shapely.area(self._outlines)
        polygon_ha = polygon_area * unit_m**2 / M2_PER_HA
        searched_ha = polygon_ha * _covered_share(self._outlines, searched)
        mapped_ha = (stands["area_ha"] * stands["mapped_pct"].fillna(0) / 100).to_numpy()
        is_searched = searched_ha >= (1 - AREA_TOLERANCE) * mapped_ha
        table = pd.DataFrame({"stand_id": stands["stand_id"]})
        for name, detected in self._sums.items():
            measure = self._presentation.measure(name)
            table[f"detected_{name}"] = detected * measure.factor * measure.areas_per_ha
            if f"{name}_total" in stands:
                estimated = table[f"estimated_{name}"] = stands[f"{name}_total"]
                comparable = estimated.where(is_searched & (estimated > 0))
                table[f"detected_{name}_pct"] = 100 * table[f"detected_{name}"] / comparable
        table["detected_stems"] = self._sums["stems"].astype(int)

        findings.notes += _summary(table)
        if not is_searched.all():
            findings.note(
                "These stands have no detected shares, because the inventory mapped more of them "
                f"than this lidar covers: {listing(stands['stand_id'][~is_searched])}."
            )
        is_masked = is_searched & (stands["area_ha"] < (1 - AREA_TOLERANCE) * polygon_ha)
        if is_masked.any():
            findings.note(
                "Parts of these stands lie outside the inventory's mask, and any trees there are "
                f"counted as detected: {listing(stands['stand_id'][is_masked])}."
            )
        return table


def _covered_share(outlines: NDArray[np.object_], land: shapely.Geometry) -> NDArray[np.float64]:
    """Return the share of each outline that lies on some land."""
    shapely.prepare(land)
    share = shapely.intersects(land, outlines).astype(float)
    is_cut = (share > 0) & ~shapely.covers(land, outlines)
    cut = shapely.make_valid(outlines[is_cut])
    share[is_cut] = shapely.area(shapely.intersection(cut, land)) / shapely.area(cut)
    return share


def _summary(table: pd.DataFrame) -> list[Note]:
    """Return a note on the detected shares of all the stands that have them."""
    phrases, stand_count = [], 0
    for name in ("stems", "volume"):
        if f"detected_{name}_pct" in table and len(
            known := table.dropna(subset=f"detected_{name}_pct")
        ):
            share = known[f"detected_{name}"].sum() / known[f"estimated_{name}"].sum()
            phrases.append(f"{share:.0%} of the estimated {name}")
            stand_count = max(stand_count, len(known))
    if not phrases:
        return []
    fact = f"In {counted(stand_count, 'stand')}, the detected trees hold {' and '.join(phrases)}."
    return [Note(fact, "detected_shares.csv has each stand.")]
