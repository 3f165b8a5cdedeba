"""Other lidar for a saved model, read in the way that the model's own lidar was read.

A setting that the user gives comes first, and then what the files say of themselves. The settings
of the model's project fill the gaps, wherever they suit the new files.

Three ``LidarReading`` values therefore recur: ``given`` by the user, ``saved`` with the model, and
``used`` in the end. Lidar is *normalised* if its Z is the height above the ground, so that it shows
no terrain. A ``ground`` that is not one of the words in ``GROUNDS`` is a path of terrain rasters.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.io.crs import given_reference
from standwise.io.files import Paths
from standwise.io.las.catalog import GROUNDS
from standwise.io.las.classes import Classes
from standwise.io.remote.address import Location
from standwise.io.remote.fetching import FetchError
from standwise.io.within import INVENTORY_RIM_CELLS, WithinSetting
from standwise.lidar.metrics.table import TERRAIN
from standwise.models.methods import METHODS
from standwise.notes import Findings, Note, listing
from standwise.sources.assumed import WithAssumedMetrics
from standwise.sources.opening import LidarRequest, likely_canopy_tiles, open_source
from standwise.sources.source import (
    CANOPY_RASTERS,
    PHOTOGRAMMETRIC_CLOUDS,
    POINT_CLOUDS,
    Lidar,
    LidarInfo,
    PlotMetrics,
)
from standwise.workflow.model import SavedModel

NO_TERRAIN = Note(
    "This lidar, or part of it, has heights above the ground and shows no terrain, so every cell "
    "is given the typical elevation and slope of the plots. The errors do not allow for that."
)
NO_TERRAIN_ON_PLOTS = Note(
    "The model's own lidar had heights above the ground and showed no terrain, so the terrain of "
    "this lidar is not used."
)
OTHER_GROUND = Note(
    "The model's heights were measured above terrain rasters, and these above the lidar's own "
    "ground, so the predictions may be biased.",
    "Give this lidar's terrain rasters with --ground.",
    is_caution=True,
)
AT_ZERO_M = 0.5
"""The ground of normalised lidar lies within this distance of zero."""
NEAR_ZERO_M = 5.0
"""A real shore has ground at zero too, but also much land between there and this elevation."""
MIN_ZERO_TO_NEAR_RATIO = 3
"""Ground at zero is no shore if it is over this many times as common as ground near zero."""
NORMALISED_PLOT_SHARE = 0.9
"""A model's lidar was normalised if more than this share of its plots lies at zero."""
NORMALISED_CELL_SHARE = 0.005
"""New lidar counts as normalised from this share of its cells, as a few tiles may be so."""
MIN_TREE_HEIGHT_M = 2.0
"""Only wooded places are counted, because the sea lies at zero too."""
MIN_TERRAIN_COVER = 0.95
"""The model's terrain rasters serve again if they lie under this share of the new lidar."""
MAX_PIXEL_RATIO = 1.1
"""Canopy rasters may have pixels this many times as wide as the model's, as 1 m is to 3 ft."""
CELL_SIZE_TOLERANCE = 0.05
"""Cells get a note if their size differs from that of the model's by more than this share."""


@dataclass(frozen=True)
class LidarReading:
    """The settings that say how lidar is read. None stands for one that was not given."""

    crs: str | None = None
    heights: str | None = None
    ground: Paths | None = None
    classes: Classes | None = None
    bands: Sequence[str] = ()
    canopy: bool = False
    canopy_unit: str | None = None


DEFAULT_READING = LidarReading(heights="elevation", ground="auto", classes={})

Opener = Callable[[LidarReading], Lidar]
"""Opens the same files with any settings."""


