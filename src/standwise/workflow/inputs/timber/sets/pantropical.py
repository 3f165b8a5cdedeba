"""The set ``pantropical``: biomass by Chave et al. (2014).

``record.py`` explains the fields of an ``EquationSet``, and the words *step* and *assembly*.
"""

import numpy as np
import pandas as pd

from standwise.field.timber.formulas import Equation, Formula
from standwise.io.sheets.names import toml_text
from standwise.notes import listing
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.coefficients import read_coefficients
from standwise.workflow.inputs.timber.columns import column_spellings
from standwise.workflow.inputs.timber.flora import ISLANDS, Flora
from standwise.workflow.inputs.timber.particulars import by_species, particulars
from standwise.workflow.inputs.timber.sets.record import EquationSet

KG_T = 1e-3
"""The tonnes in a kilogram. The equation gives kilograms."""
SITE_ERROR_PCT = 21.0
"""The standard deviation of the equation's bias among the sites of Chave's felled trees."""
WOOD_DENSITIES = (0.05, 1.5)
"""The range of the world's woods, in g/cm³."""


def _add(assembly: Assembly) -> None:
    """Add the step for biomass, and the column of wood densities that it reads."""
    assembly.trees["wood_density"] = _wood_densities(assembly)
    formula = Formula.parse("0.0673 * (wood_density * dbh_cm^2 * height_m)^0.976")
    assembly.add(
        Equation(
            "biomass_t",
            formula,
            factor=KG_T,
            variables={"wood_density": "wood_density"},
            site_error_pct=SITE_ERROR_PCT,
        ),
        "Biomass is by the pantropical equation of Chave et al. (2014), with height and wood "
        "density.",
    )
    means = assembly.trees.groupby("species")["wood_density"].mean()
    source = "The mean wood density of each species' trees, in g/cm³, as the project gives it."
    table = by_species(means.index, {"wood_density": means})
    assembly.particulars.append(particulars(["wood_density"], source, "wood_density", table))


def _wood_densities(assembly: Assembly) -> pd.Series:
    """Return each tree's wood density in g/cm³: the sheet's, or else that of its species."""
    settings, sheet, trees = assembly.settings, assembly.sheet, assembly.trees
    species, findings = assembly.species, assembly.findings
    density = sheet.numbers("wood_density", findings)
    rule = "must be from {} to {} g/cm³.".format(*WOOD_DENSITIES)
    findings.errors += sheet.row_messages(
        density.notna() & ~density.between(*WOOD_DENSITIES),
        "wood_density",
        f"{rule} Correct it, or name the column wood_density_kg_m3 if that is its unit.",
    )
    needed = trees.loc[trees["live"] & ~sheet.filled("wood_density"), "species"].unique().tolist()
    by_species = pd.Series(species.numbers(settings.wood_density or {}), index=species.names)
    if path := settings.wood_density_file:
        from_file = read_coefficients(path, ["wood_density"], species, needed, findings)
        unknown = pd.Series(np.nan, species.names)  # A file without that column is reported.
        by_species = from_file.get("wood_density", unknown)
    elif absent := [name for name in needed if np.isnan(by_species[name])]:
        findings.errors.append(
            f"{sheet.name}: trees of {listing(absent, 40)} have no wood density. Give it in a "
            "column wood_density, or in [trees] by species, as in wood_density = "
            f"{{ {toml_text(absent[0])} = 0.62, other = 0.58 }}, or as a wood_density_file."
        )
    is_implausible = by_species.notna() & ~by_species.between(*WOOD_DENSITIES)
    if is_implausible.any():
        implausible = by_species.index[is_implausible]
        findings.errors.append(f"The wood density of {listing(implausible)} {rule}")
    of_species = trees["species"].map(by_species)
    return of_species.mask(density.notna(), density)


PANTROPICAL = EquationSet(
    name="pantropical",
    add=_add,
    outline="POLYGON ((-180 -23.44, 180 -23.44, 180 23.44, -180 23.44, -180 -23.44))",
    columns={
        "wood_density": column_spellings("wood_density wood_density_g_cm3 specific_gravity wsg wd")
        | column_spellings("wood_density_kg_m3", 1e-3),
    },
    flora=lambda settings, sheet: Flora(ISLANDS),
)
