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

from typing import NamedTuple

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


class _PatchCounts(NamedTuple):
    """Rasters of patches, with the number of points of each kind."""

    points: NDArray
    ground: NDArray
    """The points that the surface is made of."""
    passed: NDArray
    """The ground points whose pulse went on."""
    smooth: NDArray
    """The ground points that are close to the plane of their neighbours."""
    rough: NDArray
    """The ground points that are far from the plane of their neighbours."""
    on_surface: NDArray
    """The points within ``ON_GROUND`` of the surface."""
    just_above: NDArray
    """The higher points that are within ``LOW_LAYER`` of the surface."""

    @property
    def low(self) -> NDArray:
        """The points on the surface or just above it."""
        return self.on_surface + self.just_above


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
    counts = _count_points(points, is_not_last, surface, ground, residuals)
    min_sharpness = MIN_SHARPNESS_IF_NUMBERED if is_not_last.any() else MIN_SHARPNESS
    # Each test sums its counts over the 3 by 3 patches around (radius 1) or 5 by 5 (radius 2).
    fails_a_test = _is_porous(counts) | _is_diffuse(counts, min_sharpness) | _is_rough(counts)
    is_canopy = fails_a_test & (counts.on_surface > 0)
    is_doubtful = _is_doubtful(counts, min_sharpness)
    # A doubtful patch within two patches of sure canopy is canopy too.
    is_canopy |= is_doubtful & (window_sum(is_canopy, 2) > 0)
    return is_canopy, is_canopy | is_doubtful


def _count_points(
    points: NDArray,
    is_not_last: NDArray,
    surface: Triangulation,
    ground: NDArray,
    residuals: NDArray,
) -> _PatchCounts:
    """Count the points of each kind in each patch. The arguments are ``find_canopy_patches``'s."""
    x, y, z = np.ascontiguousarray(points.T)
    height = z - ground_under(surface, x, y)
    side = WINDOW_SIDE // PATCH
    patch = y // PATCH * side + x // PATCH

    def count(selection: NDArray | slice) -> NDArray:
        """Return the number of the selected points in each patch."""
        return np.bincount(patch[selection], minlength=side**2).reshape(side, side)

    return _PatchCounts(
        points=count(slice(None)),
        ground=count(ground),
        passed=count(ground[is_not_last[ground]]),
        smooth=count(ground[abs(residuals) < SMOOTH_RESIDUAL]),
        rough=count(ground[abs(residuals) > ROUGH_RESIDUAL]),
        on_surface=count(abs(height) <= ON_GROUND),
        just_above=count((height > ON_GROUND) & (height < LOW_LAYER)),
    )


def _is_porous(counts: _PatchCounts) -> NDArray[np.bool_]:
    """Return where many of the pulses that hit the surface went on through it."""
    passed, ground = window_sum(counts.passed, 1), window_sum(counts.ground, 1)
    return (passed > MAX_POROUS_SHARE * ground) & (passed > MAX_POROUS_COUNT)


def _is_diffuse(counts: _PatchCounts, min_sharpness: float) -> NDArray[np.bool_]:
    """Return where the surface is not sharp, and under half of its points are smooth."""
    is_blurred = window_sum(counts.on_surface, 2) < min_sharpness * window_sum(counts.low, 2)
    has_enough_points = window_sum(counts.just_above, 2) > MIN_POINTS_TO_TEST
    is_seldom_smooth = 2 * window_sum(counts.smooth, 2) < window_sum(counts.ground, 2)
    return is_blurred & has_enough_points & is_seldom_smooth


def _is_rough(counts: _PatchCounts) -> NDArray[np.bool_]:
    """Return where over half of the surface's points are rough, and it is seldom hit."""
    rough, ground = window_sum(counts.rough, 2), window_sum(counts.ground, 2)
    is_mostly_rough = rough > np.maximum(ground / 2, MIN_POINTS_TO_TEST)
    is_seldom_hit = ground < MIN_HIT_SHARE * window_sum(counts.points, 2)
    return is_mostly_rough & is_seldom_hit


def _is_doubtful(counts: _PatchCounts, min_sharpness: float) -> NDArray[np.bool_]:
    """Return the patches where a vote on sharpness goes against ground, and their neighbours.

    In the sums of the three tests, sharp ground outweighs the canopy beside it. In this vote the
    patches have nearly equal weights. A patch that is mostly smooth votes fully for ground.

    A patch's vote is its margin of sharpness times its number of low points, each with a limit. So
    a patch with a sharpness of 0.45 against a minimum of 0.51, and 10 low points, votes
    -0.06 * 10 = -0.6. A patch is outvoted if the votes of the 3 by 3 patches around it sum to less
    than zero.
    """
    sharpness = counts.on_surface / np.maximum(counts.low, 1)
    is_mostly_smooth = 2 * counts.smooth > counts.ground
    margin = np.where(is_mostly_smooth, 1, sharpness - min_sharpness)
    votes = margin.clip(-MAX_VOTE, MAX_VOTE) * np.minimum(counts.low, MIN_POINTS_TO_TEST)
    is_outvoted = (window_sum(votes, 1) < 0) & (counts.on_surface > 0)
    return window_sum(is_outvoted, 1) > 0
