"""Read LAS and LAZ files: their headers, reference systems and points.

The format is that of the ASPRS LAS specification 1.4, revision 15. LAZ is its compressed form.

==============  ========================================================================
``catalog``     Finds the files of a survey, and checks that their headers fit together.
``header``      Reads and checks the header of one file.
``crs``         Reads the CRS and units that one file declares, with help from ``tiff``.
``references``  Combines those with the CRS that the user gave.
``classes``     Says how each class of return is treated.
``chunks``      Finds where in a file the points are.
``records``     Decompresses the point records of a chunk.
``unpack``      Turns point records into columns.
``points``      Reads one piece of a file, and checks it for damage.
``terrain``     Samples terrain rasters, including the text grids that ``xyz`` reads.
==============  ========================================================================

Coordinates are converted to *ticks* of 0.1 mm, as ``standwise.cloud`` describes.
"""
