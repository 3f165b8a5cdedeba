"""One layer or two, and the indices of each layer, for plots and cells alike."""

from collections.abc import Sequence

import numpy as np

from standwise.lidar.layers.definitions import DEFAULT_PAIR, LAYER_INDICES
from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.division import divide
from standwise.lidar.layers.mixture import Pair
from standwise.lidar.layers.names import find_pair
from standwise.lidar.layers.profiles import SMOOTHER, Profiles, bin_heights
from standwise.returns import Returns

BASE, TOP = 0.05, 0.95
UNITS_PER_BATCH = 1024


def layer_indices(
    returns: Returns, cutoff_m: float = 1.5, families: Sequence[str] | None = None
) -> dict[str, Array]:
    """Every index of ``LAYER_INDICES`` for every unit; NaN only where a unit has no returns."""
    pair = find_pair(families or DEFAULT_PAIR)
    result = {name: np.empty(returns.units) for name in LAYER_INDICES}
    for first in range(0, returns.units, UNITS_PER_BATCH):
        starts = returns.starts[first : first + UNITS_PER_BATCH + 1]
        profiles = bin_heights(starts, returns.height, cutoff_m)
        is_empty = profiles.counts.sum(axis=1) + profiles.below == 0
        for name, values in _indices(profiles, pair).items():
            result[name][first : first + UNITS_PER_BATCH] = np.where(is_empty, np.nan, values)
    return result


def _divide_all(profiles: Profiles, pair: Pair) -> tuple[Array, Array, Array]:
    """Each unit's separation, its dividing height, and the overstorey's part of each bin."""
    separation, dividing = np.zeros((2, len(profiles.counts)))
    upper = np.ones_like(profiles.counts)
    for unit, (counts, heights) in enumerate(zip(profiles.counts, profiles.means, strict=True)):
        filled = np.flatnonzero(counts)
        if fit := pair.fit(heights[filled], counts[filled]):
            span = slice(filled[0], filled[-1] + 1)
            components = pair.log_components(fit.theta, heights[span])
            division = divide(components, heights[span], counts[span])
            separation[unit], dividing[unit] = division.separation, division.height
            upper[unit, span] = division.upper
    return separation, dividing, upper


def _indices(profiles: Profiles, pair: Pair) -> dict[str, Array]:
    counts = profiles.counts
    separation, dividing, upper = _divide_all(profiles, pair)
    over = counts * upper
    under = counts - over
    indices = {
        "layers": counts.any(axis=1) + 1.0 * (dividing > 0),
        "dividing_height": dividing,
        "layer_separation": separation,
        **_describe("understorey", under, profiles, profiles.below),
        **_describe("overstorey", over, profiles, profiles.below + under.sum(axis=1)),
    }
    gap = np.maximum(indices["overstorey_base"] - indices["understorey_top"], 0)
    lesser = np.minimum(under.sum(axis=1), over.sum(axis=1))
    indices["layer_gap"] = np.where(lesser > 0, gap, 0)
    indices["layer_overlap"] = _percent(np.minimum(under, over).sum(axis=1), lesser)
    return indices


def _describe(layer: str, counts: Array, profiles: Profiles, beneath: Array) -> dict[str, Array]:
    returns = counts.sum(axis=1)
    base, median, top = (_quantile(counts, profiles, level) for level in (BASE, 0.5, TOP))
    values = {
        "top": top,
        "median": median,
        "mode": _mode(counts, profiles),
        "base": base,
        "depth": top - base,
        "share": _percent(returns, profiles.counts.sum(axis=1)),
        "closure": _percent(returns, returns + beneath),
    }
    return {f"{layer}_{name}": np.where(returns > 0, value, 0) for name, value in values.items()}


def _quantile(counts: Array, profiles: Profiles, level: float) -> Array:
    """Within a bin, returns are taken as evenly spread from its lowest to its highest."""
    reached = np.cumsum(counts, axis=1)
    wanted = level * reached[:, -1]
    at = np.arange(len(counts)), (reached >= wanted[:, None]).argmax(axis=1)
    beyond = _percent(reached[at] - wanted, counts[at]) / 100
    return profiles.highest[at] - beyond * (profiles.highest[at] - profiles.lowest[at])


def _mode(counts: Array, profiles: Profiles) -> Array:
    padded = np.pad(counts, ((0, 0), (len(SMOOTHER) // 2,) * 2))
    bins = counts.shape[1]
    smooth = sum(weight * padded[:, i : i + bins] for i, weight in enumerate(SMOOTHER))
    return profiles.means[np.arange(len(counts)), np.where(counts > 0, smooth, 0).argmax(axis=1)]


def _percent(part: Array, whole: Array) -> Array:
    return np.divide(100 * part, whole, out=np.zeros_like(part), where=whole > 0)
