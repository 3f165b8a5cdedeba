"""Find trees that would be counted twice.

There are three usual causes, which are tested in this order:

1. The sheet holds several visits to the same plots.
2. Plots of different stands have the same number, and so are taken for one plot.
3. Rows were entered or pasted twice.

Repeats can also be innocent. The stems of a forked tree may share its number, and two trees may
have the same species and diameter. So most tests ask for more repetition than chance would give.

``trees`` is the table that ``read_trees`` builds. ``tags`` has an integer for each combination of
plot, subplot and tree number, and is missing where a row has no usable tree number.
"""

import re

import numpy as np
import pandas as pd
import scipy  # It loads a subpackage on first use.

from standwise.io.sheets.conventions import FVS_TREES
from standwise.io.sheets.dates import as_dates
from standwise.io.sheets.ids import STAND_WORDS
from standwise.io.sheets.names import toml_text, unaccented_key
from standwise.io.sheets.selection import ONE_VISIT, selecting_columns, visit_setting
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

_VISIT_HEADER = re.compile(
    r"(?!.*(height|diam|dbh|point|by$|crew))"
    r"(.*(visit|census|campa[gin]|kampagne|aufnahme|inventur|remeas|occasion|medicao|medicion).*"
    r"|(inv|inventory|inventaire|inventario|survey|measurement|meas|mesure|messung|cycle|ciclo"
    r"|periode?|round|passage|event|season|saison|time|yr|jahr|annee|an|ano|anno|ar|vuosi|rok|jaar)"
    r"(id|no|nr|num|number|yr|round|period)?)"
)
"""Matches the whole key of a header such as "Visit", "Census no" or "Inv_Yr", but not "Visit crew".
A key is a header in lower case, without accents, spaces or punctuation."""
_TREE_EVENT = re.compile(
    r"plant|pflanz|birth|estab|origin|germ|regen|cohort|death|died|dead|mort|fell|cut|harvest|tag"
    r"|first|recruit|ingrow|edit|modif|updat|creat|enter|prev|core|pith|age|alter"
)
"""Words that show a date to be of an event in a tree's life or record, and not of a visit.
Examples are "Year planted", "Death date" and "Last modified"."""
_SUBPLOT_HEADER = re.compile(
    r"sub(p|plot|parcela)|quad|sector|sektor|nest|point|stem|tige|fuste|bole"
)
"""Matches the start of the key of a header such as "Subplot", "Quadrat" or "Stem no"."""
_STAND_HEADER = re.compile(f"({STAND_WORDS})(id|no|nr|number)?")
"""Matches the whole key of a header such as "Stand", "Stand ID" or "Compartment no"."""

MAX_ROWS_PER_TAG = 4
"""A tree number that comes more often than this within a plot does not identify a tree."""
MAX_VISITS = 8
"""A column with more values than this within a plot is not taken for the visit."""
MAX_VISITS_WITHOUT_TAGS = 4
"""The same limit, where only the diameters can show that the trees are the same."""
MIN_REMEASURED_TREES = 10
"""It takes this many pairs of rows with the same tag to show a second visit."""
MIN_REMEASURED_CORRELATION = 0.93
"""Two visits to the same trees give log diameters that correlate better than this within plots."""
MIN_PASTED_SURPRISE = 25.0
"""A run of rows was pasted if the chance of its repeating is below e to minus this power."""
MIN_DISTINCT_ROWS_IN_RUN = 6
"""A repeated run with fewer different rows than this is not taken to be pasted."""
MIN_DISTINCT_ROWS_DOUBLED = 14
"""With this many different rows, it is no accident if each comes an even number of times."""
MIN_SHARE_REMEASURED = 0.3
"""A second visit repeats about half of a plot's rows. Forks repeat less than this share."""
MIN_SHARE_DOUBLED = 0.4
"""A plot that was entered twice has repeats on half of its rows, and so on more than this."""
MIN_ROWS_OF_OTHER_VISIT = 2
"""If fewer of a plot's rows than this have another date, they may be slips."""
MIN_SHARE_OF_OTHER_VISIT = 0.2
"""Rows with another date may also be slips if they are less than this share of their plot's."""
MIN_GROUPS_COMPARED = 3
"""``has_same_trees`` needs this many combinations of plot and species."""
MAX_MEAN_SQUARE = 0.3
"""The same trees give a mean squared standardised gap below this. Different trees give about 1."""
MEDIAN_SQUARE, MIN_CLOSE_SHARE = 0.455, 0.75
"""Different trees give half of those squares below this, and the same trees over this share."""
MAX_CHANCE = 1e-5
"""The significance level of ``has_same_trees``. It is strict, as every column is tested."""


