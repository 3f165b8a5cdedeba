"""Everything that a project names, read and checked before any long work."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import shapely
from geopandas import GeoDataFrame

from standwise.attributes import Attribute
from standwise.errors import InputError
from standwise.execution import Compute
from standwise.io.crs import unit_m
from standwise.io.fvs_sites import stand_sites
from standwise.io.metric_rasters import open_rasters
from standwise.io.sheets.ids import unused_plots
from standwise.io.sheets.placement import Target, parse_crs
from standwise.io.sheets.stands import StandSheet, read_mask, read_stands
from standwise.io.staging import cache_folder, protect_inputs
from standwise.models.areas import Land
from standwise.notes import Findings, Note
from standwise.project import Project
from standwise.project.compare import NO_STRATA
from standwise.project.field import StandSettings
from standwise.sources.clouds.job import Surfaces
from standwise.sources.clouds.source import Clouds
from standwise.sources.columns import Columns, stands_at
from standwise.sources.covariates import CovariateRaster
from standwise.sources.rasters import Rasters
from standwise.sources.source import Lidar, Source
from standwise.survey import Survey
from standwise.workflow.inputs import attributes, predictors
from standwise.workflow.inputs.checks import check_model, no_predictors
from standwise.workflow.inputs.covariates import read_covariates, without_bands
from standwise.workflow.inputs.names import NamedColumns, client_columns
from standwise.workflow.inputs.quantities import with_groups_by_code
from standwise.workflow.inputs.survey import mask_file, read_field_sheets, stand_file
from standwise.workflow.plot_shifts import PlotShifts, shift_plots


@dataclass(frozen=True)
class Estate:
    """The land to map, all in the lidar's CRS."""

    lidar: Lidar | None
    columns: Columns
    stands: GeoDataFrame | None = None
    """``stand_id``, ``group`` if one is set, the file's other columns, and valid polygons."""
    mask: shapely.Geometry | None = None
    client_columns: pd.DataFrame | None = None
    """The stands' own, to be handed back."""
    covariates: tuple[CovariateRaster, ...] = ()

    @classmethod
    def of(
        cls,
        lidar: Lidar | None,
        columns: Columns,
        sheet: StandSheet | None,
        mask: shapely.Geometry | None,
    ) -> "Estate":
        if sheet is None:
            return cls(lidar, columns, mask=mask)
        return cls(lidar, columns, sheet.stands, mask, client_columns(sheet))

    def land(self) -> Land:
        """Return the stands, their groups and the whole, on the grid of the measured lidar."""
        assert self.lidar is not None
        return Land.of(self.stands, self.mask, self.lidar.grid)

    @property
    def sources(self) -> list[Source]:
        """All that add to the lidar."""
        return [self.columns, *self.covariates]


@dataclass(frozen=True)
class Inputs:
    project: Project
    survey: Survey
    estate: Estate
    attributes: list[Attribute]
    """Those to deliver."""
    responses: dict[str, Attribute]
    """Those that only steer a distance."""
    files: list[Path]
    """All that a result could be mistaken for."""
    notes: tuple[Note, ...]
    """All that was odd, assumed or left out, but for the lidar's own notes."""
    shifts: PlotShifts | None = None

    def with_plots_shifted(self) -> "Inputs":
        """Plots go to where their mapped stems are in the lidar, perhaps in another stand."""
        clouds, columns, stands = self.estate.lidar, self.estate.columns, self.estate.stands
        if not isinstance(clouds, Clouds):
            return self
        how = self.project.plots.search_m, clouds.compute, clouds.cache
        if (shifts := shift_plots(self.survey, clouds.catalog, *how)) is None:
            return self
        if stands is not None:
            labels = columns.of_stands["stand"].reindex(stands_at(stands, shifts.plots))
            columns = replace(columns, of_plots=columns.of_plots.assign(stand=labels.to_numpy()))
        survey, estate = (
            replace(self.survey, plots=shifts.plots),
            replace(self.estate, columns=columns),
        )
        notes = (*self.notes, *shifts.notes)
        return replace(self, survey=survey, estate=estate, notes=notes, shifts=shifts)

    def with_cells_measured(self) -> "Inputs":
        """The plots' returns are set aside on the way, so that each file is decoded once."""
        if self.estate.lidar is None or self.project.lidar is None:
            return self
        lidar = self.estate.lidar.measured(self.project.lidar.cell, self.survey.plots)
        return replace(self, estate=replace(self.estate, lidar=lidar))