def open_for_model(
    model: SavedModel,
    model_file: Path,
    paths: list[Location],
    given: LidarReading,
    out: Path,
    compute: Compute,
    findings: Findings,
    within: WithinSetting = None,
) -> tuple[Lidar, LidarReading]:
    """Open the lidar and check that it suits the model. Return it with the settings used.

    The files may be opened several times, as more becomes known of them:

    - first with the user's settings and the defaults, adding the model's CRS or band names only if
      that fails;
    - again if the model's settings for Z and the ground suit the files and change anything;
    - again on the model's terrain rasters, if it had any. They are kept if they lie under the
      files.
    """
    saved = _saved_reading(model, model_file)
    _, cover = model.inventory.canopy
    request = LidarRequest(
        paths,
        out,
        compute,
        ceiling_m=model.ceiling_m,
        within=within,
        rim_cells=INVENTORY_RIM_CELLS,
        options=model.options,
        cover=cover,
        min_pixel_m=model.pixel_m,
        expects_own_metrics=model.options is not None,
    )

    def open_with(reading: LidarReading) -> Lidar:
        return open_source(replace(request, **vars(reading)))

    used = replace(
        given,
        heights=given.heights or DEFAULT_READING.heights,
        ground=given.ground or DEFAULT_READING.ground,
        classes=_merged_classes(saved.classes or {}, given.classes or {}),
    )
    used = _with_canopy_settings(model, paths, used)
    readings = [used]
    if saved.ground and not (given.ground or given.heights):
        # A surface has no ground of its own, and may need the model's. A raster tries that first,
        # since low elevations can pass for heights.
        as_saved = replace(used, heights=saved.heights, ground=saved.ground)
        is_raster = used.canopy and model.lidar_kind == CANOPY_RASTERS
        readings = [as_saved, used] if is_raster else [used, as_saved]
    lidar, used = _open_first(open_with, readings, saved, usual=used)
    suitable = _with_saved_elevation_settings(lidar.info, used, given, saved)
    if suitable != used:
        lidar, used = open_with(suitable), suitable
    may_use_terrain = lidar.info.elevations and not given.ground and used.heights == "elevation"
    model_used_terrain = saved.ground is not None and saved.ground not in GROUNDS
    if may_use_terrain and model_used_terrain:
        # The model's heights were measured above terrain rasters, which may lie under these too.
        with _unless_unsuitable():
            on_terrain = open_with(replace(used, ground=saved.ground))
            if _lies_on_its_terrain(on_terrain.info):
                lidar, used = on_terrain, replace(used, ground=saved.ground)
        if used.ground != saved.ground:
            findings.notes.append(OTHER_GROUND)
    _note_saved_settings(lidar.info, used, given, saved, findings)
    return _matched_to_model(lidar, model, findings), used


@contextmanager
def _unless_unsuitable() -> Iterator[None]:
    """Leave the block if its settings do not suit the lidar. A failure to fetch is still raised."""
    try:
        yield
    except FetchError:
        raise
    except InputError:
        pass


def _saved_reading(model: SavedModel, model_file: Path) -> LidarReading:
    """Return the model's settings. Early releases kept them only in the record beside the model."""
    has_its_settings = model.classes is not None
    if has_its_settings:
        return LidarReading(
            model.given_crs, model.heights, model.ground, model.classes, model.bands
        )
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(model_file.with_name("run.json").read_text(encoding="utf-8"))
        settings = record["settings"]
        lidar = {key: settings["lidar"][key] for key in ("heights", "ground", "classes", "bands")}
        if lidar["ground"] not in GROUNDS:
            lidar["ground"] = (lidar["ground"],)
        return LidarReading(settings["crs"], **lidar)
    return LidarReading()


def _merged_classes(saved: Classes, given: Classes) -> Classes:
    """Return the saved lists of classes, with each given list in place of the one for its role.

    A class that is given a new role loses its saved one.

    >>> _merged_classes({"ground": [2], "ignore": [7, 8]}, {"ground": [2, 8]})
    {'ground': [2, 8], 'ignore': [7]}
    """
    given_numbers = {number for numbers in given.values() for number in numbers}
    remaining = {
        role: [number for number in numbers if number not in given_numbers]
        for role, numbers in saved.items()
    }
    return remaining | dict(given)


def _with_canopy_settings(
    model: SavedModel, paths: list[Location], used: LidarReading
) -> LidarReading:
    """Take rasters with pixels far smaller than the model's cells as canopy rasters.

    The unit that the model's project gave serves again, if the files record none.
    """
    tiles = likely_canopy_tiles(paths) if model.options is not None else []
    if not tiles or max(tiles[0].pixel_sides) * model.unit_m > model.cell_m / 2:
        return used
    saved_unit = model.canopy_unit if all(tile.z_unit_m is None for tile in tiles) else None
    return replace(used, canopy=True, canopy_unit=used.canopy_unit or saved_unit)


def _open_first(
    open_with: Opener, readings: list[LidarReading], saved: LidarReading, usual: LidarReading
) -> tuple[Lidar, LidarReading]:
    """Open the lidar with the first settings that serve, or raise the error of the usual ones."""
    errors = []
    for reading in readings:
        try:
            return _open_filling_gaps(open_with, reading, saved)
        except FetchError:
            raise
        except InputError as error:
            errors.append(error)
    raise errors[readings.index(usual)]


def _open_filling_gaps(
    open_with: Opener, reading: LidarReading, saved: LidarReading
) -> tuple[Lidar, LidarReading]:
    """Open the lidar, with the model's CRS or band names only if it fails without them."""
    try:
        return open_with(reading), reading
    except FetchError:
        raise
    except InputError:
        crs, bands = reading.crs or saved.crs, reading.bands or saved.bands
        for fallback in (
            replace(reading, crs=crs),
            replace(reading, bands=bands),
            replace(reading, crs=crs, bands=bands),
        ):
            with _unless_unsuitable():
                if fallback != reading:
                    return open_with(fallback), fallback
        raise


