"""Trees that would be counted twice: on two visits, or entered again."""

import re

import numpy as np
import pandas as pd
from scipy.special import chdtr

from standwise.io.sheets.conventions import FVS_TREES
from standwise.io.sheets.ids import STAND_WORDS
from standwise.io.sheets.names import toml_text, unaccented_key
from standwise.io.sheets.selection import ONE_VISIT, as_dates, selecting_columns, visit_setting
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

_VISIT = re.compile(
    r"(?!.*(height|diam|dbh|point|by$|crew))"
    r"(.*(visit|census|campa[gin]|kampagne|aufnahme|inventur|remeas|occasion|medicao|medicion).*"
    r"|(inv|inventory|inventaire|inventario|survey|measurement|meas|mesure|messung|cycle|ciclo"
    r"|periode?|round|passage|event|season|saison|time|yr|jahr|annee|an|ano|anno|ar|vuosi|rok|jaar)"
    r"(id|no|nr|num|number|yr|round|period)?)"
)
_OF_THE_TREE = re.compile(
    r"plant|pflanz|birth|estab|origin|germ|regen|cohort|death|died|dead|mort|fell|cut|harvest|tag"
    r"|first|recruit|ingrow|edit|modif|updat|creat|enter|prev|core|pith|age|alter"
)
_SUBPLOT = re.compile(r"sub(p|plot|parcela)|quad|sector|sektor|nest|point|stem|tige|fuste|bole")
_STAND = re.compile(f"({STAND_WORDS})(id|no|nr|number)?")

PASTED_NATS = 25.0
"""A run of rows that chance repeats once in e to this power was pasted."""
MOST_FORKS = 4


