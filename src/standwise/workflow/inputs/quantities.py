"""What the tree sheet lacks: heights from curves, and all that follows from equations."""

from collections.abc import Collection

import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.errors import InputError
from standwise.field.heights import MIN_TREES, fill_heights
from standwise.field.timber.quantities import Quantities, SheetVolume
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing
from standwise.project import Project
from standwise.workflow.inputs.timber import user_equations
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.audit import audit
from standwise.workflow.inputs.timber.bucking import add_products
from standwise.workflow.inputs.timber.columns import tree_condition
from standwise.workflow.inputs.timber.records import SpeciesReader
from standwise.workflow.inputs.timber.sets import equation_set, products_of
from standwise.workflow.inputs.timber.species import SheetSpecies


def tree_heights(trees: pd.DataFrame, findings: Findings) -> pd.Series:
    filled = fill_heights(trees)
    missing = (trees["live"] & trees["height_m"].isna()).sum()
    if filled.sample:
        measured = trees[trees["live"]].groupby("plot_id")["height_measured"].any()
        bare = f" No height was measured on {counted((~measured).sum(), 'plot')}."
        findings.note(
            f"The heights of {counted(missing, 'live tree')} are modelled from "
            f"{filled.sample:,} measured ones.{'' if measured.all() else bare}"
        )
        sampled = trees.loc[trees["live"] & trees["height_measured"], "dbh_cm"]
        modelled = trees.loc[trees["live"] & ~trees["height_measured"], "dbh_cm"]
        if (beyond := ~modelled.between(sampled.min(), sampled.max())).mean() > 0.1:
            findings.note(
                f"Heights were measured on trees of {sampled.min():.0f} to {sampled.max():.0f} cm. "
                f"Those of {counted(beyond.sum(), 'tree')} outside that range may be biased."
            )
    elif missing and trees["height_measured"].any():
        findings.note(
            f"A height curve needs {MIN_TREES} measured trees. Without one, the height of "
            f"{counted(missing, 'live tree')} is unknown, as is Lorey's height on their plots."
        )
    return filled.height_m


def tree_quantities(
    project: Project,
    sheet: Sheet,
    trees: pd.DataFrame,
    findings: Findings,
    place: tuple[float, float] | None = None,
) -> tuple[pd.DataFrame, Quantities]:
    """The trees with their quantities and what those read, and the means to work them out again.

    All live trees get a quantity, or there is an error. ``place`` is the plots' longitude and
    latitude, from which a region can be suggested.
    """
    assert project.trees is not None
    species = _read_species(project, sheet, trees)
    for group, members in project.trees.groups.items():
        if absent := species.absent(members):
            findings.note(f"No tree is {listing(absent)}, which the group {group} lists.")
    earlier = len(findings.errors)
    condition = tree_condition(sheet, trees, findings)
    working = trees.join(condition).assign(sheet_volume_m3=trees["volume_m3"])
    assembly = Assembly(project.trees, sheet, working, species, findings, place)
    quantities = nothing = Quantities(species.names, records=species.records)
    with findings.attempt():
        _assemble(project, assembly)
        quantities = assembly.finish()
    if len(findings.errors) > earlier:
        return trees, nothing
    values = pd.DataFrame(quantities.evaluate(working), index=trees.index)
    is_optional = quantities.columns == ["volume_m3"] and not _is_volume_wanted(project)
    if is_optional and (lacking := (trees["live"] & values["volume_m3"].isna()).sum()):
        findings.note(f"Volume is left out, as {lacking:,} live trees have none.")
        return trees.assign(volume_m3=float("nan")), nothing
    audit(sheet, trees, quantities, values, findings)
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
    assert project.trees is not None
    equations = equation_set(project)
    flora = equations.flora(project.trees, sheet)
    flora = flora.for_sheet(trees["species"].unique(), project.fvs.variant)
    return SheetSpecies.of(trees, SpeciesReader(project.trees, flora, equations.kinds))


def _assemble(project: Project, assembly: Assembly) -> None:
    """From the general to the particular, since a later step overrules an earlier one."""
    settings, findings = assembly.settings, assembly.findings
    formulas = {name: given for name, given in project.attributes.items() if given.per_tree}
    earlier = len(findings.errors)
    equations = equation_set(project)
    equations.add(assembly)
    is_set_whole = len(findings.errors) == earlier
    if products := products_of(project):
        add_products(assembly, products, equations.stump_m)
    _check_names(assembly, formulas, products)
    known = assembly.columns | set(map(user_equations.column_of, formulas))
    given = assembly.trees["sheet_volume_m3"].notna()
    known |= {"volume_m3"} if settings.volume_equations or given.any() else set()
    known |= {"carbon_t"} if "biomass_t" in known else set()
    if products and "volume_m3" not in known:
        raise InputError(
            "[products] are cut from the trees' volume, and there is none. Name a set of "
            "equations in [trees], or give your own, or a column volume_m3."
        )
    is_overruled = settings.carbon_fraction or "biomass" in formulas
    needs_carbon = is_overruled or "carbon_t" not in assembly.columns
    if "biomass_t" in known and "carbon" not in formulas and needs_carbon:
        user_equations.add_carbon(assembly)
    for name, formula in formulas.items():
        with findings.attempt():
            user_equations.add_per_tree(assembly, name, formula, known)
    user_equations.add_volume_equations(assembly, known)
    if given.any():
        which = "Volume is" if given.all() else f"The volume of {counted(given.sum(), 'tree')} is"
        assembly.add(SheetVolume(), f"{which} that of the tree sheet.")
    if is_set_whole:
        assembly.species.report_wood_classes(findings)


def _check_names(assembly: Assembly, formulas: Collection[str], products: Collection[str]) -> None:
    cut = [f"{name}_volume" for name in ("merchantable", "net", *products)] if products else []
    taken = {*assembly.trees.columns, *assembly.columns, *cut} - {"value"}
    taken |= {one.name for one in ATTRIBUTES.values() if one.is_size} | {"stems", "basal_area"}
    taken |= {"stand_id", "stem", "basal_area_m2", "dbh_class"}
    taken |= {column for column, _ in user_equations.STANDARD.values()}
    if clashes := [name for name in formulas if name in taken]:
        raise InputError(
            f"In [attributes], per_tree cannot give {listing(clashes)}, which the tree sheet, the "
            "set of equations or the products already do. Choose another name."
        )


def _is_volume_wanted(project: Project) -> bool:
    named = [*(project.model.attributes or ["volume"]), *(project.model.responses or [])]
    return any("volume" in name for name in named)
