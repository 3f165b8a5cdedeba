"""Working out a project's attributes from its settings and sheets.

An attribute is either computed from the trees or read from a column of the plot sheet. This module
decides which, and reads and checks the values of the columns.

The words *amount*, *tree mean*, *part* and *root* are defined in ``standwise/attributes.py``. A
column's ``factor`` converts it to metric units, and is None if its header states no unit.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute, part_named, root_of, timber
from standwise.errors import InputError
from standwise.field.attributes import available_attributes, qmd_cm
from standwise.field.timber.board_feet import LOG_RULES
from standwise.io.outputs import file_stem
from standwise.io.sheets.names import did_you_mean, find_name
from standwise.io.sheets.unvisited import ask_about_marked
from standwise.notes import Findings, listing
from standwise.project import Project
from standwise.project.attributes import AttributeSettings
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.inputs.column_meanings import plot_column
from standwise.workflow.inputs.names import NamedColumns
from standwise.workflow.inputs.timber.sets import products_of

MAX_BASAL_AREA_M2_HA = 90.0
"""A median above this, in a column with no unit, is probably in square feet per acre."""
MAX_QMD_RATIO = 1.25
"""A QMD that is off by this factor from that of its stems and basal area is in other units."""
RESULT_COLUMNS = (
    *("applicability", "counted", "stand_id", "area_ha", "area_acres", "mapped_pct"),
    *("extrapolated_pct", "flag", "leading_species", "composition", "status"),
    *("geometry", "geom"),
)
"""Names that the results use for other things, and that no attribute may therefore have."""
_MEASURED_COLUMNS = ("stem", "basal_area_m2", "dbh_cm", "height_m")
_OWN_UNIT_SUMS = ("co2e", "root_biomass", "snag_biomass")
"""Standard attributes that are in the user's own unit and column if a formula gives them."""
_US_UNIT_ENDINGS = {"ft", "in", "ac", "acre", "acres", "tpa"}
_NEEDED_FOR_TREE_COLUMN = {
    "height_m": "tree heights: give the tree sheet a column height_m",
    "volume_m3": "tree volumes: give the tree sheet a column volume_m3, or equations in [trees]",
    "merchantable_volume_m3": "[products]",
    "net_volume_m3": "[products], and a column cull_pct in the tree sheet",
    "biomass_t": "equations in [trees] that give it, or per_tree in [attributes.biomass]",
    "carbon_t": "equations in [trees] that give it, or per_tree in [attributes.biomass]",
    "co2e_t": "equations in [trees] that give carbon, or per_tree in [attributes.biomass]",
    "root_biomass_t": 'biomass, and either equations = "us" or a root_ratio in [trees]',
    "snag_biomass_t": "dead trees in the tree sheet, each with all that the equation for biomass "
    "needs: usually a height, and with the us equations a decay_class",
    "value": "a price in [products]",
    **{f"board_feet_{rule}": 'equations = "us" and a sawn product' for rule in LOG_RULES},
}
"""For each column of the trees, the words that end the error "The attribute ... needs"."""


def attribute_table(project: Project) -> dict[str, Attribute]:
    """Return the standard attributes, with the project's products and its own sums over trees."""
    table = {}
    for name, attribute in ATTRIBUTES.items():
        table[name] = attribute
        # The products come right after their whole, as the results follow the table's order.
        if name == "merchantable_volume":
            for product in products_of(project):
                label = f"{product.replace('_', ' ').capitalize()} volume"
                volume = timber(f"{product}_volume", label, whole=name, split="products")
                table[volume.name] = volume
    for name, settings in project.attributes.items():
        # Value is a standard attribute, but its unit, the currency, is the user's.
        if settings.per_tree and name in _OWN_UNIT_SUMS:
            table[name] = replace(table[name], per_tree=name)
        is_new_sum = settings.per_tree and (name not in table or name in _OWN_UNIT_SUMS)
        if name == "value" or is_new_sum:
            # Sums are per hectare, whatever area the unit may name: "kg per acre" becomes "kg/ha".
            numerator = re.split(r"/|\bper\b", settings.unit or "")[0].strip()
            unit = plot_column("", kind="amount", unit=numerator).unit
            attribute = table.get(name) or Attribute(name, name, "amount", per_tree=name)
            table[name] = replace(attribute, unit=unit)
    if project.currency:
        table["value"] = replace(table["value"], unit=f"{project.currency}/ha")
    return table


