"""The kernel of the Gaussian process: the covariance of an attribute between any two units.

The kernel is a weighted sum of components. Each component is a rule for how alike two units are,
and is about 1 for a typical unit with itself. Its weight is a variance, fitted for each attribute.

===============  =====================================================================
``linear``       The dot product of the canopy predictors. Alone, it is ridge regression.
``terrain``      The same for the terrain predictors.
``matern``       Matérn 3/2 in the canopy predictors: any smooth curve. It may take in terrain.
``short_range``  Exponential in distance, at the spacing of the plots.
``long_range``   The same, at the scale of the whole survey.
``stand``        1 within a stand, and 0 between stands.
``noise``        Only between a unit and itself.
``covariates``   The dot product of the covariates.
``interaction``  That times ``matern``, so that a covariate's effect may vary with the canopy.
===============  =====================================================================

All attributes share the components, so these are computed once, as a *stack*: an array with a
matrix of units by units for each component.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist

from standwise.lidar.metrics.table import TERRAIN
from standwise.models import frame
from standwise.models.frame import Floats
from standwise.models.gaussian_process.scaling import (
    CovariateScaling,
    Scaling,
    fit_scaling,
    standardise,
)

BASIC_COMPONENTS = ("linear", "terrain", "matern", "short_range", "long_range", "stand", "noise")
ALL_COMPONENTS = (*BASIC_COMPONENTS, "covariates", "interaction")
"""The order of the matrices in a stack. It has the last two only if there are covariates."""

MIN_PLOTS_FOR_ALL_COMPONENTS = 30
"""A survey with fewer plots gets a simpler kernel (see ``Kernel.supported_components``)."""
MIN_PLOTS_PER_PREDICTOR = 4
"""A smaller survey still gets the Matérn component, with this many plots for each predictor."""
LONG_RANGE_SHARE = 0.25
"""The long range is this share of the median distance between plots."""
MEAN_VARIANCE = 100.0
"""The prior variance of the mean. It is so large that the mean is in effect free, which makes the
likelihood the restricted one."""


def covariance(variances: dict[str, float], stack: Floats) -> Floats:
    """Return the covariance matrix that these variances give to a stack of components."""
    weights = np.array([variances.get(name, 0.0) for name in ALL_COMPONENTS[: len(stack)]])
    total = weights @ stack.reshape(len(weights), -1)
    total += MEAN_VARIANCE
    return total.reshape(stack.shape[1:])


@dataclass(frozen=True)
class KernelInputs:
    """Units as the kernel takes them. Each array has a row for each unit."""

    canopy: Floats
    terrain: Floats
    """Both hold standardised predictors."""
    xy_m: Floats | None
    stand: NDArray[np.int64] | None
    """A number for each unit's stand, or -1 for one that holds no plot."""
    noise: Floats
    """Each unit's multiple of the noise variance, which is in inverse proportion to its area."""
    covariates: Floats | None = None
    gap_variance: Floats | None = None
    """The variance that is hidden by the gaps in each unit's covariates."""

    def __len__(self) -> int:
        return len(self.noise)

    def take(self, rows: NDArray | slice) -> Self:
        """Return some of the units."""
        arrays = {name: array[rows] for name, array in vars(self).items() if array is not None}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Kernel:
    """The components of the kernel, as far as the plots' predictors and positions settle them."""

    canopy_predictors: list[str]
    terrain_predictors: list[str]
    scaling: Scaling
    ranges_m: dict[str, float]
    """The range of each spatial component. It is empty without coordinates."""
    plot_area_m2: float | None
    """The area of a unit whose noise is 1."""
    stand_labels: list | None
    """The stands that hold plots, if there are stands."""
    covariate_scaling: CovariateScaling | None = None
    terrain_weight: float = 0.0
    """The weight of terrain in the Matérn component's squared distance. The canopy's is 1."""

    @classmethod
    def fit(cls, plots: pd.DataFrame, covariates: Sequence[str] = ()) -> Self:
        """Learn from a data frame of plots, in which the named predictors are covariates."""
        predictors, covariates = frame.predictors_of(plots), list(covariates)
        scaling = fit_scaling(predictors.drop(columns=covariates) if covariates else predictors)
        kernel = cls(
            canopy_predictors=[name for name in scaling if name not in TERRAIN],
            terrain_predictors=[name for name in scaling if name in TERRAIN],
            scaling=scaling,
            ranges_m=spatial_ranges_m(frame.positions(plots)),
            plot_area_m2=frame.typical_area_m2(plots),
            stand_labels=frame.labels_in(plots, "stand") if "stand" in plots else None,
        )
        if not covariates:
            return kernel
        canopy = kernel.inputs(plots).canopy
        return replace(kernel, covariate_scaling=CovariateScaling.fit(plots[covariates], canopy))

    @property
    def components(self) -> tuple[str, ...]:
        """The names of the matrices in this kernel's stacks."""
        return ALL_COMPONENTS if self.covariate_scaling else BASIC_COMPONENTS

    def supported_components(self, plots: KernelInputs) -> list[str]:
        """Return the components whose variances these plots can estimate."""
        has_canopy, has_covariates = bool(self.canopy_predictors), bool(self.covariate_scaling)
        are_many = len(plots) >= MIN_PLOTS_FOR_ALL_COMPONENTS
        are_dense = len(plots) >= MIN_PLOTS_PER_PREDICTOR * len(self.canopy_predictors)
        is_supported = {
            "linear": has_canopy,
            "terrain": bool(self.terrain_predictors) and (are_many or not has_canopy),
            "matern": has_canopy and (are_many or are_dense),
            **dict.fromkeys(self.ranges_m, True),
            "stand": plots.stand is not None,
            "noise": True,
            "covariates": has_covariates,
            "interaction": has_covariates and has_canopy and are_many,
        }
        return [name for name in is_supported if is_supported[name]]

    def inputs(self, units: pd.DataFrame) -> KernelInputs:
        """Return a data frame of units as the kernel takes them."""
        canopy, terrain = (
            standardise(units, {name: self.scaling[name] for name in names})
            for names in (self.canopy_predictors, self.terrain_predictors)
        )
        stand = covariates = gap_variance = None
        if self.stand_labels is not None:
            stand = frame.label_codes(units, "stand", self.stand_labels)
        if self.covariate_scaling:
            covariates, gap_variance = self.covariate_scaling.transform(units, canopy)
        noise = frame.relative_noise(units, self.plot_area_m2)
        xy_m = frame.positions(units)
        return KernelInputs(canopy, terrain, xy_m, stand, noise, covariates, gap_variance)

    def between(
        self, first: KernelInputs, second: KernelInputs, dtype: DTypeLike = float
    ) -> Floats:
        """Return the stack of two sets of different units, with a row for each of the first."""
        stack = np.zeros((len(self.components), len(first), len(second)), dtype)
        matrices = dict(zip(self.components, stack, strict=True))
        np.matmul(first.canopy, second.canopy.T, out=matrices["linear"], dtype=dtype)
        if self.terrain_predictors:
            np.matmul(first.terrain, second.terrain.T, out=matrices["terrain"], dtype=dtype)
        # Matérn 3/2 is (1 + d) exp(-d). It follows a step or a knee in the data, where a Gaussian
        # kernel would overshoot. The distances come from |a - b|² = |a|² + |b|² - 2 a·b.
        distance = np.vecdot(second.canopy, second.canopy).astype(dtype) - 2 * matrices["linear"]
        distance += np.vecdot(first.canopy, first.canopy).astype(dtype)[:, None]
        if self.terrain_weight:
            distance += self.terrain_weight * cdist(first.terrain, second.terrain, "sqeuclidean")
        np.sqrt(np.abs(distance, out=distance), out=distance)
        np.multiply(1 + distance, np.exp(-distance), out=matrices["matern"])
        if first.covariates is not None and second.covariates is not None:
            np.matmul(first.covariates, second.covariates.T, out=matrices["covariates"])
            np.multiply(matrices["covariates"], matrices["matern"], out=matrices["interaction"])
        if first.stand is not None and second.stand is not None:
            # Two units in no stand must not match, so one side has -2 in place of -1.
            matrices["stand"][:] = first.stand[:, None] == np.where(
                second.stand < 0, -2, second.stand
            )
        if self.ranges_m and first.xy_m is not None and second.xy_m is not None:
            distance_m = cdist(first.xy_m, second.xy_m).astype(dtype, copy=False)
            for name, range_m in self.ranges_m.items():
                # The limit spares exp its slow underflow, and puts a NaN coordinate near nothing.
                np.exp(np.fmax(distance_m / -range_m, -50), out=matrices[name])
        return stack

    def diagonal(self, units: KernelInputs) -> Floats:
        """Return each component's value for each unit with itself: components by units."""
        values = {
            "linear": (units.canopy**2).sum(axis=1),
            "terrain": (units.terrain**2).sum(axis=1),
            "noise": units.noise,
        }
        if units.covariates is not None and units.gap_variance is not None:
            squared_length = (units.covariates**2).sum(axis=1) + units.gap_variance
            values |= {"covariates": squared_length, "interaction": squared_length}
        diagonal = np.ones((len(self.components), len(units)))
        for name, row in values.items():
            diagonal[self.components.index(name)] = row
        return diagonal

    def among(self, units: KernelInputs) -> Floats:
        """Return the stack of a set of units with themselves, which includes their noise."""
        stack, places = self.between(units, units), np.arange(len(units))
        stack[:, places, places] = self.diagonal(units)
        return stack


def spatial_ranges_m(xy_m: Floats | None) -> dict[str, float]:
    """Return the two scales at which plots can show a pattern: their spacing and their spread."""
    if xy_m is None:
        return {}
    sites = np.unique(xy_m[np.isfinite(xy_m).all(axis=1)], axis=0)
    if len(sites) < 3:
        return {}
    distances_to_self_and_nearest, _ = KDTree(sites).query(sites, 2)
    spacing = float(np.median(distances_to_self_and_nearest[:, 1]))
    spread = float(np.median(pdist(sites[:: 1 + len(sites) // 500])))
    return {"short_range": spacing, "long_range": max(LONG_RANGE_SHARE * spread, 2 * spacing)}
