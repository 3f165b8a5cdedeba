"""Name the columns that hold the 90% limits in a table of stands."""

from collections.abc import Iterable


def limit_columns(name: str, attributes: Iterable[str]) -> list[str]:
    """Return the columns of an attribute's lower and upper limit, given all attributes' names.

    A limit whose name is that of another attribute gains ``_90``.

    >>> limit_columns("stems", ["stems", "Stems_low"])
    ['stems_low_90', 'stems_high']
    """
    taken = set(map(str.casefold, attributes))
    columns = (f"{name}_low", f"{name}_high")
    return [f"{column}_90" if column.casefold() in taken else column for column in columns]