def read_inputs(
    project: Project, to_run: bool = False, compute: Compute | None = None, to_compare: bool = False
) -> Inputs:
    """Read the sheets, polygons and lidar headers, and raise all their problems as one error.

    ``to_run`` also checks what a whole run needs beyond validation, such as that cells can be given
    every predictor. ``to_compare`` also reads the columns that ``[compare]`` names.
    """
    findings = Findings()
    inputs = gather_inputs(project, findings, to_run, compute, to_compare)
    findings.raise_errors()
    assert inputs is not None
    return inputs


def gather_inputs(
    project: Project,
    findings: Findings,
    to_run: bool = True,
    compute: Compute | None = None,
    to_compare: bool = False,
) -> Inputs | None:
    """As much as can be read, with each problem in the findings; None without a plot sheet."""
    with findings.attempt():
        parse_crs(project.crs or "EPSG:4326")
    if findings.errors:
        return None
    lidar = None
    with findings.attempt():
        if to_run and project.lidar and project.stands and project.stands.file:
            # Any other such clash is caught before publishing; this one is worth saying at once.
            protect_inputs(project.output, ["stands.gpkg", "stands.csv"], project.sheets)
    with findings.attempt():
        lidar = _open_lidar(project, compute or Compute(), findings)
    target = replace(lidar.target if lidar else Target(), default_crs=project.crs)
    # Plots may bring their own metrics to rasters, and so need not lie on them.
    for_plots = target if lidar and lidar.options else replace(target, footprint=None)
    plots, trees, quantities = read_field_sheets(project, for_plots, findings)
    project = with_groups_by_code(project, quantities)
    survey_notes = tuple(findings.notes)
    target = replace(target, crs=target.crs or (plots.crs if plots else None))
    stands, mask = read_areas(project.stands, target, findings)
    with findings.attempt():
        if stands:
            fvs = project.fvs
            stand_sites(stands.stands, fvs.site_index, fvs.site_species, fvs.location)
    if plots is None:
        return None
    survey = Survey(plots.plots, trees, target.crs, survey_notes, quantities)
    unit = lidar.unit_m if lidar else unit_m(target.crs)
    no_columns = Columns(target.crs, unit, pd.DataFrame(), pd.DataFrame())
    estate = Estate.of(lidar, no_columns, stands, mask)
    inputs = Inputs(
        project, survey, estate, [], {}, [*project.sheets, *(lidar.paths if lidar else ())], ()
    )
    columns = NamedColumns(plots, stands)
    inputs = _with_covariates(inputs, columns, findings)
    inputs = _with_names(inputs, columns, findings, to_run, to_compare)
    check_model(project, survey, lidar, findings, left_out=unused_plots(plots.sheet))
    return replace(inputs, notes=tuple(dict.fromkeys(findings.notes)))


def _with_covariates(inputs: Inputs, columns: NamedColumns, findings: Findings) -> Inputs:
    project, estate, plots = inputs.project, inputs.estate, inputs.survey.plots
    others = [*columns.headers, *(estate.lidar.names if estate.lidar else ())]
    footprint = estate.lidar.target.footprint if estate.lidar else None
    rasters = read_covariates(project, plots, estate.columns, others, findings, footprint)
    return replace(
        inputs,
        project=without_bands(project, rasters, findings),
        estate=replace(estate, covariates=rasters),
        files=[*inputs.files, *(raster.path for raster in rasters)],
    )


