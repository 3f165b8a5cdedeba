"""Give the trees of all visits heights and volumes that agree from one visit to the next."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from standwise.field.growth.linking import Remeasurements
from standwise.field.growth.stature import Stature, from_stature, stature_m
from standwise.field.heights import fill_heights, transform_diameter


def completed_sizes(
    trees: pd.DataFrame, remeasured: Remeasurements, fills_volumes: bool
) -> pd.DataFrame:
    """Return the standing trees of ``Visits`` with the gaps in their heights filled.

    A tree that was measured at any visit carries that stature to the others. The rest get theirs
    from the height curves, once for each tree. With ``fills_volumes``, gaps in the sheet's volumes
    are filled too, from the tree's other visits or else from the other trees.
    """
    links = remeasured.trees[remeasured.trees["later_dbh_cm"].notna()]
    ends = [trees.index.get_indexer(links[name]) for name in ("row", "later_row")]
    graph = sparse.coo_array((np.ones(len(links)), ends), shape=(len(trees), len(trees)))
    identity = pd.Series(connected_components(graph, directed=False)[1], trees.index)
    is_live = trees["live"]
    is_last = ~identity[trees["year"].sort_values().index].duplicated(keep="last")[trees.index]
    for column in ["height_m", *["volume_m3"] * fills_volumes]:
        growth = Stature.fit(column, trees[is_live], remeasured.trees)
        of_size = np.exp(growth.exponent * transform_diameter(trees["dbh_cm"]))
        own = pd.Series(stature_m(column, trees[column], trees["dbh_cm"]) / of_size, trees.index)
        own = own.groupby(identity).transform("mean")
        if column == "height_m":
            carried = trees.assign(height_m=from_stature(column, own * of_size, trees["dbh_cm"]))
            filled = fill_heights(carried[is_last]).height_m.reindex(trees.index)
            modelled = pd.Series(stature_m(column, filled, trees["dbh_cm"]) / of_size, trees.index)
            own = own.fillna(modelled.groupby(identity).transform("mean"))
        else:
            own = own.fillna(own.where(is_live).groupby(trees["plot_id"]).transform("median"))
            own = own.fillna(own[is_live].median())
        values = pd.Series(from_stature(column, own * of_size, trees["dbh_cm"]), trees.index)
        trees = trees.assign(**{column: trees[column].fillna(values.where(is_live))})
    return trees
