"""The names, units and definitions of the layer indices, and the default pair of families.

The heights of a plot's or cell's canopy returns are described by a *two-component mixture*: the
weighted sum of two distributions, called its *components*. Each belongs to a *family*, such as the
Weibull. A rule then decides whether they are one layer, or an understorey and an overstorey.
``docs/layers.md`` gives the method.
"""

from standwise.units import LAYERS

DEFAULT_PAIR = ("inverse_gaussian", "weibull")
"""This pair fitted six real forests best among the pairs of two-parameter families."""

_INDICES_PER_LAYER = {
    "top": ("m", "95th percentile of the heights of the {}'s returns"),
    "median": ("m", "median height of the {}'s returns"),
    "mode": ("m", "height at which the {}'s smoothed profile is densest"),
    "base": ("m", "5th percentile of the heights of the {}'s returns"),
    "depth": ("m", "top less base of the {}"),
    "share": ("%", "the {}'s returns over all returns above the cut-off"),
    "closure": ("%", "the {}'s returns over those of it and of everything beneath it"),
}
"""The unit and definition of each index that both layers have; ``{}`` stands for the layer."""

LAYER_INDICES: dict[str, tuple[str, str]] = {
    "layers": ("", "0 for open ground, 2 if both components carry weight and are apart, else 1"),
    "dividing_height": ("m", "height between the layers at which both are equally dense"),
    "layer_separation": ("", "1 less the density in the valley over that at the lesser peak"),
    "layer_gap": ("m", "base of the overstorey less top of the understorey, if positive"),
    "layer_overlap": ("%", "returns under both layers' profiles over those of the lesser layer"),
    **{
        f"{layer}_{name}": (unit, formula.format(layer))
        for layer in LAYERS
        for name, (unit, formula) in _INDICES_PER_LAYER.items()
    },
}
"""Each index's unit and definition. An index of a layer that is absent is 0."""
