"""The US national volume and biomass equations (NSVB; Westfall et al. 2024), as FIA applies them.

The coefficients and model forms are those of the ``nsvb`` package. Its estimators take one tree at
a time and cut only FIA's products, so the steps that join the models are taken here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.field.timber.quantities import Values
from standwise.field.timber.stems import Shapes, Stems, along, ratio_share, ratio_width
from standwise.units import FOOT_M, INCH_CM, POUND_T

FIRST_HARDWOOD = 300
"""The equations tell softwoods from hardwoods by FIA's species number."""
WATER_LB_FT3 = 62.4
ROTTEN_CLASS = 3
"""Rotten cull in a live tree weighs as much as dead wood of this decay class."""
_MODELS = {"wood": 1, "over_bark": 3, "bark_lb": 6, "branches_lb": 7, "tree_lb": 8}
_OVER_BARK_RATIO, _WOOD_RATIO = 4, 5
TABLES = (*_MODELS.values(), _OVER_BARK_RATIO, _WOOD_RATIO)
"""The numbers of the paper's tables of coefficients."""


@dataclass(frozen=True)
class UsTables:
    species: pd.DataFrame
    """FIA's ``REF_SPECIES``, by number."""
    by_species: Mapping[int, pd.DataFrame]
    """Each of the ``TABLES``, by species, division and origin; the last two may be empty."""
    by_group: Mapping[int, pd.DataFrame]
    """The same for species without their own, by Jenkins' group."""
    decay: pd.DataFrame
    """By ``H`` or ``S`` and decay class: what is left of wood, bark and branches, and carbon."""
    crown_ratio: pd.Series
    """The mean, by province and whether hardwood."""

    def covers(self, number: int) -> bool:
        """Woodland species, which are measured at the root collar, have no equations."""
        row = self.species.loc[number]
        has_group = row["JENKINS_SPGRPCD"] in self.by_group[1].index
        return has_group and pd.notna(row["WOOD_SPGR_GREENVOL_DRYWT"])

    def coefficients(self, table: int, kinds: pd.DataFrame) -> pd.DataFrame:
        """For each kind of tree, the most particular row that there is."""
        own = self.by_species[table]
        position = {key: row for row, key in enumerate(own.index)}
        groups = self.species["JENKINS_SPGRPCD"].reindex(kinds["number"])
        fallback = len(own) + self.by_group[table].index.get_indexer(groups)
        rows = []
        for kind, group_row in zip(kinds.itertuples(), fallback, strict=True):
            places, origins = (kind.region[:-1] + "0", ""), (str(int(kind.planted)), "")
            keys = [(kind.number, place, origin) for place in places for origin in origins]
            rows.append(next((position[key] for key in keys if key in position), group_row))
        return pd.concat([own, self.by_group[table]], ignore_index=True).iloc[rows]

    def mean_crown_ratio(self, region: str, is_hardwood: bool) -> float:
        """That of a province, or the mean of a division's provinces."""
        ratios = self.crown_ratio.xs(is_hardwood, level=1)
        within = ratios[ratios.index.str.startswith(region.removesuffix("0"))]
        return float(within.mean() if len(within) else ratios["UNDEFINED"])


