"""Predict from observations whose covariance is known, and check them against that covariance.

A *site* is a plot or a cell, with its position and its row of the regression. ``covariance.py``
defines the *nugget*, the *partial sill* and the *sill*.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from standwise.execution import in_threads, one_blas_thread
from standwise.models.frame import Floats
from standwise.models.kriging import Kriging
from standwise.models.spatial.covariance import Parameters, Sites
from standwise.models.spatial.totals import covariances_of_sum

COVARIANCES_PER_BATCH = 2**17
"""Covariances held at once: few enough to stay in the processor's cache."""
MIN_TARGETS_PER_BATCH = 256
"""With many plots, smaller batches would make the matrix products inefficient."""
MIN_SINGLE_PRECISION_TARGETS = 10_000
"""Kriging is partly in single precision, for speed, only with at least this many targets."""
MIN_SINGLE_PRECISION_NUGGET_SHARE = 0.01
"""Single precision also needs a nugget above this share of the sill, which keeps the equations
well conditioned."""
MIN_REPORTED_SHARE = 0.005
"""A smaller share of the variance would be printed as 0%, and is not mentioned."""


@dataclass(frozen=True)
class RandomField:
    """The response at the plots' sites, with the covariance parameters of its errors."""

    sites: Sites
    response: Floats
    parameters: Parameters

    @cached_property
    def kriging(self) -> Kriging:
        """The kriging system of the plots, which is factorised on first use."""
        parameters = self.parameters
        with one_blas_thread():
            if parameters.nugget == parameters.sill:  # independent errors need only the diagonal
                covariance = parameters.variances(self.sites)
            else:
                covariance = parameters.among(self.sites)
            return Kriging(covariance, self.response, self.sites.design)

    def predict(self, targets: Sites) -> tuple[Floats, Floats]:
        """Return the prediction and its error variance for a new observation at each target."""
        parameters, kriging = self.parameters, self.kriging
        mean, variance = np.empty(len(targets)), parameters.variances(targets)
        if parameters.nugget == parameters.sill:
            # The errors are independent, so the plots tell only of the regression.
            return kriging.predict(None, variance, targets.design)
        is_well_conditioned = (
            parameters.nugget > MIN_SINGLE_PRECISION_NUGGET_SHARE * parameters.sill
        )
        single_precision = is_well_conditioned and len(targets) >= MIN_SINGLE_PRECISION_TARGETS

        def fill(rows: slice) -> None:
            chunk = targets.take(rows)
            covariances = parameters.between(chunk, self.sites)
            mean[rows], variance[rows] = kriging.predict(
                covariances, variance[rows], chunk.design, single_precision
            )

        batch_size = max(MIN_TARGETS_PER_BATCH, COVARIANCES_PER_BATCH // len(self.sites))
        # Only the single-precision products release the interpreter's lock, so only they gain from
        # threads. None means a thread for each core.
        threads = None if single_precision else 1
        in_threads(fill, len(targets), batch_size, threads)
        return mean, variance

    def total(self, units: Sites, weights: Floats, finite: bool) -> tuple[float, float]:
        """Return the predicted weighted sum over the units, and its error variance.

        With ``finite``, a unit that equals a plot in every respect is taken to be that plot.
        """
        covariances, variance = covariances_of_sum(
            self.parameters, self.sites, units, weights, finite
        )
        design = (weights @ units.design)[None]
        total, error_variance = self.kriging.predict(
            covariances[None], np.array([variance]), design
        )
        return float(total[0]), float(error_variance[0])

    def variogram(self, bins: int, max_distance: float | None) -> pd.DataFrame:
        """Return the residuals' variogram beside the fitted one, with a row for each distance bin.

        This is Matheron's estimator in bins of equal width, and bins with no pairs are left out.
        The fitted curve is that of sites in different stands.
        """
        distances, parameters = pdist(self.sites.xy), self.parameters
        semivariances = pdist(self._residuals()[:, None], "sqeuclidean") / 2
        curve = parameters.sill - parameters.partial_sill * parameters.correlation(distances)
        if not max_distance:
            max_distance = distances.max() / 2 or 1.0  # 1 if all plots are at one place

        def sum_by_bin(values: Floats | None) -> Floats:
            return np.histogram(distances, bins, (0.0, max_distance), weights=values)[0]

        pairs = sum_by_bin(None)
        by_pair = {"distance": distances, "semivariance": semivariances, "fitted": curve}
        sums = pd.DataFrame({name: sum_by_bin(values) for name, values in by_pair.items()})
        has_pairs = pairs > 0
        table = sums[has_pairs].div(pairs[has_pairs], axis=0).assign(pairs=pairs[has_pairs])
        return table.reset_index(drop=True)

    def describe(self) -> str:
        """Return a clause on how much of the error variance is spatial, or shared within stands."""
        parameters, parts = self.parameters, []
        rounding_error = 1e-9 * np.abs(self.response).max()
        if np.allclose(self._residuals(), 0, atol=rounding_error):
            return "the regression fits every plot exactly, which leaves no error to model"
        spatial_share = parameters.partial_sill / parameters.sill
        if spatial_share >= MIN_REPORTED_SHARE:
            parts.append(
                f"{spatial_share:.0%} is spatial, with a range of {parameters.range:,.0f} m"
            )
        stand_share = parameters.stand_variance / parameters.sill
        if stand_share >= MIN_REPORTED_SHARE:
            parts.append(f"{stand_share:.0%} is shared within stands")
        text = "of the error variance, " + ", and ".join(parts)
        return text if parts else "the errors show no spatial pattern"

    def _residuals(self) -> Floats:
        return self.response - self.sites.design @ self.kriging.coefficients
