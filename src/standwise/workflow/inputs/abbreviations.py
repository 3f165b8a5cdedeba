"""What foresters' usual short names for plot columns stand for."""

import re
from collections.abc import Iterable

import pandas as pd

from standwise.attributes import Attribute
from standwise.io.sheets.names import unaccented_key

_PER_HA = "(per)?ha"
_NAMES = (
    # The pattern of the name, then the label, kind and unit, and the bounds of a likely median.
    (rf"(ba|g|basalarea)(m2)?{_PER_HA}", "Basal area", "amount", "m²/ha", 1, 90),
    (rf"(v|vol|volume)(tot|total)?(m3)?{_PER_HA}", "Volume", "amount", "m³/ha", 1, 2000),
    (
        rf"((v|vol|volume)merch|merch(antable)?(v|vol|volume))(m3)?{_PER_HA}",
        "Merchantable volume", "amount", "m³/ha", 0, 2000,
    ),
    (rf"(agb|biomass)(t|mg)?{_PER_HA}", "Biomass above ground", "amount", "t/ha", 1, 1500),
    (rf"((stem|tree)s?)?dens(ity)?({_PER_HA})?", "Stems", "amount", "per ha", 100, 20_000),
    (r"(lor|lorey|loreys|hl|hlor|hlorey)(height|ht)?m?", "Lorey's height", "size", "m", 1, 60),
    (r"((top|dom|dominant)(height|ht|h)|h(top|dom))m?", "Top height", "size", "m", 1, 70),
    (r"(qmd|qmdbh|dg|dq)(cm)?", "Quadratic mean diameter", "size", "cm", 2, 100),
)  # fmt: skip
_WHOLES = {"m²/ha": "basal_area", "m³/ha": "volume", "t/ha": "biomass"}


def whole_amounts(plots: pd.DataFrame, attributes: Iterable[Attribute]) -> dict[str, pd.Series]:
    """The plot columns whose name and stated unit show them to be the stock of all the trees.

    That of one species or product may well be zero under a closed canopy.
    """
    return {
        _WHOLES[unit]: plots[one.name]
        for one in attributes
        for pattern, _, _, unit, _, _ in _NAMES
        if one.unit == unit and unit in _WHOLES and not (one.per_tree or one.is_timber)
        if re.fullmatch(pattern, unaccented_key(one.name)) and _WHOLES[unit] not in plots
    }


def explained_columns(numbers: pd.DataFrame, headers: list[str]) -> dict[str, dict[str, str]]:
    """A draft of ``[attributes]``, for the columns whose name and values agree on what they are.

    None is explained unless the sheet's ``headers`` show that it is metric.
    """
    units = {re.split(r"[\W_]+", header.lower().strip(")] "))[-1] for header in headers}
    is_metric = bool(units & {"ha", "m", "cm", "m2"}) and not units & {"ac", "acre", "ft", "in"}
    explained = {}
    for header, values in numbers.items():
        for pattern, label, kind, unit, low, high in _NAMES:
            is_named = (
                re.fullmatch(pattern, unaccented_key(header)) and low <= values.median() <= high
            )
            # Unlike stems, the density of wood or canopy varies little among plots.
            is_stems = label != "Stems" or values.std() > 0.25 * values.mean()
            if is_named and is_stems and is_metric:
                explained[header] = {"kind": kind, "unit": unit, "label": label}
    basal_areas = [name for name, said in explained.items() if said["label"] == "Basal area"]
    for said in explained.values():
        if said["label"] == "Lorey's height" and basal_areas:
            said["weight"] = basal_areas[0]
    return explained