def read_attributes(
    project: Project,
    responses: list[str],
    columns: NamedColumns,
    trees: pd.DataFrame | None,
    findings: Findings,
) -> tuple[dict[str, Attribute], dict[str, pd.Series], list[str]]:
    """Read every attribute that the project names anywhere.

    The result has three parts: the attributes by name, the values on the plots of those that are
    plot columns, and the names of those to deliver. All are empty if the project's trees could not
    be read.
    """
    if project.trees and trees is None:
        return {}, {}, []
    known, values, names = {}, {}, []
    with findings.attempt():
        names = attribute_names(project, columns, trees)
    mentioned = [*names, *responses, *project.model.per_hectare, *project.attributes]
    for name in dict.fromkeys(mentioned):
        with findings.attempt():
            known[name] = read_attribute(name, project, columns, trees)
            if not known[name].per_tree:
                values[name] = column_values(known[name], columns, findings)
    amounts = pd.DataFrame({name: values[name] for name in values if not known[name].is_size})
    if trees is None and not amounts.empty:
        # A plot whose amounts are all zero may be marked in the sheet as not visited.
        empty = amounts.index[amounts.abs().max(axis=1) == 0]
        empty = empty.difference(project.model.exclude_plots)
        if len(empty):
            findings.errors += ask_about_marked(columns.plots.sheet, empty)
    findings.errors += _ask_about_units_by_qmd(known, values, columns)
    return known, values, names


def attribute_names(
    project: Project, columns: NamedColumns, trees: pd.DataFrame | None
) -> list[str]:
    """Return the names of the attributes to deliver.

    They are those of ``attributes`` in ``[model]``. By default, they are all that the sheets give,
    and all that have a section under ``[attributes]``.
    """
    if project.model.attributes:
        return list(dict.fromkeys(project.model.attributes))
    sheet = columns.plots.sheet
    if trees is None:
        names = [name for name in STANDARD_ATTRIBUTES if sheet.filled(name).any()]
    else:
        rules_in_use = {
            product.log_rule for product in project.products.values() if product.log_rule
        }
        # Board feet are given by the log rules that products are priced by, or else by one rule.
        wanted_rules = rules_in_use or {"international"}
        left_out = [f"board_feet_{rule}" for rule in LOG_RULES if rule not in wanted_rules]
        # A plot column may be a predictor under a name that the trees could give too.
        left_out += [
            name for name in project.model.predictors or [] if name not in STANDARD_ATTRIBUTES
        ]
        available = available_attributes(trees, attribute_table(project).values())
        names = [
            attribute.name for attribute in available if not find_name(attribute.name, left_out)
        ]
    if not (names or project.attributes):
        raise InputError(
            f"There is nothing to predict. Add a [trees] sheet, or name columns of {sheet.name} "
            f'in [model], as in attributes = ["..."]. It has {listing(sheet.cells.columns, 40)}.'
        )
    return list(dict.fromkeys([*names, *project.attributes]))


