"""Read LAS and LAZ files: their headers, reference systems and points.

The format is that of the ASPRS LAS specification 1.4, revision 15. LAZ is its compressed form.

==============  ========================================================================
``listing``     Finds the files of a survey, with ``stac`` for those in catalogues.
``opening``     Checks that their headers fit together, and makes their ``catalog``.
``outlines``    Finds where the files lie, so that only those near the land are opened.
``selection``   Chooses the files, and the nodes of octrees, that an area needs.
``octree``      The index of COPC and ``ept``, whose nodes ``hierarchy`` finds.
``streams``     Opens a local or a remote file.
``header``      Reads and checks the header of one file.
``crs``         Reads the CRS and units that one file declares, with help from ``tiff``.
``references``  Combines those with the CRS that the user gave, and plans any ``reprojection``.
``classes``     Says how each class of return is treated.
``deliveries``  Groups the files, so that ``tree_classes`` can find odd classes that hold trees.
``kind_of_z``   Tells elevations from heights above the ground.
``chunks``      Finds where in a file the points are.
``records``     Decompresses the point records of a chunk.
``unpack``      Turns point records into columns.
``points``      Reads one piece of a file, and checks it for damage.
``terrain``     Samples terrain rasters, including the text grids that ``xyz`` reads.
==============  ========================================================================

``photogrammetry`` recognises clouds that were made from photographs.

Coordinates are converted to *ticks* of 0.1 mm, as ``standwise.cloud`` describes.
"""
