"""Simple trees under a simple scanner, for tests whose truth must be known."""

import numpy as np
from scipy.spatial import cKDTree

from standwise.returns import Returns


def returns_of(units, area_m2=400.0):
    """``Returns`` from one dict of arrays per unit."""
    types = {"first": bool, "intensity": np.uint16}
    fields = {
        name: np.concatenate([unit[name] for unit in units]).astype(types.get(name, np.float32))
        for name in units[0]
    }
    starts = np.cumsum([0, *(len(unit["height"]) for unit in units)])
    return Returns(starts, np.full(len(units), area_m2), **fields)


def scan_plantation(rng, density, spacing_m=5.0, height_m=22.0, outline="square", cone=2.5):
    """400 m² of cones on a turned and jittered lattice that goes on beyond the outline.

    A third of the pulses pass into the crown before they return.
    """
    steps = np.arange(-20, 20, spacing_m)
    stems = np.reshape(np.meshgrid(steps, steps), (2, -1)).T + rng.uniform(0, spacing_m, 2)
    stems += rng.normal(0, spacing_m / 12, stems.shape)
    turn = rng.uniform(0, np.pi)
    stems = stems @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    tops = height_m * rng.normal(1, 0.04, len(stems))

    xy = rng.uniform(-12, 12, (rng.poisson(density * 24**2), 2))
    inside = {"square": np.abs(xy).max(axis=1) < 10, "circle": np.hypot(*xy.T) ** 2 < 400 / np.pi}
    xy = xy[inside[outline]]
    distance, tree = cKDTree(stems).query(xy, 4)
    height = np.maximum(tops[tree] - cone * distance, 0).max(axis=1)
    height *= np.where(rng.random(len(xy)) < 1 / 3, rng.random(len(xy)) ** 0.3, 1)
    return {"x": xy[:, 0], "y": xy[:, 1], "height": height}