def read_attribute(
    name: str, project: Project, columns: NamedColumns, trees: pd.DataFrame | None
) -> Attribute:
    """Return the attribute that a name stands for.

    If both the trees and a plot column could give it, a standard attribute is taken from the trees.
    Any other is taken from the column, provided that the project names it.
    """
    settings = project.attributes.get(
        find_name(name, project.attributes) or "", AttributeSettings()
    )
    table, model = attribute_table(project), project.model
    # The root is the attribute of which the name is a part: basal_area for "basal_area:softwood".
    root = root_of(name, table)
    is_column = columns.of_plots(name) is not None
    named = [*(model.attributes or []), *(model.responses or []), *model.per_hectare]
    # A section that only gives the error of the trees' equation does not ask for the column.
    named += [
        key
        for key, section in project.attributes.items()
        if section.model_fields_set != {"error_pct"}
    ]
    is_asked_as_column = is_column and not settings.per_tree and name in named
    is_standard = root is not None and root.name in STANDARD_ATTRIBUTES
    trees_give_it = root is not None and trees is not None and available_attributes(trees, [root])
    if trees_give_it and (is_standard or not is_asked_as_column):
        # It is computed from the trees.
        assert root is not None and trees is not None and project.trees is not None
        attribute = part_named(name, root, trees["species"].unique().tolist(), project.trees.groups)
    elif root and is_standard and is_column and not settings.unit:
        # It is a standard attribute, read from a plot column.
        # Its selectors, such as a species, cannot be looked up without trees, and stay in its name.
        before_selectors = name.split(":")[0]
        attribute = part_named(before_selectors, root, species=[], groups={})
        attribute = replace(attribute, name=name, per_tree=None)
    elif is_column:
        # It is one of the user's own plot columns.
        kind = settings.kind or ("amount" if name in project.model.per_hectare else None)
        unit = settings.unit or (project.currency if name.casefold() == "value" else None)
        attribute = replace(plot_column(name, kind, unit), weight=settings.weight)
    elif root:
        raise InputError(f"The attribute '{name}' needs {_missing_input(root, trees)}.")
    else:
        headers = columns.plots.sheet.cells.columns
        raise InputError(
            f"The attribute '{name}' is not known.{did_you_mean(name, [*table, *headers])} Name "
            f"one of {listing(table, 40)}, a part such as basal_area:softwood:26-36 or "
            f"understorey_volume, or a plot column: {listing(headers, 40)}."
        )
    is_timber = attribute.is_timber if settings.timber is None else settings.timber
    return replace(attribute, label=settings.label or attribute.label, is_timber=is_timber)


def _missing_input(root: Attribute, trees: pd.DataFrame | None) -> str:
    """Return the words for what the user must add so that an attribute can be computed."""
    if trees is None:
        return "a [trees] sheet, or a plot column of that name"
    return _NEEDED_FOR_TREE_COLUMN.get(root.per_tree or "", f"the trees' {root.per_tree}")


def column_values(attribute: Attribute, columns: NamedColumns, findings: Findings) -> pd.Series:
    """Read an attribute from its plot column. A standard one is checked, and is in metric units."""
    name, sheet = attribute.name, columns.plots.sheet
    values = columns.numbers(name)
    if values.isna().any():
        findings.note(f"'{name}' is missing on {listing(values.index[values.isna()])}.")
    if name not in STANDARD_ATTRIBUTES or not attribute.is_converted:
        return values
    is_negative = sheet.column_numbers(sheet.columns[name].header, findings) < 0
    findings.errors += sheet.row_messages(
        is_negative,
        name,
        "cannot be negative. Correct it, or empty the cell if it was not measured."
        + sheet.missing_advice(is_negative, name),
    )
    if sheet.columns[name].factor is None:
        # With no unit in its header the column is taken as metric, unless there are signs that the
        # sheet is not: its other headers end in US units, or the basal area is very high.
        endings = {header.lower().rpartition("_")[2] for header in sheet.cells.columns}
        has_us_units = bool(endings & _US_UNIT_ENDINGS) and "m" not in endings
        is_too_high = name == "basal_area" and values.median() > MAX_BASAL_AREA_M2_HA
        if has_us_units or is_too_high:
            raise InputError(sheet.unit_question(name))
        header = sheet.columns[name].header
        findings.note(f"{sheet.name}: '{header}' states no unit, and is read as {attribute.unit}.")
    return values


