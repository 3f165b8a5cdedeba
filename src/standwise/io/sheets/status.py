"""Tell live trees from dead ones, by the words and codes that crews use in many languages."""

from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.names import unaccented_key, words_of
from standwise.io.sheets.numerals import without_zero_decimals
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

ANY_OTHER = "*"
"""In the setting ``live``, every code that is not dead."""


def _word_set(text: str) -> frozenset[str]:
    """Return the space-separated words, in lower case and without accents."""
    return frozenset(map(unaccented_key, text.split()))


LIVE_WORDS = _word_set(
    "live alive living vivant vivante vif lebend lebendig vivo viva levande levende levend elava "
    "zywe zywy zivy живое живой жив 活立木"
)
DEAD_WORDS = _word_set(
    "dead snag snags standingdead deadstanding mort morts morte mortes chandelle tot totholz "
    "abgestorben durrling muerto muerta morto morta dod dood kuollut kelo martwe martwy mrtvy "
    "souse død сухостой мертвое 枯死 枯立木"
)
CUT_WORDS = _word_set("cut stump harvested removed felled")
GONE_WORDS = CUT_WORDS | _word_set("fallen down downed")
"""These mean dead in a column of statuses, but "marked to be cut" or "sprout" in another."""
DRY_WORDS = _word_set("sec seco seca secco durr chablis windthrow windthrown")
"""These also mean dead only in a column of statuses. Elsewhere "dry" may describe the site."""
SOUND_WORDS = _word_set(
    "healthy normal ok good fair poor excellent sound damaged broken leaning forked sick diseased "
    "dying declining stressed sain gesund sano sadia bueno bon gut regular malo mauvais schlecht "
    "unhealthy vigorous vital weak high medium moderate average low moyen mittel krank malade"
)
"""These describe the health of a tree that is alive."""
FILLERS = _word_set(
    "is flag standing tree trees recent recently long old stehend stehendes arbre bois arbol arvore"
)
"""These are skipped, so that "standing dead tree" is read as "dead"."""
_TREE_PARTS = _word_set("top tops branch branches limb limbs crown leader fork side")
"""When one of these follows "dead", the tree itself may be alive."""
YES_WORDS = _word_set("yes y true t 1 x ja j oui si sim vrai wahr")
NO_WORDS = _word_set("no n false f 0 nein nej non nao faux falsch")


def is_live(cell: str) -> bool | None:
    """Return whether a status says that a tree is live, or None if the words leave it in doubt.

    >>> is_live("Live, dead top"), is_live("Standing dead"), is_live("dead top"), is_live("D")
    (True, False, None, False)
    """
    words = [word for word in words_of(cell) if word not in FILLERS]
    if not words:
        return None
    first, *rest = words
    if first in LIVE_WORDS or words == ["l"]:
        return None if "or" in rest or "not" in rest else True
    is_gone = not rest and first in {"d", *GONE_WORDS, *DRY_WORDS}
    is_qualified = bool(rest) and rest[0] in {"or", *_TREE_PARTS}
    is_dead = first in DEAD_WORDS and not is_qualified
    return False if is_gone or is_dead else None


def status_quantity(sheet: Sheet) -> str | None:
    """Return which of the expected columns "status", "live" and "dead" the sheet has, if any."""
    return next((name for name in ("status", "live", "dead") if name in sheet.columns), None)


def live_trees(
    sheet: Sheet, live_codes: Collection[str], dead_codes: Collection[str], findings: Findings
) -> pd.Series:
    """Return which rows are live trees, with an error for each status that is not understood.

    A status is looked up among the user's codes, then among a programme's codes, and then read as
    words. If the sheet has no status, all trees are live.
    """
    quantity = status_quantity(sheet)
    if quantity is None:
        return pd.Series(True, index=sheet.cells.index)
    cells = sheet.text(quantity)
    live_by_code = _meanings_of_codes(sheet, cells.name, live_codes, dead_codes)
    live_by_cell = {
        cell: _read_status(cell, quantity, live_by_code) for cell in cells.unique().tolist()
    }
    has_unexplained_blanks = "" in live_by_cell and live_by_cell[""] is None
    if has_unexplained_blanks and True not in live_by_cell.values():
        live_by_cell[""] = True
        findings.note(f"{sheet.name} marks no tree as live, so unmarked trees are live.")
    unknown = cells.isin([cell for cell, value in live_by_cell.items() if value is None])
    findings.errors += sheet.row_messages(
        unknown,
        quantity,
        "is neither live nor dead. Write one of those words, or list the crew's codes in [trees], "
        'as in live = ["1", ""] and dead = ["2"].',
    )
    # An unknown status has its error, and counts as live so that the other checks can go on.
    counts_as_live = {cell: value is not False for cell, value in live_by_cell.items()}
    return cells.map(counts_as_live).astype(bool)


def gone_trees(sheet: Sheet, live: pd.Series, cut_codes: Collection[str] = ()) -> pd.Series:
    """Return which rows are of trees that no longer stand: they are neither live nor snags."""
    if status_quantity(sheet) != "status":
        return pd.Series(False, index=live.index)
    cells = sheet.text("status")
    codes = {without_zero_decimals(code).casefold() for code in cut_codes}
    gone = [
        cell
        for cell in cells.unique()
        if _says_gone(cell) or without_zero_decimals(cell).casefold() in codes
    ]
    return cells.isin(gone) & ~live


def says_cut(cell: str) -> bool:
    """Return whether a status says that a tree was cut, rather than that it fell or died."""
    return _says_gone(cell) and not CUT_WORDS.isdisjoint(words_of(cell))


def _says_gone(cell: str) -> bool:
    """Return whether a status says only that a tree was cut or has fallen, and perhaps is dead.

    >>> _says_gone("Stump"), _says_gone("dead, down"), _says_gone("dead, to be cut")
    (True, True, False)
    """
    words = set(words_of(cell)) - DEAD_WORDS - FILLERS
    return bool(words) and words <= GONE_WORDS


def _meanings_of_codes(
    sheet: Sheet, header: str, live_codes: Collection[str], dead_codes: Collection[str]
) -> dict[str, bool]:
    """Return whether each status code means live. The user's codes overrule a programme's."""
    live_by_code: dict[str, bool] = {}
    # A programme's codes hold only in its own column, which is FIA's STATUSCD or FVS's History.
    if sheet.convention and unaccented_key(header) in ("statuscd", "history"):
        live_by_code = dict(sheet.convention.is_live)
    live_by_code |= {
        without_zero_decimals(code).casefold(): code in live_codes
        for code in [*live_codes, *dead_codes]
    }
    return live_by_code


def _read_status(cell: str, quantity: str, live_by_code: dict[str, bool]) -> bool | None:
    """Return whether a cell means live, or None if it is not understood.

    ``quantity`` is what the column holds: a status, or yes and no for either live or dead.

    So "yes" means live in a column of the quantity "live", and dead in one of the quantity "dead".
    """
    code = without_zero_decimals(cell).casefold()
    if code in live_by_code:
        return live_by_code[code]
    if quantity != "status" and unaccented_key(code) in YES_WORDS | NO_WORDS:
        says_yes = unaccented_key(code) in YES_WORDS
        return says_yes if quantity == "live" else not says_yes
    live_by_words = is_live(cell)
    return live_by_code.get(ANY_OTHER) if live_by_words is None else live_by_words
