"""Parts of an attribute are modelled apart from it, and must still fit within it."""

import numpy as np
import pandas as pd

from standwise.units import LAYERS, is_size, standard_of

TOLERANCE = 1e-3
"""Plot columns are rounded."""

Parts = list[tuple[str, list[str]]]
"""Each whole, with one part that it contains or with several that add up to it."""


def find_parts(attributes: pd.DataFrame) -> Parts:
    """Only what holds on every plot counts: dead trees, for one, are no part of the live total."""
    parts: Parts = []
    for whole in (name for name in attributes if standard_of(name) == name and not is_size(name)):
        slack = TOLERANCE * attributes[whole]
        layers = [f"{layer}_{whole}" for layer in LAYERS]
        if set(layers) <= set(attributes):
            gap = attributes[layers].sum(axis=1, skipna=False) - attributes[whole]
            parts += [] if (gap.abs() > slack).any() else [(whole, layers)]
        for name in attributes:
            is_part = name != whole and standard_of(name) == whole
            if is_part and not (attributes[name] > attributes[whole] + slack).any():
                parts.append((whole, [name]))
    return parts


def fit_within_wholes(values: pd.DataFrame, parts: Parts) -> pd.DataFrame:
    """Layers share out their whole in proportion, and no part exceeds its whole."""
    values = values.copy()
    for whole, names in parts:
        predicted = values[names].sum(axis=1)
        factor = (values[whole] / predicted.where(predicted > 0)).fillna(1.0)
        values[names] = values[names].mul(factor if names[1:] else np.minimum(factor, 1), axis=0)
    return values
