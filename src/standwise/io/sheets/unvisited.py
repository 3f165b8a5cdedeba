"""Ask about plots that have no trees because they were not measured.

A plot without trees counts as empty ground. If the crew never reached it, that zero would bias the
inventory. Four signs of this are looked for: trees only at another visit, a remark such as "no
access", a code that only treeless plots have, and a missing date.

The patterns are matched against text in lower case, without accents or punctuation. Spaces are
removed too, except for the pattern of phrases.
"""

import re
from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.ids import as_spelled_in
from standwise.io.sheets.names import toml_text, unaccented_key, words_of
from standwise.io.sheets.numerals import MISSING, without_zero_decimals
from standwise.io.sheets.repeats import is_visit
from standwise.io.sheets.selection import LATEST, selecting_columns, where_setting
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import NO_WORDS, YES_WORDS
from standwise.io.sheets.visits import plots_visited_with, visit_columns
from standwise.notes import listing

MAX_ACCESS_CODES = 6
"""A column in which the plots with trees have more values than this is not a code of access."""
MIN_PLOTS_WITH_ONE_CODE = 5
"""Under an unknown header, so many plots with trees must share a code for another to stand out."""
MAX_CODE_LENGTH = 2
"""Longer text under an unknown header is a name or a remark, and not a code."""

_MEASURED = (
    "visit|measur|sampl|survey|cruis|mesur|invent|aufgenommen|gemessen|medid|reach|assess|besucht"
    "|muestread|amostrad|rilevat|misurat|mitattu|bezocht|gemeten"
)
_ACCESS = (
    "ac+es+|zugang|begehbar|erreichbar|toegank|bereikbaar|tillgang|tilgjeng|tilgaeng|atkom|dostep"
    "|dostup|pristup|saavutetta|доступ"
)
_NOT_MEASURED_REMARK = re.compile(
    rf"(plot)?((not|non|un|nicht|nao|no|ej|ei|niet|ikke)({_MEASURED}|{_ACCESS})|(in|on|o|u|nie|ne|не)"
    rf"({_ACCESS})|(sin|sem|kein|pasd)({_ACCESS})|(access|entry)(denied|refused)|deniedaccess).*"
)
_NOT_MEASURED_PHRASE = re.compile(
    r"\b(?<!trees )(not|nicht|non|pas|nao|niet|ikke|cannot|couldn t|unable to|impossible to) "
    rf"(be |been |yet |ete )?({_MEASURED}|{_ACCESS}"
    r"|done|found|locat|complet|trouve|realis|gefunden)"
    rf"|\b(no |sin |sem |kein |pas d |in|un)({_ACCESS})|\bun(reach|safe)"
    r"|\b(refus(e|ee|ed|al)?|denied|verweigert|denegado|skipped|dangerous)\b"
)
"""Words anywhere in a remark that say that a plot was not measured: "too steep, not reached"."""
_NO_TREES_REMARK = re.compile(r"no(measurable|(measured|sampled?|inventory)(tree|stem)).*")
"""A remark that starts like "not measured", but says that a plot was found empty."""
_MEASURED_HEADER = re.compile(rf"(is|was)?({_MEASURED})(ed|ee?|o|a)?|accessible")
"""The header of a yes-or-no column such as ``visited``."""
_ACCESS_HEADER = re.compile(
    r"(?!.*(dist|time|road|route|km|minut|date|by$|stand|owner|protect|gps|gnss))"
    rf"(.*({_ACCESS}|nonrespon|nonsampl|notsampl|skipped|denied|refus|hazard).*"
    rf"|(plot|is|was|not|un|non)?({_MEASURED})(ed|ee?|o|a)?(cd|code|flag)"
    rf"|(not|un|non)({_MEASURED})(ed|ee?|o|a)?"
    rf"|(plot|field|aufnahme|punkt|({_MEASURED})\w*?)?(status|statut|estado|etat)"
    r"(cd|code|placette|parcela)?)"
)
_TREELESS_CODE = re.compile(
    r".*(clear|cut|fell|harvest|empty|treeless|notree|stocked|nonforest|open|regen|young|burn"
    r"|kahl|blosse|leer|coupe|vide|vaci|vazi).*"
)
"""A code that explains why a measured plot has no trees, such as "clearcut"."""
_TREES_HEADER = re.compile(
    r".*(tree|stem|baum|arbre|arbol|forest|foret|wald|bosque|land(use|cover|type|class)|stock"
    r"|species|strat|cover|owner|age$"
    r"|treat|manage|silvi|disturb|develop|stage|behandl|trait|trat).*"
)
"""The header of a column on the forest or its treatment, which may well set empty plots apart."""


