"""That everything the model is told to use exists, and can be used in that way."""

from typing import TYPE_CHECKING

from standwise.errors import InputError
from standwise.io.sheets.columns import find_name
from standwise.notes import Findings, counted, listing
from standwise.units import STANDARD_ATTRIBUTES, UNIT_SYSTEMS
from standwise.workflow.inputs.names import (
    attribute_kind,
    attribute_names,
    observed_attribute,
    plot_labels,
    plot_numbers,
    predictor_kind,
    stand_labels,
    stand_numbers,
)

if TYPE_CHECKING:
    from standwise.workflow.inputs.reading import Inputs

MAX_BASAL_AREA_M2_HA = 90.0
"""A median above this, in a column with no unit, is probably in square feet per acre."""


def check_names(inputs: "Inputs", to_run: bool, findings: Findings) -> None:
    """``to_run`` adds what only a whole run needs, such as predictors that cells have too."""
    project, model = inputs.project, inputs.project.model
    attributes: list[str] = []
    # Names that a broken file might have explained are not judged.
    if inputs.survey.trees is not None or not project.trees:
        with findings.attempt():
            attributes = attribute_names(inputs)
        for name in dict.fromkeys([*attributes, *(model.responses or []), *model.per_hectare]):
            with findings.attempt():
                _check_attribute(inputs, name, findings)
    lacks_stands = project.stands and project.stands.file and inputs.stand_sheet is None
    lacks_rasters = project.lidar and project.lidar.rasters and inputs.rasters is None
    if not (lacks_stands or lacks_rasters):
        _check_model_columns(inputs, attributes, to_run, findings)
    with findings.attempt():
        _check_coordinates(inputs)
    _note_absent_species(inputs, findings)
    ids = inputs.survey.plots.index
    if unknown := [plot for plot in model.exclude_plots if plot not in ids]:
        findings.errors.append(
            f"exclude_plots in [model] lists {listing(unknown)}, which the plot sheet does not "
            f"have. Its plots are {listing(ids)}."
        )


def _check_model_columns(
    inputs: "Inputs", attributes: list[str], to_run: bool, findings: Findings
) -> None:
    project, model = inputs.project, inputs.project.model
    to_map = to_run and project.lidar is not None
    for name in model.predictors or []:
        with findings.attempt():
            _check_predictor(inputs, name, attributes, to_map, findings)
    with findings.attempt():
        if to_run and not model.predictors:
            _check_default_predictors(inputs)
    with findings.attempt():
        if project.plots.group:
            _check_labels(inputs, project.plots.group, "group")
    with findings.attempt():
        if model.strata:
            _check_labels(inputs, model.strata, "stratum")
        if model.strata and to_map:
            stand_labels(inputs, model.strata)


def _check_attribute(inputs: "Inputs", name: str, findings: Findings) -> None:
    kind, trees = attribute_kind(inputs, name), inputs.survey.trees
    if kind == "layer":
        assert trees is not None
        if inputs.catalog is None and (trees["live"] & (trees["layer"] == "")).any():
            raise InputError(
                f"The attribute '{name}' needs the layer of every live tree. Give the tree sheet "
                "a column layer, or give [lidar] files from which to find the dividing height."
            )
        return
    values = observed_attribute(inputs, name)
    if kind != "plot":
        return
    if values.isna().any():
        findings.note(f"'{name}' is missing on {listing(values.index[values.isna()])}.")
    if name in STANDARD_ATTRIBUTES:
        _check_standard_column(inputs, name, values.median(), findings)


