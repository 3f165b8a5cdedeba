"""Reading a project's plot and tree sheets into the tables of a ``Survey``.

Each tree gets its expansion factor, which is the number of trees per hectare that it stands for. It
then gets a height, and quantities such as volume and biomass.

A *programme* is a survey with a fixed plot design, which is FIA or NEON. Its *tally* is its plot
and tree sheets once that design is applied. An ``ask_about_*`` function looks for something that
only the user can settle, and words it as an error that names the setting to write.
"""

from dataclasses import replace

import pandas as pd

from standwise.attributes import ATTRIBUTES
from standwise.field.attributes import sum_trees
from standwise.field.designs import trees_per_hectare
from standwise.field.screening import has_odd_diameter, has_odd_height
from standwise.field.timber.quantities import Quantities
from standwise.io.sheets.columns import PLOTS
from standwise.io.sheets.expansion_columns import ask_about_factors, ask_about_prism
from standwise.io.sheets.folders import ask_about_skipped
from standwise.io.sheets.placement import Target
from standwise.io.sheets.plot_dates import plot_dates
from standwise.io.sheets.plots import PlotSheet, missing_sizes, plots_of
from standwise.io.sheets.probabilities import with_probabilities
from standwise.io.sheets.programme_design import apply_programme_design
from standwise.io.sheets.records import read_sheet
from standwise.io.sheets.sheet import Sheet, SheetFile
from standwise.io.sheets.stem_places import stem_places
from standwise.io.sheets.trees import note_unread, read_trees
from standwise.io.sheets.unvisited import ask_about_unvisited
from standwise.notes import ErrorWatch, Findings, counted, listing
from standwise.project import Project
from standwise.project.field import PlotSettings, TreeSettings
from standwise.workflow.inputs.quantities import tree_heights, tree_quantities
from standwise.workflow.inputs.remeasured import VisitHistory, read_history
from standwise.workflow.inputs.timber.columns import tree_layout
from standwise.workflow.inputs.timber.sets import equation_set, products_of
from standwise.workflow.inputs.timber.suggestion import place_of_plots
from standwise.workflow.inputs.timber.user_equations import with_formula_columns

TREE_COLUMNS = (
    *("plot_id", "species", "dbh_cm", "live", "trees_per_ha"),
    *("height_m", "height_measured", "volume_m3", "layer"),
)
"""The columns that the trees of every ``Survey`` have."""

ODD_BASAL_AREA_M2_HA = 150.0
"""A plot with more than this is noted, but kept."""
IMPOSSIBLE_BASAL_AREA_M2_HA = 400.0
"""No forest's median plot has this much."""
MIN_USUAL_BASAL_AREA_M2_HA = 0.1
"""A lower median suggests a mistake of units."""


def read_field_sheets(
    project: Project, target: Target, findings: Findings
) -> tuple[PlotSheet | None, pd.DataFrame | None, Quantities | None, VisitHistory]:
    """Read the plots, trees and quantities of a ``Survey``, and the plots' other visits.

    Each of the first three is None if it cannot be had.

    Both sheets are opened before either is checked, because a programme's table of trees also
    tells which plots were tallied, and where.
    """
    plot_sheet = tree_sheet = plots = trees = quantities = None
    # What is found on opening the tree sheet is held back, so that the plots' faults come first.
    tree_findings = Findings()
    with findings.attempt():
        plot_sheet = _open_plots(project, findings)
    with tree_findings.attempt():
        tree_sheet = _open_trees(project, plot_sheet, tree_findings) if project.trees else None
    if plot_sheet is not None:
        with findings.attempt():
            tally = apply_programme_design(
                plot_sheet,
                tree_sheet,
                findings,
                needs_outlines=bool(project.lidar or project.covariates),
                default_area_m2=project.plots.size_m2,
            )
            tree_sheet = tally.trees
            plots = plots_of(tally.plots, target, findings, project.plots.size_m2, tally.footprints)
            if project.plots.sample == "random":
                plots = with_probabilities(plots, findings)
    if plots is not None:
        with findings.attempt():
            ids, setting = plots.plots.index, project.plots.date
            # A column that the setting names may be in a tree sheet that could not be opened.
            if not tree_findings.errors:
                days = plot_dates(ids, plots.sheet, tree_sheet, setting, findings)
                plots = replace(plots, visit_days=days)
    tree_checks = findings.watch_errors()
    findings.errors += [error for error in tree_findings.errors if error not in findings.errors]
    findings.notes += tree_findings.notes
    if tree_sheet is not None:
        with findings.attempt():
            trees, quantities = _checked_trees(project, tree_sheet, plots, findings, tree_checks)
    if tree_sheet is None or plots is None or trees is None or findings.errors:
        return plots, trees, quantities, VisitHistory()
    return plots, trees, quantities, read_history(project, tree_sheet, plots, trees)