def ask_about_unvisited(trees: Sheet, plots: Sheet, empty: Collection[str]) -> list[str]:
    """Ask about the plots without trees that either sheet shows were not measured.

    ``empty`` holds the ids of the plots without trees.
    """
    if not len(empty):
        return []
    return (
        _ask_about_other_visits(trees, plots, empty)
        or ask_about_marked(plots, empty)
        or _ask_about_remarks(trees, as_spelled_in(trees.text("plot_id"), empty))
    )


def ask_about_marked(plots: Sheet, empty: Collection[str]) -> list[str]:
    """Ask about those of the plots without trees that the plot sheet marks as not measured."""
    ids = plots.text("plot_id")
    return _ask_about_remarks(plots, ids.where(ids.isin(empty))) or _ask_about_codes(
        plots, ids.isin(empty)
    )


def _ask_about_other_visits(sheet: Sheet, plot_sheet: Sheet, empty: Collection[str]) -> list[str]:
    """Ask about plots that have trees, but not at the visit that ``where`` names.

    With ``year = "2024"``, a plot whose only trees are of 2019 would count as empty. It is asked
    about, unless the plot sheet dates it to 2024. ``sheet`` is the tree sheet.
    """
    if sheet.left_out is None:
        return []
    rows = pd.concat([sheet.cells, sheet.left_out])
    plots = rows[sheet.columns["plot_id"].header]
    for name, header in zip(sheet.source.where, selecting_columns(sheet), strict=True):
        holds_visits = header == sheet.text("visit").name or is_visit(rows[header])
        if not holds_visits or sheet.source.where[name] == LATEST:
            continue
        is_chosen = rows[header].isin(sheet.cells[header])
        doubtful = set(empty) - plots_visited_with(sheet, header, plot_sheet)
        without_chosen_visit = plots[~plots.isin(plots[is_chosen])]
        lacking = as_spelled_in(without_chosen_visit, doubtful).dropna().unique()
        if len(lacking):
            return [
                f"{sheet.name}: {listing(lacking)} would count as empty ground, having trees only "
                f"for another {header}. Set {where_setting(header, LATEST)} in [trees] to take "
                "each plot's last visit, or list them as exclude_plots in [model]. Mark a plot "
                "that was found empty by a row with only its id and visit."
            ]
    return []


def _exclusion_setting(ids: pd.Series) -> str:
    """Return the setting that excludes these plots, as text for a message."""
    return f"exclude_plots = [{', '.join(map(toml_text, ids.unique()))}] in [model]"


def _ask_about_remarks(sheet: Sheet, empty_ids: pd.Series) -> list[str]:
    """Ask about a remark such as "not visited", or a "no" in a column such as ``visited``.

    ``empty_ids`` has the plot id of each row, and is missing on the rows of plots with trees.
    """
    for header in sheet.cells.columns.difference(selecting_columns(sheet)):
        cells = sheet.cells.loc[empty_ids.notna(), header]
        words = cells.map(without_zero_decimals).map(unaccented_key).astype(str)
        is_flag = _MEASURED_HEADER.fullmatch(unaccented_key(header))
        marked = cells.map(_says_not_measured).astype(bool)
        if is_flag:
            marked |= words.isin(NO_WORDS)
        if marked.any():
            exclusion = _exclusion_setting(empty_ids[marked.index[marked]])
            return sheet.row_messages(
                marked,
                header,
                "says that a plot without trees was not measured, but it would count as empty "
                f"ground. Remove the row, or set {exclusion}.",
            )
    return []


