"""Diagnostics: the tests and judgements that say how far an inventory can be trusted.

``diagnose`` makes all of them from the inventory's tables, and each can also be called alone. The
tables have the columns of the CSV files of the same name, in any one system of units.

A *baseline* is a simpler method that was validated on the same plots. The *margin* of an estimate
is half the width of its 90% interval, and *coverage* is the share of test plots whose interval
contains the measured value. The *delivered* model is the one that made the maps. The *index H* is
the share of the variation in the plots' diameter distributions that the predictions explain.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from standwise.estimation.columns import limit_columns
from standwise.inventory.validation import DELIVERED
from standwise.models.scores import Z90
from standwise.units import Measure

Z95 = 1.96
Z99 = 2.58
"""Chance exceeds these numbers of standard errors once in 20 and once in 100 times."""
NOMINAL_COVERAGE = 0.9
LOW_COVERAGE = 0.85
"""Coverage below this is worth a mention, even if chance could explain it."""
MIN_GAIN = 0.05
"""Two RMSEs that differ by a smaller share than this count as about the same."""
MIN_INDEX_H = 0.05
"""Diameter distributions with a lower index H are no better than the average one."""
MIN_PLOTS_FOR_ERRORS = 30
"""With fewer plots, the standard errors are themselves rough."""
MAX_EXTRAPOLATED_PCT = 15
"""The totals get a caution if more than this much of the whole area is unlike the plots."""
STAND_EXTRAPOLATED_PCT = 10
"""A stand gets a caution if at least this much of it is unlike the plots."""
MIN_MAPPED_PCT = 99.5
"""The stands together count as wholly mapped from this percentage."""
MIN_STAND_MAPPED_PCT = 95
"""A single stand counts as wholly mapped from this percentage."""


def margin_90(se: Any) -> Any:
    """Return the 90% margin of error of a standard error, or of an array or column of them."""
    return Z90 * se


def interval_90(estimate: Any, se: Any, lowest: float = -math.inf) -> tuple[Any, Any]:
    """Return the lower and upper ends of the 90% interval, cut off below at ``lowest``.

    >>> [round(float(end), 2) for end in interval_90(10.0, se=10.0, lowest=0)]
    [0.0, 26.45]
    """
    return np.maximum(estimate - margin_90(se), lowest), estimate + margin_90(se)


@dataclass(frozen=True)
class AttributeAccuracy:
    """How well the delivered model predicted one attribute on the test plots."""

    rmse: float
    rmse_pct: float
    plots: int
    plots_within_rmse: int
    """The number of plots whose absolute error is below the RMSE."""
    bias: float
    is_biased: bool
    """Whether the bias is beyond chance."""
    coverage: float
    """NaN if the model gives no standard errors."""
    covers_too_seldom: bool
    """Whether the coverage is below 90% by more than chance."""
    gains: dict[str, float]
    """The share by which the model's RMSE is below each baseline's, or negative if above."""

    def beats(self, baseline: str) -> bool:
        """Return whether the model's RMSE is clearly below that of a baseline."""
        return self.gains[baseline] >= MIN_GAIN

    def loses_to(self, baseline: str) -> bool:
        """Return whether the model's RMSE is clearly above that of a baseline."""
        return self.gains[baseline] <= -MIN_GAIN

    @property
    def lidar_adds_little(self) -> bool:
        """Whether the model fails to beat the plots' average, which uses no lidar."""
        return "mean" in self.gains and not self.beats("mean")


@dataclass(frozen=True)
class MappedShare:
    """How much of the stands is mapped. Stands wholly outside the forest mask do not count."""

    stands: int
    partly_mapped: int
    not_mapped: int
    """These three are numbers of stands."""
    area: float
    """The area of the stands, whether mapped or not."""
    mapped_pct: float

    @property
    def is_complete(self) -> bool:
        """Whether the stands are wholly mapped, both together and one by one."""
        return self.mapped_pct >= MIN_MAPPED_PCT and not (self.partly_mapped or self.not_mapped)


