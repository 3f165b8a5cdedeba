"""From the sheets that a project names to a ``Survey``: designs, heights and volumes."""

import pandas as pd

from standwise.field.attributes import plot_attributes, tree_basal_area_m2
from standwise.field.designs import trees_per_hectare
from standwise.field.heights import MIN_TREES, fill_heights
from standwise.field.screening import has_odd_diameter, has_odd_height
from standwise.field.volume import volumes_by_species
from standwise.io.columns import PLOTS, TREES
from standwise.io.findings import Findings, advised, counted, listing
from standwise.io.placement import Target
from standwise.io.records import read_sheet
from standwise.io.sheet import Sheet, Source
from standwise.io.survey import PlotSheet, missing_sizes, plots_of
from standwise.io.tree_sheet import trees_of
from standwise.project import Project
from standwise.project.field import PlotSettings, TreeSettings
from standwise.units import standard_of

TREE_COLUMNS = (
    "plot_id species dbh_cm live trees_per_ha height_m height_measured volume_m3 volume_given layer"
)

ODD_BASAL_AREA_M2_HA = 150.0
IMPOSSIBLE_BASAL_AREA_M2_HA = 400.0
"""No forest's median plot has this much."""


def read_plot_sheet(settings: PlotSettings, target: Target, findings: Findings) -> PlotSheet:
    sheet = read_sheet(_source(settings, settings.crs), PLOTS, findings)
    return plots_of(sheet, target, findings, settings.size_m2)


def read_trees(
    project: Project, plots: PlotSheet | None, findings: Findings
) -> pd.DataFrame | None:
    """The trees of a ``Survey``. None if their sheet has errors or there are no plots."""
    settings = project.trees
    assert settings is not None
    earlier_errors = len(findings.errors)
    sheet = read_sheet(_source(settings), TREES, findings)
    ids = None if plots is None else plots.plots.index
    trees = trees_of(sheet, ids, findings, settings.live, settings.dead)
    if len(findings.errors) == earlier_errors and not trees["live"].any():
        findings.errors.append(f"{sheet.name} has no live tree. Check its diameters and statuses.")
    if plots is None or trees.empty:
        return None
    trees["trees_per_ha"] = _expansion(project.plots, settings, plots, trees, findings)
    trees["height_measured"] = trees["height_m"].notna()
    trees["volume_given"] = trees["volume_m3"].notna()
    _note_odd_trees(sheet, trees, findings)
    trees["height_m"] = _heights(trees, findings)
    # A tree whose height or volume is unreadable would otherwise be reported twice.
    if len(findings.errors) == earlier_errors:
        trees["volume_m3"] = _volumes(project, sheet, trees, findings)
    if len(findings.errors) > earlier_errors:
        return None
    _check_stocking(sheet, trees, plots.plots.index, findings)
    return trees[TREE_COLUMNS.split()].reset_index(drop=True)


def _source(settings: PlotSettings | TreeSettings, crs: str | None = None) -> Source:
    return Source(
        settings.file,
        settings.columns,
        part=settings.sheet or settings.layer,
        encoding=settings.encoding,
        decimal=settings.decimal,
        crs=crs,
        separator=settings.separator,
    )


def _expansion(
    settings: PlotSettings,
    tree_settings: TreeSettings,
    plots: PlotSheet,
    trees: pd.DataFrame,
    findings: Findings,
) -> pd.Series:
    prism = plots.by_plot(plots.sheet.positive("baf_m2_ha", findings))
    if settings.prism_m2_ha:
        prism = prism.fillna(settings.prism_m2_ha)
    if prism.notna().any() and len(fixed := prism.index[prism.isna()]):
        findings.notes.append(f"With no prism factor, these are fixed plots: {listing(fixed)}.")
    subplots = [(subplot.limit_cm, subplot.size_m2 or 0.0) for subplot in tree_settings.subplots]
    factor = trees_per_hectare(trees, plots.plots.assign(baf_m2_ha=prism), subplots)
    unsized = plots.sheet.text("plot_id").isin(trees.loc[factor.isna(), "plot_id"])
    if unsized.any() and not findings.errors:
        purpose = "or a prism factor, for their trees to be counted per hectare"
        findings.errors += missing_sizes(plots.sheet, unsized, purpose)
    own = trees[["trees_per_ha", "area_m2", "baf_m2_ha"]].notna().any(axis=1)
    if own.any() and not own.all():
        findings.notes.append(
            f"The tree sheet gives the expansion of {counted(own.sum(), 'tree')}; the other "
            f"{(~own).sum():,} are expanded by their plots' design."
        )
    return factor


