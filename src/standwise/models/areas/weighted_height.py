"""The error that a group's Lorey's height takes from the basal areas that weight it."""

import numpy as np
import pandas as pd

from standwise.models.areas.weights import Areas


def with_error_of_weights(areas: Areas, mean: pd.DataFrame, se: pd.DataFrame) -> pd.DataFrame:
    """Widen the errors of Lorey's height. Both tables have a row per area.

    Even if every stand's height were known, too much basal area in a tall stand would raise the
    height of its group. By the delta method, a stand with the share a of the area adds the variance
    (a (its height - the group's) / the group's basal area)² times that of its own basal area.
    """
    if not {"lorey_height", "basal_area"} <= set(se) or not (areas.parcels.stand >= 0).any():
        return se
    shares = areas.makeup.tocoo()
    area, stand = shares.row, areas.parcels.stand[shares.col]
    height = mean["lorey_height"].to_numpy()
    moments = shares.data * (height[stand] - height[area]) * se["basal_area"].to_numpy()[stand]
    spread = np.sqrt(np.bincount(area, np.nan_to_num(moments) ** 2, len(se)))
    basal_area = mean["basal_area"].where(mean["basal_area"] > 0)
    return se.assign(lorey_height=np.hypot(se["lorey_height"], spread / basal_area))
