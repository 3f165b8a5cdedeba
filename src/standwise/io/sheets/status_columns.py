"""Find the column of a tree sheet that marks dead or removed trees, whatever it is called.

If such a column were overlooked, dead trees would be counted as live. So every column that holds
no expected quantity is examined. It is read as the status if its words leave no doubt, and the user
is asked if it is only likely to be one. Where a sheet has a status for each year, the status of the
year of the diameters is the one that counts.

The patterns below are matched against headers in lower case, without accents, punctuation or
digits. Each starts with the words that rule a header out, as "crown" does in ``crown_status``.
"""

import re

import pandas as pd

from standwise.io.sheets.names import toml_text, unaccented_key, words_of
from standwise.io.sheets.numerals import MISSING, without_zero_decimals
from standwise.io.sheets.selection import selecting_columns, where_setting
from standwise.io.sheets.sheet import Sheet
from standwise.io.sheets.status import (
    ANY_OTHER,
    DEAD_WORDS,
    DRY_WORDS,
    FILLERS,
    GONE_WORDS,
    LIVE_WORDS,
    NO_WORDS,
    SOUND_WORDS,
    YES_WORDS,
    is_live,
    status_quantity,
)
from standwise.notes import Findings, listing

MAX_STATUS_CODES = 50
"""A column with this many different codes, or more, is never read as the status unasked."""
MAX_CODES_LISTED = 20
"""A message lists at most this many codes."""

_OTHER_SUBJECTS = "crown|kron|houpp|copa|bark|leaf|height|record|nativ|prev|plot|site|soil|top"
_STATUS_NAME = re.compile(
    rf"(?!.*({_OTHER_SUBJECTS}|tag|meas|qa))"
    r"(.*(stat(us|ut)|zustand|mortal|livedead|deadlive|aliveordead|liveordead).*"
    r"|(tree)?(state?|etat|estado|stato|situacao|cond|condition|condicion|condicao|history|tila"
    r"|stan|stav|tilstand|toestand)(cd|code|class)?(arbre|arbol|arvore)?"
    r"|(tree)?(ld|lvd|sts|zust|life|cond|decay|decomp|veget)(cd|cod|code|class)?|zersetzung.*"
    # Classes of trees and of damage usually end with a class for the dead.
    r"|tree(st|cl|class|category)(cd|code)?|baumkennziffer|schadstufe|damageclass|puuluokka"
    r"|tradklass|treklasse|aushieb)"
)
_HEALTH_NAME = re.compile(
    rf"(?!.*({_OTHER_SUBJECTS}))"
    r"(.*(health|vitali|vigou?r|vigueur|vigore|sanit|sanidad|gesundheit|gezondheid|surviv|zdrow"
    r"|zdravot|terveys|elinvoima|sundhed|состояни|健全|生死).*"
    r"|(tree|arbre)?(vit|vig|hlth|sante|salud|saude|salute|halsa|helse|kunto)(cd|code|arbre|arbol|arvore)?)"
)
_REMOVAL_NAME = re.compile(
    r"(?!.*(mark|tobe|plan|presc|vol|cost|price|height|diam|tag(?!e)|bark|able|system|method))"
    r"(.*(remov|harvest|felled|felling|logged|thinned|entnahme|entnommen|ausgeschied|ausscheid"
    r"|abgang|gefallt|geerntet|genutzt|abatt|recolt|prelev|exploite|cortad|talad|apead|extraid"
    r"|aprovechad|colhid|abatid|tagliat|abbattut|avverk|poistu|poistet|hakattu|gekapt|geoogst"
    r"|usuniet|wyciet|tezba|выруб|伐採|伐倒|采伐).*"
    r"|(is|was|tree)?(cut|stump|fate|gone|coupee?|souche|corta|corte|tocon|nutzung|hogd|hogst)"
    r"(cd|code|flag|year|yr|date)?)"
)
_CODE_SUFFIX = re.compile(r"(cd|cod|code|class|classe|klasse|flag|type)$")
_EARLIER_VISIT = re.compile(r"prev|prior|former|^old|old$|initial|anterior|precedent|vorher|vorig")
_WEAK_WORDS = {"d", *GONE_WORDS, *DRY_WORDS}
"""These mean dead only in a column that is named for the status."""
LAST_SHORT_YEAR = 60
"""A year of two digits is after 2000 up to this, and before 2000 above it."""
MIN_CALENDAR_YEAR = 1900
"""A smaller number in a header is that of a visit."""


