"""Observations under a known covariance, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from standwise.execution import in_threads, one_blas_thread
from standwise.models.frame import Floats
from standwise.models.kriging import Kriging
from standwise.models.spatial.covariance import Parameters, Sites
from standwise.models.spatial.totals import sum_covariances

_CHUNK_VALUES = 2**17
"""Covariances held at once: few enough to stay in the processor's cache."""
_MAP_TARGETS = 10_000
_SAFE_NUGGET_SHARE = 0.01
"""For so many targets and with such a nugget, kriging is partly in single precision."""


@dataclass(frozen=True)
class RandomField:
    sites: Sites
    response: Floats
    parameters: Parameters

    @property
    def kriging(self) -> Kriging:
        return self._kriging

    def predict(self, targets: Sites) -> tuple[Floats, Floats]:
        """The prediction and its error variance for a new observation at each target."""
        parameters, kriging = self.parameters, self.kriging
        mean, variance = np.empty(len(targets)), parameters.variances(targets)
        if parameters.nugget == parameters.sill:
            return kriging.predict(None, variance, targets.design)
        safe = parameters.nugget > _SAFE_NUGGET_SHARE * parameters.sill
        single = safe and len(targets) >= _MAP_TARGETS

        def fill(rows: slice) -> None:
            chunk = targets.take(rows)
            covariances = parameters.between(chunk, self.sites)
            mean[rows], variance[rows] = kriging.predict(
                covariances, variance[rows], chunk.design, single
            )

        step = max(256, _CHUNK_VALUES // len(self.sites))
        in_threads(fill, len(targets), step, None if single else 1)
        return mean, variance

    def total(self, units: Sites, weights: Floats, finite: bool) -> tuple[float, float]:
        """The predicted sum and its error variance. With ``finite``, units may be plots."""
        covariances, variance = sum_covariances(self.parameters, self.sites, units, weights, finite)
        design = (weights @ units.design)[None]
        total, error = self.kriging.predict(covariances[None], np.array([variance]), design)
        return float(total[0]), float(error[0])

    def variogram(self, bins: int, max_distance: float | None) -> pd.DataFrame:
        """Matheron's estimator in bins of equal width; bins with no pairs are left out.

        The fitted curve is that of sites in different stands.
        """
        distances, parameters = pdist(self.sites.xy), self.parameters
        halves = pdist(self._residuals()[:, None], "sqeuclidean") / 2
        curve = parameters.sill - parameters.partial_sill * parameters.correlation(distances)
        limits = (0.0, max_distance or distances.max() / 2 or 1.0)
        pairs, distance, observed, fitted = (
            np.histogram(distances, bins, limits, weights=values)[0]
            for values in (None, distances, halves, curve)
        )
        sums = pd.DataFrame({"distance": distance, "semivariance": observed, "fitted": fitted})
        filled = pairs > 0
        table = sums[filled].div(pairs[filled], axis=0).assign(pairs=pairs[filled])
        return table.reset_index(drop=True)

    def describe(self) -> str:
        parameters, parts = self.parameters, []
        if np.allclose(self._residuals(), 0, atol=1e-9 * np.abs(self.response).max()):
            return "the regression fits every plot exactly, which leaves no error to model"
        if (share := parameters.partial_sill / parameters.sill) >= 0.005:
            parts.append(f"{share:.0%} is spatial, with a range of {parameters.range:,.0f} m")
        if (share := parameters.stand_variance / parameters.sill) >= 0.005:
            parts.append(f"{share:.0%} is shared within stands")
        text = "of the error variance, " + ", and ".join(parts)
        return text if parts else "the errors show no spatial pattern"

    def _residuals(self) -> Floats:
        return self.response - self.sites.design @ self.kriging.coefficients

    @cached_property
    @one_blas_thread()
    def _kriging(self) -> Kriging:
        parameters = self.parameters
        covariance = (
            parameters.variances if parameters.nugget == parameters.sill else parameters.among
        )
        return Kriging(covariance(self.sites), self.response, self.sites.design)
