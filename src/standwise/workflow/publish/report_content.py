"""Gather what the report shows, in the units of the deliverables."""

import re
from collections.abc import Mapping
from pathlib import Path

import geopandas as gpd
import pandas as pd

from standwise import __version__
from standwise.attributes import ATTRIBUTES, Attribute
from standwise.estimation.diagnostics import diagnose
from standwise.estimation.estimates import Estimates
from standwise.field.height_summary import height_summary
from standwise.inventory.maps import INVENTORIED, CellMaps
from standwise.io.crs import describe_crs
from standwise.lidar.metrics import find_metric, metric_names
from standwise.notes import Note
from standwise.report.content import Content, Densities
from standwise.sources.columns import plots_in
from standwise.workflow.inputs.column_meanings import main_volume_column
from standwise.workflow.inputs.reading import Boundaries
from standwise.workflow.model import SavedModel
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.maps import overview
from standwise.workflow.publish.tables import Tables

ASSISTED_COLUMNS = {f"assisted_{name}": name for name in ("mean", "mean_se", "total", "total_se")}
"""The columns of the totals that hold the design-based check, and their names in the report."""


def report_content(
    model: SavedModel,
    lidar_credit: str,
    boundaries: Boundaries,
    maps: CellMaps,
    estimates: Estimates,
    stands: gpd.GeoDataFrame | None,
    tables: Tables,
    notes: list[Note],
) -> Content:
    """Return the report's content. ``stands`` is the table of that name, with the outlines."""
    presentation, totals, grid = model.presentation, tables["totals"], maps.grid
    area_factor, dbh_factor = (presentation.measures[name].factor for name in ("area", "dbh"))
    cells, drawn_maps = overview(maps, presentation)
    plots = plots_in(grid.crs, model.validation.plots, model.crs)
    plain, technical = model.inventory.describe()
    attributes = {name: presentation.measure(name) for name in model.attributes}
    stands = None if stands is None else _stands(stands, boundaries, area_factor)
    whole_forest = estimates.areas.iloc[-1]  # It follows the stands and the groups.
    extrapolated_pct = float(whole_forest["extrapolated_pct"])
    design_check = _design_check(totals)
    delivered, trees = presentation.attributes.values(), model.inventory.trees
    facts = {"Coordinate system": describe_crs(grid.crs), "Cell size": f"{grid.cell_m:g} m"}
    return Content(
        title=presentation.title,
        version=__version__,
        attributes=attributes,
        measures=presentation.measures,
        totals=totals.assign(mapped_area=totals["area_ha"] * area_factor),
        stands=stands,
        stand_tables=tables.get("stand_tables"),
        class_width=presentation.class_width,
        cells=cells,
        counted=drawn_maps[INVENTORIED].to_numpy() > 0,
        maps=drawn_maps,
        plots=_plots(model, plots),
        trees=_trees(model),
        plot_predictions=tables["plot_predictions"],
        validation=tables["validation"],
        validation_diameters=tables.get("validation_diameters"),
        validation_stock=tables.get("validation_stock"),
        stock=tables.get("stock"),
        error_sources=tables.get("error_sources"),
        products=[attribute.name for attribute in delivered if _is_product(attribute)],
        plot_columns=[
            attribute.name
            for attribute in delivered
            if attribute.per_tree is None or model.inventory.trees is None
        ],
        volume_column=main_volume_column(delivered),
        densities={
            name: Densities(centres * dbh_factor, observed, predicted)
            for name, (centres, observed, predicted) in model.validation.densities.items()
        },
        held_out=model.validation.scheme,
        method=[*model.method_sentences, *plain],
        equations=list(presentation.equations),
        equation_particulars=presentation.equation_particulars,
        equation_error_pcts=_equation_error_pcts(model),
        product_limits=_product_limits(presentation),
        height_curves=None if trees is None else height_summary(trees),
        species_labels=presentation.species_labels,
        technical=technical,
        glossary=_glossary(technical, model),
        notes=_ordinary_notes(notes),
        cautions=[note for note in notes if note.is_caution],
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
        facts=facts | {"Lidar": lidar_credit} | presentation.dates.labels,
        dates=presentation.dates,
    )


