"""The columns that sheets are expected to have, and the ways to spell them and their units."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from standwise.errors import InputError
from standwise.io.sheets.conventions import PLOT_CONVENTIONS, TREE_CONVENTIONS, Convention
from standwise.units import ACRE_HA, FOOT_M, INCH_CM

Spellings = dict[str, float | None]
"""Headers in order of preference, each with its factor to SI; None where it states no unit."""
OwnNames = Mapping[str, str | Sequence[str]]
"""The user's headers by expected name: one, several, or empty text to do without."""


def key(name: str) -> str:
    """A name without its case, spaces and punctuation.

    >>> key("Basal area (m²/ha) ") == key("basal_area_m2_ha")
    True
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def plain(name: str) -> str:
    """The key of a name without its accents, to compare with words of any language.

    >>> plain("Stückzahl / ha"), plain("État")
    ('stuckzahlha', 'etat')
    """
    return key(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name)))


def words_of(name: str) -> list[str]:
    """The plain words of a name or phrase.

    >>> words_of("isSnag"), words_of("Počet_stromů (ks)")
    (['is', 'snag'], ['pocet', 'stromu', 'ks'])
    """
    return [
        plain(word) for word in re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    ]


def as_list(names: str | Sequence[str] | None) -> list[str]:
    """A setting that may give no name, one or several."""
    return [name for name in ([names] if isinstance(names, str) else names or []) if name]


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that is this one, or the only one that differs in case or punctuation."""
    names = list(known)
    if name in names:
        return name
    alike = [other for other in names if key(other) == key(name)]
    return alike[0] if len(alike) == 1 else None


