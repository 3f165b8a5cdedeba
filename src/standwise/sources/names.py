"""The names of metrics: what other tools call them, and which of them show open ground."""

import re
from collections.abc import Iterable

import pandas as pd

from standwise.io.sheets.names import find_name
from standwise.models.frame import RESERVED

HEIGHT_METRICS = ("p95", "p90", "height_max")
"""The metrics of canopy height that can tell open ground from forest, with the best first."""
COVER_METRICS = ("cover", "cover_all")
"""The metrics of canopy cover that can do so, with the best first."""
ALWAYS_DEFINED = ("returns", "cover", "elevation")
"""These metrics need no canopy. Any other is missing only where there is no canopy to measure."""
RESERVED_NAMES = (*RESERVED, "plot_id", "status", "flag")
"""The columns that estimators and the table of plots use, and that no predictor may be named."""

# FUSION ends the names of its grids with the height cutoff and the cell size: "_2plus_20METERS".
_GRID_SUFFIX = r"(_?\d+(p\d+)?_?(plus|meters|feet))+$"
# The start of a height's name: "z", "h_", or "elev_" after any prefix such as "first_returns_".
_ELEVATION = r"(?:(?:\w+_)?elev|z|h)_?"
# The end of a cover's name, with its cutoff: "_above2", or "_above_1p37" for 1.37.
_ABOVE = r"_?above_?\d[\dp_]*"
_SPELLINGS = {
    # Percentiles: p95, zq95, h95, z_p95 or elev_p05.
    r"(?:p|zq|hp?|z_?p|(?:\w+_)?elev_?p)_?0?(\d\d?)": r"p\1",
    # The bare abbreviations (max, avg, ske, cov, dns) are those of LAStools.
    rf"max|{_ELEVATION}max(imum)?": "height_max",
    rf"min|{_ELEVATION}min(imum)?": "height_min",
    rf"avg|{_ELEVATION}(mean|ave)": "height_mean",
    rf"std|{_ELEVATION}(sd|stddev)": "height_sd",
    rf"ske|{_ELEVATION}skew(ness)?": "height_skewness",
    rf"kur|{_ELEVATION}kurt(osis)?": "height_kurtosis",
    # Any other of FUSION's statistics of height keeps its ending, as elev_cv does.
    r"(?:\w+_)?elev_(\w+)": r"height_\1",
    # Cover among first returns, and then among all returns.
    rf"cov|canopy_?cover|(\w+_)?1st_cover{_ABOVE}|percentage_first_returns{_ABOVE}": "cover",
    rf"dns|p?z{_ABOVE}|(\w+_)?all_cover{_ABOVE}|percentage_all_returns{_ABOVE}": "cover_all",
    r"((\w+_)?1st_cover|percentage_first_returns)_above_(mean|mode)": r"cover_above_\3",
    r"((\w+_)?all_cover|percentage_all_returns)_above_(mean|mode)": r"cover_all_above_\3",
}
"""A pattern for other tools' names of a metric, and Standwise's name. The first match counts."""


def as_predictor(name: str) -> str:
    """Return the name of a band or column as a predictor: with an underscore if it is reserved."""
    return f"{name}_" if name in RESERVED_NAMES else name


def standard_name(name: str) -> str:
    """Return Standwise's name for a metric of FUSION, lidR, lasR or LAStools.

    An unknown name is returned in lower case, with underscores between its words.

    >>> list(map(standard_name, ["FIRST_RETURNS_elev_P95_2plus_20METERS", "Elev P95", "z_p95"]))
    ['p95', 'p95', 'p95']
    >>> list(map(standard_name, ["1st_cover_above2_20METERS", "cov", "z_above2", "Int P95"]))
    ['cover', 'cover', 'cover_all', 'int_p95']
    """
    plain = re.sub(r"[\W_]+", "_", name.lower()).strip("_")
    # Drop the cell size after a cover's cutoff first, so that the cutoff itself stays.
    plain = re.sub(r"(above_?\d[\dp]*)_\d\w*", r"\1", plain)
    plain = re.sub(_GRID_SUFFIX, "", plain)
    for pattern, standard in _SPELLINGS.items():
        if match := re.fullmatch(pattern, plain):
            return match.expand(standard)
    return plain


def same_metric(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is spelled like this one, or else the only one that means it."""
    known = list(known)
    synonyms = [other for other in known if standard_name(other) == standard_name(name)]
    return find_name(name, known) or (synonyms[0] if len(synonyms) == 1 else None)


def find_first_metric(wanted: Iterable[str], columns: Iterable[str]) -> str | None:
    """Return the column that holds the first of the wanted metrics that any column holds.

    Columns with Standwise's own names come before those with another tool's.
    """
    wanted, columns = list(wanted), list(columns)
    for names in (columns, [standard_name(column) for column in columns]):
        for metric in wanted:
            if metric in names:
                return columns[names.index(metric)]
    return None


def without_canopy_gaps(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return Standwise's own metrics with zero for those that are missing for lack of a canopy."""
    return metrics.fillna({name: 0 for name in metrics if name not in ALWAYS_DEFINED})
