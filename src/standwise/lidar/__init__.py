"""Turn lidar returns into heights above the ground, and heights into metrics.

Start at ``scene``, whose ``build_scene`` takes the returns of one box through these steps:

1. ``merged_cloud`` gathers the returns of all files in and around the box.
2. ``acquisitions``, ``flights`` and ``surveys`` separate surveys that overlap, and rank them.
3. ``heights`` normalises each survey. It drops ``duplicates`` and ``outliers``, and gives roofs
   (``planes``) a height of zero. The ground is the delivered one (``ground``, ``quality_checks``),
   one that is classified here (``classify``), or that of terrain rasters (``raster_ground``).
4. ``coverage`` finds the land that was scanned.

``cells`` and ``plots`` then group a scene's returns by *unit*, which is a plot or a cell, for
``metrics`` and ``layers``. ``trees`` finds single trees, and ``change`` compares two flights by the
``pulses`` that were kept of each.

Lengths are whole *ticks* of 0.1 mm unless their names say otherwise, and y points south. A *patch*
is a square of 20 m, and a *frame* is a box of whole patches from whose corner coordinates count.
``standwise.cloud`` defines these terms.

A *piece* is a part of a file that is decoded at one time. A *survey* is a set of files that can be
merged, because they were flown together and their ground agrees. A return's ``kind`` is a byte that
holds its return number and the flags ``GROUND``, ``OPEN`` (on a roof or a deck) and ``NOT_LAST``
(its pulse went on). A *tally* is a ``Counter`` of what happened to the returns, which becomes the
notes for the user.
"""
