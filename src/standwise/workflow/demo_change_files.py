"""Write a simulated forest at two dates, as the files that an analyst would be given."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from standwise.errors import InputError
from standwise.io.staging import staged
from standwise.simulate.forest import Forest, grow_forest
from standwise.simulate.growth import grow
from standwise.simulate.harvest import Harvest
from standwise.simulate.scan import Scan
from standwise.simulate.scenario import Scenario
from standwise.simulate.true_change import true_change, true_disturbances
from standwise.simulate.visits import Visit, survey_visits
from standwise.workflow.demo_files import (
    DEMO_DAY,
    DEMO_FILES,
    PROJECT,
    DemoFiles,
    write_forest,
    write_polygons,
    write_sheets,
    write_tiles,
)

_CHANGE_FILES = ("earlier/**/*.[lL][aA][sSzZ]", "true_change.csv", "true_disturbances.gpkg")
_HARVEST, _SCAN = Harvest(), Scan()


@dataclass(frozen=True)
class ChangeDemoFiles(DemoFiles):
    """A written project of two dates. ``stands``, ``totals`` and ``forest`` are of the later."""

    earlier: Forest
    change: pd.DataFrame
    """The true change per hectare, by ``area``, ``level`` and ``attribute``."""
    disturbances: pd.DataFrame
    """The true cuts, with each ``outline`` in the forest's own coordinates."""


def write_change_demo(
    folder: str | Path,
    *,
    years: int = 6,
    harvest: Harvest | None = _HARVEST,
    earlier_scan: Scan | None = _SCAN,
    later_scan: Scan = _SCAN,
    plots_at: Literal["earlier", "later", "both"] = "later",
    remeasured_share: float = 1.0,
    **settings: Any,
) -> ChangeDemoFiles:
    """Simulate a forest at two dates, and write its flights, sheets, project file and truth.

    Parameters
    ----------
    folder
        Where to write the files. Only the unchanged files of an earlier demo are ever replaced.
    years
        The years of growth between the dates. With none, the flights are still dated a year apart.
    harvest
        The cutting between the dates, or None for no cutting.
    earlier_scan, later_scan
        The two flights, whose pulses always fall in different places. If the earlier is None, it
        is not written, and the project has no ``[earlier]``.
    plots_at
        When the plots are measured. The field work has the date of that flight.
    remeasured_share
        With plots at both dates, the share of them that is measured again at the later.
    **settings
        The fields of ``Scenario``, which describe the forest at the earlier date.
    """
    if plots_at not in ("earlier", "later", "both"):
        raise InputError(f"plots_at is {plots_at!r}, but it must be earlier, later or both.")
    if not 0 <= remeasured_share <= 1:
        raise InputError(f"remeasured_share is {remeasured_share}, but it must be from 0 to 1.")
    folder, scenario = Path(folder), Scenario(**settings)
    with staged(folder, "demo", replaces=(*DEMO_FILES, *_CHANGE_FILES)) as staging:
        earlier = grow_forest(scenario)
        later = grow(earlier, years, harvest)
        later_day = later_scan.day or DEMO_DAY
        earlier_day = (earlier_scan or _SCAN).day or (
            (later_day - pd.DateOffset(years=max(years, 1))).date()
        )
        visits = {
            "earlier": [Visit(earlier, earlier_day)],
            "later": [Visit(later, later_day)],
            "both": [Visit(earlier, earlier_day), Visit(later, later_day, remeasured_share)],
        }
        write_sheets(staging, *survey_visits(visits[plots_at]))
        stands, totals = write_forest(staging, later)
        change, disturbances = true_change(earlier, later), true_disturbances(earlier, later)
        change.to_csv(staging / "true_change.csv", index=False, float_format="%.4f")
        write_polygons(staging / "true_disturbances.gpkg", disturbances)

        project = PROJECT
        if earlier_scan:
            project += f'\n[earlier]\nfiles = ["earlier/*.laz"]\ndate = {earlier_day}\n'
            write_tiles(staging / "earlier", earlier, replace(earlier_scan, day=earlier_day))
        (staging / "project.toml").write_text(project, encoding="utf-8")
        pattern = 1 + max(later_scan.pattern, (earlier_scan or _SCAN).pattern)
        write_tiles(staging / "tiles", later, replace(later_scan, day=later_day, pattern=pattern))
    return ChangeDemoFiles(
        project=folder / "project.toml",
        stands=stands,
        totals=totals,
        forest=later,
        earlier=earlier,
        change=change,
        disturbances=disturbances,
    )
