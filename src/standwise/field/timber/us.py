"""The US national volume and biomass equations (NSVB; Westfall et al. 2024), as FIA applies them.

FIA is the Forest Inventory and Analysis programme of the US Forest Service. The coefficients and
model forms are those of the ``nsvb`` package. Its estimators take one tree at a time and cut only
FIA's products, so this module joins the models itself.

Coefficients depend on a tree's *kind*: its species, its region, and whether it was planted. The
column ``us_kind`` numbers the kinds.

A *region* is an ecological *province* of the US, such as 242, or the *division* that holds it, such
as 240. *Cull* is rotten or missing wood. ``stems`` defines *level*, *width* and *shape*.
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
from standwise.field.timber.stems import (
    Shapes,
    StretchedStems,
    ratio_share,
    ratio_width,
    value_at_level,
)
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
"""The number of the table of coefficients for each model. The first two give cubic feet."""
_OVER_BARK_RATIO, _WOOD_RATIO = 4, 5
"""The tables of the share of the volume below a height, over bark and under it."""
TABLES = (*_MODELS.values(), _OVER_BARK_RATIO, _WOOD_RATIO)
"""The numbers of the paper's tables of coefficients."""
_LIVE_CLASS, _DECAY_CLASSES = 0, 5
"""FIA's decay classes of dead trees are 1 to 5."""


@dataclass(frozen=True)
class UsTables:
    """The published tables of the equations."""

    species: pd.DataFrame
    """FIA's ``REF_SPECIES``, by number."""
    by_species: Mapping[int, pd.DataFrame]
    """Each of the ``TABLES``, by species, division and origin; the last two may be empty."""
    by_group: Mapping[int, pd.DataFrame]
    """The same for species without their own coefficients, by the groups of Jenkins et al."""
    decay: pd.DataFrame
    """The shares that remain of a dead tree's wood density, bark and branches, and its carbon
    fraction. It is indexed by ``H`` or ``S`` (hardwood or softwood) and decay class."""
    crown_ratio: pd.Series
    """The mean crown ratio, by province and by whether the tree is a hardwood."""

    def covers(self, number: int) -> bool:
        """Return whether there are equations for the species with this FIA number.

        Woodland species, which are measured at the root collar, have none.
        """
        row = self.species.loc[number]
        has_group = row["JENKINS_SPGRPCD"] in self.by_group[_MODELS["wood"]].index
        return has_group and pd.notna(row["WOOD_SPGR_GREENVOL_DRYWT"])

    def coefficients(self, table: int, kinds: pd.DataFrame) -> pd.DataFrame:
        """Return the most specific row of a table of coefficients for each kind of tree.

        A row for the species in its division comes first, then the species' national row, and then
        that of its group. At each place, a row for the stand's origin comes before a general one.
        """
        species_rows = self.by_species[table]
        position = {key: row for row, key in enumerate(species_rows.index)}
        groups = self.species["JENKINS_SPGRPCD"].reindex(kinds["number"])
        # The groups' rows follow the species' rows. An unknown species has no group, and so gets
        # -1 here. It borrows the last row before them, but its missing density makes it NaN later.
        group_rows = len(species_rows) + self.by_group[table].index.get_indexer(groups)
        rows = []
        for kind, group_row in zip(kinds.itertuples(), group_rows, strict=True):
            # Empty text stands for any place, and for any origin. The origin "1" is planted.
            places, origins = (_division_of(kind.region), ""), (str(int(kind.planted)), "")
            keys = [(kind.number, place, origin) for place in places for origin in origins]
            rows.append(next((position[key] for key in keys if key in position), group_row))
        return pd.concat([species_rows, self.by_group[table]], ignore_index=True).iloc[rows]

    def mean_crown_ratio(self, region: str, is_hardwood: bool) -> float:
        """Return the mean crown ratio of a province, or the mean over a division's provinces."""
        ratios = self.crown_ratio.xs(is_hardwood, level=1)
        # The provinces of a division, such as 240, start with its digits before the 0.
        within = ratios[ratios.index.str.startswith(region.removesuffix("0"))]
        return float(within.mean() if len(within) else ratios["UNDEFINED"])


