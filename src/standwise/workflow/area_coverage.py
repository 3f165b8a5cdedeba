"""How much of the polygons of ``estimate`` lies outside the run's mask, maps or stands."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.inventory.maps import CellMaps
from standwise.io.sheets.stands import StandSheet
from standwise.models.areas import Land
from standwise.models.areas.sums import REACH
from standwise.notes import Note, listing
from standwise.report.numbers import number
from standwise.workflow.presentation import Presentation

MIN_NOTED_SHARE = 0.005
"""If less of an area than this lies outside, that is put down to how its boundary was drawn."""


@dataclass(frozen=True)
class AreaCoverage:
    """The hectares of each area. Each series is indexed by the areas' names."""

    file_name: str
    drawn: pd.Series
    in_mask: pd.Series
    mapped: pd.Series
    beyond_stands: pd.Series
    """The mapped land in cells that none of the run's stands touches, if the run had stands."""

    @classmethod
    def of(cls, sheet: StandSheet, land: Land, maps: CellMaps) -> Self:
        """Measure the polygons of a sheet, whose ``land`` has been clipped to the mask."""
        ids, grid = sheet.stands["stand_id"], maps.grid
        names = ids.mask(ids.str.isdecimal(), "area " + ids).to_numpy()
        cell_counts = np.zeros((len(land.parcels), 2))
        for block in maps.blocks:
            arrays, nearby = block.piece.arrays, land.within(block.grid.padded(REACH))
            is_own = arrays["cell is_own"]
            is_beyond = is_own & (arrays["cell stand"] < 0) & bool(len(maps.stand_ids))
            kinds = np.column_stack([is_own, is_beyond]).astype(float)
            cell_counts[nearby.parcels.index] += nearby.shares(block.cells()) @ kinds
        # The areas' own parcels come first.
        mapped, beyond = cell_counts[: len(names)].T * grid.cell_area_m2 / 1e4
        drawn = shapely.area(sheet.stands.geometry.to_numpy()) * grid.unit_m**2 / 1e4
        in_mask = land.areas["area_ha"].to_numpy()[: len(names)]
        return cls(
            sheet.sheet.name, *(pd.Series(ha, names) for ha in (drawn, in_mask, mapped, beyond))
        )

    def require_mapped_land(self) -> None:
        """Raise an error if none of the areas has any land on the maps."""
        if not self.in_mask.any():
            raise InputError(
                f"{self.file_name}: every area lies outside the run's mask, which is the forest "
                "that counts. Check the polygons and their CRS, or run again with another mask."
            )
        if not self.mapped.any():
            raise InputError(
                f"{self.file_name}: no area has any mapped land. Check the polygons and their CRS "
                "against the maps in the results."
            )

    def notes(self, presentation: Presentation) -> list[Note]:
        """Return cautions on land that is left out, and a note on any outside the run's stands."""
        measure = presentation.measures["area"]

        def extents(hectares: pd.Series) -> str:
            sizes = self._noted(hectares).dropna().sort_values(ascending=False) * measure.factor
            return listing(
                f"{number(size)} {measure.unit} of {name}" for name, size in sizes.items()
            )

        notes = []
        if masked := extents(self.drawn - self.in_mask):
            fact = (
                f"Land outside the inventory's forest mask is not counted, even as area: {masked}."
            )
            notes.append(Note(fact, is_caution=True))
        if unmapped := extents(self.in_mask - self.mapped):
            fact = f"Land that is not mapped adds nothing to the totals: {unmapped}."
            notes.append(Note(fact, is_caution=True))
        if beyond := extents(self.beyond_stands):
            fact = f"Mapped land outside the inventory's stands is counted: at least {beyond}."
            notes.append(Note(fact, "If it is not yours to sell or report, clip the polygons."))
        return notes

    def sentences_by_area(self, presentation: Presentation) -> list[list[str]]:
        """Return what each area's sheet says of the run's mask and stands."""
        measure = presentation.measures["area"]
        sentences: list[list[str]] = [[] for _ in self.drawn]
        partly_masked = (self.drawn - self.in_mask).where(self.in_mask > 0)
        for hectares, sentence in (
            (partly_masked, "A further {} lies outside the forest mask, and is not counted."),
            (
                self.beyond_stands,
                "At least {} lies outside the inventory's stands, and is counted.",
            ),
        ):
            sizes = self._noted(hectares).to_numpy() * measure.factor
            for area in np.flatnonzero(~np.isnan(sizes)):
                sentences[area].append(sentence.format(f"{number(sizes[area])} {measure.unit}"))
        return sentences

    def _noted(self, hectares: pd.Series) -> pd.Series:
        """Return each area's hectares of some kind of land, or NaN if they are not worth a note."""
        return hectares.where(hectares > MIN_NOTED_SHARE * self.drawn)
