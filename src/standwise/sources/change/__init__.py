"""Two flights as one source: their canopies made comparable, and measured block by block.

``flights`` reads both on common pixels, ``alignment`` finds their offsets, ``blocks`` compares one
block, and ``source`` gives the results as the lidar of either date.
"""

NO_COMMON_LAND = (
    "The flights in [earlier] and [lidar] have no land in common, so there is no change to "
    "measure. Check the files and their CRS."
)
