"""Plots in compact districts of a bounded size, and the district in which any unit lies."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from standwise.models.auto.terms import Places
from standwise.models.frame import Floats, Indices

MOST_EXACT = 1000
"""So many plots are one district, in which the model is exact."""
DISTRICT_PLOTS = 500


@dataclass(frozen=True)
class Districts:
    """A k-d tree: each part is halved across its longest side, until all are small enough."""

    rows: list[Indices]
    """The plots of each."""
    axes: Indices
    limits: Floats
    """Of each cut, level by level."""

    @classmethod
    def of(cls, plots: Places, most: float | None = None) -> Self:
        """By default, a small survey is one district."""
        most = most or (MOST_EXACT if len(plots) <= MOST_EXACT else DISTRICT_PLOTS)
        parts, axes, limits = [np.arange(len(plots))], [], []
        while len(parts[-1]) > most:
            halves, positions = [], _positions(plots)
            for rows in parts:
                axes.append(np.ptp(positions[rows], axis=0).argmax())
                rows, half = (
                    rows[np.argsort(positions[rows, axes[-1]], kind="stable")],
                    len(rows) // 2,
                )
                limits.append(positions[rows[half - 1 : half + 1], axes[-1]].mean())
                halves += [np.sort(rows[:half]), np.sort(rows[half:])]
            parts = halves
        return cls(parts, np.array(axes, np.intp), np.array(limits))

    def __len__(self) -> int:
        return len(self.rows)

    def holding(self, units: Places, plots: Places) -> Indices:
        """The district of each unit. ``plots`` are those that were divided."""
        node = np.zeros(len(units), np.intp)
        for _ in range(len(self).bit_length() - 1):
            position = _positions(units, plots)[np.arange(len(units)), self.axes[node]]
            node = 2 * node + 1 + (position > self.limits[node])
        return node - len(self.axes)


def _positions(places: Places, plots: Places | None = None) -> Floats:
    """Without coordinates, plots of one stand belong together, or else plots of like canopy."""
    if (plots := plots or places).xy_m is not None:
        return np.zeros((len(places), 2)) if places.xy_m is None else np.nan_to_num(places.xy_m)
    if plots.stand is not None and places.stand is not None:
        return places.stand[:, None].astype(float)
    return places.canopy if places.canopy.size else np.zeros((len(places), 1))
