"""Tree lists as an input database for the Forest Vegetation Simulator."""

import hashlib
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.notes import counted, listing
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

VARIANTS = (
    "AK", "BC", "BM", "CA", "CI", "CR", "CS", "EC", "EM", "IE", "KT", "LS",
    "NC", "NE", "OC", "ON", "OP", "PN", "SN", "SO", "TT", "UT", "WC", "WS",
)  # fmt: skip

MAX_RECORDS = 2000
"""The most tree records in a stand that every variant takes."""
MERGED_RECORDS = 1000
"""What to merge tree lists down to, leaving room for split records and for regeneration."""
MAX_TREES_PER_ACRE = 1000.0
MAX_ID_LENGTH = 26

# A negative factor of 1, one plot of one acre and no break diameter pass the counts through as is.
_SCHEMA = """
CREATE TABLE FVS_StandInit (
    Stand_ID TEXT PRIMARY KEY, Variant TEXT, Inv_Year INTEGER,
    Basal_Area_Factor REAL DEFAULT -1, Inv_Plot_Size REAL DEFAULT 1, Brk_DBH REAL DEFAULT 999,
    Num_Plots INTEGER DEFAULT 1, Standwise_ID TEXT
);
CREATE TABLE FVS_TreeInit (
    Stand_ID TEXT, Plot_ID INTEGER DEFAULT 1, Tree_ID INTEGER, Tree_Count REAL,
    History INTEGER DEFAULT 1, Species TEXT, DBH REAL, Ht REAL
);
"""


def write_fvs(
    path: str | Path,
    tree_lists: pd.DataFrame,
    stand_ids: Iterable[str],
    variant: str | None = None,
    year: int | None = None,
    species: Mapping[str, str] | None = None,
) -> list[str]:
    """Write the stands and their trees, and return notes on what FVS will still need.

    ``tree_lists`` has ``stand_id``, ``species``, ``dbh_cm``, ``height_m`` and ``trees_per_ha``,
    merged to ``MERGED_RECORDS`` a stand. A stand without trees is written as bare ground, so leave
    unmapped stands out of ``stand_ids``. ``species`` gives FVS codes for the lists' own.
    """
    ids = _fvs_ids(list(stand_ids))
    # FVS reads a count of 0 as 1, and holds counts in single precision.
    trees = tree_lists[tree_lists["stand_id"].isin(ids) & (tree_lists["trees_per_ha"] > 1e-9)]
    given = {name.casefold(): code for name, code in (species or {}).items()}
    codes = {name: given.get(name.casefold(), name) for name in trees["species"].unique()}
    records = _records(trees, ids, codes)
    Path(path).unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA)
            _insert_stands(database, ids, variant, year)
            _insert_trees(database, records)
    except sqlite3.OperationalError as error:
        raise OSError(None, str(error), str(path)) from error
    unmapped = sorted(name for name in codes if name.casefold() not in given)
    return _notes(ids, variant, year, unmapped)


def _fvs_ids(names: list[str]) -> dict[str, str]:
    """Each id itself, if FVS can put it in its keyword file and queries; or else a stand-in."""
    plain = {name: re.sub(r"[^!-~]|'", "_", name) for name in names}
    uses = Counter(plain.values())
    return {
        name: text
        if len(text) <= MAX_ID_LENGTH and (text == name or uses[text] == 1)
        else f"{text[: MAX_ID_LENGTH - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name, text in plain.items()
    }


def _records(trees: pd.DataFrame, ids: Mapping[str, str], codes: Mapping[str, str]) -> pd.DataFrame:
    """In FVS's units, with dense records split so that none draws its warning."""
    per_acre = trees["trees_per_ha"].to_numpy(float) * ACRE_HA
    parts = np.ceil(per_acre / MAX_TREES_PER_ACRE).astype(np.int64)
    stand, names = pd.factorize(trees["stand_id"])
    sizes = np.bincount(stand, weights=parts, minlength=len(names))
    if (sizes > MAX_RECORDS).any():
        raise InputError(
            f"FVS takes {MAX_RECORDS:,} tree records a stand, and these stands need more: "
            f"{listing(names[sizes > MAX_RECORDS])}. Reduce them with merge_records first."
        )
    order = np.argsort(stand, kind="stable")
    rows = np.repeat(order, parts[order])
    kind, kinds = pd.factorize(trees["species"])
    return pd.DataFrame(
        {
            "stand": pd.Categorical([ids[name] for name in names]).take(stand[rows]),
            "tree": np.arange(1, len(rows) + 1)
            - (np.cumsum(sizes) - sizes).astype(int)[stand[rows]],
            "count": (per_acre / parts)[rows],
            "species": pd.Categorical([codes[name] for name in kinds]).take(kind[rows]),
            "dbh": trees["dbh_cm"].to_numpy(float)[rows] / INCH_CM,
            "height": trees["height_m"].to_numpy(float)[rows] / FOOT_M,
        },
        copy=False,
    )


def _insert_stands(
    database: sqlite3.Connection, ids: Mapping[str, str], variant: str | None, year: int | None
) -> None:
    database.executemany(
        "INSERT INTO FVS_StandInit (Stand_ID, Variant, Inv_Year, Standwise_ID) VALUES (?, ?, ?, ?)",
        [(short, variant, year, name) for name, short in ids.items()],
    )


def _insert_trees(database: sqlite3.Connection, records: pd.DataFrame) -> None:
    for start in range(0, len(records), 100_000):
        batch = records.iloc[start : start + 100_000]
        # SQLite stores NaN as NULL, for which FVS estimates a height.
        database.executemany(
            "INSERT INTO FVS_TreeInit (Stand_ID, Tree_ID, Tree_Count, Species, DBH, Ht) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            zip(*(batch[name].to_numpy().tolist() for name in batch), strict=True),
        )
    database.execute("CREATE INDEX trees_of_stand ON FVS_TreeInit (Stand_ID)")


def _notes(
    ids: Mapping[str, str], variant: str | None, year: int | None, unmapped: list[str]
) -> list[str]:
    notes = []
    if absent := [name for name, value in (("variant", variant), ("year", year)) if not value]:
        fact = f"To grow the tree lists in fvs.db, FVS will need a {' and a '.join(absent)}."
        notes.append(f"{fact} Set that in [fvs].")
    if unmapped:
        fact = (
            f"fvs.db has the sheet's own codes for {listing(unmapped, 30)}. FVS grows any code "
            "that its variant does not know as 'other'."
        )
        notes.append(f"{fact} Give its codes as species in [fvs].")
    if changed := [f"{name} is {short}" for name, short in ids.items() if name != short]:
        notes.append(
            f"FVS takes ids of up to {MAX_ID_LENGTH} plain characters without spaces, so fvs.db "
            f"renames {counted(len(changed), 'stand')} ({listing(changed, 3)}). The column "
            "Standwise_ID of FVS_StandInit has the original ids."
        )
    notes.append(
        "fvs.db has no location, site index, habitat type, slope, aspect or elevation. FVS uses "
        "its variant's defaults for growth unless they are added to FVS_StandInit."
    )
    return notes
