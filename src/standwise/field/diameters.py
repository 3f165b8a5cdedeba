"""Diameter densities, and indices of how well predicted densities agree with observed ones.

A plot's *diameter density* is the share of its trees in each diameter bin. The densities and the
indices H and I follow Strunk et al. (2017), "An examination of diameter density prediction with
k-NN and airborne lidar".

A table of densities has a row per plot and a column per bin, labelled by the bin's centre in
centimetres. *Tree lists* are held as a matrix of weights with a row per plot and a column per tree
record, in which each weight is the number of trees per hectare that the record stands for.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from standwise.attributes import codes_among
from standwise.errors import InputError
from standwise.field.attributes import is_live, tree_basal_area_m2

MAX_BINS = 20_000
MAX_SUM_OF_SHARES = 5
"""Shares that were predicted bin by bin need not add up to 1, but they come near it."""

Floats = NDArray[np.float64]
Amount = Literal["stems", "basal_area"]
TreeSetDensities = tuple[Floats, pd.DataFrame, pd.DataFrame]
"""The bin centres, the observed densities and the predicted densities of one set of trees."""


def diameter_densities(
    trees: pd.DataFrame,
    plot_ids: Iterable | None = None,
    bin_cm: float = 2.54,
    smoothing: int = 3,
    *,
    amount: Amount = "stems",
    proportions: bool = True,
) -> pd.DataFrame:
    """Return the share of each plot's trees in each diameter bin, smoothed by a moving mean.

    Bins start at zero and include their lower edge. Empty bins are kept at both ends so that
    smoothing loses nothing, and the first centre may therefore be negative.

    Parameters
    ----------
    trees
        A table with the columns ``plot_id`` and ``dbh_cm``. If it has ``trees_per_ha``, trees are
        weighted by that. If it has ``live``, dead trees are left out.
    plot_ids
        The plots to return, in order. The default is every plot in ``trees``.
    bin_cm
        The width of a bin.
    smoothing
        The number of bins in the centred moving mean. A value of 1 means no smoothing.
    amount
        Whether to sum ``stems`` or ``basal_area``.
    proportions
        If false, return amounts per hectare instead of shares.

    Returns
    -------
    pandas.DataFrame
        A row per plot and a column per bin. A plot with no trees is a row of zeros.

    Examples
    --------
    >>> trees = pd.DataFrame({"plot_id": "a", "dbh_cm": [4, 12, 13, 19]})
    >>> diameter_densities(trees, bin_cm=10, smoothing=1).loc["a"].to_dict()
    {5.0: 0.25, 15.0: 0.75}
    """
    _check_trees(trees)
    ids = pd.Index(trees["plot_id"].unique() if plot_ids is None else plot_ids, name="plot_id")
    trees = trees[is_live(trees)]
    centres, bins = tree_bins(trees["dbh_cm"], bin_cm, smoothing, amount)
    amounts = (observed_tree_weights(trees, ids) @ bins).toarray()
    return pd.DataFrame(as_proportions(amounts) if proportions else amounts, ids, centres)


def tree_bins(
    dbh_cm: ArrayLike, bin_cm: float, smoothing: int, amount: Amount = "stems"
) -> tuple[Floats, sparse.csr_array]:
    """Return the bin centres, and a trees-by-bins matrix of what each tree adds to each bin.

    Smoothing is built in: each tree is spread over the bins of the moving mean's window.

    For example, with bins of 10 cm and a smoothing of 3, one tree of 12 cm gives the centres -5, 5,
    15 and 25, and the row 0, 1/3, 1/3, 1/3.
    """
    dbh = np.asarray(dbh_cm, dtype=float)
    _check_binning(dbh, bin_cm, smoothing, amount)
    half_window = smoothing // 2
    window = np.full(2 * half_window + 1, 1 / smoothing)
    if smoothing % 2 == 0:
        window[[0, -1]] /= 2  # an even window is centred by halving its two end bins
    # The columns begin half a window below zero, so a tree's window starts at its own bin's number.
    first_column = _bin_numbers(dbh, bin_cm)
    bin_numbers = np.arange(first_column.max(initial=0) + len(window)) - half_window
    centres = np.round((bin_numbers + 0.5) * bin_cm, 9)
    tree_amount = tree_basal_area_m2(dbh) if amount == "basal_area" else np.ones(len(dbh))
    columns = (first_column[:, None] + np.arange(len(window))).ravel()
    starts = np.arange(len(dbh) + 1) * len(window)
    shares = np.outer(tree_amount, window).ravel()
    return centres, sparse.csr_array((shares, columns, starts), shape=(len(dbh), len(centres)))


def observed_tree_weights(trees: pd.DataFrame, plot_ids: Iterable) -> sparse.csr_array:
    """Return the observed tree lists, as a plots-by-trees matrix of trees per hectare."""
    ids = pd.Index(plot_ids)
    if not ids.is_unique:
        raise InputError(f"Plot '{ids[ids.duplicated()][0]}' is listed twice. List each plot once.")
    plot = ids.get_indexer(trees["plot_id"])  # It is -1 for a tree of any other plot.
    if (plot < 0).all() and trees["plot_id"].astype(str).isin(ids.astype(str)).any():
        raise InputError(
            "Plot ids are numbers in one table and text in the other. Make them alike."
        )
    per_ha = (
        trees["trees_per_ha"].to_numpy(float) if "trees_per_ha" in trees else np.ones(len(plot))
    )
    if not (np.isfinite(per_ha) & (per_ha >= 0)).all():
        raise InputError("Every tree's trees_per_ha must be a number, zero or more.")
    rows = np.flatnonzero(plot >= 0)
    return sparse.csr_array((per_ha[rows], (plot[rows], rows)), shape=(len(ids), len(trees)))


def as_proportions(amounts: Floats) -> Floats:
    """Divide each row by its sum. A row of zeros is left as it is."""
    totals = amounts.sum(axis=1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def index_h(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Return H, the share of the variation among plots' densities that the predictions explain.

    H = 1 - sum (p - d)² / sum (m - d)² over plots and bins, where d is the observed density, p the
    predicted, and m the mean of the observed densities.

    Parameters
    ----------
    observed, predicted
        Densities with a row per plot and a column per bin. Data frames are matched by plot and bin.
        Plots with no observed trees are left out.

    Returns
    -------
    float
        1 for a perfect prediction, 0 for one as good as the mean density, and NaN if the plots do
        not differ.

    Examples
    --------
    >>> index_h([[1, 0], [0, 1]], [[0.75, 0.25], [0.25, 0.75]])
    0.75
    """
    observed_values, predicted_values = _paired_arrays(observed, predicted)
    baseline = np.square(observed_values - observed_values.mean(axis=0)).sum()
    # Plots that differ only by rounding errors leave no variation to explain.
    if baseline <= 1e-20 * np.square(observed_values).sum():
        return float("nan")
    return float(1 - np.square(predicted_values - observed_values).sum() / baseline)


