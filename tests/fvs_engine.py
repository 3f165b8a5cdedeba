"""The real Forest Vegetation Simulator, run on a database."""

import importlib.util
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
DSNIN
fvs.db
STANDSQL
SELECT * FROM FVS_StandInit WHERE Stand_ID = '%StandID%'
ENDSQL
TREESQL
SELECT * FROM FVS_TreeInit WHERE Stand_ID = '%StandID%'
ENDSQL
END
PROCESS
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
    with closing(sqlite3.connect(path)) as database:
        return pd.read_sql(f"SELECT * FROM {name}", database)


def grow(folder, stands):
    """Run the real engine, and return its log."""
    if importlib.util.find_spec("pyfvs") is None:
        pytest.skip("pyfvs is not installed")
    for number, stand in enumerate(stands):
        (folder / f"stand{number}.key").write_text(KEYWORDS.format(stand=stand))
    subprocess.run([sys.executable, "-c", ENGINE], cwd=folder, check=True, capture_output=True)
    return "".join(path.read_text(errors="replace") for path in folder.glob("*.out"))
