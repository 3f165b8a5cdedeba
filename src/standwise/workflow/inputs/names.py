"""What the names in a project stand for: attributes, predictors, groups and strata.

Each function raises an ``InputError`` for a name that cannot serve. Columns are found whatever
their case and punctuation.
"""

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from standwise.errors import InputError
from standwise.field.responses import is_tree_response
from standwise.field.tally import LAYER_ATTRIBUTES
from standwise.io.sheets.columns import Column, find_name, nearest
from standwise.io.sheets.sheet import Sheet, one_spelling
from standwise.lidar.metrics import is_metric, metric_names
from standwise.notes import Findings, listing
from standwise.units import STANDARD_ATTRIBUTES, standard_of

if TYPE_CHECKING:
    from standwise.workflow.inputs.reading import Inputs

AttributeKind = Literal["trees", "layer", "response", "plot"]
PredictorKind = Literal["metric", "raster", "stand", "plot"]

_NEEDS = {
    "lorey_height": "tree heights: give the tree sheet a column height_m",
    "volume": "tree volumes: give the tree sheet a column volume_m3, or equations in "
    "[trees.volume_m3]",
}


def attribute_names(inputs: "Inputs") -> list[str]:
    """The attributes that the project names, or else all the standard ones that can be had."""
    if inputs.project.model.attributes:
        return list(dict.fromkeys(inputs.project.model.attributes))
    if inputs.tally:
        return list(inputs.tally.standard)
    sheet = inputs.plot_sheet.sheet
    names = [name for name in STANDARD_ATTRIBUTES if sheet.filled(name).any()]
    if not names:
        raise InputError(
            f"There is nothing to predict. Add a [trees] sheet, or name columns of {sheet.name} "
            f'in [model], as in attributes = ["..."]. It has {listing(sheet.cells.columns, 40)}.'
        )
    return names


def attribute_kind(inputs: "Inputs", name: str) -> AttributeKind:
    """Where an attribute or response comes from. The trees come before a plot column."""
    has_trees = inputs.survey.trees is not None
    from_trees = list(inputs.tally.standard) if inputs.tally else []
    standard = standard_of(name)
    if name in from_trees:
        return "trees"
    if name in LAYER_ATTRIBUTES and standard in from_trees:
        return "layer"
    if _plot_column(inputs, name):
        return "plot"
    if has_trees and ":" in name and is_tree_response(name):
        return "response"
    if standard and (not has_trees or standard not in from_trees):
        need = _NEEDS[standard] if has_trees else "a [trees] sheet, or a plot column of that name"
        raise InputError(f"The attribute '{name}' needs {need}.")
    columns = inputs.plot_sheet.sheet.cells.columns
    raise InputError(
        f"The attribute '{name}' is not known.{nearest(name, [*from_trees, *columns])} Name one of "
        f"{listing([*STANDARD_ATTRIBUTES, *LAYER_ATTRIBUTES])}, a part such as "
        f"basal_area:softwood:26-36, or a plot column: {listing(columns, 40)}."
    )


def observed_attribute(inputs: "Inputs", name: str) -> pd.Series:
    """An attribute or response on every plot, in SI units. Those of layers need the lidar first."""
    if attribute_kind(inputs, name) == "plot":
        return plot_numbers(inputs, name)
    assert inputs.tally is not None
    return inputs.tally.attribute(name)


def predictor_kind(inputs: "Inputs", name: str) -> PredictorKind:
    """Where cells get a predictor from; ``plot`` if only plots have it, so it cannot be mapped.

    On plots a metric is measured, and every other kind comes from ``plot_numbers``.
    """
    lidar = inputs.project.lidar
    if lidar and lidar.files and is_metric(name, lidar.options()):
        return "metric"
    if inputs.rasters is not None and name in inputs.rasters.names:
        return "raster"
    if _stand_header(inputs, name):
        return "stand"
    if _plot_column(inputs, name):
        return "plot"
    known = _column_names(inputs)
    kinds = "a column of the plots or stands"
    if lidar and lidar.files:
        known, kinds = [*known, *metric_names("all", lidar.options())], f"a metric or {kinds}"
    elif inputs.rasters is not None:
        known, kinds = [*known, *inputs.rasters.names], f"a band of the rasters or {kinds}"
    raise InputError(
        f"The predictor '{name}' is not {kinds}.{nearest(name, known)} There are "
        f"{listing(dict.fromkeys(known), 40)}."
    )


def plot_numbers(inputs: "Inputs", name: str) -> pd.Series:
    """A plot column as numbers, or else that of the stand in which each plot lies.

    Empty cells are missing, and anything else that is not a number is an error that names its rows.
    A standard attribute that the sheet spells with a unit comes in SI units.
    """
    values = pd.Series(np.nan, index=inputs.survey.plots.index)
    if column := _plot_column(inputs, name):
        sheet = inputs.plot_sheet.sheet
        values = inputs.plot_sheet.by_plot(_numbers(sheet, column.header)) * (column.factor or 1.0)
    if _stand_header(inputs, name) and values.isna().any():
        values = values.fillna(at_plots(inputs, stand_numbers(inputs, name)))
    return _require_some(inputs, name, values)