def _open_plots(project: Project, findings: Findings) -> Sheet:
    """Read the plot sheet's cells, and ask about any file of its folder that was skipped."""
    settings = project.plots
    sheet = read_sheet(_sheet_file(settings, project.as_of, settings.crs), PLOTS, findings)
    findings.errors += ask_about_skipped(sheet, settings.paths, settings.skipped_paths)
    return sheet


def _open_trees(project: Project, plots: Sheet | None, findings: Findings) -> Sheet:
    """Read the tree sheet's cells, with the columns that the equations and products need."""
    settings = project.trees
    assert settings is not None
    layout = tree_layout(equation_set(project).columns, has_products=bool(products_of(project)))
    sheet = read_sheet(_sheet_file(settings, project.as_of), layout, findings, plots)
    findings.errors += ask_about_skipped(sheet, settings.paths, settings.skipped_paths)
    return sheet


def _checked_trees(
    project: Project,
    sheet: Sheet,
    plots: PlotSheet | None,
    findings: Findings,
    tree_checks: ErrorWatch,
) -> tuple[pd.DataFrame, Quantities] | tuple[None, None]:
    """Check and complete the trees, and return them with the quantities that they have.

    ``tree_checks`` tells whether the tree sheet has errors, apart from those of the plots. Both
    results are None if it has, or if there are no plots.
    """
    settings = project.trees
    assert settings is not None
    sheet = with_formula_columns(sheet, project)
    ids = None if plots is None else plots.plots.index
    # Until the return, the trees keep the sheet's index, and so line up with its other columns.
    trees = read_trees(sheet, ids, findings, settings.live, settings.dead, settings.cut)
    # An error in the diameters or statuses would already explain why no tree is live.
    if not tree_checks.has_errors and not trees["live"].any():
        findings.errors.append(f"{sheet.name} has no live tree. Check its diameters and statuses.")
    if plots is None or trees.empty:
        return None, None

    ids = plots.plots.index
    treeless_plots = ids[~ids.isin(trees["plot_id"])].difference(project.model.exclude_plots)
    findings.errors += ask_about_unvisited(sheet, plots.sheet, treeless_plots)
    trees["trees_per_ha"] = _expansion_factors(project.plots, settings, plots, trees, findings)
    ask_about_factors(sheet, trees, findings)
    trees["height_measured"] = trees["height_m"].notna()
    _note_odd_trees(sheet, trees, findings)
    trees["height_m"] = tree_heights(trees, findings)
    # A tree whose height or volume is unreadable would be reported again by the equations.
    if tree_checks.has_errors:
        return None, None

    trees, quantities = tree_quantities(project, sheet, trees, findings, place_of_plots(plots))
    if tree_checks.has_errors:
        return None, None
    _check_stocking(sheet, trees, plots.plots.index, findings)
    places = stem_places(sheet, trees, plots, findings)
    note_unread(sheet, findings)
    columns = dict.fromkeys([*TREE_COLUMNS, *quantities.columns, *quantities.reads])
    return trees[list(columns)].join(places).reset_index(drop=True), quantities


def _sheet_file(
    settings: PlotSettings | TreeSettings, as_of: int | None, crs: str | None = None
) -> SheetFile:
    """Return the files of the plots or of the trees, with the settings for reading them."""
    first, *further = settings.paths
    return SheetFile(
        first,
        settings.columns,
        part=settings.sheet or settings.layer,
        encoding=settings.encoding,
        decimal=settings.decimal,
        crs=crs,
        separator=settings.separator,
        where=settings.where,
        further=further,
        missing=settings.missing,
        as_of=as_of,
        class_unit=settings.class_unit if isinstance(settings, TreeSettings) else None,
    )


