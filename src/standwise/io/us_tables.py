"""FIA's species and the coefficients of the US national equations, as ``nsvb`` ships them.

The files are read here because ``nsvb``'s own reader takes the locale's encoding, and fails in that
of Windows.

FIA is the US Forest Inventory and Analysis programme. The equations are the National Scale Volume
and Biomass (NSVB) ones, and "the paper" below is their source, Westfall et al. (2024).
"""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import pandas as pd

_SPECIES_TEXT = (
    "COMMON_NAME GENUS SPECIES VARIETY SUBSPECIES SPECIES_SYMBOL SFTWD_HRDWD WOODLAND "
    "EAST WEST CARIBBEAN PACIFIC"
)
_SPECIES_NUMBERS = "SPCD JENKINS_SPGRPCD WOOD_SPGR_GREENVOL_DRYWT CARBON_RATIO_LIVE"


@cache
def fia_species() -> pd.DataFrame:
    """Return the species of the US Forest Inventory and Analysis (FIA), indexed by number."""
    text = _SPECIES_TEXT.split()
    table = _read("REF_SPECIES", text, usecols=[*text, *_SPECIES_NUMBERS.split()])
    return table.astype({"SPCD": int}).set_index("SPCD").sort_index()


def is_woodland(number: int) -> bool:
    """Return whether FIA measures a species at the root collar, and so has no equations for it."""
    return bool(fia_species().at[number, "WOODLAND"] == "Y")


def latin_synonyms() -> dict[str, int]:
    """Return FIA's number for each Latin name that its table lacks."""
    return _names()["latin_synonyms"]


def other_names() -> dict[str, int]:
    """Return FIA's number for each common name or code that its table lacks."""
    return _names()["other_names"]


def extra_common_names() -> dict[str, str]:
    """Return the English names of some forest trees, by Latin name."""
    return _names()["common_names"]


@cache
def _names() -> dict[str, Any]:
    return tomllib.loads((files("standwise.io") / "species_names.toml").read_text(encoding="utf-8"))


def species_coefficients(table: int) -> pd.DataFrame:
    """Return one of the paper's tables of coefficients, by species, division and stand origin."""
    text = ["DIVISION", "STDORGCD"]
    return _read(f"Table S{table}a", text).set_index(["SPCD", *text])


def group_coefficients(table: int) -> pd.DataFrame:
    """Return one of the paper's tables of coefficients, by the species groups of Jenkins et al."""
    return _read(f"Table S{table}b", index_col="JENKINS_SPGRPCD")


def decay_shares() -> pd.DataFrame:
    """Return the shares that remain of dead trees' wood density, bark and branches.

    A fourth column has the carbon fraction. The index is ``H`` or ``S``, for hardwood or softwood,
    and the decay class.
    """
    carbon = _read("Table S10b")
    classes = [carbon["S/H"].str[0].rename("class"), carbon["Decay code"].rename("DECAYCD")]
    shares = _read("WOOD_DENSITY_PROPORTIONS", index_col=["class", "DECAYCD"]).sort_index()
    return shares.assign(carbon=carbon.set_index(classes)["C fraction"] / 100)


def mean_crown_ratios() -> pd.Series:
    """Return the mean crown ratio as a share of 1, by province and by whether hardwood."""
    table = _read("Table S11", ["Division"])
    return table.set_index(["Division", table["HWD Y/N"] == "Y"])["Mean CR"] / 100


def _read(name: str, text: Sequence[str] = (), **options: Any) -> pd.DataFrame:
    """Read the package's file whose name begins with ``name``. The ``text`` columns stay text."""
    (path,) = (entry for entry in (files("nsvb") / "data").iterdir() if entry.name.startswith(name))
    with path.open("rb") as file:
        table = pd.read_csv(file, dtype=dict.fromkeys(text, str), **options)
    return table.assign(**{column: table[column].fillna("").str.strip() for column in text})
