"""Numbers as people type them: either decimal mark, and any grouping of thousands."""

import math
import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<null>", "none", "-", "–", "—", "."})
"""Ways to write that a number was not taken."""

_OTHER = {".": ",", ",": "."}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\2\d{{3}})*|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?(e[+-]?\d+)?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in _OTHER.items()
}


def read_number(text: str, decimal: str) -> float:
    """The finite number that the text spells with this decimal mark, or else NaN.

    >>> read_number("1 234,5", ","), read_number("1,234.5", "."), read_number("12,5", ".")
    (1234.5, 1234.5, nan)
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.replace("²", "?")).replace("−", "-")
    if not _WRITTEN_WITH[decimal].fullmatch(text):
        return math.nan
    for separator in (_OTHER[decimal], " ", "'", "’"):
        text = text.replace(separator, "")
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else math.nan


def without_zero_decimals(text: str) -> str:
    """A code without the decimal that an export gave it.

    >>> [without_zero_decimals(text) for text in ("108.0", "2,00", "1.10", "007")]
    ['108', '2', '1.10', '007']
    """
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text)


def could_be_code(text: str) -> bool:
    """Return whether a cell could stand for a missing value, unlike a slip or a remark on a number.

    >>> [could_be_code(text) for text in ("-9", "-1.0", "999.9", "n.m.", "-23.4", "12 cm")]
    [True, True, True, True, False, False]
    """
    return bool(re.fullmatch(r"\D+|[-−]?(0|1|7+|8+|9+)([.,][09]+)?|[-−](\d|\d{3,})([.,]0+)?", text))


def doubtful_mark(text: str) -> str | None:
    """The mark in a number such as 1,234, where it could set off decimals or thousands."""
    match = _EITHER.fullmatch(text)
    return match[1] if match else None


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove to be in use.

    >>> decimal_marks(["12,5", "1.234", "7", "a.b"])
    {','}
    """
    proven = set()
    for text in texts:
        if "." in text or "," in text:
            readable = [mark for mark in _OTHER if not math.isnan(read_number(text, mark))]
            if len(readable) == 1:
                proven.add(readable[0])
    return proven
