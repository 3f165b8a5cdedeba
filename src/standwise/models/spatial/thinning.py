"""Fewer plots that still show the covariance at short and long distances."""

import numpy as np

from standwise.models.frame import Floats, Indices

_PATCH_PLOTS = 20


def patches(xy: Floats, most: int) -> Indices:
    """At most so many sites, in patches all over the area, so that close neighbours stay close."""
    if len(xy) <= most:
        return np.arange(len(xy))
    strips = int(np.sqrt(len(xy) / _PATCH_PLOTS))
    strip = np.argsort(np.argsort(xy[:, 0], kind="stable")) * strips // len(xy)
    patch = np.argsort(np.lexsort((xy[:, 1], strip))) // _PATCH_PLOTS
    turn = np.random.default_rng(0).permutation(patch.max() + 1)
    return np.sort(np.argsort(turn[patch], kind="stable")[:most])
