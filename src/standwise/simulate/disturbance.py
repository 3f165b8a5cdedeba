"""What people do to a simulated forest: fellings to seed trees, buildings and bridges."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.simulate.scenario import Scenario

BUILDING, BRIDGE_DECK = 6, 17
_SEED_TREES_PER_HA = 25
_CLEARING_M = 3.0


class Structure(NamedTuple):
    outline: shapely.Polygon
    height_m: float
    """Of its flat top, above the ground at its middle."""
    classification: int


def fell_to_seed_trees(
    scenario: Scenario, stands: pd.DataFrame, trees: pd.DataFrame
) -> NDArray[np.bool_]:
    """Which trees go when the tallest stands are felled but for a few of their larger trees."""
    felled = np.zeros(len(trees), bool)
    for position in np.argsort(-stands["top_height_m"].to_numpy())[: scenario.seed_tree_stands]:
        rows = np.flatnonzero(trees["stand"] == position)
        dbh = trees["dbh_cm"].to_numpy()[rows]
        larger = scenario.random("felling", position).permutation(rows[dbh >= np.median(dbh)])
        kept = round(_SEED_TREES_PER_HA * stands["outline"].iloc[position].area / 1e4)
        felled[np.setdiff1d(rows, larger[:kept])] = True
    return felled


def build_structures(scenario: Scenario, stands: pd.DataFrame) -> tuple[Structure, ...]:
    """Buildings and bridges in turn, each in the middle of a stand of its own."""
    chosen = scenario.random("structures").permutation(len(stands))[: scenario.structures]
    structures = []
    for number, outline in enumerate(stands["outline"].iloc[chosen]):
        x, y = outline.representative_point().coords[0]
        east, north, height, kind = (
            (40, 6, 18, BRIDGE_DECK) if number % 2 else (25, 15, 12, BUILDING)
        )
        box = shapely.box(x - east, y - north, x + east, y + north)
        structures.append(Structure(box, height, kind))
    return tuple(structures)


def in_the_way(structures: tuple[Structure, ...], trees: pd.DataFrame) -> NDArray[np.bool_]:
    land = shapely.union_all([structure.outline for structure in structures]).buffer(_CLEARING_M)
    return shapely.contains_xy(land, trees["x"], trees["y"])
