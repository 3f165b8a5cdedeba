"""Where each predictor and label that a project names comes from, and whether it can serve."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from standwise.errors import InputError
from standwise.io.sheets.names import did_you_mean, find_name
from standwise.lidar.metrics import is_metric, metric_names
from standwise.models.comparison.panel import stratum_column
from standwise.notes import Findings, counted, listing
from standwise.project import Project
from standwise.sources.columns import host_stands
from standwise.sources.names import as_predictor, same_metric
from standwise.sources.rasters import Rasters
from standwise.sources.source import Lidar
from standwise.workflow.inputs.names import NamedColumns, stand_header, stand_numbers, stand_texts


def rasters_with_plots(
    rasters: Rasters,
    named: Iterable[str],
    attributes: list[str],
    columns: NamedColumns,
    findings: Findings,
) -> Rasters:
    """Plots bring their own values of the bands. Without any, they take them from the rasters."""
    sheet, plots = columns.plots.sheet, columns.plots.plots
    answers = columns.headers_of(attributes)
    bands = [name for name in rasters.names if not find_name(name, [*attributes, *answers])]
    own = [header for header in sheet.cells.columns if header not in answers]
    headers = {band: header for band in bands if (header := same_metric(band, own))}
    values = {band: columns.numbers(header) for band, header in headers.items()}
    given, named = pd.DataFrame(values, plots.index), set(map(as_predictor, named))
    sampled = [band for band in bands if band not in headers and (band in named or not headers)]
    if sampled and rasters.under(plots, sampled).isna().all(axis=None):
        raise InputError(
            f"{sheet.name} has no column for {listing(sampled)}, and no plot lies on the rasters. "
            "Give the plots those metrics under the bands' names, or their coordinates."
        )
    findings.errors += rasters.scale_errors(given, plots)
    return replace(rasters, of_plots=given, sampled=tuple(sampled))


def named_predictors(
    names: Iterable[str],
    project: Project,
    lidar: Lidar | None,
    attributes: list[str],
    columns: NamedColumns,
    to_map: bool,
    findings: Findings,
) -> tuple[dict[str, pd.Series], dict[str, pd.Series]]:
    """Those that the lidar does not give: on the plots, and where they have them, in the stands."""
    of_plots, of_stands = {}, {}
    answers = columns.headers_of(attributes)
    options = project.lidar.options() if project.lidar and project.lidar.files else None
    metrics = metric_names("all", options) if options else lidar.names if lidar else ()
    for name in dict.fromkeys(names):
        with findings.attempt():
            if options and is_metric(name, options):
                if columns.of_plots(name):
                    findings.note(f"The predictor '{name}' is the metric, not the plot column.")
            elif find_name(name, {*attributes, *answers}):
                raise InputError(
                    f"'{name}' is both an attribute and a predictor, so it would predict itself. "
                    "Take it out of predictors in [model]."
                )
            elif as_predictor(name) not in metrics:
                of_plots[as_predictor(name)] = _on_plots(name, metrics, columns, findings)
                if to_map or stand_header(columns.stands, name):
                    of_stands[as_predictor(name)] = _in_stands(name, columns, to_map, findings)
    return of_plots, of_stands


def named_labels(
    project: Project, strata: Sequence[str], columns: NamedColumns, to_map: bool, findings: Findings
) -> tuple[dict[str, pd.Series], dict[str, pd.Series]]:
    """The reserved columns of labels and any further ``strata``, on plots and in stands."""
    of_plots, of_stands = {}, {}
    if columns.stands:
        ids = columns.stands.stands["stand_id"]
        of_stands["stand"] = ids.iloc[host_stands(columns.stands.stands)].set_axis(ids.index)
        of_plots["stand"] = columns.at_plots(of_stands["stand"])
    roles = {"group": project.plots.group, "stratum": project.model.strata}
    for role, name in (roles | {stratum_column(name): name for name in strata}).items():
        with findings.attempt():
            if name:
                of_plots[role], in_stands = _labels(name, role.split()[0], columns)
                if role == "stratum" and to_map:
                    stand_texts(columns.stands, name)
                if role == "stratum" and in_stands is not None:
                    of_stands[role] = in_stands
    return of_plots, of_stands


def _on_plots(
    name: str, metrics: Sequence[str], columns: NamedColumns, findings: Findings
) -> pd.Series:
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


def _in_stands(name: str, columns: NamedColumns, to_map: bool, findings: Findings) -> pd.Series:
    values = stand_numbers(columns.stands, name)
    if to_map and (absent := values.isna()).any():
        findings.note(
            f"The predictor '{name}' is missing in {counted(absent.sum(), 'stand')}, which "
            f"cannot be mapped: {listing(absent.index[absent])}."
        )
    return values


def _labels(name: str, role: str, columns: NamedColumns) -> tuple[pd.Series, pd.Series | None]:
    (labels, in_stands), sheet = columns.labels(name), columns.plots.sheet
    lacking = sheet.text("plot_id").isin(labels.index[labels.isna()])
    sheet.refuse(lacking, "plot_id", f"has no {name}. Give every plot a {role}.")
    if role == "group" and labels.nunique() < 2:
        raise InputError(
            f"All plots have the same {name}, so none would be left when that group is held out. "
            "Choose another group in [plots], or none."
        )
    return labels, in_stands
