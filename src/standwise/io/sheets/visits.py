"""Keep the trees of the visit that the plot table gives each plot.

Where plots were measured more than once, both tables may have a column of dates, years or visit
numbers. The two columns are put on a *common scale*, on which the rows of one visit differ by less
than 1, and trees of other visits are left out. This matters most for a plot that was cleared: its
latest trees are those of an earlier visit, and it must count as empty.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from standwise.io.sheets.dates import as_dates
from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import find_name, unaccented_key
from standwise.io.sheets.repeats import is_named_for_visit, is_visit
from standwise.io.sheets.selection import (
    LATEST,
    ONE_VISIT,
    selecting_columns,
    visit_order,
)
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing

MIN_SHARE_OF_MATCHED_TREES = 0.25
"""Trees follow a chosen visit only if the plot table lists the visits of this share of them."""

_YEAR = re.compile(r"\d{4}([.,]0)?")


class _CommonScale(NamedTuple):
    """The visits of the rows of both tables, as numbers that can be compared."""

    tree_visits: pd.Series
    plot_visits: pd.Series
    slack: float
    """1 where years are compared with dates, since a visit can run into the next year, or 0."""


@dataclass(frozen=True)
class _VisitMatch:
    """A column of visits in the tree table, compared with one in the plot table."""

    tree_header: str
    plot_header: str
    tree_visits: pd.Series
    """The visit of each row of the tree table, on the common scale."""
    visit_by_plot: pd.Series
    """For each plot id, the visit of the row that is used, on the common scale."""
    is_listed: pd.Series
    """For each tree, whether the plot table has a row for its visit, used or not."""
    slack: float
    """How far a visit may run past its recorded time: the ``slack`` of ``_CommonScale``."""


def at_visits_of_plots(trees: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the trees of the visit that the plot table gives each plot.

    A plot that has trees only at earlier visits had none at this one. A visit that ``where``
    names in ``[trees]`` is left to that setting.

    If the tables have matching columns of visits, the setting ``where`` of each decides:

    - Trees set to "latest", and a visit chosen for the plots: only that visit's trees stay.
    - Trees set to "latest", and none chosen for the plots: trees older than the plot's date go.
    - No "latest", and a visit chosen for the plots: only that visit's trees stay, unless the trees
      have a visit chosen too, or are the table of a programme such as FIA, which has its own keys.
    - Neither: all trees stay.

    Suppose that plot 7 is dated 2024, and all its trees 2019. If the plot table also has a row for
    plot 7 in 2019, the plot was cleared and counts as empty. If it has none, 2019 may be mistyped.
    The user is then asked, unless other plots have trees of two visits. The user is also asked
    if the trees are later than their plot, or within ``_CommonScale.slack`` before it.
    """
    if plots is None or not all("plot_id" in sheet.columns for sheet in (trees, plots)):
        return trees
    tree_headers, plot_headers = _latest_columns(trees), chosen_visit_columns(plots)
    trees_ask_for_latest, is_plot_visit_chosen = bool(tree_headers), bool(plot_headers)
    if not trees_ask_for_latest:
        if not is_plot_visit_chosen:
            return trees
        if trees.convention or chosen_visit_columns(trees):
            return trees
    ids = as_spelled_in(trees.text("plot_id"), plots.text("plot_id"))
    match = _best_match(trees, tree_headers, plots, plot_headers, ids)
    if match is None:
        if trees_ask_for_latest and is_plot_visit_chosen:
            findings.errors += _ask_about_fewer_visits(
                trees, tree_headers[0], plots, plot_headers[0], ids
            )
        return trees
    trees.consulted.add(match.tree_header)
    # How much later each tree was measured than its plot's visit. A gap of 1 is another visit.
    visits_later = match.tree_visits - ids.map(match.visit_by_plot)
    # If the user chose no visit of the plots, trees that are later than their plot's date stay.
    is_other_visit = visits_later.abs() >= 1 if is_plot_visit_chosen else visits_later <= -1
    # These trees' plots would be left with no trees at all.
    is_plot_emptied = is_other_visit & ~ids.isin(ids[~is_other_visit])
    # Where no plot was measured twice, an earlier date is likelier a slip than a clearing.
    has_remeasured_plots = (is_other_visit & ~is_plot_emptied).any()
    could_be_slip = (visits_later >= -match.slack) | (not has_remeasured_plots)
    findings.errors += trees.row_messages(
        is_plot_emptied & ~match.is_listed & could_be_slip,
        match.tree_header,
        f"is a visit that {plots.name} does not have for that plot, and the plot has no trees at "
        f"the {match.plot_header} given there. Correct one of the two, or add the visit's row.",
    )
    if is_other_visit.any():
        findings.note(
            f"{trees.name}: {counted(is_other_visit.sum(), 'row')} left out, as of other visits "
            f"than the {match.plot_header} of their plots in {plots.name}."
        )
    return trees.keep_rows(~is_other_visit)


