"""The real Forest Vegetation Simulator, run on a database."""

import importlib.util
import math
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

ACRES_PER_HA = 2.4710538
FT2_AC_PER_M2_HA = 4.3560

KEYWORDS = """\
STDIDENT
{stand}
NUMCYCLE           1
DATABASE
DSNOUT
out.db
SUMMARY
{output}DSNIN
fvs.db
STANDSQL
SELECT * FROM {table} WHERE {key} = '{stand}'
ENDSQL
TREESQL
SELECT * FROM FVS_TreeInit WHERE {key} = '{stand}'
ENDSQL
END
{listing}PROCESS
STOP
"""
ENGINE = """
import glob
from pyfvs import fvspn
for keywords in glob.glob("*.key"):
    fvspn.fvs_step.fvs_init(keywords)
    fvspn.fvs_step.fvs_grow(lambda stage: 0)
    fvspn.fvs_step.fvs_end()
"""


def table(path, name):
    """Return a table of a SQLite database."""
    with closing(sqlite3.connect(path)) as database:
        return pd.read_sql(f"SELECT * FROM {name}", database)


def grow(folder, stands, table="FVS_StandInit", key="Stand_ID", lists_trees=False):
    """Run the real engine on the rows of a table that have these keys, and return its log."""
    if importlib.util.find_spec("pyfvs") is None:
        pytest.skip("pyfvs is not installed")
    for number, stand in enumerate(stands):
        keywords = KEYWORDS.format(
            stand=stand,
            table=table,
            key=key,
            output="TREELIDB\n" if lists_trees else "",
            listing="TREELIST           0\n" if lists_trees else "",
        )
        (folder / f"stand{number}.key").write_text(keywords)
    subprocess.run([sys.executable, "-c", ENGINE], cwd=folder, check=True, capture_output=True)
    return "".join(path.read_text(errors="replace") for path in folder.glob("*.out"))


def engine_sums(folder, stands, **selection):
    """Return the stems and basal area per acre that FVS reads from fvs.db, less its seedlings."""
    grow(folder, stands, lists_trees=True, **selection)
    trees = table(folder / "out.db", "FVS_TreeList")
    trees = trees[trees["Year"] == trees.groupby("StandID")["Year"].transform("min")]
    trees = trees[trees["DBH"] > 0.11]
    sums = pd.DataFrame({"stems": trees["TPA"], "basal_area": trees["TPA"] * trees["DBH"] ** 2})
    sums["basal_area"] *= math.pi / 576
    return sums.groupby(trees["StandID"]).sum().reindex(stands, fill_value=0.0)
