"""Decide to which year the plots are brought and by what growth, and bring them there.

Plots are moved if ``as_of`` names another year than that of the field work, or if they were
measured in several years. Only ``as_of`` or ``[growth]`` makes that a demand. Without either, a
project that cannot be moved runs as measured, with a caution.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute, codes_among, root_of
from standwise.dates import growing_seasons
from standwise.errors import InputError
from standwise.estimation.growth_account import growth_notes
from standwise.field.growth.learned import LearnedGrowth
from standwise.field.growth.linking import Remeasurements
from standwise.field.growth.projection import MAX_YEARS, Projection
from standwise.field.growth.stated import StatedGrowth
from standwise.field.growth.summary import ObservedGrowth
from standwise.field.stock import OTHER
from standwise.io.sheets.names import toml_key
from standwise.notes import Findings, Note, counted, listing
from standwise.project import Project
from standwise.survey import Survey
from standwise.workflow.inputs.remeasured import VisitHistory

MIN_PLOTS, MIN_SURVIVORS = 5, 50
"""Growth is not learned from fewer remeasured plots or trees."""
MIN_PERCENT_SE, PERCENT_SE_SHARE = 0.5, 1 / 3
"""A stated rate with no ``percent_se`` errs by this share of itself, and by at least this much."""

_CURE = (
    "Add a second, dated visit to some plots to the tree table. Or state the net growth of basal "
    "area in [growth], as percent_per_year."
)


class _CannotMove(InputError):
    """The plots cannot be brought to one year. The arguments are the reason and the cure."""


def with_growth(
    survey: Survey,
    history: VisitHistory,
    project: Project,
    attributes: Iterable[Attribute],
    findings: Findings,
) -> Survey:
    """Return the survey with its other visits, and in one year if that is asked for or needed."""
    survey = replace(survey, other_visits=history.measured)
    dates = pd.Series(np.nan, survey.plots.index) if survey.dates is None else survey.dates
    dates = dates.drop(project.model.exclude_plots, errors="ignore")
    if survey.trees is not None and dates.notna().any():
        # The tree sheet cannot date a plot without trees, which has nothing to grow anyway.
        dates = dates[dates.notna() | dates.index.isin(survey.trees["plot_id"])]
    # Rounding keeps the same day of two years a whole year apart.
    is_several_years = round(dates.max() - dates.min(), 2) >= 1
    is_own_year = project.as_of is None or (project.as_of == survey.as_of and dates.notna().all())
    if not is_several_years and is_own_year:
        if project.growth:
            findings.advise("[growth] is not used, as all plots describe the inventory's year.")
        return survey
    year = project.as_of or math.floor(np.nan_to_num(dates.max()))
    try:
        years, target = _years_to_move(dates, year, survey.latitude)
        if not years.any():  # The field work ran over New Year, while nothing grew.
            return replace(survey, as_of=year, is_projected=True)
        years = years.reindex(survey.plots.index, fill_value=0.0)
        projection = _projection(survey, history, project, list(attributes), years, target)
    except _CannotMove as refusal:
        reason, cure = refusal.args
        if project.as_of or project.growth:
            raise InputError(f"The plots cannot be brought to {year}: {reason} {cure}") from None
        findings.notes.append(_mixed_years_caution(dates, reason, cure))
        return survey
    survey = replace(survey, as_of=year).projected(projection)
    findings.notes += growth_notes(survey)
    if project.growth and projection.remeasured is not None:
        findings.advise("[growth] is not used, as the remeasured trees show the growth.")
    elif projection.remeasured is None and (history.faults or history.remeasured):
        _, why_not = _usable_remeasurements(history, project.model.exclude_plots)
        findings.advise(f"[growth] is used in place of the remeasured trees: {why_not}")
    return survey


def _mixed_years_caution(dates: pd.Series, reason: str, cure: str) -> Note:
    fact = (
        f"The plots were measured from {math.floor(dates.min())} to {math.floor(dates.max())}, and "
        "are used as measured. The figures are a mixture of those years, and their intervals leave "
        "out the growth in between."
    )
    return Note(fact, f"They were not brought to one year: {reason} {cure}", is_caution=True)


def _projection(
    survey: Survey,
    history: VisitHistory,
    project: Project,
    attributes: list[Attribute],
    years: pd.Series,
    target: float,
) -> Projection:
    """Return the projection by these ``years`` to a decimal year, or raise ``_CannotMove``."""
    columns = [attribute for attribute in attributes if not attribute.per_tree]
    remeasured, why_not = _usable_remeasurements(history, project.model.exclude_plots)
    if remeasured is not None and not columns:
        unseen = ObservedGrowth.of(remeasured).share_unseen(target - years, target)
        return Projection(
            survey.trees,
            years,
            LearnedGrowth.fit(remeasured),
            remeasured,
            survey.quantities,
            years_unseen=years * unseen,
        ).laid_out()
    if remeasured is not None:
        raise _CannotMove(
            f"{listing(column.name for column in columns)} is read from the plot sheet, and "
            "cannot grow with the trees.",
            "Leave it out of attributes in [model], or compute it from the trees with per_tree.",
        )
    if project.growth is None:
        raise _CannotMove(why_not, "" if history.faults else _CURE)
    powers = {column.name: _power_of_basal_area(column, project) for column in columns}
    return Projection(
        survey.trees,
        years,
        _stated_growth(project, survey),
        quantities=survey.quantities,
        columns=survey.plots[list(powers)],
        column_powers=powers,
    ).laid_out()


def _years_to_move(dates: pd.Series, year: int, latitude: float | None) -> tuple[pd.Series, float]:
    """Return the growing seasons by which to move each plot, and the decimal year of the target.

    Plots of that year stay as they are, and the others join them. Without any, it is mid-year.
    """
    if len(undated := dates.index[dates.isna()]):
        which = "the plots" if len(undated) == len(dates) else listing(undated)
        raise _CannotMove(
            f"it is not known when {which} were measured.",
            "Give the plots or trees a column date or year, or set date in [plots].",
        )
    is_of_year = np.floor(dates) == year
    target = float(dates[is_of_year].median()) if is_of_year.any() else year + 0.5
    years = pd.Series(growing_seasons(dates, target, latitude), dates.index).mask(is_of_year, 0.0)
    if len(too_far := years.index[years.abs().round() > MAX_YEARS]):
        raise _CannotMove(
            f"{counted(len(too_far), 'plot')} would be moved by up to {years.abs().max():.0f} "
            f"years, and growth is projected for at most {MAX_YEARS}: {listing(too_far)}.",
            "Set as_of to a nearer year, or list such plots as exclude_plots in [model].",
        )
    return years, target


def _usable_remeasurements(
    history: VisitHistory, excluded: list[str]
) -> tuple[Remeasurements | None, str]:
    """Return the remeasurements if growth can be learned from them, and otherwise why not."""
    if history.faults:
        return None, f"the other visits cannot be read. {' '.join(history.faults)}"
    if history.remeasured is None:
        return None, "no trees were measured at two dated visits."
    remeasured = history.remeasured.without(pd.Index(excluded))
    observed = ObservedGrowth.of(remeasured)
    if observed.plots < MIN_PLOTS or observed.survivors < MIN_SURVIVORS:
        return None, (
            f"growth is learned from at least {MIN_SURVIVORS} remeasured trees on {MIN_PLOTS} "
            f"plots, and there are {observed.survivors:,} on {observed.plots:,}."
        )
    if history.is_recalled and not observed.died:
        return None, (
            "only trees that still live have a previous diameter, so it is not known how many "
            "died, and the survivors' growth alone is far too much."
        )
    return remeasured, ""


def _power_of_basal_area(column: Attribute, project: Project) -> float:
    """Return how a plot column grows at the stated rate, or raise ``_CannotMove`` if it cannot."""
    assert project.growth is not None
    root = root_of(column.name, ATTRIBUTES)
    if isinstance(project.growth.percent_per_year, dict):
        raise _CannotMove(
            f"{column.name} is read from the plot sheet, and so has no species.",
            "Give percent_per_year as one number.",
        )
    is_growing = project.growth.percent_per_year > 0
    if root is ATTRIBUTES["stems"]:
        return 0.0 if is_growing else 1.0
    if root is ATTRIBUTES["qmd"]:
        return 0.5 if is_growing else 0.0
    if column.kind != "amount":
        raise _CannotMove(
            f"{column.name} is read from the plot sheet, and only amounts such as volume can grow "
            "at a stated rate.",
            f'Leave it out of attributes in [model], or if it is an amount, set kind = "amount" '
            f"in [attributes.{toml_key(column.name)}].",
        )
    return 1.0


def _stated_growth(project: Project, survey: Survey) -> StatedGrowth:
    """Return the rates of ``[growth]``. A species' own rate overrules that of its group."""
    assert project.growth is not None
    given, by_species = project.growth.percent_per_year, {}
    if isinstance(given, dict):
        live = survey.live_trees
        assert live is not None and project.trees is not None
        by_species = _rates_by_species(given, live["species"].unique(), project.trees.groups)
        basal_area = live["trees_per_ha"] * live["dbh_cm"] ** 2
        given = float(np.average(live["species"].map(by_species), weights=basal_area))
    percent_se = project.growth.percent_se or max(PERCENT_SE_SHARE * abs(given), MIN_PERCENT_SE)
    return StatedGrowth(given, percent_se, by_species)


