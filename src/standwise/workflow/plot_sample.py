"""The plots as a sample of the forest: which of them count, and what they estimate by themselves.

``estimation/design_check.py`` explains the estimates, and the word *cruise*.
"""

import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from standwise.estimation.design_check import (
    MIN_CLUSTERS_IN_GROUP,
    PlotEstimates,
    check_design,
    cruise,
    sampled_areas,
)
from standwise.estimation.estimates import Estimates
from standwise.models.areas import Land
from standwise.models.areas.assisted import SampleDesign
from standwise.notes import Note, counted, listing
from standwise.workflow.model import SavedModel
from standwise.workflow.training import Training

NOT_RANDOM = Note(
    "The plots are not declared a random sample. The figures describe the plots, and hold for the "
    "forest only as far as the plots are typical of it; their intervals leave that doubt out.",
    'If the plots were drawn at random or on a grid, set sample = "random" in [plots].',
    is_caution=True,
)
NO_SAMPLE = Note(
    "There is no estimate from the sample alone, as no plot both lies in the mapped area and has a "
    "probability of being chosen.",
    "Check the plots' coordinates, and any column probability.",
)


def estimates_from_plots(
    model: SavedModel, training: Training, land: Land, estimates: Estimates
) -> tuple[PlotEstimates | None, list[Note]]:
    """Return a cruise if nothing is mapped, or else a random sample's estimates, with notes."""
    areas = estimates.areas
    is_mapped = areas["mapped_ha"].iloc[-1] > 0
    is_random = training.inputs.project.plots.sample == "random"
    if is_mapped and not is_random:
        return None, []
    area_ha = areas["mapped_ha" if is_mapped else "area_ha"]
    lidar = training.inputs.sources.lidar
    members = _plots_by_area(training, land, lidar.info.land if lidar and is_mapped else None)
    design, notes = _design(training, members.iloc[:, 0], area_ha[areas["kind"] == "stand"])
    designs = sampled_areas(design, members)
    if unplaced := int(training.survey.plots["x"].isna().sum()):
        fact = (
            f"The sample's own estimate takes {counted(unplaced, 'plot')} without coordinates to "
            "lie in the inventoried area."
        )
        notes.append(Note(fact))
    if too_few := [areas.at[area, "name"] for area in members if area not in designs]:
        units = "clusters of plots" if "group" in training.X else "plots"
        fact = (
            f"With fewer than {MIN_CLUSTERS_IN_GROUP} {units}, these groups have no estimate from "
            f"the plots alone: {listing(too_few, 20)}."
        )
        notes.append(Note(fact))
    has_sample = designs[members.columns[0]].cluster_count > 0
    if is_mapped:
        held_out = model.validation.predicted
        checked = check_design(model.inventory, designs, area_ha, estimates.mean, held_out)
        return checked, notes if has_sample else [NO_SAMPLE]
    if not has_sample:
        return None, []
    notes = [*_cruise_notes(model, area_ha.iloc[-1]), *([] if is_random else [NOT_RANDOM]), *notes]
    return cruise(model.inventory, designs, area_ha), notes


def _plots_by_area(training: Training, land: Land, limit: shapely.Geometry | None) -> pd.DataFrame:
    """Return whether each plot lies in the whole forest, which comes first, and in each group.

    Plots outside the stands, the mask or the ``limit`` that ``within`` puts on the lidar are no
    sample of the area that the totals describe. Those without coordinates are taken to lie in it,
    as the project says that they sample it.
    """
    X, plots, mask = training.X, training.survey.plots, training.inputs.boundaries.mask
    inside = X["stand"].notna() if "stand" in X else pd.Series(True, X.index)
    if mask is not None:
        inside &= shapely.intersects_xy(mask, plots["x"], plots["y"])
    inside |= plots["x"].isna()
    groups = land.areas.index[land.areas["kind"] == "group"]
    placed = np.flatnonzero(plots["x"].notna())
    centres = shapely.points(plots[["x", "y"]].to_numpy()[placed])
    plot, parcel = shapely.STRtree(land.parcels["outline"]).query(centres, predicate="intersects")
    shape = len(land.parcels), len(plots)
    in_parcels = sparse.csr_array((np.ones(len(plot)), (parcel, placed[plot])), shape)
    in_groups = (land.members[groups.to_numpy()] @ in_parcels).toarray() > 0
    members = np.column_stack([inside, in_groups.T])
    if limit is not None:
        members[placed] &= shapely.intersects(limit, centres)[:, None]
    return pd.DataFrame(members, X.index, [land.areas.index[-1], *groups])


def _design(
    training: Training, is_inside: pd.Series, stand_ha: pd.Series
) -> tuple[SampleDesign, list[Note]]:
    """Return how the plots were drawn, and notes on what had to be assumed of their strata."""
    X, plots, notes = training.X, training.survey.plots, []
    is_random = training.inputs.project.plots.sample == "random"
    probability = plots.get("probability") if is_random else None
    if training.inputs.sampling_strata is None:
        return SampleDesign.of(len(X), X.get("group"), probability), []
    of_plots, of_stands = training.inputs.sampling_strata
    strata = of_plots.reindex(X.index)
    if of_stands is not None:
        stratum_ha = stand_ha.groupby(of_stands.fillna("(none)").to_numpy()).sum()
        stratum_ha, counts = stratum_ha[stratum_ha > 0], strata[is_inside].value_counts()
        if probability is None:
            probability = strata.map(counts / stratum_ha).astype(float)
        if len(unsampled := stratum_ha.index.difference(counts.index)):
            fact = (
                f"No plot samples the strata {listing(unsampled, 20)}, so the sample's own "
                "estimate takes them to be like the rest of the forest."
            )
            notes.append(Note(fact, is_caution=True))
    elif probability is None:
        fact = "Each stratum is taken to have plots in proportion to its area."
        advice = "If not, give the plots a column probability, or the stands the column of strata."
        notes.append(Note(fact, advice))
    return SampleDesign.of(len(X), X.get("group"), probability, strata), notes


def _cruise_notes(model: SavedModel, area_ha: float) -> list[Note]:
    """Return the notes that say what a cruise is, and what it lacks."""
    notes = [
        Note("The lidar covers only the plots, so the totals are a cruise of the plots alone.")
    ]
    if not area_ha > 0:
        fact = "The forest's area is not known, so there are means but no totals."
        notes.append(Note(fact, "Give the forest's outline as the mask in [stands]."))
    for name, loadings in model.inventory.shared_errors_.published.iterrows():
        fact = (
            f"The intervals leave out the bias of the {name} equation, which varies from site to "
            f"site with a standard deviation of {loadings.max():.0%}."
        )
        notes.append(Note(fact, f"To include it, set error_pct in [attributes.{name}]."))
    return notes
