"""The land that stands share, which a sum of any of them must count once.

As in a group, shared land counts as part of the smaller stand (``models.areas.land``). What a stand
loses to all the smaller ones together is known exactly, since the whole inventory needs it. That
loss is divided among the *pieces* that they cover, by the pieces' areas and the smaller stands'
means.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from standwise.estimation.estimates import Estimates
from standwise.models.areas.cutting import Geometries
from standwise.models.areas.overlay import overlaps
from standwise.models.frame import Floats

NEGLIGIBLE_SHARE = 1e-7


class SharedPiece(NamedTuple):
    """A piece of a stand, which the stand loses if any of some smaller stands is in the sum."""

    stand: int
    within: list[int]
    losses: Floats
    """The piece's share of the stand's mapped land, and then of each of some amounts."""


def shared_pieces(estimates: Estimates, amounts: Sequence[str]) -> list[SharedPiece]:
    """Return the pieces of mapped land that stands lose to smaller ones."""
    land, aggregation = estimates.summing.land, estimates.summing.aggregation
    outlines, cells = land.stand_outlines, estimates.areas["cells"].to_numpy()
    # The whole inventory is the last area.
    weights = np.transpose(
        [aggregation.weights(like)[[-1]].toarray()[0] for like in (None, *amounts)]
    )
    losses = 1 - weights * cells[-1] / np.where(cells > 0, cells, np.nan)[:, None]
    loses = (np.abs(losses[: len(outlines)]) > NEGLIGIBLE_SHARE).any(axis=1)
    if not loses.any():
        return []

    pairs = pd.DataFrame(overlaps(outlines), columns=["larger", "smaller"])
    pairs = pairs[loses[pairs["larger"]]]
    shared = shapely.intersection(outlines[pairs["larger"]], outlines[pairs["smaller"]])
    mapped_share = (estimates.areas["mapped_ha"] / estimates.areas["area_ha"]).fillna(0).to_numpy()
    means = aggregation.parcel_means[list(amounts)].abs().to_numpy()[: len(outlines)]
    densities = np.column_stack([np.ones(len(means)), means]) * mapped_share[: len(means), None]
    smaller, pieces = pairs["smaller"].to_numpy(), []
    for stand, rows in pairs.groupby("larger").indices.items():
        covers, areas = zip(*_cut_apart(smaller[rows].tolist(), shared[rows]), strict=True)
        held = np.array([densities[within].mean(axis=0) for within in covers])
        # Pieces that hold none of an amount share its loss by their areas.
        held = np.where(held.any(axis=0), held, 1) * np.array(areas)[:, None]
        shares = losses[stand] * held / np.maximum(held.sum(axis=0), np.finfo(float).tiny)
        pieces += [SharedPiece(int(stand), *piece) for piece in zip(covers, shares, strict=True)]
    return pieces


def _cut_apart(stands: list[int], shared: Geometries) -> list[tuple[list[int], float]]:
    """Return the stands that cover each piece and its area, given the land that each shares."""
    pieces: list[tuple[list[int], shapely.Geometry]] = []
    for stand, outline in zip(stands, shared, strict=True):
        # An intersection may have stray lines, where the two boundaries run together.
        parts = shapely.get_parts(outline)
        rest = shapely.union_all(parts[shapely.area(parts) > 0])
        for position, (within, piece) in enumerate(pieces.copy()):
            if shapely.relate_pattern(piece, rest, "2********"):
                both = shapely.get_parts(piece & rest)
                pieces.append(([*within, stand], shapely.union_all(both[shapely.area(both) > 0])))
                pieces[position], rest = (within, piece - rest), rest - piece
        pieces.append(([stand], rest))
    return [(within, piece.area) for within, piece in pieces if piece.area > 0] or [(stands, 0.0)]
