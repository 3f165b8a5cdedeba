"""Everything that a project names, read and checked before any long work."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import shapely
from geopandas import GeoDataFrame

from standwise.field.tally import Tally
from standwise.io.sheets.placement import Target, parse_crs, unit_m
from standwise.io.sheets.plots import PlotSheet
from standwise.io.sheets.stands import StandSheet, read_mask, read_stands
from standwise.io.staging import protect_inputs
from standwise.notes import Findings, Note
from standwise.project import Project
from standwise.survey import Survey
from standwise.workflow.inputs.checks import check_names
from standwise.workflow.inputs.quantities import equations_by_species
from standwise.workflow.inputs.survey import mask_file, read_plot_sheet, read_trees, stand_file

if TYPE_CHECKING:
    from standwise.workflow.measure import Catalog, MetricRasters

FEWEST_PLOTS = 4


@dataclass(frozen=True)
class Inputs:
    """A project's inputs, all in one CRS: the lidar's, if there is lidar."""

    project: Project
    catalog: "Catalog | None"
    rasters: "MetricRasters | None"
    survey: Survey
    crs: str | None
    unit_m: float
    mask: shapely.Geometry | None
    notes: tuple[Note, ...]
    """All that was odd, assumed or left out, the lidar's and the survey's notes included."""
    plot_sheet: PlotSheet
    stand_sheet: StandSheet | None

    @property
    def stands(self) -> GeoDataFrame | None:
        """``stand_id``, ``group`` if one is set, the file's other columns, and valid polygons."""
        return self.stand_sheet.stands if self.stand_sheet else None

    @cached_property
    def tally(self) -> Tally | None:
        trees, settings = self.survey.trees, self.project.trees
        if trees is None or settings is None:
            return None
        equations = equations_by_species(settings, trees)
        return Tally(trees, self.survey.plots.index, settings.groups, equations)


def read_inputs(project: Project, to_run: bool = False) -> Inputs:
    """Read the sheets, polygons and lidar headers, and raise all their problems as one error.

    ``to_run`` also checks what a whole run needs beyond validation: that cells can be given every
    predictor and stratum.
    """
    findings = Findings()
    inputs = gather_inputs(project, to_run, findings)
    findings.raise_errors()
    assert inputs is not None
    return inputs


def gather_inputs(project: Project, to_run: bool, findings: Findings) -> Inputs | None:
    """As much as can be read, with each problem in the findings; None without a plot sheet."""
    with findings.attempt():
        parse_crs(project.crs or "EPSG:4326")
    if findings.errors:
        return None
    with findings.attempt():
        if to_run and project.lidar and project.stands and project.stands.file:
            # Any other such clash is caught before publishing; this one is worth saying at once.
            protect_inputs(project.output, ["stands.gpkg", "stands.csv"], project.sheets)
    catalog, rasters = _open_lidar(project, findings)
    frame = catalog or (rasters.grid if rasters else None)
    target = target_of(catalog, rasters, project.crs)
    first_note = len(findings.notes)
    plots = trees = None
    with findings.attempt():
        # Plots bring their own metrics to rasters, and so need not lie on them.
        for_plots = target if catalog else replace(target, footprint=None)
        plots = read_plot_sheet(project.plots, for_plots, findings)
    with findings.attempt():
        trees = read_trees(project, plots, findings) if project.trees else None
    survey_notes = tuple(findings.notes[first_note:])
    target = replace(target, crs=target.crs or (plots.crs if plots else None))
    stands, mask = _read_areas(project, target, findings)
    if plots is None:
        return None
    survey = Survey(plots.plots, trees, target.crs, survey_notes)
    unit = frame.unit_m if frame else unit_m(target.crs)
    inputs = Inputs(project, catalog, rasters, survey, target.crs, unit, mask, (), plots, stands)
    check_names(inputs, to_run, findings)
    return replace(inputs, notes=tuple(dict.fromkeys(findings.notes)))


def target_of(
    catalog: "Catalog | None", rasters: "MetricRasters | None", default_crs: str | None
) -> Target:
    """Where plots and stands must lie. ``default_crs`` is for files that carry none."""
    footprint = footprint_of(catalog, rasters)
    if catalog is not None:
        return Target(catalog.crs, default_crs, footprint, catalog.headers_hold)
    return Target(rasters.grid.crs if rasters else None, default_crs, footprint)


def footprint_of(
    catalog: "Catalog | None", rasters: "MetricRasters | None"
) -> shapely.Geometry | None:
    """The ground that the lidar's headers claim; their returns may cover less."""
    if catalog is not None:
        return catalog.footprint
    return None if rasters is None else shapely.box(*rasters.grid.bounds)


def _check_heights(catalog: "Catalog", findings: Findings) -> None:
    floors = [file.header.z_range[0] * file.z_unit_m for file in catalog.files]
    if catalog.heights == "above-ground" and min(floors) > catalog.ceiling_m:
        findings.errors.append(
            f"The lowest return of the lidar is at {min(floors):,.0f} m, so Z is not a height "
            'above the ground. Set heights = "elevation" in [lidar].'
        )


def _open_lidar(
    project: Project, findings: Findings
) -> "tuple[Catalog | None, MetricRasters | None]":
    lidar = project.lidar
    if lidar is None:
        return None, None
    from standwise.workflow.measure import open_rasters

    with findings.attempt():
        if lidar.files:
            catalog = lidar.open(project.crs)
            findings.note(*catalog.notes)
            _check_heights(catalog, findings)
            return catalog, None
        rasters = open_rasters(lidar.rasters, project.crs)
        findings.note(*rasters.notes)
        return None, rasters
    return None, None


def _read_areas(
    project: Project, target: Target, findings: Findings
) -> tuple[StandSheet | None, shapely.Geometry | None]:
    settings = project.stands
    stands = mask = None
    with findings.attempt():
        if settings and settings.file:
            source = stand_file(settings)
            stands = read_stands(source, settings.id, settings.group, target, findings)
    with findings.attempt():
        if settings and settings.mask:
            source = mask_file(settings)
            mask = read_mask(source, target, findings)
            shapely.prepare(mask)
            if stands and not shapely.intersects(mask, stands.stands.geometry.to_numpy()).any():
                findings.errors.append(
                    f"{settings.mask} touches no stand, so nothing would be mapped. The mask is "
                    "the forest to keep; check the file and its CRS."
                )
    return stands, mask
