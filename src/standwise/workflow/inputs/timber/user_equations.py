"""The user's own equations: volumes by species, and any quantity as ``per_tree``.

A *formula* is the arithmetic that the user wrote. An ``Equation`` is the step that applies it, once
each of its names is known to be a coefficient, another quantity or a column of the sheet. A column
that is copied from the sheet is called ``sheet:HEADER``, so that it clashes with no quantity.

The ``add_`` functions put their steps into an ``Assembly`` (see ``assembly.py``), which collects
the steps that compute the trees' quantities. It also holds the tree sheet, the table of trees, the
``[trees]`` settings, and the sheet's species.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.field.timber.formulas import RULE, Equation, Formula
from standwise.field.timber.quantities import CARBON_FRACTION
from standwise.io.sheets.names import did_you_mean, find_name, name_key
from standwise.io.sheets.sheet import Sheet
from standwise.notes import listing
from standwise.project import Project
from standwise.project.attributes import AttributeSettings
from standwise.units import FOOT_M, POUND_T
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.coefficients import read_coefficients

_VOLUME_UNITS_M3 = {"m3": 1.0, "dm3": 1e-3, "ft3": FOOT_M**3}
_WEIGHT_UNITS_T = {"t": 1.0, "kg": 1e-3, "lb": POUND_T}
STANDARD = {
    "volume": ("volume_m3", _VOLUME_UNITS_M3),
    "merchantable_volume": ("merchantable_volume_m3", _VOLUME_UNITS_M3),
    "net_volume": ("net_volume_m3", _VOLUME_UNITS_M3),
    "biomass": ("biomass_t", _WEIGHT_UNITS_T),
    "carbon": ("carbon_t", _WEIGHT_UNITS_T),
}
"""The standard attributes that a formula may give: their columns, and its possible units."""


def column_of(name: str) -> str:
    """Return the name of the tree column that an attribute's formula gives."""
    return STANDARD[name][0] if name in STANDARD else name


def formula_of(text: str, sheet: Sheet) -> Formula:
    """Return the formula of a text, which is either a header of the tree sheet or arithmetic."""
    header = next(
        (column for column in sheet.cells if column.casefold() == text.strip().casefold()), None
    )
    return Formula.of_column(header) if header else Formula.parse(text)


def with_formula_columns(sheet: Sheet, project: Project) -> Sheet:
    """Return the sheet with the columns that formulas use marked as read.

    Otherwise such a column could be taken for an unread count of trees.
    """
    for section in project.attributes.values():
        # A coefficient may have the name of a column, and a faulty formula is reported later.
        if section.per_tree and not section.coefficients:
            with suppress(InputError):
                names = formula_of(section.per_tree, sheet).names
                for header in filter(None, (find_name(name, sheet.unread) for name in names)):
                    sheet = sheet.with_quantity(f"sheet:{header}", header)
    return sheet


def add_per_tree(
    assembly: Assembly, name: str, section: AttributeSettings, known_columns: set[str]
) -> None:
    """Add the step for an attribute that has a ``per_tree`` formula.

    ``known_columns`` are the columns of all the project's quantities, which the formula may use.
    """
    assert section.per_tree is not None
    is_needed = _lacks_other_volume(assembly) if name == "volume" else assembly.trees["live"]
    if name == "snag_biomass":
        is_needed = ~is_needed
    equation = _read_equation(
        assembly, column_of(name), section.per_tree, section.coefficients, is_needed, known_columns
    )
    unit = f", in {section.unit}" if section.unit else ""
    table = (
        f", with the coefficients of {section.coefficients.name}" if section.coefficients else ""
    )
    assembly.add(
        replace(equation, factor=_unit_factor(name, section.unit)),
        f"A tree's {name} is {section.per_tree}{unit}{table}.",
    )


def _lacks_other_volume(assembly: Assembly) -> pd.Series:
    """Return which live trees have no volume in the sheet and no equation for their species.

    Either of the two would overrule a ``per_tree`` formula for volume.
    """
    trees, species = assembly.trees, assembly.species
    # For each species, the key of its entry in ``volume_equations``, or None if it has none.
    equation_keys = species.choose(assembly.settings.volume_equations)
    species_without_equation = species.live_among(not key for key in equation_keys)
    is_live_without_volume = trees["live"] & trees["sheet_volume_m3"].isna()
    return is_live_without_volume & trees["species"].isin(species_without_equation)


