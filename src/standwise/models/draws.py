"""Seeded random draws, from which every margin of error is read.

An error is held as ``DRAW_COUNT`` equally likely values, along the last axis of an array. Errors
that belong together are added draw by draw, and an interval is a pair of quantiles of the draws.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

Draws = NDArray[np.float32]

DRAW_COUNT = 399
"""A further value falls below the 20th of 399 draws with a chance of exactly 5%."""
_TAIL_COUNT = (DRAW_COUNT + 1) // 20
_NORMAL_SCORES = ndtri((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT).astype(np.float32)


def generator(seed: int, name: str) -> np.random.Generator:
    """Return the random generator of one named thing, which no other thing's draws affect."""
    digest = hashlib.blake2b(f"{seed} {name}".encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


def normal_draws(seed: int, name: str, *shape: int) -> Draws:
    """Return independent standard normal variables, in an array of this shape by draws.

    Each variable takes the same evenly spaced quantiles in an order of its own (a Latin hypercube),
    so its own mean and limits are free of chance.

    >>> draws = normal_draws(0, "example", 2)
    >>> draws.shape, limits_90(draws)[1].round(1)
    ((2, 399), array([1.7, 1.7], dtype=float32))
    """
    scores = np.broadcast_to(_NORMAL_SCORES, (*shape, DRAW_COUNT))
    return generator(seed, name).permuted(scores, axis=-1)


def limits_90(draws: Draws) -> tuple[Draws, Draws]:
    """Return the 5% and the 95% quantile of each variable's draws."""
    ordered = np.sort(draws, axis=-1)
    return ordered[..., _TAIL_COUNT - 1], ordered[..., -_TAIL_COUNT]
