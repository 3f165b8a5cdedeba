"""The species codes that FVS knows: its own, FIA's numbers and PLANTS symbols."""

import tomllib
from functools import cache
from importlib.resources import files

METRIC_VARIANTS = ("BC", "ON")
EASTERN_VARIANTS = ("CS", "LS", "NE", "SN")


def is_known(code: str, variant: str | None) -> bool:
    """Return whether a variant of FVS knows a species code, or without one, whether any does.

    In the eastern variants, any two letters pass.

    >>> [is_known(code, "PN") for code in ("DF", "202", "PSME", "FASY")], is_known("FDI", "BC")
    ([True, True, True, False], True)
    """
    if variant is None:
        return any(code in codes for codes in _codes().values())
    if variant in METRIC_VARIANTS:
        # These read two letters. British Columbia's codes may have a third, for the variety.
        return len(code) <= 3 and code[:2] in _codes()[variant]
    if variant in EASTERN_VARIANTS:
        return code in _codes()["east"] or (len(code) == 2 and code.isalpha())
    return code in _codes()["west"]


def spelling(code: str, variant: str | None) -> str:
    """Return a code as FVS spells it, or unchanged if FVS does not know it.

    >>> [spelling(code, "PN") for code in ("psme", "15", "202.0", "Fichte")]
    ['PSME', '015', '202', 'Fichte']
    """
    plain = code.strip().upper().removesuffix(".0")
    plain = plain.zfill(3) if plain.isdigit() else plain
    return plain if is_known(plain, variant) else code


def code_of_number(number: int, variant: str | None) -> str | None:
    """Return the code by which a variant knows the species of FIA's number, if it does.

    >>> [code_of_number(832, "NE"), code_of_number(73, "PN"), code_of_number(832, "BC")]
    ['CO', '073', None]
    """
    numbers_by_code = variant_species(variant) if variant else {}
    code = next(
        (code for code, species in numbers_by_code.items() if species == number), f"{number:03}"
    )
    return code if code in numbers_by_code or is_known(code, variant) else None


@cache
def variant_species(variant: str) -> dict[str, int]:
    """Return FIA's number for the two-letter code of each species that a variant grows."""
    pairs = (pair.split(":") for pair in _read("fvs_variants.toml")[variant].split())
    return {code: int(number) for code, number in pairs}


@cache
def _codes() -> dict[str, set[str]]:
    """Return the known codes of the ``east``, of the ``west`` and of each metric variant."""
    return {region: set(codes.split()) for region, codes in _read("fvs_species.toml").items()}


@cache
def _read(name: str) -> dict[str, str]:
    return tomllib.loads(files("standwise.io").joinpath(name).read_text(encoding="utf-8"))
