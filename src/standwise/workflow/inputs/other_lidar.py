"""Other lidar for a saved model, read as the model's own lidar was."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.execution import Compute
from standwise.io.crs import given_reference
from standwise.io.files import Paths
from standwise.io.las.catalog import GROUNDS, Catalog
from standwise.io.las.classes import Classes
from standwise.lidar.metrics.table import TERRAIN
from standwise.models.methods import METHODS
from standwise.notes import Findings, Note, listing
from standwise.sources.clouds.source import Clouds
from standwise.sources.opening import open_source
from standwise.sources.rasters import Rasters
from standwise.workflow.inputs.folder import lidar_folders
from standwise.workflow.model import SavedModel

NO_TERRAIN = (
    "This lidar, or part of it, has heights above the ground and shows no terrain, so every cell "
    "is given the typical elevation and slope of the plots. The errors do not allow for that."
)
NO_TERRAIN_ON_PLOTS = (
    "The model's own lidar had heights above the ground and showed no terrain, so the terrain of "
    "this lidar is not used."
)
AT_ZERO_M, NEAR_ZERO_M = 0.5, 5.0
"""Normalised ground is within the first of zero. A real shore also has land up to the second."""
TREE_HEIGHT_M = 2.0
LEAST_TERRAIN_COVER = 0.95


@dataclass(frozen=True)
class LidarReading:
    """How lidar is read. None stands for a setting that was not given."""

    crs: str | None = None
    heights: str | None = None
    ground: Paths | None = None
    classes: Classes | None = None
    bands: Sequence[str] = ()


def open_for_model(
    model: SavedModel,
    model_file: Path,
    paths: list[Path],
    given: LidarReading,
    out: Path,
    compute: Compute,
    findings: Findings,
) -> tuple[Clouds | Rasters, LidarReading]:
    """Open the lidar, and return it with the settings used: those given, or else the model's."""
    saved = _saved_reading(model, model_file)

    def opened(reading: LidarReading) -> Clouds | Rasters:
        settings: dict[str, Any] = vars(reading) | {"ceiling_m": model.ceiling_m}
        return open_source(paths, out, compute, options=model.options, **settings)

    used = replace(
        given,
        heights=given.heights or "elevation",
        ground=given.ground or "auto",
        classes=_merged_classes(saved.classes or {}, given.classes or {}),
    )
    # What the files say of themselves comes first, so the model's CRS and bands only fill gaps.
    fallbacks = [
        replace(used, crs=used.crs or saved.crs),
        replace(used, bands=used.bands or saved.bands),
        replace(used, crs=used.crs or saved.crs, bands=used.bands or saved.bands),
    ]
    try:
        source = opened(used)
    except InputError:
        for fallback in (other for other in fallbacks if other != used):
            with suppress(InputError):
                source, used = opened(fallback), fallback
                break
        else:
            raise
    if isinstance(source, Clouds):
        fitting = _for_clouds(source.catalog, used, given, saved)
        if fitting != used:
            source, used = opened(fitting), fitting
        if not given.ground and used.heights == "elevation" and _has_terrain_rasters(saved):
            with suppress(InputError):
                on_terrain = opened(replace(used, ground=saved.ground))
                if isinstance(on_terrain, Clouds) and _terrain_fits(on_terrain.catalog):
                    source, used = on_terrain, replace(used, ground=saved.ground)
            if used.ground != saved.ground:
                fact = (
                    "The model's heights were measured above terrain rasters, and these above the "
                    "lidar's own ground, so the predictions may be biased."
                )
                advice = "Give this lidar's terrain rasters with --ground."
                findings.notes.append(Note(fact, advice, is_caution=True))
    _tell_settings(source, used, given, saved, findings)
    return source, used


def _saved_reading(model: SavedModel, model_file: Path) -> LidarReading:
    """Return the model's settings. Early releases kept them only in the record beside the model."""
    if model.classes is not None:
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
    """Return the saved lists, with each given list in place of the one for its role."""
    moved = {number for numbers in given.values() for number in numbers}
    kept = {role: [n for n in numbers if n not in moved] for role, numbers in saved.items()}
    return kept | dict(given)


def _for_clouds(
    catalog: Catalog, used: LidarReading, given: LidarReading, saved: LidarReading
) -> LidarReading:
    """Add those of the model's settings that depend on what the files hold."""
    lacks_z_unit = all(file.z_unit_is_assumed for file in catalog.files)
    if lacks_z_unit and not given.crs and saved.crs and given_reference(saved.crs).z_unit_m:
        used = replace(used, crs=saved.crs)
    may_be_heights = saved.heights == "above-ground" and used.ground in ("auto", "delivered")
    if may_be_heights and not given.heights and _is_normalised(catalog):
        used = replace(used, heights="above-ground")
    if not given.ground and saved.ground in GROUNDS:
        needs_elevations = saved.ground == "classify"
        if used.heights == "elevation" or not needs_elevations:
            used = replace(used, ground=saved.ground)
    return used


