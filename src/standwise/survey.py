"""The checked field data: SI units, text ids, nothing left to guess."""

from dataclasses import dataclass

import pandas as pd

from standwise.notes import Note


@dataclass(frozen=True)
class Survey:
    """Plots and their trees.

    ``plots`` is indexed by ``plot_id`` and sorted by it. It has ``x`` and ``y`` in the units of
    ``crs`` (missing without coordinates), ``area_m2`` (missing if unknown), ``outline`` (a shapely
    polygon, or None for a circle of that area), and the sheet's other columns: numbers as floats,
    the rest as text.

    ``trees`` has one row per record: ``plot_id``, ``species``, ``dbh_cm``, ``live``,
    ``trees_per_ha``, ``height_m`` (missing where it cannot be had), ``height_measured``,
    ``volume_m3`` (of one tree; missing where it cannot be had), ``volume_given`` (by the sheet) and
    ``layer`` (``understorey``, ``overstorey`` or empty). It is None when there is no tree sheet.
    """

    plots: pd.DataFrame
    trees: pd.DataFrame | None = None
    crs: str | None = None
    notes: tuple[Note, ...] = ()
    """What was odd, assumed or left out."""
