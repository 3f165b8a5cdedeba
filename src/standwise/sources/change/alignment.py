"""Find the offsets between two flights, from a sample of the land that both cover."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.execution import Compute, run_all
from standwise.grid import Grid
from standwise.lidar.change.disturbances import UNDISTURBED, classify
from standwise.lidar.change.pairing import SQUARE_PIXELS
from standwise.lidar.change.registration import correlations, open_ground_differences, peak_shift
from standwise.lidar.change.tops import MIN_TOP_M, FollowedTops
from standwise.sources.canopy.tiles import window_over
from standwise.sources.change import NO_COMMON_LAND
from standwise.sources.change.flights import FlightCanopy, FlightPair
from standwise.sources.source import CanopySurface

PIXEL_M = 1.0
"""The flights are compared on pixels of this size, unless a raster has coarser ones."""
MIN_PULSES_PER_PIXEL = 0.5
"""With fewer paired pulses, the pixels are made twice as wide."""
SAMPLE_PIXELS = 160
MAX_SAMPLES = 12
"""The offsets are measured in at most so many squares, each so many pixels wide."""
SEARCH_PIXELS = 20
"""The greatest shift that is looked for."""
MIN_OPEN_PIXELS = 200
"""Fewer pixels of open ground do not show an offset in height."""
MAX_HEIGHT_RATIO = 2.8
"""If the same crowns were so many times higher before, the flights differ in their unit."""
MAX_FLATTENING = 0.15
"""Crowns flatten as they grow, so the later flight may see less deep by this much of a rise."""
MAX_OPENING_M = 0.15
"""If one flight sees this much deeper into the crowns, the two differ in foliage or in sensor."""


@dataclass(frozen=True)
class Offsets:
    """How the earlier flight differed from the later one. Each is None if it could not be found."""

    east_m: float | None
    north_m: float | None
    up_m: float | None
    """It was measured on the ground of two point clouds, and otherwise on open ground."""
    pixel_m: float
    """The side of the pixels on which the canopies were compared."""
    are_thinned_alike: bool
    """Whether the pulses were thinned to the same density, which needs two laser point clouds."""
    opening_m: float
    """How much deeper the later flight sees into the same crowns."""
    differ_in_foliage: bool
    """Whether one flight sees so much deeper that it may have been flown without leaves."""

    @property
    def are_alike(self) -> bool:
        """Whether the same forest would give both flights the same canopy."""
        return self.are_thinned_alike and not self.differ_in_foliage


def align(
    earlier: CanopySurface, later: CanopySurface, years: float, compute: Compute | None = None
) -> tuple[FlightPair, Offsets]:
    """Return the flights with the earlier one moved onto the later, and how far it was moved."""
    pixel_m = max(PIXEL_M, earlier.grid.cell_m, later.grid.cell_m)
    pair = FlightPair(FlightCanopy(earlier), FlightCanopy(later), pixel_m, years)
    samples, filled_share = _sample_squares(pair)
    if not samples:
        raise InputError(NO_COMMON_LAND)
    # Pulses that fall at random leave the share exp(-pulses per pixel) of the pixels empty.
    if pair.has_pulses and filled_share < 1 - np.exp(-MIN_PULSES_PER_PIXEL):
        pair = replace(pair, pixel_m=2 * pixel_m)
        samples, _ = _sample_squares(pair)

    def in_samples(function: Callable[[FlightPair, Grid], NDArray]) -> list:
        return list(run_all(function, [(pair.near(at), at) for at in samples], compute))

    shift = peak_shift(np.mean(in_samples(_correlations), axis=0))
    east_m, north_m = (
        (None, None) if shift is None else (round(part * pair.pixel_m, 1) for part in shift)
    )
    pair = replace(pair, earlier=replace(pair.earlier, shift_m=(east_m or 0.0, north_m or 0.0)))

    if shift is not None:
        _check_height_units(np.concatenate(in_samples(_top_heights), axis=1))

    differences = np.concatenate(in_samples(_ground_differences))
    is_of_ground = len(differences) >= MIN_OPEN_PIXELS
    if not is_of_ground:
        differences = np.concatenate(in_samples(_open_ground_differences))
    up_m = float(np.median(differences)) if len(differences) >= MIN_OPEN_PIXELS else None
    if up_m and not is_of_ground:  # Heights above a flight's own ground are free of its offset.
        # Heights are cut off at zero, so the flight that lies higher is the one to be moved.
        pair = replace(
            pair,
            earlier=replace(pair.earlier, rise_m=max(up_m, 0)),
            later=replace(pair.later, rise_m=max(-up_m, 0)),
        )
    crowns = np.concatenate(in_samples(_standing_crowns), axis=1)
    opening_m, rise_m = (crowns.sum(axis=1) / max(crowns.shape[1], 1)).tolist()
    differ = not -MAX_FLATTENING * max(rise_m, 0) - MAX_OPENING_M <= opening_m <= MAX_OPENING_M
    offsets = Offsets(east_m, north_m, up_m, pair.pixel_m, pair.has_pulses, opening_m, differ)
    return replace(pair, are_alike=offsets.are_alike), offsets


def _sample_squares(pair: FlightPair) -> tuple[list[Grid], float]:
    """Return random squares that both flights cover, and the share of pixels with data in those."""
    squares = window_over(
        replace(pair.pixels, cell_m=pair.pixel_m * SAMPLE_PIXELS), pair.pixels.bounds
    )
    samples, filled, covered = [], 0, 0
    for number in np.random.default_rng(0).permutation(squares.rows * squares.columns):
        row, column = divmod(int(number), squares.columns)
        west, north = (
            (squares.west + column) * SAMPLE_PIXELS,
            (squares.north - row) * SAMPLE_PIXELS,
        )
        window = replace(pair.pixels, west=west, north=north).window(0, 0, *[SAMPLE_PIXELS] * 2)
        if not pair.may_cover(window):
            continue
        has_data = ~np.isnan(np.add(*pair.near(window).uncleaned(window)))
        in_squares = has_data.reshape(
            -1, SQUARE_PIXELS, SAMPLE_PIXELS // SQUARE_PIXELS, SQUARE_PIXELS
        )
        if has_data.any():
            samples.append(window)
            filled += has_data.sum()
            covered += in_squares.any(axis=(1, 3)).sum() * SQUARE_PIXELS**2
        if len(samples) == MAX_SAMPLES:
            break
    return samples, filled / max(covered, 1)


def _correlations(pair: FlightPair, window: Grid) -> NDArray[np.float64]:
    """Return the correlations of the canopies in and around one square."""
    # Pairing would move the pulses of one flight onto those of the other, and so blur the shift.
    unpaired = pair.canopies(window.padded(SEARCH_PIXELS), are_paired=False)
    return correlations(*unpaired, SEARCH_PIXELS)


def _top_heights(pair: FlightPair, window: Grid) -> NDArray[np.float32]:
    """Return the earlier and the later heights of the later flight's tops in one square."""
    tops = FollowedTops.follow(*pair.canopies(window), pair.pixel_m)
    return np.array([tops.height_m, tops.height_m + tops.rise_m])[:, ~tops.is_earlier]


