"""What every section of the project file shares."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from standwise.io.remote.address import Location, as_location, refuse_address

MIN_SUGGESTION_SIMILARITY = 0.5
"""A known word is offered if it is this alike to the user's, on difflib's scale of 0 to 1."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else lists them all."""
    words = list(known)
    nearest = difflib.get_close_matches(word.lower(), words, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from {', '.join(words)}."


def one_of(value: str, known: Iterable[str]) -> str:
    """Return the value if it is known, and otherwise raise a ``ValueError`` with a suggestion."""
    words = list(known)
    if value not in words:
        raise ValueError(f"'{value}' is not known. {suggestion(value, words)}")
    return value


def _beside_project(path: Path, info: ValidationInfo) -> Path:
    """Return a path, with a relative one taken from the folder of the project file."""
    return Path((info.context or {}).get("folder", ""), path.expanduser())


def _not_an_address(given: Any) -> Any:
    refuse_address(given)
    return given


def _address_or_path(given: Any, info: ValidationInfo) -> Location:
    if not isinstance(given, str | Location):
        raise ValueError("It must be a path or an address, in quotes.")
    location = as_location(given)
    return _beside_project(location, info) if isinstance(location, Path) else location


ProjectPath = Annotated[Path, BeforeValidator(_not_an_address), AfterValidator(_beside_project)]
"""A path, taken relative to the project file."""

ProjectLocation = Annotated[
    Location, PlainValidator(_address_or_path), PlainSerializer(str, when_used="json")
]
"""A path like that, or an address. An address is written out without its secrets."""

Code = Annotated[str, BeforeValidator(lambda code: str(code) if type(code) is int else code)]
"""Text, which may be written as a bare whole number."""


class Section(BaseModel):
    """Frozen settings that refuse unknown keys. A field's docstring is its documentation."""

    # The input is hidden from errors because it may hold a signed address.
    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """Refuse keys that the section does not have, and suggest the nearest for each."""
        if isinstance(given, dict):
            unknown = [key for key in given if key not in cls.model_fields]
            if unknown:
                raise ValueError(
                    " ".join(
                        f"Unknown key '{key}'. {suggestion(key, cls.model_fields)}"
                        for key in unknown
                    )
                )
        return given


Settings = TypeVar("Settings", bound=Section)


def at_most_one(section: Settings, *names: str) -> Settings:
    """Return the section, or raise a ``ValueError`` if it sets more than one of these keys."""
    given = [name for name in names if getattr(section, name) is not None]
    if len(given) > 1:
        raise ValueError(f"Give only one of {' and '.join(given)}.")
    return section


def refuse_repeats(names: list[str], rule: str) -> None:
    """Raise a ``ValueError`` if a name occurs twice in any case. ``rule`` words the fault."""
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise ValueError(f"'{name}' {rule}. Keep one.")
