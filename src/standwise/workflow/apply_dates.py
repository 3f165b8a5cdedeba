"""The year that a saved model's estimates describe, when it is applied to other lidar."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from standwise.dates import DateRange
from standwise.errors import InputError
from standwise.notes import Findings, Note
from standwise.project.dates import stated_dates
from standwise.sources.source import LidarInfo
from standwise.workflow.model import SavedModel


def given_dates(given: str | int | date | None) -> DateRange | None:
    """Return the days that the option ``date`` gives, or raise an error if it is no date."""
    try:
        return None if given is None else stated_dates(str(given))
    except ValueError as error:
        raise InputError(f"In --date: {error}") from error


def dated_for_lidar(
    model: SavedModel,
    model_file: Path,
    lidar: LidarInfo,
    stated: DateRange | None,
    fingerprints: Mapping[Path, str],
    findings: Findings,
) -> SavedModel:
    """Return the model with the dates of its estimates from this lidar, and note what they lack.

    ``stated`` is when the user says that it was flown. ``fingerprints`` has those of its ``paths``.
    """
    own = model.presentation.dates
    if _is_own_lidar(model_file, lidar, fingerprints):
        dates = replace(own, lidar_dates=stated or own.lidar_dates or lidar.dates)
    else:
        dates = own.under_flight(stated or lidar.dates)
    if own.as_of and not dates.as_of:
        if own.lidar_dates:
            undated, advice = "this lidar", "Give the year or day of its flight with --date."
        else:
            undated, advice = "its own lidar", "Set date in [lidar] of its project, and run again."
        flight = f", flown in {math.floor(own.lidar_dates.year)}" if own.lidar_dates else ""
        fact = (
            f"The model describes {own.as_of} under its own lidar{flight}. The year of these "
            f"figures is unknown, as {undated} has no date."
        )
        findings.notes.append(Note(fact, advice, is_caution=own.has_long_lag))
    findings.notes += dates.cautions
    return replace(model, presentation=replace(model.presentation, dates=dates))


def _is_own_lidar(model_file: Path, lidar: LidarInfo, fingerprints: Mapping[Path, str]) -> bool:
    """Return whether the model's run read these very files, or wrote them as its metrics."""
    if [path.resolve() for path in lidar.paths] == [model_file.with_name("metrics.tif").resolve()]:
        return True
    prints = {*(fingerprints[path] for path in lidar.paths), *lidar.fingerprints.values()}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(model_file.with_name("run.json").read_text(encoding="utf-8"))
        # The inputs of a run with an earlier flight do not say which flight each is of.
        has_one_flight = not record["settings"].get("earlier")
        return has_one_flight and bool(prints) and prints <= set(record["inputs"].values())
    return False
