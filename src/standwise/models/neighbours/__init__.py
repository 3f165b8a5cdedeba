"""Nearest-neighbour imputation: fitted distances in front of one shared search."""

from standwise.models.neighbours.distances import DISTANCES
from standwise.models.neighbours.estimator import NeighbourImputer
from standwise.models.neighbours.weights import WEIGHTINGS

__all__ = ["DISTANCES", "WEIGHTINGS", "NeighbourImputer"]