def check_repeats(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> None:
    """Add an error if trees seem to be counted twice, or else a note on any repeated numbers."""
    # The tests only ask which rows share a plot, which numbers tell far faster than text.
    trees = trees.assign(plot_id=pd.factorize(trees["plot_id"])[0])
    tags = _tree_tags(sheet, trees)
    errors = _ask_about_visits(sheet, trees, tags) or _ask_about_stands(sheet, trees)
    # ``declared.get`` gives [] for columns = { tree_id = "" }, by which the user says that every
    # row is a tree. It gives None if the setting does not mention tree_id.
    if not errors and sheet.declared.get("tree_id") != []:
        errors = _ask_about_double_entries(sheet, trees, tags)
    findings.errors += errors
    if not errors:
        findings.note(
            *sheet.row_messages(
                tags.duplicated() & tags.notna(),
                "tree_id",
                "comes again within its plot. Every row is counted as a stem.",
            )
        )


def subplot_headers(sheet: Sheet) -> list[str]:
    """Return the columns within whose values the trees' numbers may start again."""
    headers = [header for header in sheet.unread if _SUBPLOT_HEADER.match(unaccented_key(header))]
    if sheet.convention is FVS_TREES:
        headers += [sheet.column_text(name).name for name in ("Plot_ID", "StandPlot_ID")]
    # A column that differs on most rows is not a subplot, and would make every tag unique.
    return [
        header
        for header in headers
        if header and sheet.cells[header].nunique() < len(sheet.cells) / 2
    ]


def _tree_tags(sheet: Sheet, trees: pd.DataFrame) -> pd.Series:
    """Return an integer for each combination of plot, subplot and tree number, or else NaN."""
    if "tree_id" not in sheet.columns:
        return pd.Series(np.nan, trees.index)
    parts = sheet.cells[subplot_headers(sheet)].assign(
        plot=trees["plot_id"], tag=sheet.text("tree_id")
    )
    tags = _number_distinct_rows(parts)
    rows_per_tag = tags.map(tags.value_counts())
    return tags.where(sheet.filled("tree_id") & (rows_per_tag <= MAX_ROWS_PER_TAG))


def is_visit(cells: pd.Series) -> bool:
    """Return whether a column is named for the visit, or holds dates or years."""
    return bool(_VISIT_HEADER.fullmatch(unaccented_key(cells.name))) or as_dates(cells) is not None


def is_named_for_visit(name: str, is_dated: bool) -> bool:
    """Return whether a header's key names a visit, or a date that is not of a tree's own event."""
    return bool(_VISIT_HEADER.fullmatch(name) or is_dated) and not _names_tree_event(name)


def _names_tree_event(name: str) -> bool:
    """Return whether a header's key speaks of something such as planting, death or tagging."""
    # "passage" is French for a visit, but has "age" in it.
    return bool(_TREE_EVENT.search(name.replace("passage", "")))


def _number_distinct_rows(cells: pd.DataFrame) -> pd.Series:
    """Return an integer for each row, which is the same for rows with the same cells."""
    return cells.groupby(list(cells.columns), sort=False, dropna=False).ngroup()


def _ask_about_visits(sheet: Sheet, trees: pd.DataFrame, tags: pd.Series) -> list[str]:
    """Ask about several visits to a plot, shown by a column or by trees that come again."""
    # An empty list means that the user has set columns = { visit = "" } to turn this check off.
    if sheet.declared.get("visit") == []:
        return []
    header, is_other_visit = _find_other_visits(sheet, trees, tags)
    if is_other_visit.any():
        return sheet.row_messages(
            is_other_visit,
            header,
            "differs within a plot, so its trees would be counted for each visit. Choose the one "
            f"nearest to the flight in [trees], as in {visit_setting(sheet.cells[header])}; or "
            f"{sheet.how_to_ignore('visit')}.",
        )
    if not _is_remeasured(tags, trees, allow_identical=False):
        return []
    return sheet.row_messages(
        tags.duplicated() & tags.notna(),
        "tree_id",
        "comes again with nearly the same diameter, as on a second visit. Keep the visit "
        f"nearest to the flight, or {sheet.how_to_ignore('visit')}.",
    )


def _find_other_visits(sheet: Sheet, trees: pd.DataFrame, tags: pd.Series) -> tuple[str, pd.Series]:
    """Return the column of visits, and which rows are of another visit than their plot's first row.

    The expected column ``visit`` is tried first, and then every column that is not read.
    """
    plots = trees["plot_id"]
    visits = sheet.text("visit").where(sheet.filled("visit"))
    is_other_visit = visits.notna()
    if is_other_visit.any():
        is_other_visit &= _differs_from_first(visits, plots)
    if is_other_visit.any() and (dates := as_dates(sheet.text("visit"))) is not None:
        is_other_visit &= (dates - dates.groupby(plots).transform("first")).abs() >= ONE_VISIT
    # The other columns need no search if a visit was found, or a programme defines the column.
    has_programme_visits = sheet.convention is not None and "visit" in sheet.columns
    is_settled = is_other_visit.any() or has_programme_visits
    if not is_settled:
        for header in sheet.unread:
            cells = sheet.cells[header]
            if header not in selecting_columns(sheet) and _separates_visits(cells, trees, tags):
                return header, _differs_from_first(cells, plots)
    return visits.name, is_other_visit


def _differs_from_first(values: pd.Series, plots: pd.Series) -> pd.Series:
    """Return which rows have another value than the first of their plot."""
    return values != values.groupby(plots).transform("first")


def _splits_a_plot(values: pd.Series, plots: pd.Series) -> bool:
    """Return whether some plot has more rows off its commonest value than slips would explain.

    That takes at least two rows, and at least a fifth of the plot's rows.
    """
    counts = values.groupby(plots).value_counts().groupby(level=0).agg(["max", "sum"])
    other_rows = counts["sum"] - counts["max"]
    are_several = other_rows >= MIN_ROWS_OF_OTHER_VISIT
    are_many = other_rows >= MIN_SHARE_OF_OTHER_VISIT * counts["sum"]
    return bool((are_several & are_many).any())


def _separates_visits(cells: pd.Series, trees: pd.DataFrame, tags: pd.Series) -> bool:
    """Return whether a column tells several visits apart.

    The column must vary within some plot. There are three kinds of evidence, tried in this order:

    1. It holds dates, and part of a plot is at least ``ONE_VISIT`` earlier than the plot's latest.
    2. It holds no dates, but is named for the visit, and its values split a plot.
    3. The same trees come under its different values, judging by their tags and diameters, or by
       their diameters alone if there are no tags.

    The first two do not apply to a column that is named for an event such as planting or death.
    """
    plots, name = trees["plot_id"], unaccented_key(cells.name)
    values_per_plot = cells.groupby(plots).nunique()
    if values_per_plot.max() < 2 or values_per_plot.median() > MAX_VISITS:
        return False
    if not _names_tree_event(name):
        dates = as_dates(cells)
        if dates is not None:
            is_earlier_visit = dates.groupby(plots).transform("max") - dates >= ONE_VISIT
            if _splits_a_plot(is_earlier_visit, plots):
                return True
        elif _VISIT_HEADER.fullmatch(name) and _splits_a_plot(cells[cells != ""], plots):
            return values_per_plot.max() <= MAX_VISITS
    # With tree numbers, each must come only once for each value, and with a similar diameter.
    if tags.notna().any():
        tags_with_values = pd.concat([tags, cells], axis=1)[tags.notna()]
        separates_repeated_tags = not tags_with_values.duplicated().any()
        return separates_repeated_tags and _is_remeasured(tags, trees)
    return values_per_plot.max() <= MAX_VISITS_WITHOUT_TAGS and has_same_trees(cells, trees)


def has_same_trees(cells: pd.Series, trees: pd.DataFrame) -> bool:
    """Return whether the same trees seem to come under a column's two commonest values.

    Within a plot and species, two sets of different trees differ in mean diameter by about the
    standard error of that difference. Two visits to the same trees differ by little more than their
    common growth. So this is a chi-squared test for differences that vary too *little*. Cutting and
    ingrowth move the means of some plots far, so it is also enough that most differences are close.
    """
    first, second = (
        trees["dbh_cm"][cells == value].groupby([trees["plot_id"], trees["species"]])
        for value in cells.value_counts().index[:2]
    )
    gaps = first.mean() - second.mean()
    variances = first.var() / first.size() + second.var() / second.size()
    gaps, variances = gaps[variances > 0], variances[variances > 0]
    if len(gaps) < MIN_GROUPS_COMPARED:
        return False
    # The median gap is the growth. For different trees, these squares would average about 1.
    squares = (gaps - gaps.median()) ** 2 / variances
    lower_tail_probability = scipy.special.chdtr(len(squares) - 1, squares.sum())
    if squares.mean() < MAX_MEAN_SQUARE and lower_tail_probability < MAX_CHANCE:
        return True
    close = int((squares < MEDIAN_SQUARE).sum())
    chance = scipy.special.bdtrc(close - 1, len(squares), 0.5)
    return close > MIN_CLOSE_SHARE * len(squares) and chance < MAX_CHANCE


def _is_remeasured(tags: pd.Series, trees: pd.DataFrame, allow_identical: bool = True) -> bool:
    """Return whether the rows that share a tag have diameters as alike as one tree's would be.

    Without ``allow_identical``, the answer is False if most pairs have the very same diameter,
    which points to double entry and not to a second visit.
    """
    previous_dbh = trees["dbh_cm"].groupby(tags).shift()
    pairs = pd.DataFrame({"before": previous_dbh, "after": trees["dbh_cm"]}).dropna()
    if len(pairs) < MIN_REMEASURED_TREES:
        return False
    if not allow_identical and (pairs["before"] == pairs["after"]).mean() > 0.5:
        return False
    plots = trees["plot_id"][pairs.index]
    pairs_in_plot = plots.map(plots.value_counts())
    rows_in_plot = plots.map(trees["plot_id"].value_counts())
    # Plot means are removed, since any two trees of one plot tend to be alike.
    deviations = np.log(pairs) - np.log(pairs).groupby(plots).transform("mean")
    deviations = deviations[pairs_in_plot > MIN_SHARE_REMEASURED * rows_in_plot]
    return (
        len(deviations) >= MIN_REMEASURED_TREES
        and deviations.std().min() > 0
        and deviations.corr().loc["before", "after"] > MIN_REMEASURED_CORRELATION
    )


def _ask_about_stands(sheet: Sheet, trees: pd.DataFrame) -> list[str]:
    """Ask about a column of stands that differs within most plots.

    It suggests that plots of the same number in different stands are being taken for one.
    """
    if "plot_id" in sheet.declared:
        return []
    plots = trees["plot_id"]
    for header in sheet.unread:
        if not _STAND_HEADER.fullmatch(unaccented_key(header)):
            continue
        stands = sheet.cells[header]
        has_several_stands = stands.groupby(plots).nunique() > 1
        if has_several_stands.mean() > 0.5:
            id_header = toml_text(sheet.columns["plot_id"].header)
            return sheet.row_messages(
                _differs_from_first(stands, plots),
                header,
                "differs within most plots. If their numbers start again in each, set columns = "
                f"{{ plot_id = [{toml_text(header)}, {id_header}] }} in [plots] and [trees]; if "
                f"not, columns = {{ plot_id = {id_header} }} in [trees].",
            )
    return []


def _ask_about_double_entries(sheet: Sheet, trees: pd.DataFrame, tags: pd.Series) -> list[str]:
    """Ask about rows that were entered twice, judging by tree numbers and then by whole rows."""
    plots = trees["plot_id"]
    is_tagged = tags.notna() & trees["dbh_cm"].notna()
    measurements = trees[["plot_id", "species", "dbh_cm", "height_m", "live"]]
    # A database gives every row a new number, so columns without any repeat are ignored.
    headers = [header for header in sheet.cells.columns if not sheet.cells[header].is_unique]
    contents = pd.concat([measurements, sheet.cells[headers]], axis=1, ignore_index=True)
    # Whole rows are slow to compare, and one whose size is unique on its plot has no equal.
    may_repeat = trees.duplicated(["plot_id", "dbh_cm", "height_m"], keep=False)
    row_codes = pd.Series(len(trees) + np.arange(len(trees)), trees.index)
    row_codes[may_repeat] = _number_distinct_rows(contents[may_repeat])
    if is_tagged.any():
        # ``is_tagged`` marks the rows with a tag and a diameter. ``repeats_diameter`` marks those
        # that repeat both from an earlier row. Such a row ``is_second_entry`` if over 40% of its
        # plot's rows are such repeats (``is_plot_doubled``), or if it repeats a whole row in a
        # sheet without forks (``is_exact_copy``). For example, take tree 7 twice at 31 cm, in equal
        # rows on a plot of 20. The second is reported, unless the sheet also has, say, tree 9 at
        # both 18 and 24 cm, which shows that forks share a number.
        repeats_diameter = trees[["dbh_cm"]].assign(tag=tags).duplicated() & is_tagged
        # If forks share a number in this sheet, two of their stems may be equal by chance. A repeat
        # then counts only where nearly half of the plot's rows are repeats.
        has_forks = (tags.duplicated() & is_tagged & ~repeats_diameter).any()
        is_plot_doubled = repeats_diameter.groupby(plots).transform("mean") > MIN_SHARE_DOUBLED
        is_exact_copy = row_codes.duplicated() & (not has_forks)
        is_second_entry = repeats_diameter & (is_plot_doubled | is_exact_copy)
        if is_second_entry.any():
            return sheet.row_messages(
                is_second_entry,
                "tree_id",
                "comes again with the same diameter. Remove the second entries, or "
                f"{sheet.how_to_ignore('tree_id')}.",
            )
    return sheet.row_messages(
        _is_entered_again(row_codes, plots),
        None,
        "earlier rows come again, more of them than chance explains. Remove the second entries; "
        'or if each is a tree, set columns = { tree_id = "" } in [trees].',
    )


def _has_many_repeats(is_repeat: pd.Series, plots: pd.Series) -> pd.Series:
    """Return which rows are on a plot with enough repeats for a pasted run or a doubling.

    One is enough if every plot has one, since the whole sheet may then be doubled.
    """
    repeats = is_repeat.groupby(plots).transform("sum")
    return (repeats >= MIN_DISTINCT_ROWS_IN_RUN) | (repeats > 0).all()


def _is_entered_again(row_codes: pd.Series, plots: pd.Series) -> pd.Series:
    """Return which rows are in a pasted run, or are second entries on a doubled plot."""
    is_suspect = _has_many_repeats(row_codes.duplicated(), plots)
    if not is_suspect.any():
        return is_suspect
    is_pasted = _in_pasted_run(row_codes[is_suspect], plots[is_suspect])
    return is_pasted.reindex(plots.index, fill_value=False) | _in_doubled_plot(row_codes, plots)


def _in_pasted_run(row_codes: pd.Series, plots: pd.Series) -> pd.Series:
    """Return which rows repeat an earlier run of their plot that is too long to be chance.

    ``row_codes`` is the same integer for rows with the same contents.

    A row's *lag* is how far back its original lies, or 0 if it is no copy. In the rows A B C D A B
    C D, the last four have a lag of 4, and form one run. Each is a quarter of the plot's rows, so
    the run's *surprise* is -4 ln(1/4) = 5.5, which is far below ``MIN_PASTED_SURPRISE``.
    """
    order = plots.sort_values(kind="stable").index
    codes, plots = row_codes[order], plots[order]
    position = pd.Series(np.arange(len(codes)), index=order)

    # For each three consecutive rows, find how far back the same three first occur.
    triples = [codes, codes.shift(-1, fill_value=-1), codes.shift(-2, fill_value=-1)]
    lag = position - position.groupby(triples).transform("first")
    # The last two rows of a run start no repeated triple, so they take the lag of the row before.
    carried_lag = lag.where(lag > 0).groupby(plots).ffill(limit=2)
    lag = carried_lag.fillna(0).astype(int)
    # A carried lag holds only if the row does equal the one that far back.
    repeats_earlier_row = codes.to_numpy() == codes.to_numpy()[position - lag]
    lag = lag.where(repeats_earlier_row, 0)
    # Consecutive rows with the same lag form one run.
    run_numbers = (lag != lag.shift()).cumsum()[lag > 0]

    # A row matches by chance with a probability equal to its share of the plot's rows. The surprise
    # of a run is minus the log of their product. A row that equals the one above it adds nothing,
    # because sorted rows repeat their neighbours as a matter of course.
    share = codes.map(codes.value_counts()) / plots.map(plots.value_counts())
    log_chance = np.log(share).where(codes != codes.shift(), 0)
    surprise = -log_chance.groupby(run_numbers).transform("sum")
    is_varied = codes.groupby(run_numbers).transform("nunique") >= MIN_DISTINCT_ROWS_IN_RUN
    is_pasted = (surprise > MIN_PASTED_SURPRISE) & is_varied
    return is_pasted.reindex(row_codes.index, fill_value=False)


def _in_doubled_plot(row_codes: pd.Series, plots: pd.Series) -> pd.Series:
    """Return the second entries on plots where every row comes an even number of times."""
    occurrences = pd.Series(np.bincount(row_codes)[row_codes], row_codes.index)
    is_plot_even = (occurrences % 2 == 0).groupby(plots).transform("all")
    if not is_plot_even.any():
        return is_plot_even
    distinct_in_plot = row_codes.groupby(plots).transform("nunique")
    # Small plots prove nothing one by one, so a sheet of them is judged as a whole.
    is_sheet_doubled = (
        is_plot_even.all()
        and row_codes.nunique() >= MIN_DISTINCT_ROWS_DOUBLED
        and distinct_in_plot.max() > 1
    )
    is_beyond_chance = (distinct_in_plot >= MIN_DISTINCT_ROWS_DOUBLED) | is_sheet_doubled
    is_second_entry = row_codes.groupby(row_codes).cumcount() % 2 == 1
    return is_plot_even & is_beyond_chance & is_second_entry