def _best_match(
    trees: Sheet, tree_headers: list[str], plots: Sheet, plot_headers: list[str], ids: pd.Series
) -> _VisitMatch | None:
    """Return the pair of visit columns that agree on the most trees, or None if no pair agrees.

    The headers are those by which ``where`` chooses visits in each table, and either list may be
    empty. ``ids`` has each tree's plot as the plot table spells it.
    """
    is_plot_visit_chosen = bool(plot_headers)
    matches = []
    for tree_header in tree_headers or visit_columns(trees, like=plot_headers):
        candidates = [*plot_headers, *visit_columns(plots, like=[tree_header])]
        for plot_header in dict.fromkeys(candidates):
            if match := _match_visits(trees, tree_header, plots, plot_header, ids):
                matches.append(match)
    if not is_plot_visit_chosen:
        # The one date of a plot may be that of its establishment, or of the flight.
        matches = [match for match in matches if _is_mostly_latest(match, ids)]
    if not matches:
        return None
    best = max(matches, key=lambda match: match.is_listed.sum())
    if is_plot_visit_chosen and best.is_listed[ids.notna()].mean() < MIN_SHARE_OF_MATCHED_TREES:
        return None
    return best


def plots_visited_with(trees: Sheet, header: str, plots: Sheet) -> set[str]:
    """Return the plots that the plot table dates to one of the visits of the trees in use."""
    visited: set[str] = set()
    for plot_header in visit_columns(plots, like=[header]):
        scale = _on_common_scale(trees.cells[header].drop_duplicates(), plots.cells[plot_header])
        if scale:
            gaps = abs(scale.plot_visits.to_numpy()[:, None] - scale.tree_visits.to_numpy())
            visited.update(plots.text("plot_id")[(gaps < 1).any(axis=1)])
    return visited


def _latest_columns(sheet: Sheet) -> list[str]:
    """Return the columns that ``where`` sets to "latest"."""
    conditions = zip(selecting_columns(sheet), sheet.source.where.values(), strict=True)
    return [header for header, value in conditions if value == LATEST]


def chosen_visit_columns(sheet: Sheet) -> list[str]:
    """Return the columns by which ``where`` chooses among visits."""
    named = [header for header in selecting_columns(sheet) if _is_visit_column(sheet.cells[header])]
    return list(dict.fromkeys([*_latest_columns(sheet), *named]))


def _is_visit_column(cells: pd.Series) -> bool:
    """Return whether a column is named for the visit, or is named for a date and holds dates."""
    name = unaccented_key(str(cells.name))
    is_named_for_date = re.fullmatch(r".*(dat[aeo]|datum|fecha|year|pvm).*", name)
    return is_named_for_visit(name, is_dated=bool(is_named_for_date) and is_visit(cells))


def visit_columns(sheet: Sheet, like: list[str]) -> list[str]:
    """Return the columns that may give the visit, starting with those named as in ``like``."""
    same = filter(None, (find_name(name, sheet.cells.columns) for name in like))
    others = (header for header, cells in sheet.cells.items() if _is_visit_column(cells))
    return list(dict.fromkeys([*same, *others]))


