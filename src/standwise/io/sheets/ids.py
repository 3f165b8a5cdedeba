"""Build plot ids from one or more columns, and match the ids of the tree and plot sheets.

Plot numbers often start again in each stand or cluster. A column that names such a larger unit is
called a *parent* here, and its value becomes part of the id, as in ``North-7``.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from standwise.io.sheets.names import find_name, unaccented_key
from standwise.io.sheets.numerals import read_number, without_zero_decimals
from standwise.io.sheets.sheet import Sheet, map_texts
from standwise.notes import Findings, counted

MIN_SHARE_OF_REPEATED_IDS = 0.3
"""Parent columns are tried only if this share of the plot rows have an id that is not unique."""

STAND_WORDS = (
    "stand|compartment|cpt|cmpt|peuplement|bestand|abteilung|rodal|talhao|kuvio|avdelning|vak"
)
_PARENT_HEADER = re.compile(
    f"({STAND_WORDS}|cluster|tract|trakt|grappe|conglomerado|block|bloc|bloco|site|forest|foret"
    "|farm|fazenda|unit|transect|line|stratum)(id|no|nr|num|number|name|code)?"
)
_MONTH = "jan|feb|fev|mar|mrz|apr|avr|abr|may|mai|jun|jul|aug|ago|sep|oct|okt|nov|dec|dez|dic|ene"
_DATE = re.compile(
    rf"\d{{4}}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d{{4}}|\d\d?\W+({_MONTH})\w*(\W+\d+)?|({_MONTH})\W+\d+",
    re.IGNORECASE,
)


def as_spelled_in(ids: pd.Series, known: Collection[str]) -> pd.Series:
    """Return each id as it is spelled among the known ids, or a missing value if it is not there.

    An id may differ from a known one in case, in separators or by a final ".0", provided that it
    matches only one of them.
    """
    known_ids = set(known)
    if ids.isin(known_ids).all():
        return ids.astype(str)
    by_key = pd.Series(list(known_ids), index=[_id_key(name) for name in known_ids], dtype=str)
    unambiguous = by_key[~by_key.index.duplicated(keep=False)].to_dict()
    return map_texts(
        ids, lambda name: name if name in known_ids else unambiguous.get(_id_key(name))
    )


def _id_key(name: str) -> str:
    """Return an id in lower case, without a final ".0", and with "-" for any separator."""
    return re.sub(r"[ _/-]+", "-", without_zero_decimals(name).casefold())


def plot_values_for_trees(trees: Sheet, plots: Sheet, values: pd.Series) -> pd.Series:
    """Return the value of each tree's plot, given a value for each row of the plot sheet."""
    by_plot = dict(zip(plots.text("plot_id"), values, strict=True))
    return as_spelled_in(trees.text("plot_id"), by_plot).map(by_plot)


def plot_named(title: str, plots: Sheet | None) -> str | None:
    """Return the plot that a worksheet or file is named after, as in "Plot P7" or "trees_P7"."""
    if plots is None:
        return None
    without_leading_words = re.sub(r"^([^\W\d_]{4,}[\W_]*)+", "", title)
    candidates = pd.Series([title, without_leading_words])
    matches = as_spelled_in(candidates, plots.text("plot_id").unique()).dropna()
    return next(iter(matches), None)


def joined_ids(sheet: Sheet, headers: Sequence[str]) -> pd.Series:
    """Join several columns into one id, such as ``North-7``. It is empty where they all are."""
    first, *others = (map_texts(sheet.cells[header], without_zero_decimals) for header in headers)
    return first.str.cat(others, sep="-").str.strip("-").rename("-".join(headers))


def with_id_of(sheet: Sheet, headers: Sequence[str]) -> Sheet:
    """Return the sheet with its plot id taken from these columns."""
    if len(headers) == 1:
        return replace(sheet, id_parts=()).with_quantity("plot_id", headers[0])
    ids = joined_ids(sheet, headers)
    sheet = replace(sheet, cells=sheet.cells.assign(**{ids.name: ids}), id_parts=tuple(headers))
    return sheet.with_quantity("plot_id", ids.name)


