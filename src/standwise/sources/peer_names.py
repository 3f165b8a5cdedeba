"""What a metric of lidR, FUSION or a like tool means, as far as its name tells.

``lidar/metrics/peers.py`` explains *peers* and *selections*. A name gives the statistic. It seldom
gives the selection or the unit of height, which together are the peer's *settings*. Even with those
a name may have several *meanings*, of which the likeliest is listed first.
"""

import math
import re
from dataclasses import dataclass, replace

from standwise.lidar.metrics.peers import (
    COVERS,
    STATISTICS_OF_RETURNS,
    STATISTICS_OF_VALUES,
    PeerMetric,
    ReturnSelection,
)
from standwise.lidar.metrics.table import HEIGHT_STATISTICS
from standwise.sources.names import standard_name
from standwise.units import FOOT_M

USUAL_CUTOFFS_M = (
    *(2.0, 1.5, 1.37, 1.3, 1.0, 0.5, 0.15, 0.0, 2.5, 3.0, 4.0, 5.0),
    *(feet * FOOT_M for feet in (2, 3, 6)),
)
"""The heights above which analysts count returns as canopy, with the commonest first."""

_NUMBER = r"(\d+(?:[p_]\d+)?)"
"""A number in a name, such as 2, or 1p37 or 1_37 for 1.37."""
_CELL_SIZE = re.compile(r"_\d+(p\d+)?_?(meters|feet)$")
_CUTOFF = re.compile(r"_(\d+(?:p\d+)?)_?plus$")
_ABOVE = rf"_?above_?(?:z?(mean|mode)|{_NUMBER})"
_COVER_NAMES = {
    rf"(?:x_)?all_returns{_ABOVE}_total_first_returns_100|all_1st_cover{_ABOVE}": COVERS[2],
    rf"(?:1st_cover|percentage_first_returns|pct1strtns|cover){_ABOVE}": "cover",
    rf"(?:p?z|all_cover|percentage_all_returns|pctallrtns|cover_all){_ABOVE}": "cover_all",
}
"""A pattern for the names of a cover above a stated level, and the statistic."""
_STRATUM = re.compile(
    rf"(?:elev_strata|share)_(?:below_{_NUMBER}|(?:above|from)_{_NUMBER}|{_NUMBER}_to_{_NUMBER})"
    "(?:_return_proportion)?"
)
_OTHER_SPELLINGS = {
    "zskew": "height_moment_skewness",
    "zkurt": "height_moment_kurtosis",
    "zentropy": "height_entropy",
    "iskew": "intensity_moment_skewness",
    "ikurt": "intensity_moment_kurtosis",
    "(elev_)?(canopy_)?relief_ratio": "height_relief_ratio",
    "elev_sqrt_mean_sq": "height_quadratic_mean",
    "elev_curt_mean_cube": "height_cubic_mean",
    "elev_l_?(cv|skewness|kurtosis)": r"height_l_\1",
    "z_?(cv|variance|iq)": r"height_\1",
    # The R package lidaRtRee adds these to lidR's.
    "mch": "height_mean",
    "sdch": "height_sd",
    "p_1st_hmin": "cover",
    "p_hmin": "cover_all",
}
"""Patterns for the names that ``standard_name`` does not know, or takes for a similar metric."""
_RETURNS_PREFIX = re.compile(r"^(first|all)_returns_(?=elev|int|1st|all_)")
_OF_FIRST_RETURNS = ("mch", "sdch")
_INTENSITY = re.compile(r"(?:intensity_|int_|i_?(?=max|min|mean|sd|q\d|p\d))(\w+)")


@dataclass(frozen=True)
class PeerSettings:
    """How a peer was run."""

    selection: ReturnSelection
    height_unit_m: float = 1.0


