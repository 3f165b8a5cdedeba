"""Diameter densities, and indices of how well predicted ones agree with observed ones.

Densities and the indices H and I follow Strunk et al. (2017), "An examination of diameter density
prediction with k-NN and airborne lidar". A table of densities has a row per plot and a column per
bin, labelled by the bin's centre in centimetres.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from standwise.attributes import codes_among
from standwise.errors import InputError
from standwise.field.attributes import is_live, tree_basal_area_m2

MAX_BINS = 20_000
MOST_SUM_OF_SHARES = 5
"""Shares that were predicted bin by bin need not add up to 1, but they come near it."""

Floats = NDArray[np.float64]
Amount = Literal["stems", "basal_area"]
TreeSetDensities = tuple[Floats, pd.DataFrame, pd.DataFrame]
"""Bin centres, then observed and predicted densities."""


def diameter_densities(
    trees: pd.DataFrame,
    plot_ids: Iterable | None = None,
    bin_cm: float = 2.54,
    smoothing: int = 3,
    *,
    amount: Amount = "stems",
    proportions: bool = True,
) -> pd.DataFrame:
    """The share of each plot's trees in each diameter bin, smoothed by a centred moving mean.

    ``trees`` has ``plot_id`` and ``dbh_cm``, and may have ``trees_per_ha`` (otherwise trees count
    equally) and ``live`` (dead trees are left out). Bins start at zero and own their lower edge.
    Empty bins are kept at both ends, so smoothing loses nothing and the first centre may be
    negative. A plot with no trees is a row of zeros. ``amount="basal_area"`` weights trees by
    basal area, and ``proportions=False`` gives amounts per hectare.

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
    """Bin centres, and a trees-by-bins matrix of what one tree adds to each smoothed bin."""
    dbh = np.asarray(dbh_cm, dtype=float)
    _check_binning(dbh, bin_cm, smoothing, amount)
    reach = smoothing // 2
    window = np.full(2 * reach + 1, 1 / smoothing)
    if smoothing % 2 == 0:
        window[[0, -1]] /= 2  # an even window is centred by halving its two end bins
    # Whole inches converted to centimetres lie on the edges, give or take a rounding error.
    first = np.floor(dbh / bin_cm + 1e-9).astype(np.int64)
    centres = np.round((np.arange(first.max(initial=0) + len(window)) - reach + 0.5) * bin_cm, 9)
    size = tree_basal_area_m2(dbh) if amount == "basal_area" else np.ones(len(dbh))
    columns = (first[:, None] + np.arange(len(window))).ravel()
    starts = np.arange(len(dbh) + 1) * len(window)
    shares = np.outer(size, window).ravel()
    return centres, sparse.csr_array((shares, columns, starts), shape=(len(dbh), len(centres)))


