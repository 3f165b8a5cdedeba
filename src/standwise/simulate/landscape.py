"""Random surfaces, terrain and stand boundaries for a simulated forest.

Coordinates are metres from the south-west corner of the scan.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import fft, ndimage

MARGIN_M = 35.0
"""The scan reaches this far beyond the stands, which keeps every plot inside it."""
MEAN_ELEVATION_M = 750
_STEP_M = 5.0
"""The spacing of a surface's lattice."""

_PADDING_RANGES = 4
"""Values that are this many ranges apart are all but unrelated."""
_HILL_RANGE_M, _HILL_SD_M = 150, 35
_HUMMOCK_RANGE_M, _HUMMOCK_SD_M = 8, 0.4
"""The range of correlation, and the standard deviation of elevation, of hills and of hummocks."""
_SEGMENTS_PER_STAND_WIDTH = 16
"""Boundaries are cut into segments this fine, so that they can be bent smoothly."""
_BEND_AMPLITUDE = 0.025
"""A wave moves a boundary sideways by up to this share of its wavelength."""


@dataclass(frozen=True)
class Surface:
    """Values on a square lattice, read between its nodes by bilinear interpolation."""

    values: NDArray[np.float64]

    def at(self, x: NDArray, y: NDArray) -> NDArray[np.float64]:
        """Return the surface's value at each point."""
        nodes = [x / _STEP_M, y / _STEP_M]
        return ndimage.map_coordinates(self.values, nodes, order=1, mode="nearest")


def random_surface(
    random: np.random.Generator, side_m: float, range_m: float, smoothness: float = 0.5
) -> Surface:
    """Simulate a Gaussian random field with unit variance and a Matérn covariance.

    A smoothness of 0.5 gives the exponential covariance. White noise is filtered by the square root
    of the spectral density, (1 + (k range)²)^-(smoothness + 1) at wavenumber k. The lattice is
    padded so that its opposite edges are unrelated.
    """
    nodes = int(side_m / _STEP_M) + 2
    padded = fft.next_fast_len(nodes + int(_PADDING_RANGES * range_m / _STEP_M), real=True)
    scaled_wavenumber = 2 * np.pi * range_m * fft.fftfreq(padded, _STEP_M)
    spectrum = (1 + scaled_wavenumber[:, None] ** 2 + scaled_wavenumber**2) ** -(smoothness + 1)
    # A real transform holds only half of the last axis. Dividing by the mean gives unit variance.
    gain = np.sqrt(spectrum[:, : padded // 2 + 1] / spectrum.mean())
    noise = random.standard_normal((padded, padded))
    return Surface(fft.irfft2(fft.rfft2(noise) * gain, noise.shape)[:nodes, :nodes])


def shape_terrain(random: np.random.Generator, side_m: float) -> Surface:
    """Simulate the ground's elevation: hills with slopes of about 20%, and hummocks on them."""
    hills = random_surface(random, side_m, _HILL_RANGE_M, smoothness=2.5)
    hummocks = random_surface(random, side_m, _HUMMOCK_RANGE_M, smoothness=1.5)
    return Surface(MEAN_ELEVATION_M + _HILL_SD_M * hills.values + _HUMMOCK_SD_M * hummocks.values)


def draw_stands(random: np.random.Generator, area_ha: float, count: int) -> NDArray[np.object_]:
    """Return ``count`` irregular polygons that together cover exactly ``area_ha``.

    They are the Voronoi cells of a square, with the whole plane then bent smoothly. They come in
    rows from north to south, and from west to east within a row.
    """
    square = shapely.box(0, 0, 1, 1)
    cells = _voronoi(random.random((count, 2)), square)
    # One step of Lloyd's relaxation removes slivers but leaves a spread of sizes.
    cells = _voronoi(shapely.get_coordinates(shapely.centroid(cells)), square)
    stand_width = count**-0.5
    edges = shapely.segmentize(
        shapely.union_all(shapely.boundary(cells)), stand_width / _SEGMENTS_PER_STAND_WIDTH
    )
    # Two long waves bend the outline of the whole forest, and three short ones each stand's.
    for wavelength in (1.5, 0.8, 2.5 * stand_width, 1.2 * stand_width, 0.5 * stand_width):
        edges = _bend(random, edges, wavelength)
    stands = shapely.get_parts(shapely.polygonize(shapely.get_parts(edges)))
    scale = np.sqrt(area_ha * 1e4 / shapely.area(stands).sum())
    corner = shapely.total_bounds(stands)[:2]
    x, y = shapely.get_coordinates(shapely.centroid(stands)).T
    row_from_north = -np.floor(y / stand_width)
    ordered = stands[np.lexsort((x, row_from_north))]
    return shapely.transform(ordered, lambda points: (points - corner) * scale + MARGIN_M)


def _voronoi(seeds: NDArray[np.float64], frame: shapely.Polygon) -> NDArray[np.object_]:
    """Return the Voronoi cells of the seeds, clipped to the frame."""
    if len(seeds) == 1:
        return np.array([frame])
    cells = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=frame)
    # A fixed precision makes neighbours agree on where their shared edge meets the frame.
    return shapely.intersection(shapely.get_parts(cells), frame, grid_size=1e-9)


def _bend(
    random: np.random.Generator, edges: shapely.Geometry, wavelength: float
) -> shapely.Geometry:
    """Bend the edges by shearing the plane along three sine waves.

    A shear never folds the plane, so edges cannot come to cross.
    """

    def shear(points: NDArray[np.float64]) -> NDArray[np.float64]:
        for angle in random.uniform(0, np.pi) + np.arange(3) * np.pi / 3:
            along = np.array([np.cos(angle), np.sin(angle)])
            length = wavelength * random.uniform(0.75, 1.25)
            phase = 2 * np.pi * ((points * along).sum(axis=1) / length + random.random())
            points = points + np.outer(
                _BEND_AMPLITUDE * length * np.sin(phase), [-along[1], along[0]]
            )
        return points

    return shapely.transform(edges, shear)
