"""Make training trees: field trees with the heights and neighbours that the lidar gives them.

A table of training trees has the field's ``plot_id``, ``dbh_cm``, ``trees_per_ha`` and quantities,
such as ``volume_m3``. Its ``height_m`` and ``tallest_near_m`` are on the lidar's scale, and
``taller_near`` counts the taller trees near it. Trees that were matched to detected tops also have
the tops' ``crown_area_m2`` and ``is_overtopped``.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from standwise.field.crown_cover import usual_height_m
from standwise.field.heights import MIN_TREES, height_scatter
from standwise.lidar.trees.matching import match_tops
from standwise.lidar.trees.search import NEIGHBOURHOOD_M2
from standwise.units import BREAST_HEIGHT_M

DRAWS = 4
"""Each modelled height is drawn this often, so that the result owes little to the random seed."""
MIN_RELATIVE_HEIGHT = 0.5
"""A tree is tall if it has this share of the height of the tallest near it."""
TALLEST_PER_HA = np.log(2) * 1e4 / NEIGHBOURHOOD_M2
"""With this many trees to the hectare above a height, half of all neighbourhoods hold one."""
MIN_RELATIVE_DBH = 0.75
"""The scatter of heights is that of trees with this share of their plot's mean diameter by basal
area. The heights of thinner trees scatter more."""
COMPARED_TOPS = 3
"""The heights of the lidar and the field are compared on this many of each plot's tallest trees."""
APEX = ["x_m", "y_m", "height_m"]
DETECTED_COLUMNS = ["height_m", "tallest_near_m", "taller_near", "crown_area_m2", "is_overtopped"]


def with_heights(trees: pd.DataFrame, lidar_max_m: pd.Series) -> pd.DataFrame:
    """Return the trees that have a height, or can be given one.

    If no height was measured, each plot gets a usual height curve, which is scaled so that its
    thickest tree is as tall as the lidar's greatest height there. ``lidar_max_m`` has that by plot.
    """
    if trees["height_m"].isna().all():
        usual_m = usual_height_m(trees["dbh_cm"])
        relative = usual_m / usual_m.groupby(trees["plot_id"]).transform("max")
        trees = trees.assign(height_m=relative * trees["plot_id"].map(lidar_max_m).astype(float))
    return trees[(trees["height_m"] > BREAST_HEIGHT_M) & (trees["trees_per_ha"] > 0)]


def matched_trees(stems: pd.DataFrame, tops: pd.DataFrame) -> pd.DataFrame:
    """Return the mapped stems that match detected tops. Both tables have ``x_m`` and ``y_m``.

    Lidar misses the very tips, so a top would tend to match a stem that is shorter and thinner than
    its own. The stems are therefore matched again without the typical difference in height.
    """
    top_apexes, stem_apexes = (table[APEX].to_numpy() for table in (tops, stems))
    top, stem = match_tops(top_apexes, stem_apexes)
    differences_m = top_apexes[top, -1] - stem_apexes[stem, -1]
    is_measured = stems["height_measured"].to_numpy()[stem]
    if is_measured.sum() >= MIN_TREES:
        shift_m = np.median(differences_m[is_measured])
        top, stem = match_tops(top_apexes - [0, 0, shift_m], stem_apexes)
    detected = {name: tops[name].to_numpy()[top] for name in DETECTED_COLUMNS}
    return stems.iloc[stem].assign(**detected).reset_index(drop=True)


def tallest_on_plots(plots: pd.DataFrame, tops: pd.DataFrame) -> pd.Series:
    """Return the heights of the few tallest tops within each plot's ``radius_m``, indexed by plot.

    Both tables have ``x_m`` and ``y_m``.
    """
    inside = KDTree(tops[APEX[:2]]).query_ball_point(plots[APEX[:2]], plots["radius_m"])
    plot_ids = plots.index.repeat([len(rows) for rows in inside])
    heights_m = pd.Series(tops["height_m"].to_numpy()[list(chain(*inside))], plot_ids)
    return heights_m.sort_values(ascending=False).groupby(level=0).head(COMPARED_TOPS)


def tall_trees(
    trees: pd.DataFrame, quantities: Sequence[str], lidar_tallest_m: pd.Series
) -> pd.DataFrame:
    """Return the plots' tall trees, with the heights that the lidar would give them.

    A modelled height follows from the diameter alone, so diameters would seem to rise too steeply
    with such heights. Each is therefore given the scatter that measured heights have.

    Lidar misses the very tips, and trees grow between the two surveys. All heights are therefore
    scaled by the median ratio of the lidar's tallest trees on a plot to as many of the field's.
    ``lidar_tallest_m`` has the heights of the former, indexed by plot.
    """
    basal_area = trees["trees_per_ha"] * trees["dbh_cm"] ** 2
    sums = pd.DataFrame({"weight": basal_area, "weighted": basal_area * trees["dbh_cm"]})
    sums = sums.groupby(trees["plot_id"]).transform("sum")
    is_thick = trees["dbh_cm"] >= MIN_RELATIVE_DBH * sums["weighted"] / sums["weight"]
    random, scatter = np.random.default_rng(0), height_scatter(trees[is_thick])
    drawn = pd.concat([trees.assign(draw=draw) for draw in range(DRAWS)], ignore_index=True)
    factor = random.lognormal(-(scatter**2) / 2, scatter, len(drawn))
    height_m = BREAST_HEIGHT_M + (drawn["height_m"] - BREAST_HEIGHT_M) * factor
    height_m = drawn["height_m"].where(drawn["height_measured"], height_m)
    drawn[list(quantities)] = drawn[list(quantities)].mul(height_m / drawn["height_m"], axis=0)
    drawn = drawn.assign(height_m=height_m).sort_values("height_m", ascending=False, kind="stable")

    plots = drawn.groupby(["plot_id", "draw"])
    seen = lidar_tallest_m.dropna().groupby(level=0)
    tallest = drawn[plots.cumcount() < drawn["plot_id"].map(seen.size()).astype(float)]
    ratios = (seen.mean() / tallest.groupby("plot_id")["height_m"].mean()).dropna()
    drawn["height_m"] *= ratios.median() if len(ratios) else 1
    # On a large plot, the tallest tree of a neighbourhood is typically not the plot's tallest.
    taller_per_ha = plots["trees_per_ha"].cumsum() - drawn["trees_per_ha"]
    of_tallest = drawn["height_m"].where(taller_per_ha < TALLEST_PER_HA)
    typical_m = of_tallest.groupby([drawn["plot_id"], drawn["draw"]]).transform("min")
    drawn["tallest_near_m"] = np.maximum(typical_m, drawn["height_m"])
    drawn["taller_near"] = taller_per_ha * NEIGHBOURHOOD_M2 / 1e4
    is_tall = drawn["height_m"] >= (MIN_RELATIVE_HEIGHT * typical_m).clip(lower=BREAST_HEIGHT_M)
    return drawn[is_tall].drop(columns="draw").reset_index(drop=True)
