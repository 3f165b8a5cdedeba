"""Pair detected tops with mapped stems, by the rule of Monnet et al. (2010).

A top and a stem may be one tree if the distance between their apexes, in three dimensions, is under
a limit that grows with the stem's height. That allows for errors of position, and for lean.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

BASE_DISTANCE_M, DISTANCE_PER_HEIGHT = 2.1, 0.14


def match_limit_m(height_m: NDArray) -> NDArray:
    """Return the distance within which a top may be that of a tree of each height."""
    return BASE_DISTANCE_M + DISTANCE_PER_HEIGHT * height_m


def match_tops(tops: NDArray, stems: NDArray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows of the tops and of the stems that match, each of which is used once.

    Both arrays have rows of x, y and height in metres. The pairs that are closest in proportion to
    their limits are made first.

    >>> tops = np.array([[0.0, 0, 20], [3, 0, 20], [30, 0, 20]])
    >>> match_tops(tops, stems=np.array([[2.0, 0, 21], [30, 0, 9]]))
    (array([1]), array([0]))
    """
    limit_m = match_limit_m(stems[:, 2])
    near = KDTree(tops).sparse_distance_matrix(
        KDTree(stems), limit_m.max(initial=0), output_type="ndarray"
    )
    ratio = near["v"] / limit_m[near["j"]]
    order = np.lexsort((near["j"], near["i"], ratio))
    near = near[order[ratio[order] < 1]]
    stem_of_top: dict[int, int] = {}
    used_stems = set()
    for top, stem in zip(near["i"].tolist(), near["j"].tolist(), strict=True):
        if top not in stem_of_top and stem not in used_stems:
            stem_of_top[top] = stem
            used_stems.add(stem)
    return np.array(list(stem_of_top), np.intp), np.array(list(stem_of_top.values()), np.intp)