def _note_odd_trees(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> None:
    findings.notes += sheet.about(
        has_odd_diameter(trees), "dbh_cm", "is unusually large. The tree is kept."
    )
    findings.notes += sheet.about(
        has_odd_height(trees),
        "height_m",
        "is unusual for the diameter. The tree is kept, but does not shape the height curves.",
    )


def _heights(trees: pd.DataFrame, findings: Findings) -> pd.Series:
    filled = fill_heights(trees)
    missing = (trees["live"] & trees["height_m"].isna()).sum()
    if filled.sample:
        measured = trees[trees["live"]].groupby("plot_id")["height_measured"].any()
        bare = f" No height was measured on {counted((~measured).sum(), 'plot')}."
        findings.notes.append(
            f"The heights of {counted(missing, 'live tree')} are modelled from "
            f"{filled.sample:,} measured ones.{'' if measured.all() else bare}"
        )
        sampled = trees.loc[trees["live"] & trees["height_measured"], "dbh_cm"]
        modelled = trees.loc[trees["live"] & ~trees["height_measured"], "dbh_cm"]
        if (beyond := ~modelled.between(sampled.min(), sampled.max())).mean() > 0.1:
            findings.notes.append(
                f"Heights were measured on trees of {sampled.min():.0f} to {sampled.max():.0f} cm. "
                f"Those of {counted(beyond.sum(), 'tree')} outside that range may be biased."
            )
    elif missing and trees["height_measured"].any():
        findings.notes.append(
            f"A height curve needs {MIN_TREES} measured trees. Without one, the height of "
            f"{counted(missing, 'live tree')} is unknown, as is Lorey's height on their plots."
        )
    return filled.height_m


def _volumes(project: Project, sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> pd.Series:
    """The sheet's volumes, and then the equations'. All live trees get one, or none does."""
    assert project.trees is not None
    equations = equations_by_species(project.trees, trees)
    _note_unused_equations(project.trees, trees, findings)
    modelled = volumes_by_species(trees[trees["volume_m3"].isna()], equations)
    if (negative := (modelled < 0) & trees["live"]).any():
        findings.notes.append(
            f"The volume equations are negative for {counted(negative.sum(), 'live tree')} of up "
            f"to {trees.loc[negative[negative].index, 'dbh_cm'].max():.1f} cm, which get no volume."
        )
    volume = trees["volume_m3"].fillna(modelled.clip(lower=0))
    if volume.isna().all() and not project.trees.equations:
        return volume
    _check_form(sheet, trees, volume, findings)
    lacking = trees["live"] & volume.isna()
    named = [*(project.model.attributes or ["volume"]), *(project.model.responses or [])]
    if lacking.any() and "volume" not in map(standard_of, named):
        findings.notes.append(f"Volume is left out, as {lacking.sum():,} live trees have none.")
        return volume * float("nan")
    has_equation = trees["species"].isin(equations)
    findings.errors += sheet.about(
        lacking & has_equation,
        None,
        "the volume equation gives no number. Check it, and that the trees have the heights "
        "that it needs.",
    )
    findings.errors += sheet.about(
        lacking & ~has_equation,
        None,
        "no volume, though other live trees have one, so the plots' volumes would be too low. "
        f"Fill them in, or give [trees.volume_m3] an equation for "
        f'{listing(trees.loc[lacking & ~has_equation, "species"].unique())}; other = "0" there '
        "says that such trees have no volume.",
    )
    return volume


def equations_by_species(
    settings: TreeSettings, trees: pd.DataFrame
) -> dict[str, tuple[str, float]]:
    """A species' own equation, or else that of its first group that has one, or else ``other``."""
    given = {name.casefold(): equation for name, equation in settings.equations.items()}
    chosen = {}
    for name in trees["species"].unique():
        groups = [
            group
            for group, members in settings.groups.items()
            if name.casefold() in map(str.casefold, members)
        ]
        keys = [key for key in map(str.casefold, [name, *groups, "other"]) if key in given]
        if keys:
            chosen[name] = given[keys[0]]
    return chosen


def _note_unused_equations(settings: TreeSettings, trees: pd.DataFrame, findings: Findings) -> None:
    known = {"other", *map(str.casefold, [*trees["species"].unique(), *settings.groups])}
    if unused := [name for name in settings.equations if name.casefold() not in known]:
        findings.notes.append(
            f"The volume equations for {listing(unused)} are not used: no such species or group."
        )


def _check_form(sheet: Sheet, trees: pd.DataFrame, volume: pd.Series, findings: Findings) -> None:
    """A stem cannot hold much more than its cylinder, so this catches a wrong unit."""
    cylinder = tree_basal_area_m2(trees["dbh_cm"]) * trees["height_m"].fillna(trees["dbh_cm"])
    totals = pd.DataFrame({"volume": volume, "cylinder": cylinder})[volume > 0]
    totals = totals.groupby(trees["species"]).sum()
    form = totals["volume"] / totals["cylinder"]
    for wrong, found, text in (
        (form > 3, findings.errors, "over three times"),
        (form < 0.05, findings.notes, "under a twentieth of"),
    ):
        if wrong.any():
            found.append(
                f"{sheet.name}: the volumes of {listing(form.index[wrong])} are {text} that of a "
                "cylinder of the trees' diameter and height. Check the unit of the column or "
                "equation: volume_m3, volume_dm3 or volume_ft3."
            )


def _check_stocking(sheet: Sheet, trees: pd.DataFrame, ids: pd.Index, findings: Findings) -> None:
    basal_area = plot_attributes(trees, ids)["basal_area"]
    typical = basal_area[basal_area > 0].median()
    if typical > IMPOSSIBLE_BASAL_AREA_M2_HA:
        findings.errors.append(
            f"{sheet.name} gives the median plot a basal area of {typical:,.0f} m²/ha, which no "
            "forest has. Check the units of the diameters and of the plots' sizes."
        )
    elif (dense := basal_area > ODD_BASAL_AREA_M2_HA).any():
        fact = f"Basal area is above {ODD_BASAL_AREA_M2_HA:.0f} m²/ha on {listing(ids[dense])}."
        findings.notes.append(advised(fact, "The plots are kept; check their diameters and sizes."))
    elif typical < 0.1:
        fact = f"The median plot has a basal area of only {typical:.2g} m²/ha."
        advice = "Check the units of the diameters and of the plots' sizes."
        findings.notes.append(advised(fact, advice))
    if len(empty := ids.difference(trees["plot_id"].unique())):
        fact = (
            f"The tree sheet has no trees for {counted(len(empty), 'plot')}, counted as empty "
            f"ground: {listing(empty, 30)}."
        )
        advice = "Remove any that were not visited from the plot sheet."
        findings.notes.append(advised(fact, advice))