def _unit_factor(name: str, unit: str | None) -> float:
    """Return the factor from the unit of an attribute's formula to that of its column."""
    if name not in STANDARD:
        return 1.0
    _, units = STANDARD[name]
    if (word := name_key((unit or "").split("/")[0])) not in units:
        raise InputError(
            f"In [attributes.{name}], unit must say what per_tree gives for one tree: "
            f"{', '.join(units)}."
        )
    return units[word]


def add_volume_equations(assembly: Assembly, known_columns: set[str]) -> None:
    """Add a step for each volume equation in ``[trees]`` that applies to any species."""
    equations, species, trees = assembly.settings.volume_equations, assembly.species, assembly.trees
    # For each species, the key of the equation that applies to it, or None.
    chosen = np.array(species.choose(equations))
    for name, (text, unit_m3) in equations.items():
        if (applies := chosen == name).any():
            is_needed = trees["live"] & trees["sheet_volume_m3"].isna()
            is_needed &= trees["species"].isin(species.names[applies])
            equation = _read_equation(assembly, "volume_m3", text, None, is_needed, known_columns)
            unit = next(unit for unit, factor in _VOLUME_UNITS_M3.items() if factor == unit_m3)
            assembly.add(
                replace(equation, factor=unit_m3, applies=applies),
                f"The volume of {listing(species.names[applies])} is {text}, in {unit}.",
            )
    if unused := species.unused(equations):
        assembly.findings.note(
            f"The volume equations for {listing(unused)} are not used: no such species or group."
        )


def add_carbon(assembly: Assembly) -> None:
    """Add the step that gives carbon as a fixed share of biomass."""
    fraction = assembly.settings.carbon_fraction or CARBON_FRACTION
    assembly.add(
        Equation(
            "carbon_t",
            Formula.of_column("biomass"),
            factor=fraction,
            variables={"biomass": "biomass_t"},
        ),
        f"Carbon is {100 * fraction:g}% of biomass.",
    )


def _read_equation(
    assembly: Assembly,
    column: str,
    text: str,
    path: Path | None,
    is_needed: pd.Series,
    known_columns: set[str],
) -> Equation:
    """Return the step that computes a column by a formula, with each of its names resolved.

    A name is a coefficient in the file at ``path``, or else another quantity, or else a column of
    the tree sheet. ``is_needed`` marks the trees for which the formula must give a value.
    """
    formula, trees = formula_of(text, assembly.sheet), assembly.trees
    coefficients: Mapping[str, pd.Series] = {}
    if path:
        needed_species = trees.loc[is_needed, "species"].unique().tolist()
        table = read_coefficients(
            path, formula.names, assembly.species, needed_species, assembly.findings
        )
        if table.columns.empty:
            return Equation(column, formula)  # That is reported already, and this is never run.
        coefficients = dict(table.items())
    # A formula may use its own column only if an earlier step gives it.
    quantities = set(known_columns)
    if column not in assembly.columns:
        quantities.discard(column)
    variables = {}
    for name in formula.names:
        if name in coefficients:
            continue
        if name in quantities:
            variables[name] = name
        else:
            variables[name] = _add_sheet_column(assembly, name, text, is_needed, quantities)
    by_species = {name: values.to_numpy() for name, values in coefficients.items()}
    return Equation(column, formula, variables=variables, coefficients=by_species)


def _add_sheet_column(
    assembly: Assembly, name: str, text: str, is_needed: pd.Series, quantities: Collection[str]
) -> str:
    """Copy a column of the sheet that a formula uses to the trees, and return its name there."""
    sheet, findings = assembly.sheet, assembly.findings
    if (header := find_name(name, sheet.cells.columns)) is None:
        raise InputError(
            f"Cannot read the equation '{text[:80]}': '{name}' is not known."
            f"{did_you_mean(name, [*sorted(quantities), *sheet.cells.columns])} {RULE}"
        )
    if (column := f"sheet:{header}") not in assembly.trees:
        reading = findings.watch_errors()
        assembly.trees[column] = sheet.column_numbers(header, findings)
        if not reading.has_errors:  # An unreadable cell would otherwise be reported as empty too.
            findings.errors += sheet.row_messages(
                is_needed & assembly.trees[column].isna(),
                header,
                "is empty, so the sums that use it would be too low. Fill it in, with 0 if none.",
            )
    return column
