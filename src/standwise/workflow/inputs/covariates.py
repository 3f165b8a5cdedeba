"""The covariates of a project or of a saved model, found in their files and checked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from standwise.attributes import ATTRIBUTES
from standwise.errors import InputError
from standwise.io.crs import describe_crs
from standwise.io.image_gaps import ImageGaps
from standwise.io.images import ImageHeader
from standwise.io.sheets.placement import Target
from standwise.lidar.metrics import MetricOptions, is_metric
from standwise.models.frame import RESERVED, Floats
from standwise.notes import Findings, Note, counted, listing
from standwise.project import Project
from standwise.project.covariates import CovariateSettings
from standwise.sources.columns import Columns
from standwise.sources.covariates import Band, Covariate, CovariateRaster

FEWEST_PLOTS = 10
OTHER_SCALE = 30.0
"""Reflectance comes as a fraction or in ten-thousandths. Forests differ far less than this."""
PROBES = 400


def read_covariates(
    project: Project,
    plots: pd.DataFrame,
    place: Columns,
    other_names: Sequence[str],
    findings: Findings,
    footprint: shapely.Geometry | None = None,
) -> tuple[CovariateRaster, ...]:
    """``other_names`` are those of the sheets' columns and the lidar's, which no band can have."""
    taken = {*map(str.casefold, other_names), *ATTRIBUTES, *RESERVED, "plot_id", "status", "flag"}
    options = project.lidar.options() if project.lidar else MetricOptions()

    def is_taken(name: str) -> bool:
        return name.casefold() in taken or is_metric(name, options)

    rasters: list[CovariateRaster] = []
    forest = np.vstack([plots[["x", "y"]].to_numpy(float), shapely.get_coordinates(footprint)])
    for settings in project.covariates:
        with findings.attempt():
            header = ImageHeader.read(settings.file)
            bands = [band.name for one in rasters for band in one.covariate.bands]
            files = [one.covariate.name for one in rasters]
            covariate = _covariate(header, settings, bands, files, is_taken)
            raster_crs = _crs_of(header, project.crs or place.crs, place.crs, findings)
            raster = CovariateRaster(
                covariate,
                header.path,
                raster_crs,
                place.crs,
                place.unit_m,
                ImageGaps(header.alpha_bands),
            )
            if settings.categorical:
                raster = raster.with_classes_of(plots)
            else:
                raster = _with_zero_fill(raster, forest, findings)
            if header.has_palette and not settings.categorical:
                findings.advise(
                    f"{header.path.name} has a colour table, but is read as amounts. If its values "
                    "are classes, set categorical = true."
                )
            rasters.append(_on_plots(raster, plots, findings))
    return tuple(rasters)


def _with_zero_fill(raster: CovariateRaster, forest: Floats, findings: Findings) -> CovariateRaster:
    """Take zeros for gaps if they are fill, and say so where the file could mean otherwise."""
    raster = raster.with_zero_fill(forest)
    if raster.gaps.zero_bands or (
        raster.gaps.zero_in_all_bands and raster.covariate.band_count < 2
    ):
        findings.advise(
            f"The zeros of {raster.path.name} look like fill, and are read as gaps. If they are "
            "true zeros, add a small constant to the raster."
        )
    return raster


def without_bands(
    project: Project, rasters: Sequence[CovariateRaster], findings: Findings
) -> Project:
    """A band that is named among the predictors stays a covariate."""
    bands = {band.name for raster in rasters for band in raster.covariate.bands}
    named = project.model.predictors or []
    if bands.isdisjoint(named):
        return project
    if not (others := [name for name in named if name not in bands]):
        findings.errors.append(
            "'predictors' in [model] names only covariates, so nothing would predict where they "
            "have gaps. Name the other predictors, or leave out 'predictors'."
        )
    findings.advise(
        "Every band of a covariate is used, whatever 'predictors' names; 'bands' chooses."
    )
    model = project.model.model_copy(update={"predictors": others})
    return project.model_copy(update={"model": model})


def _covariate(
    header: ImageHeader,
    settings: CovariateSettings,
    bands: list[str],
    files: list[str],
    is_taken: Callable[[str], bool],
) -> Covariate:
    """``bands`` and ``files`` are the names that the earlier covariates have."""
    path, own, given = header.path, header.names, [name.strip() for name in settings.bands]
    if numbers := _numbers_named(given, header):
        names = dict(zip(numbers, given, strict=True))
    elif len(given) == len(own):
        names = dict(zip(own, given, strict=True))
    elif given and len(given) == len(header.names_without_false_alpha):
        names = dict(zip(header.names_without_false_alpha, given, strict=True))
    elif given:
        has = f" ({listing(own.values(), 40)})" if all(own.values()) else ""
        raise InputError(
            f"'bands' has {counted(len(given), 'name')}, and {path.name} has "
            f"{counted(len(own), 'band')}{has}. Name each in order, or choose among its own names."
        )
    else:
        names = own
    chosen: list[Band] = []
    for number, name in names.items():
        name = name or (path.stem if len(own) == 1 else f"{path.stem}_{number}")
        used = [*bands, *(band.name for band in chosen)]
        longer = f"{path.stem}_{name}"
        offers = chain([name, longer], (f"{longer}_{n}" for n in count(2)))
        free = next(it for it in offers if it not in used and not is_taken(it))
        chosen.append(Band(free, number, own[number]))
    labels = chain([path.name], (f"{path.name} ({n})" for n in count(2)))
    return Covariate(next(it for it in labels if it not in files), tuple(chosen), len(own))


def _numbers_named(names: Sequence[str], header: ImageHeader) -> list[int]:
    """Empty unless each name is that of just one band."""
    own = list(header.names.values())
    if not all(name and own.count(name) == 1 for name in names):
        return []
    return [list(header.names)[own.index(name)] for name in names]


def _crs_of(
    header: ImageHeader, default: str | None, goal: str | None, findings: Findings
) -> str | None:
    if header.crs and CRS(header.crs).geodetic_crs:
        return header.crs
    if default or goal:
        taken = describe_crs(default or goal)
        findings.advise(f"No CRS is recorded in {header.path.name}; {taken} was taken.")
    return default or goal


def _on_plots(raster: CovariateRaster, plots: pd.DataFrame, findings: Findings) -> CovariateRaster:
    """Without the bands that too few plots have."""
    name, bands = raster.covariate.name, raster.covariate.bands
    has, least = raster.at_plots(plots).predictors.notna(), min(FEWEST_PLOTS, len(plots))
    counts = {band: int(has[band.columns].any(axis=1).sum()) for band in bands}
    if not (kept := [band for band in bands if counts[band] >= least]):
        raise InputError(
            f"The covariate {name} has values on {max(counts.values())} of the {len(plots):,} "
            f"plots, and at least {least} are needed to learn from it. Check its extent, its "
            f"no-data value, its CRS ({describe_crs(raster.raster_crs)}) and the plots' coordinates, "
            "or take it out of [[covariates]]."
        )
    if empty := [band.name for band in bands if band not in kept]:
        findings.note(f"Left out of {name}, as under {least} plots have them: {listing(empty)}.")
    raster = raster.with_bands(kept)
    if len(lacking := plots.index[~has[raster.covariate.columns].all(axis=1)]):
        findings.note(
            f"The covariate {name} has gaps on {counted(len(lacking), 'plot')}, still used: "
            f"{listing(lacking)}."
        )
    return raster


def covariates_for(
    needed: Sequence[Covariate],
    on_plots: pd.DataFrame,
    paths: Sequence[Path],
    target: Target,
    unit_m: float,
    findings: Findings,
) -> tuple[CovariateRaster, ...]:
    """A saved model's covariates in other files. ``on_plots`` has the values that it knows."""
    if len(paths) != len(needed):
        wanted = (f"{it.name} ({listing(band.name for band in it.bands)})" for it in needed)
        cure = f": {'; '.join(wanted)}. Give a raster like each, in that order, with --covariates"
        raise InputError(
            f"{counted(len(paths), 'covariate')} given, but the model needs {len(needed)}"
            f"{cure if needed else '. Leave out --covariates'}."
        )
    rasters, headers = [], [ImageHeader.read(path) for path in paths]
    for covariate, header in zip(needed, _in_order(headers, needed), strict=True):
        raster_crs = _crs_of(header, target.default_crs, target.crs, findings)
        raster = CovariateRaster(
            covariate, header.path, raster_crs, target.crs, unit_m, ImageGaps(header.alpha_bands)
        )
        raster = raster.with_bands(_bands_in(header, covariate, findings))
        # Where plots had zeros, the model has learned what a zero means.
        if covariate.amounts and not (on_plots[covariate.amounts] == 0).any(axis=None):
            raster = _with_zero_fill(raster, shapely.get_coordinates(target.footprint), findings)
        rasters.append(raster)
        _compare(rasters[-1], on_plots, target.footprint, findings)
    return tuple(rasters)


