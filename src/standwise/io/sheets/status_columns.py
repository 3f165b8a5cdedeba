"""Which column of a tree sheet tells the dead and removed trees, and of which year."""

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

_OF_OTHER_THINGS = "crown|kron|houpp|copa|bark|leaf|height|record|nativ|prev|plot|site|soil|top"
_STATUS_NAME = re.compile(
    rf"(?!.*({_OF_OTHER_THINGS}|tag|meas|qa))"
    r"(.*(stat(us|ut)|zustand|mortal|livedead|deadlive|aliveordead|liveordead).*"
    r"|(tree)?(state?|etat|estado|stato|situacao|cond|condition|condicion|condicao|history|tila"
    r"|stan|stav|tilstand|toestand)(cd|code|class)?(arbre|arbol|arvore)?|ld|decay(class|cd))"
)
_HEALTH_NAME = re.compile(
    rf"(?!.*({_OF_OTHER_THINGS}))"
    r"(.*(health|vitali|vigou?r|vigueur|vigore|sanit|sanidad|gesundheit|gezondheid|surviv|zdrow"
    r"|zdravot|terveys|elinvoima|sundhed|состояни|健全|生死).*"
    r"|(tree|arbre)?(sante|salud|saude|salute|halsa|helse|kunto)(cd|code|arbre|arbol|arvore)?)"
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
_EARLIER = re.compile(r"prev|prior|former|^old|old$|initial|anterior|precedent|vorher|vorig")
_WEAK_WORDS = {"d", *GONE_WORDS, *DRY_WORDS}
"""These mean dead only in a column that is named for the status."""


def with_status_column(sheet: Sheet, findings: Findings) -> Sheet:
    """Read a column that surely tells dead trees, whatever its name, or ask about a likely one."""
    given = status_quantity(sheet)
    if sheet.declared.keys() & {"status", "live", "dead"}:
        findings.errors += _check_year(sheet, given) if given else []
        return sheet
    if given and not _says_all_live(sheet, given):
        return sheet
    found = status_columns(sheet, by_name=not given)
    headers, doubt = _of_the_diameters_year(sheet, list(found))
    sure = [header for header in headers if found[header]]
    if sure and not (given or doubt):
        findings.advise(f"{sheet.name}: '{sure[0]}' is read as the trees' status.")
        return sheet.with_quantity(found[sure[0]], sure[0])
    if headers:
        findings.errors.append(_question(sheet, headers[0], doubt))
    return sheet


def status_columns(sheet: Sheet, by_name: bool = True) -> dict[str, str]:
    """Return the unread columns that may tell dead trees.

    Each has the expected column that it surely is, or empty text if that must be asked.
    """
    found, selecting = {}, selecting_columns(sheet)
    for header in sheet.unread:
        codes = _codes(sheet.cells[header])
        if by_name and (quantity := _sure_meaning(header, codes)):
            found[header] = quantity
        elif header not in selecting and _is_likely(sheet, header, codes, by_name):
            found[header] = ""
    return found


def ask_about_removals(sheet: Sheet, live: pd.Series) -> list[str]:
    """Ask about a column that marks as removed some trees that their status calls live."""
    if sheet.convention or not status_quantity(sheet):
        return []
    headers = [
        header
        for header in sheet.unread
        if _REMOVAL_NAME.fullmatch(_name(header)) and header not in selecting_columns(sheet)
    ]
    year = _year(sheet.columns["dbh_cm"].header)
    for header in headers:
        counts = sheet.cells.loc[live, header].value_counts()
        is_later = year and _year(header) > year
        if len(counts) > 1 and len(_codes(sheet.cells.loc[live, header])) and not is_later:
            standing = [code for code in counts.index if _is_unmarked(code)]
            standing = standing if 0 < len(standing) < len(counts) else [counts.index[0]]
            return [
                f"{sheet.name}: '{header}' seems to tell removed trees, some of which would be "
                f"counted as live. Choose the rows of standing trees in [trees], as in "
                f"{where_setting(header, standing)}; or if none was removed before the flight, "
                f"list all its values there: {listing(map(toml_text, counts.index), 20)}."
            ]
    return []


def _codes(column: pd.Series) -> list[str]:
    return [cell for cell in column.unique() if cell.lower() not in MISSING]


def _name(header: str) -> str:
    """Return a plain header without its year."""
    return unaccented_key(re.sub(r"(?<![a-zA-Z])[tT]\d|\d", "", header))


def _year(header: str) -> int:
    """Return the year, or the visit's number, in a header; 0 if it has none.

    >>> [_year(name) for name in ("DBH_2024_cm", "status24", "dbh2", "d1.3", "D130")]
    [2024, 2024, 2, 0, 0]
    """
    numbers = re.findall(r"\d+", re.sub(r"(?<!\d)1[.,_]?30?(?=\s*c?m)|1[.,]30?", "", header))
    years = [int(number) for number in numbers if len(number) == 4]
    years += [int(n) + (1900 if int(n) > 60 else 2000) for n in numbers if len(n) == 2]
    years += [int(number) for number in numbers if len(number) == 1]
    return years[0] if years else 0


def _of_the_diameters_year(sheet: Sheet, headers: list[str]) -> tuple[list[str], str]:
    """Return the status columns of the diameters' year, and a sentence if that is in doubt."""
    diameters = sheet.columns["dbh_cm"].header
    year = _year(diameters)
    is_earlier = bool(_EARLIER.search(unaccented_key(diameters)))
    headers = [
        h for h in headers if bool(_EARLIER.search(unaccented_key(h))) == is_earlier
    ] or headers
    if same := [header for header in headers if year and _year(header) == year]:
        return same, ""
    if undated := [header for header in headers if not _year(header)]:
        return undated, ""
    if len(headers) == 1 and not (year > 1900 and _year(headers[0]) > 1900):
        return headers, ""
    # The last status before the diameters were taken is the nearest to the truth.
    headers = sorted(headers, key=lambda h: (0 < year < _year(h), abs(_year(h) - (year or 9999))))
    return headers, (
        f" It must be of the year in which '{diameters}' was measured, and the sheet has "
        f"{listing(headers)}."
    )


def _check_year(sheet: Sheet, quantity: str) -> list[str]:
    """Refuse a status that is older than the diameters, if the sheet has that of their year."""
    diameters, header = sheet.columns["dbh_cm"].header, sheet.columns[quantity].header
    if not 0 < _year(header) < _year(diameters):
        return []
    return [
        f"{sheet.name}: '{header}' is older than the diameters in '{diameters}', so trees that "
        f"died in between would be counted as live. Set {quantity} = {toml_text(other)} in the "
        "columns of [trees]."
        for other in sheet.unread
        if _name(other) == _name(header) and _year(other) == _year(diameters)
    ][:1]


def _says_all_live(sheet: Sheet, quantity: str) -> bool:
    return all(is_live(cell) for cell in sheet.text(quantity).unique())


def _sure_meaning(header: str, codes: list[str]) -> str | None:
    if not 0 < len(codes) < 50:
        return None
    words = {unaccented_key(without_zero_decimals(code)) for code in codes}
    name = [word for word in words_of(re.sub(r"\d", "", header)) if word not in FILLERS]
    if words <= YES_WORDS | NO_WORDS and len(name) == 1 and name[0] in LIVE_WORDS | DEAD_WORDS:
        is_total = name == ["tot"] and words == {"1"}
        return None if is_total else "live" if name[0] in LIVE_WORDS else "dead"
    meanings = {is_live(code) for code in codes}
    is_told = False in meanings and (True in meanings or not words <= {"d", *DRY_WORDS})
    return "status" if is_told and None not in meanings else None


def _is_named(header: str, codes: list[str]) -> bool:
    """Return whether a column's name, or its pair of codes, is that of a status."""
    words, name = set(map(unaccented_key, codes)), _name(header)
    patterns = (_STATUS_NAME, _HEALTH_NAME, _REMOVAL_NAME)
    is_by_codes = words == {"a", "d"} or bool(words & LIVE_WORDS)
    return is_by_codes or name in LIVE_WORDS or any(form.fullmatch(name) for form in patterns)


def _dead_codes(codes: list[str], is_named: bool) -> list[str]:
    dead = [code for code in codes if is_live(code) is False]
    return [code for code in dead if is_named or unaccented_key(code) not in _WEAK_WORDS]


def _is_likely(sheet: Sheet, header: str, codes: list[str], by_name: bool) -> bool:
    column, name = sheet.cells[header], _name(header)
    if len(codes) > max(50, len(column) / 2):
        return False
    is_named = by_name and _is_named(header, codes)
    if _dead_codes(codes, is_named):
        return True
    if not is_named or all(is_live(code) or unaccented_key(code) in SOUND_WORDS for code in codes):
        return False
    if _HEALTH_NAME.fullmatch(name) or _REMOVAL_NAME.fullmatch(name):
        # Whole plots are felled, or killed.
        return column.nunique() > 1
    return bool(column.groupby(sheet.text("plot_id")).nunique().max() > 1)


def _is_unmarked(code: str) -> bool:
    return code.lower() in MISSING or unaccented_key(without_zero_decimals(code)) in NO_WORDS


def _question(sheet: Sheet, header: str, doubt: str) -> str:
    codes = _codes(sheet.cells[header])
    return (
        f"{sheet.name}: the column '{header}' seems to tell dead trees ({listing(codes, 6)}), "
        f"which would be counted as live.{doubt} Set columns = {{ status = {toml_text(header)} }} "
        f"with {_code_settings(sheet.cells[header])} in [trees]; or "
        'columns = { status = "" } if all trees are live.'
    )


def _code_settings(column: pd.Series) -> str:
    """Return ``live`` and ``dead`` with the column's own codes, as far as they can be told."""
    header, codes = str(column.name), _codes(column)
    if dead := _dead_codes(codes, _is_named(header, codes)):
        return f'live = ["{ANY_OTHER}"] and dead = [{", ".join(map(toml_text, dead[:20]))}]'
    if _REMOVAL_NAME.fullmatch(_name(header)):
        live = [code for code in column.unique() if _is_unmarked(code)]
        dead = [code for code in codes if code not in live]
    else:
        live = [code for code in codes if unaccented_key(code).startswith(("l", "v"))]
        dead = [code for code in codes if unaccented_key(code).startswith(("d", "m"))]
    if not (live and dead and {*live, *dead} >= {*codes}):
        live, dead = ["1"], ["2"]
    live_list, dead_list = (", ".join(map(toml_text, some[:20])) for some in (live, dead))
    return f"its codes, as in live = [{live_list}] and dead = [{dead_list}],"
