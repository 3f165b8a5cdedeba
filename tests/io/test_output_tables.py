import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from standwise.io.outputs import append_table, write_tables


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", '=HYPERLINK("a,b")']
    plain = ["-12", "007", "-1.5e3", "a=b", "é 森\nx", "-"]
    texts = formulas + plain
    table = pd.DataFrame({"=id": texts, "kind": pd.Categorical(texts), "bias": -1.5})
    write_tables(tmp_path, {"stands": table})
    expected = [f"'{text}" for text in formulas] + plain
    assert rows(tmp_path / "stands.csv") == [
        ["'=id", "kind", "bias"],
        *([text, text, "-1.5"] for text in expected),
    ]


def test_every_kind_of_column_and_its_gaps(tmp_path):
    table = pd.DataFrame(
        {
            "x": [5_300_000.126, np.nan, 123_456_789_012_345.0],
            "share": [0.1 + 0.2, 0.0, np.inf],
            "single": np.array([0.1, np.nan, 2], np.float32),
            "n": pd.array([96, None, 2**60], dtype="Int64"),
            "moved": [True, False, True],
            "flag": ["", None, "low"],
        }
    )
    write_tables(tmp_path, {"full": table, "empty": table[:0]})
    assert (tmp_path / "full.csv").read_bytes().decode().split("\n") == [
        "x,share,single,n,moved,flag",
        "5300000.126,0.3,0.1,96,True,",
        ",0.0,,,False,",
        "123456789012345.0,inf,2.0,1152921504606846976,True,low",
        "",
    ]
    assert rows(tmp_path / "empty.csv") == [list(table)]


def test_batches_make_one_table_of_five_digits(tmp_path):
    values = np.random.default_rng(0).lognormal(0, 8, 1000)
    table = pd.DataFrame({"id": np.arange(1000), "value": values})
    append_table(tmp_path / "whole.csv", table, ["value"])
    for batch in (table[:0], table[:1], table[1:]):
        append_table(tmp_path / "parts.csv", batch, ["value"])
    assert rows(tmp_path / "parts.csv") == rows(tmp_path / "whole.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "parts.csv"), table, rtol=5e-5)
    assert (tmp_path / "parts.csv").stat().st_size < 13 * len(table)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
def test_a_full_disk_is_an_error():
    with pytest.raises(OSError, match="No space"):
        append_table(Path("/dev/full"), pd.DataFrame({"n": range(100_000)}))
