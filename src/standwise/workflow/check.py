"""``standwise check``: an audit of a project's inputs, from their sheets and headers alone.

The lidar's *footprint* is the ground that its headers say it covers. A check that needs sound
inputs is skipped once there is an error, since it would only repeat that error in other words.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.attributes import Attribute
from standwise.estimation.inventory_dates import InventoryDates
from standwise.field.attributes import available_attributes, sum_trees
from standwise.io.crs import describe_crs
from standwise.notes import Findings, counted, listing
from standwise.project import Project, load_project
from standwise.sources.columns import plot_outlines
from standwise.sources.source import cell_size_like
from standwise.workflow.check_earlier import earlier_facts
from standwise.workflow.inputs.attributes import attribute_table
from standwise.workflow.inputs.checks import EXCLUDED, checked_folds, stock_classes
from standwise.workflow.inputs.reading import Inputs, gather_inputs
from standwise.workflow.training import checked_canopy_columns, prepare_training

MIN_COVERED_SHARE = 0.99
"""A plot or stand counts as wholly on the lidar if this share of it is."""

Facts = dict[str, Any]
"""What was found about one kind of input, as JSON values."""


@dataclass(frozen=True)
class Audit:
    """The result of ``check``: the errors, notes and facts about the inputs, as JSON values."""

    errors: list[str]
    notes: list[str]
    facts: dict[str, Facts]
    """The facts of each input that the project has, and that could be read.

    The keys are ``lidar``, ``earlier``, ``covariates``, ``plots``, ``trees``, ``stands``,
    ``dates`` and ``model``.
    """
    cautions: list[str] = field(default_factory=list)
    """The notes that bear on the totals."""

    @property
    def ok(self) -> bool:
        """Whether the project is ready to run."""
        return not self.errors

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as ``check --json`` prints it."""
        return {"ok": self.ok, **asdict(self)}


def check(project: str | Path | Project) -> Audit:
    """Make the checks that a run starts with, and report the problems instead of raising them.

    Parameters
    ----------
    project
        The path of a project file, or a ``Project`` from ``load_project``.

    Returns
    -------
    Audit
        The ``errors``, ``notes``, ``cautions`` and ``facts``. It is ``ok`` if there are no errors.
    """
    findings = Findings()
    inputs, facts = None, {}
    with findings.attempt():
        inputs = gather_inputs(load_project(project), findings)
    if inputs is not None:
        lidar, computes_metrics = inputs.sources.lidar, inputs.sources.computes_metrics
        footprint = lidar.info.mapped_land if lidar else None
        findings.notes += lidar.info.notes if lidar else ()
        # Plots may bring their own values of metrics made elsewhere, and then may lie anywhere.
        footprint_for_plots = lidar.info.target.footprint if lidar and computes_metrics else None
        facts = {
            "lidar": _lidar_facts(inputs, footprint, findings),
            "earlier": earlier_facts(inputs, findings),
            "covariates": _covariate_facts(inputs),
            "plots": _plot_facts(inputs, footprint_for_plots, findings),
            "trees": _tree_facts(inputs),
            "stands": _stand_facts(inputs, footprint, findings),
        }
        unused = [*inputs.project.model.exclude_plots, *facts["plots"].get("off_lidar", [])]
        dates = inputs.dates_of(inputs.survey.plots.index.difference(unused))
        model_facts = {} if findings.errors else _model_facts(inputs)
        # If no metrics have to be computed, the plots can be screened now at little cost.
        if not (findings.errors or computes_metrics):
            with findings.attempt():
                training = prepare_training(inputs)
                checked_canopy_columns(training)
                if (trees := training.survey.live_trees) is not None:
                    stock_classes(inputs.project, trees)  # Plots set aside may have had a species.
                findings.notes += training.notes
                dates = training.dates
        findings.notes += dates.cautions
        facts |= {"dates": _date_facts(dates), "model": model_facts}
    notes = [str(note) for note in dict.fromkeys(findings.notes)]
    cautions = [str(note) for note in dict.fromkeys(findings.notes) if note.is_caution]
    facts = {name: facts[name] for name in facts if facts[name]}
    return Audit(findings.errors, notes, facts, cautions)


def _date_facts(dates: InventoryDates) -> Facts:
    """Return the year that a run would describe, the dates of its inputs, and the lag between."""
    return dates.record | {"seasons_to_flight": dates.lag_seasons, "description": dates.sentences}


def _lidar_facts(inputs: Inputs, footprint: shapely.Geometry | None, findings: Findings) -> Facts:
    """Return the lidar's CRS and area, and what it says of itself."""
    lidar = inputs.sources.lidar
    if lidar is None or footprint is None:
        return {}
    unit_m, description = lidar.info.unit_m, lidar.info.description
    crs, area_ha = describe_crs(inputs.survey.crs), round(footprint.area * unit_m**2 / 1e4, 2)
    text = f"{description.summary} over {area_ha:,.1f} ha, in {crs}. {description.details}"
    facts = {"crs": crs, "unit_m": unit_m, "area_ha": area_ha, "description": text.strip()}
    facts |= description.facts
    with findings.attempt():
        if not findings.errors and (size := _bytes_to_fetch(inputs)) is not None:
            amount = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
            text = f"{text.strip()} A run fetches about {amount}, less what it has in its cache."
            facts |= {"fetch_bytes": size, "description": text}
    return facts


