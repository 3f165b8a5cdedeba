"""The table of metrics. Settings, band units, the docs and their test all read it."""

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
    fusion: str = ""
    """The column of FUSION's CloudMetrics, if it has one."""
    lidr: str = ""
    """The name in lidR's stdmetrics, if it has one."""
    fields: tuple[str, ...] = ()
    """The optional fields of ``Returns`` that it reads."""
    is_count: bool = False
    """A count grows with the unit's area, so it must not be a predictor."""


PERCENTILES = (1, 5, 10, 20, 25, 30, 40, 50, 60, 70, 75, 80, 90, 95, 99)
FIRST = ("first",)
GROUND = ("x", "y", "ground")

# name: (unit, with {} for that of the values; formula; statistic; FUSION's and lidR's endings)
Statistics = dict[str, tuple[str, str, Callable[[Samples], Floats], str, str]]
STATISTICS: Statistics = {
    "min": ("{}", "least value", lambda s: s.minimum, "minimum", ""),
    "max": ("{}", "greatest value", lambda s: s.maximum, "maximum", "max"),
    "mean": ("{}", "m = Σx / n", lambda s: s.mean, "mean", "mean"),
    "mode": ("{}", "lower edge of the fullest of 64 bins", lambda s: s.mode, "mode", ""),
    "sd": ("{}", "s = √(Σ(x − m)² / (n − 1))", lambda s: s.sd, "stddev", "sd"),
    "variance": ("{}²", "s²", lambda s: s.variance, "variance", ""),
    "cv": ("", "s / m", lambda s: s.sd / s.mean, "CV", ""),
    "iq": ("{}", "P75 − P25", lambda s: s.percentile(75) - s.percentile(25), "IQ", ""),
    "skewness": ("", "Σ(x − m)³ / ((n − 1) s³)", lambda s: s.skewness, "skewness", "skew"),
    "kurtosis": ("", "Σ(x − m)⁴ / ((n − 1) s⁴)", lambda s: s.kurtosis, "kurtosis", "kurt"),
    "aad": ("{}", "mean of abs(x − m)", lambda s: s.mean_deviation, "AAD", ""),
    "l1": ("{}", "first L-moment, which is m", lambda s: s.mean, "L1", ""),
    "l2": ("{}", "second L-moment", lambda s: s.l_moments[0], "L2", ""),
    "l3": ("{}", "third L-moment", lambda s: s.l_moments[1], "L3", ""),
    "l4": ("{}", "fourth L-moment", lambda s: s.l_moments[2], "L4", ""),
    "l_cv": ("", "L2 / L1", lambda s: s.l_moments[0] / s.mean, "L CV", ""),
    "l_skewness": ("", "L3 / L2", lambda s: s.l_moments[1] / s.l_moments[0], "L skewness", ""),
    "l_kurtosis": ("", "L4 / L2", lambda s: s.l_moments[2] / s.l_moments[0], "L kurtosis", ""),
}
HEIGHT_STATISTICS: Statistics = STATISTICS | {
    "mad_median": (
        "{}",
        "median of abs(x − P50)",
        lambda s: s.median_deviation(s.percentile(50)),
        "MAD median",
        "",
    ),
    "mad_mode": (
        "{}",
        "median of abs(x − mode)",
        lambda s: s.median_deviation(s.mode),
        "MAD mode",
        "",
    ),
    "quadratic_mean": ("{}", "√(Σx² / n)", lambda s: s.quadratic_mean, "SQRT mean SQ", ""),
    "cubic_mean": ("{}", "∛(Σx³ / n)", lambda s: s.cubic_mean, "CURT mean CUBE", ""),
}


def _height(name: str) -> Metric:
    unit, formula, statistic, fusion, lidr = HEIGHT_STATISTICS[name]
    return Metric(
        unit.format("m"),
        formula,
        lambda b: statistic(b.height),
        f"Elev {fusion}",
        lidr and f"z{lidr}",
    )


