"""Names as people spell them, and as the project file must."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence


def name_key(name: str) -> str:
    """A name without its case, spaces and punctuation.

    >>> name_key("Basal area (m²/ha) ") == name_key("basal_area_m2_ha")
    True
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def unaccented_key(name: str) -> str:
    """The key of a name without its accents, to compare with words of any language.

    >>> unaccented_key("Stückzahl / ha"), unaccented_key("État")
    ('stuckzahlha', 'etat')
    """
    return name_key(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)))


def words_of(name: str) -> list[str]:
    """The plain words of a name or phrase.

    >>> words_of("isSnag"), words_of("Počet_stromů (ks)")
    (['is', 'snag'], ['pocet', 'stromu', 'ks'])
    """
    return [
        unaccented_key(word)
        for word in re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    ]


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """A setting that may give no name, one or several."""
    return [name for name in ([names] if isinstance(names, str) else names or []) if name]


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that is this one, or the only one that differs in case or punctuation."""
    names = list(known)
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name after a space, or nothing."""
    by_key = {name_key(other): other for other in known}
    close = difflib.get_close_matches(name_key(name), by_key, n=1)
    return f" Did you mean '{by_key[close[0]]}'?" if close else ""


def toml_text(text: str) -> str:
    """A value of the user's, as the project file must have it."""
    return json.dumps(text, ensure_ascii=False)


def toml_key(name: str) -> str:
    """The same for a key, which needs no quotes if it is plain."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else toml_text(name)
