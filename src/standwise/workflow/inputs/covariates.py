"""Open and check the covariates of a project, or those that a saved model needs.

``read_covariates`` serves a project: it names the bands and keeps those that the plots can learn
from. ``covariates_for`` serves ``apply``: it finds the model's bands in other files.

A *covariate* is a raster other than the lidar, such as a satellite image. Its *amounts* are the
bands that are not classes. A *gap* is a place where it has no value, and *fill* is zeros that a
file holds in its gaps without declaring them.
"""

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
from standwise.models.frame import Floats
from standwise.notes import Findings, Note, counted, listing
from standwise.project import Project
from standwise.project.covariates import CovariateSettings
from standwise.sources.columns import Columns
from standwise.sources.covariates import Band, Covariate, CovariateRaster
from standwise.sources.names import RESERVED_NAMES

MIN_PLOTS = 10
"""A band is used only if it has values on this many plots."""
MAX_SCALE_RATIO = 30.0
"""A raster is on another scale if its values are this many times larger or smaller than the plots'.

Reflectance comes as a fraction or in ten-thousandths, while forests differ far less than this.
"""
PROBE_COUNT, PROBE_SIDE_M = 400, 20
"""A raster is compared with the model's plots in so many random squares of at most this side."""


def read_covariates(
    project: Project,
    plots: pd.DataFrame,
    columns: Columns,
    other_names: Sequence[str],
    findings: Findings,
    footprint: shapely.Geometry | None = None,
) -> tuple[CovariateRaster, ...]:
    """Open the project's covariates, and add any problem with one to the findings.

    ``columns`` gives the plots' CRS, and ``footprint`` is that of the lidar. ``other_names`` are
    the names of the sheets' columns and the lidar's metrics, which no band may have.
    """
    taken = {*map(str.casefold, other_names), *ATTRIBUTES, *RESERVED_NAMES}
    options = project.lidar.options() if project.lidar else MetricOptions()

    def is_taken(name: str) -> bool:
        return name.casefold() in taken or is_metric(name, options)

    rasters: list[CovariateRaster] = []
    # Whether zeros are fill is judged only around the plots and the lidar.
    forest_points = np.vstack(
        [plots[["x", "y"]].to_numpy(float), shapely.get_coordinates(footprint)]
    )
    for settings in project.covariates:
        with findings.attempt():
            header = ImageHeader.read(settings.file)
            earlier = [raster.covariate for raster in rasters]
            covariate = _name_covariate(header, settings, earlier, is_taken)
            raster_crs = _raster_crs(header, project.crs or columns.crs, columns.crs, findings)
            raster = CovariateRaster(
                covariate,
                header.path,
                raster_crs,
                columns.crs,
                columns.unit_m,
                ImageGaps(header.alpha_bands),
            )
            if settings.categorical:
                raster = raster.with_classes_of(plots)
            else:
                raster = _with_zero_fill(raster, forest_points, findings)
            if header.has_palette and not settings.categorical:
                findings.advise(
                    f"{header.path.name} has a colour table, but is read as amounts. If its values "
                    "are classes, set categorical = true."
                )
            rasters.append(_without_sparse_bands(raster, plots, findings))
    return tuple(rasters)


def _with_zero_fill(
    raster: CovariateRaster, forest_points: Floats, findings: Findings
) -> CovariateRaster:
    """Take zeros for gaps if they are fill, and say so where the file could mean otherwise."""
    raster = raster.with_zero_fill(forest_points)
    has_one_band = raster.covariate.band_count < 2
    # A pixel that is zero in each of several bands is surely fill. A zero in one band may be real.
    is_doubtful = raster.gaps.zero_bands or (raster.gaps.zero_in_all_bands and has_one_band)
    if is_doubtful:
        findings.advise(
            f"The zeros of {raster.path.name} look like fill, and are read as gaps. If they are "
            "true zeros, add a small constant to the raster."
        )
    return raster


def without_bands(
    project: Project, rasters: Sequence[CovariateRaster], findings: Findings
) -> Project:
    """Return the project with no band among its ``predictors``, since bands stay covariates."""
    bands = {band.name for raster in rasters for band in raster.covariate.bands}
    named = project.model.predictors or []
    if bands.isdisjoint(named):
        return project
    others = [name for name in named if name not in bands]
    if not others:
        findings.errors.append(
            "'predictors' in [model] names only covariates, so nothing would predict where they "
            "have gaps. Name the other predictors, or leave out 'predictors'."
        )
    findings.advise(
        "Every band of a covariate is used, whatever 'predictors' names; 'bands' chooses."
    )
    model = project.model.model_copy(update={"predictors": others})
    return project.model_copy(update={"model": model})


