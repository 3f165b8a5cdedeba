"""The set ``us``: the national equations of Westfall et al. (2024), and FIA's products.

The coefficients depend on a tree's species, its ecoregion and whether it was planted. Each
combination of the three that occurs is a *kind*, and the column ``us_kind`` numbers them.

``record.py`` explains the fields of an ``EquationSet``, and the words *step* and *assembly*.
"""

from functools import cache

import numpy as np
import pandas as pd
import shapely

from standwise.errors import InputError
from standwise.field.species import Species
from standwise.field.timber import us
from standwise.field.timber.formulas import Equation, Formula
from standwise.io import us_tables
from standwise.io.sheets.sheet import Sheet
from standwise.notes import listing
from standwise.project.equations import region_code
from standwise.project.field import TreeSettings
from standwise.project.products import ProductSettings
from standwise.workflow.inputs.timber import fia
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.columns import column_spellings
from standwise.workflow.inputs.timber.flora import Flora
from standwise.workflow.inputs.timber.sets.ecoregions import divisions_near, flora_of
from standwise.workflow.inputs.timber.sets.record import EquationSet
from standwise.workflow.inputs.timber.sets.us_particulars import SCOTT_SOURCE, us_particulars

_ROOT_RATIOS = {"softwood": (-1.5619, 0.6614), "hardwood": (-1.6911, 0.8160)}
"""The coefficients of the coarse roots' ratio of Jenkins et al. (2003), as FIA's table has them."""
_PLANTATION_PINES = (111, 131)
"""Slash and loblolly pine, which have other equations when they are planted."""
_PLANTED = dict.fromkeys(("1", "1.0", "yes", "y", "true", "planted"), True)
_PLANTED |= dict.fromkeys(("0", "0.0", "no", "n", "false", "natural"), False)


def _add(assembly: Assembly) -> None:
    """Add the step for volume, biomass and carbon, and the taper model."""
    trees, tables = assembly.trees, us_coefficients()
    # The region comes first, since it decides what the species' codes mean.
    region = _regions(assembly)
    numbers = trees["species"].map(_fia_numbers(assembly, tables))
    kinds = pd.DataFrame(
        {"number": numbers, "region": region, "planted": _planted(assembly, numbers)}
    )
    # Kinds are numbered in the order of their first trees, which ``drop_duplicates`` keeps too.
    trees["us_kind"] = kinds.groupby(list(kinds), sort=False).ngroup()
    method = assembly.settings.board_feet
    by_scott = None if method is None else method == "scott"  # None lets the region decide.
    assembly.taper = equations = us.UsEquations.of(kinds.drop_duplicates(), tables, by_scott)
    regions = listing(sorted(filter(None, kinds["region"].unique())))
    assembly.add(
        equations,
        "Volume (the whole stem, inside bark), biomass and carbon are by the US national equations "
        f"(Westfall et al. 2024), for {f'ecoregion {regions}' if regions else 'the whole nation'}.",
    )
    is_first = ~kinds.assign(species=trees["species"]).duplicated() & (numbers > 0)
    in_use = kinds.assign(species=trees["species"], us_kind=trees["us_kind"])[is_first]
    assembly.particulars += us_particulars(in_use, equations, tables)
    if not np.isnan(equations.scott_coefficients).all():
        assembly.sources.append(SCOTT_SOURCE)


def _add_roots(assembly: Assembly) -> None:
    """Add the step that gives coarse roots as a share of the biomass above ground."""
    numbers = [record.fia_number or 0 for record in assembly.species.records]
    is_hardwood = np.array(numbers)[:, None] >= us.FIRST_HARDWOOD
    b0, b1 = np.where(is_hardwood, _ROOT_RATIOS["hardwood"], _ROOT_RATIOS["softwood"]).T
    # The ratio was fitted to trees from 2.5 cm, and would grow without bound for thinner ones.
    formula = Formula.parse("biomass * exp(b0 + b1 / max(dbh_cm, 2.5))")
    assembly.add(
        Equation(
            "root_biomass_t",
            formula,
            variables={"biomass": "biomass_t"},
            coefficients={"b0": b0, "b1": b1},
        ),
        "Coarse roots are a share of the biomass above ground, by Jenkins et al. (2003).",
    )


@cache
def us_coefficients() -> us.UsTables:
    """Read the tables of the US national equations."""
    return us.UsTables(
        us_tables.fia_species(),
        {table: us_tables.species_coefficients(table) for table in us.TABLES},
        {table: us_tables.group_coefficients(table) for table in us.TABLES},
        us_tables.decay_shares(),
        us_tables.mean_crown_ratios(),
    )


