"""The table of metrics. Settings, band units, the report and a test of the docs all read it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from standwise.lidar.layers import LAYER_INDICES
from standwise.lidar.metrics.batch import Batch
from standwise.lidar.metrics.options import MetricOptions
from standwise.lidar.metrics.samples import Floats, Samples


@dataclass(frozen=True)
class Metric:
    unit: str
    formula: str
    compute: Callable[[Batch], Floats]
    fields: tuple[str, ...] = ()
    """The optional fields of ``Returns`` that it reads."""
    is_count: bool = False
    """A count grows with the unit's area, so it must not be a predictor."""


PERCENTILES = (1, 5, 10, 20, 25, 30, 40, 50, 60, 70, 75, 80, 90, 95, 99)
FIRST = ("first",)
GROUND = ("x", "y", "ground")

# name: (unit, with {} for that of the values; formula; statistic)
Statistic = tuple[str, str, Callable[[Samples], Floats]]
STATISTICS: dict[str, Statistic] = {
    "min": ("{}", "least value", lambda s: s.minimum),
    "max": ("{}", "greatest value", lambda s: s.maximum),
    "mean": ("{}", "m = Σx / n", lambda s: s.mean),
    "mode": ("{}", "lower edge of the fullest of 64 bins", lambda s: s.mode),
    "sd": ("{}", "s = √(Σ(x − m)² / (n − 1))", lambda s: s.sd),
    "variance": ("{}²", "s²", lambda s: s.variance),
    "cv": ("", "s / m", lambda s: s.sd / s.mean),
    "iq": ("{}", "P75 − P25", lambda s: s.percentile(75) - s.percentile(25)),
    "skewness": ("", "Σ(x − m)³ / ((n − 1) s³)", lambda s: s.skewness),
    "kurtosis": ("", "Σ(x − m)⁴ / ((n − 1) s⁴)", lambda s: s.kurtosis),
    "aad": ("{}", "mean of abs(x − m)", lambda s: s.mean_deviation),
    "l1": ("{}", "L-moment of order 1", lambda s: s.mean),
    "l2": ("{}", "L-moment of order 2", lambda s: s.l_moments[0]),
    "l3": ("{}", "L-moment of order 3", lambda s: s.l_moments[1]),
    "l4": ("{}", "L-moment of order 4", lambda s: s.l_moments[2]),
    "l_cv": ("", "L2 / L1", lambda s: s.l_moments[0] / s.mean),
    "l_skewness": ("", "L3 / L2", lambda s: s.l_moments[1] / s.l_moments[0]),
    "l_kurtosis": ("", "L4 / L2", lambda s: s.l_moments[2] / s.l_moments[0]),
}
HEIGHT_STATISTICS: dict[str, Statistic] = STATISTICS | {
    "mad_median": ("{}", "median of abs(x − P50)", lambda s: s.median_deviation(s.percentile(50))),
    "mad_mode": ("{}", "median of abs(x − mode)", lambda s: s.median_deviation(s.mode)),
    "quadratic_mean": ("{}", "√(Σx² / n)", lambda s: s.quadratic_mean),
    "cubic_mean": ("{}", "∛(Σx³ / n)", lambda s: s.cubic_mean),
}


def _percentile(percent: int) -> Statistic:
    return "{}", f"percentile {percent}", lambda s: s.percentile(percent)


def _height(statistic: Statistic) -> Metric:
    unit, formula, of = statistic
    return Metric(unit.format("m"), formula, lambda b: of(b.height))


def _intensity(statistic: Statistic) -> Metric:
    _, formula, of = statistic
    return Metric("", formula, lambda b: of(b.intensity), ("intensity",))


def _covers(level: str, ending: str) -> dict[str, Metric]:
    return {
        f"cover{ending}": Metric(
            "%",
            f"first returns above the {level} / first returns",
            lambda b: 100 * b.count(b.above(level) & b.field("first")) / b.first_counts,
            FIRST,
        ),
        f"cover_all{ending}": Metric(
            "%",
            f"returns above the {level} / returns",
            lambda b: 100 * b.count(b.above(level)) / b.counts,
        ),
        f"cover_all_per_first{ending}": Metric(
            "%",
            f"returns above the {level} / first returns",
            lambda b: 100 * b.count(b.above(level)) / b.first_counts,
            FIRST,
        ),
    }


def _stratum(lower: float, upper: float) -> tuple[str, Metric]:
    if lower == -math.inf:
        name, rule = f"share_below_{upper:g}", f"z < {upper:g}"
    elif upper == math.inf:
        name, rule = f"share_from_{lower:g}", f"z ≥ {lower:g}"
    else:
        name, rule = f"share_{lower:g}_to_{upper:g}", f"{lower:g} ≤ z < {upper:g}"
    return name, Metric(
        "", f"returns with {rule} / returns", lambda b: b.share_from(lower) - b.share_from(upper)
    )