def _with_names(
    inputs: Inputs, columns: NamedColumns, findings: Findings, to_run: bool, to_compare: bool
) -> Inputs:
    """Add the attributes, predictors and labels that the project names.

    Names that a broken file might have explained are not judged.
    """
    project, survey, lidar = inputs.project, inputs.survey, inputs.estate.lidar
    model, compare, to_map = project.model, project.compare, to_run and bool(project.lidar)
    wanted, steering, strata = list(model.predictors or []), list(model.responses or []), []
    if to_compare:
        wanted += [name for names in compare.predictors or [] for name in names]
        steering += [name for names in compare.responses or [] for name in names]
        strata = [name for name in compare.strata or [] if name != NO_STRATA]
    known, values, names = attributes.read_attributes(
        project, steering, columns, survey.trees, findings
    )
    delivered = [known[name] for name in names if name in known]
    findings.errors += attributes.mapping_errors(delivered) if to_map else []
    lacks_stands = project.stands and project.stands.file and columns.stands is None
    if lacks_stands or (project.lidar and project.lidar.rasters and lidar is None):
        return inputs
    with findings.attempt():
        if isinstance(lidar, Rasters):
            bands = [*wanted, *filter(None, (model.canopy_height, model.canopy_cover))]
            lidar = predictors.rasters_with_plots(lidar, bands, names, columns, findings)
    if to_run and not (project.lidar or wanted):
        findings.errors.append(str(no_predictors(columns.headers)))
    numbers = predictors.named_predictors(wanted, project, lidar, names, columns, to_map, findings)
    labels = predictors.named_labels(project, strata, columns, to_map, findings)
    in_stands = {name: column.to_numpy() for name, column in (numbers[1] | labels[1]).items()}
    source = replace(
        inputs.estate.columns,
        of_plots=pd.DataFrame(numbers[0] | labels[0], survey.plots.index),
        of_stands=pd.DataFrame(in_stands),
    )
    return replace(
        inputs,
        survey=replace(survey, plots=survey.plots.assign(**values)),
        estate=replace(inputs.estate, lidar=lidar, columns=source),
        attributes=delivered,
        responses={name: known[name] for name in steering if name in known},
    )


def _open_lidar(project: Project, compute: Compute, findings: Findings) -> Lidar | None:
    if (settings := project.lidar) is None:
        return None
    if settings.rasters:
        rasters = open_rasters(settings.rasters, project.crs, settings.bands)
        return Rasters(rasters, project.model.canopy_cover)
    catalog = settings.open(project.crs)
    floors = [file.header.z_range[0] * file.z_unit_m for file in catalog.files]
    if catalog.heights == "above-ground" and min(floors) > catalog.ceiling_m:
        findings.errors.append(
            f"The lowest return of the lidar is at {min(floors):,.0f} m, so Z is not a height "
            'above the ground. Set heights = "elevation" in [lidar].'
        )
    surfaces = Surfaces(settings.terrain, settings.canopy_height, settings.pixel)
    cache = cache_folder(project.output) / "inventory"
    return Clouds(catalog, settings.options(), cache, compute, surfaces, settings.set)


def read_areas(
    settings: StandSettings | None, target: Target, findings: Findings
) -> tuple[StandSheet | None, shapely.Geometry | None]:
    stands = mask = None
    with findings.attempt():
        if settings and settings.file:
            source = stand_file(settings)
            stands = read_stands(source, settings.id, settings.group, target, findings)
    with findings.attempt():
        if settings and settings.mask:
            mask = read_mask(mask_file(settings), target, findings)
            shapely.prepare(mask)
            if stands and not shapely.intersects(mask, stands.stands.geometry.to_numpy()).any():
                raise InputError(
                    f"{settings.mask} touches no stand, so nothing would be mapped. The mask is "
                    "the forest to keep; check the file and its CRS."
                )
    return stands, mask
