"""The first stage of a run: everything that a project names, read and checked before any long work.

It gives the survey (the plots and their trees), the sources of predictors, and the boundaries of
the land. Of the lidar, only the headers are read.

A ``Target`` says where the sheets' coordinates must end up: in which CRS, and on which *footprint*,
which is the ground that the lidar covers. A *label* is a column of text that groups plots or cells,
such as their stand or stratum.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd
import shapely
from geopandas import GeoDataFrame

from standwise.attributes import Attribute
from standwise.errors import InputError
from standwise.estimation.inventory_dates import InventoryDates
from standwise.execution import Compute
from standwise.grid import Grid
from standwise.io.crs import unit_m
from standwise.io.fvs_sites import stand_sites
from standwise.io.sheets.ids import unused_plots
from standwise.io.sheets.placement import Target, parse_crs
from standwise.io.sheets.stands import StandSheet, read_mask, read_stands
from standwise.io.staging import protect_inputs
from standwise.io.within import INVENTORY_RIM_CELLS
from standwise.lidar.metrics import is_metric
from standwise.models.areas import Land
from standwise.notes import Findings, Note
from standwise.project import Project
from standwise.project.compare import NO_STRATA
from standwise.project.field import StandSettings
from standwise.project.lidar import LidarSettings
from standwise.sources.clouds.job import Surfaces
from standwise.sources.columns import Columns, stands_at
from standwise.sources.covariates import CovariateRaster
from standwise.sources.opening import LidarRequest, open_source, usual_metrics
from standwise.sources.source import AddedSource, Lidar
from standwise.survey import Survey
from standwise.workflow.inputs import attributes, predictors
from standwise.workflow.inputs.checks import check_model, no_predictors_error
from standwise.workflow.inputs.covariates import read_covariates, without_bands
from standwise.workflow.inputs.dates import with_dates
from standwise.workflow.inputs.earlier import (
    about_earlier,
    advise_on_idle_keys,
    amount_errors,
    open_earlier,
)
from standwise.workflow.inputs.growth import with_growth
from standwise.workflow.inputs.names import NamedColumns, client_columns
from standwise.workflow.inputs.planning import cut_to_lidar, mask_file, stand_file, within_or_stands
from standwise.workflow.inputs.quantities import with_groups_by_code
from standwise.workflow.inputs.survey import read_field_sheets
from standwise.workflow.plot_shifts import PlotShifts, shift_plots


@dataclass(frozen=True)
class Sources:
    """All the sources of an inventory's predictors."""

    lidar: Lidar | None
    columns: Columns
    covariates: tuple[CovariateRaster, ...] = ()
    earlier: Lidar | None = None
    """The flight with which the lidar is compared. It gives no predictors."""

    @property
    def added(self) -> list[AddedSource]:
        """The sources that add predictors to the cells of the lidar."""
        return [self.columns, *self.covariates]

    @property
    def computes_metrics(self) -> bool:
        """Whether there is lidar from which Standwise computes its own metrics."""
        return self.lidar is not None and self.lidar.info.computes_metrics

    @property
    def has_returns(self) -> bool:
        """Whether there is lidar that has single returns."""
        return self.lidar is not None and self.lidar.info.has_returns


@dataclass(frozen=True)
class Boundaries:
    """The stands and the mask that bound the land to inventory, in the lidar's CRS."""

    stands: GeoDataFrame | None = None
    """``stand_id``, ``group`` if one is set, the file's other columns, and valid polygons."""
    mask: shapely.Geometry | None = None
    client_columns: pd.DataFrame | None = None
    """The columns of the stand file as it stores them, which the results hand back."""
    id_columns: tuple[str, ...] = ()
    """The columns of that file that name the stands."""

    @classmethod
    def of(cls, sheet: StandSheet | None, mask: shapely.Geometry | None) -> Self:
        """Return the boundaries that a stand file and a mask give."""
        if sheet is None:
            return cls(mask=mask)
        return cls(sheet.stands, mask, client_columns(sheet), sheet.id_columns)

    def land(self, grid: Grid) -> Land:
        """Return the areas to estimate: the stands, their groups and the whole."""
        return Land.of(self.stands, self.mask, grid)