@dataclass(frozen=True)
class PeerName:
    """What the name of a peer's metric says. Heights are in the peer's own unit."""

    statistic: str
    level: float | str | tuple[float, float] | None = None
    """The percentage, height or stratum that the statistic needs, as in ``PeerMetric``."""
    cutoff: float | None = None
    first_only: bool = False
    is_lidr: bool = False
    """Whether this is a percentage of lidR, which knows only the returns that it is given."""

    @property
    def is_percentage(self) -> bool:
        """Whether we compute the metric in per cent. A peer may give a fraction."""
        return self.statistic in (*COVERS, *STATISTICS_OF_RETURNS)

    @property
    def height_power(self) -> int:
        """The power of the unit of height in the metric's own unit: 0, 1 or 2."""
        values, _, statistic = self.statistic.partition("_")
        if values != "height":
            return 0
        if statistic in HEIGHT_STATISTICS:
            return {"": 0, "{}": 1, "{}²": 2}[HEIGHT_STATISTICS[statistic].unit]
        return int(statistic == "percentile")

    @property
    def needs_cutoff(self) -> bool:
        """Whether the metric depends on a cutoff that its name does not give."""
        is_fixed_cover = self.statistic in COVERS and isinstance(self.level, float)
        is_free = is_fixed_cover or self.statistic in ("stratum", "height_max")
        return self.cutoff is None and not is_free

    def meanings(self, settings: PeerSettings) -> list[PeerMetric]:
        """Return the metrics that the name may stand for under some settings, likeliest first."""
        selection, unit_m, level = settings.selection, settings.height_unit_m, self.level
        if self.cutoff is not None:
            selection = replace(selection, cutoff_m=self.cutoff * unit_m)
        if self.first_only:
            selection = replace(selection, first_only=True)
        if isinstance(level, tuple):
            return [PeerMetric(self.statistic, level=(level[0] * unit_m, level[1] * unit_m))]
        if self.statistic not in COVERS:
            return [PeerMetric(self.statistic, selection, level)]
        # A tool that is given only first returns calls them all returns.
        statistics = ["cover", self.statistic] if selection.first_only else [self.statistic]
        if level is None:
            own = [PeerMetric(name, selection) for name in statistics if selection.cutoff_m >= 0]
            return own + [PeerMetric(self.statistic, level=height) for height in USUAL_CUTOFFS_M]
        if isinstance(level, str):
            of_all = [PeerMetric(name, selection, level) for name in statistics]
        else:
            level *= unit_m
            of_all = [PeerMetric(name, level=level) for name in statistics]
        of_selection = [PeerMetric(self.statistic, selection, level, is_of_selection=True)]
        # A cover above the cutoff itself is of use only if it was taken before the cut.
        is_informative = isinstance(level, str) or level > selection.cutoff_m
        return of_selection + of_all if self.is_lidr and is_informative else of_all + of_selection


def read_peer_name(name: str) -> PeerName | None:
    """Return what the name of a peer's metric says, or None if we cannot compute such a metric.

    >>> read_peer_name("FIRST_RETURNS_elev_P95_1p37plus_20METERS")
    PeerName(statistic='height_percentile', level=95.0, cutoff=1.37, first_only=True, is_lidr=False)
    >>> read_peer_name("Percentage first returns above 2.00").level, read_peer_name("ntot")
    (2.0, None)
    """
    plain = _CELL_SIZE.sub("", re.sub(r"[\W_]+", "_", name.lower()).strip("_"))
    cutoff = _CUTOFF.search(plain)
    first_only = plain.startswith("first_returns") or plain in _OF_FIRST_RETURNS
    plain = _CUTOFF.sub("", _RETURNS_PREFIX.sub("", plain))
    found = _read_share(plain) or _read_statistic(plain)
    if found is None:
        return None
    return replace(found, cutoff=_number(cutoff[1]) if cutoff else None, first_only=first_only)


def _read_share(plain: str) -> PeerName | None:
    """Return the meaning of a plain name that gives a share of the returns and its level."""
    for pattern, statistic in _COVER_NAMES.items():
        if match := re.fullmatch(pattern, plain):
            (level,) = filter(None, match.groups())
            is_lidr = plain.startswith("pz")
            return PeerName(
                statistic, level if level.isalpha() else _number(level), is_lidr=is_lidr
            )
    if match := _STRATUM.fullmatch(plain):
        below, above, lower, upper = match.groups()
        lower, upper = lower or above, upper or below
        limits = (_number(lower) if lower else -math.inf, _number(upper) if upper else math.inf)
        return PeerName("stratum", limits)
    if match := re.fullmatch(r"zpcum([1-9])", plain):
        return PeerName("share_below_top", 10.0 * int(match[1]), is_lidr=True)
    if match := re.fullmatch(r"ipcumzq(\d\d?)", plain):
        return PeerName("intensity_up_to", float(match[1]), is_lidr=True)
    return None


def _read_statistic(plain: str) -> PeerName | None:
    """Return the meaning of the plain name of any other metric."""
    values = "height"
    if match := _INTENSITY.fullmatch(plain):
        # The statistics of intensity are named like those of height.
        values, plain = "intensity", f"elev_{re.sub('^q(?=[0-9])', 'p', match[1])}"
    spellings = (
        match.expand(standard)
        for pattern, standard in _OTHER_SPELLINGS.items()
        if (match := re.fullmatch(pattern, plain))
    )
    standard = next(spellings, None) or standard_name(plain)
    if match := re.fullmatch(r"p(\d\d?)", standard):
        return PeerName(f"{values}_percentile", float(match[1]))
    if standard in COVERS:
        return PeerName(standard)
    kind, _, statistic = standard.partition("_")
    if kind in ("height", "intensity") and statistic in STATISTICS_OF_VALUES:
        return PeerName(standard.replace("height", values, 1))
    return None


def _number(text: str) -> float:
    """Return a number as a name spells it."""
    return float(re.sub("[p_]", ".", text))
