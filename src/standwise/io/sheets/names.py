"""Compare names as people spell them, and write them as the project file needs them."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence


def name_key(name: str) -> str:
    """Return a name without its case, spaces and punctuation, for comparing it with others.

    >>> name_key("Basal area (m²/ha) ") == name_key("basal_area_m2_ha")
    True
    """
    if name.isascii() and name.isalnum():
        return name.lower()
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def unaccented_key(name: str) -> str:
    """Return the key of a name without its accents, for comparing with words of any language.

    >>> unaccented_key("Stückzahl / ha"), unaccented_key("État")
    ('stuckzahlha', 'etat')
    """
    return name_key(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)))


def words_of(name: str) -> list[str]:
    """Split a name or phrase into words, in lower case and without accents.

    >>> words_of("isSnag"), words_of("Počet_stromů (ks)")
    (['is', 'snag'], ['pocet', 'stromu', 'ks'])
    """
    # An accent may be stored as a character of its own, which must not end the word.
    composed = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFC", name))
    split_at_capitals = re.sub("(?<=[a-z])(?=[A-Z])", " ", composed)
    return [unaccented_key(word) for word in re.findall(r"[^\W_]+", split_at_capitals)]


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """Return a setting that gives no name, one name or several as a list, without empty names."""
    if isinstance(names, str):
        names = [names]
    return [name for name in names or [] if name]


def find_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that matches this one, or None.

    An exact match comes first. A name that differs in case or punctuation counts only if it is the
    only such name.
    """
    names = list(known)
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest known name, or empty text if none is close."""
    by_key = {name_key(other): other for other in known}
    close = difflib.get_close_matches(name_key(name), by_key, n=1)
    return f" Did you mean '{by_key[close[0]]}'?" if close else ""


def toml_text(text: str) -> str:
    """Return text as a quoted TOML string, ready to be pasted into the project file."""
    return json.dumps(text, ensure_ascii=False)


def toml_key(name: str) -> str:
    """Return a name as a TOML key, with quotes only if it needs them."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml_text(name)