def _says_not_measured(remark: str) -> bool:
    """Return whether a remark says that a plot was not measured.

    >>> _says_not_measured("Cliff, could not reach"), _says_not_measured("No measurable trees")
    (True, False)
    """
    key = unaccented_key(remark)
    if _NO_TREES_REMARK.fullmatch(key):
        return False
    phrase = " ".join(words_of(remark))
    return bool(_NOT_MEASURED_REMARK.fullmatch(key) or _NOT_MEASURED_PHRASE.search(phrase))


def _ask_about_codes(sheet: Sheet, is_empty: pd.Series) -> list[str]:
    """Ask about a code of access, or the lack of a visit's date, that only empty plots have.

    For example, ``access`` is 1 on every plot with trees, and 3 on an empty one. Or every plot with
    trees has a date, and an empty one has none. ``sheet`` is the plot sheet.
    """
    if sheet.convention or is_empty.all():
        return []
    date_headers, selecting = visit_columns(sheet, like=[]), selecting_columns(sheet)
    for header in sheet.unread:
        if header in selecting:
            continue
        codes, name = sheet.cells[header].map(without_zero_decimals), unaccented_key(header)
        is_flag = bool(_MEASURED_HEADER.fullmatch(name))
        has_access_name = is_flag or _ACCESS_HEADER.fullmatch(name)
        has_few_codes = codes[~is_empty].nunique(dropna=False) <= MAX_ACCESS_CODES
        if (has_access_name and has_few_codes) or _varies_only_on_empty(name, codes, is_empty):
            marked = _has_unexplained_code(codes, is_empty, is_flag)
            setting = where_setting(header, codes[~marked].unique().tolist())
            cure = (
                f"If it was not measured, set {setting} in [plots]; if it was found empty, add its "
                "code to that list."
            )
        elif header in date_headers:
            is_blank = codes.str.lower().isin(MISSING)
            # A missing date means something only if every plot with trees has one.
            others_are_dated = not is_blank[~is_empty].any()
            marked = is_blank & is_empty & others_are_dated
            setting = _exclusion_setting(sheet.text("plot_id")[marked])
            cure = (
                f"If it was not measured, set {setting}; if it was found empty, fill in its visit."
            )
        else:
            continue
        if marked.any():
            return sheet.row_messages(
                marked,
                header,
                "may say that a plot without trees was not visited, as no plot with trees has that "
                f"value. It would count as empty ground. {cure}",
            )
    return []


def _varies_only_on_empty(name: str, codes: pd.Series, is_empty: pd.Series) -> bool:
    """Return whether a column has one short code on all plots with trees, and another elsewhere.

    That is how a code of access looks, whatever its header. ``name`` is the header's key.
    """
    usual = codes[~is_empty]
    if len(usual) < MIN_PLOTS_WITH_ONE_CODE or usual.nunique() > 1:
        return False
    if _TREES_HEADER.fullmatch(name) or _TREELESS_CODE.fullmatch(name):
        return False
    usual_code = usual.iloc[0].lower()
    other_codes = set(codes[is_empty].str.lower()) - {usual_code, *MISSING}
    # A measurement is often 0 where there are no trees. A 0 beside a 1 is a "no".
    if usual_code != "1":
        other_codes.discard("0")
    return bool(other_codes) and all(
        len(code) <= MAX_CODE_LENGTH or code in YES_WORDS | NO_WORDS
        for code in (usual_code, *other_codes)
    )


def _has_unexplained_code(codes: pd.Series, is_empty: pd.Series, is_flag: bool) -> pd.Series:
    """Return the empty plots whose code no plot with trees has, and does not say why it is empty.

    ``is_flag`` says that the column is a yes-or-no one, such as ``visited``.
    """
    words = codes.map(unaccented_key)
    marked = is_empty & ~words.isin(words[~is_empty]) & ~words.str.fullmatch(_TREELESS_CODE)
    if is_flag:
        # A yes says that the plot was measured. A 1 could be any crew's code.
        marked &= ~words.isin(YES_WORDS - {"1"})
    return marked
