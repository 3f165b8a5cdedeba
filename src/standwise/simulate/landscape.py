"""Random surfaces and stand boundaries, in metres from the south-west corner of the scan."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import fft, ndimage

MARGIN_M = 35.0
"""The scan reaches this far beyond the stands, which keeps every plot inside it."""
_STEP_M = 5.0


@dataclass(frozen=True)
class Surface:
    """Values on a square lattice, read between its nodes by bilinear interpolation."""

    values: NDArray[np.float64]

    def at(self, x: NDArray, y: NDArray) -> NDArray[np.float64]:
        nodes = [x / _STEP_M, y / _STEP_M]
        return ndimage.map_coordinates(self.values, nodes, order=1, mode="nearest")


def random_surface(
    random: np.random.Generator, side_m: float, range_m: float, smoothness: float = 0.5
) -> Surface:
    """A Gaussian field of unit variance and Matérn covariance; smoothness 0.5 is exponential.

    White noise is filtered by the root of the spectral density, (1 + (k range)²)^-(smoothness + 1),
    on a lattice padded so that opposite edges are unrelated.
    """
    nodes = int(side_m / _STEP_M) + 2
    padded = fft.next_fast_len(nodes + int(4 * range_m / _STEP_M), real=True)
    wave = 2 * np.pi * range_m * fft.fftfreq(padded, _STEP_M)
    spectrum = (1 + wave[:, None] ** 2 + wave**2) ** -(smoothness + 1)
    gain = np.sqrt(spectrum[:, : padded // 2 + 1] / spectrum.mean())
    noise = random.standard_normal((padded, padded))
    return Surface(fft.irfft2(fft.rfft2(noise) * gain, noise.shape)[:nodes, :nodes])


def shape_terrain(random: np.random.Generator, side_m: float) -> Surface:
    """Hills with slopes of about 20%, and hummocks on them."""
    hills = random_surface(random, side_m, 150, smoothness=2.5)
    hummocks = random_surface(random, side_m, 8, smoothness=1.5)
    return Surface(750 + 35 * hills.values + 0.4 * hummocks.values)


def draw_stands(random: np.random.Generator, area_ha: float, count: int) -> NDArray[np.object_]:
    """Irregular polygons that cover exactly this area, in reading order from the north-west.

    They are the Voronoi cells of a square, with the whole plane then bent smoothly.
    """
    square = shapely.box(0, 0, 1, 1)
    cells = _voronoi(random.random((count, 2)), square)
    # One step of Lloyd's relaxation removes slivers but leaves a spread of sizes.
    cells = _voronoi(shapely.get_coordinates(shapely.centroid(cells)), square)
    width = count**-0.5
    edges = shapely.segmentize(shapely.union_all(shapely.boundary(cells)), width / 16)
    for wavelength in (1.5, 0.8, 2.5 * width, 1.2 * width, 0.5 * width):
        edges = _bend(random, edges, wavelength)
    stands = shapely.get_parts(shapely.polygonize(shapely.get_parts(edges)))
    scale = np.sqrt(area_ha * 1e4 / shapely.area(stands).sum())
    corner = shapely.total_bounds(stands)[:2]
    x, y = shapely.get_coordinates(shapely.centroid(stands)).T
    ordered = stands[np.lexsort((x, -np.floor(y / width)))]
    return shapely.transform(ordered, lambda points: (points - corner) * scale + MARGIN_M)


def _voronoi(seeds: NDArray[np.float64], frame: shapely.Polygon) -> NDArray[np.object_]:
    if len(seeds) == 1:
        return np.array([frame])
    cells = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=frame)
    # A fixed precision makes neighbours agree on where their shared edge meets the frame.
    return shapely.intersection(shapely.get_parts(cells), frame, grid_size=1e-9)


def _bend(
    random: np.random.Generator, edges: shapely.Geometry, wavelength: float
) -> shapely.Geometry:
    """Shear the plane along three waves. A shear folds nothing, so edges never come to cross."""

    def shear(points: NDArray[np.float64]) -> NDArray[np.float64]:
        for angle in random.uniform(0, np.pi) + np.arange(3) * np.pi / 3:
            along = np.array([np.cos(angle), np.sin(angle)])
            length = wavelength * random.uniform(0.75, 1.25)
            phase = 2 * np.pi * ((points * along).sum(axis=1) / length + random.random())
            points = points + np.outer(0.025 * length * np.sin(phase), [-along[1], along[0]])
        return points

    return shapely.transform(edges, shear)
