"""Completing the tree table with modelled heights, and with volume and other quantities.

A *quantity* is what one tree holds, such as its volume, biomass or value. It comes from a named set
of equations, from the user's own formulas, or from bucking the stem into products.

Each of those is a *step*, which reads some columns of the tree table and gives others. An
``Assembly`` collects the steps and puts them in order.
"""

from collections.abc import Collection

import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.errors import InputError
from standwise.field.heights import MIN_TREES, fill_heights
from standwise.field.timber.quantities import Quantities, SheetVolume
from standwise.io.sheets.names import find_name
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing
from standwise.project import Project
from standwise.workflow.inputs.timber import user_equations
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.audit import audit
from standwise.workflow.inputs.timber.bucking import add_products
from standwise.workflow.inputs.timber.carbon import add_co2e_and_roots, add_snags
from standwise.workflow.inputs.timber.columns import tree_condition
from standwise.workflow.inputs.timber.records import SpeciesReader
from standwise.workflow.inputs.timber.sets import equation_set, products_of
from standwise.workflow.inputs.timber.species import SheetSpecies

MAX_EXTRAPOLATED_SHARE = 0.1
"""A note is given if more of the modelled trees lie outside the measured trees' diameters."""


def tree_heights(trees: pd.DataFrame, findings: Findings) -> pd.Series:
    """Return the trees' heights with the missing ones modelled, and note how that went."""
    filled = fill_heights(trees)
    missing_count = (trees["live"] & trees["height_m"].isna()).sum()
    has_curves = filled.sample > 0
    if has_curves:
        plot_has_height = trees[trees["live"]].groupby("plot_id")["height_measured"].any()
        fact = (
            f"The heights of {counted(missing_count, 'live tree')} are modelled from "
            f"{filled.sample:,} measured ones."
        )
        if not plot_has_height.all():
            fact += f" No height was measured on {counted((~plot_has_height).sum(), 'plot')}."
        findings.note(fact)
        measured_dbh = trees.loc[trees["live"] & trees["height_measured"], "dbh_cm"]
        modelled_dbh = trees.loc[trees["live"] & ~trees["height_measured"], "dbh_cm"]
        thinnest, thickest = measured_dbh.min(), measured_dbh.max()
        is_outside = ~modelled_dbh.between(thinnest, thickest)
        if is_outside.mean() > MAX_EXTRAPOLATED_SHARE:
            findings.note(
                f"Heights were measured on trees of {thinnest:.0f} to {thickest:.0f} cm. "
                f"Those of {counted(is_outside.sum(), 'tree')} outside that range may be biased."
            )
    elif missing_count and trees["height_measured"].any():
        findings.note(
            f"A height curve needs {MIN_TREES} measured trees. Without one, the height of "
            f"{counted(missing_count, 'live tree')} is unknown, as is Lorey's height on their "
            "plots."
        )
    return filled.height_m


def tree_quantities(
    project: Project,
    sheet: Sheet,
    trees: pd.DataFrame,
    findings: Findings,
    place: tuple[float, float] | None = None,
) -> tuple[pd.DataFrame, Quantities]:
    """Return the trees with their quantities, and the equations that can compute them again.

    The trees also gain the columns that the equations read. Either all live trees get a quantity,
    or ``findings`` gets an error. ``place`` is the plots' longitude and latitude, from which a
    region can be suggested.
    """
    assert project.trees is not None
    species = _read_species(project, sheet, trees)
    for group, members in project.trees.groups.items():
        if absent := species.absent(members):
            findings.note(f"No tree is {listing(absent)}, which the group {group} lists.")
    equation_checks = findings.watch_errors()
    condition = tree_condition(sheet, trees, findings)
    equation_inputs = trees.join(condition).assign(sheet_volume_m3=trees["volume_m3"])
    assembly = Assembly(project.trees, sheet, equation_inputs, species, findings, place)
    quantities = no_quantities = Quantities(species.names, records=species.records)
    with findings.attempt():
        _assemble(project, assembly)
        quantities = assembly.finish()
    if equation_checks.has_errors:
        return trees, no_quantities
    values = pd.DataFrame(quantities.evaluate(equation_inputs), index=trees.index)
    is_optional = quantities.columns == ["volume_m3"] and not _is_volume_wanted(project)
    if is_optional:
        # Gaps in a volume that nothing uses are no error, but its sums would be too low.
        lacking_count = (trees["live"] & values["volume_m3"].isna()).sum()
        if lacking_count:
            findings.note(f"Volume is left out, as {lacking_count:,} live trees have none.")
            return trees.assign(volume_m3=float("nan")), no_quantities
    if "snag_biomass" in quantities.columns:  # The user's formula need not serve live trees.
        values.loc[trees["live"], "snag_biomass"] = 0.0
    audit(sheet, trees, quantities, values, findings)
    if add_snags(project, assembly, values.get("biomass_t")):
        quantities, values["snag_biomass_t"] = assembly.finish(), values["biomass_t"]
    return trees.assign(**values[[*quantities.reads, *quantities.columns]]), quantities


