"""Sums of correlations over areas, against the cell-by-cell matrix that they avoid."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from standwise.models.patches import sample_in_patches
from standwise.models.spatial import grid_sums
from standwise.models.spatial.covariance import Parameters

SHAPES = [Parameters("exponential", 1, 0, value) for value in (20.0, 300.0, 1e4, 1e6)]
SHAPES.append(Parameters("spherical", 1, 0, 700.0))


def ragged(random, corners, side):
    """Return patches of cells with holes, and two rows of weights: on all cells, and on a few."""
    patch = np.mgrid[:side, : side + 5].reshape(2, -1).T
    lattice = np.vstack([patch[random.random(len(patch)) < 0.8] + corner for corner in corners])
    weights = random.uniform(0.5, 1.5, (2, len(lattice)))
    weights[1, random.random(len(lattice)) > 0.02] = 0
    return lattice, weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("corners", "tolerance"),
    [
        ([(3, 7)], 1e-10),
        ([(0, 0), (1010, 1015), (1030, 5)], 1e-10),
        ([(0, 0), (2100, 40), (25_000, 25_000)], 1e-5),
    ],
    ids=["one tile", "across tiles", "far apart"],
)
def test_sums_within_areas(corners, tolerance):
    lattice, weights = ragged(np.random.default_rng(0), corners, 22)
    distances = cdist(lattice, lattice) * 20
    expected = [np.diag(weights @ shape.correlation(distances) @ weights.T) for shape in SHAPES]
    ours = [
        [grid_sums.correlation_sum_on_grid(b[b > 0], lattice[b > 0], 20.0, shape) for b in weights]
        for shape in SHAPES
    ]
    np.testing.assert_allclose(ours, expected, rtol=tolerance)


def test_thinned_plots_keep_their_neighbours_and_their_extent():
    xy = np.random.default_rng(0).uniform(0, 1000, (2000, 2))
    kept = xy[sample_in_patches(xy, count=400, max_patch_size=20, seed=0)]
    whole, thinned = (np.median(np.sort(cdist(kept, plots))[:, 1]) for plots in (xy, kept))
    assert len(kept) == 400 and thinned < 1.3 * whole and np.ptp(kept, axis=0).min() > 800
