"""Random features, with which a draw from the kernel's prior is a function of any unit.

A kernel component is close to the dot product of some *features* of two units (Rahimi and Recht
2007). The features times independent normal coefficients are then a draw of that component, which
has the same value at a unit whenever, and with whichever other units, it is evaluated.

The linear components are their own features. The Matérn and spatial components are sums of waves.
Their frequencies are evenly spaced on a log scale, and each wave gets the share of the variance
that the component's spectrum has near its frequency. Frequencies drawn at random would leave too
few short waves, and those are what the plots cannot resolve.

The stand and noise components are not functions of a unit's predictors, and have no features.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from standwise.models.draws import generator
from standwise.models.frame import Floats
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs

Features = NDArray[np.float32]

SPATIAL_WAVES = 96
CANOPY_WAVES = 64
SPECTRUM_SPAN = (0.2, 30.0)
"""The lowest and highest frequency, times a component's range. The first and last waves also take
the few percent of the variance that lie beyond."""
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
"""Directions that turn by this angle are evenly spread in every band of frequencies."""


@dataclass(frozen=True)
class RandomFeatures:
    """The features of one kernel. A wave gives two of them: its cosine and its sine."""

    kernel: Kernel
    origin_m: Floats
    """Positions are taken from here, so that single precision is enough."""
    spatial_frequencies: Floats
    """x and y by waves."""
    canopy_frequencies: Floats
    """The predictors of the Matérn component by waves."""
    covariate_directions: Floats
    """Covariates by waves. A unit's projection on one, times that wave, is an interaction."""
    shares: dict[str, dict[str, Floats]]
    """The share of a component's variance that each feature has, by group of features and by
    component."""

    @classmethod
    def of(cls, kernel: Kernel, plots: KernelInputs, seed: int) -> Self:
        """Choose the waves for a kernel and the plots that it was fitted to."""
        shares = {
            "canopy": {"linear": np.ones(plots.canopy.shape[1])},
            "terrain": {"terrain": np.ones(plots.terrain.shape[1])},
        }
        # Matérn 3/2 is a mixture of Gaussian kernels, whose frequencies are normal with the scale
        # 1 / sqrt(χ²), where χ² has three degrees of freedom.
        scales, edges = _log_spaced(*SPECTRUM_SPAN, CANOPY_WAVES)
        wave_shares = np.tile(_shares_between(chdtrc(3, edges**-2.0)), 2)
        shares["canopy waves"] = {"matern": wave_shares}
        shape = plots.canopy.shape[1] + plots.terrain.shape[1], CANOPY_WAVES
        canopy_frequencies = scales * generator(seed, "canopy waves").standard_normal(shape)

        covariate_directions = np.zeros((0, CANOPY_WAVES))
        if plots.covariates is not None:
            shares["covariates"] = {"covariates": np.ones(plots.covariates.shape[1])}
            shares["interactions"] = {"interaction": wave_shares}
            shape = plots.covariates.shape[1], CANOPY_WAVES
            covariate_directions = generator(seed, "interactions").choice([-1.0, 1.0], shape)

        origin_m, spatial_frequencies = np.zeros(2), np.zeros((2, 0))
        if kernel.ranges_m and plots.xy_m is not None:
            origin_m = np.nanmedian(plots.xy_m, axis=0)
            spatial_frequencies, shares["spatial waves"] = _spatial_waves(kernel.ranges_m)
        return cls(
            kernel, origin_m, spatial_frequencies, canopy_frequencies, covariate_directions, shares
        )

    def at(self, units: KernelInputs) -> Features:
        """Return units by features, in the order of ``shares``."""
        curved = np.hstack([units.canopy, np.sqrt(self.kernel.terrain_weight) * units.terrain])
        waves = _waves(curved @ self.canopy_frequencies)
        groups: dict[str, NDArray] = {"canopy": units.canopy, "terrain": units.terrain}
        groups["canopy waves"] = waves
        if units.covariates is not None:
            projections = np.tile(units.covariates @ self.covariate_directions, 2)
            groups |= {"covariates": units.covariates, "interactions": projections * waves}
        if "spatial waves" in self.shares:
            xy_m = np.zeros((len(units), 2)) if units.xy_m is None else units.xy_m
            phases = np.nan_to_num(xy_m - self.origin_m) @ self.spatial_frequencies
            groups["spatial waves"] = _waves(phases)
            groups["spatial waves"][is_unplaced(units)] = 0
        return np.hstack([groups[name] for name in self.shares], dtype=np.float32)


def is_unplaced(units: KernelInputs) -> NDArray[np.bool_]:
    """Return which units have no position, so that their spatial pattern acts as noise."""
    if units.xy_m is None:
        return np.ones(len(units), bool)
    return np.isnan(units.xy_m.sum(axis=1))


def _spatial_waves(ranges_m: dict[str, float]) -> tuple[Floats, dict[str, Floats]]:
    """Return the frequencies that the spatial components share, and each one's shares of them."""
    lowest, highest = SPECTRUM_SPAN
    lengths, edges = _log_spaced(
        lowest / max(ranges_m.values()), highest / min(ranges_m.values()), SPATIAL_WAVES
    )
    angles = GOLDEN_ANGLE * np.arange(SPATIAL_WAVES)
    # In the plane, an exponential covariance of range r has the share 1 / sqrt(1 + (k r)²) of its
    # variance at frequencies above k.
    shares = {
        name: np.tile(_shares_between(1 - 1 / np.hypot(1, edges * range_m)), 2)
        for name, range_m in ranges_m.items()
    }
    return lengths * np.array([np.cos(angles), np.sin(angles)]), shares


def _log_spaced(lowest: float, highest: float, count: int) -> tuple[Floats, Floats]:
    """Return values that are evenly spaced on a log scale, and the edges between them."""
    values = np.geomspace(lowest, highest, count)
    return values, np.sqrt(values[:-1] * values[1:])


def _shares_between(cumulative: Floats) -> Floats:
    """Return the share of a distribution in each band, from its share below each inner edge."""
    return np.diff(cumulative, prepend=0, append=1)


def _waves(phases: Floats) -> Features:
    """Return the cosines and then the sines. Single precision is several times as fast."""
    single = phases.astype(np.float32)
    return np.hstack([np.cos(single), np.sin(single)])
