"""Split positions into compact parts, and sample a large survey in patches of neighbours."""

from typing import NamedTuple

import numpy as np

from standwise.models.frame import Floats, Indices


class Partition(NamedTuple):
    """The leaves of a k-d tree, and the cuts that made them.

    The cuts are numbered level by level, so that cut n leads to the parts 2n + 1 and 2n + 2.
    """

    rows: list[Indices]
    """The rows of the positions in each part."""
    cut_axes: Indices
    cut_values: Floats


def split_compactly(positions: Floats, max_size: float) -> Partition:
    """Halve every part across its longest side, until none has more than ``max_size`` positions."""
    parts, axes, values = [np.arange(len(positions))], [], []
    while len(parts[-1]) > max_size:  # the last part is always the largest
        halves = []
        for rows in parts:
            axis = np.ptp(positions[rows], axis=0).argmax()  # the longest side
            half = len(rows) // 2
            ordered = rows[np.argsort(positions[rows, axis], kind="stable")]
            axes.append(axis)
            beside_cut = ordered[half - 1 : half + 1]
            values.append(positions[beside_cut, axis].mean())
            halves += [np.sort(ordered[:half]), np.sort(ordered[half:])]
        parts = halves
    return Partition(parts, np.array(axes, np.intp), np.array(values))


def sample_in_patches(positions: Floats, count: int, max_patch_size: int, seed: int) -> Indices:
    """Return the sorted rows of ``count`` positions, drawn at random in patches of neighbours.

    A simple random sample of a large survey would have hardly any plots close together, and so
    could not show a short-range pattern.
    """
    patches = split_compactly(positions, max_patch_size).rows
    order = np.random.default_rng(seed).permutation(len(patches))
    return np.sort(np.concatenate([patches[number] for number in order])[:count])