def _fia_numbers(assembly: Assembly, tables: us.UsTables) -> dict[str, int]:
    """Return the number of the species whose equations each code takes; 0 if it has none."""
    species = assembly.species
    usable = {}
    for record in species.records:
        number = record.fia_number
        usable[record.code] = number if number and tables.covers(number) else 0

    def candidates(record: Species) -> list[int]:
        """Return the species with equations that an unclear code could stand for."""
        given = species.reader.given(record.code)
        numbers = species.reader.flora.candidates(given.like or given.name or record.code)
        return [number for number in numbers if tables.covers(number)]

    def described(record: Species) -> str:
        """Return a code for the error message, with why it failed or what it may mean."""
        if record.fia_number:
            return f"{record.code} ({fia.common_name(record.fia_number)}, which they do not cover)"
        offers = " or ".join(f"{number} {fia.common_name(number)}" for number in candidates(record))
        return f"{record.code} ({offers}?)" if offers else record.code

    codes = species.live_among(not number for number in usable.values())
    if unknown := [record for record in species.records if record.code in codes]:
        cure = "FIA's number, a PLANTS symbol, or a Latin or common name"
        assembly.ask_about_species(list(map(described, unknown)), cure, unknown[0].code)
    assembly.note_readings(
        {code: fia.common_name(number) for code, number in usable.items() if number}
    )
    return usable


def _flora(settings: TreeSettings, sheet: Sheet) -> Flora:
    """Return the flora of the project's region, or else of the regions in the tree sheet."""
    regions = [settings.region] if settings.region else sheet.text("ecodivision").unique()
    return flora_of(region_code(region) or "" for region in regions)


def _offers(longitude: float, latitude: float) -> dict[str, str]:
    """Return the line for ``region`` that ``init`` offers for a place, with its comment."""
    likeliest, *others = divisions_near(longitude, latitude)
    doubt = "".join(f", or perhaps {other}" for other in others)
    return {f'region = "{likeliest}"': f"the ecodivision by the location{doubt}; check it on a map"}


def _regions(assembly: Assembly) -> pd.Series | str:
    """Return the project's region, or else each tree's from the sheet. Empty means national."""
    sheet, given = assembly.sheet, assembly.settings.region
    if given is not None:
        return region_code(given) or ""
    cure = 'Set it in [trees], as in region = "M240"'
    if assembly.place and shapely.contains_xy(shapely.from_wkt(US.outline), *assembly.place):
        divisions = divisions_near(*assembly.place)
        cure = (
            f"By their coordinates, the plots seem to lie in {' or '.join(divisions)}. Check that "
            f'on a map of the ecoregions and set region = "{divisions[0]}" in [trees]'
        )
    if "ecodivision" not in sheet.columns:
        raise InputError(
            f"The us equations need the ecodivision, without which sums can be 5% off. {cure}, or "
            'set region = "national" to do without.'
        )
    cells = sheet.text("ecodivision")
    codes = cells.map({cell: region_code(cell) for cell in cells.unique()})
    assembly.findings.errors += sheet.row_messages(
        codes.isna(), "ecodivision", f"is no ecodivision. {cure}, or correct the column."
    )
    return codes.fillna("")


def _planted(assembly: Assembly, numbers: pd.Series) -> pd.Series:
    """Return whether each tree takes the equations of plantations, given its FIA number."""
    sheet, given = assembly.sheet, assembly.settings.planted
    is_plantation_pine = numbers.isin(_PLANTATION_PINES)
    marked = sheet.text("planted").str.casefold().map(_PLANTED)
    assembly.findings.errors += sheet.row_messages(
        is_plantation_pine & sheet.filled("planted") & marked.isna(),
        "planted",
        "must be yes or no, or 1 or 0.",
    )
    if given is None and (is_plantation_pine & marked.isna()).any():
        assembly.findings.note(
            "Loblolly and slash pines take the equations of natural stands.",
            advice="Plantations have others: set planted in [trees], or add a column planted.",
        )
    # The project's setting serves the trees that the sheet does not mark.
    is_planted = marked.astype("boolean").fillna(bool(given))
    return is_plantation_pine & is_planted.astype(bool)


US = EquationSet(
    name="us",
    add=_add,
    add_roots=_add_roots,
    outline="MULTIPOLYGON ("
    "((-125 48.4, -123.2 48.3, -123.2 49, -95 49, -88.4 48.3, -82.5 45.3, -82.4 42.9, -83.1 42, "
    "-79 42.8, -79.2 43.5, -76.5 43.7, -74.8 45, -71.5 45, -69.2 47.5, -67.8 47.1, -67.8 45.7, "
    "-66.8 44.7, -75 35, -80 24.5, -97.2 25.9, -101.4 29.8, -103.2 29, -106.5 31.8, -111 31.3, "
    "-117.2 32.5, -125 38, -125 48.4)), "
    "((-141 70, -141 60.3, -135.5 59.8, -130 56, -130.6 54.7, -168 53, -168 71, -141 70)))",
    columns={
        "crown_ratio_pct": column_spellings("crown_ratio_pct crown_ratio cr"),
        "fia_tree_class": column_spellings("fia_tree_class treeclcd"),
        "decay_class": column_spellings("decay_class decaycd"),
        "planted": column_spellings("planted stdorgcd"),
        "ecodivision": column_spellings("ecodivision division ecosubcd ecoprovince province"),
    },
    products={
        "sawlog": ProductSettings(min_dbh_in=us.SAWLOG_DBH_IN, top_in=us.SAWLOG_TOP_IN),
        "pulp": ProductSettings(min_dbh_in={"other": 5}, top_in={"other": 4}),
    },
    stump_m=us.STUMP_M,
    flora=_flora,
    offers=_offers,
)