@dataclass(frozen=True)
class UsEquations:
    """The step that gives volume, biomass and carbon by these equations, and their taper model.

    It implements two protocols: ``quantities.Step``, by ``reads``, ``gives`` and being called, and
    ``stems.BoardFootTaper``, by ``stems`` and ``board_feet``. Each array has a row for each kind of
    tree.
    """

    models: Mapping[str, Mapping[str, NDArray]]
    """The coefficients of each of the ``_MODELS``, by their names."""
    shapes: Shapes
    wood_width: NDArray[np.float64]
    """The same as ``shapes.width``, but inside the bark."""
    density: NDArray[np.float64]
    """The specific gravity of the wood. It is NaN for a species that is not known."""
    crown_ratio: NDArray[np.float64]
    decay_shares: NDArray[np.float64]
    """The four columns of ``UsTables.decay``, by kind and decay class.

    Class 0 is a live tree, and 1 to 5 are FIA's. The last, -1, is unknown and holds NaN.
    """
    is_hardwood: NDArray[np.bool_]
    scott_coefficients: NDArray[np.float64]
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
        # In the model forms, wdsg is the wood's specific gravity, and k is the diameter in inches
        # at which a segmented model changes its exponent.
        shared = {"wdsg": density, "k": np.where(is_hardwood, 11.0, 9.0)}
        rows = {
            table: {
                name: column.to_numpy()
                for name, column in tables.coefficients(table, kinds).items()
            }
            for table in TABLES
        }
        over_bark_ratio, wood_ratio = (
            (rows[table]["alpha"], rows[table]["beta"]) for table in (_OVER_BARK_RATIO, _WOOD_RATIO)
        )
        decay_shares = _decay_shares(tables.decay, species["CARBON_RATIO_LIVE"], is_hardwood)
        places = list(zip(kinds["region"], is_hardwood, strict=True))
        crown_ratios = {place: tables.mean_crown_ratio(*place) for place in set(places)}
        takes_scott = kinds["region"].isin(scott.REGIONS) if by_scott is None else by_scott
        scott_coefficients = np.array(list(map(scott.coefficients, kinds["number"], is_hardwood)))
        return cls(
            models={name: rows[table] | shared for name, table in _MODELS.items()},
            shapes=Shapes.of(ratio_width(*over_bark_ratio), ratio_share(*wood_ratio)),
            wood_width=ratio_width(*wood_ratio),
            density=density,
            crown_ratio=np.array([crown_ratios[place] for place in places]),
            decay_shares=decay_shares,
            is_hardwood=is_hardwood,
            scott_coefficients=np.where(
                np.reshape(takes_scott, (-1, 1)), scott_coefficients, np.nan
            ),
        )

    def __call__(self, trees: Values) -> Values:
        """Return the wood volume of each whole stem, and the biomass and carbon that still stand.

        The biomass of a sound tree is reduced for a broken top, rot and decay, as in steps 7 to 11
        of the paper.
        """
        kind, height = trees["us_kind"], trees["height_m"]
        wood_ft3 = self._predict("wood", trees)
        wood_lb = wood_ft3 * self.density[kind] * WATER_LB_FT3
        bark_lb, branches_lb = self._predict("bark_lb", trees), self._predict("branches_lb", trees)

        # A broken top takes a share of the stem and of the crown. The crew's crown ratio is of the
        # height that stands, so it is restated for the whole tree.
        # A tree of 20 m that broke at 15 m, with a crown ratio of 0.4, has its crown base at 9 m.
        # The whole tree's ratio is then 0.55, and the break took 5 m of those 11 m of crown.
        break_level = np.fmin(trees["break_m"] / height, 1)
        stem_left = value_at_level(self.shapes.share, kind, break_level)
        measured_crown_ratio = 1 - break_level * (1 - trees["crown_ratio"])
        crown_ratio = np.where(
            np.isnan(measured_crown_ratio), self.crown_ratio[kind], measured_crown_ratio
        )
        share_of_crown_lost = (1 - break_level) / crown_ratio
        crown_left = np.where(break_level < 1, (1 - share_of_crown_lost).clip(0, 1), 1)

        decay = trees["decay_class"]
        density_left, bark_left, branches_left, carbon_fraction = self.decay_shares[kind, decay].T
        is_live = decay == _LIVE_CLASS
        rotten_density = self.decay_shares[kind, ROTTEN_CLASS, 0]  # Column 0 is the wood's density.
        lost_to_rot = is_live * trees["cull"] * (1 - rotten_density)
        standing_lb = stem_left * (wood_lb * (1 - lost_to_rot) + bark_lb * bark_left)
        standing_lb += branches_lb * branches_left * crown_left
        standing_share = density_left * standing_lb / (wood_lb + bark_lb + branches_lb)
        biomass = self._predict("tree_lb", trees) * standing_share * POUND_T
        # An unknown species has no density, and so gets no volume from its borrowed coefficients.
        volume = np.where(np.isnan(wood_lb), np.nan, wood_ft3 * FOOT_M**3)
        return {"volume_m3": volume, "biomass_t": biomass, "carbon_t": biomass * carbon_fraction}

    def stems(self, trees: Values) -> StretchedStems:
        """Return the trees' stems, whose diameters are over bark and whose volumes are under it."""
        height = trees["height_m"]
        volume = self._predict("over_bark", trees) * FOOT_M**3
        return StretchedStems(self.shapes, trees["us_kind"], height, _cylinder_cm(volume, height))

    def board_feet(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        """Return the board feet between two heights, by each log rule.

        Where Scott's equations apply, they give the board feet of FIA's sawlog. The scale of the
        logs then says what share of that a piece holds, and how the other rules compare.

        For example, if Scott gives 220 board feet for a sawlog that scales 200 by the International
        rule, that tree's scaled board feet are multiplied by 1.1 under every rule.
        """
        scaled = self._scale_logs(trees, start_m, end_m)
        has_scott = ~np.isnan(self.scott_coefficients[trees["us_kind"], 0])
        rows = np.flatnonzero(has_scott & (scaled["international"] > 0))
        ratio = np.ones(len(start_m))
        ratio[rows] = self._scott_per_scaled_foot(
            {name: trees[name][rows] for name in ("us_kind", "dbh_cm", "height_m")}
        )
        return {rule: ratio * feet for rule, feet in scaled.items()}

    def _scott_per_scaled_foot(self, trees: Values) -> NDArray[np.float64]:
        """Return Scott's board feet over the log scale of FIA's sawlog; 1 for trees without one."""
        kind, dbh_in = trees["us_kind"], trees["dbh_cm"] / INCH_CM
        min_dbh_in, top_in = (
            np.where(self.is_hardwood[kind], limit["hardwood"], limit["softwood"])
            for limit in (SAWLOG_DBH_IN, SAWLOG_TOP_IN)
        )
        top_m = self.stems(trees).height_to(top_in * INCH_CM)
        # FIA gives the equations the height of the sawlog's top above the ground, not its length.
        by_scott = scott.international(self.scott_coefficients[kind], dbh_in, top_m / FOOT_M)
        with_volume = {**trees, "volume_m3": self._predict("wood", trees) * FOOT_M**3}
        scaled = self._scale_logs(with_volume, np.full(len(kind), STUMP_M), top_m)["international"]
        is_sawtimber = (dbh_in.round(6) >= min_dbh_in) & (scaled > 0) & (by_scott > 0)
        return np.divide(by_scott, scaled, out=np.ones(len(kind)), where=is_sawtimber)

    def _scale_logs(self, trees: Values, start_m: NDArray, end_m: NDArray) -> Values:
        """Scale the logs between two heights, inside the bark of a stem of the tree's volume."""
        kind, height = trees["us_kind"], trees["height_m"]
        cylinder_cm = _cylinder_cm(trees["volume_m3"], height)

        def diameter_cm(rows: NDArray, height_m: NDArray) -> NDArray:
            return cylinder_cm[rows] * value_at_level(
                self.wood_width, kind[rows], height_m / height[rows]
            )

        return board_feet(start_m, end_m, diameter_cm)

    def _predict(self, model: str, trees: Values) -> NDArray[np.float64]:
        """Return each tree's prediction by one of the ``_MODELS``, in cubic feet or pounds."""
        from nsvb.models import MODEL_MAP

        table, kind = self.models[model], trees["us_kind"]
        inches, feet = trees["dbh_cm"] / INCH_CM, trees["height_m"] / FOOT_M
        result, forms = np.empty(len(kind)), table["model"][kind]
        for form in set(table["model"]):
            rows = np.flatnonzero(forms == form)
            kinds = kind[rows]
            coefficients: dict[str, Any] = {name: by_kind[kinds] for name, by_kind in table.items()}
            result[rows] = MODEL_MAP[form](inches[rows], feet[rows], **coefficients)
        return result


def _decay_shares(
    decay: pd.DataFrame, live_carbon: pd.Series, is_hardwood: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the array ``UsEquations.decay_shares``, from the table of dead trees' shares."""
    # Besides the dead trees' classes, there is one for live trees and a last one for unknown decay.
    shares = np.full((len(is_hardwood), _DECAY_CLASSES + 2, len(decay.columns)), np.nan)
    # The last column is carbon. A live tree has all of the others: wood, bark and branches.
    shares[:, _LIVE_CLASS, :-1] = 1.0
    shares[:, _LIVE_CLASS, -1] = live_carbon
    softwood_and_hardwood = np.stack([decay.loc["S"], decay.loc["H"]])
    shares[:, 1 : _DECAY_CLASSES + 1] = softwood_and_hardwood[is_hardwood.astype(int)]
    return shares


def _division_of(province: str) -> str:
    """Return the ecological division that holds a province. A division is returned unchanged.

    >>> _division_of("M242"), _division_of("210")
    ('M240', '210')
    """
    return province[:-1] + "0"


def _cylinder_cm(volume_m3: NDArray, height_m: NDArray) -> NDArray[np.float64]:
    """Return the diameter of a cylinder of this volume and height."""
    return 200 * np.sqrt(volume_m3 / height_m / np.pi)
