"""Scans of trees whose places, heights and crowns are known."""

import numpy as np
import pandas as pd
from clouds import SOUTH, WEST, hills
from scipy.spatial import KDTree


def stand_of_cones(width=120, depth=80, spacing=7.0, seed=0):
    """Trees of 15 to 30 m on a jittered lattice, in metres from the south-west corner."""
    random = np.random.default_rng(seed)
    x, y = np.mgrid[4 : width - 3 : spacing, 4 : depth - 3 : spacing].reshape(2, -1)
    x, y = random.uniform(-1, 1, (2, len(x))) + np.array([x, y])
    return pd.DataFrame({"x": x, "y": y, "height": random.uniform(15, 30, len(x)), "radius": 3.0})


def scan(trees, width=120, depth=80, density=8.0, seed=0, terrain=hills):
    """Return a cloud at whole centimetres, for ``clouds.write``.

    A crown is a cone that falls by 2 m for each metre. A pulse gives a return a little way into
    each crown that it meets, and one in three also reaches the ground.
    """
    random = np.random.default_rng(seed)
    pulses = random.integers(1, [100 * width, 100 * depth], (round(width * depth * density), 2))
    pulses = pulses / 100
    crossings = KDTree(pulses).sparse_distance_matrix(
        KDTree(trees[["x", "y"]]), trees["radius"].max(), output_type="ndarray"
    )
    crossings = crossings[crossings["v"] < trees["radius"].to_numpy()[crossings["j"]]]
    in_crowns = trees["height"].to_numpy()[crossings["j"]] - 2 * crossings["v"]
    in_crowns -= random.exponential(0.3, len(crossings))
    is_grounded = random.random(len(pulses)) < 1 / 3
    is_grounded[np.setdiff1d(np.arange(len(pulses)), crossings["i"])] = True
    pulse = np.concatenate([crossings["i"], np.flatnonzero(is_grounded)])
    height = np.concatenate([in_crowns, np.zeros(is_grounded.sum())]).round(2)
    x, y = (pulses[pulse] + [WEST, SOUTH]).T
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "z": (terrain(x, y) + height).round(2),
            "height": height,
            "intensity": 100,
            "return_number": 1,
            "classification": np.where(height == 0, 2, 1),
            "withheld": False,
            "gps_time": 1e5 + pulse / 1e4,
        }
    )