@dataclass(frozen=True)
class Inputs:
    """All that a project names, read and checked."""

    project: Project
    survey: Survey
    """The ``plots`` and ``trees``, as they were read or as grown to the inventory's year."""
    sources: Sources
    boundaries: Boundaries
    attributes: list[Attribute]
    """The attributes to deliver."""
    responses: dict[str, Attribute]
    """The attributes that are named as the responses of a nearest-neighbour distance."""
    files: list[Path]
    """The input files, which no result may overwrite."""
    notes: tuple[Note, ...]
    """What was odd, assumed or left out. The lidar keeps its own notes."""
    shifts: PlotShifts | None = None
    error_pcts: dict[Attribute, float] = field(default_factory=dict)
    """The ``error_pct`` of each attribute that has one."""
    sampling_strata: tuple[pd.Series, pd.Series | None] | None = None
    """The ``strata`` of ``[plots]``: that of each plot, and that of each stand if it has one."""

    def dates_of(self, plot_ids: pd.Index) -> InventoryDates:
        """Return the dates of a model that is fitted to these plots."""
        lidar = self.sources.lidar
        return InventoryDates.of(self.survey, plot_ids, lidar.info.dates if lidar else None)

    def with_plots_shifted(self) -> Self:
        """Move the plots to where the lidar shows their mapped stems, perhaps in another stand."""
        lidar, columns, stands = self.sources.lidar, self.sources.columns, self.boundaries.stands
        mapped = replace(self.survey, trees=self.survey.measured_trees)
        shifts = shift_plots(mapped, lidar, self.project.plots.search_m) if lidar else None
        if shifts is None:
            return self
        if stands is not None:
            # A plot outside all stands has the position -1, and so gets no label.
            labels = columns.of_stands["stand"].reindex(stands_at(stands, shifts.plots))
            columns = replace(columns, of_plots=columns.of_plots.assign(stand=labels.to_numpy()))
        return replace(
            self,
            survey=replace(self.survey, plots=shifts.plots),
            sources=replace(self.sources, columns=columns),
            notes=(*self.notes, *shifts.notes),
            shifts=shifts,
        )

    def with_cells_measured(self) -> Self:
        """Measure the lidar in every cell.

        The plots' returns are set aside on the way, so that each file is decoded only once.
        """
        if self.sources.lidar is None or self.project.lidar is None:
            return self
        lidar = self.sources.lidar.measured(self.project.lidar.cell, self.survey.plots)
        return replace(self, sources=replace(self.sources, lidar=lidar))

    def with_earlier_measured(self) -> Self:
        """Pass over the earlier flight, if there is one, so that it gives its canopy's surface."""
        lidar, earlier = self.sources.lidar, self.sources.earlier
        if lidar is None or earlier is None or earlier.info.surface is not None:
            return self
        try:
            earlier = earlier.measured(lidar.grid.cell_m, only=["returns"])
        except InputError as error:
            raise InputError(about_earlier(str(error))) from error
        return replace(self, sources=replace(self.sources, earlier=earlier))