def _height_percentile(percent: int) -> Metric:
    return Metric(
        "m",
        f"percentile {percent}",
        lambda b: b.height.percentile(percent),
        f"Elev P{percent:02}",
        "" if percent % 5 else f"zq{percent}",
    )


def _intensity(name: str) -> Metric:
    _, formula, statistic, fusion, lidr = STATISTICS[name]
    return Metric(
        "",
        formula,
        lambda b: statistic(b.intensity),
        f"Int {fusion}",
        lidr and f"i{lidr}",
        ("intensity",),
    )


def _intensity_percentile(percent: int) -> Metric:
    return Metric(
        "",
        f"percentile {percent}",
        lambda b: b.intensity.percentile(percent),
        f"Int P{percent:02}",
        fields=("intensity",),
    )


def _covers(level: str, ending: str, fusion: str, lidr: str) -> dict[str, Metric]:
    return {
        f"cover{ending}": Metric(
            "%",
            f"first returns above the {level} / first returns",
            lambda b: 100 * b.count(b.above(level) & b.field("first")) / b.first_counts,
            f"Percentage first returns above {fusion}",
            fields=FIRST,
        ),
        f"cover_all{ending}": Metric(
            "%",
            f"returns above the {level} / returns",
            lambda b: 100 * b.count(b.above(level)) / b.counts,
            f"Percentage all returns above {fusion}",
            lidr,
        ),
        f"cover_all_per_first{ending}": Metric(
            "%",
            f"returns above the {level} / first returns",
            lambda b: 100 * b.count(b.above(level)) / b.first_counts,
            f"(All returns above {fusion}) / (Total first returns) * 100",
            fields=FIRST,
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
        "",
        f"returns with {rule} / returns",
        lambda b: b.share_from(lower) - b.share_from(upper),
        "Elev strata return proportion",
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
    "returns": Metric(
        "", "all returns", lambda b: b.counts, "Total return count", "n", is_count=True
    ),
    "canopy_returns": Metric(
        "",
        "returns above the cutoff",
        lambda b: b.canopy_counts,
        "Total return count above X",
        is_count=True,
    ),
    "first_returns": Metric(
        "",
        "first returns",
        lambda b: b.first_counts,
        "Total first returns",
        fields=FIRST,
        is_count=True,
    ),
    "return_density": Metric(
        "1/m²", "returns / scanned area", lambda b: b.counts / b.returns.area_m2
    ),
    "pulse_density": Metric(
        "1/m²",
        "first returns / scanned area",
        lambda b: b.first_counts / b.returns.area_m2,
        fields=FIRST,
    ),
}
HEIGHTS = {
    **{f"height_{name}": _height(name) for name in HEIGHT_STATISTICS},
    "relief_ratio": Metric(
        "",
        "(m − min) / (max − min)",
        lambda b: (b.height.mean - b.height.minimum) / (b.height.maximum - b.height.minimum),
        "Canopy relief ratio",
    ),
    **{f"p{percent}": _height_percentile(percent) for percent in PERCENTILES},
}
COVERS = {
    **_covers("cutoff", "", "X", "pzaboveX"),
    **_covers("mean", "_above_mean", "mean", ""),
    **_covers("mode", "_above_mode", "mode", ""),
}
INTENSITIES = {
    **{f"intensity_{name}": _intensity(name) for name in STATISTICS},
    **{f"intensity_p{percent}": _intensity_percentile(percent) for percent in PERCENTILES},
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
        "m", "the ground plane at the centre", lambda b: b.terrain.elevation, fields=GROUND
    ),
    "slope": Metric("°", "tilt of the ground plane", lambda b: b.terrain.slope, fields=GROUND),
    "aspect": Metric(
        "°", "downhill, clockwise from grid north", lambda b: b.terrain.aspect, fields=GROUND
    ),
    "northness": Metric("", "sin(slope) cos(aspect)", lambda b: b.terrain.northness, fields=GROUND),
    "eastness": Metric("", "sin(slope) sin(aspect)", lambda b: b.terrain.eastness, fields=GROUND),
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