def _with_saved_elevation_settings(
    info: LidarInfo, used: LidarReading, given: LidarReading, saved: LidarReading
) -> LidarReading:
    """Add the model's settings for Z and the ground, as far as they suit what the files hold."""
    if info.elevations is None:
        return used
    # The model's CRS gives the unit of Z to files that do not state one.
    saved_has_z_unit = saved.crs and given_reference(saved.crs).z_unit_m
    if info.elevations.unit_is_assumed and not given.crs and saved_has_z_unit:
        used = replace(used, crs=saved.crs)
    # Z is taken as heights if the model's was, and the new returns look like heights too.
    may_be_heights = saved.heights == "above-ground" and used.ground in ("auto", "delivered")
    if may_be_heights and not given.heights and info.elevations.look_normalised():
        used = replace(used, heights="above-ground")
    # The ground is found as the model's was, though only elevations can be classified.
    if not given.ground and saved.ground in GROUNDS:
        needs_elevations = saved.ground == "classify"
        if used.heights == "elevation" or not needs_elevations:
            used = replace(used, ground=saved.ground)
    return used


def _lies_on_its_terrain(info: LidarInfo) -> bool:
    """Return whether the files hold elevations, and the terrain rasters lie under them."""
    if info.elevations is None or info.elevations.terrain_cover() < MIN_TERRAIN_COVER:
        return False
    return not info.elevations.look_normalised()


def _note_saved_settings(
    info: LidarInfo,
    used: LidarReading,
    given: LidarReading,
    saved: LidarReading,
    findings: Findings,
) -> None:
    """Tell the analyst which settings came from the model, or that it has none to give."""
    # A setting in use that is neither the user's nor the default can only be the model's.
    from_model = [
        f"{name} = {json.dumps(getattr(used, name), default=str)}"
        for name in info.settings
        if getattr(used, name) not in (getattr(given, name), getattr(DEFAULT_READING, name))
    ]
    if from_model:
        settings = "; ".join(from_model)
        findings.advise(f"The lidar is read as in the model's project, with {settings}.")
    if "classes" in info.settings and saved.classes is None and not given.classes:
        findings.advise(
            "This model is from an earlier release, and its run.json is not beside it. If its "
            "project set classes, ground or a vertical crs, give the same options here."
        )


def _matched_to_model(lidar: Lidar, model: SavedModel, findings: Findings) -> Lidar:
    """Check that the lidar's metrics are made like the model's, and are on the same scale."""
    if lidar.info.computes_metrics and model.options is None:
        if lidar.info.has_returns:
            return lidar  # ``peer_metrics.py`` computes the model's metrics, and checks them.
        raise InputError(
            "The model was fitted on metrics made elsewhere, which ours may not match. Give it "
            f"rasters made in the same way, with the bands {listing(model.metrics, 40)}."
        )
    if lidar.info.computes_metrics:
        _check_same_kind(lidar.info, model)
    elif model.lidar_kind == CANOPY_RASTERS and lidar.info.offers("canopy_returns"):
        # Only the metrics.tif of point clouds counts returns.
        _check_same_kind(replace(lidar.info, kind=POINT_CLOUDS), model)
    # The terrain of other land differs freely, and normalised lidar has none.
    compared = [name for name in model.metrics if not (model.options and name in TERRAIN)]
    lidar = lidar.matched_to(PlotMetrics(model.inventory.plots_[compared]), findings)
    cell_m = lidar.info.fixed_cell_m
    if cell_m and abs(cell_m / model.cell_m - 1) > CELL_SIZE_TOLERANCE:
        findings.note(
            f"The cells are {cell_m:g} m and the model's were {model.cell_m:.3g} m. "
            "Metrics depend on the size of a cell, so the predictions may be biased."
        )
    return lidar


