"""Canopy layers, found by fitting a two-component mixture distribution to return heights.

The method follows Jaskierniak et al. (2011), "Extracting LiDAR indices to characterise multilayered
forest structure using mixture distribution functions". For each unit (a plot or a cell), the steps
are:

1. ``profiles`` counts the canopy returns in thin height bins.
2. ``mixture`` fits two distribution ``families`` to the counts by maximum likelihood.
3. ``division`` decides whether the two components are separate layers.
4. ``indices`` describes the height and density of each layer.

``fits`` reports a plot's mixture in full, and ``elimination`` ranks pairs of families.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from standwise.lidar.layers.definitions import DEFAULT_PAIR, LAYER_INDICES

if TYPE_CHECKING:
    from standwise.lidar.layers.elimination import rank_pairs
    from standwise.lidar.layers.families import FAMILIES
    from standwise.lidar.layers.fits import fit_mixture
    from standwise.lidar.layers.indices import layer_indices
    from standwise.lidar.layers.names import find_family, find_pair

__all__ = [
    "DEFAULT_PAIR",
    "FAMILIES",
    "LAYER_INDICES",
    "find_family",
    "find_pair",
    "fit_mixture",
    "layer_indices",
    "rank_pairs",
]

_MODULES = {
    "FAMILIES": "families",
    "find_family": "names",
    "find_pair": "names",
    "fit_mixture": "fits",
    "layer_indices": "indices",
    "rank_pairs": "elimination",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used."""
    # Every check of settings reads the indices' names, and should not wait for numba to load.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