def read_inputs(
    project: Project, to_run: bool = False, compute: Compute | None = None, to_compare: bool = False
) -> Inputs:
    """Read and check the sheets, polygons and lidar headers of a project.

    Parameters
    ----------
    project
        The settings, from ``load_project``.
    to_run
        Whether to check what a whole run needs beyond validation, such as that the cells can be
        given every predictor.
    compute
        Where any later work on the lidar runs. By default, on all the cores of this machine.
    to_compare
        Whether to read the columns that ``[compare]`` names as well.

    Returns
    -------
    Inputs
        Its ``survey`` has the ``plots`` and ``trees``, as they were read or as grown to the
        inventory's year.

    Raises
    ------
    InputError
        If the inputs have any problems. The one error lists them all.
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
    """Read as much as can be read, and add each problem to the findings.

    The result is None if there is no usable plot sheet.
    """
    with findings.attempt():
        if project.crs:
            parse_crs(project.crs)
    if findings.errors:
        return None  # With a CRS that is not understood, every file would give the same error.
    with findings.attempt():
        if to_run and project.lidar and project.stands and project.stands.file:
            # A stand file in the output folder could be replaced by the results of the same name.
            # That is checked again before publishing, but is common enough to be said at once.
            protect_inputs(project.output, ["stands.gpkg", "stands.csv"], project.sheets)

    # The lidar comes first, since everything else is brought into its CRS.
    lidar = None
    with findings.attempt():
        if project.lidar:
            lidar = open_source(_lidar_request(project, project.lidar, compute or Compute()))
            findings.errors += lidar.info.errors
    target = replace(lidar.info.target if lidar else Target(), default_crs=project.crs)

    # Plots may bring their own values of metrics made elsewhere, and so need not lie on the lidar.
    must_be_on_lidar = lidar is not None and lidar.info.computes_metrics
    plot_target = target if must_be_on_lidar else replace(target, footprint=None)
    plots, trees, quantities, history = read_field_sheets(project, plot_target, findings)
    project = with_groups_by_code(project, quantities)
    survey_notes = tuple(findings.notes)

    # Without lidar, the stands are brought into the CRS of the plots.
    if plots and not target.crs:
        target = replace(target, crs=plots.crs)
    stands, mask = read_areas(project.stands, target, findings)
    mask = mask if stands else cut_to_lidar(mask, lidar)
    with findings.attempt():
        if stands:
            # This only checks the columns that [fvs] names, so that a run cannot fail at its end.
            fvs = project.fvs
            stand_sites(stands.stands, fvs.site_index, fvs.site_species, fvs.location)
    if plots is None:
        return None

    # The covariates, attributes and named columns start empty, and are added to the inputs below.
    survey = Survey(plots.plots, trees, target.crs, survey_notes, quantities)
    survey = with_dates(survey, plots, project.model.exclude_plots)
    xy_unit_m = lidar.info.unit_m if lidar else unit_m(target.crs)
    inputs = Inputs(
        project,
        survey,
        sources=Sources(lidar, Columns(target.crs, xy_unit_m, pd.DataFrame(), pd.DataFrame())),
        boundaries=Boundaries.of(stands, mask),
        attributes=[],
        responses={},
        files=[*project.sheets, *(lidar.info.paths if lidar else ())],
        notes=(),
    )
    columns = NamedColumns(plots, stands)
    if to_run:
        inputs = _with_earlier_flight(inputs, compute or Compute(), findings)
    inputs = _with_covariates(inputs, columns, findings)
    inputs = _with_named_columns(inputs, columns, findings, to_run, to_compare)
    with findings.attempt():
        if not findings.errors:
            wanted = dict.fromkeys([*inputs.attributes, *inputs.responses.values()])
            survey = with_growth(inputs.survey, history, project, wanted, findings)
            inputs = replace(inputs, survey=survey)
    if inputs.sources.earlier and inputs.attributes:
        findings.errors += amount_errors(inputs.attributes)
    check_model(project, survey, inputs.sources.lidar, findings, unused_plots(plots.sheet))
    return replace(inputs, notes=tuple(dict.fromkeys(findings.notes)))


def _lidar_request(project: Project, settings: LidarSettings, compute: Compute) -> LidarRequest:
    """Return the project's lidar and the settings for reading it."""
    # Another flight is needed only where the project's own lidar is.
    within = settings.within or (project.lidar.within if project.lidar else None)
    return LidarRequest(
        paths=getattr(settings, settings.key),
        key=settings.key,
        output=project.output,
        compute=compute,
        crs=project.crs,
        heights=settings.heights,
        ground=settings.ground,
        classes=settings.classes,
        ceiling_m=settings.ceiling,
        within=within_or_stands(within, project.crs, project.stands, has_project=True),
        rim_cells=INVENTORY_RIM_CELLS,
        bands=settings.bands,
        canopy_unit=settings.canopy_unit,
        options=settings.options(),
        surfaces=Surfaces(settings.terrain, settings.canopy_height, settings.pixel),
        metric_set=settings.set,
        cover=project.model.canopy_cover,
        dates=settings.dates,
        is_compared=project.earlier is not None,
    )


def _with_earlier_flight(inputs: Inputs, compute: Compute, findings: Findings) -> Inputs:
    """Add the flight of ``[earlier]`` to the sources, if the project has one."""
    project = inputs.project
    if project.earlier is None or project.lidar is None:
        return inputs
    advise_on_idle_keys(project.earlier, project.lidar, findings)
    request = _lidar_request(project, project.earlier, compute)
    request = replace(request, cache_name="earlier", surfaces=Surfaces())
    earlier = open_earlier(request, inputs.sources.lidar, findings)
    return replace(
        inputs,
        sources=replace(inputs.sources, earlier=earlier),
        files=[*inputs.files, *(earlier.info.paths if earlier else ())],
    )


def _with_covariates(inputs: Inputs, columns: NamedColumns, findings: Findings) -> Inputs:
    """Add the project's covariates to the sources."""
    project, sources, lidar = inputs.project, inputs.sources, inputs.sources.lidar
    rasters = read_covariates(
        project,
        inputs.survey.plots,
        sources.columns,
        other_names=[*columns.headers, *(lidar.info.names if lidar else ())],
        findings=findings,
        footprint=lidar.info.mapped_land if lidar else None,
    )
    return replace(
        inputs,
        project=without_bands(project, rasters, findings),
        sources=replace(sources, covariates=rasters),
        files=[*inputs.files, *(raster.path for raster in rasters)],
    )