def with_status_column(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the sheet with any column read that surely marks dead trees, or ask about one.

    A status column that calls every tree live does not end the search, because the dead trees may
    be marked elsewhere, such as among the remarks.
    """
    quantity = status_quantity(sheet)
    if sheet.declared.keys() & {"status", "live", "dead"}:
        if quantity:
            findings.errors += _check_year(sheet, quantity)
        return sheet
    if quantity and not _says_all_live(sheet, quantity):
        return sheet
    has_status = bool(quantity)
    # Each candidate header maps to the quantity that it surely is, or to "" if that is not sure.
    candidates = status_columns(sheet, by_name=not has_status)
    headers, doubt = _columns_of_diameter_year(sheet, list(candidates))
    certain = next((header for header in headers if candidates[header]), None)
    # A sure column is read unasked, unless the sheet has another status or the year is in doubt.
    if certain and not (has_status or doubt):
        findings.advise(f"{sheet.name}: '{certain}' is read as the trees' status.")
        return sheet.with_quantity(candidates[certain], certain)
    if headers:
        findings.errors.append(_status_question(sheet, headers[0], doubt))
    return sheet


def status_columns(sheet: Sheet, by_name: bool = True) -> dict[str, str]:
    """Return the headers of the unread columns that may mark dead trees.

    Each header maps to the quantity that it surely is ("status", "live" or "dead"), or to empty
    text if the user must be asked. Without ``by_name``, a column counts only if it has a plain word
    for dead in its cells, and none is taken as sure.
    """
    candidates, selecting = {}, selecting_columns(sheet)
    for header in sheet.unread:
        codes = _distinct_codes(sheet.cells[header])
        if by_name and (quantity := _certain_quantity(header, codes)):
            candidates[header] = quantity
        elif header not in selecting and _is_likely_status(sheet, header, codes, by_name):
            candidates[header] = ""
    return candidates


def ask_about_removals(sheet: Sheet, live: pd.Series) -> list[str]:
    """Ask about a column that marks as removed some trees that their status calls live."""
    if sheet.convention or not status_quantity(sheet):
        return []
    diameter_year = _year_in(sheet.columns["dbh_cm"].header)
    for header in sheet.unread:
        if not _REMOVAL_NAME.fullmatch(_undated_name(header)) or header in selecting_columns(sheet):
            continue
        cells = sheet.cells.loc[live, header]
        counts = cells.value_counts()
        is_after_diameters = 0 < diameter_year < _year_in(header)
        if len(counts) < 2 or not _distinct_codes(cells) or is_after_diameters:
            continue
        standing_codes = [code for code in counts.index if _is_unmarked(code)]
        if not 0 < len(standing_codes) < len(counts):
            standing_codes = [counts.index[0]]  # The commonest code is the best guess.
        return [
            f"{sheet.name}: '{header}' seems to tell removed trees, some of which would be "
            "counted as live. Choose the rows of standing trees in [trees], as in "
            f"{where_setting(header, standing_codes)}; or if none was removed before the flight, "
            f"list all its values there: {listing(map(toml_text, counts.index), MAX_CODES_LISTED)}."
        ]
    return []


def _distinct_codes(column: pd.Series) -> list[str]:
    """Return the distinct cells of a column, other than missing values."""
    return [cell for cell in column.unique() if cell.lower() not in MISSING]


def _undated_name(header: str) -> str:
    """Return the key of a header without its year or visit number, such as "2024" or "t1"."""
    return unaccented_key(re.sub(r"(?<![a-zA-Z])[tT]\d|\d", "", header))


def _year_in(header: str) -> int:
    """Return the year, or the visit's number, in a header; 0 if it has none.

    >>> [_year_in(name) for name in ("DBH_2024_cm", "status24", "dbh2", "d1.3", "D130")]
    [2024, 2024, 2, 0, 0]
    """
    without_breast_height = re.sub(r"(?<!\d)1[.,_]?30?(?=\s*c?m)|1[.,]30?", "", header)
    numbers = re.findall(r"\d+", without_breast_height)
    years = [int(number) for number in numbers if len(number) == 4]
    short_years = [int(number) for number in numbers if len(number) == 2]
    years += [year + (1900 if year > LAST_SHORT_YEAR else 2000) for year in short_years]
    years += [int(number) for number in numbers if len(number) == 1]
    return years[0] if years else 0


def _columns_of_diameter_year(sheet: Sheet, headers: list[str]) -> tuple[list[str], str]:
    """Return those status columns that belong to the year of the diameters, with the best first.

    The second item is a sentence for the user if the year is in doubt, and is otherwise empty.

    With ``dbh_2024``, the column ``status_2024`` is taken, or else an undated ``status``. If there
    are only ``status_2019`` and ``status_2022``, the year is in doubt, and 2022 comes first.
    """

    def is_earlier(header: str) -> bool:
        return bool(_EARLIER_VISIT.search(unaccented_key(header)))

    diameter_header = sheet.columns["dbh_cm"].header
    year = _year_in(diameter_header)
    # A header such as "previous status" goes only with one such as "previous dbh".
    alike = [header for header in headers if is_earlier(header) == is_earlier(diameter_header)]
    headers = alike or headers
    if same_year := [header for header in headers if year and _year_in(header) == year]:
        return same_year, ""
    if undated := [header for header in headers if not _year_in(header)]:
        return undated, ""
    # A lone status is accepted, unless it and the diameters name different calendar years.
    if len(headers) == 1 and min(year, _year_in(headers[0])) <= MIN_CALENDAR_YEAR:
        return headers, ""

    def rank(header: str) -> tuple[bool, int]:
        """Put first the last status before the diameters, or the latest if they have no year."""
        is_after_diameters = 0 < year < _year_in(header)
        return is_after_diameters, abs(_year_in(header) - (year or 9999))

    headers = sorted(headers, key=rank)
    return headers, (
        f" It must be of the year in which '{diameter_header}' was measured, and the sheet has "
        f"{listing(headers)}."
    )


def _check_year(sheet: Sheet, quantity: str) -> list[str]:
    """Refuse a status that is older than the diameters, if the sheet has that of their year."""
    diameter_header, header = sheet.columns["dbh_cm"].header, sheet.columns[quantity].header
    year = _year_in(diameter_header)
    if not 0 < _year_in(header) < year:
        return []
    for other in sheet.unread:
        if _undated_name(other) == _undated_name(header) and _year_in(other) == year:
            return [
                f"{sheet.name}: '{header}' is older than the diameters in '{diameter_header}', so "
                f"trees that died in between would be counted as live. Set {quantity} = "
                f"{toml_text(other)} in the columns of [trees]."
            ]
    return []


def _says_all_live(sheet: Sheet, quantity: str) -> bool:
    return all(is_live(cell) for cell in sheet.text(quantity).unique())


def _certain_quantity(header: str, codes: list[str]) -> str | None:
    """Return "status", "live" or "dead" if a column is surely that quantity, and else None.

    Either the header is a word for live or dead and the cells say yes or no, or every cell is
    itself a word for live or dead.
    """
    if not 0 < len(codes) < MAX_STATUS_CODES:
        return None
    words = {unaccented_key(without_zero_decimals(code)) for code in codes}
    header_words = [word for word in words_of(re.sub(r"\d", "", header)) if word not in FILLERS]
    if words <= YES_WORDS | NO_WORDS and len(header_words) == 1:
        (header_word,) = header_words
        # "tot" is German for dead, but above a column of ones it is short for total.
        if header_word == "tot" and words == {"1"}:
            return None
        if header_word in LIVE_WORDS:
            return "live"
        if header_word in DEAD_WORDS:
            return "dead"
    meanings = {is_live(code) for code in codes}
    has_live, has_dead, has_unknown = True in meanings, False in meanings, None in meanings
    # "D" and "dry" mean dead only beside a word for live.
    is_clear = has_live or not words <= {"d", *DRY_WORDS}
    return "status" if has_dead and is_clear and not has_unknown else None


def _is_named_as_status(header: str, codes: list[str]) -> bool:
    """Return whether a column's name, or its pair of codes, is that of a status."""
    words, name = set(map(unaccented_key, codes)), _undated_name(header)
    patterns = (_STATUS_NAME, _HEALTH_NAME, _REMOVAL_NAME)
    has_status_codes = words == {"a", "d"} or bool(words & LIVE_WORDS)
    # "tot" is German for dead, but more often short for total.
    is_live_or_dead = _CODE_SUFFIX.sub("", name) in (LIVE_WORDS | DEAD_WORDS) - {"tot"}
    has_status_name = is_live_or_dead or any(pattern.fullmatch(name) for pattern in patterns)
    return has_status_codes or has_status_name


def _dead_codes(codes: list[str], is_named: bool) -> list[str]:
    """Return the codes that mean dead. "D", "cut" and "dry" do so only under a status's name."""
    dead = [code for code in codes if is_live(code) is False]
    return [code for code in dead if is_named or unaccented_key(code) not in _WEAK_WORDS]


def _is_likely_status(sheet: Sheet, header: str, codes: list[str], by_name: bool) -> bool:
    """Return whether a column is enough like a status to ask the user about it."""
    column, name = sheet.cells[header], _undated_name(header)
    if len(codes) > max(MAX_STATUS_CODES, len(column) / 2):  # These are ids or measurements.
        return False
    is_named = by_name and _is_named_as_status(header, codes)
    if _dead_codes(codes, is_named):
        return True
    if not is_named or all(is_live(code) or unaccented_key(code) in SOUND_WORDS for code in codes):
        return False
    if _HEALTH_NAME.fullmatch(name) or _REMOVAL_NAME.fullmatch(name):
        # Whole plots can be felled or killed, so these codes need not vary within a plot.
        return column.nunique() > 1
    # A status that never varies within a plot is that of the plot, and not of its trees.
    return bool(column.groupby(sheet.text("plot_id")).nunique().max() > 1)


def _is_unmarked(code: str) -> bool:
    """Return whether a cell is empty or says no."""
    return code.lower() in MISSING or unaccented_key(without_zero_decimals(code)) in NO_WORDS


def _status_question(sheet: Sheet, header: str, doubt: str) -> str:
    """Return the message that asks whether a column is the status, with the settings to paste."""
    codes = _distinct_codes(sheet.cells[header])
    return (
        f"{sheet.name}: the column '{header}' seems to tell dead trees ({listing(codes, 6)}), "
        f"which would be counted as live.{doubt} Set columns = {{ status = {toml_text(header)} }} "
        f"with {_code_settings(sheet.cells[header])} in [trees]; or "
        'columns = { status = "" } if all trees are live.'
    )


def _code_settings(column: pd.Series) -> str:
    """Return the settings ``live`` and ``dead`` as text, with a guess at the column's own codes."""
    header, codes = str(column.name), _distinct_codes(column)
    if known_dead := _dead_codes(codes, _is_named_as_status(header, codes)):
        return f'live = ["{ANY_OTHER}"] and dead = [{_quoted_codes(known_dead)}]'
    if _REMOVAL_NAME.fullmatch(_undated_name(header)):
        live = [code for code in column.unique() if _is_unmarked(code)]
        dead = [code for code in codes if code not in live]
    else:
        # These are the initials of live, vivant or vivo, and of dead, mort or muerto.
        live = [code for code in codes if unaccented_key(code).startswith(("l", "v"))]
        dead = [code for code in codes if unaccented_key(code).startswith(("d", "m"))]
    covers_all_codes = set(codes).issubset([*live, *dead])
    if not (live and dead and covers_all_codes):
        live, dead = ["1"], ["2"]  # No guess covers all the codes, so an example is shown.
    live_list, dead_list = _quoted_codes(live), _quoted_codes(dead)
    return f"its codes, as in live = [{live_list}] and dead = [{dead_list}],"


def _quoted_codes(codes: list[str]) -> str:
    """Return the first few codes as the items of a TOML list."""
    return ", ".join(map(toml_text, codes[:MAX_CODES_LISTED]))
