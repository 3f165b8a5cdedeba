"""Raking (Deville and Särndal 1992): the least change of positive weights that meets given sums."""

import numpy as np

from standwise.models.frame import Floats

MOST_STEPS = 40
MOST_HALVINGS = 30
TOLERANCE = 1e-9


def rake(weights: Floats, columns: Floats, targets: Floats, slack: Floats | float) -> Floats:
    """The weights w exp(x'λ) for which ``columns @ weights`` is ``targets`` - ``slack`` λ.

    ``columns`` has a row for each sum. A slack near zero makes its sum exact if that is possible.
    A larger one trades the sum against the change in the weights, and always has a solution.

    >>> rake(np.ones(3), np.array([[1, 1, 1], [0, 1, 2]]), np.array([7, 10]), 1e-12).round(6)
    array([1., 2., 4.])
    """
    slack = np.broadcast_to(slack, targets.shape)
    pull, raked = np.zeros(len(targets)), weights
    cost = raked.sum()
    for _ in range(MOST_STEPS):
        missing = targets - columns @ raked - slack * pull
        if np.abs(missing).max() < TOLERANCE:
            break
        curvature = (columns * raked) @ columns.T
        # At the edge of what can be reached, one or two weights remain and the sums are collinear.
        step = np.linalg.solve(curvature + np.diag(slack + 1e-12 * curvature.diagonal()), missing)
        for _ in range(MOST_HALVINGS):
            trial = pull + step
            trial_raked = weights * np.exp(np.minimum(trial @ columns, 200))
            trial_cost = trial_raked.sum() - trial @ targets + slack @ trial**2 / 2
            if trial_cost <= cost + 1e-13 * abs(cost):
                break
            step /= 2
        else:
            break
        pull, raked, cost = trial, trial_raked, trial_cost
    return raked