def _name_covariate(
    header: ImageHeader,
    settings: CovariateSettings,
    earlier: Sequence[Covariate],
    is_taken: Callable[[str], bool],
) -> Covariate:
    """Return a file's covariate, with names that no ``earlier`` covariate or other column has.

    A band ``red`` of ``summer.tif`` gets the first free name of ``red``, ``summer_red``,
    ``summer_red_2`` and so on.
    """
    path, band_count = header.path, len(header.names)
    used = [band.name for covariate in earlier for band in covariate.bands]
    bands = []
    for number, given_name in _chosen_bands(header, settings).items():
        name = given_name or (path.stem if band_count == 1 else f"{path.stem}_{number}")
        band_name = _free_band_name(name, path.stem, used, is_taken)
        used.append(band_name)
        bands.append(Band(band_name, number, header.names[number]))
    file_names = [covariate.name for covariate in earlier]
    candidates = chain([path.name], (f"{path.name} ({suffix})" for suffix in count(2)))
    free_name = next(text for text in candidates if text not in file_names)
    return Covariate(free_name, tuple(bands), band_count)


def _free_band_name(
    name: str, file_stem: str, used: list[str], is_taken: Callable[[str], bool]
) -> str:
    """Return a band's name, with its file's name and then a number added if it is not free."""
    prefixed = f"{file_stem}_{name}"
    candidates = chain([name, prefixed], (f"{prefixed}_{suffix}" for suffix in count(2)))
    return next(text for text in candidates if text not in used and not is_taken(text))


def _chosen_bands(header: ImageHeader, settings: CovariateSettings) -> dict[int, str]:
    """Return the name of each band to use, by its number.

    The setting ``bands`` either chooses among the file's own names, or names every band in order.

    If a file's bands are called blue, green and red, ``["red"]`` gives ``{3: "red"}``, and ``["b",
    "g", "r"]`` gives ``{1: "b", 2: "g", 3: "r"}``.
    """
    in_file, given = header.names, [name.strip() for name in settings.bands]
    if not given:
        return in_file
    # Three lists of band numbers are tried, and the first that is as long as ``given`` is taken:
    # the bands with those names, all bands, and all but those that are wrongly marked as
    # transparency, which a GIS leaves out too.
    chosen_by_name = _band_numbers(given, header)
    for numbers in (chosen_by_name, list(in_file), list(header.names_without_false_alpha)):
        if len(numbers) == len(given):
            return dict(zip(numbers, given, strict=True))
    file_names = f" ({listing(in_file.values(), 40)})" if all(in_file.values()) else ""
    raise InputError(
        f"'bands' has {counted(len(given), 'name')}, and {header.path.name} has "
        f"{counted(len(in_file), 'band')}{file_names}. Name each in order, or choose among its own "
        "names."
    )


def _band_numbers(names: Sequence[str], header: ImageHeader) -> list[int]:
    """Return the number of the band with each name, or none unless each name has just one band."""
    numbers, in_file = list(header.names), list(header.names.values())
    if not all(name and in_file.count(name) == 1 for name in names):
        return []
    return [numbers[in_file.index(name)] for name in names]


def _raster_crs(
    header: ImageHeader, given_crs: str | None, plot_crs: str | None, findings: Findings
) -> str | None:
    """Return the raster's CRS. If it records none, take the given one or else the plots'."""
    if header.crs and CRS(header.crs).geodetic_crs:
        return header.crs
    assumed = given_crs or plot_crs
    if assumed:
        taken = describe_crs(assumed)
        findings.advise(f"No CRS is recorded in {header.path.name}; {taken} was taken.")
    return assumed


def _without_sparse_bands(
    raster: CovariateRaster, plots: pd.DataFrame, findings: Findings
) -> CovariateRaster:
    """Leave out the bands that too few plots have, and note the plots that lie in gaps."""
    name, bands = raster.covariate.name, raster.covariate.bands
    has_value = raster.at_plots(plots).predictors.notna()
    needed = min(MIN_PLOTS, len(plots))
    counts = {band: int(has_value[band.columns].any(axis=1).sum()) for band in bands}
    kept = [band for band in bands if counts[band] >= needed]
    if not kept:
        raise InputError(
            f"The covariate {name} has values on {max(counts.values())} of the {len(plots):,} "
            f"plots, and at least {needed} are needed to learn from it. Check its extent, its "
            f"no-data value, its CRS ({describe_crs(raster.raster_crs)}) and the plots' "
            "coordinates, or take it out of [[covariates]]."
        )
    if empty := [band.name for band in bands if band not in kept]:
        findings.note(f"Left out of {name}, as under {needed} plots have them: {listing(empty)}.")
    raster = raster.with_bands(kept)
    lacking = plots.index[~has_value[raster.covariate.columns].all(axis=1)]
    if len(lacking):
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
    """Open the files that stand for a saved model's covariates, and check them against its plots.

    ``on_plots`` has the covariates' values on the model's plots.
    """
    if len(paths) != len(needed):
        wanted = "; ".join(
            f"{covariate.name} ({listing(band.name for band in covariate.bands)})"
            for covariate in needed
        )
        fault = f"{counted(len(paths), 'covariate')} given, but the model needs {len(needed)}"
        if not needed:
            raise InputError(f"{fault}. Leave out --covariates.")
        raise InputError(
            f"{fault}: {wanted}. Give a raster like each, in that order, with --covariates."
        )
    rasters, headers = [], [ImageHeader.read(path) for path in paths]
    for covariate, header in zip(needed, _match_files(headers, needed), strict=True):
        raster_crs = _raster_crs(header, target.default_crs, target.crs, findings)
        raster = CovariateRaster(
            covariate, header.path, raster_crs, target.crs, unit_m, ImageGaps(header.alpha_bands)
        )
        raster = raster.with_bands(_bands_in(header, covariate, findings))
        # Where plots had zeros, the model has learned what a zero means, and so zeros are no fill.
        plots_had_zeros = (on_plots[covariate.amounts] == 0).any(axis=None)
        if covariate.amounts and not plots_had_zeros:
            raster = _with_zero_fill(raster, shapely.get_coordinates(target.footprint), findings)
        _compare_with_plots(raster, on_plots, target.footprint, findings)
        rasters.append(raster)
    return tuple(rasters)


