"""Canopy layers from two-component mixtures of the heights of returns.

The method is that of Jaskierniak et al. (2011), "Extracting LiDAR indices to characterise
multilayered forest structure using mixture distribution functions".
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
    # Every check of settings reads the indices' names, and should not wait for numba to load.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