def _no_foliage(batch: Batch) -> Floats:
    canopy_first = batch.in_canopy & batch.field("first")
    dark = batch.field("intensity") < batch.options.dark_intensity
    return batch.count(canopy_first & dark) / batch.count(canopy_first)


def _crown(name: str, unit: str, formula: str) -> Metric:
    return Metric(unit, formula, lambda b: b.crowns[name], fields=("x", "y"))


def _layer_index(name: str, unit: str, formula: str) -> Metric:
    return Metric(unit, formula, lambda b: b.layers[name])


COUNTS = {
    "returns": Metric("", "all returns", lambda b: b.counts, is_count=True),
    "canopy_returns": Metric(
        "", "returns above the cutoff", lambda b: b.canopy_counts, is_count=True
    ),
    "first_returns": Metric("", "first returns", lambda b: b.first_counts, FIRST, is_count=True),
    "return_density": Metric(
        "1/m²", "returns / scanned area", lambda b: b.counts / b.returns.area_m2
    ),
    "pulse_density": Metric(
        "1/m²", "first returns / scanned area", lambda b: b.first_counts / b.returns.area_m2, FIRST
    ),
}
HEIGHTS = {
    **{f"height_{name}": _height(statistic) for name, statistic in HEIGHT_STATISTICS.items()},
    "relief_ratio": Metric(
        "",
        "(m − min) / (max − min)",
        lambda b: (b.height.mean - b.height.minimum) / (b.height.maximum - b.height.minimum),
    ),
    **{f"p{percent}": _height(_percentile(percent)) for percent in PERCENTILES},
}
COVERS = _covers("cutoff", "") | _covers("mean", "_above_mean") | _covers("mode", "_above_mode")
INTENSITIES = {
    **{f"intensity_{name}": _intensity(statistic) for name, statistic in STATISTICS.items()},
    **{f"intensity_p{percent}": _intensity(_percentile(percent)) for percent in PERCENTILES},
}
NO_FOLIAGE = Metric(
    "",
    "canopy first returns darker than the threshold / canopy first returns (a proxy)",
    _no_foliage,
    fields=("first", "intensity"),
)
CROWNS = {
    name: _crown(name, unit, formula)
    for name, unit, formula in [
        ("top_density", "1/ha", "tops / inner area"),
        ("top_density_below_10", "1/ha", "tops under 10 m / inner area"),
        ("top_density_above_10", "1/ha", "tops over 10 m / inner area"),
        ("top_density_above_20", "1/ha", "tops over 20 m / inner area"),
        ("top_density_above_30", "1/ha", "tops over 30 m / inner area"),
        ("top_height_mean", "m", "mean height of the tops"),
        ("top_height_sd", "m", "standard deviation of the tops' heights"),
        ("top_height_weighted", "m", "mean height of the tops, weighted by crown area"),
        ("top_height_squares", "m²/ha", "sum of the tops' squared heights / inner area"),
        ("crown_cover", "%", "area of crowns / inner area"),
        ("crown_area", "m²", "area of crowns / tops"),
        ("crown_volume", "m³", "volume between the crowns' surface and the ground / tops"),
        ("surface_mean", "m", "mean height of the canopy surface, gaps included"),
        ("surface_sd", "m", "standard deviation of the canopy surface"),
    ]
}
TERRAIN = {
    "elevation": Metric(
        "m", "the ground plane at the centre", lambda b: b.terrain.elevation, GROUND
    ),
    "slope": Metric("°", "tilt of the ground plane", lambda b: b.terrain.slope, GROUND),
    "aspect": Metric(
        "°", "downhill, clockwise from grid north", lambda b: b.terrain.aspect, GROUND
    ),
    "northness": Metric("", "sin(slope) cos(aspect)", lambda b: b.terrain.northness, GROUND),
    "eastness": Metric("", "sin(slope) sin(aspect)", lambda b: b.terrain.eastness, GROUND),
}
LAYERS = {name: _layer_index(name, *about) for name, about in LAYER_INDICES.items()}
CORE = (
    *("returns", "canopy_returns", "height_max", "height_mean", "height_sd"),
    *(f"p{percent}" for percent in (*range(10, 100, 10), 95)),
    "cover",
)


@cache
def metric_table(options: MetricOptions) -> dict[str, Metric]:
    """Every metric that can be had with these options, which name the strata."""
    breaks = pairwise((-math.inf, *options.strata_m, math.inf))
    strata = dict(_stratum(lower, upper) for lower, upper in breaks)
    proxy = {} if options.dark_intensity is None else {"no_foliage": NO_FOLIAGE}
    fusion = COUNTS | HEIGHTS | COVERS | strata | INTENSITIES
    return fusion | proxy | CROWNS | TERRAIN | LAYERS


METRICS = metric_table(MetricOptions(dark_intensity=0))
"""Every metric, with the default strata."""
