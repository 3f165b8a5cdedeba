"""Arrays with a row for each area, which are kept in many pieces and read a few rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.io.workspace import Piece
from standwise.models.frame import Indices


@dataclass(frozen=True)
class AreaArrays:
    """The saved arrays of some tasks, each of which had its own areas."""

    pieces: Sequence[Piece]
    index: pd.DataFrame
    """Each area's ``piece`` and its ``row`` there, in the order of the pieces."""

    @classmethod
    def of(cls, pieces: Sequence[Piece], areas: Sequence[Indices]) -> Self:
        """Index some pieces. ``areas`` has the areas of each, in the order of its rows."""
        counts = [len(of_piece) for of_piece in areas]
        index = pd.DataFrame(
            {"piece": np.repeat(np.arange(len(counts)), counts)},
            index=np.concatenate([np.zeros(0, np.intp), *areas]),
        )
        return cls(pieces, index.assign(row=index.groupby("piece").cumcount()))

    def take(self, name: str, areas: Indices) -> NDArray:
        """Return the rows of one array for some areas, of which there must be at least one."""
        piece, row = self.index.loc[areas].to_numpy().T
        by_piece = [
            self.pieces[number].arrays[name][row[piece == number]] for number in np.unique(piece)
        ]
        if len(by_piece) == 1:
            return by_piece[0]
        # The rows are grouped by piece. The second argsort restores the order of ``areas``.
        return np.concatenate(by_piece)[piece.argsort(kind="stable").argsort()]

    def table(self, name: str, columns: Sequence[str]) -> pd.DataFrame:
        """Return all the rows of a two-dimensional array, as a table indexed by area."""
        # A view would keep every piece's file open.
        rows = [np.zeros((0, len(columns))), *(piece.arrays[name].copy() for piece in self.pieces)]
        return pd.DataFrame(np.concatenate(rows), self.index.index, columns)
