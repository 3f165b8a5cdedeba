"""Whether a tree is live or dead, in the words and codes that crews use."""

import re
from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.names import plain, toml_text, words_of
from standwise.io.sheets.numerals import MISSING, whole_code
from standwise.io.sheets.selection import selecting_columns
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing

ANY_OTHER = "*"
"""In the setting ``live``, every code that is not dead."""


def _words(text: str) -> frozenset[str]:
    return frozenset(map(plain, text.split()))


_LIVE_WORDS = _words(
    "live alive living vivant vivante vif lebend lebendig vivo viva levande levende levend elava "
    "zywe zywy zivy живое живой жив 活立木"
)
_DEAD_WORDS = _words(
    "dead snag snags standingdead deadstanding mort morts morte mortes chandelle tot totholz "
    "abgestorben durrling muerto muerta morto morta dod dood kuollut kelo martwe martwy mrtvy "
    "souse død сухостой мертвое 枯死 枯立木"
)
_GONE_WORDS = _words("cut stump harvested removed felled fallen down downed")
"""These mean dead in a column of statuses, but "marked to be cut" or "sprout" in another."""
_DRY_WORDS = _words("sec seco seca secco durr chablis windthrow windthrown")
_SOUND_WORDS = _words(
    "healthy normal ok good fair poor excellent sound damaged broken leaning forked sick diseased "
    "dying declining stressed sain gesund sano sadia bueno bon gut regular malo mauvais schlecht"
)
_FILLERS = _words(
    "is flag standing tree trees recent recently long old stehend stehendes arbre bois arbol arvore"
)
_PARTS = _words("top tops branch branches limb limbs crown leader fork side")
YES_WORDS = _words("yes y true t 1 x ja j oui si sim vrai wahr")
NO_WORDS = _words("no n false f 0 nein nej non nao faux falsch")
_STATUS_NAME = re.compile(
    r"(?!.*(crown|kron|houpp|tag|bark|leaf|height|meas|record|nativ|prev|plot|site|soil|top|qa))"
    r"(.*(stat(us|ut)|zustand|mortal|vitali|livedead|deadlive|aliveordead|liveordead).*"
    r"|(tree)?(state?|etat|estado|stato|situacao|cond|condition|condicion|history|tila)(cd|code)?"
    r"|etatsanitaire|ld|decay(class|cd))"
)


def is_live(cell: str) -> bool | None:
    """What a word or phrase says of a tree, in a column of statuses; None if that is not sure.

    >>> is_live("Live, dead top"), is_live("Standing dead"), is_live("dead top"), is_live("D")
    (True, False, None, False)
    """
    words = [word for word in words_of(cell) if word not in _FILLERS]
    if not words:
        return None
    if words[0] in _LIVE_WORDS or words == ["l"]:
        return None if {"or", "not"} & {*words} else True
    is_gone = len(words) == 1 and words[0] in {"d", *_GONE_WORDS, *_DRY_WORDS}
    is_dead = words[0] in _DEAD_WORDS and not {*words[1:2]} & {"or", *_PARTS}
    return False if is_gone or is_dead else None


def with_status_column(sheet: Sheet, findings: Findings) -> Sheet:
    """A column that surely tells dead trees is read, whatever its name. A likely one is asked."""
    if sheet.declared.keys() & {"status", "live", "dead"}:
        return sheet
    given = status_quantity(sheet)
    if given and not _says_all_live(sheet, given):
        return sheet
    questions = []
    for header in sheet.unread:
        cells = [cell for cell in sheet.cells[header].unique() if cell.lower() not in MISSING]
        if not given and (quantity := _sure_meaning(header, cells)):
            findings.advise(f"{sheet.name}: '{header}' is read as the trees' status.")
            return sheet.reading(quantity, header)
        questions += _question(sheet, header, cells, by_name=not given)
    findings.errors += questions[:1]
    return sheet


def status_quantity(sheet: Sheet) -> str | None:
    """Which of the three expected columns tells dead trees, if any does."""
    return next((name for name in ("status", "live", "dead") if name in sheet.columns), None)


