"""The plot table decides which visit is used, and the trees follow it."""

import re
from dataclasses import dataclass

import pandas as pd

from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import find_name, unaccented_key
from standwise.io.sheets.repeats import is_named_for_visit, is_visit
from standwise.io.sheets.selection import (
    LATEST,
    ONE_VISIT,
    as_dates,
    selecting_columns,
    visit_order,
)
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, counted, listing

_YEAR = re.compile(r"\d{4}([.,]0)?")


@dataclass(frozen=True)
class _Visits:
    """The visits of both tables, on a scale where the rows of one visit differ by less than 1."""

    tree_header: str
    plot_header: str
    of_trees: pd.Series
    """For each row of the tree table."""
    used: pd.Series
    """For each plot, the visit of the row that is used."""
    is_listed: pd.Series
    """For each tree, whether the plot table has a row for its visit, used or not."""
    slack: float
    """1 where years are compared with dates, since a visit can run into the next year."""


def at_visits_of_plots(trees: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the trees of the visit that the plot table gives each plot.

    A plot that has trees only at earlier visits had none at this one. A visit that ``where``
    names in ``[trees]`` is left to that setting.
    """
    if plots is None or not all("plot_id" in sheet.columns for sheet in (trees, plots)):
        return trees
    latest, chosen = _latest_columns(trees), _chosen_visit_columns(plots)
    if not latest and (not chosen or trees.convention or _chosen_visit_columns(trees)):
        return trees
    ids = as_spelled_in(trees.text("plot_id"), plots.text("plot_id"))
    pairs = [
        visits
        for tree_header in latest or visit_columns(trees, like=chosen)
        for plot_header in dict.fromkeys([*chosen, *visit_columns(plots, like=[tree_header])])
        if (visits := _compared(trees, tree_header, plots, plot_header, ids))
    ]
    if not chosen:
        # The one date of a plot may be that of its establishment, or of the flight.
        pairs = [visits for visits in pairs if _is_mostly_latest(visits, ids)]
    visits = max(pairs, key=lambda pair: pair.is_listed.sum(), default=None)
    if visits is None or (chosen and visits.is_listed[ids.notna()].mean() < 0.25):
        if latest and chosen:
            findings.errors += _ask_about_fewer_visits(trees, latest[0], plots, chosen[0], ids)
        return trees
    after = visits.of_trees - ids.map(visits.used)
    is_other = after.abs() >= 1 if chosen else after <= -1
    trees.consulted.add(visits.tree_header)
    is_emptied = is_other & ~ids.isin(ids[~is_other])
    # Where no plot was measured twice, an earlier date is likelier a slip than a clearing.
    has_remeasured = (is_other & ~is_emptied).any()
    findings.errors += trees.row_messages(
        is_emptied & ~visits.is_listed & ((after >= -visits.slack) | (not has_remeasured)),
        visits.tree_header,
        f"is a visit that {plots.name} does not have for that plot, and the plot has no trees at "
        f"the {visits.plot_header} given there. Correct one of the two, or add the visit's row.",
    )
    if is_other.any():
        findings.note(
            f"{trees.name}: {counted(is_other.sum(), 'row')} left out, as of other visits than "
            f"the {visits.plot_header} of their plots in {plots.name}."
        )
    return trees.keep_rows(~is_other)


def plots_visited_with(trees: Sheet, header: str, plots: Sheet) -> set[str]:
    """Return the plots that, by the plot table, were visited when the trees in use were."""
    visited: set[str] = set()
    for plot_header in visit_columns(plots, like=[header]):
        if scale := _on_one_scale(trees.cells[header].drop_duplicates(), plots.cells[plot_header]):
            of_trees, of_plots, _ = scale
            gaps = abs(of_plots.to_numpy()[:, None] - of_trees.to_numpy())
            visited.update(plots.text("plot_id")[(gaps < 1).any(axis=1)])
    return visited


def _latest_columns(sheet: Sheet) -> list[str]:
    conditions = zip(selecting_columns(sheet), sheet.source.where.values(), strict=True)
    return [header for header, value in conditions if value == LATEST]


def _chosen_visit_columns(sheet: Sheet) -> list[str]:
    """Return the columns by which ``where`` chooses among visits."""
    named = [header for header in selecting_columns(sheet) if _tells_visit(sheet.cells[header])]
    return list(dict.fromkeys([*_latest_columns(sheet), *named]))


def _tells_visit(cells: pd.Series) -> bool:
    name = unaccented_key(str(cells.name))
    is_named_for_date = re.fullmatch(r".*(dat[aeo]|datum|fecha|year|pvm).*", name)
    return is_named_for_visit(name, is_dated=bool(is_named_for_date) and is_visit(cells))


def visit_columns(sheet: Sheet, like: list[str]) -> list[str]:
    """Return the columns that may tell the visit, first those named as in the other table."""
    same = filter(None, (find_name(name, sheet.cells.columns) for name in like))
    others = (header for header, cells in sheet.cells.items() if _tells_visit(cells))
    return list(dict.fromkeys([*same, *others]))


def _on_one_scale(first: pd.Series, second: pd.Series) -> tuple[pd.Series, pd.Series, float] | None:
    """Return two columns of dates, years or visit numbers on one scale, and its slack."""
    first_dates, second_dates = as_dates(first), as_dates(second)
    if first_dates is not None and second_dates is not None:
        are_years = [any(map(_YEAR.fullmatch, cells.unique())) for cells in (first, second)]
        if any(are_years):
            return first_dates.dt.year, second_dates.dt.year, float(not all(are_years))
        # Read together, both columns take day and month in the same order.
        both = as_dates(pd.concat([first, second], ignore_index=True).rename(first.name))
        if both is not None and both.count() == first_dates.count() + second_dates.count():
            first_dates = both[: len(first)].set_axis(first.index)
            second_dates = both[len(first) :].set_axis(second.index)
        start = first_dates.min()
        return (first_dates - start) / ONE_VISIT, (second_dates - start) / ONE_VISIT, 0.0
    first_order = visit_order(first) if first_dates is None else first_dates.dt.year
    second_order = visit_order(second) if second_dates is None else second_dates.dt.year
    if first_order is None or second_order is None:
        return None
    return first_order, second_order, 0.0


def _all_rows(plots: Sheet, header: str) -> pd.DataFrame:
    """Return the ``plot`` and ``visit`` of the rows in use, followed by those left out."""
    rows = pd.concat([plots.cells, plots.left_out], ignore_index=True)
    ids = rows[plots.columns["plot_id"].header]
    return pd.DataFrame({"plot": ids, "visit": rows[header]}).fillna("")


def _compared(
    trees: Sheet, tree_header: str, plots: Sheet, plot_header: str, ids: pd.Series
) -> _Visits | None:
    rows = _all_rows(plots, plot_header)
    scale = _on_one_scale(trees.cells[tree_header], rows["visit"].rename(plot_header))
    if scale is None:
        return None
    of_trees, rows["visit"], slack = scale
    used = rows[: len(plots.cells)].groupby("plot")["visit"].max()
    pairs = pd.DataFrame({"plot": ids, "own": of_trees, "row": ids.index}).merge(rows, on="plot")
    listed = pairs.loc[(pairs["own"] - pairs["visit"]).abs() < 1, "row"]
    is_listed = ids.index.to_series().isin(listed)
    return _Visits(tree_header, plot_header, of_trees, used, is_listed, slack)


def _is_mostly_latest(visits: _Visits, ids: pd.Series) -> bool:
    """Return whether most plots' visit is the last one at which they have trees."""
    gaps = (visits.of_trees.groupby(ids).max() - visits.used).dropna()
    return bool((gaps.abs() < 1).mean() > 0.5)


def _ask_about_fewer_visits(
    trees: Sheet, tree_header: str, plots: Sheet, plot_header: str, ids: pd.Series
) -> list[str]:
    """Ask about plots that have trees at only some of their visits, if it is not known which."""
    of_trees = trees.cells[tree_header].groupby(ids).nunique()
    of_plots = _all_rows(plots, plot_header).groupby("plot")["visit"].nunique()
    fewer = of_trees.index[of_trees < of_plots.reindex(of_trees.index)]
    if fewer.empty:
        return []
    return [
        f"{trees.name} has trees for fewer visits to {listing(fewer)} than {plots.name} lists, "
        f"and its '{tree_header}' cannot be matched with '{plot_header}' there. So the trees of an "
        "earlier visit could be taken for the latest. Give both tables the same column of visits."
    ]