def index_i(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Return I, the root mean squared difference between densities per plot.

    Parameters
    ----------
    observed, predicted
        Densities, as for ``index_h``.

    Returns
    -------
    float
        sqrt(sum (predicted - observed)² / number of plots), summed over plots and bins.

    Examples
    --------
    >>> index_i([[1, 0, 0, 0]], [[0.5, 0.5, 0, 0]]) == 0.5**0.5
    True
    """
    observed_values, predicted_values = _paired_arrays(observed, predicted)
    return float(
        np.sqrt(np.square(predicted_values - observed_values).sum() / len(observed_values))
    )


def largest_bin_difference(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Return the mean over plots of the largest absolute difference in any bin.

    Parameters
    ----------
    observed, predicted
        Densities, as for ``index_h``.

    Returns
    -------
    float
        From 0 to 1 if the densities are proportions.

    Examples
    --------
    >>> largest_bin_difference([[1, 0, 0]], [[0.5, 0.25, 0.25]])
    0.5
    """
    observed_values, predicted_values = _paired_arrays(observed, predicted)
    return float(np.abs(predicted_values - observed_values).max(axis=1).mean())


def reynolds_index(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Return Reynolds' error index: the mean over plots of the summed absolute differences.

    Parameters
    ----------
    observed, predicted
        Densities, as for ``index_h``.

    Returns
    -------
    float
        From 0 to 2 if the densities are proportions.

    Examples
    --------
    >>> reynolds_index([[1, 0, 0]], [[0.5, 0.25, 0.25]])
    1.0
    """
    observed_values, predicted_values = _paired_arrays(observed, predicted)
    return float(np.abs(predicted_values - observed_values).sum(axis=1).mean())


def permutation_p_value(
    observed: ArrayLike, predicted: ArrayLike, permutations: int = 4999, seed: int = 0
) -> float:
    """Return how often the predictions, shuffled among the plots, reach so high an H.

    The index I ranks the shuffles in the same order, so this is its p-value too.

    Parameters
    ----------
    observed, predicted
        Densities, as for ``index_h``.
    permutations
        The number of random shuffles.
    seed
        The seed of the random numbers.

    Returns
    -------
    float
        The p-value. The actual order counts as one more shuffle, so the least value is 1 /
        (permutations + 1).

    Examples
    --------
    >>> permutation_p_value(np.eye(12), np.eye(12), permutations=99)
    0.01
    """
    if permutations < 1:
        raise InputError(f"permutations is {permutations}. It must be 1 or more.")
    observed_values, predicted_values = _paired_arrays(observed, predicted)
    # In sum (p - d)², only the sum of the products p d changes with the shuffle.
    cross_products = observed_values @ predicted_values.T
    plots = np.arange(len(observed_values))
    # The small margin makes a tie count, whatever the rounding errors.
    threshold = cross_products.trace() - 1e-12 * abs(cross_products.trace())
    random = np.random.default_rng(seed)
    at_least_as_good = sum(
        cross_products[plots, random.permutation(plots)].sum() >= threshold
        for _ in range(permutations)
    )
    return float((1 + at_least_as_good) / (1 + permutations))


def tree_sets(
    trees: pd.DataFrame, groups: Mapping[str, Sequence[str]] | None = None
) -> dict[str, NDArray[np.bool_]]:
    """Return a mask of the trees in each set: ``all``, each group, each species, and ``snags``.

    Only ``snags`` holds dead trees. Species come in descending order of the number of plots they
    grow on, and empty sets are left out. A name that is already taken gets a suffix.
    """
    live = is_live(trees)
    species = trees["species"].fillna("") if "species" in trees else pd.Series("", trees.index)
    sets = {"all": live}
    for name, codes in (groups or {}).items():
        is_member = species.isin(codes_among(codes, species.unique())).to_numpy()
        sets[f"{name} (group)" if name in ("all", "snags") else name] = live & is_member
    plots = trees["plot_id"][live].groupby(species[live].to_numpy()).nunique()
    for code in plots.sort_values(ascending=False, kind="stable").index:
        if code != "":
            name = f"{code} (species)" if code in sets or code == "snags" else str(code)
            sets[name] = live & (species == code).to_numpy()
    sets.setdefault("snags", ~live)
    return {name: members for name, members in sets.items() if members.any()}


@dataclass(frozen=True)
class BinnedTreeSet:
    """One set of trees, such as a species, sorted into diameter bins to score predictions of it."""

    centres: Floats
    bins: sparse.csr_array
    """What each tree record adds to each bin, which is nothing for a record outside the set."""
    observed: Floats
    """The observed densities, with a row per plot."""
    bin_cm: float
    smoothing: int

    @property
    def occurs(self) -> NDArray[np.bool_]:
        """Which plots have any trees of the set."""
        return np.any(self.observed, axis=1)

    def densities(
        self, weights: sparse.csr_array, dbh_cm: sparse.csr_array | None = None
    ) -> Floats:
        """Return the set's densities in these tree lists.

        ``weights`` may have fewer columns than there are tree records. The rest then weigh nothing.

        If the lists' trees were resized, ``dbh_cm`` is a matrix laid out like ``weights``, with the
        new diameter of each record in each list. A tree that is too thick for the bins then counts
        in the last one.
        """
        if dbh_cm is None:
            return as_proportions((weights @ self.bins[: weights.shape[1]]).toarray())
        # An entry is one stored weight: one record in one tree list. Keep those of this set.
        is_record_in_set = np.diff(self.bins.indptr) > 0
        entries = np.flatnonzero(is_record_in_set[weights.indices])
        list_of_entry = np.searchsorted(weights.indptr, entries, side="right") - 1

        # Sum each list's stems in the bins, without the empty ones that smoothing adds at the ends.
        bin_count = len(self.centres) - 2 * (self.smoothing // 2)
        bin_of_entry = np.minimum(_bin_numbers(dbh_cm.data[entries], self.bin_cm), bin_count - 1)
        stems = np.bincount(
            list_of_entry * bin_count + bin_of_entry,
            weights.data[entries],
            minlength=weights.shape[0] * bin_count,
        )

        # Smooth the sums, by treating each bin as one tree at its centre.
        bin_centres_cm = (np.arange(bin_count) + 0.5) * self.bin_cm
        _, smoother = tree_bins(bin_centres_cm, self.bin_cm, self.smoothing)
        return as_proportions(stems.reshape(-1, bin_count) @ smoother)

    def scores(self, predicted: Floats) -> dict[str, float]:
        """Return ``n``, the number of plots where the set occurs, and ``H`` and ``I`` on those."""
        return {
            "n": int(self.occurs.sum()),
            "H": index_h(self.observed, predicted),
            "I": index_i(self.observed, predicted),
        }


def bin_tree_sets(
    trees: pd.DataFrame,
    plot_ids: Iterable,
    groups: Mapping[str, Sequence[str]] | None,
    bin_cm: float,
    smoothing: int,
    reach_cm: float = 0.0,
) -> dict[str, BinnedTreeSet]:
    """Sort each of the ``tree_sets`` into diameter bins, and return the results by name.

    The bins reach to the thickest tree, or to ``reach_cm`` if that is more.
    """
    observed_weights = observed_tree_weights(trees, plot_ids)
    # An extra tree of ``reach_cm`` extends the bins, and its row is then dropped.
    centres, bins = tree_bins(np.append(trees["dbh_cm"], reach_cm), bin_cm, smoothing)
    bins, binned = bins[:-1], {}
    for name, members in tree_sets(trees, groups).items():
        member_bins = sparse.csr_array(sparse.diags_array(members.astype(float)) @ bins)
        member_bins.eliminate_zeros()
        observed = as_proportions((observed_weights @ member_bins).toarray())
        binned[name] = BinnedTreeSet(centres, member_bins, observed, bin_cm, smoothing)
    return binned


def score_tree_lists(
    trees: pd.DataFrame,
    plot_ids: Iterable,
    weights: sparse.sparray | Floats,
    groups: Mapping[str, Sequence[str]] | None = None,
    bin_cm: float = 2.54,
    smoothing: int = 3,
    list_of: NDArray[np.intp] | None = None,
    dbh_cm: sparse.csr_array | None = None,
) -> tuple[pd.DataFrame, dict[str, TreeSetDensities]]:
    """Score predicted tree lists by H and I, for all trees, each species group and each species.

    A set of trees is scored on the plots where it occurs. A prediction that holds none of the set
    counts as a density of zeros.

    Parameters
    ----------
    trees
        The tree records, as for ``diameter_densities``, with an optional ``species`` column.
    plot_ids
        The plots to score.
    weights
        The predicted tree lists, with a row per plot and a column per row of ``trees``. Each weight
        is the number of trees per hectare that the record stands for in that prediction.
    groups
        The species codes in each named group of species.
    bin_cm, smoothing
        The bins, as for ``diameter_densities``.
    list_of
        Where plots share tree lists, the row of ``weights`` that belongs to each plot.
    dbh_cm
        If the lists' trees were resized, their diameters, in the same entries as ``weights``.

    Returns
    -------
    scores : pandas.DataFrame
        A row per set of trees, with its name in ``trees``, the number of plots ``n``, ``H`` and
        ``I``.
    densities : dict
        For each set, the bin centres and the tables of observed and predicted densities.
    """
    _check_trees(trees)
    ids = pd.Index(plot_ids, name="plot_id")
    reach_cm = 0.0 if dbh_cm is None else dbh_cm.data.max(initial=0)
    binned_sets = bin_tree_sets(trees, ids, groups, bin_cm, smoothing, reach_cm)
    lists = sparse.csr_array(weights)
    list_of = np.arange(lists.shape[0]) if list_of is None else list_of
    if len(list_of) != len(ids) or lists.shape[1] != len(trees):
        raise InputError(
            f"The weights have shape {lists.shape}. They need a row per plot and a column per "
            f"tree record: {(len(ids), len(trees))}."
        )
    rows, densities = [], {}
    for name, tree_set in binned_sets.items():
        occurs, centres = tree_set.occurs, tree_set.centres
        if not occurs.any():
            continue
        predicted = tree_set.densities(lists, dbh_cm)[list_of]
        rows.append({"trees": name, **tree_set.scores(predicted)})
        densities[name] = (
            centres,
            pd.DataFrame(tree_set.observed[occurs], ids[occurs], centres),
            pd.DataFrame(predicted[occurs], ids[occurs], centres),
        )
    return pd.DataFrame(rows, columns=["trees", "n", "H", "I"]), densities


def _bin_numbers(dbh_cm: Floats, bin_cm: float) -> NDArray[np.int64]:
    """Return the bin of each diameter, counted from zero."""
    # Whole inches converted to centimetres lie on the edges, give or take a rounding error.
    return np.floor(dbh_cm / bin_cm + 1e-9).astype(np.int64)


def _check_trees(trees: pd.DataFrame) -> None:
    """Raise an error if the table lacks a needed column, a plot id or a readable number."""
    for name in ("plot_id", "dbh_cm"):
        if not isinstance(trees, pd.DataFrame) or name not in trees:
            raise InputError(
                f"The trees have no column '{name}'. Give a data frame with plot_id and dbh_cm."
            )
    if trees["plot_id"].isna().any():
        raise InputError("A tree has no plot_id. Fill it, or leave the tree out.")
    for name, column in trees.filter(["dbh_cm", "trees_per_ha"]).items():
        unreadable = column[pd.to_numeric(column, errors="coerce").isna() & column.notna()]
        if len(unreadable):
            raise InputError(f"A tree's {name} is '{unreadable.iloc[0]}'. It must be a number.")


def _check_binning(dbh: Floats, bin_cm: float, smoothing: int, amount: str) -> None:
    """Raise an error if these diameters cannot be sorted into such bins."""
    if amount not in ("stems", "basal_area"):
        raise InputError(f"amount is '{amount}'. It must be 'stems' or 'basal_area'.")
    if not 0 < bin_cm < np.inf:
        raise InputError(f"bin_cm is {bin_cm}. It must be a positive width.")
    if not isinstance(smoothing, int | np.integer) or smoothing < 1:
        raise InputError(f"smoothing is {smoothing}. It must be a whole number of bins, 1 or more.")
    unusable = ~(np.isfinite(dbh) & (dbh >= 0))
    if unusable.any():
        raise InputError(f"A tree's dbh_cm is {dbh[unusable][0]}. It must be zero or more.")
    if dbh.max(initial=0) / bin_cm + smoothing > MAX_BINS:
        raise InputError(
            f"Diameters up to {dbh.max(initial=0):g} cm in bins of {bin_cm:g} cm, smoothed over "
            f"{smoothing}, need more than {MAX_BINS:,} bins. Check the unit or widen the bins."
        )


def _paired_arrays(observed: ArrayLike, predicted: ArrayLike) -> tuple[Floats, Floats]:
    """Check the two tables, and return them as arrays on the same bins, without treeless plots."""
    if any("plot_id" in getattr(table, "columns", ()) for table in (observed, predicted)):
        raise InputError(
            "A table has the column 'plot_id'. Give tables as diameter_densities makes them, with "
            "the plots as the index and a column per bin."
        )
    if isinstance(observed, pd.DataFrame) and isinstance(predicted, pd.DataFrame):
        observed, predicted = _on_common_bins(observed, predicted)
    observed_values, predicted_values = (
        np.atleast_2d(np.asarray(table, float)) for table in (observed, predicted)
    )
    if observed_values.shape != predicted_values.shape or observed_values.ndim != 2:
        raise InputError(
            f"The observed densities have shape {observed_values.shape} and the predicted "
            f"{predicted_values.shape}. Both need a row per plot and a column per bin."
        )
    if not (np.isfinite(observed_values).all() and np.isfinite(predicted_values).all()):
        raise InputError("The densities hold missing values. Give an empty bin as zero.")
    has_trees = observed_values.any(axis=1)
    if not has_trees.any():
        raise InputError("No plot has observed trees, so there is nothing to score.")
    observed_values, predicted_values = observed_values[has_trees], predicted_values[has_trees]
    smaller_sum, larger_sum = sorted(
        table.sum(axis=1).max() for table in (observed_values, predicted_values)
    )
    if np.isclose(smaller_sum, 1) and larger_sum > MAX_SUM_OF_SHARES:
        raise InputError(
            f"One table holds proportions, and a row of the other adds up to {larger_sum:g}. "
            "Give both as proportions, or both as amounts."
        )
    return observed_values, predicted_values


def _on_common_bins(
    observed: pd.DataFrame, predicted: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both tables with the observed table's plots and the wider table's bins."""
    absent = observed.index.difference(predicted.index)
    if len(absent):
        raise InputError(
            f"Plot '{absent[0]}' has no predicted density. Pass the same plot_ids for both tables."
        )
    narrow, wide = sorted((observed.columns, predicted.columns), key=len)
    # Tables with the same bins start at the same one, and differ only in how far they go.
    start_apart = len(narrow) > 0 and narrow.min() != wide.min()
    if start_apart or not narrow.isin(wide).all():
        raise InputError(
            "The observed and predicted densities have different bins. Make both with the same "
            "bin_cm and smoothing."
        )
    if not predicted.index.equals(observed.index):
        predicted = predicted.loc[observed.index]
    return (
        observed.reindex(columns=wide, fill_value=0),
        predicted.reindex(columns=wide, fill_value=0),
    )