def _check_height_units(heights_m: NDArray[np.float32]) -> None:
    """Refuse flights in which the same tall crowns have shrunk as feet do to metres."""
    earlier, later = heights_m[:, heights_m[1] >= MIN_TOP_M]
    if len(later) and (ratio := float(np.median(earlier / later))) > MAX_HEIGHT_RATIO:
        raise InputError(
            f"The same crowns are {ratio:.2g} times as high in [earlier] as in [lidar], so feet "
            "are taken for metres. Give the unit as canopy_unit for rasters, or with a vertical "
            "CRS for point clouds."
        )


def _ground_differences(pair: FlightPair, window: Grid) -> NDArray[np.float32]:
    """Return the earlier less the later ground in one square, where both flights have one."""
    differences = pair.ground_differences(window)
    return np.empty(0, np.float32) if differences is None else differences[~np.isnan(differences)]


def _open_ground_differences(pair: FlightPair, window: Grid) -> NDArray[np.float32]:
    """Return the earlier less the later height of the open ground in one square."""
    return open_ground_differences(*pair.canopies(window))


def _standing_crowns(pair: FlightPair, window: Grid) -> NDArray[np.float32]:
    """Return ``opening_m`` and ``rise_m`` of the standing tops on one square's undisturbed land."""
    earlier, later = pair.canopies(window)
    tops = FollowedTops.follow(earlier, later, pair.pixel_m)
    is_undisturbed = classify(earlier, later, tops, pair.pixel_m, pair.years) == UNDISTURBED
    is_counted = is_undisturbed[tops.row, tops.column] & tops.is_standing
    return np.array([tops.opening_m, tops.rise_m])[:, is_counted]
