"""The amounts that a tree list adds up to, and how closely it is held to each.

A *slack* says how loosely ``calibration`` holds a sum to its target; near zero, the sum is met.
"""

import numpy as np
import pandas as pd

from standwise.attributes import Attribute
from standwise.field.attributes import belongs, per_tree
from standwise.models.frame import Floats

SUMS = ("stems", "basal_area", "volume")
"""The amounts that a list meets exactly. They come first in every array of amounts."""
STEMS, BASAL_AREA, VOLUME = range(len(SUMS))

WHOLE_SLACK = 3e-3
"""The slack, as ``calibrate`` takes it, of an amount that is not one of the exact sums. Sawlogs are
then met almost exactly. Biomass, which stems, basal area and volume nearly fix, is not forced."""
PART_SLACK = 0.08
"""The slack of a species or a size class. The donors know something of these too, and meeting
their predictions exactly makes the lists jagged and no more accurate."""


def is_listed(attribute: Attribute) -> bool:
    """Return whether an attribute can be computed by summing over a tree list.

    It must be an amount that sums a column of the tree table, and not a tree mean or a column of
    the plot sheet. It must also be of live trees and not be limited to one canopy layer, because a
    list holds only live trees and does not record their layers.
    """
    trees = attribute.trees
    return bool(attribute.per_tree) and not attribute.is_size and trees.live and not trees.layer


def tree_amounts(trees: pd.DataFrame, attribute: Attribute) -> Floats:
    """Return what one of each tree adds to an amount."""
    return np.where(belongs(trees, attribute.trees), per_tree(trees, attribute.per_tree or ""), 0)