def check_repeats(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> None:
    """Forks may share a tree's number, but rows entered twice or two visits double a plot."""
    places = [header for header in sheet.unread if _SUBPLOT.match(unaccented_key(header))]
    if sheet.convention is FVS_TREES:
        places += [sheet.column_text(name).name for name in ("Plot_ID", "StandPlot_ID")]
    places = [h for h in places if h and sheet.cells[h].nunique() < len(sheet.cells) / 2]
    tags = _codes(sheet.cells[places].assign(plot=trees["plot_id"], tag=sheet.text("tree_id")))
    tags = tags.where(sheet.filled("tree_id") & (tags.map(tags.value_counts()) <= MOST_FORKS))
    errors = _several_visits(sheet, trees, tags) or _several_stands(sheet, trees)
    if not errors and sheet.declared.get("tree_id") != []:
        errors = _entered_twice(sheet, trees, tags)
    findings.errors += errors
    if not errors:
        findings.note(
            *sheet.row_messages(
                tags.duplicated() & tags.notna(),
                "tree_id",
                "comes again within its plot. Every row is counted as a stem.",
            )
        )


def is_visit(cells: pd.Series) -> bool:
    """Whether a column is named for the visit, or holds dates or years."""
    return bool(_VISIT.fullmatch(unaccented_key(cells.name))) or as_dates(cells) is not None


def is_named_for_visit(name: str, is_dated: bool) -> bool:
    """Return whether a plain name is that of a visit, or of a date other than a tree's own."""
    is_of_tree = _OF_THE_TREE.search(name.replace("passage", ""))
    return bool(_VISIT.fullmatch(name) or is_dated) and not is_of_tree


def _codes(cells: pd.DataFrame) -> pd.Series:
    """A number for each distinct row."""
    return cells.groupby(list(cells.columns), sort=False, dropna=False).ngroup()


def _several_visits(sheet: Sheet, trees: pd.DataFrame, tags: pd.Series) -> list[str]:
    if sheet.declared.get("visit") == []:
        return []
    plots = trees["plot_id"]
    visits = sheet.text("visit").where(sheet.filled("visit"))
    header, later = visits.name, visits.notna() & _differs(visits, plots)
    if later.any() and (dates := as_dates(sheet.text("visit"))) is not None:
        later &= (dates - dates.groupby(plots).transform("first")).abs() >= ONE_VISIT
    is_settled = later.any() or (sheet.convention and "visit" in sheet.columns)
    for other in [] if is_settled else sheet.unread:
        if other not in selecting_columns(sheet) and _tells_visits(sheet.cells[other], trees, tags):
            header, later = other, _differs(sheet.cells[other], plots)
            break
    if not later.any():
        is_again = tags.duplicated() & tags.notna() & _is_remeasured(tags, trees, is_exact=False)
        return sheet.row_messages(
            is_again,
            "tree_id",
            "comes again with nearly the same diameter, as on a second visit. Keep the visit "
            f"nearest to the flight, or {sheet.how_to_ignore('visit')}.",
        )
    return sheet.row_messages(
        later,
        header,
        "differs within a plot, so its trees would be counted for each visit. Choose the one "
        f"nearest to the flight in [trees], as in {visit_setting(sheet.cells[header])}; or "
        f"{sheet.how_to_ignore('visit')}.",
    )


def _differs(values: pd.Series, plots: pd.Series) -> pd.Series:
    return values != values.groupby(plots).transform("first")


def _splits_a_plot(values: pd.Series, plots: pd.Series) -> bool:
    """Whether more of some plot's rows depart from its commonest value than slips would explain."""
    sizes = values.groupby(plots).value_counts().groupby(level=0).agg(["max", "sum"])
    rest = sizes["sum"] - sizes["max"]
    return bool(((rest >= 2) & (rest >= 0.2 * sizes["sum"])).any())


def _tells_visits(cells: pd.Series, trees: pd.DataFrame, tags: pd.Series) -> bool:
    """By its name, by its dates, or because the same trees come under each of its values."""
    plots, name = trees["plot_id"], unaccented_key(cells.name)
    counts = cells.groupby(plots).nunique()
    if counts.max() < 2 or counts.median() > 8:
        return False
    if not _OF_THE_TREE.search(name.replace("passage", "")):
        dates = as_dates(cells)
        if dates is not None:
            is_late = dates.groupby(plots).transform("max") - dates >= ONE_VISIT
            if _splits_a_plot(is_late, plots):
                return True
        elif _VISIT.fullmatch(name) and _splits_a_plot(cells[cells != ""], plots):
            return counts.max() <= 8
    if tags.notna().any():
        is_told = not pd.concat([tags, cells], axis=1)[tags.notna()].duplicated().any()
        return is_told and _is_remeasured(tags, trees)
    return counts.max() <= 4 and _has_same_trees(cells, trees)


def _has_same_trees(cells: pd.Series, trees: pd.DataFrame) -> bool:
    """Whether a column's two commonest values split the plots more evenly than chance ever does.

    Within a plot and species, two parts of different trees differ in mean diameter by about its
    standard error. Two visits differ by little more than their common growth.
    """
    first, second = (
        trees["dbh_cm"][cells == value].groupby([trees["plot_id"], trees["species"]])
        for value in cells.value_counts().index[:2]
    )
    gaps = first.mean() - second.mean()
    variances = first.var() / first.size() + second.var() / second.size()
    gaps, variances = gaps[variances > 0], variances[variances > 0]
    if len(gaps) < 3:
        return False
    squares = (gaps - gaps.median()) ** 2 / variances
    return squares.mean() < 0.3 and chdtr(len(squares) - 1, squares.sum()) < 1e-5


def _is_remeasured(tags: pd.Series, trees: pd.DataFrame, is_exact: bool = True) -> bool:
    """Whether the second diameter under a tag follows the first, as those of other trees do not.

    Without ``is_exact``, diameters that are mostly the very same do not count.
    """
    before = trees["dbh_cm"].groupby(tags).shift()
    pairs = pd.DataFrame({"before": before, "after": trees["dbh_cm"]}).dropna()
    if len(pairs) < 10 or (not is_exact and (pairs["before"] == pairs["after"]).mean() > 0.5):
        return False
    plots = trees["plot_id"][pairs.index]
    is_most = plots.map(plots.value_counts()) > 0.3 * plots.map(trees["plot_id"].value_counts())
    within = np.log(pairs) - np.log(pairs).groupby(plots).transform("mean")
    within = within[is_most]
    return len(within) >= 10 and within.std().min() > 0 and within.corr().iloc[0, 1] > 0.93


def _several_stands(sheet: Sheet, trees: pd.DataFrame) -> list[str]:
    """Plots of the same number in different stands would be taken for one."""
    for header in [] if "plot_id" in sheet.declared else sheet.unread:
        cells, plots = sheet.cells[header], trees["plot_id"]
        if (
            _STAND.fullmatch(unaccented_key(header))
            and (cells.groupby(plots).nunique() > 1).mean() > 0.5
        ):
            own = toml_text(sheet.columns["plot_id"].header)
            return sheet.row_messages(
                _differs(cells, plots),
                header,
                "differs within most plots. If their numbers start again in each, set columns = "
                f"{{ plot_id = [{toml_text(header)}, {own}] }} in [plots] and [trees]; if not, "
                f"columns = {{ plot_id = {own} }} in [trees].",
            )
    return []


def _entered_twice(sheet: Sheet, trees: pd.DataFrame, tags: pd.Series) -> list[str]:
    plots = trees["plot_id"]
    signs = trees[["plot_id", "species", "dbh_cm", "height_m", "live"]]
    # A database numbers every row anew, whatever is in it.
    others = [h for h in sheet.cells.columns if not sheet.cells[h].is_unique]
    rows = _codes(pd.concat([signs, sheet.cells[others]], axis=1, ignore_index=True))
    if (tagged := tags.notna() & trees["dbh_cm"].notna()).any():
        same = signs[["dbh_cm"]].assign(tag=tags).duplicated() & tagged
        has_forks = (tags.duplicated() & tagged & ~same).any()
        is_most = same.groupby(plots).transform("mean") > 0.4
        pasted = same & (is_most | (rows.duplicated() & (not has_forks)))
        if pasted.any():
            return sheet.row_messages(
                pasted,
                "tree_id",
                "comes again with the same diameter. Remove the second entries, or "
                f"{sheet.how_to_ignore('tree_id')}.",
            )
    return sheet.row_messages(
        _in_pasted_run(rows, plots) | _in_doubled_plot(rows, plots),
        None,
        "earlier rows come again, more of them than chance explains. Remove the second entries; "
        'or if each is a tree, set columns = { tree_id = "" } in [trees].',
    )


def _in_pasted_run(rows: pd.Series, plots: pd.Series) -> pd.Series:
    """Rows that repeat a run of earlier ones of their plot, too long and varied to be chance."""
    order = plots.sort_values(kind="stable").index
    row, plot = rows[order], plots[order]
    position = pd.Series(np.arange(len(row)), index=order)
    first = position.groupby([row, row.shift(-1, fill_value=-1), row.shift(-2, fill_value=-1)])
    offset = position - first.transform("first")
    offset = offset.where(offset > 0).groupby(plot).ffill(limit=2).fillna(0).astype(int)
    offset = offset.where(row.to_numpy() == row.to_numpy()[position - offset], 0)
    run = (offset != offset.shift()).cumsum()[offset > 0]
    share = row.map(row.value_counts()) / plot.map(plot.value_counts())
    # Sorted rows repeat their neighbours as a matter of course.
    surprise = -np.log(share).where(row != row.shift(), 0).groupby(run).transform("sum")
    is_varied = row.groupby(run).transform("nunique") >= 6
    return ((surprise > PASTED_NATS) & is_varied).reindex(rows.index, fill_value=False)


def _in_doubled_plot(rows: pd.Series, plots: pd.Series) -> pd.Series:
    """Second entries on plots where every row comes an even number of times, in any order."""
    is_even = (rows.map(rows.value_counts()) % 2 == 0).groupby(plots).transform("all")
    kinds = rows.groupby(plots).transform("nunique")
    # A sheet of small plots is judged as a whole.
    is_sure = (kinds >= 14) | (is_even.all() and rows.nunique() >= 14 and kinds.max() > 1)
    return is_even & is_sure & (rows.groupby(rows).cumcount() % 2 == 1)
