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

from standwise.field.timber import scott
from standwise.field.timber.board_feet import board_feet
from standwise.field.timber.quantities import Values
from standwise.field.timber.stems import Shapes, StretchedStems, along, ratio_share, ratio_width
from standwise.units import FOOT_M, INCH_CM, POUND_T

FIRST_HARDWOOD = 300
"""The equations tell softwoods from hardwoods by FIA's species number."""
STUMP_M = FOOT_M
SAWLOG_DBH_IN = {"softwood": 9.0, "hardwood": 11.0}
SAWLOG_TOP_IN = {"softwood": 7.0, "hardwood": 9.0}
"""FIA's smallest sawtimber tree, and the top diameter of its sawlog."""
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
    is_hardwood: NDArray[np.bool_]
    scott: NDArray[np.float64]
    """The coefficients of Scott's board feet; missing for kinds whose logs are only scaled."""
    reads = ("dbh_cm", "height_m", "us_kind", "cull", "break_m", "crown_ratio", "decay_class")
    gives = ("volume_m3", "biomass_t", "carbon_t")

    @classmethod
    def of(cls, kinds: pd.DataFrame, tables: UsTables, by_scott: bool | None = None) -> Self:
        """Gather the coefficients of some kinds of tree.

        ``kinds`` has FIA's ``number`` (0 if unknown), ``region`` and ``planted``. ``by_scott`` says
        whether board feet are by Scott's equations; by default they are in the Northeast.
        """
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
        takes_scott = kinds["region"].isin(scott.REGIONS) if by_scott is None else by_scott
        of_scott = np.array(list(map(scott.coefficients, kinds["number"], is_hardwood)))
        return cls(
            {name: rows[table] | shared for name, table in _MODELS.items()},
            Shapes.of(ratio_width(*over), ratio_share(*wood)),
            ratio_width(*wood),
            density,
            np.array([crowns[place] for place in places]),
            left,
            is_hardwood,
            np.where(np.reshape(takes_scott, (-1, 1)), of_scott, np.nan),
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

    def stems(self, trees: Values) -> StretchedStems:
        """Top diameters are over bark, and volumes under it."""
        height = trees["height_m"]
        volume = self._predict("over_bark", trees) * FOOT_M**3
        return StretchedStems(self.shapes, trees["us_kind"], height, _cylinder_cm(volume, height))

    def board_feet(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        """Return the board feet between two heights, by each log rule.

        Where Scott's equations apply, they give the board feet of FIA's sawlog. The scale of the
        logs then says what share of that a piece holds, and how the other rules compare.
        """
        scaled = self._scale_logs(trees, start_m, end_m)
        has_scott = ~np.isnan(self.scott[trees["us_kind"], 0])
        rows = np.flatnonzero(has_scott & (scaled["international"] > 0))
        ratio = np.ones(len(start_m))
        ratio[rows] = self._scott_per_scaled_foot(
            {name: trees[name][rows] for name in ("us_kind", "dbh_cm", "height_m")}
        )
        return {rule: ratio * feet for rule, feet in scaled.items()}

    def _scott_per_scaled_foot(self, trees: Values) -> NDArray[np.float64]:
        """Return Scott's board feet over the log scale of FIA's sawlog; 1 for trees without one."""
        kind, dbh_in = trees["us_kind"], trees["dbh_cm"] / INCH_CM
        least_dbh_in, top_in = (
            np.where(self.is_hardwood[kind], limit["hardwood"], limit["softwood"])
            for limit in (SAWLOG_DBH_IN, SAWLOG_TOP_IN)
        )
        top_m = self.stems(trees).height_to(top_in * INCH_CM)
        # FIA gives the equations the height of the sawlog's top above the ground, not its length.
        whole = scott.international(self.scott[kind], dbh_in, top_m / FOOT_M)
        with_volume = {**trees, "volume_m3": self._predict("wood", trees) * FOOT_M**3}
        scaled = self._scale_logs(with_volume, np.full(len(kind), STUMP_M), top_m)["international"]
        is_sawtimber = (dbh_in.round(6) >= least_dbh_in) & (scaled > 0) & (whole > 0)
        return np.divide(whole, scaled, out=np.ones(len(kind)), where=is_sawtimber)

    def _scale_logs(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        """Scale the logs between two heights, inside the bark of a stem of the tree's volume."""
        kind, height = trees["us_kind"], trees["height_m"]
        cylinder_cm = _cylinder_cm(trees["volume_m3"], height)

        def diameter_cm(rows: NDArray, height_m: NDArray) -> NDArray:
            return cylinder_cm[rows] * along(self.wood_width, kind[rows], height_m / height[rows])

        return board_feet(start_m, end_m, diameter_cm)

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
