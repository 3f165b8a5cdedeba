"""The folder ``cells`` of a run's results, from which any polygons can be estimated later.

It holds what estimation needs of every mapped cell, just as the run used it:

- ``index.json`` describes the grid, the blocks, the stands, the mask and the model of the errors
  (``index``).
- Each block of cells is a Parquet file (``blocks``), beside a file of the stands' outlines there.
- ``model.json`` is there too if the results have none beside it, as those of ``apply`` do not.

``publish/cells.py`` writes the folder, and ``reading`` turns part of it back into ``CellMaps``.
"""

INDEX_FILE = "cells/index.json"
COPIED_MODEL_FILE = "cells/model.json"
BLOCK_FILE = "cells/block_{}.parquet"
"""The blocks are numbered from 1, in the order of the index."""
STANDS_FILE = "cells/stands_{}.wkb"
"""The outlines in each block."""
CELL_FILES = [
    INDEX_FILE,
    COPIED_MODEL_FILE,
    BLOCK_FILE.format("[0-9]*"),
    STANDS_FILE.format("[0-9]*"),
]
"""The names and patterns of all the files, within the results."""