def with_plot_ids(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the plot sheet with parent columns added to its id, where they tell plots apart."""
    declared = [column.header for column in sheet.declared.get("plot_id", [])]
    if len(declared) > 1:
        return with_id_of(sheet, declared)
    if "plot_id" not in sheet.columns:
        return sheet
    if sheet.text("plot_id").duplicated(keep=False).mean() < MIN_SHARE_OF_REPEATED_IDS:
        return sheet
    headers = [sheet.columns["plot_id"].header]
    # Sheets usually name the larger units first, so the smallest is tried first. A parent is added
    # only if it tells more plots apart.
    for parent in reversed(_parent_columns(sheet)):
        distinct = joined_ids(sheet, [parent, *headers]).nunique()
        if distinct > sheet.cells.groupby(headers).ngroups:
            headers.insert(0, parent)
    if len(headers) > 1:
        findings.note(f"{sheet.name}: a plot is known by {' and '.join(headers)} together.")
    return with_id_of(sheet, headers)


def id_columns(sheet: Sheet) -> list[str]:
    """Return the headers that name plots or trees, or may be a part of their names."""
    columns = [sheet.columns[name] for name in ("plot_id", "tree_id") if name in sheet.columns]
    columns += sheet.declared.get("plot_id", [])
    return [column.header for column in columns] + _parent_columns(sheet)


def _parent_columns(sheet: Sheet) -> list[str]:
    """Return the unread headers that name a unit of several plots, such as a stand or cluster."""
    return [header for header in sheet.unread if _PARENT_HEADER.fullmatch(unaccented_key(header))]


def with_tree_plot_ids(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the tree sheet with its plot id taken from the columns that match the most plots."""
    declared = [column.header for column in sheet.declared.get("plot_id", [])]
    if len(declared) > 1:
        return with_id_of(sheet, declared)
    if plots is None or "plot_id" not in sheet.columns:
        return sheet
    known_ids = [*plots.text("plot_id"), *unused_plots(plots)]

    def count_matched_plots(headers: list[str]) -> int:
        distinct_rows = replace(sheet, cells=sheet.cells[headers].drop_duplicates())
        ids = with_id_of(distinct_rows, headers).text("plot_id")
        return as_spelled_in(ids, known_ids).nunique()

    default = [sheet.columns["plot_id"].header]
    candidates = _candidate_id_columns(sheet, plots, is_declared=bool(declared))
    has_rivals = any(headers != default for headers in candidates)
    best = max(candidates, key=count_matched_plots) if has_rivals else default
    if best != default:
        findings.advise(f"{sheet.name}: a tree's plot is read from {' and '.join(best)}.")
    return with_id_of(sheet, best)


def _candidate_id_columns(trees: Sheet, plots: Sheet, is_declared: bool) -> list[list[str]]:
    """Return the sets of tree columns that could make up the plot id, with the likeliest first.

    If the plots are known by stand and plot, the sets include [plot] and [stand, plot].
    ``is_declared`` says that the user has named the trees' column of plot ids.
    """
    id_header = trees.columns["plot_id"].header
    # These are the tree sheet's names for the columns that the plot sheet's id was made of.
    parts = [
        id_header
        if unaccented_key(id_header) == unaccented_key(part)
        else find_name(part, trees.cells)
        for part in plots.id_parts
    ]
    # The plot's own number is the last of the parts, and its parents come before it.
    parents = parts[:-1]
    candidates: list[list[str | None]] = [[id_header], parts, [*parents, id_header]]
    candidates += [[parent, id_header] for parent in _parent_columns(trees)]
    if trees.convention and not is_declared:
        candidates += [[find_name(name, trees.cells)] for name in trees.convention.plot_ids]
    # A candidate is usable if the trees have all its columns, and none of them comes twice.
    complete = [list(filter(None, headers)) for headers in candidates if headers and all(headers)]
    return [headers for headers in complete if len(set(headers)) == len(headers)]


def unused_plots(sheet: Sheet) -> set[str]:
    """Return the ids of the plots of which every row was left out."""
    if sheet.left_out is None:
        return set()
    return set(sheet.left_out[sheet.columns["plot_id"].header]) - set(sheet.text("plot_id"))


def without_unused_plots(sheet: Sheet, plots: Sheet | None, findings: Findings) -> Sheet:
    """Return the tree sheet without the trees of plots that the plot sheet has but leaves out."""
    if plots is None or not (unused := unused_plots(plots)):
        return sheet
    ids = as_spelled_in(sheet.text("plot_id"), [*unused, *plots.text("plot_id")])
    is_unused = ids.isin(unused)
    if is_unused.any():
        findings.advise(
            f"{sheet.name}: {counted(is_unused.sum(), 'row')} left out with their plots."
        )
    return sheet.keep_rows(~is_unused)


def explain_unknown_ids(unknown: Collection[str], known: Collection[str]) -> str:
    """Return a sentence that says why ids may not match the known ones, or else empty text.

    The sentence starts with a space, so that it can be put straight into a message.
    """
    for name in [*unknown, *known]:
        if _DATE.fullmatch(name):
            return (
                f" A spreadsheet has turned an id into the date '{name}'. Format that column as "
                "text, and enter the ids again."
            )
        if re.fullmatch(r"\d[.,]\d+E\+?\d+", name, re.IGNORECASE):
            return (
                f" A spreadsheet has rounded a long id to '{name}'. Use the file as it was "
                "before it was saved there."
            )
    by_value = {read_number(name, "."): name for name in known}
    for name in unknown:
        if not math.isnan(value := read_number(name, ".")) and value in by_value:
            return f" Ids are text, so '{name}' is not '{by_value[value]}'."
    return ""
