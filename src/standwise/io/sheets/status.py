"""Whether a tree is live or dead, in the words and codes that crews use."""

from collections.abc import Collection

import pandas as pd

from standwise.io.sheets.names import unaccented_key, words_of
from standwise.io.sheets.numerals import without_zero_decimals
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings

ANY_OTHER = "*"
"""In the setting ``live``, every code that is not dead."""


def _words(text: str) -> frozenset[str]:
    return frozenset(map(unaccented_key, text.split()))


LIVE_WORDS = _words(
    "live alive living vivant vivante vif lebend lebendig vivo viva levande levende levend elava "
    "zywe zywy zivy живое живой жив 活立木"
)
DEAD_WORDS = _words(
    "dead snag snags standingdead deadstanding mort morts morte mortes chandelle tot totholz "
    "abgestorben durrling muerto muerta morto morta dod dood kuollut kelo martwe martwy mrtvy "
    "souse død сухостой мертвое 枯死 枯立木"
)
GONE_WORDS = _words("cut stump harvested removed felled fallen down downed")
"""These mean dead in a column of statuses, but "marked to be cut" or "sprout" in another."""
DRY_WORDS = _words("sec seco seca secco durr chablis windthrow windthrown")
SOUND_WORDS = _words(
    "healthy normal ok good fair poor excellent sound damaged broken leaning forked sick diseased "
    "dying declining stressed sain gesund sano sadia bueno bon gut regular malo mauvais schlecht "
    "unhealthy vigorous vital weak high medium moderate average low moyen mittel krank malade"
)
FILLERS = _words(
    "is flag standing tree trees recent recently long old stehend stehendes arbre bois arbol arvore"
)
_PARTS = _words("top tops branch branches limb limbs crown leader fork side")
YES_WORDS = _words("yes y true t 1 x ja j oui si sim vrai wahr")
NO_WORDS = _words("no n false f 0 nein nej non nao faux falsch")


def is_live(cell: str) -> bool | None:
    """What a word or phrase says of a tree, in a column of statuses; None if that is not sure.

    >>> is_live("Live, dead top"), is_live("Standing dead"), is_live("dead top"), is_live("D")
    (True, False, None, False)
    """
    words = [word for word in words_of(cell) if word not in FILLERS]
    if not words:
        return None
    if words[0] in LIVE_WORDS or words == ["l"]:
        return None if {"or", "not"} & {*words} else True
    is_gone = len(words) == 1 and words[0] in {"d", *GONE_WORDS, *DRY_WORDS}
    is_dead = words[0] in DEAD_WORDS and not {*words[1:2]} & {"or", *_PARTS}
    return False if is_gone or is_dead else None


def status_quantity(sheet: Sheet) -> str | None:
    """Which of the three expected columns tells dead trees, if any does."""
    return next((name for name in ("status", "live", "dead") if name in sheet.columns), None)


def live_trees(
    sheet: Sheet, live_codes: Collection[str], dead_codes: Collection[str], findings: Findings
) -> pd.Series:
    """Which rows are live. The crew's codes come first, then a programme's, and then words."""
    quantity = status_quantity(sheet)
    if quantity is None:
        return pd.Series(True, index=sheet.cells.index)
    cells = sheet.text(quantity)
    codes = dict(sheet.convention.is_live) if sheet.convention else {}
    if unaccented_key(cells.name) not in ("statuscd", "history"):
        codes = {}
    codes |= {
        without_zero_decimals(code).casefold(): code in live_codes
        for code in [*live_codes, *dead_codes]
    }

    def meaning_of(cell: str) -> bool | None:
        code = without_zero_decimals(cell).casefold()
        if code in codes:
            return codes[code]
        if quantity != "status" and unaccented_key(code) in YES_WORDS | NO_WORDS:
            return (unaccented_key(code) in YES_WORDS) == (quantity == "live")
        said = is_live(cell)
        return codes.get(ANY_OTHER) if said is None else said

    meaning = {cell: meaning_of(cell) for cell in cells.unique().tolist()}
    if meaning.get("", False) is None and True not in meaning.values():
        meaning[""] = True
        findings.note(f"{sheet.name} marks no tree as live, so unmarked trees are live.")
    unknown = cells.isin([cell for cell, value in meaning.items() if value is None])
    findings.errors += sheet.row_messages(
        unknown,
        quantity,
        "is neither live nor dead. Write one of those words, or list the crew's codes in [trees], "
        'as in live = ["1", ""] and dead = ["2"].',
    )
    return cells.map({cell: value is not False for cell, value in meaning.items()}).astype(bool)
