"""Which metrics are measured, and which columns each model is given."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from standwise.errors import InputError
from standwise.io.staging import cache_folder
from standwise.lidar.metrics import MetricOptions, metric_names
from standwise.models.methods import auto, ridge, spatial

PAPER_PREDICTORS = ("p30", "p90", "cover")
"""Those of Strunk et al. (2017)."""

HEIGHT_NAMES = (
    "p95",
    "p90",
    "height_max",
    r"(zq|hp?|elev_p)95(\d\w*)?",
    r"(zq|hp?|elev_p)90(\d\w*)?",
    r"\w+elev_p9[05]\d\w*",
    r"(z|h|\w*elev_)max(imum|\d\w*)?",
)
COVER_NAMES = (
    "cover",
    "cover_all",
    "canopy_cover",
    r"pzabove\d+",
    r"(1st|all)_cover_above\d\w*",
    r"\w+(1st|all)_cover_above\d\w*",
    r"percentage_(first|all)_returns_above\d+",
)
"""Patterns for the columns that show open ground, the best first: our own names, then lidR's, and
FUSION's, whose grids add the cut-off, the cell size and often a prefix, as in
``FIRST_RETURNS_elev_P95_2plus_20METERS``."""

ALWAYS_DEFINED = ("returns", "cover", "elevation")
"""Any other metric is missing only for want of a canopy to measure."""
OPEN_SHARE_OF_COVER = 0.05


def measured_metrics(options: MetricOptions) -> tuple[str, ...]:
    """Everything that any model can ask for, so that a change of model measures nothing again."""
    return tuple(dict.fromkeys([*metric_names("all", options), *metric_names("layers", options)]))


def lidar_cache(output: Path) -> Path:
    """Cells and plots share one cache, so that a file decoded for one serves the other."""
    return cache_folder(output) / "inventory"


def as_predictors(metrics: pd.DataFrame, are_ours: bool, cover: str | None = None) -> pd.DataFrame:
    """A metric that is missing for want of a canopy counts as zero; other gaps remain.

    In metrics made elsewhere, only a cover of next to nothing tells the two apart.
    """
    if are_ours:
        return metrics.fillna({name: 0 for name in metrics if name not in ALWAYS_DEFINED})
    cover = cover if cover in metrics else first_of(COVER_NAMES, metrics)
    if cover:
        is_open = metrics[cover] <= OPEN_SHARE_OF_COVER * metrics[cover].max()
        return metrics.mask(metrics.isna().mul(is_open, axis=0), 0)
    return metrics


def default_predictors(method: str, metrics: list[str], are_ours: bool) -> list[str]:
    """The method's own choice among our metrics; of metrics made elsewhere, it takes them all."""
    wanted = {
        "auto": auto.default_predictors(metrics),
        "ridge": ridge.default_predictors(metrics),
        "spatial": spatial.DEFAULT_PREDICTORS,
        "knn": PAPER_PREDICTORS,
    }[method]
    if are_ours and "cover" not in metrics:
        wanted = list(dict.fromkeys("cover_all" if name == "cover" else name for name in wanted))
    chosen = [name for name in wanted if name in metrics]
    if are_ours and not chosen:
        raise InputError(
            "The lidar shows no canopy on any plot. Check the plots' coordinates, and 'heights' "
            "in [lidar]."
        )
    is_ours_by_name = "p90" in chosen and "cover" in chosen
    return chosen if are_ours or is_ours_by_name else metrics


def first_of(patterns: Iterable[str], columns: Iterable[str]) -> str | None:
    """The column that has the earliest of the patterns, whatever its case and punctuation."""
    plain = {_letters(column): column for column in columns}
    patterns = [pattern.replace("_", "") for pattern in patterns]
    found = (plain[name] for pattern in patterns for name in plain if re.fullmatch(pattern, name))
    return next(found, None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
