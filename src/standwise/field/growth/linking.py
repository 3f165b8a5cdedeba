"""Find what became of each tree between two visits to its plot.

A *period* is the time from one visit to the next. Trees are linked by their tags where those can be
trusted, and otherwise by species and diameter. A wrong link moves basal area between increment,
death and ingrowth, but leaves their sum as it is, so net growth does not depend on the tags.

The *tally limit* is the least diameter that is measured. *Ingrowth* is the trees that pass it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from standwise.dates import growing_seasons
from standwise.field.growth.visits import CUT, LIVE, LOST, Visits

MIN_SEASONS = 0.5
"""Visits that are closer than this, such as a check cruise, show no growth."""
SHRINKAGE_CM, SHRINKAGE_SHARE = 0.5, 0.03
"""A diameter seldom falls by more than both of these through the usual errors of measuring."""
MAX_DISCORDANT_SHARE, MIN_DISCORDANT = 0.2, 3
"""A plot was numbered anew if more of its tags than both of these shrink or change species."""
OUTLIER_FACTOR = 4.0
"""An increment is a mistake if it is this many times a fast one, upwards or downwards."""
MAX_UNCONFIRMED_FACTOR = 1.25
"""A tree that is gone has no second diameter to confirm the first. If it was so much thicker than
every survivor, that is taken for a slip, and it counts as a tree of the usual size."""
MAX_MATCH_SDS = 3.0
"""Trees without tags are linked only if their increment is this near to the plot's usual one."""
MIN_TREES_BELOW_LIMIT = 20
"""The tally limit was changed if one visit has so many trees thinner than any of the other."""
MIN_HARVEST_SHARE, MAX_HARVEST_CHANCE = 0.2, 1e-4
"""A plot was cut if this share of its basal area is lost, in more trees than chance would take."""
MIN_USUAL_LOSS = 0.005
"""The least yearly loss, as a share of the trees, with which that chance is reckoned."""
SAME_FACTOR = 0.02
"""Expansion factors that differ by less than this share are the same."""


@dataclass(frozen=True)
class Remeasurements:
    """The periods between visits, and the trees that lived at their start or grew in."""

    periods: pd.DataFrame
    """The periods, by the number of the later visit: ``plot_id``, the decimal years ``start`` and
    ``end``, the growing ``seasons``, and whether the plot ``seems_cut`` although the sheet does not
    say so."""
    trees: pd.DataFrame
    """A row for each period and tree that was live at its start. The columns are ``period``,
    ``plot_id``, ``species``, ``dbh_cm``, ``trees_per_ha``, the ``fate``, which is the state at the
    end, and ``later_dbh_cm`` for a survivor whose increment is credible. ``height_m`` and
    ``volume_m3`` are as in the sheet, and have later ones too. ``row`` and ``later_row`` are
    its labels in ``Visits.trees``, or -1. ``has_tag`` says whether its tag could be trusted."""
    new_trees: pd.DataFrame
    """The live trees at a period's end that were not there at its start, with ``period``,
    ``plot_id``, ``species`` and ``dbh_cm``. Their trees per hectare are split into ``ingrowth`` and
    ``overlooked``. The rest entered a wider subplot, or the reach of a prism."""
    limit_cm: float
    """The tally limit."""

    def without(self, plot_ids: pd.Index) -> Self:
        """Return the remeasurements of all other plots."""
        periods, trees, new_trees = (
            table[~table["plot_id"].isin(plot_ids)]
            for table in (self.periods, self.trees, self.new_trees)
        )
        return replace(self, periods=periods, trees=trees, new_trees=new_trees)


