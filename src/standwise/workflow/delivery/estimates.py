"""From maps to the means, errors, tables and tree lists of stands, and the totals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from standwise.field.heights import shared_height_error
from standwise.field.merging import merge_records
from standwise.field.stand_tables import stand_table
from standwise.io.fvs import MERGED_RECORDS
from standwise.models.areas.weighted_height import with_error_of_weights
from standwise.models.inventory import area_means, with_agreeing_sizes
from standwise.models.parts import fit_within_wholes
from standwise.models.spatial.threads import one_blas_thread
from standwise.progress import announce, track
from standwise.units import is_size
from standwise.workflow.delivery.mapping import Maps
from standwise.workflow.modelling.fitting import FittedModel

TREES_AT_ONCE = 2_000_000
"""The most records that a batch of stands could draw before they are merged."""


@dataclass(frozen=True)
class Estimates:
    """In SI units. The first three tables have a row for each stand, each group and ``all``."""

    areas: pd.DataFrame
    """``name``, ``kind``, ``area_ha``, ``mapped_ha``, ``extrapolated_pct`` and ``moved``."""
    mean: pd.DataFrame
    se: pd.DataFrame
    listed: NDArray[np.intp]
    """The rows that get a table and a tree list: the mapped stands, or with no stands, ``all``."""
    stand_tables: pd.DataFrame | None
    tree_lists: pd.DataFrame | None


@one_blas_thread()
def estimate_areas(fitted: FittedModel, maps: Maps, class_width_cm: float) -> Estimates:
    areas = maps.areas
    mean = area_means(areas.weights, maps.prediction.mean)
    announce("Estimating the errors of stands and totals")
    se = with_error_of_weights(areas, mean, maps.area_se(fitted))[fitted.attributes]
    if "lorey_height" in se and fitted.model.trees is not None:
        shared = shared_height_error(fitted.model.trees) * mean["lorey_height"]
        se["lorey_height"] = np.hypot(se["lorey_height"], shared)
    table = areas.table.assign(moved=False)
    is_mapped = np.diff(areas.weights.indptr) > 0
    extrapolated = 100 * (areas.weights @ (maps.applicability > 1))
    table["extrapolated_pct"] = np.where(is_mapped, extrapolated.round(6), np.nan)
    stand_tables = tree_lists = None
    listed = np.flatnonzero(((table["kind"] == "stand") | (len(table) == 1)) & is_mapped)
    if fitted.model.trees is not None:
        reached, stand_tables, tree_lists = _draw_trees(fitted, maps, mean, listed, class_width_cm)
        table.loc[reached.index, "moved"] = reached.pop("moved")
        moved = fit_within_wholes(reached[table["moved"][reached.index]], fitted.model.parts)
        mean = _carry_into_totals(mean, moved, maps)
    mean = mean[fitted.attributes]
    return Estimates(table, mean, se.where(mean.notna()), listed, stand_tables, tree_lists)


def _draw_trees(
    fitted: FittedModel, maps: Maps, mean: pd.DataFrame, listed: NDArray[np.intp], width_cm: float
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The values that the lists add up to, the stand tables, and the merged lists."""
    trees = fitted.model.trees
    assert trees is not None
    trees = trees[["species", "dbh_cm", "height_m", "volume_m3"]].astype({"species": "category"})
    names = pd.Categorical(maps.areas.table["name"], maps.areas.table["name"].unique())
    reached, tables, lists = [], [], []
    batches = np.array_split(listed, 1 + len(listed) * len(trees) // TREES_AT_ONCE)
    for batch in track(batches, "Drawing tree lists"):
        weights = maps.areas.weights[batch]
        used = np.unique(weights.indices)
        drawn = sparse.coo_array((0, len(trees)))
        reached.append(mean.iloc[batch].assign(moved=False))
        if len(batch):
            raked = fitted.model.tree_lists(
                maps.units.take(used), mean.iloc[batch], weights[:, used]
            )
            drawn, reached[-1] = raked.weights.tocoo(), raked.targets.assign(moved=raked.moved)
        records = trees.iloc[drawn.col].reset_index(drop=True)
        records.insert(0, "stand_id", names[batch][drawn.row])
        records.insert(4, "trees_per_ha", drawn.data)
        tables.append(stand_table(records, width_cm))
        merged = merge_records(records, MERGED_RECORDS)
        lists.append(merged.sort_values(["stand_id", "species", "dbh_cm"]))
    return pd.concat(reached), *(pd.concat(parts, ignore_index=True) for parts in (tables, lists))


def _carry_into_totals(mean: pd.DataFrame, moved: pd.DataFrame, maps: Maps) -> pd.DataFrame:
    """Where a stand's values had to be moved, so are those of the areas that it is part of."""
    if moved.empty:
        return mean
    sums = [name for name in mean if not is_size(name)]
    shift = (moved[sums] - mean.loc[moved.index, sums]).reindex(maps.areas.parcels.stand).fillna(0)
    mean = mean.copy()
    mean[sums] += maps.areas.makeup @ shift.to_numpy()
    mean.loc[moved.index, sums] = moved[sums]
    return with_agreeing_sizes(mean)