def _in_order(headers: list[ImageHeader], needed: Sequence[Covariate]) -> list[ImageHeader]:
    """A file is the covariate whose name, bands' names or number of bands it has, or the next."""
    found: dict[int, ImageHeader] = {}
    tests: list[Callable[[ImageHeader, Covariate], object]] = [
        lambda header, one: header.path.name == one.name,
        lambda header, one: _numbers_named([band.description for band in one.bands], header),
        lambda header, one: len(header.names) == one.band_count,
        lambda header, one: True,
    ]
    left = list(headers)
    for fits in tests:
        for place, one in enumerate(needed):
            if place not in found and (fitting := [it for it in left if fits(it, one)]):
                found[place] = fitting[0]
                left.remove(fitting[0])
    return [found[place] for place in range(len(needed))]


def _bands_in(header: ImageHeader, covariate: Covariate, findings: Findings) -> list[Band]:
    bands, file = covariate.bands, header.path.name
    for names in ([band.description for band in bands], [band.name for band in bands]):
        if numbers := _numbers_named(names, header):
            return [replace(it, number=n) for it, n in zip(bands, numbers, strict=True)]
    if covariate.band_count not in (len(header.names), len(header.names_without_false_alpha)):
        raise InputError(
            f"{file} has {counted(len(header.names), 'band')}, but stands for {covariate.name}, "
            f"which had {covariate.band_count}. Give the same bands in the same order, or name "
            f"them {listing((band.name for band in bands), 40)}."
        )
    if file != covariate.name:
        taken = listing(f"band {band.number} as {band.name}" for band in bands)
        findings.advise(f"{file} stands for {covariate.name}: {taken}.")
    return list(bands)


