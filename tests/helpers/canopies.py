"""Units of returns with known layers."""

import numpy as np
import shapely

from standwise.returns import Returns
from standwise.simulate.forest import grow_forest
from standwise.simulate.scan import HIGH_NOISE, LOW_NOISE, scan_forest
from standwise.simulate.species import CLEARCUT, UNEVEN_AGED


def returns_of(units):
    """``Returns`` from one sequence of heights for each unit."""
    starts = np.cumsum([0, *map(len, units)])
    heights = np.concatenate([np.empty(0), *units]).astype(np.float32)
    return Returns(starts, np.full(len(units), 400.0), heights)


def two_layers(random, lower=600, upper=1400):
    return np.append(random.normal(6, 1.2, lower), random.normal(24, 3, upper))


def simulated_cells(scenario, cell_m=20):
    """The cells that lie within one even-aged stand, and how many layers that stand was given."""
    forest = grow_forest(scenario)
    clouds = [cloud for _, cloud in scan_forest(forest)]
    x, y, z, kind = (
        np.concatenate([getattr(cloud, name) for cloud in clouds])
        for name in ("x", "y", "z", "classification")
    )
    kept = ~np.isin(kind, [LOW_NOISE, HIGH_NOISE])
    x, y, heights = x[kept], y[kept], (z - forest.terrain.at(x, y))[kept]
    key = x // cell_m * 10_000 + y // cell_m
    order = np.argsort(key)
    keys, starts = np.unique(key[order], return_index=True)
    cells = np.split(heights[order], starts[1:])
    west, south = keys // 10_000 * cell_m, keys % 10_000 * cell_m
    stands = forest.stands[~forest.stands["forest_type"].isin([CLEARCUT, UNEVEN_AGED])]
    boxes = shapely.STRtree(shapely.box(west, south, west + cell_m, south + cell_m))
    stand, cell = boxes.query(stands["outline"].to_numpy(), predicate="contains")
    return returns_of([cells[i] for i in cell]), 1 + stands["understorey"].to_numpy(int)[stand]
