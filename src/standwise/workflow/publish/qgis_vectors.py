"""The stands and the plots as styled layers for QGIS."""

from dataclasses import replace
from pathlib import Path

import geopandas as gpd

from standwise.io.outputs import write_layer, write_stands
from standwise.io.qgis.layers import (
    SymbolRule,
    VectorLayer,
    column_in_class,
    column_is,
    column_is_missing,
    fill,
    marker,
)
from standwise.io.qgis.styles import write_style
from standwise.report.content import Content
from standwise.report.numbers import attributes_of
from standwise.report.style import BLUE, FAINT, GREY, INK, MUTED, ORANGE
from standwise.workflow.presentation import Presentation
from standwise.workflow.publish.qgis_legends import classes_of_values, column_headings, heading

STANDS_FILE = "stands.gpkg"
PLOTS_FILE = "plot_locations.gpkg"
_SPECIES_COLOURS = (
    *("#4e9a6f", "#e8a862", "#6fa3cc", "#e6d37a", "#b08cc0", "#9fd6c8"),
    *("#cf7a70", "#9c8468", "#b5cf6b", "#f2b6c6", "#5c6bb0", "#2f6b6b"),
)
_NO_ESTIMATE = fill(FAINT, outline=MUTED)
_FLAGGED = SymbolRule(
    "Flagged: see the column Flag",
    fill(ORANGE, outline=ORANGE, width_mm=0.3, pattern="b_diagonal"),
    filter=f"NOT ({column_is('flag', '')})",
)


def stand_outlines(content: Content) -> VectorLayer:
    """Return the layer of the stands' outlines and ids, in which flagged stands are hatched."""
    assert content.stands is not None
    outline = SymbolRule("Boundary", fill(INK, outline=INK, width_mm=0.25, pattern="no"))
    return VectorLayer(
        "Stands",
        STANDS_FILE,
        table="stands",
        rules=[_FLAGGED, outline] if (content.stands["flag"] != "").any() else [outline],
        id_column="stand_id",
        is_labelled=True,
        # The report's table lacks the client's own columns, which keep their names.
        aliases=column_headings(content.stands.columns, content.attributes),
    )


def stand_maps(content: Content) -> list[VectorLayer]:
    """Return a layer of stands coloured by each attribute, and one by their leading species."""
    assert content.stands is not None
    plain = replace(stand_outlines(content), is_labelled=False)
    layers = [
        replace(plain, name=heading(attribute.measure), rules=_mean_rules(content, attribute.name))
        for attribute in attributes_of(content)
    ]
    if "leading_species" in content.stands:
        layers.append(replace(plain, name="Leading species", rules=_species_rules(content)))
    return layers


def stands_alone(content: Content) -> VectorLayer:
    """Return the style that ``stands.gpkg`` carries: the first attribute, with outlines and ids."""
    outlines, first = stand_outlines(content), attributes_of(content)[0]
    # The layer is then named after its file, so the legend must say what the colours show.
    rules = [
        replace(rule, label=f"{first.label}: {rule.label}")
        for rule in _mean_rules(content, first.name)
    ]
    return replace(outlines, rules=[*rules, *outlines.rules])


def write_styled_stands(
    folder: Path, stands: gpd.GeoDataFrame, presentation: Presentation, layer: VectorLayer
) -> None:
    """Write ``stands.gpkg`` with its units, dates and style."""
    write_stands(folder / layer.file, stands, presentation.column_units, presentation.dates.tags)
    write_style(folder, layer)


def plot_points(content: Content) -> gpd.GeoDataFrame:
    """Return the plots that have a position, with their observed and held-out values."""
    plots = content.plots.dropna(subset=["x", "y"])
    values = content.plot_predictions.set_index(["plot_id", "attribute"])
    by_kind = {kind: values[kind].unstack() for kind in ("observed", "predicted")}
    columns = {
        f"{name}_{kind}": table[name].reindex(plots.index)
        for name in content.attributes
        for kind, table in by_kind.items()
        if name in table
    }
    table = plots[["status"]].assign(**columns).rename_axis("plot_id").reset_index()
    points = gpd.points_from_xy(plots["x"], plots["y"])
    return gpd.GeoDataFrame(table, geometry=points, crs=content.cells.grid.crs)


def plot_layer(content: Content, points: gpd.GeoDataFrame) -> VectorLayer:
    """Return the layer of the plots, in which those left out of the model stand out."""
    is_used = column_is("status", "ok")
    rules = [SymbolRule("In the model", marker(BLUE, "#ffffff", size_mm=2), is_used)]
    if (points["status"] != "ok").any():
        symbol = marker(ORANGE, "#ffffff", size_mm=3, shape="triangle")
        rules.append(SymbolRule("Left out: see the column Status", symbol, f"NOT ({is_used})"))
    aliases = column_headings(points.columns, content.attributes)
    return VectorLayer("Field plots", PLOTS_FILE, "plots", rules, "plot_id", aliases=aliases)


def write_styled_plots(folder: Path, points: gpd.GeoDataFrame, layer: VectorLayer) -> None:
    """Write ``plot_locations.gpkg`` with its style."""
    write_layer(folder / layer.file, points, layer.table)
    write_style(folder, layer)


def _mean_rules(content: Content, name: str) -> list[SymbolRule]:
    """Return a rule for each class of an attribute, and one for any stands that lack it."""
    assert content.stands is not None
    values = content.stands[name]
    rules = [
        SymbolRule(entry.label, fill(entry.colour, outline=MUTED), column_in_class(name, entry))
        for entry in classes_of_values(values, content.attributes[name].unit)
    ]
    if values.isna().any():
        rules.append(SymbolRule("No estimate", _NO_ESTIMATE, column_is_missing(name)))
    return rules


def _species_rules(content: Content) -> list[SymbolRule]:
    """Return a rule for each leading species, starting with the one that leads most stands.

    If there are more species than colours, the rarest share one rule.
    """
    assert content.stands is not None
    counts = content.stands["leading_species"].value_counts().sort_index()
    codes = [code for code in counts.sort_values(ascending=False, kind="stable").index if code]
    filters = [column_is("leading_species", code) for code in codes]
    rules = [
        SymbolRule(content.species_labels.get(code, code), fill(colour, outline=MUTED), is_species)
        for code, is_species, colour in zip(codes, filters, _SPECIES_COLOURS, strict=False)
    ]
    if rarest := filters[len(rules) :]:
        rules.append(SymbolRule("Rarer species", fill(GREY, outline=MUTED), " OR ".join(rarest)))
    if "" in counts:
        rules.append(SymbolRule("None", _NO_ESTIMATE, column_is("leading_species", "")))
    return rules