def _on_common_scale(tree_cells: pd.Series, plot_cells: pd.Series) -> _CommonScale | None:
    """Put two columns of dates, years or visit numbers on one scale, or return None.

    - If either column is not dates, years or visit numbers are compared, so "visit 2" is 2.
    - If either has bare years, both are taken as years, so 2024-06-30 is 2024.
    - Full dates are counted from the first tree's, in units of ``ONE_VISIT`` (200 days).
    """
    tree_dates, plot_dates = as_dates(tree_cells), as_dates(plot_cells)
    if tree_dates is None or plot_dates is None:
        tree_visits = visit_order(tree_cells) if tree_dates is None else tree_dates.dt.year
        plot_visits = visit_order(plot_cells) if plot_dates is None else plot_dates.dt.year
        if tree_visits is None or plot_visits is None:
            return None
        return _CommonScale(tree_visits, plot_visits, slack=0.0)
    are_years = [any(map(_YEAR.fullmatch, cells.unique())) for cells in (tree_cells, plot_cells)]
    if any(are_years):
        slack = 0.0 if all(are_years) else 1.0
        return _CommonScale(tree_dates.dt.year, plot_dates.dt.year, slack)
    # Read together, both columns take day and month in the same order.
    both = as_dates(pd.concat([tree_cells, plot_cells], ignore_index=True).rename(tree_cells.name))
    if both is not None and both.count() == tree_dates.count() + plot_dates.count():
        tree_dates = both[: len(tree_cells)].set_axis(tree_cells.index)
        plot_dates = both[len(tree_cells) :].set_axis(plot_cells.index)
    start = tree_dates.min()
    return _CommonScale(
        (tree_dates - start) / ONE_VISIT, (plot_dates - start) / ONE_VISIT, slack=0.0
    )


def _all_plot_visits(plots: Sheet, header: str) -> pd.DataFrame:
    """Return the ``plot`` and ``visit`` of the rows in use, followed by those left out."""
    rows = pd.concat([plots.cells, plots.left_out], ignore_index=True)
    ids = rows[plots.columns["plot_id"].header]
    return pd.DataFrame({"plot": ids, "visit": rows[header]}).fillna("")


def _match_visits(
    trees: Sheet, tree_header: str, plots: Sheet, plot_header: str, ids: pd.Series
) -> _VisitMatch | None:
    """Compare one column of each table, or return None if they have no common scale."""
    plot_rows = _all_plot_visits(plots, plot_header)
    scale = _on_common_scale(trees.cells[tree_header], plot_rows["visit"].rename(plot_header))
    if scale is None:
        return None
    plot_rows["visit"] = scale.plot_visits
    rows_in_use = plot_rows[: len(plots.cells)]  # The rows that were left out come after these.
    tree_rows = pd.DataFrame({"plot": ids, "tree_visit": scale.tree_visits, "row": ids.index})
    pairs = tree_rows.merge(plot_rows, on="plot")
    listed_rows = pairs.loc[(pairs["tree_visit"] - pairs["visit"]).abs() < 1, "row"]
    return _VisitMatch(
        tree_header=tree_header,
        plot_header=plot_header,
        tree_visits=scale.tree_visits,
        visit_by_plot=rows_in_use.groupby("plot")["visit"].max(),
        is_listed=ids.index.to_series().isin(listed_rows),
        slack=scale.slack,
    )


def _is_mostly_latest(match: _VisitMatch, ids: pd.Series) -> bool:
    """Return whether most plots' visit is the last one at which they have trees."""
    gaps = (match.tree_visits.groupby(ids).max() - match.visit_by_plot).dropna()
    return bool((gaps.abs() < 1).mean() > 0.5)


def _ask_about_fewer_visits(
    trees: Sheet, tree_header: str, plots: Sheet, plot_header: str, ids: pd.Series
) -> list[str]:
    """Ask about plots that have trees at only some of their visits, if it is not known which."""
    visits_with_trees = trees.cells[tree_header].groupby(ids).nunique()
    listed_visits = _all_plot_visits(plots, plot_header).groupby("plot")["visit"].nunique()
    fewer = visits_with_trees.index[
        visits_with_trees < listed_visits.reindex(visits_with_trees.index)
    ]
    if fewer.empty:
        return []
    return [
        f"{trees.name} has trees for fewer visits to {listing(fewer)} than {plots.name} lists, "
        f"and its '{tree_header}' cannot be matched with '{plot_header}' there. So the trees of an "
        "earlier visit could be taken for the latest. Give both tables the same column of visits."
    ]