def plot_labels(inputs: "Inputs", name: str) -> pd.Series:
    """The same as text, for groups and strata, so that 1.10 is not 1.1; missing where empty."""
    labels = pd.Series(None, index=inputs.survey.plots.index, dtype=str)
    if column := _plot_column(inputs, name):
        labels = inputs.plot_sheet.by_plot(
            _labels(inputs, name, inputs.plot_sheet.sheet, column.header)
        )
    if _stand_header(inputs, name) and labels.isna().any():
        labels = labels.fillna(at_plots(inputs, stand_labels(inputs, name)))
    return _require_some(inputs, name, labels)


def stand_numbers(inputs: "Inputs", name: str) -> pd.Series:
    """A stand column as numbers, by ``stand_id`` and in the order of the stands."""
    header = _require_stand_header(inputs, name)
    assert inputs.stand_sheet is not None
    return inputs.stand_sheet.by_stand(_numbers(inputs.stand_sheet.sheet, header)).rename(name)


def stand_labels(inputs: "Inputs", name: str) -> pd.Series:
    """The same as text, spelled as ``plot_labels`` spells it."""
    header = _require_stand_header(inputs, name)
    assert inputs.stand_sheet is not None
    labels = _labels(inputs, name, inputs.stand_sheet.sheet, header)
    return inputs.stand_sheet.by_stand(labels).rename(name)


def plot_stands(inputs: "Inputs") -> pd.Series:
    return stands_at(inputs.stands, inputs.survey.plots)


def stands_at(stands: GeoDataFrame | None, plots: pd.DataFrame) -> pd.Series:
    """The position of the first stand that holds each plot's centre, or -1."""
    positions = pd.Series(-1, index=plots.index)
    if stands is not None:
        located = plots[["x", "y"]].dropna()
        tree = shapely.STRtree(stands.geometry.to_numpy())
        plot, stand = tree.query(shapely.points(located.to_numpy()), predicate="intersects")
        positions.update(pd.Series(stand).groupby(located.index[plot]).min())
    return positions


def _plot_column(inputs: "Inputs", name: str) -> Column | None:
    sheet = inputs.plot_sheet.sheet
    if name in sheet.columns:
        return sheet.columns[name]
    header = find_name(name, sheet.cells.columns)
    return Column(header) if header else None


def _stand_header(inputs: "Inputs", name: str) -> str | None:
    stands = inputs.stand_sheet
    if stands is None:
        return None
    return stands.ids.name if name == "stand_id" else find_name(name, stands.sheet.cells.columns)


def _require_stand_header(inputs: "Inputs", name: str) -> str:
    if header := _stand_header(inputs, name):
        return header
    raise InputError(
        f"Cells take '{name}' from their stands, and there is no stand column of that name. Add "
        "it to the file in [stands], or do without it."
    )


def _column_names(inputs: "Inputs") -> list[str]:
    files = inputs.plot_sheet, inputs.stand_sheet
    return [name for file in files if file for name in file.sheet.cells.columns]


def _numbers(sheet: Sheet, header: str) -> pd.Series:
    findings = Findings()
    values = sheet.own_numbers(header, findings)
    if findings.errors:
        raise InputError(" ".join(findings.errors))
    return values


def _labels(inputs: "Inputs", name: str, sheet: Sheet, header: str) -> pd.Series:
    """One file's labels, in the spelling that is commonest among plots and stands together."""
    columns = [sheet.cells[header]]
    plot_column, stand_header = _plot_column(inputs, name), _stand_header(inputs, name)
    if plot_column and stand_header and inputs.stand_sheet:
        both = (
            (inputs.plot_sheet.sheet, plot_column.header),
            (inputs.stand_sheet.sheet, stand_header),
        )
        columns += [other.cells[own] for other, own in both if other is not sheet]
    labels = one_spelling(pd.concat(columns)).iloc[: len(sheet.cells)]
    return labels.mask(labels == "").rename(header)


def at_plots(inputs: "Inputs", by_stand: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Values in the order of the stands, as those of the stand in which each plot lies."""
    positions = plot_stands(inputs)
    return by_stand.reset_index(drop=True).reindex(positions).set_axis(positions.index)


def _require_some(inputs: "Inputs", name: str, values: pd.Series) -> pd.Series:
    if values.notna().any():
        return values.rename(name)
    sheet = inputs.plot_sheet.sheet.name
    if _plot_column(inputs, name):
        raise InputError(f"{sheet}: the column '{name}' is empty. Fill it in, or do without it.")
    if _stand_header(inputs, name):
        raise InputError(
            f"No plot lies in a stand that has a value of '{name}'. Add that column to {sheet}."
        )
    known = _column_names(inputs)
    raise InputError(
        f"{sheet} has no column '{name}', which the project file needs.{nearest(name, known)} "
        f"There are {listing(known, 40)}."
    )