def _match_files(headers: list[ImageHeader], needed: Sequence[Covariate]) -> list[ImageHeader]:
    """Return the file for each covariate.

    Files are matched by their names, then by their bands' names, then by their number of bands,
    and at last in order.
    """
    rules: list[Callable[[ImageHeader, Covariate], object]] = [
        lambda header, covariate: header.path.name == covariate.name,
        lambda header, covariate: _band_numbers(_descriptions(covariate), header),
        lambda header, covariate: len(header.names) == covariate.band_count,
        lambda header, covariate: True,
    ]
    matched: dict[int, ImageHeader] = {}
    unmatched = list(headers)
    for fits in rules:
        for index, covariate in enumerate(needed):
            fitting = [header for header in unmatched if fits(header, covariate)]
            if fitting and index not in matched:
                matched[index] = fitting[0]
                unmatched.remove(fitting[0])
    return [matched[index] for index in range(len(needed))]


def _descriptions(covariate: Covariate) -> list[str]:
    """Return what the covariate's first file called the bands."""
    return [band.description for band in covariate.bands]


def _bands_in(header: ImageHeader, covariate: Covariate, findings: Findings) -> list[Band]:
    """Find a covariate's bands in another file: by their names, or else by their numbers."""
    bands, file = covariate.bands, header.path.name
    for names in (_descriptions(covariate), [band.name for band in bands]):
        if numbers := _band_numbers(names, header):
            return [
                replace(band, number=number) for band, number in zip(bands, numbers, strict=True)
            ]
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


def _compare_with_plots(
    raster: CovariateRaster, on_plots: pd.DataFrame, area: shapely.Geometry, findings: Findings
) -> None:
    """Compare the raster's values all over an area with those on the model's plots.

    Another scale is an error, and a median beyond the plots' range brings a caution.

    The raster is read in *probes*, which are small squares at random places in the area. For each
    band, ``ratio`` is the largest absolute value in the probes over the largest on the plots. It is
    about 10,000 if the plots had reflectance as a fraction and the raster has it in
    ten-thousandths.
    """
    side = min(np.sqrt(area.area / PROBE_COUNT), PROBE_SIDE_M / raster.unit_m)
    corners = gpd.GeoSeries([area]).sample_points(PROBE_COUNT, rng=0)
    west, south = shapely.get_coordinates(corners).T
    boxes = shapely.box(west, south, west + side, south + side)
    names = raster.covariate.amounts
    probes, plots = raster.means_under(boxes, raster.crs)[names], on_plots[names]
    file = raster.path.name
    ratio = probes.abs().max() / plots.abs().max()
    ratio = ratio[(ratio > 0) & np.isfinite(ratio)]
    # Another scale would affect every band, so one band that agrees is enough to rule it out.
    band_agrees = ratio.between(1 / MAX_SCALE_RATIO, MAX_SCALE_RATIO)
    if len(ratio) and not band_agrees.any():
        band = ratio.index[0]
        raise InputError(
            f"In {file}, '{band}' reaches {probes[band].abs().max():.3g}, and on the model's plots "
            f"{plots[band].abs().max():.3g}, so they are on different scales. Give a raster that "
            f"is processed as {raster.covariate.name} was."
        )
    typical = probes.median()
    beyond = typical.index[(typical < plots.min()) | (typical > plots.max())]
    if len(beyond):
        fact = (
            f"Most of {file} is beyond the range of the model's plots in {listing(beyond)}, so the "
            "predictions may be biased."
        )
        advice = f"Is it processed as {raster.covariate.name} was, and of the same season?"
        findings.notes.append(Note(fact, advice, is_caution=True))
