"""``standwise trees``: find single trees, and give them what an inventory's results can tell.

==============  ==========================================================================
``command``     Opens the lidar, finds the trees, and joins the steps below.
``inventory``   Reads a results folder, and learns diameters and amounts from its plots.
``stands``      Finds each tree's stand, and the share of each stand that was detected.
``layers``      Writes ``trees.gpkg``.
``qgis``        Styles its layers, and writes ``trees.qgz``.
==============  ==========================================================================
"""