def observed_tree_weights(trees: pd.DataFrame, plot_ids: Iterable) -> sparse.csr_array:
    """The observed tree lists: a plots-by-trees matrix of trees per hectare."""
    ids = pd.Index(plot_ids)
    if not ids.is_unique:
        raise InputError(f"Plot '{ids[ids.duplicated()][0]}' is listed twice. List each plot once.")
    plot = ids.get_indexer(trees["plot_id"])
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
    """Each row over its sum. A row of zeros stays so."""
    totals = amounts.sum(axis=1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def index_h(observed: ArrayLike, predicted: ArrayLike) -> float:
    """The share of the variation among plots' densities that the predictions explain.

    H = 1 - sum (p - d)² / sum (m - d)² over plots and bins, for observed d, predicted p and mean
    observed m. It is 1 for a perfect prediction, 0 for one as good as the mean density, and NaN
    where the plots do not differ. Like every index here, it leaves out plots with no observed
    trees, and matches data frames by plot and bin.

    >>> index_h([[1, 0], [0, 1]], [[0.75, 0.25], [0.25, 0.75]])
    0.75
    """
    seen, guess = _paired(observed, predicted)
    baseline = np.square(seen - seen.mean(axis=0)).sum()
    if baseline <= 1e-20 * np.square(seen).sum():
        return float("nan")
    return float(1 - np.square(guess - seen).sum() / baseline)


def index_i(observed: ArrayLike, predicted: ArrayLike) -> float:
    """The root mean squared difference per plot: I = sqrt(sum (p - d)² / number of plots)."""
    seen, guess = _paired(observed, predicted)
    return float(np.sqrt(np.square(guess - seen).sum() / len(seen)))


def largest_bin_difference(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Each plot's largest absolute difference in any bin, averaged over the plots."""
    seen, guess = _paired(observed, predicted)
    return float(np.abs(guess - seen).max(axis=1).mean())


def reynolds_index(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Reynolds' error index: each plot's summed absolute bin differences, averaged over the plots.

    On proportions it runs from 0 to 2.
    """
    seen, guess = _paired(observed, predicted)
    return float(np.abs(guess - seen).sum(axis=1).mean())


def permutation_p_value(
    observed: ArrayLike, predicted: ArrayLike, permutations: int = 4999, seed: int = 0
) -> float:
    """How often predicted tree lists, dealt to the plots at random, reach so high an H.

    I ranks the deals in the same order, so this is its p-value too. The actual deal counts as one
    of them, so the least value is 1 / (permutations + 1).
    """
    if permutations < 1:
        raise InputError(f"permutations is {permutations}. It must be 1 or more.")
    seen, guess = _paired(observed, predicted)
    # Of sum (p - d)², only the cross term changes with the deal.
    agreement = seen @ guess.T
    plots = np.arange(len(seen))
    to_reach = agreement.trace() - 1e-12 * abs(agreement.trace())
    random = np.random.default_rng(seed)
    reached = sum(
        agreement[plots, random.permutation(plots)].sum() >= to_reach for _ in range(permutations)
    )
    return float((1 + reached) / (1 + permutations))


def tree_sets(
    trees: pd.DataFrame, groups: Mapping[str, Sequence[str]] | None = None
) -> dict[str, NDArray[np.bool_]]:
    """Which trees belong to ``all``, each species group, each species and, if any, ``snags``.

    Species come in order of the number of plots they grow on. Empty sets are left out.
    """
    live = is_live(trees)
    species = trees["species"].fillna("") if "species" in trees else pd.Series("", trees.index)
    sets = {"all": live}
    for name, codes in (groups or {}).items():
        is_member = species.isin(codes_among(codes, species.unique())).to_numpy()
        sets["all (group)" if name == "all" else name] = live & is_member
    plots = trees["plot_id"][live].groupby(species[live].to_numpy()).nunique()
    for code in plots.sort_values(ascending=False, kind="stable").index:
        if code != "":
            name = f"{code} (species)" if code in sets or code == "snags" else str(code)
            sets[name] = live & (species == code).to_numpy()
    sets.setdefault("snags", ~live)
    return {name: members for name, members in sets.items() if members.any()}


def score_tree_lists(
    trees: pd.DataFrame,
    plot_ids: Iterable,
    weights: sparse.sparray | Floats,
    groups: Mapping[str, Sequence[str]] | None = None,
    bin_cm: float = 2.54,
    smoothing: int = 3,
    list_of: NDArray[np.intp] | None = None,
) -> tuple[pd.DataFrame, dict[str, TreeSetDensities]]:
    """Score predicted tree lists for all trees, each species group and each species.

    ``weights`` has a row per plot and a column per row of ``trees``: the trees per hectare that
    the record stands for in that plot's prediction. Returns a table of ``trees``, ``n``, ``H`` and
    ``I``, and the densities behind each row. A set of trees is scored on the ``n`` plots where it
    occurs, and a prediction that holds none of it is a density of zeros. Where plots share lists,
    ``list_of`` gives each plot's row of the weights.
    """
    _check_trees(trees)
    ids = pd.Index(plot_ids, name="plot_id")
    observed, predicted = observed_tree_weights(trees, ids), sparse.csr_array(weights)
    list_of = np.arange(predicted.shape[0]) if list_of is None else list_of
    if (len(list_of), predicted.shape[1]) != observed.shape:
        raise InputError(
            f"The weights have shape {predicted.shape}. They need a row per plot and a column per "
            f"tree record: {observed.shape}."
        )
    centres, bins = tree_bins(trees["dbh_cm"], bin_cm, smoothing)
    rows, densities = [], {}
    for name, members in tree_sets(trees, groups).items():
        member_bins = sparse.diags_array(members.astype(float)) @ bins
        pair = [as_proportions((lists @ member_bins).toarray()) for lists in (observed, predicted)]
        occurs, pair[1] = pair[0].any(axis=1), pair[1][list_of]
        if occurs.any():
            rows.append((name, int(occurs.sum()), index_h(*pair), index_i(*pair)))
            seen, guess = (pd.DataFrame(table[occurs], ids[occurs], centres) for table in pair)
            densities[name] = (centres, seen, guess)
    return pd.DataFrame(rows, columns=["trees", "n", "H", "I"]), densities


def _check_trees(trees: pd.DataFrame) -> None:
    for name in ("plot_id", "dbh_cm"):
        if not isinstance(trees, pd.DataFrame) or name not in trees:
            raise InputError(
                f"The trees have no column '{name}'. Give a data frame with plot_id and dbh_cm."
            )
    if trees["plot_id"].isna().any():
        raise InputError("A tree has no plot_id. Fill it, or leave the tree out.")
    for name, column in trees.filter(["dbh_cm", "trees_per_ha"]).items():
        if len(odd := column[pd.to_numeric(column, errors="coerce").isna() & column.notna()]):
            raise InputError(f"A tree's {name} is '{odd.iloc[0]}'. It must be a number.")


def _check_binning(dbh: Floats, bin_cm: float, smoothing: int, amount: str) -> None:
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


def _paired(observed: ArrayLike, predicted: ArrayLike) -> tuple[Floats, Floats]:
    """Both tables as arrays on the same bins, for the plots that have trees."""
    if any("plot_id" in getattr(table, "columns", ()) for table in (observed, predicted)):
        raise InputError(
            "A table has the column 'plot_id'. Give tables as diameter_densities makes them, with "
            "the plots as the index and a column per bin."
        )
    if isinstance(observed, pd.DataFrame) and isinstance(predicted, pd.DataFrame):
        observed, predicted = _on_common_bins(observed, predicted)
    seen, guess = (np.atleast_2d(np.asarray(table, float)) for table in (observed, predicted))
    if seen.shape != guess.shape or seen.ndim != 2:
        raise InputError(
            f"The observed densities have shape {seen.shape} and the predicted {guess.shape}. "
            "Both need a row per plot and a column per bin."
        )
    if not (np.isfinite(seen).all() and np.isfinite(guess).all()):
        raise InputError("The densities hold missing values. Give an empty bin as zero.")
    has_trees = seen.any(axis=1)
    if not has_trees.any():
        raise InputError("No plot has observed trees, so there is nothing to score.")
    seen, guess = seen[has_trees], guess[has_trees]
    less, more = sorted(table.sum(axis=1).max() for table in (seen, guess))
    if np.isclose(less, 1) and more > MOST_SUM_OF_SHARES:
        raise InputError(
            f"One table holds proportions, and a row of the other adds up to {more:g}. Give both "
            "as proportions, or both as amounts."
        )
    return seen, guess


def _on_common_bins(
    observed: pd.DataFrame, predicted: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    absent = observed.index.difference(predicted.index)
    if len(absent):
        raise InputError(
            f"Plot '{absent[0]}' has no predicted density. Pass the same plot_ids for both tables."
        )
    narrow, wide = sorted((observed.columns, predicted.columns), key=len)
    if not narrow.isin(wide).all() or (len(narrow) and narrow.min() != wide.min()):
        raise InputError(
            "The observed and predicted densities have different bins. Make both with the same "
            "bin_cm and smoothing."
        )
    if not predicted.index.equals(observed.index):
        predicted = predicted.loc[observed.index]
    return observed.reindex(columns=wide, fill_value=0), predicted.reindex(
        columns=wide, fill_value=0
    )
