"""Give detected trees their diameters and amounts, as the plots' trees suggest.

``training`` makes a table of field trees as the lidar sees them, and ``allometry`` learns from it.
"""
