"""Turn the cells of a map into the means of areas: stands, groups of stands and the whole.

============  ==========================================================================
``land``      The areas, and the parcels that they are made of.
``overlay``   Stand polygons clipped to the mask, and the overlaps between them.
``cutting``   Cell coverage fractions: the share of each cell that lies in each polygon.
``sums``      What a block of cells adds to each parcel.
``sample``    A sample of each area's cells, for its errors and its tree list.
``assisted``  The model-assisted estimate, which checks the mean of a map.
============  ==========================================================================
"""

from standwise.models.areas.assisted import model_assisted
from standwise.models.areas.land import Land, cut_areas

__all__ = ["Land", "cut_areas", "model_assisted"]
