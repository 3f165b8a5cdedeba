"""Finished work in files that are named for all it depends on, so that a stopped run resumes."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.io.arrays import load_arrays

Arrays = dict[str, NDArray]


def digest(*parts: Any) -> str:
    """Of tables, and of whatever else makes an array."""
    found = hashlib.sha256()
    for part in parts:
        is_table = isinstance(part, pd.DataFrame)
        for values in (
            [part.columns, part.index, *(part[it] for it in part)] if is_table else [part]
        ):
            array = np.ascontiguousarray(values)
            found.update(f"{array.dtype}{array.shape}".encode())
            found.update(repr(array.tolist()).encode() if array.dtype == object else array.data)
    return found.hexdigest()[:32]


def is_kept(path: Path) -> bool:
    try:
        load_arrays(path)
    except (FileNotFoundError, ValueError):
        return False
    return True


def as_arrays(tables: Mapping[str, pd.DataFrame]) -> Arrays:
    """The columns of tables of numbers, by the one-word kind of each."""
    return {
        f"{kind} {name}": column.to_numpy()
        for kind, table in tables.items()
        for name, column in table.items()
    }


def columns_of(arrays: Arrays, kind: str, rows: NDArray | slice = slice(None)) -> Arrays:
    """They are copies, which do not hold the file open."""
    names = (name for name in arrays if name.startswith(f"{kind} "))
    return {name.removeprefix(f"{kind} "): arrays[name][rows].copy() for name in names}


def table_of(arrays: Arrays, kind: str, rows: NDArray | slice = slice(None)) -> pd.DataFrame:
    return pd.DataFrame(columns_of(arrays, kind, rows))
