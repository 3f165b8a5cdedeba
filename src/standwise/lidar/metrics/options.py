"""The settings that change what a metric means."""

import math
from dataclasses import dataclass
from itertools import pairwise

from standwise.errors import InputError

FUSION_STRATA_M = (0.15, 1.37, 5.0, 10.0, 20.0, 30.0)


@dataclass(frozen=True)
class MetricOptions:
    """Equal options have the same ``repr``, so it can key a cache."""

    cutoff_m: float = 1.5
    """Canopy returns are those strictly above this height."""
    cover_cutoff_m: float | None = None
    """The height above which a return counts as cover. By default ``cutoff_m``."""
    strata_m: tuple[float, ...] = FUSION_STRATA_M
    """The heights that divide the strata."""
    dark_intensity: float | None = None
    """Returns darker than this are taken to be without foliage."""
    families: tuple[str, str] | None = None
    """The two families of the layer indices, in either order; None is the default pair."""

    def __post_init__(self) -> None:
        cover_cutoff_m = self.cutoff_m if self.cover_cutoff_m is None else self.cover_cutoff_m
        tidy = {
            "cutoff_m": _not_negative("cutoff_m", self.cutoff_m),
            "cover_cutoff_m": _not_negative("cover_cutoff_m", cover_cutoff_m),
            "strata_m": tuple(_not_negative("strata_m", height) for height in self.strata_m),
            "families": None if self.families is None else tuple(self.families),
        }
        if self.dark_intensity is not None:
            tidy["dark_intensity"] = _not_negative("dark_intensity", self.dark_intensity)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        if not self.strata_m or any(low >= high for low, high in pairwise(self.strata_m)):
            raise InputError(
                f"The strata are {list(self.strata_m)}, but they need at least one height, and "
                f"each must be above the last. Give rising heights such as {list(FUSION_STRATA_M)}."
            )


def _not_negative(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise InputError(f"{name} holds {value}, but it must be a finite number from zero up.")
    return float(value)