def _rates_by_species(
    table: dict[str, float], species: Iterable[str], groups: dict[str, list[str]]
) -> dict[str, float]:
    """Return a rate for each of the species, or raise an error if the table does not give it."""
    codes = sorted(species)
    members = {name.casefold(): codes for name in table if name.casefold() == OTHER.casefold()}
    members |= {name.casefold(): list(codes_among(found, codes)) for name, found in groups.items()}
    of_all: dict[str, float] = {}
    of_groups: dict[str, set[float]] = {}
    own: dict[str, float] = {}
    for name, percent in table.items():
        if matches := codes_among([name], codes):
            own |= dict.fromkeys(matches, percent)
        elif name.casefold() not in members:
            raise InputError(
                f"In [growth], '{name}' is neither a species of the live trees nor a group. Choose "
                f"from {listing([*groups, *codes, 'other'], 40)}."
            )
        elif name.casefold() in map(str.casefold, groups):
            for code in members[name.casefold()]:
                of_groups.setdefault(code, set()).add(percent)
        else:
            of_all = dict.fromkeys(codes, percent)
    if unclear := [code for code, rates in of_groups.items() if len(rates) > 1 and code not in own]:
        raise InputError(
            f"In [growth], two groups give different rates to {listing(unclear)}. Give each of "
            "these species a rate of its own."
        )
    rates = of_all | {code: min(found) for code, found in of_groups.items()} | own
    if lacking := [code for code in codes if code not in rates]:
        raise InputError(
            f"[growth] has no rate for {listing(lacking, 30)}. Add each, or a rate for all the "
            "rest, as in other = 2."
        )
    return rates
