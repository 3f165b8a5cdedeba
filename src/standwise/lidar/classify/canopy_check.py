"""Find the patches in which the classified ground is really the underside of a canopy.

Where no pulse reaches the ground, densification still finds a lowest surface. Real ground differs
from such a surface in three ways, and each gives a test:

- It stops pulses. A surface is *porous* if pulses often go on through it.
- It is a sharp lower limit to the returns. A surface is *diffuse* if it is not smooth, and about as
  many returns lie just above it as on it.
- It is smooth, or else often hit. A surface is *rough* if it is neither.

Lengths are ticks of 0.1 mm, and a *patch* is a square of 20 m. *Points* are rows of x, y and z, and
are the lowest return of each square metre. *Sharpness* is the share of the low returns that lie on
the surface and not just above it.
"""

import numpy as np
from numpy.typing import NDArray

from standwise.cloud import PATCH, TICKS
from standwise.lidar.classify.mesh import SMOOTH_RESIDUAL, WINDOW_SIDE
from standwise.lidar.delaunay import Triangulation
from standwise.lidar.ground import ground_under
from standwise.lidar.grouping import window_sum

ON_GROUND = 15 * TICKS // 100
"""A return within this height of the ground lies on it."""
LOW_LAYER = 15 * TICKS // 10
"""The thickness of the layer just above the ground."""
MAX_POROUS_SHARE, MAX_POROUS_COUNT = 0.15, 3
"""Pulses may go on after this share of the ground returns, or after this many."""
MIN_SHARPNESS = 0.51
"""Of the returns on the ground or in the low layer, this share must be on the ground."""
MIN_SHARPNESS_IF_NUMBERED = 0.47
"""Where returns are numbered, porosity is the surer test, and shrubs must not fail this one."""
ROUGH_RESIDUAL = TICKS / 5
"""A ground point is rough if it is further than this from the plane of its neighbours."""
MIN_HIT_SHARE = 0.15
"""Rough ground passes if this share of the square metres have a ground return."""
MIN_POINTS_TO_TEST = 20
"""A test needs more points than this to fail a patch. With this many, a patch has a full vote."""
MAX_VOTE = 0.08
"""A patch's vote is its sharpness less the minimum, limited to this much either way."""


def find_canopy_patches(
    points: NDArray,
    is_not_last: NDArray,
    surface: Triangulation,
    ground: NDArray,
    residuals: NDArray,
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return two rasters of patches: where the surface is surely canopy, and where it may be.

    ``is_not_last`` says whether each point's pulse went on. ``ground`` has the indices of the
    surface's points, and ``residuals`` has the height of each of those above its neighbours' plane.
    """
    x, y, z = np.ascontiguousarray(points.T)
    height = z - ground_under(surface, x, y)
    side = WINDOW_SIDE // PATCH
    patch = y // PATCH * side + x // PATCH

    def count(selection: NDArray | slice) -> NDArray:
        """Return the number of the selected points in each patch."""
        return np.bincount(patch[selection], minlength=side**2).reshape(side, side)

    # Each test sums its counts over the 3 by 3 patches around (radius 1) or 5 by 5 (radius 2).
    ground_count = count(ground)

    # Porous: many of the pulses that hit the surface went on through it.
    passed_nearby = window_sum(count(ground[is_not_last[ground]]), 1)
    is_porous = passed_nearby > MAX_POROUS_SHARE * window_sum(ground_count, 1)
    is_porous &= passed_nearby > MAX_POROUS_COUNT

    # Diffuse: the surface is not sharp, and under half of its points are smooth.
    on_count = count(abs(height) <= ON_GROUND)
    above_count = count((height > ON_GROUND) & (height < LOW_LAYER))
    low_count = on_count + above_count
    smooth_count = count(ground[abs(residuals) < SMOOTH_RESIDUAL])
    min_sharpness = MIN_SHARPNESS_IF_NUMBERED if is_not_last.any() else MIN_SHARPNESS
    is_diffuse = window_sum(on_count, 2) < min_sharpness * window_sum(low_count, 2)
    is_diffuse &= window_sum(above_count, 2) > MIN_POINTS_TO_TEST
    ground_nearby = window_sum(ground_count, 2)
    is_diffuse &= 2 * window_sum(smooth_count, 2) < ground_nearby

    # Rough: over half of the surface's points are rough, and it is seldom hit.
    rough_nearby = window_sum(count(ground[abs(residuals) > ROUGH_RESIDUAL]), 2)
    is_rough = rough_nearby > np.maximum(ground_nearby / 2, MIN_POINTS_TO_TEST)
    point_count = count(slice(None))
    is_rough &= ground_nearby < MIN_HIT_SHARE * window_sum(point_count, 2)

    is_canopy = (is_porous | is_diffuse | is_rough) & (on_count > 0)
    # In those sums, sharp ground outweighs the canopy beside it. So the patches also vote, with
    # nearly equal weights. A patch that is mostly smooth votes fully for ground.
    sharpness = on_count / np.maximum(low_count, 1)
    margin = np.where(2 * smooth_count > ground_count, 1, sharpness - min_sharpness)
    votes = margin.clip(-MAX_VOTE, MAX_VOTE) * np.minimum(low_count, MIN_POINTS_TO_TEST)
    is_outvoted = (window_sum(votes, 1) < 0) & (on_count > 0)
    is_doubtful = window_sum(is_outvoted, 1) > 0
    # A doubtful patch within two patches of sure canopy is canopy too.
    is_canopy |= is_doubtful & (window_sum(is_canopy, 2) > 0)
    return is_canopy, is_canopy | is_doubtful