def link_visits(visits: Visits, latitude: float | None = None) -> Remeasurements | None:
    """Return what became of the trees, or None if no plot with trees was measured again."""
    periods = _periods(visits.visits, latitude)
    records = _single_trees(visits.trees)
    period_of_start = pd.Series(periods.index, periods["previous"])
    before = records.assign(period=records["visit"].map(period_of_start))
    before = before[before["period"].notna() & (before["state"] == LIVE)]
    before = before.astype({"period": int}).reset_index(drop=True)
    after = records.assign(period=records["visit"])[records["visit"].isin(periods.index)]
    after = after.reset_index(drop=True)
    if before.empty:
        return None
    before["seasons"] = before["period"].map(periods["seasons"])
    after["seasons"] = after["period"].map(periods["seasons"])
    limit_cm = _tally_limit(before["dbh_cm"])

    before["link"], has_tags = _links_by_tag(before, after, limit_cm)
    before["link"] = _with_links_by_size(before, after, has_tags, limit_cm)
    trees = _with_fates(before.assign(has_tag=has_tags), after)
    unlinked = after[~after.index.isin(before["link"])]

    is_resized = periods.index.isin(_resized_periods(trees))
    periods = periods[~is_resized]
    trees, unlinked = (table[table["period"].isin(periods.index)] for table in (trees, unlinked))
    if (common_cm := _changed_limit(trees, after, periods)) > records["dbh_cm"].min():
        is_tallied = ~(visits.trees["dbh_cm"] < common_cm)
        return link_visits(replace(visits, trees=visits.trees[is_tallied]), latitude)
    is_unnumbered = (unlinked["tag"] == "") | ~unlinked["period"].isin(before["period"][has_tags])
    trees, seems_cut = _with_unrecorded_harvest(trees, unlinked[is_unnumbered])
    new_trees = _new_trees(unlinked[unlinked["state"] == LIVE], trees, limit_cm)
    columns = ["period", "plot_id", "species", "dbh_cm", "trees_per_ha", "fate", "later_dbh_cm"]
    sizes = ["height_m", "later_height_m", "volume_m3", "later_volume_m3"]
    return Remeasurements(
        periods=periods.drop(columns="previous").assign(seems_cut=periods.index.isin(seems_cut)),
        trees=trees[[*columns, *sizes, "has_tag", "row", "later_row"]],
        new_trees=new_trees,
        limit_cm=limit_cm,
    )


