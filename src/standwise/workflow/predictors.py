"""Which metrics are measured, and which columns each model is given."""

from collections.abc import Iterable

import pandas as pd

from standwise.errors import InputError
from standwise.lidar.metrics import MetricOptions, metric_names
from standwise.models.methods import auto, ridge, spatial

PAPER_PREDICTORS = ("p30", "p90", "cover")
"""Those of Strunk et al. (2017)."""

HEIGHT_NAMES = ("p95", "p90", "height_max", "zq95", "zq90", "zmax", "elevp95", "elevp90", "elevmax")
COVER_NAMES = ("cover", "cover_all", "pzabove2")
"""Columns that show open ground, the best first: our own names, then lidR's and FUSION's."""

ALWAYS_DEFINED = ("returns", "cover", "elevation")
"""Any other metric is missing only for want of a canopy to measure."""
OPEN_SHARE_OF_COVER = 0.05


def measured_metrics(options: MetricOptions) -> tuple[str, ...]:
    """Everything that any model can ask for, so that a change of model measures nothing again."""
    return tuple(dict.fromkeys([*metric_names("all", options), *metric_names("layers", options)]))


def as_predictors(metrics: pd.DataFrame, are_ours: bool) -> pd.DataFrame:
    """A metric that is missing for want of a canopy counts as zero; other gaps remain.

    In metrics made elsewhere, only a cover of next to nothing tells the two apart.
    """
    if are_ours:
        return metrics.fillna({name: 0 for name in metrics if name not in ALWAYS_DEFINED})
    if cover := first_of(COVER_NAMES, metrics):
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


def first_of(names: Iterable[str], columns: Iterable[str]) -> str | None:
    """The column that has the earliest of the names, whatever its case and punctuation."""
    plain = {_letters(column): column for column in columns}
    return next((plain[_letters(name)] for name in names if _letters(name) in plain), None)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
