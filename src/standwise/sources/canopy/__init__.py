"""Canopy height rasters as lidar.

A *tile* is one raster file, and the *mosaic* is all the tiles on one grid of pixels.

=================  =====================================================================
``source``         Canopy rasters as the source of an inventory.
``cells``          Measures all cells, and reads their metrics back from the cache.
``trees``          Finds the single trees, block by block.
``sweep``          Runs the blocks of either on the workers, and keeps them in the cache.
``blocks``         Cuts the cells into blocks, and measures one block on a worker.
``plots``          Measures plots.
``metrics``        Says which metrics a raster gives, and computes them from pixels.
``mosaic``         Opens the rasters, and reads cleaned heights in any window.
``tiles``          Places each file on the mosaic's grid, and reads its stored values.
``cleaning``       Removes spikes, and fills pits and small holes.
``border``         Tells a border of zeros around the survey from open ground.
``diagnosis``      Tells from a sample what the values are, and in which unit.
=================  =====================================================================
"""
