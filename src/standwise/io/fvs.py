"""Tree lists as an input database for the Forest Vegetation Simulator."""

import hashlib
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.io.fvs_codes import METRIC_VARIANTS, is_known, spelling
from standwise.io.fvs_sites import site_columns, site_notes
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
_MOST_VALUES = 999
"""In one statement, in any SQLite."""

# A negative factor of 1, one plot of unit area and no break diameter leave the counts as they are.
_SCHEMA = """
CREATE TABLE FVS_StandInit (
    Stand_ID TEXT PRIMARY KEY, Variant TEXT, Inv_Year INTEGER,
    Basal_Area_Factor REAL DEFAULT -1, Inv_Plot_Size REAL DEFAULT 1, Brk_DBH REAL DEFAULT 999,
    Num_Plots INTEGER DEFAULT 1, Standwise_ID TEXT, Groups TEXT DEFAULT 'All_Stands',
    Location INTEGER, Site_Species TEXT, Site_Index REAL, ElevFt REAL, Elevation REAL,
    Slope REAL, Aspect REAL, Longitude REAL, Latitude REAL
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
    sites: pd.DataFrame | None = None,
) -> list[str]:
    """Write the stands and their trees, and return notes on what FVS will still need.

    ``tree_lists`` has ``stand_id``, ``species``, ``dbh_cm``, ``height_m`` and ``trees_per_ha``,
    merged to ``MERGED_RECORDS`` a stand. A stand without trees is written as bare ground, so leave
    unmapped stands out of ``stand_ids``. ``species`` gives FVS codes for the lists' own.
    ``sites`` is indexed by stand id, and has any of ``elevation_m``, ``slope_deg``, ``aspect_deg``,
    ``longitude``, ``latitude``, ``location``, ``site_species``, and ``site_index_m`` or else
    ``site_index`` in the variant's unit.
    """
    with open_fvs(path, stand_ids, variant, year, species, sites) as database:
        database.add(tree_lists)
    return database.notes


@contextmanager
def open_fvs(
    path: str | Path,
    stand_ids: Iterable[str],
    variant: str | None = None,
    year: int | None = None,
    species: Mapping[str, str] | None = None,
    sites: pd.DataFrame | None = None,
) -> Iterator["FvsDatabase"]:
    """As ``write_fvs``, for tree lists that come in batches: ``add`` each within the block."""
    Path(path).unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;" + _SCHEMA
            )
            yield FvsDatabase(connection, list(stand_ids), variant, year, species or {}, sites)
            connection.execute("CREATE INDEX trees_of_stand ON FVS_TreeInit (Stand_ID)")
    except sqlite3.OperationalError as error:
        raise OSError(None, str(error), str(path)) from error


class FvsDatabase:
    """A database that has its stands, and takes their trees."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        stand_ids: list[str],
        variant: str | None,
        year: int | None,
        species: Mapping[str, str],
        sites: pd.DataFrame | None,
    ) -> None:
        self._connection, self._ids = connection, _fvs_ids(stand_ids)
        self._variant, self._year = variant and variant.upper(), year
        self._given = {name.casefold(): code for name, code in species.items()}
        self._unknown: set[str] = set()
        sites = (pd.DataFrame() if sites is None else sites).reindex(list(self._ids))
        if "site_species" in sites:
            sites["site_species"] = sites["site_species"].map(self._code, na_action="ignore")
        self._sites = site_columns(sites, self._variant in METRIC_VARIANTS)
        stands = self._sites.assign(Stand_ID=list(self._ids.values()), Standwise_ID=sites.index)
        self._insert("FVS_StandInit", stands.assign(Variant=self._variant, Inv_Year=year))

    def add(self, tree_lists: pd.DataFrame) -> None:
        """Write the whole lists of some stands. Stands not in the database are left out."""
        listed = [name for name in tree_lists["stand_id"].unique() if name in self._ids]
        # FVS reads a count of 0 as 1, and holds counts in single precision.
        trees = tree_lists[
            tree_lists["stand_id"].isin(listed) & (tree_lists["trees_per_ha"] > 1e-9)
        ]
        codes = {name: self._code(name) for name in trees["species"].unique()}
        records = _records(trees, self._ids, codes, self._variant in METRIC_VARIANTS)
        self._insert("FVS_TreeInit", records)

    @property
    def notes(self) -> list[str]:
        """What FVS will still need."""
        notes = _notes(self._ids, self._variant, self._year, sorted(self._unknown))
        return notes + site_notes(self._sites, self._variant in METRIC_VARIANTS)

    def _code(self, name: str) -> str:
        code = spelling(self._given.get(name.casefold(), name), self._variant)
        if name.casefold() not in self._given and not is_known(code, self._variant):
            self._unknown.add(name)
        return code

    def _insert(self, name: str, table: pd.DataFrame) -> None:
        """Many rows to a statement take half the time."""
        head, row = (
            f"INSERT INTO {name} ({', '.join(table)})",
            f"({','.join('?' * table.shape[1])})",
        )
        rows = _MOST_VALUES // table.shape[1]
        for start in range(0, len(table), 100 * rows):
            # SQLite stores NaN as NULL, for which FVS uses its own estimate or default.
            values = table.iloc[start : start + 100 * rows].to_numpy(object)
            for some in np.split(values, range(rows, len(values), rows)):
                statement = f"{head} VALUES {','.join([row] * len(some))}"
                self._connection.execute(statement, some.ravel().tolist())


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


def _records(
    trees: pd.DataFrame, ids: Mapping[str, str], codes: Mapping[str, str], is_metric: bool
) -> pd.DataFrame:
    """In the variant's units, with dense records split so that none draws its warning."""
    area_ha, dbh_cm, height_m = (1, 1, 1) if is_metric else (ACRE_HA, INCH_CM, FOOT_M)
    per_ha = trees["trees_per_ha"].to_numpy(float)
    parts = np.ceil(per_ha * ACRE_HA / MAX_TREES_PER_ACRE).astype(np.int64)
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
            "Stand_ID": pd.Categorical([ids[name] for name in names]).take(stand[rows]),
            "Tree_ID": np.arange(1, len(rows) + 1)
            - (np.cumsum(sizes) - sizes).astype(int)[stand[rows]],
            "Tree_Count": (per_ha * area_ha / parts)[rows],
            "Species": pd.Categorical([codes[name] for name in kinds]).take(kind[rows]),
            "DBH": trees["dbh_cm"].to_numpy(float)[rows] / dbh_cm,
            "Ht": trees["height_m"].to_numpy(float)[rows] / height_m,
        },
        copy=False,
    )


def _notes(
    ids: Mapping[str, str], variant: str | None, year: int | None, unknown: list[str]
) -> list[str]:
    notes = []
    if absent := [name for name, value in (("variant", variant), ("year", year)) if not value]:
        notes.append(
            f"FVS's interface will refuse fvs.db until it has a {' and a '.join(absent)}. Set that "
            "in [fvs]."
        )
    if unknown:
        notes.append(
            f"fvs.db has the sheet's own codes for {listing(unknown, 30)}, which FVS does not know "
            "and would grow as 'other'. Give their Latin names as species in [trees], or FVS's "
            "codes as species in [fvs]."
        )
    if changed := [f"{name} is {short}" for name, short in ids.items() if name != short]:
        notes.append(
            f"FVS takes ids of up to {MAX_ID_LENGTH} plain characters without spaces, so fvs.db "
            f"renames {counted(len(changed), 'stand')} ({listing(changed, 3)}). The column "
            "Standwise_ID of FVS_StandInit has the original ids."
        )
    return notes