def input_files(fingerprints: Mapping[Path, str]) -> list[tuple[str, str]]:
    """Return each file's name and fingerprint. The report is passed on, so it names no folder."""
    return [(path.name, fingerprint) for path, fingerprint in fingerprints.items()]


def _product_limits(presentation: Presentation) -> list[str]:
    """Return the sentences that describe the products."""
    products = filter(_is_product, presentation.attributes.values())
    columns = {product.per_tree for product in products}
    equations = presentation.equation_particulars
    sentences = (entry["source"] for entry in equations if columns.intersection(entry["gives"]))
    return list(dict.fromkeys(sentences))


def _equation_error_pcts(model: SavedModel) -> dict[str, float]:
    """Return by label how far the stated errors of equations move each attribute, in percent."""
    loadings = model.inventory.shared_errors_.equations
    error_pcts = 100 * (loadings**2).sum() ** 0.5
    return {
        model.presentation.measure(name).label: float(error_pcts[name])
        for name in model.attributes
        if error_pcts.get(name, 0) > 0
    }


def _stands(
    stands: gpd.GeoDataFrame, boundaries: Boundaries, area_factor: float
) -> gpd.GeoDataFrame:
    """Return the stands without the client's columns, which come last, and with their groups."""
    assert boundaries.stands is not None
    columns = stands.columns.drop(stands.geometry.name)
    client_count = 0 if boundaries.client_columns is None else boundaries.client_columns.shape[1]
    table = stands.drop(columns=columns[len(columns) - client_count :])
    if "group" in boundaries.stands:
        table["group"] = boundaries.stands["group"].to_numpy()
    return table.assign(area=table["area_ha"] * area_factor)


def _is_product(attribute: Attribute) -> bool:
    """Return whether an attribute is the volume of a product, or board feet."""
    is_board_feet = attribute.name in ATTRIBUTES and attribute.name.startswith("board_feet")
    return attribute.split == "products" or is_board_feet


def _glossary(sentences: list[str], model: SavedModel) -> dict[str, str]:
    """Return the definition of each of our own metrics that the sentences name."""
    if model.options is None:
        return {}
    # A metric's name may have a decimal point inside it.
    words = set(re.findall(r"\w+(?:\.\w+)*", " ".join(sentences)))
    named = sorted(words.intersection(model.metrics))
    return {name: find_metric(name, model.options).formula for name in named}


def _plots(model: SavedModel, plots: pd.DataFrame) -> pd.DataFrame:
    """Return each plot's status, position, observed attributes and main metrics."""
    metrics = list(metric_names("core")) if model.options else model.metrics
    table = plots[["status", "x", "y"]].join(model.presentation.convert(model.validation.observed))
    return table.join(plots[[name for name in metrics if name in plots and name not in table]])


def _trees(model: SavedModel) -> pd.DataFrame | None:
    """Return the plots' live trees with their diameters and stems, or None without any."""
    trees, measures = model.inventory.trees, model.presentation.measures
    if trees is None:
        return None
    return trees[["plot_id", "species"]].assign(
        dbh=trees["dbh_cm"] * measures["dbh"].factor,
        stems=trees["trees_per_ha"] * measures["stems"].factor,
    )


def _design_check(totals: pd.DataFrame) -> pd.DataFrame | None:
    """Return the design-based estimates among the totals, if the plots are a random sample."""
    if "assisted_mean" not in totals:
        return None
    table = totals.loc[totals["area"] == "all", ["attribute", *ASSISTED_COLUMNS]]
    table = table.rename(columns=ASSISTED_COLUMNS)
    return table.dropna(subset="mean")


def _ordinary_notes(notes: list[Note]) -> list[Note]:
    """Return one note for each distinct fact that is not a caution."""
    by_fact = {note.fact: note for note in notes if note.fact and not note.is_caution}
    return list(by_fact.values())
