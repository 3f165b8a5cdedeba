"""Read every visit to the plots, to learn from what became of their trees.

A fault in a visit that the inventory does not use must not stop a project that needs no growth. So
the faults are kept with the result, and are raised only if growth is needed.
"""

from dataclasses import dataclass, replace

import pandas as pd

from standwise.dates import middle_years
from standwise.field.designs import trees_per_hectare
from standwise.field.growth.completion import completed_sizes
from standwise.field.growth.linking import Remeasurements, link_visits
from standwise.field.growth.visits import CUT, DEAD, LIVE, MeasuredVisits, Visits
from standwise.io.sheets.conventions import FVS_TREES
from standwise.io.sheets.fia_remeasured import fia_visit_rows, has_previous_diameters
from standwise.io.sheets.plots import PlotSheet
from standwise.io.sheets.remeasured import StatusCodes, VisitRows, visit_rows
from standwise.io.sheets.repeats import subplot_headers
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import gone_trees
from standwise.io.sheets.trees import read_trees
from standwise.io.sheets.visit_years import ONE_VISIT_YEARS
from standwise.notes import Findings
from standwise.project import Project
from standwise.workflow.inputs.quantities import tree_quantities
from standwise.workflow.inputs.timber.suggestion import place_of_plots
from standwise.workflow.inputs.timber.user_equations import with_formula_columns

_VISIT_ID = "plot and visit"


@dataclass(frozen=True)
class VisitHistory:
    """What the tree sheet tells of other visits. It is empty if there are none."""

    remeasured: Remeasurements | None = None
    measured: MeasuredVisits | None = None
    faults: tuple[str, ...] = ()
    """Why the other visits could not be read."""
    is_recalled: bool = False
    """Whether the earlier visits are known only from previous diameters."""


def read_history(
    project: Project, sheet: Sheet, plots: PlotSheet, trees_in_use: pd.DataFrame
) -> VisitHistory:
    """Read the visits to the plots in use, and link their trees."""
    settings, findings = project.trees, Findings()
    assert settings is not None
    if sheet.convention is FVS_TREES or plots.visit_days is None:
        return VisitHistory()
    days = plots.visit_days
    years = pd.Series(middle_years(days["first"], days["last"]), days.index)
    with findings.attempt():
        if has_previous_diameters(sheet, plots.sheet):
            found = fia_visit_rows(sheet, plots.sheet, years, findings)
        else:
            codes = StatusCodes(settings.live, settings.dead, settings.cut)
            found = visit_rows(sheet, plots.sheet, years, codes, findings)
        if found is not None and not findings.errors:
            found = _with_empty_visits(found, years.drop(trees_in_use["plot_id"].unique()))
            history = _history_of(project, found, plots, trees_in_use, findings)
            if not findings.errors:
                return history
    return VisitHistory(faults=tuple(findings.errors))


def _with_empty_visits(found: VisitRows, years_of_empty: pd.Series) -> VisitRows:
    """Add the visits in use that have no rows, and that came after all those which have."""
    visits = found.visits
    last = visits.assign(previous=visits.index).drop_duplicates("plot_id", keep="last")
    later = last.assign(year=last["plot_id"].map(years_of_empty), is_recalled=False)
    later = later[later["year"] - last["year"] >= 1]
    return replace(found, visits=pd.concat([visits, later], ignore_index=True))


def _history_of(
    project: Project,
    found: VisitRows,
    plots: PlotSheet,
    trees_in_use: pd.DataFrame,
    findings: Findings,
) -> VisitHistory:
    """Check the rows of all visits, link them, and give them their heights and quantities."""
    visits, place = found.visits, place_of_plots(plots)
    sheet = with_formula_columns(_standing_rows(found), project)
    standing = _standing_trees(project, sheet, found, plots, findings)
    if findings.errors:
        return VisitHistory()
    rows = found.rows.drop(columns="area_m2").join(standing.drop(columns=["visit", "year"]))
    rows["plot_id"] = rows["visit"].map(visits["plot_id"])
    # A live row may describe no tree, or a seedling.
    rows = rows[(rows["state"] != LIVE) | (rows["trees_per_ha"] > 0)]
    is_blank = (rows["tag"] == "") & ~rows["state"].isin([LIVE, DEAD, CUT])
    remeasured = link_visits(Visits(visits, rows[~is_blank]), place[1] if place else None)
    if remeasured is None or remeasured.periods.empty:
        return VisitHistory()

    has_volumes = "sheet_volume_m3" in trees_in_use and bool(
        trees_in_use.loc[trees_in_use["live"], "sheet_volume_m3"].notna().all()
    )
    trees = completed_sizes(standing, remeasured, fills_volumes=has_volumes)
    # A species that has died out may lack an equation. The quantities are then missing.
    quiet = Findings()
    with quiet.attempt():
        trees, _ = tree_quantities(project, sheet, trees, quiet, place)
    trees = trees.reindex(
        columns=[
            *trees_in_use.columns.drop(["east_m", "north_m"], errors="ignore"),
            "visit",
            "year",
        ]
    )
    return VisitHistory(
        remeasured,
        _measured_visits(visits, trees, remeasured),
        is_recalled=bool(visits["is_recalled"][visits["previous"][remeasured.periods.index]].all()),
    )


