"""The keys of ``[trees]`` that choose the equations for volume, biomass and carbon."""

import re
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, NonNegativeFloat, Tag, field_validator, model_validator

from standwise.project.products import BySpecies
from standwise.project.section import Code, ProjectPath, Section, at_most_one, refuse_repeats
from standwise.units import FOOT_M

_SET_NEEDED_BY_KEY = {
    "region": "us",
    "planted": "us",
    "board_feet": "us",
    "wood_density": "pantropical",
    "wood_density_file": "pantropical",
}
_DIVISIONS = "M?(12|13|21|22|23|24|25|26|31|32|33|34|41|42)"
"""A pattern for the start of an ecodivision's code. M marks mountains."""


def region_code(text: str) -> str | None:
    """Return the code of a division or province of the US Forest Service's ecoregions.

    The result is empty for ``national``, and None if the text names no region.

    >>> [region_code(text) for text in ("m240", "221Ac", "national", "Oregon")]
    ['M240', '221', '', None]
    """
    code = text.strip().upper().removesuffix(".0")
    if code == "NATIONAL":
        return ""
    # Up to two letters may follow, for the section and subsection.
    match = re.fullmatch(rf"(?P<region>{_DIVISIONS}\d)[A-Z]{{0,2}}", code)
    return match["region"] if match else None


class SpeciesSettings(Section):
    """What the project says of one of the tree sheet's species codes."""

    name: Code | None = None
    """What the code stands for: a Latin or common name, or a [known code](timber.md#species)."""
    like: Code | None = None
    """The species or row whose equations it takes, and whose prices if it has none."""
    label: str | None = None
    """What the report calls it; by default its common name."""
    fvs: Code | None = None
    """Its code in FVS; by default that of `name`, or else of `like`."""


NameOrTable = Annotated[
    Annotated[Code, Tag("name")] | Annotated[SpeciesSettings, Tag("table")],
    Discriminator(lambda given: "table" if isinstance(given, dict | Section) else "name"),
]
"""An entry of ``[trees.species]``, which is either a name or a table of settings."""


class EquationSettings(Section):
    """The part of ``[trees]`` that is about equations and species."""

    equations: str | None = None
    """A [set of equations](timber.md#sets-of-equations): `us`, `finland` or `pantropical`."""
    species: dict[str, NameOrTable] = {}
    """What the sheet's codes stand for, as in `{ Fichte = "Picea abies" }`, or a table each."""
    region: Code | None = None
    """For `us`: the ecodivision, such as `M240`, or `national`."""
    planted: bool | None = None
    """For `us`: whether loblolly and slash pines were planted."""
    board_feet: Literal["scott", "logs"] | None = None
    """For `us`: `scott` for FIA's northeastern equations, or `logs` to scale log by log. By
    default the region decides."""
    wood_density: BySpecies | None = None
    """For `pantropical`: g/cm³, as one number or by species."""
    wood_density_file: ProjectPath | None = None
    """The same as a sheet of `species` and `wood_density`."""
    carbon_fraction: float | None = Field(default=None, gt=0, le=1)
    """Carbon's share of dry biomass. By default 0.47, or each species' own with `us`."""
    root_ratio: BySpecies | None = None
    """The dry weight of roots over that above ground, as one number or by species. It gives
    [`root_biomass`](timber.md#carbon-roots-and-snags), which `us` has without it."""
    stump_m: NonNegativeFloat | None = None
    """The stump's height. By default 0.3 m; 0.1 m with `finland`; 1 ft with `us`."""
    stump_ft: NonNegativeFloat | None = None
    """The same in feet."""
    volume_m3: dict[str, str] = {}
    """Volume equations by species, for trees without a volume in the sheet."""
    volume_dm3: dict[str, str] = {}
    """The same in cubic decimetres."""
    volume_ft3: dict[str, str] = {}
    """The same in cubic feet."""

    @property
    def volume_equations(self) -> dict[str, tuple[str, float]]:
        """The volume equation of each species or group, with the cubic metres in its unit."""
        tables = (self.volume_m3, 1.0), (self.volume_dm3, 1e-3), (self.volume_ft3, FOOT_M**3)
        return {name: (table[name], unit) for table, unit in tables for name in table}

    @model_validator(mode="after")
    def _check_one_equation_each(self) -> Self:
        """Refuse a species that has volume equations in two units."""
        names = [*self.volume_m3, *self.volume_dm3, *self.volume_ft3]
        refuse_repeats(names, "has two volume equations")
        return self

    @field_validator("region")
    @classmethod
    def _check_region(cls, region: str | None) -> str | None:
        """Refuse a region that is not the code of an ecodivision or one of its provinces."""
        if region is not None and region_code(region) is None:
            raise ValueError(
                f'\'{region}\' is no ecodivision. Give a code such as "220" or "M240", or '
                '"national" to do without.'
            )
        return region

    @model_validator(mode="after")
    def _check_keys_suit_set(self) -> Self:
        """Refuse a key that belongs to another set of equations, or that is given in two ways."""
        for name, needed in _SET_NEEDED_BY_KEY.items():
            if getattr(self, name) is not None and self.equations != needed:
                raise ValueError(f"'{name}' has no effect without equations = \"{needed}\".")
        at_most_one(self, "wood_density", "wood_density_file")
        return at_most_one(self, "stump_m", "stump_ft")