def nearest(name: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name after a space, or nothing."""
    by_key = {key(other): other for other in known}
    close = difflib.get_close_matches(key(name), by_key, n=1)
    return f" Did you mean '{by_key[close[0]]}'?" if close else ""


def _words(words: str, factor: float = 1.0) -> Spellings:
    return dict.fromkeys(words.split(), factor)


def _with_units(words: str, units: Mapping[str, float], factor: float = 1.0) -> Spellings:
    return {f"{word}_{unit}": factor * units[unit] for word in words.split() for unit in units}


def _measured(words: str, units: Mapping[str, float], factor: float = 1.0) -> Spellings:
    """Each word with each unit, and then alone. A lone letter could mean anything."""
    alone = [word for word in words.split() if len(word) > 1]
    return _with_units(words, units, factor) | dict.fromkeys(alone)


def _per_area(amounts: Mapping[str, float], us_amounts: Mapping[str, float]) -> dict[str, float]:
    return {
        f"{amount}_{per}{area}".strip("_"): factor / hectares
        for units, areas, hectares in (
            (amounts, ("ha", "hectare"), 1.0),
            (us_amounts, ("ac", "acre"), ACRE_HA),
        )
        for amount, factor in units.items()
        for area in areas
        for per in (("", "per_") if amount else ("per_", ""))
    }


DIAMETER_UNITS = {
    "cm": 1.0,
    "in": INCH_CM,
    "mm": 0.1,
    "m": 100.0,
    "inch": INCH_CM,
    "inches": INCH_CM,
}
_M = {"m": 1.0, "ft": FOOT_M, "dm": 0.1, "cm": 0.01, "feet": FOOT_M, "metres": 1.0, "meters": 1.0}
_DEGREES = {"deg": 1.0, "degrees": 1.0} | dict.fromkeys(("grad", "grads", "gr", "gon"), 0.9)
_M2 = {"m2": 1.0, "ha": 1e4, "ft2": FOOT_M**2, "sqm": 1.0, "sqft": FOOT_M**2}
_M2 |= dict.fromkeys(("acres", "acre", "ac"), ACRE_HA * 1e4)
_FT3 = dict.fromkeys(("ft3", "cuft"), FOOT_M**3)
_PER_HA = _per_area({"": 1.0}, {"": 1.0})
_M2_HA = _per_area({"m2": 1.0}, dict.fromkeys(("ft2", "sqft"), FOOT_M**2))
_M3_HA = _per_area({"m3": 1.0}, _FT3)

_PLOT_ID = _words("plot_id plot plot_no plot_number plot_name")
_BAF = _measured("baf basal_area_factor prism_factor", _M2_HA)
_DENSITY = _with_units("trees stems n", _PER_HA) | _words("tph sph") | _words("tpa", 1 / ACRE_HA)


@dataclass(frozen=True)
class Column:
    """A sheet's header, and the factor that turns its values into SI; None if it has no unit."""

    header: str
    factor: float | None = 1.0


@dataclass(frozen=True)
class SheetLayout:
    """What one kind of sheet holds."""

    section: str
    """Its section of the project file."""
    quantities: dict[str, Spellings]
    required: tuple[str, ...]
    max_rows: int
    conventions: tuple[Convention, ...] = ()

    @cached_property
    def _by_key(self) -> dict[str, tuple[str, float | None]]:
        return {
            key(spelling): (quantity, factor)
            for quantity, spellings in self.quantities.items()
            for spelling, factor in spellings.items()
        }

    def convention(self, headers: Iterable[str]) -> Convention | None:
        """The programme whose table has these headers."""
        keys = set(map(key, headers))
        for convention in self.conventions:
            if any(keys.issuperset(words.split()) for words in convention.signatures):
                return convention
        return None

    def declared(self, headers: Iterable[str], mapping: OwnNames) -> dict[str, list[Column]]:
        """The columns that a mapping gives for each quantity that it mentions."""
        names = list(headers)
        columns = {}
        for spelling, own in mapping.items():
            quantity, factor = self._meaning(spelling)
            found = filter(None, (find_name(name, names) for name in as_list(own)))
            columns[quantity] = [Column(header, factor) for header in found]
        return columns

    def match(self, headers: Iterable[str], mapping: OwnNames) -> dict[str, list[Column]]:
        """The headers that hold each quantity, best first. The user's mapping overrules."""
        names = [name for name in headers if name]
        mapped = self.declared(names, mapping)
        taken = {column.header for columns in mapped.values() for column in columns}
        convention = self.convention(names)
        taken |= (
            {find_name(name, names) or "" for name in convention.design} if convention else set()
        )
        free: dict[str, list[str]] = {}
        for name in names:
            if name not in taken:
                free.setdefault(key(name), []).append(name)
        found: dict[str, list[Column]] = {}
        for spelling, (quantity, factor) in self._by_key.items():
            for name in free.get(spelling, []):
                found.setdefault(quantity, []).append(Column(name, factor))
        for spelling, own in convention.columns.items() if convention else ():
            quantity, factor = self._meaning(spelling)
            if key(own) in free and not any(other.factor for other in found.get(quantity, [])):
                found[quantity] = [Column(free[key(own)][0], factor)]
        return {quantity: columns for quantity, columns in (found | mapped).items() if columns}

    def _meaning(self, spelling: str) -> tuple[str, float | None]:
        if key(spelling) not in self._by_key:
            known = [name for spellings in self.quantities.values() for name in spellings]
            raise InputError(
                f"In [{self.section}] columns, '{spelling}' is not an expected column."
                f"{nearest(spelling, known)} Write the expected name on the left and the sheet's "
                f"own on the right. The expected columns are {', '.join(self.quantities)}."
            )
        return self._by_key[key(spelling)]

    def with_unit_row(
        self, columns: Mapping[str, Column], units: Mapping[str, str]
    ) -> dict[str, Column] | None:
        """The columns, given a row of units by header; None if it is not one, or contradicts."""
        result = dict(columns)
        for quantity, column in columns.items():
            unit = key(units[column.header])
            words = [word for word, factor in self.quantities[quantity].items() if factor is None]
            if not (unit and words):
                continue
            stems = words if column.factor else [column.header]
            factors = [self._by_key.get(key(stem) + unit, (None, None))[1] for stem in stems]
            factor = column.factor or factors[0]
            if factor is None or factor not in factors:
                return None
            result[quantity] = Column(column.header, factor)
        return result

    def with_units(self, quantity: str) -> list[str]:
        """The commonest spellings of a quantity that state a unit, one for each unit."""
        by_factor: dict[float | None, str] = {}
        for spelling, factor in self.quantities[quantity].items():
            by_factor.setdefault(factor, spelling)
        return [spelling for factor, spelling in by_factor.items() if factor][:3]


PLOTS = SheetLayout(
    "plots",
    {
        "plot_id": _PLOT_ID | _words("id"),
        "x": _words("x easting x_coord coord_x utm_x x_utm utm_e x_m easting_m"),
        "y": _words("y northing y_coord coord_y utm_y y_utm utm_n y_m northing_m"),
        "longitude": _words("longitude lon long lng decimal_longitude longitude_dd lon_dd"),
        "latitude": _words("latitude lat decimal_latitude latitude_dd lat_dd"),
        "radius_m": _measured("radius plot_radius", _M),
        "area_m2": _measured("area plot_area plot_size", _M2) | _words("acres", ACRE_HA * 1e4),
        "baf_m2_ha": _BAF,
        "stems": _DENSITY | {"stems": None},
        "basal_area": _with_units("basal_area ba g", _M2_HA) | {"basal_area": None},
        "qmd": _measured("qmd", DIAMETER_UNITS),
        "lorey_height": _measured("lorey_height loreys_height", _M),
        "volume": _with_units("volume vol v", _M3_HA) | {"volume": None},
    },
    required=("plot_id",),
    max_rows=100_000,
    conventions=PLOT_CONVENTIONS,
)

TREES = SheetLayout(
    "trees",
    {
        "plot_id": _PLOT_ID,
        "dbh_cm": _measured("dbh diameter diam dia", DIAMETER_UNITS)
        | _measured("girth gbh circumference cbh", DIAMETER_UNITS, 1 / math.pi),
        "species": _words("species species_code spp sp spcd taxon_id"),
        "height_m": _measured("height total_height tree_height ht h", _M),
        "status": _words("status tree_status statuscd"),
        "live": _words("live alive is_live is_alive"),
        "dead": _words("dead is_dead snag"),
        "count": _words("count tally tree_count"),
        "trees_per_ha": _DENSITY
        | _words("tpa_unadj", 1 / ACRE_HA)
        | _measured("expansion_factor expansion", _PER_HA),
        "plot_radius_m": _measured("plot_radius subplot_radius", _M),
        "plot_area_m2": _measured("plot_area subplot_area plot_size", _M2),
        "baf_m2_ha": _BAF,
        "volume_m3": _measured("volume vol v", {"m3": 1.0, **_FT3, "dm3": 1e-3}),
        "layer": _words("layer storey story"),
        "tree_id": _words("tree_id tree tree_no tree_number tag tree_tag tag_no individual_id"),
        "azimuth_deg": _measured("azimuth azimut bearing azi az", _DEGREES),
        "distance_m": _measured("distance dist horizontal_distance", _M),
        "x": _measured("easting stem_x tree_x x", _M) | {"x": None},
        "y": _measured("northing stem_y tree_y y", _M) | {"y": None},
        "visit": _words("visit year inventory_year measurement_year invyr measyear"),
    },
    required=("plot_id", "dbh_cm"),
    max_rows=1_000_000,
    conventions=TREE_CONVENTIONS,
)