def _standing_rows(found: VisitRows) -> Sheet:
    """Return the rows of standing trees, as a sheet in which each visit is a plot."""
    sheet, rows = found.sheet, found.rows
    is_standing = rows["state"].isin([LIVE, DEAD]) & sheet.filled("dbh_cm")
    is_standing &= ~gone_trees(sheet, rows["state"] == LIVE)
    # The other columns were asked about when the visit in use was read.
    needed = {*sheet.consulted, *subplot_headers(sheet)}
    unread = [header for header in sheet.unread if header not in needed]
    cells = sheet.cells.drop(columns=[] if sheet.convention else unread)
    cells = cells.assign(**{_VISIT_ID: rows["visit"].astype(str)})[is_standing]
    source = replace(sheet.source, where={}, columns={**sheet.source.columns, "visit": ""})
    return replace(sheet, cells=cells, source=source).with_quantity("plot_id", _VISIT_ID)


def _standing_trees(
    project: Project, sheet: Sheet, found: VisitRows, plots: PlotSheet, findings: Findings
) -> pd.DataFrame:
    """Return the checked trees of all visits, each expanded by the design of its own visit."""
    settings, visits = project.trees, found.visits
    assert settings is not None
    trees = read_trees(sheet, None, findings, settings.live, settings.dead, settings.cut)
    trees["area_m2"] = trees["area_m2"].fillna(found.rows["area_m2"])
    prisms = plots.by_plot(plots.sheet.positive("baf_m2_ha", Findings()))
    in_use = plots.plots[["area_m2"]].assign(
        baf_m2_ha=prisms.fillna(project.plots.prism_m2_ha or float("nan"))
    )
    designs = visits[list(in_use)].fillna(in_use.loc[visits["plot_id"]].set_axis(visits.index))
    subplots = [(subplot.limit_cm, subplot.size_m2 or 0.0) for subplot in settings.subplots]
    visit = trees["plot_id"].astype(int)
    trees = trees.assign(
        trees_per_ha=trees_per_hectare(trees.assign(plot_id=visit), designs, subplots),
        plot_id=visit.map(visits["plot_id"]),
        visit=visit,
        year=visit.map(visits["year"]),
        height_measured=trees["height_m"].notna(),
    )
    return trees[trees["trees_per_ha"] > 0]


def _measured_visits(
    visits: pd.DataFrame, trees: pd.DataFrame, remeasured: Remeasurements
) -> MeasuredVisits:
    """Return the visits with their trees. One that is recalled gives way to its own record."""
    felled = remeasured.trees[remeasured.trees["fate"] == CUT]
    cut = trees.loc[felled["row"]].assign(
        visit=felled["period"].to_numpy(),
        year=felled["period"].map(visits["year"]).to_numpy(),
        trees_per_ha=felled["trees_per_ha"].to_numpy(),
    )
    visits = visits.sort_values(["plot_id", "year"])
    by_plot = visits.groupby("plot_id")["year"]
    has_twin = (by_plot.diff() < ONE_VISIT_YEARS) | (by_plot.diff(-1) > -ONE_VISIT_YEARS)
    visits = visits[~(visits["is_recalled"] & has_twin)]
    return MeasuredVisits(
        visits[["plot_id", "year"]].rename_axis("visit"),
        trees[trees["visit"].isin(visits.index)].reset_index(drop=True),
        cut.reset_index(drop=True),
    )