def _with_fates(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """Return the earlier trees with their later states and sizes, less any that are mistakes."""
    later = after.reindex(before["link"]).set_axis(before.index)
    trees = before.assign(
        fate=later["state"].fillna(LOST),
        later_dbh_cm=later["dbh_cm"].where(later["state"] == LIVE),
        later_row=later["row"].fillna(-1).astype(int),
        later_height_m=later["height_m"],
        later_volume_m3=later["volume_m3"],
        factor_ratio=later["trees_per_ha"] / before["trees_per_ha"],
    )
    is_outlier = _is_outlier(trees, trees["later_dbh_cm"])
    # Either diameter may be the mistake, and the smaller one gives the tree less weight.
    trees["dbh_cm"] = trees["dbh_cm"].mask(
        is_outlier, trees[["dbh_cm", "later_dbh_cm"]].min(axis=1)
    )
    trees["dbh_cm"] = trees["dbh_cm"].clip(lower=before["dbh_cm"].min())
    trees["later_dbh_cm"] = trees["later_dbh_cm"].mask(is_outlier)
    is_slip = trees["dbh_cm"] > MAX_UNCONFIRMED_FACTOR * trees["later_dbh_cm"].max()
    trees["dbh_cm"] = trees["dbh_cm"].mask(is_slip, trees["dbh_cm"].median())
    return trees


def _periods(visits: pd.DataFrame, latitude: float | None) -> pd.DataFrame:
    """Return the periods that are long enough to show growth."""
    later = visits[visits["previous"] >= 0]
    start = later["previous"].map(visits["year"])
    periods = later[["plot_id", "previous"]].assign(
        start=start, end=later["year"], seasons=growing_seasons(start, later["year"], latitude)
    )
    return periods[periods["seasons"] >= MIN_SEASONS]


def _single_trees(trees: pd.DataFrame) -> pd.DataFrame:
    """Return a record for each tree, so that a row that counts three trees comes three times."""
    counts = trees["count"].fillna(1).round().clip(lower=1).astype(int)
    columns = ["visit", "plot_id", "tag", "state", "species", "dbh_cm", "height_m", "volume_m3"]
    records = trees[columns].assign(trees_per_ha=trees["trees_per_ha"] / counts, row=trees.index)
    return records.loc[records.index.repeat(counts)].reset_index(drop=True)


def _tally_limit(dbh_cm: pd.Series) -> float:
    """Return the least diameter, passing over the odd tree that was measured by mistake."""
    return float(np.quantile(dbh_cm, 0.002, method="lower"))


def _links_by_tag(
    before: pd.DataFrame, after: pd.DataFrame, limit_cm: float
) -> tuple[pd.Series, pd.Series]:
    """Return each earlier tree's row in ``after`` or -1, and whether its tag can be trusted."""
    keys = ["period", "tag"]
    is_unique = (before["tag"] != "") & ~before.duplicated(keys, keep=False)
    repeated = pd.MultiIndex.from_frame(after.loc[after.duplicated(keys), keys])
    is_unique &= ~pd.MultiIndex.from_frame(before[keys]).isin(repeated)
    rows = after[keys].assign(link=after.index).drop_duplicates(keys)
    link = before[keys].merge(rows, how="left")["link"].where(is_unique).fillna(-1).astype(int)
    later = after.reindex(link).set_axis(before.index)
    is_survivor = later["state"] == LIVE

    loss_cm = before["dbh_cm"] - later["dbh_cm"]
    has_shrunk = (loss_cm > SHRINKAGE_CM) & (loss_cm > SHRINKAGE_SHARE * before["dbh_cm"])
    # Codes of species may all have changed between the visits, which says nothing of the tags.
    is_other_species = (later["species"] != before["species"]) & later["species"].isin(
        before["species"]
    )
    discord = (has_shrunk | is_other_species)[is_survivor].groupby(before["period"])
    is_renumbered = (discord.mean() > MAX_DISCORDANT_SHARE) & (discord.sum() >= MIN_DISCORDANT)
    # The tags are new if none of them is found again.
    is_found = (link >= 0).groupby(before["period"]).transform("any")
    is_trusted = is_unique & is_found & ~before["period"].isin(is_renumbered.index[is_renumbered])
    is_trusted &= not is_renumbered.mean() > 0.5

    # The number of a tree that is gone may have been given to a new one.
    later_dbh_cm = later["dbh_cm"].where(is_survivor & is_trusted)
    reach_cm = limit_cm + _fast_increment(before, later_dbh_cm) * before["seasons"]
    is_small = later_dbh_cm.between(limit_cm, reach_cm) & has_shrunk
    is_reused = _is_outlier(before, later_dbh_cm) & (is_small | is_other_species)
    is_reused |= is_small & is_other_species
    return link.where(is_trusted & ~is_reused, -1), is_trusted


def _fast_increment(trees: pd.DataFrame, later_dbh_cm: pd.Series) -> pd.Series:
    """Return for each tree the yearly increment in cm that a fast tree has on its plot."""
    speed = ((later_dbh_cm - trees["dbh_cm"]) / trees["seasons"]).abs()
    # One mistake is the median of a plot with few trees, so the lower of two middle values is used.
    of_plot = speed.groupby(trees["period"]).quantile(0.5, interpolation="lower")
    of_plot = of_plot.where(speed.groupby(trees["period"]).count() > 1)
    return np.fmax(trees["period"].map(of_plot), speed.quantile(0.9)).fillna(0.0)


def _is_outlier(trees: pd.DataFrame, later_dbh_cm: pd.Series) -> pd.Series:
    """Return which increments are beyond belief.

    The limit is the same upwards and downwards, and far beyond real growth. So ordinary errors of
    measuring, which give many small negative increments, all stay and cancel.
    """
    limit_cm = OUTLIER_FACTOR * _fast_increment(trees, later_dbh_cm) * trees["seasons"]
    return (later_dbh_cm - trees["dbh_cm"]).abs() > limit_cm + SHRINKAGE_CM


def _with_links_by_size(
    before: pd.DataFrame, after: pd.DataFrame, has_tag: pd.Series, limit_cm: float
) -> NDArray[np.int64]:
    """Return the links, with those added that species and diameters suggest for the other trees."""
    link = before["link"].to_numpy(copy=True)
    free_after = after[~after.index.isin(link) & after["dbh_cm"].notna()]
    dbh_cm, later_dbh_cm = before["dbh_cm"].to_numpy(), after["dbh_cm"].to_numpy()
    species, later_species = before["species"].to_numpy(), after["species"].to_numpy()
    is_live, is_untagged = (after["state"] == LIVE).to_numpy(), (after["tag"] == "").to_numpy()
    is_tagged = has_tag.to_numpy()
    # Diameters may be classes, so that a tree grows by a whole class or not at all.
    steps_cm = np.diff(np.unique(dbh_cm.round(3)))
    step_cm = float(np.median(steps_cm)) if len(steps_cm) else 0.0
    rows_after, free_rows_after = (
        after.groupby("period").indices,
        free_after.groupby("period").groups,
    )
    for period, rows in before.groupby("period").indices.items():
        earlier = rows[link[rows] < 0]
        if not len(earlier) or period not in free_rows_after:
            continue
        later = free_rows_after[period].to_numpy()
        linked = rows[link[rows] >= 0]
        linked = linked[is_live[link[linked]]]
        if len(linked) >= MIN_DISCORDANT:
            usual_cm = max(float(np.median(later_dbh_cm[link[linked]] - dbh_cm[linked])), 0.0)
        else:
            live = rows_after[period][is_live[rows_after[period]]]
            usual_cm = _increment_of_thickest(dbh_cm[rows], later_dbh_cm[live])
        sd_cm = SHRINKAGE_CM + (usual_cm + step_cm) / 2
        increment_cm = later_dbh_cm[later] - dbh_cm[earlier, None]
        cost = ((increment_cm - usual_cm * is_live[later]) / sd_cm) ** 2
        is_ruled_out = species[earlier, None] != later_species[later]
        # A small tree with a new tag, on a plot whose tags hold, is ingrowth.
        is_recruit = ~is_untagged[later] & (later_dbh_cm[later] < limit_cm + usual_cm + sd_cm)
        is_ruled_out |= is_tagged[earlier, None] & is_recruit
        cost = np.where(is_ruled_out, MAX_MATCH_SDS**2, np.fmin(cost, MAX_MATCH_SDS**2))
        first, second = linear_sum_assignment(cost)
        is_match = cost[first, second] < MAX_MATCH_SDS**2
        link[earlier[first[is_match]]] = later[second[is_match]]
    return link


def _increment_of_thickest(dbh_cm: NDArray, later_dbh_cm: NDArray) -> float:
    """Return the median increment of the thicker half of a plot's trees, paired by their ranks."""
    count = (min(len(dbh_cm), len(later_dbh_cm)) + 1) // 2
    if not count:
        return 0.0
    return max(float(np.median(np.sort(later_dbh_cm)[-count:] - np.sort(dbh_cm)[-count:])), 0.0)


def _follows_prism(trees: pd.DataFrame) -> pd.Series:
    """Return which survivors' expansion factors fell as their basal areas grew."""
    expected = (trees["dbh_cm"] / trees["later_dbh_cm"]) ** 2
    return (trees["factor_ratio"] / expected - 1).abs() < 1e-3


def _resized_periods(trees: pd.DataFrame) -> pd.Index:
    """Return the periods in which the plot's size or prism changed, so that trees came and went."""
    survivors = trees[trees["later_dbh_cm"].notna()]
    is_same = ((survivors["factor_ratio"] - 1).abs() < SAME_FACTOR) | _follows_prism(survivors)
    by_period = is_same.groupby(survivors["period"])
    # A few trees may all have grown out of a nested subplot.
    is_resized = ~by_period.any() & (by_period.size() > MIN_DISCORDANT)
    return is_resized.index[is_resized]


def _changed_limit(trees: pd.DataFrame, after: pd.DataFrame, periods: pd.DataFrame) -> float:
    """Return the higher tally limit if it was changed in some year's visits, and otherwise 0."""
    live, limits = after[after["state"] == LIVE], [0.0]
    for numbers in periods.groupby(periods["end"].round()).groups.values():
        earlier, later = (table[table["period"].isin(numbers)] for table in (trees, live))
        if earlier.empty or later.empty:
            continue
        first, second = _tally_limit(earlier["dbh_cm"]), _tally_limit(later["dbh_cm"])
        # Young trees may all outgrow a size too, but then they are not lost.
        thin = earlier[earlier["dbh_cm"] < second]
        dropped, added = thin[thin["fate"] == LOST], later[later["dbh_cm"] < first - SHRINKAGE_CM]
        # A new limit shows on most plots, where a thinning or a wave of saplings shows on a few.
        least_plots = max(len(numbers) / 2, MIN_DISCORDANT)
        changes = [(added, first), *[(dropped, second)] * (len(dropped) > len(thin) / 4)]
        for odd, limit_cm in changes:
            if len(odd) >= MIN_TREES_BELOW_LIMIT and odd["period"].nunique() >= least_plots:
                limits.append(limit_cm)
    return max(limits)


def _with_unrecorded_harvest(
    trees: pd.DataFrame, unlinked: pd.DataFrame
) -> tuple[pd.DataFrame, pd.Index]:
    """Return the trees with the lost ones marked as cut where they were, and the guessed periods.

    ``unlinked`` has the later records that have neither a link nor a tag to trust, and may include
    stumps. Or the sheet may not record the cutting, and so a plot that lost far more trees than the
    others is taken to have been cut.
    """
    is_lost, period = trees["fate"] == LOST, trees["period"]
    basal_area = trees["trees_per_ha"] * trees["dbh_cm"] ** 2
    table = pd.DataFrame(
        {"lost": is_lost, "trees": 1, "lost_area": basal_area * is_lost, "area": basal_area}
    )
    sums = table.groupby(period).sum().assign(seasons=trees["seasons"].groupby(period).first())
    # Without tags, a tree that seems lost may be one that seems new.
    found = unlinked[unlinked["state"] == LIVE]
    gains = pd.DataFrame({"lost": 1, "lost_area": found["trees_per_ha"] * found["dbh_cm"] ** 2})
    gains = gains.groupby(found["period"]).sum().reindex(sums.index, fill_value=0)
    is_all_lost = (sums["lost"] == sums["trees"]) & (gains["lost_area"] < sums["area"] / 2)
    sums[list(gains)] = (sums[list(gains)] - gains).clip(lower=0)
    stumps = unlinked.loc[unlinked["state"] == CUT, "period"].value_counts()
    has_stumps = stumps.reindex(sums.index, fill_value=0) >= sums["lost"].clip(lower=1) / 2
    yearly_loss = (sums["lost"] / sums["trees"] / sums["seasons"]).median()
    # Twice the median allows for plots that differ in their natural death.
    usual = 1 - np.exp(-2 * max(yearly_loss, MIN_USUAL_LOSS) * sums["seasons"])
    is_unlikely = bdtrc(sums["lost"] - 1, sums["trees"], usual) < MAX_HARVEST_CHANCE
    is_unlikely |= is_all_lost & (sums["trees"] >= MIN_DISCORDANT)
    seems_cut = is_unlikely & (sums["lost_area"] > MIN_HARVEST_SHARE * sums["area"]) & ~has_stumps
    is_cut = is_lost & period.map(has_stumps | seems_cut)
    return trees.assign(fate=trees["fate"].mask(is_cut, CUT)), sums.index[seems_cut]


def _new_trees(new: pd.DataFrame, trees: pd.DataFrame, limit_cm: float) -> pd.DataFrame:
    """Return the new trees, with the part of each that is ingrowth and the part overlooked.

    On a fixed plot, a new tree is ingrowth if it can have grown from the tally limit, and otherwise
    it was overlooked. With a prism or nested subplots, a tree also enters the sample by growing.
    The earlier sample stands for such trees already, so a new tree counts only by the chance that
    it came from below the limit.
    """
    survivors = trees[trees["later_dbh_cm"].notna()]
    speeds = np.sort((survivors["later_dbh_cm"] - survivors["dbh_cm"]) / survivors["seasons"])
    needed = ((new["dbh_cm"] - limit_cm) / new["seasons"]).to_numpy()
    share_faster = 1 - np.searchsorted(speeds, needed) / max(len(speeds), 1)
    # Young trees on open land may grow faster than any survivor.
    fastest = OUTLIER_FACTOR * np.quantile(speeds, 0.9) if len(speeds) else 0.0
    is_open = ~new["period"].isin(survivors["period"]).to_numpy() & (needed < fastest)
    share_faster = np.where(is_open, 1.0, share_faster)

    # ``entering`` is the share of trees of that size that would be new without being ingrowth.
    entering = np.zeros(len(new))
    factors = pd.concat([trees, new])[["period", "dbh_cm", "trees_per_ha"]]
    largest = factors.groupby("period")["trees_per_ha"].transform("max")
    is_on_wider = factors["trees_per_ha"] < largest * (1 - SAME_FACTOR)
    grew = survivors["later_dbh_cm"] > survivors["dbh_cm"]
    if _follows_prism(survivors[grew]).mean() > 0.5:
        earlier_cm = (new["dbh_cm"] - speeds.mean() * new["seasons"]).clip(lower=0)
        entering = (1 - (earlier_cm / new["dbh_cm"]) ** 2).to_numpy()
    elif is_on_wider.any():
        entering = (new["dbh_cm"] >= factors.loc[is_on_wider, "dbh_cm"].min()).to_numpy(float)
    either = share_faster + (1 - share_faster) * entering
    ingrowth = np.divide(share_faster, either, out=np.zeros(len(new)), where=either > 0)
    return new[["period", "plot_id", "species", "dbh_cm"]].assign(
        ingrowth=new["trees_per_ha"] * ingrowth, overlooked=new["trees_per_ha"] * (either == 0)
    )
