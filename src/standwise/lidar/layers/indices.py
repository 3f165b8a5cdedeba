"""One layer or two, and the indices of each layer, for plots and cells alike."""

from collections.abc import Sequence

import numpy as np

from standwise.lidar.layers.densities import Array
from standwise.lidar.layers.families import DEFAULT_PAIR
from standwise.lidar.layers.mixture import Pair
from standwise.lidar.layers.names import find_pair
from standwise.lidar.layers.profiles import BIN_M, Profiles, bin_heights
from standwise.returns import Returns

LAYERS = ("understorey", "overstorey")
MIN_SEPARATION = 0.4
MIN_WEIGHT = 0.05
MIN_LAYER_RETURNS = 10
BASE, TOP = 0.05, 0.95
MODE_BANDWIDTH_M = 1.0
UNITS_AT_ONCE = 1024

_OF_A_LAYER = {
    "top": ("m", "95th percentile of the heights of the {}'s returns"),
    "median": ("m", "median height of the {}'s returns"),
    "mode": ("m", "height at which the {}'s profile, smoothed over 1 m, is densest"),
    "base": ("m", "5th percentile of the heights of the {}'s returns"),
    "depth": ("m", "top less base of the {}"),
    "share": ("%", "the {}'s returns over all returns above the cut-off"),
    "closure": ("%", "the {}'s returns over those of it and of everything beneath it"),
}

LAYER_INDICES: dict[str, tuple[str, str]] = {
    "layers": ("", "0 for open ground, 2 if both components carry weight and are apart, else 1"),
    "dividing_height": ("m", "height between the layers at which both are equally dense"),
    "layer_separation": ("", "1 less the density in the valley over that at the lesser peak"),
    "layer_gap": ("m", "base of the overstorey less top of the understorey, if positive"),
    "layer_overlap": ("%", "returns under both layers' profiles over those of the lesser layer"),
    **{
        f"{layer}_{name}": (unit, formula.format(layer))
        for layer in LAYERS
        for name, (unit, formula) in _OF_A_LAYER.items()
    },
}
"""Each index's unit and definition. Whatever describes a layer that is absent is 0."""


def layer_indices(
    returns: Returns, cutoff_m: float = 1.5, families: Sequence[str] | None = None
) -> dict[str, Array]:
    """Every index of ``LAYER_INDICES`` for every unit; NaN only where a unit has no returns."""
    pair = find_pair(families or DEFAULT_PAIR)
    result = {name: np.empty(returns.units) for name in LAYER_INDICES}
    for first in range(0, returns.units, UNITS_AT_ONCE):
        starts = returns.starts[first : first + UNITS_AT_ONCE + 1]
        profiles = bin_heights(starts, returns.height, cutoff_m)
        is_empty = profiles.counts.sum(axis=1) + profiles.below == 0
        for name, values in _indices(profiles, pair).items():
            result[name][first : first + UNITS_AT_ONCE] = np.where(is_empty, np.nan, values)
    return result


def _indices(profiles: Profiles, pair: Pair) -> dict[str, Array]:
    counts = profiles.counts
    upper, separation, dividing = np.ones_like(counts), *np.zeros((2, len(counts)))
    for unit, (count, heights) in enumerate(zip(counts, profiles.means, strict=True)):
        filled = np.flatnonzero(count)
        if fit := pair.fit(heights[filled], count[filled]):
            span = slice(filled[0], filled[-1] + 1)
            components = pair.log_components(fit.theta, heights[span])
            separation[unit], dividing[unit], upper[unit, span] = _divide(
                components, heights[span], count[span]
            )
    dividing[separation < MIN_SEPARATION] = 0
    upper[separation < MIN_SEPARATION] = 1
    over = counts * upper
    under = counts - over
    indices = {
        "layers": counts.any(axis=1) + 1.0 * (separation >= MIN_SEPARATION),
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


def _divide(components: Array, heights: Array, counts: Array) -> tuple[float, float, Array | float]:
    """The separation, the dividing height, and the overstorey's part of each bin's returns."""
    low, high = components.argmax(axis=1)
    if low > high:
        components, low, high = components[::-1], high, low
    log_density = np.logaddexp(*components)
    between = log_density[low : high + 1]
    peaks = np.minimum(np.maximum.accumulate(between), np.maximum.accumulate(between[::-1])[::-1])
    separation = 1 - np.exp((between - peaks).min())
    upper = np.exp(components[1] - log_density)
    # A long tail must not hand the tree tops to the understorey, or the shrubs to the overstorey.
    upper[:low] = np.minimum.accumulate(upper[low::-1])[:0:-1]
    upper[low:] = np.maximum.accumulate(upper[low:])
    over, total = counts @ upper, counts.sum()
    if min(over, total - over) < max(MIN_WEIGHT * total, MIN_LAYER_RETURNS):
        return 0.0, 0.0, 1.0
    return separation, np.interp(0.5, upper, heights), upper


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
    smooth = np.zeros_like(counts)
    reach, bins = int(3 * MODE_BANDWIDTH_M / BIN_M), counts.shape[1]
    padded = np.pad(counts, ((0, 0), (reach, reach)))
    for shift in range(2 * reach + 1):
        weight = np.exp(-0.5 * ((shift - reach) * BIN_M / MODE_BANDWIDTH_M) ** 2)
        smooth += weight * padded[:, shift : shift + bins]
    return profiles.means[np.arange(len(counts)), np.where(counts > 0, smooth, 0).argmax(axis=1)]


def _percent(part: Array, whole: Array) -> Array:
    return np.divide(100 * part, whole, out=np.zeros_like(part), where=whole > 0)
