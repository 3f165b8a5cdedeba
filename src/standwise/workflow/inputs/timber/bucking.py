"""From ``[products]`` to the limits and prices of each species."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.timber.products import Bucking, Product, starved
from standwise.field.timber.stems import BoardFootTaper, generic_taper
from standwise.notes import listing
from standwise.project.products import ProductSettings
from standwise.units import FOOT_M
from standwise.workflow.inputs.timber.assembly import Assembly

_LIMITS = {"min_dbh": "from trees of", "top": "to a top of", "min_length": "in lengths from"}


def add_products(
    assembly: Assembly, given: Mapping[str, ProductSettings], usual_stump_m: float
) -> None:
    """Add the step that cuts the stems, and the sentences that describe it."""
    settings = assembly.settings
    products = tuple(_product(assembly, name, own) for name, own in given.items())
    for product, earlier in starved(products):
        assembly.findings.errors.append(
            f"In [products], '{product.name}' can get no wood: {listing(p.name for p in earlier)} "
            "is cut first, and its limits are no tighter. List the products from the best down."
        )
    stump_m = settings.stump_m if settings.stump_ft is None else settings.stump_ft * FOOT_M
    if stump_m is None:
        stump_m = usual_stump_m
    taper = assembly.taper or generic_taper(len(assembly.species.names))
    has_cull = bool(assembly.sheet.columns.keys() & {"cull_pct", "rough_cull_pct"})
    curve = "" if assembly.taper else ", along a generic taper curve scaled to each tree's volume"
    cull = " Net volume and value are less the sheet's cull." * has_cull
    assembly.add(
        Bucking(products, taper, stump_m, has_cull),
        f"Stems are cut from a stump of {stump_m:.2g} m up{curve}.{cull}",
    )
    assembly.sources += [_described(name, own) for name, own in given.items()]
    unpriced = [name for name, own in given.items() if not own.price]
    if 0 < len(unpriced) < len(given):
        assembly.findings.note(f"Value leaves out {listing(unpriced)}, for lack of a price.")


def _product(assembly: Assembly, name: str, given: ProductSettings) -> Product:
    species, findings = assembly.species, assembly.findings
    if given.log_rule and not isinstance(assembly.taper, BoardFootTaper):
        raise InputError(
            f"In [products], '{name}' is priced by the board foot, which needs the bark and taper "
            'of equations = "us". Set that, or give the price of a cubic metre or foot.'
        )
    takes = np.array([key is not None for key in species.choose(given.species or ["other"])])
    keys = list(given.species)

    def by_species(setting: str, table: Mapping[str, float]) -> NDArray[np.float64]:
        keys.extend(table)
        values = species.numbers(table)
        absent = species.live_among(takes & np.isnan(values))
        # What is neither softwood nor hardwood is asked about once, for all products.
        if absent := [own for own in absent if species.classed.get(own, "") is not None]:
            findings.errors.append(
                f"In [products], '{name}' has no {setting} for {listing(absent, 40)}. Add them or "
                "'other' to its table, or leave them out of the product's species."
            )
        return values

    dbh = by_species("least diameter", given.limit("min_dbh_cm"))
    top = by_species("top diameter", given.limit("top_cm"))
    length = by_species("least length", given.limit("min_length_m"))
    unit = 1000 if given.log_rule else FOOT_M**3 if given.price_per == "ft3" else 1
    price = by_species("price", given.price) / unit if given.price else None
    if unused := species.unused(dict.fromkeys(keys)):
        findings.note(
            f"The product {name} names {listing(unused)}, of which there is no tree.",
            advice=f"The sheet's species are {listing(species.names, 40)}.",
        )
    if (takes & (dbh > 0) & (top > dbh)).any():
        findings.advise(f"The top of {name} is thicker than its thinnest tree. Are they swapped?")
    return Product(name, takes, dbh, top, length, price, given.log_rule, given.is_sawn(name))


def _described(name: str, given: ProductSettings) -> str:
    """The limits as they were given."""

    def listed(table: Mapping[str, float], unit: str) -> str:
        if list(table) == ["other"]:
            return f"{table['other']:g} {unit}"
        return " or ".join(f"{number:g} {unit} ({key})" for key, number in table.items())

    parts = [f"of {listing(given.species, 40)}"] if given.species else []
    for limit, words in _LIMITS.items():
        for setting, table in given:
            if table and setting.startswith(limit):
                parts.append(f"{words} {listed(table, setting.removeprefix(f'{limit}_'))}")
    if given.price:
        unit = (given.price_per or "m3").replace("3", "³")
        per = f"1,000 board feet {given.log_rule.title()}" if given.log_rule else unit
        parts.append(f"at {listed(given.price, f'per {per}')}")
    return f"{name[0].upper()}{name[1:]}: {', '.join(parts)}."
