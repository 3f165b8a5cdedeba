"""Disturbances of a simulated forest: seed-tree fellings, buildings and bridges."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.simulate.scenario import Scenario

BUILDING, BRIDGE_DECK = 6, 17  # ASPRS classes
_SEED_TREES_PER_HA = 25
_CLEARING_M = 3.0
"""Trees within this distance of a structure are removed."""


class Structure(NamedTuple):
    """A building or a bridge, with the ASPRS class that its returns get."""

    outline: shapely.Polygon
    height_m: float
    """The height of the flat top above the ground at the structure's centre."""
    classification: int


def fell_to_seed_trees(
    scenario: Scenario, stands: pd.DataFrame, trees: pd.DataFrame
) -> NDArray[np.bool_]:
    """Return which trees are felled when the tallest stands are cut to seed trees.

    The seed trees are drawn at random from the thicker half of each stand's trees.
    """
    felled = np.zeros(len(trees), bool)
    tallest_first = np.argsort(-stands["top_height_m"].to_numpy())
    for position in tallest_first[: scenario.seed_tree_stands]:
        rows = np.flatnonzero(trees["stand"] == position)
        dbh = trees["dbh_cm"].to_numpy()[rows]
        larger = scenario.random("felling", position).permutation(rows[dbh >= np.median(dbh)])
        seed_tree_count = round(_SEED_TREES_PER_HA * stands["outline"].iloc[position].area / 1e4)
        felled[np.setdiff1d(rows, larger[:seed_tree_count])] = True
    return felled


def build_structures(scenario: Scenario, stands: pd.DataFrame) -> tuple[Structure, ...]:
    """Place buildings and bridges alternately, each in the middle of a different stand."""
    chosen = scenario.random("structures").permutation(len(stands))[: scenario.structures]
    structures = []
    for number, outline in enumerate(stands["outline"].iloc[chosen]):
        x, y = outline.representative_point().coords[0]
        if number % 2:  # a bridge of 80 by 12 m
            deck = shapely.box(x - 40, y - 6, x + 40, y + 6)
            structures.append(Structure(deck, height_m=18, classification=BRIDGE_DECK))
        else:  # a building of 50 by 30 m
            roof = shapely.box(x - 25, y - 15, x + 25, y + 15)
            structures.append(Structure(roof, height_m=12, classification=BUILDING))
    return tuple(structures)


def cleared_for_structures(
    structures: tuple[Structure, ...], trees: pd.DataFrame
) -> NDArray[np.bool_]:
    """Return which trees stand on or beside a structure."""
    land = shapely.union_all([structure.outline for structure in structures]).buffer(_CLEARING_M)
    return shapely.contains_xy(land, trees["x"], trees["y"])
