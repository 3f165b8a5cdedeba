"""The named sets of equations, each with what it has to be told."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.field.timber import finland, us
from standwise.field.timber.formulas import Equation, Formula
from standwise.io import us_tables
from standwise.io.sheets.names import toml_text
from standwise.notes import listing
from standwise.project.equations import region_code
from standwise.workflow.inputs.timber import fia
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.coefficients import read_coefficients
from standwise.workflow.inputs.timber.columns import WOOD_DENSITIES
from standwise.workflow.inputs.timber.species import folded

_PLANTATION_PINES = (111, 131)
_PLANTED = dict.fromkeys(("1", "1.0", "yes", "y", "true", "planted"), True)
_PLANTED |= dict.fromkeys(("0", "0.0", "no", "n", "false", "natural"), False)


def add_us(assembly: Assembly) -> None:
    trees, tables = assembly.trees, us_coefficients()
    numbers = trees["species"].map(_fia_numbers(assembly, tables))
    kinds = pd.DataFrame(
        {"number": numbers, "region": _regions(assembly), "planted": _planted(assembly, numbers)}
    )
    trees["us_kind"] = kinds.groupby(list(kinds), sort=False).ngroup()
    method = assembly.settings.board_feet
    by_scott = None if method is None else method == "scott"
    assembly.taper = equations = us.UsEquations.of(kinds.drop_duplicates(), tables, by_scott)
    regions = listing(sorted(filter(None, kinds["region"].unique())))
    assembly.add(
        equations,
        "Volume (the whole stem, inside bark), biomass and carbon are by the US national equations "
        f"(Westfall et al. 2024), for {f'ecoregion {regions}' if regions else 'the whole nation'}.",
    )


@cache
def us_coefficients() -> us.UsTables:
    return us.UsTables(
        us_tables.fia_species(),
        {table: us_tables.species_coefficients(table) for table in us.TABLES},
        {table: us_tables.group_coefficients(table) for table in us.TABLES},
        us_tables.decay_shares(),
        us_tables.mean_crown_ratios(),
    )


def _fia_numbers(assembly: Assembly, tables: us.UsTables) -> dict[str, int]:
    """0 for a species that has no equations."""
    species = assembly.species
    found = {name: fia.fia_number(species.meant(name)) or 0 for name in species.names}
    usable = {name: own if own and tables.covers(own) else 0 for name, own in found.items()}

    def trouble(name: str) -> str:
        if found[name]:
            return f"{fia.common_name(found[name])}, which they do not cover"
        near = fia.candidates(species.meant(name))
        return " or ".join(f"{number} {fia.common_name(number)}" for number in near) + "?" * any(
            near
        )

    if unknown := species.live_among(not number for number in usable.values()):
        described = [f"{name} ({words})" if (words := trouble(name)) else name for name in unknown]
        cure = "FIA's number, a PLANTS symbol, or a Latin or common name"
        _ask_about(assembly, described, unknown[0], cure, "red maple")
    _tell_readings(assembly, {name: fia.common_name(own) for name, own in usable.items() if own})
    return usable


def _regions(assembly: Assembly) -> pd.Series | str:
    sheet, given = assembly.sheet, assembly.settings.region
    if given is not None:
        return region_code(given) or ""
    cure = 'Set it in [trees], as in region = "M240"'
    if "ecodivision" not in sheet.columns:
        raise InputError(
            f"The us equations need the ecodivision, without which sums can be 5% off. {cure}, or "
            'set region = "national" to do without.'
        )
    cells = sheet.text("ecodivision")
    codes = cells.map({cell: region_code(cell) for cell in cells.unique()})
    assembly.findings.errors += sheet.about(
        codes.isna(), "ecodivision", f"is no ecodivision. {cure}, or correct the column."
    )
    return codes.fillna("")


def _planted(assembly: Assembly, numbers: pd.Series) -> pd.Series:
    sheet, given = assembly.sheet, assembly.settings.planted
    matters = numbers.isin(_PLANTATION_PINES)
    marked = sheet.text("planted").str.casefold().map(_PLANTED)
    assembly.findings.errors += sheet.about(
        matters & sheet.filled("planted") & marked.isna(),
        "planted",
        "must be yes or no, or 1 or 0.",
    )
    if given is None and (matters & marked.isna()).any():
        assembly.findings.note(
            "Loblolly and slash pines take the equations of natural stands.",
            advice="Plantations have others: set planted in [trees], or add a column planted.",
        )
    return matters & marked.astype("boolean").fillna(bool(given)).astype(bool)


def add_finland(assembly: Assembly) -> None:
    species, order = assembly.species, list(finland.SPECIES)
    kinds = {name: species.finnish(name) for name in species.names}
    if unknown := species.live_among(kind is None for kind in kinds.values()):
        _ask_about(assembly, unknown, unknown[0], "pine, spruce or birch", "birch")
    _tell_readings(assembly, {name: kind for name, kind in kinds.items() if kind})
    equations = finland.FinnishEquations(pd.Index(order).get_indexer(list(kinds.values())))
    assembly.taper = equations
    assembly.add(equations, "Volume (over bark) and taper are by Laasasenaho (1982).")


def _ask_about(assembly: Assembly, unknown: list[str], first: str, cure: str, example: str) -> None:
    assembly.findings.errors.append(
        f"{assembly.sheet.name}: the {assembly.settings.equations} equations have no species "
        f"{listing(unknown, 40)}. Say in [trees] whose equations each takes, by {cure}: "
        f'species = {{ {toml_text(first)} = "{example}" }}.'
    )


def _tell_readings(assembly: Assembly, taken: Mapping[str, str]) -> None:
    """A crew's own code could happen to be the symbol or number of another species."""
    if told := [f"{name} as {own}" for name, own in taken.items() if folded(name) != folded(own)]:
        assembly.findings.advise(f"The equations take {listing(told, 60)}.")


