"""Writing tree lists as an input database for the Forest Vegetation Simulator (FVS).

The database is a SQLite file with a table of stands and a table of trees. FVS has a *variant* for
each region, which decides the species codes and the units.
"""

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
"""FVS warns of a record that stands for more trees than this."""
MAX_ID_LENGTH = 26
_STATEMENTS_PER_BATCH = 100
_MAX_VALUES_PER_STATEMENT = 999
"""The most values that every version of SQLite takes in one statement."""

# Tree_Count is already per unit of area. The defaults of Basal_Area_Factor, Inv_Plot_Size, Brk_DBH
# and Num_Plots describe a single plot of unit area, so that FVS does not expand the counts again.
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
_MIN_TREES_PER_HA = 1e-9
"""FVS holds counts in single precision, and reads 0 as 1. So smaller ones are not written."""


def write_fvs(
    path: str | Path,
    tree_lists: pd.DataFrame,
    stand_ids: Iterable[str],
    variant: str | None = None,
    year: int | None = None,
    species: Mapping[str, str] | None = None,
    sites: pd.DataFrame | None = None,
) -> list[str]:
    """Write stands and their trees as an input database for FVS.

    Parameters
    ----------
    path
        The database to write. An existing file is replaced.
    tree_lists
        A row for each record, with ``stand_id``, ``species``, ``dbh_cm``, ``height_m`` and
        ``trees_per_ha``. Reduce it first with ``merge_records(tree_lists, MERGED_RECORDS)``.
    stand_ids
        The stands to write. A stand without trees is written as bare ground, so leave out stands
        that were not mapped.
    variant
        The two letters of the FVS variant, such as ``PN``.
    year
        The year of the inventory.
    species
        The FVS code for each species of the tree lists whose own code FVS does not know.
    sites
        A table indexed by stand id, with any of ``elevation_m``, ``slope_deg``, ``aspect_deg``,
        ``longitude``, ``latitude``, ``location``, ``site_species``, and ``site_index_m`` or else
        ``site_index`` in the variant's unit.

    Returns
    -------
    list of str
        Notes on what FVS will still need.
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
    """Create a database as ``write_fvs`` does, for tree lists that come in batches.

    Call the database's ``add`` with each batch, inside the ``with`` block.
    """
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
    """An open database whose stands have been written, and to which trees can be added."""

    def __init__(
        self,
        connection: sqlite3.Connection,
        stand_ids: list[str],
        variant: str | None,
        year: int | None,
        species: Mapping[str, str],
        sites: pd.DataFrame | None,
    ) -> None:
        """Write the table of stands. The arguments are those of ``write_fvs``."""
        self._connection, self._ids = connection, _fvs_ids(stand_ids)
        self._variant, self._year = (variant.upper() if variant else variant), year
        self._given_codes = {name.casefold(): code for name, code in species.items()}
        self._unknown_species: set[str] = set()
        sites = (pd.DataFrame() if sites is None else sites).reindex(list(self._ids))
        if "site_species" in sites:
            sites["site_species"] = sites["site_species"].map(self._code, na_action="ignore")
        self._sites = site_columns(sites, self._variant in METRIC_VARIANTS)
        stands = self._sites.assign(Stand_ID=list(self._ids.values()), Standwise_ID=sites.index)
        self._insert("FVS_StandInit", stands.assign(Variant=self._variant, Inv_Year=year))

    def add(self, tree_lists: pd.DataFrame) -> None:
        """Write the whole lists of some stands. Stands not in the database are left out."""
        listed = [name for name in tree_lists["stand_id"].unique() if name in self._ids]
        has_trees = tree_lists["trees_per_ha"] > _MIN_TREES_PER_HA
        trees = tree_lists[tree_lists["stand_id"].isin(listed) & has_trees]
        codes = {name: self._code(name) for name in trees["species"].unique()}
        records = _tree_records(trees, self._ids, codes, self._variant in METRIC_VARIANTS)
        self._insert("FVS_TreeInit", records)

    @property
    def notes(self) -> list[str]:
        """Notes on what FVS will still need."""
        notes = _notes(self._ids, self._variant, self._year, sorted(self._unknown_species))
        return notes + site_notes(self._sites, self._variant in METRIC_VARIANTS)

    def _code(self, name: str) -> str:
        """Return the code to write for a species, and remember the species if FVS lacks it."""
        code = spelling(self._given_codes.get(name.casefold(), name), self._variant)
        if name.casefold() not in self._given_codes and not is_known(code, self._variant):
            self._unknown_species.add(name)
        return code

    def _insert(self, name: str, table: pd.DataFrame) -> None:
        """Insert the rows of a table. Putting many rows in each statement halves the time."""
        insert = f"INSERT INTO {name} ({', '.join(table)})"
        placeholders = f"({','.join('?' * table.shape[1])})"
        rows_per_statement = _MAX_VALUES_PER_STATEMENT // table.shape[1]
        rows_per_batch = _STATEMENTS_PER_BATCH * rows_per_statement
        for start in range(0, len(table), rows_per_batch):
            # SQLite stores NaN as NULL, for which FVS uses its own estimate or default.
            batch = table.iloc[start : start + rows_per_batch].to_numpy(object)
            for rows in np.split(batch, range(rows_per_statement, len(batch), rows_per_statement)):
                statement = f"{insert} VALUES {','.join([placeholders] * len(rows))}"
                self._connection.execute(statement, rows.ravel().tolist())


def _fvs_ids(stand_ids: list[str]) -> dict[str, str]:
    """Return for each stand an id that FVS can put in its keyword file and its queries.

    Spaces, apostrophes and characters outside ASCII become underscores. An id that is too long, or
    that this makes the same as another, is shortened and ends in a checksum.
    """
    plain_ids = {stand_id: re.sub(r"[^!-~]|'", "_", stand_id) for stand_id in stand_ids}
    uses = Counter(plain_ids.values())
    fvs_ids = {}
    for stand_id, plain_id in plain_ids.items():
        is_distinct = plain_id == stand_id or uses[plain_id] == 1
        if len(plain_id) <= MAX_ID_LENGTH and is_distinct:
            fvs_ids[stand_id] = plain_id
        else:
            suffix = f"~{hashlib.sha256(stand_id.encode()).hexdigest()[:8]}"
            fvs_ids[stand_id] = plain_id[: MAX_ID_LENGTH - len(suffix)] + suffix
    return fvs_ids


def _tree_records(
    trees: pd.DataFrame, ids: Mapping[str, str], codes: Mapping[str, str], is_metric: bool
) -> pd.DataFrame:
    """Return the rows of ``FVS_TreeInit``, in the variant's units.

    A record of more than ``MAX_TREES_PER_ACRE`` is split into equal parts.

    For example, one of 2,400 trees per acre becomes three of 800. ``Tree_ID`` counts from 1 in each
    stand.
    """
    area_unit_ha, dbh_unit_cm, height_unit_m = (
        (1, 1, 1) if is_metric else (ACRE_HA, INCH_CM, FOOT_M)
    )
    per_ha = trees["trees_per_ha"].to_numpy(float)
    parts = np.ceil(per_ha * ACRE_HA / MAX_TREES_PER_ACRE).astype(np.int64)
    stand_numbers, stand_ids = pd.factorize(trees["stand_id"])
    records_per_stand = np.bincount(stand_numbers, weights=parts, minlength=len(stand_ids))
    is_too_long = records_per_stand > MAX_RECORDS
    if is_too_long.any():
        raise InputError(
            f"FVS takes {MAX_RECORDS:,} tree records a stand, and these stands need more: "
            f"{listing(stand_ids[is_too_long])}. Reduce them with merge_records first."
        )
    # ``rows`` lists the trees stand by stand, and repeats each once for each of its parts.
    order = np.argsort(stand_numbers, kind="stable")
    rows = np.repeat(order, parts[order])
    records_before_stand = (np.cumsum(records_per_stand) - records_per_stand).astype(int)
    species_numbers, species = pd.factorize(trees["species"])
    return pd.DataFrame(
        {
            "Stand_ID": pd.Categorical([ids[name] for name in stand_ids]).take(stand_numbers[rows]),
            "Tree_ID": np.arange(1, len(rows) + 1) - records_before_stand[stand_numbers[rows]],
            "Tree_Count": (per_ha * area_unit_ha / parts)[rows],
            "Species": pd.Categorical([codes[name] for name in species]).take(
                species_numbers[rows]
            ),
            "DBH": trees["dbh_cm"].to_numpy(float)[rows] / dbh_unit_cm,
            "Ht": trees["height_m"].to_numpy(float)[rows] / height_unit_m,
        },
        copy=False,
    )


def _notes(
    ids: Mapping[str, str], variant: str | None, year: int | None, unknown: list[str]
) -> list[str]:
    """Return notes on a missing variant or year, on unknown species and on renamed stands."""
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