def _check_same_kind(info: LidarInfo, model: SavedModel) -> None:
    """Refuse lidar whose metrics have the names of the model's, but mean something else."""
    # Earlier releases took only point clouds, and did not record how they were made.
    model_kind = model.lidar_kind or (POINT_CLOUDS if info.kind == CANOPY_RASTERS else info.kind)
    if {info.kind, model_kind} == {POINT_CLOUDS, PHOTOGRAMMETRIC_CLOUDS}:
        fitted_on, given = "lidar", PHOTOGRAMMETRIC_CLOUDS
        if info.kind == POINT_CLOUDS:
            fitted_on, given = given, fitted_on
        raise InputError(
            f"The model was fitted on {fitted_on}, and these files are {given}. Photographs show "
            "only the surface of the canopy, so their heights and cover are greater than those of "
            f"a laser's returns, and the predictions would be biased. Fit a model on {given}."
        )
    if info.kind != model_kind:
        raise InputError(
            f"The model was fitted on {model_kind}, and these are {info.kind}. A raster shows "
            "only the top of the canopy, so its heights and cover are greater than those of the "
            f"returns, and the predictions would be biased. Fit a model on {info.kind}, or give "
            f"this one {model_kind}. 'standwise metrics --canopy-height' makes a canopy raster "
            "from point clouds."
        )
    if info.pixel_m and model.pixel_m and info.pixel_m > model.pixel_m * MAX_PIXEL_RATIO:
        raise InputError(
            f"These rasters have pixels of {info.pixel_m:.3g} m, and the model's had "
            f"{model.pixel_m:.3g} m. Coarser pixels show fewer gaps and trees, so the predictions "
            "would be biased. Give finer rasters, or fit a model on rasters like these."
        )


def with_usable_terrain(model: SavedModel, lidar: Lidar, findings: Findings) -> Lidar:
    """Give measured lidar the plots' typical terrain, if it or the model's own lidar shows none.

    Normalised heights that are read as elevations would put the forest on a plain at sea level.

    The cases are these:

    - The new lidar shows no terrain. Its cells get the plots' medians of the model's terrain
      metrics, but a model whose user asked for terrain, and whose plots showed it, is refused.
    - The new lidar shows terrain, and the plots did not. The cells get the plots' medians too, as
      the model has learned nothing about real terrain.
    - Both show terrain, or the new lidar does and the model uses none. The lidar is unchanged.
    """
    if model.options is None:
        return lidar  # Among metrics made elsewhere, those of the terrain cannot be recognised.
    terrain = [name for name in model.metrics if name in TERRAIN]
    plots = model.validation.plots
    typical = plots[terrain].median().to_dict()
    plots_were_normalised = _lies_at_zero(_counts_by_elevation(plots), NORMALISED_PLOT_SHARE)
    if not _shows_terrain(lidar):
        if terrain and not plots_were_normalised:
            _require_optional_terrain(model, terrain)
            findings.notes.append(NO_TERRAIN)
        return WithAssumedMetrics(lidar, dict.fromkeys(TERRAIN, np.nan) | typical)
    if terrain and plots_were_normalised:
        findings.notes.append(NO_TERRAIN_ON_PLOTS)
        return WithAssumedMetrics(lidar, typical)
    return lidar


def _require_optional_terrain(model: SavedModel, terrain: list[str]) -> None:
    """Refuse a model whose terrain was asked for. A method that takes it unasked can do without."""
    method = METHODS.get(model.method)
    takes_terrain_unasked = method is not None and method.predictors(terrain) == terrain
    if not takes_terrain_unasked:
        raise InputError(
            f"The model needs {listing(terrain)}, which heights above the ground cannot give, and "
            "this lidar is normalised. Give lidar with elevations, or fit a model with other "
            "predictors."
        )


def _shows_terrain(lidar: Lidar) -> bool:
    """Return whether the cells have real elevations, and no part of them is normalised."""
    info = lidar.info
    if info.elevations and info.elevations.are_normalised:
        return False
    if not info.offers("elevation"):
        # A model that needs the elevation refuses ready-made metrics when it reads the cells.
        return not info.computes_metrics
    names = ["elevation", "height_max"] if info.offers("height_max") else ["elevation"]
    counts, has_elevations = np.zeros(3), False
    for _, read in lidar.blocks(names):
        _, metrics = read()
        counts += _counts_by_elevation(metrics)
        has_elevations |= bool(metrics["elevation"].notna().any())
    return has_elevations and not _lies_at_zero(counts, NORMALISED_CELL_SHARE)


def _counts_by_elevation(metrics: pd.DataFrame) -> np.ndarray:
    """Count the wooded plots or cells whose ground is at zero, near zero, and farther from it."""
    if "height_max" in metrics:
        metrics = metrics[metrics["height_max"] >= MIN_TREE_HEIGHT_M]
    distance_m = metrics.reindex(columns=["elevation"])["elevation"].dropna().abs()
    counts, _ = np.histogram(distance_m, [0, AT_ZERO_M, NEAR_ZERO_M, np.inf])
    return counts


def _lies_at_zero(counts: np.ndarray, min_share: float) -> bool:
    """Return whether over this share of the ground is at zero, with no slope leading up from it.

    ``counts`` comes from ``_counts_by_elevation``. With a ``min_share`` of 0.005, the counts (100,
    10, 890) are of partly normalised lidar. The counts (100, 200, 700) are of a shore.
    """
    at_zero, near_zero, _ = counts
    return bool(at_zero > MIN_ZERO_TO_NEAR_RATIO * near_zero and at_zero > min_share * counts.sum())
