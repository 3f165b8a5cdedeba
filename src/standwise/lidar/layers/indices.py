"""The layer indices: the number of canopy layers, and the height and density of each.

Each bin's returns are shared between the understorey and the overstorey according to the fitted
mixture. The indices are then statistics of each layer's returns. Plots and cells, both called
units, go through the same code.

A *profile* is a unit's canopy returns, counted in thin height bins. ``definitions`` defines each
index.
"""

from collections.abc import Sequence

import numpy as np

from standwise.lidar.layers.definitions import DEFAULT_PAIR, LAYER_INDICES
from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.division import divide
from standwise.lidar.layers.mixture import Pair
from standwise.lidar.layers.names import find_pair
from standwise.lidar.layers.profiles import SMOOTHING_WEIGHTS, Profiles, bin_heights
from standwise.returns import Returns

BASE_QUANTILE, TOP_QUANTILE = 0.05, 0.95
UNITS_PER_BATCH = 1024


def layer_indices(
    returns: Returns, cutoff_m: float = 1.5, families: Sequence[str] | None = None
) -> dict[str, Array]:
    """Return every layer index for every unit (a plot or a cell).

    Parameters
    ----------
    returns
        The lidar returns, grouped by unit. Only their heights are used.
    cutoff_m
        Returns above this height are canopy returns.
    families
        The names of the two distribution families to mix. None means the default pair.

    Returns
    -------
    dict
        For each name in ``LAYER_INDICES``, an array with a value per unit. A value is NaN only
        where the unit has no returns.
    """
    pair = find_pair(families or DEFAULT_PAIR)
    result = {name: np.empty(returns.units) for name in LAYER_INDICES}
    for first_unit in range(0, returns.units, UNITS_PER_BATCH):
        starts = returns.starts[first_unit : first_unit + UNITS_PER_BATCH + 1]
        profiles = bin_heights(starts, returns.height, cutoff_m)
        is_empty = profiles.counts.sum(axis=1) + profiles.below == 0
        batch = slice(first_unit, first_unit + UNITS_PER_BATCH)
        for name, values in _profile_indices(profiles, pair).items():
            result[name][batch] = np.where(is_empty, np.nan, values)
    return result


def _divide_all(profiles: Profiles, pair: Pair) -> tuple[Array, Array, Array]:
    """Fit and divide each unit's profile.

    Returns the separation and the dividing height of each unit, and the overstorey's share of each
    bin, with shape (units, bins). A unit that cannot be fitted is all overstorey.
    """
    separation, dividing_height = np.zeros((2, len(profiles.counts)))
    overstorey_share = np.ones_like(profiles.counts)
    for unit, (counts, heights) in enumerate(zip(profiles.counts, profiles.means, strict=True)):
        filled = np.flatnonzero(counts)
        if fit := pair.fit(heights[filled], counts[filled]):
            span = slice(filled[0], filled[-1] + 1)
            components = pair.log_components(fit.theta, heights[span])
            division = divide(components, heights[span], counts[span])
            separation[unit], dividing_height[unit] = division.separation, division.height
            overstorey_share[unit, span] = division.overstorey_share
    return separation, dividing_height, overstorey_share


def _profile_indices(profiles: Profiles, pair: Pair) -> dict[str, Array]:
    """Return each index by name, with a value for each of the profiles."""
    counts = profiles.counts
    separation, dividing_height, overstorey_share = _divide_all(profiles, pair)
    overstorey = counts * overstorey_share
    understorey = counts - overstorey
    has_canopy, is_divided = counts.any(axis=1), dividing_height > 0
    indices = {
        "layers": has_canopy.astype(float) + is_divided,  # 0, 1 or 2
        "dividing_height": dividing_height,
        "layer_separation": separation,
        **_describe_layer("understorey", understorey, profiles, profiles.below),
        **_describe_layer(
            "overstorey", overstorey, profiles, profiles.below + understorey.sum(axis=1)
        ),
    }
    gap = np.maximum(indices["overstorey_base"] - indices["understorey_top"], 0)
    smaller_layer_returns = np.minimum(understorey.sum(axis=1), overstorey.sum(axis=1))
    indices["layer_gap"] = np.where(smaller_layer_returns > 0, gap, 0)
    overlapping_returns = np.minimum(understorey, overstorey).sum(axis=1)
    indices["layer_overlap"] = _percent(overlapping_returns, smaller_layer_returns)
    return indices


def _describe_layer(
    layer: str, counts: Array, profiles: Profiles, beneath: Array
) -> dict[str, Array]:
    """Return one layer's indices, which are zero for a unit that lacks the layer.

    ``counts`` holds the layer's returns in each bin, and ``beneath`` each unit's number of returns
    under the layer.
    """
    returns = counts.sum(axis=1)
    base, median, top = (
        _quantile(counts, profiles, level) for level in (BASE_QUANTILE, 0.5, TOP_QUANTILE)
    )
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
    """Return each unit's height quantile, taking returns as evenly spread within their bin."""
    cumulative = np.cumsum(counts, axis=1)
    target_count = level * cumulative[:, -1]
    first_to_reach_target = (cumulative >= target_count[:, None]).argmax(axis=1)
    target_bin = np.arange(len(counts)), first_to_reach_target  # a row and a column for each unit
    share_above = _percent(cumulative[target_bin] - target_count, counts[target_bin]) / 100
    lowest, highest = profiles.lowest[target_bin], profiles.highest[target_bin]
    return highest - share_above * (highest - lowest)


def _mode(counts: Array, profiles: Profiles) -> Array:
    """Return the height of each unit's densest occupied bin, after smoothing."""
    margin = len(SMOOTHING_WEIGHTS) // 2
    padded = np.pad(counts, ((0, 0), (margin, margin)))
    bins = counts.shape[1]
    # Convolve each row with the weights, by adding up shifted copies.
    smooth = sum(weight * padded[:, i : i + bins] for i, weight in enumerate(SMOOTHING_WEIGHTS))
    densest_bin = np.where(counts > 0, smooth, 0).argmax(axis=1)
    return profiles.means[np.arange(len(counts)), densest_bin]


def _percent(part: Array, whole: Array) -> Array:
    """Return ``part`` as a percentage of ``whole``, or zero where the whole is zero."""
    return np.divide(100 * part, whole, out=np.zeros_like(part), where=whole > 0)