def _ask_about_units_by_qmd(
    known: dict[str, Attribute], values: dict[str, pd.Series], columns: NamedColumns
) -> list[str]:
    """Ask for a unit that was assumed, if stems, basal area and QMD show that it is wrong.

    The quadratic mean diameter (QMD) follows from the other two, so the three must agree.

    For example, 500 stems and 25 m² per hectare give a QMD of 25.2 cm. If the sheet says 9.9, which
    is in inches, the ratio is 2.5. The unit of each of the three columns whose header states none
    is then asked for.
    """
    sheet, trio = columns.plots.sheet, ("stems", "basal_area", "qmd")
    if not all(name in values and known[name].is_converted for name in trio):
        return []
    given = pd.DataFrame({name: values[name] for name in trio})
    given = given.where(given > 0)
    ratio = (qmd_cm(given) / given["qmd"]).median()
    disagrees = ratio > MAX_QMD_RATIO or ratio < 1 / MAX_QMD_RATIO  # False if the ratio is NaN.
    if not disagrees:
        return []
    return [
        f"{sheet.unit_question(name)} Read as metric, stems and basal area give {ratio:.2g} times "
        "the sheet's QMD."
        for name in trio
        if sheet.columns[name].factor is None
    ]


def error_pcts(
    project: Project, known: dict[str, Attribute], findings: Findings
) -> dict[Attribute, float]:
    """Return each attribute's ``error_pct``, and report any that is of no equation."""
    given = {}
    for name, settings in project.attributes.items():
        if settings.error_pct is None or name not in known:
            continue
        attribute = known[name]
        if attribute.per_tree in _MEASURED_COLUMNS:
            findings.errors.append(
                f"In [attributes], '{name}' cannot have an error_pct, as it is measured and no "
                "equation gives it. The error of modelled heights is always included."
            )
        elif attribute.per_tree and attribute.trees.layer:
            findings.errors.append(
                f"In [attributes], '{name}' cannot have an error_pct, as the layers share their "
                f"equations. Give it to {attribute.whole}."
            )
        else:
            given[attribute] = settings.error_pct
    return given


def mapping_errors(attributes: list[Attribute]) -> list[str]:
    """Return an error for each thing that keeps these attributes from being mapped."""
    errors, names = [], [attribute.name for attribute in attributes]
    for attribute in attributes:
        is_bare_key = attribute.name.isascii() and attribute.name.isidentifier()
        key = attribute.name if is_bare_key else json.dumps(attribute.name)
        if attribute.kind is None:
            errors.append(
                f"What is '{attribute.name}'? That decides what open ground does to it. Add "
                f'[attributes.{key}] to the project file, with the line kind = "size" if it '
                'describes the trees, as a height, a diameter or an age does, or kind = "amount" '
                "if it is per hectare."
            )
        is_users_column = not attribute.is_converted
        if is_users_column and attribute.weight and attribute.weight not in names:
            errors.append(
                f"The weight of '{attribute.name}' must be an attribute: {listing(names)}."
            )
    # Each attribute gives three columns, whose names must differ even as file names on Windows.
    ends = ("", "_se", "_total")
    taken = pd.Series([*RESULT_COLUMNS, *(name + end for end in ends for name in names)])
    as_file_names = taken.map(file_stem).str.casefold()
    clashes = taken[as_file_names.duplicated()]
    if len(clashes):
        errors.append(
            f"The attribute {listing(clashes)} would share its name with another map or column "
            "of the results. Rename that column of the plot sheet."
        )
    return errors


def layer_errors(
    attributes: Iterable[Attribute], trees: pd.DataFrame, has_returns: bool
) -> list[str]:
    """Return an error for each attribute of a canopy layer, if some tree's layer cannot be told."""
    are_all_marked = not (trees["live"] & (trees["layer"] == "")).any()
    # Point clouds give the height between a plot's layers, which then sorts trees by their heights.
    can_be_found = has_returns and trees["height_m"].notna().any()
    if are_all_marked or can_be_found:
        return []
    return [
        f"The attribute '{attribute.name}' needs the layer of every live tree. Give the tree sheet "
        "a column layer, or give both [lidar] files and tree heights, from which it is found."
        for attribute in attributes
        if attribute.per_tree and attribute.trees.layer
    ]
