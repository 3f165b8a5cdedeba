"""The settings that define the metrics: cut-offs, height strata and the families of layers."""

import math
from dataclasses import dataclass
from itertools import pairwise

from standwise.errors import InputError

FUSION_STRATA_M = (0.15, 1.37, 5.0, 10.0, 20.0, 30.0)


@dataclass(frozen=True)
class MetricOptions:
    """The settings that define the metrics.

    Values are converted to floats and tuples, so that equal options have the same ``repr``, which
    can then be the key of a cache.

    Parameters
    ----------
    cutoff_m
        Canopy returns are those strictly above this height.
    cover_cutoff_m
        A return above this height counts as cover. None means ``cutoff_m``.
    strata_m
        The heights that divide the height strata, in ascending order.
    dark_intensity
        Returns of a lower intensity are taken to be without foliage. The metric ``no_foliage``
        exists only when this is set.
    families
        The two distribution families of the layer indices, in either order. None means the default
        pair.

    Examples
    --------
    >>> MetricOptions(cutoff_m=2).cover_cutoff_m
    2.0
    """

    cutoff_m: float = 1.5
    cover_cutoff_m: float | None = None
    strata_m: tuple[float, ...] = FUSION_STRATA_M
    dark_intensity: float | None = None
    families: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        cover_cutoff_m = self.cutoff_m if self.cover_cutoff_m is None else self.cover_cutoff_m
        checked = {
            "cutoff_m": _not_negative("cutoff_m", self.cutoff_m),
            "cover_cutoff_m": _not_negative("cover_cutoff_m", cover_cutoff_m),
            "strata_m": tuple(_not_negative("strata_m", height) for height in self.strata_m),
            "families": None if self.families is None else tuple(self.families),
        }
        if self.dark_intensity is not None:
            checked["dark_intensity"] = _not_negative("dark_intensity", self.dark_intensity)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if not self.strata_m or any(low >= high for low, high in pairwise(self.strata_m)):
            raise InputError(
                f"The strata are {list(self.strata_m)}, but they need at least one height, and "
                f"each must be above the last. Give rising heights such as {list(FUSION_STRATA_M)}."
            )


def _not_negative(name: str, value: float) -> float:
    """Return the setting as a float, or raise an error if it is negative or not finite."""
    if not 0 <= value < math.inf:
        raise InputError(f"{name} holds {value}, but it must be a finite number from zero up.")
    return float(value)
