"""The metrics that the default model asks for."""

from collections.abc import Iterable

HEIGHT = ("p10", "p30", "p50", "p70", "p90", "p95", "height_mean", "height_sd", "height_cv")
COVER = ("cover", "cover_all", "cover_above_mean", "cover_all_above_mean", "no_foliage")
FAMILIES = ("share_", "top_", "crown_", "surface_")
LAYERS = tuple(
    f"{layer}_{index}"
    for layer in ("understorey", "overstorey")
    for index in ("top", "median", "base", "depth", "share", "closure")
)
TERRAIN = ("elevation", "slope", "northness", "eastness")


def default_predictors(available: Iterable[str]) -> list[str]:
    """Height, cover, layer, tree-top and terrain metrics, of those that can be had.

    Counts, densities of returns and intensities are left out, as they describe the flight as much
    as the forest. So is the greatest height, which one stray return decides.

    >>> default_predictors(["returns", "height_max", "p90", "cover", "top_density", "aspect"])
    ['p90', 'cover', 'top_density']
    """
    named = {*HEIGHT, *COVER, *LAYERS, *TERRAIN}
    return [name for name in available if name in named or name.startswith(FAMILIES)]
