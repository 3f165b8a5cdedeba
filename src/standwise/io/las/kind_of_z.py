"""Tell whether the Z of some point clouds is an elevation, or a height above the ground."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.io.las.chunks import Chunk
from standwise.io.las.classes import LEGACY_CLASS_MASK
from standwise.io.las.header import FIRST_EXTENDED_FORMAT, FileHeader
from standwise.io.las.records import BASIC_FIELDS, decode, open_chunks
from standwise.io.remote.fetching import FetchError

MAX_LOWEST_HEIGHT_M = 10
"""If the files' lowest Z is usually farther than this from zero, Z is an elevation."""
GROUND_TOLERANCE_M = 0.2
"""Where Z is a height above ground, the ground's returns are this near to zero."""
LEVEL_GROUND_PERCENTILE = 95
"""So many per cent of the ground's returns must be that near, which allows for a few errors."""
MIN_GROUND_SHARE = 0.01
"""Even under a closed canopy, more than this share of the returns comes from the ground."""
SAMPLED_RETURNS = 200_000
"""This many returns are read from the start of a file, to tell heights from elevations."""
GROUND_CLASS = 2


def kind_of_z(headers: Sequence[FileHeader]) -> str:
    """Return whether Z is ``"elevation"`` or ``"above-ground"``.

    The second needs evidence, because taking heights for elevations does no harm: they are just
    normalised again.
    """
    if not headers:
        return "elevation"
    lowest_z = [header.z_range[0] for header in headers]
    if np.median(np.abs(lowest_z)) > MAX_LOWEST_HEIGHT_M:
        return "elevation"
    # Land near sea level has low elevations too, so the largest file's returns must decide.
    try:
        z, classes = _sample_from_start(max(headers, key=lambda header: header.count))
    except FetchError:
        raise
    except InputError:
        return "elevation"
    ground = z[classes == GROUND_CLASS]
    if len(ground):
        is_level = np.percentile(np.abs(ground), LEVEL_GROUND_PERCENTILE) < GROUND_TOLERANCE_M
    else:
        is_level = np.mean(abs(z) < GROUND_TOLERANCE_M) > MIN_GROUND_SHARE
    return "above-ground" if is_level else "elevation"


def _sample_from_start(header: FileHeader) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """Return the Z and the class of the returns at the start of a file."""

    def first_chunks(chunks: Sequence[Chunk]) -> Sequence[Chunk]:
        totals = accumulate(chunk.count for chunk in chunks)
        return chunks[: 1 + sum(total < SAMPLED_RETURNS for total in totals)]

    is_extended = header.point_format >= FIRST_EXTENDED_FORMAT
    z, classes = [], []
    with open_chunks(header, first_chunks) as chunks:
        for opened in chunks:
            count = min(opened.chunk.count, SAMPLED_RETURNS)
            records = np.empty((count, header.point_size), np.uint8)
            decode(opened, BASIC_FIELDS, out=records.ravel())
            stored_z = records[:, 8:12].copy().view("<i4").ravel()
            z.append(stored_z * opened.header.scales[2] + opened.header.offsets[2])
            classes.append(records[:, 16] if is_extended else records[:, 15] & LEGACY_CLASS_MASK)
    return np.concatenate(z)[:SAMPLED_RETURNS], np.concatenate(classes)[:SAMPLED_RETURNS]