def _is_normalised(catalog: Catalog) -> bool:
    folders = lidar_folders(file.path for file in catalog.files)
    return all(folder.heights == "above-ground" for folder in folders)


def _has_terrain_rasters(reading: LidarReading) -> bool:
    return reading.ground is not None and reading.ground not in GROUNDS


def _terrain_fits(catalog: Catalog) -> bool:
    """Return whether the files hold elevations, and the terrain rasters lie under them."""
    rasters = shapely.union_all([shapely.box(*file.box) for file in catalog.ground.files])  # type: ignore[union-attr]
    lidar = shapely.union_all([shapely.box(*file.box) for file in catalog.files])
    is_covered = rasters.intersection(lidar).area >= LEAST_TERRAIN_COVER * lidar.area
    return is_covered and not _is_normalised(catalog)


def _tell_settings(
    source: Clouds | Rasters,
    used: LidarReading,
    given: LidarReading,
    saved: LidarReading,
    findings: Findings,
) -> None:
    names = ("crs", "heights", "ground", "classes") if isinstance(source, Clouds) else ("bands",)
    defaults = LidarReading(None, "elevation", "auto", {}, ())
    taken = [
        f"{name} = {json.dumps(value, default=str)}"
        for name in names
        if (value := getattr(used, name)) not in (getattr(given, name), getattr(defaults, name))
    ]
    if taken:
        findings.advise(f"The lidar is read as in the model's project, with {'; '.join(taken)}.")
    if isinstance(source, Clouds) and saved.classes is None and not given.classes:
        findings.advise(
            "This model is from an earlier release, and its run.json is not beside it. If its "
            "project set classes, ground or a vertical crs, give the same options here."
        )


def with_usable_terrain(
    model: SavedModel, lidar: Clouds | Rasters, findings: Findings
) -> Clouds | Rasters:
    """Give measured lidar the plots' typical terrain, if it or the model's own lidar shows none.

    Normalised heights that are read as elevations put the forest on a plain at sea level.
    """
    if model.options is None:
        return lidar
    terrain = [name for name in model.metrics if name in TERRAIN]
    plots = model.validation.plots
    were_level = _lies_at_zero(_counts_by_level(plots), share=0.9)
    if not _shows_terrain(lidar):
        if terrain and not were_level:
            _require_optional_terrain(model, terrain)
            findings.note(NO_TERRAIN)
        unknown: Mapping[str, float] = dict.fromkeys(TERRAIN, np.nan)
        return replace(lidar, assumed={**unknown, **plots[terrain].median()})
    if terrain and were_level:
        findings.note(NO_TERRAIN_ON_PLOTS)
        return replace(lidar, assumed=plots[terrain].median().to_dict())
    return lidar


def _require_optional_terrain(model: SavedModel, terrain: list[str]) -> None:
    """Refuse a model whose terrain was asked for. A method that takes it unasked can do without."""
    if model.method not in METHODS or METHODS[model.method].predictors(terrain) != terrain:
        raise InputError(
            f"The model needs {listing(terrain)}, which heights above the ground cannot give, and "
            "this lidar is normalised. Give lidar with elevations, or fit a model with other "
            "predictors."
        )


def _shows_terrain(lidar: Clouds | Rasters) -> bool:
    if isinstance(lidar, Clouds) and lidar.catalog.heights == "above-ground":
        return False
    if not lidar.offers("elevation"):
        return True  # a model that needs it refuses these rasters when it reads them
    names = ["elevation", *filter(lidar.offers, ["height_max"])]
    counts, has_elevations = np.zeros(3), False
    for _, read in lidar.blocks(names):
        _, metrics = read()
        counts += _counts_by_level(metrics)
        has_elevations |= bool(metrics["elevation"].notna().any())
    return has_elevations and not _lies_at_zero(counts)


def _counts_by_level(units: pd.DataFrame) -> np.ndarray:
    """Count the wooded plots or cells whose ground is at zero, near zero, and farther from it."""
    if "height_max" in units:
        units = units[~(units["height_max"].fillna(0) < TREE_HEIGHT_M)]
    level = units.reindex(columns=["elevation"])["elevation"].dropna().abs()
    return np.histogram(level, [0, AT_ZERO_M, NEAR_ZERO_M, np.inf])[0]


def _lies_at_zero(counts: np.ndarray, share: float = 0.005) -> bool:
    """Return whether over this share of the ground is at zero, with no slope leading up from it."""
    at_zero, near_zero, _ = counts
    return bool(at_zero > 3 * near_zero and at_zero > share * counts.sum())