def _compare(
    raster: CovariateRaster, on_plots: pd.DataFrame, area: shapely.Geometry, findings: Findings
) -> None:
    """Set the raster's values at places all over the lidar beside those on the model's plots."""
    side = np.sqrt(area.area / PROBES)
    corners = shapely.get_coordinates(gpd.GeoSeries([area]).sample_points(PROBES, rng=0))
    boxes = shapely.box(*corners.T, *(corners + min(side, 20 / raster.unit_m)).T)
    names = raster.covariate.amounts
    here, then, file = raster.under(boxes, raster.crs)[names], on_plots[names], raster.path.name
    ratio = here.abs().max() / then.abs().max()
    ratio = ratio[(ratio > 0) & np.isfinite(ratio)]
    if len(ratio) and not ratio.between(1 / OTHER_SCALE, OTHER_SCALE).any():
        band = ratio.index[0]
        raise InputError(
            f"In {file}, '{band}' reaches {here[band].abs().max():.3g}, and on the model's plots "
            f"{then[band].abs().max():.3g}, so they are on different scales. Give a raster that is "
            f"processed as {raster.covariate.name} was."
        )
    typical = here.median()
    if len(beyond := typical.index[(typical < then.min()) | (typical > then.max())]):
        fact = (
            f"Most of {file} is beyond the range of the model's plots in {listing(beyond)}, so the "
            "predictions may be biased."
        )
        advice = f"Is it processed as {raster.covariate.name} was, and of the same season?"
        findings.notes.append(Note(fact, advice, is_caution=True))
