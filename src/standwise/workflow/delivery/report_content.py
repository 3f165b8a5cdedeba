"""Gathering what the report shows."""

import re
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd

from standwise import __version__
from standwise.io.sheets.placement import describe_crs
from standwise.lidar.metrics import find_metric, metric_names
from standwise.report.content import Content, Densities, Profile
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.delivery.estimates import Estimates
from standwise.workflow.delivery.mapping import Maps, move_points
from standwise.workflow.delivery.tables import Tables
from standwise.workflow.modelling.fitting import FittedModel

ASSISTED = {f"assisted_{name}": name for name in ("mean", "mean_se", "total", "total_se")}

METHOD_WORDS = {
    "auto": "Each attribute is predicted from the height, cover and structure of the canopy, and "
    "corrected by nearby plots as far as the plots show that this helps.",
    "knn": "Each cell takes the measurements of the plots whose lidar is most like its own.",
    "spatial": "Each attribute is predicted from a few lidar summaries, and corrected by nearby "
    "plots as far as the plots show that this helps.",
    "ridge": "Each attribute is predicted from the lidar summaries that the plots show to matter, "
    "each with a cautious weight.",
}


def report_content(
    fitted: FittedModel,
    maps: Maps,
    bands: pd.DataFrame,
    estimates: Estimates,
    stands: gpd.GeoDataFrame | None,
    tables: Tables,
) -> Content:
    """All but the notes and profiles. ``bands`` are the maps' values in the cells of the mask."""
    shown, totals, grid = fitted.presentation, tables["totals"], maps.cells.grid
    area, dbh = shown.measures["area"].factor, shown.measures["dbh"].factor
    counted = np.zeros(len(maps.cells), dtype=bool)
    counted[maps.areas.weights[[-1]].indices] = True
    technical = [_with_label(text, fitted) for text in fitted.model.method.describe()]
    return Content(
        title=shown.title,
        version=__version__,
        attributes={name: shown.measure(name) for name in fitted.attributes},
        measures=shown.measures,
        totals=totals.assign(mapped_area=totals["area_ha"] * area),
        stands=None if stands is None else stands.assign(area=stands["area_ha"] * area),
        stand_tables=tables.get("stand_tables"),
        class_width=shown.class_width,
        cells=maps.cells.take(maps.areas.in_mask),
        counted=counted[maps.areas.in_mask],
        maps=bands,
        plots=_plots(fitted, grid.crs),
        trees=_trees(fitted),
        plot_predictions=tables["plot_predictions"],
        validation=tables["validation"],
        validation_diameters=tables.get("validation_diameters"),
        densities={
            name: Densities(centres * dbh, observed, predicted)
            for name, (centres, observed, predicted) in fitted.validation.densities.items()
        },
        held_out=fitted.validation.scheme,
        method=[METHOD_WORDS[fitted.method], *fitted.model.describe()],
        technical=technical,
        glossary=_glossary(technical, fitted),
        notes=[],
        extrapolated_pct=float(estimates.areas["extrapolated_pct"].iloc[-1]),
        design_check=_design_check(totals),
        facts={"Coordinate system": describe_crs(grid.crs), "Cell size": f"{grid.cell_m:g} m"},
    )


def with_profiles(content: Content, profiles: list[Profile]) -> Content:
    """Add the plots' height profiles, which come in metres."""
    factor = content.measures["height"].factor
    converted = [
        Profile(
            profile.plot_id,
            profile.heights * factor,
            profile.density / factor,
            {layer: density / factor for layer, density in profile.layers.items()},
        )
        for profile in profiles
    ]
    return replace(content, profiles=converted)


def _with_label(sentence: str, fitted: FittedModel) -> str:
    """A method opens a sentence on an attribute with its column's name, or "For" and that."""
    for name in (*fitted.attributes, *STANDARD_ATTRIBUTES):
        label = fitted.presentation.measure(name).label
        if sentence.startswith(f"{name} "):
            return label + sentence.removeprefix(name)
        if sentence.startswith(f"For {name},"):
            return f"{label}:{sentence.removeprefix(f'For {name},')}"
    return sentence


def _glossary(sentences: list[str], fitted: FittedModel) -> dict[str, str]:
    if fitted.options is None:
        return {}
    words = set(re.findall(r"\w+(?:\.\w+)*", " ".join(sentences)))
    named = sorted(words.intersection(fitted.metrics))
    return {name: find_metric(name, fitted.options).formula for name in named}


def _plots(fitted: FittedModel, crs: str | None) -> pd.DataFrame:
    plots = fitted.validation.plots
    metrics = list(metric_names("core")) if fitted.options else fitted.metrics
    x, y = move_points(plots["x"].to_numpy(float), plots["y"].to_numpy(float), fitted.crs, crs)
    observed = fitted.presentation.convert(fitted.validation.observed)
    table = plots[["status"]].assign(x=x, y=y).join(observed)
    return table.join(plots[[name for name in metrics if name in plots and name not in table]])


def _trees(fitted: FittedModel) -> pd.DataFrame | None:
    trees, measures = fitted.model.trees, fitted.presentation.measures
    if trees is None:
        return None
    return trees[["plot_id", "species"]].assign(
        dbh=trees["dbh_cm"] * measures["dbh"].factor,
        stems=trees["trees_per_ha"] * measures["stems"].factor,
    )


def _design_check(totals: pd.DataFrame) -> pd.DataFrame | None:
    if "assisted_mean" not in totals:
        return None
    return totals[["attribute", *ASSISTED]].rename(columns=ASSISTED).dropna(subset="mean")