def _expansion_factors(
    settings: PlotSettings,
    tree_settings: TreeSettings,
    plots: PlotSheet,
    trees: pd.DataFrame,
    findings: Findings,
) -> pd.Series:
    """Return the trees per hectare that each tree stands for.

    The factor comes from the tree's own row, or else from its plot's prism, subplots or area.

    For example, a tree on a fixed plot of 400 m² stands for 25 trees per hectare. With a prism
    whose basal area factor (``baf_m2_ha``) is 2, a tree with a basal area of 0.05 m² stands for 40.
    """
    prism_factors = plots.by_plot(plots.sheet.positive("baf_m2_ha", findings))
    if settings.prism_m2_ha:
        prism_factors = prism_factors.fillna(settings.prism_m2_ha)
    has_prism_plots = prism_factors.notna().any()
    fixed_plots = prism_factors.index[prism_factors.isna()]
    if has_prism_plots and len(fixed_plots):
        findings.note(f"With no prism factor, these are fixed plots: {listing(fixed_plots)}.")
    trees_give_factors = trees[["trees_per_ha", "baf_m2_ha"]].notna().any(axis=None)
    if not (has_prism_plots or trees_give_factors):
        # All plots are about to be taken as fixed, which is wrong if a prism's column was missed.
        ask_about_prism(plots.sheet, findings)
    subplots = [(subplot.limit_cm, subplot.size_m2 or 0.0) for subplot in tree_settings.subplots]
    factor = trees_per_hectare(trees, plots.plots.assign(baf_m2_ha=prism_factors), subplots)
    lacks_size = plots.sheet.text("plot_id").isin(trees.loc[factor.isna(), "plot_id"])
    # After any error, a size may be missing only because it could not be read.
    if lacks_size.any() and not findings.errors:
        purpose = "or a prism factor, for their trees to be counted per hectare"
        findings.errors += missing_sizes(plots.sheet, lacks_size, purpose)
    has_factor = trees[["trees_per_ha", "area_m2", "baf_m2_ha"]].notna().any(axis=1)
    if has_factor.any() and not has_factor.all():
        findings.note(
            f"The tree sheet gives the expansion of {counted(has_factor.sum(), 'tree')}; the other "
            f"{(~has_factor).sum():,} are expanded by their plots' design."
        )
    return factor


def _note_odd_trees(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> None:
    """Note the trees with an unusual diameter or height. They are kept."""
    on_diameter = "is unusually large. The tree is kept."
    on_height = (
        "is unusual for the diameter. The tree is kept, but does not shape the height curves."
    )
    findings.note(*sheet.row_messages(has_odd_diameter(trees), "dbh_cm", on_diameter))
    findings.note(*sheet.row_messages(has_odd_height(trees), "height_m", on_height))


def _check_stocking(sheet: Sheet, trees: pd.DataFrame, ids: pd.Index, findings: Findings) -> None:
    """Report basal areas that suggest a mistake of units, and plots that have no trees."""
    basal_area = sum_trees(trees, ids, [ATTRIBUTES["basal_area"]])["basal_area"]
    median = basal_area[basal_area > 0].median()
    if median > IMPOSSIBLE_BASAL_AREA_M2_HA:
        findings.errors.append(
            f"{sheet.name} gives the median plot a basal area of {median:,.0f} m²/ha, which no "
            "forest has. Check the units of the diameters and of the plots' sizes."
        )
    elif (dense := basal_area > ODD_BASAL_AREA_M2_HA).any():
        fact = f"Basal area is above {ODD_BASAL_AREA_M2_HA:.0f} m²/ha on {listing(ids[dense])}."
        findings.note(fact, advice="The plots are kept; check their diameters and sizes.")
    elif median < MIN_USUAL_BASAL_AREA_M2_HA:
        fact = f"The median plot has a basal area of only {median:.2g} m²/ha."
        advice = "Check the units of the diameters and of the plots' sizes."
        findings.note(fact, advice=advice)
    empty = ids[~ids.isin(trees["plot_id"])]
    if len(empty):
        fact = (
            f"The tree sheet has no trees for {counted(len(empty), 'plot')}, counted as empty "
            f"ground unless set aside: {listing(empty, 30)}."
        )
        advice = "Remove any that were not visited from the plot sheet."
        findings.note(fact, advice=advice)
