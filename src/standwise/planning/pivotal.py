"""The local pivotal method of Grafström, Lundström and Schelin (2012)."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_DECIDED = 1e-9


def local_pivotal(points: NDArray, probability: NDArray, rng: np.random.Generator) -> NDArray:
    """The rows of a sample that is spread over the points, and holds each with its probability.

    Two undecided points that are each other's nearest compete, and the winner takes as much of
    their joint probability as it can hold. Such pairs are disjoint, so a round settles them all.
    """
    p = np.array(probability, float)
    # Equal distances would leave points on a lattice without a mutual nearest neighbour.
    points = points + rng.normal(0, 1e-7, points.shape)
    while len(live := np.flatnonzero((p > _DECIDED) & (p < 1 - _DECIDED))) > 1:
        tree = KDTree(points[live], balanced_tree=False)
        nearest, own = tree.query(tree.data, [2])[1][:, 0], np.arange(len(live))
        is_first = (nearest[nearest] == own) & (own < nearest)
        first, second = live[is_first], live[nearest[is_first]]
        joint = p[first] + p[second]
        won = np.minimum(joint, 1)
        lost = joint - won
        first_wins = rng.random(len(first)) * (won - lost) < p[first] - lost
        p[first], p[second] = np.where(first_wins, won, lost), np.where(first_wins, lost, won)
    return np.flatnonzero(rng.random(len(p)) < p.round(6))
