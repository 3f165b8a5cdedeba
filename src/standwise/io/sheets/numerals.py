"""Read numbers as people type them, with either decimal mark and any grouping of thousands."""

import math
import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<null>", "none", "-", "–", "—", "."})
"""Ways to write that a number was not taken."""

_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
"""A number such as 1,234 or 1.234, whose mark could set off decimals or thousands."""
# The whole part is plain digits, or groups of three with one kind of separator, or absent as in
# ".5". Decimals and an exponent may follow.
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\2\d{{3}})*|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?(e[+-]?\d+)?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in _OTHER_MARK.items()
}


def read_number(text: str, decimal: str) -> float:
    """Return the finite number that the text spells with this decimal mark, or else NaN.

    >>> read_number("1 234,5", ","), read_number("1,234.5", "."), read_number("12,5", ".")
    (1234.5, 1234.5, nan)
    """
    if not text.isascii():
        # Normalising would turn a superscript 2 into a digit, so it is made unreadable first.
        text = unicodedata.normalize("NFKC", text.replace("²", "?")).replace("−", "-")
    if not _NUMBER_BY_DECIMAL_MARK[decimal].fullmatch(text):
        return math.nan
    for separator in (_OTHER_MARK[decimal], " ", "'", "’"):
        text = text.replace(separator, "")
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else math.nan


def without_zero_decimals(text: str) -> str:
    """Return a code without the ".0" or ".00" that an export added to it.

    >>> [without_zero_decimals(text) for text in ("108.0", "2,00", "1.10", "007")]
    ['108', '2', '1.10', '007']
    """
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text)


def could_be_code(text: str) -> bool:
    """Return whether a cell could stand for a missing value, unlike a slip or a remark on a number.

    >>> [could_be_code(text) for text in ("-9", "-1.0", "999.9", "n.m.", "-23.4", "12 cm")]
    [True, True, True, True, False, False]
    """
    no_digits = r"\D+"
    usual_code = r"[-−]?(0|1|7+|8+|9+)([.,][09]+)?"
    # A negative number of two digits is more likely a measurement with a stray minus.
    negative_whole_number = r"[-−](\d|\d{3,})([.,]0+)?"
    return bool(re.fullmatch(f"{no_digits}|{usual_code}|{negative_whole_number}", text))


def doubtful_mark(text: str) -> str | None:
    """Return the mark in a number such as 1,234, if it could set off decimals or thousands."""
    match = _AMBIGUOUS_NUMBER.fullmatch(text)
    return match[1] if match else None


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks that these cells prove to be in use.

    A cell proves a mark if it is a number with that decimal mark and not with the other.

    >>> decimal_marks(["12,5", "1.234", "7", "a.b"])
    {','}
    """
    proven = set()
    for text in texts:
        if "." in text or "," in text:
            readable = [mark for mark in _OTHER_MARK if not math.isnan(read_number(text, mark))]
            if len(readable) == 1:
                proven.add(readable[0])
    return proven
