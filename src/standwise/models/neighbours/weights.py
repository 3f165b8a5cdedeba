"""Turn donors' distances into weights, and their values into a prediction.

A *target* is a plot or cell to be predicted, and its *donors* are the k most alike plots.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from standwise.errors import InputError
from standwise.models.frame import Floats, Indices


def _inverse(distances: Floats) -> Floats:
    """Return 1/d. Where a target coincides with some donors, those share all the weight."""
    coincides = distances == 0
    any_coincides = coincides[:, :1]  # the nearest donor comes first
    inverse = 1 / np.where(coincides, 1, distances)
    return np.where(any_coincides, coincides, inverse)


WEIGHTINGS: dict[str, Callable[[Floats], Floats]] = {
    "1/(1+d)": lambda distances: 1 / (1 + distances),
    "1/d": _inverse,
    "1/d^2": lambda distances: _inverse(distances) ** 2,
    "equal": lambda distances: np.isfinite(distances).astype(float),
}


class Neighbours(NamedTuple):
    """The donors of some targets. Each array is targets by k, with the nearest donor first.

    Where a stratum or radius leaves fewer than k donors, the spare places repeat the nearest with
    an infinite distance and no weight.
    """

    donors: Indices
    """Positions among the rows that were fitted."""
    distances: Floats
    weights: Floats
    """Each row sums to one."""

    def nearest(self, k: int) -> "Neighbours":
        """Return what a search for only k donors would have found."""
        if not 1 <= k <= self.donors.shape[1]:
            raise InputError(f"k is {k}. This search serves from 1 to {self.donors.shape[1]}.")
        weights = self.weights[:, :k]
        shares = weights / weights.sum(axis=1, keepdims=True)
        return Neighbours(self.donors[:, :k], self.distances[:, :k], shares)

    def matrix(self, plots: int) -> sparse.csr_array:
        """Return the weights as a sparse matrix of targets by all the ``plots`` fitted plots."""
        rows = np.repeat(np.arange(len(self.donors)), self.donors.shape[1])
        places = (rows, self.donors.ravel())
        return sparse.csr_array((self.weights.ravel(), places), shape=(len(self.donors), plots))

    def mean(self, values: Floats, sizes: Floats | None = None) -> Floats:
        """Return each target's weighted mean over the donors that have a value, or NaN if none has.

        ``values`` has a value for each fitted plot. ``sizes`` multiplies the plots' weights, as
        basal area does for Lorey's height.
        """
        missing = np.isnan(values)
        if sizes is None and not missing.any():
            return np.einsum("tk,tk->t", self.weights, values[self.donors])
        # The result is a ratio of two plain means, which the shortcut above computes.
        plot_weights = 1 if sizes is None else np.nan_to_num(sizes)
        factors = np.where(missing, 0, plot_weights)
        total = self.mean(factors.astype(float))
        return self.mean(np.nan_to_num(values) * factors) / np.where(total > 0, total, np.nan)

    def vote(self, codes: Floats) -> Floats:
        """Return each target's category with the largest summed weight, from the plots' codes.

        Of equal categories, that of the nearest donor wins. It is NaN if no donor has a category.
        """
        donor_codes = codes[self.donors]
        # Targets by k: the summed weight of the category that each donor has.
        sums = np.column_stack(
            [
                (self.weights * (donor_codes == candidate[:, None])).sum(axis=1)
                for candidate in donor_codes.T
            ]
        )
        largest = sums.max(axis=1)
        is_largest = sums >= largest[:, None] * (1 - 1e-12)  # but for rounding error
        winner = is_largest.argmax(axis=1)  # the first, and so the nearest
        return np.where(largest > 0, donor_codes[np.arange(len(donor_codes)), winner], np.nan)


def weigh_donors(donors: Indices, distances: Floats, weighting: str) -> Neighbours:
    """Return the result of a search with weights that sum to one, by a rule of ``WEIGHTINGS``."""
    weights = WEIGHTINGS[weighting](distances)
    return Neighbours(donors, distances, weights / np.einsum("tk->t", weights)[:, None])
