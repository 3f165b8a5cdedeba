"""Canopy layers from two-component mixtures of the heights of returns.

The method is that of Jaskierniak et al. (2011), "Extracting LiDAR indices to characterise
multilayered forest structure using mixture distribution functions".
"""

from standwise.lidar.layers.families import DEFAULT_PAIR, FAMILIES
from standwise.lidar.layers.fits import fit_mixture
from standwise.lidar.layers.indices import LAYER_INDICES, layer_indices
from standwise.lidar.layers.names import find_family, find_pair

__all__ = [
    "DEFAULT_PAIR",
    "FAMILIES",
    "LAYER_INDICES",
    "find_family",
    "find_pair",
    "fit_mixture",
    "layer_indices",
]