def _bytes_to_fetch(inputs: Inputs) -> int | None:
    """Return how much of the lidar a run needs, or None if it is all local."""
    settings, plots = inputs.project.lidar, inputs.survey.plots
    # The plots are measured only in the later of two flights.
    flights = (inputs.sources.lidar, plots), (inputs.sources.earlier, None)
    sizes = [
        flight.info.bytes_to_fetch(settings.cell or cell_size_like(plots), its_plots)
        for flight, its_plots in flights
        if settings and flight and flight.info.bytes_to_fetch
    ]
    return sum(sizes) if sizes else None


def _covariate_facts(inputs: Inputs) -> Facts:
    """Return each covariate's CRS and columns, and the number of plots with values."""
    return {
        raster.covariate.name: {
            "crs": describe_crs(raster.raster_crs),
            "columns": raster.covariate.columns,
            "on_plots": len(raster.at_plots(inputs.survey.plots).predictors.dropna(how="all")),
        }
        for raster in inputs.sources.covariates
    }


def _plot_facts(inputs: Inputs, footprint: shapely.Geometry | None, findings: Findings) -> Facts:
    """Count the plots and those on the lidar, and check that enough of them can be used.

    ``footprint`` is None if there is no lidar, or if the plots need not lie on it.
    """
    plots = inputs.survey.plots
    facts: Facts = {"count": len(plots), "with_coordinates": int(plots["x"].notna().sum())}
    if plots["area_m2"].notna().any():
        facts["median_area_m2"] = round(float(plots["area_m2"].median()), 1)
    status, columns = pd.Series("ok", plots.index), inputs.sources.columns
    status[plots.index.isin(inputs.project.model.exclude_plots)] = EXCLUDED
    if footprint is not None and not findings.errors:
        shares = _covered_shares(plot_outlines(plots, columns.unit_m), footprint)
        facts |= _coverage(plots.index, shares, "plot", findings)
        # If no plot is within the headers' bounds and yet there is no error, the bounds are wrong.
        # They then say nothing about which plots can be used.
        if shares.any():
            status[shares == 0] = "off the lidar"
    with findings.attempt():
        if not findings.errors:
            # The folds are not needed. The call raises an error if the plots cannot be validated.
            checked_folds(inputs.project, status, columns.of_plots.get("group"))
    return facts


def _covered_shares(shapes: NDArray, footprint: shapely.Geometry) -> NDArray[np.float64]:
    """Return the share of each shape that lies within the footprint."""
    shapely.prepare(footprint)
    shares = shapely.covers(footprint, shapes).astype(float)
    # Intersections are slow, so they are computed only for the shapes that the edge cuts.
    is_cut = shapely.intersects(footprint, shapes) & (shares == 0)
    shares[is_cut] = shapely.area(shapely.intersection(shapes[is_cut], footprint))
    shares[is_cut] /= shapely.area(shapes[is_cut])
    return shares


def _coverage(ids: pd.Index, shares: NDArray, noun: str, findings: Findings) -> Facts:
    """Note and return the plots or stands that are off the lidar, or only partly on it."""
    off = ids[shares == 0].tolist()
    partly = ids[(shares > 0) & (shares < MIN_COVERED_SHARE)].tolist()
    for names, where in ((off, "Off the lidar"), (partly, "Only partly on the lidar")):
        if names:
            findings.note(f"{where}, {counted(len(names), noun)}: {listing(names)}.")
    return {
        "on_lidar": int((shares >= MIN_COVERED_SHARE).sum()),
        "partly_on_lidar": partly,
        "off_lidar": off,
    }


def _tree_facts(inputs: Inputs) -> Facts:
    """Count the trees, and return the plots' means of all the attributes that they give."""
    trees = inputs.survey.measured_trees
    if trees is None:
        return {}
    available = available_attributes(trees, attribute_table(inputs.project).values())
    plot_values = sum_trees(trees, inputs.survey.plots.index, available)
    means = plot_values.mean().fillna(0.0).round(1)  # JSON has no NaN.
    return {
        "live": int(trees["live"].sum()),
        "dead": int((~trees["live"]).sum()),
        "species": trees["species"].value_counts().index.tolist(),
        "dbh_cm": [round(float(dbh), 1) for dbh in trees["dbh_cm"].agg(["min", "max"])],
        "measured_heights": int(trees["height_measured"].sum()),
        "plot_means": means.to_dict(),
        "units": {attribute.name: attribute.unit for attribute in available},
    }


def _stand_facts(inputs: Inputs, footprint: shapely.Geometry | None, findings: Findings) -> Facts:
    """Return the number and area of the stands, and how much of them is on the lidar."""
    stands = inputs.boundaries.stands
    if stands is None:
        return {}
    shapes = stands.geometry.to_numpy()
    hectares = np.nan_to_num(shapely.area(shapes)) * inputs.sources.columns.unit_m**2 / 1e4
    facts: Facts = {"count": len(shapes), "area_ha": round(float(hectares.sum()), 2)}
    if footprint is not None and not findings.errors:
        shares = _covered_shares(shapes, footprint)
        facts |= _coverage(pd.Index(stands["stand_id"]), shares, "stand", findings)
        facts["on_lidar_ha"] = round(float(shares @ hectares), 2)
    return facts


def _attribute_facts(attribute: Attribute) -> Facts:
    """Return how an attribute is understood, and where its values come from."""
    return {
        "label": attribute.label,
        "kind": attribute.kind,
        "unit": attribute.unit,
        "source": "trees" if attribute.per_tree else "plot column",
    }


def _model_facts(inputs: Inputs) -> Facts:
    """Return the method, its attributes and its named predictors."""
    model = inputs.project.model
    return {
        "method": model.method,
        "attributes": [attribute.name for attribute in inputs.attributes],
        "read_as": {attribute.name: _attribute_facts(attribute) for attribute in inputs.attributes},
        "predictors": model.predictors,
    }