def add_pantropical(assembly: Assembly) -> None:
    assembly.trees["wood_density"] = _wood_densities(assembly)
    formula = Formula.parse("0.0673 * (wood_density * dbh_cm^2 * height_m)^0.976")
    assembly.add(
        Equation("biomass_t", formula, 1e-3, {"wood_density": "wood_density"}),
        "Biomass is by the pantropical equation of Chave et al. (2014), with height and wood "
        "density.",
    )


def _wood_densities(assembly: Assembly) -> pd.Series:
    settings, sheet, trees = assembly.settings, assembly.sheet, assembly.trees
    species, findings = assembly.species, assembly.findings
    density = sheet.numbers("wood_density", findings)
    rule = "must be from {} to {} g/cm³.".format(*WOOD_DENSITIES)
    findings.errors += sheet.about(
        density.notna() & ~density.between(*WOOD_DENSITIES),
        "wood_density",
        f"{rule} Correct it, or name the column wood_density_kg_m3 if that is its unit.",
    )
    needed = trees.loc[trees["live"] & ~sheet.filled("wood_density"), "species"].unique().tolist()
    table = pd.Series(species.numbers(settings.wood_density or {}), index=species.names)
    if path := settings.wood_density_file:
        read = read_coefficients(path, ["wood_density"], species, needed, findings)
        table = read.get("wood_density", table * np.nan)
    elif absent := [name for name in needed if np.isnan(table[name])]:
        findings.errors.append(
            f"{sheet.name}: trees of {listing(absent, 40)} have no wood density. Give it in a "
            "column wood_density, or in [trees] by species, as in wood_density = "
            f"{{ {toml_text(absent[0])} = 0.62, other = 0.58 }}, or as a wood_density_file."
        )
    if len(wrong := table.index[table.notna() & ~table.between(*WOOD_DENSITIES)]):
        findings.errors.append(f"The wood density of {listing(wrong)} {rule}")
    return trees["species"].map(table).where(density.isna(), density)


SETS = {"us": add_us, "finland": add_finland, "pantropical": add_pantropical}
