"""The local pivotal method of Grafström, Lundström and Schelin (2012).

It draws a spatially balanced sample: points that are close together are seldom both chosen, and yet
each point is chosen with exactly its given inclusion probability.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

TOLERANCE = 1e-9
"""A point whose probability is this close to 0 or 1 is decided."""

JITTER_SD = 1e-7
"""Points are moved by about this much, which breaks ties of distance and changes nothing else."""


def local_pivotal(points: NDArray, probability: NDArray, rng: np.random.Generator) -> NDArray:
    """Return the rows of a sample that is spread over the points, with the given probabilities.

    Two undecided points that are each other's nearest compete, and the winner takes as much of
    their joint probability as it can hold. Such pairs are disjoint, so a round settles them all.

    For example, probabilities of 0.3 and 0.5 become 0.8 and 0, and the first point wins three times
    in eight. Probabilities of 0.7 and 0.6 become 1 and 0.3, and the first wins four times in seven.
    """
    chances = np.array(probability, float)
    # Equal distances would leave points on a lattice without a mutual nearest neighbour.
    points = points + rng.normal(0, JITTER_SD, points.shape)
    while True:
        undecided = np.flatnonzero((chances > TOLERANCE) & (chances < 1 - TOLERANCE))
        if len(undecided) <= 1:
            break
        tree = KDTree(points[undecided], balanced_tree=False)
        _, second_nearest = tree.query(tree.data, k=[2])  # the first is the point itself
        nearest, itself = second_nearest[:, 0], np.arange(len(undecided))
        is_first_of_pair = (nearest[nearest] == itself) & (itself < nearest)
        first, second = undecided[is_first_of_pair], undecided[nearest[is_first_of_pair]]
        joint = chances[first] + chances[second]
        winner_gets = np.minimum(joint, 1)
        loser_gets = joint - winner_gets
        # These odds leave the expected probability of each point as it was.
        first_wins = (
            rng.random(len(first)) * (winner_gets - loser_gets) < chances[first] - loser_gets
        )
        chances[first] = np.where(first_wins, winner_gets, loser_gets)
        chances[second] = np.where(first_wins, loser_gets, winner_gets)
    # One point is still undecided if the probabilities do not add up to a whole number.
    # It is drawn with what chance it has left. Rounding makes all the others exactly 0 or 1.
    return np.flatnonzero(rng.random(len(chances)) < chances.round(6))