@dataclass(frozen=True)
class Diagnostics:
    """All the diagnostics of an inventory. Each dictionary is keyed by attribute."""

    accuracy: dict[str, AttributeAccuracy]
    """An attribute is absent if too few plots have it for a test."""
    median_plot_errors: dict[str, float]
    median_stand_margins_pct: dict[str, float]
    """The median margin of the stands. Here and above, a median that the data do not define is
    NaN."""
    mapped_share: MappedShare | None
    """How much of the stands' land is mapped, or None if there are no stands."""
    design_disagreements: list[str]
    """The attributes on which the design-based check disagrees with the map."""
    extrapolates_much: bool
    has_few_plots: bool


def diagnose(
    attributes: Mapping[str, Measure],
    *,
    validation: pd.DataFrame,
    plot_predictions: pd.DataFrame,
    plot_count: int,
    totals: pd.DataFrame,
    stands: pd.DataFrame | None = None,
    design_check: pd.DataFrame | None = None,
    extrapolated_pct: float = math.nan,
) -> Diagnostics:
    """Return the diagnostics of an inventory.

    ``stands`` gives each stand's area in a column named ``area``. ``design_check`` has the
    design-based ``mean`` and ``mean_se`` of each ``attribute``, if the plots are a random sample.
    ``extrapolated_pct`` is the share of the mapped area that is unlike the plots.
    """
    accuracy = {name: attribute_accuracy(validation, plot_predictions, name) for name in attributes}
    margins = dict.fromkeys(attributes, math.nan)
    if stands is not None:
        stands = without_tree_means_of_bare_stands(stands, attributes)
        margins = {name: median_margin_pct(stands, name, attributes) for name in attributes}
    return Diagnostics(
        accuracy={name: record for name, record in accuracy.items() if record is not None},
        median_plot_errors={
            name: float(absolute_errors(plot_predictions, name).median()) for name in attributes
        },
        median_stand_margins_pct=margins,
        mapped_share=None if stands is None else mapped_share(stands),
        design_disagreements=(
            [] if design_check is None else design_disagreements(totals, design_check)
        ),
        extrapolates_much=bool(extrapolated_pct > MAX_EXTRAPOLATED_PCT),
        has_few_plots=plot_count < MIN_PLOTS_FOR_ERRORS,
    )


def attribute_accuracy(
    validation: pd.DataFrame, plot_predictions: pd.DataFrame, attribute: str
) -> AttributeAccuracy | None:
    """Judge the delivered model's scores for an attribute. Return None if it has none."""
    scores = scores_by_model(validation, attribute)
    if DELIVERED not in scores.index:
        return None
    delivered = scores.loc[DELIVERED]
    errors = absolute_errors(plot_predictions, attribute)
    return AttributeAccuracy(
        rmse=delivered["rmse"],
        rmse_pct=delivered["rmse_pct"],
        plots=len(errors),
        plots_within_rmse=int((errors < delivered["rmse"]).sum()),
        bias=delivered["bias"],
        # ``models.scores`` defines srb (the signed relative bias) and pic90 (the coverage).
        is_biased=is_biased(delivered["srb"], plots=delivered["n"]),
        coverage=delivered["pic90"],
        covers_too_seldom=covers_too_seldom(delivered["pic90"], plots=delivered["n"]),
        gains={
            baseline: 1 - delivered["rmse"] / rmse
            for baseline, rmse in scores["rmse"].drop(DELIVERED).items()
            if rmse > 0
        },
    )


def scores_by_model(validation: pd.DataFrame, attribute: str) -> pd.DataFrame:
    """Return an attribute's validation rows that have an RMSE, indexed by model."""
    rows = validation[validation["attribute"] == attribute]
    return rows.dropna(subset="rmse").set_index("model")


def absolute_errors(plot_predictions: pd.DataFrame, attribute: str) -> pd.Series:
    """Return the absolute error of each test plot's prediction of an attribute."""
    pairs = plot_predictions[plot_predictions["attribute"] == attribute]
    return (pairs["predicted"] - pairs["observed"]).abs().dropna()


