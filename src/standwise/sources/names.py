"""Other tools' names for our metrics, and the metrics that show open ground."""

import re
from collections.abc import Iterable

import pandas as pd

from standwise.io.sheets.names import find_name
from standwise.models.frame import RESERVED

HEIGHT_METRICS = ("p95", "p90", "height_max")
COVER_METRICS = ("cover", "cover_all")
"""The metrics that show open ground, the best first."""
ALWAYS_DEFINED = ("returns", "cover", "elevation")
"""Any other metric of ours is missing only for want of a canopy to measure."""
RESERVED_NAMES = (*RESERVED, "plot_id", "status", "flag")
"""By estimators, and by the table of plots."""

_GRID_SUFFIX = r"(_?\d+(p\d+)?_?(plus|meters|feet))+$"
_ELEVATION = r"(?:(?:\w+_)?elev|z|h)_?"
_ABOVE = r"_?above_?\d[\dp_]*"
_SPELLINGS = {
    r"(?:p|zq|hp?|z_?p|(?:\w+_)?elev_?p)_?0?(\d\d?)": r"p\1",
    rf"max|{_ELEVATION}max(imum)?": "height_max",
    rf"min|{_ELEVATION}min(imum)?": "height_min",
    rf"avg|{_ELEVATION}(mean|ave)": "height_mean",
    rf"std|{_ELEVATION}(sd|stddev)": "height_sd",
    rf"ske|{_ELEVATION}skew(ness)?": "height_skewness",
    rf"kur|{_ELEVATION}kurt(osis)?": "height_kurtosis",
    r"(?:\w+_)?elev_(\w+)": r"height_\1",
    rf"cov|canopy_?cover|(\w+_)?1st_cover{_ABOVE}|percentage_first_returns{_ABOVE}": "cover",
    rf"dns|p?z{_ABOVE}|(\w+_)?all_cover{_ABOVE}|percentage_all_returns{_ABOVE}": "cover_all",
    r"((\w+_)?1st_cover|percentage_first_returns)_above_(mean|mode)": r"cover_above_\3",
    r"((\w+_)?all_cover|percentage_all_returns)_above_(mean|mode)": r"cover_all_above_\3",
}


def as_predictor(name: str) -> str:
    """A band or a column may have a name that is taken."""
    return f"{name}_" if name in RESERVED_NAMES else name


def standard_name(name: str) -> str:
    """What we call a metric of FUSION's grids or plots, lidR, lasR or LAStools.

    >>> [standard_name(it) for it in ("FIRST_RETURNS_elev_P95_2plus_20METERS", "Elev P95", "z_p95")]
    ['p95', 'p95', 'p95']
    >>> [standard_name(it) for it in ("1st_cover_above2_20METERS", "cov", "z_above2", "Int P95")]
    ['cover', 'cover', 'cover_all', 'int_p95']
    """
    plain = re.sub(r"[\W_]+", "_", name.lower()).strip("_")
    plain = re.sub(_GRID_SUFFIX, "", re.sub(r"(above_?\d[\dp]*)_\d\w*", r"\1", plain))
    found = ((re.fullmatch(pattern, plain), ours) for pattern, ours in _SPELLINGS.items())
    return next((match.expand(ours) for match, ours in found if match), plain)


def same_metric(name: str, known: Iterable[str]) -> str | None:
    """The known name that is this one, or else the only one that means the same."""
    known = list(known)
    alike = [other for other in known if standard_name(other) == standard_name(name)]
    return find_name(name, known) or (alike[0] if len(alike) == 1 else None)


def find_first_metric(wanted: Iterable[str], columns: Iterable[str]) -> str | None:
    """The column that is the earliest of these metrics, by our name or else by another."""
    wanted, columns = list(wanted), list(columns)
    spellings = (lambda column: column, standard_name)
    found = (it for spell in spellings for name in wanted for it in columns if spell(it) == name)
    return next(found, None)


def without_canopy_gaps(metrics: pd.DataFrame) -> pd.DataFrame:
    """One of our metrics that is missing for want of a canopy counts as zero."""
    return metrics.fillna({name: 0 for name in metrics if name not in ALWAYS_DEFINED})