def with_groups_by_code(project: Project, quantities: Quantities | None) -> Project:
    """Return the project with each group listing the sheet's codes, whatever names it gave."""
    if project.trees is None or quantities is None:
        return project
    groups = {
        group: [record.code for record in quantities.records if group in record.groups]
        for group in project.trees.groups
    }
    return project.model_copy(update={"trees": project.trees.model_copy(update={"groups": groups})})


def _read_species(project: Project, sheet: Sheet, trees: pd.DataFrame) -> SheetSpecies:
    """Return the species of the tree sheet, as the project's set of equations reads them."""
    assert project.trees is not None
    equations = equation_set(project)
    flora = equations.flora(project.trees, sheet)
    flora = flora.for_sheet(trees["species"].unique(), project.fvs.variant)
    return SheetSpecies.of(trees, SpeciesReader(project.trees, flora, equations.kinds))


def _assemble(project: Project, assembly: Assembly) -> None:
    """Add the steps of the set of equations, the products and the user's formulas.

    They are added from the general to the particular, since a later step overrules an earlier one.
    """
    findings = assembly.findings
    formulas = {name: section for name, section in project.attributes.items() if section.per_tree}
    equations = equation_set(project)
    set_checks = findings.watch_errors()
    equations.add(assembly)
    set_has_no_errors = not set_checks.has_errors
    if products := products_of(project):
        add_products(assembly, products, equations.stump_m, project.currency)
    _check_names(assembly, formulas, products)
    known_columns = _future_columns(assembly, formula_names=list(formulas))
    if products and "volume_m3" not in known_columns:
        raise InputError(
            "[products] are cut from the trees' volume, and there is none. Name a set of "
            "equations in [trees], or give your own, or a column volume_m3."
        )
    if "biomass_t" in known_columns and _carbon_is_share_of_biomass(assembly, list(formulas)):
        user_equations.add_carbon(assembly)
    add_co2e_and_roots(project, assembly, known_columns)
    # Formulas may use these too, but a column of the sheet keeps its meaning.
    headers = assembly.sheet.cells.columns
    known_columns |= {column for column in assembly.columns if not find_name(column, headers)}
    for name, formula in formulas.items():
        with findings.attempt():
            user_equations.add_per_tree(assembly, name, formula, known_columns)
    user_equations.add_volume_equations(assembly, known_columns)
    _add_sheet_volume(assembly)
    # A species that the set of equations lacks has been asked about already.
    if set_has_no_errors:
        assembly.species.report_wood_classes(findings)


def _future_columns(assembly: Assembly, formula_names: list[str]) -> set[str]:
    """Return the columns of all quantities that will exist once every step has been added.

    A formula may use any of them, even one whose step is added after its own.
    """
    columns = assembly.columns | set(map(user_equations.column_of, formula_names))
    if assembly.settings.volume_equations or assembly.trees["sheet_volume_m3"].notna().any():
        columns.add("volume_m3")
    if "biomass_t" in columns:
        columns.add("carbon_t")
    return columns


def _carbon_is_share_of_biomass(assembly: Assembly, formula_names: list[str]) -> bool:
    """Return whether carbon is to be computed as a fixed share of biomass."""
    if "carbon" in formula_names:
        return False
    # The carbon of a set of equations stands only if neither the share nor the biomass is changed.
    if assembly.settings.carbon_fraction or "biomass" in formula_names:
        return True
    return "carbon_t" not in assembly.columns


def _add_sheet_volume(assembly: Assembly) -> None:
    """Add the step that takes volumes from the tree sheet, if the sheet has any."""
    has_sheet_volume = assembly.trees["sheet_volume_m3"].notna()
    if not has_sheet_volume.any():
        return
    subject = "Volume"
    if not has_sheet_volume.all():
        subject = f"The volume of {counted(has_sheet_volume.sum(), 'tree')}"
    assembly.add(SheetVolume(), f"{subject} is that of the tree sheet.")


def _check_names(assembly: Assembly, formulas: Collection[str], products: Collection[str]) -> None:
    """Raise an ``InputError`` if a formula has the name of an existing column or attribute."""
    product_volumes = (
        [f"{name}_volume" for name in ("merchantable", "net", *products)] if products else []
    )
    # A formula for value is allowed, and overrules the products' prices.
    taken = {*assembly.trees.columns, *assembly.columns, *product_volumes} - {"value"}
    taken |= {attribute.name for attribute in ATTRIBUTES.values() if attribute.is_size}
    taken |= {"stems", "basal_area"}
    # Tree lists and stand tables have these columns.
    taken |= {"stand_id", "stem", "basal_area_m2", "dbh_class"}
    taken |= {column for column, _ in user_equations.STANDARD.values()}
    if clashes := [name for name in formulas if name in taken]:
        raise InputError(
            f"In [attributes], per_tree cannot give {listing(clashes)}, which the tree sheet, the "
            "set of equations or the products already do. Choose another name."
        )


def _is_volume_wanted(project: Project) -> bool:
    """Return whether the model predicts any volume or uses one as a response."""
    named = [*(project.model.attributes or ["volume"]), *(project.model.responses or [])]
    return any("volume" in name for name in named)