def is_biased(signed_relative_bias: float, plots: int) -> bool:
    """Return whether the mean error differs from zero, by a z-test at the 5% level.

    The signed relative bias is the mean of the errors divided by their standard deviation.
    """
    return bool(abs(signed_relative_bias) * math.sqrt(plots) > Z95)


def covers_too_seldom(coverage: float, plots: int) -> bool:
    """Return whether the coverage of 90% intervals is lower than chance would explain.

    The test uses the normal approximation to the binomial distribution.
    """
    se = math.sqrt(NOMINAL_COVERAGE * (1 - NOMINAL_COVERAGE) / plots)
    return bool(coverage < NOMINAL_COVERAGE - Z95 * se)


def diameters_lack_skill(index_h: float) -> bool:
    """Return whether predicted diameter distributions are no better than the average one."""
    return bool(index_h < MIN_INDEX_H)


def design_disagreements(totals: pd.DataFrame, design_check: pd.DataFrame) -> list[str]:
    """Return the attributes whose design-based mean differs from the map's beyond chance.

    The limit is 2.58 standard errors of the design-based mean.
    """
    whole_area = totals[totals["area"] == "all"].drop_duplicates("attribute")
    check = design_check.set_index("attribute")
    map_means = whole_area.set_index("attribute")["mean"].reindex(check.index)
    disagrees = (check["mean"] - map_means).abs() > Z99 * check["mean_se"]
    return list(check.index[disagrees])


def median_margin_pct(
    stands: pd.DataFrame, attribute: str, attributes: Iterable[str] = ()
) -> float:
    """Return the median of the stands' 90% margins, each as a percentage of the stand's mean.

    Stands with a mean of zero are left out. The result is NaN unless two or more remain.
    The names of all the ``attributes`` decide those of the limits' columns.
    """
    means = stands[attribute]
    low, high = limit_columns(attribute, attributes)
    margins = 100 * (stands[high] - stands[low]) / 2 / means.abs()
    margins = margins[means != 0].dropna()
    return float(margins.median()) if len(margins) > 1 else math.nan


def mapped_share(stands: pd.DataFrame) -> MappedShare:
    """Return how much of the stands is mapped, from their ``area`` and ``mapped_pct``."""
    stands = stands[~is_masked_out(stands)]
    mapped_pct, area = stands["mapped_pct"].fillna(0), float(stands["area"].sum())
    return MappedShare(
        stands=len(stands),
        partly_mapped=int(mapped_pct.between(0, MIN_STAND_MAPPED_PCT, inclusive="neither").sum()),
        not_mapped=int((mapped_pct == 0).sum()),
        area=area,
        mapped_pct=float((stands["area"] * mapped_pct).sum()) / area if area else math.nan,
    )


def is_masked_out(stands: pd.DataFrame) -> pd.Series:
    """Return whether the mask excludes all of each stand, so that it has nothing to map."""
    return stands["area"] == 0


def is_much_extrapolated(stands: pd.DataFrame) -> pd.Series:
    """Return whether enough of each stand is unlike the plots to need a caution.

    The percentage is rounded as it is printed, so that a table cannot seem to contradict this.
    """
    return stands["extrapolated_pct"].round() >= STAND_EXTRAPOLATED_PCT


def without_tree_means_of_bare_stands(
    stands: pd.DataFrame, attributes: Mapping[str, Measure]
) -> pd.DataFrame:
    """Return the stands with no tree means, such as QMD, where the stems round to zero.

    The trace of trees in a clearcut comes from its neighbours' crowns, so their size says nothing.
    """
    if "stems" not in attributes:
        return stands
    stands = stands.copy()
    tree_means = [name for name, measure in attributes.items() if measure.total_unit is None]
    stands.loc[stands["stems"].round() == 0, tree_means] = np.nan
    return stands
