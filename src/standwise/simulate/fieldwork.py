"""A field crew's sheets from a simulated forest, with the errors that a good crew makes."""

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from standwise.simulate.forest import MIN_TALLIED_DBH_CM, Forest

_HEIGHT_SHARE = 0.3
_DBH_ERROR_CM = 0.3
_HEIGHT_ERROR = 0.04
_STEM_ERROR_M = 0.4


def survey_forest(forest: Forest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The plot sheet and the tree sheet of a random sample of circular plots."""
    scenario = forest.scenario
    random = scenario.random("survey")
    centres = _place_plots(random, forest)
    ids = np.array([f"P{n:0{len(str(len(centres)))}}" for n in range(1, len(centres) + 1)])
    x, y = random.normal(centres, scenario.position_error_m).round(2).T
    plots = pd.DataFrame({"plot_id": ids, "x": x, "y": y, "radius_m": scenario.plot_radius_m})
    trees = forest.trees
    if scenario.visit_before_felling and len(forest.felled):
        trees = pd.concat([trees, forest.felled]).sort_index()
    stems = KDTree(trees[["x", "y"]].to_numpy(), balanced_tree=False)
    found = stems.query_ball_point(centres, scenario.plot_radius_m, return_sorted=True)
    plot = np.repeat(np.arange(len(ids)), [len(rows) for rows in found])
    trees = trees.iloc[np.concatenate(found).astype(int)]
    sheet = _measure(random, trees.assign(plot_id=ids[plot]))
    if scenario.mapped_stems:
        offsets = trees[["x", "y"]].to_numpy() - centres[plot]
        sheet = sheet.assign(**_map_stems(scenario.random("stem map"), offsets))
    unvisited = scenario.random("visits").permutation(ids)[
        : round(scenario.unvisited_share * len(ids))
    ]
    tallied = (sheet["dbh_cm"] >= MIN_TALLIED_DBH_CM) & ~sheet["plot_id"].isin(unvisited)
    return plots, sheet[tallied].reset_index(drop=True)


def _place_plots(random: np.random.Generator, forest: Forest) -> NDArray[np.float64]:
    """Random points in the stands, from north to south. Plots overlap only when they must."""
    scenario = forest.scenario
    points = random.random((20 * scenario.plots + 200, 2)) * [forest.width_m, forest.height_m]
    points = points[shapely.contains_xy(shapely.union_all(forest.stands["outline"]), *points.T)]
    index = KDTree(points)
    taken, blocked = np.zeros((2, len(points)), dtype=bool)
    for position in range(len(points)):
        if not blocked[position]:
            taken[position] = True
            blocked[index.query_ball_point(points[position], 2 * scenario.plot_radius_m)] = True
    chosen = points[np.argsort(~taken, kind="stable")[: scenario.plots]]
    return chosen[np.argsort(-chosen[:, 1])]


def _measure(random: np.random.Generator, trees: pd.DataFrame) -> pd.DataFrame:
    dbh = random.normal(trees["dbh_cm"], _DBH_ERROR_CM).round(1)
    height = trees["height_m"] * random.normal(1, _HEIGHT_ERROR, len(trees))
    is_height_tree = trees["live"] & (random.random(len(trees)) < _HEIGHT_SHARE)
    return pd.DataFrame(
        {
            "plot_id": trees["plot_id"].to_numpy(),
            "species": trees["species"].to_numpy(),
            "dbh_cm": dbh,
            "height_m": height.where(is_height_tree).round(1).to_numpy(),
            "status": np.where(trees["live"], "live", "dead"),
            "volume_m3": (trees["volume_m3"] * (dbh / trees["dbh_cm"]) ** 2).round(4).to_numpy(),
        }
    )


def _map_stems(random: np.random.Generator, offsets: NDArray) -> dict[str, NDArray]:
    east, north = random.normal(offsets, _STEM_ERROR_M).T
    return {
        "azimuth_deg": np.degrees(np.arctan2(east, north)).round() % 360,
        "distance_m": np.hypot(east, north).round(1),
    }