def _with_named_columns(
    inputs: Inputs, columns: NamedColumns, findings: Findings, to_run: bool, to_compare: bool
) -> Inputs:
    """Add the attributes, predictors and labels that the project names.

    ``to_run`` and ``to_compare`` are as in ``read_inputs``.

    A name is not reported as unknown if a file that could not be read might have had it.

    ``to_map`` is true if cells are going to be predicted, which needs both ``to_run`` and lidar.
    """
    project, survey, lidar = inputs.project, inputs.survey, inputs.sources.lidar
    model, to_map = project.model, to_run and bool(project.lidar)
    predictor_names, response_names, strata = _names_in_use(project, to_compare)

    # The attributes to predict.
    known, plot_values, attribute_names = attributes.read_attributes(
        project, response_names, columns, survey.trees, findings
    )
    delivered = [known[name] for name in attribute_names if name in known]
    inputs = replace(inputs, error_pcts=attributes.error_pcts(project, known, findings))
    if to_map:
        findings.errors += attributes.mapping_errors(delivered)
    lidar_is_unread = project.lidar is not None and lidar is None
    if survey.trees is not None and not lidar_is_unread:
        has_returns = inputs.sources.has_returns
        findings.errors += attributes.layer_errors(known.values(), survey.trees, has_returns)
    stands_are_unread = project.stands and project.stands.file and columns.stands is None
    if stands_are_unread:
        return inputs

    # The predictors and labels. The plot sheet may hold the plots' values of a raster's metrics.
    with findings.attempt():
        if lidar and not lidar.info.computes_metrics:
            named = [*predictor_names, *filter(None, (model.canopy_height, model.canopy_cover))]
            in_sheet = predictors.sheet_metrics(lidar.info.names, named, attribute_names, columns)
            lidar = lidar.matched_to(in_sheet, findings)
    if to_run and not (project.lidar or predictor_names):
        findings.errors.append(str(no_predictors_error(columns.headers)))
    numbers = predictors.ColumnValues()
    metrics = _lidar_metrics(project, lidar, predictor_names)
    if lidar:
        # A column of the sheets may still go by the name of a metric that the lidar lacks.
        lacking = {
            name: error
            for name in predictor_names
            if (error := lidar.info.why_lacking(name)) and not columns.of_plots(name)
        }
        findings.errors += [f"{error} Choose another predictor." for error in lacking.values()]
        predictor_names = [name for name in predictor_names if name not in lacking]
    if metrics is not None:
        # The metrics of unread lidar are known only if Standwise would have computed them.
        are_computed = lidar_is_unread or inputs.sources.computes_metrics
        numbers = predictors.named_predictors(
            predictor_names, metrics, are_computed, attribute_names, columns, to_map, findings
        )
    labels = predictors.named_labels(project, strata, columns, to_map, findings)
    with findings.attempt():
        inputs = replace(inputs, sampling_strata=predictors.sampling_strata(project, columns))
    column_source = _with_column_values(inputs.sources.columns, numbers, labels, survey.plots.index)
    return replace(
        inputs,
        survey=replace(survey, plots=survey.plots.assign(**plot_values)),
        sources=replace(inputs.sources, lidar=lidar, columns=column_source),
        attributes=delivered,
        responses={name: known[name] for name in response_names if name in known},
    )


def _names_in_use(project: Project, to_compare: bool) -> tuple[list[str], list[str], list[str]]:
    """Return the names of the predictors, of the responses and of the strata to compare.

    The names in ``[compare]`` count only if ``to_compare`` is true.
    """
    model, compare = project.model, project.compare
    predictor_names, response_names = list(model.predictors or []), list(model.responses or [])
    strata = []
    if to_compare:
        predictor_names += [name for names in compare.predictors or [] for name in names]
        response_names += [name for names in compare.responses or [] for name in names]
        strata = [name for name in compare.strata or [] if name != NO_STRATA]
    return predictor_names, response_names, strata


def _with_column_values(
    source: Columns,
    numbers: predictors.ColumnValues,
    labels: predictors.ColumnValues,
    plot_ids: pd.Index,
) -> Columns:
    """Return the source of columns, filled with the plots' and the stands' numbers and labels."""
    of_stands = numbers.of_stands | labels.of_stands
    return replace(
        source,
        of_plots=pd.DataFrame(numbers.of_plots | labels.of_plots, plot_ids),
        of_stands=pd.DataFrame({name: values.to_numpy() for name, values in of_stands.items()}),
    )


def _lidar_metrics(project: Project, lidar: Lidar | None, named: list[str]) -> list[str] | None:
    """Return the lidar's metrics, with any other ``named`` ones that it can compute.

    If the lidar could not be opened, return those that it usually has, or None if that is unknown.
    """
    if lidar:
        return [*lidar.info.names, *filter(lidar.info.can_compute, named)]
    if project.lidar is None:
        return []
    usual = usual_metrics(_lidar_request(project, project.lidar, Compute()))
    if usual is None:
        return None
    options = project.lidar.options()
    return [*usual, *(name for name in named if is_metric(name, options))]


def read_areas(
    settings: StandSettings | None, target: Target, findings: Findings
) -> tuple[StandSheet | None, shapely.Geometry | None]:
    """Read the stands and the mask. Each is None if it is not given or cannot be read."""
    stands = mask = None
    with findings.attempt():
        if settings and settings.file:
            file = stand_file(settings)
            stands = read_stands(file, settings.id, settings.group, target, findings)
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
