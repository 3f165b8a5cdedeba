"""The user's own equations: volumes by species, and any quantity as ``per_tree``."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.field.timber.formulas import RULE, Equation, Formula
from standwise.field.timber.quantities import CARBON_FRACTION
from standwise.io.sheets.names import find_name, key, nearest
from standwise.io.sheets.sheet import Sheet
from standwise.notes import listing
from standwise.project import Project
from standwise.project.attributes import AttributeSettings
from standwise.units import FOOT_M, POUND_T
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.coefficients import read_coefficients

_M3 = {"m3": 1.0, "dm3": 1e-3, "ft3": FOOT_M**3}
_T = {"t": 1.0, "kg": 1e-3, "lb": POUND_T}
STANDARD = {
    "volume": ("volume_m3", _M3),
    "merchantable_volume": ("merchantable_volume_m3", _M3),
    "net_volume": ("net_volume_m3", _M3),
    "biomass": ("biomass_t", _T),
    "carbon": ("carbon_t", _T),
}
"""The standard attributes that a formula may give: their columns, and its possible units."""


def column_of(name: str) -> str:
    return STANDARD[name][0] if name in STANDARD else name


def formula_of(text: str, sheet: Sheet) -> Formula:
    header = next((own for own in sheet.cells if own.casefold() == text.strip().casefold()), None)
    return Formula.of_column(header) if header else Formula.parse(text)


def with_formula_columns(sheet: Sheet, project: Project) -> Sheet:
    """The sheet, knowing that the columns which formulas name are read, and are no counts."""
    for given in project.attributes.values():
        # A coefficient may have the name of a column, and a faulty formula is reported later.
        if given.per_tree and not given.coefficients:
            with suppress(InputError):
                names = formula_of(given.per_tree, sheet).names
                for header in filter(None, (find_name(name, sheet.unread) for name in names)):
                    sheet = sheet.reading(f"sheet:{header}", header)
    return sheet


def add_per_tree(assembly: Assembly, name: str, given: AttributeSettings, known: set[str]) -> None:
    """``known`` are the columns of all the project's quantities."""
    assert given.per_tree is not None
    trees, needs = assembly.trees, assembly.trees["live"]
    if name == "volume":
        has_own = assembly.species.choose(assembly.settings.volume_equations)
        needs = needs & trees["sheet_volume_m3"].isna()
        needs &= trees["species"].isin(assembly.species.live_among(not own for own in has_own))
    equation = _equation(
        assembly, column_of(name), given.per_tree, given.coefficients, needs, known
    )
    unit = f", in {given.unit}" if given.unit else ""
    table = f", with the coefficients of {given.coefficients.name}" if given.coefficients else ""
    assembly.add(
        replace(equation, factor=_factor(name, given.unit)),
        f"A tree's {name} is {given.per_tree}{unit}{table}.",
    )


def _factor(name: str, unit: str | None) -> float:
    if name not in STANDARD:
        return 1.0
    units = STANDARD[name][1]
    if (word := key((unit or "").split("/")[0])) not in units:
        raise InputError(
            f"In [attributes.{name}], unit must say what per_tree gives for one tree: "
            f"{', '.join(units)}."
        )
    return units[word]


def add_volume_equations(assembly: Assembly, known: set[str]) -> None:
    given, species, trees = assembly.settings.volume_equations, assembly.species, assembly.trees
    chosen = np.array(species.choose(given))
    for name, (text, unit_m3) in given.items():
        if (applies := chosen == name).any():
            needs = trees["live"] & trees["sheet_volume_m3"].isna()
            needs &= trees["species"].isin(species.names[applies])
            equation = _equation(assembly, "volume_m3", text, None, needs, known)
            unit = next(unit for unit, factor in _M3.items() if factor == unit_m3)
            assembly.add(
                replace(equation, factor=unit_m3, applies=applies),
                f"The volume of {listing(species.names[applies])} is {text}, in {unit}.",
            )
    if unused := species.unused(given):
        assembly.findings.note(
            f"The volume equations for {listing(unused)} are not used: no such species or group."
        )


def add_carbon(assembly: Assembly) -> None:
    fraction = assembly.settings.carbon_fraction or CARBON_FRACTION
    assembly.add(
        Equation("carbon_t", Formula.of_column("biomass"), fraction, {"biomass": "biomass_t"}),
        f"Carbon is {100 * fraction:g}% of biomass.",
    )


def _equation(
    assembly: Assembly, column: str, text: str, path: Path | None, needs: pd.Series, known: set[str]
) -> Equation:
    """A name is a coefficient, or else another quantity, or else a column of the tree sheet."""
    formula, trees = formula_of(text, assembly.sheet), assembly.trees
    coefficients: Mapping[str, pd.Series] = {}
    if path:
        needed = trees.loc[needs, "species"].unique().tolist()
        table = read_coefficients(path, formula.names, assembly.species, needed, assembly.findings)
        if table.columns.empty:
            return Equation(column, formula)
        coefficients = dict(table.items())
    others = known - ({column} - assembly.columns)
    variables = {
        name: name if name in others else _sheet_column(assembly, name, text, needs, others)
        for name in formula.names
        if name not in coefficients
    }
    by_species = {name: values.to_numpy() for name, values in coefficients.items()}
    return Equation(column, formula, variables=variables, coefficients=by_species)


def _sheet_column(
    assembly: Assembly, name: str, text: str, needs: pd.Series, others: Collection[str]
) -> str:
    """Give the trees this column of their sheet, and say under which name."""
    sheet, findings = assembly.sheet, assembly.findings
    if (header := find_name(name, sheet.cells.columns)) is None:
        raise InputError(
            f"Cannot read the equation '{text[:80]}': '{name}' is not known."
            f"{nearest(name, [*sorted(others), *sheet.cells.columns])} {RULE}"
        )
    if (column := f"sheet:{header}") not in assembly.trees:
        earlier = len(findings.errors)
        assembly.trees[column] = sheet.own_numbers(header, findings)
        if len(findings.errors) == earlier:
            findings.errors += sheet.about(
                needs & assembly.trees[column].isna(),
                header,
                "is empty, so the sums that use it would be too low. Fill it in, with 0 if none.",
            )
    return column
