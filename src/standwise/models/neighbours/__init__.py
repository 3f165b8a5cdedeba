"""Nearest-neighbour (k-NN) imputation.

A *target* is a plot or cell to be predicted. It takes the weighted mean of its *donors*: the k
plots that are nearest to it in the space of the predictors.

``estimator`` is the entry point. ``distances`` lists the ways to measure nearness, which
``projections`` and ``forest`` fit. ``pool`` finds the donors, with the loops in ``compiled``.
``weights`` and ``responses`` turn the donors' values into predictions.
"""

from standwise.models.neighbours.distances import DISTANCES
from standwise.models.neighbours.estimator import NeighbourImputer
from standwise.models.neighbours.weights import WEIGHTINGS

__all__ = ["DISTANCES", "WEIGHTINGS", "NeighbourImputer"]
