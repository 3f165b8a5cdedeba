"""The two steps of measuring change, which ``run`` takes around its own estimation.

``compare_flights`` needs no model, and gives the disturbances. ``measure_change`` applies one model
to the canopies of both dates, and takes the difference of the two estimates.
"""

from dataclasses import dataclass, replace

import geopandas as gpd
import shapely

from standwise.errors import InputError
from standwise.estimation.change.areas import estimate_change
from standwise.estimation.change.cells import map_change
from standwise.estimation.change.disturbances import outline_disturbances, with_removals
from standwise.estimation.estimates import Estimates, estimate_areas
from standwise.estimation.stand_errors import StandErrors
from standwise.execution import one_blas_thread
from standwise.inventory.maps import predict_cells
from standwise.io.checkpoints import digest
from standwise.lidar.metrics import MetricOptions
from standwise.models.areas import Land
from standwise.models.methods import METHODS
from standwise.sources.canopy.blocks import CanopyJob
from standwise.sources.canopy.metrics import canopy_metrics
from standwise.sources.change.alignment import Offsets, align
from standwise.sources.change.blocks import CANOPIES
from standwise.sources.change.source import FlightComparison
from standwise.workflow.change.fitting import fit_change_model, fit_stock_model
from standwise.workflow.change.notes import cautions_on_cut_plots, change_notes
from standwise.workflow.change.record import Change
from standwise.workflow.change.timing import FlightTiming
from standwise.workflow.change.visits import ComparedVisits
from standwise.workflow.inputs.earlier import note_on_earlier
from standwise.workflow.model import SavedModel
from standwise.workflow.stages import Job
from standwise.workflow.training import Training


@dataclass(frozen=True)
class ComparedFlights:
    """What the two flights show by themselves."""

    comparison: FlightComparison
    offsets: Offsets
    timing: FlightTiming
    disturbances: gpd.GeoDataFrame
    """The table of ``outline_disturbances``."""

    @property
    def cut_land(self) -> shapely.Geometry:
        """All the disturbances as one geometry."""
        return shapely.MultiPolygon(list(shapely.get_parts(self.disturbances.geometry.to_numpy())))


def compare_flights(training: Training, land: Land, job: Job) -> ComparedFlights:
    """Make the flights comparable, measure both canopies, and outline the disturbances."""
    sources = training.inputs.sources
    assert sources.earlier is not None and sources.lidar is not None
    earlier, later = sources.earlier.info.surface, sources.lidar.info.surface
    if earlier is None or later is None:
        raise InputError("Change needs point clouds or canopy rasters, in [lidar] and [earlier].")
    timing = FlightTiming(
        sources.earlier.info.dates, sources.lidar.info.dates, training.survey.latitude
    )
    pair, offsets = align(earlier, later, timing.years, job.compute)
    options = sources.lidar.info.options or MetricOptions()
    names = METHODS["auto"].predictors(canopy_metrics(options, pair.pixel_m, has_terrain=False))
    comparison = FlightComparison.of(
        pair,
        sources.lidar.grid,
        training.inputs.survey.plots,
        CanopyJob(tuple(names), options),
        job.workspace,
        job.compute,
    )
    job.watch.lap("compare_flights")
    return ComparedFlights(comparison, offsets, timing, outline_disturbances(comparison, land))


@one_blas_thread()
def measure_change(
    flights: ComparedFlights,
    model: SavedModel,
    training: Training,
    land: Land,
    estimates: Estimates,
    job: Job,
) -> Change:
    """Estimate the change of every area. ``model`` and ``estimates`` are the run's own."""
    survey, sources, comparison = training.survey, training.inputs.sources, flights.comparison
    assert sources.earlier is not None and sources.lidar is not None
    timing = flights.timing

    # Fit the models. The wholes of parts are needed too, and basal area is what grows.
    delivered = [attribute for attribute in training.inputs.attributes if not attribute.is_size]
    needed = {name for part in delivered for name in (part.name, part.whole, "basal_area")}
    amounts = [attribute for attribute in model.inventory.attributes if attribute.name in needed]
    names, metrics = [amount.name for amount in amounts], list(comparison.names)
    plots = ComparedVisits.of(training, amounts, comparison, timing.dates)
    stock_model, plot_flights = fit_stock_model(plots, model.inventory, amounts, metrics)
    are_alike = flights.offsets.are_alike and not timing.differ_in_leaf
    change_model = fit_change_model(plots, stock_model, timing.years, are_alike)
    errors = StandErrors.of(stock_model)

    # Estimate the stock under both canopies, with the same draws of its error.
    workspace = job.workspace.subfolder(digest(stock_model.plots_, stock_model.observed_))
    maps = {
        canopy: predict_cells(
            stock_model,
            comparison.canopy(canopy),
            metrics,
            [sources.columns],
            land,
            workspace=workspace,
            compute=job.compute,
        )
        for canopy in CANOPIES
    }
    earlier, uncut = (
        estimate_areas(
            stock_model,
            maps[canopy],
            land,
            model.presentation.class_width_cm,
            errors=errors,
            workspace=workspace,
            compute=job.compute,
        )
        for canopy in ("earlier", "uncut")
    )

    # Take their difference.
    change_maps, losses = map_change(
        change_model,
        names,
        comparison,
        flights.disturbances["patches"],
        maps,
        land,
        workspace,
        job.compute,
    )
    later_is_inventory = timing.is_later_year(survey.as_of)
    of_areas = estimate_change(
        stock_model,
        change_model,
        earlier,
        uncut,
        losses,
        later_plot_share=float((plot_flights == "later").mean()),
        inventory=estimates if later_is_inventory else None,
        compute=job.compute,
    )
    uncompared_ha = estimates.areas["mapped_ha"].iloc[-1] - of_areas.areas["compared_ha"].iloc[-1]
    change = Change(
        amounts=[attribute.name for attribute in delivered],
        of_areas=of_areas,
        maps=change_maps,
        disturbances=with_removals(flights.disturbances, change_model, losses, of_areas, land),
        offsets=flights.offsets,
        earlier_dates=timing.earlier,
        later_dates=timing.later,
        seasons=timing.seasons,
        differ_in_leaf=timing.differ_in_leaf,
        model=change_model,
        plot_flights=plot_flights,
        uncompared_ha=max(float(uncompared_ha), 0.0),
        later_is_inventory=later_is_inventory,
    )
    job.watch.lap("change")
    notes = change_notes(change, estimates, model.presentation.measures)
    if later_is_inventory:
        notes += cautions_on_cut_plots(plots.cut_since_measured(survey))
    return replace(change, notes=(*notes, *map(note_on_earlier, sources.earlier.info.notes)))
