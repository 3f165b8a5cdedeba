"""Gather what the report's plot sheets show: each plot's trees, outline and returns.

A run has all of these at hand, for unused plots too. A saved model holds only the live trees of the
plots that it used.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from standwise.field.stem_maps import turned
from standwise.report.content import Content, PlotEvidence
from standwise.report.numbers import attributes_of
from standwise.report.plot_pictures import sample_returns
from standwise.report.plot_sheets import pictured_plots
from standwise.units import Measure, measure_in
from standwise.workflow.model import SavedModel
from standwise.workflow.plot_shifts import outline_m
from standwise.workflow.training import Training

_TREE_COLUMNS = [
    *("plot_id", "species", "live", "dbh_cm", "trees_per_ha"),
    *("height_m", "height_measured", "east_m", "north_m"),
]
_OWN_METRICS = {
    "height_max": ("Greatest lidar height", "m"),
    "p90": ("90th height percentile", "m"),
    "cover": ("Canopy cover", "%"),
}


def with_plot_evidence(content: Content, model: SavedModel, training: Training | None) -> Content:
    """Return the content with the evidence for the plots' sheets."""
    evidence = PlotEvidence(
        plots=model.validation.plots.reindex(columns=["area_m2", "flag"]).assign(moved_m=np.nan),
        metrics=_shown_metrics(content, model),
        trees=_trees(model.inventory.trees),
    )
    content = replace(content, plot_evidence=evidence)
    if training is None:
        return content
    survey, shifts = training.inputs.survey, training.inputs.shifts
    plots, trees = evidence.plots, _trees(survey.measured_trees)
    if shifts is not None and shifts.registration is not None and trees is not None:
        moves = shifts.table[shifts.table["applied"]]
        plots = plots.assign(moved_m=np.hypot(moves["east_m"], moves["north_m"]))
        trees["east_m"], trees["north_m"] = turned(
            trees["east_m"].to_numpy(), trees["north_m"].to_numpy(), shifts.registration.compass_deg
        )
    # Only the pictured plots' returns are kept, because the content is sent to a worker.
    outlines, samples = {}, {}
    for plot in pictured_plots(content, attributes_of(content)):
        if survey.plots.at[plot, "area_m2"] > 0:
            outlines[plot] = outline_m(survey.plots.loc[plot], model.unit_m)
        position = training.plots.index.get_loc(plot)
        if training.returns and (sample := sample_returns(training.returns, position)):
            samples[plot] = sample
    return replace(
        content,
        plots=content.plots.fillna(_observed_on_unused_plots(model, training)),
        plot_evidence=PlotEvidence(plots, evidence.metrics, trees, outlines, samples),
    )


def _trees(trees: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the columns of the trees that the sheets show. Those not recorded are missing."""
    if trees is None:
        return None
    table = trees.reindex(columns=_TREE_COLUMNS).reset_index(drop=True)
    return table.assign(live=table["live"].ne(False), height_measured=table["height_measured"] == 1)


def _shown_metrics(content: Content, model: SavedModel) -> dict[str, Measure]:
    """Return how each metric on a sheet is shown. Another tool's keep their names and units."""
    if model.options is None:
        measures = {name: Measure(f"Lidar's {name}") for name in model.inventory.canopy if name}
    else:
        units = model.presentation.units
        measures = {name: measure_in(units, *shown) for name, shown in _OWN_METRICS.items()}
    return {name: measure for name, measure in measures.items() if name in content.plots}


def _observed_on_unused_plots(model: SavedModel, training: Training) -> pd.DataFrame:
    """Return the field values of the plots that the model left out, in the delivered units."""
    plots = training.inputs.survey.plots
    unused = replace(training.survey, plots=plots.drop(training.survey.plots.index))
    return model.presentation.convert(unused.observed(model.presentation.attributes.values()))
