"""Responses that steer a distance: an attribute of a species group and a diameter range."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.attributes import tree_basal_area_m2
from standwise.field.diameters import is_live, of_species, own_trees
from standwise.units import STANDARD_ATTRIBUTES

_NUMBER = r"(\d+(?:\.\d+)?)"
_RANGE = re.compile(rf"{_NUMBER}-{_NUMBER}|>=?{_NUMBER}|{_NUMBER}[-+]|[<-]{_NUMBER}")


def is_tree_response(name: str) -> bool:
    """Whether the name asks for something that ``response_table`` computes."""
    return name.split(":")[0].strip() in STANDARD_ATTRIBUTES


def response_table(
    trees: pd.DataFrame,
    plot_ids: Iterable,
    names: Iterable[str],
    groups: Mapping[str, Sequence[str]] | None = None,
) -> pd.DataFrame:
    """A row per plot and a column per name, from the live trees.

    A name is ``ATTRIBUTE[:TREES][:RANGE]``, such as ``basal_area:softwood:26-36``. ``TREES`` is
    ``all``, a group or a species code. ``RANGE`` is ``26-36``, ``>41`` or ``<10`` in centimetres,
    and holds its lower end but not its upper. Where a plot has no such trees the amounts are zero,
    and the QMD and Lorey's height are missing.

    >>> trees = pd.DataFrame(
    ...     {"plot_id": "a", "species": "PIAB", "dbh_cm": [20, 30], "trees_per_ha": 25}
    ... )
    >>> response_table(trees, ["a", "b"], ["stems:PIAB:26-36"]).iloc[:, 0].tolist()
    [25.0, 0.0]
    """
    ids = pd.Index(plot_ids, name="plot_id")
    trees = trees[is_live(trees)]
    columns = {}
    for name in names:
        attribute, *selectors = (part.strip() for part in name.split(":"))
        if attribute not in STANDARD_ATTRIBUTES or len(selectors) > 2:
            raise InputError(
                f"The response '{name}' is not understood. Write one of "
                f"{', '.join(STANDARD_ATTRIBUTES)}, then if you wish a species or group and a "
                "range of diameters in centimetres, as in 'basal_area:softwood:26-36' or "
                "'stems:>41'."
            )
        chosen = np.ones(len(trees), bool)
        for selector in selectors:
            chosen &= _selected(trees, selector, groups or {}, name)
        columns[name] = _attribute(trees[chosen], ids, attribute, name)
    return pd.DataFrame(columns, ids)


def _selected(
    trees: pd.DataFrame, selector: str, groups: Mapping[str, Sequence[str]], name: str
) -> NDArray[np.bool_]:
    species = trees["species"] if "species" in trees else pd.Series("", trees.index)
    if selector == "all":
        return np.ones(len(trees), bool)
    members = of_species(species, groups.get(selector, [selector]))
    if selector in groups or members.any():
        return members
    if match := _RANGE.fullmatch(selector.replace(" ", "")):
        lower, upper = (
            float(match[1] or match[3] or match[4] or 0),
            float(match[2] or match[5] or "inf"),
        )
        if lower >= upper:
            raise InputError(f"In the response '{name}', write the smaller diameter first.")
        dbh = trees["dbh_cm"].to_numpy(float).round(9)
        return (dbh >= lower) & (dbh < upper)
    known = ["all", *groups, *sorted(str(code) for code in species.dropna().unique() if code != "")]
    raise InputError(
        f"In the response '{name}', '{selector}' is not a species, a group under [trees.groups], "
        f"or a range such as 26-36, >41 or <10. The plots have: {', '.join(known)}."
    )


def _attribute(trees: pd.DataFrame, ids: pd.Index, attribute: str, name: str) -> NDArray:
    lists = own_trees(trees, ids)
    dbh = trees["dbh_cm"].to_numpy(float)
    basal_area, one = tree_basal_area_m2(dbh), np.ones(len(trees))

    def mean(values: NDArray, weights: NDArray) -> NDArray:
        total = lists @ weights
        return lists @ (values * weights) / np.where(total > 0, total, np.nan)

    def measured(column: str) -> NDArray:
        values = trees[column].to_numpy(float) if column in trees else one * np.nan
        if len(values) and np.isnan(values).all():
            raise InputError(
                f"The response '{name}' needs the trees' {column}, and none has it. Add that to "
                "the tree sheet, or choose another response."
            )
        return values

    match attribute:
        case "stems":
            return lists @ one
        case "basal_area":
            return lists @ basal_area
        case "qmd":
            return np.sqrt(mean(dbh**2, one))
        case "lorey_height":
            return mean(measured("height_m"), basal_area)
        case _:
            return lists @ measured("volume_m3")