def _says_all_live(sheet: Sheet, quantity: str) -> bool:
    return all(is_live(cell) for cell in sheet.text(quantity).unique())


def _sure_meaning(header: str, cells: list[str]) -> str | None:
    if not 0 < len(cells) < 50:
        return None
    words = {plain(whole_code(cell)) for cell in cells}
    name = [word for word in words_of(header) if word not in _FILLERS]
    if words <= YES_WORDS | NO_WORDS and len(name) == 1 and name[0] in _LIVE_WORDS | _DEAD_WORDS:
        is_total = name == ["tot"] and words == {"1"}
        return None if is_total else "live" if name[0] in _LIVE_WORDS else "dead"
    meanings = {is_live(cell) for cell in cells}
    is_told = False in meanings and (True in meanings or not words <= {"d", *_DRY_WORDS})
    return "status" if is_told and None not in meanings else None


def _question(sheet: Sheet, header: str, cells: list[str], by_name: bool) -> list[str]:
    column = sheet.cells[header]
    if header in selecting_columns(sheet) or len(cells) > max(50, len(column) / 2):
        return []
    weak = {"d", *_GONE_WORDS, *_DRY_WORDS}
    words = set(map(plain, cells))
    is_named = by_name and (
        _STATUS_NAME.fullmatch(plain(header)) or words == {"a", "d"} or words & _LIVE_WORDS
    )
    dead = [c for c in cells if is_live(c) is False and (is_named or plain(c) not in weak)]
    if dead:
        codes = f'live = ["{ANY_OTHER}"] and dead = [{", ".join(map(toml_text, dead[:20]))}]'
    elif is_named and _has_unknown_codes(sheet, column, cells):
        codes = 'its codes, as in live = ["1"] and dead = ["2"],'
    else:
        return []
    return [
        f"{sheet.name}: the column '{header}' seems to tell dead trees ({listing(cells, 6)}), "
        f"which would be counted as live. Set columns = {{ status = {toml_text(header)} }} with "
        f'{codes} in [trees]; or columns = {{ status = "" }} if all trees are live.'
    ]


def _has_unknown_codes(sheet: Sheet, column: pd.Series, cells: list[str]) -> bool:
    is_known = all(is_live(cell) or plain(cell) in _SOUND_WORDS for cell in cells)
    return not is_known and column.groupby(sheet.text("plot_id")).nunique().max() > 1


def live_trees(
    sheet: Sheet, live_codes: Collection[str], dead_codes: Collection[str], findings: Findings
) -> pd.Series:
    """Which rows are live. The crew's codes come first, then a programme's, and then words."""
    quantity = status_quantity(sheet)
    if quantity is None:
        return pd.Series(True, index=sheet.cells.index)
    cells = sheet.text(quantity)
    codes = dict(sheet.convention.is_live) if sheet.convention else {}
    if plain(cells.name) not in ("statuscd", "history"):
        codes = {}
    codes |= {
        whole_code(code).casefold(): code in live_codes for code in [*live_codes, *dead_codes]
    }

    def meaning_of(cell: str) -> bool | None:
        code = whole_code(cell).casefold()
        if code in codes:
            return codes[code]
        if quantity != "status" and plain(code) in YES_WORDS | NO_WORDS:
            return (plain(code) in YES_WORDS) == (quantity == "live")
        said = is_live(cell)
        return codes.get(ANY_OTHER) if said is None else said

    meaning = {cell: meaning_of(cell) for cell in cells.unique().tolist()}
    if meaning.get("", False) is None and True not in meaning.values():
        meaning[""] = True
        findings.note(f"{sheet.name} marks no tree as live, so unmarked trees are live.")
    unknown = cells.isin([cell for cell, value in meaning.items() if value is None])
    findings.errors += sheet.about(
        unknown,
        quantity,
        "is neither live nor dead. Write one of those words, or list the crew's codes in [trees], "
        'as in live = ["1", ""] and dead = ["2"].',
    )
    return cells.map({cell: value is not False for cell, value in meaning.items()}).astype(bool)