@dataclass(frozen=True)
class UsEquations:
    """Coefficients for each kind of tree, which is a species in a region, planted or not."""

    models: Mapping[str, Mapping[str, NDArray]]
    shapes: Shapes
    wood_width: NDArray[np.float64]
    """As ``shapes.width``, inside the bark."""
    density: NDArray[np.float64]
    """Missing for a species that is not known."""
    crown_ratio: NDArray[np.float64]
    left: NDArray[np.float64]
    """By kind and decay class (0 is live, -1 unknown): wood, bark, branches; and their carbon."""
    reads = ("dbh_cm", "height_m", "us_kind", "cull", "break_m", "crown_ratio", "decay_class")
    gives = ("volume_m3", "biomass_t", "carbon_t")

    @classmethod
    def of(cls, kinds: pd.DataFrame, tables: UsTables) -> Self:
        """``kinds`` has FIA's ``number`` (0 if unknown), ``region`` and ``planted``."""
        species = tables.species.reindex(kinds["number"])
        density = species["WOOD_SPGR_GREENVOL_DRYWT"].to_numpy()
        is_hardwood = kinds["number"].to_numpy() >= FIRST_HARDWOOD
        shared = {"wdsg": density, "k": np.where(is_hardwood, 11.0, 9.0)}
        rows = {
            table: {name: own.to_numpy() for name, own in tables.coefficients(table, kinds).items()}
            for table in TABLES
        }
        over, wood = ((rows[n]["alpha"], rows[n]["beta"]) for n in (_OVER_BARK_RATIO, _WOOD_RATIO))
        left = np.full((len(kinds), 7, 4), np.nan)
        left[:, 0, :3], left[:, 0, 3] = 1.0, species["CARBON_RATIO_LIVE"]
        left[:, 1:6] = np.stack([tables.decay.loc[kind] for kind in "SH"])[is_hardwood.astype(int)]
        places = list(zip(kinds["region"], is_hardwood, strict=True))
        crowns = {place: tables.mean_crown_ratio(*place) for place in set(places)}
        return cls(
            {name: rows[table] | shared for name, table in _MODELS.items()},
            Shapes.of(ratio_width(*over), ratio_share(*wood)),
            ratio_width(*wood),
            density,
            np.array([crowns[place] for place in places]),
            left,
        )

    def __call__(self, trees: Values) -> Values:
        """The whole stem's wood, and the weight of what stands (the paper's steps 7 to 11)."""
        kind, height = trees["us_kind"], trees["height_m"]
        wood_ft3 = self._predict("wood", trees)
        wood = wood_ft3 * self.density[kind] * WATER_LB_FT3
        bark, branches = self._predict("bark_lb", trees), self._predict("branches_lb", trees)

        level = np.fmin(trees["break_m"] / height, 1)
        stem_left = along(self.shapes.share, kind, level)
        measured = 1 - level * (1 - trees["crown_ratio"])
        crown = np.where(np.isnan(measured), self.crown_ratio[kind], measured)
        crown_left = np.where(level < 1, (1 - (1 - level) / crown).clip(0, 1), 1)

        decay = trees["decay_class"]
        density_left, bark_left, branches_left, carbon = self.left[kind, decay].T
        rot = (decay == 0) * trees["cull"] * (1 - self.left[kind, ROTTEN_CLASS, 0])
        standing = stem_left * (wood * (1 - rot) + bark * bark_left)
        standing += branches * branches_left * crown_left
        share = density_left * standing / (wood + bark + branches)
        biomass = self._predict("tree_lb", trees) * share * POUND_T
        volume = np.where(np.isnan(wood), np.nan, wood_ft3 * FOOT_M**3)
        return {"volume_m3": volume, "biomass_t": biomass, "carbon_t": biomass * carbon}

    def stems(self, trees: Values) -> Stems:
        """Top diameters are over bark, and volumes under it."""
        height = trees["height_m"]
        volume = self._predict("over_bark", trees) * FOOT_M**3
        return Stems(self.shapes, trees["us_kind"], height, _cylinder_cm(volume, height))

    def wood_diameter_cm(self, trees: Values, height_m: NDArray) -> NDArray[np.float64]:
        """Inside the bark, of a stem that holds the tree's volume."""
        width = along(self.wood_width, trees["us_kind"], height_m / trees["height_m"])
        return width * _cylinder_cm(trees["volume_m3"], trees["height_m"])

    def _predict(self, model: str, trees: Values) -> NDArray[np.float64]:
        from nsvb.models import MODEL_MAP

        table, kind = self.models[model], trees["us_kind"]
        inches, feet = trees["dbh_cm"] / INCH_CM, trees["height_m"] / FOOT_M
        result, forms = np.empty(len(kind)), table["model"][kind]
        for form in set(table["model"]):
            rows = np.flatnonzero(forms == form)
            kinds = kind[rows]
            coefficients: dict[str, Any] = {name: own[kinds] for name, own in table.items()}
            result[rows] = MODEL_MAP[form](inches[rows], feet[rows], **coefficients)
        return result


def _cylinder_cm(volume_m3: NDArray, height_m: NDArray) -> NDArray[np.float64]:
    return 200 * np.sqrt(volume_m3 / height_m / np.pi)
