"""An audit of a project's inputs, from sheets and headers alone."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.attributes import Attribute
from standwise.field.attributes import available_attributes, sum_trees
from standwise.io.crs import describe_crs
from standwise.notes import Findings, counted, listing
from standwise.project import Project, load_project
from standwise.sources.columns import plot_outlines
from standwise.workflow.fitting import delivered_model
from standwise.workflow.inputs.attributes import attribute_table
from standwise.workflow.inputs.checks import checked_folds
from standwise.workflow.inputs.reading import Inputs, gather_inputs
from standwise.workflow.training import EXCLUDED, prepare_training

WHOLE = 0.99
"""The share of a plot or stand on the lidar from which it counts as covered."""

Facts = dict[str, Any]


@dataclass(frozen=True)
class Audit:
    """What is wrong, what is odd, and what was found, as plain JSON values."""

    errors: list[str]
    notes: list[str]
    facts: dict[str, Facts]
    """Under ``lidar``, ``covariates``, ``plots``, ``trees``, ``stands`` and ``model``, if read."""

    @property
    def ok(self) -> bool:
        return not self.errors

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


def check(project: str | Path | Project) -> Audit:
    """Make the checks that a run starts with, and report them instead of raising."""
    findings = Findings()
    inputs, facts = None, {}
    with findings.attempt():
        inputs = gather_inputs(load_project(project), findings)
    if inputs is not None:
        lidar = inputs.sources.lidar
        footprint = lidar.info.target.footprint if lidar else None
        findings.notes += lidar.info.notes if lidar else ()
        facts = {
            "lidar": _lidar(inputs, footprint),
            "covariates": _covariates(inputs),
            "plots": _plots(
                inputs, footprint if inputs.sources.computes_metrics else None, findings
            ),
            "trees": _trees(inputs),
            "stands": _stands(inputs, footprint, findings),
            "model": _model(inputs) if not findings.errors else {},
        }
        with findings.attempt():
            # Without point clouds to read, all that could refuse the plots is known by now.
            if not (findings.errors or inputs.sources.computes_metrics):
                delivered_model(training := prepare_training(inputs))
                findings.notes += training.notes
    notes = [str(note) for note in dict.fromkeys(findings.notes)]
    return Audit(findings.errors, notes, {name: found for name, found in facts.items() if found})


def _lidar(inputs: Inputs, footprint: shapely.Geometry | None) -> Facts:
    if footprint is None or (lidar := inputs.sources.lidar) is None:
        return {}
    unit_m, description = lidar.info.unit_m, lidar.info.description
    crs, area_ha = describe_crs(inputs.survey.crs), round(footprint.area * unit_m**2 / 1e4, 2)
    text = f"{description.summary} over {area_ha:,.1f} ha, in {crs}. {description.details}"
    facts = {"crs": crs, "unit_m": unit_m, "area_ha": area_ha, "description": text.strip()}
    return facts | dict(description.facts)


def _covariates(inputs: Inputs) -> Facts:
    return {
        raster.covariate.name: {
            "crs": describe_crs(raster.raster_crs),
            "columns": raster.covariate.columns,
            "on_plots": len(raster.at_plots(inputs.survey.plots).predictors.dropna(how="all")),
        }
        for raster in inputs.sources.covariates
    }


def _plots(inputs: Inputs, footprint: shapely.Geometry | None, findings: Findings) -> Facts:
    plots = inputs.survey.plots
    facts: Facts = {"count": len(plots), "with_coordinates": int(plots["x"].notna().sum())}
    if plots["area_m2"].notna().any():
        facts["median_area_m2"] = round(float(plots["area_m2"].median()), 1)
    status, columns = pd.Series("ok", plots.index), inputs.sources.columns
    status[plots.index.isin(inputs.project.model.exclude_plots)] = EXCLUDED
    if footprint is not None and not findings.errors:
        shares = _shares(plot_outlines(plots, columns.unit_m), footprint)
        facts |= _coverage(plots.index, shares, "plot", findings)
        # With no plot on them and no error, the headers' bounds have been found to be wrong.
        status[(shares == 0) & shares.any()] = "off the lidar"
    with findings.attempt():
        if not findings.errors:
            checked_folds(inputs.project, status, columns.of_plots.get("group"))
    return facts


def _shares(shapes: NDArray, footprint: shapely.Geometry) -> NDArray[np.float64]:
    shapely.prepare(footprint)
    shares = shapely.covers(footprint, shapes).astype(float)
    cut = shapely.intersects(footprint, shapes) & (shares == 0)
    shares[cut] = shapely.area(shapely.intersection(shapes[cut], footprint))
    shares[cut] /= shapely.area(shapes[cut])
    return shares


def _coverage(ids: pd.Index, shares: NDArray, noun: str, findings: Findings) -> Facts:
    off, partly = ids[shares == 0].tolist(), ids[(shares > 0) & (shares < WHOLE)].tolist()
    for names, where in ((off, "Off the lidar"), (partly, "Only partly on the lidar")):
        if names:
            findings.note(f"{where}, {counted(len(names), noun)}: {listing(names)}.")
    return {"on_lidar": int((shares >= WHOLE).sum()), "partly_on_lidar": partly, "off_lidar": off}


def _trees(inputs: Inputs) -> Facts:
    trees = inputs.survey.trees
    if trees is None:
        return {}
    given = available_attributes(trees, attribute_table(inputs.project).values())
    means = sum_trees(trees, inputs.survey.plots.index, given).mean().fillna(0.0).round(1)
    return {
        "live": int(trees["live"].sum()),
        "dead": int((~trees["live"]).sum()),
        "species": trees["species"].value_counts().index.tolist(),
        "dbh_cm": [round(float(dbh), 1) for dbh in trees["dbh_cm"].agg(["min", "max"])],
        "measured_heights": int(trees["height_measured"].sum()),
        "plot_means": means.to_dict(),
        "units": {one.name: one.unit for one in given},
    }


def _stands(inputs: Inputs, footprint: shapely.Geometry | None, findings: Findings) -> Facts:
    if inputs.boundaries.stands is None:
        return {}
    shapes = inputs.boundaries.stands.geometry.to_numpy()
    hectares = np.nan_to_num(shapely.area(shapes)) * inputs.sources.columns.unit_m**2 / 1e4
    facts: Facts = {"count": len(shapes), "area_ha": round(float(hectares.sum()), 2)}
    if footprint is not None and not findings.errors:
        shares = _shares(shapes, footprint)
        facts |= _coverage(
            pd.Index(inputs.boundaries.stands["stand_id"]), shares, "stand", findings
        )
        facts["on_lidar_ha"] = round(float(shares @ hectares), 2)
    return facts


def _meaning(one: Attribute) -> Facts:
    source = "trees" if one.per_tree else "plot column"
    return {"label": one.label, "kind": one.kind, "unit": one.unit, "source": source}


def _model(inputs: Inputs) -> Facts:
    model = inputs.project.model
    return {
        "method": model.method,
        "attributes": [one.name for one in inputs.attributes],
        "read_as": {one.name: _meaning(one) for one in inputs.attributes},
        "predictors": model.predictors,
    }
