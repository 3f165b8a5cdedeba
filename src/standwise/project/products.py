"""The ``[products]`` section: the products into which stems are bucked, and their prices."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeFloat, model_validator

from standwise.project.section import Code, Section, at_most_one
from standwise.units import FOOT_M, INCH_CM, LAYERS


def _as_table(given: Any) -> Any:
    """Return a single value as a table that gives it to all species."""
    return given if isinstance(given, dict) else {"other": given}


BySpecies = Annotated[dict[str, NonNegativeFloat], BeforeValidator(_as_table)]
"""One number for all, or a table by species, group or ``other``."""

_US_LIMITS = {
    "min_dbh_cm": ("min_dbh_in", INCH_CM),
    "top_cm": ("top_in", INCH_CM),
    "min_length_m": ("min_length_ft", FOOT_M),
}
"""For each metric limit, the key that gives it in US units, and the factor from those."""


class ProductSettings(Section):
    """The limits and price of one product."""

    top_cm: BySpecies | None = None
    """The least top diameter over bark; required. Limits and prices may be tables by species."""
    top_in: BySpecies | None = None
    """The same in inches."""
    min_dbh_cm: BySpecies | None = None
    """The thinnest tree that gives this product."""
    min_dbh_in: BySpecies | None = None
    """The same in inches."""
    min_length_m: BySpecies | None = None
    """The shortest piece."""
    min_length_ft: BySpecies | None = None
    """The same in feet."""
    species: list[Code] = []
    """The species and groups that give it; by default all."""
    price: BySpecies | None = None
    """The price, in any currency."""
    price_per: Literal["m3", "ft3", "mbf_international", "mbf_scribner", "mbf_doyle"] | None = None
    """`m3`, `ft3`, `mbf_international`, `mbf_scribner` or `mbf_doyle`. By default `m3`, but it
    must be given if a limit is in US units."""
    sawn: bool | None = None
    """Whether it gives board feet. By default, if its name contains `saw` or `veneer`."""

    def limit(self, name: str) -> dict[str, float]:
        """Return a limit by species in metric units, given its metric key. It is 0 if not set."""
        us_name, factor = _US_LIMITS[name]
        if (table := getattr(self, us_name)) is not None:
            return {species: factor * size for species, size in table.items()}
        return getattr(self, name) or {"other": 0.0}

    @property
    def log_rule(self) -> str | None:
        """The log rule of the price, if that is for a thousand board feet (mbf)."""
        unit, _, rule = (self.price_per or "").partition("_")
        return rule if unit == "mbf" else None

    def is_sawn(self, name: str) -> bool:
        """Return whether the product, which is called ``name``, gives board feet."""
        if self.log_rule:
            return True  # It is priced by the board foot.
        if self.sawn is not None:
            return self.sawn
        return bool(re.search("saw|veneer", name, re.IGNORECASE))

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        """Require a top diameter, one unit for each limit, and a clear unit for the price."""
        for name, (us_name, _) in _US_LIMITS.items():
            at_most_one(self, name, us_name)
        if not (self.top_cm or self.top_in):
            raise ValueError("Give the least top diameter, as top_cm or top_in; 0 is the tip.")
        is_us = any(getattr(self, us_name) for us_name, _ in _US_LIMITS.values())
        # Limits in inches suggest a price that is not for a cubic metre, so none is assumed.
        if self.price and is_us and not self.price_per:
            raise ValueError(
                'Say what the price is for, as in price_per = "mbf_scribner", "ft3" or "m3".'
            )
        return self


def _check_product_names(products: dict[str, ProductSettings]) -> dict[str, ProductSettings]:
    """Return the products, after checking that each name can be part of a new column's name."""
    taken = ["merchantable", "net", "sheet", *LAYERS]
    for name in products:
        if not name.isidentifier():
            raise ValueError(f"'{name}' cannot name a product. Use letters, digits and _ only.")
        if name.casefold() in taken:
            raise ValueError(f"'{name}_volume' already has a meaning. Rename the product.")
        taken.append(name.casefold())
    return products


Products = Annotated[dict[str, ProductSettings], AfterValidator(_check_product_names)]