def _check_standard_column(inputs: "Inputs", name: str, median: float, findings: Findings) -> None:
    sheet = inputs.plot_sheet.sheet
    findings.errors += sheet.about(
        sheet.own_numbers(sheet.columns[name].header, findings) < 0,
        name,
        "cannot be negative. Correct it, or empty the cell if it was not measured.",
    )
    if sheet.columns[name].factor is not None:
        return
    units = {header.lower().rpartition("_")[2] for header in sheet.cells.columns}
    has_us_units = bool(units & {"ft", "in", "ac", "acre", "acres"}) and "m" not in units
    if has_us_units or (name == "basal_area" and median > MAX_BASAL_AREA_M2_HA):
        raise InputError(sheet.unit_question(name))
    findings.note(
        f"{sheet.name}: '{sheet.columns[name].header}' states no unit, and is read as "
        f"{UNIT_SYSTEMS['metric'][name].unit}."
    )


def _check_predictor(
    inputs: "Inputs", name: str, attributes: list[str], to_map: bool, findings: Findings
) -> None:
    kind, sheet = predictor_kind(inputs, name), inputs.plot_sheet.sheet
    if kind == "metric":
        if find_name(name, sheet.cells.columns):
            findings.note(f"The predictor '{name}' is the metric, not the plot column.")
        return
    answers = attributes + [sheet.columns[own].header for own in attributes if own in sheet.columns]
    if find_name(name, set(answers)):
        raise InputError(
            f"'{name}' is both an attribute and a predictor, so it would predict itself. Take it "
            "out of predictors in [model]."
        )
    values = plot_numbers(inputs, name)
    if values.isna().any():
        findings.note(
            f"The predictor '{name}' is missing on {listing(values.index[values.isna()])}."
        )
    if to_map and kind != "raster":
        absent = stand_numbers(inputs, name).isna()
        if absent.any():
            findings.note(
                f"The predictor '{name}' is missing in {counted(absent.sum(), 'stand')}, which "
                f"cannot be mapped: {listing(absent.index[absent])}."
            )


def _check_default_predictors(inputs: "Inputs") -> None:
    sheet = inputs.plot_sheet.sheet
    if inputs.project.lidar is None:
        raise InputError(
            "There is nothing to predict from. Add [lidar], or name plot columns in [model], as "
            f'in predictors = ["..."]. {sheet.name} has {listing(sheet.cells.columns, 40)}.'
        )
    if inputs.rasters is not None:
        bands = [name for name in inputs.rasters.names if find_name(name, sheet.cells.columns)]
        if not bands:
            raise InputError(
                f"No band of the rasters ({listing(inputs.rasters.names)}) is a column of "
                f"{sheet.name}. Give the plots the same metrics under the same names."
            )


def _check_labels(inputs: "Inputs", name: str, role: str) -> None:
    labels = plot_labels(inputs, name)
    sheet = inputs.plot_sheet.sheet
    lacking = sheet.text("plot_id").isin(labels.index[labels.isna()])
    for sentence in sheet.about(lacking, "plot_id", f"has no {name}. Give every plot a {role}."):
        raise InputError(sentence)
    if role == "group" and labels.nunique() < 2:
        raise InputError(
            f"All plots have the same {name}, so none would be left when that group is held out. "
            "Choose another group in [plots], or none."
        )


def _check_coordinates(inputs: "Inputs") -> None:
    model, plots = inputs.project.model, inputs.survey.plots
    is_spatial = model.method == "spatial" and model.covariance != "none"
    unplaced = plots.index[plots["x"].isna()]
    if (is_spatial or model.radius) and len(unplaced) and inputs.catalog is None:
        user = "The spatial model" if is_spatial else "A search radius"
        raise InputError(
            f"{user} needs the plots' coordinates, and {inputs.plot_sheet.sheet.name} has none for "
            f"{listing(unplaced, 6)}. Give columns x and y, or name them in [plots] columns."
        )


def _note_absent_species(inputs: "Inputs", findings: Findings) -> None:
    if inputs.survey.trees is None or inputs.project.trees is None:
        return
    found = set(map(str.casefold, inputs.survey.trees["species"].unique()))
    for group, members in inputs.project.trees.groups.items():
        if absent := [name for name in members if name.casefold() not in found]:
            findings.note(f"No tree is {listing(absent)}, which the group {group} lists.")
