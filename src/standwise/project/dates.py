"""The setting ``date``, which ``[lidar]`` and ``[plots]`` both have."""

import datetime
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from standwise.dates import DateRange
from standwise.io.date_text import read_date


def stated_dates(text: str) -> DateRange:
    """Return the days that a setting or option gives. Raise ``ValueError`` if they cannot be."""
    dates = read_date(text)
    if dates is None:
        raise ValueError(
            f"'{text}' is not a date. Write a year, a day such as 2024-07-15, or a range such as "
            '"2024-06-01 to 2024-08-15".'
        )
    if dates.first > datetime.date.today():
        raise ValueError(f"'{text}' is in the future. Give the date of the measurements.")
    return dates


def _checked(text: str) -> str:
    stated_dates(text)
    return text


def _as_text(given: object) -> object:
    return str(given) if isinstance(given, int | float | datetime.date) else given


DateText = Annotated[str, BeforeValidator(_as_text)]
"""Text, which the project file may also give as a TOML date or a bare year."""
StatedDate = Annotated[DateText, AfterValidator(_checked)]
"""Such text that is known to be a day, a month, a year or a range of them."""
