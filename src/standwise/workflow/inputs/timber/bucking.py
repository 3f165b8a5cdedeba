"""Setting up the bucking step, from the limits and prices in ``[products]``.

*Bucking* is cutting a stem into products, the best first. *Cull* is the share of a stem that is
rotten or otherwise unusable. Arrays here have a value for each species of the tree sheet.

An ``Assembly`` (see ``assembly.py``) collects the steps that compute the trees' quantities. It also
holds the tree sheet, its species and the ``[trees]`` settings.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.timber.products import Bucking, Product, unreachable_products
from standwise.field.timber.stems import BoardFootTaper, generic_taper
from standwise.notes import listing
from standwise.project.products import ProductSettings
from standwise.units import FOOT_M
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.particulars import by_species as species_table
from standwise.workflow.inputs.timber.particulars import particulars

BOARD_FEET_PER_MBF = 1000
_LIMIT_PHRASES = {"min_dbh": "from trees of", "top": "to a top of", "min_length": "in lengths from"}
"""The words that introduce each of a product's limits in the report."""


def add_products(
    assembly: Assembly,
    product_settings: Mapping[str, ProductSettings],
    default_stump_m: float,
    currency: str | None,
) -> None:
    """Add the step that cuts the stems, and the sentences that describe it."""
    settings = assembly.settings
    products = tuple(
        _read_product(assembly, name, section) for name, section in product_settings.items()
    )
    _report_unreachable(assembly, products)
    stump_m = settings.stump_m if settings.stump_ft is None else settings.stump_ft * FOOT_M
    if stump_m is None:
        stump_m = default_stump_m
    taper = assembly.taper or generic_taper(len(assembly.species.names))
    has_cull = bool(assembly.sheet.columns.keys() & {"cull_pct", "rough_cull_pct"})
    taper_phrase = (
        "" if assembly.taper else ", along a generic taper curve scaled to each tree's volume"
    )
    cull_sentence = " Net volume and value are less the sheet's cull." if has_cull else ""
    assembly.add(
        Bucking(products, taper, stump_m, has_cull),
        f"Stems are cut from a stump of {stump_m:.2g} m up{taper_phrase}.{cull_sentence}",
    )
    assembly.sources += [
        _describe_product(name, section, currency) for name, section in product_settings.items()
    ]
    for product, (name, section) in zip(products, product_settings.items(), strict=True):
        limits = {key: getattr(product, key) for key in ("min_dbh_cm", "top_cm", "min_length_m")}
        if product.price is not None:
            limits[f"price_per_{'board_foot' if product.log_rule else 'm3'}"] = product.price
        table = species_table(assembly.species.names, limits)
        table = table[table["species"].isin(assembly.species.names[product.takes])]
        rule = (
            f"the next piece above a stump of {stump_m:.4g} m that meets the limits{taper_phrase}"
        )
        assembly.particulars.append(
            particulars([product.column], _describe_product(name, section, currency), rule, table)
        )
    unpriced = [name for name, section in product_settings.items() if not section.price]
    if 0 < len(unpriced) < len(product_settings):
        assembly.findings.note(f"Value leaves out {listing(unpriced)}, for lack of a price.")


def _report_unreachable(assembly: Assembly, products: tuple[Product, ...]) -> None:
    """Add an error for each product whose wood is all taken by products that are cut before it."""
    for product, rivals in unreachable_products(products):
        rival_names = listing(rival.name for rival in rivals)
        assembly.findings.errors.append(
            f"In [products], '{product.name}' can get no wood: {rival_names} "
            "is cut first, and its limits are no tighter. List the products from the best down."
        )


def _read_product(assembly: Assembly, name: str, settings: ProductSettings) -> Product:
    """Return a product with its limits and price by species, and report any that are missing."""
    species, findings = assembly.species, assembly.findings
    if settings.log_rule and not isinstance(assembly.taper, BoardFootTaper):
        raise InputError(
            f"In [products], '{name}' is priced by the board foot, which needs the bark and taper "
            'of equations = "us". Set that, or give the price of a cubic metre or foot.'
        )
    # A product that lists no species comes from all, as the key "other" fits every species.
    matching_keys = species.choose(settings.species or ["other"])
    gives_product = np.array([key is not None for key in matching_keys])
    named_species = list(settings.species)

    def by_species(setting: str, table: Mapping[str, float]) -> NDArray[np.float64]:
        """Return a setting's value for each species, and report the species that lack one."""
        named_species.extend(table)
        values = species.numbers(table)
        absent = species.live_among(gives_product & np.isnan(values))
        # A species that is not known to be softwood or hardwood is asked about later, just once.
        unclassed = {code for code, wood in species.wood_classes.items() if wood is None}
        absent = [code for code in absent if code not in unclassed]
        if absent:
            findings.errors.append(
                f"In [products], '{name}' has no {setting} for {listing(absent, 40)}. Add them or "
                "'other' to its table, or leave them out of the product's species."
            )
        return values

    dbh = by_species("least diameter", settings.limit("min_dbh_cm"))
    top = by_species("top diameter", settings.limit("top_cm"))
    length = by_species("least length", settings.limit("min_length_m"))
    price = (
        by_species("price", settings.price) / _priced_amount(settings) if settings.price else None
    )
    if unused := species.unused(dict.fromkeys(named_species)):
        findings.note(
            f"The product {name} names {listing(unused)}, of which there is no tree.",
            advice=f"The sheet's species are {listing(species.names, 40)}.",
        )
    if (gives_product & (dbh > 0) & (top > dbh)).any():
        findings.advise(f"The top of {name} is thicker than its thinnest tree. Are they swapped?")
    return Product(
        name, gives_product, dbh, top, length, price, settings.log_rule, settings.is_sawn(name)
    )


def _priced_amount(settings: ProductSettings) -> float:
    """Return the number of board feet or cubic metres that a product's price is for."""
    if settings.log_rule:
        return BOARD_FEET_PER_MBF
    return FOOT_M**3 if settings.price_per == "ft3" else 1


def _describe_product(name: str, settings: ProductSettings, currency: str | None) -> str:
    """Return a sentence on a product's limits and price, in the units that the user gave."""

    def listed(table: Mapping[str, float], unit: str) -> str:
        """Return a table by species as text, such as "18 cm (pine) or 16 cm (other)"."""
        if list(table) == ["other"]:
            return f"{table['other']:g} {unit}"
        return " or ".join(f"{number:g} {unit} ({key})" for key, number in table.items())

    parts = [f"of {listing(settings.species, 40)}"] if settings.species else []
    for limit, words in _LIMIT_PHRASES.items():
        # A section yields each key with its value. A key such as top_cm ends in its unit.
        for setting, table in settings:
            if table and setting.startswith(limit):
                parts.append(f"{words} {listed(table, setting.removeprefix(f'{limit}_'))}")
    if settings.price:
        unit = (settings.price_per or "m3").replace("3", "³")
        per = f"1,000 board feet {settings.log_rule.title()}" if settings.log_rule else unit
        rate = f"{currency} per {per}" if currency else f"per {per}"
        parts.append(f"at {listed(settings.price, rate)}")
    return f"{name[0].upper()}{name[1:]}: {', '.join(parts)}."
