"""The predictors and labels that a project names, found in the lidar, the plots or the stands.

A label is a column of text that groups plots or cells, such as their stand or stratum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.names import did_you_mean, find_name
from standwise.models.frame import stratum_column
from standwise.notes import Findings, counted, listing
from standwise.project import Project
from standwise.sources.columns import host_stands
from standwise.sources.names import as_predictor, same_metric
from standwise.sources.source import PlotMetrics
from standwise.workflow.inputs.names import NamedColumns, stand_header, stand_numbers, stand_texts


@dataclass(frozen=True)
class ColumnValues:
    """Some columns by name: their values on the plots, and in the stands if those have them."""

    of_plots: dict[str, pd.Series] = field(default_factory=dict)
    of_stands: dict[str, pd.Series] = field(default_factory=dict)


def sheet_metrics(
    metrics: Sequence[str], named: Iterable[str], attributes: list[str], columns: NamedColumns
) -> PlotMetrics:
    """Find the columns of the plot sheet that hold metrics which were made elsewhere.

    If the sheet has none of the ``metrics``, the plots take them all from the lidar. Otherwise
    they take only those that the project has ``named``. The ``attributes`` are never metrics.

    For example, a raster has p90, cover and p50, and the sheet has p90. If the project names p90
    and cover, the plots take p90 from the sheet, and ``lacking`` lists cover, to be read from the
    raster.
    """
    sheet, plots = columns.plots.sheet, columns.plots.plots
    attribute_headers = columns.headers_of(attributes)
    metrics = [name for name in metrics if not find_name(name, [*attributes, *attribute_headers])]
    other_headers = [header for header in sheet.cells.columns if header not in attribute_headers]
    headers = {name: header for name in metrics if (header := same_metric(name, other_headers))}
    values = {name: columns.numbers(header) for name, header in headers.items()}
    sheet_has_metrics = bool(headers)
    wanted = set(map(as_predictor, named)) if sheet_has_metrics else set(metrics)
    lacking = tuple(name for name in metrics if name in wanted and name not in headers)
    return PlotMetrics(pd.DataFrame(values, plots.index), plots, lacking, sheet.name)


def named_predictors(
    names: Iterable[str],
    metrics: Sequence[str],
    are_computed: bool,
    attributes: list[str],
    columns: NamedColumns,
    to_map: bool,
    findings: Findings,
) -> ColumnValues:
    """Read those of the named predictors that the lidar does not give.

    ``metrics`` are what the lidar gives, and ``are_computed`` says whether Standwise makes them.
    With ``to_map``, the stands must have the others too, since cells take them from their stands.
    """
    values = ColumnValues()
    attribute_headers = columns.headers_of(attributes)
    for name in dict.fromkeys(names):
        with findings.attempt():
            predictor = as_predictor(name)
            if are_computed and name in metrics:
                if columns.of_plots(name):
                    findings.note(f"The predictor '{name}' is the metric, not the plot column.")
            elif find_name(name, {*attributes, *attribute_headers}):
                raise InputError(
                    f"'{name}' is both an attribute and a predictor, so it would predict itself. "
                    "Take it out of predictors in [model]."
                )
            elif predictor not in metrics:
                values.of_plots[predictor] = _plot_predictor(name, metrics, columns, findings)
                if to_map or stand_header(columns.stands, name):
                    values.of_stands[predictor] = _stand_predictor(name, columns, to_map, findings)
    return values


def named_labels(
    project: Project, strata: Sequence[str], columns: NamedColumns, to_map: bool, findings: Findings
) -> ColumnValues:
    """Read the labels ``stand``, ``group`` and ``stratum``, and any further ``strata``.

    ``group`` marks the plots that are held out together, and ``stratum`` those among which k-NN
    seeks donors. The further ``strata`` are columns that ``compare`` tries in that role.
    """
    values = ColumnValues()
    if columns.stands:
        ids = columns.stands.stands["stand_id"]
        # A stand's label is its own id, but a narrow strip takes that of its wider neighbour.
        hosts = host_stands(columns.stands.stands)
        values.of_stands["stand"] = ids.iloc[hosts].set_axis(ids.index)
        values.of_plots["stand"] = columns.at_plots(values.of_stands["stand"])
    names_by_label = {"group": project.plots.group, "stratum": project.model.strata}
    names_by_label |= {stratum_column(name): name for name in strata}
    for label, name in names_by_label.items():
        if not name:
            continue
        with findings.attempt():
            role = "group" if label == "group" else "stratum"
            values.of_plots[label], of_stands = _read_labels(name, role, columns)
            if label == "stratum" and to_map:
                stand_texts(columns.stands, name)  # This raises an error if the stands lack it.
            if label == "stratum" and of_stands is not None:
                values.of_stands[label] = of_stands
    return values


def sampling_strata(
    project: Project, columns: NamedColumns
) -> tuple[pd.Series, pd.Series | None] | None:
    """Return the sampling stratum of each plot, and of each stand if the stands have them."""
    if not (name := project.plots.strata):
        return None
    of_plots, of_stands = columns.labels(name)
    # If the stands give the strata, a plot outside them has none, and is no part of the sample.
    if of_stands is None:
        sheet = columns.plots.sheet
        is_lacking = sheet.text("plot_id").isin(of_plots.index[of_plots.isna()])
        sheet.refuse(is_lacking, "plot_id", f"has no {name}. Give every plot a stratum.")
    return of_plots, of_stands


def _plot_predictor(
    name: str, metrics: Sequence[str], columns: NamedColumns, findings: Findings
) -> pd.Series:
    """Read a predictor on the plots, and note the plots that lack it."""
    if not (columns.of_plots(name) or stand_header(columns.stands, name)):
        known = dict.fromkeys([*columns.headers, *metrics])
        raise InputError(
            f"The predictor '{name}' is not {'a metric or ' if metrics else ''}a column of the "
            f"plots or stands.{did_you_mean(name, known)} There are {listing(known, 40)}."
        )
    values = columns.numbers(name)
    if values.isna().any():
        findings.note(
            f"The predictor '{name}' is missing on {listing(values.index[values.isna()])}."
        )
    return values


def _stand_predictor(
    name: str, columns: NamedColumns, to_map: bool, findings: Findings
) -> pd.Series:
    """Read a predictor in the stands, and note the stands that cannot be mapped without it."""
    values = stand_numbers(columns.stands, name)
    is_missing = values.isna()
    if to_map and is_missing.any():
        findings.note(
            f"The predictor '{name}' is missing in {counted(is_missing.sum(), 'stand')}, which "
            f"cannot be mapped: {listing(values.index[is_missing])}."
        )
    return values


def _read_labels(name: str, role: str, columns: NamedColumns) -> tuple[pd.Series, pd.Series | None]:
    """Return a label of the plots, which all must have it, and of the stands if they have it."""
    of_plots, of_stands = columns.labels(name)
    sheet = columns.plots.sheet
    is_lacking = sheet.text("plot_id").isin(of_plots.index[of_plots.isna()])
    sheet.refuse(is_lacking, "plot_id", f"has no {name}. Give every plot a {role}.")
    if role == "group" and of_plots.nunique() < 2:
        raise InputError(
            f"All plots have the same {name}, so none would be left when that group is held out. "
            "Choose another group in [plots], or none."
        )
    return of_plots, of_stands
