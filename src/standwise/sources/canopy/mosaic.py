"""Canopy height rasters as one seamless surface, from which any window can be read.

A *tile* is one raster file. The tiles hold either heights above the ground, or the elevations of
the canopy's *surface*, from which the terrain is then subtracted.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import shapely

from standwise.cloud import Box
from standwise.errors import InputError
from standwise.grid import Bounds, Grid
from standwise.io.checkpoints import digest
from standwise.io.crs import common_crs, given_reference
from standwise.io.files import RASTER_SUFFIXES, Paths, file_names, find_files
from standwise.io.las.catalog import CEILING_M, GROUNDS, check_ground
from standwise.io.las.terrain import TerrainRasters, open_terrain
from standwise.notes import Note
from standwise.sources.canopy.border import ZeroBorder, find_zero_borders
from standwise.sources.canopy.diagnosis import MAX_TOP_M, CanopySample, check_overlaps
from standwise.sources.canopy.tiles import (
    FINEST_PIXEL_M,
    HEIGHT_UNITS_M,
    CanopyTile,
    Heights,
    common_grid,
    describe_tile,
    read_tiles,
    window_over,
)

MIN_TOP_M = 1.0
"""A smaller unit than the metre is wrong if it makes the tall trees lower than this."""
MAX_DEPTH_M = 3.0
"""A surface does not suit a terrain if its low parts are typically deeper under it than this."""
MAX_GAP_M = 30.0
"""Where the ground is stored as no data, a gap up to this wide is ground. A wider one is not."""


@dataclass(frozen=True)
class CanopyMosaic:
    """Canopy rasters on one grid of pixels. It holds no pixels, so it is cheap to send to a worker.

    Make one with ``open``. A pixel's height is the same in every window, and however the rasters
    are cut into tiles.
    """

    grid: Grid
    """The pixels, with the CRS and the extent. They are the rasters' own, but at least 0.5 m."""
    tiles: tuple[CanopyTile, ...]
    terrain: TerrainRasters | None = None
    """The ground, if the tiles hold elevations."""
    ceiling_m: float = CEILING_M
    """A greater height is no data."""
    stores_ground_as_no_data: bool = False
    notes: tuple[Note, ...] = ()
    """What was assumed about the files."""
    borders: tuple[ZeroBorder, ...] = ()
    """The zeros that stand for land beyond the survey."""
    has_pulses = False
    """Whether a pixel holds a single laser pulse, which that of a raster never does."""

    @classmethod
    def open(
        cls,
        paths: Paths,
        crs: str | None = None,
        *,
        terrain: Paths | None = None,
        unit: str | None = None,
        ceiling_m: float = CEILING_M,
        are_heights: bool = False,
        min_pixel_m: float = FINEST_PIXEL_M,
    ) -> Self:
        """Read the rasters' headers and a small sample of their pixels, and check both.

        Parameters
        ----------
        paths
            Raster files, folders or patterns.
        crs
            The CRS of files that record none.
        terrain
            Terrain rasters to subtract, if the files hold elevations.
        unit
            The unit of the values, such as ``m``, ``cm`` or ``ft``. By default it is the one that
            each file records, or else the only one that suits the values.
        ceiling_m
            Greater heights are no data.
        are_heights
            Whether to take the values as heights even if they look like elevations.
        min_pixel_m
            Finer pixels are joined into pixels of this size.
        """
        given = given_reference(crs)
        files = find_files(paths, RASTER_SUFFIXES, "canopy", nested=True)
        tiles, file_crss = zip(*map(describe_tile, files), strict=True)
        crss = [(path, found or given.crs) for path, found in zip(files, file_crss, strict=True)]
        shared = common_crs(crss, tiles[0].bounds[:2])
        notes = []
        if lacking := [path for path, found in zip(files, file_crss, strict=True) if not found]:
            notes += [
                Note(f"No CRS is recorded in {file_names(lacking)}; {shared.name} was taken.")
            ]
        if unit is not None and unit not in HEIGHT_UNITS_M:
            raise InputError(f"The unit of heights is '{unit}'. Use m, dm, cm, mm or ft.")
        if unit is not None:
            tiles = tuple(replace(tile, z_unit_m=HEIGHT_UNITS_M[unit]) for tile in tiles)
        grid = common_grid(tiles, shared, min_pixel_m)
        mosaic = cls(grid, tiles, ceiling_m=ceiling_m, notes=tuple(notes))
        if terrain is None:
            mosaic = mosaic._as_heights(are_heights)._without_borders()
        else:
            z_unit_m = given.z_unit_m or grid.unit_m
            boxes = np.array([Box.of_bounds(tile.bounds, grid.unit_m) for tile in tiles])
            ground = open_terrain(terrain, shared, boxes, z_unit_m)
            mosaic = replace(mosaic._with_unit(z_unit_m), terrain=ground)._as_surface()
        return replace(mosaic, notes=(*mosaic.notes, *check_overlaps(mosaic.tiles, grid)))

    @property
    def crs(self) -> str:
        """The CRS, as well-known text."""
        assert self.grid.crs is not None
        return self.grid.crs

    @property
    def pixel_m(self) -> float:
        """The side of a pixel."""
        return self.grid.cell_m

    @property
    def footprint(self) -> shapely.Geometry:
        """The land that the tiles cover, including their parts without data."""
        return shapely.union_all([shapely.box(*tile.bounds) for tile in self.tiles])

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the heights. That of ``near`` covers only one window."""
        lattice = (self.grid.cell_m, self.grid.unit_m, self.grid.origin)
        settings = (self.ceiling_m, self.stores_ground_as_no_data, self.borders)
        return digest(repr((lattice, settings, self.tiles, self.terrain)).encode())

    @property
    def is_empty(self) -> bool:
        """Whether there are no tiles."""
        return not self.tiles

    def window_over(self, bounds: Bounds) -> Grid:
        """Return the least window of pixels that covers some bounds, in the units of the CRS."""
        return window_over(self.grid, bounds)

    def near(self, window: Grid) -> Self:
        """Return a mosaic with only the files on which the heights in a window of any grid rest."""
        pixels = self.window_over(window.bounds).padded(self._margin)
        bounds, terrain = pixels.bounds, self.terrain
        if terrain is not None:
            box = Box.of_bounds(bounds, self.grid.unit_m)
            under = tuple(file for file in terrain.files if box.meets(np.array(file.box)))
            terrain = replace(terrain, files=under)
        tiles = tuple(tile for tile in self.tiles if tile.meets(bounds))
        borders = tuple(filter(None, (border.within(pixels) for border in self.borders)))
        return replace(self, tiles=tiles, terrain=terrain, notes=(), borders=borders)

    def heights(self, window: Grid) -> Heights:
        """Return the cleaned heights in metres in a window, by rows and columns. NaN is no data.

        The window is usually one of ``grid``, and may reach beyond it. On any other grid in the
        same CRS, each cell takes the pixel under its centre.
        """
        if (window.cell_m, window.origin) == (self.grid.cell_m, self.grid.origin):
            return np.ascontiguousarray(self.heights_and_ground(window)[0])
        pixels = self.window_over(window.bounds)
        x, y = window.centres(np.arange(window.rows), np.arange(window.columns))
        return self.heights(pixels)[np.ix_(*pixels.locate(x, y))]

    def ground(self, window: Grid) -> None:
        """Return None, as rasters show no ground of their own. Any terrain was given apart."""

    def heights_and_ground(self, window: Grid) -> tuple[Heights, Heights | None]:
        """Return the cleaned heights in a window of ``grid``, and the terrain if there is one."""
        from standwise.sources.canopy.cleaning import cleaned

        margin = self._margin
        heights, ground = self._read(window.padded(margin))
        if self.stores_ground_as_no_data:
            heights = _with_gaps_as_ground(heights, self._gap_reach)
        inner_ground = None if ground is None else ground[margin:-margin, margin:-margin]
        return cleaned(heights, self.pixel_m, self.ceiling_m), inner_ground

    @property
    def _gap_reach(self) -> int:
        """The pixels that a gap of ground reaches from each of its sides."""
        return math.ceil(MAX_GAP_M / 2 / self.pixel_m) if self.stores_ground_as_no_data else 0

    @property
    def _margin(self) -> int:
        """The pixels around a window that bear on its heights."""
        from standwise.sources.canopy.cleaning import cleaning_margin

        return cleaning_margin(self.pixel_m) + 2 * self._gap_reach

    def _read(self, window: Grid) -> tuple[Heights, Heights | None]:
        """Return the heights in a window before they are cleaned, and the terrain if any."""
        values = read_tiles(self.tiles, window)
        for border in self.borders:
            border.remove_from(values, window)
        if self.terrain is None:
            return values, None
        ground = self.terrain.on_grid(window)
        values -= ground
        return values, ground

    def _with_unit(self, unit_m: float) -> Self:
        """Return the mosaic with this unit for the tiles that record none."""
        tiles = (replace(tile, z_unit_m=tile.z_unit_m or unit_m) for tile in self.tiles)
        return replace(self, tiles=tuple(tiles))

    def _as_heights(self, is_certain: bool) -> Self:
        """Check that the tiles hold heights, and settle their unit and what no data stands for."""
        mosaic, notes, has_gaps = self, list(self.notes), False
        for tiles in self._tiles_by_unit():
            sample = CanopySample.of(tiles, self.grid, partial(read_tiles, tiles))
            names = file_names(tile.path for tile in tiles)
            # High elevations must never pass for heights in centimetres.
            has_plain_unit = tiles[0].z_unit_m is not None or sample.top <= MAX_TOP_M
            if sample.looks_like_elevations and not (is_certain and has_plain_unit):
                raise InputError(
                    f"The values in {names} run from {sample.floors.min():,.0f} to about "
                    f"{sample.top:,.0f} and do not come down to zero, so they look like elevations "
                    "and not heights above the ground. Give terrain rasters as ground in [lidar], "
                    'or with --ground. If they are heights, set heights to "above-ground".'
                )
            if tiles[0].z_unit_m is None:
                unit_m = sample.likely_unit_m(self.grid.unit_m, names)
                mosaic = mosaic._with_unit(unit_m)
                notes += _note_on_unit(names, unit_m, sample.top * unit_m)
                sample = replace(sample, tops=sample.tops * unit_m, floors=sample.floors * unit_m)
            is_shrunk = 0 < sample.top < MIN_TOP_M and (tiles[0].z_unit_m or 1) < 1
            if sample.top > self.ceiling_m or is_shrunk:
                raise InputError(
                    f"The tall trees in {names} would be {sample.top:,.1f} m high. Give the true "
                    "unit as canopy_unit in [lidar], or with --canopy-unit. If the values are "
                    "elevations, give terrain rasters as ground instead."
                )
            declares_zero = any(tile.declares_zero_as_no_data for tile in tiles)
            if declares_zero or sample.stores_ground_as_no_data:
                mosaic = replace(mosaic, stores_ground_as_no_data=True)
                has_gaps |= bool(sample.has_missing.any())
        if has_gaps:
            fact = (
                "The canopy rasters store open ground as no data. Gaps up to "
                f"{MAX_GAP_M:g} m wide were taken as open ground, and wider ones are not mapped."
            )
            advice = "To map clearings too, give rasters that hold zero there."
            notes.append(Note(fact, advice, is_caution=True))
        return replace(mosaic, notes=tuple(notes))

    def _without_borders(self) -> Self:
        """Take a border of zeros as no data, if it cuts through the crowns."""
        if not (borders := find_zero_borders(self.tiles, self.grid)):
            return self
        fact = (
            "The canopy rasters have a border of zeros that cuts through the crowns. It was taken "
            "as land that was not surveyed, and is not mapped."
        )
        advice = "If it is open ground, give it a small height such as 0.01 m."
        return replace(self, borders=borders, notes=(*self.notes, Note(fact, advice)))

    def _tiles_by_unit(self) -> Iterator[list[CanopyTile]]:
        """Yield the tiles whose unit is unknown, and then those whose unit is known, if any."""
        for is_unknown in (True, False):
            if tiles := [tile for tile in self.tiles if (tile.z_unit_m is None) == is_unknown]:
                yield tiles

    def _as_surface(self) -> Self:
        """Check that the tiles less the terrain are heights."""
        sample = CanopySample.of(self.tiles, self.grid, lambda square: self._read(square)[0])
        if not len(sample.tops):
            return self
        typical_top, typical_floor = np.median(sample.tops), np.median(sample.floors)
        names = file_names(tile.path for tile in self.tiles)
        if (depth_m := -np.median(sample.lows)) > MAX_DEPTH_M:
            raise InputError(
                f"The low parts of {names} lie about {depth_m:,.0f} m below the terrain. If the "
                "values are heights above the ground already, leave out ground. Otherwise check "
                "their unit and vertical datum."
            )
        if typical_top > self.ceiling_m or sample.looks_like_elevations:
            raise InputError(
                f"Even the low parts of {names} lie about {typical_floor:,.0f} m above the "
                "terrain, so the two differ in their vertical datum or unit. Bring them to the "
                "same datum, or give the surface's unit as canopy_unit."
            )
        return self


def open_canopy(
    paths: Paths,
    crs: str | None = None,
    heights: str = "elevation",
    ceiling_m: float = CEILING_M,
    *,
    ground: Paths = "auto",
    unit: str | None = None,
    min_pixel_m: float | None = None,
) -> CanopyMosaic:
    """Open canopy rasters with the settings of ``[lidar]``, like ``open_lidar``."""
    check_ground(ground, heights)
    if ground == "classify":
        raise InputError(
            "No ground can be classified in a raster. If it holds elevations, give terrain rasters "
            "as ground. If it holds heights, leave out ground."
        )
    return CanopyMosaic.open(
        paths,
        crs,
        terrain=None if ground in GROUNDS else ground,
        unit=unit,
        ceiling_m=ceiling_m,
        are_heights=heights == "above-ground",
        min_pixel_m=min_pixel_m or FINEST_PIXEL_M,
    )


def _note_on_unit(names: str, unit_m: float, top_m: float) -> list[Note]:
    """Return a note on a unit of heights that was assumed, unless it is the metre."""
    if unit_m == 1:
        return []
    fact = (
        f"No unit of height is recorded in {names}; "
        f"{'centimetres' if unit_m == 0.01 else 'feet'} were taken, which makes the tall trees "
        f"{top_m:.0f} m high."
    )
    return [Note(fact, "If it is another, give it as canopy_unit.")]


def _with_gaps_as_ground(heights: Heights, reach: int) -> Heights:
    """Return the heights with zero in narrow gaps, less twice ``reach`` pixels on every side."""
    from standwise.lidar.coverage import reduce_squares

    is_near_data = reduce_squares(~np.isnan(heights), 2 * reach + 1, np.logical_or)
    is_enclosed = reduce_squares(is_near_data, 2 * reach + 1, np.logical_and)
    inner = heights[2 * reach : -2 * reach, 2 * reach : -2 * reach]
    return np.where(is_enclosed & np.isnan(inner), np.float32(0), inner)
