"""Gathering what the report shows."""

import re

import geopandas as gpd
import pandas as pd

from standwise import __version__
from standwise.attributes import ATTRIBUTES, Attribute
from standwise.estimation.diagnostics import diagnose
from standwise.grid import Cells
from standwise.inventory.estimates import Estimates
from standwise.io.crs import describe_crs
from standwise.lidar.metrics import find_metric, metric_names
from standwise.notes import Note
from standwise.report.content import Content, Densities, Profile
from standwise.workflow.delivery.tables import Tables
from standwise.workflow.inputs.reading import Estate
from standwise.workflow.model import SavedModel

ASSISTED = {f"assisted_{name}": name for name in ("mean", "mean_se", "total", "total_se")}


def report_content(
    fitted: SavedModel,
    plots: pd.DataFrame,
    maps: tuple[Cells, pd.DataFrame],
    estimates: Estimates,
    stands: gpd.GeoDataFrame | None,
    estate: Estate,
    tables: Tables,
    notes: list[Note],
    profiles: list[Profile],
) -> Content:
    """``plots`` are the model's, in the CRS of the maps. ``profiles`` are in metres."""
    shown, totals, (cells, bands) = fitted.presentation, tables["totals"], maps
    area, dbh, height = (shown.measures[name].factor for name in ("area", "dbh", "height"))
    grid, (plain, technical) = cells.grid, fitted.inventory.describe()
    attributes = {name: shown.measure(name) for name in fitted.attributes}
    stands = None if stands is None else _stands(stands, estate, area)
    extrapolated_pct = float(estimates.areas["extrapolated_pct"].iloc[-1])
    design_check = _design_check(totals)
    return Content(
        title=shown.title,
        version=__version__,
        attributes=attributes,
        measures=shown.measures,
        totals=totals.assign(mapped_area=totals["area_ha"] * area),
        stands=stands,
        stand_tables=tables.get("stand_tables"),
        class_width=shown.class_width,
        cells=cells,
        counted=bands["counted"].to_numpy() > 0,
        maps=bands,
        plots=_plots(fitted, plots),
        trees=_trees(fitted),
        plot_predictions=tables["plot_predictions"],
        validation=tables["validation"],
        validation_diameters=tables.get("validation_diameters"),
        validation_stock=tables.get("validation_stock"),
        stock=tables.get("stock"),
        products=[one.name for one in shown.attributes.values() if _is_product(one)],
        plot_columns=[
            one.name
            for one in shown.attributes.values()
            if one.per_tree is None or fitted.inventory.trees is None
        ],
        densities={
            name: Densities(centres * dbh, observed, predicted)
            for name, (centres, observed, predicted) in fitted.validation.densities.items()
        },
        held_out=fitted.validation.scheme,
        method=[*fitted.words, *plain],
        equations=list(shown.equations),
        species_labels=shown.species_labels,
        technical=technical,
        glossary=_glossary(technical, fitted),
        notes=list(dict.fromkeys(it.fact for it in notes if it.fact and not it.is_caution)),
        cautions=[note.fact for note in notes if note.is_caution],
        profiles=[_in_units(profile, height) for profile in profiles],
        extrapolated_pct=extrapolated_pct,
        design_check=design_check,
        diagnostics=diagnose(
            attributes,
            validation=tables["validation"],
            plot_predictions=tables["plot_predictions"],
            plot_count=int((plots["status"] == "ok").sum()),
            totals=totals,
            stands=stands,
            design_check=design_check,
            extrapolated_pct=extrapolated_pct,
        ),
        facts={"Coordinate system": describe_crs(grid.crs), "Cell size": f"{grid.cell_m:g} m"},
    )


def _stands(stands: gpd.GeoDataFrame, estate: Estate, area_factor: float) -> gpd.GeoDataFrame:
    """The client's columns come last, and may have any name that ours do not."""
    assert estate.stands is not None
    columns = stands.columns.drop(stands.geometry.name)
    theirs = 0 if estate.client_columns is None else estate.client_columns.shape[1]
    ours = stands.drop(columns=columns[len(columns) - theirs :])
    if "group" in estate.stands:
        ours["group"] = estate.stands["group"].to_numpy()
    return ours.assign(area=ours["area_ha"] * area_factor)


def _is_product(attribute: Attribute) -> bool:
    is_board_feet = attribute.name in ATTRIBUTES and attribute.name.startswith("board_feet")
    return attribute.split == "products" or is_board_feet


def _in_units(profile: Profile, factor: float) -> Profile:
    layers = {layer: density / factor for layer, density in profile.layers.items()}
    return Profile(profile.plot_id, profile.heights * factor, profile.density / factor, layers)


def _glossary(sentences: list[str], fitted: SavedModel) -> dict[str, str]:
    if fitted.options is None:
        return {}
    words = set(re.findall(r"\w+(?:\.\w+)*", " ".join(sentences)))
    named = sorted(words.intersection(fitted.metrics))
    return {name: find_metric(name, fitted.options).formula for name in named}


def _plots(fitted: SavedModel, plots: pd.DataFrame) -> pd.DataFrame:
    metrics = list(metric_names("core")) if fitted.options else fitted.metrics
    observed = fitted.presentation.convert(fitted.validation.observed)
    table = plots[["status", "x", "y"]].join(observed)
    return table.join(plots[[name for name in metrics if name in plots and name not in table]])


def _trees(fitted: SavedModel) -> pd.DataFrame | None:
    trees, measures = fitted.inventory.trees, fitted.presentation.measures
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
